import json
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import tirjit
from support.commands import GRAPH, MATMUL, command, write
from tirjit import meta_schedule as ms, relax, te, tir
from tirjit.error import TirjitError
from tirjit.ir import IRModule, structural_equal
from tirjit.plugins import RuleSpec
from tirjit.plugins.tuning import records as records_module
from tirjit.plugins.tuning.records import (
    Record,
    Records,
    RecordWarning,
    records_digest,
    structure_of,
)
from tirjit.plugins.tuning.traces import portable
from tirjit.schedule.rules import Choices
from tirjit.script import from_source


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TIRJIT_RECORDS_DIR", str(tmp_path / "my récords"))
    return tmp_path / "my récords"


def matmul(rows=24, names="ABC"):
    a = te.placeholder((rows, 16), name=names[0])
    b = te.placeholder((16, 32), name=names[1])
    k = te.reduce_axis((0, 16))
    c = te.compute((rows, 32), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name=names[2])
    return te.create_prim_func([a, b, c])


def assert_multiplies(built):
    a, b = (np.random.default_rng(0).random(shape, "float32") for shape in [(24, 16), (16, 32)])
    built(a, b, c := np.empty((24, 32), "float32"))
    np.testing.assert_allclose(c, a @ b, rtol=1e-5)


def tiled(sch):
    i, j, k = sch.get_loops("C")
    outer, inner = sch.split(j, sch.sample_perfect_tile(j, n=2))
    sch.reorder(i, outer, k, inner)


def is_default(kernel):
    by_rules = tirjit.auto_schedule(kernel, choices=Choices())
    return structural_equal(tirjit.auto_schedule(kernel).mod, by_rules.mod)


def store_best(kernel, steps=tiled):
    steps(sch := tir.Schedule(kernel, seed=1))
    record = Record("digest", "sampled", portable(sch, tir.Schedule(kernel).mod), [], 1.0, 0.5)
    Records.current().add_best(tir.Schedule(kernel).mod["main"], record)
    return sch, record


class Staged(Executor):
    """Runs nothing. `rival(job)` is each rival's time, where the default's is 1."""

    def __init__(self, rival):
        self.rival = rival

    def submit(self, function, job, *others):
        job, future = pickle.loads(job), Future()
        times = [1.0, *(self.rival(job) for _ in job.programs[1:])]
        future.set_result([[each] * job.turns for each in times])
        return future


def staged(program, rival, *arguments, **options):
    return tirjit.tune(program, *arguments, executor=Staged(rival), parallel=1, seed=0, **options)


# The search, on staged timings.


def test_a_confirmed_gain_reaches_builds_that_were_cached_before():
    before = tirjit.compile(matmul()).get_source()
    tuning = staged(matmul(), lambda job: 0.5, trials=3, space=tiled)
    assert tuning.speedup == 2 and "2.00x" in str(tuning)
    assert structure_of(tirjit.auto_schedule(matmul()).mod["main"]) == structure_of(
        tuning.schedule.mod["main"]
    )
    assert_multiplies(built := tirjit.compile(matmul()))
    assert built.get_source() != before


def test_a_lucky_trial_is_not_recorded_as_best():
    tuning = staged(matmul(), lambda job: 0.5 if job.turns < 10 else 1.1, trials=3)
    assert [trial.ratio for trial in tuning.kernels[0].trials] == [1, 0.5, 0.5]
    assert tuning.speedup == 1 and is_default(matmul()) and records_digest() == ""


def test_a_default_that_was_only_held_up_stays():
    class Busy(Staged):
        def submit(self, *arguments):
            future = super().submit(*arguments)
            future.result()[0][0] = 0.1
            return future

    assert tirjit.tune(matmul(), trials=2, executor=Busy(lambda job: 0.5)).speedup == 1


def test_a_best_that_the_rules_have_overtaken_is_retired():
    store_best(matmul())
    assert staged(matmul(), lambda job: 1.5, trials=1).speedup == 1
    assert is_default(matmul())


def test_no_program_is_tried_twice_even_in_a_later_run():
    runs = [staged(matmul(), lambda job: 2.0, trials=count, space=tiled) for count in (3, 50)]
    first, second = ([each.program for each in run.kernels[0].trials[1:]] for run in runs)
    assert len(first) == 2
    assert len(set(first + second)) == len(first + second) == 5  # The divisors of 32 up to 16.


def test_an_interrupt_keeps_the_trials_and_the_gain(folder):
    def rival(job):
        if job.number == 3:
            raise KeyboardInterrupt
        return 0.5

    with pytest.raises(KeyboardInterrupt):
        staged(matmul(), rival)
    assert len(ms.Database(folder)) == 2 and not is_default(matmul())


def test_a_rule_that_fails_on_one_option_loses_only_that(contribute):
    def rule(stage):
        stage.sch.split(stage.loops[0], [None, 8 // stage.choose("parts", 1, 0, 2)])
        return True

    contribute(RuleSpec("acme.parts", rule), hook="tirjit_schedule_rules")
    with pytest.warns(UserWarning, match="C.parts.*ZeroDivisionError"):
        assert len(staged(matmul(), lambda job: 2.0).kernels[0].trials) == 2


def test_the_time_budget_ends_the_search():
    assert len(staged(matmul(), lambda job: 2.0, time_budget=1e-9).kernels[0].trials) == 1


def test_a_graph_is_tuned_as_builds_see_it():
    graph = from_source(GRAPH)
    with pytest.raises(KeyError, match="symbolic size `n`"):
        tirjit.tune(graph)
    before = relax.build(graph, "llvm").get_source()
    tuning = staged(graph, lambda job: 0.5, trials=2, sizes={"n": 64})
    assert len(tuning.kernels) == 2 and tuning.speedup > 1
    built = relax.build(graph, "llvm")
    assert built.get_source() != before
    x, w = np.ones((5, 4), "float32"), np.ones((4, 3), "float32")
    product, _ = relax.VirtualMachine(built, tirjit.cpu())["main"](x, w)
    np.testing.assert_allclose(np.asarray(product), x @ w)


def test_a_jit_function_takes_up_its_record():
    @tirjit.jit
    def double(x, factor):
        return te.compute(x.shape, lambda i: x[i] * factor)

    x = np.arange(4096, dtype="float32")
    before = double.get_source(x, factor=2)
    staged(double, lambda job: 0.5, x, kwargs={"factor": 2}, trials=2)
    assert double.get_source(x, factor=2) != before
    np.testing.assert_array_equal(double(x, factor=2), x * 2)


def test_the_progress_bar(capsys):
    staged(matmul(), lambda job: 0.5, trials=2)
    assert capsys.readouterr() == ("", "")
    staged(matmul(), lambda job: 0.5, trials=2, progress=True)
    assert "2/2 2.00x" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 0}, "`trials` must be a whole number"),
        ({"time_budget": "1h"}, "`time_budget` must be"),
        ({"executor": object()}, "get_executor"),
        ({"space": lambda sch: 3}, "gives None, a Schedule"),
        ({"space": lambda sch: sch.get_block("D")}, "no block named 'D'"),
        ({"space": lambda sch: tir.Schedule(matmul(48))}, "does not give the same program"),
        ({"work_dir": __file__}, "cannot write a tuning record"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(TirjitError, match=message):
        tirjit.tune(matmul(), **{"executor": Staged(lambda job: 1.0), **options})


def test_a_scheduled_kernel_is_refused():
    with pytest.raises(ValueError, match="nothing to tune"):
        tirjit.tune(matmul().with_attr("tir.is_scheduled", True))


# Records.


def test_a_record_fits_a_kernel_with_other_names():
    def steps(sch):
        sch.cache_read("C", 0, "local", name="tile")
        sch.cache_read("C", 1, "global")
        (i, _), size = sch.get_loops("tile"), sch.get_variable("n")
        sch.split(i, [None, size + 1])
        sch.unroll(sch.get_loops("B_global")[-1])

    sch, _ = store_best(matmul(te.var("n")), steps)
    twin = matmul(te.var("m"), ["x", "y", "tile"]).with_attr("global_symbol", "other")
    scheduled = tirjit.auto_schedule(IRModule({"other": twin})).mod["other"]
    assert structural_equal(scheduled.replace(attrs={}), sch.mod["main"].replace(attrs={}))


@pytest.mark.parametrize("change", [{"threads": 99}, {"name": "another"}])
def test_a_record_is_for_one_structure_and_one_machine(monkeypatch, change):
    store_best(matmul())
    assert not is_default(matmul()) and is_default(matmul(48))
    other = replace(records_module.host_cpu(), **change)
    monkeypatch.setattr(records_module, "host_cpu", lambda: other)
    assert is_default(matmul())


def test_a_target_for_another_machine_uses_no_record():
    store_best(matmul())
    with tirjit.target.Target("llvm -mcpu=native"):
        assert not is_default(matmul())
    with tirjit.target.Target("llvm -num-cores=99"):
        assert is_default(matmul())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:40], "damaged"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: text.replace('"ratio": 0.5', '"ratio": []'), "damaged"),
        (lambda text: text.replace('"version": 1', '"version": 2', 1), "format version 2"),
    ],
)
def test_an_unreadable_record_loses_nothing_else(folder, damage, message):
    older, _ = store_best(matmul())
    store_best(matmul(), lambda sch: None)
    path = max(folder.glob("best/*"))
    digest = records_digest()
    path.write_text(damaged := damage(path.read_text()))
    assert records_digest() != digest
    with pytest.warns(RecordWarning, match=message):
        assert structural_equal(tirjit.auto_schedule(matmul()).mod, older.mod)
    store_best(matmul())
    assert path.read_text() == damaged


def test_a_record_as_an_editor_saves_it(folder):
    store_best(matmul())
    (path,) = folder.glob("best/*")
    path.write_text(
        json.dumps(json.loads(path.read_text()), indent="\t"), "utf-8-sig", None, "\r\n"
    )
    assert not is_default(matmul())


@pytest.mark.parametrize(("old", "new"), [("#1", "#7"), ("Reorder", "Gone"), ('"#1"', "null")])
def test_the_rules_step_in_for_a_record_that_no_longer_applies(folder, old, new):
    store_best(matmul())
    (path,) = folder.glob("best/*")
    path.write_text(path.read_text().replace(old, new))
    with pytest.warns(RecordWarning, match="no longer applies"):
        assert is_default(matmul())


def test_concurrent_writers_lose_nothing(folder):
    _, record = store_best(kernel := matmul())
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: Records(folder).add_best(kernel, record), range(24)))
    assert [path.suffix for path in folder.glob("best/*")] == [".json"] * 25


def test_builds_use_another_folder_only_inside_it(tmp_path):
    tuning = staged(matmul(), lambda job: 0.5, trials=2, work_dir=tmp_path / "own")
    assert is_default(matmul())
    with tuning.records:
        assert not is_default(matmul())


# Real measurements.

SABOTEUR = """
import os, signal, time
import tirjit
from tirjit import tir
from tirjit.ir.traversal import find, rewrite
from tirjit.plugins import PassSpec, Phase

def wrong(node):
    return node.replace(value=node.value + 1.0) if isinstance(node, tir.BufferStore) else None

@tir.transform.prim_func_pass(opt_level=0)
def sabotage(function, module, context):
    faults = {loop.annotations.get("fault") for loop in find(function, tir.For)}
    if 1 in faults:
        os.kill(os.getpid(), signal.SIGKILL)
    if 2 in faults:
        time.sleep(600)
    return rewrite(function, wrong) if 3 in faults else function

@tirjit.hookimpl
def tirjit_passes():
    return [PassSpec("acme.Sabotage", lambda: sabotage, Phase.TIR)]
"""


def test_a_crash_a_hang_and_a_wrong_answer_cost_one_trial_each(install):
    install("saboteur", SABOTEUR)

    def faulty(sch):
        copies = [sch.copy() for _ in range(4)]
        for copy, fault in zip(copies, (3, 1, 2, 0), strict=True):
            copy.annotate(copy.get_loops("C")[0], "fault", fault)
        return copies

    (kernel,) = tirjit.tune(matmul(), space=faulty, timeout=1).kernels
    wrong, crash, hang = kernel.failures
    assert wrong.startswith("wrong answer: `C[0, 0]`")
    assert crash.startswith("crashed (Killed") and hang.startswith("timed out")
    assert len(kernel.trials) == 5 and kernel.trials[-1].seconds > 0
    assert_multiplies(tirjit.compile(matmul()))


def test_tune_tir_gives_a_schedule_of_the_users_space(tmp_path):
    module, target = IRModule({"main": matmul()}), "llvm --num-cores=1"
    space = ms.space_generator.ScheduleFn(tiled)
    database = ms.tune_tir(module, target, str(tmp_path), 2, num_trials_per_iter=64, space=space)
    sch = tirjit.s_tir.meta_schedule.tir_integration.compile_tir(database, module, target)
    assert "sample_perfect_tile" in str(sch.trace) and len(database) == 3
    assert_multiplies(tirjit.build(sch.mod, target))
    assert ms.compile_tir(database, matmul(48), target) is None
    with pytest.raises(ValueError, match="no GPU"):
        ms.tune_tir(module, "cuda", tmp_path, 2)


def test_a_dask_cluster_runs_the_trials():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None}
    loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, scheduler_kwargs=loopback, **local
    ) as cluster:
        with distributed.Client(cluster) as client:
            (kernel,) = tirjit.tune(matmul(), trials=4, executor=client.get_executor()).kernels
            executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert len(kernel.trials) == 4 and not kernel.failures
    assert sum(executed.values()) >= 4
    assert_multiplies(tirjit.compile(matmul()))


def test_the_command(in_scratch_folder, folder):
    result = command("tune", write(MATMUL), "--trials", 2, "--json").json
    (kernel,) = result["kernels"]
    assert (kernel["name"], kernel["trials"], kernel["failures"]) == ("matmul", 2, [])
    assert kernel["speedup"] >= 1 and result["records"] == str(folder)


UNGUARDED = """
import numpy as np, tirjit
print("started", flush=True)

@tirjit.jit
def square(x):
    k = tirjit.te.reduce_axis((0, 96))
    return tirjit.te.compute(x.shape, lambda i, j: tirjit.te.sum(x[i, k] * x[k, j], axis=k))

tirjit.tune(square, np.zeros((96, 96), "float32"), trials=1000)
"""


def test_ctrl_c_in_a_script_without_a_main_guard(in_scratch_folder, folder):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    heeding = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler){UNGUARDED}"
    with subprocess.Popen([sys.executable, write(heeding)], **pipes) as process:
        while len(ms.Database(folder)) < 2 and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate()
    assert (out, process.returncode) == ("started\n", -signal.SIGINT), err
    stored = [json.loads(path.read_text()) for path in folder.glob("trials/*/*.json")]
    assert len(stored) >= 2 and all(each["seconds"] > 0 for each in stored)


@pytest.mark.parametrize(
    ("error", "kept"),
    [
        ("/home/A Name/k.py:3: a / b / c fails\n    x = 1  # why", "k.py:3: a / b / c fails"),
        ("ImportError('no x in (/opt/lib/x.so)')", "ImportError('no x in (x.so)')"),
    ],
)
def test_a_record_holds_no_folder_and_no_comment(error, kept):
    _, record = store_best(kernel := matmul())
    Records.current().add_trial(kernel, replace(record, error=error))
    assert [trial.error for trial in Records.current().trials(kernel)] == [kept]

"""Compiling in several processes changes nothing but the time."""

import io
import os
import signal
import subprocess
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path
from pickle import dumps

import numpy as np
import pytest

import tirjit
from support.commands import with_passes
from tirjit.plugins import PassSpec, Phase
from tirjit.plugins.driver import children, progress, workers
from tirjit.script import from_source
from tirjit.transform import PassContext, module_pass

KERNEL = """
@T.prim_func
def k{0}(A: T.Buffer((9,))):
    for i in {loop}(8):
        with T.block("A"):
            v = T.axis.spatial(8, i)
            A[v + {shift}] = A[v] + {0}
"""


def module(first, **odd_one):
    usual = {"loop": "range", "shift": 0}
    texts = [KERNEL.format(first + n, **usual | (odd_one if n == 3 else {})) for n in range(8)]
    return tirjit.IRModule({f"k{first + n}": from_source(text) for n, text in enumerate(texts)})


def check(lib, first):
    for number in range(first, first + 8):
        lib[f"k{number}"](a := np.zeros(9, "float32"))
        assert number in a


@pytest.fixture
def calls(monkeypatch):
    """List what workers are asked and what they answer, and see that none is left."""
    monkeypatch.setenv("TIRJIT_COMPILE_PROCESSES", "2")
    sent, answers, send, receive = [], [], children.Child.send, children.Child.receive
    monkeypatch.setattr(children.Child, "send", lambda *a: sent.append(a) or send(*a))
    monkeypatch.setattr(
        children.Child, "receive", lambda child: answers.append(receive(child)) or answers[-1]
    )
    yield sent, answers
    assert all(child._process.poll() is not None for child, *_ in sent)


def test_workers_schedule_lower_and_compile_and_the_parent_warns(calls):
    racy = module(0, loop="T.parallel", shift=1)
    with PassContext(disabled_pass=["tir.VectorizeLoop"]):
        with pytest.warns(UserWarning, match="will run serially") as warned:
            lib = tirjit.compile(racy)
        with PassContext(disabled_pass=["tir.VectorizeLoop"], instruments=[object()]):
            with warnings.catch_warnings(action="ignore"):
                assert tirjit.compile(racy).get_source() == lib.get_source()
    check(lib, 0)
    sent, answers = calls
    assert len(warned) == 1 and len({child for child, *_ in sent}) == 2
    assert len(answers) == 3 * 8 and answers.count(None) == 1


def test_an_error_is_the_parents_own(calls):
    with pytest.raises(tirjit.error.BoundsError, match="`A`") as raised:
        tirjit.build(module(10, shift=20))
    assert raised.value.span and calls[0]


def test_the_parent_takes_over_from_workers_that_die(calls, monkeypatch):
    send = children.Child.send
    monkeypatch.setattr(
        children.Child, "send", lambda child, *_: send(child, os._exit, dumps(1), 9)
    )
    check(tirjit.build(module(20)), 20)
    assert calls[0] and not calls[1]


def test_small_modules_and_plugins_from_this_process_need_no_worker(calls):
    tirjit.compile(module(30)["k30"])
    with with_passes(PassSpec("nothing", module_pass(lambda mod, _: mod), Phase.TIR)):
        tirjit.lower(module(30))
    assert not calls[0]


SCRIPT = """
import multiprocessing, signal, sys, threading, time, numba
from tirjit.plugins.driver import workers

def work():
    jobs = dict.fromkeys(range(8), float(sys.argv[1]))
    print(len(workers.in_workers(time.sleep, jobs, "sleeping")), flush=True)

def in_a_thread():
    (thread := threading.Thread(target=work)).start()
    thread.join()

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
numba.get_num_threads()
if sys.argv[1] == "0":
    (daemon := multiprocessing.get_context("fork").Process(target=in_a_thread, daemon=True)).start()
    daemon.join()
else:
    work()
"""


def started(tmp_path, seconds):
    (tmp_path / "script.py").write_text(SCRIPT)
    return subprocess.Popen(
        [sys.executable, tmp_path / "script.py", str(seconds)],
        env={**os.environ, "TIRJIT_COMPILE_PROCESSES": "2"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def test_a_thread_of_a_daemon_in_a_script_with_no_guard(tmp_path):
    assert started(tmp_path, 0).communicate()[0] == b"8\n"


def workers_of(parent):
    """From Python 3.14, `multiprocessing` starts a child of its own too."""
    with suppress(OSError):  # A child may end meanwhile.
        children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
        own = [each for each in children if b"serve" in Path("/proc", each, "cmdline").read_bytes()]
        return own + [fork for each in own for fork in workers_of(each)]
    return []


@pytest.mark.skipif(sys.platform != "linux", reason="it finds the workers through /proc")
def test_ctrl_c_leaves_no_worker(tmp_path):
    with started(tmp_path, 60) as parent:
        while len(found := workers_of(parent.pid)) < 3 and parent.poll() is None:
            time.sleep(0.05)
        time.sleep(0.2)
        parent.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in parent.communicate(timeout=20)[1]
    assert not any(Path("/proc", each).exists() for each in found)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_on_a_terminal_only(is_terminal, monkeypatch):
    screen = type("Screen", (io.StringIO,), {"isatty": lambda self: is_terminal})()
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    with workers.compiling():
        progress.report("too soon")
        monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
        progress.report("lowering", 3, 8)
    assert ("3/8 kernels" in screen.getvalue()) == is_terminal
    assert "too soon" not in screen.getvalue()


PER_KERNEL = """
import os, tirjit
from tirjit.plugins import PassSpec, Phase

@tirjit.tir.transform.prim_func_pass(opt_level=0)
def stamp(function, module, context):
    return function.with_attr("process", os.getpid())

@tirjit.hookimpl
def tirjit_passes():
    return [PassSpec("acme.Stamp", stamp, Phase.LOOPS, per_kernel={})]
"""


@pytest.mark.parametrize("per_kernel", [True, False])
def test_an_outside_pass_runs_in_workers_if_it_asks_to(calls, install, per_kernel):
    install(f"stamp_{per_kernel}", PER_KERNEL.format(per_kernel))
    lowered = tirjit.lower(module(0))
    here = {each.get_attr("process") == os.getpid() for each in lowered.functions.values()}
    assert here == {not per_kernel}


def test_a_worker_that_starts_ahead_still_answers_each_job(calls):
    with workers.compiling() as pool:
        workers.start_ahead(10)
        assert not pool
        workers._fill(pool, 2)
        pool[0].tell(dict.fromkeys, 60)  # It raises.
        assert workers.in_workers(abs, {n: -n for n in range(8)}, "") == {n: n for n in range(8)}

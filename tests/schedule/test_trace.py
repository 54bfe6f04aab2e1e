import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tirjit
from support.small_kernels import matmul, two_stages
from tirjit import tir
from tirjit.error import InvalidValueError, ScheduleError
from tirjit.ir import assert_structural_equal
from tirjit.schedule.base import instruction
from tirjit.script import from_source
from tirjit.tir.schedule import BlockRV, ExprRV, Trace
from tirjit.tir.schedule.testing import verify_trace_roundtrip


@pytest.fixture
def sch():
    sch = tir.Schedule(two_stages)
    i, j = sch.get_loops("B")
    outer, inner = sch.sample_perfect_tile(i, n=2, decision=[3, 4])
    sch.fuse(sch.split(i, [outer, inner * 2 - 4])[1], j)
    return sch


def test_printing(sch):
    assert sch.trace.as_python() == [
        'b0 = sch.get_block(name="B", func_name="main")',
        "l1, l2 = sch.get_loops(block=b0)",
        "v3, v4 = sch.sample_perfect_tile(loop=l1, n=2, max_innermost_factor=16, decision=[3, 4])",
        "l5, l6 = sch.split(loop=l1, factors=[v3, ((v4 * 2) - 4)], preserve_unit_iters=True, "
        "disable_predication=False)",
        "l7 = sch.fuse(l6, l2, preserve_unit_iters=True)",
    ]
    namespace, replayed = {}, tir.Schedule(two_stages)
    exec(str(sch.trace), namespace)
    namespace["apply_trace"](replayed)
    assert_structural_equal(replayed.mod, sch.mod)


def test_awkward_arguments_survive_both_formats(sch):
    sch.get_producers("B")
    (consumer,) = sch.get_consumers("B")
    sch.annotate(consumer, 'a"\n😀', [float("inf"), (1,), {"name": "b0", "tuple": True}])
    verify_trace_roundtrip(sch, two_stages)


def test_with_decision(sch):
    sample = sch.trace.insts[2]
    assert (sample.kind.name, sch.trace.decisions[sample]) == ("SamplePerfectTile", [3, 4])
    other = tir.Schedule(two_stages)
    sch.trace.with_decision(sample, [2, 6], remove_postproc=True).apply_to_schedule(other, False)
    assert other.get(other.get_loops("B")[0]).extent == 2
    assert sch.trace.get_decision(sample) == [3, 4]


def test_simplified_and_postproc(sch):
    needed = sch.trace.as_python()
    sch.sample_perfect_tile(sch.get_loops("C")[0], 2)
    sch.enter_postproc()
    sch.annotate("C", "late", 1)
    assert sch.trace.simplified(remove_postproc=True).as_python() == needed
    assert len(sch.trace.simplified(remove_postproc=False).insts) == len(needed) + 3


def test_a_replay_that_fails_changes_nothing():
    source, other = tir.Schedule(two_stages), tir.Schedule(matmul)
    source.annotate("C", "first", 1)
    source.get_loops("C")
    with pytest.raises(tir.ScheduleError, match="different program"):
        source.trace.apply_to_schedule(other)
    assert other.mod["main"] is matmul and other.trace.insts == []


def test_files(sch, tmp_path):
    sch.trace.save(tmp_path / "trace.json")
    assert str(Trace.load(tmp_path / "trace.json")) == str(sch.trace)
    assert [path.name for path in tmp_path.iterdir()] == ["trace.json"]
    with pytest.raises(InvalidValueError, match="cannot read the trace .*absent"):
        Trace.load(tmp_path / "absent")


def test_a_file_as_an_editor_saves_it(sch, tmp_path):
    sch.annotate(sch.get_block("root"), "clé", "été")
    text = json.dumps(sch.trace.as_json(), indent="\t", ensure_ascii=False)
    (path := tmp_path / "ma tracé.json").write_text(text, "utf-8-sig", newline="\r\n")
    assert str(Trace.load(path)) == str(sch.trace)


def test_strings_and_lists_are_checked_in_steps_and_in_files(sch):
    with pytest.raises(ScheduleError, match="`storage_scope` must be a string, not int"):
        sch.pack("root", 0, storage_scope=3)
    with pytest.raises(ScheduleError, match="`consumer_blocks` must be a list, not int"):
        sch.cache_read("root", 0, "local", consumer_blocks=3)
    data = sch.trace.as_json()
    data["instructions"][0]["arguments"]["func_name"] = {"variable": ["n", "int32"]}
    with pytest.raises(InvalidValueError, match="`func_name` must be a string, not Var"):
        Trace.from_json(data)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('"version": 1', '"version": 99', "version 99"),
        ('"format"', '"form"', "not a trace"),
        ('"instructions"', '"steps"', "no list"),
        ("}]}", "", "not valid JSON"),
        ('"Split"', '"Show"', "instruction 3 .* no scheduling instruction"),
        ('"factors"', '"sizes"', "do not fit"),
        ('{"name": "b0"}', '{"name": "b9"}', "`b9` is used before"),
        ('"Mul"', '"eval"', "not an argument"),
        ('["b0"]', '["import os"]', "not a new name"),
        ('"loops": [', '"loops": 3, "rest": [', "do not fit"),
    ],
)
def test_damaged_json(sch, old, new, reason):
    text = json.dumps(sch.trace.as_json())
    with pytest.raises(ValueError, match=reason):
        Trace.apply_json_to_schedule(text.replace(old, new), tir.Schedule(two_stages))


class Extended(tir.Schedule):
    @instruction
    def remap_for_test(self, blocks: list[BlockRV | str], buffer, index_map: ExprRV) -> None:
        self.seen = [self.get(each).name_hint for each in blocks], buffer, index_map

    @instruction
    def fail_for_test(self, block: BlockRV | str) -> None:
        self.annotate(block, "half", "done")
        raise KeyboardInterrupt


@pytest.mark.parametrize("as_node", [False, True])
def test_a_new_primitive_needs_no_trace_code(as_node):
    source = Extended(two_stages)
    size, x = source.sample_categorical([4], [1]), tir.Var("x", "int32")
    index_map = SimpleNamespace(initial_indices=[x], final_indices=[x // size, x % size])
    buffers = [("read", 0), source.get("B").writes[0].buffer]
    source.remap_for_test(["B"], buffers, index_map if as_node else lambda x: [x // size, x % size])
    from_json, from_python = Extended(two_stages), Extended(two_stages)
    Trace.apply_json_to_schedule(json.dumps(source.trace.as_json()), from_json)
    exec("\n".join(source.trace.as_python()), {"sch": from_python})
    for replayed in (from_json, from_python):
        assert replayed.seen[:2] == (["B"], [("read", 0), "B"])
        assert [replayed.get(index) for index in replayed.seen[2](9)] == [2, 1]


def test_any_exception_undoes_the_whole_step():
    sch = Extended(two_stages)
    with pytest.raises(KeyboardInterrupt):
        sch.fail_for_test("B")
    assert sch.mod["main"] is two_stages and sch.trace.insts == []


STORED = json.loads((Path(__file__).parent / "traces-1.json").read_text(encoding="utf-8"))
"""Scripts, and the traces that the first release's rules made for them. Never regenerate it."""


@pytest.mark.parametrize("name", STORED)
def test_a_trace_of_version_1_replays(name):
    script, trace = STORED[name]
    sch = tir.Schedule(from_source(script))
    Trace.apply_json_to_schedule(trace, sch)
    assert "T.vectorized" in sch.mod.script()
    if name == "gmm":  # It packs an operand that four heads share.
        x, w = (np.random.default_rng(0).random((n, m, 64), "f") for n, m in ((8, 96), (2, 80)))
        tirjit.build(sch.mod)(x, w, got := np.empty((8, 96, 80), "f"))
        np.testing.assert_allclose(got, x @ w.repeat(4, 0).swapaxes(1, 2), 1e-5)

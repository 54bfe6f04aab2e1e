import pytest

from support.pipelines import assert_same_answer, pipeline
from support.running import assert_same_results
from tirjit.tir import Schedule, ScheduleError
from tirjit.tir.schedule.testing import verify_trace_roundtrip

DOUBLE = "B | i:n j:4 | B[i, j] = A[i, j] * 2.0"
ROW_SUMS = pipeline("A:5,n B:5", "", "B | i:5 k:n | B[i] = 1.0 | B[i] = B[i] + A[i, k]")


def stages(*blocks):
    function = pipeline("A:n,4 B:n,4 C:n,4 D:n,4", "", *blocks)
    return function, Schedule(function, debug_mask="all")


@pytest.mark.parametrize(
    ("read", "depth"), [("B[i, j]", 1), ("B[i, 3 - j]", 0), ("B[i // 2, j]", 1), ("D[i, j]", 0)]
)
def test_merge(read, depth):
    function, sch = stages(DOUBLE, f"C | i:n j:4 | C[i, j] = {read} + 1.0")
    merged = sch.merge(sch.get_loops("C")[depth], sch.get_loops("B")[depth])
    assert sch.get(merged).loop_var.name == ("i__m", "j__m")[depth]
    assert [sch.get(block).name_hint for block in sch.get_child_blocks(merged)] == ["B", "C"]
    assert_same_answer(function, sch)
    verify_trace_roundtrip(sch, function)


@pytest.mark.parametrize(
    ("others", "depths", "reason"),
    [
        (["C | i:n j:4 | C[i, j] = B[i, 3 - j]"], (1, 1), "overtake"),
        (["C | i:n j:4 | A[n - 1 - i, j] = 0.0"], (0, 0), "overtake"),
        (["D | i:n j:4 | D[i, j] = 1.0", "C | i:n j:4 | C[i, j] = D[i, j]"], (0, 0), "move past"),
        (["C | i:n j:3 | C[i, j] = 0.0"], (1, 1), "from 0 to 3"),
        (["C | i:n j:4 | C[i, j] = 0.0"], (0, 1), "same depth"),
    ],
)
def test_merge_refusals(others, depths, reason):
    _, sch = stages(DOUBLE, *others)
    with pytest.raises(ScheduleError, match=reason):
        sch.merge(sch.get_loops("B")[depths[0]], sch.get_loops("C")[depths[1]])


def test_partition_names_and_ranges():
    sch = Schedule(ROW_SUMS, debug_mask="all")
    loops = [sch.get(loop) for loop in sch.loop_partition(sch.get_loops("B")[0], [1, 2])]
    assert [(int(loop.min), int(loop.extent)) for loop in loops] == [(0, 1), (1, 2), (3, 2)]
    assert all(map(sch.has_block, ["B_i__common", "B_i_2_partition", "B_i_2"]))
    assert_same_results(ROW_SUMS, sch, {"n": 4}, "llvm")
    verify_trace_roundtrip(sch, ROW_SUMS)


@pytest.mark.parametrize("factors", [[2, 3], [None, 3], [1, None, 2]])
def test_partition_of_a_symbolic_reduction(factors):
    sch = Schedule(ROW_SUMS, debug_mask="all")
    sch.loop_partition(sch.get_loops("B")[1], factors)
    for n in (0, 1, 4, 9):
        assert_same_answer(ROW_SUMS, sch, n=n)


def test_peeling_a_ragged_tile_frees_the_rest_of_its_predicate():
    sch = Schedule(ROW_SUMS)
    outer, _ = sch.split(sch.get_loops("B")[0], [None, 2])
    sch.loop_partition(outer, [None, 1])
    assert sch.mod.script().count("T.where") == 1
    assert_same_answer(ROW_SUMS, sch)


@pytest.mark.parametrize("factors", [[], [None], [None, 1, None], [3, 3], [5, None], [0], 2])
def test_partition_refusals(factors):
    sch = Schedule(ROW_SUMS)
    with pytest.raises(ScheduleError, match="length|positive|list"):
        sch.loop_partition(sch.get_loops("B")[0], factors)

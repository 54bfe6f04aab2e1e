import pytest

from support.pipelines import assert_same_answer, pipeline
from support.running import assert_same_results
from tirjit.tir import Schedule, ScheduleError
from tirjit.tir.schedule.testing import verify_trace_roundtrip


def test_reorder_block_iter_var():
    function = pipeline("A:5,n B:5", "", "B | i:5 k:n | B[i] = 1.0 | B[i] = B[i] + A[i, k]")
    sch = Schedule(function, debug_mask="all")
    block = sch.get_block("B")
    sch.reorder_block_iter_var(block, [1, 0])
    assert [axis.var.name for axis in sch.get(block).iter_vars] == ["k", "i"]
    assert_same_answer(function, sch)
    verify_trace_roundtrip(sch, function)
    for order in ([0], [1, 1], [1, 2]):
        with pytest.raises(ScheduleError, match="not an order"):
            sch.reorder_block_iter_var(block, order)


@pytest.mark.parametrize(("threshold", "shapes"), [(0, [[6, 8], [8]]), (2, [[8]])])
def test_cache_index(threshold, shapes):
    function = pipeline(
        "A:6,4,6 B:6,8", "", "B | i:6 j:8 | B[i, j] = A[i // 2 + j // 4, j // 4, i]"
    )
    sch = Schedule(function, debug_mask="all")
    sch.split(sch.get_loops("B")[1], [None, 3])
    tables = [sch.get(each).writes[0].buffer for each in sch.cache_index("B", "global", threshold)]
    assert [[int(size) for size in table.shape] for table in tables] == shapes
    assert_same_results(function, sch, target="llvm")
    verify_trace_roundtrip(sch, function)

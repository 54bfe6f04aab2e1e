import pytest

from support.pipelines import assert_same_answer, pipeline
from support.running import assert_same_results
from tirjit.tir import Schedule, ScheduleError
from tirjit.tir.schedule.testing import verify_trace_roundtrip


def pool(target, source, size):
    cell = f"{target}[i, j]"
    update = f"{cell} = T.max({cell}, {source}[i + k, j + kk])"
    return f"{target} | i:{size} j:{size} k:3 kk:3 | {cell} = -9.0 | {update}"


def tiled(function, *producers):
    sch = Schedule(function, debug_mask="all")
    i, j, *_ = sch.get_loops("C")
    (i_0, i_1), (j_0, j_1) = sch.split(i, [None, 4]), sch.split(j, [None, 4])
    sch.reorder(i_0, j_0, i_1, j_1)
    for producer in producers:
        sch.compute_at(producer, j_0)
    return sch


def shape(sch, block):
    return [str(size) for size in sch.get(block).writes[0].buffer.shape]


@pytest.mark.parametrize("size", [8, 9])
def test_two_pools(size):
    wide, wider = size + 2, size + 4
    buffers = f"A:{wider},{wider} C:{size},{size}", f"B:{wide},{wide}"
    function = pipeline(*buffers, pool("B", "A", wide), pool("C", "B", size))
    sch = tiled(function, "B")
    sch.rolling_buffer("B", 0)
    assert shape(sch, "B") == ["6", str(wide)]
    assert str(sch.state.realize(sch.get_sref("B")).predicate).count(" or ") == 2
    assert_same_results(function, sch, target="llvm")
    verify_trace_roundtrip(sch, function)
    with pytest.raises(ScheduleError):
        sch.parallel(sch.get_loops("C")[0])


@pytest.mark.parametrize("order", ["BD", "DB"])
def test_cascade(order):
    blocks = pool("D", "A", 12), pool("B", "D", 10), pool("C", "B", 8)
    function = pipeline("A:14,14 C:8,8", "D:12,12 B:10,10", *blocks)
    sch = tiled(function, "B", "D")
    for block in order:
        sch.rolling_buffer(block, 0)
    assert (shape(sch, "D"), shape(sch, "B")) == (["8", "12"], ["6", "10"])
    assert_same_answer(function, sch)


def test_symbolic_rows():
    blocks = (
        "B | i:n+2 j:8 | B[i, j] = A[i, j] * 2.0",
        "C | i:n j:8 | C[i, j] = B[i, j] + B[i + 2, j]",
    )
    function = pipeline("C:n,8 A:n+2,8", "B:n+2,8", *blocks)
    sch = tiled(function, "B")
    sch.rolling_buffer("B", "B")
    assert shape(sch, "B") == ["6", "8"]
    for n in (0, 1, 11):
        assert_same_answer(function, sch, n=n)


def test_refusals():
    function = pipeline("A:12,12 C:8,8", "B:10,10", pool("B", "A", 10), pool("C", "B", 8))
    with pytest.raises(ScheduleError, match="no loop around all uses"):
        tiled(function).rolling_buffer("B", 0)
    sch = tiled(function, "B")
    with pytest.raises(ScheduleError, match="allocates"):
        sch.rolling_buffer("C", 0)
    sch.parallel(sch.get_loops("C")[0])
    with pytest.raises(ScheduleError, match="no longer be parallel"):
        sch.rolling_buffer("B", 0)

"""compute_at and reverse_compute_at."""

import pytest

from support.pipelines import PIPELINES, assert_same_answer, pipeline
from tirjit.error import ScheduleError
from tirjit.script import from_source
from tirjit.tir import Schedule, StmtSRef


def shape_of(schedule, block):
    """Give the extents of a block's `ax` loops, its bindings and its predicate, as text."""
    loops = [schedule.get(loop) for loop in schedule.get_loops(block)]
    realize = schedule.state.realize(schedule.get_sref(block))
    extents = [str(loop.extent) for loop in loops if loop.loop_var.name.startswith("ax")]
    return extents, [str(value) for value in realize.iter_values], str(realize.predicate)


def tiled_matmul(m, n, p, *, fused=False):
    function = pipeline(
        f"A:{m},{p} B:{p},{n} C:{m},{n}",
        "",
        f"C | i:{m} j:{n} k:{p} | C[i, j] = 0.0 | C[i, j] = C[i, j] + A[i, k] * B[k, j]",
    )
    schedule = Schedule(function)
    i, j, k = schedule.get_loops("C")
    i0, i1 = schedule.split(i, [None, 6])
    j0, j1 = schedule.split(j, [None, 8])
    schedule.reorder(j0, i0, k, i1, j1)
    if fused:
        j0, i0 = schedule.split(schedule.fuse(j0, i0), [None, 4])
    schedule.reverse_compute_at(schedule.cache_write("C", 0, "local"), i0)
    schedule.compute_at(schedule.cache_read("C", 1, "local"), j0)
    schedule.vectorize(j1)
    schedule.parallel(j0)
    schedule.decompose_reduction("C", k)
    return function, schedule


@pytest.mark.parametrize("sizes", [(13, 19, 3), ("m", "n", "p")])
def test_ragged_tiles_keep_constant_extents(sizes):
    function, schedule = tiled_matmul(*sizes)
    m, n, p = sizes
    column = "j__0 * 8 + ax1"
    assert shape_of(schedule, "B_local") == ([str(p), "8"], ["ax0", column], f"{column} < {n}")
    extents, bindings, predicate = shape_of(schedule, "C_local")
    assert (extents, bindings) == (["6", "8"], ["i__0 * 6 + ax0", column])
    assert predicate.startswith(f"i__0 * 6 + ax0 < {m} and {column} < {n}")
    assert_same_answer(function, schedule, m=13, n=19)


@pytest.mark.parametrize("sizes", [(13, 19, 3), ("m", "n", "p")])
def test_tile_loops_that_were_fused_and_split(sizes):
    function, schedule = tiled_matmul(*sizes, fused=True)
    assert shape_of(schedule, "C_local")[0] == ["6", "8"]
    assert_same_answer(function, schedule, m=13, n=19)


def test_a_stencil_recomputes_its_halo_in_parallel():
    function = pipeline(*PIPELINES["blur"])
    schedule = Schedule(function, debug_mask="all")
    outer, inner = schedule.split(schedule.get_loops("C")[0], [None, 2])
    schedule.parallel(outer)
    for loop, rows in ((outer, "4"), (inner, "3"), (outer, "4")):
        schedule.compute_at("B", loop)
        assert shape_of(schedule, "B")[0] == [rows, "7"]
        assert_same_answer(function, schedule)


def test_convolution_with_padding_and_pooling():
    function = pipeline(*PIPELINES["convolution"])
    schedule = Schedule(function)
    o, x, _, _ = schedule.get_loops("C")
    outer, inner = schedule.split(x, [None, 4])
    schedule.reorder(outer, o, inner)
    schedule.compute_at("P", outer)
    schedule.compute_at(schedule.cache_read("P", 0, "local"), outer)
    schedule.reverse_compute_at("R", o)
    schedule.parallel(outer)
    assert shape_of(schedule, "P")[0] == ["2", "6"]
    assert shape_of(schedule, "R") == (["2", "2"], ["o_", "x__0 * 2 + ax0", "ax1"], "T.bool(True)")
    assert_same_answer(function, schedule)


@pytest.mark.parametrize(("name", "blocks"), [("softmax", "MESY"), ("attention", "SEZUY")])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_tile_of_rows_at_a_time(name, blocks, reverse):
    function = pipeline(*PIPELINES[name])
    schedule = Schedule(function)
    host, *others = blocks if reverse else blocks[::-1]
    rows, _ = schedule.split(schedule.get_loops(host)[0], [None, 2])
    for block in others:
        (schedule.reverse_compute_at if reverse else schedule.compute_at)(block, rows)
    schedule.parallel(rows)
    assert {schedule.get(each).name_hint for each in schedule.get_child_blocks(rows)} == {*blocks}
    assert_same_answer(function, schedule)


def test_a_reduction_follows_its_producer_across_tiles():
    function = pipeline(*PIPELINES["softmax"])
    schedule = Schedule(function)
    outer, _ = schedule.split(schedule.get_loops("E")[1], [None, 4])
    schedule.reverse_compute_at("S", outer)
    assert shape_of(schedule, "S")[:2] == (["4"], ["i_", "j__0 * 4 + ax0"])
    assert_same_answer(function, schedule)


def test_unit_loops_and_index():
    function = pipeline(
        "A:4,4 D:4,4",
        "B:4,4 C:4,4",
        "B | i:4 j:4 | B[i, j] = A[i, j]",
        "C | i:4 j:4 | C[i, j] = A[j, i]",
        "D | i:4 j:4 | D[i, j] = B[i, j] + C[i, j]",
    )
    for index, order in ((-1, "CBD"), (-2, "BCD"), (0, "BCD"), (1, "CBD")):
        schedule = Schedule(function)
        loop = schedule.get_loops("D")[0]
        schedule.compute_at("C", loop, preserve_unit_loops=True)
        with pytest.raises(ScheduleError, match="from 0 to 1"):
            schedule.compute_at("B", loop, index=2)
        schedule.compute_at("B", loop, index=index)
        assert [schedule.get(b).name_hint for b in schedule.get_child_blocks(loop)] == [*order]
        assert shape_of(schedule, "C")[:2] == (["1", "4"], ["i_ + ax0", "ax1"])


def test_marks():
    function = pipeline(*PIPELINES["blur"])
    schedule = Schedule(function)
    state = schedule.state
    before, block = state.mod["main"], state.blocks_of("main")["B"]
    schedule.compute_at("B", schedule._loop_handle(StmtSRef.root_mark()))
    assert state.mod["main"] is before
    schedule.compute_at("B", schedule._loop_handle(StmtSRef.inline_mark()))
    assert block.stmt is None
    assert_same_answer(function, state)


COPY = "B | i:6 j:6 | B[i, j] = A[i, j]"
USE = "C | i:6 j:6 | C[i, j] = B[i, j]"


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        (["B | i:6 j:6 | B[i, j] = T.if_then_else(i > 0, B[i - 1, j], 1.0)", USE], "each other"),
        ([COPY, "Z | i:6 j:6 | A[i, j] = 0.0", USE], "cannot move past"),
        ([COPY, "C | i:6 j:6 | A[5 - i, j] = B[i, j]"], "change the order"),
        ([COPY, USE, "Z | i:6 j:6 | A[i, j] = B[i, j]"], "all the consumers"),
        ([COPY, "Z | i:6 | B[i, i] = 0.0", USE], "not a complete block"),
        (["B | i:6 j:6 | B[i, j] = A[i, j]; A[i, j] = 0.0", USE], "output block"),
    ],
)
def test_unsafe_producers_are_refused(blocks, message):
    schedule = Schedule(pipeline("A:6,6 C:6,6", "B:6,6", *blocks))
    before = schedule.mod["main"]
    with pytest.raises(ScheduleError, match=message):
        schedule.compute_at("B", schedule.get_loops("C")[0])
    assert schedule.mod["main"] is before


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        (["B | i:4 j:6 | B[i, j] = A[i, j]", USE], "dropped"),
        (["B | k:6 i:6 | B[i, 0] = 0.0 | B[i, 0] = B[i, 0] + A[i, k]", USE], "not final"),
        ([COPY, "C | i:6 j:6 | C[i, j] = T.if_then_else(i < 5, B[i + 1, j], 0.0)"], "dropped"),
        (
            ["B | i:6 j:6 | B[5 - i, j] = A[i, j]", "C | i:5 | C[i, 0] = B[i, 0] + B[i + 1, 0]"],
            "order",
        ),
        ([COPY, "C | i:6 j:6 | A[5 - i, j] = B[i, j]"], "order"),
        ([COPY, "Z | i:6 | C[i, i] = 0.0", USE], "cannot move past"),
        ([COPY, "C | k:6 | C[0, 0] = 0.0 | C[0, 0] = C[0, 0] + B[5 - k, 0]"], "init"),
        ([COPY, "C | k:6 kk:6 | C[0, 0] = C[0, 0] * 0.5 + B[kk, k]"], "commutative"),
    ],
)
def test_unsafe_consumers_are_refused(blocks, message):
    schedule = Schedule(pipeline("A:6,6 C:6,6", "B:6,6", *blocks))
    with pytest.raises(ScheduleError, match=message):
        schedule.reverse_compute_at("C", schedule.get_loops("B")[0])


@pytest.mark.parametrize(
    "consumer",
    [
        "C | i:6 j:6 | C[i, j] = C[i, j] + B[j, i]",
        "C | i:3 j:6 | C[i, j] = C[i, j] + B[i + 2, j]",
        "C | i:4 j:6 | C[i, j] = C[i, j] + B[i, j] + B[i + 2, j]",
        "C | i:6 j:6 | C[i, j] = C[i, j] + B[i // 2, j]",
        "C | i:3 j:6 | C[i, j] = C[i, j] + B[i * 2, j]",
        "C | i:6 j:6 where j_ < i_ | C[i, j] = C[i, j] + B[5 - i, j]",
    ],
)
def test_each_instance_of_a_consumer_runs_once(consumer):
    function = pipeline("A:6,6 C:6,6", "B:6,6", COPY, consumer)
    schedule = Schedule(function)
    schedule.reverse_compute_at("C", schedule.split(schedule.get_loops("B")[0], [None, 4])[0])
    assert_same_answer(function, schedule)


def test_a_move_that_would_race_is_refused():
    total = "C | j:6 k:6 | C[0, j] = 0.0 | C[0, j] = C[0, j] + B[k, j]"
    schedule = Schedule(pipeline("A:6,6 C:6,6", "B:6,6", COPY, total))
    rows = schedule.get_loops("B")[0]
    schedule.parallel(rows)
    with pytest.raises(ScheduleError, match="no longer be parallel"):
        schedule.reverse_compute_at("C", rows)


def test_a_blocks_own_loop_is_refused():
    schedule = Schedule(pipeline("A:6,6 C:6,6", "B:6,6", COPY, USE))
    with pytest.raises(ScheduleError, match="ancestor"):
        schedule.compute_at("B", schedule.get_loops("B")[0])


def test_an_epilogue_follows_a_decomposed_reduction():
    function = pipeline(*PIPELINES["matmul"])
    schedule = Schedule(function)
    i, j, k = schedule.get_loops("C")
    outer, inner = schedule.split(j, [None, 4])
    schedule.reorder(outer, k, inner)
    schedule.decompose_reduction("C", k)
    schedule.reverse_compute_at("D", outer)
    schedule.parallel(schedule.fuse(i, outer))
    assert shape_of(schedule, "D")[0] == ["4"]
    assert_same_answer(function, schedule)


SCALARS = """
@T.prim_func
def main(A: T.Buffer((T.int64(6),), "float16"), C: T.Buffer((6,), "float16")):
    total = T.alloc_buffer((), "float16")
    for k in range(T.int64(6)):
        with T.block("total"):
            vk = T.axis.reduce(T.int64(6), k)
            with T.init():
                total[()] = T.float16(0)
            total[()] = total[()] + A[vk]
    for i in range(6):
        with T.block("C"):
            vi = T.axis.spatial(6, i)
            C[vi] = A[vi] * total[()]
"""


def test_scalar_buffers_and_mixed_index_types():
    function = from_source(SCALARS)
    schedule = Schedule(function, debug_mask="all")
    outer, _ = schedule.split(schedule.get_loops("C")[0], [None, 4])
    schedule.compute_at(schedule.cache_read("C", 0, "local", ["C"]), outer)
    schedule.compute_at(schedule.cache_write("total", 0, "local"), outer)
    schedule.compute_at("total", outer)
    schedule.compute_inline("total_local")
    assert_same_answer(function, schedule)


def test_a_producer_whose_older_results_are_read_stays():
    function = from_source("""
@T.prim_func
def main(A: T.Buffer((2, 4), "float32"), C: T.Buffer((2,), "float32")):
    B = T.alloc_buffer((4,))
    for t in range(2):
        for i in range(4):
            with T.block("B"):
                vt, vi = T.axis.remap("SS", [t, i])
                T.where(t == 0)
                B[vi] = A[vt, vi]
        for j in range(1):
            with T.block("C"):
                vt = T.axis.spatial(2, t)
                C[vt] = B[vt]
""")
    schedule = Schedule(function)
    with pytest.raises(ScheduleError, match="in the same iteration"):
        schedule.compute_at("B", schedule.get_loops("C")[1])

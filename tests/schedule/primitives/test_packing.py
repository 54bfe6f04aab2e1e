"""`pack` and `cache_padded`."""

import pytest

from support.running import assert_same_results
from tirjit import te, tir
from tirjit.ir.traversal import find
from tirjit.script import tir as T


def product(rows, columns, depth):
    a, b = te.placeholder((rows, depth), name="A"), te.placeholder((columns, depth), name="B")
    k = te.reduce_axis((0, depth))
    c = te.compute((rows, columns), lambda i, j: te.sum(a[i, k] * te.exp(b[j, k]), axis=k), "C")
    return te.create_prim_func([a, b, c])


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("at_root", [False, True])
def test_pack_evaluates_the_operand_in_the_order_of_the_loops(symbolic, at_root):
    sizes = {"m": 5, "n": 11, "depth": 3}
    function = product(*(map(te.var, sizes) if symbolic else sizes.values()))
    sch = tir.Schedule(function, debug_mask="all")
    i, j, k = sch.get_loops("C")
    strips, lanes = sch.split(j, [None, 4])
    bands, row = sch.split(i, [None, 2])
    sch.reorder(strips, bands, k, row, lanes)
    copy = sch.pack("C", "B", None if at_root else strips)
    sch.parallel(strips)
    assert sch.get(copy).writes[0].buffer.ndim == 2 + at_root
    assert not list(find(sch.get("C"), tir.Call))
    assert_same_results(function, sch, sizes if symbolic else None)
    tir.schedule.testing.verify_trace_roundtrip(sch, function)


def test_pack_takes_the_chosen_load_from_a_buffer():
    a, k = te.placeholder((5, 3), name="A"), te.reduce_axis((0, 3))
    c = te.compute((4, 5), lambda i, j: te.sum(a[i, k] * a[j, k], axis=k), "C")
    sch = tir.Schedule(function := te.create_prim_func([a, c]))
    with pytest.raises(tir.ScheduleError, match="from 0 to 1"):
        sch.pack("C", "A", load_index=2)
    copy = sch.pack("C", "A", load_index=1)
    assert [int(size) for size in sch.get(copy).writes[0].buffer.shape] == [5, 3]
    assert_same_results(function, sch)


def test_pack_refuses_what_the_loops_write():
    @T.prim_func
    def running(A: T.Buffer((8, 4))):
        for i, j in T.grid(7, 4):
            with T.block("step"):
                vi, vj = T.axis.remap("SS", [i, j])
                A[vi + 1, vj] = A[vi, vj] * 2.0

    with pytest.raises(tir.ScheduleError, match="may change"):
        tir.Schedule(running).pack("step", 0)


def filtered(length, condition):
    x, k = te.placeholder((length,), name="X"), te.reduce_axis((0, 3))

    def cell(i):
        return te.sum(te.if_then_else(condition(i + k - 1, i, length), x[i + k - 1], 2.0), axis=k)

    return te.create_prim_func([x, te.compute((length,), cell, "Y")])


@pytest.mark.parametrize("length", [9, te.var("n")])
def test_cache_padded_leaves_no_condition(length):
    function = filtered(length, lambda at, i, n: te.all(at >= 0, at < n))
    sch = tir.Schedule(function, debug_mask="all")
    sch.cache_padded("Y", "X")
    assert not list(find(sch.get("Y"), tir.Call))
    assert_same_results(function, sch, None if isinstance(length, int) else {"n": 5})


@pytest.mark.parametrize(
    ("condition", "reason"),
    [
        (lambda at, i, n: te.all(at >= 0, at < n, i > 2), "not a limit on an index"),
        (lambda at, i, n: at >= 0, "does not keep all of the copy inside"),
    ],
)
def test_cache_padded_refuses_other_conditions(condition, reason):
    with pytest.raises(tir.ScheduleError, match=reason):
        tir.Schedule(filtered(9, condition)).cache_padded("Y", "X")


@pytest.mark.parametrize(
    "guard", [lambda t, j: (j + 7) % 8 < 6, lambda t, j: 6 - j < 4, lambda t, j: t * 8 + 7 - j < 14]
)
def test_pack_fills_a_tile_whose_first_lane_is_left_out(guard):
    @T.prim_func
    def function(A: T.Buffer((3,)), B: T.Buffer((16,)), C: T.Buffer((3, 16))):
        for t, i, j in T.grid(2, 3, 8):
            with T.block("C"):
                vi, vj = T.axis.spatial(3, i), T.axis.spatial(16, t * 8 + j)
                T.where(guard(t, j))
                C[vi, vj] = A[vi] * B[vj]

    sch = tir.Schedule(function, debug_mask="all")
    sch.pack("C", "B")
    assert_same_results(function, sch)

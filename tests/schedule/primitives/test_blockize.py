import random

import pytest

import tirjit
from support.running import assert_same_results
from tirjit import tir
from tirjit.script import tir as T
from tirjit.tir.schedule.testing import verify_trace_roundtrip


@T.prim_func
def double(A: T.Buffer((32, 32), "float32"), B: T.Buffer((32, 32), "float32")):
    for i, j in T.grid(32, 32):
        with T.block("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi, vj] = A[vi, vj] * T.float32(2)


@T.prim_func
def double_blockized(A: T.Buffer((32, 32), "float32"), B: T.Buffer((32, 32), "float32")):
    for i0, j0 in T.grid(4, 4):
        with T.block("B_o"):
            vi_o, vj_o = T.axis.remap("SS", [i0, j0])
            T.reads(A[vi_o * 8 : vi_o * 8 + 8, vj_o * 8 : vj_o * 8 + 8])
            T.writes(B[vi_o * 8 : vi_o * 8 + 8, vj_o * 8 : vj_o * 8 + 8])
            for i1, j1 in T.grid(8, 8):
                with T.block("B"):
                    vi, vj = T.axis.remap("SS", [i1, j1])
                    B[vi_o * 8 + vi, vj_o * 8 + vj] = A[vi_o * 8 + vi, vj_o * 8 + vj] * T.float32(2)


@T.prim_func
def row_sum(a: T.handle, b: T.handle):
    m, n = T.int64(), T.int64()
    A = T.match_buffer(a, (m, n), "int32")
    B = T.match_buffer(b, (m,), "int32")
    for i, k in T.grid(m, n):
        with T.block("B"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                B[vi] = 3
            B[vi] = B[vi] + A[vi, vk]


@T.prim_func
def running(A: T.Buffer((7, 6), "int32"), B: T.Buffer((8,), "int32")):
    for i, k in T.grid(7, 6):
        with T.block("B"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                B[vi + 1] = B[vi]
            B[vi + 1] = B[vi + 1] + A[vi, vk]


@T.prim_func
def triangle(A: T.Buffer((9, 9), "int32"), B: T.Buffer((9,), "int32")):
    for i in range(9):
        for k in range(i + 1):
            with T.block("B"):
                vi = T.axis.spatial(9, 8 - i)
                vk = T.axis.reduce(9, k)
                with T.init():
                    B[vi] = 1
                B[vi] = B[vi] + A[vi, vk]


@T.prim_func
def stages(A: T.Buffer((4, 6), "int32"), D: T.Buffer((4, 6), "int32")):
    B = T.alloc_buffer((4, 6), "int32")
    C = T.alloc_buffer((4, 6), "int32")
    for i in range(4):
        for j in range(6):
            with T.block("B"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = A[vi, vj] + 1
        for j in range(6):
            with T.block("C"):
                vi, vj = T.axis.remap("SS", [i, j])
                C[vi, vj] = B[vi, 5 - vj] * 2
        for j in range(6):
            with T.block("D"):
                vi, vj = T.axis.remap("SS", [i, j])
                D[vi, vj] = C[vi, vj] - 3


def tiled(function, factor):
    sch = tir.Schedule(function, debug_mask="all")
    (i0, i1), (j0, j1) = (sch.split(loop, [None, factor]) for loop in sch.get_loops("B"))
    sch.reorder(i0, j0, i1, j1)
    return sch, i1


def names(block):
    return [axis.var.name for axis in block.iter_vars]


def test_a_tile_becomes_a_block():
    sch, loop = tiled(double, 8)
    outer = sch.get(sch.blockize(loop))
    assert (outer.name_hint, names(outer)) == ("B_o", ["vi_o", "vj_o"])
    assert names(sch.get("B")) == ["vi_i", "vj_i"]
    tirjit.ir.assert_structural_equal(sch.mod["main"].body, double_blockized.body, True)
    verify_trace_roundtrip(sch, double)


@pytest.mark.parametrize("target", ["interpreter", "llvm"])
def test_ragged_symbolic_reduction(target):
    sch, loop = tiled(row_sum, 4)
    outer = sch.blockize(loop)
    assert names(sch.get(outer)) == ["vi_o", "vk_o"]
    assert sch.get("B").init is None and sch.get("B_init").init is None
    sch.parallel(sch.get_loops(outer)[0])
    assert_same_results(row_sum, sch, sizes={"m": 7, "n": 10}, target=target)
    verify_trace_roundtrip(sch, row_sum)


def test_an_init_that_cannot_move_stays():
    sch = tir.Schedule(running)
    sch.blockize(sch.get_loops("B")[0])
    assert sch.get("B").init is not None
    assert_same_results(running, sch)


def test_blocks_that_follow_one_another():
    sch = tir.Schedule(stages, debug_mask="all")
    first = sch.get_block("B")
    outer = sch.blockize([first, sch.get_block("C")])
    assert sch.get(outer).name_hint == "outer_B_C_"
    assert sch.get_sref(first).scope_root() is sch.get_sref(outer)
    assert_same_results(stages, sch, target="llvm")
    verify_trace_roundtrip(sch, stages)


def test_a_gap_between_the_blocks_is_refused():
    sch = tir.Schedule(stages)
    with pytest.raises(tir.ScheduleError, match="`C` lies among the blocks"):
        sch.blockize(["B", "D"])
    tirjit.ir.assert_structural_equal(sch.mod["main"], stages)


@pytest.mark.parametrize("function", [row_sum, running, triangle, stages])
def test_any_loop_of_any_nest_keeps_its_meaning(function):
    for seed in range(12):
        choose, sch = random.Random(seed), tir.Schedule(function, debug_mask="all")
        for _ in range(choose.randrange(5)):
            loops = sch.get_loops("B")
            place = choose.randrange(len(loops))
            step = choose.choice([sch.fuse, sch.reorder, None])
            try:
                if step is None:
                    sch.split(loops[place], [None, choose.randrange(1, 5)])
                else:
                    step(*loops[place : place + 2][:: 1 if step == sch.fuse else -1])
            except tir.ScheduleError:
                continue
        for _ in range(2):
            if loops := sch.get_loops("B"):
                sch.blockize(choose.choice(loops), preserve_unit_iters=bool(seed % 2))
        target = "llvm" if seed == 0 else "interpreter"
        sizes = {"m": 5, "n": 7} if function is row_sum else {}
        assert_same_results(function, sch, sizes=sizes, target=target)

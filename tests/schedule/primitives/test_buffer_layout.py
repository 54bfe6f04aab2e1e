"""Layouts of buffers and of blocks, reindexing, and how buffers are stored."""

import numpy as np
import pytest

import tirjit
from support.running import assert_same_results, results
from tirjit.script import tir as T
from tirjit.tir import IndexMap, Schedule, ScheduleError
from tirjit.tir.schedule.testing import verify_trace_roundtrip

SIZES = {"m": 3, "k": 5, "n": 11}


@T.prim_func
def matmul(a: T.handle, b: T.handle, c: T.handle):
    m, n, k = T.int64(), T.int64(), T.int64()
    A = T.match_buffer(a, (m, k))
    B = T.match_buffer(b, (k, n))
    C = T.match_buffer(c, (m, n))
    for i, j, r in T.grid(m, n, k):
        with T.block("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, r])
            with T.init():
                C[vi, vj] = 0.0
            C[vi, vj] += A[vi, vk] * B[vk, vj]


@T.prim_func
def staged(A: T.Buffer((6, 5), "float32"), C: T.Buffer((6, 5), "float32")):
    B = T.alloc_buffer((6, 5), "float32")
    for i, j in T.grid(6, 5):
        with T.block("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi, vj] = A[vi, vj] + 1.0
    for i, j in T.grid(6, 5):
        with T.block("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = B[vi, vj] * 2.0


@T.prim_func
def windowed(A: T.Buffer((8, 8), "float32"), C: T.Buffer((8, 8), "float32")):
    B = T.alloc_buffer((8, 8), "float32")
    for i, j in T.grid(2, 2):
        with T.block("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            W = T.match_buffer(B[vi * 4 : vi * 4 + 4, vj * 4 : vj * 4 + 4], (4, 4))
            for x, y in T.grid(4, 4):
                W[x, y] = A[vi * 4 + x, vj * 4 + y]
    for i, j in T.grid(8, 8):
        with T.block("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = B[vj, vi]


@T.prim_func
def recurrence(A: T.Buffer((6, 6), "float32")):
    for i, j in T.grid(5, 5):
        with T.block("A"):
            vi, vj = T.axis.remap("SS", [i, j])
            A[vi + 1, vj] = A[vi, vj + 1] + 1.0


@T.prim_func
def padded_convolution(A: T.Buffer(9), W: T.Buffer(3), C: T.Buffer(9)):
    for i, k in T.grid(9, 3):
        with T.block("C"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                C[vi] = 0.0
            C[vi] += T.if_then_else(vi + vk >= 1 and vi + vk < 10, A[vi + vk - 1], 0.0) * W[vk]


@T.prim_func
def gather(A: T.Buffer((6, 5)), J: T.Buffer(6, "int32"), C: T.Buffer(6)):
    for i in range(6):
        with T.block("C"):
            vi = T.axis.spatial(6, i)
            C[vi] = A[vi, J[vi]]


@T.prim_func
def escaping(A: T.Buffer((4, 4))):
    with T.block("call"):
        T.reads()
        T.writes(A[0:4, 0:4])
        T.evaluate(T.call_extern("int32", "fill", A.access_ptr("w")))


def panels(i, j):
    return j // 4, i, j % 4


def schedule(function):
    return Schedule(function, debug_mask="all")


def check(function, sch, sizes=None, target="interpreter"):
    assert_same_results(function, sch, sizes, target)
    verify_trace_roundtrip(sch, function)


@pytest.mark.parametrize("pad_value", [None, 0, lambda p, k, j: p + j])
def test_packing_panels_of_symbolic_size(pad_value):
    sch = schedule(matmul)
    i, j, r = sch.get_loops("C")
    outer, inner = sch.split(j, [None, 4])
    sch.reorder(outer, i, r, inner)
    pack = sch.cache_read("C", 1, "global")
    sch.transform_layout(pack, ("write", 0), panels, pad_value)
    sch.compute_at(pack, outer)
    sch.parallel(outer)
    sch.vectorize(inner)
    assert "B_global[vj // T.int64(4), vk, vj % T.int64(4)]" in sch.mod.script()
    check(matmul, sch, SIZES, "llvm")


@pytest.mark.parametrize("keeps_loops", [False, True])
def test_parameters_take_the_new_layout_and_outputs_are_padded(keeps_loops):
    sch, layout = schedule(staged), IndexMap.from_func(panels)
    if keeps_loops:
        sch.parallel(sch.get_loops("C")[0])
    sch.transform_layout("B", "A", layout, pad_value=0)
    sch.transform_layout("C", ("write", 0), layout, pad_value=-1)
    assert "buffer_A_assumptions" in sch.mod.script()
    assert ("buffer_C_padding" in sch.mod.script()) == keeps_loops
    a = np.arange(30, dtype="float32").reshape(6, 5)
    got = results(sch, [layout.map_ndarray(a), np.zeros((2, 6, 4), "float32")], "llvm")[1]
    np.testing.assert_array_equal(got, layout.map_ndarray((a + 1) * 2 + 1) - 1)
    verify_trace_roundtrip(sch, staged)


@pytest.mark.parametrize(
    ("layout", "stays"),
    [(lambda i, j: (i // 4, j // 4, i % 4, j % 4), True), (lambda i, j: (j, i), False)],
)
def test_a_window_stays_only_if_it_is_still_a_box(layout, stays):
    sch = schedule(windowed)
    sch.transform_layout("B", "B", layout)
    assert ("match_buffer(B[vi, vj, 0:4, 0:4]" in sch.mod.script()) == stays
    check(windowed, sch)


@pytest.mark.parametrize(
    "layout", [lambda i, j: (i * 5 + j,), panels, lambda i, j: (5 - i, j), lambda i, j: (i + j, j)]
)
def test_block_layout_of_split_loops(layout):
    sch = schedule(staged)
    sch.split(sch.get_loops("B")[0], [None, 4])
    sch.transform_block_layout("B", layout)
    assert sch.get(sch.get_loops("B")[0]).loop_var.name == "ax0"
    check(staged, sch)


def test_block_layout_of_a_reduction_and_of_a_recurrence():
    sch = schedule(matmul)
    sch.transform_block_layout("C", lambda i, j, k: (k // 2, j, i, k % 2))
    assert [each.iter_type for each in sch.get(sch.get_block("C")).iter_vars] == [2, 0, 0, 2]
    check(matmul, sch, SIZES)
    sch = schedule(recurrence)
    sch.transform_block_layout("A", lambda i, j: (i, 4 - j))
    check(recurrence, sch)


def test_reindex_keeps_the_guard_of_a_read():
    sch = schedule(padded_convolution)
    assert sch.get(sch.reindex("C", "A")).name_hint == "A_reindex"
    sch.reindex("C", ("write", 0))
    assert "A_reindex = T.alloc_buffer((9, 3)" in sch.mod.script()
    check(padded_convolution, sch, target="llvm")


def test_reindex_caches():
    sch = schedule(matmul)
    sch.split(sch.get_loops("C")[1], [None, 3])
    sch.reindex_cache_read("C", 1, "local", lambda i, j, k: (j // 4, k, j % 4))
    sch.reindex_cache_write("C", 0, "local", lambda i, j, k: (j, i))
    assert "C_local[vj, vi]" in sch.mod.script()
    check(matmul, sch, SIZES)


def test_cache_inplace():
    sch = schedule(recurrence)
    copies = sch.cache_inplace("A", 0, "local")
    assert [sch.get(copy).writes[0].buffer.name for copy in copies] == ["A_local", "A"]
    check(recurrence, sch)


def test_scope_and_alignment_reach_lowering():
    sch = schedule(staged)
    sch.set_scope("B", 0, "local")
    sch.storage_align("B", 0, axis=0, factor=8, offset=3)
    assert "B_local[vi, vj]" in sch.mod.script()
    sizes = []
    tirjit.tir.stmt_functor.post_order_visit(
        tirjit.lower(sch.mod)["main"].body, lambda node: sizes.extend(getattr(node, "extents", ()))
    )
    assert sizes == [5 * 11 + 5]
    check(staged, sch, target="llvm")


REFUSALS = [
    (staged, "transform_layout", ("B", "B", lambda i, j: (i, j % 3)), "apart"),
    (staged, "transform_layout", ("B", "B", lambda i, j: (i // 2, j)), "apart"),
    (staged, "transform_layout", ("B", "B", lambda i, j: (i * 4 + j,)), "apart"),
    (staged, "transform_layout", ("B", "B", lambda i, j: (i - 1, j)), "negative"),
    (staged, "transform_layout", ("B", "B", lambda i: (i,)), "takes 1 indices"),
    (staged, "transform_layout", ("B", "C", panels), "neither reads nor writes"),
    (staged, "transform_layout", ("B", "B", panels, "zero"), "cannot hold"),
    (staged, "transform_layout", ("B", "B", lambda i, j: (i, IndexMap.AXIS_SEPARATOR, j)), "flat"),
    (gather, "transform_layout", ("C", "A", lambda i, j: (i * 5 + j,)), "hide a bad index"),
    (escaping, "transform_layout", ("call", "A", lambda i, j: (j, i)), "pointer"),
    (recurrence, "transform_block_layout", ("A", lambda i, j: (j, i)), "change the answer"),
    (staged, "transform_block_layout", ("B", lambda i, j: (i,)), "apart"),
    (padded_convolution, "transform_block_layout", ("C", lambda i, k: (i * 3 + k,)), "mixes"),
    (padded_convolution, "transform_block_layout", ("C", lambda i, k: (i, 2 - k)), "no longer"),
    (recurrence, "reindex", ("A", ("write", 0)), "just one cell"),
    (matmul, "reindex_cache_read", ("C", 0, "local", lambda i, j, k: (i,)), "stands for one"),
    (matmul, "reindex_cache_write", ("C", 0, "local", lambda i, j, k: (i, j, k)), "stands for one"),
    (staged, "cache_inplace", ("B", 0, "local"), "does not write"),
    (staged, "set_scope", ("C", 0, "local"), "no block allocates"),
    (staged, "storage_align", ("B", 0, 2, 8, 0), "no axis 2"),
    (staged, "storage_align", ("B", 0, 0, 0, 0), "positive"),
    (staged, "set_axis_separator", ("B", "B", [1]), "flat"),
    (staged, "unsafe_set_dtype", ("B", 0, "float16"), "could change"),
]


@pytest.mark.parametrize(("function", "step", "arguments", "reason"), REFUSALS)
def test_a_refusal_changes_nothing(function, step, arguments, reason):
    sch = schedule(function)
    before = sch.mod["main"]
    with pytest.raises(ScheduleError, match=reason):
        getattr(sch, step)(*arguments)
    assert sch.mod["main"] is before


def test_a_size_must_stay_readable_from_some_parameter():
    sch = schedule(matmul)
    sch.transform_layout("C", "B", panels)
    with pytest.raises(ScheduleError, match="no longer tell `n`"):
        sch.transform_layout("C", "C", panels)


def test_bind_is_refused():
    sch = schedule(staged)
    with pytest.raises(ScheduleError, match="only for CPUs"):
        sch.bind(sch.get_loops("B")[0], "threadIdx.x")

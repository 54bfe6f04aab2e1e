"""Each lowering pass keeps results, and together they give the shape that is fast."""

import numpy as np
import pytest

import tirjit
from support.running import assert_same_results
from tirjit import te, tir, topi
from tirjit.backends.native import host_cpu
from tirjit.cli.demo import matmul, scheduled
from tirjit.ir import IRModule
from tirjit.ir.traversal import find
from tirjit.ir.verifier import verify
from tirjit.passes.lowering import LOWERING
from tirjit.script import tir as T


def lowered(program, sizes=None, compiled=True):
    """Lower a pass at a time, checking each result against the original."""
    program = getattr(program, "mod", program)
    module = original = program if isinstance(program, IRModule) else IRModule.from_expr(program)
    for make, *_ in LOWERING:
        before, module = module, make()(module)
        if not tirjit.ir.structural_equal(before, module):
            verify(module)
            assert_same_results(original, module, sizes)
    if compiled:
        assert_same_results(original, original, sizes, target="llvm")
    (function,) = module.functions.values()
    tirjit.ir.assert_structural_equal(tirjit.script.from_source(function.script()), function)
    return function


def allocations(function):
    return {each.buffer_var.name: each.extents[0] for each in find(function, tir.Allocate)}


def vector_stores(function):
    return [store for store in find(function, tir.BufferStore) if store.value.dtype.lanes > 1]


def checks(function):
    return [call for call in find(function, tir.Call) if call.intrinsic == "checked_index"]


@T.prim_func
def any_matmul(a: T.handle, b: T.handle, c: T.handle):
    m, n, depth = T.int32(), T.int32(), T.int32()
    A, B, C = (
        T.match_buffer(a, (m, depth)),
        T.match_buffer(b, (depth, n)),
        T.match_buffer(c, (m, n)),
    )
    for i, j, k in T.grid(m, n, depth):
        with T.block("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = 0.0
            C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]


@pytest.mark.parametrize("function", [matmul(12, 128, 3), matmul(13, 70, 3), any_matmul])
def test_the_register_tile_of_a_matmul_has_no_guards(function):
    sizes = {"m": 7, "n": 67, "depth": 3} if function is any_matmul else None
    result = lowered(scheduled(function), sizes)
    # An open depth has one loop for short sums, and one for the chunks of long ones.
    widths = []
    for depth in (loop for loop in find(result, tir.For) if loop.loop_var.name == "k"):
        (update,) = find(depth, tir.BufferStore)
        widths.append(update.value.dtype.lanes)
        assert update.predicate is None and not list(find(depth, tir.IfThenElse))
        assert all(load.predicate is None for load in find(depth, tir.BufferLoad))
    assert allocations(result)["C_local"] == 6 * max(widths)
    assert (len(vector_stores(result)) == 4 or function is any_matmul) and not checks(result)


@pytest.mark.parametrize("n", [0, 1, 31, 32, 77])
def test_a_symbolic_vectorized_loop_goes_in_strips_with_a_masked_tail(n):
    @T.prim_func
    def scale(a: T.handle, b: T.handle):
        n = T.int32()
        A, B = T.match_buffer(a, (n,)), T.match_buffer(b, (n,))
        for i in T.vectorized(n):
            B[i] = A[i] * 2.0 + T.cast(i, "float32")

    *whole, tail = vector_stores(lowered(scale, {"n": n}))
    assert tail.predicate is not None and all(store.predicate is None for store in whole)


def test_padding_and_data_dependent_branches_become_masks():
    @T.prim_func
    def branches(A: T.Buffer((3, 20)), B: T.Buffer((3, 20)), C: T.Buffer((3, 20), "int32")):
        for r in range(3):
            for i in T.vectorized(20):
                left = T.if_then_else(i >= 1 and r >= 1, A[r - 1, i - 1], 0.0)
                if B[r, i] > 0.0:
                    B[r, i] = -left + T.if_then_else(i < 19, A[r, i + 1], 1.0)
                else:
                    C[r, 19 - i] = i * r

    result = lowered(branches)
    assert len(vector_stores(result)) == 2 and not checks(result)


def test_a_load_that_all_lanes_share_is_not_made_when_no_lane_runs():
    @T.prim_func
    def rare(A: T.Buffer((2,)), B: T.Buffer((4, 8))):
        for r in range(4):
            for i in T.vectorized(8):
                if i >= r * 4:
                    B[r, i] = A[r]

    assert vector_stores(lowered(rare))


def test_each_lane_has_its_own_copy_of_a_private_buffer():
    @T.prim_func
    def sums(A: T.Buffer((5, 8)), B: T.Buffer((8,))):
        total = T.alloc_buffer((1,))
        for i in T.vectorized(8):
            total[0] = 0.0
            for k in range(5):
                total[0] = total[0] + A[k, i]
            B[i] = total[0]

    assert allocations(lowered(sums))["total"] == 8


def test_a_parallel_recurrence_runs_serially_with_a_warning():
    @T.prim_func
    def running(A: T.Buffer((50,))):
        for i in T.parallel(1, 50):
            A[i] = A[i] + A[i - 1]

    with pytest.warns(UserWarning, match="parallel loop `i` will run serially"):
        (loop,) = find(lowered(running), tir.For)
    assert loop.kind == tir.ForKind.SERIAL


def test_a_thread_binding_is_refused():
    @T.prim_func
    def on_gpu(A: T.Buffer((4,))):
        for i in T.thread_binding(4, thread="threadIdx.x"):
            A[i] = 0.0

    with pytest.raises(tirjit.TVMError, match="GPU"):
        tirjit.build(on_gpu)


def test_a_stencil_tile_is_compacted_and_a_guard_shortens_its_loop():
    @T.prim_func
    def stencil(A: T.Buffer((102,)), C: T.Buffer((100,))):
        B = T.alloc_buffer((102,))
        for i in range(102):
            with T.block("B"):
                v = T.axis.spatial(102, i)
                B[v] = A[v] * 2.0
        for i in range(100):
            with T.block("C"):
                v = T.axis.spatial(100, i)
                C[v] = B[v] + B[v + 2]

    sch = tir.Schedule(stencil)
    outer, _ = sch.split(sch.get_loops("C")[0], [None, 40])
    sch.compute_at("B", outer)
    sch.parallel(outer)
    result = lowered(sch)
    assert allocations(result)["B"] == 42 and not list(find(result, tir.IfThenElse))


@pytest.mark.parametrize("ends", [(2**31 - 1, 2**31 - 1, 9), (50000, 50000, 50000), (3, 2**40, 9)])
def test_a_far_end_of_a_slice_does_not_become_the_size_of_a_buffer(ends):
    x = te.placeholder([te.var(name, "int64") for name in "nmp"])
    doubled = te.compute(x.shape, lambda i, j, k: x[i, j, k] * 2, "doubled")
    sch = tir.Schedule(te.create_prim_func([x, topi.strided_slice(doubled, [0, 1, 0], ends)]))
    sch.cache_read("T_strided_slice", 0, "global")
    data = np.arange(120, dtype="float32").reshape(4, 5, 6)
    expected = data[: ends[0], 1 : ends[1], : ends[2]] * 2
    tirjit.build(sch.mod)(data, result := np.zeros_like(expected))
    assert (result == expected).all()


def test_iterators_wrap_as_values_but_not_as_indices():
    @T.prim_func
    def wrapping(A: T.Buffer((4,), "int32"), B: T.Buffer((4,), "int32")):
        for i in range(4):
            with T.block("b"):
                v = T.axis.spatial(4, i)
                T.where(i * 1073741824 * 4 >= 1)
                B[v * 1073741824 // 1073741824] = T.if_then_else(v * 1073741824 < 0, A[v], v)

    lowered(wrapping)


def test_windows_and_views_reach_their_sources():
    @T.prim_func
    def windows(A: T.Buffer((2, 8, 8)), B: T.Buffer((8, 8))):
        flat = T.decl_buffer((128,), "float32", data=A.data)
        for i, j in T.grid(2, 2):
            with T.block("tile"):
                vi, vj = T.axis.remap("SS", [i, j])
                tile = T.match_buffer(A[1, vi * 4 : vi * 4 + 4, vj * 4 : vj * 4 + 4], (4, 4))
                for y, x in T.grid(4, 4):
                    with T.block("row"):
                        vy, vx = T.axis.remap("SS", [y, x])
                        row = T.match_buffer(tile[vy, 0:4], (4,))
                        B[vi * 4 + vy, vj * 4 + vx] = row[vx] + flat[vy * 32 + vx]

    assert not checks(lowered(windows))


def test_a_binding_that_reads_memory_is_evaluated_once():
    @T.prim_func
    def chase(A: T.Buffer((4,), "int32"), B: T.Buffer((4,), "int32")):
        for i in range(4):
            with T.block("b"):
                v = T.axis.opaque(4, A[i] % 4)
                A[i] = A[i] + 1
                B[v] = i

    lowered(chase)


def test_the_unroll_pragma_marks_the_loops_that_fit():
    @T.prim_func
    def nest(A: T.Buffer((8, 4, 4))):
        for i in T.serial(8, annotations={"pragma_auto_unroll_max_step": 16}):
            for j, k in T.grid(4, 4):
                A[i, j, k] = 1.0

    kinds = [loop.kind.name for loop in find(lowered(nest), tir.For)]
    assert kinds == ["SERIAL", "UNROLLED", "UNROLLED"]


def test_dead_lanes_of_a_tile_do_not_reach_the_result():
    a = np.full((7, 3), np.inf, np.float32)
    b, c = np.ones((3, 5), np.float32), np.zeros((7, 5), np.float32)
    tirjit.build(scheduled(matmul(7, 5, 3)).mod)(a, b, c)
    assert np.isposinf(c).all()


@pytest.mark.parametrize(("extra", "versions"), [(1, 2), (7, 2), (0, 1), (-1, 1)])
def test_a_last_tile_that_is_mostly_empty_gets_shorter_vectors(extra, versions):
    def widths(function):
        lowered = tirjit.lower(scheduled(function).mod)["main"]
        depths = (loop for loop in find(lowered, tir.For) if loop.loop_var.name.startswith("k"))
        return [store.value.dtype.lanes for loop in depths for store in vector_stores(loop)]

    (width,) = widths(matmul(6, 128, 4))
    function = matmul(101, 2 * width + extra, 130)
    assert widths(function) == [width, 8][: versions if width >= 16 else 1]
    a, b = (
        np.random.default_rng(0).random(s, "float32")
        for s in ((101, 130), (130, 2 * width + extra))
    )
    tirjit.build(scheduled(function).mod)(a, b, c := np.empty((101, b.shape[1]), "float32"))
    np.testing.assert_allclose(c, a @ b, rtol=1e-5)


@pytest.mark.skipif(host_cpu().vector_bytes < 32, reason="so small a tile is not prefetched for")
def test_only_large_operands_are_prefetched():
    def prefetched(*sizes):
        function = tirjit.lower(scheduled(matmul(*sizes)).mod)["main"]
        tirjit.ir.assert_structural_equal(tirjit.script.from_source(function.script()), function)
        calls = (call for call in find(function, tir.Call) if call.intrinsic == "prefetch")
        return {call.args[0].buffer.name for call in calls}

    assert prefetched(64, 64, 64) == set()
    assert prefetched(1001, 999, 4099) == {"A", "B_local", "C"}


@pytest.mark.parametrize("function", [matmul(13, 21, 10), any_matmul])
def test_a_tile_accumulates_in_registers_without_a_cache(function):
    sch = tir.Schedule(function)
    i, j, k = sch.get_loops("C")
    (i0, i1), (j0, j1), (k0, k1) = (
        sch.split(*s) for s in ((i, [None, 3]), (j, [None, 8]), (k, [None, 4]))
    )
    sch.reorder(k0, i0, j0, k1, i1, j1)
    sch.unroll(i1)
    sch.vectorize(j1)
    for depth in (0, 10) if function is any_matmul else (None,):
        result = lowered(sch, None if depth is None else {"m": 4, "n": 9, "depth": depth})
    inner = (loop for loop in find(result, tir.For) if loop.loop_var.name == "k_1")
    updates = (store for loop in inner for store in find(loop, tir.BufferStore))
    assert {(each.buffer.name, each.predicate) for each in updates} == {("C_total", None)}


@pytest.mark.parametrize("depth", [0, 1, 8, 21])
def test_an_annotated_reduction_runs_across_lanes(depth):
    sch = tir.Schedule(any_matmul)
    i, j, k = sch.get_loops("C")
    i0, i1 = sch.split(i, [None, 2])
    sch.reorder(i0, j, k, i1)
    sch.unroll(i1)
    sch.annotate(k, "tirjit.reduce_lanes", 8)
    assert vector_stores(lowered(sch, {"m": 3, "n": 2, "depth": depth}))


@pytest.mark.parametrize(
    ("dtype", "rows", "columns"), [("float32", 37, 21), ("float64", 8, 16), ("int8", 6, 40)]
)
def test_a_transposition_goes_through_shuffles(dtype, rows, columns):
    @T.prim_func
    def transpose(A: T.Buffer((columns, rows), dtype), B: T.Buffer((rows, columns), dtype)):
        for i in range(rows):
            for j in T.vectorized(columns):
                B[i, j] = A[j, i] + A[j, i]

    result = lowered(transpose)
    assert list(find(result, tir.Shuffle))
    assert all(ramp.stride == 1 for ramp in find(result, tir.Ramp))


def test_a_clamped_index_is_dense_away_from_the_edges():
    @T.prim_func
    def edges(A: T.Buffer((29,)), B: T.Buffer((29,))):
        for strip in range(4):
            for lane in T.vectorized(8):
                if strip * 8 + lane < 29:
                    i = strip * 8 + lane
                    B[i] = A[T.max(i - 2, 0)] - A[T.max(T.min(30 - i, 28), 3)]

    loads = [e for store in vector_stores(lowered(edges)) for e in find(store, tir.BufferLoad)]
    assert loads and all(e.dtype.lanes == 1 or isinstance(e.indices[0], tir.Ramp) for e in loads)


@pytest.mark.parametrize(
    ("dtype", "extent", "lanes"),
    [("float64", 12, 4), ("float64", 6, 2), ("float32", 12, 4), ("float32", 24, 8), ("int8", 6, 6)],
)
def test_a_few_narrow_registers_do_not_become_one_odd_vector(dtype, extent, lanes):
    @T.prim_func
    def double(A: T.Buffer((extent,), dtype), B: T.Buffer((extent,), dtype)):
        for i in T.vectorized(extent):
            B[i] = A[i] + A[i]

    assert {each.value.dtype.lanes for each in vector_stores(lowered(double))} == {lanes}


def test_a_transpose_into_chosen_places_reads_no_choice_ahead():
    @T.prim_func
    def function(A: T.Buffer((4, 32, 32)), P: T.Buffer((4,), "int64"), B: T.Buffer((9999, 32, 32))):
        for t, i in T.grid(4, 32):
            for j in T.vectorized(32):
                B[P[t] % 4, i, j] = A[t, j, i]

    calls = find(tirjit.lower(function)["function"], tir.Call)
    hints = [each.args[0] for each in calls if each.intrinsic == "prefetch"]
    assert not any(tir.reads_memory(index) for each in hints for index in each.indices)


def test_a_ragged_tile_may_hold_vectors_wider_than_a_register():
    @T.prim_func
    def function(A: T.Buffer((4096, 30), "float64x16"), C: T.Buffer((30,), "float64x16")):
        for t, k in T.grid(4, 4096):
            for j in T.vectorized(8):
                with T.block("C"):
                    vj, vk = T.axis.spatial(30, t * 8 + j), T.axis.reduce(4096, k)
                    T.where(t * 8 + j < 30)
                    C[vj] = T.max(C[vj], A[vk, vj])

    verify(tirjit.lower(function))

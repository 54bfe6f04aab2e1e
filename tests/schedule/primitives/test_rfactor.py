import math

import numpy as np
import pytest

import tirjit
from support.running import assert_same_results, results
from tirjit import tir
from tirjit.ir.traversal import find
from tirjit.script import from_source
from tirjit.tir.schedule.testing import verify_trace_roundtrip


def rows(update="C[vi] + A[vi, vk]", init="3", depth="21", dtype="float32", binding="k"):
    return from_source(f"""
@T.prim_func
def main(a: T.handle, C: T.Buffer((5,), "{dtype}")):
    {"n = T.int32()" if depth == "n" else "pass"}
    A = T.match_buffer(a, (5, {depth}), "{dtype}")
    for i, k in T.grid(5, {depth}):
        with T.block("C"):
            vi = T.axis.spatial(5, i)
            vk = T.axis.reduce({depth}, {binding})
            with T.init():
                C[vi] = {init}
            C[vi] = {update}
""")


def argmax(test, dtype="float32", first="index[vi], idx[vi, vk]", second="best[vi], val[vi, vk]"):
    return from_source(f"""
@T.prim_func
def main(idx: T.Buffer((200, 7), "int32"), val: T.Buffer((200, 7), "{dtype}"),
         index: T.Buffer((200,), "int32"), best: T.Buffer((200,), "{dtype}")):
    for i, k in T.grid(200, 7):
        with T.block("C"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                index[vi] = -1
                best[vi] = 0
            v0: T.int32 = T.Select({test}, {first})
            v1: T.{dtype} = T.Select({test}, {second})
            index[vi] = v0
            best[vi] = v1
""")


def factored(function, factors=(None, 8), which=1, axis=-1):
    sch = tir.Schedule(function, debug_mask="all")
    loops = sch.split(sch.get_loops("C")[-1], list(factors))
    return sch, sch.rfactor(loops[which], axis)


def test_shape_of_the_result():
    sch, _ = factored(rows(), axis=0)
    expected = from_source("""
@T.prim_func
def main(A: T.Buffer((5, 21), "float32"), C: T.Buffer((5,), "float32")):
    C_rf = T.alloc_buffer((8, 5))
    for i, k_0, k_1 in T.grid(5, 3, 8):
        with T.block("C_rf"):
            vk_1, vi, vk_0 = T.axis.remap("SSR", [k_1, i, k_0])
            T.where(k_0 * 8 + k_1 < 21)
            with T.init():
                C_rf[vk_1, vi] = 0
            C_rf[vk_1, vi] = C_rf[vk_1, vi] + A[vi, vk_0 * 8 + vk_1]
    for i, k_1 in T.grid(5, 8):
        with T.block("C"):
            vk_1, vi = T.axis.remap("RS", [k_1, i])
            with T.init():
                C[vi] = 3
            C[vi] = C[vi] + C_rf[vk_1, vi]
""")
    tirjit.ir.assert_structural_equal(sch.mod["main"], expected)
    verify_trace_roundtrip(sch, rows())


@pytest.mark.parametrize(
    ("update", "dtype"),
    [
        ("C[vi] - A[vi, vk]", "float32"),
        ("C[vi] * A[vi, vk]", "int32"),
        ("T.max(C[vi], A[vi, vk])", "float32"),
        ("T.min(A[vi, vk], C[vi])", "uint8"),
        ("C[vi] & (A[vi, vk] | 2)", "int16"),
        ("C[vi] ^ A[vi, vk]", "uint8"),
        ("T.Select(C[vi] > A[vi, vk], C[vi], A[vi, vk])", "float32"),
    ],
)
def test_operators(update, dtype):
    function = rows(update, dtype=dtype)
    assert_same_results(function, factored(function)[0])


@pytest.mark.parametrize("factors", [(None, 8), (4, None), (None, 2, 3)])
@pytest.mark.parametrize("which", [0, 1])
def test_symbolic_depth_with_empty_parts(factors, which):
    function = rows(depth="n")
    sch, _ = factored(function, factors, which)
    for n in (0, 1, 5, 19):
        assert_same_results(function, sch, {"n": n})


@pytest.mark.parametrize("depth", ["21", "n"])
def test_vector_accumulator_is_small_and_compiles(depth):
    function = rows(depth=depth)
    sch, parts = factored(function)
    i, k_0, k_1 = sch.get_loops(parts)
    sch.reverse_compute_at("C", i)
    sch.vectorize(k_1)
    init = sch.decompose_reduction(parts, k_0)
    assert sch.get(sch.get_loops(init)[-1]).kind == tir.ForKind.VECTORIZED
    sch.parallel(i)
    allocations = find(tirjit.lower(sch.mod)["main"], tir.Allocate)
    assert {math.prod(map(int, each.extents)) for each in allocations} == {8}
    for n in (3, 21):
        assert_same_results(function, sch, {"n": n} if depth == "n" else None, "llvm")


PIPELINE = from_source("""
@T.prim_func
def main(A: T.Buffer((6, 3, 7), "float32"), D: T.Buffer((6,), "float32")):
    B = T.alloc_buffer((6, 3, 7))
    C = T.alloc_buffer((6,))
    for i, j, k in T.grid(6, 3, 7):
        with T.block("B"):
            vi, vj, vk = T.axis.remap("SSS", [i, j, k])
            B[vi, vj, vk] = A[vi, vj, vk] * 2
    for i, j, k in T.grid(6, 3, 7):
        with T.block("C"):
            vi, vj, vk = T.axis.remap("SRR", [i, j, k])
            with T.init():
                C[vi] = A[vi, 0, 0]
            C[vi] = C[vi] + B[vi, vj, vk]
    for i in range(6):
        with T.block("D"):
            vi = T.axis.remap("S", [i])
            D[vi] = C[vi] + 1
""")


def test_fused_reduction_loops_between_siblings():
    sch = tir.Schedule(PIPELINE, debug_mask="all")
    outer, _ = sch.split(sch.get_loops("D")[0], [None, 4])
    sch.compute_at("C", outer)
    sch.compute_at("B", outer)
    _, lane = sch.split(sch.fuse(*sch.get_loops("C")[-2:]), [None, 4])
    sch.rfactor(lane, 1)
    sch.parallel(outer)
    assert_same_results(PIPELINE, sch)


def test_producer_under_a_reduction_loop_and_factoring_twice():
    sch = tir.Schedule(PIPELINE, debug_mask="all")
    _, j, k = sch.get_loops("C")
    sch.compute_at("B", j)
    sch.rfactor(k, 0)
    sch.rfactor(j, 0)
    assert_same_results(PIPELINE, sch)


def test_after_decompose_reduction():
    sch = tir.Schedule(PIPELINE, debug_mask="all")
    i, _, k = sch.get_loops("C")
    sch.decompose_reduction("C", i)
    sch.rfactor(k, 0)
    assert_same_results(PIPELINE, sch)


@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize(
    ("test", "dtype", "target"),
    [
        ("best[vi] >= val[vi, vk]", "float32", "llvm"),
        ("best[vi] > val[vi, vk]", "float32", "interpreter"),
        ("not (val[vi, vk] > best[vi])", "float32", "interpreter"),
        ("best[vi] >= val[vi, vk] or T.isnan(best[vi])", "float32", "interpreter"),
        ("best[vi] > val[vi, vk]", "int32", "interpreter"),
    ],
)
def test_argmax_keeps_ties_and_nan(test, dtype, target, which):
    function = argmax(test, dtype)
    sch, parts = factored(function, (None, 3), which)
    if which:
        sch.vectorize(sch.get_loops(parts)[-1])
    random = np.random.default_rng(0)
    values = random.integers(-1, 3, (200, 7)).astype(dtype)
    if dtype == "float32":
        values[random.random(values.shape) < 0.1] = np.nan
    labels = random.permutation(1400).astype("int32").reshape(200, 7)
    arguments = [labels, values, np.zeros(200, "int32"), np.zeros(200, dtype)]
    np.testing.assert_equal(results(sch, arguments, target), results(function, arguments))


@pytest.mark.parametrize(
    ("function", "loop", "axis", "reason"),
    [
        (rows(), 0, 0, "not a reduction loop"),
        (rows(), 1, 2, "factor_axis is from -2 to 1"),
        (rows("C[vi] * 2 + A[vi, vk]"), 1, 0, "associative"),
        (rows("C[vi] + C[0]"), 1, 0, "depends on when"),
        (rows(binding="20 - k"), 1, 0, "first iteration"),
        (argmax("best[vi] != val[vi, vk]"), 1, 0, "associative"),
    ],
)
def test_refusals(function, loop, axis, reason):
    sch = tir.Schedule(function)
    before = sch.mod
    with pytest.raises(tir.ScheduleError, match=reason):
        sch.rfactor(sch.get_loops("C")[loop], axis)
    assert sch.mod is before


def test_a_selection_that_ignores_the_accumulator_is_refused():
    sch = tir.Schedule(rows("T.Select(A[vi, 0] > 0, A[vi, vk], A[vi, 1])"))
    with pytest.raises(tirjit.error.ScheduleError):
        sch.rfactor(sch.get_loops("C")[-1], 0)

import contextlib
import random

import numpy as np
import pytest

from support.running import assert_same_results, results
from support.small_kernels import matmul, nested, symbolic_stages, two_stages
from tirjit import tir
from tirjit.ir.arith.iter_map import is_bijective
from tirjit.script import tir as T
from tirjit.tir.schedule.testing import verify_trace_roundtrip


def schedule(function):
    return tir.Schedule(function, debug_mask="all")


def bindings(sch, name):
    realize = sch.state.realize(sch.get_sref(name))
    return [str(each) for each in (*realize.iter_values, realize.predicate)]


@T.prim_func
def triangle(A: T.Buffer((7, 7)), B: T.Buffer((7, 7))):
    for i in range(7):
        for j in range(i + 1):
            with T.block("B"):
                vi, vj = T.axis.spatial(7, i), T.axis.spatial(7, j)
                B[vi, vj] = B[vi, vj] + A[vi, vj]


@T.prim_func
def loose_statements(A: T.Buffer((7,), "int32"), B: T.Buffer((7, 3), "int32")):
    for i in range(7):
        A[i] = A[i] % 3 + i
        x: T.int32 = A[i]
        for j in range(3):
            if A[i] > j:
                with T.block("B"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    B[vi, vj] = B[vi, vj] + 1
            B[i, j] = B[i, j] + x


@T.prim_func
def interior(a: T.handle):
    n, m = T.int64(), T.int64()
    A = T.match_buffer(a, (n, m))
    for i, j in T.grid(n - 2, m - 2):
        with T.block("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            A[vi + 1, vj + 1] = A[vi, vj] + 1.0


def test_split_names_and_bindings():
    sch = schedule(two_stages)
    i, j = sch.get_loops("B")
    parts = sch.split(i, [2, None, 3])
    assert [(sch.get(each).loop_var.name, sch.get(each).extent) for each in parts] == [
        ("i_0", 2),
        ("i_1", 2),
        ("i_2", 3),
    ]
    sch.split(j, [None, 4])
    assert bindings(sch, "B") == ["i_0 * 6 + i_1 * 3 + i_2", "j_0 * 4 + j_1", "j_0 * 4 + j_1 < 10"]


def test_fuse_names_and_bindings():
    sch = schedule(matmul)
    assert sch.get(sch.fuse(*sch.get_loops("C"))).extent == 120
    f = "i_j_k_fused"
    assert bindings(sch, "C")[:3] == [f"{f} // 20", f"{f} % 20 // 5", f"{f} % 5"]


def test_fusing_a_split_restores_the_plain_binding():
    sch = schedule(symbolic_stages)
    sch.fuse(*sch.split(sch.get_loops("B")[0], [None, 8]))
    assert bindings(sch, "B") == ["i_0_i_1_fused", "j", "i_0_i_1_fused < n"]


@pytest.mark.parametrize(("preserve", "binding"), [(True, "i_0 * 12 + i_1"), (False, "i_1")])
def test_unit_iterators(preserve, binding):
    sch = schedule(two_stages)
    sch.split(sch.get_loops("B")[0], [None, 12], preserve_unit_iters=preserve)
    assert bindings(sch, "B")[0] == binding


def test_an_inner_block_keeps_to_its_parents_iterators():
    sch = schedule(nested)
    sch.split(sch.get_loops("inner")[0], [2, 2])
    assert bindings(sch, "inner")[0] == "vo * 4 + ii_0 * 2 + ii_1"


def test_disable_predication_cannot_drop_a_guard_that_is_needed():
    sch = schedule(symbolic_stages)
    sch.split(sch.get_loops("C")[0], [None, 4], disable_predication=True)
    assert_same_results(symbolic_stages, sch, {"n": 5, "m": 2})


def test_two_negative_extents_do_not_make_a_positive_one():
    sch = schedule(interior)
    sch.fuse(*sch.get_loops("B"))
    for n, m in ((1, 1), (4, 5), (1, 5)):
        assert_same_results(interior, sch, {"n": n, "m": m})


def test_a_size_as_a_factor():
    sch = schedule(symbolic_stages)
    n = sch.get_variable("n")
    i, j = sch.get_loops("C")
    with pytest.raises(tir.ScheduleError, match="may not be positive"):
        sch.split(i, [None, sch.get_variable("m")])
    sch.split(j, [None, tir.max(n // 2, 1)])
    sch.split(i, [n, 1])
    verify_trace_roundtrip(sch, symbolic_stages)
    assert_same_results(symbolic_stages, sch, {"n": 5, "m": 3})


def test_a_guard_comes_before_the_loads_that_it_protects():
    @T.prim_func
    def ragged(count: T.Buffer((5,), "int32"), B: T.Buffer((5, 4), "int32")):
        for i in range(5):
            for j in range(count[i]):
                with T.block("B"):
                    vi, vj = T.axis.spatial(5, i), T.axis.spatial(4, j)
                    B[vi, vj] = 1

    sch = schedule(ragged)
    for loop in sch.get_loops("B")[::-1]:
        sch.split(loop, [None, 3])
    count = np.array([0, 4, 2, 1, 3], "int32")
    filled = results(sch, [count, np.zeros((5, 4), "int32")])[1]
    np.testing.assert_array_equal(filled, np.arange(4) < count[:, None])


def test_an_extent_that_the_body_changes_is_refused():
    @T.prim_func
    def shrinking(count: T.Buffer((1,), "int32")):
        for i in range(count[0]):
            with T.block("B"):
                count[0] = count[0] - 1

    sch = schedule(shrinking)
    with pytest.raises(tir.ScheduleError, match="may change"):
        sch.split(sch.get_loops("B")[0], [None, 2])


@pytest.mark.parametrize(
    ("factors", "reason"),
    [
        ([None, None], "at most one"),
        ([], "at least one"),
        ([2, 5], "less than the extent"),
        ([None, 0], "not positive"),
        ([-3, -4], "not positive"),
        ([None, 2.5], "integer"),
        ([2**40, 2**40], "beyond int64"),
        ([None, tir.SizeVar("stray", "int32") + 1], "not defined"),
        (4, "list"),
    ],
)
def test_bad_factors(factors, reason):
    sch = schedule(two_stages)
    loop = sch.get_loops("B")[0]
    before, trace = sch.mod, str(sch.trace)
    with pytest.raises(tir.ScheduleError, match=reason):
        sch.split(loop, factors)
    assert sch.mod is before and str(sch.trace) == trace


def test_refused_fuses():
    sch = schedule(matmul)
    i, j, k = sch.get_loops("C")
    for loops in ((), (j, i), (i, k), (i, i)):
        with pytest.raises(tir.ScheduleError):
            sch.fuse(*loops)
    sch.annotate(j, "note", 1)
    with pytest.raises(tir.ScheduleError, match="annotations"):
        sch.fuse(i, j)
    for function, reason in ((triangle, "depends on"), (loose_statements, "whole body")):
        sch = schedule(function)
        with pytest.raises(tir.ScheduleError, match=reason):
            sch.fuse(*sch.get_loops("B"))


def test_add_unit_loop():
    sch = schedule(nested)
    around_block = sch.add_unit_loop("outer")
    around_loop = sch.add_unit_loop(sch.get_loops("inner")[0])
    assert sch.get(around_block).body.block is sch.get("outer")
    assert sch.get_sref(around_loop).parent is sch.get_sref("outer")
    assert_same_results(nested, sch)
    with pytest.raises(tir.ScheduleError, match="root"):
        sch.add_unit_loop("root")


def shuffle(sch, name, rng, steps):
    for _ in range(steps):
        loops = sch.get_loops(name)
        place = rng.randrange(len(loops))
        with contextlib.suppress(tir.ScheduleError):
            if rng.random() < 0.5:
                sch.fuse(*loops[place : place + 2])
            else:
                factors = rng.sample([None, rng.choice([1, 2, 3, 4, 5])], 2)
                sch.split(loops[place], factors, preserve_unit_iters=rng.random() < 0.5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("function", "name"),
    [
        (matmul, "C"),
        (symbolic_stages, "B"),
        (nested, "inner"),
        (nested, "outer"),
        (triangle, "B"),
        (loose_statements, "B"),
        (interior, "B"),
    ],
    ids=lambda value: value if isinstance(value, str) else value.attrs["global_symbol"],
)
def test_random_steps_keep_the_answer(function, name, seed):
    sch = tir.Schedule(function, debug_mask=1)
    shuffle(sch, name, random.Random(seed), 4)
    symbolic = function in (symbolic_stages, interior)
    assert_same_results(function, sch, {"n": 5, "m": 4} if symbolic else None)
    verify_trace_roundtrip(sch, function, debug_mask=1)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("function", [two_stages, symbolic_stages], ids=["constant", "symbolic"])
def test_random_steps_keep_the_flags(function, seed):
    sch = tir.Schedule(function)
    shuffle(sch, "B", random.Random(seed), 3)
    state, block = sch.state, sch.get_sref("B")
    realize, outermost = state.realize(block), block.loops()[0]
    loops = {each.loop.loop_var: each.loop.range for each in block.loops()}
    domain = [each.dom for each in block.stmt.iter_vars]
    assert state.affine_binding(block), sch.mod
    assert is_bijective(
        realize.iter_values, loops, domain, realize.predicate, state.analyzer(outermost)
    ), sch.mod
    assert state.region_cover(sch.get_sref("C")), sch.mod

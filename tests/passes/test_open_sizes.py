"""Kernels with symbolic or awkward sizes keep the shape that makes them fast."""

import numpy as np
import pytest

import tirjit
from support.running import assert_same_results
from tirjit import te, tir, topi
from tirjit.ir.traversal import find

N, M = te.var("n", "int64"), te.var("m", "int64")


def scheduled(*tensors, scalars=()):
    function = te.create_prim_func([*tensors, *scalars])
    return function, tirjit.auto_schedule(function).mod


@pytest.mark.parametrize("shape", [(N, 7, 7, 64), (5, 7, 7, 64), (197, N, 384), (N, 3, M, 64)])
def test_fused_axes_are_not_divided_again(shape):
    x = te.placeholder(shape)
    function, module = scheduled(x, te.compute(shape, lambda *at: x[at] + 1))
    (store,) = find(tirjit.lower(module)["main"], tir.BufferStore)
    for access in (store, *find(store.value, tir.BufferLoad)):
        (index,) = access.indices
        assert isinstance(index, tir.Ramp) and not any(find(index, tir.Mod | tir.FloorMod))
    sizes = {each.name: 3 for each in shape if isinstance(each, tir.Var)}
    assert_same_results(function, module, sizes, "llvm")


@pytest.mark.parametrize("rows", [N * 197, N // 2, N * M])
def test_rows_of_a_computed_size_accumulate_in_registers(rows):
    x, y, k = te.placeholder((rows, 40)), te.placeholder((40, 64)), te.reduce_axis((0, 40))
    z = te.compute((rows, 64), lambda i, j: te.sum(x[i, k] * y[k, j], axis=k))
    _, module = scheduled(x, y, z, scalars=(N, M))
    kernel = tirjit.build(module)
    assert "_total = local" in kernel.get_source() and "pinned" not in kernel.get_source()
    count = int(tirjit.arith.Analyzer().simplify(tir.stmt_functor.substitute(rows, {N: 6, M: 5})))
    a, b = (
        np.random.default_rng(0).random((count, 40), "float32"),
        np.ones((40, 64), "f"),
    )
    kernel(a, b, out := np.empty((count, 64), "float32"), 6, 5)
    np.testing.assert_allclose(out, a @ b, rtol=1e-5)


@pytest.mark.parametrize(("shape", "axis"), [((2, 56, 56, 96), 3), ((2, 8, 30, 100), 1)])
def test_a_tile_reduces_only_its_own_rows(shape, axis):
    x = te.placeholder(shape)
    _, module = scheduled(x, topi.nn.softmax(x, axis))
    sch = tir.Schedule(module)
    for block in sch.get_child_blocks(sch.get_block("root")):
        rounds = np.prod([int(sch.get(loop).extent) for loop in sch.get_loops(block)])
        assert rounds <= 1.3 * np.prod(shape)
    values = np.random.default_rng(0).random(shape, "float32")
    tirjit.build(module)(values, got := np.empty_like(values))
    np.testing.assert_allclose(got, np.exp(values) / np.exp(values).sum(axis, keepdims=True), 1e-5)


@pytest.mark.parametrize("shape", [(N,), (N, 10), (N, 64, M, M)])
def test_each_call_decides_whether_to_take_threads(shape):
    x = te.placeholder(shape)
    function, module = scheduled(x, te.compute(shape, lambda *at: x[at] + 1))
    (guard,) = find(tirjit.lower(module)["main"], tir.AttrStmt)
    for count, is_shared in ((3, False), (10**6, True)):
        test = tir.stmt_functor.substitute(guard.value, {N: count, M: 2})
        assert bool(tirjit.arith.Analyzer().simplify(test)) == is_shared
    kernel = tirjit.build(module)
    for count in (0, 3, 10**6 // 10 ** (len(shape) - 1)):
        a = np.ones([{"n": count, "m": 2}[e.name] if isinstance(e, tir.Var) else e for e in shape])
        kernel(a.astype("float32"), out := np.zeros(a.shape, "float32"))
        assert (out == 2).all()


@pytest.mark.parametrize("rows", [N - 1, N + M, N // 14 * (M // 14) + 1])
def test_an_open_batch_of_computed_rows_is_tiled_and_needs_no_checks(rows):
    batch, k = te.var("b", "int64"), te.reduce_axis((0, 40))
    x, y = te.placeholder((batch, rows, 40)), te.placeholder((40, 64))
    z = te.compute((batch, rows, 64), lambda b, i, j: te.sum(x[b, i, k] * y[k, j], axis=k))
    _, module = scheduled(x, y, z, te.placeholder((N, M)))
    assert "T.vectorized" in module.script()
    assert "checked_index" not in tirjit.lower(module).script()


def test_fused_loops_over_an_interior_need_no_checks():
    x = te.placeholder((N, M, 40))
    y = te.compute((N - 2, M - 2, 40), lambda i, j, k: x[i + 2, j + 2, k])
    sch = tir.Schedule(te.create_prim_func([x, y]))
    sch.fuse(*sch.get_loops(sch.get_child_blocks(sch.get_block("root"))[0])[:2])
    assert "checked_index" not in tirjit.lower(sch.mod).script()

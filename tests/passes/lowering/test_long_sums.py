"""The error of a float sum does not grow with its length, whatever leads to the sum."""

import random

import numpy as np
import pytest

import tirjit
from support.fuzzer import Fuzzer
from support.pipelines import pipeline
from support.random_steps import random_step
from support.running import results
from tirjit import relax, te, tir, topi
from tirjit.ir.traversal import find
from tirjit.passes.lowering import long_sums
from tirjit.script import tir as T
from tirjit.tir import Schedule


def kernel(compute, shapes, dtype="float32", is_open=True):
    sizes = {n: te.var(f"n{n}", "int64") if is_open else n for shape in shapes for n in shape}
    inputs = [te.placeholder([sizes[n] for n in shape], dtype) for shape in shapes]
    return te.create_prim_func([*inputs, compute(*inputs)])


def error_in_ulp(built, reference, shapes, dtype="float32", value=0.1):
    """Equal terms round the same way each time, so their errors add up."""
    arrays = [np.full(shape, value, dtype) for shape in shapes]
    arrays[0].reshape(-1)[::2] *= 2
    wide = np.longdouble if dtype == "float64" else np.float64
    wanted = reference(*(each.astype(wide) for each in arrays))
    got = np.empty(wanted.shape, dtype)
    built(*arrays, got)
    return abs(got / wanted - 1).max() / np.finfo(dtype).eps


def plain_sum(x):
    k = te.reduce_axis((0, x.shape[0]))
    return te.compute((), lambda: te.sum(x[k], axis=k))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


SUMS = {
    "whole": (topi.sum, np.sum, [(1003, 2001)]),
    "columns": (lambda x: topi.sum(x, 0), lambda x: x.sum(0), [(300_001, 5)]),
    "wide columns": (lambda x: topi.sum(x, 0), lambda x: x.sum(0), [(5001, 1100)]),
    "short rows": (lambda x: topi.sum(x, (0, 2)), lambda x: x.sum((0, 2)), [(50_003, 3, 7)]),
    "softmax": (topi.nn.softmax, softmax, [(2, 700_001)]),
    "dot": (lambda a, b: topi.sum(a * b), lambda a, b: (a * b).sum(), [(2_000_003,)] * 2),
    "matmul": (topi.matmul, np.matmul, [(7, 100_003), (100_003, 37)]),
}


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("name", SUMS)
def test_under_the_default_rules(name, is_open):
    compute, reference, shapes = SUMS[name]
    built = tirjit.compile(kernel(compute, shapes, is_open=is_open))
    assert error_in_ulp(built, reference, shapes) < (128 if name == "matmul" else 16)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("build", [tirjit.build, tirjit.compile])
def test_every_length_in_every_type(build, dtype):
    built = build(kernel(plain_sum, [(1,)], dtype))
    for length in (1, 128, 129, 2048, 2049, 8193, 131_072, 131_073, 1_000_003):
        bound = 4 if dtype == "float16" else 24
        assert error_in_ulp(built, np.sum, [(length,)], dtype, 0.01) < bound, length


def test_infinities_and_nans_survive_the_carry():
    built, got = tirjit.compile(kernel(plain_sum, [(1,)])), np.empty((), "float32")
    for first, last in ((np.inf, 1), (1, -np.inf), (np.inf, -np.inf), (np.nan, 1), (3e38, 3e38)):
        x = np.ones(500_000, "float32")
        x[0], x[-1] = first, last
        built(x, got)
        with np.errstate(all="ignore"):
            np.testing.assert_equal(got, x[0] + x[-1])


def test_a_folded_constant_is_as_accurate():
    builder, terms = relax.BlockBuilder(), np.full(16_000, 0.1, "float32")
    with builder.function("main", []):
        builder.emit_func_output(builder.emit(relax.op.sum(relax.const(terms))))
    (constant,) = find(relax.transform.FoldConstant()(builder.get())["main"], relax.Constant)
    np.testing.assert_allclose(constant.data, terms.sum(dtype="float64"), 2e-6)


@T.prim_func
def in_order(A: T.Buffer((100_000,)), B: T.Buffer((1,))):
    for i in range(100_000):
        B[0] = B[0] + A[i]


def test_short_sums_and_undeclared_ones_stay_as_they_are():
    short = kernel(lambda x: topi.sum(x, 1), [(9, 128)], is_open=False)
    layer = kernel(topi.matmul, [(64, 3072), (3072, 64)], is_open=False)
    for function in (short, layer, in_order):
        module = tirjit.IRModule.from_expr(function)
        tirjit.ir.assert_structural_equal(tir.transform.ChunkLongSums()(module), module)


@pytest.mark.parametrize("seed", range(16))
def test_each_term_counts_once_under_random_schedules(seed, monkeypatch):
    """Small limits bring chunks and carries within the interpreter's reach."""
    for name in ("_PLAIN", "_CONTRACTION"):
        monkeypatch.setattr(long_sums, name, long_sums._Limits(3, 2, 2))
    monkeypatch.setattr(long_sums, "_DEEPEST_LAYER", 0)
    rng, fuzzer, numbers = random.Random(seed), Fuzzer(), np.random.default_rng(seed)
    rows, depth, taps = rng.randint(1, 5), rng.randint(1, 23), rng.randint(1, 7)
    m, p, n = (rng.choice(pair) for pair in (("m", rows), ("p", depth), ("n", taps)))
    function = pipeline(
        f"A:{m},{p},{n} W:{p},3 D:{m},3",
        f"C:{m},3",
        f"C | i:{m} j:3 k:{p} kk:{n} | C[i, j] = 1.0 | C[i, j] = C[i, j] + A[i, k, kk] * W[k, j]",
        f"D | i:{m} j:3 | D[i, j] = C[i, j] * 2.0",
    )
    sch = Schedule(function, seed=seed)
    for _ in range(rng.randint(0, 8)):
        fuzzer.take(sch, *random_step(sch, rng, fuzzer.primitives))
    shapes = (rows, depth, taps), (depth, 3), (rows, 3)
    a, w, d = (numbers.integers(-9, 9, shape).astype("float32") for shape in shapes)
    got = results(tirjit.lower(sch.mod), [a, w, d])[2]
    np.testing.assert_array_equal(got, (a.sum(2) @ w + 1) * 2, str(sch.trace.simplified()))

"""The elementary functions, against references of higher precision."""

import ctypes
import re

import numpy as np
import pytest

from support.accuracy import INLINE, arguments, exact_values, specials, ulp_errors, worst_errors
from support.numerics import CPUS, HOST, Loop, assert_same, needs_avx2, on_every_cpu, run_operation
from tirjit.ir.dtype import DataType

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

on_both_widths = pytest.mark.parametrize("dtype", ["float32", "float64"])
SHAPES = [("host", 1), ("host", 19), ("avx2", 8), ("generic", 3)]


@on_both_widths
@pytest.mark.parametrize("name", INLINE)
def test_within_four_ulp_and_right_at_special_values(name, dtype):
    shapes = [(cpu, lanes) for cpu, lanes in SHAPES if CPUS[cpu] <= HOST]
    for shape, (error, where) in zip(shapes, worst_errors(name, dtype, shapes, 2000), strict=True):
        assert error <= 4, (shape, where)


@needs_avx2
@on_both_widths
@pytest.mark.parametrize("name", sorted(INLINE.keys() - {"sin", "cos", "tan"}))
def test_vectors_need_no_call_and_no_gather(name, dtype):
    vector, arity = DataType(dtype).with_lanes(8), len(arguments(name, np.dtype(dtype), 1))
    loop = Loop(lambda n, *xs: n.apply(name, vector, *xs), [vector] * arity, vector, 8, "avx2")
    assert not re.search(r"call|gather", loop.assembly)


@on_every_cpu
@on_both_widths
def test_exact_powers_come_out_exact(dtype, cpu):
    pairs = [(x, y) for x in range(-300, 300) for y in range(24) if abs(x**y) < 2**24]
    x, y = np.array(pairs, dtype).T.copy()
    assert run_operation("pow", x, y, lanes=8, cpu=cpu).tolist() == [x**y for x, y in pairs]
    roots = np.arange(1, 4000, dtype=dtype)
    assert_same(run_operation("pow", roots**2, roots * 0 + 0.5, lanes=8, cpu=cpu), roots)


@on_every_cpu
@on_both_widths
def test_remainders_are_exact(dtype, cpu):
    a, b = arguments("atan2", np.dtype(dtype), 2000)
    multiples = b * np.random.default_rng(0).integers(2**25, size=len(b)).astype(dtype)
    a, b = np.append(a, multiples), np.append(b, b)
    assert_same(run_operation("fmod", a, b, lanes=4, cpu=cpu), np.fmod(a, b), a, b)


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ["exp", "log", "tanh"])
def test_half_precision_is_rounded_from_float32(name, half):
    every = np.arange(2**16, dtype="uint16").view(DataType(half).numpy)
    actual = run_operation(name, every, lanes=16)
    assert ulp_errors(actual, exact_values(INLINE[name], [every])).max() < 0.501


@on_every_cpu
@on_both_widths
def test_round_arguments_give_round_results(dtype, cpu):
    def run(name, *numbers):
        return run_operation(name, np.array(numbers, dtype), lanes=16, cpu=cpu).tolist()

    for name in ("exp", "exp10", "cos", "cosh"):
        assert run(name, 0, -0.0) == [1, 1]
    for name in ("tanh", "erf"):
        assert run(name, np.inf, -np.inf, 30) == [1, -1, 1]
    assert run("sigmoid", 0, np.inf, -np.inf, -1e9) == [0.5, 1, 0, 0]
    assert run("expm1", -np.inf) == [-1]
    assert run("exp2", *range(-149, 128)) == [2.0**n for n in range(-149, 128)]
    assert run("log2", *(2.0**n for n in range(-149, 128))) == list(range(-149, 128))
    assert run("log10", *(10.0**n for n in range(11))) == list(range(11))


@on_both_widths
@pytest.mark.parametrize("name", INLINE)
def test_scalars_and_vectors_agree_bit_for_bit(name, dtype):
    xs = arguments(name, np.dtype(dtype), 500)
    assert_same(run_operation(name, *xs, lanes=32), run_operation(name, *xs), *xs)


@on_every_cpu
@on_both_widths
@pytest.mark.parametrize("exponent", [*np.arange(-3, 5.5, 0.5).tolist(), -6, 12, 31, -31.5])
def test_a_simple_constant_exponent_needs_no_logarithm(exponent, dtype, cpu):
    vector = DataType(dtype).with_lanes(4)

    def build(numerics, x):
        return numerics.apply("pow", vector, x, numerics.constant(vector, exponent))

    loop = Loop(build, [vector], vector, 4, cpu)
    limits, steps = np.finfo(dtype), np.random.default_rng(0).uniform(-30, 2, 2000)
    ends = np.append(limits.maxexp + steps, limits.minexp + steps)  # Of the results' range.
    x = np.append(arguments("exp", vector.numpy, 1000)[0], np.exp2(ends / (exponent or 1)))
    x = x.astype(dtype)
    exact = exact_values(np.power, [x, np.full_like(x, exponent)])
    assert ulp_errors(loop(x), exact).max() <= 4
    if -2 <= exponent <= 4 or "fma" in CPUS[cpu]:
        assert not re.search(r"@pow|fpext|shl <", loop.code)


@needs_avx2
@on_every_cpu
@pytest.mark.parametrize("name", ["exp", "sigmoid"])
def test_masked_scores_do_not_underflow_in_the_cpu(name, cpu):
    vector, library, underflow = DataType("float32x16"), ctypes.CDLL(None), 0x10
    loop = Loop(lambda numerics, x: numerics.apply(name, vector, x), [vector], vector, 16, cpu)
    masked, subnormal = np.float32([-104, -150, -1e4, -1e9, -3e38, -np.inf]), np.float32([-100])
    library.feclearexcept(underflow)
    zeros = loop(masked)
    assert not library.fetestexcept(underflow)
    loop(subnormal)
    assert library.fetestexcept(underflow) and not zeros.any()


def test_the_measure_notices_wrong_answers():
    exact = specials(np.dtype("float32")).astype("float64")
    assert ulp_errors(exact.astype("float32"), exact).max() == 0
    assert ulp_errors(np.float32([1 + 5 * 2**-23]), np.float64([1])) == 5
    wrong = np.float32([-0.0, np.nan, 1, 3e38])
    assert np.isinf(ulp_errors(wrong, np.float64([0, 1, np.nan, np.inf]))).all()

"""The elementary functions, against references of higher precision."""

import ctypes
import re

import numpy as np
import pytest

from support.accuracy import INLINE, arguments, exact_values, specials, ulp_errors, worst_errors
from support.numerics import CPUS, HOST, Loop, assert_same, needs_avx2, on_every_cpu, run_operation
from tirjit.ir.dtype import DataType
from tirjit.ir.tir.intrinsics import INTRINSICS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

on_both_widths = pytest.mark.parametrize("dtype", ["float32", "float64"])
SHAPES = [("host", 1), ("host", 19), ("avx2", 8), ("generic", 3)]
FROM_C = {
    **{name: getattr(np, f"arc{name[1:]}") for name in ("asin", "acos", "atan", "atan2")},
    **{name: getattr(np, f"arc{name[1:]}") for name in ("asinh", "acosh", "atanh")},
    "tan": np.tan,
    "hypot": np.hypot,
}


@on_both_widths
@pytest.mark.parametrize("name", INLINE)
def test_within_four_ulp_and_right_at_special_values(name, dtype):
    shapes = [(cpu, lanes) for cpu, lanes in SHAPES if CPUS[cpu] <= HOST]
    for shape, (error, where) in zip(shapes, worst_errors(name, dtype, shapes, 2000), strict=True):
        assert error <= 4, (shape, where)


@on_both_widths
@pytest.mark.parametrize("name", FROM_C)
def test_the_other_functions_reach_every_lane(name, dtype):
    operands = np.random.default_rng(0).uniform(-2, 2, (INTRINSICS[name].arity, 99)).astype(dtype)
    actual = run_operation(name, *operands, lanes=5)
    assert ulp_errors(actual, exact_values(FROM_C[name], operands)).max() <= 4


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


@on_both_widths
@pytest.mark.parametrize("exponent", [1, 2, 3, 4, -1, -2, 0.5, -0.5])
def test_a_simple_constant_exponent_needs_no_logarithm(exponent, dtype):
    vector = DataType(dtype).with_lanes(4)

    def build(numerics, x):
        return numerics.apply("pow", vector, x, numerics.constant(vector, exponent))

    loop = Loop(build, [vector], vector, 4)
    (x,) = arguments("exp", vector.numpy, 1000)
    exact = exact_values(np.power, [x, np.full_like(x, exponent)])
    assert ulp_errors(loop(x), exact).max() <= 4
    assert not re.search(r"@pow|fpext", loop.code)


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

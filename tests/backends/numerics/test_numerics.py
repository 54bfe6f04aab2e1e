"""The operations that have one right answer, against NumPy or exact arithmetic."""

import itertools
import math
import re
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from support.numerics import Loop, assert_same, needs_avx2, on_every_cpu, run_operation
from tirjit.ir.dtype import SCALAR_NAMES, DataType

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DTYPES = [DataType(name) for name in SCALAR_NAMES]
FLOATS = [dtype for dtype in DTYPES if dtype.is_float]
HALVES = [dtype for dtype in FLOATS if dtype.bits == 16]
COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
COMMON = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum, **COMPARISONS}
BITWISE = {name: getattr(np, name) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")}
NUMERIC = {"sub": np.subtract, "mod": np.fmod, "floordiv": np.floor_divide, "floormod": np.mod}
BOOLEAN = {
    **COMMON,
    **BITWISE,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": lambda a, b: ~a,
}
INTEGER = {
    **COMMON,
    **BITWISE,
    **NUMERIC,
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "bitwise_not": lambda a, b: ~a,
    "popcount": lambda a, b: np.bitwise_count(a.view(f"u{a.itemsize}")).astype(a.dtype),
    "clz": lambda a, b: np.array(
        [0 if n < 0 else 8 * a.itemsize - n.bit_length() for n in a.tolist()], a.dtype
    ),
}
FLOAT_UNARY = {
    **{n: getattr(np, n) for n in ("fabs", "sqrt", "floor", "ceil", "trunc")},
    **{n: getattr(np, n) for n in ("isnan", "isinf", "isfinite")},
    "round": np.rint,
    "nearbyint": np.rint,
}
FLOAT = {
    **COMMON,
    **NUMERIC,
    **{name: lambda a, b, f=function: f(a) for name, function in FLOAT_UNARY.items()},
    "div": np.divide,
    "fmod": np.fmod,
    "copysign": np.copysign,
}
UNARY = {"not", "bitwise_not", "popcount", "clz", *FLOAT_UNARY}


def samples(dtype):
    if dtype.is_bool:
        return np.array([False, True])
    if dtype.is_integer:
        numbers = [0, 1, 2, 3, 7, 8, 100, dtype.bits - 1, dtype.bits, *dtype.limits, 2**24 + 1]
        # Just above a tie of bfloat16, by less than float32 or float64 can tell.
        numbers += [2**30 + 2**22 + 1, 2**62 + 2**54 + 1, 2**63 + 2**55 + 1, 65519, 65520]
        return np.array([dtype.wrap(s * n) for n in numbers for s in (1, -1)], dtype.numpy)
    limits = ml_dtypes.finfo(dtype.numpy)
    numbers = [0, 0.1, 0.5, 1, 1.5, 2.5, 3, 200.7, 70000.5, 2**31, 3e9, 1e12, 2**63, 1e19, 2**64]
    numbers += [limits.max, limits.smallest_subnormal, math.inf, math.nan]
    numbers += [1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40, 1 + 3 * 2**-11 - 2**-40, 2**-25 + 2**-70]
    return np.array([s * float(n) for n in numbers for s in (1, -1)]).astype(dtype.numpy)


def pairs(dtype):
    return [grid.ravel() for grid in np.meshgrid(samples(dtype), samples(dtype))]


def shapes(cpu):
    return {"host": (1, 19), "avx2": (8,), "generic": (3,)}[cpu]


def check_operations(references, dtype, cpu, lane_counts):
    a, b = pairs(dtype)
    for (name, reference), lanes in itertools.product(references.items(), lane_counts):
        if dtype in HALVES:
            expected = reference(a.astype("float32"), b.astype("float32"))
            expected = expected if expected.dtype == bool else expected.astype(a.dtype)
        else:
            expected = reference(a, b)
        operands = (a,) if name in UNARY else (a, b)
        actual = run_operation(name, *operands, lanes=lanes, cpu=cpu, result=expected.dtype)
        assert_same(
            actual, expected, np.full(len(a), name), a, b, signed_zeros=name not in ("min", "max")
        )


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if not dtype.is_float])
def test_integer_operations_agree_with_numpy(dtype):
    lanes = (1, 3) if dtype in ("bool", "int32") else (1,) if dtype.bits == 64 else (4,)
    check_operations(BOOLEAN if dtype.is_bool else INTEGER, dtype, "host", lanes)


@on_every_cpu
@pytest.mark.parametrize("dtype", FLOATS)
def test_float_operations_agree_with_numpy(dtype, cpu):
    check_operations(FLOAT, dtype, cpu, shapes(cpu))


def with_constant(name, dtype, number, *, first=False, cpu="host"):
    def build(numerics, x):
        operands = (x, numerics.constant(dtype, number))
        return numerics.apply(name, dtype, *operands[:: -1 if first else 1])

    return Loop(build, [dtype], dtype, dtype.lanes, cpu)


@pytest.mark.parametrize("name", ["div", "mod", "floordiv", "floormod"])
@pytest.mark.parametrize("divisor", [0, 1, -1, 8, -8, 7, -(2**31)])
def test_a_constant_divisor_needs_no_division(name, divisor):
    a = samples(DataType("int32"))
    loop = with_constant(name, DataType("int32x4"), divisor)
    assert_same(loop(a), INTEGER[name](a, np.int32(divisor)), a)
    assert "div" not in loop.assembly


def test_flooring_by_a_power_of_two_is_a_shift():
    code = with_constant("floordiv", DataType("int64"), 8).code
    assert "ashr" in code and not re.search("select|sdiv|srem", code)


@needs_avx2
@pytest.mark.parametrize("first", [False, True])
def test_relu_is_one_instruction_and_passes_nan(first):
    a = samples(DataType("float32"))
    loop = with_constant("max", DataType("float32x8"), 0, first=first, cpu="avx2")
    assert_same(loop(a), np.maximum(a, 0), a, signed_zeros=False)
    assert "vmaxps" in loop.assembly and not re.search("vcmp|vblend", loop.assembly)


def nearest(number, dtype):
    """Round a Python number once, with exact arithmetic."""
    if number == 0 or not math.isfinite(number):
        return number
    limits = ml_dtypes.finfo(dtype.numpy)
    unit = Fraction(2) ** (max(math.frexp(number)[1] - 1, limits.minexp) - limits.nmant)
    rounded = abs(round(Fraction(number) / unit) * unit)
    return math.copysign(math.inf if rounded > float(limits.max) else rounded, number)


def converted(number, target):
    if target.is_bool:
        return number != 0
    if target.is_float:
        return nearest(number, target)
    limit = 2**64 if target == "uint64" or isinstance(number, int) else 2**63
    return target.wrap(int(number) if -(2**63) <= number < limit else -(2**63))


def run_cast(array, target, lanes, cpu, method="cast"):
    source, target = (DataType(dtype).with_lanes(lanes) for dtype in (array.dtype, target))

    def build(numerics, x):
        return getattr(numerics, method)(source, target, x)

    return Loop(build, [source], target, lanes, cpu)(array)


@on_every_cpu
@pytest.mark.parametrize("source", DTYPES)
def test_casts_round_once_and_wrap(source, cpu):
    a = samples(source)
    numbers = (a.astype("float64") if source.is_float else a).tolist()
    for target, lanes in itertools.product(DTYPES if source.is_float else FLOATS, shapes(cpu)):
        expected = np.array([converted(number, target) for number in numbers], target.numpy)
        assert_same(run_cast(a, target, lanes, cpu), expected, a)


@pytest.mark.parametrize("source", ["bool", "int8", "uint8", "int64"])
@pytest.mark.parametrize("target", ["bool", "int16", "uint64"])
def test_integer_casts_wrap(source, target):
    a = samples(DataType(source))
    assert_same(run_cast(a, target, 4, "host"), a.astype(target), a)


@on_every_cpu
@pytest.mark.parametrize("half", HALVES)
def test_every_half_value_and_every_tie_converts(half, cpu):
    bits = np.arange(2**16, dtype="uint16")
    every = bits.view(half.numpy)
    wide = every.astype("float32")
    assert_same(run_cast(every, "float32", 8, cpu), wide)
    assert_same(run_cast(bits, half, 8, cpu, "reinterpret"), every)
    ties = wide[:-1] / 2 + wide[1:] / 2
    near = np.concatenate([wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    assert_same(run_cast(near, half, 8, cpu), near.astype(half.numpy), near)


@on_every_cpu
@pytest.mark.parametrize("dtype", FLOATS)
def test_nextafter_steps_in_its_own_type(dtype, cpu):
    a, b = pairs(dtype)
    actual = run_operation("nextafter", a, b, lanes=4, cpu=cpu)
    assert_same(actual, np.nextafter(a, b), a, b, signed_zeros=False)


@on_every_cpu
@pytest.mark.parametrize("dtype", FLOATS)
def test_fma_rounds_once_and_half_arithmetic_after_each_step(dtype, cpu):
    step = float(ml_dtypes.finfo(dtype.numpy).eps)
    a, b, c = (np.array([number], dtype.numpy) for number in (1 + step, 1 - step, -1))
    assert float(run_operation("fma", a, b, c, lanes=4, cpu=cpu)[0]) == -step * step
    if dtype in HALVES:
        assert float(run_operation("multiply_add", a, b, c, lanes=4, cpu=cpu)[0]) == 0


def test_any_nonzero_byte_is_true():
    flags = np.array([0, 1, 2, 128, 255], "uint8").view(bool)
    assert run_operation("not", flags, lanes=4).view("uint8").tolist() == [1, 0, 0, 0, 0]

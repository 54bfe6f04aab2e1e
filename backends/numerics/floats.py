"""The operations on float32 and float64 that have an exact, or exactly rounded, answer."""

import math
import operator
from collections.abc import Callable

from ...ir.dtype import DataType
from .approximation import bias, fraction_bits, with_sign_of
from .integers import rounded_up
from .libm import call_libm
from .value import Value, shared

__all__ = ["FLOAT_OPERATIONS", "next_after"]


def _passing_nan(clamp: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """Make `min` or `max` from a clamp, which already passes a NaN in its first operand.

    The test of the second operand folds away for a constant, so a constant goes second. In
    `total = max(total, x)` the test does not wait for `total`.
    """

    def choose(a: Value, b: Value) -> Value:
        swap = a.is_constant()
        a, b = a.unless(swap, b), b.unless(swap, a)
        # With `b` here, LLVM would merge the two choices and lose the min or max instruction.
        # The NaN that has every bit set makes the second choice a bitwise or.
        return clamp(a, b).unless(b.is_nan(), a.bits.like(-1).view(a.dtype))

    return choose


def _remainder(a: Value, b: Value) -> Value:
    """Give C's `fmod`. With FMA it takes one exact step, if the quotient is an exact integer."""

    def build(a: Value, b: Value) -> Value:
        size, divisor = abs(a), abs(b)
        ratio = size / divisor
        rest = ratio.intrinsic("trunc").multiply_add(-divisor, size)
        rest = rest.unless(rest < 0, rest + divisor)  # The quotient was rounded up.
        is_extreme = (ratio >= 2.0 ** fraction_bits(a)) | divisor.equals(math.inf)
        return with_sign_of(a, rest).patched(is_extreme, lambda: call_libm("fmod", a, b))

    return shared("fmod", build, a, b) if a.has("fma") else a % b


def next_after(
    start: Value,
    goal: Value,
    pack: Callable[[Value], Value] = lambda x: x.bits,
    unpack: Callable[[Value], Value] = lambda bits: bits.view(DataType(f"float{bits.dtype.bits}")),
) -> Value:
    """Step to the neighbouring value, in the format that `pack` gives the bits of."""
    bits = pack(start)
    outwards = (start < goal) ^ (start < 0)
    least = (pack(goal) & (1 << (bits.dtype.bits - 1))) | 1
    stepped = (bits + 1).where(outwards, bits - 1).unless(start.equals(0), least)
    result = unpack(stepped).unless(start.equals(goal) | goal.is_nan(), goal)
    return result.unless(start.is_nan(), start)


def _floor_remainder(a: Value, b: Value) -> Value:
    remainder = _remainder(a, b)
    return remainder.unless(rounded_up(remainder, b), remainder + b).intrinsic("copysign", b)


def _floor_divide(a: Value, b: Value) -> Value:
    """Start from the exact remainder: `floor(a / b)` would make `1 // 0.1` ten, not nine."""
    remainder, ratio = _remainder(a, b), a / b
    near = (a - remainder) / b
    near = near.unless(rounded_up(remainder, b), near - 1)
    whole = near.intrinsic("floor")
    whole = whole.unless(near - whole > 0.5, whole + 1)
    return whole.intrinsic("copysign", ratio).unless(b.equals(0), ratio)


def _divide_by_one_number(x: Value, divisor: Value) -> Value:
    """Give exactly `x / divisor`, faster if the divisor's reciprocal can leave the loop.

    One correction by the exact residual rounds correctly, where nothing overflows or underflows.
    """
    if not x.has("avx512f"):  # Narrower vectors divide about as fast as this multiplies.
        return x / divisor

    def build(x: Value, divisor: Value) -> Value:
        unsigned, fraction = DataType(f"uint{x.dtype.bits}"), fraction_bits(x)
        one = bias(x)
        least, most = (one - 76) << fraction + 1, (one + 100) << fraction + 1
        magnitude = x.view(unsigned) << 1
        is_extreme = (magnitude - 1 < least) | (magnitude > most)
        is_odd = ~((divisor > 2.0**-20) & (divisor < 2.0**24))
        with x.builder.if_then((is_extreme | is_odd).any().raw, likely=False):
            x.builder.ret((x / divisor).raw)
        reciprocal = 1 / divisor
        guess = x.intrinsic("fma", reciprocal, -0.0)
        return (-guess.intrinsic("fma", divisor, -x)).intrinsic("fma", reciprocal, guess)

    return shared("divide_by_one_number", build, x, divisor)


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda first, *others: first.intrinsic(name, *others)


FLOAT_OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "div": operator.truediv,
    "divide_all": _divide_by_one_number,
    "mod": _remainder,
    "fmod": _remainder,
    "nextafter": next_after,
    "floordiv": _floor_divide,
    "floormod": _floor_remainder,
    "min": _passing_nan(Value.at_most),
    "max": _passing_nan(Value.at_least),
    "multiply_add": Value.multiply_add,
    "isnan": Value.is_nan,
    "isinf": lambda a: abs(a).equals(math.inf),
    "isfinite": lambda a: abs(a) < math.inf,
    "rsqrt": lambda a: 1 / a.intrinsic("sqrt"),
    # Without the instruction LLVM calls C, where `rint` is far older than `roundeven`.
    "round": _intrinsic("rint"),
    "nearbyint": _intrinsic("rint"),
    **{n: _intrinsic(n) for n in ("fabs", "copysign", "sqrt", "fma", "floor", "ceil", "trunc")},
}

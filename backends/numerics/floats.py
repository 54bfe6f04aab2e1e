"""The operations on float32 and float64 that have an exact, or exactly rounded, answer."""

import math
import operator
from collections.abc import Callable

from ...ir.dtype import DataType
from .approximation import by_width, fraction_bits
from .integers import rounded_up
from .value import Value, shared

__all__ = ["FLOAT_OPERATIONS"]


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


def _floor_remainder(a: Value, b: Value) -> Value:
    remainder = a % b
    return remainder.unless(rounded_up(remainder, b), remainder + b).intrinsic("copysign", b)


def _floor_divide(a: Value, b: Value) -> Value:
    """Start from the exact remainder: `floor(a / b)` would make `1 // 0.1` ten, not nine."""
    remainder, ratio = a % b, a / b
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
        one = by_width(x, 127, 1023)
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
    "mod": operator.mod,
    "fmod": operator.mod,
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

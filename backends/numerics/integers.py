"""Operations on integers and booleans. None traps, and none gives poison."""

import operator
from collections.abc import Callable
from functools import partial

from ...ir.dtype import BOOL
from ...ir.tir.dot_products import DOT_PRODUCTS
from .dot_products import dot_product
from .value import Value

__all__ = ["BOOLEAN_OPERATIONS", "INTEGER_OPERATIONS", "rounded_up"]


def _safe_divisor(b: Value) -> Value:
    """Replace the divisors that can trap by 1, which leaves the remainder 0 that both need."""
    return b.unless(b.equals(0) | b.equals(-1) if b.dtype.is_signed else b.equals(0), 1)


def _divide(a: Value, b: Value) -> Value:
    quotient = (a / _safe_divisor(b)).unless(b.equals(0), 0)
    return quotient.unless(b.equals(-1), -a) if a.dtype.is_signed else quotient


def _remainder(a: Value, b: Value) -> Value:
    return a % _safe_divisor(b)


def rounded_up(remainder: Value, b: Value) -> Value:
    """Tell whether truncation went above the exact quotient."""
    return (remainder > 0).where(b < 0, remainder < 0)


def _is_known_power_of_two(b: Value) -> Value:
    """LLVM does not find the shift or the mask in the general formulas by itself."""
    return ((b > 0) & (b & (b - 1)).equals(0)).where(b.is_constant(), False)


def _floor_divide(a: Value, b: Value) -> Value:
    if not a.dtype.is_signed:
        return _divide(a, b)
    quotient = _divide(a, b) - rounded_up(_remainder(a, b), b).to(a.dtype)
    return quotient.unless(_is_known_power_of_two(b), a >> (b - 1).intrinsic("ctpop"))


def _floor_remainder(a: Value, b: Value) -> Value:
    remainder = _remainder(a, b)
    if not a.dtype.is_signed:
        return remainder
    remainder = remainder.unless(rounded_up(remainder, b), remainder + b)
    return remainder.unless(_is_known_power_of_two(b), a & (b - 1))


def _is_within_width(count: Value) -> Value:
    return (count >= 0) & (count < count.dtype.bits)


def _shift_left(a: Value, count: Value) -> Value:
    return (a << count).where(_is_within_width(count), 0)


def _shift_right(a: Value, count: Value) -> Value:
    if a.dtype.is_signed:
        return a >> count.where(_is_within_width(count), a.dtype.bits - 1)
    return (a >> count).where(_is_within_width(count), 0)


def _leading_zeros(a: Value) -> Value:
    zero_is_poison = a.emitter.constant(BOOL, False)
    return a.intrinsic("ctlz", zero_is_poison)


INTEGER_OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "multiply_add": lambda a, b, c: a * b + c,
    "neg": operator.neg,
    "div": _divide,
    "mod": _remainder,
    "floordiv": _floor_divide,
    "floormod": _floor_remainder,
    "min": Value.at_most,
    "max": Value.at_least,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert,
    "shift_left": _shift_left,
    "shift_right": _shift_right,
    "popcount": lambda a: a.intrinsic("ctpop"),
    "clz": _leading_zeros,
    **{name: partial(dot_product, form) for name, form in DOT_PRODUCTS.items()},
}

BOOLEAN_OPERATIONS: dict[str, Callable[..., Value]] = {
    **INTEGER_OPERATIONS,
    "add": operator.or_,
    "mul": operator.and_,
    "multiply_add": lambda a, b, c: a & b | c,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
}

"""Steps that the elementary functions share."""

from collections.abc import Sequence
from typing import TypeVar

from .value import Operand, Value

__all__ = ["by_width", "fraction_bits", "polynomial", "rounder", "with_sign_of"]

_Choice = TypeVar("_Choice")


def by_width(x: Value, single: _Choice, double: _Choice) -> _Choice:
    return single if x.dtype.bits == 32 else double


def fraction_bits(x: Value) -> int:
    return by_width(x, 23, 52)


def rounder(x: Value) -> float:
    """Give the number whose last place is worth 1.

    Adding it rounds a small float to a whole number, and leaves that number in the sum's low bits.
    """
    return float(3 << (fraction_bits(x) - 1))


def polynomial(x: Value, coefficients: Sequence[Operand]) -> Value:
    """Evaluate by Horner's rule. The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.multiply_add(x, coefficient)
    return total


def with_sign_of(x: Value, result: Value) -> Value:
    """Extend an odd function from `abs(x)` to `x`."""
    return (result.bits ^ (x.bits & (1 << (x.dtype.bits - 1)))).view(x.dtype)

"""Steps that the elementary functions share."""

from collections.abc import Sequence
from typing import TypeVar

from .coefficients import ByWidth
from .value import Operand, Value

__all__ = [
    "bias",
    "by_width",
    "fraction_bits",
    "odd_series",
    "polynomial",
    "rough_reciprocal",
    "rounder",
    "with_sign_of",
]

_Choice = TypeVar("_Choice")
_LONGEST_CHAIN = 8


def by_width(x: Value, single: _Choice, double: _Choice) -> _Choice:
    return single if x.dtype.bits == 32 else double


def fraction_bits(x: Value) -> int:
    return by_width(x, 23, 52)


def bias(x: Value) -> int:
    """Give the exponent field of 1."""
    return by_width(x, 127, 1023)


def rounder(x: Value) -> float:
    """Give the number whose last place is worth 1.

    Adding it rounds a small float to a whole number, and leaves that number in the sum's low bits.
    """
    return float(3 << (fraction_bits(x) - 1))


def polynomial(x: Value, coefficients: Sequence[Operand]) -> Value:
    """Evaluate by Horner's rule. The constant term comes first.

    A long chain of dependent steps would leave the CPU waiting, so the higher terms go in two
    chains, of the even and of the odd powers. The lowest terms decide the rounding error.
    """
    if len(coefficients) > _LONGEST_CHAIN:
        square = x * x
        even, odd = (_horner(square, coefficients[first::2]) for first in (2, 3))
        coefficients = (*coefficients[:2], odd.multiply_add(x, even))
    return _horner(x, coefficients)


def _horner(x: Value, coefficients: Sequence[Operand]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.multiply_add(x, coefficient)
    return total


def odd_series(x: Value, square: Value, coefficients: ByWidth) -> Value:
    """Give `x + x**3 * polynomial(x**2)`. It may lose the sign of a zero."""
    return (polynomial(square, by_width(x, *coefficients)) * square).multiply_add(x, x)


def rough_reciprocal(x: Value) -> Value:
    """Negate the exponent and the fraction as one integer: exact at 2**n, else within 13%."""
    return ((x.like(1).bits << 1) - x.bits).view(x.dtype)


def with_sign_of(x: Value, result: Value) -> Value:
    """Extend an odd function from `abs(x)` to `x`."""
    return (result.bits ^ (x.bits & (1 << (x.dtype.bits - 1)))).view(x.dtype)

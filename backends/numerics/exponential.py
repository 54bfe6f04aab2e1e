"""The exponentials, and the functions that are made from them.

Each writes its argument as `n * log(2) + r` with a whole `n` and a small `r`, takes a polynomial
in `r`, and multiplies by `2**n`.
"""

import math
from typing import NamedTuple

from . import avx512, coefficients, piecewise
from .approximation import by_width, fraction_bits, polynomial, rounder, with_sign_of
from .coefficients import ByWidth
from .value import Value

__all__ = ["cosh", "erf", "exp", "exp2", "exp10", "expm1", "sigmoid", "sinh", "tanh"]


class _Base(NamedTuple):
    log2: float
    octave: ByWidth
    """The step that doubles the power, as a sum whose first term times `n` is exact."""
    series: ByWidth


_E = _Base(math.log2(math.e), coefficients.LOG_OF_2, coefficients.EXP)
_TWO = _Base(1.0, ByWidth((1.0,), (1.0,)), coefficients.EXP2)
_TEN = _Base(math.log2(10), coefficients.LOG10_OF_2, coefficients.EXP10)


def _bias(x: Value) -> int:
    return by_width(x, 127, 1023)


def _from_exponent_field(field: Value, like: Value) -> Value:
    return (field << fraction_bits(like)).view(like.dtype)


def _power(base: _Base, x: Value) -> Value:
    """Give `base**x`, for an `x` that is not far past overflow."""
    # Underflow takes the CPU a hundred cycles, so lanes that would round to 0 sit out.
    vanishes = x < -(_bias(x) + fraction_bits(x)) / base.log2
    if not avx512.applies(x):
        x = x.unless(vanishes, 0)
    offset = rounder(x) + 2 * _bias(x)
    shifted = x.multiply_add(base.log2, offset)
    n, r = shifted - offset, x
    for part in by_width(x, *base.octave):
        r = n.multiply_add(-part, r)
    fraction = polynomial(r, (1, *by_width(x, *base.series)))
    if avx512.applies(x):
        return avx512.scale(fraction, n, ~vanishes)
    # Two factors, as 2**n itself may be out of range.
    first = _from_exponent_field(shifted.bits >> 1, x)
    second = (_from_exponent_field(shifted.bits, x).bits - first.bits).view(x.dtype)
    return (fraction * first * second).unless(vanishes, 0)


def _below_overflow(base: _Base, x: Value) -> Value:
    """Clamp to a point where the power, and half of it too, is infinite already."""
    return x.at_most((_bias(x) + 2.25) / base.log2)


def exp(x: Value) -> Value:
    return _power(_E, _below_overflow(_E, x))


def exp2(x: Value) -> Value:
    return _power(_TWO, _below_overflow(_TWO, x))


def exp10(x: Value) -> Value:
    return _power(_TEN, _below_overflow(_TEN, x))


def sigmoid(x: Value) -> Value:
    small = _power(_E, -abs(x))
    return small.where(x < 0, 1) / (small + 1)


def _growth(x: Value, rate: int, *, headroom: int = 0, saturating: bool = False) -> Value:
    """Give `expm1(rate * x) / rate / 2**headroom`, where that is far from overflow and underflow.

    The rate is a power of two of either sign, so it folds into the constants exactly. A saturating
    caller is ever less sensitive as `n` grows, and can do with a rounded `log(2)`.
    """
    offset = rounder(x) + _bias(x) - headroom
    shifted = x.multiply_add(rate * _E.log2, offset)
    n, r = shifted - offset, x
    for part in (math.log(2),) if saturating else by_width(x, *_E.octave):
        r = n.multiply_add(-part / rate, r)
    series = [c * rate**k for k, c in enumerate(by_width(x, *coefficients.EXPM1), 1)]
    small = (polynomial(r, series) * r).multiply_add(r, r)
    scale = _from_exponent_field(shifted.bits, x)
    return scale.multiply_add(small, scale.multiply_add(1 / rate, -(0.5**headroom) / rate))


def _quarter_expm1(x: Value) -> Value:
    return _growth(_below_overflow(_E, x), 1, headroom=2)


def _unless_tiny(x: Value, result: Value) -> Value:
    """Give `x` where that is the answer: headroom would cost a subnormal its last bits."""
    return result.unless(abs(x) < 2.0**-60, x)


def expm1(x: Value) -> Value:
    return _unless_tiny(x, _quarter_expm1(x.at_least(-40)) * 4)


def sinh(x: Value) -> Value:
    quarter = _quarter_expm1(abs(x))
    size = quarter.multiply_add(2, 0.5 * (quarter / (quarter + 0.25)))
    return _unless_tiny(x, with_sign_of(x, size))


def cosh(x: Value) -> Value:
    half = _quarter_expm1(abs(x)).multiply_add(2, 0.5)
    return half + 0.25 / half


def tanh(x: Value) -> Value:
    if piecewise.applies(x):
        return piecewise.odd_function(x, math.tanh, step=19 / 64, degree=5)
    half = _growth(abs(x).at_most(20), 2, saturating=True)
    return with_sign_of(x, half / (half + 1))


def erf(x: Value) -> Value:
    """Use `1 - exp(-u)`, where `u = -log(erfc(x))` is close to a parabola and so easy to fit."""
    if piecewise.applies(x):
        return piecewise.odd_function(x, math.erf, step=1 / 8, degree=4)
    size = abs(x).at_most(by_width(x, 4, 6))
    u = polynomial(size, by_width(x, *coefficients.ERF)).multiply_add(size, size)
    return with_sign_of(x, _growth(u, -1, saturating=True))

"""The trigonometric functions and their inverses.

Sine, cosine and tangent subtract the nearest zero or pole, and take a polynomial in what is left.
"""

import math

from ...ir.dtype import FLOAT64
from . import coefficients
from .approximation import by_width, odd_series, polynomial, rounder, with_sign_of
from .libm import call_libm
from .value import Value

__all__ = ["acos", "asin", "atan", "atan2", "cos", "sin", "tan"]

_LIMIT = 2.0**17
"""Beyond this, the reduction needs more digits of pi than we keep."""


def sin(x: Value) -> Value:
    return _unless_huge("sin", x, with_sign_of(x, _wave(abs(x), 0)))


def cos(x: Value) -> Value:
    flat = abs(x) < by_width(x, 2.0**-12, 2.0**-27)
    return _unless_huge("cos", x, _wave(abs(x), 0.5).unless(flat, 1))


def tan(x: Value) -> Value:
    """Give `r / (r * cot(r))` near a zero, and its negated reciprocal near a pole."""
    size, offset = abs(x), rounder(x) / 2  # This rounds to halves.
    shifted = size.multiply_add(1 / math.pi, offset)
    r = _subtract_pi(size, shifted - offset)
    even = polynomial(r * r, (1, *by_width(x, *coefficients.COT)))
    pole = shifted.bits << (x.dtype.bits - 1) < 0
    return _unless_huge("tan", x, with_sign_of(x, r.unless(pole, -even) / even.unless(pole, r)))


def _wave(x: Value, phase: float) -> Value:
    """Give `sin(x + phase * pi)`."""
    if phase:
        shifted = x.multiply_add(1 / math.pi, phase) + rounder(x)
    else:
        shifted = x.multiply_add(1 / math.pi, rounder(x))
    r = _subtract_pi(x, shifted - rounder(x) - phase)
    sine = odd_series(r, r * r, coefficients.SIN)
    odd = shifted.bits << (x.dtype.bits - 1)
    return (sine.at_most(1).at_least(-1).bits ^ odd).view(x.dtype)


def _subtract_pi(x: Value, times: Value) -> Value:
    r, parts = x, by_width(x, *coefficients.PI)
    if not x.has("fma"):
        r, times, parts = x.to(FLOAT64), times.to(FLOAT64), coefficients.PI_IN_SHORT_PARTS
    for part in parts:
        r = times.multiply_add(-part, r)
    return r.to(x.dtype)


def _unless_huge(name: str, x: Value, result: Value) -> Value:
    return result.patched(abs(x) > _LIMIT, lambda: call_libm(name, x))


def _small_arcsine(x: Value) -> tuple[Value, Value]:
    """Give `asin(abs(x))` up to 1/2, and `acos(abs(x)) / 2` beyond, and which lanes are beyond."""
    size = abs(x)
    square = size.multiply_add(-0.5, 0.5)
    sine = square.intrinsic("sqrt").at_most(size)
    return odd_series(sine, square.at_most(x * x), coefficients.ASIN), size > 0.5


def asin(x: Value) -> Value:
    angle, beyond = _small_arcsine(x)
    return with_sign_of(x, angle.unless(beyond, angle.multiply_add(-2, math.pi / 2)))


def acos(x: Value) -> Value:
    angle, beyond = _small_arcsine(x)
    angle = with_sign_of(x, angle)
    return (math.pi / 2 - angle).unless(
        beyond, angle.multiply_add(2, x.like(math.pi).where(x < 0, 0))
    )


def _arctangent(ratio: Value, is_inverted: Value) -> Value:
    angle = odd_series(ratio, ratio * ratio, coefficients.ATAN)
    return angle.unless(is_inverted, math.pi / 2 - angle)


def atan(x: Value) -> Value:
    size = abs(x)
    return with_sign_of(x, _arctangent(size.at_most(1 / size), size > 1))


def atan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    ratio = rise.at_most(run) / run.at_least(rise)
    # Two zeros or two infinities have an angle, but no quotient.
    ratio = ratio.unless(rise.equals(run), x.like(1).where(rise > 0, 0))
    angle = _arctangent(ratio, rise > run)
    return with_sign_of(y, angle.unless(x.bits < 0, math.pi - angle))

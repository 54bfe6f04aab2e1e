"""Sine and cosine. Each subtracts the nearest zero, and takes the sine of what is left."""

import math

from ...ir.dtype import FLOAT64
from . import coefficients
from .approximation import by_width, polynomial, rounder, with_sign_of
from .libm import call_libm
from .value import Value

__all__ = ["cos", "sin"]

_LIMIT = 2.0**17
"""Beyond this, the reduction needs more digits of pi than we keep."""


def sin(x: Value) -> Value:
    return _unless_huge("sin", x, with_sign_of(x, _wave(abs(x), 0)))


def cos(x: Value) -> Value:
    flat = abs(x) < by_width(x, 2.0**-12, 2.0**-27)
    return _unless_huge("cos", x, _wave(abs(x), 0.5).unless(flat, 1))


def _wave(x: Value, phase: float) -> Value:
    """Give `sin(x + phase * pi)`."""
    if phase:
        shifted = x.multiply_add(1 / math.pi, phase) + rounder(x)
    else:
        shifted = x.multiply_add(1 / math.pi, rounder(x))
    r = _subtract_pi(x, shifted - rounder(x) - phase)
    square = r * r
    sine = (polynomial(square, by_width(x, *coefficients.SIN)) * square).multiply_add(r, r)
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
    """Return early from the enclosing function, with C's answers, if some lane needs them."""
    huge = abs(x) > _LIMIT
    with x.builder.if_then(huge.any().raw, likely=False):
        x.builder.ret(result.unless(huge, call_libm(name, x)).raw)
    return result

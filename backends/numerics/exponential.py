"""The exponentials, and the functions that are made from them.

Each writes its argument as `n * log(2) + r` with a whole `n` and a small `r`, takes a polynomial
in `r`, and multiplies by `2**n`.
"""

import math
from typing import NamedTuple

from . import avx512, coefficients, piecewise
from .approximation import bias, by_width, fraction_bits, polynomial, rounder, with_sign_of
from .coefficients import ByWidth
from .value import Operand, Value, if_any

__all__ = ["cosh", "erf", "exp", "exp2", "exp10", "exp_of_sum", "expm1", "sigmoid", "sinh", "tanh"]


class _Base(NamedTuple):
    log2: float
    octave: ByWidth
    """The step that doubles the power, as a sum whose first term times `n` is exact."""
    series: ByWidth


_E = _Base(math.log2(math.e), coefficients.LOG_OF_2, coefficients.EXP)
_TWO = _Base(1.0, ByWidth((1.0,), (1.0,)), coefficients.EXP2)
_TEN = _Base(math.log2(10), coefficients.LOG10_OF_2, coefficients.EXP10)


def _from_exponent_field(field: Value, like: Value) -> Value:
    return (field << fraction_bits(like)).view(like.dtype)


def _reduce(base: _Base, x: Value, headroom: int) -> tuple[Value, Value, Value]:
    """Give `n`, `r`, and a float whose low bits are the exponent field of `2**(n + headroom)`."""
    offset = rounder(x) + bias(x) + headroom
    shifted = x.multiply_add(base.log2, offset)
    n, r = shifted - offset, x
    for part in by_width(x, *base.octave):
        r = n.multiply_add(-part, r)
    return n, r, shifted


def _vanishing(x: Value) -> int:
    """Give the `n` from which down the power is taken as 0.

    Underflow takes the CPU a hundred cycles. With `fraction_bits` of headroom, this `n` has the
    exponent field of 0, and a product with 0 is quick.
    """
    return -bias(x) - fraction_bits(x)


def _power(base: _Base, x: Value) -> Value:
    series, headroom = (1, *by_width(x, *base.series)), fraction_bits(x)
    if avx512.applies(x):
        n, r, _ = _reduce(base, _below_overflow(base, x), headroom)
        return avx512.scale(polynomial(r, series), n, ~(n <= _vanishing(x)))
    is_large = x > (bias(x) - headroom) / base.log2  # The headroom takes its scale out of range.

    def power(x: Value, step_down: Operand = 0) -> Value:
        _, r, shifted = _reduce(base, x.at_least(_vanishing(x) / base.log2), headroom)
        fraction = polynomial(r, [term * 0.5**headroom for term in series])
        return fraction * _from_exponent_field(shifted.bits - step_down, x)

    def in_two_steps() -> list[Value]:
        part = power(_below_overflow(base, x), x.bits.like(64).where(is_large, 0))
        return [part * x.like(2.0**64).where(is_large, 1)]

    return if_any(is_large, in_two_steps, lambda: [power(x)])[0]


def _below_overflow(base: _Base, x: Value) -> Value:
    """Clamp to a point where the power, and half of it too, is infinite already."""
    return x.at_most((bias(x) + 2.25) / base.log2)


def exp(x: Value) -> Value:
    return _power(_E, x)


def exp2(x: Value) -> Value:
    return _power(_TWO, x)


def exp10(x: Value) -> Value:
    return _power(_TEN, x)


def exp_of_sum(high: Value, low: Value) -> Value:
    """Give `exp(high + low)`, close enough that an exact result comes out exact. It needs FMA."""
    x = _below_overflow(_E, high).at_least((_vanishing(high) - 2) / _E.log2)
    offset = rounder(x) + 2 * bias(x)
    shifted = x.multiply_add(_E.log2, offset)
    n, (first, second) = shifted - offset, by_width(x, *_E.octave)
    exact, rest = n.multiply_add(-first, x), n.multiply_add(-second, low.where(x.equals(high), 0))
    r = exact + rest
    linear = r + 1
    lost = ((exact - r) + rest).multiply_add(linear, (1 - linear) + r)
    fraction = linear + polynomial(r, by_width(x, *coefficients.EXPM1)).multiply_add(r * r, lost)
    # Two factors, as 2**n itself may be out of range.
    half = _from_exponent_field(shifted.bits >> 1, x)
    return fraction * half * (_from_exponent_field(shifted.bits, x).bits - half.bits).view(x.dtype)


def sigmoid(x: Value) -> Value:
    """Use `2**n / (2**n + exp(-r))`, with headroom in each term so that none is subnormal."""
    headroom = fraction_bits(x)
    _, r, shifted = _reduce(_E, x.at_least(_vanishing(x) / _E.log2).at_most(40), headroom)
    terms = enumerate((1, *by_width(x, *_E.series)))
    scale = _from_exponent_field(shifted.bits, x)
    return scale / (scale + polynomial(r, [c * (-1) ** k * 2.0**headroom for k, c in terms]))


def _growth(x: Value, rate: int, *, headroom: int = 0, saturating: bool = False) -> Value:
    """Give `expm1(rate * x) / rate / 2**headroom`, where that is far from overflow and underflow.

    The rate is a power of two of either sign, so it folds into the constants exactly. A saturating
    caller is ever less sensitive as `n` grows, and can do with a rounded `log(2)`.
    """
    offset = rounder(x) + bias(x) - headroom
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
    # With x = n * log(2) / 2 + r, add the two by tanh's addition formula. The error of a rounded
    # log(2) grows with n, but the result's sensitivity to it falls faster.
    x, offset = x.at_least(-20).at_most(20), rounder(x) + bias(x)
    shifted = x.multiply_add(2 * _E.log2, offset)
    r = (shifted - offset).multiply_add(-math.log(2) / 2, x)
    small = r * polynomial(r * r, (1, *by_width(x, *coefficients.TANH)))
    scale = _from_exponent_field(shifted.bits, x)
    above, below = scale + 1, -(1 - scale)  # A zero here is negative, which keeps tanh(-0) so.
    return above.multiply_add(small, below) / below.multiply_add(small, above)


def erf(x: Value) -> Value:
    """Use `1 - exp(-u)`, where `u = -log(erfc(x))` is close to a parabola and so easy to fit."""
    if piecewise.applies(x):
        return piecewise.odd_function(x, math.erf, step=1 / 8, degree=4)
    size = abs(x).at_most(by_width(x, 4, 6))
    u = polynomial(size, by_width(x, *coefficients.ERF)).multiply_add(size, size)
    return with_sign_of(x, _growth(u, -1, saturating=True))

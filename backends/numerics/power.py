"""`pow` and `hypot`, with C's special cases."""

import math

from ...ir.dtype import FLOAT32, FLOAT64, INT32
from .approximation import bias, rough_reciprocal, with_sign_of
from .exponential import exp2, exp_of_sum
from .libm import call_libm
from .logarithm import log2, log_as_sum
from .value import Value, if_any

__all__ = ["hypot", "power"]

_EXPONENT_BITS = 5
"""A constant exponent below `2**5` takes fewer operations by squaring than by a logarithm."""


def power(x: Value, y: Value) -> Value:
    """Fill a function of its own, of which LLVM keeps one branch at each call."""
    with x.builder.if_then(y.is_constant().raw):
        is_simple = (abs(y) < 2**_EXPONENT_BITS) & (y * 2).intrinsic("trunc").equals(y * 2)
        # Each product adds up to an ulp, and a reciprocal's error is multiplied by the exponent.
        is_short = (y >= -2) & (y <= 4)
        with x.builder.if_then((~(~(is_simple & (is_short | x.has("fma")))).any()).raw):
            x.builder.ret(_by_squaring(x, y, is_short).raw)
    if x.has("fma"):
        high, low = log_as_sum(abs(x))
        product = high * y
        size = exp_of_sum(product, low.multiply_add(y, high.multiply_add(y, -product)))
    elif x.dtype.bits == 32:  # exp magnifies the logarithm's error 150 times. float64 absorbs it.
        size = exp2(log2(abs(x).to(FLOAT64)) * y.to(FLOAT64)).to(FLOAT32)
    else:
        return call_libm("pow", x, y)
    return if_any(~(x > 0) | size.is_nan(), lambda: [_special_cases(x, y, size)], lambda: [size])[0]


def _special_cases(x: Value, y: Value, size: Value) -> Value:
    whole = y.intrinsic("rint").equals(y)
    odd = whole & (y * 0.5).intrinsic("rint").differs(y * 0.5)
    result = size.unless(odd, with_sign_of(x, size)).unless(_has_no_root(x) & ~whole, math.nan)
    return result.unless(x.equals(1) | y.equals(0) | x.equals(-1) & abs(y).equals(math.inf), 1)


def _has_no_root(x: Value) -> Value:
    return (x < 0) & (x > -math.inf)


def _by_squaring(x: Value, y: Value, is_short: Value) -> Value:
    """Raise to a multiple of 1/2. LLVM folds every choice that depends on the exponent.

    A negative exponent inverts first, so that every step lies between 1 and the result, and none
    leaves the range early. A long chain carries its rounding errors in a second term.
    """
    count, has_half = abs(y).to(INT32), y.intrinsic("trunc").differs(y)
    x = x.unless(has_half, abs(x).unless(_has_no_root(x), math.nan))
    base = x.unless(y < 0, 1 / x)
    base_low = (base.multiply_add(-x, 1) * base).where(y < 0, 0)
    plain, high, low = base, base, base_low
    for bit in reversed(range(_EXPONENT_BITS - 1)):
        squares = count >> bit > 1
        for is_square, applies in ((True, squares), (False, squares & (count >> bit & 1 > 0))):
            factor, factor_low = (high, low) if is_square else (base, base_low)
            cross = high.multiply_add(factor_low, low * factor)
            product = high.multiply_add(factor, cross)
            low = low.unless(applies, high.multiply_add(factor, -product) + cross)
            high = high.unless(applies, product)
            plain = plain.unless(applies, plain * (plain if is_square else base))
    # At zeros and infinities, the second term spoils the sign or makes a NaN.
    whole = high.intrinsic("copysign", plain).unless(is_short | high.is_nan(), plain)
    whole = whole.where(count > 0, 1)
    result = whole.unless(has_half, whole * base.intrinsic("sqrt"))
    return result.unless(y.equals(-0.5), 1 / x.intrinsic("sqrt"))  # 1 / x alone may overflow.


def hypot(x: Value, y: Value) -> Value:
    """Scale by the larger side's power of two, so that its square stays in range."""
    x, y, limit = abs(x), abs(y), 2.0 ** (bias(x) - 1)
    larger = x.at_least(y).at_least(1 / limit).at_most(limit)
    scale = (larger.bits & x.like(math.inf).bits).view(x.dtype)
    inverse = rough_reciprocal(scale)
    a, b = x * inverse, y * inverse
    length = a.multiply_add(a, b * b).intrinsic("sqrt") * scale
    return length.unless(x.equals(math.inf) | y.equals(math.inf), math.inf)

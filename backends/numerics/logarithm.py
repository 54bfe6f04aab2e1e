"""The logarithms, and the inverse hyperbolic functions that are made from them.

Each writes its argument as `2**n * m` with `m` within a factor sqrt(2) of 1.
"""

import math

from ...ir.dtype import DataType
from . import avx512, coefficients
from .approximation import bias, by_width, fraction_bits, polynomial, rough_reciprocal, with_sign_of
from .value import Value, if_any

__all__ = ["acosh", "asinh", "atanh", "log", "log1p", "log2", "log10", "log_as_sum"]

_UNSIGNED = DataType("uint64")


def _split(x: Value) -> tuple[Value, Value]:
    """Give `n` and `m`. Where the logarithm is infinite or NaN, one of them carries that."""
    if avx512.applies(x):
        n, m = avx512.exponent(x), avx512.mantissa(x)
        high = m >= math.sqrt(2)
        return n.unless(high, n + 1), m.unless(high, m * 0.5)
    places, least = fraction_bits(x), 2.0 ** (1 - bias(x))

    def anything() -> tuple[Value, Value]:
        n, m = _split_normal(x.unless(x < least, x * 2.0**places))
        n = (n - x.like(places).where(x < least, 0)).where(x < math.inf, x)
        return n.unless(x < 0, math.nan).unless(x.equals(0), -math.inf), m

    # Adding 1 to the exponent field makes infinity and NaN negative, so one comparison does.
    step = 1 << places
    n, m = if_any(x.bits + step < 2 * step, anything, lambda: _split_normal(x))
    return n, m


def _split_normal(x: Value) -> tuple[Value, Value]:
    places, root = fraction_bits(x), x.like(math.sqrt(0.5)).bits
    moved = x.bits - root
    if x.dtype.bits == 32:
        n = (moved >> places).to(x.dtype)
    else:  # Few CPUs shift or convert vectors of int64, so write the exponent into a fraction.
        field = (moved + x.like(1).bits).view(_UNSIGNED) >> places
        n = (field | x.like(2.0**places).view(_UNSIGNED)).view(x.dtype) - (2.0**places + bias(x))
    return n, ((moved & ((1 << places) - 1)) + root).view(x.dtype)


def _log_near_one(m: Value) -> Value:
    """Use `log(m) = 2 * atanh(s)`, arranged so that the leading term `m - 1` is exact."""
    excess = m - 1
    s = excess / (m + 1)
    square = s * s
    series = polynomial(square, by_width(m, *coefficients.LOG))
    return series.multiply_add(square, -excess).multiply_add(s, excess)


def log(x: Value) -> Value:
    n, m = _split(x)
    return n.multiply_add(math.log(2), _log_near_one(m))


def log2(x: Value) -> Value:
    n, m = _split(x)
    return _log_near_one(m).multiply_add(math.log2(math.e), n)


def log10(x: Value) -> Value:
    """Add the small terms first, which makes the powers of ten come out whole."""
    n, m = _split(x)
    high, low = by_width(x, *coefficients.LOG10_OF_2)
    return n.multiply_add(high, _log_near_one(m).multiply_add(math.log10(math.e), n * low))


def log_as_sum(x: Value) -> tuple[Value, Value]:
    """Give the logarithm as two terms, with some 10 bits more than one holds. It needs FMA.

    It sums `s + s**3 * (1 / 12 + ...)` for `s = 2 * (m - 1) / (m + 1)`. Each name that ends in
    `_low` is what rounding took from its partner.
    """
    n, m = _split(x)
    excess = m - 1
    s = excess / m.multiply_add(0.5, 0.5)
    residual = s.multiply_add(m.multiply_add(-0.5, 0.5), excess - s)
    square = s * s
    cube = square * s
    cube_low = s.multiply_add(s, -square).multiply_add(s, square.multiply_add(s, -cube))
    tail, twelfth = polynomial(square, by_width(x, *coefficients.LOG_TAIL)), x.dtype.round(1 / 12)
    factor = tail.multiply_add(square, twelfth)
    top, bottom = twelfth.as_integer_ratio()
    twelfth_low = (bottom - 12 * top) / (12 * bottom)  # 1 / 12 - twelfth, rounded once.
    factor_low = tail.multiply_add(square, twelfth - factor) + twelfth_low
    near = cube.multiply_add(factor, s)
    near_low = cube.multiply_add(factor, s - near) + residual / s.multiply_add(0.5, 1)
    near_low = cube.multiply_add(factor_low, cube_low.multiply_add(factor, near_low))
    first, second = by_width(x, *coefficients.LOG_OF_2)
    total = n.multiply_add(first, near)
    return total, n.multiply_add(second, (n.multiply_add(first, -total) + near) + near_low)


def _log_of_one_plus(x: Value) -> Value:
    """Correct the logarithm of the rounded sum by the first-order term of what the sum lost."""
    total = x + 1
    correction = ((x - (total - 1)) * rough_reciprocal(total)).where(total < 2.0**60, 0)
    n, m = _split(total)
    return n.multiply_add(math.log(2), _log_near_one(m) + correction)


def log1p(x: Value) -> Value:
    return _log_of_one_plus(x).unless(x.equals(0), x)


def _area(x: Value, excess: Value) -> Value:
    """Give `log1p(excess)`, or `log(2 * x)` where that is the same and the excess may overflow."""
    huge = x > 2.0 ** fraction_bits(x)
    return _log_of_one_plus(excess.unless(huge, x)) + x.like(math.log(2)).where(huge, 0)


def asinh(x: Value) -> Value:
    """Use `log1p(x + sqrt(x**2 + 1) - 1)`. A step of Newton's method restores what cancels."""
    size = abs(x)
    root = size.multiply_add(size, 1).intrinsic("sqrt")
    rise = root - 1
    residual = size.multiply_add(size, -rise * (root + 1))
    rise = residual.multiply_add(rough_reciprocal(root + root), rise)
    return with_sign_of(x, _area(size, size + rise))


def acosh(x: Value) -> Value:
    excess = x - 1
    return _area(x, excess + (excess * (abs(x) + 1)).intrinsic("sqrt"))


def atanh(x: Value) -> Value:
    size = abs(x)
    return with_sign_of(x, _log_of_one_plus((size + size) / (1 - size)) * 0.5)

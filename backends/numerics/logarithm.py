"""The logarithms. Each writes its argument as `2**n * m` with `m` within a factor sqrt(2) of 1."""

import math

from ...ir.dtype import INT32
from . import avx512, coefficients
from .approximation import by_width, fraction_bits, polynomial
from .value import Value

__all__ = ["log", "log1p", "log2", "log10"]


def _split(x: Value) -> tuple[Value, Value]:
    """Give `n` and `m`. Where the logarithm is infinite or NaN, one of them carries that."""
    if avx512.applies(x):
        n, m = avx512.exponent(x), avx512.mantissa(x)
        high = m >= math.sqrt(2)
        return n.unless(high, n + 1), m.unless(high, m * 0.5)
    places = fraction_bits(x)
    subnormal = x < by_width(x, 2.0**-126, 2.0**-1022)
    bits = x.unless(subnormal, x * 2.0**places).bits
    whole = (bits - x.like(math.sqrt(0.5)).bits) >> places
    n = whole.to(INT32).to(x.dtype) - x.like(places).where(subnormal, 0)
    n = n.where(x < math.inf, x).unless(x < 0, math.nan).unless(x.equals(0), -math.inf)
    return n, (bits - (whole << places)).view(x.dtype)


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


def log1p(x: Value) -> Value:
    """Correct the logarithm of the rounded sum by the first-order term of what the sum lost."""
    total = x + 1
    correction = (x - (total - 1)) / total
    return (log(total) + correction.unless(correction.is_nan(), 0)).unless(x.equals(0), x)

"""`pow`, with C's special cases."""

import math
from collections.abc import Callable

from ...ir.dtype import FLOAT32, FLOAT64
from .approximation import with_sign_of
from .exponential import exp2
from .libm import call_libm
from .logarithm import log2
from .value import Value

__all__ = ["power"]


def _square(x: Value) -> Value:
    return x * x


def _root(x: Value) -> Value:
    return abs(x.intrinsic("sqrt")).unless(x.equals(-math.inf), math.inf)


_SHORTCUTS: dict[float, Callable[[Value], Value]] = {
    1: lambda x: x,
    2: _square,
    3: lambda x: _square(x) * x,
    4: lambda x: _square(_square(x)),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / x / x,
    0.5: _root,
    -0.5: lambda x: 1 / _root(x),
}


def power(x: Value, y: Value) -> Value:
    """Fill a function of its own, of which LLVM keeps one branch at each call."""
    builder = x.builder
    with builder.if_then(y.is_constant().raw):
        for exponent, shortcut in _SHORTCUTS.items():
            with builder.if_then((~y.differs(exponent).any()).raw):
                builder.ret(shortcut(x).raw)
    return call_libm("pow", x, y) if x.dtype.bits == 64 else _through_float64(x, y)


def _through_float64(x: Value, y: Value) -> Value:
    """The exponential magnifies the logarithm's error up to 150 times, which float64 absorbs."""
    size = exp2(log2(abs(x).to(FLOAT64)) * y.to(FLOAT64)).to(FLOAT32)
    whole = y.intrinsic("rint").equals(y)
    odd = whole & (y * 0.5).intrinsic("rint").differs(y * 0.5)
    result = size.unless(odd, with_sign_of(x, size))
    result = result.unless((x < 0) & (x > -math.inf) & ~whole, math.nan)
    return result.unless(x.equals(1) | y.equals(0) | x.equals(-1) & abs(y).equals(math.inf), 1)

"""The elementary functions of float32 and float64, by name."""

from collections.abc import Callable

from .exponential import cosh, erf, exp, exp2, exp10, expm1, sigmoid, sinh, tanh
from .logarithm import acosh, asinh, atanh, log, log1p, log2, log10
from .power import hypot, power
from .trigonometric import acos, asin, atan, atan2, cos, sin, tan
from .value import Value, shared

__all__ = ["apply_function"]

_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{each.__name__: each for each in (exp, exp2, exp10, expm1, sigmoid, sinh, cosh, tanh, erf)},
    **{each.__name__: each for each in (log, log2, log10, log1p, asinh, acosh, atanh)},
    **{each.__name__: each for each in (sin, cos, tan, asin, acos, atan, atan2, hypot)},
    "pow": power,
}


def apply_function(name: str, *operands: Value) -> Value:
    return shared(name, _FUNCTIONS[name], *operands)

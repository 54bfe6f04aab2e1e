"""The elementary functions of float32 and float64: ours where we have one, and otherwise C's."""

from collections.abc import Callable
from functools import partial

from .exponential import cosh, erf, exp, exp2, exp10, expm1, sigmoid, sinh, tanh
from .libm import call_libm
from .logarithm import log, log1p, log2, log10
from .power import power
from .trigonometric import cos, sin
from .value import Value, shared

__all__ = ["apply_function"]

_INLINE: dict[str, Callable[..., Value]] = {
    **{each.__name__: each for each in (exp, exp2, exp10, expm1, sigmoid, sinh, cosh, tanh, erf)},
    **{each.__name__: each for each in (log, log2, log10, log1p, sin, cos)},
    "pow": power,
}


def apply_function(name: str, *operands: Value) -> Value:
    return shared(name, _INLINE.get(name) or partial(call_libm, name), *operands)

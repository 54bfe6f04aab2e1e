"""The elementary functions."""

from functools import partial

from .libm import call_libm
from .value import Value, shared

__all__ = ["apply_function"]


def apply_function(name: str, *operands: Value) -> Value:
    if name == "sigmoid":
        return 1 / (1 + apply_function("exp", -operands[0]))
    return shared(name, partial(call_libm, name), *operands)

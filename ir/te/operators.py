"""Wrappers that adapt a user's arguments to the operators that are defined on tensors."""

from collections.abc import Callable, Iterator, Mapping
from functools import wraps
from typing import Any

from ..dtype import FLOAT32, FLOAT64
from ..tir import ExprOperators
from ..tir.weak import Origin
from .sizes import with_sizes
from .tensor import Tensor

__all__ = ["for_users"]


def for_users(operators: Mapping[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    """Make operators safe to call from code that sees plain sizes, and on weak floats."""
    return {name: with_sizes(_keeping_weak(each), plain=False) for name, each in operators.items()}


def _operands(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from _operands(item)
    elif isinstance(value, ExprOperators):
        yield value if isinstance(value, Tensor) else value.as_expr()


def _is_weak(operand: Any) -> bool:
    return (operand.double if isinstance(operand, Tensor) else operand.weak) is not None


def _in_double(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_in_double, value))
    return value.double[0] if isinstance(value, Tensor) and value.double else value


def _keeping_weak(operator: Callable[..., Any]) -> Callable[..., Any]:
    """A definition treats weak tensors as float32, so apply it to their float64 forms too."""

    @wraps(operator)
    def apply(*arguments: Any, **keywords: Any) -> Any:
        operands = list(_operands([*arguments, *keywords.values()]))
        if not any(isinstance(each, Tensor) and _is_weak(each) for each in operands):
            return operator(*arguments, **keywords)

        def in_double() -> Any:
            named = {name: _in_double(value) for name, value in keywords.items()}
            return operator(*_in_double(arguments), **named)

        met = {each.dtype for each in operands if each.dtype.is_float and not _is_weak(each)}
        if FLOAT64 in met:
            return in_double()
        result = operator(*arguments, **keywords)
        rounded = [each.dtype is FLOAT32 and not _is_weak(each) for each in _operands(result)]
        if any(rounded) and not met:
            for single, double in zip(_operands(result), _operands(in_double()), strict=True):
                if single.dtype is FLOAT32 and double.dtype is FLOAT64 and not _is_weak(single):
                    single.double = double, Origin.SHORT
        return result

    return apply

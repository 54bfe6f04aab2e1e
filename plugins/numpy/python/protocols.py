"""What the evaluator does for Python's own functions, on any of its values.

`attributes`, `containers`, `lists`, `names` and `operators` fill the table. Its functions may give
NotImplemented, and the call then goes on to the table of NumPy's functions.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ....ir import te
from ..arrays.values import Array, Scalar, Value, size_value
from ..errors import Unsupported
from .objects import External, Function, Method
from .packed import Packed, Rows, form_of, is_packed
from .sequences import MOST_LISTED, Iterable, Range, listed

if TYPE_CHECKING:
    from .evaluator import Evaluator

__all__ = [
    "PROTOCOLS",
    "contents",
    "is_container",
    "is_object",
    "protocol",
    "special_method",
    "type_of",
]

Body = TypeVar("Body", bound=Callable[..., Any])

PROTOCOLS: dict[Any, Callable[..., Any]] = {}
_MOST_NUMBERS = 32
"""A list from outside with more is read as an array."""


def protocol(*functions: Any) -> Callable[[Body], Body]:
    def register(body: Body) -> Body:
        PROTOCOLS.update(dict.fromkeys(functions, body))
        return body

    return register


def is_container(value: Any) -> bool:
    """Tell whether a value is a list, a tuple or a dictionary from outside."""
    return isinstance(value, External) and type(value.example) in (list, tuple, dict)


def contents(evaluator: Evaluator, value: Any, *, strictly: bool = False) -> Any:
    """Give a container in a form that can be read. `strictly` lists all else that it can."""
    if is_container(value):
        value = _copied(evaluator, value)
    if is_packed(value):
        value = Packed(value)
    return listed(value) if strictly and isinstance(value, Iterable | Array) else value


def _copied(evaluator: Evaluator, container: External) -> Any:
    """The containers inside stay as they are, or a change to one would be lost."""
    inputs, source, kind = evaluator.inputs, container.source, type(container.example)
    if kind is list and (number := inputs.guarded(inputs.read(_number_type, source))):
        array = inputs.value(inputs.read(np.fromiter, source, number), "items")
        rows = Rows(form_of(number(0)), [array], is_fixed=True)
        return [rows, size_value(rows.capacity)]
    if not inputs.guarded(inputs.read(_is_short, source)):
        raise Unsupported(f"a long {kind.__name__} cannot be read here\nUse an array.")
    if kind is not dict:
        return kind(inputs.items(source))
    keys = inputs.guarded(inputs.read(tuple, source))
    return {key: inputs.value(inputs.read(operator.getitem, source, key)) for key in keys}


def _number_type(items: list[Any]) -> type | None:
    """Give the type of a long list's items, if an array can hold them exactly."""
    if len(items) <= _MOST_NUMBERS or len(set(map(type, items))) > 1:
        return None
    if (kind := type(items[0])) is int:
        return int if min(items) >= -(2**63) and max(items) < 2**63 else None
    return kind if kind in (bool, float, complex, np.int64, np.float32, np.float64) else None


def _is_short(container: Any) -> bool:
    return len(container) <= MOST_LISTED


def is_object(evaluator: Evaluator, value: Any) -> bool:
    """Tell whether a value is an instance of a class that may have Python methods."""
    return isinstance(value, External) or id(value) in evaluator.heap.instances


@protocol(type)
def type_of(evaluator: Evaluator, value: Any) -> Any:
    match value:
        case Array() | Scalar():
            return value.kind
        case External():
            return type(value.example)
        case Function():
            return FunctionType
        case Range():
            return range
        case Value():
            raise Unsupported("the type of a value is known only at run time")
    return type(value)


@protocol(isinstance)
def _isinstance(evaluator: Evaluator, value: Any, kinds: Any) -> bool:
    is_tensor = isinstance(value, Array) and issubclass(te.Tensor, kinds)
    return is_tensor or issubclass(type_of(evaluator, value), kinds)


@protocol(callable)
def _callable(evaluator: Evaluator, value: Any) -> bool:
    if isinstance(value, Method):
        return True
    return any("__call__" in vars(each) for each in type_of(evaluator, value).__mro__)


def special_method(evaluator: Evaluator, value: Any, name: str) -> Method | None:
    """Give a method that an object's class has written in Python."""
    is_named_tuple = isinstance(value, tuple) and type(value) is not tuple
    if is_named_tuple or is_object(evaluator, value):
        inputs, kind = evaluator.inputs, type_of(evaluator, value)
        if isinstance(inspect.getattr_static(kind, name, None), FunctionType):
            return Method(inputs.value(inputs.read(getattr, kind, name), name), value, name)
    return None

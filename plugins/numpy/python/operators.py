"""Truth, identity, and the operators of all but numbers and arrays."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ....ir.frontend.tracing import leaves
from ..arrays.scalars import is_python, is_scalar
from ..arrays.tensors import call_te, is_weak
from ..arrays.values import Array, Scalar, Value
from ..errors import Unsupported, Varies
from ..sources import Recipe
from . import lists
from .bytecode import OPERATORS
from .containers import changed_outside
from .objects import Deferred, External, Function, Maybe, Method
from .packed import Packed, Rows
from .protocols import PROTOCOLS, contents, is_object, protocol, special_method, type_of

if TYPE_CHECKING:
    from .evaluator import Evaluator

_MIRRORED = {"lt": "gt", "le": "ge", "eq": "eq", "ne": "ne", "gt": "lt", "ge": "le"}


@protocol(bool)
def _bool(evaluator: Evaluator, value: Any = False) -> Any:
    if isinstance(value, Function | Method):
        return True
    if isinstance(value, Maybe):
        if not isinstance(value.value, tuple):
            raise Unsupported("the truth of a value that may be None is known only at run time")
        return value.is_present if value.value else False
    if (method := special_method(evaluator, value, "__bool__")) is not None:
        return method()
    if not (isinstance(value, list | tuple | dict) or is_object(evaluator, value)):
        return NotImplemented
    if hasattr(kind := type_of(evaluator, value), "__bool__"):
        raise Unsupported(f"the truth of a {kind.__name__} is known only at run time")
    return evaluator.builder.call(len, value) > 0 if hasattr(kind, "__len__") else True


@protocol(operator.not_)
def _not(evaluator: Evaluator, value: Any) -> Any:
    if isinstance(truth := evaluator.builder.call(bool, value), Scalar):
        return Scalar(~truth.element, truth.dtype, is_python=True)
    return not truth


@protocol(operator.is_not)
def _is_not(evaluator: Evaluator, first: Any, second: Any) -> Any:
    return _not(evaluator, _is(evaluator, first, second))


@protocol(operator.is_)
def _is(evaluator: Evaluator, first: Any, second: Any) -> Any:
    if first is second:
        return True
    pair = first, second
    for one, other in (pair, pair[::-1]):
        if isinstance(one, Maybe) and other is None:
            return _not(evaluator, one.is_present)
        if isinstance(one, Scalar) and one.kind is bool and type(other) is bool:
            return one == other
    are_values = all(isinstance(each, Value) for each in pair)
    if are_values and None not in (sources := [getattr(e, "source", None) for e in pair]):
        return evaluator.inputs.guarded(evaluator.inputs.read(operator.is_, *sources))
    if are_values or any(isinstance(each, Maybe) for each in pair):
        raise Unsupported("whether two objects are one is known only at run time")
    return False


def _operator(function: Callable[..., Any], evaluator: Evaluator, *operands: Any) -> Any:
    """Follow an operator that a class defines, and leave Python's containers to Python."""
    name = function.__name__.strip("_")
    plain = name[1:] if name.startswith("i") and name != "invert" else name
    mirrored = _MIRRORED.get(plain, f"r{plain}")
    choices = {name: operands, plain: operands}
    for each, (first, *others) in [*choices.items(), (mirrored, operands[::-1])]:
        method = special_method(evaluator, first, f"__{each}__")
        if method is not None and (result := method(*others)) is not NotImplemented:
            return result
    if any(map(is_weak, operands)):
        return call_te(getattr(operator, f"__{plain}__"), operands, {})
    if name != plain and isinstance(operands[0], External):
        raise changed_outside(operands[0])
    if function is operator.iadd and type(operands[0]) is list and not _is_numpy(operands[1]):
        lists.extend(evaluator, *operands)
        return operands[0]
    if plain in ("eq", "ne") and any(isinstance(each, Scalar) for each in operands):
        if any(map(_equals_no_number, operands)):
            return plain == "ne"
    if function is operator.mod and isinstance(operands[0], str):
        return _formatted(*operands)
    return _on_containers(evaluator, function, [contents(evaluator, each) for each in operands])


def _equals_no_number(value: Any) -> bool:
    is_plain_member = isinstance(value, enum.Enum) and type(value).__eq__ is object.__eq__
    return value is None or type(value) is str or is_plain_member


def _is_numpy(value: Any) -> bool:
    return isinstance(value, Array) or (is_scalar(value) and not is_python(value))


def _formatted(text: str, values: Any) -> Any:
    given = values if isinstance(values, tuple) else [values]
    if not any(isinstance(each, Value) for each in given):
        return NotImplemented
    if not all(isinstance(each, Scalar | int | float | str) for each in given):
        raise Unsupported("the text of a value is known only at run time")
    return Deferred(Recipe(operator.mod, [text, values]))


def _on_containers(evaluator: Evaluator, function: Any, operands: Sequence[Any]) -> Any:
    if not any(isinstance(each, list | tuple | dict | Packed) for each in operands):
        return NotImplemented
    is_repetition = function in (operator.mul, operator.imul)
    if any(isinstance(e, Array) if is_repetition else _is_numpy(e) for e in operands):
        return NotImplemented
    if function is operator.add and all(isinstance(each, list | Packed) for each in operands):
        joined = lists.new_list(evaluator, operands[0])
        lists.extend(evaluator, joined, operands[1])
        return joined
    if not is_repetition and any(isinstance(each, Packed | Rows) for each in leaves(operands)):
        raise Varies("this operator cannot be compiled for a list that changes in a loop")
    if function is operator.mul:
        items, times = operands if type(operands[0]) is list else operands[::-1]
        if type(items) is list:
            if (made := lists.repeated(evaluator, items, times)) is not NotImplemented:
                return made
    if function.__name__.startswith("i"):
        evaluator.heap.before_change(operands[0])
    if is_repetition:
        operands = [operator.index(e) if isinstance(e, Scalar) else e for e in operands]
    return function(*operands)


for _function in (*OPERATORS.values(), operator.neg, operator.pos, operator.invert):
    _in_place = getattr(operator, f"i{_function.__name__.strip('_')}", None)
    PROTOCOLS.update({e: partial(_operator, e) for e in (_function, _in_place) if e})

"""Items, lengths, membership, iteration and unpacking."""

from __future__ import annotations

import operator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ....ir.tir.truth import is_describing
from ..arrays.scalars import is_scalar
from ..arrays.tensors import PassedScalar, call_te, is_described, tensor_behind
from ..arrays.values import Array, Scalar, Value
from ..errors import Boundary, Unsupported, Varies
from ..program.builder import index
from ..sources import Recipe
from . import lists, primitives
from .generators import fold
from .objects import External, trusted
from .packed import Packed, is_packed
from .protocols import PROTOCOLS, contents, is_container, protocol, special_method
from .sequences import Cursor, items_of

if TYPE_CHECKING:
    from .evaluator import Evaluator

__all__ = ["changed_outside"]


def changed_outside(owner: External) -> Unsupported:
    return Unsupported(f"a {type(owner.example).__name__} from outside the function is changed")


@protocol(primitives.call_unpacked)
def _call_unpacked(evaluator: Evaluator, function: Any, given: Any, named: Any = None) -> Any:
    keywords = {} if named is None else contents(evaluator, named)
    return evaluator.builder.call(function, *contents(evaluator, given, strictly=True), **keywords)


@protocol(operator.getitem)
def _getitem(evaluator: Evaluator, owner: Any, key: Any) -> Any:
    inputs = evaluator.inputs
    if isinstance(owner, Array):
        is_for_te = is_described(key) or (is_describing() and _is_element(owner, key))
        return call_te(operator.getitem, [owner, key], {}) if is_for_te else NotImplemented
    if isinstance(owner, PassedScalar) and type(key) is tuple and not key:
        return owner
    if is_container(owner):
        if type(key) in (int, str):
            return inputs.value(inputs.read(operator.getitem, owner.source, key))
        copy = contents(evaluator, owner)
        return evaluator.builder.call(operator.getitem, copy, key)
    if (method := special_method(evaluator, owner, "__getitem__")) is not None:
        return method(key)
    if type(owner := owner.held[0] if isinstance(owner, Packed) else owner) is list:
        if (found := lists.get_item(evaluator, owner, key)) is not NotImplemented:
            return found
    if isinstance(owner, list | tuple):
        is_table = isinstance(key, Value) and all(map(is_scalar, owner))
        return NotImplemented if is_table else owner[key]
    return owner[key] if type(owner) is dict else NotImplemented


def _is_element(array: Array, key: Any) -> bool:
    items = key if isinstance(key, tuple) else [key]
    are_places = all(isinstance(e, Scalar) or (isinstance(e, int) and e >= 0) for e in items)
    return are_places and len(items) == array.ndim and tensor_behind(array) is not None


@protocol(operator.setitem)
def _setitem(evaluator: Evaluator, owner: Any, key: Any, value: Any) -> Any:
    if type(owner) is list:
        item = contents(evaluator, value, strictly=True) if isinstance(key, slice) else value
        return lists.set_item(evaluator, owner, key, item)
    return _changed(evaluator, "__setitem__", owner, key, value)


@protocol(operator.delitem)
def _delitem(evaluator: Evaluator, owner: Any, key: Any) -> Any:
    if is_packed(owner):
        raise Varies("an item of a list that changes in a loop cannot be deleted")
    return _changed(evaluator, "__delitem__", owner, key)


def _changed(evaluator: Evaluator, name: str, owner: Any, *operands: Any) -> Any:
    if type(owner) in (list, dict):
        evaluator.heap.before_change(owner)
        return getattr(owner, name)(*operands)
    if (method := special_method(evaluator, owner, name)) is not None:
        return method(*operands)
    if isinstance(owner, External):
        raise changed_outside(owner)
    return NotImplemented


@protocol(len)
def _len(evaluator: Evaluator, value: Any) -> Any:
    if is_container(value) or (isinstance(value, External) and type(value.example) is set):
        return evaluator.inputs.value(evaluator.inputs.read(len, value.source), "length")
    if (method := special_method(evaluator, value, "__len__")) is not None:
        return method()
    if is_packed(value):
        return value[1]
    return len(value) if isinstance(value, list | tuple | dict | set) else NotImplemented


def _has_been_found(item: Any, is_found: Any, other: Any) -> Any:
    return is_found | bool(item == other)


@protocol(primitives.is_in)
def _is_in(evaluator: Evaluator, item: Any, container: Any) -> Any:
    call, inputs = evaluator.builder.call, evaluator.inputs
    if is_described(item):
        return call_te(bool, [item == 0], {})  # It raises `te`'s error.
    if is_container(container) and type(container.example) is dict and type(item) in (int, str):
        return inputs.guarded(inputs.read(operator.contains, container.source, item))
    if (method := special_method(evaluator, container, "__contains__")) is not None:
        return call(bool, method(item))
    if isinstance(container := contents(evaluator, container), Array):
        return call(bool, call(np.any, container == item))
    is_searched = isinstance(item, Scalar) or isinstance(container, Value | list | tuple)
    if isinstance(container, dict | str) or not is_searched:
        return item in container
    return fold(container, False, partial(trusted(_has_been_found), item))


@protocol(iter)
def _iter(evaluator: Evaluator, value: Any) -> Any:
    if isinstance(value, Cursor):
        return value
    if isinstance(value, External) and hasattr(value.example, "__next__"):
        raise Boundary("Python is running this loop")
    if (method := special_method(evaluator, value, "__iter__")) is not None:
        return evaluator.builder.call(iter, method())
    cursor = Cursor(value, items_of(contents(evaluator, value)), index(0))
    cursor.recipe = Recipe(iter, [value])
    return cursor


def _followed(function: Any, evaluator: Evaluator, *arguments: Any) -> Any:
    return trusted(function)(*arguments)


for _function in (primitives.match_class, primitives.match_keys):
    PROTOCOLS[_function] = partial(_followed, _function)

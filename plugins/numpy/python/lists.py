"""The methods of the lists that the evaluated code has made, packed or not."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ....ir import tir
from ..arrays.indexing import position, span_of
from ..arrays.maps import fill
from ..arrays.scalars import as_element, as_index, is_scalar
from ..arrays.values import Array, Scalar, size_value
from ..errors import Varies
from ..program.builder import Failure, current, index
from .generators import Generator, extended
from .growth import FEW_ITEMS, FULL, growth_of, prefers_objects
from .packed import Packed, Rows, common_form, form_of, is_packed, pack
from .paths import NeverReturns
from .protocols import contents, protocol
from .sequences import MOST_LISTED, Iterable, Range, items_of

if TYPE_CHECKING:
    from .evaluator import Evaluator

__all__ = ["extend", "get_item", "new_list", "repeated", "set_item"]

_OUT_OF_RANGE = Failure(IndexError, "list index out of range")


def _before_change(evaluator: Evaluator, items: list[Any], *, overwrites: bool = False) -> None:
    evaluator.heap.before_change(items)
    if is_packed(items) and items[0].is_fixed:
        raise Varies("a long list from outside, or a list in another that has grown, is changed")
    if overwrites and common_form(items).holds(list, np.ndarray):  # Its items are views of it.
        raise Varies("a list of arrays or of lists that changes in a loop can only grow")


def _place(items: list[Any], key: Any) -> tir.PrimExpr:
    column = items[0].columns[0].viewed([as_index(items[1])], lambda place: [place])
    column.label = "list"
    return position(column, 0, key)


@protocol(list.append)
def _append(evaluator: Evaluator, items: Any, item: Any) -> Any:
    if type(items) is not list:
        return NotImplemented
    _before_change(evaluator, items)
    if growth := growth_of(evaluator, items):
        growth.admit(items, form_of(item), is_longer=True)
        growth.append(items, item)
    elif is_packed(items):
        form = common_form(items, form_of(item))
        if form is items[0].form and items[0].spare:
            items[0].spare -= 1
            evaluator.builder.check(as_index(items[1]) < items[0].capacity, FULL)
        else:
            pack(items, form, index(1))
        items[0].write(as_index(items[1]), item)
    else:
        return items.append(item)
    items[1] = size_value(as_index(items[1]) + 1)
    return None


def _is_long(value: Any) -> bool:
    """Tell whether an iterable is better run as a loop than taken apart."""
    if isinstance(value, Array | Range | range):
        count = items_of(value).length()
        return not isinstance(count, tir.IntImm) or count.value > MOST_LISTED
    if isinstance(value, Generator | Packed):
        return True
    return isinstance(value, Iterable) and any(map(_is_long, value.held))


@protocol(list.extend)
def extend(evaluator: Evaluator, items: Any, more: Any) -> Any:
    if type(items) is not list:
        return NotImplemented
    _before_change(evaluator, items)
    more = contents(evaluator, new_list(evaluator, more) if more is items else more)
    if _is_long(more):
        extended(items, more)
    else:
        for each in list(contents(evaluator, more, strictly=True)):
            _append(evaluator, items, each)
    return None


@protocol(list, list.copy)
def new_list(evaluator: Evaluator, source: Any = ()) -> Any:
    if isinstance(sequence := contents(evaluator, source), Packed):
        copy = [*sequence.held[0]]
        pack(copy, sequence.rows.form, index(0))
        return copy
    extend(evaluator, items := list[Any](), sequence)
    return items


@protocol(list.pop)
def _pop(evaluator: Evaluator, items: Any, key: Any = -1) -> Any:
    if not is_packed(items):
        return NotImplemented
    if type(key) is not int or key != -1:
        raise Varies("only the last item of a list that changes in a loop can be popped")
    _before_change(evaluator, items, overwrites=True)
    if growth := growth_of(evaluator, items):
        growth.note_pop(items)
    length = as_index(items[1])
    evaluator.builder.check(length > 0, Failure(IndexError, "pop from empty list"))
    items[1] = size_value(length - 1)
    return items[0].read(length - 1)


@protocol(list.clear, list.count, list.index, list.insert, list.remove, list.reverse, list.sort)
def _on_objects(evaluator: Evaluator, items: Any, *others: Any, **named: Any) -> Any:
    if is_packed(items):
        raise Varies("this method cannot be compiled for a list that is long, or changes in a loop")
    return NotImplemented


def get_item(evaluator: Evaluator, items: list[Any], key: Any) -> Any:
    """Give NotImplemented for an ordinary list."""
    if not items and not isinstance(key, slice) and growth_of(evaluator, items):
        # As in `out[-1] if i else 0`. Another path may yet show that the list grows.
        evaluator.builder.check(tir.const(False), _OUT_OF_RANGE)
        raise NeverReturns
    if not is_packed(items):
        return NotImplemented
    rows = items[0]
    if not isinstance(key, slice):
        return rows.read(_place(items, key))
    start, step, length = span_of(key, as_index(items[1]))
    columns = [
        each.viewed([length, *each.extents[1:]], lambda k, *at: (start + k * step, *at))
        for each in rows.columns
    ]
    return new_list(evaluator, [Rows(rows.form, columns), size_value(length)])


def set_item(evaluator: Evaluator, items: list[Any], key: Any, item: Any) -> None:
    builder, growth = evaluator.builder, growth_of(evaluator, items)
    varies = isinstance(key, Scalar) and builder.example(as_index(key)) is None
    if not (is_packed(items) or varies):
        evaluator.heap.before_change(items)
        items[key] = item
        return
    if isinstance(key, slice):
        raise Varies("a slice of a list that changes in a loop cannot be assigned")
    _before_change(evaluator, items, overwrites=True)
    if growth:
        growth.admit(items, form_of(item), is_longer=False)
    elif (form := common_form(items, form_of(item))) is not getattr(items[0], "form", None):
        pack(items, form, index(0))
    items[0].write(_place(items, key), item)


def repeated(evaluator: Evaluator, items: list[Any], times: Any) -> Any:
    """Do `[number] * times`, unless that is better left to Python."""
    count = as_index(times)
    is_few = isinstance(count, tir.IntImm) and count.value <= FEW_ITEMS
    if len(items) != 1 or not is_scalar(items[0]) or is_few or prefers_objects(evaluator, count):
        return NotImplemented
    evaluator.has_size_branches = True  # So a failure is tried again, with objects.
    rows = Rows.allocated(form_of(items[0]), count := current().greatest(count, 0))
    element = as_element(items[0], rows.columns[0].dtype)
    fill(rows.columns[0], lambda place: element)
    return [rows, size_value(count)]

"""What a `for` can run over: something with a length, and an item for each index."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ....ir.tir import PrimExpr, op
from ..arrays.scalars import as_index
from ..arrays.values import Array, Value, size_value
from ..errors import Unsupported, Varies
from ..program.builder import current, index
from .objects import Opaque

__all__ = [
    "MOST_LISTED",
    "Cursor",
    "Items",
    "Iterable",
    "Memory",
    "Range",
    "items_of",
    "listed",
    "note_advanced",
]

MOST_LISTED = 256


class Memory(Opaque):
    """It stands in a list in the place of the items. See `packed`."""


class Items(NamedTuple):
    length: Callable[[], PrimExpr]
    """A list may grow while a loop runs over it."""
    item: Callable[[PrimExpr], Any]
    is_listed: bool = False
    """The items are Python's objects, so an index must be constant."""


class Iterable(Value):
    """An iterator, such as `zip` gives. It can be used up once."""

    def __init__(self, items: Callable[[], Items], held: Sequence[Any] = ()) -> None:
        self._items, self.held, self._scope = items, held, current().body

    def use_up(self) -> None:
        if self._scope is not current().body:
            raise Unsupported("an iterator is used twice, or far from where it was made")
        self._scope = []

    def items(self) -> Items:
        self.use_up()
        return self._items()

    def objects(self) -> Sequence[Any]:
        return _objects(self.items())

    def __iter__(self) -> Any:
        return iter(listed(self))


class Range(Iterable):
    def __init__(self, start: PrimExpr, stop: PrimExpr, step: PrimExpr) -> None:
        builder, self.held = current(), ()
        self.start, self.stop, self.step = start, stop, step
        if builder.expects(step < 0):
            self.count = builder.simplified(op.ceildiv(start - stop, -step))
        else:
            builder.require(step > 0, ValueError, "a range's step must keep its sign", is_ours=True)
            self.count = builder.simplified(op.ceildiv(stop - start, step))

    def items(self) -> Items:
        return Items(lambda: self.count, lambda place: size_value(self.start + place * self.step))


class Cursor(Value):
    """The state of a `for`."""

    def __init__(
        self, iterable: Any, items: Items, place: PrimExpr, is_rolled: bool = False
    ) -> None:
        self.iterable, self.items, self.place, self.is_rolled = iterable, items, place, is_rolled
        self.held = (iterable,)


def items_of(value: Any) -> Items:
    """The length may be negative, which stands for none."""
    if isinstance(value, range):
        value = Range(*map(as_index, (value.start, value.stop, value.step)))
    if isinstance(value, Iterable):
        return value.items()
    if isinstance(value, Array):
        if not value.ndim:
            raise TypeError("iteration over a 0-d array")
        return Items(lambda: value.extents[0], lambda place: value[size_value(place)])
    if isinstance(value, Value):
        return items_of(current().call(tuple, value))
    known = value if isinstance(value, list | tuple) else tuple(value)

    def length() -> PrimExpr:
        if known and isinstance(known[0], Memory):
            raise Varies("a list's length changes while a loop runs over it")
        return index(len(known))

    return Items(length, lambda place: known[current().constant(place)], is_listed=True)


def note_advanced(value: Any) -> None:
    """Once an iterator has given an item, the call that made it no longer makes its like."""
    if type(value) in (Iterable, Cursor):
        value.recipe = None
        for each in value.held:
            note_advanced(each)


def listed(value: Any) -> list[Any]:
    """Give all the items, of which there must be a constant number."""
    note_advanced(value)
    return list(value.objects()) if isinstance(value, Iterable) else _objects(items_of(value))


def _objects(items: Items) -> list[Any]:
    if not items.is_listed and (current().example(items.length()) or 0) > MOST_LISTED:
        raise Varies("a long sequence cannot be taken apart into Python's objects")
    return [items.item(index(place)) for place in range(current().constant(items.length()))]

"""Lists whose length or indices are known only at run time, with their items in arrays.

Such a list stays the same real `list`, so that all its aliases follow it, but holds two things:
its `Rows` and its length. The length then passes through branches and loops as any int does.
`protocols.contents` gives a `Packed` for it, which nothing can mistake for a list of two.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from ....ir.tir import PrimExpr, op
from ....ir.tir.intrinsics import select
from ..arrays.aliases import freeze
from ..arrays.elements import Dtype
from ..arrays.maps import as_array, compute, copy_of, empty, fill, store
from ..arrays.scalars import as_element, as_index, dtype_of, is_python, is_scalar, scalar
from ..arrays.values import Array, Indices, Storage, size_value
from ..arrays.views import transposed
from ..errors import Unsupported, Varies
from ..program.builder import EMPTY_LIST, current, index
from ..sources import Recipe
from .sequences import Items, Iterable, Memory

__all__ = ["Form", "Packed", "Rows", "common_form", "form_of", "is_packed", "pack", "pack_either"]

_WIDE = {np.dtype(int), np.dtype(float), np.dtype(complex)}
"""Among them, a list's array and arithmetic on its items promote alike."""


@dataclass(frozen=True, eq=False)
class Form:
    """What all the items of a list are."""

    kind: Any
    """`list`, `np.ndarray`, a class of tuples, or `np.generic` for any number."""
    parts: Sequence[Form] = ()
    """Of a tuple's items, or one for all of a list's."""
    extents: Indices = ()
    dtype: Dtype | None = None
    is_python: bool = False

    def columns(self) -> list[tuple[Dtype, Indices]]:
        """Give the dtype and the shape of each array that an item is kept in."""
        if self.dtype is not None:
            return [(self.dtype, self.extents)]
        inner = (column for part in self.parts for column in part.columns())
        return [(dtype, (*self.extents, *extents)) for dtype, extents in inner]

    def holds(self, *kinds: type) -> bool:
        return self.kind in kinds or any(each.holds(*kinds) for each in self.parts)


def _mixed() -> Varies:
    return Varies(
        "a list that changes in a loop must hold numbers, or arrays or tuples of one form"
    )


def form_of(item: Any) -> Form:
    if is_scalar(item):
        return Form(np.generic, dtype=dtype_of(item), is_python=is_python(item))
    if isinstance(item, Array):
        return Form(np.ndarray, (), item.extents, item.dtype)
    if is_packed(item):
        return Form(list, [item[0].form], [as_index(item[1])])
    if isinstance(item, tuple) and item:
        return Form(type(item), [*map(form_of, item)])
    if type(item) is list and item:
        first, *others = map(form_of, item)
        if all(_widened(first, each) is first and each.dtype == first.dtype for each in others):
            return Form(list, [first], [index(len(item))])
    raise _mixed()


def _widened(old: Form, new: Form) -> Form:
    """Give a form that holds the items of both, which is `old` if that does."""
    if (old.kind, len(old.parts), len(old.extents)) != (new.kind, len(new.parts), len(new.extents)):
        raise _mixed()
    if not all(map(current().expects, map(op.equal, old.extents, new.extents))):
        raise _mixed()
    if old.dtype is None or new.dtype is None:
        parts = [*map(_widened, old.parts, new.parts)]
        return old if parts == old.parts else replace(old, parts=parts)
    if old.dtype != new.dtype and not (old.kind is np.generic and {old.dtype, new.dtype} <= _WIDE):
        raise _mixed()
    dtype, is_own = np.result_type(old.dtype, new.dtype), old.is_python and new.is_python
    is_enough = (dtype, is_own) == (old.dtype, old.is_python)
    return old if is_enough else replace(old, dtype=dtype, is_python=is_own)


def common_form(items: list[Any], *more: Form) -> Form:
    """Give a form for a list's items and for some more."""
    own = [items[0].form] if is_packed(items) else map(form_of, items)
    if not (forms := [*own, *more]):
        raise _mixed()
    return reduce(_widened, forms)


def _row(column: Array, place: PrimExpr) -> Array:
    return column.viewed(column.extents[1:], lambda *at: (place, *at))


def _first_rows(column: Array, count: PrimExpr) -> Array:
    return column.viewed([count, *column.extents[1:]], lambda *at: at)


class Rows(Memory):
    """A list's memory: for each number or array in an item, an array with one more axis."""

    def __init__(self, form: Form, columns: Sequence[Array], *, is_fixed: bool = False) -> None:
        self.form, self.columns, self.is_fixed = form, columns, is_fixed
        self.spare = 0
        """How many more rows have been reserved."""
        self.copied: list[Storage] = []
        """Of the arrays that Python's list would share, and of which this one has copies."""

    @staticmethod
    def allocated(form: Form, capacity: PrimExpr) -> Rows:
        columns = [empty([capacity, *extents], dtype) for dtype, extents in form.columns()]
        if form.holds(np.ndarray):  # A write to an item would miss the array that was appended.
            freeze(*(each.storage for each in columns), since=current().clock())
        return Rows(form, columns)

    @property
    def capacity(self) -> PrimExpr:
        return self.columns[0].extents[0]

    def read(self, place: PrimExpr) -> Any:
        return _read(self.form, (_row(each, place) for each in self.columns))

    def write(self, place: PrimExpr, item: Any) -> None:
        self._write(self.form, (_row(each, place) for each in self.columns), item)

    def write_all(self, items: list[Any]) -> None:
        """Copy a list to the first rows."""
        if not is_packed(items):
            for place, each in enumerate(items):
                self.write(index(place), each)
            return
        for column, source in zip(self.columns, items[0].columns, strict=True):
            fill(_first_rows(column, as_index(items[1])), source.at)
        self.copied += items[0].copied

    def _write(self, form: Form, targets: Iterator[Array], item: Any) -> None:
        if form.kind is np.generic:
            store(target := next(targets), (), as_element(item, target.dtype))
        elif form.kind is np.ndarray:
            fill(next(targets), item.at)
            freeze(item.storage, since=current().clock())
            self.copied.append(item.storage)
        elif form.kind is list:
            inner = _inner_rows(form, targets)
            inner.write_all(item)
            self.copied += inner.copied
            item[:] = inner, size_value(form.extents[0])  # Its aliases cannot change it either.
        else:
            for part, each in zip(form.parts, item, strict=True):
                self._write(part, targets, each)


def _inner_rows(form: Form, columns: Iterator[Array]) -> Rows:
    return Rows(form.parts[0], [next(columns) for _ in form.columns()], is_fixed=True)


def _read(form: Form, sources: Iterator[Array]) -> Any:
    if form.kind is np.generic:
        source = next(sources)
        return scalar(source.at(), source.dtype, form.is_python)
    if form.kind is np.ndarray:
        return next(sources)
    if form.kind is list:
        return [_inner_rows(form, sources), size_value(form.extents[0])]
    return getattr(form.kind, "_make", tuple)([_read(each, sources) for each in form.parts])


def is_packed(value: Any) -> bool:
    return type(value) is list and len(value) == 2 and isinstance(value[0], Rows)


def pack(items: list[Any], form: Form, room: PrimExpr) -> None:
    """Move a list's items to new rows, with room for some more."""
    length = items[1] if is_packed(items) else len(items)
    rows = Rows.allocated(form, as_index(length) + room)
    rows.write_all(items)
    items[:] = rows, length


def pack_either(versions: Sequence[list[Any]], guards: Sequence[PrimExpr]) -> None:
    """Give the same rows to what one list holds on each of some paths, so that they can meet."""
    builder = current()
    forms = [
        e for one in versions for e in ([one[0].form] if is_packed(one) else map(form_of, one))
    ]
    form = forms[0]
    is_uniform = all(_widened(form, e) is form and _widened(e, form) is e for e in forms)
    is_fixed = any(is_packed(each) and each[0].is_fixed for each in versions)
    if not is_uniform or is_fixed or form.holds(list):
        raise Varies("a list whose length varies must hold numbers, arrays or tuples of one form")
    lengths = [each[1] if is_packed(each) else len(each) for each in versions]
    capacity = index(max((each for each in lengths if isinstance(each, int)), default=0))
    for length, guard in zip(lengths, guards, strict=True):
        if not isinstance(length, int):  # It has a value only if its path has been taken.
            capacity = builder.let(select(guard, as_index(length), capacity))
    rows = Rows.allocated(form, builder.greatest(capacity, 1))
    for items, length, guard in zip(versions, lengths, guards, strict=True):
        with builder.when(guard):
            rows.write_all(items)
        items[:] = rows, length


class Packed(Iterable):
    """A packed list as a sequence."""

    def __init__(self, items: list[Any]) -> None:
        self.held = (items,)
        self.rows: Rows = items[0]
        self._length, self.length = items[1], as_index(items[1])

    def items(self) -> Items:
        def item(place: PrimExpr) -> Any:
            rows, length = self.held[0]
            if rows is not self.rows or length is not self._length:
                raise Varies("a list's length changes while a loop runs over it")
            return rows.read(place)

        return Items(lambda: self.length, item)

    def _columns(self) -> list[Array]:
        return [copy_of(_first_rows(each, self.length)) for each in self.rows.columns]

    def as_array(self, *, has_dtype: bool = False) -> Array:
        """Do as `np.array` does. `has_dtype` means that an empty one's does not matter."""
        array = _stacked(self.rows.form, iter(self._columns()), 1)
        if array.ndim > 1 or not (has_dtype or array.dtype == float):
            builder = current()
            if builder.hands_back_lists and builder.decide(self.length > 0) is None:
                raise Unsupported(EMPTY_LIST.message)
            builder.require(self.length > 0, EMPTY_LIST.error, EMPTY_LIST.message, is_ours=True)
        return array

    def as_recipe(self) -> Recipe:
        """Give the call that makes Python's list."""
        return Recipe(_unpacked, [self.rows.form, *self._columns()])


def _stacked(form: Form, columns: Iterator[Array], axis: int) -> Array:
    """Join the columns of tuples along a new axis."""
    if form.dtype is not None:
        return next(columns)
    if form.kind is list:
        return _stacked(form.parts[0], columns, axis + 1)
    array = as_array([_stacked(each, columns, axis) for each in form.parts])
    moved = transposed(array, [*range(1, axis + 1), 0, *range(axis + 1, array.ndim)])
    return compute(moved.extents, moved.dtype, moved.at)


def _unpacked(form: Form, *columns: Any) -> list[Any]:
    """Make Python's list of the arrays that a kernel has filled."""
    if form.kind is np.generic:
        return columns[0].tolist() if form.is_python else list(columns[0])
    if form.kind is np.ndarray:
        return [each.copy() for each in columns[0]]
    if form.kind is list:
        return [_unpacked(form.parts[0], *row) for row in zip(*columns, strict=True)]
    remaining = iter(columns)
    parts = [_unpacked(e, *(next(remaining) for _ in e.columns())) for e in form.parts]
    return [*map(getattr(form.kind, "_make", tuple), zip(*parts, strict=True))]

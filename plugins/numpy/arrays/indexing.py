"""Reading and writing by NumPy's indices: integers, slices, None, `...`, arrays and masks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ....ir import tir
from ....ir.dtype import INT64
from ....ir.tir import PrimExpr, Var, op
from ....ir.tir.intrinsics import checked_index, select
from ..errors import Unsupported
from ..program.builder import current, index
from .aliases import assign, stored_array, was_written
from .elements import Element, choose, element_of, parts_of
from .maps import as_array, broadcast_extents, broadcast_to, compute, copy_of, order_of, store
from .masks import selected_of, selection_of
from .reductions import reduced
from .scalars import INT, as_element, as_index, dtype_of, is_scalar, scalar
from .values import Array, Indices

__all__ = [
    "Picks",
    "get_item",
    "in_order",
    "nonzero",
    "picks_of",
    "position",
    "set_item",
    "span_of",
]

_BOOL = np.dtype(bool)


def _from_either_end(place: PrimExpr, extent: PrimExpr) -> PrimExpr:
    return select(place < 0, place + extent, place)


def _is_outside(indices: Array, extent: PrimExpr, *at: PrimExpr) -> PrimExpr:
    given = index(indices.at(*at))
    return op.logical_or(given < -extent, given >= extent)


def _checked(place: PrimExpr, array: Array, axis: int) -> PrimExpr:
    check = checked_index(place, array.extents[axis], array.label or "array", axis)
    return check.replace(span=current().span)


def position(array: Array, axis: int, value: Any) -> PrimExpr:
    """Give an index that is in bounds, by a proof or else by a check."""
    builder, place, extent = current(), as_index(value), array.extents[axis]
    key = builder.analyzer.polynomial(place), builder.analyzer.polynomial(extent)
    if (known := builder.checked.get(key)) is not None:
        return known
    if not builder.expects(place >= 0):
        place = place + extent if builder.expects(place < 0) else _from_either_end(place, extent)
    if builder.expects(op.logical_and(place >= 0, place < extent)):
        return place
    result = builder.checked[key] = builder.let(_checked(place, array, axis), "at")
    if isinstance(result, Var):
        builder.analyzer.bind(result, tir.Range(extent))
    return result


def span_of(key: slice, extent: PrimExpr) -> tuple[PrimExpr, PrimExpr, PrimExpr]:
    """Give a slice's first index, its step and its length."""
    builder, step = current(), as_index(1 if key.step is None else key.step)
    if builder.expects(step < 0):
        return _span(key, extent, step, is_forward=False)
    if builder.expects(step > 0):
        return _span(key, extent, step, is_forward=True)
    builder.require(op.not_equal(step, 0), ValueError, "slice step cannot be zero")
    if builder.guesses(step > 0):
        return _span(key, extent, step, is_forward=True)
    forward = _span(key, extent, op.maximum(step, 1), is_forward=True)
    backward = _span(key, extent, op.minimum(step, -1), is_forward=False)
    start, length = (builder.let(select(step > 0, forward[k], backward[k])) for k in (0, 2))
    builder.analyzer.assume(op.logical_and(length >= 0, length <= extent))
    return start, step, length


def _span(
    key: slice, extent: PrimExpr, step: PrimExpr, *, is_forward: bool
) -> tuple[PrimExpr, PrimExpr, PrimExpr]:
    builder = current()
    low, high = (index(0), extent) if is_forward else (index(-1), extent - 1)

    def limited(bound: Any, default: PrimExpr) -> PrimExpr:
        if bound is None:
            return default
        if builder.expects((given := as_index(bound)) >= 0):
            return builder.least(given, high)
        if builder.expects(given < 0):
            return builder.greatest(given + extent, low)
        return select(given < 0, op.maximum(given + extent, low), op.minimum(given, high))

    start = limited(key.start, low if is_forward else high)
    stop = limited(key.stop, high if is_forward else low)
    distance = builder.greatest(builder.simplified(stop - start if is_forward else start - stop), 0)
    return start, step, op.ceildiv(distance, step if is_forward else -step)


def nonzero(mask: Array) -> list[Array]:
    selection = selection_of(mask)
    return [selection.compressed(lambda *at: at[axis], INT) for axis in range(mask.ndim)]  # noqa: B023


def _is_mask(item: Any) -> bool:
    return isinstance(item, Array) and item.dtype.kind == "b"


def _items(array: Array, key: Any) -> list[Any]:
    """Give one item for each axis and for each None. A mask becomes its indices."""
    given: list[Any] = []
    for item in key if isinstance(key, tuple) else [key]:
        if isinstance(item, list | tuple | range):
            item = as_array(item, None if len(item) else INT)
        if (is_scalar(item) or isinstance(item, Array)) and dtype_of(item).kind not in "iu":
            if dtype_of(item).kind != "b":
                raise IndexError("only integers, slices, `...`, None and arrays are valid indices")
            if not getattr(item, "ndim", 0):
                raise Unsupported("a single boolean cannot be an index here")
        given.append(item)
    used = sum(e.ndim if _is_mask(e) else e is not None and e is not ... for e in given)
    if used > array.ndim or sum(item is ... for item in given) > 1:
        raise IndexError("too many indices for array")
    items: list[Any] = []
    axis = 0
    if not any(item is ... for item in given):
        given.append(...)
    for item in given:
        more: list[Any] = [item]
        if _is_mask(item):
            _require_shape(item, array.extents[axis : axis + item.ndim])
            more = nonzero(item)
        elif item is ...:  # It stays, since it separates the arrays on its two sides.
            more += [slice(None)] * (array.ndim - used)
        items += more
        axis += sum(each is not None and each is not ... for each in more)
    return items


def _require_shape(mask: Array, extents: Indices) -> None:
    """NumPy lets an empty axis of a mask stand for any."""
    builder = current()
    for own, extent in zip(mask.extents, extents, strict=True):
        if not builder.expects(fits := op.equal(own, extent)):
            fits = op.logical_or(fits, op.equal(own, 0))
            builder.require(fits, IndexError, "a boolean index has another shape")


@dataclass
class Picks:
    """The elements that a key picks."""

    view: Array
    """What the slices and integers leave."""
    arrays: dict[int, Array]
    """The indices, broadcast, for some axes of the view."""
    first: int = 0
    """Where the indices' axes stand among those of the result."""
    is_checked: bool = False

    @property
    def extents(self) -> list[PrimExpr]:
        others = [e for axis, e in enumerate(self.view.extents) if axis not in self.arrays]
        picked = next((each.extents for each in self.arrays.values()), ())
        return [*others[: self.first], *picked, *others[self.first :]]

    @property
    def order(self) -> list[int]:
        """How NumPy lays the result out: the indices' axes are outermost, wherever they stand."""
        indices = list(self.arrays.values())
        count, kept = indices[0].ndim, [k for k in range(self.view.ndim) if k not in self.arrays]
        picked = [self.first + axis for axis in order_of(*indices) or range(count)]
        others = [kept.index(k) for k in order_of(self.view) or kept if k in kept]
        return [*picked, *(k if k < self.first else k + count for k in others)]

    def located(self, at: Indices, bind: Callable[[PrimExpr], PrimExpr]) -> list[PrimExpr]:
        """Give the view's indices for an element of the result. `bind` names a value."""
        stop = self.first + len(at) - self.view.ndim + len(self.arrays)
        others, indices = iter((*at[: self.first], *at[stop:])), []
        for axis, extent in enumerate(self.view.extents):
            if axis in self.arrays:
                given = bind(index(self.arrays[axis].at(*at[self.first : stop])))
                place = _from_either_end(given, extent)
                indices.append(bind(place if self.is_checked else _checked(place, self.view, axis)))
            else:
                indices.append(next(others))
        return indices

    def check(self) -> None:
        """Raise for the first bad index, if a pass in vectors finds that there is one."""
        builder = current()
        for axis, indices in self.arrays.items():
            extent = self.view.extents[axis]
            is_outside = partial(_is_outside, indices, extent)
            found = reduced(np.logical_or, indices.extents, range(indices.ndim), _BOOL, is_outside)
            with builder.when(builder.let(found.at())), in_order(indices.extents) as at:
                place = _from_either_end(builder.let(index(indices.at(*at))), extent)
                builder.let(_checked(place, self.view, axis))
        self.is_checked = True

    def element(self, *at: PrimExpr) -> Element:
        values: dict[Var, PrimExpr] = {}

        def bind(value: PrimExpr) -> PrimExpr:
            values[var := Var("at", INT64)] = value
            return var

        parts = parts_of(self.view.at(*self.located(at, bind)))
        for var, value in reversed(values.items()):
            parts = tuple(tir.Let(var, value, each) for each in parts)
        return element_of(parts)


def picks_of(array: Array, key: Any) -> Picks:
    items = _items(array, key)
    extents: list[PrimExpr] = []
    plan: list[tuple[PrimExpr, PrimExpr | None, int]] = []
    arrays: dict[int, Array] = {}
    picked: list[tuple[int, int]] = []
    for place, item in enumerate(items):
        axis = len(plan)
        if item is None or item is ...:
            extents += [index(1)] * (item is None)
        elif isinstance(item, slice) or (isinstance(item, Array) and item.ndim):
            if isinstance(item, Array):
                arrays[len(extents)] = item
                picked.append((place, len(extents)))
                item = slice(None)
            start, step, length = span_of(item, array.extents[axis])
            plan.append((start, step, len(extents)))
            extents.append(length)
        else:
            picked.append((place, len(extents)))
            plan.append((position(array, axis, item), None, 0))
    view = array.viewed(
        extents,
        lambda *at: [start if step is None else start + step * at[k] for start, step, k in plan],
    )
    shape = broadcast_extents(*(each.extents for each in arrays.values()))
    # Integers count among the arrays. Unless all stand together, their axes come first.
    is_together = bool(picked) and picked[-1][0] - picked[0][0] < len(picked)
    broadcast = {axis: broadcast_to(each, shape) for axis, each in arrays.items()}
    return Picks(view, broadcast, picked[0][1] if is_together else 0)


def _is_whole_mask(array: Array, key: Any) -> bool:
    if not (_is_mask(key) and key.ndim == array.ndim > 0):
        return False
    return all(map(current().expects, map(op.equal, key.extents, array.extents)))


def get_item(array: Array, key: Any) -> Any:
    if _is_whole_mask(array, key):
        return selection_of(key).pick(array)
    picks, items = picks_of(array, key), key if isinstance(key, tuple) else [key]
    if picks.arrays:
        return compute(picks.extents, array.dtype, picks.element, picks.order)
    if not picks.view.ndim and not any(item is ... for item in items):
        return scalar(picks.view.at(), array.dtype)
    is_copied = any(isinstance(item, Array) for item in items)
    return copy_of(picks.view) if is_copied else picks.view


@contextmanager
def in_order(extents: Indices) -> Iterator[list[PrimExpr]]:
    """Open loops over a box, whose iterations may depend on each other."""
    with ExitStack() as loops:
        yield [loops.enter_context(current().loop(extent)) for extent in extents]


def set_item(
    array: Array, key: Any, value: Any, update: Callable[[Element, Element], Element] | None = None
) -> None:
    """With `update`, combine each old element with its value, as `ufunc.at` does."""
    if not array.is_writable:
        raise ValueError("assignment destination is read-only")
    if not update and _is_whole_mask(array, key) and _selects(array, key, value):
        return
    picks = picks_of(array, key)
    if not picks.arrays and not update:
        assign(picks.view, value)
        return
    # The indices and the values are read before anything is written.
    for axis, each in picks.arrays.items():
        picks.arrays[axis] = copy_of(each) if each.storage is array.storage else each
    source = as_array(value, None if update or isinstance(value, Array) else array.dtype)
    source = stored_array(source, array.storage, picks.extents)
    if not array.storage.created_at:  # The caller would see the writes before a bad index.
        picks.check()
    # Of two writes to one element the later stays, and NumPy goes in the operands' memory order.
    is_picked = bool(picks.arrays) and len(picks.arrays) == picks.view.ndim
    order = (is_picked and order_of(*picks.arrays.values(), source)) or range(source.ndim)
    with in_order([picks.extents[axis] for axis in order]) as steps:
        at = [steps[order.index(axis)] for axis in range(len(steps))]
        place, element = picks.located(at, current().let), source.at(*at)
        if update:
            element = update(picks.view.at(*place), element)
        store(picks.view, place, element_of([*map(current().let, parts_of(element))]))
    was_written(array.storage)


def _selects(array: Array, mask: Array, value: Any) -> bool:
    """Try to do `array[mask] = value` as a select."""
    if is_scalar(value):
        element = as_element(value, array.dtype)
        new: Callable[..., Element] = lambda *at: element  # noqa: E731
    elif (selected := selected_of(value)) and selected.selection is selection_of(mask):
        new = lambda *at: selected.whole.at(*at, dtype=array.dtype)  # noqa: E731
    else:
        return False
    chosen = compute(
        array.extents, array.dtype, lambda *at: choose(mask.at(*at), new(*at), array.at(*at))
    )
    assign(array, chosen)
    return True

"""Sorting rows, selecting by rank, and searching what is sorted. NaN comes last."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ....ir import te, tir
from ....ir.dtype import BOOL, INT64
from ....ir.operators import sorting
from ....ir.operators.statements import loops, named, store, tasks, with_scratch
from ....ir.operators.statistical import precedes
from ....ir.tir import Buffer, PrimExpr, Stmt, op
from ....ir.tir.intrinsics import MATH_FUNCTIONS as MATH, select
from ....ir.tir.nests import with_lets
from ..program.builder import index
from .axes import flattened
from .maps import compute
from .row_sorts import BucketSort, by_network, clamped, find_extremes, in_lanes
from .scalars import INT
from .tensors import as_tensor, from_te
from .values import Array
from .views import flat_index

__all__ = ["insertion_points", "order_statistics", "sorted_along", "sorting_order"]

_LONGEST_NETWORK = 32
"""Its 191 comparators are all written out."""
_BLOCK = 512
"""Keys that are searched for together. They and their counts stay in L1."""


def _as_array(tensor: te.Tensor) -> Array:
    array: Array = from_te(tensor)
    array.tensor = None
    return array


def _few(length: PrimExpr) -> int:
    """Give the length of a row that suits a sorting network, or else 0."""
    known = int(op.constant_of(length) or 0)
    return known if known <= _LONGEST_NETWORK else 0


def sorted_along(array: Array, axis: int) -> Array:
    source = as_tensor(array)

    def body(_: list[Buffer], outputs: list[Buffer]) -> Stmt:
        def row(*others: PrimExpr) -> Stmt:
            def element(place: PrimExpr) -> PrimExpr:
                return source(*others[:axis], place, *others[axis:])

            def write(rank: PrimExpr, value: Any) -> Stmt:
                return store(outputs[0], [*others[:axis], rank, *others[axis:]], value)

            if count := _few(array.extents[axis]):
                return by_network([element(index(place)) for place in range(count)], write)
            return BucketSort(array.extents[axis], source.dtype).run(element, write)

        return tasks([*source.shape[:axis], *source.shape[axis + 1 :]], row, "sort")

    return _as_array(te.extern(source.shape, [source], body, "sort", source.dtype))


def sorting_order(array: Array, axis: int) -> Array:
    """Give the indices of a stable sort."""
    return _as_array(sorting.argsort(as_tensor(array), axis, dtype="int64"))


class _Quickselect:
    """Finds elements of a row by their ranks. Each search profits from the earlier ones."""

    def __init__(self, length: PrimExpr, dtype: Any) -> None:
        self.length = length
        self.row = tir.decl_buffer((length,), dtype, "row")
        self.is_cut = tir.decl_buffer((length + 1,), BOOL, "is_cut")
        """No element before such a place is greater than one from there on."""
        names = ("low", "high", "split")
        self.low, self.high, self.split = (tir.decl_buffer((1,), INT64, name) for name in names)
        self.scratch = [self.row, self.is_cut, self.low, self.high, self.split]

    def _partition(self, goes_first: Callable[[PrimExpr], PrimExpr]) -> Stmt:
        """Do as Lomuto does, with no branch: every element is swapped, and only some count."""
        row, split = self.row, self.split

        def swap(place: PrimExpr, value: PrimExpr, front: PrimExpr) -> Stmt:
            return tir.sequence(
                store(row, [place], row[front]),
                store(row, [front], value),
                store(split, [0], front + index(goes_first(value))),
            )

        def step(i: PrimExpr) -> Stmt:
            return named(row[i], lambda value: named(split[0], lambda to: swap(i, value, to)))

        steps = named(self.low[0], lambda low: loops([self.high[0] - low], lambda i: step(low + i)))
        return tir.sequence(store(split, [0], self.low[0]), steps)

    def _cut(self, start: Any, stop: PrimExpr) -> Stmt:
        return loops([stop - start + 1], lambda i: store(self.is_cut, [start + i], True))

    def load(self, element: Callable[[PrimExpr], PrimExpr]) -> Stmt:
        steps = [
            loops([self.length], lambda i: store(self.row, [i], element(i))),
            loops([self.length], lambda i: store(self.is_cut, [i], False)),
            store(self.is_cut, [0], True),
            store(self.is_cut, [self.length], True),
        ]
        if self.row.dtype.is_float:
            steps += store(self.low, [0], 0), store(self.high, [0], self.length)
            steps.append(self._partition(lambda value: ~MATH["isnan"](value)))
            steps.append(self._cut(self.split[0], self.length))
        return tir.sequence(*steps)

    def settle(self, rank: PrimExpr) -> Stmt:
        """Bring the element of a rank to that place of the row."""
        low, high, split = self.low[0], self.high[0], self.split[0]

        def narrow(pivot: PrimExpr) -> Stmt:
            # If nothing is less than the pivot, all that equal it are in their final places.
            ties = tir.sequence(
                self._partition(lambda value: value <= pivot),
                self._cut(low, split),
                store(self.low, [0], op.minimum(rank, split - 1)),
                store(self.split, [0], op.minimum(rank + 1, split)),
            )
            return tir.sequence(
                self._partition(lambda value: value < pivot),
                tir.IfThenElse(op.equal(split, low), ties),
                store(self.is_cut, [split], True),
                store(self.high, [0], select(rank < split, split, high)),
                store(self.low, [0], select(rank < split, low, split)),
            )

        a, b, c = (self.row[low + (high - low) * quarter // 4] for quarter in (1, 2, 3))
        median = op.maximum(op.minimum(a, b), op.minimum(op.maximum(a, b), c))
        return tir.sequence(
            store(self.low, [0], rank),
            store(self.high, [0], rank + 1),
            tir.While(~self.is_cut[low], store(self.low, [0], low - 1)),
            tir.While(~self.is_cut[high], store(self.high, [0], high + 1)),
            tir.While(high - low > 1, named(median, narrow)),
        )


def order_statistics(rows: Array, ranks: Array) -> Array:
    """Give the elements that sorting would bring to some places, which must be in bounds.

    `ranks` has the leading axes of `rows`, and then any more.
    """
    outer = rows.ndim - 1
    if count := _few(rows.extents[-1]):
        ordered = sorted_along(rows, outer)
        return compute(
            ranks.extents,
            rows.dtype,
            lambda *at: ordered.at(*at[:outer], clamped(ranks.at(*at), 0, count - 1)),
        )
    source, wanted = as_tensor(rows), as_tensor(ranks)

    def body(_: list[Buffer], outputs: list[Buffer]) -> Stmt:
        def row(*at: PrimExpr) -> Stmt:
            search = _Quickselect(rows.extents[-1], source.dtype)

            def find(*more: PrimExpr) -> Stmt:
                result = store(outputs[0], [*at, *more], search.row[wanted(*at, *more)])
                return tir.sequence(named(wanted(*at, *more), search.settle), result)

            load = search.load(lambda i: source(*at, i))
            return with_scratch(
                search.scratch, tir.sequence(load, loops(wanted.shape[outer:], find))
            )

        return tasks(source.shape[:outer], row, "select")

    return _as_array(te.extern(wanted.shape, [source, wanted], body, "select", source.dtype))


def _search(
    counts: Buffer, lanes: Any, start: Any, stop: PrimExpr, is_before: Callable[..., PrimExpr]
) -> Stmt:
    """Count the places for which `is_before(place, lane)`, given that it is `start` to `stop`.

    All lanes take each step together. So nothing branches, and their loads overlap.
    """
    width = tir.decl_buffer((1,), INT64, "width")

    def step(stride: PrimExpr) -> Stmt:
        def advance(lane: PrimExpr) -> Stmt:
            gain = stride & -index(is_before(counts[lane] + stride - 1, lane))
            return store(counts, [lane], counts[lane] + gain)

        return tir.sequence(in_lanes(lanes, advance), store(width, [0], width[0] - stride))

    body = tir.sequence(
        in_lanes(lanes, lambda lane: store(counts, [lane], start)),
        store(width, [0], stop - start),
        tir.While(width[0] > 0, named((width[0] + 1) // 2, step)),
    )
    return with_scratch([width], body)


def insertion_points(table: Array, keys: Array, *, after_equals: bool) -> Array:
    """Count the elements of a sorted vector that go before each key, which has the same dtype.

    A block of keys searches only between its least and its greatest, which for keys in order
    takes a step or two.
    """
    entries, wanted = as_tensor(table), as_tensor(flattened(keys))
    length, total, is_nan = table.count, keys.count, MATH["isnan"]
    counts = tir.decl_buffer((_BLOCK,), INT64, "counts")
    ends = tir.decl_buffer((3,), wanted.dtype, "ends")  # The least key, the greatest, and NaN.
    start, stop, after_numbers = (tir.Var(e, INT64) for e in ("start", "stop", "after_numbers"))

    def entry(place: PrimExpr) -> PrimExpr:
        return entries(clamped(place, 0, length - 1))

    def is_before_end(place: PrimExpr, lane: PrimExpr) -> PrimExpr:
        key = ends[lane]
        return ~precedes(key, entry(place)) if after_equals else precedes(entry(place), key)

    def block(output: Buffer, first: PrimExpr) -> Stmt:
        size, relation = (
            op.minimum(total - first, _BLOCK),
            op.less_equal if after_equals else op.less,
        )

        def write(i: PrimExpr) -> Stmt:
            return store(
                output, [first + i], select(is_nan(wanted(first + i)), after_numbers, counts[i])
            )

        within = tir.sequence(
            _search(counts, size, start, stop, lambda k, i: relation(entry(k), wanted(first + i))),
            in_lanes(size, write),
        )
        body = tir.sequence(
            store(ends, [2], math.nan if ends.dtype.is_float else 0),
            find_extremes(ends, size, lambda i: wanted(first + i)),
            _search(counts, 3, 0, length, is_before_end),
            with_lets({start: counts[0], stop: counts[1], after_numbers: counts[2]}, within),
        )
        return with_scratch([counts, ends], body)

    def body(_: list[Buffer], outputs: list[Buffer]) -> Stmt:
        return tasks([op.ceildiv(total, _BLOCK)], lambda k: block(outputs[0], k * _BLOCK), "search")

    found = _as_array(te.extern([total], [entries, wanted], body, "search", INT64))
    return compute(
        keys.extents, INT, lambda *at: clamped(found.at(flat_index(at, keys.extents)), 0, length)
    )

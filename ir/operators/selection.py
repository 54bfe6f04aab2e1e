"""Finding the first elements of a row in sorted order, without sorting all of it.

Each element becomes an integer key that orders as the element does. If few are wanted, the row is
dealt into groups: the `count`-th least of their minima is a bound that `count` keys meet, and few
others. Only the keys within the bound are sorted. Every step takes linear time on a long row.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from .. import tir
from ..dtype import FLOAT32, INT32, INT64, DataType
from ..tir import Buffer, ForKind, PrimExpr, Stmt, op
from ..tir.intrinsics import any_of, reinterpret, select
from .statements import loops, named, store, with_scratch

__all__ = ["select_in_order", "sort_key"]

_LANES = 16
_LONGEST_RANKED = 256
"""Up to here, comparing all pairs in vectors takes less time than the passes of a radix sort."""
_DIGIT_BITS = 8


def sort_key(value: PrimExpr, descending: bool) -> PrimExpr:
    """Give an int32 or int64 in the order of the value. NaN is greatest, and -0.0 equals 0.0."""
    dtype = INT64 if value.dtype.bits == 64 else INT32
    least, most = (tir.const(limit, dtype) for limit in dtype.limits)
    if value.dtype.is_float:
        wide = op.cast(value, FLOAT32) if value.dtype.bits < 32 else value
        size = reinterpret(dtype, wide) & most
        key = select(op.not_equal(wide, wide), most, select(wide < 0, -size, size))
    elif value.dtype.kind == "uint" and value.dtype.bits == dtype.bits:
        key = reinterpret(dtype, value) ^ least
    else:
        key = op.cast(value, dtype)
    return ~key if descending else key


def _cell(name: str, dtype: DataType = INT64) -> Buffer:
    return tir.decl_buffer((1,), dtype, name)


def _in_lanes(extent: Any, body: Callable[[PrimExpr], Stmt]) -> Stmt:
    return loops([extent], body, "lane", ForKind.VECTORIZED)


class _Sorter:
    """A stable sort of keys, each with its place. It moves them between two sides of a buffer."""

    def __init__(self, capacity: PrimExpr, dtype: DataType) -> None:
        self.capacity, self.dtype = capacity, dtype
        shape = 2, op.ceildiv(capacity, _LANES) * _LANES
        is_small = (op.constant_of(capacity) or 2**31) < 2**31
        self.keys = tir.decl_buffer(shape, dtype, "keys")
        self.places = tir.decl_buffer(shape, INT32 if is_small else INT64, "places")
        self.side = _cell("side")
        """Where the sorted keys are. The unsorted ones start on side 0."""

    def put(self, side: Any, index: Any, key: PrimExpr, place: PrimExpr) -> Stmt:
        return tir.sequence(
            store(self.keys, [side, index], key), store(self.places, [side, index], place)
        )

    def sort(self, count: PrimExpr) -> Stmt:
        """Sort the first keys of side 0."""
        if 0 < (op.constant_of(self.capacity) or 0) <= _LONGEST_RANKED:
            return self._by_ranks(count)
        is_short = count <= _LONGEST_RANKED
        if op.constant_of(count) is not None:
            return self._by_digits(count)
        return tir.IfThenElse(is_short, self._by_ranks(count), self._by_digits(count))

    def _by_ranks(self, count: PrimExpr) -> Stmt:
        """Move each key to its rank: the number of keys that go before it. Nothing branches."""
        lanes = min(_LANES, 1 << (int(op.constant_of(self.capacity) or _LANES) - 1).bit_length())
        ranks = tir.decl_buffer((lanes,), self.dtype, "ranks")

        def strip(number: PrimExpr) -> Stmt:
            start, stop = number * lanes, op.minimum((number + 1) * lanes, count)

            def tally(first: Any, end: Any, ties_first: Callable[..., Any]) -> Stmt:
                def compare(j: PrimExpr, lane: PrimExpr) -> Stmt:
                    a, b = self.keys[0, first + j], self.keys[0, start + lane]
                    goes_before = op.cast(select(ties_first(j, lane), a <= b, a < b), self.dtype)
                    return store(ranks, [lane], ranks[lane] + goes_before)

                return loops([end - first], lambda j: _in_lanes(lanes, partial(compare, j)), "j")

            def move(lane: PrimExpr) -> Stmt:
                at = 0, start + lane
                return self.put(1, ranks[lane], self.keys[at], self.places[at])

            return tir.sequence(
                _in_lanes(lanes, lambda lane: store(ranks, [lane], 0)),
                tally(0, start, lambda j, lane: True),
                tally(
                    start, stop, lambda j, lane: op.cast(j, self.dtype) < op.cast(lane, self.dtype)
                ),
                tally(stop, count, lambda j, lane: False),
                loops([stop - start], move, "lane"),
            )

        strips = loops([op.ceildiv(count, lanes)], strip, "strip")
        return tir.sequence(with_scratch([ranks], strips), store(self.side, [0], 1))

    def _by_digits(self, count: PrimExpr) -> Stmt:
        """Make a radix sort, from the lowest digit up. Skip a digit that all the keys share."""
        radix, total = 1 << _DIGIT_BITS, _cell("total")
        starts = tir.decl_buffer((radix,), self.places.dtype, "starts")

        def one_pass(number: PrimExpr, side: PrimExpr) -> Stmt:
            def digit(i: Any) -> PrimExpr:
                unsigned = self.keys[side, i] ^ tir.const(self.dtype.limits[0], self.dtype)
                return op.cast(unsigned >> op.cast(number * _DIGIT_BITS, self.dtype), INT64) % radix

            def advance(value: PrimExpr) -> Stmt:
                return store(starts, [value], starts[value] + 1)

            def accumulate(value: PrimExpr) -> Stmt:
                grow = store(total, [0], total[0] + starts[value])
                return tir.sequence(grow, store(starts, [value], total[0] - starts[value]))

            def move(i: PrimExpr) -> Stmt:
                def to(value: PrimExpr, index: PrimExpr) -> Stmt:
                    put = self.put(1 - side, index, self.keys[side, i], self.places[side, i])
                    return tir.sequence(store(starts, [value], index + 1), put)

                return named(digit(i), lambda value: named(starts[value], lambda n: to(value, n)))

            scatter = tir.sequence(
                store(total, [0], 0),
                loops([radix], accumulate, "digit"),
                loops([count], move),
                store(self.side, [0], 1 - side),
            )
            return tir.sequence(
                loops([radix], lambda value: store(starts, [value], 0), "digit"),
                loops([count], lambda i: named(digit(i), advance)),
                tir.IfThenElse(starts[digit(0)] < count, scatter),
            )

        passes = loops(
            [self.dtype.bits // _DIGIT_BITS],
            lambda number: named(self.side[0] % 2, lambda side: one_pass(number, side)),
            "round",
        )
        return tir.sequence(store(self.side, [0], 0), with_scratch([starts, total], passes))


def select_in_order(
    key: Callable[[PrimExpr], PrimExpr],
    size: PrimExpr,
    count: PrimExpr,
    write: Callable[[PrimExpr, PrimExpr], Stmt],
) -> Stmt:
    """Run `write(rank, place)` for the `count` least of `size` keys. Ties keep their order."""
    sorter = _Sorter(size, key(tir.const(0, INT64)).dtype)
    # More groups give a tighter bound. With 1.5 for each wanted key, the two sorts cost least.
    groups = (3 * count // (2 * _LANES) + 1) * _LANES
    is_selective = 2 * groups <= size
    if count is size or op.is_constant(is_selective, 0):
        fill = _in_lanes(size, lambda i: sorter.put(0, i, key(i), i))
        steps = tir.sequence(fill, sorter.sort(size))
    else:
        steps = _sorted_candidates(sorter, key, count, groups, is_selective)
    output = loops([count], lambda rank: write(rank, sorter.places[sorter.side[0], rank]), "rank")
    body = with_scratch([sorter.keys, sorter.places, sorter.side], tir.sequence(steps, output))
    return tir.IfThenElse(count > 0, body)


def _sorted_candidates(
    sorter: _Sorter,
    key: Callable[[PrimExpr], PrimExpr],
    count: PrimExpr,
    groups: PrimExpr,
    is_selective: PrimExpr,
) -> Stmt:
    """Sort the groups' minima for a bound, then the keys within it. One loop holds both sorts."""
    size, dtype, keys = sorter.capacity, sorter.dtype, sorter.keys
    row = tir.decl_buffer((keys.shape[1],), dtype, "row")
    bound, later_bound, least = (_cell(name, dtype) for name in ("bound", "later_bound", "least"))
    found = _cell("found")
    lowest, highest = (tir.const(limit, dtype) for limit in dtype.limits)

    def fold(turn: PrimExpr) -> Stmt:
        def lower(i: PrimExpr) -> Stmt:
            return store(keys, [0, i], op.minimum(keys[0, i], row[turn * groups + i]))

        return tir.IfThenElse((turn + 1) * groups <= size, _in_lanes(groups, lower))

    minima = tir.sequence(
        _in_lanes(op.minimum(groups, size), lambda i: sorter.put(0, i, highest, i)),
        loops([size // groups], fold, "turn"),
        store(found, [0], groups),
    )

    def search(strip: PrimExpr) -> Stmt:
        start = strip * _LANES

        def keep(lane: PrimExpr) -> Stmt:  # The next key overwrites one that is not counted.
            is_within = op.cast(row[start + lane] <= bound[0], INT64)
            put = sorter.put(0, found[0], row[start + lane], start + lane)
            return tir.sequence(put, store(found, [0], found[0] + is_within))

        # Once there are enough, a later key that only ties with the bound cannot be wanted.
        collect = tir.sequence(
            loops([op.minimum(size - start, _LANES)], keep, "lane"),
            tir.IfThenElse(found[0] >= count, store(bound, [0], later_bound[0])),
        )
        return tir.sequence(
            store(least, [0], highest),
            loops([_LANES], lambda i: store(least, [0], op.minimum(least[0], row[start + i]))),
            tir.IfThenElse(least[0] <= bound[0], collect),
        )

    candidates = tir.sequence(
        store(bound, [0], highest),
        tir.IfThenElse(is_selective, store(bound, [0], keys[sorter.side[0], count - 1])),
        store(
            later_bound, [0], select(is_selective, op.maximum(bound[0], lowest + 1) - 1, highest)
        ),
        store(found, [0], 0),
        loops([op.ceildiv(size, _LANES)], search, "strip"),
    )

    def phase(number: PrimExpr) -> Stmt:
        gather = tir.IfThenElse(op.equal(number, 0), minima, candidates)
        # A name keeps no symbolic limit, and without one the sort is checked, and uses no vectors.
        sort = named(op.minimum(found[0], size), lambda n: sorter.sort(op.minimum(n, size)))
        steps = tir.sequence(gather, sort)
        return tir.IfThenElse(any_of(is_selective, number > 0), steps)

    body = tir.sequence(
        _in_lanes(_LANES, lambda i: store(row, [row.shape[0] - _LANES + i], highest)),
        _in_lanes(size, lambda i: store(row, [i], key(i))),
        loops([2], phase, "phase"),
    )
    return with_scratch([row, found, bound, later_bound, least], body)

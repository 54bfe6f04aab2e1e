"""Sorting the values of a row, with no branch that depends on a comparison.

A short row takes a sorting network. A long one is dealt into buckets of equal width, and so is each
bucket that is still large. Then every element is near its place, and comparing it with its
neighbours, in vectors, tells how far to move it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

from ....ir import tir
from ....ir.dtype import FLOAT64, INT32, INT64, DataType
from ....ir.operators.selection import sort_key
from ....ir.operators.statements import loops, named, store, with_scratch
from ....ir.tir import Buffer, ForKind, PrimExpr, Stmt, op
from ....ir.tir.intrinsics import MATH_FUNCTIONS as MATH, reinterpret, select
from ....ir.tir.nests import with_lets
from ..program.builder import index

__all__ = ["BucketSort", "by_network", "clamped", "find_extremes", "in_lanes"]

_LANES = 16
_REACH = 7
"""Neighbours on each side. With a bucket for each element, few buckets are larger."""
_MOST_BUCKETS = 2048
"""Their counters stay in L1, and the cache lines that they write to in L2."""
_LEVELS_BY_VALUE = 3
"""Deeper buckets divide the bits of floats instead. That bounds the depth, however skewed a row."""


def in_lanes(extent: Any, body: Callable[[PrimExpr], Stmt]) -> Stmt:
    return loops([extent], body, "lane", ForKind.VECTORIZED)


def clamped(value: PrimExpr, low: Any, high: Any) -> PrimExpr:
    """Restate limits that hold already. A check of bounds would keep a loop from vectors."""
    return op.minimum(op.maximum(value, low), high)


def _limits(dtype: DataType) -> list[PrimExpr]:
    return [
        tir.const(e, dtype) for e in ((-math.inf, math.inf) if dtype.is_float else dtype.limits)
    ]


def find_extremes(ends: Buffer, size: PrimExpr, element: Callable[[PrimExpr], PrimExpr]) -> Stmt:
    """Store the least and the greatest of some elements, apart from NaN, in `ends[:2]`."""
    lows, highs = (tir.decl_buffer((_LANES,), ends.dtype, name) for name in ("lows", "highs"))
    lowest, highest = _limits(ends.dtype)

    def widen(lane: Any, low: PrimExpr, high: PrimExpr | None = None) -> Stmt:
        high = low if high is None else high
        return tir.sequence(
            store(lows, [lane], select(low < lows[lane], low, lows[lane])),
            store(highs, [lane], select(high > highs[lane], high, highs[lane])),
        )

    def strip(number: PrimExpr) -> Stmt:
        return in_lanes(_LANES, lambda lane: widen(lane, element(number * _LANES + lane)))

    body = tir.sequence(
        in_lanes(_LANES, lambda lane: store(lows, [lane], highest)),
        in_lanes(_LANES, lambda lane: store(highs, [lane], lowest)),
        loops([size // _LANES], strip, "strip"),
        loops([_LANES - 1], lambda lane: widen(0, lows[lane + 1], highs[lane + 1])),
        loops([size % _LANES], lambda i: widen(0, element(size - 1 - i))),
        store(ends, [0], lows[0]),
        store(ends, [1], highs[0]),
    )
    return with_scratch([lows, highs], body)


def _comparators(length: int) -> Iterator[tuple[int, int]]:
    """Yield the pairs of Batcher's odd-even merge sort."""
    for run in (1 << power for power in range((length - 1).bit_length())):
        for gap in (run >> power for power in range(run.bit_length())):
            for start in range(gap % run, length - gap, 2 * gap):
                for low in range(start, min(start + gap, length - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        yield low, low + gap


def by_network(elements: Sequence[PrimExpr], write: Callable[[PrimExpr, Any], Stmt]) -> Stmt:
    """Sort a few elements in registers. Meanwhile an infinity stands for each NaN."""
    lets: dict[tir.Var, PrimExpr] = {}

    def let(value: PrimExpr) -> PrimExpr:
        lets[var := tir.Var("value", value.dtype)] = value
        return var

    values = [let(each) for each in elements]
    if is_float := values[0].dtype.is_float:
        numbers = let(reduce(op.add, (index(~MATH["isnan"](each)) for each in values)))
        values = [let(select(each < math.inf, each, math.inf)) for each in values]
    for low, high in _comparators(len(values)):
        a, b = values[low], values[high]
        values[low], values[high] = let(select(b < a, b, a)), let(select(a > b, a, b))
    if is_float:
        values = [select(numbers > rank, each, math.nan) for rank, each in enumerate(values)]
    return with_lets(lets, tir.sequence(*(write(index(k), each) for k, each in enumerate(values))))


class BucketSort:
    def __init__(self, length: PrimExpr, dtype: DataType) -> None:
        self.length, self.dtype = length, dtype
        self.row = tir.decl_buffer((length + 2 * _REACH,), dtype, "row")
        self.spare = tir.decl_buffer((length,), dtype, "spare")
        self.numbers = tir.decl_buffer((length,), "int16", "numbers")
        """Each element's bucket, and at last its distance from its place."""
        self.ends = tir.decl_buffer((op.minimum(length, _MOST_BUCKETS),), INT64, "ends")
        self.pending = tir.decl_buffer((length // (_REACH + 2) + 1, 3), INT64, "pending")
        """A stack of the segments still to deal: start, size and level. They do not overlap."""
        names = ("height", "count", "total")
        self.height, self.count, self.total = (tir.decl_buffer((1,), INT64, e) for e in names)
        self.extremes = tir.decl_buffer((2,), dtype, "extremes")

    def run(
        self, element: Callable[[PrimExpr], PrimExpr], write: Callable[[PrimExpr, Any], Stmt]
    ) -> Stmt:
        """Run `write(rank, value)` for each element. NaN comes last."""
        row, count = self.row, self.count[0]
        lowest, highest = _limits(self.dtype)

        def tally(i: PrimExpr) -> Stmt:
            return store(self.count, [0], count + index(~MATH["isnan"](row[_REACH + i])))

        def keep(i: PrimExpr) -> Stmt:  # The next element overwrites a NaN.
            return tir.sequence(store(row, [_REACH + count], row[_REACH + i]), tally(i))

        without_nan = tir.sequence(store(self.count, [0], 0), loops([self.length], keep))

        def finish(size: PrimExpr) -> Stmt:
            steps = [
                loops([_REACH], lambda i: store(row, [i], lowest)),
                loops(
                    [_REACH],
                    lambda i: store(row, [_REACH + size + i], highest),
                ),
                in_lanes(size, lambda i: store(self.numbers, [i], self._distance(_REACH + i))),
                loops([size], lambda i: write(i + index(self.numbers[i]), row[_REACH + i])),
            ]
            if self.dtype.is_float:
                steps.append(loops([self.length - size], lambda i: write(size + i, math.nan)))
            return tir.sequence(*steps)

        body = tir.sequence(
            store(self.count, [0], 0),
            in_lanes(self.length, lambda i: store(row, [_REACH + i], element(i))),
            loops([self.length], tally),
            tir.IfThenElse(count < self.length, without_nan),
            store(self.height, [0], 0),
            self._push(index(_REACH), count, index(0)),
            tir.While(self.height[0] > 0, self._pop()),
            named(clamped(count, 0, self.length), finish),
        )
        cells = [self.height, self.count, self.total, self.extremes]
        return with_scratch([row, self.spare, self.numbers, self.ends, self.pending, *cells], body)

    def _distance(self, place: PrimExpr) -> PrimExpr:
        """Count the later elements that are less, minus the earlier ones that are greater."""
        row, lanes = self.row, INT64 if self.dtype.bits == 64 else INT32
        distance: PrimExpr = tir.const(0, lanes)
        for step in range(1, _REACH + 1):
            distance += op.cast(row[place + step] < row[place], lanes)
            distance -= op.cast(row[place - step] > row[place], lanes)
        return distance

    def _push(self, start: PrimExpr, size: PrimExpr, level: PrimExpr) -> Stmt:
        top = self.height[0]
        fields = (store(self.pending, [top, k], e) for k, e in enumerate((start, size, level)))
        return tir.IfThenElse(
            size > _REACH + 1, tir.sequence(*fields, store(self.height, [0], top + 1))
        )

    def _pop(self) -> Stmt:
        first, count, level = fields = [tir.Var(e, INT64) for e in ("start", "size", "level")]
        start = op.maximum(first, _REACH)
        size = op.minimum(count, self.length + _REACH - start)
        body = tir.sequence(
            find_extremes(self.extremes, size, lambda i: self.row[start + i]),
            tir.IfThenElse(self.extremes[0] < self.extremes[1], self._deal(start, size, level)),
        )
        values = {var: self.pending[self.height[0], k] for k, var in enumerate(fields)}
        return tir.sequence(store(self.height, [0], self.height[0] - 1), with_lets(values, body))

    def _number(self, start: PrimExpr, size: PrimExpr, buckets: PrimExpr, level: PrimExpr) -> Stmt:
        """Find each element's bucket. Rounding keeps the order, and parts the two extremes."""

        def by_bits(value: PrimExpr, least: PrimExpr) -> PrimExpr:
            wide = (reinterpret("uint64", index(sort_key(each, False))) for each in (value, least))
            return op.cast(op.subtract(*wide), FLOAT64)

        def by_value(value: PrimExpr, least: PrimExpr) -> PrimExpr:
            return op.cast(value, FLOAT64) - op.cast(least, FLOAT64)

        def numbered(offset: Callable[[PrimExpr, PrimExpr], PrimExpr]) -> Stmt:
            least, scale = tir.Var("least", self.dtype), tir.Var("scale", FLOAT64)
            span = offset(self.extremes[1], self.extremes[0])

            def number(i: PrimExpr) -> Stmt:
                bucket = op.cast(offset(self.row[start + i], least) * scale, INT32)
                return store(self.numbers, [i], bucket)

            values = {least: self.extremes[0], scale: (op.cast(buckets, FLOAT64) - 0.5) / span}
            return with_lets(values, in_lanes(size, number))

        if not self.dtype.is_float:
            return numbered(by_bits)
        span = by_value(self.extremes[1], self.extremes[0])
        is_tame = (level < _LEVELS_BY_VALUE) & (span > 1e-300) & (span < 1e300)
        return tir.IfThenElse(is_tame, numbered(by_value), numbered(by_bits))

    def _deal(self, start: PrimExpr, size: PrimExpr, level: PrimExpr) -> Stmt:
        ends, total, buckets = self.ends, self.total[0], op.minimum(size, _MOST_BUCKETS)

        def advance(bucket: PrimExpr) -> Stmt:
            return store(ends, [bucket], ends[bucket] + 1)

        def open_bucket(bucket: PrimExpr, count: PrimExpr) -> Stmt:
            return tir.sequence(
                self._push(start + total, count, level + 1),
                store(ends, [bucket], total),
                store(self.total, [0], total + count),
            )

        def move(i: PrimExpr, bucket: PrimExpr) -> Stmt:
            return tir.sequence(
                store(self.spare, [ends[bucket]], self.row[start + i]), advance(bucket)
            )

        return tir.sequence(
            self._number(start, size, buckets, level),
            in_lanes(buckets, lambda bucket: store(ends, [bucket], 0)),
            loops([size], lambda i: named(index(self.numbers[i]), advance)),
            store(self.total, [0], 0),
            loops([buckets], lambda bucket: named(ends[bucket], partial(open_bucket, bucket))),
            loops([size], lambda i: named(index(self.numbers[i]), partial(move, i))),
            in_lanes(size, lambda i: store(self.row, [start + i], self.spare[i])),
        )

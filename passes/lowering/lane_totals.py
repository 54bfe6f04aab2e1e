"""Spreading a reduction's loop over the lanes of its accumulators, for `PromoteAccumulators`.

for k in range(n):          for each strip of `lanes` terms:    totals += terms
    total += A[k]    ->     for each whole register left:       totals[:native] += terms
                            under a mask, for the rest:         totals[:native] += terms
                            total += the totals, folded in halves
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from ...ir import tir
from ...ir.dtype import INT64, DataType
from ...ir.target import Target
from ...ir.tir import Buffer, BufferStore, For, ForKind, PrimExpr, Stmt, Var, op
from ...ir.tir.intrinsics import MATH_FUNCTIONS, all_of, reinterpret, select
from ...ir.tir.nests import guarded, loop_over, nested
from .loops import loop_stop
from .storage import with_allocation

__all__ = ["IDENTITIES", "LaneTotals", "folded", "local_buffer", "ramp_from", "within"]

IDENTITIES: dict[type, Callable[[DataType], float]] = {
    tir.Add: lambda dtype: -0.0 if dtype.is_float else 0,
    tir.Mul: lambda dtype: 1,
    tir.Max: lambda dtype: -math.inf if dtype.is_float else dtype.limits[0],
    tir.Min: lambda dtype: math.inf if dtype.is_float else dtype.limits[1],
}
"""Of the operators that may be regrouped."""


def within(loops: Sequence[For], guards: Sequence[PrimExpr], body: Stmt) -> Stmt:
    return tir.with_fresh_definitions(nested(loops, guarded(all_of(*guards), body)))


def local_buffer(name: str, size: int, dtype: DataType | str) -> Buffer:
    return tir.decl_buffer([tir.const(size, INT64)], dtype, name, scope="local")


def ramp_from(start: PrimExpr | int, lanes: int) -> tuple[PrimExpr]:
    return (tir.Ramp(op.cast(start, INT64), tir.const(1, INT64), lanes),)


def _pieces(vector: PrimExpr, lanes: int) -> list[PrimExpr]:
    starts = range(0, vector.dtype.lanes, lanes)
    return [tir.Shuffle((vector,), tir.as_exprs(range(s, s + lanes))) for s in starts]


def folded(vector: PrimExpr, lanes: int, combine: Any, use: Callable[[PrimExpr], Stmt]) -> Stmt:
    """Combine the halves of a vector until it has so many lanes, and use that."""
    if vector.dtype.lanes == lanes:
        return use(vector)
    parts = Var("parts", vector.dtype)
    halves = _pieces(parts, vector.dtype.lanes // 2)
    return tir.LetStmt(parts, vector, folded(combine(*halves), lanes, combine, use))


class LaneTotals:
    """The loops of `total = combine(total, term)`, for each cell of a tile of totals."""

    def __init__(
        self,
        update: BufferStore,
        term: PrimExpr,
        rolled: Sequence[For],
        guards: Sequence[PrimExpr],
        tile: Sequence[For],
        lanes: int,
    ) -> None:
        """`rolled` are the reduced loops, and `guards` theirs. The last goes across the lanes."""
        *self.outer, self.loop = rolled
        self.term, self.tile, self.lanes = term, tile, lanes
        self.step: Any = type(update.value)
        self.combine: Any = tir.Add if self.step is tir.Sub else self.step
        self.dtype = dtype = update.buffer.dtype
        self.identity = tir.const(IDENTITIES[self.combine](dtype), dtype)
        self.extent, self.guards = self.loop.extent, list[PrimExpr]()
        for guard in guards:
            is_own = tir.uses_any(guard, {self.loop.loop_var})
            if is_own and (stop := loop_stop(self.loop.loop_var, guard)) is not None:
                self.extent = op.minimum(self.extent, op.maximum(stop - self.loop.min, 0))
            else:
                self.guards.append(guard)
        itemsize = max(
            dtype.itemsize, 4 * dtype.is_float
        )  # Half precision is float32 in registers.
        self.native = min(Target.of(None).machine.vector_bytes // itemsize, lanes)
        is_extreme = self.combine in (tir.Max, tir.Min) and dtype.is_float and dtype.bits >= 32
        self.tests_nan_apart = is_extreme and self.native < lanes and not self.guards
        self.width = self.native if self.tests_nan_apart else lanes
        self.cell, cells = tir.const(0, INT64), 1
        for loop in tile:
            self.cell = self.cell * loop.extent + loop.loop_var - loop.min
            cells *= int(op.constant_of(loop.extent) or 0)
        self.place = self.cell * self.width
        self.totals = local_buffer(f"{update.buffer.name}_total", cells * self.width, dtype)

    def written(self, finish: Callable[[PrimExpr], Stmt], kept: Sequence[PrimExpr]) -> Stmt:
        """Give the loops, and then `finish` each total for which the guards in `kept` hold."""
        lanes, native, extent, totals = self.lanes, self.native, self.extent, self.totals
        strips = extent // lanes
        steps = [self.each(strips, self._strip)]
        if native < lanes:
            done = strips * lanes
            left = extent % lanes // native
            steps.append(self.each(left, lambda k: self._terms(done + k * native, native)))
        steps.append(self._terms(extent // native * native, native, extent % native))
        start = self.lanewise(self.width, lambda e: self._store(totals, e, self.identity))
        parts = totals[ramp_from(self.place, self.width)]
        body = tir.sequence(
            within(self.tile, [], start),
            within(self.outer, [], tir.sequence(*steps)),
            within(self.tile, kept, folded(parts, 1, self.combine, finish)),
        )
        return with_allocation(totals, body)

    def each(self, count: PrimExpr, body: Callable[[PrimExpr], Stmt]) -> Stmt:
        strip = Var(f"{self.loop.loop_var.name}_strip", INT64)
        return loop_over(strip, count, body=body(strip))

    def lanewise(self, lanes: int, body: Callable[[PrimExpr], Stmt]) -> Stmt:
        lane = Var(f"{self.loop.loop_var.name}_lane", INT64)
        return loop_over(lane, lanes, ForKind.VECTORIZED, body(lane))

    def _store(self, buffer: Buffer, lane: PrimExpr, value: Any) -> Stmt:
        return BufferStore(buffer, op.cast(value, buffer.dtype), (self.place + lane,))

    def at(self, node: Any, number: PrimExpr) -> Any:
        return tir.substitute(node, {self.loop.loop_var: self.loop.min + number})

    def _terms(self, first: PrimExpr, lanes: int, count: PrimExpr | None = None) -> Stmt:
        """Combine a vector of terms, or only its first few, with the totals."""

        def step(lane: PrimExpr) -> Stmt:
            total = self.step(self.totals[self.place + lane], self.at(self.term, first + lane))
            tests = [self.at(each, first + lane) for each in self.guards]
            tests += [] if count is None else [lane < count]
            return guarded(all_of(*tests), self._store(self.totals, lane, total))

        return within(self.tile, [], self.lanewise(lanes, step))

    def _strip(self, strip: PrimExpr) -> Stmt:
        if not self.tests_nan_apart:
            return self._terms(strip * self.lanes, self.lanes)
        terms = local_buffer("terms", self.lanes, self.dtype)

        def fill(lane: PrimExpr) -> Stmt:
            return BufferStore(terms, self.at(self.term, strip * self.lanes + lane), (lane,))

        steps = self.lanewise(self.lanes, fill), self._extreme(terms[ramp_from(0, self.lanes)])
        return within(self.tile, [], with_allocation(terms, tir.sequence(*steps)))

    def _extreme(self, terms: PrimExpr) -> Stmt:
        """Take a strip's extreme and test it for NaN apart, in two instructions for each register.

        `max` takes three. Here one comparison tests two registers, and a NaN in a total stays.
        """
        own, native = ramp_from(self.place, self.native), self.native
        beats = op.greater if self.combine is tir.Max else op.less
        # The NaN that has every bit set makes the choice a bitwise or.
        bits = tir.const(-1, f"int{self.dtype.bits}")
        nan = tir.Broadcast(reinterpret(self.dtype, bits), native)

        def better(a: PrimExpr, b: PrimExpr) -> PrimExpr:
            return select(beats(a, b), a, b)

        # LLVM would pack and unpack truth values that are wider than a register.
        tests = [MATH_FUNCTIONS["isnan"](each) for each in _pieces(terms, native)]
        has_nan = reduce(op.logical_or, map(op.logical_or, tests[::2], tests[1::2]))

        def keep(best: PrimExpr) -> Stmt:
            total = select(has_nan, nan, better(best, self.totals[own]))
            return BufferStore(self.totals, total, own)

        return folded(terms, native, better, keep)

"""Spreading a reduction's loop over the lanes of its accumulators, for `PromoteAccumulators`.

for k in range(n):          for each strip of `lanes` terms:    totals += terms
    total += A[k]    ->     for each whole register left:       totals[:native] += terms
                            under a mask, for the rest:         totals[:native] += terms
                            total += the totals, folded in halves
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from ...ir import tir
from ...ir.arith import Analyzer
from ...ir.base import structural_equal
from ...ir.dtype import INT64, DataType
from ...ir.target import Target
from ...ir.tir import Buffer, BufferStore, For, ForKind, PrimExpr, Stmt, Var, op
from ...ir.tir.intrinsics import MATH_FUNCTIONS, all_of, if_then_else, reinterpret, select
from ...ir.tir.nests import guarded, loop_over, nested
from ...ir.traversal import find
from .loops import loop_stop
from .storage import with_allocation

__all__ = ["IDENTITIES", "LaneTotals", "folded", "within"]

IDENTITIES: dict[type, Callable[[DataType], float]] = {
    tir.Add: lambda dtype: -0.0 if dtype.is_float else 0,
    tir.Mul: lambda dtype: 1,
    tir.Max: lambda dtype: -math.inf if dtype.is_float else dtype.limits[0],
    tir.Min: lambda dtype: math.inf if dtype.is_float else dtype.limits[1],
}
"""Of the operators that may be regrouped."""

_SHORTEST_SEARCH = 4
"""In strips. A search of fewer would save less than the mispredicted branch that ends it."""
_SEARCHED_REGISTERS = 4
"""Between two branches of a search."""


def within(loops: Sequence[For], guards: Sequence[PrimExpr], body: Stmt) -> Stmt:
    return tir.with_fresh_definitions(nested(loops, guarded(all_of(*guards), body)))


def _local(name: str, size: int, dtype: DataType | str) -> Buffer:
    return tir.decl_buffer([tir.const(size, INT64)], dtype, name, scope="local")


def _ramp(start: PrimExpr | int, lanes: int) -> tuple[PrimExpr]:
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
        self.totals = _local(f"{update.buffer.name}_total", cells * self.width, dtype)

    def written(
        self, finish: Callable[[PrimExpr], Stmt], kept: Sequence[PrimExpr], analyzer: Analyzer
    ) -> Stmt:
        """Give the loops, and then `finish` each total for which the guards in `kept` hold."""
        lanes, native, extent, totals = self.lanes, self.native, self.extent, self.totals
        strips = extent // lanes
        steps = [self._searched(strips, analyzer) or self._each(strips, self._strip)]
        if native < lanes:
            done = strips * lanes
            left = extent % lanes // native
            steps.append(self._each(left, lambda k: self._terms(done + k * native, native)))
        steps.append(self._terms(extent // native * native, native, extent % native))
        start = self._lanewise(self.width, lambda e: self._store(totals, e, self.identity))
        parts = totals[_ramp(self.place, self.width)]
        body = tir.sequence(
            within(self.tile, [], start),
            within(self.outer, [], tir.sequence(*steps)),
            within(self.tile, kept, folded(parts, 1, self.combine, finish)),
        )
        return with_allocation(totals, body)

    def _each(self, count: PrimExpr, body: Callable[[PrimExpr], Stmt]) -> Stmt:
        strip = Var(f"{self.loop.loop_var.name}_strip", INT64)
        return loop_over(strip, count, body=body(strip))

    def _lanewise(self, lanes: int, body: Callable[[PrimExpr], Stmt]) -> Stmt:
        lane = Var(f"{self.loop.loop_var.name}_lane", INT64)
        return loop_over(lane, lanes, ForKind.VECTORIZED, body(lane))

    def _store(self, buffer: Buffer, lane: PrimExpr, value: Any) -> Stmt:
        return BufferStore(buffer, op.cast(value, buffer.dtype), (self.place + lane,))

    def _at(self, node: Any, number: PrimExpr) -> Any:
        return tir.substitute(node, {self.loop.loop_var: self.loop.min + number})

    def _terms(self, first: PrimExpr, lanes: int, count: PrimExpr | None = None) -> Stmt:
        """Combine a vector of terms, or only its first few, with the totals."""

        def step(lane: PrimExpr) -> Stmt:
            total = self.step(self.totals[self.place + lane], self._at(self.term, first + lane))
            tests = [self._at(each, first + lane) for each in self.guards]
            tests += [] if count is None else [lane < count]
            return guarded(all_of(*tests), self._store(self.totals, lane, total))

        return within(self.tile, [], self._lanewise(lanes, step))

    def _strip(self, strip: PrimExpr) -> Stmt:
        if not self.tests_nan_apart:
            return self._terms(strip * self.lanes, self.lanes)
        terms = _local("terms", self.lanes, self.dtype)

        def fill(lane: PrimExpr) -> Stmt:
            return BufferStore(terms, self._at(self.term, strip * self.lanes + lane), (lane,))

        steps = self._lanewise(self.lanes, fill), self._extreme(terms[_ramp(0, self.lanes)])
        return within(self.tile, [], with_allocation(terms, tir.sequence(*steps)))

    def _extreme(self, terms: PrimExpr) -> Stmt:
        """Take a strip's extreme and test it for NaN apart, in two instructions for each register.

        `max` takes three. Here one comparison tests two registers, and a NaN in a total stays.
        """
        own, native = _ramp(self.place, self.native), self.native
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

    def _match(self, term: PrimExpr, analyzer: Analyzer) -> PrimExpr | None:
        """Give the test, if a term is the loop's own position where that holds, or else none."""
        match term:
            case tir.Call(intrinsic="if_then_else", args=(choice, *ways)):
                tests = [self._match(each, analyzer) for each in ways]
                is_fixed = not tir.uses_any(choice, {self.loop.loop_var})
                if is_fixed and all(each is not None for each in tests):
                    return if_then_else(choice, *tests)
            case tir.Select(test, place, other) if structural_equal(other, self.identity):
                if not tir.reads_memory(place) and analyzer.is_exact(place):
                    offset = analyzer.polynomial(place) - analyzer.polynomial(self.loop.loop_var)
                    return None if self.loop.loop_var in offset.variables else test
        return None

    def _searched(self, strips: PrimExpr, analyzer: Analyzer) -> Stmt | None:
        """Go straight to the first strip with a match, if the total is the first match's place."""
        count = op.constant_of(strips)
        is_search = self.combine is tir.Min and self.dtype.is_integer and not self.guards
        if not is_search or self.tile or (count is not None and count < _SHORTEST_SEARCH):
            return None
        with analyzer.scope():
            for loop in (*self.outer, self.loop):
                analyzer.enter(loop)
            if (test := self._match(self.term, analyzer)) is None:
                return None
        # Flags that are as wide as what is compared need no packing.
        size = max((each.dtype.itemsize for each in find(test, tir.BufferLoad)), default=1)
        register = Target.of(None).machine.vector_bytes // size
        flags = _local("flags", register, f"int{8 * size}")
        together = max(_SEARCHED_REGISTERS * register // self.lanes, 1)
        state, group, first = _local("search", 2, INT64), Var("group", INT64), Var("first", INT64)

        def put(at: int, value: Any) -> Stmt:
            return BufferStore(state, op.cast(value, INT64), (tir.const(at, INT64),))

        # The count does not wait for the test, so the CPU can look at several groups at once.
        places = range(0, together * self.lanes, register)
        starts = [group * (together * self.lanes) + each for each in places]
        look = tir.sequence(self._any(test, starts, flags, partial(put, 1)), put(0, group + 1))
        is_left = (state[0] < strips // together) & op.equal(state[1], 0)
        rest = self._each(op.minimum(together, strips - first), lambda k: self._strip(first + k))
        steps = tir.sequence(
            put(0, 0),
            put(1, 0),
            tir.While(is_left, tir.LetStmt(group, state[0], look)),
            tir.LetStmt(first, (state[0] - state[1]) * together, rest),
        )
        return with_allocation(state, with_allocation(flags, steps))

    def _any(
        self, test: PrimExpr, starts: list[PrimExpr], flags: Buffer, use: Callable[[PrimExpr], Stmt]
    ) -> Stmt:
        """Use whether a test holds in any lane of the registers that start at some places."""
        match test:
            case tir.Call(intrinsic="if_then_else", args=(choice, *ways)):
                if not tir.uses_any(choice, {self.loop.loop_var}):
                    return tir.IfThenElse(choice, *(self._any(e, starts, flags, use) for e in ways))

        def flag(lane: PrimExpr) -> Stmt:
            tests = (op.cast(self._at(test, start + lane), flags.dtype) for start in starts)
            return BufferStore(flags, reduce(op.bitwise_or, tests), (lane,))

        lanes = int(op.constant_of(flags.shape[0]) or 0)
        is_found = folded(op.not_equal(flags[_ramp(0, lanes)], 0), 1, op.logical_or, use)
        return tir.with_fresh_definitions(tir.sequence(self._lanewise(lanes, flag), is_found))

"""Finding the first place at which a test holds, for `PromoteAccumulators`.

    for k in range(n):                              skip the groups of registers with no match
        total = min(total, k if test(k) else MOST)  for each register of one group, last to first:
                                           ->           offsets = where(test, its offsets, offsets)
                                                    total = min(total, start + min(offsets))

The offsets are small, so they can be as narrow as what is compared, whatever the total's dtype.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from ...ir import tir
from ...ir.arith import Analyzer
from ...ir.base import structural_equal
from ...ir.dtype import INT32, INT64
from ...ir.target import Target
from ...ir.tir import BufferStore, PrimExpr, Stmt, Var, op
from ...ir.tir.intrinsics import if_then_else, select
from ...ir.tir.nests import guarded
from ...ir.traversal import find
from .lane_totals import LaneTotals, folded, local_buffer, ramp_from, within
from .storage import with_allocation

__all__ = ["as_search"]

_GROUP = 4
"""The registers between two branches of a search."""
_FEWEST_GROUPS = 4
"""Skipping among fewer would save less than the mispredicted branch that ends it."""
_NONE = 2**15 - 1
"""An offset that stands for no match. It exceeds the others, and fits int16."""


def as_search(
    totals: LaneTotals, finish: Callable[[PrimExpr], Stmt], analyzer: Analyzer
) -> Stmt | None:
    """Give the loops that `finish` a total, if that is the place of the first match."""
    if totals.combine is not tir.Min or not totals.dtype.is_integer or totals.guards or totals.tile:
        return None
    with analyzer.scope():
        for loop in (*totals.outer, totals.loop):
            analyzer.enter(loop)
        found = _match(totals, totals.term, analyzer)
    return None if found is None else _Search(totals, *found).written(finish)


def _match(
    totals: LaneTotals, term: PrimExpr, analyzer: Analyzer
) -> tuple[PrimExpr, PrimExpr] | None:
    """Give the test and the place, if a term is the loop's own position where that holds."""
    var = totals.loop.loop_var
    match term:
        case tir.Call(intrinsic="if_then_else", args=(choice, *ways)):
            first, second = (_match(totals, each, analyzer) for each in ways)
            if first and second and not tir.uses_any(choice, {var}):
                if structural_equal(first[1], second[1]):
                    return if_then_else(choice, first[0], second[0]), first[1]
        case tir.Select(test, place, other) if structural_equal(other, totals.identity):
            if not tir.reads_memory(place) and analyzer.is_exact(place):
                offset = analyzer.polynomial(place) - analyzer.polynomial(var)
                return None if var in offset.variables else (test, place)
    return None


def _put(buffer: tir.Buffer, at: Any, value: Any) -> Stmt:
    return BufferStore(buffer, op.cast(value, buffer.dtype), (op.cast(at, INT64),))


class _Search:
    def __init__(self, totals: LaneTotals, test: PrimExpr, place: PrimExpr) -> None:
        self.totals, self.test, self.place = totals, test, place
        self.size = max((each.dtype.itemsize for each in find(test, tir.BufferLoad)), default=4)
        self.lanes = Target.of(None).machine.vector_bytes // self.size
        self.group = _GROUP * self.lanes
        self.least = local_buffer(totals.totals.name, 1, totals.dtype)

    def written(self, finish: Callable[[PrimExpr], Stmt]) -> Stmt:
        totals, least = self.totals, self.least
        rows = within(totals.outer, [], self._row())
        return with_allocation(
            least, tir.sequence(_put(least, 0, totals.identity), rows, finish(least[0]))
        )

    def _row(self) -> Stmt:
        extent, size = op.cast(self.totals.extent, INT64), self.group
        is_long = extent >= _FEWEST_GROUPS * size
        if op.is_constant(is_long, 0):
            return self._window(tir.const(0, INT64), extent)
        state = local_buffer("search", 2, INT64)
        group, start, count = (Var(name, INT64) for name in ("group", "start", "count"))
        # The count does not wait for the test, so the CPU can look at several groups at once.
        look = self._unswitched(
            self.test, partial(self._any, group * size, partial(_put, state, 1))
        )
        look = tir.LetStmt(group, state[0], tir.sequence(look, _put(state, 0, group + 1)))
        # The last group is not tested, and may overlap the one before, which has no match.
        groups = select(is_long, (extent - 1) // size, 0)
        length = select(is_long, tir.const(size, INT64), extent)
        first = op.minimum((state[0] - state[1]) * size, extent - count)
        window = tir.LetStmt(start, first, self._window(start, count))
        steps = tir.sequence(
            _put(state, 0, 0),
            _put(state, 1, 0),
            tir.While((state[0] < groups) & op.equal(state[1], 0), look),
            tir.substitute(window, {count: length}),
        )
        return with_allocation(state, steps)

    def _unswitched(self, test: PrimExpr, body: Callable[[PrimExpr], Stmt]) -> Stmt:
        """Choose among the forms of a test outside the loops that make it."""
        match test:
            case tir.Call(intrinsic="if_then_else", args=(choice, *ways)):
                if not tir.uses_any(choice, {self.totals.loop.loop_var}):
                    return tir.IfThenElse(choice, *(self._unswitched(e, body) for e in ways))
        return tir.with_fresh_definitions(body(test))

    def _any(self, start: PrimExpr, use: Callable[[PrimExpr], Stmt], test: PrimExpr) -> Stmt:
        """Use whether a test holds anywhere in a group."""
        # Flags that are as wide as what is compared need no packing.
        flags = local_buffer("flags", self.lanes, f"int{8 * self.size}")

        def flag(lane: PrimExpr) -> Stmt:
            places = (start + each + lane for each in range(0, self.group, self.lanes))
            tests = (op.cast(self.totals.at(test, each), flags.dtype) for each in places)
            return _put(flags, lane, reduce(op.bitwise_or, tests))

        is_found = folded(op.not_equal(flags[ramp_from(0, self.lanes)], 0), 1, op.logical_or, use)
        fill = self.totals.lanewise(self.lanes, flag)
        return with_allocation(flags, tir.sequence(fill, is_found))

    def _window(self, start: PrimExpr, count: PrimExpr) -> Stmt:
        """Lower the total to the first match among a few elements. Nothing branches on data."""
        totals, lanes, least = self.totals, self.lanes, self.least
        offsets = local_buffer("offsets", lanes, f"int{8 * max(self.size, 2)}")

        def marked(test: PrimExpr, first: Any, lane: PrimExpr) -> Stmt:
            offset = op.cast(first, offsets.dtype) + op.cast(lane, offsets.dtype)
            is_match = totals.at(test, start + first + lane)
            return _put(offsets, lane, select(is_match, offset, offsets[lane]))

        registers = op.ceildiv(count, lanes)

        def mark(test: PrimExpr) -> Stmt:
            def register(number: PrimExpr) -> Stmt:
                first = op.minimum((registers - 1 - number) * lanes, count - lanes)
                return totals.lanewise(lanes, partial(marked, test, first))

            part = totals.lanewise(lanes, lambda e: guarded(e < count, marked(test, 0, e)))
            return tir.IfThenElse(count >= lanes, totals.each(registers, register), part)

        def lower(best: PrimExpr) -> Stmt:
            offset = Var("offset", INT64)
            total = op.minimum(least[0], totals.at(self.place, start + offset))
            update = tir.IfThenElse(offset < _NONE, _put(least, 0, total))
            return tir.LetStmt(offset, op.cast(best, INT64), update)

        found = offsets[ramp_from(0, lanes)]
        if self.size > 4:  # AVX2 and NEON have no int64 minimum.
            found = op.cast(found, INT32.with_lanes(lanes))
        steps = tir.sequence(
            totals.lanewise(lanes, lambda lane: _put(offsets, lane, _NONE)),
            self._unswitched(self.test, mark),
            folded(found, 1, tir.Min, lower),
        )
        return with_allocation(offsets, steps)

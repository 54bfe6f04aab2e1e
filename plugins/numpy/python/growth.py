"""Memory for the lists that rolled loops change.

A kernel cannot enlarge an array, so the outermost loop that changes a list packs it beforehand,
with room for all that it may append. Evaluating the loop shows what that is, and it is evaluated
again until the room is right. If each iteration appends as much, the room is exact. Otherwise it is
a bound or a reserve, which each `append` checks.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ....ir import tir
from ....ir.arith import render
from ....ir.tir import PrimExpr, op
from ..arrays.aliases import freeze
from ..arrays.scalars import as_index
from ..errors import Unsupported, Varies
from ..program.builder import Failure, index
from ..program.statements import Body, Check, Statement, are_equal, symbols_of, walk
from .packed import Form, common_form, is_packed, pack
from .paths import Exits
from .states import State

if TYPE_CHECKING:
    from .evaluator import Evaluator

__all__ = ["FEW_ITEMS", "FULL", "Growth", "growth_of", "prefers_objects"]

FULL = Failure(MemoryError, "a list has outgrown the memory that was reserved for it", is_ours=True)
FEW_ITEMS = 8
"""So many stay Python's objects, which may be of any kind."""
_MOST_OBJECTS = 32
_RESERVE, _LARGEST_BOUND = 1 << 28, 1 << 30
"""Bytes for a list in a `while`, and the most in a `for`. Untouched pages take no memory."""
_SPARE_ROWS = 4
"""For appends under a condition after the loop."""
_MOST_ATTEMPTS = 32

_Counts = Sequence[PrimExpr | None]
"""Of nested loops. None stands for a count that has no bound."""


class _Again(Unsupported):
    """A loop must be evaluated anew, with other room for a list."""

    def __init__(self, growth: Growth) -> None:
        super().__init__("a list needs more room")
        self.growth = growth


@dataclass(eq=False)
class _Room:
    items: list[Any]
    form: Form
    rows: PrimExpr
    is_exact: bool = False
    has_shrunk: bool = False
    appends: dict[Statement, _Counts] = field(default_factory=dict)
    """A statement of each, with the loops round it."""


def prefers_objects(evaluator: Evaluator, count: PrimExpr | None) -> bool:
    """Tell whether to unroll rather than pack: for `te`, or after a failure with packed lists."""
    if count is None or (example := evaluator.builder.example(count)) is None:
        return False
    is_retry = evaluator.inputs.plan.decides_branches
    return evaluator.builder.uses_te or (is_retry and example <= _MOST_OBJECTS)


def growth_of(evaluator: Evaluator, items: list[Any]) -> Growth | None:
    """Find the outermost rolled loop that a list passes round."""
    return next((each for each in evaluator.growths if id(items) in each.entry), None)


class Growth:
    """The lists that one rolled loop changes."""

    def __init__(self, evaluator: Evaluator, entry: State, count: PrimExpr | None) -> None:
        self.evaluator, self.builder = evaluator, evaluator.builder
        self.entry, self.count = entry, count
        self._rooms: dict[int, _Room] = {}

    def run(self, roll: Callable[[], Exits], roll_back: Callable[[], None]) -> Exits:
        """Evaluate the loop, with room for its lists."""
        evaluator, builder = self.evaluator, self.builder
        for _ in range(_MOST_ATTEMPTS):
            evaluator.growths.append(self)
            try:
                with builder.scope() if self._rooms else nullcontext(builder.body) as statements:
                    for room in self._rooms.values():
                        pack(room.items, room.form, room.rows)
                    rows = [e[0] for e, _ in self.entry.values() if is_packed(e)]
                    known, started_at = [len(each.copied) for each in rows], builder.clock()
                    exits = roll()
                    self._settle(statements, exits)
            except _Again as again:
                if again.growth is not self:
                    raise
                roll_back()
                evaluator.heap.restore(self.entry)
                continue
            finally:
                evaluator.growths.pop()
            builder.body += statements if self._rooms else ()
            # A write before an `append` in one iteration comes after that of the previous one.
            copied = (
                e for each, start in zip(rows, known, strict=True) for e in each.copied[start:]
            )
            freeze(*(each for each in copied if each.created_at < started_at), since=started_at)
            return exits
        raise Varies("the types of a loop's lists do not settle")

    def admit(self, items: list[Any], form: Form, *, is_longer: bool) -> None:
        """Make sure that a list has been packed for an item. This may start the loop again."""
        if prefers_objects(self.evaluator, self.count):
            raise Varies("a list changes in a loop")
        room, wider = self._rooms.get(id(items)), common_form(items, form)
        if is_packed(items) and wider is items[0].form and (room or not is_longer):
            return
        rows = self._reserve([self._counts()] if is_longer else [], wider)
        self._rooms[id(items)] = _Room(items, wider, room.rows if room else rows)
        self.evaluator.has_size_branches = True  # So a failure is tried again, with objects.
        raise _Again(self)

    def note_pop(self, items: list[Any]) -> None:
        if room := self._rooms.get(id(items)):
            room.has_shrunk = True

    def append(self, items: list[Any], item: Any) -> None:
        """Write the row after the last."""
        room, rows, place = self._rooms[id(items)], items[0], as_index(items[1])
        if not room.is_exact:
            self.builder.check(place < rows.capacity, FULL)
        rows.write(place, item)
        room.appends[self.builder.body[-1]] = self._counts()

    def _counts(self) -> _Counts:
        """Give bounds on the counts of this loop and of those in it, round the present place."""
        inner = self.evaluator.growths[self.evaluator.growths.index(self) + 1 :]
        return [self.count, *(self._bound(each.count) for each in inner)]

    def _bound(self, count: PrimExpr | None) -> PrimExpr | None:
        """Give the greatest count of an inner loop, as a formula of the kernel's parameters."""
        if count is None or self.builder.example(count) is not None:
            return count
        analyzer, parameters = self.builder.analyzer, self.builder.examples.keys()
        counters = frozenset((analyzer.var_limits.keys() | symbols_of(count)) - parameters)
        most = analyzer.limit(analyzer.polynomial(count), counters, 1)
        return None if most is None or self.builder.example(render(most)) is None else render(most)

    def _reserve(self, appends: Sequence[_Counts], form: Form) -> PrimExpr:
        """Give how many rows to reserve for some appends."""
        builder = self.builder
        sizes = (math.prod(extents, start=index(e.itemsize)) for e, extents in form.columns())
        size = op.maximum(sum(sizes, index(0)), 1)
        if any(count is None for counts in appends for count in counts):
            return builder.simplified(_RESERVE // size + 1)
        times = (math.prod(builder.greatest(each, 0) for each in counts) for counts in appends)
        return builder.simplified(builder.least(sum(times), _LARGEST_BOUND // size + 1))

    def _added(self, room: _Room, statements: Body, exits: Exits) -> PrimExpr | None:
        """Give how many items the loop appends, if that is known before it."""
        states = [each.state for each in exits.values()]
        if room.has_shrunk or len(states) != 1 or not states[0] or id(room.items) not in states[0]:
            return None
        before, after = self.entry[id(room.items)][1], states[0][id(room.items)][1]
        start = before[1] if is_packed([*before.values()]) else len(before)
        added = self.builder.simplified(as_index(after[1]) - as_index(start))
        is_known = all(symbols_of(added).isdisjoint(each.writes) for each in statements)
        return added if is_known else None

    def _settle(self, statements: Body, exits: Exits) -> None:
        """Start again unless each list had the right room."""
        is_settled, inside = True, set(walk(statements)) if self._rooms else set()
        has_checks = any(isinstance(e, Check) and e.message == FULL.key for e in inside)
        for room in self._rooms.values():
            added = self._added(room, statements, exits)
            appends = [counts for each, counts in room.appends.items() if each in inside]
            rows = self._reserve(appends, room.form) + _SPARE_ROWS if added is None else added
            was_exact, room.is_exact = room.is_exact, added is not None
            is_settled &= are_equal([rows], [room.rows])
            is_settled &= was_exact == room.is_exact or not (was_exact or has_checks)
            room.rows = rows
            room.items[0].spare = 0 if room.is_exact else _SPARE_ROWS
        is_short = isinstance(self.count, tir.IntImm) and self.count.value <= FEW_ITEMS
        if self._rooms and is_short and all(each.is_exact for each in self._rooms.values()):
            raise Varies("a short loop that changes a list cannot be unrolled")
        if not is_settled:
            raise _Again(self)

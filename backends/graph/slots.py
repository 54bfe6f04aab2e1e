"""The live ranges of tensors, and which of them share memory.

A slot refers to a reference-counted block. An intermediate that only kernels see has a slot of the
frame's arena, which it shares with those that are never live at the same time, and which keeps its
block from call to call. So does a result, in a place of its own: once the caller lets go of it, the
next call finds its pages mapped. Any other slot is dropped after its last use.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from ...ir import tir
from ...ir.arith import simplify_index

__all__ = ["Slot", "Statement", "assign_arena", "typical_bytes", "with_sources"]

_TYPICAL_SIZE = 61
"""Stands for a size variable in choosing a slot. A wrong guess costs memory, never an answer."""


@dataclass(eq=False)
class Statement:
    """The code of one binding, with any branches or loop in it. Times count statements."""

    start: int
    end: int = 0
    is_loop: bool = False
    dropped: list[Slot] = field(default_factory=list)


@dataclass(eq=False)
class Slot:
    name: str
    depth: int = -1
    """Of the statement that makes it, or -1 if it is borrowed: a constant or a parameter."""
    first: Statement | None = None
    last: Statement | None = None
    """The last statement at that depth which uses it."""
    loop: Statement | None = None
    """The outermost loop that it is made in."""
    typical_bytes: int | None = None
    """Set if it is a kernel's output."""
    escapes: bool = False
    """Whether another slot or Python may come to refer to its block."""
    sources: list[Slot] = field(default_factory=list)
    """The slots whose blocks it may be given."""
    is_overwritten: bool = False
    place: int | None = None
    """In the arena."""

    @property
    def is_borrowed(self) -> bool:
        return self.depth < 0


def with_sources(slots: Iterable[Slot]) -> set[Slot]:
    """Give these slots, and every slot whose memory they may alias."""
    found, pending = set(), list(slots)
    while pending:
        if (slot := pending.pop()) not in found:
            found.add(slot)
            pending += slot.sources
    return found


def typical_bytes(shape: Iterable[tir.PrimExpr], item_size: int) -> int:
    def typical(size: tir.PrimExpr) -> int:
        if isinstance(size, tir.Var):
            return _TYPICAL_SIZE
        if not isinstance(size, tir.IntImm):
            values = dict.fromkeys(tir.variables_in(size), _TYPICAL_SIZE)
            size = simplify_index(tir.substitute(size, values))
        return max(tir.op.constant_of(size) or 1, 1)

    return math.prod(map(typical, shape), start=item_size)


def assign_arena(slots: list[Slot], results: list[Slot]) -> None:
    """Best fit: each slot takes the smallest free place that holds it, or enlarges the largest."""
    ranges = {slot: (slot.first.start, slot.last.end) for slot in slots if slot.first and slot.last}
    capacities: list[int] = []
    free: list[tuple[int, int]] = []
    by_end = sorted(slots, key=lambda slot: -ranges[slot][1])
    for slot in slots:
        while ranges[by_end[-1]][1] < ranges[slot][0]:
            place = by_end.pop().place
            assert place is not None
            bisect.insort(free, (capacities[place], place))
        wanted = slot.typical_bytes or 0
        if free:
            slot.place = free.pop(min(bisect.bisect(free, (wanted, -1)), len(free) - 1))[1]
            capacities[slot.place] = max(capacities[slot.place], wanted)
        else:
            slot.place = len(capacities)
            capacities.append(wanted)
    for place, slot in enumerate(results, len(capacities)):
        slot.place = place

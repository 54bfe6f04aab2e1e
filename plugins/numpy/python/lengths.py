"""Arrays whose length is known only at run time, where they leave a branch or an iteration.

Their memory is declared with a size that means nothing outside. So they move to memory with room
for any data, and the limits of their lengths are kept.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ....ir.tir import PrimExpr, Var
from ..arrays.aliases import is_frozen
from ..arrays.maps import empty, fill, order_of
from ..arrays.values import Array
from ..arrays.views import is_dense
from ..program.builder import current
from ..program.statements import are_equal, symbols_of
from .objects import Method
from .paths import Exits, Path
from .sequences import Cursor
from .states import Heap, State

__all__ = ["Lengths", "first_rows", "is_plain"]


def first_rows(array: Array, count: PrimExpr) -> Array:
    return array.viewed([count, *array.extents[1:]], lambda *at: at)


def is_plain(array: Array) -> bool:
    """Tell whether an array lies in C order, and stands for no other."""
    is_ordered = order_of(array) in (None, tuple(range(array.ndim))) and is_dense(array, None)
    return is_ordered and array.storage.has_own_layout and array.storage.slot is None


@dataclass
class Lengths:
    """Those that leave one scope."""

    heap: Heap
    entry: State | None
    _limits: dict[Var, PrimExpr] = field(default_factory=dict)
    _named: list[tuple[PrimExpr, PrimExpr]] = field(default_factory=list)

    def export(self, exits: Exits) -> Exits:
        """Call this last in the scope."""
        return {target: self._exported(path) for target, path in exits.items()}

    def confine(self) -> None:
        """Call this after the scope. A length that it has not set is 0, or an earlier one."""
        for var, most in self._limits.items():
            current().limit(var, 0, most)

    def _leaves(self, state: State | None) -> dict[int, Any]:
        found: dict[int, Any] = {}
        self.heap.mapped(state or {}, lambda leaf: found.setdefault(id(leaf), leaf))
        return found

    def _exported(self, path: Path) -> Path:
        builder, leaves = current(), self._leaves(path.state)
        arrays = [each for each in leaves.values() if isinstance(each, Array)]
        varying = [e for e in arrays if e.ndim and builder.example(e.extents[0]) is None]
        if not varying or path.state is None:
            return path
        inner = frozenset[Any]().union(*(each.writes for each in builder.body))
        earlier = self._leaves(self.entry)
        may_hide = any(_may_hold(each) for key, each in leaves.items() if key not in earlier)
        moved: dict[int, Array] = {}
        for array in varying:
            (length, *rest), storage = array.extents, array.storage
            if inner.isdisjoint(symbols_of(length)) or (most := builder.most(length)) is None:
                continue
            is_alone = sum(each.storage is storage for each in arrays) == 1 and not (
                may_hide
                or is_frozen(storage)
                or any(e.home.storage is storage for e in builder.links)
            )
            is_inner = not inner.isdisjoint(symbols_of(*storage.planes[0].shape))
            if is_inner and is_alone and array.is_writable and is_plain(array):
                length = self._name(length)
                room = moved[id(array)] = first_rows(empty([most, *rest], array.dtype), length)
                room.label = array.label
                with builder.when(path.guard):
                    fill(first_rows(room, array.extents[0]), array.at)
            if isinstance(length, Var):
                self._limits[length] = most
        if not moved:
            return path
        return Path(path.guard, self.heap.mapped(path.state, lambda e: moved.get(id(e), e)))

    def _name(self, length: PrimExpr) -> PrimExpr:
        """Give one variable for all lengths that are equal."""
        for known, var in self._named:
            if are_equal([known], [length]):
                return var
        self._named.append((length, var := current().let(length, "length")))
        return var


def _may_hold(value: Any) -> bool:
    """Tell whether an object may refer to an array in a way that no state shows."""
    return isinstance(value, Method | Cursor) or "held" in getattr(value, "__dict__", ())

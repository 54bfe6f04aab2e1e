"""The memory of intermediates, which is kept from one call to the next."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...ir.error import InvalidValueError
from ..tensor import aligned_empty

__all__ = ["Pool", "empty"]

Layout = Callable[..., Sequence[tuple[int, tuple[int, ...], np.dtype[Any]]]]
"""Given the sizes, lists the slot, the shape and the dtype of each tensor."""

_LINE = 64
_BYTE = np.dtype(np.uint8)
_LEAST_ALIGNED_COUNT = 1024
"""A smaller tensor gains less from starting on a cache line than it takes to arrange that."""
_MOST_VIEWS = 1 << 15
_MOST_IDLE_ARENAS = 64


def _negative(shape: tuple[int, ...]) -> InvalidValueError:
    return InvalidValueError(f"with these arguments, a tensor would have the shape {tuple(shape)}")


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Give a tensor memory of its own."""
    if 0 < math.prod(shape) < _LEAST_ALIGNED_COUNT:
        try:
            return np.empty(shape, dtype)
        except ValueError:
            raise _negative(shape) from None
    if min(shape) < 0:
        raise _negative(shape)
    return aligned_empty(shape, dtype)


class Arena:
    """One block of memory, and the tensors that each layout has placed in it."""

    def __init__(self) -> None:
        self.memory: NDArray[Any] = np.empty(0, _BYTE)
        self.views: Sequence[NDArray[Any]] = ()
        """Those of the layout that it was last taken for."""
        self.remembered: dict[tuple[Any, ...], Sequence[NDArray[Any]]] = {}
        self._view_count = 0

    def lay_out(self, layout: Layout, *sizes: int) -> Sequence[NDArray[Any]]:
        tensors = layout(*sizes)
        lines = [0] * (1 + max(slot for slot, _, _ in tensors))
        for slot, shape, dtype in tensors:
            if min(shape, default=0) < 0:
                raise _negative(shape)
            lines[slot] = max(lines[slot], -(-math.prod(shape) * dtype.itemsize // _LINE))
        starts = [_LINE * line for line in itertools.accumulate(lines, initial=0)]
        is_outgrown = starts[-1] > self.memory.size
        if is_outgrown or self._view_count > _MOST_VIEWS:
            self.remembered.clear()
            self.views, self._view_count = (), 0
        if is_outgrown:
            self.memory = np.empty(0, _BYTE)  # The old block goes before the new one comes.
            self.memory = empty((max(starts[-1], _LEAST_ALIGNED_COUNT),), _BYTE)
        # Layers repeat, so most tensors are the same view.
        made = {
            (slot, shape, dtype): np.ndarray(shape, dtype, self.memory, starts[slot])
            for slot, shape, dtype in set(tensors)
        }
        self._view_count += len(tensors)
        views = self.remembered[layout, *sizes] = tuple(made[each] for each in tensors)
        return views


class Pool:
    """Lends each running function an arena of its own. A list's `pop` and `append` are atomic.

    A function that raises does not give its arena back, which is then freed.
    """

    def __init__(self) -> None:
        self._idle: list[Arena] = []

    def take(self, *layout_and_sizes: Any) -> Arena:
        try:
            arena = self._idle.pop()
        except IndexError:
            arena = Arena()
        arena.views = arena.remembered.get(layout_and_sizes) or arena.lay_out(*layout_and_sizes)
        return arena

    def give(self, arena: Arena) -> None:
        if len(self._idle) < _MOST_IDLE_ARENAS:
            self._idle.append(arena)

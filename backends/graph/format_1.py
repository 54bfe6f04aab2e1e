"""The memory of intermediates in a library of format 1, whose graph is plain Python."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..calling.checks import negative_shape
from ..tensor import aligned_empty

__all__ = ["Pool"]

Layout = Callable[..., Sequence[tuple[int, tuple[int, ...], np.dtype[Any]]]]
"""Given the sizes, lists the slot, the shape and the dtype of each tensor."""

_CACHE_LINE = 64


class Arena(NamedTuple):
    layout_and_sizes: tuple[Any, ...]
    memory: NDArray[np.uint8]
    views: Sequence[NDArray[Any]]


class Pool:
    """Lends each running function an arena of its own. A list's `pop` and `append` are atomic."""

    def __init__(self) -> None:
        self._idle: list[Arena] = []
        self.give = self._idle.append

    def take(self, layout: Layout, *sizes: int) -> Arena:
        try:
            arena = self._idle.pop()
        except IndexError:
            arena = Arena((), np.empty(0, np.uint8), ())
        if arena.layout_and_sizes == (layout, *sizes):
            return arena
        tensors = layout(*sizes)
        lines = [0] * (1 + max(slot for slot, _, _ in tensors))
        for slot, shape, dtype in tensors:
            if min(shape, default=0) < 0:
                raise negative_shape(shape)
            lines[slot] = max(lines[slot], -(-math.prod(shape) * dtype.itemsize // _CACHE_LINE))
        starts = [_CACHE_LINE * line for line in itertools.accumulate(lines, initial=0)]
        is_outgrown = starts[-1] > arena.memory.size
        memory = aligned_empty((starts[-1],), arena.memory.dtype) if is_outgrown else arena.memory
        views = [np.ndarray(shape, dtype, memory, starts[slot]) for slot, shape, dtype in tensors]
        return Arena((layout, *sizes), memory, views)

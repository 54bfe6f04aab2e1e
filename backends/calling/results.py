"""New arrays for results, in memory that earlier results have left.

Aligning a NumPy array takes longer than a small kernel runs, and a large one faults all its pages
in anew. So each block is kept, and handed out again once no array refers to it.
"""

import os
import threading
from collections import deque
from sys import abiflags, getrefcount
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...ir.arrays import aligned_empty

__all__ = ["REUSES_MEMORY", "ResultPool"]

MOST_BYTES_KEPT = 256 << 20
"""In all pools together. Beyond it, the oldest blocks are let go."""
_MOST_BLOCKS_IN_POOL = 3
_LEAST_COST = 16 << 10  # What a small block counts as, which bounds their number.


def _count_when_free() -> int | None:
    """Count the references to a block's memory, as `take` does, when it alone has a view."""
    block = aligned_empty((1,), np.dtype(np.uint8))
    view = block.view()
    return getrefcount(view.base) if view.base is block.base else None


_FREE = _count_when_free()
REUSES_MEMORY = _FREE is not None and "t" not in abiflags
"""A count tells that a block is free only if each view points at the owner of its memory, and only
under the GIL: a free-threaded Python keeps a count in two parts, which it reads one at a time."""


class ResultPool:
    """A source of uninitialized, aligned arrays of one shape and dtype."""

    # `compiled/shortcut.py` reads `_blocks` as the first slot, so its name must sort first.
    __slots__ = ("_blocks", "_cost", "dtype", "order", "shape")

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], order: str = "C") -> None:
        self.shape, self.dtype, self.order = shape, dtype, order
        self._blocks: tuple[NDArray[Any], ...] = ()
        self._cost = 0

    def take(self) -> NDArray[Any]:
        for block in self._blocks:
            # The view comes before the count, so two threads cannot both find a block free.
            view = block.view()
            if getrefcount(view.base) == _FREE:
                return view
        if self.order == "F":
            block = aligned_empty(self.shape[::-1], self.dtype).T
        else:
            block = aligned_empty(self.shape, self.dtype)
        view = block.view()
        # Waiting could deadlock, in a finalizer that calls a kernel.
        if REUSES_MEMORY and block.nbytes <= MOST_BYTES_KEPT and _Kept.lock.acquire(blocking=False):
            try:
                self._keep(block)
            finally:
                _Kept.lock.release()
        return view

    def _keep(self, block: NDArray[Any]) -> None:
        self._cost = max(block.nbytes, _LEAST_COST)
        if len(self._blocks) == _MOST_BLOCKS_IN_POOL:  # All are in use, maybe for good.
            self._blocks = (*self._blocks[1:], block)
            return
        self._blocks = (*self._blocks, block)
        _Kept.owners.append(self)
        _Kept.size += self._cost
        while _Kept.size > MOST_BYTES_KEPT:
            oldest = _Kept.owners.popleft()
            oldest._blocks = oldest._blocks[1:]
            _Kept.size -= oldest._cost


class _Kept:
    """The memory that all pools together keep."""

    lock = threading.Lock()
    owners: deque[ResultPool] = deque()
    """The pool of each block, oldest first."""
    size = 0


os.register_at_fork(after_in_child=lambda: setattr(_Kept, "lock", threading.Lock()))

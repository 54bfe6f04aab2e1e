"""Memory, pointers into it, and the views through which buffers see it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from ..dtype import DataType
from ..error import BoundsError, KernelAssertionError, WorkspaceError
from ..span import Span
from ..tir import Buffer
from .scalars import poison

__all__ = [
    "Pointer",
    "View",
    "Window",
    "allocate",
    "check_index",
    "exchange",
    "laid_out",
    "row_major",
]


class Pointer(NamedTuple):
    """A place in one allocation. It may lie outside, so long as nothing is accessed there."""

    memory: NDArray[np.uint8]
    offset: int
    dtype: DataType

    @staticmethod
    def to(array: NDArray[Any]) -> Pointer:
        """Point at an array's first element, within the bytes that its elements span."""
        dtype = DataType(array.dtype)
        if array.size == 0:
            return Pointer(np.empty(0, np.uint8), 0, dtype)
        before, count = _reach(array.shape, [step // array.itemsize for step in array.strides])
        lowest = array[None, *(slice(None, None, -1 if s < 0 else 1) for s in array.strides)]
        # `as_strided` knows only NumPy's own types, which bfloat16 is not.
        cells = as_strided(lowest.view(f"u{array.itemsize}"), (count,), (array.itemsize,))
        return Pointer(cells.view(np.uint8), before * array.itemsize, dtype)

    def moved(self, count: int, dtype: DataType) -> Pointer:
        return Pointer(self.memory, self.offset + count * dtype.itemsize, dtype)

    def cells(self, dtype: DataType) -> tuple[NDArray[Any], int]:
        """Give the whole allocation as lanes of a type, and this pointer's place among them."""
        size = dtype.element.itemsize
        place, skipped = divmod(self.offset, size)
        aligned = self.memory[skipped:]
        return aligned[: len(aligned) // size * size].view(dtype.numpy), place

    def array(self) -> NDArray[Any]:
        """Give the elements from here to the end of the allocation."""
        cells, place = self.cells(self.dtype)
        if place < 0:
            raise BoundsError("a pointer lies before the start of its buffer")
        return cells[place:]


def row_major(shape: Sequence[int]) -> list[int]:
    strides, step = [], 1
    for extent in reversed(shape):
        strides.append(step)
        step *= extent
    return strides[::-1]


def _reach(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """Count the elements that lie before the first, and those that the layout spans."""
    if any(extent <= 0 for extent in shape):
        return 0, 0
    distances = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return -sum(min(distance, 0) for distance in distances), sum(map(abs, distances)) + 1


def allocate(name: str, dtype: DataType, shape: Sequence[int], strides: Sequence[int]) -> Pointer:
    """Point at the first element of fresh memory, poisoned so that reading it too early shows."""
    before, count = _reach(shape, strides)
    try:
        cells = np.full(count * dtype.lanes, poison(dtype.element), dtype.numpy)
    except (MemoryError, ValueError):
        size = count * dtype.itemsize
        raise WorkspaceError(f"cannot allocate {size} bytes for `{name}`") from None
    return Pointer(cells.view(np.uint8), before * dtype.itemsize, dtype)


def laid_out(values: NDArray[Any], strides: Sequence[int]) -> NDArray[Any]:
    """Copy an array into fresh memory with the given strides, counted in elements."""
    dtype = DataType(values.dtype)
    memory, offset, _ = allocate("a copy", dtype, values.shape, strides)
    steps = [stride * dtype.itemsize for stride in strides]
    copy: NDArray[Any] = np.ndarray(values.shape, dtype.numpy, memory.data, offset, steps)
    copy[...] = values
    return copy


def check_index(index: int, extent: int, name: str, dimension: int, span: Span | None) -> int:
    if not 0 <= index < extent:
        raise BoundsError(
            f"index {index} is out of bounds for dimension {dimension} of `{name}`, "
            f"whose extent is {extent}",
            span,
        )
    return index


def exchange(pointers: Sequence[Pointer], counts: Sequence[int], span: Span | None) -> None:
    """Swap so many elements at one pointer with those at another."""
    if counts[0] != counts[1]:
        raise KernelAssertionError("the buffers to swap differ in size", span)
    size = max(counts[0], 0) * pointers[0].dtype.itemsize
    one, other = (each.memory[each.offset :][:size] for each in pointers)
    if size and (min(len(one), len(other)) < size or any(each.offset < 0 for each in pointers)):
        raise BoundsError("a buffer to swap is out of bounds of the memory under it", span)
    one[:], other[:] = other.copy(), one.copy()


class View:
    """A buffer at run time. Its first element is `offset` elements from `data`."""

    def __init__(
        self, buffer: Buffer, data: Pointer, offset: int, shape: list[int], strides: list[int]
    ) -> None:
        self.name, self.dtype = buffer.name, buffer.dtype
        self.data, self.offset, self.shape, self.strides = data, offset, shape, strides
        self.cells, self._origin = data.cells(buffer.dtype)
        self._lanes = buffer.dtype.lanes
        self._last = len(self.cells) - self._lanes

    def distance(self, indices: Sequence[int]) -> int:
        """Count the elements from `data` to this one, wherever it lies."""
        return self.offset + sum(i * step for i, step in zip(indices, self.strides, strict=True))

    def locate(self, indices: Sequence[int], span: Span | None) -> int:
        """Find an element among `cells`, and insist that it exists."""
        distance, shape, strides = self.offset, self.shape, self.strides
        for dimension, index in enumerate(indices):
            if not 0 <= index < shape[dimension]:
                check_index(index, shape[dimension], self.name, dimension, span)
            distance += index * strides[dimension]
        place = self._origin + distance * self._lanes
        if not 0 <= place <= self._last:
            raise BoundsError(
                f"element {list(indices)} of `{self.name}` is out of bounds of the memory under it",
                span,
            )
        return place


class Window(View):
    """A matched region. It may overhang its source, but an access must lie within both."""

    def __init__(self, buffer: Buffer, source: View, corner: list[int], shape: list[int]) -> None:
        self._source, self._corner = source, corner
        self._dropped = len(corner) - len(shape)
        strides = source.strides[self._dropped :]
        super().__init__(buffer, source.data, source.distance(corner), shape, strides)

    def locate(self, indices: Sequence[int], span: Span | None) -> int:
        outer = list(self._corner)
        for dimension, index in enumerate(indices):
            check_index(index, self.shape[dimension], self.name, dimension, span)
            outer[self._dropped + dimension] += index
        return self._source.locate(outer, span)

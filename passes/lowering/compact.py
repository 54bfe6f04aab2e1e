"""Shrinking each allocated buffer to the part that is used while it lives."""

from __future__ import annotations

import math
from itertools import chain
from typing import Any

from ...ir import tir
from ...ir.arith import accessed_regions, render, simplify_index, union_regions
from ...ir.base import structural_equal
from ...ir.tir import Block, Buffer, BufferRegion, PrimExpr, PrimFunc, Range
from ...ir.tir.intrinsics import has_call
from ...ir.traversal import find, rewrite
from ...schedule.primitives.storage import alignments
from .rewriter import SizingRewriter, kernel_pass
from .storage import private_buffers

__all__ = ["CompactBufferAllocation"]

_MOST_ROUNDED_UP = 1 << 22
"""The most elements in a box whose constant extents may exceed the buffer's symbolic ones."""
_SYMBOLIC_EXTENT = 1 << 8
"""What a symbolic extent is taken to be in that count."""


@kernel_pass
def CompactBufferAllocation(function: PrimFunc) -> PrimFunc:
    """Give each of a block's buffers the shape of the box that the block touches.

    Its strides are padded where `storage_align` asked for that.
    """
    return _Compactor(function).run()


class _Compactor(SizingRewriter):
    def __init__(self, function: PrimFunc) -> None:
        super().__init__(function)
        self.private = private_buffers(function)

    def visit(self, node: Any) -> Any:
        if not isinstance(node, tir.Stmt):
            return node
        node = self.descend(node)
        if not isinstance(node, Block) or not self.private.intersection(node.alloc_buffers):
            return node
        for buffer in filter(self.private.__contains__, node.alloc_buffers):
            while (place := _joinable_place(node, buffer)) is not None:
                node, buffer = _joined(node, buffer, place)
                self.private.add(buffer)
        reads, writes = accessed_regions(
            node.replace(alloc_buffers=()), self.analyzer, only=set(node.alloc_buffers)
        )
        boxes = {}
        for buffer in filter(self.private.__contains__, node.alloc_buffers):
            if regions := [*reads.get(buffer, ()), *writes.get(buffer, ())]:
                hull = union_regions(self.analyzer, regions).region
                box = list(map(self._allocated_range, hull, buffer.shape))
                boxes[buffer] = self._without_excess(box, buffer)
        return _moved_into(node, boxes)

    def _without_excess(self, box: list[Range], buffer: Buffer) -> list[Range]:
        """Clamp a box's constant extents to the buffer's symbolic ones, if they could waste much.

        A constant makes for constant strides and memory on the stack. But the bound of
        `min(n, 2**31 - 1)`, as a slice gives, says nothing of how large `n` is.
        """
        extents = [tir.op.constant_of(interval.extent) for interval in box]
        rounded_up = {
            axis: extent
            for axis, extent in enumerate(extents)
            if extent and not self.analyzer.can_prove(buffer.shape[axis] >= extent)
        }
        others = [extent for axis, extent in enumerate(extents) if axis not in rounded_up]
        rest = math.prod(_SYMBOLIC_EXTENT if extent is None else extent for extent in others)
        while rounded_up and rest * math.prod(rounded_up.values()) > _MOST_ROUNDED_UP:
            axis = max(rounded_up, key=rounded_up.__getitem__)
            del rounded_up[axis]
            start = self.analyzer.simplify(tir.op.maximum(box[axis].min, 0))
            extent = tir.op.minimum(box[axis].extent, buffer.shape[axis])
            box[axis] = Range.from_min_extent(start, extent)
        return box

    def _allocated_range(self, used: Range, extent: PrimExpr) -> Range:
        """Give a range around the used one, with the same extent in every iteration if possible."""
        analyzer = self.analyzer
        if has_call(used, "checked_index"):
            return Range(extent)  # Subtracting the start would cancel the check.
        loops = frozenset(loop.loop_var for loop in self.loops)
        size = analyzer.polynomial(used.extent)
        largest = analyzer.const_int_bound(used.extent).max_value
        if not math.isinf(largest):
            invariant = tir.const(max(int(largest), 0), "int64")
        elif (limit := analyzer.limit(size, loops, 1)) is not None:
            invariant = render(limit)
        else:
            return Range(extent)
        if analyzer.can_prove(invariant >= extent):
            return Range(extent)
        return Range.from_min_extent(used.min, analyzer.simplify(tir.op.maximum(invariant, 0)))


def _joined_index(access: Any, place: int) -> PrimExpr | None:
    """Give `f` if two indices are `f // n` and `f % n`, where `n` is the second one's extent."""
    high, low = access.indices[place : place + 2]
    if not isinstance(high, tir.FloorDiv) or not isinstance(low, tir.FloorMod):
        return None
    extent = tir.op.cast(access.buffer.shape[place + 1], low.b.dtype)
    is_pair = structural_equal((high.a, high.b, low.b), (low.a, extent, extent))
    return high.a if is_pair and not tir.reads_memory(high) else None


def _joinable_place(block: Block, buffer: Buffer) -> int | None:
    """Find two dimensions that only a fused loop indexes. Its tiles are boxes once they are one."""
    stores = [each for each in find(block, tir.BufferStore) if each.buffer is buffer]
    for place in range(buffer.ndim - 1) if stores else ():
        loads = (each for each in find(block, tir.BufferLoad) if each.buffer is buffer)
        if all(_joined_index(each, place) is not None for each in chain(stores, loads)):
            windows = {each.source.buffer for each in find(block, tir.MatchBufferRegion)}
            aligned = {each for each, _ in _alignments_under(block)}
            return None if buffer in windows | aligned else place
    return None


def _joined(block: Block, buffer: Buffer, place: int) -> tuple[Block, Buffer]:
    def merged(items: Any, both: Any) -> tuple[Any, ...]:
        return (*items[:place], both, *items[place + 2 :])

    size = simplify_index(buffer.shape[place] * buffer.shape[place + 1])
    flatter = buffer.replace(shape=merged(buffer.shape, size))

    def move(node: Any) -> Any:
        match node:
            case tir.BufferLoad() | tir.BufferStore() if node.buffer is buffer:
                indices = merged(node.indices, _joined_index(node, place))
                return node.replace(buffer=flatter, indices=indices)
            case BufferRegion() if node.buffer is buffer:
                return BufferRegion.full(flatter)

    owned = [flatter if each is buffer else each for each in block.alloc_buffers]
    return rewrite(block, move).replace(alloc_buffers=owned), flatter


def _alignments_under(block: Block) -> dict[tuple[Buffer, int], tuple[int, int]]:
    blocks = list(find(block, Block))
    # A remaining window exposes its pointer, so its declared strides must not be padded.
    rigid = {
        window.source.buffer
        for inner in blocks
        for window in inner.match_buffers
        if not window.buffer.strides
        or not all(isinstance(stride, tir.Var) for stride in window.buffer.strides[:-1])
    }
    asked = (item for inner in blocks for item in alignments(inner).items())
    return {(buffer, axis): rule for (buffer, axis), rule in asked if buffer not in rigid}


def _padded_strides(shape: list[PrimExpr], rules: list[tuple[int, int] | None]) -> list[PrimExpr]:
    """Give the least strides that leave each rule's offset when divided by its factor."""
    strides, stride = [], tir.const(1, "int64")
    for extent, rule in zip(reversed(shape), reversed(rules), strict=True):
        if rule is not None:
            factor, offset = rule
            stride = simplify_index(stride + (offset - stride) % factor)
        strides.append(stride)
        stride = stride * extent
    return strides[::-1]


def _moved_into(block: Block, boxes: dict[Buffer, list[Range]]) -> Block:
    wanted = _alignments_under(block)
    compact = {}
    for buffer, box in boxes.items():
        shape = [interval.extent for interval in box]
        rules = [wanted.get((buffer, axis)) for axis in range(buffer.ndim)]
        strides = _padded_strides(shape, rules) if any(rules) else ()
        compact[buffer] = buffer.replace(shape=shape, strides=strides)

    def move(node: Any) -> Any:
        match node:
            case tir.BufferLoad() | tir.BufferStore() if node.buffer in boxes:
                starts = (interval.min for interval in boxes[node.buffer])
                indices = tuple(map(tir.op.subtract, node.indices, starts))
                return node.replace(buffer=compact[node.buffer], indices=indices)
            case BufferRegion() if node.buffer in boxes:
                ranges = (
                    Range.from_min_extent(interval.min - box.min, interval.extent)
                    for interval, box in zip(node.region, boxes[node.buffer], strict=True)
                )
                return BufferRegion(compact[node.buffer], tuple(ranges))

    buffers = [compact.get(buffer, buffer) for buffer in block.alloc_buffers]
    return rewrite(block, move).replace(alloc_buffers=buffers)

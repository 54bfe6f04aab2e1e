"""The boxes of buffers that statements touch."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from functools import reduce

from .. import tir
from ..node import Node
from ..tir import Buffer, BufferRegion, PrimExpr, Range, Var
from ..tir.limits import measure
from . import division
from .analyzer import Analyzer
from .polynomial import Greatest, Least, Polynomial
from .rendering import render_like

__all__ = [
    "accessed_buffers",
    "accessed_regions",
    "infer_block_regions",
    "relaxed_region",
    "source_region",
    "union_regions",
]

_LARGEST_VALUE = 400
"""In nodes. A variable with a longer value counts as unknown, since a chain of them may double."""
_PLAIN = (tir.BinaryExpr, tir.IntImm, tir.Cast, Buffer)
_HEAVIEST_END = 100
"""A box whose end would be a longer nest of minima or maxima takes the whole dimension."""


def _range(low: Polynomial, high: Polynomial, like: PrimExpr) -> Range:
    return Range.from_min_extent(render_like(low, like), render_like(high - low + 1, like))


def relaxed_region(
    analyzer: Analyzer, region: BufferRegion, relax: Mapping[Var, Range]
) -> BufferRegion:
    """Give a box that holds the region for all values of some variables, outermost first."""
    ranges = []
    for interval, extent in zip(region.region, region.buffer.shape, strict=False):
        if not (tir.uses_any(interval, relax) or tir.reads_memory(interval)):
            ranges.append(interval)
            continue
        low, high = analyzer.polynomial_interval(interval.min, relax)
        if not tir.op.is_constant(interval.extent, 1):
            high = analyzer.polynomial_interval(interval.end - 1, relax)[1]
        if low is None or high is None or tir.reads_memory(interval):
            ranges.append(Range(extent))
        else:
            ranges.append(_range(low, high, interval.min))
    return BufferRegion(region.buffer, tuple(ranges))


def union_regions(analyzer: Analyzer, regions: Iterable[BufferRegion]) -> BufferRegion:
    """Give the smallest known bounding box of some regions of one buffer."""

    def hull(first: Range, second: Range, extent: PrimExpr) -> Range:
        lows = [analyzer.polynomial(each.min) for each in (first, second)]
        ends = [analyzer.polynomial(each.end) for each in (first, second)]
        low = division.extreme(analyzer, Least, *lows)
        end = division.extreme(analyzer, Greatest, *ends)
        if max(low.weight, end.weight) > _HEAVIEST_END:
            return Range(extent)
        return first if (low, end) == (lows[0], ends[0]) else _range(low, end - 1, first.min)

    def merged(first: BufferRegion, second: BufferRegion) -> BufferRegion:
        return BufferRegion(
            first.buffer, tuple(map(hull, first.region, second.region, first.buffer.shape))
        )

    return reduce(merged, regions)


def source_region(match: tir.MatchBufferRegion, region: BufferRegion) -> BufferRegion:
    """Give the place of a region of a matched buffer within the buffer that it is a window on."""
    outer = match.source.region
    dropped = len(outer) - len(region.region)
    inner = (
        Range.from_min_extent(window.min + interval.min, interval.extent)
        for window, interval in zip(outer[dropped:], region.region, strict=True)
    )
    return BufferRegion(match.source.buffer, (*outer[:dropped], *inner))


def _lanes(index: PrimExpr, extent: PrimExpr) -> Range:
    match index:
        case tir.Broadcast():
            return Range.from_min_extent(index.value, 1)
        case tir.Ramp(stride=tir.IntImm(value=stride)):
            reach = stride * (index.lanes - 1)
            return Range.from_min_extent(index.base + min(reach, 0), abs(reach) + 1)
    return Range(extent) if index.dtype.lanes > 1 else Range.from_min_extent(index, 1)


class _RegionFinder:
    only: Container[Buffer] | None = None
    """The buffers whose boxes are wanted, if not all."""

    def __init__(self, block: tir.Block, analyzer: Analyzer, visible: Iterable[Buffer]) -> None:
        self.block, self.analyzer = block, analyzer
        self.touched: tuple[dict[Buffer, list[BufferRegion]], ...] = ({}, {})
        self.ranges: dict[Var, Range] = {}
        self.values: dict[Var, PrimExpr] = {}
        self.unknown: set[Var] = set()
        self.windows = {match.buffer: match for match in block.match_buffers}
        self.internal = {buffer.data for buffer in block.alloc_buffers}
        declared = (region.buffer for region in (*block.reads, *block.writes))
        self.by_data = {buffer.data: buffer for buffer in (*visible, *declared, *self.windows)}

    def run(self) -> tuple[dict[Buffer, list[BufferRegion]], ...]:
        for part in (self.block.init, self.block.body):
            if part is not None:
                self.visit(part)
        return self.touched

    def access(self, node: tir.BufferLoad | tir.BufferStore) -> None:
        if self.only is None or node.buffer in self.only or node.buffer in self.windows:
            ranges = tuple(map(_lanes, node.indices, node.buffer.shape))
            self.record(BufferRegion(node.buffer, ranges), isinstance(node, tir.BufferStore))

    def record(self, region: BufferRegion, written: bool) -> None:
        while region.buffer in self.windows:
            region = source_region(self.windows[region.buffer], region)
        if region.buffer.data in self.internal:
            return
        ranges = (tir.substitute(interval, self.values) for interval in region.region)
        known = tuple(
            Range(extent) if tir.uses_any(interval, self.unknown) else interval
            for interval, extent in zip(ranges, region.buffer.shape, strict=False)
        )
        relaxed = relaxed_region(self.analyzer, BufferRegion(region.buffer, known), self.ranges)
        self.touched[written].setdefault(region.buffer, []).append(relaxed)

    def define(self, var: Var, value: PrimExpr) -> None:
        value = tir.substitute(value, self.values)
        is_index = var.dtype.is_integer and var.dtype.lanes == 1 and not tir.reads_memory(value)
        if is_index and measure(value).nodes <= _LARGEST_VALUE:
            self.values[var] = value
        else:
            self.unknown.add(var)

    def expose(self, buffer: Buffer | None, mask: int = 3) -> None:
        """Record that a callee may read (1) or write (2) anywhere in a buffer."""
        for written in (False, True):
            if buffer is not None and mask & (1 << written):
                self.record(BufferRegion.full(buffer), written)

    def visit(self, root: Node) -> None:
        pending: list[tuple[Node, bool]] = [(root, False)]
        while pending:
            node, done = pending.pop()
            if not done:
                if isinstance(node, _PLAIN):  # Most nodes, and `open` has nothing to note of them.
                    pending += [(child, False) for child in node.child_nodes[::-1]]
                else:
                    pending += [(node, True), *[(child, False) for child in self.open(node)[::-1]]]
            elif isinstance(node, tir.BufferLoad | tir.BufferStore):
                self.access(node)
            elif isinstance(node, tir.For):
                self.ranges.pop(node.loop_var, None)

    def open(self, node: Node) -> list[Node]:
        """Note what a node defines, and list the children that it evaluates."""
        match node:
            case tir.For():
                self.values.pop(node.loop_var, None)  # Another branch may have bound it.
                interval = tir.substitute(node.range, self.values)
                if tir.uses_any(interval, self.unknown):
                    self.unknown.add(node.loop_var)
                else:
                    self.ranges[node.loop_var] = interval
            case tir.LetStmt() | tir.Let():
                self.define(node.var, node.value)
                return [node.value, node.body]
            case tir.BlockRealize():
                for var, value in node.bindings.items():
                    self.define(var, value)
            case tir.Block():
                self.internal.update(buffer.data for buffer in node.alloc_buffers)
                for match in node.match_buffers:
                    self.windows[match.buffer] = match
                    self.by_data[match.buffer.data] = match.buffer
                    sizes = reversed(match.source.region)
                    for size, interval in zip(reversed(match.buffer.shape), sizes, strict=False):
                        if isinstance(size, Var) and size is not interval.extent:
                            self.define(size, interval.extent)
                self.by_data.update((r.buffer.data, r.buffer) for r in (*node.reads, *node.writes))
                return [part for part in (node.init, node.body) if part is not None]
            case tir.Allocate():
                self.internal.add(node.buffer_var)
            case tir.Call(intrinsic="address_of", args=(tir.BufferLoad() as element,)):
                self.expose(element.buffer)
                return list(element.indices)
            case tir.Call(intrinsic="tvm_access_ptr", args=(_, Var() as data, *rest)):
                self.expose(self.by_data.get(data), tir.op.constant_of(rest[-1]) or 3)
                return list(rest)
            case Var():
                self.expose(self.by_data.get(node))
        return node.children()


class _BufferFinder(_RegionFinder):
    """It notes which buffers are touched, and skips the work of finding where."""

    def record(self, region: BufferRegion, written: bool) -> None:
        buffer = region.buffer
        while buffer in self.windows:
            buffer = self.windows[buffer].source.buffer
        if buffer.data not in self.internal:
            self.touched[written].setdefault(buffer, [])

    def access(self, node: tir.BufferLoad | tir.BufferStore) -> None:
        self.record(BufferRegion(node.buffer, ()), isinstance(node, tir.BufferStore))

    def define(self, var: Var, value: PrimExpr) -> None:
        pass


def accessed_buffers(block: tir.Block) -> tuple[list[Buffer], list[Buffer]]:
    """Give the buffers of `infer_block_regions`, without their boxes."""
    reads, writes = _BufferFinder(block, Analyzer(), ()).run()
    return [each for each in reads if block.init is None or each not in writes], list(writes)


def accessed_regions(
    block: tir.Block,
    analyzer: Analyzer,
    visible: Iterable[Buffer] = (),
    *,
    only: Container[Buffer] | None = None,
) -> tuple[dict[Buffer, list[BufferRegion]], ...]:
    """Give, for reads and then for writes, a box for each access of a buffer from outside."""
    finder = _RegionFinder(block, analyzer, visible)
    finder.only = only
    return finder.run()


def infer_block_regions(
    block: tir.Block, visible: Iterable[Buffer] = ()
) -> tuple[tuple[BufferRegion, ...], tuple[BufferRegion, ...]]:
    """Give the boxes that a block reads and writes, one for each buffer, in order of first access.

    A block with an `init` is not said to read what it writes. A pointer to one of the `visible`
    buffers counts as an access of all of it.
    """
    analyzer = Analyzer()
    reads, writes = accessed_regions(block, analyzer, visible)
    if block.init is not None:
        reads = {buffer: regions for buffer, regions in reads.items() if buffer not in writes}
    return (
        tuple(union_regions(analyzer, regions) for regions in reads.values()),
        tuple(union_regions(analyzer, regions) for regions in writes.values()),
    )

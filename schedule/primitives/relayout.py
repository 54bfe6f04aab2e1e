"""Rewriting every use of a buffer for a new layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...ir import tir
from ...ir.arith import Analyzer, source_region
from ...ir.arith.index_map import IndexMap
from ...ir.error import InvalidValueError
from ...ir.tir import Block, Buffer, BufferRegion, MatchBufferRegion, PrimExpr, Range, Stmt, Var, op
from ...ir.traversal import deep_recursion, rewrite, walk
from ..analysis.iterators import stays_within
from ..error import Refusal

__all__ = ["relaid"]


@deep_recursion()
def relaid(owner: Block, old: Buffer, new: Buffer, layout: IndexMap, analyzer: Analyzer) -> Block:
    """Give a block in which `new[layout(i)]` stands wherever `old[i]` did."""
    result: Block = _Relayout(old, new, layout, analyzer).visit(owner)
    return result


class _Relayout:
    def __init__(self, old: Buffer, new: Buffer, layout: IndexMap, analyzer: Analyzer) -> None:
        self._old, self._new = old, new
        self._layout = layout
        self._analyzer = analyzer

    def visit(self, node: Any) -> Any:
        match node:
            case Buffer():
                return self._new if node is self._old else node
            case BufferRegion() if node.buffer is self._old:
                return self._region(node.replace(region=[*map(self.visit, node.region)]))
            case tir.BufferLoad() | tir.BufferStore() if node.buffer is self._old:
                node = node.map_children(self.visit)
                return node.replace(indices=self._indices(node))
            case tir.For():
                with self._analyzer.scope():
                    bounds = {name: self.visit(getattr(node, name)) for name in ("min", "extent")}
                    self._analyzer.enter(node)
                    return node.updated(body=self.visit(node.body), **bounds)
            case tir.BlockRealize():
                return self._realize(node)
            case Block():
                return self._block(node)
        return node.map_children(self.visit)

    def _realize(self, realize: tir.BlockRealize) -> Stmt:
        block, analyzer = realize.block, self._analyzer
        if not any(node is self._old for node in walk(realize)):
            return realize
        outside = realize.map_children(lambda part: part if part is block else self.visit(part))
        # A domain is not trusted. The predicate is forgotten again, as later steps may move it.
        with analyzer.constraint_scope(realize.predicate):
            pairs = zip(block.iter_vars, realize.iter_values, strict=True)
            proven = [each for each, value in pairs if stays_within(analyzer, value, each.dom)]
        with analyzer.scope():
            for iterator in proven:
                if not op.is_constant(iterator.dom.extent, 1):
                    analyzer.bind(iterator.var, iterator.dom)
            return outside.replace(block=self.visit(block))

    def _block(self, block: Block) -> Block:
        moved: dict[Buffer, MatchBufferRegion] = {}
        while window := next(
            (
                each
                for each in block.match_buffers
                if each.source.buffer is self._old and each.buffer not in moved
            ),
            None,
        ):
            _require_plain(block, window)
            if (source := self._window_source(window)) is None:
                block = _without_window(block, window)
            else:
                moved[window.buffer] = window.replace(source=source)

        def visit(part: Any) -> Any:
            is_moved = isinstance(part, MatchBufferRegion) and part.buffer in moved
            return moved[part.buffer] if is_moved else self.visit(part)

        return block.map_children(visit)

    def _indices(self, access: tir.BufferLoad | tir.BufferStore) -> Sequence[PrimExpr]:
        layout = self._layout
        for axis, index in zip(layout.initial_indices, access.indices, strict=True):
            if index.dtype.lanes > 1 or tir.has_effect(index):
                users = [each for each in layout.final_indices if tir.uses_any(each, {axis})]
                if len(users) != 1 or layout.final_indices[-1] is not axis:
                    raise Refusal(
                        f"the index `{index}` of `{self._old.name}` cannot be taken apart\n"
                        "Keep its axis whole, and last.",
                        access,
                    )
        return layout.map_indices(access.indices, self._analyzer)

    def _region(self, region: BufferRegion) -> BufferRegion:
        try:
            box = self._layout.map_ranges(region.region, self._analyzer)
            return BufferRegion(self._new, tuple(box))
        except InvalidValueError:  # It has no known limits.
            return BufferRegion.full(self._new)

    def _window_source(self, window: MatchBufferRegion) -> BufferRegion | None:
        """Give the box that a window shows in the new layout, if it is still one, in its order."""
        box, shown, analyzer = window.source.region, window.buffer.ndim, self._analyzer
        if tir.reads_memory(window.source):
            raise Refusal(f"the place of the window `{window.buffer.name}` depends on data", window)
        if shown > self._new.ndim:
            return None
        inner = box[len(box) - shown :]
        steps = {Var("step", each.extent.dtype): Range(each.extent) for each in inner}
        corner = [each.min for each in box]
        starts = self._layout.map_indices(corner, analyzer)
        with analyzer.scope():
            for step, interval in steps.items():
                analyzer.bind(step, interval)
            reached = self._layout.map_indices(_shifted(corner, list(steps)), analyzer)
            if not all(map(analyzer.can_prove_equal, reached, _shifted(starts, list(steps)))):
                return None
        extents: list[PrimExpr | int] = [
            *[1] * (len(starts) - shown),
            *(each.extent for each in inner),
        ]
        return BufferRegion(self._new, tuple(map(Range.from_min_extent, starts, extents)))


def _shifted(corner: Sequence[PrimExpr], steps: Sequence[PrimExpr]) -> list[PrimExpr]:
    dropped = len(corner) - len(steps)
    return [*corner[:dropped], *map(op.add, corner[dropped:], steps)]


def _require_plain(block: Block, window: MatchBufferRegion) -> None:
    buffer = window.buffer
    layout = {part for part in (*buffer.strides, buffer.elem_offset) if isinstance(part, Var)}
    fixed = any(stride not in layout for stride in buffer.strides[:-1])
    if fixed or any(isinstance(node, Var) and node in layout for node in walk(block)):
        raise Refusal(
            f"block `{block.name_hint}` relies on the strides of its window `{buffer.name}`\n"
            "Change the layout before `tensorize`.",
            block,
        )


def _without_window(block: Block, window: MatchBufferRegion) -> Block:
    """Have a block reach the cells of a window through the buffer that they are in."""
    source = window.source
    corner = [each.min for each in source.region]

    def direct(node: Any) -> Any:
        match node:
            case tir.BufferLoad() | tir.BufferStore() if node.buffer is window.buffer:
                return node.replace(buffer=source.buffer, indices=_shifted(corner, node.indices))
            case BufferRegion() if node.buffer is window.buffer:
                return source_region(window, node)

    others = [each for each in block.match_buffers if each is not window]
    sizes = zip(reversed(window.buffer.shape), reversed(source.region), strict=False)
    outer = set(tir.variables_in(source))
    defined = {n: each.extent for n, each in sizes if isinstance(n, Var) and n not in outer}
    return tir.substitute(rewrite(block.replace(match_buffers=others), direct), defined)

"""Software prefetches for register-tiled loops.

The hardware prefetcher follows long streams, but misses at the start of each. A tile has many short
ones: the rows that it broadcasts from, and the rows that it is written back to.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from typing import Any, TypeGuard

from ...ir import tir
from ...ir.arith import simplify_index
from ...ir.tir import BufferLoad, BufferStore, For, ForKind, PrimExpr, PrimFunc, Stmt, Var, op
from ...ir.tir.intrinsics import prefetch
from ...ir.tir.nests import (
    loop_over,
    nested,
)
from ...ir.traversal import find, rewrite
from .accumulators import CHUNKS
from .indices import constant_stride, is_contiguous, is_indirect
from .rewriter import ScopedRewriter, kernel_pass

__all__ = [
    "InsertPrefetches",
    "each_line",
    "is_beyond_cache",
    "is_likely_uncached",
    "plain_accesses",
]

_LINE = 64
_LEAST_WORK = 16 << 10
"""Bytes of vector results below which a loop is over before a prefetch could land."""
_LEAST_BUFFER = 256 << 10
"""Bytes below which a buffer is taken to be in L2 already."""
_LEAST_PANEL = 128 << 10
_PANEL_LEAD = 2048
_LARGEST_NEXT_PANEL = 448 << 10
"""Two panels must fit L2."""
_MOST_LINES = 64


@kernel_pass
def InsertPrefetches(function: PrimFunc) -> PrimFunc:
    """Prefetch, while a tile accumulates in registers, its outputs and the next tile's inputs."""
    return _Prefetcher(function).run()


def plain_accesses(
    root: Stmt, around: tuple[For, ...] = ()
) -> Iterator[tuple[Any, tuple[For, ...]]]:
    """Yield the loads and stores whose indices depend on loops alone, with their loops."""
    match root:
        case For():
            yield from plain_accesses(root.body, (*around, root))
        case tir.SeqStmt() | tir.IfThenElse() | tir.Allocate() | tir.DeclBuffer():
            for child in root.children():
                yield from plain_accesses(child, around) if isinstance(child, Stmt) else ()
        case BufferStore():
            named = {let.var for let in find(root, tir.Let)}
            for access in (*find(root.value, BufferLoad), root):
                if not is_indirect(access.indices[0], named):  # type: ignore[attr-defined]
                    yield access, around


def _trip_count(loops: tuple[For, ...]) -> float:
    return math.prod(op.constant_of(loop.extent) or math.inf for loop in loops)


def is_beyond_cache(buffer: tir.Buffer, size: int = _LEAST_BUFFER) -> bool:
    count = op.constant_of(simplify_index(buffer.size))
    return count is None or count * buffer.dtype.itemsize >= size


def is_likely_uncached(
    buffer: tir.Buffer, allocated: Container[Var], size: int = _LEAST_BUFFER
) -> bool:
    """As `is_beyond_cache`, but a temporary of symbolic size counts as a few cached rows."""
    is_unknown = buffer.data in allocated and op.constant_of(simplify_index(buffer.size)) is None
    return not is_unknown and is_beyond_cache(buffer, size)


def _is_over_tiles(node: Any) -> TypeGuard[For]:
    return isinstance(node, For) and CHUNKS not in node.annotations


def _hint(access: Any, index: PrimExpr, level: int) -> Stmt:
    return tir.Evaluate(prefetch(BufferLoad(access.buffer, (index,)), level))


def each_line(access: Any, loops: tuple[For, ...], lead: int, level: int, extra: int = 0) -> Stmt:
    """Prefetch what a dense vector access touches in some loops, or `lead` elements further on."""
    ramp, step = access.indices[0], _LINE // access.buffer.dtype.itemsize
    line = Var("line", "int64")
    count = -(-ramp.lanes // step) + extra
    nest = _hint(access, ramp.base + lead + line * step, level)
    unrolled = [loop.replace(kind=ForKind.UNROLLED) for loop in (*loops, loop_over(line, count))]
    return tir.with_fresh_definitions(nested(unrolled, nest))


class _Prefetcher(ScopedRewriter):
    def __init__(self, function: PrimFunc) -> None:
        super().__init__(function)
        self.following: tuple[Stmt, ...] = ()
        """What runs after the current statement, within one iteration of the innermost loop."""

    def visit(self, node: Any) -> Any:
        if not isinstance(node, Stmt):
            return node
        outer = self.following
        self.following = () if _is_over_tiles(node) else outer
        result = self._sequence(node) if isinstance(node, tir.SeqStmt) else self.descend(node)
        self.following = outer
        return result

    def _sequence(self, node: tir.SeqStmt) -> Stmt:
        statements: list[Stmt] = []
        outer = self.following
        for place, statement in enumerate(node.seq):
            self.following = (*node.seq[place + 1 :], *outer)
            if (nest := self._accumulation(statement)) is None:
                statements.append(self.visit(statement))
                continue
            # A line that is both read and written, as by a chunk of a sum, is prefetched once.
            stored = {each.buffer for one in self.following for each in find(one, BufferStore)}
            for later in self.following:
                statements += self._outputs(later, stored)
            ahead = tir.sequence(*self._inputs(nest), nest[-1].body)
            statements.append(nested(nest, ahead))
        return tir.sequence(*statements)

    def _accumulation(self, statement: Stmt) -> list[For] | None:
        """Give the rolled loops of a nest that does nothing but update a register tile."""
        loops: list[For] = []
        while isinstance(statement, For) and statement.kind is ForKind.SERIAL:
            loops.append(statement)
            statement = statement.body
        stores = [pair for pair in plain_accesses(statement) if isinstance(pair[0], BufferStore)]
        rolled = {loop.loop_var for loop in loops}
        for store, inner in stores:
            stays = store.buffer.data in self.allocated and not tir.uses_any(
                store.indices[0], rolled
            )
            if not stays or any(loop.kind is not ForKind.UNROLLED for loop in inner):
                return None
        work = sum(store.value.dtype.itemsize * _trip_count(inner) for store, inner in stores)
        is_tiled = loops and work >= 4 * _LINE and work * _trip_count(tuple(loops)) >= _LEAST_WORK
        return loops if is_tiled else None

    def _outputs(self, statement: Stmt, stored: Container[tir.Buffer]) -> Iterator[Stmt]:
        for access, loops in plain_accesses(statement):
            if isinstance(access, BufferLoad) and access.buffer in stored:
                continue
            lines = (
                _trip_count(loops) * access.indices[0].dtype.lanes * access.buffer.dtype.itemsize
            )
            if is_contiguous(access.indices[0]) and lines <= _MOST_LINES * _LINE:
                is_in_scope = access.buffer.data not in set(tir.defined_symbols(statement))
                if is_in_scope and is_likely_uncached(access.buffer, self.allocated):
                    yield each_line(access, loops, 0, 2, extra=1)  # A row may start within a line.

    def _inputs(self, nest: list[For]) -> Iterator[Stmt]:
        depth, is_outermost = nest[-1], len(nest) == 1
        tiles = next((each for each in reversed(self.around) if _is_over_tiles(each)), None)
        for load, rows in plain_accesses(depth.body):
            index = load.indices[0]
            moving = tuple(loop for loop in rows if tir.uses_any(index, {loop.loop_var}))
            if not isinstance(load, BufferLoad) or not tir.uses_any(index, {depth.loop_var}):
                continue
            if is_contiguous(index) and is_beyond_cache(load.buffer, _LEAST_PANEL):
                if constant_stride(index.base, depth) == index.dtype.lanes * _trip_count(moving):
                    yield each_line(load, moving, _PANEL_LEAD // load.buffer.dtype.itemsize, 1)
                    yield from self._next_panel(load, (*nest, *moving))
            elif index.dtype.lanes == 1 and len(moving) == 1 and is_outermost and tiles is not None:
                is_stream = constant_stride(index, depth) == 1
                if is_stream and is_likely_uncached(load.buffer, self.allocated, 4 * _LEAST_BUFFER):
                    yield from self._next_rows(load, depth, moving[0], tiles)

    def _next_panel(self, load: BufferLoad, inner: tuple[For, ...]) -> Iterator[Stmt]:
        """Fetch the next panel of packed weights a little at a time, during all uses of this one.

        Otherwise the first tile of each panel would wait for all of it to come from memory.
        """
        if load.buffer.data in self.allocated or not is_beyond_cache(load.buffer):
            return
        ramp: Any = load.indices[0]
        loops = [*self.loops, *inner]
        reusing = [each for each in loops if not tir.uses_any(ramp, {each.loop_var})]
        reusing = [each for each in reusing if each.kind is ForKind.SERIAL]
        within = loops[loops.index(reusing[0]) :] if reusing else []
        panel = _trip_count(tuple(each for each in within if each not in reusing)) * ramp.lanes
        if not within or panel * load.buffer.dtype.itemsize > _LARGEST_NEXT_PANEL:
            return
        rolled = [each for each in within if each.kind is not ForKind.UNROLLED]
        step, steps = tir.const(0, "int64"), tir.const(1, "int64")
        for loop in rolled:
            step, steps = step * loop.extent + loop.loop_var - loop.min, steps * loop.extent
        start = tir.substitute(ramp.base, {each.loop_var: each.min for each in within})
        pace = op.minimum(op.ceildiv(int(panel), steps), _LINE // load.buffer.dtype.itemsize)
        if not tir.uses_any(pace, {each.loop_var for each in within}):
            yield _hint(load, simplify_index(start + int(panel) + step * pace), 2)

    def _next_rows(self, load: BufferLoad, depth: For, row: For, tiles: For) -> Iterator[Stmt]:
        """In each iteration, prefetch from one of the rows that the next tile will read."""

        def unclamped(node: Any) -> Any:
            if not isinstance(node, tir.Min):
                return None
            return node.a if tir.uses_any(node.a, {row.loop_var}) else node.b

        index = rewrite(load.indices[0], unclamped)
        count = op.constant_of(row.extent) or 0
        if tir.uses_any(index, {tiles.loop_var}) and count <= 16:
            which = op.bitwise_and(depth.loop_var, 7 if count <= 8 else 15)
            later = {tiles.loop_var: tiles.loop_var + 1, row.loop_var: which}
            yield _hint(load, tir.substitute(index, later), 2)

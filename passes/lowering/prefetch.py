"""Asking early for the memory that a register-tiled loop will wait for.

The hardware follows long streams, but is surprised at the start of each. A tile has many short
ones: the rows that it broadcasts from, and the rows that it is written back to.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from typing import Any, TypeGuard

from ...ir import tir
from ...ir.arith import linear_coefficients, simplify_index
from ...ir.tir import BufferLoad, BufferStore, For, ForKind, PrimExpr, PrimFunc, Stmt, Var, op
from ...ir.tir.intrinsics import prefetch
from ...ir.traversal import find, rewrite, walk
from .accumulators import CHUNKS
from .rewriter import ScopedRewriter, kernel_pass
from .storage import allocated_buffers

__all__ = ["InsertPrefetches", "each_line", "is_beyond_cache", "is_far", "plain_accesses"]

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
                parts = walk(access.indices[0])  # type: ignore[attr-defined]
                if not any(isinstance(e, BufferLoad | tir.Call) or e in named for e in parts):
                    yield access, around


def _rounds(loops: tuple[For, ...]) -> float:
    return math.prod(op.constant_of(loop.extent) or math.inf for loop in loops)


def is_beyond_cache(buffer: tir.Buffer, size: int = _LEAST_BUFFER) -> bool:
    count = op.constant_of(simplify_index(buffer.size))
    return count is None or count * buffer.dtype.itemsize >= size


def is_far(buffer: tir.Buffer, allocated: Container[Var], size: int = _LEAST_BUFFER) -> bool:
    """Tell the same, but take a kernel's own buffer of unknown size to be a row or a band."""
    is_unknown = buffer.data in allocated and op.constant_of(simplify_index(buffer.size)) is None
    return not is_unknown and is_beyond_cache(buffer, size)


def _is_over_tiles(node: Any) -> TypeGuard[For]:
    return isinstance(node, For) and CHUNKS not in node.annotations


def _is_dense(index: PrimExpr) -> bool:
    return isinstance(index, tir.Ramp) and op.is_constant(index.stride, 1)


def _hint(access: Any, index: PrimExpr, level: int) -> Stmt:
    return tir.Evaluate(prefetch(BufferLoad(access.buffer, (index,)), level))


def each_line(access: Any, loops: tuple[For, ...], lead: int, level: int, extra: int = 0) -> Stmt:
    """Prefetch what a dense vector access touches in some loops, or `lead` elements further on."""
    ramp, step = access.indices[0], _LINE // access.buffer.dtype.itemsize
    line = Var("line", "int64")
    count = -(-ramp.lanes // step) + extra
    nest = _hint(access, ramp.base + lead + line * step, level)
    nest = For(line, tir.const(0), tir.const(count), ForKind.UNROLLED, nest)
    for loop in reversed(loops):
        nest = loop.replace(kind=ForKind.UNROLLED, body=nest)
    return tir.with_fresh_definitions(nest)


class _Prefetcher(ScopedRewriter):
    def __init__(self, function: PrimFunc) -> None:
        super().__init__(function)
        self.allocated = allocated_buffers(function)
        self.following: tuple[Stmt, ...] = ()
        """What runs after the current statement, within one round of the innermost loop."""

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
            # A line that is both read and written, as by a chunk of a sum, is asked for once.
            stored = {each.buffer for one in self.following for each in find(one, BufferStore)}
            for later in self.following:
                statements += self._outputs(later, stored)
            ahead = tir.sequence(*self._inputs(nest), nest[-1].body)
            statements.append(_with_body(statement, nest[-1], ahead))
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
        work = sum(store.value.dtype.itemsize * _rounds(inner) for store, inner in stores)
        is_tiled = loops and work >= 4 * _LINE and work * _rounds(tuple(loops)) >= _LEAST_WORK
        return loops if is_tiled else None

    def _outputs(self, statement: Stmt, stored: Container[tir.Buffer]) -> Iterator[Stmt]:
        for access, loops in plain_accesses(statement):
            if isinstance(access, BufferLoad) and access.buffer in stored:
                continue
            lines = _rounds(loops) * access.indices[0].dtype.lanes * access.buffer.dtype.itemsize
            if _is_dense(access.indices[0]) and lines <= _MOST_LINES * _LINE:
                is_in_scope = access.buffer.data not in set(tir.defined_symbols(statement))
                if is_in_scope and is_far(access.buffer, self.allocated):
                    yield each_line(access, loops, 0, 2, extra=1)  # A row may start within a line.

    def _inputs(self, nest: list[For]) -> Iterator[Stmt]:
        depth, is_outermost = nest[-1], len(nest) == 1
        tiles = next((each for each in reversed(self.around) if _is_over_tiles(each)), None)
        for load, rows in plain_accesses(depth.body):
            index = load.indices[0]
            moving = tuple(loop for loop in rows if tir.uses_any(index, {loop.loop_var}))
            if not isinstance(load, BufferLoad) or not tir.uses_any(index, {depth.loop_var}):
                continue
            if _is_dense(index) and is_beyond_cache(load.buffer, _LEAST_PANEL):
                stride = self._stride(index.base, depth)
                if op.constant_of(stride) == index.dtype.lanes * _rounds(moving):
                    yield each_line(load, moving, _PANEL_LEAD // load.buffer.dtype.itemsize, 1)
                    yield from self._next_panel(load, (*nest, *moving))
            elif index.dtype.lanes == 1 and len(moving) == 1 and is_outermost and tiles is not None:
                is_stream = op.is_constant(self._stride(index, depth), 1)
                if is_stream and is_far(load.buffer, self.allocated, 4 * _LEAST_BUFFER):
                    yield from self._next_rows(load, depth, moving[0], tiles)

    def _next_panel(self, load: BufferLoad, inner: tuple[For, ...]) -> Iterator[Stmt]:
        """Fetch the next panel of packed weights a little at a time, during all uses of this one.

        Otherwise the first tile of each panel would wait for all of it to come from memory.
        """
        if load.buffer.data in self.allocated or not is_beyond_cache(load.buffer):
            return
        ramp: Any = load.indices[0]
        loops = [*(each for each in self.around if isinstance(each, For)), *inner]
        reusing = [each for each in loops if not tir.uses_any(ramp, {each.loop_var})]
        reusing = [each for each in reusing if each.kind is ForKind.SERIAL]
        within = loops[loops.index(reusing[0]) :] if reusing else []
        panel = _rounds(tuple(each for each in within if each not in reusing)) * ramp.lanes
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

    @staticmethod
    def _stride(index: PrimExpr, loop: For) -> PrimExpr | None:
        linear = linear_coefficients(index, [loop.loop_var])
        return None if linear is None else linear[0][0]

    def _next_rows(self, load: BufferLoad, depth: For, row: For, tiles: For) -> Iterator[Stmt]:
        """In each round, prefetch from one of the rows that the next tile will read."""

        def unclamped(node: Any) -> Any:
            is_clamp = isinstance(node, tir.Min)
            return (
                (node.a if tir.uses_any(node.a, {row.loop_var}) else node.b) if is_clamp else None
            )

        index = rewrite(load.indices[0], unclamped)
        count = op.constant_of(row.extent) or 0
        if tir.uses_any(index, {tiles.loop_var}) and count <= 16:
            turn = op.bitwise_and(depth.loop_var, 7 if count <= 8 else 15)
            later = {tiles.loop_var: tiles.loop_var + 1, row.loop_var: turn}
            yield _hint(load, tir.substitute(index, later), 2)


def _with_body(nest: Stmt, inner: For, body: Stmt) -> Stmt:
    assert isinstance(nest, For)
    return nest.replace(body=body if nest is inner else _with_body(nest.body, inner, body))

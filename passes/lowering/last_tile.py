"""Smaller copies of the loop that accumulates a register tile, for tiles at a ragged edge.

    for k in range(K):                      if 263 - t * 64 >= 64: ... as before, with no mask
        for j in vectorized(64):    ->      else:
            if t * 64 + j < 263:                for k in range(K):
                C[..] += ...                        for j in vectorized(8): ...

A fixed edge gets the one copy that it needs. A symbolic one gets a copy for each smaller number of
vectors, or with fewer rows, and each tile runs the smallest that covers it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...ir import tir
from ...ir.arith import Analyzer, conjuncts, simplify_index
from ...ir.base import structural_equal
from ...ir.target import Target
from ...ir.tir import For, ForKind, PrimExpr, PrimFunc, Stmt, op
from ...ir.tir.nests import statements_in
from ...ir.traversal import find, rewrite
from ...schedule.annotations import LONE_ROW_SUMS
from .accumulators import CHUNKS
from .loops import loop_stop
from .rewriter import kernel_pass, statements_only

__all__ = ["NarrowLastTile"]

_LEAST_SAVING = 0.05
"""Of a loop's work. Less is not worth compiling its body twice."""
_LEAST_WORK = 1 << 16
"""Updates of one lane. So many take about a microsecond."""


@kernel_pass
def NarrowLastTile(function: PrimFunc) -> PrimFunc:
    """Give the tiles at an edge fewer vectors or rows, where the others would idle."""
    body = function.body
    sizes = {var for var in tir.free_variables(body) if var.dtype.is_integer}

    def visit(node: Any, runs: float) -> Any:
        if not isinstance(node, Stmt):
            return node
        if isinstance(node, For):
            # `PromoteAccumulators` expects a chunk's loop directly inside the loop over chunks.
            depth: Stmt = node
            while isinstance(depth, For) and CHUNKS in depth.annotations:
                runs *= _trip_count(depth)
                depth = tir.statements_of(depth.body)[0]
            if isinstance(depth, For) and (tile := _as_tile(depth)) is not None:
                return tile.with_copies(node, sizes, runs)
            if depth is not node:
                return node
            runs *= _trip_count(node)
        return node.map_children(lambda child: visit(child, runs))

    if sizes:
        body = rewrite(
            body, lambda node: _skipping_empty_tiles(node, sizes), before=statements_only
        )
    return function.with_body(visit(body, 1))


def _trip_count(loop: For) -> float:
    return op.constant_of(loop.extent) or math.inf


def _skipping_empty_tiles(tiles: Any, sizes: set[tir.Var]) -> For | None:
    """Guard the whole body of a loop over tiles, so that it ends at a symbolic edge."""
    is_chunk = isinstance(tiles, For) and tiles.kind is ForKind.SERIAL
    if not is_chunk or (op.constant_of(tiles.extent) or 0) < 2:
        return None
    inner = statements_in(tiles.body)
    if not any(isinstance(each, For) and each.kind is ForKind.SERIAL for each in inner):
        return None  # `HoistConditions` or `SplitInteriors` ends a loop over single vectors.
    first, *others = _stops(tiles.loop_var, tiles.body, ())
    # The loops of a reduction must stay perfectly nested for `PromoteAccumulators`.
    indices = (index for store in find(tiles, tir.BufferStore) for index in store.indices)
    is_spatial = any(tir.uses_any(index, {tiles.loop_var}) for index in indices)
    for stop in first if is_spatial else ():
        is_shared = all(any(structural_equal(stop, each) for each in own) for own in others)
        if is_shared and tir.uses_any(stop, sizes):
            loop: For = tiles.replace(body=tir.IfThenElse(tiles.loop_var < stop, tiles.body))
            return loop
    return None


def _stops(var: tir.Var, statement: Stmt, inner: tuple[For, ...]) -> Iterator[list[PrimExpr]]:
    """Yield, for each statement in a loop, the ends from which its guards let it do nothing."""
    match statement:
        case For():
            yield from _stops(var, statement.body, (*inner, statement))
        case tir.SeqStmt():
            for each in statement.seq:
                yield from _stops(var, each, inner)
        case tir.IfThenElse(else_case=None) if not tir.has_effect(statement.condition):
            yield from _stops(var, statement.then_case, inner)
        case tir.BlockRealize() if op.is_constant(statement.predicate, 1):
            yield from _stops(var, statement.block.body, inner)
        case tir.BlockRealize():
            stops = []
            for guard in conjuncts(statement.predicate):
                # A guard that ends an inner loop holds at that loop's start, if it holds at all.
                used = [each for each in inner if tir.uses_any(guard, {each.loop_var})]
                if not tir.reads_memory(guard) and all(
                    op.is_constant(each.min, 0) and loop_stop(each.loop_var, guard) is not None
                    for each in used
                ):
                    start = tir.substitute(guard, {each.loop_var: each.min for each in used})
                    stops.append(loop_stop(var, start))
            yield [each for each in stops if each is not None]
        case _:
            yield []


class _Tile(NamedTuple):
    """Loops that do nothing but update one vector, or unrolled rows of vectors."""

    loops: list[For]
    rows: For | None
    body: tir.BlockRealize
    loads: list[tir.BufferLoad]
    """Of other buffers than those that are updated."""

    def with_copies(self, root: For, sizes: set[tir.Var], runs: float) -> Stmt:
        """Version the tile's first loop, or the loops over chunks that are round it."""
        lanes = self.loops[-1]
        across, down = self._stop(lanes), None if self.rows is None else self._stop(self.rows)
        options: list[tuple[For, int, PrimExpr]] = []
        if across is not None and not tir.uses_any(across, sizes):
            work = runs * math.prod(map(_trip_count, self.loops))
            if work >= _LEAST_WORK and (count := self._last_lanes(across)):
                options.append((lanes, count, across >= lanes.extent))
        elif across is not None:
            if self._has_costly_masks(across):
                options.append((lanes, int(_trip_count(lanes)), across >= lanes.extent))
            if self.rows is not None:
                options += [(lanes, count, across > count) for count in self._widths()]
        if self.rows is not None and down is not None and tir.uses_any(down, sizes):
            heights = {count: down > count for count in self._heights(self.rows)}
            if sums := self.loops[0].annotations.get(LONE_ROW_SUMS):
                # Two sums round differently from one, and all rows of a call are to round alike.
                start = {v: tir.const(0, v.dtype) for v in tir.variables_in(down) if v not in sizes}
                in_all = down if sums == 1 else op.maximum(down, tir.substitute(down, start))
                heights[1] = in_all > 1
            options += [(self.rows, count, is_larger) for count, is_larger in heights.items()]
        # The smallest copy is tested for first.
        options.sort(key=lambda each: each[1] / _trip_count(each[0]), reverse=True)
        versions: Stmt = root
        for loop, count, is_larger in options:
            shorter = loop.replace(extent=tir.const(count, loop.extent.dtype))
            copy = _replaced(root, loop, shorter)
            if op.is_constant(simplify_index(is_larger), 0):  # The last tile is the only one.
                versions = copy
            else:
                versions = tir.IfThenElse(is_larger, versions, tir.with_fresh_definitions(copy))
        return versions

    def _stop(self, loop: For) -> PrimExpr | None:
        """Give where a guard ends one of the loops, if that is the same throughout the tile."""
        variables = {each.loop_var for each in self.loops}
        for guard in conjuncts(self.body.predicate):
            stop = None if tir.reads_memory(guard) else loop_stop(loop.loop_var, guard)
            if stop is not None and not tir.uses_any(stop, variables):
                return stop
        return None

    @property
    def _itemsize(self) -> int:
        return max(each.buffer.dtype.itemsize for each in find(self.body, tir.BufferStore))

    def _heights(self, rows: For) -> list[int]:
        """List about half of the rows, and one row too if that takes less time."""
        machine, count = Target.of(None).machine, int(_trip_count(rows))
        vectors = -(-_trip_count(self.loops[-1]) * self._itemsize // machine.vector_bytes)
        # Up to so many rows, a step takes only the latency of one multiply-add.
        free = int(machine.costs.fma_latency / machine.costs.fma / vectors)
        half = max(-(-count // 2), free if free < count else 0)
        return sorted({half, 1 if half > free else half} - {count})

    def _widths(self) -> list[int]:
        """List the numbers of lanes below the tile's that a symbolic edge has copies for."""
        machine, lanes = Target.of(None).machine, int(_trip_count(self.loops[-1]))
        native, unit = machine.vector_bytes // self._itemsize, machine.unit_bytes // self._itemsize
        return sorted(each for each in {unit, *range(native, lanes, native)} if each < lanes)

    def _last_lanes(self, stop: PrimExpr) -> int | None:
        """Give the lanes of the last tile's copy at a fixed edge, if it is to have one."""
        lanes, end = int(_trip_count(self.loops[-1])), Analyzer().polynomial(stop)
        if end.content() % lanes or not end.offset % lanes or end.offset < 0:
            return None
        machine = Target.of(None).machine
        unit, native = machine.unit_bytes // self._itemsize, machine.vector_bytes // self._itemsize
        count = min(-(-(end.offset % lanes) // unit) * unit, lanes)
        rows = 1 if self.rows is None else _trip_count(self.rows)
        if 2 * count == 3 * native and 3 * (rows + 1) >= machine.vector_registers:
            count = min(2 * native, lanes)  # Each of three halves would take a register.
        is_saving = lanes - count >= _LEAST_SAVING * end.offset
        return count if is_saving or self._has_costly_masks(stop) else None

    def _has_costly_masks(self, stop: PrimExpr) -> bool:
        """Tell whether an operand that is not packed is loaded under masks that take registers."""
        lane, edge = {self.loops[-1].loop_var}, set(tir.variables_in(stop))
        indices = (index for load in self.loads for index in load.indices)
        is_masked = any(tir.uses_any(each, lane) and tir.uses_any(each, edge) for each in indices)
        machine = Target.of(None).machine
        return is_masked and not machine.has_mask_registers


def _as_tile(depth: For) -> _Tile | None:
    loops: list[For] = []
    body: Stmt = depth
    while isinstance(body, For):
        loops.append(body)
        body = body.body
    *rolled, lanes = loops
    if depth.kind is not ForKind.SERIAL or lanes.kind is not ForKind.VECTORIZED:
        return None
    if not isinstance(body, tir.BlockRealize) or not (stores := list(find(body, tir.BufferStore))):
        return None
    if any(each.buffer.dtype.lanes > 1 for each in stores):  # Its loop does not become a vector.
        return None
    indexing = {var for each in stores for at in each.indices for var in tir.variables_in(at)}
    has_rows = rolled[-1].kind is ForKind.UNROLLED and rolled[-1].loop_var in indexing
    rows = rolled.pop() if has_rows else None
    cells = loops[len(rolled) :]
    if any(each.loop_var in indexing for each in rolled) or not all(
        op.is_constant(each.min, 0) and op.constant_of(each.extent) for each in cells
    ):
        return None
    outputs, tile = {each.buffer for each in stores}, {each.loop_var for each in cells}
    loads = [each for each in find(body, tir.BufferLoad) if each.buffer not in outputs]
    if rows is not None and any(tile <= set(tir.variables_in(each)) for each in loads):
        return None  # It is a tile of windows, whose edge `SplitInteriors` narrows.
    taps, indices = {each.loop_var for each in rolled}, [i for e in loads for i in e.indices]
    slides = any(tir.uses_any(each, tile) and tir.uses_any(each, taps) for each in indices)
    if rows is None and (slides or rolled[-1].kind is not ForKind.SERIAL):
        return None  # It is a row of windows.
    return _Tile(loops, rows, body, loads)


def _replaced(root: For, old: For, new: For) -> Stmt:
    return rewrite(root, before=lambda node: new if node is old else statements_only(node))

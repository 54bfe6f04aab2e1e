"""Replacing gathers by row loads and shuffles.

for k:                                 for strip:
    for j in vectorized:         ->        transposed[0:16, :] = transpose of A[:, 16 columns]
        B[k, j] = A[j, k]                  for k in the strip:
                                               for j in vectorized: B[k, j] = transposed[k, j]
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...ir import tir
from ...ir.arith import linear_coefficients
from ...ir.base import structural_equal
from ...ir.dtype import INT64
from ...ir.tir import Buffer, BufferLoad, BufferStore, For, ForKind, PrimExpr, PrimFunc, Stmt, Var
from ...ir.tir.intrinsics import all_of, prefetch
from ...ir.tir.nests import (
    loop_over,
)
from ...ir.traversal import find, rewrite
from .indices import is_indirect
from .prefetch import is_beyond_cache
from .rewriter import ScopedRewriter, kernel_pass
from .storage import with_allocation

__all__ = ["TransposeTiles"]

_LEAST_EXTENT = 5
"""Below this, the back end's strided loads do as well."""
_MOST_LANES = 128


@kernel_pass
def TransposeTiles(function: PrimFunc) -> PrimFunc:
    """Load by rows, and transpose in registers, what a vectorized loop reads by columns."""
    return _Transposer(function).run()


def _ramp(start: PrimExpr, lanes: int) -> tuple[PrimExpr]:
    return (tir.Ramp(tir.op.cast(start, INT64), tir.const(1, INT64), lanes),)


class _Transposer(ScopedRewriter):
    def visit(self, node: Any) -> Any:
        if isinstance(node, For) and node.kind in (ForKind.SERIAL, ForKind.UNROLLED):
            if (lanes := _vector_loop(node)) and (loads := _column_loads(node, lanes)):
                return self._in_strips(node, lanes, loads)
        return self.descend(node) if isinstance(node, Stmt) else node

    def _in_strips(self, rows: For, lanes: For, loads: list[BufferLoad]) -> Stmt:
        side = 8 if max(load.dtype.itemsize for load in loads) > 4 else 16
        width = -(-(tir.op.constant_of(lanes.extent) or 0) // side) * side
        strip, row = Var(f"{rows.loop_var.name}_strip", INT64), Var(rows.loop_var.name, INT64)
        strips = loop_over(strip, tir.op.ceildiv(rows.extent, side))
        transposed = [
            tir.decl_buffer(
                [tir.const(side * width, INT64)], load.dtype, "transposed", scope="local"
            )
            for load in loads
        ]

        def from_transposed(node: Any) -> Any:
            for load, buffer in zip(loads, transposed, strict=True):
                if isinstance(node, BufferLoad) and structural_equal(node, load):
                    return buffer[row * width + lanes.loop_var - lanes.min]
            return None

        first = rows.min + strip * side
        tiles = [loop.loop_var for loop in self.loops]
        body = tir.substitute(
            rewrite(rows.body, before=from_transposed), {rows.loop_var: first + row}
        )
        with self.inside(strips):
            count = self.analyzer.simplify(tir.op.minimum(rows.extent - strip * side, side))
            corner = {rows.loop_var: first, lanes.loop_var: lanes.min}
            # The hardware follows few streams, so prefetch what a later strip, or tile, will read.
            lead = {strip: strip + 4}
            if tiles and self.analyzer.const_int_bound(rows.extent).max_value <= _MOST_LANES:
                lead = {tiles[-1]: tiles[-1] + 1}
                body = tir.sequence(*_next_outputs(body, lanes, width, lead), body)
            fills = [
                self._fill(buffer, load, corner, lead, side)
                for load, buffer in zip(loads, transposed, strict=True)
            ]
        body = tir.sequence(*fills, loop_over(row, count, ForKind.SERIAL, body))
        for buffer in transposed:
            body = with_allocation(buffer, body)
        return strips.replace(body=body)

    def _fill(
        self,
        transposed: Buffer,
        load: BufferLoad,
        corner: dict[Var, PrimExpr],
        lead: dict[Var, PrimExpr],
        side: int,
    ) -> Stmt:
        """Fill `transposed` square by square. Loads are masked only at the buffer's ends."""
        square, row, column = (Var(name, INT64) for name in ("square", "row", "column"))
        width = (tir.op.constant_of(transposed.shape[0]) or 0) // side
        (along, first_column), (across, first_row) = corner.items()
        at = {along: first_column + column, across: first_row + square * side + row}
        index = self.analyzer.simplify(tir.substitute(load.indices[0], at))
        squares = loop_over(square, width // side)
        rows = loop_over(row, side, ForKind.UNROLLED)
        columns = loop_over(column, side, ForKind.VECTORIZED)
        with self.inside(squares, rows, columns):
            edges = (index >= 0, index < load.buffer.shape[0])
            needed = [edge for edge in edges if not self.analyzer.can_prove(edge)]
        tile = tir.decl_buffer([tir.const(side * side, INT64)], load.dtype, "tile", scope="local")
        loaded = BufferLoad(load.buffer, (index,), all_of(*needed) if needed else None)
        ahead = tir.substitute(loaded.replace(predicate=None), {**lead, column: 0})
        hint = tir.Evaluate(prefetch(ahead, 2)) if is_beyond_cache(load.buffer) else None
        copy = columns.replace(body=BufferStore(tile, loaded, (row * side + column,)))
        fill = rows.replace(body=tir.sequence(hint, copy))

        whole = _ramp(tir.const(0), side * side)
        picks = tir.as_exprs(lane % side * side + lane // side for lane in range(side * side))
        shuffle = BufferStore(tile, tir.Shuffle((tile[whole],), picks), whole)
        line = Var("line", INT64)
        keep = BufferStore(
            transposed, tile[_ramp(line * side, side)], _ramp(line * width + square * side, side)
        )
        steps = (fill, shuffle, loop_over(line, side, ForKind.UNROLLED, keep))
        return squares.replace(body=with_allocation(tile, tir.sequence(*steps)))


def _next_outputs(body: Stmt, lanes: For, width: int, lead: dict[Var, PrimExpr]) -> Iterator[Stmt]:
    """Prefetch the row that a tile's neighbour will write."""
    store = lanes.body.then_case if isinstance(lanes.body, tir.IfThenElse) else lanes.body
    for each in find(body, BufferStore) if isinstance(store, BufferStore) else ():
        if is_beyond_cache(each.buffer) and not tir.reads_memory(each.indices[0]):
            line, step = Var("line", INT64), max(64 // each.buffer.dtype.itemsize, 1)
            at = {**lead, lanes.loop_var: lanes.min + line * step}
            ahead = BufferLoad(each.buffer, (tir.substitute(each.indices[0], at),))
            yield loop_over(
                line, -(-width // step), ForKind.UNROLLED, tir.Evaluate(prefetch(ahead, 2))
            )


def _vector_loop(rows: For) -> For | None:
    """Give the vectorized loop that is all of a loop's body, if both are long enough."""
    inner = rows.body
    while isinstance(inner, tir.IfThenElse) and inner.else_case is None:
        inner = inner.then_case
    if not isinstance(inner, For) or inner.kind is not ForKind.VECTORIZED:
        return None
    if tir.reads_memory(rows.range) or tir.uses_any(inner.min, {rows.loop_var}):
        return None
    is_long = (tir.op.constant_of(rows.extent) or _LEAST_EXTENT) >= _LEAST_EXTENT
    fits = _LEAST_EXTENT <= (tir.op.constant_of(inner.extent) or 0) <= _MOST_LANES
    return inner if is_long and fits else None


def _column_loads(rows: For, lanes: For) -> list[BufferLoad]:
    """List the distinct loads that are dense along the rows' loop, and far apart across lanes."""
    if tir.has_effect(rows):
        return []
    written = {store.buffer.data for store in find(rows, BufferStore)}
    inner = set(tir.defined_symbols(lanes.body))
    found: list[BufferLoad] = []
    for load in find(lanes, BufferLoad):
        index = load.indices[0]
        if load.buffer.data in written or load.predicate is not None or load.dtype.lanes > 1:
            continue
        if is_indirect(index, inner):
            continue
        linear = linear_coefficients(index, [rows.loop_var, lanes.loop_var])
        if linear is not None and tir.op.is_constant(linear[0][0], 1):
            stride = tir.op.constant_of(linear[0][1])
            is_new = not any(structural_equal(load, other) for other in found)
            if is_new and (stride is None or abs(stride) >= _LEAST_EXTENT):
                found.append(load)
    return found

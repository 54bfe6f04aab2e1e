"""Replacing gathers by row loads and shuffles.

for k:                                 for strip:
    for j in vectorized:         ->        transposed[0:16, :] = transpose of A[:, 16 columns]
        B[k, j] = A[j, k]                  for k in the strip:
                                               for j in vectorized: B[k, j] = transposed[k, j]

That keeps the order of the rows. A plain copy or map, whose order is free, goes to `squares`.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any

from ...ir import tir
from ...ir.arith import linear_coefficients
from ...ir.base import structural_equal
from ...ir.dtype import INT64
from ...ir.target import Target
from ...ir.tir import Buffer, BufferLoad, BufferStore, For, ForKind, PrimExpr, PrimFunc, Stmt, Var
from ...ir.tir.intrinsics import all_of, prefetch
from ...ir.tir.nests import (
    loop_over,
    nested,
)
from ...ir.traversal import find, rewrite
from .indices import is_indirect
from .loops import loop_stop
from .prefetch import is_beyond_cache
from .rewriter import ScopedRewriter, kernel_pass
from .squares import in_squares, ramp, square_side, transposed_in_place
from .storage import with_allocation

__all__ = ["TransposeTiles"]

_LEAST_EXTENT = 5
"""Below this, the back end's strided loads do as well."""
_MOST_LANES = 128


@kernel_pass
def TransposeTiles(function: PrimFunc) -> PrimFunc:
    """Load by rows, and transpose in registers, what a vectorized loop reads by columns."""
    return _Transposer(function).run()


class _Transposer(ScopedRewriter):
    def visit(self, node: Any) -> Any:
        if isinstance(node, For) and node.kind in (ForKind.SERIAL, ForKind.UNROLLED):
            if (lanes := _vector_loop(node)) and (loads := _column_loads(node, lanes)):
                return self._versions(node, lanes, loads)
        return self.descend(node) if isinstance(node, Stmt) else node

    def _versions(self, rows: For, lanes: For, loads: list[BufferLoad]) -> Stmt:
        """Transpose only as many lanes as a ragged tile has. If they are very few, copy them."""
        used = self._used_lanes(rows, lanes)
        whole = lanes if used is None else lanes.replace(extent=used, body=lanes.body.then_case)  # type: ignore[attr-defined]
        is_plain = rows.body is lanes and all(load.predicate is None for load in loads)
        if is_plain and (direct := in_squares(self, rows, whole, loads)) is not None:
            return direct
        if used is None:
            return self._in_strips(rows, lanes, loads)

        squares = self._in_strips(rows, lanes, loads, used)
        if set(tir.variables_in(used)) <= {loop.loop_var for loop in self.loops}:  # It is fixed.
            return squares
        scalars = lanes.replace(extent=tir.const(_LEAST_EXTENT - 1, INT64), kind=ForKind.UNROLLED)
        plain = rewrite(rows, before=lambda node: scalars if node is lanes else None)
        return tir.IfThenElse(used < _LEAST_EXTENT, tir.with_fresh_definitions(plain), squares)

    def _used_lanes(self, rows: For, lanes: For) -> PrimExpr | None:
        """Give how many lanes pass a guard that is the same in all rows."""
        match lanes.body:
            case tir.IfThenElse(condition=guard, else_case=None) if not tir.reads_memory(guard):
                with self.inside(lanes):
                    is_exact = self.analyzer.is_exact(guard)
                stop = loop_stop(lanes.loop_var, guard) if is_exact else None
                if stop is not None and not tir.uses_any(stop, {rows.loop_var}):
                    used = self.analyzer.simplify(tir.op.minimum(stop - lanes.min, lanes.extent))
                    return used if self.analyzer.is_exact(used) else None
        return None

    def _in_strips(
        self,
        rows: For,
        lanes: For,
        loads: list[BufferLoad],
        used: PrimExpr | None = None,
    ) -> Stmt:
        itemsize = max(load.dtype.itemsize for load in loads)
        side = 8 if itemsize > 4 else 16  # A cache line of each row that is read.
        square = min(square_side(itemsize), side)
        if (length := tir.op.constant_of(rows.extent)) and length < side:  # Skip empty squares.
            side = -(-length // square) * square
        width = -(-(tir.op.constant_of(lanes.extent) or 0) // square) * square
        squares = tir.op.ceildiv(lanes.extent if used is None else used, square)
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
                    cell, zero = (
                        buffer[row * width + lanes.loop_var - lanes.min],
                        tir.const(0, load.dtype),
                    )
                    return (
                        cell if load.predicate is None else tir.Select(load.predicate, cell, zero)
                    )
            return None

        first = rows.min + strip * side
        tiles = [loop.loop_var for loop in self.loops]
        body = rows.body
        if used is not None and not Target.of(None).machine.has_mask_registers:
            # `SplitInteriors` gives a loop of this length whole vectors and a tail.
            shortened = lanes.replace(extent=used, body=lanes.body.then_case)  # type: ignore[attr-defined]
            body = rewrite(body, before=lambda node: shortened if node is lanes else None)
        body = tir.substitute(rewrite(body, before=from_transposed), {rows.loop_var: first + row})
        with self.inside(strips):
            count = self.analyzer.simplify(tir.op.minimum(rows.extent - strip * side, side))
            corner = {rows.loop_var: first, lanes.loop_var: lanes.min}
            # The hardware follows few streams, so prefetch what a later strip, or tile, will read.
            lead = {strip: strip + 4}
            if tiles and self.analyzer.const_int_bound(rows.extent).max_value <= _MOST_LANES:
                lead = {tiles[-1]: tiles[-1] + 1}
                body = tir.sequence(*_next_outputs(body, lanes, width, lead), body)
            fills = [
                self._fill(buffer, load, corner, lead, squares, square, side)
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
        count: PrimExpr,
        side: int,
        height: int,
    ) -> Stmt:
        """Fill `transposed` by squares that fit the registers. Only a buffer's ends are masked."""
        square, part, row, column = (Var(n, INT64) for n in ("square", "part", "row", "column"))
        width = (tir.op.constant_of(transposed.shape[0]) or 0) // height
        (along, first_column), (across, first_row) = corner.items()
        at = {along: first_column + part * side + column, across: first_row + square * side + row}
        index = self.analyzer.simplify(tir.substitute(load.indices[0], at))
        squares, parts = loop_over(square, count), loop_over(part, height // side)
        rows = loop_over(row, side, ForKind.UNROLLED)
        columns = loop_over(column, side, ForKind.VECTORIZED)
        with self.inside(squares, parts, rows, columns):
            edges = (index >= 0, index < load.buffer.shape[0])
            inside = all_of(*(edge for edge in edges if not self.analyzer.can_prove(edge)))
        tile = tir.decl_buffer([tir.const(side * side, INT64)], load.dtype, "tile", scope="local")

        def copy(mask: PrimExpr | None) -> Stmt:
            store = BufferStore(
                tile, BufferLoad(load.buffer, (index,), mask), (row * side + column,)
            )
            return tir.with_fresh_definitions(nested([rows, columns], store))

        fill = copy(None if tir.op.is_constant(inside, 1) else inside)
        if not (tir.op.is_constant(inside, 1) or Target.of(None).machine.has_mask_registers):
            corners = product((0, side - 1), repeat=2)
            tests = (tir.substitute(inside, {row: y, column: x}) for y, x in corners)
            fill = tir.IfThenElse(self.analyzer.simplify(all_of(*tests)), copy(None), fill)
        ahead = tir.substitute(BufferLoad(load.buffer, (index,)), {**lead, part: 0, column: 0})
        hints = rows.replace(body=tir.Evaluate(prefetch(ahead, 2)))

        line = Var("line", INT64)
        place = ramp((part * side + line) * width + square * side, side)
        keep = BufferStore(transposed, tile[ramp(line * side, side)], place)
        steps = tir.sequence(
            fill, transposed_in_place(tile, side), loop_over(line, side, ForKind.UNROLLED, keep)
        )
        body = with_allocation(tile, steps)
        body = parts.replace(body=body) if height > side else tir.substitute(body, {part: 0})
        return squares.replace(
            body=tir.sequence(hints if is_beyond_cache(load.buffer) else None, body)
        )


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
        if load.buffer.data in written or load.dtype.lanes > 1:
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

"""Transposing a tile in squares, each of which goes from its loads to its stores in registers.

for k:                                  for each square:
    for j in vectorized:         ->         tile[0:8, 0:8] = transpose of 8 rows of A
        B[k, j] = A[j, k]                   B[8 rows, 8 columns] = tile

The last square along each axis overlaps the one before, so nothing is masked. A tile that is too
small for one takes smaller squares, or scalars.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...ir import tir
from ...ir.arith import linear_coefficients, negated
from ...ir.base import structural_equal
from ...ir.dtype import INT64
from ...ir.machine import Machine
from ...ir.target import Target
from ...ir.tir import Buffer, BufferLoad, BufferStore, For, ForKind, PrimExpr, Stmt, Var, op
from ...ir.tir.intrinsics import has_call, prefetch
from ...ir.tir.nests import EDGES, guarded, loop_over, nested
from ...ir.traversal import find, rewrite, walk
from .indices import constant_stride
from .prefetch import is_beyond_cache
from .rewriter import Guard, ScopedRewriter
from .simplify import simplified_in
from .storage import with_allocation

__all__ = ["in_squares", "ramp", "square_side", "transposed_in_place"]

_LEAST_SQUARE = 4
"""With 128-bit registers, a row of 64-bit elements takes two."""
_LARGEST_SQUARE = 16
"""More rows than this do not fit the registers beside their shuffles."""
_ALIASING_BYTES = 1024
"""The 64 rows of a tile, a multiple of this apart, fall in 4 sets of L1, which cannot hold them."""

Version = tuple[PrimExpr, Callable[[], Stmt]]


def ramp(start: PrimExpr, lanes: int) -> tuple[PrimExpr]:
    return (tir.Ramp(op.cast(start, INT64), tir.const(1, INT64), lanes),)


def square_side(itemsize: int) -> int:
    lanes = Target.of(None).machine.vector_bytes // itemsize
    return min(max(lanes, _LEAST_SQUARE), _LARGEST_SQUARE)


def transposed_in_place(tile: Buffer, side: int) -> Stmt:
    """The back end knows this statement, and shuffles in registers."""
    whole = ramp(tir.const(0), side * side)
    picks = tir.as_exprs(lane % side * side + lane // side for lane in range(side * side))
    return BufferStore(tile, tir.Shuffle((tile[whole],), picks), whole)


def in_squares(
    place: ScopedRewriter, rows: For, lanes: For, loads: Sequence[BufferLoad]
) -> Stmt | None:
    """Run an unguarded store for all rows and lanes, unless the order of its cells may matter."""
    store = lanes.body
    if not isinstance(store, BufferStore) or not _is_map(store):
        return None
    steps = linear_coefficients(store.indices[0], [rows.loop_var, lanes.loop_var])
    if steps is None or not all(op.is_constant(each.min, 0) for each in (rows, lanes)):
        return None
    pitch, stride = steps[0]
    with place.inside(rows):
        if not op.is_constant(stride, 1) or not place.analyzer.can_prove(pitch >= lanes.extent):
            return None
    outer = place.loops[-1].loop_var if place.loops else None
    tile = _Tile(rows, lanes, store, loads, pitch, outer)
    return simplified_in(place, _first_of(place, list(tile.versions())))


def _is_map(store: BufferStore) -> bool:
    """Tell whether a store makes all of its loads, and may be made twice."""
    return (
        store.predicate is None
        and all(each.buffer.data is not store.buffer.data for each in find(store, BufferLoad))
        and not any(isinstance(each, tir.And | tir.Or) for each in walk(store))
        and not any(has_call(store, name) for name in ("if_then_else", "checked_index"))
    )


def _first_of(place: ScopedRewriter, versions: list[Version]) -> Stmt:
    """Run the first version whose test holds. One that cannot be reached is not made."""
    (test, make), *others = versions
    if place.analyzer.can_prove(test):
        return make()
    if place.analyzer.can_prove(negated(test)):
        return _first_of(place, others)
    with place.inside(Guard(negated(test))):
        rest = _first_of(place, others)
    return tir.IfThenElse(test, make(), rest)


@dataclass(frozen=True)
class _Tile:
    rows: For
    lanes: For
    store: BufferStore
    loads: Sequence[BufferLoad]
    """Those that are contiguous along the rows' loop."""
    pitch: PrimExpr
    """From one row of the output to the next."""
    outer: Var | None
    """The counter of the loop over tiles."""

    def versions(self) -> Iterator[Version]:
        machine, height, width = Target.of(None).machine, self.rows.extent, self.lanes.extent
        itemsize = max(each.dtype.itemsize for each in self.loads)
        side = square_side(itemsize)
        # Rows a multiple of 4 KiB apart share a set of L1, so a line that is left half written
        # would be evicted before its other half came.
        count = 2 if side * itemsize < machine.line_bytes else 1
        yield (
            (height >= side) & (width >= side * count),
            partial(self._squares, side, count, machine),
        )
        if side * count > 2 * _LEAST_SQUARE:
            half = 2 * _LEAST_SQUARE
            yield (height >= half) & (width >= half), partial(self._squares, half)
        least = _LEAST_SQUARE
        if side * count > least:
            yield (height >= least) & (width >= least), partial(self._squares, least)
        if isinstance(pitch := self.pitch, Var):
            for size in range(1, least):
                yield (
                    op.equal(pitch, size) & op.equal(width, size),
                    partial(self._interleaved, size),
                )
        yield width < least, partial(self._scalars, self.lanes, self.rows)
        yield tir.const(True), partial(self._scalars, self.rows, self.lanes)

    def _scalars(self, *order: For) -> Stmt:
        loops = [each.replace(kind=ForKind.SERIAL, annotations={EDGES: 1}) for each in order]
        return tir.with_fresh_definitions(nested(loops, self.store))

    def _interleaved(self, count: int) -> Stmt:
        """Write whole rows of a few cells, which LLVM turns into shuffles and whole vectors."""
        lanes = self.lanes.replace(extent=tir.const(count, INT64), kind=ForKind.UNROLLED)
        loops = nested([self.rows.replace(kind=ForKind.SERIAL), lanes], self.store)
        return tir.with_fresh_definitions(loops)

    def _squares(self, side: int, count: int = 1, machine: Machine | None = None) -> Stmt:
        """Go in steps of `count` squares side by side. With a machine, prefetch as it needs."""
        row, column = self.rows.loop_var, self.lanes.loop_var
        loops, corner = [], []
        for each, size in ((self.lanes, side * count), (self.rows, side)):
            step = Var(f"{each.loop_var.name}_square", INT64)
            loops.append(loop_over(step, op.ceildiv(each.extent, size)))
            corner.append(op.minimum(step * size, each.extent - size))
        (left, top), line, lane = corner, Var("line", INT64), Var("lane", INT64)
        lines = loop_over(line, side, ForKind.UNROLLED)
        vector = loop_over(lane, side, ForKind.VECTORIZED)
        tiles, steps, stores = [], [], []
        for start in range(0, side * count, side):
            shape = [tir.const(side * side, INT64)]
            made = [tir.decl_buffer(shape, e.dtype, "tile", scope="local") for e in self.loads]
            for load, tile in zip(self.loads, made, strict=True):
                value = tir.substitute(load, {row: top + lane, column: left + start + line})
                fill = nested([lines, vector], BufferStore(tile, value, (line * side + lane,)))
                steps += [tir.with_fresh_definitions(fill), transposed_in_place(tile, side)]
            cells = [tile[line * side + lane] for tile in made]
            store = rewrite(self.store, before=partial(self._replaced, cells))
            store = tir.substitute(store, {row: top + line, column: left + start + lane})
            stores.append(tir.with_fresh_definitions(vector.replace(body=store)))
            tiles += made
        # A math function is too long to repeat, and hides the cost of reading the tile back.
        kind = ForKind.SERIAL if list(find(self.store.value, tir.Call)) else ForKind.UNROLLED
        body = tir.sequence(*steps, lines.replace(kind=kind, body=tir.sequence(*stores)))
        for tile in tiles:
            body = with_allocation(tile, body)
        if machine is not None and self.outer is not None:
            later = {self.outer: self.outer + 1}
            written = BufferLoad(self.store.buffer, self.store.indices)
            hints = [
                *(
                    tir.substitute(each, {**later, row: top, column: left + start + line})
                    for each in self.loads
                    for start in range(0, side * count, side)
                ),
                tir.substitute(written, {**later, row: top + line, column: left}),
            ]
            # Zen fetches ahead in all of a tile's rows from L3, but not from memory.
            least = (
                machine.l3_bytes // 4 if machine.follows_streams else machine.resident_bytes // 2
            )
            # An index that reads a table would read past its end, for the tile after the last.
            direct = (each for each in hints if not tir.reads_memory(each.indices[0]))
            wanted = (each for each in direct if is_beyond_cache(each.buffer, least))
            ahead = tir.sequence(*(tir.Evaluate(prefetch(each, 2)) for each in wanted))
            ahead = tir.with_fresh_definitions(lines.replace(body=ahead))
            total = op.cast(written.buffer.size, INT64) * written.dtype.itemsize
            body = tir.sequence(guarded(total >= least, ahead), body)
        return nested(loops[::-1] if self._goes_along_output() else loops, body)

    def _goes_along_output(self) -> bool:
        """Tell whether to finish rows of the output first, since only those may share a set."""

        def may_alias(access: BufferLoad | BufferStore, loop: For) -> bool:
            stride = constant_stride(access.indices[0], loop)
            return stride is None or stride * access.buffer.dtype.itemsize % _ALIASING_BYTES == 0

        is_input_safe = not any(may_alias(each, self.lanes) for each in self.loads)
        return is_input_safe and may_alias(self.store, self.rows)

    def _replaced(self, cells: Sequence[PrimExpr], node: Any) -> Any:
        pairs = zip(self.loads, cells, strict=True) if isinstance(node, BufferLoad) else ()
        return next((cell for load, cell in pairs if structural_equal(node, load)), None)

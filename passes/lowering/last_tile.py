"""A narrow copy of a loop's body, for a last tile that is mostly beyond the edge.

for t in range(5):                      for t in range(5):
    ...                                     if t < 4: ... as before
        for j in vectorized(64):    ->      else: ...
            if t * 64 + j < 263:                for j in vectorized(8):
                C[..] += ...                        if 256 + j < 263: ...

Where the edge is symbolic, a register tile gets a copy with half of its rows, or half of its lanes,
which runs if the other half lies beyond the edge. Only the loop that accumulates is copied.

for k in range(K):                      if n - t * 8 > 4: ... as before
    for i in unroll(8):             ->  else:
        if t * 8 + i < n: ...               for k in range(K):
                                                for i in unroll(4): ...
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...ir import tir
from ...ir.arith import conjuncts, simplify_index
from ...ir.base import structural_equal
from ...ir.target import Target
from ...ir.tir import For, ForKind, PrimExpr, PrimFunc, Stmt, op
from ...ir.tir.nests import nested
from ...ir.traversal import find, rewrite
from .accumulators import CHUNKS
from .loops import loop_stop
from .rewriter import kernel_pass, statements_only

__all__ = ["NarrowLastTile"]

_FEWEST_LANES = 8
_LEAST_SAVING = 0.06
"""Of a loop's work. Less is not worth compiling its body twice."""
_LEAST_WORK = 1 << 18


@kernel_pass
def NarrowLastTile(function: PrimFunc) -> PrimFunc:
    """Give the last of a few tiles shorter vectors, if at least half of its lanes would idle."""

    def outermost(node: Any) -> Any:
        found = _versioned(node) if isinstance(node, For) else None
        return statements_only(node) if found is None else found

    def accumulation(node: Any) -> Any:
        found = _with_halves(node, sizes) if isinstance(node, For) else None
        if found is None and isinstance(node, For) and CHUNKS in node.annotations:
            return node  # `PromoteAccumulators` expects a chunk's loop directly inside this one.
        return statements_only(node) if found is None else found

    body = rewrite(function.body, before=outermost)
    sizes = {var for var in tir.free_variables(body) if var.dtype.is_integer}
    if sizes:
        body = rewrite(
            body, lambda node: _skipping_empty_tiles(node, sizes), before=statements_only
        )
        body = rewrite(body, before=accumulation)
    return function.with_body(body)


def _skipping_empty_tiles(tiles: Any, sizes: set[tir.Var]) -> For | None:
    """Guard the whole body of a loop over tiles, so that it ends at a symbolic edge."""
    is_chunk = isinstance(tiles, For) and tiles.kind is ForKind.SERIAL
    if not is_chunk or (op.constant_of(tiles.extent) or 0) < 2 or not any(_updates(tiles.body, 1)):
        return None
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


def _with_halves(depth: For, sizes: set[tir.Var]) -> Stmt | None:
    """Version a loop that does nothing but update one tile of rows of vectors."""
    loops: list[For] = []
    body: Stmt = depth
    while isinstance(body, For):
        loops.append(body)
        body = body.body
    kinds = [each.kind for each in loops]
    if kinds[0] is not ForKind.SERIAL or kinds[-2:] != [ForKind.UNROLLED, ForKind.VECTORIZED]:
        return None
    if not isinstance(body, tir.BlockRealize):
        return None
    *rolled, rows, lanes = loops
    stores = list(find(body, tir.BufferStore))
    indexing = {var for each in stores for at in each.indices for var in tir.variables_in(at)}
    if any(each.loop_var in indexing for each in rolled) or rows.loop_var not in indexing:
        return None
    outputs, tile = {each.buffer for each in stores}, {rows.loop_var, lanes.loop_var}
    inputs = (each for each in find(body, tir.BufferLoad) if each.buffer not in outputs)
    if any(tile <= set(tir.variables_in(each)) for each in inputs):
        return None  # It is a tile of windows, whose edge `SplitInteriors` narrows.
    result: Stmt = depth
    native = Target.of(None).machine.vector_bytes // stores[0].buffer.dtype.itemsize
    for loop, unit in ((lanes, native), (rows, 1)):
        extent = op.constant_of(loop.extent) or 0
        half = -(-extent // (2 * unit)) * unit
        for guard in conjuncts(body.predicate) if 0 < half < extent else ():
            stop = None if tir.reads_memory(guard) else loop_stop(loop.loop_var, guard)
            if stop is None or not tir.uses_any(stop, sizes) or not op.is_constant(loop.min, 0):
                continue
            if not tir.uses_any(stop, {each.loop_var for each in loops}):
                shorter = loop.replace(extent=tir.const(half, loop.extent.dtype))
                copy = nested([shorter if each is loop else each for each in loops], body)
                result = tir.IfThenElse(stop > half, result, tir.with_fresh_definitions(copy))
                break
    return None if result is depth else result


def _versioned(tiles: For) -> Stmt | None:
    count = op.constant_of(tiles.extent)
    is_rolled = tiles.kind in (ForKind.SERIAL, ForKind.PARALLEL)
    if not (is_rolled and op.is_constant(tiles.min, 0) and count and 1 < count < 1 / _LEAST_SAVING):
        return None
    last = {tiles.loop_var: tiles.extent - 1}
    saved = work = 0
    for loop, iterations in _updates(tiles.body, 1):
        lanes = op.constant_of(loop.extent) or 0
        work += count * iterations * lanes
        saved += iterations * (lanes - (_needed_lanes(loop, last) or lanes))
    if work < _LEAST_WORK or saved < _LEAST_SAVING * work:
        return None

    def narrowed(node: Any) -> Any:
        lanes = isinstance(node, For) and _needed_lanes(node, last)
        return node.replace(extent=tir.const(lanes, node.extent.dtype)) if lanes else None

    edge = tir.substitute(rewrite(tiles.body, narrowed, before=statements_only), last)
    is_inner = tiles.loop_var < tiles.extent - 1
    return tiles.replace(
        body=tir.IfThenElse(is_inner, tiles.body, tir.with_fresh_definitions(edge))
    )


def _updates(statement: Stmt, iterations: int) -> Iterator[tuple[For, int]]:
    """Yield the vectorized loops that accumulate, and how often each is known to run."""
    if isinstance(statement, For) and statement.kind is ForKind.VECTORIZED:
        written = {store.buffer for store in find(statement, tir.BufferStore)}
        if any(load.buffer in written for load in find(statement, tir.BufferLoad)):
            yield statement, iterations
        return
    iterations *= (op.constant_of(statement.extent) or 1) if isinstance(statement, For) else 1
    for child in statement.children():
        yield from _updates(child, iterations) if isinstance(child, Stmt) else ()


def _needed_lanes(loop: For, last: dict[tir.Var, PrimExpr]) -> int | None:
    """Give a power of two, at most half of a vector, beyond which its guards pass no lane."""
    body, lanes = loop.body, op.constant_of(loop.extent)
    if loop.kind is not ForKind.VECTORIZED or not isinstance(body, tir.BlockRealize):
        return None
    if not lanes or not op.is_constant(loop.min, 0):
        return None
    for guard in conjuncts(body.predicate):
        stop = loop_stop(loop.loop_var, guard) if tir.uses_any(guard, set(last)) else None
        if stop is None:
            continue
        if used := op.constant_of(simplify_index(tir.substitute(stop, last))):
            needed = max(1 << (used - 1).bit_length(), _FEWEST_LANES)
            return needed if 2 * needed <= lanes else None
    return None

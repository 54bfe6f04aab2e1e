"""A narrow copy of a loop's body, for a last tile that is mostly beyond the edge.

for t in range(5):                      for t in range(5):
    ...                                     if t < 4: ... as before
        for j in vectorized(64):    ->      else: ...
            if t * 64 + j < 263:                for j in vectorized(8):
                C[..] += ...                        if 256 + j < 263: ...
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...ir import tir
from ...ir.arith import conjuncts, simplify_index
from ...ir.tir import For, ForKind, PrimExpr, PrimFunc, Stmt, op
from ...ir.traversal import find, rewrite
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

    return function.with_body(rewrite(function.body, before=outermost))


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

"""Reductions over a size that is 0 at run time.

A block's `init` runs with the first element, so with no element it needs loops of its own:

    for k in range(n):                  if n <= 0:
        with T.init(): B[i] = 0    ->       B[i] = 0
        B[i] += A[i, k]                 for k in range(n): ...
"""

from __future__ import annotations

from typing import Any

from ...ir import tir
from ...ir.arith import Analyzer
from ...ir.tir import ForKind, PrimFunc, Stmt, op
from ...ir.tir.reductions import ReductionNest, has_identity, reduction_nests
from ...ir.traversal import find, rewrite, walk
from .rewriter import kernel_pass, statements_only

__all__ = ["InitializeEmptyReductions"]


@kernel_pass
def InitializeEmptyReductions(function: PrimFunc) -> PrimFunc:
    """Give each cell of a reduction with no elements its initial value."""
    inits: dict[Any, list[Stmt]] = {}
    for nest in reduction_nests(function.body):
        if has_identity(nest.block) and not op.is_constant(nest.is_empty, 0):
            if (init := _empty_init(function, nest)) is not None:
                inits.setdefault(_name(nest.statement), []).append(init)

    def preceded(node: Any) -> Any:
        found = inits.get(_name(node))
        return tir.sequence(*found, node) if found else None

    return rewrite(function, preceded, before=statements_only) if inits else function


def _name(statement: Stmt) -> Any:
    """Give what identifies a loop or a block while its body is rebuilt."""
    if isinstance(statement, tir.BlockRealize) and statement.block.iter_vars:
        return statement.block.iter_vars[0].var
    return statement.loop_var if isinstance(statement, tir.For) else None


def _empty_init(function: PrimFunc, nest: ReductionNest) -> Stmt | None:
    cells, analyzer = nest.empty_cells(), Analyzer()
    for statement in (function, *nest.path[: nest.top], *cells.loops):
        analyzer.enter(statement)
    if analyzer.can_prove(op.logical_not(nest.is_empty)):
        return None
    guards = [analyzer.simplify(guard) for guard in cells.guards]
    if any(op.is_constant(guard, 0) for guard in guards):
        return None
    is_tile = all(loop.kind in (ForKind.UNROLLED, ForKind.VECTORIZED) for loop in cells.loops)
    init = cells._replace(guards=guards).nest(nest.init, is_rolled=not is_tile)
    if not nest.needs_loops(init):
        return init
    return None if _is_unused(nest) else nest.refusal()


def _is_unused(nest: ReductionNest) -> bool:
    """Tell whether a reduction's results live only in its loops, where nothing else reads them."""
    results = {store.buffer for store in find(nest.block, tir.BufferStore)}
    memory = {buffer.data for buffer in results}
    others = walk(nest.statement, lambda node: node is not nest.realize)
    is_used = any(
        (isinstance(node, tir.Var) and node in memory)
        or (isinstance(node, tir.BufferLoad) and node.buffer.data in memory)
        or isinstance(node, tir.MatchBufferRegion)
        for node in others
    )
    return not is_used and results <= set(tir.defined_symbols(nest.statement))

"""Deciding at run time whether a loop over symbolic sizes is worth threads."""

from __future__ import annotations

from functools import reduce
from typing import Any

from ...ir import tir
from ...ir.arith import simplify_index
from ...ir.dtype import INT64
from ...ir.tir import For, ForKind, PrimExpr, PrimFunc, Stmt, op
from ...ir.tir.nests import IS_WORTH_THREADS, LEAST_PARALLEL_STORES
from ...ir.traversal import find, rewrite
from .rewriter import kernel_pass, statements_only

__all__ = ["GuardLaunches"]


@kernel_pass
def GuardLaunches(function: PrimFunc) -> PrimFunc:
    """Give each loop that has `tirjit.least_parallel_stores` the test that its launch makes."""

    def guard(node: Any) -> Any:
        if not isinstance(node, For) or node.kind is not ForKind.PARALLEL:
            return None
        if not isinstance(least := node.annotations.get(LEAST_PARALLEL_STORES), int):
            return None
        loop = node.replace(annotations=node.annotations.without(LEAST_PARALLEL_STORES))
        if (count := _stores(loop)) is None:
            return loop
        return tir.AttrStmt(0, IS_WORTH_THREADS, simplify_index(count) >= least, loop)

    return rewrite(function, guard, before=statements_only)


def _stores(statement: Stmt) -> PrimExpr | None:
    """Count scalar stores, as if each iteration were like the first. None if data decides."""
    counts = [_stores(each) for each in statement.children() if isinstance(each, Stmt)]
    known = [each for each in counts if each is not None]
    if len(known) < len(counts) or isinstance(statement, tir.While):
        return None
    if not known:
        is_store = isinstance(statement, tir.BufferStore)
        return tir.const(statement.value.dtype.lanes if is_store else 0, INT64)  # type: ignore[attr-defined]
    total: PrimExpr = reduce(op.maximum if isinstance(statement, tir.IfThenElse) else op.add, known)
    match statement:
        case For():
            first = tir.substitute(total, {statement.loop_var: statement.min})
            total = op.cast(statement.extent, INT64) * first
        case tir.LetStmt():
            total = tir.substitute(total, {statement.var: statement.value})
    return (
        None if tir.reads_memory(total) or next(find(total, tir.Call), None) is not None else total
    )

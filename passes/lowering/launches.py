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

_FEW_ROUNDS = 8
"""The guess at the length of a `while` loop, or of one that data decides, in plain loops."""


@kernel_pass
def GuardLaunches(function: PrimFunc) -> PrimFunc:
    """Give each loop that has `tirjit.least_parallel_stores` the test that its launch makes."""

    guesses = function.has_nonzero_attr(tir.PLAIN_LOOPS)

    def guard(node: Any) -> Any:
        if not isinstance(node, For) or node.kind is not ForKind.PARALLEL:
            return None
        if not isinstance(least := node.annotations.get(LEAST_PARALLEL_STORES), int):
            return None
        loop = node.replace(annotations=node.annotations.without(LEAST_PARALLEL_STORES))
        if (count := _stores(loop, guesses)) is None:
            return loop
        return tir.AttrStmt(0, IS_WORTH_THREADS, simplify_index(count) >= least, loop)

    return rewrite(function, guard, before=statements_only)


def _stores(statement: Stmt, guesses: bool) -> PrimExpr | None:
    """Count scalar stores, as if each iteration were like the first. None if data decides.

    If it `guesses`, data decides nothing, and the middle iteration stands for a triangle's others.
    """
    counts = [_stores(each, guesses) for each in statement.children() if isinstance(each, Stmt)]
    known = [each for each in counts if each is not None]
    if len(known) < len(counts) or (isinstance(statement, tir.While) and not guesses):
        return None
    if not known:
        is_store = isinstance(statement, tir.BufferStore)
        return tir.const(statement.value.dtype.lanes if is_store else 0, INT64)  # type: ignore[attr-defined]
    total: PrimExpr = reduce(op.maximum if isinstance(statement, tir.IfThenElse) else op.add, known)
    match statement:
        case For(loop_var=var, min=usual, extent=extent):
            if guesses:
                extent = tir.const(_FEW_ROUNDS, extent.dtype) if _is_unknown(extent) else extent
                usual += (extent - 1) // 2
            total = op.cast(extent, INT64) * tir.substitute(total, {var: usual})
        case tir.While():
            total *= _FEW_ROUNDS
        case tir.LetStmt(var, value):
            if guesses and _is_unknown(value) and tir.uses_any(total, {var}):
                return _stores(_with_few_rounds(statement.body, var), guesses)
            total = tir.substitute(total, {var: value})
    return None if _is_unknown(total) else total


def _is_unknown(value: PrimExpr) -> bool:
    return tir.reads_memory(value) or next(find(value, tir.Call), None) is not None


def _with_few_rounds(body: Stmt, unknown: tir.Var) -> Stmt:
    """Guess at the loops whose extents depend on a variable."""
    variables = {unknown}
    for let in find(body, tir.LetStmt):
        variables |= {let.var} if tir.uses_any(let.value, variables) else set()

    def guess(node: Any) -> Any:
        if isinstance(node, For) and tir.uses_any(node.range, variables):
            return node.replace(min=0, extent=tir.const(_FEW_ROUNDS, node.extent.dtype))
        return None

    return rewrite(body, guess, before=statements_only)

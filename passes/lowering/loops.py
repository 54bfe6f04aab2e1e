"""Moving conditions out of loops, and choosing the loops to unroll."""

from __future__ import annotations

import math
from typing import Any

from ...ir import tir
from ...ir.arith import Analyzer, conjuncts, render
from ...ir.arith.division import quotient
from ...ir.arith.normalizer import as_facts
from ...ir.arith.polynomial import Variable
from ...ir.tir import For, ForKind, PrimExpr, PrimFunc, Stmt, op
from ...ir.tir.intrinsics import all_of
from ...ir.tir.nests import (
    UNROLL_STEPS,
    guarded,
)
from ...ir.traversal import rewrite, walk
from .rewriter import ScopedRewriter, kernel_pass, statements_only

__all__ = ["HoistConditions", "UnrollLoop", "loop_stop", "unrolled_steps"]

_LONGEST_TILE_LOOP = 32
_LARGEST_TILE = 4096
"""Elements. A larger buffer cannot be kept in registers."""


@kernel_pass
def HoistConditions(function: PrimFunc) -> PrimFunc:
    """Test each condition outside the loops that it does not depend on, or make it a loop's end."""
    return _Hoister(function).run()


class _Hoister(ScopedRewriter):
    def visit(self, node: Any) -> Any:
        if not isinstance(node, Stmt):
            return node
        node = self.descend(node)
        match node:
            case tir.IfThenElse(then_case=tir.IfThenElse(else_case=None) as inner, else_case=None):
                both = op.logical_and(node.condition, inner.condition)
                return node.replace(condition=both, then_case=inner.then_case)
            case For(body=tir.IfThenElse(else_case=None) as test):
                return self._hoisted(node, test)
        return node

    def _hoisted(self, loop: For, test: tir.IfThenElse) -> Stmt:
        outside, inside = [], []
        end = given_end = loop.min + loop.extent
        may_move = not tir.reads_memory(end)
        for condition in conjuncts(test.condition):
            may_move = may_move and not tir.has_effect(condition)
            if not may_move or tir.reads_memory(condition):
                inside.append(condition)
            elif not tir.uses_any(condition, {loop.loop_var}):
                outside.append(condition)
            elif self._may_shorten(loop) and (stop := self._stop(loop, condition)) is not None:
                end = op.minimum(end, stop)
            else:
                inside.append(condition)
        extent = loop.extent if end is given_end else self.analyzer.simplify(end - loop.min)
        body = test.replace(condition=all_of(*inside)) if inside else test.then_case
        loop = loop.replace(extent=extent, body=body)
        return guarded(all_of(*outside), loop)

    def _may_shorten(self, loop: For) -> bool:
        """Tell whether a loop may lose its constant extent. One over a register tile may not."""
        if loop.kind in (ForKind.UNROLLED, ForKind.VECTORIZED):
            return False
        extent = op.constant_of(loop.extent)
        if extent is None or extent > _LONGEST_TILE_LOOP:
            return True
        tiles = {
            data
            for data, buffer in self.allocated.items()
            if (op.constant_of(buffer.size) or math.inf) <= _LARGEST_TILE
        }
        return not any(
            node.buffer.data in tiles and tir.uses_any(index, {loop.loop_var})
            for node in walk(loop.body)
            if isinstance(node, tir.BufferLoad | tir.BufferStore)
            for index in node.indices
        )

    def _stop(self, loop: For, condition: PrimExpr) -> PrimExpr | None:
        with self.inside(loop):
            if not self.analyzer.is_exact(condition):
                return None
        # For the greatest `k`, the end that `i <= k` gives would wrap.
        stop = loop_stop(loop.loop_var, condition)
        fits = stop is not None and all(map(self.analyzer.is_exact, (stop, stop - loop.min)))
        return stop if fits else None


def loop_stop(var: tir.Var, condition: PrimExpr) -> PrimExpr | None:
    """Give `stop` such that a condition over index arithmetic says `var < stop`."""
    if not isinstance(condition, tir.LT | tir.LE | tir.GT | tir.GE) or condition.a.dtype.is_float:
        return None
    plain = Analyzer()  # What holds inside the loop need not hold where its end is worked out.
    (fact,) = as_facts(
        type(condition), plain.polynomial(condition.b) - plain.polynomial(condition.a)
    )
    factor, rest = fact.split(Variable.of(var))
    if (factor.constant or 0) >= 0 or var in rest.variables:
        return None
    return render(quotient(plain, rest, -factor) + 1)


@kernel_pass
def UnrollLoop(function: PrimFunc) -> PrimFunc:
    """Mark the inner loops that `pragma_auto_unroll_max_step` asks for. LLVM unrolls them."""

    def apply_pragma(node: Any) -> Any:
        if not isinstance(node, For):
            return None
        if node.kind is ForKind.UNROLLED and op.constant_of(node.extent) is None:
            node = node.replace(kind=ForKind.SERIAL)
        budget = node.annotations.get(UNROLL_STEPS)
        return _unrolled_within(node, budget) if isinstance(budget, int) else node

    return rewrite(function, apply_pragma, before=statements_only)


def _unrolled_within(root: For, budget: int) -> For:
    def mark(node: Any) -> Any:
        fits = (
            isinstance(node, For) and node.kind is ForKind.SERIAL and unrolled_steps(node) <= budget
        )
        return node.replace(kind=ForKind.UNROLLED) if fits else None

    return rewrite(root, mark, before=statements_only)


def unrolled_steps(statement: Stmt) -> float:
    """Count the stores that a statement would become if all its loops were unrolled."""
    inner = (
        sum(unrolled_steps(child) for child in statement.children() if isinstance(child, Stmt)) or 1
    )
    if isinstance(statement, For):
        extent = op.constant_of(statement.extent)
        return math.inf if extent is None or statement.kind is ForKind.PARALLEL else extent * inner
    return inner

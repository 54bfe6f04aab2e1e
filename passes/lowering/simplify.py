"""Simplifying expressions and dropping what does nothing."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ...ir import tir
from ...ir.arith import negated
from ...ir.base import structural_equal
from ...ir.node import Node
from ...ir.tir import PrimExpr, PrimFunc, Stmt, op
from ...ir.tir.intrinsics import has_call, if_then_else, is_call
from ...ir.tir.limits import measure
from ...ir.tir.nests import (
    statements_in,
    with_lets,
)
from ...ir.traversal import rewrite, summary, walk
from .rewriter import Guard, ScopedRewriter, kernel_pass, statements_only

__all__ = ["LowerDivision", "RemoveNoOp", "Simplifier", "Simplify", "simplified_in"]

_DIVISIONS = (tir.Div, tir.Mod, tir.FloorDiv, tir.FloorMod)
_WIDEST_MARGIN = 16
"""By which a pad or a stencil passes the end of its row."""
_LARGEST_WRAP = 24
"""In nodes. Its operands are repeated, so nested remainders would double at each level."""


@kernel_pass
def Simplify(function: PrimFunc) -> PrimFunc:
    """Simplify by what is known at each place, and remove constant tests and unit loops."""
    return Simplifier(function).run()


class Simplifier(ScopedRewriter):
    def learn(self, node: Node) -> None:
        if not isinstance(node, tir.BlockRealize):
            super().learn(node)
            match node:  # In the variant of a kernel for one size, strides become constant.
                case Guard(tir.EQ(tir.Var(dtype="int64") as size, tir.IntImm() as fixed)):
                    if all(size is not loop.loop_var for loop in self.loops):
                        self.analyzer.bind(size, fixed)
            return
        # A block's body must stay in terms of its iterators, not of the loop variables.
        self.analyzer.assume(node.predicate)
        for var, value in node.bindings.items():
            low, high = self.analyzer.const_int_bound(value)
            if not math.isinf(high - low):
                self.analyzer.bind(var, tir.Range(int(low), int(high) + 1))

    def visit(self, node: Any) -> Any:
        index, value = self.analyzer.simplify, self.analyzer.simplify_value
        match node:
            case PrimExpr():
                return _without_constant_masks(value(node))
            case tir.For():
                loop = node.replace(min=index(node.min), extent=index(node.extent))
                if self.analyzer.can_prove(loop.extent <= 0):
                    return tir.nothing()
                if op.is_constant(loop.extent, 1) and not tir.reads_memory(loop.min):
                    if not any(isinstance(each, tir.Block) for each in statements_in(loop.body)):
                        return self.visit(tir.substitute(loop.body, {loop.loop_var: loop.min}))
                return loop.replace(body=self.visit_inside(loop, loop.body))
            case tir.BlockRealize():
                block, predicate = self.visit_inside(node, node.block), index(node.predicate)
                values = tuple(map(index, node.iter_values))
                return node.replace(iter_values=values, predicate=predicate, block=block)
            case tir.IfThenElse():
                condition = value(node.condition)
                if isinstance(condition, tir.IntImm):
                    return self.visit(
                        node.then_case if condition else node.else_case or tir.nothing()
                    )
                then_case = self.visit_inside(Guard(condition), node.then_case)
                other = node.else_case and self.visit_inside(
                    Guard(negated(condition)), node.else_case
                )
                return node.replace(condition=condition, then_case=then_case, else_case=other)
            case tir.AssertStmt() if op.is_constant(value(node.condition), 1):
                return self.visit(node.body)
            case tir.BufferStore():
                mask = None if node.predicate is None else value(node.predicate)
                indices = tuple(map(index, node.indices))
                return node.replace(value=self.visit(node.value), indices=indices, predicate=mask)
            case tir.Allocate():
                return node.replace(extents=map(index, node.extents), body=self.visit(node.body))
        return self.descend(node)


def simplified_in(place: ScopedRewriter, statement: Stmt) -> Stmt:
    """Simplify a new statement by what is known where a rewriter is."""
    simplifier = Simplifier(place.function)
    simplifier.analyzer = place.analyzer
    result: Stmt = simplifier.visit(statement)
    return result


def _without_constant_masks(value: PrimExpr) -> PrimExpr:
    def unmasked(node: Node) -> Node | None:
        match node:
            case tir.BufferLoad(predicate=tir.IntImm(value=holds)) if node.dtype.lanes == 1:
                return node.replace(predicate=None) if holds else tir.const(0, node.dtype)
        return None

    return rewrite(value, unmasked, once=True)


def _matters(node: Node) -> bool:
    """Tell whether evaluating an expression can do anything, such as fail a check."""
    return tir.has_effect(node) or has_call(node, "checked_index")


@kernel_pass
def RemoveNoOp(function: PrimFunc) -> PrimFunc:
    """Drop statements without effect, and definitions that nothing uses."""
    used: set[Node] = set()

    def clean(node: Any) -> Any:
        result = _without_idle_parts(node, used)
        if result is node:
            own = (child for child in node.children() if not isinstance(child, Stmt))
            used.update(var for child in own for var in tir.variables_in(child))
        return result

    return function.with_body(rewrite(function.body, clean, before=statements_only))


def _without_idle_parts(statement: Stmt, used: set[Node]) -> Stmt:
    """Simplify a statement whose parts are done. `used` has every variable that they mention."""
    match statement:
        case tir.Evaluate(value=value) if is_call(value, "assume") or not _matters(value):
            return tir.nothing()
        case tir.BufferStore(value=value) if is_call(value, "undef") and not _matters(statement):
            return tir.nothing()
        case tir.SeqStmt():
            return tir.sequence(statement)
        case tir.LetStmt(var=var, value=value) if var not in used and not _matters(value):
            return statement.body
        case tir.DeclBuffer() if tir.is_nothing(statement.body):
            return statement.body
        case tir.Allocate() if statement.buffer_var not in used:
            return statement.body
        case tir.For() if tir.is_nothing(statement.body) and not _matters(statement):
            return statement.body
        case tir.IfThenElse(else_case=other) if other is None or tir.is_nothing(other):
            if tir.is_nothing(statement.then_case) and not _matters(statement.condition):
                return statement.then_case
    return statement


@kernel_pass
def LowerDivision(function: PrimFunc) -> PrimFunc:
    """Truncate instead of flooring where the two agree, since that is what the CPU does.

    A task of fused loops divides by their symbolic extents once, when it starts. A periodic index
    divides only where it wraps.
    """
    # A task's divisions are named first, so that each is proven once and not at every access.
    named = rewrite(function, _with_task_divisions_named, before=statements_only)
    return rewrite(_DivisionLowerer(named).run(), _with_wraps_named, before=statements_only)


def _is_open_division(node: Node) -> bool:
    if not isinstance(node, _DIVISIONS):
        return False
    return node.dtype == "int64" and not isinstance(node.b, tir.IntImm)


def _has_division(root: Node) -> bool:
    return summary(root, "_divides", lambda node, parts: any(parts) or isinstance(node, _DIVISIONS))


def _is_wrap(node: Node, counter: tir.Var) -> bool:
    """Tell whether a value is a periodic index of a loop, as `_DivisionLowerer` leaves it."""
    match node:
        case tir.Call(
            intrinsic="if_then_else", args=(_, index, tir.Mod() | tir.FloorMod() as rest)
        ):
            return index is rest.a and _is_open_division(rest) and tir.uses_any(index, {counter})
    return False


def _with_task_divisions_named(node: Any) -> Stmt | None:
    is_task = isinstance(node, tir.For) and node.kind is tir.ForKind.PARALLEL
    return _with_named(node, _is_open_division) if is_task else None


def _with_wraps_named(node: Any) -> Stmt | None:
    if not isinstance(node, tir.For) or node.kind is tir.ForKind.PARALLEL:
        return None
    return _with_named(node, lambda each: _is_wrap(each, node.loop_var))


def _with_named(loop: tir.For, is_wanted: Callable[[Node], bool]) -> Stmt | None:
    """LLVM does not move a division by a variable out of a condition, since it might trap."""
    if not _has_division(loop.body) or not any(map(is_wanted, walk(loop.body))):
        return None
    inner: set[Any] = set(tir.defined_symbols(loop.body))
    values: dict[tir.Var, PrimExpr] = {}

    def named(node: Any) -> Any:
        if isinstance(node, tir.Buffer):
            return node
        if not is_wanted(node):
            return None
        if has_call(node, "checked_index") or tir.reads_memory(node) or tir.uses_any(node, inner):
            return None
        same = (var for var, value in values.items() if structural_equal(value, node))
        if (var := next(same, None)) is None:
            values[var := tir.Var("part", node.dtype)] = node
        return var

    body = rewrite(loop.body, before=named)
    return loop.replace(body=with_lets(values, body))


class _DivisionLowerer(ScopedRewriter):
    def visit(self, node: Any) -> Any:
        if not _has_division(node):
            return node
        result = self.descend(node)
        if isinstance(node, tir.FloorDiv | tir.FloorMod) and node.dtype == "int64":
            positive = tir.And(node.a >= 0, node.b >= 0)
            if self.analyzer.is_exact(positive) and self.analyzer.can_prove(positive):
                result = (tir.Div if type(node) is tir.FloorDiv else tir.Mod)(result.a, result.b)
            if isinstance(node, tir.FloorMod) and self._seldom_wraps(node):
                a, b = result.a, result.b
                return if_then_else(op.logical_and(a >= 0, a < b), a, result)
        return result

    def _seldom_wraps(self, node: tir.FloorMod) -> bool:
        """Tell whether a remainder is of a counter that passes its period by a margin at most."""
        if not _is_open_division(node) or tir.reads_memory(node) or tir.has_effect(node):
            return False
        is_near = tir.And(node.a >= -_WIDEST_MARGIN, node.a <= node.b + _WIDEST_MARGIN)
        return measure(node).nodes <= _LARGEST_WRAP and self.analyzer.can_prove(is_near)

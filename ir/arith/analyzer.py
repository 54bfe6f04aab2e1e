"""Simplifying and bounding expressions."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from .. import tir
from ..dtype import INT32, INT64
from ..tir import PrimExpr, Range, Var, op
from ..tir.intrinsics import all_of, if_then_else
from ..tir.limits import measure
from ..traversal import deep_recursion
from . import division
from .conditions import conjuncts, has_deep_choices, negated
from .normalizer import Normalizer, as_facts
from .polynomial import Atom, Choice, Greatest, Least, Polynomial, Quotient, Remainder, Variable
from .rendering import render, render_like

__all__ = ["Analyzer", "ConstIntBound", "Interval", "linear_coefficients", "simplify_index"]

_MOST_GROWTH = 200
"""In nodes. A normal form that is longer by more than this is no simpler."""


class ConstIntBound(NamedTuple):
    """Inclusive limits, which are infinite where there is none."""

    min_value: float
    max_value: float


class Interval(NamedTuple):
    """Inclusive limits, which are None where there is none."""

    low: PrimExpr | None
    high: PrimExpr | None


class Analyzer(Normalizer):
    """Reasons about index arithmetic, which is exact, and about values, which wrap."""

    def simplify(self, expr: PrimExpr, steps: int = 2) -> PrimExpr:
        """Simplify index arithmetic, or a condition over it."""
        expr = tir.as_expr(expr)
        if isinstance(expr, tir.IntImm) or tir.has_effect(expr):
            return expr
        return self._simplify(expr)

    def _simplify(self, expr: PrimExpr) -> PrimExpr:
        if self.is_exhausted:
            return expr
        if expr.dtype.is_bool and expr.dtype.lanes == 1:
            return self._simplify_condition(expr)
        if expr.dtype not in (INT32, INT64):
            return self.simplify_inside(expr)
        polynomial = self.polynomial(expr)
        if any(abs(value) >= 1 << 62 for value in polynomial.terms.values()):
            return expr
        if polynomial.size > measure(expr).nodes + _MOST_GROWTH:
            return expr
        result = render(polynomial, expr.dtype)
        if not polynomial.is_linear and isinstance(expr, tir.Mul):
            factored = self.simplify_inside(expr)  # `(m - 2) * (n - 2)` is best left as it is.
            return min(result, factored, key=lambda form: measure(form).nodes)
        return result

    def simplify_inside(self, expr: PrimExpr, *, whole: bool = False) -> PrimExpr:
        match expr:
            case _ if whole:
                return self._simplify(expr)
            case tir.BufferLoad() | tir.Call() | tir.Let():
                return self._simplify_parts(expr)
            case tir.Cast() if {expr.dtype.element, expr.value.dtype.element} != {INT32, INT64}:
                return self._simplify_parts(expr)
        if expr.dtype.is_float:
            return self._simplify_parts(expr)
        return _refolded(expr.map_children(self._simplify))

    def _simplify_condition(self, condition: PrimExpr) -> PrimExpr:
        match condition:
            case tir.And() | tir.Not() | tir.Call(intrinsic="likely") if (
                parts := conjuncts(condition)
            ) and parts[0] is not condition:
                kept = []
                with self.scope():
                    for part in parts:
                        kept.append(self._simplify(part))
                        self.assume(part)
                return all_of(*kept)
            case tir.Or():
                first = self._simplify(condition.a)
                with self.constraint_scope(negated(condition.a)):
                    return op.logical_or(first, self._simplify(condition.b))
            case tir.Comparison() if condition.a.dtype in (INT32, INT64):
                return self._simplify_comparison(condition)
        return self.simplify_inside(condition)

    def _simplify_comparison(self, comparison: tir.Comparison) -> PrimExpr:
        if self.can_prove(comparison):
            return tir.const(True)
        if self.can_prove(negated(comparison)):
            return tir.const(False)
        left, right = self.polynomial(comparison.a), self.polynomial(comparison.b)
        if not left.terms.keys() & right.terms.keys():
            return self.simplify_inside(comparison)
        lead = left - right
        left = Polynomial({key: value for key, value in lead.terms.items() if key and value > 0})
        left = left or Polynomial.of(lead.offset)
        dtype = comparison.a.dtype
        return type(comparison)(render(left, dtype), render(left - lead, dtype))

    @deep_recursion()
    def simplify_value(self, expr: PrimExpr) -> PrimExpr:
        """Simplify any expression. It wraps, rounds and passes NaN just as it did."""
        return self._simplify_value(expr)

    def _simplify_value(self, expr: PrimExpr) -> PrimExpr:
        if self.is_exhausted:
            return expr
        reasonable = expr.dtype in (INT32, INT64) or isinstance(expr, tir.Comparison)
        if reasonable and not tir.reads_memory(expr) and not has_deep_choices(expr):
            if self.is_exact(expr) and self.is_exact(result := self._simplify(expr)):
                return result
        return self._simplify_parts(expr)

    def _simplify_parts(self, expr: PrimExpr) -> PrimExpr:
        match expr:
            case tir.BufferLoad():
                indices = tuple(map(self.simplify, expr.indices))
                mask = None if expr.predicate is None else self._simplify_value(expr.predicate)
                return expr.replace(indices=indices, predicate=mask)
            case tir.Call(intrinsic="checked_index", args=(index, extent, *place)):
                return expr.replace(args=(self.simplify(index), self.simplify(extent), *place))
            case tir.Call(intrinsic="if_then_else", args=(condition, chosen, other)):
                return if_then_else(
                    self._simplify_value(condition),
                    self._simplify_under(condition, chosen),
                    self._simplify_under(negated(condition), other),
                )
            case tir.And() | tir.Or():
                guard = expr.a if isinstance(expr, tir.And) else negated(expr.a)
                parts = self._simplify_value(expr.a), self._simplify_under(guard, expr.b)
                return (
                    type(expr)(*parts) if tir.has_effect(expr) else op.rebuilt(type(expr), *parts)
                )
            case tir.Let():
                value = self._simplify_value(expr.value)
                with self.scope():
                    self.enter(expr)
                    return expr.replace(value=value, body=self._simplify_value(expr.body))
        return _refolded(expr.map_children(self._simplify_child))

    def _simplify_child(self, child: Any) -> Any:
        return self._simplify_value(child) if isinstance(child, PrimExpr) else child

    def _simplify_under(self, condition: PrimExpr, expr: PrimExpr) -> PrimExpr:
        with self.constraint_scope(condition, wraps=True):
            return self._simplify_value(expr)

    def inequality(self, test: PrimExpr) -> Polynomial | None:
        """Restate `<`, `<=`, `>` or `>=` of integers as a polynomial that is not negative."""
        if isinstance(test, tir.LT | tir.LE | tir.GT | tir.GE) and test.a.dtype.is_integer:
            return as_facts(type(test), self.polynomial(test.b) - self.polynomial(test.a))[0]
        return None

    def const_int_bound(self, expr: PrimExpr | int) -> ConstIntBound:
        """Give constant limits of index arithmetic."""
        polynomial = self.polynomial(tir.as_expr(expr))
        low, high = self.bounds(polynomial)
        if not math.isinf(high):
            high = self._least_limit(polynomial, low, int(high))
        if not math.isinf(low):
            low = -self._least_limit(-polynomial, -high, int(-low))
        return ConstIntBound(low, high)

    def _least_limit(self, polynomial: Polynomial, low: float, high: int) -> int:
        """Search below an interval's upper end, since intervals lose what terms have in common."""
        if not self.proves(-polynomial + (high - 1)):
            return high
        failing = int(max(low, high - (1 << 40))) - 1
        while high - failing > 1:
            middle = (failing + high) // 2
            failing, high = (
                (failing, middle) if self.proves(-polynomial + middle) else (middle, high)
            )
        return high

    def interval(self, expr: PrimExpr, relax: Mapping[Var, Range]) -> Interval:
        """Give the limits of an index as some variables, outermost first, run over their ranges."""
        limits = self.polynomial_interval(expr, relax)
        return Interval(*(None if end is None else render_like(end, expr) for end in limits))

    def polynomial_interval(
        self, expr: PrimExpr, relax: Mapping[Var, Range]
    ) -> tuple[Polynomial | None, Polynomial | None]:
        with self.scope():
            for var, stretch in relax.items():
                self.bind(var, stretch)
            polynomial, relaxed = self.polynomial(expr), frozenset(relax)
            return self.limit(polynomial, relaxed, -1), self.limit(polynomial, relaxed, 1)

    def limit(self, total: Polynomial, relaxed: frozenset[Var], side: int) -> Polynomial | None:
        """Give an upper (`side` 1) or lower (-1) limit that is free of some bound variables."""
        key, readings = (total, relaxed, side), self._memo.readings
        if key not in readings:  # Both ends of each operand are needed, at every depth.
            readings[key] = self._limit(total, relaxed, side)
        found: Polynomial | None = readings[key]
        return found

    def _limit(self, total: Polynomial, relaxed: frozenset[Var], side: int) -> Polynomial | None:
        heaviest = total.weight + _MOST_GROWTH
        while moving := [a for a in total.atoms() if a.volatile or a.variables & relaxed]:
            if total.weight > heaviest:
                return self._constant_limit(total, side)
            atom = max(moving, key=self.rank)
            factor, rest = total.split(atom)
            sign = 1 if self.proves(factor) else -1 if self.proves(-factor) else 0
            usable = sign and atom not in factor.atoms()
            if not usable or (end := self._atom_limit(atom, relaxed, side * sign)) is None:
                return self._constant_limit(total, side)
            total = factor * end + rest
        return division.recombined(self, total)

    def _constant_limit(self, total: Polynomial, side: int) -> Polynomial | None:
        end = self.bounds(total)[side > 0]
        return None if math.isinf(end) else Polynomial.of(int(end))

    def _atom_limit(self, atom: Atom, relaxed: frozenset[Var], side: int) -> Polynomial | None:
        match atom:
            case Variable(var=var) if var in self.var_limits:
                return self.var_limits[var].high if side > 0 else self.var_limits[var].low
            case (
                Quotient(left=dividend, right=divisor) | Remainder(left=dividend, right=divisor)
            ) if not (divisor.volatile or divisor.variables & relaxed) and self.proves(divisor - 1):
                ends = [self.limit(dividend, relaxed, each) for each in (side, -side)]
                quotients = [
                    None if end is None else division.quotient(self, end, divisor) for end in ends
                ]
                if isinstance(atom, Quotient):
                    return quotients[0]
                if quotients[0] is not None and quotients[0] == quotients[1]:
                    return dividend - quotients[0] * divisor
                return divisor - 1 if side > 0 else Polynomial.of(0)
            case Least() | Greatest() | Choice():
                outward: type[Least | Greatest] = Greatest if side > 0 else Least
                kind = outward if isinstance(atom, Choice) else type(atom)
                left, right = (self.limit(each, relaxed, side) for each in (atom.left, atom.right))
                if left is not None and right is not None:
                    return division.extreme(self, kind, left, right)
                if kind is not outward:
                    return right if left is None else left
        return self._constant_limit(atom.polynomial, side)


def _refolded(expr: PrimExpr) -> PrimExpr:
    """Fold an operation whose operands may have become constants."""
    match expr:
        case tir.BinaryExpr() if "handle" not in expr.a.dtype and not tir.has_effect(expr):
            literal = (tir.IntImm, tir.FloatImm)
            if isinstance(expr.a, literal) or isinstance(expr.b, literal):
                return op.rebuilt(type(expr), expr.a, expr.b)
        case tir.Cast(value=tir.IntImm() | tir.FloatImm()):
            return op.cast(expr.value, expr.dtype)
        case tir.Not():
            return op.logical_not(expr.a)
        case tir.Call(intrinsic="likely", args=(tir.IntImm() as constant,)):
            return constant
        case tir.Select(condition=tir.IntImm(value=chosen)) if not tir.has_effect(expr):
            return expr.true_value if chosen else expr.false_value
    return expr


def simplify_index(expr: PrimExpr) -> PrimExpr:
    """Simplify index arithmetic, knowing nothing of its variables."""
    return Analyzer().simplify(expr)


def linear_coefficients(
    expr: PrimExpr, variables: Iterable[Var], analyzer: Analyzer | None = None
) -> tuple[list[PrimExpr], PrimExpr] | None:
    """Give coefficients and a rest, free of the variables, whose combination is the index."""
    listed = list(variables)
    rest, factors = (analyzer or Analyzer()).polynomial(expr), []
    for var in listed:
        factor, rest = rest.split(Variable.of(var))
        factors.append(factor)
    if any(part.variables & set(listed) for part in (*factors, rest)):
        return None
    return [render_like(factor, expr) for factor in factors], render_like(rest, expr)

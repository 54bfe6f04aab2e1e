"""Following a program inwards, and stating its indices and conditions over the axes alone."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache

from ...ir import tir
from ...ir.arith import Analyzer
from ...ir.arith.normalizer import as_facts
from ...ir.arith.polynomial import (
    Atom,
    Choice,
    Opaque,
    Polynomial,
    Quotient,
    Remainder,
    Variable,
    variable,
)
from ...ir.tir import PrimExpr, Var, op
from .domains import AnyOf, Axis, Condition, Domain, Role, all_atoms, mapped, negation

__all__ = ["Context"]


@lru_cache(maxsize=512)
def _normal_forms(domain: Domain, bound: Hashable) -> dict[int, tuple[PrimExpr, Polynomial]]:
    """Give the table for one context. It holds the expressions, so that their ids stay theirs."""
    return {}


class Context:
    """The domain of the place that a walk has reached."""

    def __init__(self, is_constant: Callable[[Var], bool]) -> None:
        """`is_constant` tells whether some memory holds the same values throughout."""
        self.domain = Domain()
        self.known = Analyzer()
        self.defined: set[Var] = set()
        """The variables that the program gives values to, as opposed to its parameters."""
        self._is_constant = is_constant
        self._bound: tuple[Hashable, ...] = ()

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = self.domain, self._bound
        with self.known.scope():
            yield
        self.domain, self._bound = outer

    def enter_function(self, function: tir.PrimFunc) -> None:
        self.known.enter(function)
        sizes = (size for buffer in function.buffer_map.values() for size in buffer.shape)
        facts = dict.fromkeys(map(self.known.polynomial, sizes))
        self.domain = self.domain.with_facts(fact for fact in facts if fact.constant is None)

    def enter_loop(self, loop: tir.For) -> None:
        low, extent = self.index(loop.min), self.index(loop.extent)
        self.known.enter(loop)
        self._add(Axis(loop.loop_var, Role.LOOP, low, extent - 1 + low, loop.kind))

    def enter_lanes(self, count: int | Polynomial) -> Var:
        lane = Var("lane", "int64")
        self._add(Axis(lane, Role.LANE, Polynomial.of(0), Polynomial.of(count - 1)))
        return lane

    def enter_rounds(self) -> None:
        self._add(Axis(Var("round", "int64"), Role.WHILE))
        self.guard([self.unknown()])  # No iteration is sure to be reached.

    def define(self, var: Var, value: PrimExpr | None, *, wraps: bool = False) -> None:
        """Give a variable its value. Pass `wraps` unless that is index arithmetic."""
        if value is not None and var.dtype.is_integer and (not wraps or self.known.is_exact(value)):
            polynomial = self._normal_form(value)
            (self.known.define if wraps else self.known.bind)(var, polynomial)
            self._bound += (Variable.of(var), polynomial)
        self.defined.add(var)
        if self.known.polynomial(var).atom is Variable.of(var):
            self._add(Axis(var, Role.VALUE))

    def unknown(self) -> Polynomial:
        var = Var("unknown", "int64")
        self._add(Axis(var, Role.VALUE))
        return variable(var)

    def _add(self, axis: Axis) -> None:
        self.defined.add(axis.var)
        self.domain = self.domain.with_axis(axis)

    def guard(self, conditions: tuple[Condition, ...] | list[Condition]) -> None:
        """Keep only the instances in which some conditions hold."""
        needed = [
            each
            for each in conditions
            if not isinstance(each, Polynomial) or self.known.bounds(each)[0] < 0
        ]
        for condition in needed:
            if isinstance(condition, Polynomial):
                self.known.learn(condition)
        if needed:
            self.domain = self.domain.with_guards(needed)

    def index(self, expr: PrimExpr) -> Polynomial:
        """Give an index as a polynomial over the axes."""
        if type(expr) is tir.IntImm:
            return Polynomial.of(expr.value)
        polynomial = self._normal_form(expr)
        if not any([atom.nesting for atom in polynomial.atoms()]):
            return polynomial  # Variables alone, as most are.
        if any(self._unchecked(atom) is not None for atom in all_atoms(polynomial)):
            polynomial = mapped(self.known, polynomial, self._unchecked)
        return self.stated(polynomial)

    def _normal_form(self, expr: PrimExpr) -> Polynomial:
        """Memoized, since step after step asks about the same bindings in the same loops."""
        if not isinstance(expr, tir.BinaryExpr) or self.domain.has_unknowns:
            return self.known.polynomial(expr)
        forms = _normal_forms(self.domain, self._bound)
        if id(expr) not in forms:
            forms[id(expr)] = expr, self.known.polynomial(expr)
        return forms[id(expr)][1]

    def _unchecked(self, atom: Atom) -> Polynomial | None:
        match atom:
            case Opaque(expr=tir.Call(intrinsic="checked_index", args=(index, *_))):
                return self.index(index)
        return None

    def stated(self, polynomial: Polynomial) -> Polynomial:
        """Put unknowns in the place of whatever the axes and the parameters do not decide."""
        atoms = [atom for atom in all_atoms(polynomial) if not isinstance(atom, Variable)]
        for atom in atoms:
            if isinstance(atom, Quotient | Remainder) and atom.right.constant is None:
                positive = atom.right - 1
                plain = all(map(self._is_decided, all_atoms(positive)))
                if plain and positive not in self.domain.facts and self.known.proves(positive):
                    self.domain = self.domain.with_facts([positive])
        if all(map(self._is_decided, atoms)):
            return polynomial
        return mapped(
            self.known, polynomial, lambda atom: None if self._is_decided(atom) else self.unknown()
        )

    def _is_decided(self, atom: Atom) -> bool:
        if not isinstance(atom, Opaque | Choice):
            return True
        inner = [each for each in all_atoms(atom.polynomial) if isinstance(each, Opaque)]
        return (
            atom.variables & self.defined <= self.domain.variables
            and not any(tir.has_effect(each.expr) for each in inner)
            and all(self._is_constant(var) for var in atom.variables if var.dtype == "handle")
        )

    def conditions(self, test: PrimExpr, *, wraps: bool) -> tuple[Condition, ...]:
        """Give a condition as constraints. Pass `wraps` unless it is index arithmetic."""
        match test:
            case tir.IntImm(value=holds):
                return () if holds else (Polynomial.of(-1),)
            case tir.And(a, b):
                return (*self.conditions(a, wraps=wraps), *self.conditions(b, wraps=wraps))
            case tir.Or(a, b):
                return (AnyOf(tuple(self.conditions(side, wraps=wraps) for side in (a, b))),)
            case tir.Not(a):
                return negation(self.conditions(a, wraps=wraps))
            case tir.Call(intrinsic="likely"):
                return self.conditions(test.args[0], wraps=wraps)
            case tir.Comparison(a, b) if a.dtype.is_integer and (
                not wraps or self.known.is_exact(test)
            ):
                lead = self.index(b) - self.index(a)
                if isinstance(test, tir.NE):
                    return negation(as_facts(tir.EQ, lead))
                return tuple(as_facts(type(test), lead))
        return (self.unknown(),)

    def in_lane(self, expr: PrimExpr, lane: Var) -> PrimExpr:
        """Give one lane of a vector of indices, or of a mask."""
        match expr:
            case _ if expr.dtype.lanes == 1:
                return expr
            case tir.Broadcast(value) if value.dtype.lanes == 1:
                return value
            case tir.Ramp(base, stride) if base.dtype.lanes == 1:
                return tir.Add(base, tir.Mul(stride, op.cast(lane, stride.dtype)))
            case tir.BinaryExpr(a, b):
                return type(expr)(self.in_lane(a, lane), self.in_lane(b, lane))
        self.define(element := Var("element", expr.dtype.element), None)
        return element

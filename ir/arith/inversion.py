"""Solving quasi-affine indices for the variables that they are made of.

An index is read as a mixed-radix number: if `i * 4 + j` is known and `j` is in `[0, 4)`, then so
are `i` and `j`. Conversely, `x // 4` and `x % 4` together give `x`. A radix may be symbolic.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import mul
from typing import NamedTuple

from .. import tir
from ..tir import PrimExpr, Range, Var
from ..tir.intrinsics import all_of
from . import division
from .analyzer import Analyzer
from .polynomial import ONE, ZERO, Atom, Polynomial, Quotient, Remainder, Variable, variable
from .rendering import render_like

__all__ = ["Preimage", "Solver", "preimage"]

_Equation = tuple[Polynomial, Polynomial]
"""A sum over the unknowns, and its value."""

_ROUNDS_PER_UNKNOWN = 8  # Stopping early only leaves more variables unsolved.


class Preimage(NamedTuple):
    values: dict[Var, PrimExpr]
    exists: PrimExpr
    """Whether any point maps to the given one. Elsewhere the values mean nothing."""


def preimage(
    analyzer: Analyzer,
    indices: Sequence[PrimExpr],
    ranges: Mapping[Var, Range],
    point: Mapping[Var, Range],
) -> Preimage | None:
    """Find the one place in `ranges` where the indices equal `point`, if that is proven unique."""
    with analyzer.scope():
        for var, interval in ranges.items():
            analyzer.bind(var, interval)
        sums = [analyzer.polynomial(index) for index in indices]
        if any(total.volatile for total in sums):
            return None
        equations = dict(zip(sums, map(variable, point), strict=True))
        solver = Solver(analyzer, frozenset(ranges), equations)
        solved = {var: solver.value_of(var) for var in ranges}
    with analyzer.scope():
        for var, interval in point.items():
            analyzer.bind(var, interval)
        values = {}
        for var, value in solved.items():
            if value is None:
                return None
            values[var] = tir.op.cast(analyzer.simplify(render_like(value, var)), var.dtype)
        tests = [test for var, box in ranges.items() for test in (box.min <= var, var < box.end)]
        tests += map(tir.op.equal, indices, point)
        return Preimage(values, analyzer.simplify(tir.substitute(all_of(*tests), values)))


class Solver:
    """Finds the values that some equations force on the unknowns, whose ranges the analyzer knows.

    It does not check that the equations can hold. Which unknowns it solves does not depend on the
    right-hand sides.
    """

    def __init__(
        self,
        analyzer: Analyzer,
        unknowns: frozenset[Var],
        equations: Mapping[Polynomial, Polynomial],
    ) -> None:
        self._analyzer = analyzer
        self._unknowns = unknowns
        self._equations = dict(equations)
        self._values: dict[Atom, Polynomial] = {}
        for _ in range(_ROUNDS_PER_UNKNOWN * (len(unknowns) + 1)):
            if not self._derive():
                break

    def value_of(self, var: Var) -> Polynomial | None:
        unsolved, solved = self._separated(self._analyzer.polynomial(var))
        if unsolved and (low := self._window_start(unsolved, ONE)) is not None:
            return solved + low  # Its range has one point.
        return None if unsolved else solved

    def _derive(self) -> bool:
        """Split equations into digits and join remainders with quotients. False means no news."""
        before = len(self._equations), len(self._values)
        reduced = {}
        for total, value in list(self._equations.items()):
            unsolved, solved = self._separated(total)
            if unsolved:
                reduced[unsolved] = value = value - solved
                self._add(self._digits(unsolved, value))
        if all(Variable.of(var) in self._values for var in self._unknowns):
            return False
        # Scaling gives longer expressions for the values, so it is the last resort.
        for scale in (False, True):
            for atom in list(self._values):
                if isinstance(atom, Remainder):
                    self._add(self._dividends(atom, reduced, scale))
            if before != (len(self._equations), len(self._values)):
                return True
        return False

    def _add(self, equations: Iterator[_Equation]) -> None:
        for total, value in equations:
            self._equations.setdefault(total, value)

    def _separated(self, total: Polynomial) -> _Equation:
        """Give the terms that are still unsolved, and the value of the others."""
        unsolved, solved = {}, ZERO
        for monomial, coefficient in total.terms.items():
            values = [value for atom in monomial if (value := self._atom_value(atom)) is not None]
            if len(values) < len(monomial):
                unsolved[monomial] = coefficient
            elif all(values):
                solved += reduce(mul, values, Polynomial.of(coefficient))
        return Polynomial(unsolved), solved

    def _atom_value(self, atom: Atom) -> Polynomial | None:
        if atom in self._values:
            return self._values[atom]
        if atom.variables.isdisjoint(self._unknowns):
            return atom.polynomial
        low, high = self._analyzer.atom_bounds(atom)
        if low == high:  # As where a predicate leaves it one value.
            return Polynomial.of(int(low))
        if isinstance(atom, Quotient | Remainder) and not self._varies(atom.right):
            unsolved, dividend = self._separated(atom.left)
            if not unsolved:
                return division.divided(self._analyzer, type(atom), dividend, atom.right)
        return None

    def _varies(self, total: Polynomial) -> bool:
        return not total.variables.isdisjoint(self._unknowns)

    def _window_start(self, total: Polynomial, width: Polynomial) -> Polynomial | None:
        """Give a `start`, free of the unknowns, such that `start <= total < start + width`."""
        analyzer = self._analyzer
        low = analyzer.limit(total, self._unknowns, -1)
        if low is not None and analyzer.proves(low + width - 1 - total):
            return low
        high = analyzer.limit(total, self._unknowns, 1)
        if high is not None and analyzer.proves(total - (low := high - width + 1)):
            return low
        return None

    def _digits(self, total: Polynomial, value: Polynomial) -> Iterator[_Equation]:
        """Split a sum into `high * radix + low`, where `low` varies by less than `radix`."""
        analyzer, atoms = self._analyzer, total.atoms_using(self._unknowns)
        for atom in atoms:
            factor = total.split(atom)[0]
            sign = 1 if analyzer.proves(factor - 1) else -1
            radix = factor * sign
            if self._varies(radix) or not analyzer.proves(radix - 1):
                continue
            if len(atoms) == 1:
                self._values.setdefault(atom, division.quotient(analyzer, value * sign, radix))
                return
            high = ZERO
            for other in atoms:
                times, left = total.split(other)[0].divided(radix)
                high += ZERO if left else times * other.polynomial
            low = total - high * radix
            if low and (start := self._window_start(low, radix)) is not None:
                yield high, division.quotient(analyzer, value - start, radix)
                yield low, division.remainder(analyzer, value - start, radix) + start
                return

    def _dividends(
        self, atom: Remainder, reduced: Mapping[Polynomial, Polynomial], scale: bool
    ) -> Iterator[_Equation]:
        """Yield equations in `x`, given `x % d`."""
        analyzer, dividend, divisor = self._analyzer, atom.left, atom.right
        unsolved, solved = self._separated(dividend)
        if not unsolved or self._varies(divisor) or not analyzer.proves(divisor - 1):
            return
        remainder = self._values[atom]
        missing, quotient = self._separated(division.quotient(analyzer, dividend, divisor))
        if not missing or missing in reduced:
            yield dividend, (quotient + reduced.get(missing, ZERO)) * divisor + remainder
        elif (start := self._window_start(unsolved, divisor)) is not None:
            offset = division.remainder(analyzer, remainder - solved - start, divisor)
            yield unsolved, start + offset
        elif scale and missing.atom is not None:
            # An equation that holds `x // d` among other terms is scaled by `d`, to hold `x`.
            for total, value in reduced.items():
                factor, rest = total.split(missing.atom)
                if factor and not self._varies(factor):
                    known = factor * (quotient * divisor + remainder)
                    yield factor * dividend + rest * divisor, value * divisor + known

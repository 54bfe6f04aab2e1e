"""Solving quasi-affine indices for the variables that they are made of."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .. import tir
from ..dtype import INT32, INT64
from ..tir import PrimExpr, Range, Var
from ..tir.intrinsics import all_of
from . import division
from .analyzer import Analyzer
from .iter_image import moving_atoms
from .polynomial import ZERO, Atom, Polynomial, Remainder, Variable
from .rendering import render

__all__ = ["Preimage", "preimage"]

_Equation = tuple[Polynomial, Polynomial]
"""A sum over the unknowns, and its value."""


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
        for var, stretch in ranges.items():
            analyzer.bind(var, stretch)
        sums = [analyzer.polynomial(index) for index in indices]
        if any(total.volatile for total in sums):
            return None
        solver = _Solver(analyzer, frozenset(ranges))
        solver.solve(dict(zip(sums, (Variable.of(var).polynomial for var in point), strict=True)))
        solved = {var: solver.value_of(var) for var in ranges}
    with analyzer.scope():
        for var, stretch in point.items():
            analyzer.bind(var, stretch)
        values = {}
        for var, value in solved.items():
            if value is None:
                return None
            spelled = render(value, INT32 if var.dtype is INT32 else INT64)
            values[var] = tir.op.cast(analyzer.simplify(spelled), var.dtype)
        tests = [test for var, box in ranges.items() for test in (box.min <= var, var < box.end)]
        tests += map(tir.op.equal, indices, point)
        return Preimage(values, analyzer.simplify(tir.substitute(all_of(*tests), values)))


class _Solver:
    """Reads atoms off known sums as digits off a number, and dividends off their parts."""

    def __init__(self, analyzer: Analyzer, moving: frozenset[Var]) -> None:
        self._analyzer = analyzer
        self._moving = moving
        self._values: dict[Atom, Polynomial] = {}

    def value_of(self, var: Var) -> Polynomial | None:
        unknown, known = self._separated(self._analyzer.polynomial(var))
        if unknown and (low := self._floor(unknown, Polynomial.of(1))) is not None:
            return known + low  # Its range has one point.
        return None if unknown else known

    def solve(self, equations: dict[Polynomial, Polynomial]) -> None:
        progress = None
        while progress != (progress := (len(equations), len(self._values))):
            reduced = {}
            for total, value in list(equations.items()):
                unknown, known = self._separated(total)
                if unknown:
                    reduced[unknown] = value - known
                    for part, worth in self._digits(unknown, value - known):
                        equations.setdefault(part, worth)
            for atom in list(self._values):
                if isinstance(atom, Remainder):
                    for part, worth in self._dividend(atom, reduced):
                        equations.setdefault(part, worth)

    def _separated(self, total: Polynomial) -> _Equation:
        """Give the terms that are still unknown, and the value of the others."""
        known = ZERO
        for atom in moving_atoms(total, self._moving):
            factor, rest = total.split(atom)
            if atom in self._values and not factor.variables & self._moving:
                total, known = rest, known + factor * self._values[atom]
        fixed = Polynomial(
            {
                monomial: coefficient
                for monomial, coefficient in total.terms.items()
                if all(atom.variables.isdisjoint(self._moving) for atom in monomial)
            }
        )
        return total - fixed, known + fixed

    def _floor(self, total: Polynomial, unit: Polynomial) -> Polynomial | None:
        """Give a lower limit of a sum, if the sum is always less than `unit` above it."""
        low = self._analyzer.limit(total, self._moving, -1)
        return low if low is not None and self._analyzer.proves(low + unit - 1 - total) else None

    def _digits(self, total: Polynomial, value: Polynomial) -> Iterator[_Equation]:
        """Split a sum into `high * unit + low`, where `low` varies by less than `unit`."""
        analyzer, atoms = self._analyzer, moving_atoms(total, self._moving)
        for atom in atoms:
            factor = total.split(atom)[0]
            sign = 1 if analyzer.proves(factor - 1) else -1
            unit = factor * sign
            if unit.variables & self._moving or not analyzer.proves(unit - 1):
                continue
            if len(atoms) == 1:
                self._values.setdefault(atom, division.quotient(analyzer, value * sign, unit))
                return
            high = ZERO
            for other in atoms:
                times, left = total.split(other)[0].divided(unit)
                high += ZERO if left else times * other.polynomial
            low = total - high * unit
            if low and (floor := self._floor(low, unit)) is not None:
                yield high, division.quotient(analyzer, value - floor, unit)
                yield low, division.remainder(analyzer, value - floor, unit) + floor
                return

    def _dividend(
        self, atom: Remainder, reduced: Mapping[Polynomial, Polynomial]
    ) -> Iterator[_Equation]:
        """Find `x` from `x % d`, if `x // d` is known too, or if `x` varies by less than `d`."""
        analyzer, divisor, fine = self._analyzer, atom.right, self._values[atom]
        unknown, known = self._separated(atom.left)
        if not unknown or divisor.variables & self._moving or not analyzer.proves(divisor - 1):
            return
        missing, coarse = self._separated(division.quotient(analyzer, atom.left, divisor))
        if not missing or missing in reduced:
            yield atom.left, (coarse + reduced.get(missing, ZERO)) * divisor + fine
        elif (floor := self._floor(unknown, divisor)) is not None:
            yield unknown, division.remainder(analyzer, fine - known - floor, divisor) + floor

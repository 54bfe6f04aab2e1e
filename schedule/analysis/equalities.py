"""Which loops must be at one iteration for two accesses to touch one cell, found without isl.

Indices are read as numbers in a mixed radix: if `i * 4 + j` is the same in two instances, and `j`
stays below 4, then so are `i` and `j`. Divisions are undone in the same way. The radix may be
symbolic, so this also sees through what `fuse` makes, which isl cannot.

`arith.inversion` reads digits in the same way, but solves one nest's indices for a given point.
Here both sides of an equation are unknown, each with the ranges and guards of its own statement,
and the two need not be the same expression. So this compares sides and never computes a value.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

from ...ir.arith.polynomial import (
    Atom,
    Choice,
    Compound,
    Polynomial,
    Quotient,
    Remainder,
    Variable,
)
from ...ir.tir import Var
from .domains import Domain, other_half

__all__ = ["equal_variables"]

Equation = tuple[Polynomial, Polynomial]
"""The left side, in the first instance, equals the right side in the second."""


def equal_variables(
    first: Domain, second: Domain, equations: Sequence[Equation], same: frozenset[Var]
) -> frozenset[Var] | None:
    """Give `same` and the axes that the equations force to be equal. None if they cannot hold."""
    # Leaving out the guards that cannot help makes an init and its update one question.
    used = frozenset().union(*(side.variables for equation in equations for side in equation))
    return _solved(
        first.guarded_only_in(used), second.guarded_only_in(used), tuple(equations), same
    )


@lru_cache(maxsize=256)
def _solved(
    first: Domain, second: Domain, equations: tuple[Equation, ...], same: frozenset[Var]
) -> frozenset[Var] | None:
    second = first if second == first else second
    for left, right in equations:
        (low, high), (least, most) = first.known.bounds(left), second.known.bounds(right)
        if high < least or most < low:
            return None
    return _Solver(first, second, same).solve(equations)


class _Solver:
    def __init__(self, first: Domain, second: Domain, same: frozenset[Var]) -> None:
        self._first, self._second, self._same = first, second, same
        self._common = first.variables & second.variables
        self._free = set((first.variables | second.variables) - same)
        self._equal: dict[Atom, None] = {}
        self._seen: set[Equation] = set()
        self._halves: dict[tuple[Domain, Atom], Polynomial] = {}
        for axis in first.axes:
            if axis.low is not None and axis.low == axis.high and axis.low.constant is not None:
                self._learn(Variable.of(axis.var))

    def solve(self, equations: Sequence[Equation]) -> frozenset[Var]:
        pending = list(equations)
        while self._free & self._common:
            progress = len(self._equal), len(self._seen)
            pending = [rest for equation in pending for rest in self._reduce(*equation)]
            pending += self._undone_divisions(pending)
            if progress == (len(self._equal), len(self._seen)):
                break
        return self._same | (self._common - self._free)

    def _learn(self, atom: Atom) -> None:
        self._equal[atom] = None
        if isinstance(atom, Variable) and atom.var in self._common:
            self._free.discard(atom.var)

    def _is_equal(self, atom: Atom) -> bool:
        if atom in self._equal or self._free.isdisjoint(atom.variables):
            return True
        if not isinstance(atom, Compound) or isinstance(atom, Choice):
            return False
        if isinstance(atom, Quotient) and any(e in self._equal for e in self._merged(atom)):
            return True
        low, high = self._first.known.atom_bounds(atom)
        if low == high and self._second.known.atom_bounds(atom) == (low, high):
            return True
        return self._all_equal(atom.left) and self._all_equal(atom.right)

    def _merged(self, atom: Quotient) -> Iterator[Atom]:
        """Yield `(a + b // c) // d` as `(a * c + b) // (c * d)`, the form that `fuse` gives it."""
        for inner in (each for each in atom.left.atoms() if isinstance(each, Quotient)):
            factor, rest = atom.left.split(inner)
            divisors = inner.right, atom.right
            if factor.constant == 1 and all(map(self._is_divisor, divisors)):
                merged = Quotient.of(rest * inner.right + inner.left, inner.right * atom.right)
                yield merged
                yield from self._merged(merged)

    def _all_equal(self, polynomial: Polynomial) -> bool:
        return all(map(self._is_equal, polynomial.atoms()))

    def _cancelled(self, left: Polynomial, right: Polynomial) -> Equation:
        """Take from both sides the terms that are known to be equal."""
        alike = Polynomial(
            {
                monomial: value
                for monomial, value in left.terms.items()
                if right.terms.get(monomial) == value and all(map(self._is_equal, monomial))
            }
        )
        return left - alike, right - alike

    def _reduce(self, left: Polynomial, right: Polynomial) -> list[Equation]:
        """Learn from an equation, and give what is left of it."""
        left, right = self._cancelled(left, right)
        if not left or not right:
            return []
        if left == right and len(left.terms) == 1:
            (monomial,) = left.terms
            if len(monomial) == 1:
                self._learn(monomial[0])
                return []
        for radix in self._radices(left):
            (upper, lower), (other_upper, other_lower) = left.divided(radix), right.divided(radix)
            if upper and other_upper and self._within(lower, other_lower, radix):
                return [*self._reduce(upper, other_upper), *self._reduce(lower, other_lower)]
        return [(left, right)]

    def _radices(self, polynomial: Polynomial) -> list[Polynomial]:
        """List what multiplies each atom that is not known to be equal, the largest first."""
        found: dict[Polynomial, None] = {}
        for atom in polynomial.atoms():
            if not self._is_equal(atom):
                factor = polynomial.split(atom)[0]
                if self._all_equal(factor):
                    found[factor if self._first.known.bounds(factor)[1] > 0 else -factor] = None
        found.pop(Polynomial.of(1), None)
        return sorted(found, key=lambda radix: -(radix.constant or math.inf))

    def _within(self, left: Polynomial, right: Polynomial, radix: Polynomial) -> bool:
        """Try to prove that two sides differ by less than the radix, in either direction."""
        first, second = self._first.known, self._second.known
        for sign in (1, -1):
            one, other = left * sign, right * sign
            low, least = first.bounds(one)[0], second.bounds(other)[0]
            if (
                not (math.isinf(low) or math.isinf(least))
                and first.proves(radix - 1 + int(least) - one)
                and second.proves(radix - 1 + int(low) - other)
            ):
                return True
        return False

    def _undone_divisions(self, pending: Sequence[Equation]) -> list[Equation]:
        found = [each for each in dict.fromkeys(self._dividends(pending)) if each not in self._seen]
        self._seen.update(found)
        return found

    def _dividends(self, pending: Sequence[Equation]) -> Iterator[Equation]:
        """Yield the pairs of numbers whose quotients and remainders are both equal."""
        matched = [(atom, atom) for atom in self._equal]
        matched += [(left.atom, right.atom) for left, right in pending if left.atom and right.atom]
        for one, other in matched:
            if (
                isinstance(one, Quotient | Remainder)
                and isinstance(other, Quotient | Remainder)
                and (type(one), one.right) == (type(other), other.right)
                and (one.left, other.left) not in self._seen
                and self._is_divisor(one.right)
            ):
                halves = self._half(self._first, one), self._half(self._second, other)
                left, right = self._cancelled(*halves)
                if not (left or right) or (left, right) in pending:
                    yield one.left, other.left
        # Whole multiples of the divisor have been taken out of a quotient, and stand beside it.
        for total in (left for left, right in pending if left == right):
            for atom in total.atoms():
                if isinstance(atom, Quotient) and self._is_divisor(atom.right):
                    factor, rest = total.split(atom)
                    if factor.constant == 1 and Remainder.of(atom.left, atom.right) in self._equal:
                        yield (dividend := rest * atom.right + atom.left), dividend

    def _half(self, domain: Domain, atom: Quotient | Remainder) -> Polynomial:
        if (domain, atom) not in self._halves:
            self._halves[domain, atom] = other_half(domain, atom)
        return self._halves[domain, atom]

    def _is_divisor(self, divisor: Polynomial) -> bool:
        return self._all_equal(divisor) and self._first.known.proves(divisor - 1)

"""The instances of a statement: the variables that tell them apart, and the conditions on those."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple, TypeAlias

from ...ir.arith import Analyzer, division
from ...ir.arith.knowledge import Knowledge
from ...ir.arith.polynomial import (
    Atom,
    Compound,
    Polynomial,
    Quotient,
    Remainder,
    Variable,
    variable,
)
from ...ir.tir import ForKind, Var

__all__ = [
    "AnyOf",
    "Axis",
    "Condition",
    "Domain",
    "Role",
    "all_atoms",
    "mapped",
    "negation",
    "other_half",
    "polynomials_in",
]


class Role(Enum):
    LOOP = auto()
    LANE = auto()
    """Counts the elements of a vector access."""
    WHILE = auto()
    """Counts the iterations of a `while`."""
    VALUE = auto()
    """Stands for what only running can tell. It has one value each time that it is reached."""


class Axis(NamedTuple):
    var: Var
    role: Role
    low: Polynomial | None = None
    high: Polynomial | None = None
    """Inclusive. Loops and lanes have both limits, and the others have none."""
    kind: ForKind = ForKind.SERIAL

    def limits(self) -> tuple[Polynomial, ...]:
        if self.low is None or self.high is None:
            return ()
        return variable(self.var) - self.low, self.high - variable(self.var)


class AnyOf(NamedTuple):
    """Holds if all the conditions of some option do."""

    options: tuple[tuple[Condition, ...], ...]


Condition: TypeAlias = "Polynomial | AnyOf"
"""As a condition, a polynomial says that it is not negative."""


def negation(conditions: Iterable[Condition]) -> tuple[Condition, ...]:
    """Give conditions that all hold just when some of these does not."""
    options = tuple(
        (-each - 1,)
        if isinstance(each, Polynomial)
        else tuple(part for option in each.options for part in negation(option))
        for each in conditions
    )
    return options[0] if len(options) == 1 else (AnyOf(options),)


def polynomials_in(conditions: Iterable[Condition]) -> Iterator[Polynomial]:
    for condition in conditions:
        if isinstance(condition, Polynomial):
            yield condition
        else:
            for option in condition.options:
                yield from polynomials_in(option)


@dataclass(frozen=True, eq=False)
class Domain:
    """Exactly the instances that run, given the values of the axes that are not known."""

    axes: tuple[Axis, ...] = ()
    """Outermost first."""
    guards: tuple[Condition, ...] = ()
    facts: tuple[Polynomial, ...] = ()
    """What is true anyway, such as that sizes are not negative."""

    @cached_property
    def _meaning(self) -> Hashable:
        """What decides the set of instances, which the order and the kinds of loops do not."""
        axes = frozenset((Variable.of(a.var), a.role, a.low, a.high) for a in self.axes)
        return axes, frozenset(self.guards), frozenset(self.facts)

    def __hash__(self) -> int:
        return hash(self._meaning)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Domain) and self._meaning == other._meaning

    def guarded_only_in(self, variables: frozenset[Var]) -> Domain:
        """Give a larger domain, without the guards that are about other axes alone."""
        others = self.variables - variables
        kept = tuple(
            guard
            for guard in self.guards
            if isinstance(guard, Polynomial)
            and (others.isdisjoint(guard.variables) or guard.variables & self.variables & variables)
        )
        return self if len(kept) == len(self.guards) else Domain(self.axes, kept, self.facts)

    def with_axis(self, axis: Axis) -> Domain:
        return Domain((*self.axes, axis), self.guards, self.facts)

    def with_guards(self, guards: Iterable[Condition]) -> Domain:
        return Domain(self.axes, (*self.guards, *guards), self.facts)

    def with_facts(self, facts: Iterable[Polynomial]) -> Domain:
        return Domain(self.axes, self.guards, (*self.facts, *facts))

    @cached_property
    def variables(self) -> frozenset[Var]:
        return frozenset(axis.var for axis in self.axes)

    @cached_property
    def has_unknowns(self) -> bool:
        return any(axis.role is Role.VALUE for axis in self.axes)

    @cached_property
    def conditions(self) -> tuple[Condition, ...]:
        """The limits of the axes, and the guards."""
        return (*(limit for axis in self.axes for limit in axis.limits()), *self.guards)

    @cached_property
    def known(self) -> Analyzer:
        """Knows what holds in every instance."""
        analyzer = Analyzer()
        for fact in self.facts:
            analyzer.learn(fact)
        for axis in self.axes:
            if axis.low is not None:
                analyzer.confine(axis.var, axis.low, axis.high)
        for guard in self.guards:
            if isinstance(guard, Polynomial):
                analyzer.learn(guard)
        # An init under a fused loop runs where each digit of it is zero, and so where it is.
        atoms = ((-guard).atom for guard in self.guards if isinstance(guard, Polynomial))
        for digit in sorted(
            (atom for atom in atoms if isinstance(atom, Remainder)), key=lambda atom: -atom.nesting
        ):
            if analyzer.proves(digit.right - 1):
                if analyzer.proves(-division.quotient(analyzer, digit.left, digit.right)):
                    analyzer.learn(-digit.left)
        return analyzer

    def implies(self, condition: Condition) -> bool:
        """Try, without isl, to prove that a condition holds in every instance."""
        if condition in self.guards:
            return True
        if isinstance(condition, Polynomial):
            return self.known.proves(condition)
        return any(all(map(self.implies, option)) for option in condition.options)

    def fixed_by(self, loops: frozenset[Var]) -> frozenset[Var]:
        """Add to some loops the other axes that have one value in an iteration of those."""
        fixed = set(loops)
        for place, axis in enumerate(self.axes):
            around = axis.role is Role.WHILE and any(a.var in loops for a in self.axes[place:])
            if not (around or axis.role is Role.VALUE or axis.var in loops):
                break
            fixed.add(axis.var)
        return frozenset(fixed)

    def common_axes(self, other: Domain) -> list[Axis]:
        """List the loops, of `for` or `while`, that are around both statements."""
        return [
            axis
            for axis in self.axes
            if axis.role in (Role.LOOP, Role.WHILE) and axis.var in other.variables
        ]


def other_half(domain: Domain, atom: Quotient | Remainder) -> Polynomial:
    """Give the remainder that goes with a quotient, or the quotient that goes with a remainder."""
    divide = division.quotient if isinstance(atom, Remainder) else division.remainder
    return divide(domain.known, atom.left, atom.right)


def all_atoms(polynomial: Polynomial) -> Iterator[Atom]:
    """Yield the atoms at every depth."""
    for atom in polynomial.atoms():
        yield atom
        if isinstance(atom, Compound):
            yield from all_atoms(atom.left)
            yield from all_atoms(atom.right)


def mapped(
    known: Analyzer, polynomial: Polynomial, change: Callable[[Atom], Polynomial | None]
) -> Polynomial:
    """Replace atoms as `division.replaced` does, in the form that has the fewest divisions."""
    return division.replaced(known, polynomial, change, _fewest_divisions)


def _fewest_divisions(known: Knowledge, total: Polynomial) -> Polynomial:
    forms = division.recombined(known, total), division.without_remainders(known, total)
    return min(forms, key=lambda form: sum(isinstance(atom, Compound) for atom in form.atoms()))

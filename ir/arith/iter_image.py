"""The box that a quasi-affine map fills, found by undoing its splits and fuses.

The unknowns are counters that run from 0, independently. Each move trades some of them for others
without changing the points that are reached, until every index is a counter of its own.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from itertools import permutations

from ..dtype import INT64
from ..tir import Var
from . import division
from .knowledge import Knowledge
from .polynomial import ONE, ZERO, Atom, Greatest, Least, Polynomial, Quotient, Remainder, Variable

__all__ = ["image_box", "moving_atoms"]

_Stretch = tuple[Polynomial, Polynomial]
"""A start and an extent."""


def moving_atoms(total: Polynomial, moving: Set[Var]) -> list[Atom]:
    """List the outermost atoms that depend on some variables, each once."""
    return [atom for atom in dict.fromkeys(total.atoms()) if not atom.variables.isdisjoint(moving)]


def image_box(
    known: Knowledge,
    loops: Mapping[Var, _Stretch],
    indices: Sequence[Polynomial],
    facts: Sequence[Polynomial],
) -> list[_Stretch] | None:
    """Give the box that the indices fill where no fact is negative, or None if none is proven."""
    system = _System(known, {var: extent for var, (_, extent) in loops.items()}, indices, facts)
    system.trade({var: _counter(var) + start for var, (start, _) in loops.items()}, system.extents)
    for _ in range(8 * len(loops) + 4 * len(facts)):
        if not (system.restrict() or system.join() or system.divide()):
            break
    return system.box()


def _counter(var: Var) -> Polynomial:
    return Variable.of(var).polynomial


class _System:
    def __init__(
        self,
        known: Knowledge,
        extents: dict[Var, Polynomial],
        indices: Sequence[Polynomial],
        facts: Sequence[Polynomial],
    ) -> None:
        self.known = known
        self.extents = extents
        self.indices = list(indices)
        self.facts = list(facts)

    @contextmanager
    def _running(self, extents: Mapping[Var, Polynomial]) -> Iterator[None]:
        """Assume that the counters run. Extents must be proven outside, as they may be 0."""
        with self.known.scope():
            for var, extent in extents.items():
                self.known.confine(var, ZERO, extent - 1)
            yield

    def _substituted(self, total: Polynomial, values: Mapping[Var, Polynomial]) -> Polynomial:
        result = ZERO
        for monomial, coefficient in total.terms.items():
            term = Polynomial.of(coefficient)
            for atom in monomial:
                if atom.variables.isdisjoint(values):
                    term *= atom.polynomial
                elif isinstance(atom, Quotient | Remainder):
                    divide = division.quotient if isinstance(atom, Quotient) else division.remainder
                    term *= divide(self.known, self._substituted(atom.left, values), atom.right)
                else:
                    assert isinstance(atom, Variable)
                    term *= values[atom.var]
            result += term
        return division.recombined(self.known, result)

    def _traded(self, values: Mapping[Var, Polynomial], extents: dict[Var, Polynomial]) -> _System:
        units = {var: ZERO for var, extent in extents.items() if extent == ONE}
        with self._running(extents):
            values = {
                **units,
                **{var: self._substituted(new, units) for var, new in values.items()},
            }
            indices = [self._substituted(index, values) for index in self.indices]
            facts = [self._substituted(fact, values) for fact in self.facts]
            facts = [self._coarsened(fact) for fact in facts if not self.known.proves(fact)]
        kept = {var: extent for var, extent in extents.items() if var not in units}
        return _System(self.known, kept, indices, facts)

    def trade(self, values: Mapping[Var, Polynomial], extents: dict[Var, Polynomial]) -> None:
        self._become(self._traded(values, extents))

    def _become(self, other: _System) -> None:
        self.extents, self.indices, self.facts = other.extents, other.indices, other.facts

    def _coarsened(self, fact: Polynomial) -> Polynomial:
        """Use that `a * 4 + b < 24` is `a < 6` where `b` is below 4."""
        for unit in sorted({abs(value) for key, value in fact.terms.items() if key}, reverse=True):
            coarse = division.quotient(self.known, fact, Polynomial.of(unit))
            if set(coarse.atoms()) <= set(fact.atoms()):
                return coarse
        return fact

    def _sums(self, totals: Iterable[Polynomial] | None = None) -> Iterator[Polynomial]:
        """Yield the facts, the indices and every dividend within them."""
        for total in (*self.facts, *self.indices) if totals is None else totals:
            yield total
            yield from self._sums(atom.left for atom in self._divisions(total))

    def _divisions(self, total: Polynomial) -> list[Quotient | Remainder]:
        atoms = moving_atoms(total, self.extents.keys())
        return [atom for atom in atoms if isinstance(atom, Quotient | Remainder)]

    def _counters(self, total: Polynomial) -> dict[Var, Polynomial]:
        """Give the factor of each counter that is a term of a sum."""
        atoms = moving_atoms(total, self.extents.keys())
        return {atom.var: total.split(atom)[0] for atom in atoms if isinstance(atom, Variable)}

    def _without(self, *gone: Var) -> dict[Var, Polynomial]:
        return {var: extent for var, extent in self.extents.items() if var not in set(gone)}

    def restrict(self) -> bool:
        """Turn a fact about one counter into its extent."""
        for fact in self.facts:
            counters = self._counters(fact)
            if len(counters) != 1 or self._divisions(fact):
                continue
            ((var, factor),) = counters.items()
            if not (scale := factor.constant):
                continue
            rest = fact - factor * _counter(var)
            slack = division.quotient(self.known, rest, Polynomial.of(abs(scale)))
            start, extent = ZERO, self.extents[var]
            if scale < 0:
                extent = division.extreme(self.known, Least, slack + 1, extent)
            else:
                start = division.extreme(self.known, Greatest, ZERO, -slack)
            self.facts.remove(fact)
            self.trade({var: _counter(var) + start}, {**self.extents, var: extent - start})
            return True
        return False

    def join(self) -> bool:
        """Make one counter of two that appear only as `outer * step + inner`."""
        for total in self._sums():
            counters = self._counters(total)
            for outer, inner in permutations(counters, 2):
                step, left = counters[outer].divided(counters[inner])
                if not left and (
                    self._join(outer, inner, step, 1) or self._join(outer, inner, -step, -1)
                ):
                    return True
        return False

    def _join(self, outer: Var, inner: Var, step: Polynomial, direction: int) -> bool:
        proves, count, width = self.known.proves, self.extents[outer], self.extents[inner]
        if step == width:
            gapless = proves(count) or proves(width)
        else:  # The stretches overlap.
            gapless = proves(step - 1) and proves(width - step) and proves(count - 1)
        if not gapless:
            return False
        joined = Var(inner.name, INT64)
        turn = _counter(outer) if direction > 0 else count - 1 - _counter(outer)
        extents = {**self._without(inner), joined: (count - 1) * step + width}
        trial = self._traded({inner: _counter(joined) - turn * step}, extents)
        if any(outer in total.variables for total in (*trial.indices, *trial.facts)):
            return False
        trial.extents.pop(outer)
        self._become(trial)
        return True

    def divide(self) -> bool:
        """Make two counters of one that is divided by a factor of its extent."""
        divisions = [atom for total in self._sums() for atom in self._divisions(total)]
        for atom in divisions:
            for var in self._counters(atom.left):
                count, left = self.extents[var].divided(atom.right)
                if left or not self.known.proves(atom.right):
                    continue
                outer, inner = Var(var.name, INT64), Var(var.name, INT64)
                extents = {**self._without(var), outer: count, inner: atom.right}
                trial = self._traded({var: _counter(outer) * atom.right + _counter(inner)}, extents)
                if sum(len(trial._divisions(total)) for total in trial._sums()) < len(divisions):
                    self._become(trial)
                    return True
        return False

    def box(self) -> list[_Stretch] | None:
        if self.facts:
            return None
        box, unused = [], dict(self.extents)
        for index in self.indices:
            counters = self._counters(index)
            if self._divisions(index) or len(counters) > 1:
                return None
            stretch = index, ONE
            for var, factor in counters.items():
                if factor.constant not in (1, -1) or var not in unused:
                    return None
                first, extent = index - factor * _counter(var), unused.pop(var)
                stretch = first if factor == ONE else first - extent + 1, extent
            box.append(stretch)
        # A loop that the indices ignore must run, or they reach nothing.
        with self.known.scope():
            for _, extent in box:
                self.known.learn(extent - 1)
            return box if all(self.known.proves(extent - 1) for extent in unused.values()) else None

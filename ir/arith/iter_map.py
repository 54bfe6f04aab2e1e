"""Quasi-affine maps of loops: are they one to one, and which points do they reach?

Splits and fuses leave indices such as `(a * 8 + b) // n`, guarded by `a * 8 + b < m * n`, which
isl cannot express for a symbolic `n`. Here "no" always means "not proven".
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property

from .. import tir
from ..tir import PrimExpr, Range, Var, op
from .analyzer import Analyzer
from .conditions import conjuncts
from .inversion import Solver
from .normalizer import as_facts
from .polynomial import ZERO, Polynomial, Quotient, Remainder, Variable
from .rendering import render_like
from .sweep import Sweep

__all__ = ["IterMap", "detect_iter_map", "is_bijective", "is_injective"]


class IterMap:
    """Indices as functions of some loops, at the iterations that pass a predicate.

    Any other variable is a constant. Each answer is worked out when it is first asked for, with
    what the analyzer knows then.
    """

    def __init__(
        self,
        indices: Sequence[PrimExpr],
        loops: Mapping[Var, Range],
        predicate: PrimExpr,
        analyzer: Analyzer,
    ) -> None:
        # With variables of its own, it is safe from whatever the analyzer has assumed of the loops.
        self._own = own = {var: var.renamed(var.name) for var in loops}
        self._moving = frozenset(own.values())
        self._loops = {own[var]: tir.substitute(interval, own) for var, interval in loops.items()}
        self._indices = [tir.substitute(tir.as_expr(index), own) for index in indices]
        self._predicate = tir.substitute(predicate, own)
        self._analyzer = analyzer

    @contextmanager
    def _inside(self) -> Iterator[list[Polynomial]]:
        """Enter the loops and the predicate, and give the indices there."""
        analyzer = self._analyzer
        with analyzer.scope():
            for var, interval in self._loops.items():
                analyzer.bind(var, interval.min if op.is_constant(interval.extent, 1) else interval)
            analyzer.assume(self._predicate)
            yield [analyzer.polynomial(index) for index in self._indices]

    def is_quasi_affine(self) -> bool:
        """Tell whether the loops appear only in sums, and in what is divided by a constant."""
        if not all(index.dtype.is_integer and index.dtype.lanes == 1 for index in self._indices):
            return False
        with self._inside() as indices:
            return all(map(self._is_quasi_affine, indices))

    def _is_quasi_affine(self, total: Polynomial) -> bool:
        if total.volatile or not total.variables.isdisjoint(self._own):
            return False
        for monomial in total.terms:
            match [atom for atom in monomial if atom.variables & self._moving]:
                case [] | [Variable()]:
                    pass
                case [Quotient() | Remainder() as atom] if not atom.right.variables & self._moving:
                    if not self._is_quasi_affine(atom.left):
                        return False
                case _:
                    return False
        return True

    @cached_property
    def determined(self) -> frozenset[Var]:
        """The loop variables that are equal in any two iterations with equal indices."""
        with self._inside() as indices:
            # Which variables are solved does not depend on the point, so the simplest one serves.
            solver = Solver(self._analyzer, self._moving, dict.fromkeys(indices, ZERO))
            pairs = self._own.items()
            return frozenset(var for var, own in pairs if solver.value_of(own) is not None)

    @property
    def injective(self) -> bool:
        return len(self.determined) == len(self._own)

    @cached_property
    def image(self) -> tuple[Range, ...] | None:
        """The box whose points are exactly those that the indices reach, if there is one."""
        analyzer, facts = self._analyzer, []
        for part in conjuncts(self._predicate):
            if not isinstance(part, tir.Comparison) or isinstance(part, tir.NE):
                return None
            if not part.a.dtype.is_integer or part.a.dtype.lanes > 1:
                return None
            facts += as_facts(type(part), analyzer.polynomial(part.b) - analyzer.polynomial(part.a))
        indices = [analyzer.polynomial(index) for index in self._indices]
        ends = (end for interval in self._loops.values() for end in (interval.min, interval.extent))
        bounds = [analyzer.polynomial(end) for end in ends]
        if not all(map(self._is_quasi_affine, (*indices, *facts, *bounds))):
            return None
        if any(bound.variables & self._moving for bound in bounds):
            return None
        if (box := Sweep(analyzer, indices, self._loops, facts, clamp=True).box()) is None:
            return None
        return tuple(
            Range.from_min_extent(render_like(start, index), render_like(extent, index))
            for (start, extent), index in zip(box, self._indices, strict=True)
        )

    def covers(self, ranges: Sequence[Range]) -> bool:
        """Tell whether the indices reach every point of a box."""
        if self.image is None or len(ranges) != len(self.image):
            return False
        with self._analyzer.scope():
            for wanted in ranges:  # An empty box is covered by anything.
                self._analyzer.assume(wanted.extent > 0)
            return all(map(self._contains, self.image, ranges))

    def fills(self, ranges: Sequence[Range]) -> bool:
        """Tell whether the indices reach every point of a box, and no other."""
        if self.image is None or not self.covers(ranges):
            return False
        with self._analyzer.scope():
            for reached in self.image:
                self._analyzer.assume(reached.extent > 0)
            return all(map(self._contains, ranges, self.image))

    def _contains(self, outer: Range, inner: Range) -> bool:
        return self._analyzer.can_prove(
            op.logical_and(outer.min <= inner.min, inner.end <= outer.end)
        )


def detect_iter_map(
    indices: Sequence[PrimExpr],
    loops: Mapping[Var, Range],
    predicate: PrimExpr | None = None,
    analyzer: Analyzer | None = None,
) -> IterMap | None:
    """Give the map, if the indices are quasi-affine in the loops, which come outermost first."""
    guard = tir.as_expr(True if predicate is None else predicate)
    found = IterMap(indices, loops, guard, analyzer or Analyzer())
    return found if found.is_quasi_affine() else None


def is_injective(
    indices: Sequence[PrimExpr],
    loops: Mapping[Var, Range],
    predicate: PrimExpr | None = None,
    analyzer: Analyzer | None = None,
) -> bool:
    """Tell whether no two iterations that pass the predicate have the same indices."""
    found = detect_iter_map(indices, loops, predicate, analyzer)
    return found is not None and found.injective


def is_bijective(
    indices: Sequence[PrimExpr],
    loops: Mapping[Var, Range],
    domain: Sequence[Range],
    predicate: PrimExpr | None = None,
    analyzer: Analyzer | None = None,
) -> bool:
    """Tell whether the indices reach each point of a box exactly once, and no other point."""
    found = detect_iter_map(indices, loops, predicate, analyzer)
    return found is not None and found.injective and found.fills(domain)

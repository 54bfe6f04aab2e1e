"""Exact questions about sets of instances, put to isl.

What isl cannot express, such as `i * n`, becomes a variable of its own. The set then holds more
than the true instances, which is safe for every use but that of a write that must happen.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from ...ir.arith.polynomial import (
    Atom,
    Greatest,
    Least,
    Monomial,
    Polynomial,
    Quotient,
    Remainder,
    Variable,
)
from ...ir.tir import Var
from .domains import Condition, Domain, Role

__all__ = ["Instance", "Search", "Space", "any_of", "find_point", "is_subset"]

_MOST_OPERATIONS = 300_000
_MOST_DIMENSIONS = 96
"""An operation takes time in proportion to their square, so its budget alone bounds too little."""
_lock = threading.Lock()  # A context serves one thread at a time.
os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


class Space:
    """The variable names given to isl. They are numbered, so equal queries have equal text."""

    def __init__(self, shared: frozenset[Var]) -> None:
        self.shared = shared
        self.names: dict[tuple[Hashable, Instance | None], str] = {}
        self.axioms: list[str] = []

    def dimensions(self, hidden: Iterable[Instance] = ()) -> list[str]:
        left_out = set(hidden)
        return [name for (_, owner), name in self.names.items() if owner not in left_out]


class Instance:
    """Writes in isl what holds of one instance of a statement. Its unshared axes are its own."""

    def __init__(self, space: Space, domain: Domain, shared: frozenset[Var] | None = None) -> None:
        self._space, self._domain = space, domain
        self._own = domain.variables - (space.shared if shared is None else shared)
        self._unknown = {axis.var for axis in domain.axes if axis.role is Role.VALUE}
        self.is_exact = True
        """Every term written so far is a known function of the loops and the sizes."""
        self.is_certain = True
        """Each unknown term is shared, so a quantifier over this instance cannot choose it."""

    def name(self, var: Var) -> str:
        owner = self if var in self._own else None
        if var in self._unknown:
            self._relax(owner)
        return self._name(var, owner)

    def _name(self, key: Hashable, owner: Instance | None) -> str:
        names = self._space.names
        return names.setdefault((key, owner), f"x{len(names)}")

    def _relax(self, owner: Instance | None) -> None:
        self.is_exact = False
        self.is_certain &= owner is None

    def own_names(self) -> list[str]:
        return [name for (_, owner), name in self._space.names.items() if owner is self]

    def exists(self) -> str:
        return self.all_of([*self._domain.facts, *self._domain.conditions])

    def all_of(self, conditions: Iterable[Condition]) -> str:
        return " and ".join(map(self._condition, conditions)) or "0 = 0"

    def _condition(self, condition: Condition) -> str:
        if isinstance(condition, Polynomial):
            return f"{self.value(condition)} >= 0"
        return any_of(map(self.all_of, condition.options))

    def compared(self, other: Instance, order: Mapping[Var, str]) -> str:
        """Say that each of some loops is "<", "=" or ">" the same loop in another instance."""
        parts = (f"{self.name(var)} {sign} {other.name(var)}" for var, sign in order.items())
        return " and ".join(parts) or "0 = 0"

    def value(self, polynomial: Polynomial) -> str:
        terms = (
            f" {'-' if value < 0 else '+'} {abs(value)}*{self._product(monomial)}"
            for monomial, value in polynomial.terms.items()
            if monomial
        )
        return f"{polynomial.offset}{''.join(terms)}"

    def _product(self, monomial: Monomial) -> str:
        return self._atom(monomial[0]) if len(monomial) == 1 else self._stand_in(monomial)

    def _atom(self, atom: Atom) -> str:
        match atom:
            case Variable(var=var):
                return self.name(var)
            case Least() | Greatest():
                function = "min" if isinstance(atom, Least) else "max"
                return f"({function}({self.value(atom.left)}, {self.value(atom.right)}))"
            case Quotient() if (atom.right.constant or 0) > 0:
                return f"floor(({self.value(atom.left)})/{atom.right.constant})"
            case Remainder() if (atom.right.constant or 0) > 0:
                return f"(({self.value(atom.left)}) mod {atom.right.constant})"
        return self._stand_in((atom,))

    def _stand_in(self, monomial: Monomial) -> str:
        own = any(not self._own.isdisjoint(atom.variables) for atom in monomial)
        owner = self if own else None
        self._relax(owner)
        is_new = (monomial, owner) not in self._space.names
        name = self._name(monomial, owner)
        if is_new:
            self._space.axioms += self._axioms(name, monomial)
        return name

    def _axioms(self, name: str, monomial: Monomial) -> list[str]:
        """Give linear constraints on a nonlinear term, which hold for all values."""
        atom, others = monomial[0], monomial[1:]
        if others:
            one, other = self._atom(atom), self._product(others)
            return [f"({one} < 1 or {other} < 1 or ({name} >= {one} and {name} >= {other}))"]
        if not isinstance(atom, Quotient | Remainder):
            return []
        left, right = self.value(atom.left), self.value(atom.right)
        if isinstance(atom, Remainder):
            return [f"({right} < 1 or 0 <= {name} < {right})"]
        return [f"({right} < 1 or {left} < 0 or 0 <= {name} <= {left})"]


def any_of(options: Iterable[str]) -> str:
    text = " or ".join(f"({option})" for option in options)
    return f"({text or '0 = 1'})"


class Search(NamedTuple):
    finished: bool
    point: dict[str, int] | None = None


def find_point(space: Space, constraints: Sequence[str], options: Sequence[str]) -> Search:
    """Look for values that meet all the constraints, and one of the options."""
    text = " and ".join([*constraints, *space.axioms])
    return _find_point(tuple(space.dimensions()), text, tuple(options))


def is_subset(
    dimensions: Sequence[str], inner: str, outers: Sequence[str], budget: int = _MOST_OPERATIONS
) -> bool:
    """Try to prove that values that meet one constraint meet one of some others."""
    return _is_subset(tuple(dimensions), inner, tuple(outers), budget)


@cache
def _isl() -> tuple[Any, Any]:
    import islpy

    return islpy, islpy.Context()


def _set(dimensions: Sequence[str], constraints: str) -> Any:
    isl, context = _isl()
    return isl.Set.read_from_str(context, f"{{ [{', '.join(dimensions)}] : {constraints} }}")


@lru_cache(maxsize=4096)
def _find_point(dimensions: tuple[str, ...], constraints: str, options: tuple[str, ...]) -> Search:
    if len(dimensions) > _MOST_DIMENSIONS:
        return Search(False)
    with _lock:
        isl, context = _isl()
        context.set_max_operations(_MOST_OPERATIONS)
        context.reset_operations()
        try:
            points = _set(dimensions, constraints)
            for option in options:
                context.reset_operations()
                point = points.intersect(_set(dimensions, option)).sample_point()
                if not point.is_void():
                    values = (
                        point.get_coordinate_val(isl.dim_type.set, place).to_python()
                        for place in range(len(dimensions))
                    )
                    return Search(True, dict(zip(dimensions, values, strict=True)))
        except isl.Error:  # Out of operations.
            return Search(False)
        return Search(True)


@lru_cache(maxsize=4096)
def _is_subset(
    dimensions: tuple[str, ...], inner: str, outers: tuple[str, ...], budget: int
) -> bool:
    with _lock:
        isl, context = _isl()
        context.set_max_operations(budget)
        context.reset_operations()
        try:
            rest = _set(dimensions, inner)
            for outer in outers:
                rest = rest.subtract(_set(dimensions, outer))
            return bool(rest.is_empty())
        except isl.Error:  # Out of operations.
            return False

"""The normal form of index arithmetic: polynomials with integer coefficients over atoms.

An atom is a variable, or an operation that does not distribute. Equal atoms are one object.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Hashable, Iterable, Iterator, Set
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, Self, TypeAlias, cast
from weakref import WeakValueDictionary

from ..node import Node, Symbol
from ..tir import PrimExpr, Var, has_effect, reads_memory, variables_in
from ..tir.limits import measure
from ..traversal import walk

__all__ = [
    "ONE",
    "ZERO",
    "Atom",
    "Choice",
    "Compound",
    "Greatest",
    "Least",
    "Monomial",
    "Opaque",
    "Polynomial",
    "Quotient",
    "Remainder",
    "Variable",
    "variable",
]

_interned: WeakValueDictionary[object, Any] = WeakValueDictionary()
_NO_VARIABLES: frozenset[Var] = frozenset()
_LONGEST_LABEL = 400


class Atom:
    """An integer that a polynomial treats as an unknown."""

    variables: frozenset[Var]
    label: str
    """Orders atoms alike in every process, so that generated source is reproducible."""
    nesting: int = 0
    weight: int = 1
    """The atoms in it, at any depth and each time that they appear. Reasoning costs that much."""
    size: int = 1
    """The same, with the nodes of the expressions that it holds. Rendering it costs that much."""
    choices: int = 0
    """The selections in it. A proof may have to go both ways through each."""
    volatile: bool = False
    """It reads memory, so it is one value only within one expression."""

    @cached_property
    def polynomial(self) -> Polynomial:
        return Polynomial({(self,): 1})

    def __repr__(self) -> str:
        return self.label


class Variable(Atom):
    var: Var

    @classmethod
    def of(cls, var: Var) -> Variable:
        atom: Variable | None = _interned.get(id(var))
        if atom is None:
            atom = cls()
            atom.var, atom.variables, atom.label = var, frozenset([var]), var.name
            atom = _interned.setdefault(id(var), atom)
        return atom


class Compound(Atom):
    """An operation on two polynomials. `Analyzer` makes these, in their simplest form."""

    left: Polynomial
    right: Polynomial

    @classmethod
    def of(cls, left: Polynomial, right: Polynomial, detail: Hashable = None) -> Self:
        key = (cls, left, right, detail)
        if (atom := _interned.get(key)) is None:
            atom = cls()
            atom.left, atom.right = left.in_label_order(), right.in_label_order()
            inner = [*left.atoms(), *right.atoms()]
            atom.variables = left.variables | right.variables
            atom.label = _shortened(f"{cls.__name__}({atom.left}, {atom.right})")
            atom.weight, atom.size = 1 + left.weight + right.weight, 1 + left.size + right.size
            atom.nesting = 1 + max((each.nesting for each in inner), default=0)
            atom.choices = sum(each.choices for each in inner) + (cls is Choice)
            atom.volatile = any(each.volatile for each in inner)
            atom = _interned.setdefault(key, atom)
        return cast(Self, atom)


class Quotient(Compound):
    """`left // right`."""


class Remainder(Compound):
    """`left % right`."""


class Least(Compound):
    """`min(left, right)`."""


class Greatest(Compound):
    """`max(left, right)`."""


class Choice(Compound):
    """`left` if the condition holds, else `right`. The condition reads no memory."""

    condition: PrimExpr

    @classmethod
    def under(cls, condition: PrimExpr, left: Polynomial, right: Polynomial) -> Choice:
        atom = cls.of(left, right, _identity(condition))
        atom.condition = condition
        atom.size = measure(condition).nodes + left.size + right.size
        atom.variables |= frozenset(variables_in(condition))
        return atom


class Opaque(Atom):
    """Any other integer, such as a load. Nothing is known of it but the expression."""

    expr: PrimExpr

    @classmethod
    def of(cls, expr: PrimExpr) -> Opaque:
        key = (cls, object() if has_effect(expr) else _identity(expr))
        atom: Opaque | None = _interned.get(key)
        if atom is None:
            atom = cls()
            atom.expr, atom.variables = expr, frozenset(variables_in(expr))
            atom.label = f"{type(expr).__name__}({sorted(each.name for each in atom.variables)})"
            atom.nesting, atom.volatile = 1, reads_memory(expr)
            atom.size = measure(expr).nodes
            atom = _interned.setdefault(key, atom)
        return atom


def _shortened(label: str) -> str:
    """A label contains its operands, which may be shared, so it could double with each level."""
    if len(label) <= _LONGEST_LABEL:
        return label
    digest = hashlib.sha256(label.encode(errors="backslashreplace")).hexdigest()[:16]
    return label[: _LONGEST_LABEL - len(digest)] + digest


def _identity(expr: PrimExpr) -> Hashable:
    """Give a key that the same computation on the very same variables shares."""

    def token(node: Node) -> Hashable:
        if isinstance(node, Symbol):
            return id(node)
        fields = (getattr(node, name) for name in node.structure)
        plain = [repr(field) for field in fields if not isinstance(field, Node | tuple)]
        if getattr(node, "intrinsic", None) == "checked_index":  # Its error shows its own line.
            plain.append(str(node.span))
        return type(node).__name__, len(node.children()), *plain

    return tuple(map(token, walk(expr)))


Monomial: TypeAlias = tuple[Atom, ...]
"""A product of atoms, sorted by identity. The empty product keys the constant term."""


class Polynomial:
    """An immutable sum of monomials. No coefficient is zero."""

    __slots__ = ("_hash", "_variables", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash: int | None = None
        self._variables: frozenset[Var] | None = None

    @staticmethod
    def of(value: Polynomial | int) -> Polynomial:
        return value if isinstance(value, Polynomial) else _constant(value)

    @staticmethod
    def total(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
        summed: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            summed[monomial] = summed.get(monomial, 0) + coefficient
        return Polynomial({monomial: value for monomial, value in summed.items() if value})

    @property
    def ordered(self) -> tuple[tuple[Monomial, int], ...]:
        """The terms in their order, which equality ignores but rendering does not."""
        return tuple(self.terms.items())

    @property
    def offset(self) -> int:
        """The constant term."""
        return self.terms.get((), 0)

    @property
    def constant(self) -> int | None:
        """Its value, if it has no atoms."""
        terms = self.terms
        return 0 if not terms else terms.get(()) if len(terms) == 1 else None

    @property
    def atom(self) -> Atom | None:
        """The atom that it is, if it is just that."""
        if len(self.terms) == 1:
            ((monomial, coefficient),) = self.terms.items()
            if coefficient == 1 and len(monomial) == 1:
                return monomial[0]
        return None

    @property
    def variables(self) -> frozenset[Var]:
        """The variables that it depends on, at any depth."""
        if self._variables is None:
            found = _NO_VARIABLES
            for monomial in self.terms:
                for atom in monomial:
                    found = found | atom.variables if found else atom.variables
            self._variables = found
        return self._variables

    @property
    def volatile(self) -> bool:
        return any([atom.volatile for monomial in self.terms for atom in monomial])

    @property
    def weight(self) -> int:
        return sum([atom.weight for monomial in self.terms for atom in monomial])

    @property
    def size(self) -> int:
        return sum([atom.size for monomial in self.terms for atom in monomial])

    @property
    def is_linear(self) -> bool:
        return all(len(monomial) < 2 for monomial in self.terms)

    def atoms(self) -> Iterator[Atom]:
        """Yield the outermost atoms, once for each appearance."""
        return chain.from_iterable(self.terms)

    def atoms_using(self, variables: Set[Var]) -> list[Atom]:
        """List the outermost atoms that depend on some variables, each once."""
        atoms = dict.fromkeys(self.atoms())
        return [atom for atom in atoms if not atom.variables.isdisjoint(variables)]

    def content(self) -> int:
        """Give the greatest common divisor of the coefficients, without the constant term."""
        return math.gcd(*[value for monomial, value in self.terms.items() if monomial])

    def split(self, atom: Atom) -> tuple[Polynomial, Polynomial]:
        """Give `factor` and `rest` such that it is `factor * atom + rest`."""
        factor, rest = {}, {}
        for monomial, coefficient in self.terms.items():
            if atom in monomial:
                place = monomial.index(atom)
                factor[monomial[:place] + monomial[place + 1 :]] = coefficient
            else:
                rest[monomial] = coefficient
        return Polynomial(factor), Polynomial(rest)

    def divided(self, divisor: Polynomial | int) -> tuple[Polynomial, Polynomial]:
        """Give `quotient` and `rest` such that it is `quotient * divisor + rest`.

        Only whole multiples of the divisor's leading term are taken.
        """
        divisor = Polynomial.of(divisor)
        leading = max(divisor.terms, key=_graded)
        scale = divisor.terms[leading]
        if not leading:
            taken = {key: value // scale for key, value in self.terms.items() if not value % scale}
            left = {key: value for key, value in self.terms.items() if value % scale}
            return Polynomial(taken), Polynomial(left)
        quotient, rest = ZERO, self
        while True:
            for monomial in sorted(rest.terms, key=_graded, reverse=True):
                others = _without(monomial, leading)
                if others is not None and not rest.terms[monomial] % scale:
                    step = Polynomial({others: rest.terms[monomial] // scale})
                    quotient, rest = quotient + step, rest - step * divisor
                    break
            else:
                return quotient, rest

    def in_label_order(self) -> Polynomial:
        return Polynomial(dict(sorted(self.terms.items(), key=lambda term: _labels(term[0]))))

    def __add__(self, other: Polynomial | int) -> Polynomial:
        return self._plus(other, 1)

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self._plus(other, -1)

    def _plus(self, other: Polynomial | int, sign: int) -> Polynomial:
        added = other.terms if isinstance(other, Polynomial) else {(): other} if other else None
        if not added:
            return self
        terms = self.terms.copy()
        for monomial, value in added.items():
            if total := terms.get(monomial, 0) + sign * value:
                terms[monomial] = total
            else:
                terms.pop(monomial, None)
        return Polynomial(terms)

    def __neg__(self) -> Polynomial:
        return self * -1

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        if isinstance(other, Polynomial):
            if (scale := other.constant) is None:
                if (own := self.constant) is not None:
                    return other * own
                return Polynomial.total(
                    (tuple(sorted(first + second, key=id)), left * right)
                    for first, left in self.terms.items()
                    for second, right in other.terms.items()
                )
            other = scale
        if other == 1:
            return self
        return Polynomial({key: value * other for key, value in self.terms.items() if other})

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __repr__(self) -> str:
        shown = ("*".join([*_labels(key), str(value)]) for key, value in self.terms.items())
        return " + ".join(shown) or "0"


def variable(var: Var) -> Polynomial:
    return Variable.of(var).polynomial


@lru_cache(maxsize=1024, typed=True)
def _constant(value: int) -> Polynomial:
    return Polynomial({(): value} if value else {})


def _labels(monomial: Monomial) -> list[str]:
    return sorted(atom.label for atom in monomial)


def _graded(monomial: Monomial) -> tuple[int, list[tuple[str, int]]]:
    return len(monomial), sorted((atom.label, id(atom)) for atom in monomial)


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for atom in factors:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


ZERO = Polynomial.of(0)
ONE = Polynomial.of(1)

"""Whether two accesses may touch one cell, with their loops in a given relation."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ...ir.arith.polynomial import Polynomial, variable
from ...ir.tir import Var
from .accesses import Access, paired_indices
from .domains import Domain, Role
from .equalities import equal_variables
from .integer_sets import Instance, Space, find_point

__all__ = [
    "Conflict",
    "Order",
    "are_instances_distinct",
    "conflict_between",
    "dependent_pairs",
    "differing",
    "earlier",
    "find_conflict",
    "holds_throughout",
]

Order: TypeAlias = Mapping[Var, str]
"""How some loops in the first instance compare with those in the second: "<", "=" or ">"."""

ANY_ORDER: Sequence[Order] = ({},)


@dataclass(frozen=True)
class Conflict:
    first: Access
    second: Access
    example: tuple[dict[Var, int], dict[Var, int]] | None = None
    """The loops of two instances that do conflict. None if they only may."""

    @property
    def proven(self) -> bool:
        return self.example is not None

    def __str__(self) -> str:
        first, second = self.first.describe(), self.second.describe()
        if self.example is None:
            if self.first is self.second:
                return f"could not prove that the instances of {first} are independent"
            return f"could not prove that {first} and {second} are independent"
        one, other = (
            " at " + ", ".join(f"{var.name} = {value}" for var, value in loops.items())
            if loops
            else ""
            for loops in self.example
        )
        return f"{first}{one} and {second}{other} touch the same cell"


def earlier(loops: Iterable[Var]) -> list[Order]:
    """Give the orders in which the first instance comes before the second, in a nest."""
    nest = list(loops)
    return [{**dict.fromkeys(nest[:place], "="), var: "<"} for place, var in enumerate(nest)]


def differing(loops: Iterable[Var]) -> list[Order]:
    """Give the orders in which two instances are not at one iteration of all these loops."""
    return [{var: relation} for var in loops for relation in "<>"]


def find_conflict(
    first: Access, second: Access, same: Iterable[Var], orders: Sequence[Order] = ANY_ORDER
) -> Conflict | None:
    """Look for instances that touch one cell, at one iteration of `same` and in one of the orders.

    None means that there are proven to be none. It makes no difference which are writes.
    """
    loops = frozenset(same)
    pairs = None
    if first.memory is second.memory:
        loops |= first.allocated_in & second.allocated_in
        pairs = paired_indices(first, second)
    elif not (first.returns or second.returns):
        return None
    fixed = first.domain.fixed_by(loops) | second.domain.fixed_by(loops)
    if not (orders := _without_ruled_out(orders, fixed)):
        return None
    equal = equal_variables(first.domain, second.domain, pairs or (), fixed)
    if equal is None:
        return None
    possible = [
        order
        for order in _without_ruled_out(orders, equal)
        if not any(
            relation != "=" and _is_at_start((second if relation == "<" else first).domain, var)
            for var, relation in order.items()
        )
    ]
    return _search(first, second, pairs, equal, possible) if possible else None


def _without_ruled_out(orders: Sequence[Order], equal: frozenset[Var]) -> list[Order]:
    return [
        order
        for order in orders
        if not any(relation != "=" and var in equal for var, relation in order.items())
    ]


def _is_at_start(domain: Domain, var: Var) -> bool:
    """Tell whether guards, such as those of an init, hold a loop at its first iteration."""
    start = next((axis.low for axis in domain.axes if axis.var is var), None)
    return (
        bool(domain.guards)
        and start is not None
        and start.constant is not None
        and domain.implies(start - variable(var))
    )


def _search(
    first: Access,
    second: Access,
    pairs: Sequence[tuple[Polynomial, Polynomial]] | None,
    equal: frozenset[Var],
    orders: Sequence[Order],
) -> Conflict | None:
    space = Space(equal)
    one, other = Instance(space, first.domain), Instance(space, second.domain)
    constraints = [one.exists(), other.exists()]
    constraints += [f"{one.value(left)} = {other.value(right)}" for left, right in pairs or ()]
    options = [one.compared(other, order) for order in orders]
    finished, point = find_point(space, constraints, options)
    if finished and point is None:
        return None
    if point is None or pairs is None or not (one.is_exact and other.is_exact):
        return Conflict(first, second)
    example = (
        {var: point[one.name(var)] for var in first.loops},
        {var: point[other.name(var)] for var in second.loops},
    )
    return Conflict(first, second, example)


def dependent_pairs(
    firsts: Iterable[Access], seconds: Iterable[Access]
) -> Iterator[tuple[Access, Access]]:
    """Yield the pairs whose order can matter: of one memory, with a write, or with a return."""
    candidates = list(seconds)
    by_memory: dict[Var, list[Access]] = {}
    for second in candidates:
        by_memory.setdefault(second.memory, []).append(second)
    returns = [second for second in candidates if second.returns]
    for first in firsts:
        others = candidates if first.returns else [*by_memory.get(first.memory, ()), *returns]
        yield from ((first, second) for second in others if first.is_write or second.is_write)


def conflict_between(
    firsts: Iterable[Access],
    seconds: Iterable[Access],
    same: Iterable[Var],
    orders: Sequence[Order] = ANY_ORDER,
) -> Conflict | None:
    """Look for a conflict in which at least one of the two accesses is a write."""
    loops = frozenset(same)
    conflicts = (find_conflict(*pair, loops, orders) for pair in dependent_pairs(firsts, seconds))
    return next(filter(None, conflicts), None)


def are_instances_distinct(access: Access, same: Iterable[Var] = ()) -> bool:
    """Try to prove that, within one iteration of `same`, an access touches no cell twice."""
    repeats = (axis.var for axis in access.domain.axes if axis.role is not Role.VALUE)
    return find_conflict(access, access, same, earlier(repeats)) is None


def holds_throughout(domain: Domain, claim: Polynomial) -> bool:
    """Try to prove that a polynomial is not negative in any instance."""
    if domain.implies(claim):
        return True
    space = Space(frozenset())
    instance = Instance(space, domain)
    finished, point = find_point(space, [instance.exists()], [f"{instance.value(claim)} < 0"])
    return finished and point is None

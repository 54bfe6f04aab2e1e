"""Whether iterations may run at once, in another order, or earlier than written."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from functools import cache
from itertools import permutations

from ...ir import tir
from ...ir.arith.polynomial import variable
from ...ir.tir import Block, For, ForKind, PrimExpr, PrimFunc, Stmt, Var
from ...ir.traversal import deep_recursion
from .accesses import Access
from .collection import Enclosing, collect_accesses, domain_of
from .conflicts import (
    Conflict,
    Order,
    dependent_pairs,
    earlier,
    find_conflict,
    holds_throughout,
)
from .domains import Role
from .paths import inner_statements, with_descendant
from .privacy import is_private
from .reductions import reductions_in
from .usage import memory_users, own_parts

__all__ = [
    "broken_loop_kind",
    "changes_under",
    "hoisting_conflict",
    "iteration_conflict",
    "reordering_conflict",
    "runs_only_first",
    "unsafe_loops",
]

_IN_ORDER = (ForKind.SERIAL, ForKind.UNROLLED)


def _loops_outside(access: Access, loop: For) -> Sequence[Var]:
    return access.loops[: next(n for n, var in enumerate(access.loops) if var is loop.loop_var)]


def _accesses_in(loop: For, enclosing: Enclosing) -> list[Access]:
    return collect_accesses(loop.body, [*enclosing, loop])


def _conflict_in(
    loop: For,
    enclosing: Enclosing,
    accesses: Sequence[Access],
    conflict_of: Callable[[Access, Access], Conflict | None],
) -> Conflict | None:
    """Check the dependent pairs in a loop's body, except those of private buffers."""
    private = cache(lambda memory: is_private(memory, loop, enclosing, accesses))
    for first, second in dependent_pairs(accesses, accesses):
        if first.memory is not second.memory or not private(first.memory):
            if conflict := conflict_of(first, second):
                return conflict
    return None


def iteration_conflict(
    loop: For, enclosing: Enclosing, *, lockstep: bool = False
) -> Conflict | None:
    """Look for a dependence that running a loop's iterations at once could break.

    In `lockstep` each load or store is done for all the iterations before the next one is, so a
    dependence that points forwards in the body is kept.
    """
    return _iteration_conflict(loop, enclosing, _accesses_in(loop, enclosing), lockstep)


def _iteration_conflict(
    loop: For, enclosing: Enclosing, accesses: Sequence[Access], lockstep: bool
) -> Conflict | None:
    def conflict_of(first: Access, second: Access) -> Conflict | None:
        orders = _overtaking(first, second, loop) if lockstep else [{}]
        second_is_later = [{**order, loop.loop_var: "<"} for order in orders]
        return find_conflict(first, second, _loops_outside(first, loop), second_is_later)

    return _conflict_in(loop, enclosing, accesses, conflict_of)


def _overtaking(first: Access, second: Access, loop: For) -> list[Order]:
    """Give the orders of the inner loops in which, in lockstep, `second` may run before `first`."""
    inner = first.domain.common_axes(second.domain)[len(_loops_outside(first, loop)) + 1 :]
    in_step = all(
        axis.role is Role.LOOP
        and axis.kind in _IN_ORDER
        and axis.low is not None
        and first.domain.variables.isdisjoint(axis.low.variables)
        for axis in inner
    )
    # A callee does not run in lockstep, and a pointer that it is given is used later than taken.
    if not in_step or first.indices is None or second.indices is None:
        return [{}]
    nest = [axis.var for axis in inner]
    orders: list[Order] = [
        {**dict.fromkeys(nest[:place], "="), var: ">"} for place, var in enumerate(nest)
    ]
    return [*orders, dict.fromkeys(nest, "=")] if second.position <= first.position else orders


def reordering_conflict(
    old: Sequence[For], new: Sequence[For], enclosing: Enclosing
) -> Conflict | None:
    """Look for a dependence that putting a perfect nest's loops in a new order would reverse."""
    before, after = ([loop.loop_var for loop in nest] for nest in (old, new))
    orders = list(_reversals(before, after))
    reductions = cache(lambda: reductions_in(old[-1].body))

    def commute(first: Access, second: Access) -> bool:
        one, other = (reductions().get(access.statement) for access in (first, second))
        return (
            one is not None
            and other is not None
            and one.commutes_with(other)
            and one.accumulates(first.node)
            and other.accumulates(second.node)
        )

    def conflict_of(first: Access, second: Access) -> Conflict | None:
        if commute(first, second):
            return None
        return find_conflict(first, second, _loops_outside(first, old[0]), orders)

    around = [*enclosing, *old[:-1]]
    return _conflict_in(old[-1], around, _accesses_in(old[-1], around), conflict_of)


def _reversals(before: Sequence[Var], after: Sequence[Var]) -> Iterator[Order]:
    """Yield the orders in which the first instance is the earlier in one nest only."""
    place = {var: number for number, var in enumerate(after)}
    for (old_place, rising), (other_place, falling) in permutations(enumerate(before), 2):
        if old_place < other_place and place[falling] < place[rising]:
            equal = [*before[:old_place], *after[: place[falling]]]
            yield {**dict.fromkeys(equal, "="), rising: "<", falling: ">"}


def hoisting_conflict(block: Block, loop: For, enclosing: Enclosing) -> Conflict | None:
    """Look for an access that a block's init would overtake, if it all ran before a loop."""
    accesses = collect_accesses(loop, enclosing)
    inits = [access for access in accesses if block in access.init_of]
    others = [access for access in accesses if block not in access.init_of]
    for other, init in dependent_pairs(others, inits):
        outside = _loops_outside(init, loop)
        nest = [axis.var for axis in other.domain.common_axes(init.domain)][len(outside) :]
        orders = earlier(nest)
        if other.position < init.position:
            orders.append(dict.fromkeys(nest, "="))
        if conflict := find_conflict(other, init, outside, orders):
            return conflict
    return None


def runs_only_first(statement: Stmt, enclosing: Enclosing, loop_var: Var) -> bool:
    """Try to prove that a statement is reached only in the first iteration of a loop."""
    domain = domain_of(statement, enclosing)
    start = next(axis.low for axis in domain.axes if axis.var is loop_var)
    return start is not None and holds_throughout(domain, start - variable(loop_var))


def changes_under(statement: Stmt, enclosing: Enclosing, *expressions: PrimExpr) -> bool:
    """Tell whether it may matter when, during a statement, some expressions are evaluated."""
    loading = [tir.Evaluate(expr) for expr in expressions if tir.reads_memory(expr)]
    if not loading:
        return False
    read = collect_accesses(tir.sequence(*loading), enclosing)
    written = {
        access.memory for access in collect_accesses(statement, enclosing) if access.is_write
    }
    return any(access.is_write or access.memory in written for access in read)


def _nested_checker() -> Callable[[For, Enclosing], Conflict | None]:
    """Give a check of parallel and vectorized loops, quickest with the outer ones first."""
    collected: dict[Stmt | PrimFunc, list[Access]] = {}

    def conflict_of(loop: For, enclosing: Enclosing) -> Conflict | None:
        # An outer loop's accesses include those of the loops inside it.
        if outer := next(filter(None, map(collected.get, enclosing)), None):
            accesses = [each for each in outer if loop.loop_var in each.domain.variables]
        else:
            accesses = collected[loop] = _accesses_in(loop, enclosing)
        return _iteration_conflict(loop, enclosing, accesses, loop.kind is ForKind.VECTORIZED)

    return conflict_of


@deep_recursion()
def unsafe_loops(function: PrimFunc, proven: Container[tuple[Var, ForKind]] = ()) -> dict[For, str]:
    """Say why each parallel or vectorized loop, except those `proven` before, may not be so."""
    conflict_of = _nested_checker()
    return {
        loop: str(conflict)
        for loop, around in _concurrent_loops(function.body, [function])
        if (loop.loop_var, loop.kind) not in proven and (conflict := conflict_of(loop, around))
    }


@deep_recursion()
def broken_loop_kind(old: Stmt, enclosing: Enclosing, new: Stmt) -> str | None:
    """Say which parallel or vectorized loop, inside or around, a replacement would make unsafe.

    `enclosing` must leave no statement out. A loop that was unsafe as written is not counted.
    """
    before = {loop.loop_var: (loop, around) for loop, around in _concurrent_loops(old, enclosing)}
    conflict_of = _nested_checker()
    for loop, around in _concurrent_loops(new, with_descendant(enclosing, old, new)):
        was = before.get(loop.loop_var)
        if was and was[0] is loop and _setting(*was) == _setting(loop, around):
            continue
        lockstep = loop.kind is ForKind.VECTORIZED
        if conflict := conflict_of(loop, around):
            if was is None or not iteration_conflict(*was, lockstep=lockstep):
                kind = loop.kind.name.lower()
                return f"loop `{loop.loop_var.name}` could no longer be {kind}: {conflict}"
    return None


def _setting(loop: For, enclosing: Enclosing) -> list[int]:
    """Give a key for the context that a loop's safety depends on: definitions and sharing."""
    setting: list[int] = []
    for outer in enclosing:
        if isinstance(outer, Stmt):
            users = memory_users(outer)
            setting += (users.get(memory) is None for memory in memory_users(loop))
            setting += map(id, own_parts(outer))
    return setting


def _concurrent_loops(statement: Stmt, enclosing: Enclosing) -> Iterator[tuple[For, Enclosing]]:
    pending = [(statement, list(enclosing))]
    for place, outer in enumerate(enclosing):
        if isinstance(outer, For) and outer.kind not in _IN_ORDER:
            yield outer, enclosing[:place]
    while pending:
        current, around = pending.pop()
        if isinstance(current, For) and current.kind not in _IN_ORDER:
            yield current, around
        inside = [*around, current]
        pending += [(inner, inside) for inner in reversed(inner_statements(current))]

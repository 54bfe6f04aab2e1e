"""Loop fusion: making one pass of neighbouring statements over the same box.

Inlining leaves a costly value that several statements read. In one loop with them it is a scalar.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ....ir import tir
from ....ir.arith import Analyzer
from ....ir.tir import Buffer, BufferLoad, PrimExpr, Var, op
from ....ir.tir.intrinsics import is_call
from ....ir.traversal import rewrite
from .reductions import is_one_loop
from .statements import (
    MAY_FAIL,
    Body,
    Declare,
    Let,
    Statement,
    Store,
    are_equal,
    loads_in,
    touched,
    walk,
)

__all__ = ["Fused", "with_loops_fused"]

_MOST_STREAMS = 12
"""Buffers in one loop. With more, the prefetcher loses track, and L1's ways run out."""


@dataclass(frozen=True, eq=False)
class Fused(Statement):
    """At each point of one box, some values and then their stores."""

    lets: Sequence[Let]
    stores: Sequence[Store]

    @property
    def bodies(self) -> Sequence[Body]:
        return self.lets, self.stores


def with_loops_fused(body: Body) -> Body:
    own = {each.buffer for each in walk(body) if isinstance(each, Declare)}
    leaves = (touched([each.with_bodies(lambda _: ())]) for each in walk(body))
    return _visited(body, Counter(buffer for each in leaves for buffer in each & own))


def _visited(body: Body, users: Counter[Buffer]) -> Body:
    result: list[Any] = []
    for each in body:
        group = result[-1] if result and isinstance(result[-1], list) else None
        if group and group[0].reduction and isinstance(each, Store) and each.reduction:
            is_free = each.reads.isdisjoint(_written(group)) and each.buffer not in touched(group)
            if is_free and is_one_loop(group[0], each) and each.buffer not in each.reads:
                group.append(each)
                continue
        if isinstance(each, Store) and each.reduction:
            result.append([each])
        elif isinstance(each, Store) and each.axes and MAY_FAIL not in each.reads:
            if group and (aligned := _joining(each, group)):
                group.append(aligned)
            else:
                result.append([each])
        elif group and _may_go_before(each, group):
            result.insert(-1, each)
        else:
            result.append(each.with_bodies(lambda inner: _visited(inner, users)))
    return [_fused(each, users) if isinstance(each, list) else each for each in result]


def _written(group: Sequence[Store]) -> set[Buffer]:
    return {each.buffer for each in group}


def _may_go_before(statement: Statement, group: Sequence[Store]) -> bool:
    """A check may not: the group's writes must be seen after its error."""
    barriers = {MAY_FAIL, *_written(group)}
    return isinstance(statement, Declare | Let) and statement.reads.isdisjoint(barriers)


def _joining(store: Store, group: list[Store]) -> Store | None:
    """Give a statement in terms of a group's axes, if it may join the group and gains by that."""
    first = group[0]
    if first.reduction or not are_equal(store.extents, first.extents):
        return None
    names = dict(zip(store.variables, first.variables, strict=True))
    store = replace(store.substituted(names), axes=first.axes)
    both, axes = [*group, store], set(first.variables)

    def streams(stores: Sequence[Store]) -> set[Buffer]:
        loads = (load for each in stores for load in loads_in(each.value))
        return _written(stores) | {e.buffer for e in loads if axes <= set(tir.variables_in(e))}

    stored = {buffer for buffer in streams(both) if buffer not in _written(both[:-1])}
    if streams([store]).isdisjoint(streams(group)) or len(stored) > _MOST_STREAMS:
        return None
    accesses: list[Any] = [*both, *(e for one in both for e in loads_in(one.value, _written(both)))]
    is_legal = all(
        are_equal(one.indices, other.indices) or _are_other_planes(one.indices, other.indices)
        for one in both
        for other in accesses
        if one.buffer is other.buffer
    )
    return store if is_legal else None


def _are_other_planes(first: Sequence[PrimExpr], second: Sequence[PrimExpr]) -> bool:
    pairs = (tuple(map(op.constant_of, pair)) for pair in zip(first, second, strict=True))
    return any(None not in pair and pair[0] != pair[1] for pair in pairs)


def _with_shared_terms(group: list[Store]) -> Fused:
    """Name what several reductions compute. A lazy choice's operands stay in it."""
    uses: Counter[int] = Counter()
    pending: list[Any] = [each.value for each in group]
    while pending:
        uses[id(node := pending.pop())] += 1
        if uses[id(node)] == 1 and not _is_whole(node):
            pending += node.child_nodes
    lets: list[Let] = []
    done: dict[int, PrimExpr] = {}

    def named(node: Any) -> PrimExpr:
        if id(node) not in done:
            done[id(node)] = node if _is_whole(node) else node.map_children(named)
            if uses[id(node)] > 1 and node.child_nodes and not isinstance(node, BufferLoad):
                lets.append(Let(Var("v", node.dtype), done[id(node)]))
                done[id(node)] = lets[-1].var
        return done[id(node)]

    stores = [replace(each, value=named(each.value)) for each in group]
    return Fused(lets, stores, span=group[0].span)


def _is_whole(node: Any) -> bool:
    is_lazy = isinstance(node, tir.And | tir.Or | tir.Let) or is_call(node, "if_then_else")
    return is_lazy or isinstance(node, BufferLoad) or not isinstance(node, PrimExpr)


def _fused(group: list[Store], users: Counter[Buffer]) -> Statement:
    if len(group) == 1:
        return group[0]
    if group[0].reduction:
        return _with_shared_terms(group)
    latest: dict[Any, Store] = {}

    def place_of(access: Store | BufferLoad) -> Any:
        return access.buffer, *map(Analyzer().polynomial, access.indices)

    def forwarded(node: Any) -> PrimExpr | None:
        found = isinstance(node, BufferLoad) and latest.get(place_of(node))
        return found.value if found else None

    lets = []
    for store in group:
        lets.append(Let(Var("v", store.value.dtype), rewrite(store.value, forwarded, once=True)))
        latest[place_of(store)] = replace(store, value=lets[-1].var)
    inside = Counter(buffer for each in group for buffer in touched([each]))
    # What an earlier iteration of an outer loop has stored is read before the first store here.
    carried = touched(lets)
    stores = [
        each
        for each in latest.values()
        if inside[each.buffer] != users[each.buffer] or each.buffer in carried
    ]
    return Fused(lets, stores or group[-1:], span=group[-1].span)

"""Forward substitution: computing a value where it is read, so that it needs no temporary.

```
t = a * b                  ->        c[1:] = a * b + c[1:]
u = t + c[1:]
c[1:] = u
```

The evaluator has read each right side before writing the left. That still holds afterwards, since
a value moves only past writes that cannot change it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from typing import Any

from ....ir import tir
from ....ir.arith import Analyzer
from ....ir.arith.polynomial import Polynomial
from ....ir.tir import Buffer, BufferLoad, PrimExpr, Var, op
from ....ir.tir.limits import measure
from ....ir.traversal import post_order, rewrite
from .reductions import is_one_loop
from .scopes import escaping
from .small_arrays import specialized
from .statements import (
    MAY_FAIL,
    Body,
    Declare,
    For,
    If,
    Let,
    Stage,
    Statement,
    Store,
    Swap,
    While,
    are_equal,
    estimate,
    loads_in,
    symbols_of,
    walk,
)

__all__ = ["index_variables", "inlined", "is_apart", "is_costly"]

_MOST_REPEATS = 1.1
"""Times that each element may be computed, if that takes real work."""
_CHEAP = 3
"""Operations that cost less than a store and a load."""
_COSTLY = 8
_DEEPEST = 300
"""Levels of an expression. A longer chain is cut, so that passes need not recurse further."""


def inlined(body: Body, guards: Sequence[PrimExpr]) -> Body:
    return _Inliner(body, guards).scope(body)


def index_variables(body: Body) -> set[Any]:
    """Give the variables of indices and extents. There arithmetic is taken never to wrap."""
    found: set[Any] = set()
    for each in walk(body):
        if isinstance(each, Declare | Stage):
            found |= {v for v in each.reads if isinstance(v, Var) and not v.dtype.is_float}
            continue
        if isinstance(each, For):
            found |= symbols_of(each.extent)
        elif isinstance(each, Store):
            found |= symbols_of(*each.indices, *(extent for _, extent in each.all_axes))
        for node in (node for value in each.expressions for node in post_order(value)):
            if isinstance(node, BufferLoad):
                found |= symbols_of(*node.indices)
            elif tir.intrinsics.is_call(node, "checked_index"):
                found |= symbols_of(node)
    return found


def is_apart(store: Store, load: BufferLoad, known: Analyzer) -> bool:
    """Try to prove that no point of a statement loads an element that any of them stores."""
    with known.scope():
        others = {var: var.renamed(var.name) for var in store.variables}
        for var, extent in store.all_axes:
            for each in (var, others.get(var, var)):
                known.bind(each, tir.Range(extent))
        for written, read in zip(store.indices, load.indices, strict=True):
            if not tir.reads_memory(read):
                if known.can_prove(op.not_equal(tir.substitute(written, others), read)):
                    return True
    return False


def _cost(value: PrimExpr) -> int:
    """Count simple operations, apart from those of indices. A view has none."""
    if measure(value).nodes > 200:
        return _COSTLY * _COSTLY
    if isinstance(value, BufferLoad):
        parts = (part for index in value.indices for part in post_order(index))
        return any(isinstance(e, tir.FloorDiv | tir.FloorMod | tir.Min | tir.Max) for e in parts)
    is_costly = isinstance(value, tir.Div | tir.FloorDiv | tir.FloorMod | tir.Let) or (
        isinstance(value, tir.Call) and value.intrinsic != "fabs"
    )
    own = _COSTLY if is_costly else bool(value.child_nodes)
    return own + sum(map(_cost, value.child_nodes))


def is_costly(value: PrimExpr) -> bool:
    return _cost(value) >= _COSTLY


class _Inliner:
    def __init__(self, body: Body, guards: Sequence[PrimExpr]) -> None:
        self.escaping, self.in_indices = escaping(body), index_variables(body)
        self.temporaries = {each.buffer for each in walk(body) if isinstance(each, Declare)}
        self.known = Analyzer()
        for guard in guards:
            self.known.assume(guard)

    def scope(self, body: Body) -> Body:
        """Take consumers first, so that a producer sees all that its value will go into."""
        own = {each.buffer for each in body if isinstance(each, Declare)} - self.escaping
        rest: list[Statement] = []
        for statement in reversed(body):
            with self.known.scope():
                if isinstance(statement, For):
                    self.known.bind(statement.var, tir.Range(statement.extent))
                statement = statement.with_bodies(self.scope)
            changed = None
            if isinstance(statement, Let):
                changed = self._without_let(statement, rest)
            elif isinstance(statement, Store) and not statement.reduction and statement.is_whole:
                changed = self._without_store(statement, rest, own)
            rest = [statement, *rest] if changed is None else changed
        return rest

    def _without_let(self, let: Let, rest: list[Statement]) -> list[Statement] | None:
        if let.var in self.escaping or let.var in self.in_indices or MAY_FAIL in let.reads:
            return None
        users = [place for place, each in enumerate(rest) if let.var in each.reads]
        cost = _cost(let.value)
        uses = [use for place in users for use in _leaves(rest[place], let.var, 1)]
        is_repeated = any(times > 1 for _, times in uses)
        if cost > (1 if len(uses) > 1 else _CHEAP if is_repeated else math.inf):
            return None
        if any(isinstance(each, Stage) for each, _ in uses):
            return None
        return self._substituted(
            let, rest, users, lambda e: tir.substitute(e, {let.var: let.value})
        )

    def _without_store(
        self, store: Store, rest: list[Statement], own: Set[Buffer]
    ) -> list[Statement] | None:
        buffer, users = store.buffer, []
        for place, each in enumerate(rest):
            if buffer in each.reads:
                users.append(place)
            if buffer in each.writes:
                if not (isinstance(each, Store) and each.is_whole):
                    return None
                if self._is_visible(store) and any(MAY_FAIL in e.reads for e in rest[: place + 1]):
                    return None
                break
        else:
            if buffer not in own:
                return None
        uses = [use for place in users for use in _leaves(rest[place], buffer, 1)]
        if not uses or not _pays(store, uses):
            return None
        if MAY_FAIL in store.reads and not self._keeps_checks(store, rest[: users[-1] + 1]):
            return None
        values: dict[Any, PrimExpr] = {}

        def value_at(node: Any) -> PrimExpr | None:
            if not isinstance(node, BufferLoad) or node.buffer is not buffer:
                return None
            key = tuple(map(Analyzer().polynomial, node.indices))
            if key not in values:  # Equal loads share one node, which is then computed once.
                pairs = zip(store.indices, node.indices, strict=True)
                at = {axis: index for axis, index in pairs if isinstance(axis, Var)}
                values[key] = specialized(store.value, at)
            return values[key]

        return self._substituted(store, rest, users, lambda e: rewrite(e, value_at, once=True))

    def _is_visible(self, statement: Statement) -> bool:
        """Tell whether the caller would see a statement's writes after an error."""
        return any(isinstance(e, Buffer) and e not in self.temporaries for e in statement.writes)

    def _keeps_checks(self, gather: Store, following: Body) -> bool:
        """Tell whether the last statement would check each index, and before anything is seen."""
        *passed, user = following
        if not isinstance(user, Store) or any(map(self._is_visible, passed)):
            return False
        whole = replace(user, axes=user.all_axes)
        loads = loads_in(user.value, [gather.buffer])
        return any(whole.covers(gather.buffer, load.indices) for load in loads)

    def _substituted(
        self, source: Let | Store, rest: list[Statement], users: list[int], change: Any
    ) -> list[Statement] | None:
        operands = {each for each in symbols_of(source.value) if isinstance(each, Buffer)}
        if not users or any(not each.writes.isdisjoint(operands) for each in rest[: users[-1]]):
            return None
        result = list(rest)
        for place in users:
            result[place] = new = rest[place].mapped(change, source.writes)
            if any(measure(each).depth > _DEEPEST for each in new.expressions):
                return None
        last, old = result[users[-1]], rest[users[-1]]
        if isinstance(last, Store):
            reads_first = last.reads_first or (last.buffer in operands and self._is_hazard(last))
            result[users[-1]] = replace(last, reads_first=reads_first)
        elif not last.writes.isdisjoint(operands):
            inner = (each for body in old.bodies for each in body)
            if not isinstance(old, If) or any(each.reads & source.writes for each in inner):
                return None
        return result

    def _is_hazard(self, store: Store) -> bool:
        """Tell whether a point of a statement may load what another, or its own total, stores."""
        return bool(store.all_axes) and not all(
            (are_equal(load.indices, store.indices) and not store.reduction)
            or is_apart(store, load, self.known)
            for load in loads_in(store.value, [store.buffer])
        )


def _leaves(statement: Statement, symbol: Any, times: int) -> Iterator[tuple[Statement, int]]:
    """Yield the statements that read a symbol themselves, each with a guess at how often."""
    if symbol not in statement.reads:
        return
    if isinstance(statement, Store):
        times *= math.prod(estimate(extent) for _, extent in statement.all_axes)
    if not statement.bodies or symbol in symbols_of(*statement.expressions):
        yield statement, times
    if isinstance(statement, For | While):
        times *= estimate(getattr(statement, "extent", Var("turns")))
    for each in (each for body in statement.bodies for each in body):
        yield from _leaves(each, symbol, times)


def _size_in(user: Statement, store: Store, at: Sequence[Polynomial]) -> int:
    """Give a temporary's size by its user's extents, so that two guesses at one size agree."""
    extents, size = dict(user.all_axes) if isinstance(user, Store) else {}, 1
    for own, place in zip(store.buffer.shape, at, strict=True):
        used = [var for var in place.variables if var in extents]
        is_guess = len(used) == 1 and not (
            isinstance(own, tir.IntImm) and isinstance(extents[used[0]], tir.IntImm)
        )
        size *= estimate(extents.pop(used[0]) if is_guess else own)
    return size


def _pays(store: Store, uses: list[tuple[Statement, int]]) -> bool:
    if any(isinstance(each, Stage | Swap | While) for each, _ in uses):
        return False
    normal = Analyzer().polynomial
    loops: list[tuple[Statement, int, set[Any]]] = []
    for each, times in uses:
        loads = (one for value in each.expressions for one in loads_in(value, [store.buffer]))
        if not (loops and is_one_loop(loops[-1][0], each)):
            loops.append((each, times, set()))
        loops[-1][2].update(tuple(map(normal, one.indices)) for one in loads)
    shares = [
        sum(times / _size_in(each, store, at) for at in places) for each, times, places in loops
    ]
    is_gathered = any(MAY_FAIL in each.reads for each, _ in uses)
    if MAY_FAIL in store.reads:  # Each of its indices must still be checked.
        return len(uses) == 1 and shares[0] == 1 and not is_gathered
    cost = _cost(store.value)
    if not cost or sum(shares) <= _MOST_REPEATS:
        return True
    axes = set(store.variables)
    streams = {load.buffer for load in loads_in(store.value) if axes <= symbols_of(load)}
    return cost <= _CHEAP and len(streams) <= 1 and max(shares) <= _MOST_REPEATS

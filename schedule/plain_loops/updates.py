"""Putting the bodies of innermost loops in the forms that the rules vectorize.

```
for j:                                  for j:
    d = x[j] - y[j]                         d = x[j] - y[j]
    if d > 0:                     ->        taken = d > 0
        s += d                              s += select(taken, d, -0.0)
        count += 1                          count += select(taken, 1, 0)
```
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...ir import tir
from ...ir.arith import Analyzer
from ...ir.base import structural_equal
from ...ir.node import Node
from ...ir.tir import BufferLoad, BufferStore, For, LetStmt, PrimExpr, PrimFunc, Stmt, Var, op
from ...ir.tir.intrinsics import has_call, select
from ...ir.tir.limits import measure
from ...ir.tir.nests import in_block, statements_in, with_lets
from ...ir.traversal import find, rewrite, walk
from ..analysis import Enclosing, collect_accesses, conflict_between, reduction_of
from ..primitives.partials import identity_of
from .distribution import loop_variables
from .scopes import outside_stages

__all__ = ["with_plain_updates", "with_totals_apart"]

_LARGEST_STORE = 200
"""In nodes, with its `let`s substituted."""
_OPERATORS: dict[type, str] = {
    tir.Add: "sum",
    tir.Sub: "sum",
    tir.Mul: "product",
    tir.Min: "min",
    tir.Max: "max",
}


def with_plain_updates(body: Stmt, function: PrimFunc) -> Stmt:
    """Make each innermost loop's body one store, or `let`s and then reductions, where it can be."""
    known = Analyzer()
    known.enter(function)

    def visit(node: Any) -> Any:
        if outside_stages(node) is not None:
            return node
        with known.scope():
            known.enter(node)
            if isinstance(node, For) and not any(find(node.body, For)):
                flat = _Updates(node, known).flattened() or node.body
                return node.replace(body=_without_lets(flat, known) or flat)
            return node.map_children(visit)

    result: Stmt = visit(body)
    return result


def _without_lets(body: Stmt, known: Analyzer) -> Stmt | None:
    """Substitute the `let`s of a lone store, since only a bare one is inlined or tiled."""
    values: dict[Var, PrimExpr] = {}
    while isinstance(body, LetStmt):
        values[body.var] = value = tir.substitute(body.value, values)
        if has_call(value, "checked_index") or tir.has_effect(value) or value.dtype == "handle":
            return None
        if measure(value).nodes > _LARGEST_STORE:
            return None
        if not value.dtype.is_float and not known.is_exact(value):  # It may end up in an index.
            return None
        body = body.body
    if not isinstance(body, BufferStore) or tir.has_effect(body):
        return None
    store = tir.substitute(body, values)
    return store if measure(store).nodes <= _LARGEST_STORE else None


def _is_in_bounds(root: Node, known: Analyzer) -> bool:
    return all(
        known.can_prove(tir.And(index >= 0, index < extent))
        for access in walk(root)
        if isinstance(access, BufferLoad | BufferStore)
        for index, extent in zip(access.indices, access.buffer.shape, strict=True)
    )


def _is_same_cell(access: Node, store: BufferStore) -> bool:
    return (
        isinstance(access, BufferLoad | BufferStore)
        and access.buffer is store.buffer
        and structural_equal(access.indices, store.indices)
    )


def _is_fixed(store: BufferStore, loop: For) -> bool:
    """Tell whether a store is to one scalar cell throughout a loop."""
    inside: set[Any] = set(tir.defined_symbols(loop))
    moves = any(tir.uses_any(e, inside) or tir.reads_memory(e) for e in store.indices)
    return not moves and store.predicate is None and store.value.dtype.lanes == 1


class _Updates:
    """A loop that only updates totals, from values which do not depend on them."""

    def __init__(self, loop: For, known: Analyzer) -> None:
        self.loop, self.known = loop, known
        self.written = {store.buffer.data for store in find(loop.body, BufferStore)}
        self.lets: dict[Var, PrimExpr] = {}
        self.stores: list[BufferStore] = []

    def flattened(self) -> Stmt | None:
        body = self.loop.body
        if tir.has_effect(body) or not self._take(body, None):
            return None
        return with_lets(self.lets, tir.sequence(*self.stores))

    def _take(self, statement: Stmt, taken: PrimExpr | None) -> bool:
        match statement:
            case tir.SeqStmt():
                return all(self._take(each, taken) for each in statement.seq)
            case LetStmt(var, value) if not tir.uses_any(value, self.written):
                self.lets[var] = value
                return value.dtype != "handle" and self._take(statement.body, taken)
            case tir.IfThenElse(test, then, other) if not tir.uses_any(test, self.written):
                # Both branches will always run.
                if has_call(statement, "checked_index") or not _is_in_bounds(statement, self.known):
                    return False
                self.lets[holds := Var("taken", "bool")] = test
                return all(
                    self._take(branch, way if taken is None else op.logical_and(taken, way))
                    for branch, way in ((then, holds), (other, op.logical_not(holds)))
                    if branch is not None
                )
            case BufferStore() if _is_fixed(statement, self.loop):
                return self._add(statement, taken)
        return False

    def _add(self, store: BufferStore, taken: PrimExpr | None) -> bool:
        value = store.value
        if not isinstance(value, tir.BinaryExpr) or type(value) not in _OPERATORS:
            return False
        total, term = value.a, value.b
        if not _is_same_cell(total, store) and not isinstance(value, tir.Sub):
            total, term = term, total
        if not _is_same_cell(total, store) or tir.uses_any(term, self.written):
            return False
        if taken is not None:
            identity = identity_of(_OPERATORS[type(value)], value.dtype)
            if value.dtype.is_float and isinstance(value, tir.Add | tir.Sub):
                identity = tir.const(-0.0 if isinstance(value, tir.Add) else 0.0, value.dtype)
            term = select(taken, term, identity)
        # Another cell of the same memory may be this one, so only the last update can be joined.
        alike = [each for each in self.stores if each.buffer.data is store.buffer.data]
        if alike and _is_same_cell(alike[-1], store):
            total = alike[-1].value
            self.stores = [each for each in self.stores if each is not alike[-1]]
        self.stores.append(store.replace(value=type(value)(total, term)))
        return True


def with_totals_apart(loop: For, enclosing: Enclosing) -> Stmt | None:
    """Give a reduction's totals scalars of their own, if the loop uses other cells of their arrays.

    ```
    for j in range(i):                      total = x[i]
        x[i] -= A[i, j] * x[j]      ->      for j in range(i): total -= A[i, j] * x[j]
                                            x[i] = total
    ```
    """
    statements = [each for each in statements_in(loop.body) if isinstance(each, Stmt)]
    stores = [each for each in statements if isinstance(each, BufferStore)]
    is_straight = all(isinstance(e, BufferStore | LetStmt | tir.SeqStmt) for e in statements)
    if not is_straight or tir.reads_memory(loop.range) or tir.has_effect(loop):
        return None
    if not all(_is_fixed(store, loop) and reduction_of(store) for store in stores):
        return None
    known = Analyzer()
    for each in (*enclosing, loop):
        known.enter(each)
    accesses = collect_accesses(loop.body, [*enclosing, loop])
    totals: list[tuple[BufferStore, tir.Buffer]] = []
    for store in stores:
        shared = [each for each in accesses if each.memory is store.buffer.data]
        others = [each for each in shared if not _is_same_cell(each.node, store)]
        if not others or any(_is_same_cell(store, earlier) for earlier, _ in totals):
            continue
        own = [each for each in shared if each.node is store]
        if conflict_between(own, others, loop_variables(enclosing)):
            return None
        if not _is_in_bounds(BufferLoad(store.buffer, store.indices), known):
            return None
        totals.append((store, store.buffer.with_new_storage(store.buffer.name, shape=())))
    return _with_totals(loop, totals) if totals else None


def _with_totals(loop: For, totals: Sequence[tuple[BufferStore, tir.Buffer]]) -> Stmt:
    def move(node: Any) -> Node | None:
        total = next((total for store, total in totals if _is_same_cell(node, store)), None)
        return None if total is None else node.replace(buffer=total, indices=())

    steps = (
        *(BufferStore(total, BufferLoad(e.buffer, e.indices), ()) for e, total in totals),
        rewrite(loop, move),
        *(store.replace(value=BufferLoad(total, ())) for store, total in totals),
    )
    scope = in_block([total for _, total in totals], tir.sequence(*steps))
    return tir.IfThenElse(loop.extent > 0, scope)

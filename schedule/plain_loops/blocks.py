"""Making blocks of perfect loop nests.

```
for i, j: C[i, j] = 0                    for i, k, j:
for i, k, j:                       ->        block C (spatial i, reduce k, spatial j):
    C[i, j] += A[i, k] * B[k, j]                 init: C[i, j] = 0
                                                 C[i, j] += A[i, k] * B[k, j]
```

A block takes the innermost loops that form a box, and that carry no dependence but a reduction's.
What any other loop holds becomes a block with no iterators: a scope that is scheduled by itself.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...ir import tir
from ...ir.arith import Analyzer
from ...ir.arith.regions import infer_block_regions
from ...ir.base import structural_equal
from ...ir.node import Node
from ...ir.tir import Block, BlockRealize, Buffer, BufferStore, For, IterVar, PrimFunc, Stmt
from ...ir.tir.nests import nested
from ...ir.traversal import find, rewrite, walk
from ..analysis import Enclosing, iteration_conflict, reduction_of

__all__ = ["BlockFinder"]

_STRAIGHT = (BufferStore, tir.LetStmt, tir.SeqStmt, tir.IfThenElse)
_DEEPEST_BLOCK = 12
"""Loops. Each needs a proof about the whole nest, and further ones only repeat the block."""
_FURTHEST_INIT = 8
"""Statements. The limit keeps a long kernel's search linear."""


class BlockFinder:
    def __init__(self, function: PrimFunc, root: Block, expanded: Sequence[Buffer]) -> None:
        """Each of the `expanded` buffers is to be allocated by the innermost scope that uses it."""
        self.function, self.root, self.unplaced = function, root, list(expanded)

    def run(self) -> Block:
        body = self._visit(self.root.body, [self.function, self.root])
        return self.root.replace(
            body=body, alloc_buffers=(*self.root.alloc_buffers, *self.unplaced)
        )

    def _visit(self, statement: Stmt, enclosing: Enclosing) -> Stmt:
        inside = [*enclosing, statement]
        match statement:
            case tir.SeqStmt():
                return _with_inits([self._visit(each, enclosing) for each in statement.seq])
            case For() if block := _block_of(statement, enclosing):
                return block
            case For(body=For() as inner) if _has_loop(inner.body) and not _block_of(inner, inside):
                return statement.replace(body=self._visit(inner, inside))
            case For() | tir.While() | tir.LetStmt() | tir.AssertStmt() | tir.DeclBuffer():
                return statement.replace(body=self._scope(statement.body, inside))
            case tir.Allocate():
                return statement.replace(body=self._visit(statement.body, inside))
            case tir.IfThenElse(then_case=then, else_case=other):
                # Without the condition the analysis knows less, and so claims no more.
                other = None if other is None else self._scope(other, enclosing)
                return statement.replace(then_case=self._scope(then, enclosing), else_case=other)
        return statement

    def _scope(self, body: Stmt, enclosing: Enclosing) -> Stmt:
        if not _has_loop(body):
            return body
        siblings = tir.statements_of(body)
        own = [
            buffer
            for buffer in self.unplaced
            if sum(tir.uses_any(each, {buffer.data}) for each in siblings) > 1
            and self._count(buffer, body) == self._count(buffer, self.root.body)
        ]
        self.unplaced = [buffer for buffer in self.unplaced if buffer not in own]
        block = Block((), (), (), "scope", self._visit(body, enclosing), alloc_buffers=tuple(own))
        return BlockRealize((), tir.const(True), _with_regions(block))

    @staticmethod
    def _count(buffer: Buffer, statement: Stmt) -> int:
        return sum(each is buffer for each in find(statement, Buffer))


def _has_loop(statement: Stmt) -> bool:
    return any(isinstance(node, For | tir.While) for node in walk(statement))


def _with_regions(block: Block) -> Block:
    reads, writes = infer_block_regions(block)
    return block.replace(reads=reads, writes=writes)


def _nest(statement: Stmt) -> tuple[list[For], Stmt]:
    loops = []
    while isinstance(statement, For):
        loops.append(statement)
        statement = statement.body
    return loops, statement


def _block_of(outermost: For, enclosing: Enclosing) -> Stmt | None:
    """Give a whole nest as one block under loops that start at 0, if it can be one."""
    loops, body = _nest(outermost)
    if len(loops) > _DEEPEST_BLOCK:
        return None
    variables = {loop.loop_var for loop in loops}
    if any(tir.reads_memory(e.range) or tir.uses_any(e.range, variables) for e in loops):
        return None
    statements = [node for node in walk(body) if isinstance(node, Stmt)]
    stores = [each for each in statements if isinstance(each, BufferStore)]
    if not all(isinstance(each, _STRAIGHT) for each in statements) or tir.has_effect(body):
        return None
    if any(loop.annotations for loop in loops) or any(s.value.dtype.lanes > 1 for s in stores):
        return None
    body, predicate = _as_one_store(body), tir.const(True)
    if isinstance(body, tir.IfThenElse) and body.else_case is None:
        if not tir.reads_memory(body.condition):
            predicate, body = body.condition, body.then_case
    indexing = {var for store in stores for e in store.indices for var in tir.variables_in(e)}
    iterators, known = [], Analyzer()
    known.enter(enclosing[0])
    for depth, loop in enumerate(loops):
        is_reduced = loop.loop_var not in indexing
        if is_reduced and reduction_of(body) is None:
            return None
        if not is_reduced and iteration_conflict(loop, [*enclosing, *loops[:depth]]):
            return None
        kind = IterVar.CommReduce if is_reduced else IterVar.DataPar
        var = loop.loop_var.renamed(f"v{loop.loop_var.name}")
        iterators.append(IterVar(tir.Range(known.simplify(loop.extent)), var, kind))
    inner = {e.loop_var: axis.var + e.min for e, axis in zip(loops, iterators, strict=True)}
    outer = {loop.loop_var: loop.loop_var + loop.min for loop in loops}
    body = _with_plain_indices(tir.substitute(body, inner), known)
    block = Block(tuple(iterators), (), (), stores[0].buffer.name, body)
    values = tuple(loop.loop_var for loop in loops)
    realize = BlockRealize(values, tir.substitute(predicate, outer), _with_regions(block))
    loops = [e.replace(min=0, extent=a.dom.extent) for e, a in zip(loops, iterators, strict=True)]
    return nested(loops, realize)


def _with_plain_indices(body: Stmt, known: Analyzer) -> Stmt:
    """Simplify `v + 1 - 1`, which a loop from 1 leaves. Primitives look for bare iterators."""

    def simplified(node: Node) -> Node | None:
        if isinstance(node, tir.BufferLoad | BufferStore):
            indices = (e if tir.reads_memory(e) else known.simplify(e) for e in node.indices)
            return node.replace(indices=tuple(indices))
        return None

    return rewrite(body, simplified)


def _as_one_store(body: Stmt) -> Stmt:
    """Turn branches that all store to one element into one store of a choice."""
    if isinstance(body, tir.IfThenElse) and body.else_case is not None:
        one, other = _as_one_store(body.then_case), _as_one_store(body.else_case)
        if isinstance(one, BufferStore) and isinstance(other, BufferStore):
            if one.buffer is other.buffer and structural_equal(one.indices, other.indices):
                if one.predicate is None and other.predicate is None:
                    value = tir.intrinsics.if_then_else(body.condition, one.value, other.value)
                    return one.replace(value=value)
    return body


def _with_inits(statements: Sequence[Stmt]) -> Stmt:
    """Make each nest that fills the result of a later reduction that reduction's init."""
    merged: list[Stmt] = []
    for statement in statements:
        written = {store.buffer.data for store in find(statement, BufferStore)}
        for place in reversed(range(len(merged))[-_FURTHEST_INIT:]):
            if tir.uses_any(merged[place], written) or tir.has_effect(merged[place]):
                if both := _with_init(merged[place], statement):
                    del merged[place]
                    statement = both
                break
        merged.append(statement)
    return tir.sequence(*merged)


def _with_init(first: Stmt, second: Stmt) -> Stmt | None:
    (_, fill), (loops, update) = _nest(first), _nest(second)
    if not isinstance(update, BlockRealize) or update.block.init is not None:
        return None
    axes = [each for each in update.block.iter_vars if each.iter_type == IterVar.DataPar]
    if len(axes) == len(update.block.iter_vars) or not tir.op.is_constant(update.predicate, 1):
        return None
    filled: Sequence[IterVar] = ()
    if isinstance(fill, BlockRealize) and tir.op.is_constant(fill.predicate, 1):
        filled, fill = fill.block.iter_vars, fill.block.body
    elif fill is not first:
        return None
    reduction, stores = reduction_of(update.block), list(find(fill, BufferStore))
    if reduction is None or stores != list(tir.statements_of(fill)):
        return None
    if any(tir.reads_memory(store.value) or store.predicate is not None for store in stores):
        return None
    targets = {store.buffer: store for store in reduction.stores}
    if len(stores) != len(targets) or targets.keys() != {store.buffer for store in stores}:
        return None
    memory = {buffer.data for buffer in targets}
    loads = (load for load in find(update.block.body, tir.BufferLoad) if load.buffer.data in memory)
    if not all(map(reduction.accumulates, loads)):  # It would see elements that are not filled yet.
        return None
    old, new = _in_order(filled, stores[0]), _in_order(axes, targets[stores[0].buffer])
    if len(old) < len(filled) or len(new) < len(axes):
        return None
    if not structural_equal([each.dom for each in old], [each.dom for each in new]):
        return None
    init = tir.substitute(fill, {a.var: b.var for a, b in zip(old, new, strict=True)})
    for store in find(init, BufferStore):
        if not structural_equal(store.indices, targets[store.buffer].indices):
            return None
    return nested(loops, update.replace(block=_with_regions(update.block.replace(init=init))))


def _in_order(iterators: Sequence[IterVar], store: BufferStore) -> list[IterVar]:
    """Give the iterators that a store's indices use, as they first appear there."""
    by_var = {each.var: each for each in iterators}
    used = dict.fromkeys(var for index in store.indices for var in tir.variables_in(index))
    return [by_var[var] for var in used if var in by_var]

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

from collections import Counter
from collections.abc import Mapping, Sequence

from ...ir import tir
from ...ir.arith import Analyzer
from ...ir.arith.regions import infer_block_regions
from ...ir.base import structural_equal
from ...ir.node import Node
from ...ir.tir import Block, BlockRealize, Buffer, BufferStore, For, IterVar, PrimFunc, Stmt, op
from ...ir.tir.intrinsics import has_call
from ...ir.tir.nests import is_rectangular, nested, statements_in
from ...ir.traversal import find, rewrite, walk
from ..analysis import Enclosing, iteration_conflict, reduction_of, reordering_conflict
from ..analysis.usage import UsageFinder
from .partial_totals import with_partial_totals
from .scopes import is_scope, is_stage, perfect_nest
from .updates import with_totals_apart

__all__ = ["BlockFinder"]

_STRAIGHT = (BufferStore, tir.LetStmt, tir.SeqStmt, tir.IfThenElse)
_DEEPEST_BLOCK = 12
"""Loops. Each needs a proof about the whole nest, and further ones only repeat the block."""
_SHORTEST_ROW = 4
"""Elements. Fewer fill no vector, so their loop is not worth moving inwards."""
_FURTHEST_INIT = 8
"""Statements. The limit keeps a long kernel's search linear."""


class BlockFinder:
    def __init__(
        self,
        function: PrimFunc,
        root: Block,
        expanded: Sequence[Buffer],
        depths: Mapping[Buffer, int],
    ) -> None:
        """Each of the `expanded` buffers is to be allocated by the innermost scope that uses it.

        So is each of the root's scalars that is in `depths`, but within no more loops than that.
        """
        self.function, self.root, self.unplaced = function, root, list(expanded)
        self.expanded, self.parted = expanded, set[Stmt]()
        self.scalars = {each: depths[each] for each in root.alloc_buffers if each in depths}
        self.placed: set[Buffer] = set()
        self.uses = Counter(find(root.body, Buffer))
        self.is_mixed = function.has_nonzero_attr(tir.PLAIN_LOOPS)

    def run(self) -> Block:
        body = self._visit(self.root.body, [self.function, self.root])
        kept = [each for each in self.root.alloc_buffers if each not in self.placed]
        return self.root.replace(body=body, alloc_buffers=(*kept, *self.unplaced))

    def _visit(self, statement: Stmt, enclosing: Enclosing) -> Stmt:
        inside = [*enclosing, statement]
        match statement:
            case tir.SeqStmt():
                return _with_inits([self._visit(each, enclosing) for each in statement.seq])
            case For() if is_stage(statement):
                return statement
            case For() if self.is_mixed and (apart := with_totals_apart(statement, enclosing)):
                return self._visit(apart, enclosing)
            case For() if block := self._block(statement, enclosing):
                return block
            case For() if self.is_mixed and (nest := _interchanged(statement, enclosing)):
                return self._visit(nest, enclosing)
            case For() if self.is_mixed and (parts := self._in_parts(statement, enclosing)):
                return self._visit(parts, enclosing)
            case For(body=For() as inner) if (
                _has_loop(inner.body) and not is_stage(inner) and not self._block(inner, inside)
            ):
                return statement.replace(body=self._visit(inner, inside))
            case For() | tir.While() | tir.LetStmt() | tir.AssertStmt() | tir.DeclBuffer():
                return statement.replace(body=self._scope(statement.body, inside))
            case tir.Allocate():
                return statement.replace(body=self._visit(statement.body, inside))
            case tir.IfThenElse(then_case=then, else_case=other):
                # Without the condition the analysis knows less, and so claims no more.
                other = None if other is None else self._scope(other, enclosing)
                return statement.replace(then_case=self._scope(then, enclosing), else_case=other)
            case BlockRealize() if is_scope(statement):
                return self._scope(statement, enclosing)
        return statement

    def _block(self, loop: For, enclosing: Enclosing) -> Stmt | None:
        if self.is_mixed and _is_checked_total(loop):
            return None
        kinds = (*_STRAIGHT, tir.AssertStmt, tir.Evaluate) if self.is_mixed else _STRAIGHT
        return _block_of(loop, enclosing, kinds)

    def _in_parts(self, loop: For, enclosing: Enclosing) -> Stmt | None:
        around = [each for each in enclosing if isinstance(each, For | tir.While)]
        if len(around) > 1 or self.parted.intersection(around) or not _has_loop(loop.body):
            return None
        own = {each for each, depth in self.scalars.items() if depth > len(around)}
        if (parts := with_partial_totals(loop, own)) is not None:
            self.parted.update(find(parts, For))
            for scalar in own.intersection(find(loop, Buffer)):
                self.scalars[scalar] += 1
        return parts

    def _scope(self, body: Stmt, enclosing: Enclosing) -> Stmt:
        own: list[Buffer] = []
        if is_scope(body):
            own, enclosing = list(body.block.alloc_buffers), [*enclosing, body.block]
            body = body.block.body
        elif not _has_loop(body):
            return body
        elif self.is_mixed and isinstance(body, tir.LetStmt) and not isinstance(enclosing[-1], For):
            return self._visit(body, enclosing)  # A run of `let`s needs only the innermost scope.
        siblings, uses = tir.statements_of(body), Counter(find(body, Buffer))
        own += (
            buffer
            for buffer in self.unplaced
            if uses[buffer] == self.uses[buffer]
            and sum(tir.uses_any(each, {buffer.data}) for each in siblings) > 1
        )
        self.unplaced = [buffer for buffer in self.unplaced if buffer not in own]
        body = self._visit(body, enclosing)
        depth = sum(isinstance(each, For | tir.While) for each in enclosing)
        for buffer, deepest in self.scalars.items():
            if buffer not in self.placed and uses[buffer] == self.uses[buffer] and depth <= deepest:
                self.placed.add(buffer)
                own.append(buffer)
        block = Block((), (), (), "scope", body, alloc_buffers=tuple(own))
        block = self._with_buffers(block, enclosing) if self.is_mixed else _with_regions(block)
        return BlockRealize((), tir.const(True), block)

    def _with_buffers(self, scope: Block, enclosing: Enclosing) -> Block:
        """Declare whole buffers, since the boxes of a long scope are costly and tell little."""
        visible = list(self.function.buffer_map.values())
        for outer in enclosing:
            visible += outer.alloc_buffers if isinstance(outer, Block) else ()
            visible += [outer.buffer] if isinstance(outer, tir.DeclBuffer) else []
        reads, writes = (
            tuple(tir.BufferRegion.full(e) for e in (*visible, *self.expanded) if e.data in used)
            for used in UsageFinder(())(scope)[:2]
        )
        return scope.replace(reads=reads, writes=writes)


def _has_loop(statement: Stmt) -> bool:
    return any(isinstance(node, For | tir.While | Block) for node in statements_in(statement))


def _with_regions(block: Block) -> Block:
    reads, writes = infer_block_regions(block)
    return block.replace(reads=reads, writes=writes)


def _is_checked_total(loop: For) -> bool:
    """A gather that is checked stays scalar, so a block would only chunk its sum."""
    stores = list(find(loop.body, BufferStore))
    indices = (index for store in stores for index in store.indices)
    if not has_call(loop, "checked_index") or any(
        tir.uses_any(e, {loop.loop_var}) for e in indices
    ):
        return False
    return not any(each.value.dtype.is_float and each.value.dtype.bits < 64 for each in stores)


def _interchanged(loop: For, enclosing: Enclosing) -> For | None:
    """Move a loop along rows to the inside of its nest, if it can be a block there.

    ```
    for j, i: A[i + 1, j] += A[i, j]    ->    for i, j: A[i + 1, j] += A[i, j]
    ```
    """
    loops, body = perfect_nest(loop)
    arrays = [store.indices for store in find(body, BufferStore) if store.indices]
    places = {tuple(tir.uses_any(e, {loop.loop_var}) for e in reversed(each)) for each in arrays}
    if not places or not all(last and not any(others) for last, *others in places):
        return None
    if len(loops) < 2 or _has_loop(body) or not is_rectangular(loops):
        return None
    innermost = {loops[-1].loop_var}
    accesses = (e for e in walk(body) if isinstance(e, tir.BufferLoad | BufferStore) and e.indices)
    for indices in (each.indices for each in accesses):
        if tir.uses_any(indices[-1], innermost) and any(
            tir.uses_any(each, {loop.loop_var}) for each in indices
        ):
            return None  # What is contiguous now would no longer be.
    if (op.constant_of(loop.extent) or _SHORTEST_ROW) < _SHORTEST_ROW:
        return None
    if not _block_of(loop.replace(body=body), [*enclosing, *loops[1:]], _STRAIGHT):
        return None
    order = [*loops[1:], loop]
    nest = None if reordering_conflict(loops, order, enclosing) else nested(order, body)
    return nest if isinstance(nest, For) else None


def _block_of(outermost: For, enclosing: Enclosing, kinds: tuple[type, ...]) -> Stmt | None:
    """Give a whole nest as one block under loops that start at 0, if it can be one."""
    loops, body = perfect_nest(outermost)
    if len(loops) > _DEEPEST_BLOCK:
        return None
    variables = {loop.loop_var for loop in loops}
    if any(tir.reads_memory(e.range) or tir.uses_any(e.range, variables) for e in loops):
        return None
    statements = [node for node in walk(body) if isinstance(node, Stmt)]
    stores = [each for each in statements if isinstance(each, BufferStore)]
    if not all(isinstance(each, kinds) for each in statements) or tir.has_effect(body):
        return None
    if any(loop.annotations for loop in loops) or any(s.value.dtype.lanes > 1 for s in stores):
        return None
    lets = (each for each in statements if isinstance(each, tir.LetStmt))
    if not stores or any(_is_unused_check(each) for each in lets):
        return None
    body, predicate = _as_one_store(body), tir.const(True)
    if isinstance(body, tir.IfThenElse) and body.else_case is None:
        if _is_index_test(body.condition, [*enclosing, *loops]):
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


def _is_unused_check(let: tir.LetStmt) -> bool:
    """A step that substitutes a block's `let`s would lose it."""
    return has_call(let.value, "checked_index") and not tir.uses_any(let.body, {let.var})


def _is_index_test(condition: tir.PrimExpr, enclosing: Enclosing) -> bool:
    """Tell whether a condition can be a predicate, whose arithmetic does not wrap."""
    if tir.reads_memory(condition) or has_call(condition, "checked_index"):
        return False
    known = Analyzer()
    for each in enclosing:
        known.enter(each)
    return known.is_exact(condition)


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


def _is_whole(statement: Stmt) -> bool:
    """Tell whether a nest's loops are just its block's iterators, if it has a block."""
    loops, realize = perfect_nest(statement)
    if not isinstance(realize, BlockRealize):
        return True
    block, is_equal = realize.block, Analyzer().can_prove_equal
    if len(loops) != len(block.iter_vars) or block.alloc_buffers or block.match_buffers:
        return False
    return block.init is None and all(
        value is loop.loop_var and is_equal(loop.min, dom.min) and is_equal(loop.extent, dom.extent)
        for loop, value, dom in zip(
            loops, realize.iter_values, (axis.dom for axis in block.iter_vars), strict=True
        )
    )


def _with_init(first: Stmt, second: Stmt) -> Stmt | None:
    (_, fill), (loops, update) = perfect_nest(first), perfect_nest(second)
    if not (_is_whole(first) and _is_whole(second)):
        return None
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

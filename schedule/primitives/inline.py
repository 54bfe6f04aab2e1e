"""Removing a buffer, by joining the block that writes it with those that read it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from ...ir import tir
from ...ir.arith import Analyzer, render
from ...ir.arith.polynomial import Compound
from ...ir.arith.sweep import Sweep
from ...ir.base import fingerprint, structural_equal
from ...ir.dtype import INT32, INT64
from ...ir.node import Node
from ...ir.tir import Block, BlockRealize, Buffer, BufferLoad, BufferStore, PrimExpr, Stmt, Var
from ...ir.tir.intrinsics import all_of
from ...ir.tir.sharing import with_shared_values_named
from ...ir.traversal import find, rewrite, walk
from ..analysis import (
    Access,
    are_instances_distinct,
    conflict_between,
    enclosing_of,
    is_covered,
)
from ..analysis.domains import all_atoms
from ..analysis.iterators import iterator_ranges
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import BlockRV
from ..sref import StmtSRef
from ..state import ScheduleState
from . import motion
from .placement import Level, Scope, loops_in, rebuilt, with_regions
from .rebinding import with_simple_indices

__all__ = ["compute_inline", "reverse_compute_inline"]

NodeType = TypeVar("NodeType", bound=Node)


@instruction
def compute_inline(self: ScheduleBase, block: BlockRV | str) -> None:
    """Put a block's value in the place of every read of its buffer, and remove both.

    ```
    for i:
        B: B[i] = A[i] * 2          for i:
    for i:                    ->        C: C[i] = A[i + 1] * 2 + 1
        C: C[i] = B[i + 1] + 1
    ```
    """
    state, sref = self.state, self._block(block)
    scope = Scope(state, sref)
    store, realize = _only_store(sref), state.realize(sref)
    buffer, own = store.buffer, scope.usage(sref.block)
    if buffer not in scope.root.block.alloc_buffers:
        raise Refusal(
            f"{sref} is an output block: `{buffer.name}` is visible outside its scope\n"
            "Use `reverse_compute_inline` to join it with its producer.",
            sref,
        )
    readers = [user for user in scope.users([buffer.data]) if user is not realize]
    if buffer.data in own.reads or any(buffer.data in scope.usage(r).writes for r in readers):
        raise Refusal(
            f"{sref} is not a complete block: it is not all that updates `{buffer.name}`", sref
        )
    level = _level_holding(scope, readers)
    motion.require_movable(scope, level)
    places = [
        p for p, child in enumerate(level.children) if buffer.data in scope.usage(child).memory
    ]
    span = level.children[places[0] : places[-1] + 1]
    _require_written_before_read(scope, level, span, buffer)

    # The value is now worked out later, so nothing may overwrite its inputs until then.
    children = level.replaced(rest := rebuilt(level.below, tir.nothing()))
    changing = own.reads & scope.usage(rest).writes
    motion.require_order(scope, level, level.below[0], _within(sref.block), changing, first=False)
    inputs = [each for each in scope.accesses(realize, scope.chain[:-1]) if not each.is_write]
    for child in children[level.place + 1 : places[-1] + 1]:
        if own.reads & scope.usage(child).writes:
            if conflict := conflict_between(
                inputs, scope.accesses(child, level.above), level.shared
            ):
                raise Refusal(f"an input of {sref} is overwritten too early: {conflict}", sref)

    analyzer = scope.analyzer(level.above)
    formula = _Formula(state, analyzer, sref, store.indices)
    for place in places:
        _require_same_as_index(state, sref, store, children[place])
        children[place] = _with_loads_replaced(
            children[place], buffer, lambda load: formula.at(load.indices, store.value)
        )
    scope.commit(level, children, freed=[buffer])


@instruction
def reverse_compute_inline(self: ScheduleBase, block: BlockRV | str) -> None:
    """Make a block's store part of its producer, and remove the buffer between them.

    ```
    for i:
        B: B[i] = A[i] * 2          for i:
    for i:                    ->        B: C[i] = A[i] * 2 + 1
        C: C[i] = B[i] + 1
    ```
    """
    state, sref = self.state, self._block(block)
    scope = Scope(state, sref)
    store = _only_store(sref)
    buffer, producer = _only_producer(scope)
    source = _only_store(producer)
    loads = [load for load in find(store, BufferLoad) if load.buffer is buffer]
    if not loads or not all(structural_equal(load.indices, loads[0].indices) for load in loads):
        raise Refusal(f"{sref} must read one cell of `{buffer.name}` in each instance", sref)
    origin = state.realize(producer)
    level = _level_holding(scope, [origin])
    motion.require_movable(scope, level)
    holder = next(
        child for child in level.children if origin in scope.usage.users(child, {buffer.data})
    )
    target = level.children.index(holder)
    _require_written_before_read(scope, level, level.children[target : level.place + 1], buffer)
    path = enclosing_of(holder, origin)
    motion.require_plain_path(path, producer)
    if target >= level.place or tir.reads_memory(origin.predicate):
        raise Refusal(f"{producer} does not simply precede {sref}", sref)
    _require_same_as_index(state, producer, source, store)

    analyzer = scope.analyzer(level.above)
    instances = motion.instances_of(analyzer, level)
    motion.require_independent(scope, level, instances)
    consumer = state.realize(sref)
    cells = [tir.substitute(index, consumer.bindings) for index in loads[0].indices]
    read = Sweep(analyzer, cells, loops_in(level.below), [consumer.predicate])
    written = [tir.substitute(index, origin.bindings) for index in source.indices]
    located = read.locate(written)
    own, accesses = scope.usage(sref.block), scope.accesses(origin, [*level.above, *path])
    once = not read.repeats and are_instances_distinct(accesses[-1], level.shared)
    if located is None or (own.reads & own.writes and not once):
        raise Refusal(f"the instances of {sref} and {producer} do not match one to one", sref)
    *reads, result = scope.accesses(consumer, scope.chain[:-1])
    if all(each.domain.guards != result.domain.guards for each in reads if each.buffer is buffer):
        raise Refusal(
            f"{sref} reads `{buffer.name}` only under a condition, so its other instances "
            "would be dropped",
            sref,
        )
    if conflict := conflict_between([result], accesses, level.shared):
        raise Refusal(f"{sref} overwrites an input of its producer: {conflict}", sref)

    restated = _Formula(state, analyzer, sref, loads[0].indices).at(source.indices, store)
    joined = _with_loads_replaced(
        restated, buffer, lambda _: tir.with_fresh_definitions(source.value)
    )
    fused = with_regions(producer.block.replace(body=joined))
    predicate = _guarded(scope.analyzer([*level.above, *path]), origin.predicate, located[0])
    children = level.replaced(rest := rebuilt(level.below, tir.nothing()))
    children[target] = rebuilt([*path, origin], origin.replace(predicate=predicate, block=fused))

    memory = own.memory - {buffer.data}
    motion.require_crossing(scope, level, children[target + 1 : level.place])
    left, met = (own.clashes(scope.usage(each)) & memory for each in (rest, holder))
    motion.require_order(scope, level, level.below[0], _within(sref.block), left, first=True)
    motion.require_order(scope, level, children[target], _within(fused), met, first=False)
    scope.commit(level, children, freed=[buffer])


def _only_store(block: StmtSRef) -> BufferStore:
    """Give a block's body as one store, whose value has the buffer's dtype."""
    old, body, lets = block.block, block.block.body, []
    while isinstance(body, tir.LetStmt):
        lets.append(body)
        body = body.body
    if old.init is not None or motion.reduction_iterators(old):
        raise Refusal(f"{block} is a reduction, not a complete block", block)
    plain = isinstance(body, BufferStore) and not (old.alloc_buffers or old.match_buffers)
    if not (plain and isinstance(body, BufferStore) and _is_scalar(body)):
        raise Refusal(f"the body of {block} is not a single store of one element", block)
    if any(tir.uses_any(index, {let.var for let in lets}) for index in body.indices):
        raise Refusal(f"the cell that {block} writes is not given by its iterators", block)
    value = tir.op.cast(body.value, body.buffer.dtype)
    for let in reversed(lets):
        value = tir.Let(let.var, let.value, value)
    if tir.has_effect(value):
        raise Refusal(f"{block} has side effects, whose order and number must stay", block)
    return body.replace(value=value)


def _is_scalar(access: BufferLoad | BufferStore) -> bool:
    return access.predicate is None and all(index.dtype.lanes == 1 for index in access.indices)


def _within(block: Block) -> Callable[[Access], bool]:
    return lambda access: block in access.blocks


def _only_producer(scope: Scope) -> tuple[Buffer, StmtSRef]:
    """Choose, of the scope's buffers that only this block reads, the one that is written last."""
    block, consumer = scope.block, scope.chain[-1]
    own, found = scope.usage(block.block), {}
    for buffer in scope.root.block.alloc_buffers:
        if buffer.data in own.reads - own.writes:
            others = [user for user in scope.users([buffer.data]) if user is not consumer]
            if len(others) == 1 and isinstance(others[0], BlockRealize):
                if buffer.data not in scope.usage(others[0]).reads or others[0].block.init:
                    found[others[0]] = buffer
    if not found:
        raise Refusal(
            f"{block} must be the only consumer of a buffer that its scope allocates and that "
            "one complete block writes",
            block,
        )
    users = scope.users(buffer.data for buffer in found.values())
    last = [user for user in users if isinstance(user, BlockRealize) and user in found][-1]
    return found[last], scope.state.sref_of(last)


def _level_holding(scope: Scope, users: Sequence[Stmt]) -> Level:
    """Give the innermost body around the block that holds these statements too."""
    memory, wanted = scope.usage(scope.block.block).memory, set(users)
    for level in reversed(list(scope.levels())):
        if wanted.issubset(scope.usage.users(level.chain[level.depth], memory)):
            return level
    raise Refusal(f"{scope.block} shares a buffer with the init of {scope.root}", scope.block)


def _require_written_before_read(
    scope: Scope, level: Level, span: Sequence[Stmt], buffer: Buffer
) -> None:
    statements = [each for each in span if buffer.data in scope.usage(each).memory]
    found = scope.accesses(tir.sequence(*statements), level.above)
    accesses = [access for access in found if access.memory is buffer.data]
    writes = [access for access in accesses if access.is_write]
    for access in accesses:
        node = access.node
        if not (
            isinstance(node, BufferLoad | BufferStore)
            and node.buffer is buffer
            and _is_scalar(node)
        ):
            raise Refusal(
                f"{access.describe()} is an opaque access to `{buffer.name}`",
                access.statement,
            )
        if not access.is_write and not is_covered(access, writes, level.shared, ordered=True):
            raise Refusal(
                f"could not prove that each cell of {access.describe()} is written before it, "
                "in the same iteration",
                scope.block,
            )


def _require_same_as_index(
    state: ScheduleState, producer: StmtSRef, store: BufferStore, user: Stmt
) -> None:
    """Refuse to put a value that may wrap around where arithmetic is exact."""
    if store.buffer.dtype.is_float:
        return
    loads = (load for index in _indices_in(user) for load in find(index, BufferLoad))
    if any(load.buffer is store.buffer for load in loads):
        if not state.analyzer(producer).is_exact(store.value):
            raise Refusal(
                f"`{store.buffer.name}` is used as an index, where `{store.value}` would no "
                f"longer wrap around as {store.buffer.dtype}",
                producer,
            )


def _indices_in(root: Stmt) -> Iterator[Node]:
    for node in walk(root):
        match node:
            case BufferLoad() | BufferStore():
                yield from node.indices
            case tir.For():
                yield node.range
            case BlockRealize():
                yield from (node.predicate, *node.iter_values)
            case tir.MatchBufferRegion():
                yield node.source
            case tir.Allocate():
                yield from node.extents


class _Formula:
    """Gives a block's iterators from the cell that one of its accesses touches."""

    def __init__(
        self, state: ScheduleState, analyzer: Analyzer, block: StmtSRef, indices: Sequence[PrimExpr]
    ) -> None:
        domains = iterator_ranges(state.function(block), state.enclosing(block))
        if domains is None:
            raise Refusal(f"could not bound the iterators of {block}", block)
        self._cell = [Var("cell", INT64) for _ in indices]
        located = None
        if not any(map(tir.reads_memory, indices)):
            cells = Sweep(analyzer, indices, domains, carried=domains)
            with analyzer.scope():
                for var, (low, high) in zip(self._cell, cells.limits(), strict=True):
                    analyzer.confine(var, low, high)
                located = None if cells.repeats else cells.locate(self._cell)
        if located is None:
            listed = ", ".join(map(str, indices))
            raise Refusal(
                f"the indices [{listed}] do not determine the iterators of {block}", block
            )
        self._values = dict(zip(domains, located[1], strict=True))

    def at(self, indices: Sequence[PrimExpr], template: NodeType) -> NodeType:
        """Restate part of the block for the instance that touches a cell."""
        analyzer, given = Analyzer(), dict(zip(self._cell, indices, strict=True))
        values = {}
        for var, value in self._values.items():
            exact = analyzer.polynomial(tir.substitute(value, given))
            # An iterator may be used as a value, where a division would see a sum that has wrapped.
            safe = var.dtype is INT32 and not any(
                isinstance(atom, Compound) and not (atom.left.atom and atom.right.is_linear)
                for atom in all_atoms(exact)
            )
            narrow = safe and all(each.dtype is INT32 for each in exact.variables)
            values[var] = render(exact, INT32 if narrow else INT64)
        restated = tir.substitute(tir.with_fresh_definitions(template), values)
        return with_simple_indices(restated, analyzer)


def _with_loads_replaced(
    statement: Stmt, buffer: Buffer, value_of: Callable[[BufferLoad], PrimExpr]
) -> Stmt:
    untouched = {*find(statement, Block), *find(statement, BufferStore)}
    values: dict[str, tuple[BufferLoad, PrimExpr]] = {}

    def replaced(node: Node) -> Node | None:
        match node:
            case BufferLoad() if node.buffer is buffer:
                # Equal loads share one value, so that a chain of inlinings does not double.
                first, value = values.get(key := fingerprint(node), (None, None))
                if value is None or not structural_equal(first, node):
                    values[key] = node, (value := value_of(node))
                return value
            case BufferStore() if node not in untouched:
                return with_shared_values_named(node)
            case tir.MatchBufferRegion() if node.source.buffer is buffer:
                raise Refusal(
                    f"`{buffer.name}` is opaque: `{node.buffer.name}` is a window on it", node
                )
            case Block() if node not in untouched or any(r.buffer is buffer for r in node.reads):
                return with_regions(node)
        return None

    return rewrite(statement, replaced)


def _guarded(analyzer: Analyzer, predicate: PrimExpr, conditions: Iterable[PrimExpr]) -> PrimExpr:
    with analyzer.constraint_scope(predicate):
        return all_of(predicate, analyzer.simplify(all_of(*conditions)))

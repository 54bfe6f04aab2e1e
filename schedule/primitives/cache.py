"""Staging what a block reads or writes in a buffer of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from ...ir import tir
from ...ir.arith import Analyzer
from ...ir.arith.rendering import range_of
from ...ir.arith.sweep import Sweep
from ...ir.tir import Block, Buffer, BufferRegion, IterVar, Stmt, Var
from ...ir.traversal import rewrite
from ..analysis import collect_accesses, first_uncovered_read
from ..analysis.accesses import Access
from ..analysis.footprints import box_around, common_conditions, exact_cells
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import BlockRV, LoopRV
from ..naming import free_name
from ..sref import StmtSRef
from .empty import require_outside_reduction, starts_every_cell, with_bare_inits
from .placement import Level, Scope, nest_of, require_loop_of

__all__ = [
    "cache_inplace",
    "cache_like",
    "cache_read",
    "cache_write",
    "has_other_users",
    "outermost_level",
]


@instruction
def cache_read(
    self: ScheduleBase,
    block: BlockRV | str,
    read_buffer_index: int | str | Buffer,
    storage_scope: str,
    consumer_blocks: list[BlockRV | str] | None = None,
    name: str | None = None,
) -> BlockRV:
    """Have readers of a buffer, or only `consumer_blocks`, read a copy. Give its block.

    ```
    for i:                      for ax0:
        B: B[i] = A[i]    ->        A_local: A_local[ax0] = A[ax0]
                                for i:
                                    B: B[i] = A_local[i]
    ```

    The copy serves `consumer_blocks`, or else every reader until the buffer is next written.
    """
    state, sref = self.state, self._block(block)
    consumers = [self._block(each) for each in consumer_blocks or ()]
    buffer = self._buffer(sref, "read", read_buffer_index)
    scope = Scope(state, sref)
    memory = scope.usage.memory(buffer.data)
    chosen = _realizes(scope, consumers)
    if consumers and sref not in consumers:
        scope = Scope(state, consumers[0])

    def writes(statement: Stmt) -> bool:
        return memory in scope.usage(statement).writes

    fault = (
        f"writes `{buffer.name}` too, so a copy would not stay up to date\n"
        "Use `cache_write`, or cache a buffer that the block only reads."
    )
    level = outermost_level(scope, buffer, writes, fault)
    children = list(level.children)
    writers = [place for place, child in enumerate(children) if writes(child)]
    start = max((place + 1 for place in writers if place < level.place), default=0)
    end = min((place for place in writers if place > level.place), default=len(children))
    window = tir.sequence(*children[start:end])
    readers = list(scope.usage.users(window, {memory}))
    for realize in chosen:
        if realize not in readers and memory in scope.usage(realize).memory:
            raise Refusal(
                f"`{buffer.name}` is written between {scope.block} and block "
                f"`{realize.block.name_hint}`, so one copy cannot serve both\n"
                "Give each its own `cache_read`.",
                realize.block,
            )
    served = [reader for reader in readers if reader in chosen] if chosen else readers
    if not served:
        raise Refusal(f"{scope.block} declares `{buffer.name}`, but never reads it", scope.block)

    cache = cache_like(buffer, storage_scope)
    changed = []
    for place in range(start, end):
        if any(reader in served for reader in scope.usage.users(children[place], {memory})):
            children[place] = _redirected(children[place], chosen, buffer, cache)
            changed.append(place)
    analyzer = scope.analyzer(level.above)
    if level.depth == scope.depth + 1 and not writers and scope.root.parent is None:
        position, cells = 0, _inside(analyzer, buffer, BufferRegion.full(buffer).region)
    else:
        position = changed[0] if writers else 0
        cells = _hull(analyzer, cache, tir.sequence(*(children[place] for place in changed)))
    name = state.new_block_name(sref, cache.name, name)
    children.insert(position, _copy_nest(name, buffer, cache, cells))
    scope.commit(level, children, allocated=[cache])
    return self._block_handle(state.blocks_of(sref.function_name)[name])


@instruction
def cache_write(
    self: ScheduleBase,
    block: BlockRV | str,
    write_buffer_index: int | str | Buffer,
    storage_scope: str,
    consumer_blocks: list[BlockRV | str] | None = None,
    name: str | None = None,
    at: LoopRV | None = None,
) -> BlockRV:
    """Have a block write a new buffer, which `consumer_blocks` read. Give the copy back.

    ```
    for i:                      for i:
        B: B[i] = A[i]    ->        B: B_local[i] = A[i]
                                for ax0:
                                    B_local: B[ax0] = B_local[ax0]
    ```

    The copy writes just the cells that the block wrote. If old values may be needed, a block
    `B_local_load` first copies them in. Both copies stand as far out as they can. With `at`, they
    are made in each iteration of that loop, even inside a reduction.
    """
    state, sref = self.state, self._block(block)
    consumers = [self._block(each) for each in consumer_blocks or ()]
    at_sref = None if at is None else self._loop(at)
    buffer = self._buffer(sref, "write", write_buffer_index)
    scope = Scope(state, sref)
    memory, writer = scope.usage.memory(buffer.data), state.realize(sref)
    chosen = [writer, *_realizes(scope, [each for each in consumers if each is not sref])]

    needs_original = partial(has_other_users, scope, memory, chosen)
    if at_sref is not None:
        require_loop_of(sref, at_sref)
    outside = scope.chain[: scope.chain.index(at_sref.loop) + 1] if at_sref else ()
    level = outermost_level(scope, buffer, lambda each: each in outside or needs_original(each))
    children = list(level.children)
    later = range(level.place + 1, len(children))
    position = next((place for place in later if needs_original(children[place])), len(children))

    cache = cache_like(buffer, storage_scope)
    last = _require_consumers(scope, level, buffer, chosen)
    for place in range(level.place, last + 1):
        children[place] = _redirected(children[place], chosen, buffer, cache)
    own = children[level.place]
    if memory in scope.usage(own).memory:
        raise Refusal(f"{sref} reaches `{buffer.name}` through a pointer or an alias", sref)

    analyzer = scope.analyzer(level.above)
    stores = [each for each in _touches(own, cache) if each.is_write]
    if not stores:
        raise Refusal(f"{sref} declares `{buffer.name}`, but never writes it", sref)
    require_outside_reduction(state, sref, level.above, "the copy")
    exact = exact_cells(analyzer, stores) if starts_every_cell(state, sref) else None
    name = state.new_block_name(sref, cache.name, name)
    copy = _copy_nest(name, cache, buffer, exact or _hull(analyzer, cache, own, written=True))
    # The copy's reads need no proof when its cells are the written ones by construction.
    checked = [*children[level.place : last + 1], *([] if exact else [copy])]
    children.insert(position, copy)
    found = scope.accesses(users := tir.sequence(*checked), level.above)
    if first_uncovered_read([each for each in found if each.memory is cache.data], level.shared):
        touching = _touches(users, cache)
        if buffer.strides and any(each.indices is None for each in touching):
            raise Refusal(f"{sref} reaches the strided `{buffer.name}` through a pointer", sref)
        cells = exact_cells(analyzer, touching) or _hull(analyzer, cache, users, written=None)
        load = state.new_block_name(sref, f"{name}_load")
        children.insert(level.place, _copy_nest(load, buffer, cache, cells))
    scope.commit(level, children, allocated=[cache])
    return self._block_handle(state.blocks_of(sref.function_name)[name])


@instruction
def cache_inplace(
    self: ScheduleBase,
    block: BlockRV | str,
    read_buffer_index: int | str | Buffer,
    storage_scope: str,
) -> list[BlockRV]:
    """Have a block update a copy of a buffer. Give the blocks that copy in and out.

    ```
    for i:                              for ax0: A_local: A_local[ax0] = A[ax0]
        B: A[i + 1] += A[i]     ->      for i: B: A_local[i + 1] += A_local[i]
                                        for ax0: A_local_1: A[ax0] = A_local[ax0]
    ```
    """
    state, sref = self.state, self._block(block)
    buffer = self._buffer(sref, "read", read_buffer_index)
    scope = Scope(state, sref)
    memory, updater = scope.usage.memory(buffer.data), state.realize(sref)
    if memory not in scope.usage(updater).writes:
        raise Refusal(f"{sref} does not write `{buffer.name}`\nUse `cache_read`.", sref)

    level = outermost_level(scope, buffer, partial(has_other_users, scope, memory, [updater]))
    require_outside_reduction(state, sref, level.above, "the copy")
    cache = cache_like(buffer, storage_scope)
    own = _redirected(level.below[0], [updater], buffer, cache)
    accesses = _touches(own, cache)
    pointed = any(access.indices is None for access in accesses)
    if memory in scope.usage(own).memory or (pointed and buffer.strides):
        raise Refusal(f"{sref} reaches `{buffer.name}` through a pointer or an alias", sref)

    first = state.new_block_name(sref, cache.name)
    taken = {first, *state.blocks_of(sref.function_name)}
    names = [first, free_name(cache.name, taken.__contains__)]
    cells = _hull(scope.analyzer(level.above), cache, own, written=None)
    copy_in = _copy_nest(names[0], buffer, cache, cells)
    copy_out = _copy_nest(names[1], cache, buffer, cells)
    scope.commit(level, level.replaced(copy_in, own, copy_out), allocated=[cache])
    return [self._block_handle(state.blocks_of(sref.function_name)[name]) for name in names]


def _realizes(scope: Scope, blocks: Sequence[StmtSRef]) -> list[tir.BlockRealize]:
    for block in blocks:
        if block.scope_root() is not scope.root:
            raise Refusal(f"{block} and {scope.block} are not in the same block scope", block)
    return [scope.state.realize(block) for block in blocks]


def has_other_users(scope: Scope, memory: Var, users: Sequence[Stmt], statement: Stmt) -> bool:
    """Tell whether a statement may return, or touches some memory outside the given blocks."""
    found = scope.usage.users(statement, {memory})
    return scope.usage(statement).returns or any(user not in users for user in found)


def outermost_level(
    scope: Scope,
    buffer: Buffer,
    conflicts: Callable[[Stmt], bool],
    fault: str = "may return before the copy could be made",
) -> Level:
    """Give the outermost body that sees the buffer, and whose path to the block has no conflict."""
    first = scope.depth
    for place, statement in enumerate(scope.chain[scope.depth :], scope.depth):
        match statement:
            case tir.DeclBuffer() if statement.buffer is buffer:
                first = place
            case tir.For(loop_var=var) | tir.LetStmt(var=var):
                if any(tir.uses_any(extent, {var}) for extent in buffer.shape):
                    raise Refusal(
                        f"the shape of `{buffer.name}` depends on `{var.name}`, which is not "
                        f"known where {scope.root} would allocate the cache",
                        scope.block,
                    )
    for level in scope.levels():
        if level.depth > first and not conflicts(level.below[0]):
            return level
    raise Refusal(f"{scope.block} {fault}", scope.block)


def cache_like(buffer: Buffer, storage_scope: str) -> Buffer:
    if not storage_scope:
        raise Refusal(f'a storage scope is a string such as "local", not {storage_scope!r}')
    return buffer.with_new_storage(f"{buffer.name}_{storage_scope}", storage_scope)


def _redirected(statement: Stmt, within: Sequence[Stmt], buffer: Buffer, cache: Buffer) -> Stmt:
    """Put the cache in the buffer's place: inside some blocks, or everywhere if none is given."""
    if not within:
        return tir.substitute(statement, {buffer: cache})

    def redirect(node: object) -> Stmt | None:
        if isinstance(node, tir.BlockRealize):
            return tir.substitute(node, {buffer: cache}) if node in within else node
        return None

    return rewrite(statement, before=redirect)


def _require_consumers(scope: Scope, level: Level, buffer: Buffer, chosen: Sequence[Stmt]) -> int:
    """Give the place of the last consumer, and refuse any that could miss a write."""
    memory = scope.usage.memory(buffer.data)
    waiting = [each for each in chosen[1:] if memory in scope.usage(each).memory]
    for last in range(level.place, len(level.children)):
        for user in scope.usage.users(level.children[last], {memory}):
            if user is not chosen[0] and memory in scope.usage(user).writes:
                raise Refusal(
                    f"{scope.block} is not the only writer of `{buffer.name}` before its "
                    "`consumer_blocks`",
                    user,
                )
            waiting = [each for each in waiting if each is not user]
        if not waiting:
            return last
    raise Refusal(
        f"the `consumer_blocks` must follow {scope.block}, in the loops where its copy is made",
        waiting[0],
    )


def _touches(statement: Stmt, cache: Buffer) -> list[Access]:
    found = collect_accesses(with_bare_inits(statement))
    return [access for access in found if access.memory is cache.data]


def _hull(
    analyzer: Analyzer, cache: Buffer, statement: Stmt, *, written: bool | None = False
) -> Sweep:
    """Give a bounding box of the cells that a statement reads, or writes, or with None touches."""
    accesses = [each for each in _touches(statement, cache) if written in (None, each.is_write)]
    if not accesses:
        raise Refusal("the buffer is reached only through a pointer or an alias", statement)
    box = [range_of(low, high) for low, high in box_around(analyzer, cache, accesses)]
    return _inside(analyzer, cache, box, common_conditions(accesses))


def _inside(
    analyzer: Analyzer,
    buffer: Buffer,
    box: Sequence[tir.Range],
    conditions: Iterable[tir.PrimExpr] = (),
) -> Sweep:
    """Give the cells of a box that lie inside a buffer."""
    point = [Var("cell", extent.dtype) for extent in buffer.shape]
    bounds = [
        bound
        for index, extent in zip(point, buffer.shape, strict=True)
        for bound in (index >= 0, index < extent)
    ]
    return Sweep(analyzer, point, dict(zip(point, box, strict=True)), [*conditions, *bounds])


def _copy_nest(name: str, source: Buffer, target: Buffer, cells: Sweep) -> Stmt:
    iterators = tuple(
        IterVar(tir.Range(extent), Var(f"v{place}", extent.dtype), IterVar.DataPar)
        for place, extent in enumerate(source.shape)
    )
    point = tuple(iterator.var for iterator in iterators)
    body = tir.BufferStore(target, tir.BufferLoad(source, point), point)
    reads, writes = ((BufferRegion.point(buffer, point),) for buffer in (source, target))
    return nest_of(Block(iterators, reads, writes, name, body), cells, unit_loops=True)

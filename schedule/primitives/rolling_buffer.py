"""Keeping what overlapping tiles share, in a buffer that wraps around."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from ...ir import tir
from ...ir.arith import conjuncts
from ...ir.arith.polynomial import Variable
from ...ir.arith.rendering import expression_of
from ...ir.base import structural_equal
from ...ir.node import Node
from ...ir.tir import BlockRealize, Buffer, BufferLoad, BufferStore, For, PrimExpr, Stmt, Var, op
from ...ir.tir.intrinsics import all_of
from ...ir.traversal import find, rewrite, walk
from ..analysis import Access, collect_accesses, first_uncovered_read
from ..analysis.footprints import box_around
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import BlockRV
from ..sref import StmtSRef
from ..state import ScheduleState
from .loop_kinds import surroundings
from .motion import reduction_iterators
from .placement import Scope, loops_in, rebuilt

__all__ = ["rolling_buffer"]


@dataclass(frozen=True)
class _Window:
    """The cells along one dimension that an iteration of a loop touches. The next overlaps it."""

    loop: StmtSRef
    dimension: int
    start: PrimExpr
    size: int
    step: int

    def is_new(self, cell: Sequence[PrimExpr]) -> PrimExpr:
        loop = self.loop.loop
        fresh = op.subtract(cell[self.dimension], self.start) >= self.size - self.step
        return op.logical_or(loop.loop_var < loop.min + 1, fresh)


@instruction
def rolling_buffer(
    self: ScheduleBase, block: BlockRV | str, write_buffer_index: int | str | Buffer
) -> None:
    """Have overlapping tiles of a producer share its output, in a buffer that wraps around.

    ```
    for i_0:                              for i_0:
        for ax0 in range(6):                  for ax0 in range(6) where i_0 < 1 or ax0 >= 2:
            B[i_0 * 4 + ax0] = ...   ->           B[(i_0 * 4 + ax0) % 6] = ...
        for i_1, k in T.grid(4, 3):           for i_1, k in T.grid(4, 3):
            ... B[i_0 * 4 + i_1 + k]              ... B[(i_0 * 4 + i_1 + k) % 6]
    ```

    The buffer wraps along the outermost loop whose tiles overlap.
    """
    state, sref = self.state, self._block(block)
    buffer = self._buffer(sref, "write", write_buffer_index)
    scope, realize = Scope(state, sref), state.realize(sref)
    if not scope.allocates(buffer.data) or buffer.strides:
        raise Refusal(f"`{buffer.name}` is not a plain buffer that {scope.root} allocates", sref)
    everywhere = len(scope.users([buffer.data]))
    shared = [
        loop
        for loop in sref.loops()
        if len(list(scope.usage.users(loop.loop.body, {buffer.data}))) == everywhere > 1
    ]
    windows = [
        window for loop in shared for window in _windows(scope, loop, loop.loop.body, buffer)
    ]
    if not windows:
        raise Refusal(
            f"no loop around all uses of `{buffer.name}` has tiles that overlap by a constant\n"
            f"Split the consumer's loops, and move {sref} under them with `compute_at`.",
            sref,
        )
    rolling = windows[0]
    top, around = rolling.loop.loop, surroundings(state, rolling.loop)
    accesses = collect_accesses(_unfolded(scope, rolling.loop, buffer), around)
    own = [access for access in accesses if access.memory is buffer.data]
    direct = all(getattr(access.node, "buffer", None) is buffer for access in own)
    if not direct or scope.usage(realize).writes != {buffer.data}:
        raise Refusal(f"`{buffer.name}` has a window, or is not all that {sref} writes", sref)
    store = _require_repeatable(state, rolling.loop, accesses, buffer.data)

    level, analyzer = scope.level_of(rolling.loop), state.analyzer(sref)
    cell = [tir.substitute(index, realize.bindings) for index in store.indices]
    # Skipping along the inner loops only saves work, so it is given up if it cannot be proven.
    for skipped in (windows, windows[:1]):
        guards = (analyzer.simplify(window.is_new(cell)) for window in skipped)
        skipping = realize.replace(predicate=all_of(realize.predicate, *guards))
        nest = rebuilt(scope.chain[scope.chain.index(top) :], skipping)
        found = [each for each in collect_accesses(nest, around) if each.memory is buffer.data]
        if not first_uncovered_read(found, level.shared):
            break
    else:
        raise Refusal(
            f"could not prove that the cells which {sref} would skip are left from earlier tiles",
            sref,
        )

    shape = list(buffer.shape)
    shape[rolling.dimension] = tir.const(rolling.size, shape[rolling.dimension].dtype)
    folded = buffer.replace(shape=shape)
    children = level.replaced(_folded(nest, buffer, folded, rolling))
    scope.commit(level, children, allocated=[folded], freed=[buffer])


def _windows(scope: Scope, loop: StmtSRef, body: Stmt, buffer: Buffer) -> Iterator[_Window]:
    var = loop.loop.loop_var
    analyzer = scope.analyzer(scope.chain[: scope.chain.index(loop.loop) + 1])
    accesses = [each for each in collect_accesses(body) if each.memory is buffer.data]
    for dimension, (low, high) in enumerate(box_around(analyzer, buffer, accesses)):
        step, rest = low.split(Variable.of(var))
        size = analyzer.bounds(high - low + 1)[1]
        if var not in rest.variables and 0 < (step.constant or 0) < size < math.inf:
            yield _Window(loop, dimension, expression_of(low), int(size), step.offset)


def _unfolded(scope: Scope, loop: StmtSRef, skipped: Buffer) -> For:
    """Give a loop as it would be if the other buffers that roll along it did not wrap around."""
    nest = loop.loop
    for store in find(loop.loop, BufferStore):
        for dimension, index in enumerate(store.indices if store.buffer is not skipped else ()):
            if isinstance(index, tir.FloorMod) and (size := op.constant_of(index.b)):
                plain = _without_modulus(nest, store.buffer, dimension, size)
                windows = _windows(scope, loop, plain.body, store.buffer) if plain else ()
                if plain and any(w.dimension == dimension and w.size <= size for w in windows):
                    nest = plain
    return nest


def _without_modulus(nest: For, buffer: Buffer, dimension: int, size: int) -> For | None:
    """Take `% size` off one index of a buffer, if all its accesses have it."""
    for node in walk(nest):
        if isinstance(node, BufferLoad | BufferStore) and node.buffer.data is buffer.data:
            index = node.indices[dimension] if node.buffer is buffer else None
            if not (isinstance(index, tir.FloorMod) and op.is_constant(index.b, size)):
                return None

    def unfold(node: Node) -> Node | None:
        if not isinstance(node, BufferLoad | BufferStore) or node.buffer is not buffer:
            return None
        indices = list(node.indices)
        indices[dimension] = cast(tir.FloorMod, indices[dimension]).a
        return node.replace(indices=indices)

    return rewrite(nest, unfold)


def _require_repeatable(
    state: ScheduleState, loop: StmtSRef, accesses: Sequence[Access], memory: Var
) -> BufferStore:
    """Refuse unless a cell of some memory has one value in all a loop's tiles. Give its store."""
    own = [access for access in accesses if access.memory is memory]
    writes = [access for access in own if access.is_write]
    store, blocks = writes[0].node, writes[0].blocks
    writer = state.blocks_of(loop.function_name)[blocks[-1].name_hint] if blocks else loop
    if writer in state.child_blocks(loop) and isinstance(store, BufferStore):
        inside = [access for access in own if access.blocks == blocks]
        readers = [access for access in own if access.blocks != blocks]
        shared = [var for var in writes[0].loops if any(var in set(e.loops) for e in readers)]
        if (
            all(access.position > writes[-1].position and not access.is_write for access in readers)
            and all(structural_equal(getattr(e.node, "indices", ()), store.indices) for e in inside)
            and _computes_whole_cells(state, writer, store, set(shared))
            and not first_uncovered_read(inside, shared)
            and not first_uncovered_read(own, list(loops_in(state.enclosing(loop))))
        ):
            inputs = {each.memory for each in accesses if each.blocks == blocks} - {memory}
            for source in inputs & {each.memory for each in accesses if each.is_write}:
                _require_repeatable(state, loop, accesses, source)
            return store
    raise Refusal(
        f"could not prove that {writes[0].describe()} gives a cell the same value in every tile\n"
        "One block must compute whole cells, indexed by its spatial iterators, before they are "
        "read.",
        writes[0].statement,
    )


def _computes_whole_cells(
    state: ScheduleState, writer: StmtSRef, store: BufferStore, shared: set[Var]
) -> bool:
    """Tell whether a block does the same for a cell, in whichever iteration of some loops."""
    block, realize, path = writer.block, state.realize(writer), state.enclosing(writer)
    loops = loops_in(path)
    own = {var: interval for var, interval in loops.items() if var not in shared}
    reduced = reduction_iterators(block)
    spatial = {var for var in realize.bindings if var not in reduced}
    if not all(
        isinstance(index, Var) or op.constant_of(index) is not None for index in store.indices
    ):
        return False
    choosing = {var for each in spatial for var in tir.variables_in(realize.bindings[each])}
    others = {var for var in own if var not in choosing}
    fixed = loops.keys() - others
    deciding: list[Node] = [realize.bindings[var] for var in reduced]
    deciding += [own[var] for var in others]
    deciding += [guard for guard in conjuncts(realize.predicate) if tir.uses_any(guard, others)]
    first = next(place for place, each in enumerate(path) if isinstance(each, For))
    return (
        spatial == {index for index in store.indices if isinstance(index, Var)}
        and all(
            isinstance(each, For | tir.SeqStmt | BlockRealize | tir.Block) for each in path[first:]
        )
        and not any(tir.uses_any(part, fixed) for part in deciding)
        and not any(tir.uses_any(own[var], others) for var in own if var not in others)
        and not any(map(tir.reads_memory, (*deciding, realize.predicate, *realize.iter_values)))
        and not (tir.uses_any(block, loops) or tir.has_effect(block))
    )


def _folded(nest: Stmt, buffer: Buffer, folded: Buffer, window: _Window) -> Stmt:
    def fold(node: Node) -> Node | None:
        place = window.dimension
        if isinstance(node, BufferLoad | BufferStore) and node.buffer is buffer:
            indices = list(node.indices)
            indices[place] %= window.size
            return node.replace(buffer=folded, indices=indices)
        if isinstance(node, tir.BufferRegion) and node.buffer is buffer:
            ranges = list(node.region)
            is_point = op.is_constant(ranges[place].extent, 1)
            point = tir.Range.from_min_extent(ranges[place].min % window.size, 1)
            ranges[place] = point if is_point else tir.Range(folded.shape[place])
            return tir.BufferRegion(folded, tuple(ranges))
        return None

    return rewrite(nest, fold)

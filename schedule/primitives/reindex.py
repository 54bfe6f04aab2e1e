"""Staging what a block reads or writes in a buffer that its iterators index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...ir import tir
from ...ir.arith import Analyzer
from ...ir.arith.index_map import IndexMap
from ...ir.arith.iter_map import detect_iter_map
from ...ir.arith.sweep import Sweep
from ...ir.base import structural_equal
from ...ir.tir import Block, Buffer, BufferRegion, IterVar, PrimExpr, Stmt, Var, op
from ...ir.tir.intrinsics import all_of
from ...ir.traversal import rewrite, walk
from ..analysis import collect_accesses, first_uncovered_read
from ..analysis.conflicts import holds_throughout
from ..analysis.footprints import exact_cells
from ..base import BufferChoice, IndexMapLike, ScheduleBase, instruction
from ..error import Refusal
from ..handles import BlockRV
from ..sref import StmtSRef
from ..state import ScheduleState
from .cache import cache_like, has_other_users, outermost_level
from .empty import require_outside_reduction, starts_every_cell, with_bare_inits
from .layout import mapped_shape, require_known_variables
from .placement import Level, Scope, nest_of, rebuilt, with_regions

__all__ = ["reindex", "reindex_cache_read", "reindex_cache_write"]


@instruction
def reindex(
    self: ScheduleBase, block: BlockRV | str, buffer: BufferChoice, name: str | None = None
) -> BlockRV:
    """Stage a buffer in one that the block's iterators index directly. Give the copy.

    ```
    for i, k:                       for ax0, ax1:
        C: C[i] += A[i + k]   ->        A_reindex: A_reindex[ax0, ax1] = A[ax0 + ax1]
                                    for i, k:
                                        C: C[i] += A_reindex[i, k]
    ```
    """
    state, sref = self.state, self._block(block)
    verb, chosen = self._chosen_buffer(sref, buffer)
    writes = verb == "write"
    stage = _Stage(state, sref, chosen, writes)
    used = _used_iterators(sref, stage.indices)
    layout = IndexMap(
        tuple(each.var for each in sref.block.iter_vars),
        tuple(each.var - each.dom.min for each in used),
    )
    names = [f"v{place}" for place in range(len(used))]
    return self._block_handle(
        stage.add(chosen.with_new_storage(f"{chosen.name}_reindex"), layout, name, names)
    )


@instruction
def reindex_cache_read(
    self: ScheduleBase,
    block: BlockRV | str,
    read_buffer_index: int | str | Buffer,
    storage_scope: str,
    index_map: IndexMapLike,
    name: str | None = None,
) -> BlockRV:
    """Have a block read a copy that a map of its iterators indexes. Give the copy's block."""
    return _reindex_cache(self, block, "read", read_buffer_index, storage_scope, index_map, name)


@instruction
def reindex_cache_write(
    self: ScheduleBase,
    block: BlockRV | str,
    write_buffer_index: int | str | Buffer,
    storage_scope: str,
    index_map: IndexMapLike,
    name: str | None = None,
) -> BlockRV:
    """Have a block write a buffer that a map of its iterators indexes. Give the copy back."""
    return _reindex_cache(self, block, "write", write_buffer_index, storage_scope, index_map, name)


def _reindex_cache(
    self: ScheduleBase,
    handle: BlockRV | str,
    verb: str,
    given: int | str | Buffer,
    storage_scope: str,
    index_map: IndexMapLike,
    name: str | None,
) -> BlockRV:
    """Stage a buffer in one that a map of the iterators indexes. With `lambda i, j: (j, i)`:

    ```
    for i, j:                           for ax0, ax1:
        B: B[i, j] = A[i, j]      ->        A_local: A_local[ax1, ax0] = A[ax0, ax1]
                                        for i, j:
                                            B: B[i, j] = A_local[j, i]
    ```

    A buffer that is written is copied back after the block.
    """
    state, block, writes = self.state, self._block(handle), verb == "write"
    buffer = self._buffer(block, verb, given)
    layout = self._index_map(index_map, [each.var for each in block.block.iter_vars])
    require_known_variables(state, block, layout)
    stage = _Stage(state, block, buffer, writes)
    return self._block_handle(stage.add(cache_like(buffer, storage_scope), layout, name))


def _used_iterators(block: StmtSRef, indices: Sequence[PrimExpr]) -> list[IterVar]:
    variables = {var for index in indices for var in tir.variables_in(index)}
    return [each for each in block.block.iter_vars if each.var in variables]


class _Stage:
    """The one cell of a buffer that each instance of a block touches, and where to copy it."""

    def __init__(self, state: ScheduleState, block: StmtSRef, buffer: Buffer, writes: bool) -> None:
        self._block, self._buffer, self._writes = block, buffer, writes
        self._scope = Scope(state, block)
        self._memory = self._scope.usage.memory(buffer.data)
        self.indices = self._only_indices()
        self._level = self._place_of_copy()
        self._analyzer = self._scope.analyzer(self._level.above)

    def add(
        self, like: Buffer, layout: IndexMap, name: str | None, names: Sequence[str] = ()
    ) -> StmtSRef:
        block, scope, level = self._block, self._scope, self._level
        iterators = block.block.iter_vars
        cell = layout.map_indices([each.var for each in iterators])
        used = _used_iterators(block, [*self.indices, *cell])
        self._require_known_outside(used)
        box = [each.dom if each in set(used) else tir.Range(1) for each in iterators]
        cache = like.replace(shape=mapped_shape(layout, box, scope.analyzer(()), block))
        self._require_determined(used, cell, self.indices, cache.name, self._buffer.name)
        if self._writes:
            self._require_determined(used, self.indices, cell, self._buffer.name, cache.name)
        instances = self._instances(used)

        own = self._redirected(cache, cell)
        if self._writes:
            require_outside_reduction(scope.state, block, level.above, "the copy")
            self._require_written_first(own, cache)
        name = scope.state.new_block_name(block, cache.name, name)
        copy = nest_of(self._copy(name, used, names, cache, cell), instances, unit_loops=True)
        nests = (own, copy) if self._writes else (copy, own)
        scope.commit(level, level.replaced(*nests), allocated=[cache])
        return scope.state.blocks_of(block.function_name)[name]

    def _only_indices(self) -> Sequence[PrimExpr]:
        block, buffer = self._block, self._buffer
        found = [
            node
            for node in walk(block.block)
            if isinstance(node, tir.BufferLoad | tir.BufferStore) and node.buffer is buffer
        ]
        if not any(isinstance(node, tir.BufferStore) == self._writes for node in found):
            verb = "write" if self._writes else "read"
            raise Refusal(f"{block} does not {verb} `{buffer.name}` directly", block)
        indices, inner = found[0].indices, set(tir.defined_symbols(block.block))
        inner -= {each.var for each in block.block.iter_vars}
        parts = [node for index in indices for node in walk(index)]
        if not all(structural_equal(node.indices, indices) for node in found) or any(
            part in inner or isinstance(part, tir.Ramp | tir.Broadcast) or tir.has_effect(part)
            for part in parts
        ):
            raise Refusal(
                f"each instance of {block} must touch just one cell of `{buffer.name}`\n"
                "Use `cache_read` or `cache_write`, and then `transform_layout`.",
                block,
            )
        return indices

    def _place_of_copy(self) -> Level:
        scope, realize = self._scope, self._scope.state.realize(self._block)
        needed = {self._memory}.union(*(scope.usage(tir.Evaluate(i)).reads for i in self.indices))

        def conflicts(statement: Stmt) -> bool:
            if self._writes:
                return has_other_users(scope, self._memory, [realize], statement)
            usage = scope.usage(statement)
            return usage.returns or not needed.isdisjoint(usage.writes)

        fault = f"may return, or change what the copy of `{self._buffer.name}` is made from"
        return outermost_level(scope, self._buffer, conflicts, fault)

    def _require_known_outside(self, used: Sequence[IterVar]) -> None:
        """Refuse if the copy, or the shape of the cache, needs what is defined further in."""
        scope, own = self._scope, {each.var for each in self._block.block.iter_vars}
        in_nest = set(tir.defined_symbols(self._level.below[0])) - own
        in_scope = {s for s in tir.defined_symbols(scope.root.block.body) if isinstance(s, Var)}
        parts = [part for index in self.indices for part in walk(index)]
        if not in_nest.isdisjoint(parts) or any(tir.uses_any(e.dom, in_scope) for e in used):
            raise Refusal(
                f"the cells of `{self._buffer.name}` that {self._block} touches depend on its "
                "loops, and not just on iterators with fixed domains",
                self._block,
            )

    def _require_determined(
        self,
        used: Sequence[IterVar],
        given: Sequence[PrimExpr],
        wanted: Sequence[PrimExpr],
        *names: str,
    ) -> None:
        domain = {each.var: each.dom for each in used}
        found = detect_iter_map(given, domain, None, self._analyzer)
        free = domain.keys() - (found.determined if found else set())
        if any(tir.uses_any(index, free) for index in wanted):
            raise Refusal(
                f"could not prove that each cell of `{names[0]}` stands for one of `{names[1]}`",
                self._block,
            )

    def _instances(self, used: Sequence[IterVar]) -> Sweep:
        """Give the values of some iterators at which the block touches the buffer."""
        probe = tir.decl_buffer([each.dom.end for each in used], self._buffer.dtype)
        nest, analyzer = self._redirected(probe, [each.var for each in used]), self._analyzer
        for access in self._scope.accesses(nest, self._level.above):
            for each, index in zip(used, access.indices or (), strict=False):
                low, end = (Analyzer().polynomial(e) for e in (each.dom.min, each.dom.end))
                if access.buffer is probe and not (
                    holds_throughout(access.domain, index - low)
                    and holds_throughout(access.domain, end - 1 - index)
                ):
                    raise Refusal(
                        f"could not prove that `{each.var.name}` stays in its domain", self._block
                    )
        touches = [
            access
            for access in collect_accesses(with_bare_inits(nest))
            if access.buffer is probe and access.is_write == self._writes
        ]
        is_exact = not self._writes or starts_every_cell(self._scope.state, self._block)
        if is_exact and (exact := exact_cells(analyzer, touches)):
            return exact
        domain = {each.var: each.dom for each in used}
        pairs = zip(self.indices, self._buffer.shape, strict=True)
        with analyzer.scope():
            for var, interval in domain.items():
                analyzer.bind(var, interval)
            inside = analyzer.can_prove(all_of(*(op.logical_and(i >= 0, i < n) for i, n in pairs)))
        if self._writes or not inside:
            raise Refusal(
                f"could not tell just which cells of `{self._buffer.name}` {self._block} touches",
                self._block,
            )
        return Sweep(analyzer, list(domain), domain)

    def _redirected(self, cache: Buffer, cell: Sequence[PrimExpr]) -> Stmt:
        """Give the block's nest with a cell of the cache in the place of the buffer's."""

        def redirect(node: Any) -> Any:
            match node:
                case tir.BufferLoad() | tir.BufferStore() if node.buffer is self._buffer:
                    return node.replace(buffer=cache, indices=cell)
                case Block():
                    return node.replace(reads=declared(node.reads), writes=declared(node.writes))

        def declared(regions: Sequence[BufferRegion]) -> list[BufferRegion]:
            point = BufferRegion.point(cache, cell)
            return list(dict.fromkeys(point if r.buffer is self._buffer else r for r in regions))

        realize = self._scope.state.realize(self._block)
        new = realize.replace(block=rewrite(realize.block, redirect))
        if self._memory in self._scope.usage(new.block).memory or any(
            access.memory is cache.data and access.indices is None
            for access in collect_accesses(new)
        ):
            raise Refusal(
                f"{self._block} reaches `{self._buffer.name}` through a pointer or an alias",
                self._block,
            )
        if self._writes and self._memory in self._scope.usage(new).memory:
            raise Refusal(f"the bindings or predicate of {self._block} read what it writes")
        return rebuilt(self._level.below, new)

    def _require_written_first(self, nest: Stmt, cache: Buffer) -> None:
        accesses = [a for a in self._scope.accesses(nest, self._level.above) if a.buffer is cache]
        if first_uncovered_read(accesses, self._level.shared):
            raise Refusal(
                f"could not prove that {self._block} writes each cell of "
                f"`{self._buffer.name}` before it reads it\n"
                "Stage a reduction while it has its `T.init()`, or use `cache_inplace`.",
                self._block,
            )

    def _copy(
        self,
        name: str,
        used: Sequence[IterVar],
        names: Sequence[str],
        cache: Buffer,
        cell: Sequence[PrimExpr],
    ) -> Block:
        names = names or [each.var.name for each in used]
        fresh: dict[Var, Var] = {e.var: e.var.renamed(n) for e, n in zip(used, names, strict=True)}
        ends = [tir.BufferLoad(cache, tuple(cell)), tir.BufferLoad(self._buffer, (*self.indices,))]
        source, target = ends if self._writes else ends[::-1]
        body = tir.substitute(tir.BufferStore(target.buffer, source, target.indices), fresh)
        iterators = tuple(IterVar(each.dom, fresh[each.var], IterVar.DataPar) for each in used)
        return with_regions(Block(iterators, (), (), name, body))

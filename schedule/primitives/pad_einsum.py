"""Rounding a contraction's extents up, so that tiles of it need no predicate."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...ir import tir
from ...ir.arith import Analyzer, conjuncts
from ...ir.arith.iter_map import is_bijective
from ...ir.base import structural_equal
from ...ir.node import Node
from ...ir.tir import Block, Buffer, BufferLoad, BufferStore, For, PrimExpr, Range, Stmt, Var, op
from ...ir.tir.intrinsics import all_of, if_then_else
from ...ir.tir.nests import nested
from ...ir.tir.reductions import has_identity
from ...ir.traversal import find, rewrite
from ..analysis import reduction_of
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import BlockRV
from ..sref import StmtSRef
from .motion import reduction_iterators, require_movable, uncovered_read
from .partials import identity_of, total_of
from .placement import Level, Scope, box_nest, loops_in, with_regions

__all__ = ["pad_einsum"]


@instruction
def pad_einsum(self: ScheduleBase, block: BlockRV | str, padding: list[int]) -> None:
    """Round each iterator's extent up to a multiple, with new buffers `<buffer>_pad`.

    ```
    for i, k in T.grid(7, 7):           for i0, i1 in T.grid(8, 8):
        C: C[i] += A[i, k]      ->          A_pad: A_pad[i0, i1] = A[i0, i1] if inside else 0
                                        for i, k in T.grid(8, 8):
                                            C: C_pad[i] += A_pad[i, k]
                                        for i0 in range(7):
                                            C_pad: C[i0] = C_pad[i0]
    ```

    Where zeros would change a real total, as in `max` or in `inf * 0`, the term gets a `T.Select`.
    """
    state, sref = self.state, self._block(block)
    padding = self._integers(padding)
    scope, old = Scope(state, sref), sref.block
    if len(padding) != len(old.iter_vars) or min(padding, default=1) < 1:
        raise Refusal(f"{sref} needs {len(old.iter_vars)} positive paddings, not {padding}", sref)
    level = _own_nest(scope)
    require_movable(scope, level)
    store = _einsum_store(scope)
    analyzer = scope.analyzer(level.above)
    sizes = {axis.var: axis.dom.extent for axis in old.iter_vars}
    grown = {}
    for (var, size), multiple in zip(sizes.items(), padding, strict=True):
        rounded = analyzer.simplify(op.ceildiv(size, multiple) * multiple)
        if not analyzer.can_prove_equal(rounded, size):
            grown[var] = rounded
    if not grown:
        return

    pads = _Pads(sref, analyzer, sizes, grown)
    new = old.replace(
        iter_vars=[
            axis.replace(dom=Range(grown.get(axis.var, axis.dom.extent))) for axis in old.iter_vars
        ],
        init=old.init and rewrite(old.init, pads.redirect),
        body=rewrite(_ignoring_padding(sref, store, sizes, grown), pads.redirect),
    )
    nest = _padded_nest(scope, level, with_regions(new), grown)

    before, after = [], []
    for pad in pads.made.values():
        name = state.new_block_name(sref, pad.buffer.name)
        if pad.source is not store.buffer:
            before.append(pad.copy_in(name))
            continue
        if uncovered_read(scope, level, scope.usage(old).writes, level.shared):
            before.append(pad.copy_in(state.new_block_name(sref, f"{name}_load")))
        # With no elements, a block that has no identity to give writes nothing.
        needed = {} if has_identity(old) else sizes
        rest = (size > 0 for var, size in needed.items() if not _indexes(store, var))
        after.append(pad.copy_out(name, analyzer.simplify(all_of(*rest))))
    allocated = [pad.buffer for pad in pads.made.values()]
    scope.require_allocatable(allocated)
    scope.commit(level, level.replaced(*before, nest, *after), allocated)


def _indexes(access: BufferLoad | BufferStore, var: Var) -> bool:
    return any(index is var for index in access.indices)


def _own_nest(scope: Scope) -> Level:
    """Give the body that holds the loops that the block's bindings use."""
    block = scope.block
    values = scope.state.realize(block).iter_values
    used = {var for value in values for var in tir.variables_in(value)}
    level = scope.level_of(next((e for e in block.loops() if e.loop.loop_var in used), block))
    level = Level(scope.chain, level.depth)
    if not all(isinstance(statement, For) for statement in level.below[:-1]):
        raise Refusal(f"{block} shares its loops with others\nPad before `compute_at`.", block)
    return level


def _einsum_store(scope: Scope) -> BufferStore:
    block, store = scope.block.block, scope.block.block.body
    stores = [store, *([] if block.init is None else [block.init])]
    if isinstance(store, BufferStore) and not (block.match_buffers or block.alloc_buffers):
        memory, iterators = scope.usage.memory, {axis.var for axis in block.iter_vars}
        loads = [load for each in stores for load in find(each, BufferLoad)]
        outputs = [load for load in loads if memory(load.buffer.data) is memory(store.buffer.data)]
        if (
            all(
                isinstance(each, BufferLoad | BufferStore)
                and each.buffer is store.buffer
                and structural_equal(each.indices, store.indices)
                for each in (*stores, *outputs)
            )
            and all(getattr(each, "predicate", None) is None for each in (*stores, *loads))
            and len(iterators.intersection(store.indices)) == len(store.indices)
            and all(op.is_constant(axis.dom.min, 0) for axis in block.iter_vars)
            and not any(tir.reads_memory(axis.dom) for axis in block.iter_vars)
            and not any(var.dtype == "handle" for each in stores for var in find(each, Var))
        ):
            return store
    raise Refusal(
        f"{scope.block} is not an einsum\nIts body must be one store, indexed by different "
        "iterators that start at 0, which reads no other cell of its output.",
        scope.block,
    )


def _ignoring_padding(
    block: StmtSRef,
    store: BufferStore,
    sizes: Mapping[Var, PrimExpr],
    grown: Mapping[Var, PrimExpr],
) -> BufferStore:
    """Give an update that leaves a real total alone past the old end of a reduction."""
    reduced = [var for var in grown if not _indexes(store, var)]
    if not reduced:
        return store
    reduction, value = reduction_of(store), store.value
    labelled = block.block.init is None or reduction_iterators(block.block).issuperset(reduced)
    if reduction and reduction.operators and labelled and isinstance(value, tir.BinaryExpr):
        identity = identity_of(reduction.operators[0], value.dtype)
        for side, term, other in (("b", value.b, value.a), ("a", value.a, value.b)):
            if structural_equal(other, total_of(store)):
                guards = [v < sizes[v] for v in reduced if not _vanishes(term, v, identity)]
                guarded = tir.Select(all_of(*guards), term, identity) if guards else term
                return store.replace(value=value.replace(**{side: guarded}))
    raise Refusal(
        f"more iterations of `{reduced[0].name}` would change what {block} computes\n"
        "Only a reduction such as `C[i] = C[i] + term` can be padded along it. Pass 1 there.",
        block,
    )


def _vanishes(term: PrimExpr, var: Var, identity: PrimExpr) -> bool:
    """Tell whether a term is the identity once the loads along an iterator give zero."""

    def zeroed(node: Node) -> Node | None:
        if isinstance(node, BufferLoad) and _indexes(node, var):
            return tir.const(0, node.dtype)
        return None

    return structural_equal(Analyzer().simplify_value(rewrite(term, zeroed)), identity)


def _padded_nest(scope: Scope, level: Level, block: Block, grown: Mapping[Var, PrimExpr]) -> Stmt:
    """Lengthen the loops that are an iterator, and loosen the predicates of split ones."""
    old, realize = scope.block.block, scope.state.realize(scope.block)
    loops = [each for each in level.below if isinstance(each, For)]
    longer = {realize.bindings[var]: size for var, size in grown.items()}
    padded = [each.replace(extent=longer.get(each.loop_var, each.extent)) for each in loops]
    analyzer, guards = scope.analyzer(level.above), conjuncts(realize.predicate)
    for axis, value in zip(old.iter_vars, realize.iter_values, strict=True):
        if axis.var in grown:
            bound = analyzer.simplify(value < axis.dom.extent)
            guards = [
                each for each in guards if not structural_equal(analyzer.simplify(each), bound)
            ]
            guards.append(value < grown[axis.var])
    predicate = scope.analyzer([*level.above, *padded]).simplify(all_of(*guards))
    for nest, where, axes in (
        (loops, realize.predicate, old.iter_vars),
        (padded, predicate, block.iter_vars),
    ):
        domain = [axis.dom for axis in axes]
        if not is_bijective(realize.iter_values, loops_in(nest), domain, where, analyzer):
            raise Refusal(
                f"could not prove that the loops of {scope.block} run once through its domain, "
                "and through the padded one\nPad before splitting, fusing or moving it.",
                scope.block,
            )
    return nested(padded, realize.replace(predicate=predicate, block=block))


@dataclass(frozen=True)
class _Pad:
    source: Buffer
    buffer: Buffer
    real: Sequence[PrimExpr]
    """The extents of the part that is not padding."""

    def _point(self) -> tuple[Var, ...]:
        return tuple(Var(f"v{place}", size.dtype) for place, size in enumerate(self.buffer.shape))

    def copy_in(self, name: str) -> Stmt:
        point, shape = self._point(), self.buffer.shape
        edges = zip(point, self.real, shape, strict=True)
        inside = all_of(*(var < real for var, real, size in edges if real is not size))
        zero = tir.const(0, self.source.dtype)
        value = if_then_else(inside, BufferLoad(self.source, point), zero)
        extents = dict(zip(point, shape, strict=True))
        return box_nest(name, extents, BufferStore(self.buffer, value, point), "i")

    def copy_out(self, name: str, where: PrimExpr) -> Stmt:
        point = self._point()
        store = BufferStore(self.source, BufferLoad(self.buffer, point), point)
        return box_nest(name, dict(zip(point, self.real, strict=True)), store, "i", where)


class _Pads:
    """Makes a padded buffer for each way in which one is indexed by iterators that grow."""

    def __init__(
        self,
        block: StmtSRef,
        analyzer: Analyzer,
        sizes: Mapping[Var, PrimExpr],
        grown: Mapping[Var, PrimExpr],
    ) -> None:
        self._block, self._analyzer, self._sizes, self._grown = block, analyzer, sizes, grown
        self.made: dict[tuple[object, ...], _Pad] = {}

    def redirect(self, node: Node) -> Node | None:
        if not isinstance(node, BufferLoad | BufferStore):
            return None
        if not any(tir.uses_any(index, self._grown) for index in node.indices):
            return None
        source, real, shape = node.buffer, [], []
        for index, extent in zip(node.indices, source.shape, strict=True):
            size = self._sizes.get(index, extent) if isinstance(index, Var) else extent
            padded = self._grown.get(index, size) if isinstance(index, Var) else size
            is_plain = isinstance(index, Var) or not tir.uses_any(index, self._grown)
            if not is_plain or not self._analyzer.can_prove(size <= extent):
                raise Refusal(
                    f"cannot pad `{source.name}` along the index `{index}`\n"
                    "It must be a bare iterator that stays within the buffer. Use `reindex` first.",
                    self._block,
                )
            if not self._analyzer.can_prove(padded >= 0):
                padded = op.maximum(padded, 0)
            real.append(size)
            shape.append(padded)
        key = (source, *map(self._analyzer.polynomial, (*real, *shape)))
        if key not in self.made:
            buffer = source.with_new_storage(f"{source.name}_pad", shape=shape)
            self.made[key] = _Pad(source, buffer, real)
        return node.replace(buffer=self.made[key].buffer)

"""Giving a block new iterators, and loops that match them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...ir import tir
from ...ir.arith import Analyzer
from ...ir.arith.index_map import IndexMap, index_dtype_of
from ...ir.arith.inversion import preimage
from ...ir.arith.iter_map import is_bijective
from ...ir.tir import Block, BlockRealize, For, ForKind, IterVar, PrimExpr, Range, Var, op
from ...ir.tir.intrinsics import all_of
from ..analysis import reordering_conflict
from ..base import IndexMapLike, ScheduleBase, instruction
from ..error import Refusal
from ..handles import BlockRV
from ..sref import StmtSRef
from ..state import ScheduleState
from .layout import mapped_shape, require_known_variables
from .loop_kinds import surroundings
from .placement import loops_in, replace_keeping_handles, require_fixed_range
from .rebinding import loop_nest, with_simple_indices

__all__ = ["transform_block_layout"]


@instruction
def transform_block_layout(
    self: ScheduleBase, block: BlockRV | str, index_map: IndexMapLike
) -> None:
    """Give a block the iterators that `index_map` makes of its own, and loops to match.

    With `lambda i, j: (i * 8 + j,)`:

    ```
    for i, j in grid(4, 8):             for ax0 in range(32):
        B: B[vi, vj] = A[vi, vj]   ->       B: B[v0 // 8, v0 % 8] = A[v0 // 8, v0 % 8]
    ```

    Where the new iterators overshoot, a predicate holds them back.
    """
    state, sref = self.state, self._block(block)
    layout = self._index_map(index_map, [each.var for each in sref.block.iter_vars])
    old, nest = sref.block, _own_nest(state, sref)
    analyzer = state.analyzer(nest[0])
    require_known_variables(state, sref, layout)
    box = [iterator.dom for iterator in old.iter_vars]
    inner = {*loops_in(each.loop for each in nest), *(each.var for each in old.iter_vars)}
    if any(tir.uses_any(interval, inner) for interval in box):
        raise Refusal(f"the domains of the iterators of {sref} depend on its loops", sref)
    shape = mapped_shape(layout, box, analyzer, sref)
    dtype = index_dtype_of(shape)
    point = {Var(f"v{place}", dtype): Range(extent) for place, extent in enumerate(shape)}
    found = layout.preimage(box, point, analyzer)
    if found is None or not point:
        raise Refusal(
            f"could not prove that {layout} keeps the instances of {sref} apart\n"
            "Use each iterator whole, or all of its parts, as in `(i // 4, i % 4)`.",
            sref,
        )
    kinds = _iterator_kinds(sref, layout, analyzer)
    values = {each.var: v for each, v in zip(old.iter_vars, found.values.values(), strict=True)}
    loop_values, ran = _old_iteration(state, sref, nest, values)
    _require_order_kept(state, sref, nest, layout)

    for var, interval in point.items():
        if not op.is_constant(interval.extent, 1):
            analyzer.bind(var, interval)
    new = tir.substitute(old.replace(iter_vars=()), {**values, **loop_values})
    iterators = [*map(IterVar, point.values(), point, kinds)]
    new = with_simple_indices(new, analyzer, ranges=True).replace(iter_vars=iterators)
    loops = {Var(f"ax{place}", dtype): extent for place, extent in enumerate(shape)}
    predicate = analyzer.simplify(op.logical_and(found.exists, ran))
    predicate = tir.substitute(predicate, dict(zip(point, loops, strict=True)))
    realize = BlockRealize(tuple(loops), predicate, new, span=old.span)
    replacement = loop_nest(loops, realize, nest[0].loop.span)
    replace_keeping_handles(state, nest[0], replacement)


def _own_nest(state: ScheduleState, block: StmtSRef) -> list[StmtSRef]:
    """List the loops that hold the block and nothing else, outermost first."""
    outer, nest = block.loops(), list[StmtSRef]()
    realize = state.realize(block)
    while outer and outer[-1].loop.body is (nest[0].loop if nest else realize):
        nest.insert(0, outer.pop())
    shared = loops_in(each.loop for each in outer)
    if not nest or any(tir.uses_any(value, shared) for value in realize.iter_values):
        raise Refusal(
            f"{block} does not have loops of its own for all its iterators\n"
            "Take this step before `compute_at`.",
            block,
        )
    for sref in nest:
        if sref.loop.kind is not ForKind.SERIAL or sref.loop.annotations:
            raise Refusal(f"{sref} has a kind or annotations, which new loops would lose", sref)
        require_fixed_range(sref)
    return nest


def _iterator_kinds(block: StmtSRef, layout: IndexMap, analyzer: Analyzer) -> list[int]:
    """Label each new iterator like those that it is made of, so that the init still runs first."""
    old: Block = block.block
    first = layout.map_indices([each.dom.min for each in old.iter_vars], analyzer)
    kinds = []
    for index, start in zip(layout.final_indices, first, strict=True):
        pairs = zip(layout.initial_indices, old.iter_vars, strict=True)
        used = {each.iter_type for var, each in pairs if tir.uses_any(index, {var})}
        if len(used) > 1:
            raise Refusal(f"`{index}` mixes spatial and reduction iterators of {block}", block)
        kinds.append(used.pop() if used else IterVar.DataPar)
        if old.init is not None and kinds[-1] == IterVar.CommReduce:
            if not analyzer.can_prove_equal(start, 0):
                raise Refusal(
                    f"the reduction of {block} would no longer start where `{index}` is 0\n"
                    "Take its init out first, with `decompose_reduction`.",
                    block,
                )
    return kinds


def _old_iteration(
    state: ScheduleState, block: StmtSRef, nest: Sequence[StmtSRef], values: Mapping[Var, PrimExpr]
) -> tuple[dict[Var, PrimExpr], PrimExpr]:
    """Give the old loops' values at some iterators' values, and whether the block ran there."""
    realize, analyzer = state.realize(block), state.analyzer(nest[0])
    loops = loops_in(each.loop for each in nest)
    domain = {each.var: each.dom for each in block.block.iter_vars}
    if not tir.uses_any(block.block, loops) and is_bijective(
        realize.iter_values, loops, list(domain.values()), realize.predicate, analyzer
    ):
        return {}, tir.const(True)
    inside = all_of(*(op.logical_and(box.min <= v, v < box.end) for v, box in domain.items()))
    found = preimage(analyzer, realize.iter_values, loops, domain)
    if found is None or not state.analyzer(block).can_prove(inside):
        raise Refusal(
            f"could not prove that the loops of {block} run it at most once at each point of its "
            "iterators' domains, and nowhere else",
            block,
        )
    ran = op.logical_and(found.exists, tir.substitute(realize.predicate, found.values))
    loop_values = {var: tir.substitute(value, values) for var, value in found.values.items()}
    return loop_values, tir.substitute(ran, values)


def _require_order_kept(
    state: ScheduleState, block: StmtSRef, nest: Sequence[StmtSRef], layout: IndexMap
) -> None:
    # With each new iterator as a loop of one iteration inside the nest, the step is a `reorder`.
    realize, old = state.realize(block), [each.loop for each in nest]
    new = [
        For(Var(f"v{place}", index.dtype), index, tir.const(1), ForKind.SERIAL, realize)
        for place, index in enumerate(layout.map_indices(realize.iter_values))
    ]
    if conflict := reordering_conflict([*old, *new], [*new, *old], surroundings(state, nest[0])):
        raise Refusal(f"the new order of {block} could change the answer: {conflict}", block)

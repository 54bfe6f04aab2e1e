"""Taking the init out of a reduction."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...ir import arith, tir
from ...ir.tir import Block, BlockRealize, Buffer, For, IterVar, PrimExpr, Stmt, Var, op, substitute
from ...ir.tir.intrinsics import all_of, any_of
from ...ir.tir.nests import nested
from ...ir.tir.reductions import ReductionNest, cell_iterators, has_identity, init_windows
from ...ir.tir.tensor_intrinsic import WINDOW_ACCESS
from ...ir.traversal import find
from ..analysis import Enclosing, changes_under, hoisting_conflict, runs_only_first
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import BlockRV, LoopRV
from ..sref import StmtSRef
from ..state import ScheduleState
from .empty import possibly_empty, require_outside_reduction
from .loop_kinds import surroundings
from .motion import reduction_loops
from .placement import path_loops, rebuilt, replace_keeping_handles, require_loop_of, with_regions

__all__ = [
    "decompose_reduction",
    "init_nest",
    "require_hoistable_init",
    "without_init",
]


@instruction
def decompose_reduction(
    self: ScheduleBase, block: BlockRV | str, loop: LoopRV, name: str | None = None
) -> BlockRV:
    """Move a block's init into a new block, `<block>_init`, just before one of its loops.

    The old block is renamed `<block>_update`.

    ```
    for i, k:                           for i_init:
        C: init: C[i] = 0       ->          C_init: C[i_init] = 0
           C[i] += A[i, k]              for i, k:
                                            C_update: C[i] += A[i, k]
    ```
    """
    state, sref, loop_sref = self.state, self._block(block), self._loop(loop)
    old, realize = sref.block, state.realize(sref)
    if old.init is None:
        raise Refusal(f"{sref} has no `T.init()`", sref)
    path = state.enclosing(sref)
    _require_reduction_inside(loop_sref, realize)
    loops = require_hoistable_init(state, sref, loop_sref)
    require_outside_reduction(state, sref, path[: path.index(loop_sref.loop)], "its init")

    init_name = state.new_block_name(sref, f"{old.name_hint}_init", name)
    init = init_nest(
        state.analyzer(loop_sref), loops, realize, init_name, ReductionNest(loops, realize).is_empty
    )
    update = without_init(old, state.new_block_name(sref, f"{old.name_hint}_update"))
    parent, place = loop_sref.parent, path.index(loop_sref.loop)
    assert parent is not None, "a function with blocks has a root block"
    remaining = rebuilt(path[place:], realize.replace(block=update))
    new = rebuilt(
        path[path.index(state.statement(parent)) : place + 1], tir.sequence(init, remaining)
    )
    replace_keeping_handles(state, parent, new, renamed={old: update})
    return self._block_handle(state.blocks_of(sref.function_name)[init_name])


def require_hoistable_init(state: ScheduleState, block: StmtSRef, loop: StmtSRef) -> list[For]:
    """Refuse unless a block's init may all run just before a loop. Give the loops from there on."""
    old, realize = block.block, state.realize(block)
    assert old.init is not None
    path = state.enclosing(block)
    require_loop_of(block, loop)
    loops = path_loops(path[path.index(loop.loop) : -1], block)
    around = surroundings(state, loop)
    _require_movable_init(loops, around, realize)
    if (nest := possibly_empty(state, block)) and nest.is_fused:
        raise Refusal(
            f"{block} may have no elements, and then a loop over both its cells and its elements "
            "would not reach the init\nDecompose it before fusing those loops.",
            block,
        )
    for each in _loops_without_init(loops, realize):
        if not runs_only_first(old.init, [*surroundings(state, block), old], each.loop_var):
            raise Refusal(
                f"could not prove that the init of {block} runs only in the first iteration of "
                f"loop `{each.loop_var.name}`",
                each,
            )
    if conflict := hoisting_conflict(old, loop.loop, around):
        raise Refusal(
            f"the init of {block} cannot move before {loop}: {conflict}\nChoose an inner loop.",
            block,
        )
    return loops


def _bound_to(realize: BlockRealize, *, reduced: bool) -> list[tuple[IterVar, PrimExpr]]:
    pairs = zip(realize.block.iter_vars, realize.iter_values, strict=True)
    if reduced:
        return [pair for pair in pairs if pair[0].iter_type == IterVar.CommReduce]
    kept = {axis.var for axis in cell_iterators(realize.block)}
    return [pair for pair in pairs if pair[0].var in kept]


def _require_reduction_inside(loop: StmtSRef, realize: BlockRealize) -> None:
    reduced = reduction_loops(realize)
    for outer in loop.loops():
        if outer.loop.loop_var in reduced and not op.is_constant(outer.loop.extent, 1):
            raise Refusal(
                f"{loop} is inside {outer}, which the reduction runs over\n"
                f"Choose {outer}, or a loop outside it.",
                loop,
            )


def _require_movable_init(loops: Sequence[For], around: Enclosing, realize: BlockRealize) -> None:
    block = realize.block
    assert block.init is not None
    if tir.uses_any(_init_alone(block), {buffer.data for buffer in block.alloc_buffers}):
        raise Refusal(f"the init uses a buffer that block `{block.name_hint}` allocates", block)
    bounds = [bound for loop in loops for bound in (loop.min, loop.extent)]
    starts = [iterator.dom.min for iterator in block.iter_vars]
    if changes_under(loops[0], around, realize.predicate, *realize.iter_values, *bounds, *starts):
        raise Refusal(
            f"where block `{block.name_hint}` runs depends on values that change as it runs", block
        )


def _init_alone(block: Block) -> Block:
    """Give a block with only the init, and the windows that the init needs."""
    assert block.init is not None
    return Block((), (), (), "", block.init, match_buffers=init_windows(block))


def _loops_without_init(loops: Sequence[For], realize: BlockRealize) -> list[For]:
    kept = {
        var for _, value in _bound_to(realize, reduced=False) for var in tir.variables_in(value)
    }
    return [loop for loop in loops if loop.loop_var not in kept]


def init_nest(
    analyzer: arith.Analyzer,
    loops: Sequence[For],
    realize: BlockRealize,
    name: str,
    is_empty: PrimExpr,
) -> Stmt:
    """Build the init's own loops, under exactly the conditions in which it ran before.

    Those are that a cell has its first element, or that it has none and `is_empty` holds.
    """
    dropped = _loops_without_init(loops, realize)
    values: dict[Var, PrimExpr] = {}
    conditions: list[PrimExpr] = []
    copies: list[For] = []
    for loop in loops:
        start, extent = substitute(loop.min, values), substitute(loop.extent, values)
        if loop in dropped:
            values[loop.loop_var] = start
            conditions.append(extent > 0)
        else:
            values[loop.loop_var] = variable = loop.loop_var.renamed(f"{loop.loop_var.name}_init")
            copies.append(loop.replace(loop_var=variable, min=start, extent=extent))
            analyzer.bind(variable, copies[-1].range)
    reduced = _bound_to(realize, reduced=True)
    guards: list[PrimExpr] = []
    elements: list[PrimExpr] = []
    for guard in arith.conjuncts(realize.predicate):
        settles = tir.uses_any(guard, {loop.loop_var for loop in dropped})
        (elements if settles else guards).append(substitute(guard, values))
    conditions = [*elements, *conditions]
    is_empty = substitute(is_empty, values)
    if has_identity(realize.block) and not analyzer.can_prove(op.logical_not(is_empty)):
        with analyzer.constraint_scope(all_of(*guards, op.logical_not(is_empty))):
            unsure = [each for each in conditions if not analyzer.can_prove(each)]
        conditions = [any_of(is_empty, all_of(*unsure))] if unsure else []
        # A guard of the elements may have kept the cells in their domain too.
        for axis, value in _bound_to(realize, reduced=False) if unsure else ():
            place = substitute(value - axis.dom.min, values)
            conditions += place >= 0, place < substitute(axis.dom.extent, values)
    conditions += (substitute(op.equal(value, axis.dom.min), values) for axis, value in reduced)
    for condition in conditions:
        if not analyzer.can_prove(condition):
            with analyzer.constraint_scope(all_of(*guards)):
                guards += arith.conjuncts(analyzer.simplify(condition))
    bindings = tuple(substitute(value, values) for _, value in _bound_to(realize, reduced=False))
    block = tir.with_fresh_definitions(_init_block(realize.block, name))
    init = BlockRealize(bindings, all_of(*guards), block, span=realize.span)
    return nested(copies, init)


def _init_block(block: Block, name: str) -> Block:
    reduced = [axis for axis in block.iter_vars if axis.iter_type == IterVar.CommReduce]
    starts: Mapping[Var, PrimExpr] = {axis.var: axis.dom.min for axis in reduced}
    alone = _init_alone(block).replace(
        iter_vars=tuple(cell_iterators(block)),
        name_hint=name,
        annotations=block.annotations.without(WINDOW_ACCESS),
        span=block.span,
    )
    return with_regions(substitute(alone, starts))


def without_init(block: Block, name: str) -> Block:
    """Give the block without its init. It now has to declare that it reads what it updates."""
    declared = {region.buffer for region in block.reads}
    update = block.replace(name_hint=name, init=None)
    read = {region.buffer for region in arith.infer_block_regions(update)[0]} - declared
    gone = set(find(_init_alone(block), Buffer)) - set(find(update.replace(reads=()), Buffer))
    kept = (region for region in block.reads if region.buffer not in gone)
    return update.replace(reads=(*(r for r in block.writes if r.buffer in read), *kept))

"""Reductions that may have no elements. Their init then runs before their outermost loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...ir import tir
from ...ir.arith import Analyzer
from ...ir.arith.iter_map import is_bijective
from ...ir.tir import op
from ...ir.tir.intrinsics import all_of
from ...ir.tir.reductions import ReductionNest, has_identity, reduction_nests
from ...ir.traversal import rewrite
from ..error import Refusal
from ..sref import StmtSRef
from ..state import ScheduleState

__all__ = ["possibly_empty", "require_outside_reduction", "starts_every_cell", "with_bare_inits"]


def _analyzer(state: ScheduleState, block: StmtSRef, nest: ReductionNest) -> Analyzer:
    analyzer = Analyzer()
    for statement in (state.function(block), *nest.path[: nest.top], *nest.all_cells().loops):
        analyzer.enter(statement)
    return analyzer


def possibly_empty(state: ScheduleState, block: StmtSRef) -> ReductionNest | None:
    """Describe a block's reduction, if its init may have to run with no element."""
    if not has_identity(block.block):
        return None
    nest = ReductionNest(state.enclosing(block)[:-1], state.realize(block))
    if op.is_constant(nest.is_empty, 0):
        return None
    return None if _analyzer(state, block, nest).can_prove(op.logical_not(nest.is_empty)) else nest


def with_bare_inits(statement: tir.Stmt) -> tir.Stmt:
    """Put each init that may run with no element before its loops too, for all its cells.

    The result is for working out which cells a statement may touch.
    """
    inits: dict[tir.Stmt, list[tir.Stmt]] = {}
    for nest in reduction_nests(statement):
        if has_identity(nest.block) and not op.is_constant(nest.is_empty, 0):
            init = nest.all_cells().nest(nest.init)
            inits.setdefault(nest.statement, []).extend([] if nest.needs_loops(init) else [init])

    def preceded(node: Any) -> Any:
        if node not in inits:
            return None if isinstance(node, tir.Stmt) else node
        return tir.sequence(*inits[node], node.map_children(lambda e: rewrite(e, before=preceded)))

    return rewrite(statement, before=preceded) if inits else statement


def starts_every_cell(state: ScheduleState, block: StmtSRef) -> bool:
    """Try to prove that a block touches all cells that `with_bare_inits` adds, elements or none."""
    if (nest := possibly_empty(state, block)) is None:
        return True
    analyzer = _analyzer(state, block, nest)
    analyzer.assume(all_of(*nest.all_cells().guards, op.logical_not(nest.is_empty)))
    if nest.is_fused:
        domain = [axis.dom for axis in nest.block.iter_vars]
        loops = {loop.loop_var: loop.range for loop in nest.loops()}
        values = [nest.bindings[axis.var] for axis in nest.block.iter_vars]
        return is_bijective(values, loops, domain, all_of(*nest.guards()), analyzer)
    return all(map(analyzer.can_prove, nest.cells(nest.top).guards))


def require_outside_reduction(
    state: ScheduleState, block: StmtSRef, around: Sequence[tir.Stmt], what: str
) -> None:
    """Refuse to put what the init needs inside a loop that does not run if there is no element."""
    if (nest := possibly_empty(state, block)) is not None:
        for loop in (each for each in around if isinstance(each, tir.For)):
            if loop.loop_var in nest.stepping and not op.is_constant(loop.extent, 1):
                raise Refusal(
                    f"{block} may have no elements, and then {what} would not be reached inside "
                    f"loop `{loop.loop_var.name}`\nFirst decompose it outside that loop.",
                    loop,
                )

"""The flags that are cached for each block: affine binding, region cover and stage pipeline.

Each is kept with the IR that it was derived from, and is worked out again only if that changes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from typing import TYPE_CHECKING

from ..ir.arith.iter_map import detect_iter_map, is_injective
from ..ir.tir import Block, For, ForKind, IfThenElse, SeqStmt, Stmt, uses_any
from .analysis import Access, collect_accesses, is_covered
from .scope import DepKind
from .sref import StmtSRef

if TYPE_CHECKING:
    from .state import ScheduleState

__all__ = ["affine_binding", "region_cover", "stage_pipeline", "surroundings"]


def surroundings(state: ScheduleState, block: StmtSRef) -> Iterator[object]:
    """Yield all that the statements around a block say about it, and nothing of their bodies."""
    chain = state.enclosing(block)
    for outer, inner in zip(chain, [*chain[1:], block.block], strict=True):
        match outer:
            case Block():
                yield from (*outer.iter_vars, *outer.match_buffers, inner is outer.init)
            case SeqStmt():
                pass
            case _:
                yield from (part for part in outer.children() if not isinstance(part, Stmt))
                yield isinstance(outer, IfThenElse) and inner is outer.then_case


def affine_binding(state: ScheduleState, block: StmtSRef) -> bool:
    def compute() -> bool:
        realize, srefs = state.realize(block), block.loops()
        loops = {sref.loop.loop_var: sref.loop.range for sref in srefs}
        analyzer = state.analyzer(srefs[0] if srefs else block)
        return is_injective(realize.iter_values, loops, realize.predicate, analyzer)

    return block.memoized("affine_binding", list(surroundings(state, block)), compute)


def region_cover(state: ScheduleState, block: StmtSRef) -> bool:
    root = block.scope_root()
    if root is None:
        return True
    edges = state.get_block_scope(root).get_deps_by_dst(block)
    producers = [edge.src for edge in edges if edge.kind == DepKind.RAW]
    inputs = [
        part for each in (block, *producers) for part in (each.stmt, *surroundings(state, each))
    ]
    return not producers or block.memoized(
        "region_cover", inputs, lambda: _is_produced(state, block, producers)
    )


def _is_produced(state: ScheduleState, block: StmtSRef, producers: Sequence[StmtSRef]) -> bool:
    around = set(block.ancestors())
    shared = {above for each in producers for above in each.ancestors()} & around
    loops = [outer.loop_var for outer in state.enclosing(block) if isinstance(outer, For)]
    writes = [
        each for sref in producers for each in _accesses(state, sref, shared) if each.is_write
    ]
    for read in _accesses(state, block, shared):
        sources = [write for write in writes if write.memory is read.memory]
        if sources and not read.is_write:
            # A read must be produced within one iteration of the loops that any producer shares
            # with it. A producer outside those loops counts with all that it writes.
            same = {var for write in sources for var in write.loops}.intersection(loops)
            if not is_covered(read, sources, same, nonempty=True):
                return False
    return True


def _accesses(state: ScheduleState, block: StmtSRef, shared: Set[StmtSRef]) -> list[Access]:
    """List a block's accesses, as if under plain loops wherever its own just fill a box.

    That hides splits and fuses, which isl cannot follow when the extents are symbolic.
    """
    enclosing, realize = state.enclosing(block)[:-1], state.realize(block)
    own = [sref for sref in block.loops() if sref not in shared]
    outside = state.enclosing(own[0]) if own else enclosing
    if own and all(isinstance(each, For | SeqStmt) for each in enclosing[len(outside) :]):
        loops = {sref.loop.loop_var: sref.loop.range for sref in own}
        analyzer = state.analyzer(own[0])
        found = detect_iter_map(realize.iter_values, loops, realize.predicate, analyzer)
        if found and found.image is not None and not uses_any(realize.block, loops):
            variables = [each.var.renamed(each.var.name) for each in realize.block.iter_vars]
            nest: Stmt = realize.replace(iter_values=variables, predicate=True)
            for variable, extent in zip(variables, found.image, strict=True):
                nest = For(variable, extent.min, extent.extent, ForKind.SERIAL, nest)
            return collect_accesses(nest, [state.function(block), *outside])
    return collect_accesses(realize, [state.function(block), *enclosing])


def stage_pipeline(state: ScheduleState, block: StmtSRef) -> bool:
    def compute() -> bool:
        scope = state.get_block_scope(block)
        kinds = {edge.kind for child in scope.children for edge in scope.get_deps_by_src(child)}
        ordered = kinds <= {DepKind.RAW, DepKind.WAW}
        return ordered and all(region_cover(state, child) for child in scope.children)

    return block.memoized("stage_pipeline", [block.stmt, *surroundings(state, block)], compute)

"""A kernel's blocks as a graph of producers and consumers. Queries add nothing to the trace."""

from __future__ import annotations

from ...ir import tir
from ..flags import surroundings
from ..handles import BlockRV
from ..schedule import Schedule
from ..sref import StmtSRef
from .nest import Nest

__all__ = ["consumers_of", "is_plain", "nest_of", "producers_of", "upstream"]


def producers_of(sch: Schedule, block: StmtSRef) -> list[StmtSRef]:
    root = block.scope_root()
    return [] if root is None else sch.state.get_block_scope(root).producers(block)


def consumers_of(sch: Schedule, block: StmtSRef) -> list[StmtSRef]:
    root = block.scope_root()
    return [] if root is None else sch.state.get_block_scope(root).consumers(block)


def is_plain(block: StmtSRef) -> bool:
    """Tell whether a block is scalar stores in a rectangular, perfect nest of serial loops."""
    loops = [sref.loop for sref in block.loops()]
    variables = {loop.loop_var for loop in loops}
    for loop, inner in zip(loops, [*loops[1:], None], strict=False):
        is_box = tir.op.is_constant(loop.min, 0) and not tir.uses_any(loop.extent, variables)
        is_alone = loop.body is inner if inner else isinstance(loop.body, tir.BlockRealize)
        if not (is_box and is_alone) or loop.kind is not tir.ForKind.SERIAL or loop.annotations:
            return False
    body = block.block.body
    while isinstance(body, tir.LetStmt):
        body = body.body
    stores = tir.statements_of(body)
    is_scalar = all(isinstance(e, tir.BufferStore) and e.value.dtype.lanes == 1 for e in stores)
    return is_scalar and not block.block.match_buffers


def nest_of(sch: Schedule, block: StmtSRef) -> Nest:
    """Describe a block with all the loops around it. The result is shared, so do not change it."""
    function, loops = sch.state.function(block), block.loops()
    # Each stage of a chain asks about all that come before it.
    inputs: list[object] = [block.stmt, *loops, function.buffer_map, function.attrs]
    inputs += surroundings(sch.state, block)
    return block.memoized("nest", inputs, lambda: Nest(sch, block, loops))


def upstream(sch: Schedule, block: BlockRV) -> list[Nest]:
    """Describe the plain blocks that a block depends on, at any distance."""
    found = [sch.get_sref(block)]
    for each in found:
        assert each is not None
        found += (one for one in producers_of(sch, each) if one not in found and is_plain(one))
    return [nest_of(sch, each) for each in found[1:] if each is not None]

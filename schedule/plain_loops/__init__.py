"""Finding the blocks of a kernel that was written as plain loops, so that rules can schedule it."""

from __future__ import annotations

from ...ir import tir
from ...ir.module import IRModule
from ...ir.tir import Block, BlockRealize, For, PrimFunc
from ...ir.tir.transform import prim_func_pass
from ...ir.transform import Pass, PassContext
from ...ir.traversal import deep_recursion, find
from ..naming import ROOT, root_block
from .blocks import BlockFinder
from .distribution import Distributor
from .scalars import hoist_scalars, inline_lets
from .scopes import merge_scopes
from .updates import with_plain_updates

__all__ = ["FindBlocks", "with_blocks"]


def FindBlocks() -> Pass:
    """Give blocks to each kernel that has loops, but neither blocks nor a schedule.

    One with the attribute `PLAIN_LOOPS` may have blocks, and gets more for the loops beside them.
    """

    def transform(function: PrimFunc, module: IRModule, context: PassContext) -> PrimFunc:
        return with_blocks(function)

    made: Pass = prim_func_pass(transform, name="tir.FindBlocks")
    return made


@deep_recursion()
def with_blocks(function: PrimFunc) -> PrimFunc:
    root = root_block(function) or Block((), (), (), ROOT, function.body)
    is_mixed = function.has_nonzero_attr(tir.PLAIN_LOOPS)
    if not any(find(root.body, For)) or tir.is_scheduled(function):
        return function
    if not is_mixed and any(find(root.body, Block)):
        return function
    body, depths = hoist_scalars(root.body)
    root = root.replace(body=body)
    if is_mixed:
        root = merge_scopes(root)
    root = root.replace(alloc_buffers=(*root.alloc_buffers, *depths))
    root = root.replace(body=inline_lets(root.body, [function, root]))
    if is_mixed:
        root = root.replace(body=with_plain_updates(root.body, function))
    root, expanded = Distributor(function, root, depths).run()
    root = BlockFinder(function, root, expanded, depths if is_mixed else {}).run()
    if not any(find(root.body, Block)):
        return function
    return function.with_body(BlockRealize((), tir.const(True), root))

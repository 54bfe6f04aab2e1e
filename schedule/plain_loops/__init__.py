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

__all__ = ["FindBlocks", "with_blocks"]


def FindBlocks() -> Pass:
    """Give blocks to each kernel that has loops, but neither blocks nor a schedule."""

    def transform(function: PrimFunc, module: IRModule, context: PassContext) -> PrimFunc:
        return with_blocks(function)

    made: Pass = prim_func_pass(transform, name="tir.FindBlocks")
    return made


@deep_recursion()
def with_blocks(function: PrimFunc) -> PrimFunc:
    root = root_block(function) or Block((), (), (), ROOT, function.body)
    if any(find(root.body, Block)) or not any(find(root.body, For)) or tir.is_scheduled(function):
        return function
    body, scalars = hoist_scalars(root.body)
    root = root.replace(body=body, alloc_buffers=(*root.alloc_buffers, *scalars))
    root = root.replace(body=inline_lets(body, [function, root]))
    root, expanded = Distributor(function, root).run()
    root = BlockFinder(function, root, expanded).run()
    if not any(find(root.body, Block)):
        return function
    return function.with_body(BlockRealize((), tir.const(True), root))

"""From blocks to plain statements."""

from __future__ import annotations

from typing import Any

from ...ir import tir
from ...ir.error import VerificationError
from ...ir.tir import Block, BlockRealize, Buffer, IterVar, PrimFunc, op
from ...ir.tir.intrinsics import all_of
from ...ir.tir.nests import (
    guarded,
    in_block,
    with_lets,
)
from ...ir.traversal import rewrite
from ...schedule.analysis import allocation_sites
from .rewriter import kernel_pass, statements_only
from .storage import with_allocation

__all__ = [
    "ConvertBlocksToOpaque",
    "LowerInitBlock",
    "LowerOpaqueBlock",
    "PlanAndUpdateBufferAllocationLocation",
]


@kernel_pass
def PlanAndUpdateBufferAllocationLocation(function: PrimFunc) -> PrimFunc:
    """Allocate each buffer in the innermost loop to whose iterations it is private."""
    moved: dict[tir.Var, list[Buffer]] = {}
    for buffer, site in allocation_sites(function).items():
        if isinstance(site, tir.For):
            moved.setdefault(site.loop_var, []).append(buffer)
    gone = {buffer for buffers in moved.values() for buffer in buffers}

    def place(node: Any) -> Any:
        match node:
            case Block():
                kept = [buffer for buffer in node.alloc_buffers if buffer not in gone]
                # What a loop inside allocates is no longer in scope here.
                inner = set(tir.defined_symbols(node.body)) if gone & _declared(node) else set()
                reads, writes = (
                    [region for region in regions if region.buffer not in inner]
                    for regions in (node.reads, node.writes)
                )
                return node.replace(alloc_buffers=kept, reads=reads, writes=writes)
            case tir.For() if node.loop_var in moved:
                return node.replace(body=in_block(moved[node.loop_var], node.body))

    return rewrite(function, place, before=statements_only) if moved else function


def _declared(block: Block) -> set[Buffer]:
    return {region.buffer for region in (*block.reads, *block.writes)}


@kernel_pass
def LowerInitBlock(function: PrimFunc) -> PrimFunc:
    """Turn each `init` into a test that the reduction iterators are at their start."""
    return rewrite(function, _without_init, before=statements_only)


def _without_init(node: Any) -> Any:
    if not isinstance(node, Block) or node.init is None:
        return node
    reductions = (each for each in node.iter_vars if each.iter_type == IterVar.CommReduce)
    first = all_of(*(op.equal(each.var, each.dom.min) for each in reductions))
    return node.replace(init=None, body=tir.sequence(guarded(first, node.init), node.body))


@kernel_pass
def ConvertBlocksToOpaque(function: PrimFunc) -> PrimFunc:
    """Substitute each block iterator by its binding."""

    def convert(node: Any) -> Any:
        if not isinstance(node, BlockRealize) or not node.iter_values:
            return None
        bindings = node.bindings
        # The block may write what a binding reads, so such a binding is evaluated once, first.
        loaded = {var: value for var, value in bindings.items() if tir.reads_memory(value)}
        plain = {var: value for var, value in bindings.items() if var not in loaded}
        block = tir.substitute(_without_init(node.block).replace(iter_vars=()), plain)
        if not loaded:
            return node.replace(iter_values=(), block=block)
        values = {var: op.cast(value, var.dtype) for var, value in loaded.items()}
        return guarded(node.predicate, with_lets(values, BlockRealize((), tir.const(True), block)))

    return rewrite(function, convert, before=statements_only)


@kernel_pass
def LowerOpaqueBlock(function: PrimFunc) -> PrimFunc:
    """Replace each block by its body, under its predicate and its allocations."""

    def lower(node: Any) -> Any:
        match node:
            case BlockRealize(block=block):
                if block.iter_vars or block.init is not None or block.match_buffers:
                    raise VerificationError(
                        f"block `{block.name_hint}` still has iterators, an init or windows\n"
                        "Run `ConvertBlocksToOpaque` and `LowerMatchBuffer` first.",
                        block.span,
                    )
                body = block.body
                for buffer in reversed(block.alloc_buffers):
                    body = with_allocation(buffer, body)
                return guarded(node.predicate, body)
            case tir.SeqStmt():
                return tir.sequence(node)

    return rewrite(function, lower, before=statements_only)

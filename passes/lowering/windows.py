"""Removing `match_buffer` windows from blocks."""

from __future__ import annotations

from typing import Any

from ...ir import tir
from ...ir.arith import Analyzer, source_region
from ...ir.error import VerificationError
from ...ir.node import Node
from ...ir.tir import Block, MatchBufferRegion, PrimExpr, PrimFunc, Var
from ...ir.tir.intrinsics import address_of, checked_index, is_call
from ...ir.traversal import rewrite
from .rewriter import kernel_pass

__all__ = ["LowerMatchBuffer", "ResolveWindows"]


@kernel_pass
def ResolveWindows(function: PrimFunc) -> PrimFunc:
    """Turn accesses through windows into accesses of their sources.

    A window stays while its pointer or layout is used, since its source may yet be compacted.
    """
    return rewrite(function, lambda node: _without_windows(node, keep_exposed=True))


@kernel_pass
def LowerMatchBuffer(function: PrimFunc) -> PrimFunc:
    """Remove every window, and give its pointer, offset and strides their values."""
    return rewrite(function, lambda node: _without_windows(node, keep_exposed=False))


def _without_windows(block: Node, *, keep_exposed: bool) -> Block | None:
    if not isinstance(block, Block) or not block.match_buffers:
        return None
    kept: list[MatchBufferRegion] = []
    pending = list(block.match_buffers)
    block = block.replace(match_buffers=())
    while pending:
        match = pending.pop()  # A window may be on an earlier one.
        inside = _redirected(block.replace(match_buffers=kept), match)
        if keep_exposed and _is_exposed(inside, match):
            kept = [match, *inside.match_buffers]
        else:
            inside = _with_layout(inside, match)
            kept = list(inside.match_buffers)
        block = inside.replace(match_buffers=())
    return block.replace(match_buffers=kept)


def _in_source(match: MatchBufferRegion, indices: tuple[PrimExpr, ...]) -> list[PrimExpr]:
    starts = [interval.min for interval in match.source.region]
    dropped = len(starts) - len(indices)
    return [*starts[:dropped], *map(tir.op.add, starts[dropped:], indices)]


def _redirected(block: Block, match: MatchBufferRegion) -> Block:
    window, source = match.buffer, match.source
    extents = [interval.extent for interval in source.region[len(source.region) - window.ndim :]]

    def redirect(node: Any) -> Any:
        match node:
            case tir.BufferLoad() | tir.BufferStore() if node.buffer is window:
                # The bounds pass removes each check that it can prove needless.
                indices = tuple(
                    checked_index(index, extent, window.name, dimension)
                    if index.dtype.lanes == 1 and node.predicate is None
                    else index
                    for dimension, (index, extent) in enumerate(
                        zip(node.indices, extents, strict=True)
                    )
                )
                return node.replace(buffer=source.buffer, indices=_in_source(match, indices))
            case tir.BufferRegion() if node.buffer is window:
                return source_region(match, node)

    return rewrite(block, redirect)


def _is_exposed(block: Block, match: MatchBufferRegion) -> bool:
    window = match.buffer
    layout = {window.data, window.elem_offset, *window.strides}
    return tir.uses_any(block, {each for each in layout if isinstance(each, Var)})


def _with_layout(block: Block, match: MatchBufferRegion) -> Block:
    window, source = match.buffer, match.source
    first = source.buffer[[interval.min for interval in source.region]]
    offset = source.buffer.flat_index(first.indices)
    dropped = source.buffer.ndim - window.ndim
    strides = source.buffer.element_strides()[dropped:]
    extents = [interval.extent for interval in source.region[dropped:]]
    described = zip((*window.shape, *window.strides), (*extents, *strides), strict=False)
    values: dict[Any, Any] = {}
    for declared, actual in described:
        if isinstance(declared, Var) and declared is not actual:
            values.setdefault(declared, actual)
    if tir.uses_any(block, {window.data}):
        _require_strides(
            match, tuple(tir.substitute(s, values) for s in window.element_strides()), strides
        )
    if isinstance(window.elem_offset, Var):
        values |= {window.elem_offset: offset, window.data: source.buffer.data}
        return tir.substitute(block, values)

    def repoint(node: Any) -> Any:
        if is_call(node, "tvm_access_ptr") and node.args[1] is window.data:
            like, _, start, *rest = node.args
            start = start - window.elem_offset + offset
            return node.replace(args=(like, source.buffer.data, start, *rest))
        return None

    block = tir.substitute(rewrite(block, before=repoint), values)
    if not tir.uses_any(block, {window.data}):
        return block
    return block.replace(body=tir.LetStmt(window.data, address_of(first), block.body))


def _require_strides(
    match: MatchBufferRegion, declared: tuple[PrimExpr, ...], actual: tuple[PrimExpr, ...]
) -> None:
    for extent, wanted, stride in zip(match.buffer.shape, declared, actual, strict=True):
        if not tir.op.is_constant(extent, 1) and not Analyzer().can_prove_equal(wanted, stride):
            raise VerificationError(
                f"`{match.buffer.name}` is used through its pointer with a stride of {wanted}, "
                f"but in `{match.source.buffer.name}` the stride is {stride}\n"
                "Give the window variable strides, or copy the region with `cache_read`.",
                match.span or match.buffer.span,
            )

"""From several indices to one."""

from __future__ import annotations

import math
from typing import Any

from ...ir import tir
from ...ir.arith.normalizer import LARGEST_COUNT
from ...ir.error import VerificationError
from ...ir.tir import Buffer, PrimFunc, op
from ...ir.traversal import rewrite
from .rewriter import kernel_pass
from .storage import reach

__all__ = ["FlattenBuffer"]


@kernel_pass
def FlattenBuffer(function: PrimFunc) -> PrimFunc:
    """Give each access one index into a flat view. Parameters keep their shapes, for the checks."""
    views: dict[Buffer, Buffer] = {}

    def flat(buffer: Buffer) -> Buffer:
        if buffer.ndim == 1 and not buffer.strides and op.is_constant(buffer.elem_offset, 0):
            return buffer
        if buffer not in views:
            size = op.cast(reach(buffer)[1], "int64")
            views[buffer] = buffer.replace(shape=[size], strides=(), elem_offset=size * 0)
        return views[buffer]

    def flatten(node: Any) -> Any:
        match node:
            case tir.BufferLoad() | tir.BufferStore() if flat(node.buffer) is not node.buffer:
                index = node.buffer.flat_index(node.indices)
                return node.replace(buffer=flat(node.buffer), indices=[index])
            case tir.DeclBuffer():
                return node.replace(buffer=flat(node.buffer))
            case tir.Allocate() if len(node.extents) != 1:
                # A symbolic product could wrap, so the back end multiplies those with a check.
                extents = [op.constant_of(extent) for extent in node.extents]
                if None not in extents:
                    count = math.prod(max(int(extent or 0), 0) for extent in extents)
                    if count <= LARGEST_COUNT:
                        return node.replace(extents=[tir.const(count, "int64")])
            case tir.Block():
                raise VerificationError(
                    f"block `{node.name_hint}` cannot be flattened\nRun `LowerOpaqueBlock` first.",
                    node.span,
                )

    body = rewrite(function.body, flatten)
    for buffer in reversed(list(function.buffer_map.values())):
        if buffer in views:
            body = tir.DeclBuffer(views[buffer], body)
    return function.with_body(body)

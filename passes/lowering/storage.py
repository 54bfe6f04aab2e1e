"""Which memory a buffer lives in, and how much of it."""

from collections.abc import Callable

from ...ir import tir
from ...ir.tir import Buffer, PrimExpr, PrimFunc, Var, op
from ...ir.tir.nests import (
    statements_in,
)
from ...ir.traversal import walk

__all__ = ["allocated_buffers", "private_buffers", "reach", "storage_owners", "with_allocation"]


def reach(
    buffer: Buffer, is_forward: Callable[[PrimExpr], bool] = lambda stride: True
) -> tuple[PrimExpr, PrimExpr]:
    """Give the distances from `data` of a buffer's lowest element, and of one past its highest.

    `is_forward` tells whether a symbolic stride is sure not to be negative.
    """
    start = buffer.elem_offset
    if not buffer.strides:
        return start, start + buffer.size
    end = start + 1
    for extent, stride in zip(buffer.shape, buffer.strides, strict=True):
        constant = op.constant_of(stride)
        if constant is None and not is_forward(stride):
            start += (extent - 1) * tir.Min(stride, tir.const(0, stride.dtype))
            end += (extent - 1) * tir.Max(stride, tir.const(0, stride.dtype))
        elif (constant or 0) < 0:
            start += (extent - 1) * stride
        else:
            end += (extent - 1) * stride
    return start, end


def with_allocation(buffer: Buffer, body: tir.Stmt) -> tir.Stmt:
    """Give a buffer new memory for as long as a statement runs."""
    plain = not buffer.strides and op.is_constant(buffer.elem_offset, 0)
    extents = buffer.shape if plain else (reach(buffer)[1],)
    declared = tir.DeclBuffer(buffer, body)
    return tir.Allocate(buffer.data, buffer.dtype, extents, tir.const(True), declared)


def allocated_buffers(function: PrimFunc) -> dict[Var, Buffer]:
    """Give, by data variable, a buffer that describes each piece of memory that a kernel makes."""
    found: dict[Var, Buffer] = {}
    for node in statements_in(function.body):
        if isinstance(node, tir.Block):
            found.update((buffer.data, buffer) for buffer in node.alloc_buffers)
        elif isinstance(node, tir.Allocate):
            data = node.buffer_var
            found[data] = tir.decl_buffer(node.extents, node.dtype, data.name, data)
    return found


def storage_owners(function: PrimFunc) -> dict[Var, Buffer]:
    """Give `allocated_buffers`, and the parameters' buffers too."""
    parameters = {buffer.data: buffer for buffer in function.buffer_map.values()}
    return parameters | allocated_buffers(function)


def private_buffers(function: PrimFunc) -> set[Buffer]:
    """Give the blocks' own buffers whose layout is free to change.

    No view, pointer or raw stride shows how such a buffer lies in memory.
    """
    owned: set[Buffer] = set()
    exposed: set[Var] = set()
    users: dict[Var, set[Buffer]] = {}
    for node in walk(function.body):
        match node:
            case tir.Block():
                owned.update(node.alloc_buffers)
            case tir.Buffer():
                users.setdefault(node.data, set()).add(node)
            case tir.Call(intrinsic="address_of", args=(tir.BufferLoad() as element,)):
                exposed.add(element.buffer.data)
            case Var():
                exposed.add(node)
    return {
        buffer
        for buffer in owned
        if buffer.data not in exposed
        and users[buffer.data] == {buffer}
        and not buffer.strides
        and op.is_constant(buffer.elem_offset, 0)
    }

"""Moving the definitions of scalars out of the way of loop distribution."""

from __future__ import annotations

from ...ir import tir
from ...ir.node import Node
from ...ir.tir import Allocate, Buffer, BufferLoad, DeclBuffer, For, LetStmt, Stmt
from ...ir.tir.limits import measure
from ...ir.traversal import find, rewrite, walk
from ..analysis import Enclosing, changes_under

__all__ = ["hoist_scalars", "inline_lets", "is_scalar"]

_LARGEST_INDEX = 32
"""In nodes. Without a limit, a chain of `let`s that each use the last twice would double."""


def is_scalar(buffer: Buffer, body: Stmt) -> bool:
    """Tell whether a buffer has one element, which a body only loads and stores directly."""
    if not tir.op.is_constant(buffer.size, 1) or buffer.dtype.lanes > 1:
        return False
    for node in walk(body):
        if node is buffer.data or (
            isinstance(node, Buffer) and node.data is buffer.data and node is not buffer
        ):
            return False
        if isinstance(node, BufferLoad | tir.BufferStore) and node.buffer is buffer:
            if node.predicate is not None or not all(
                tir.op.is_constant(i, 0) for i in node.indices
            ):
                return False
    return True


def hoist_scalars(body: Stmt) -> tuple[Stmt, list[Buffer]]:
    """Remove the allocations of single elements, and give their buffers for the root block."""
    hoisted: list[Buffer] = []

    def hoist(node: Node) -> Node | None:
        match node:
            case Allocate(body=DeclBuffer(buffer=buffer, body=inner)) if (
                buffer.data is node.buffer_var
                and tir.op.is_constant(node.condition, 1)
                and all(tir.op.is_constant(extent, 1) for extent in node.extents)
                and tir.op.is_constant(buffer.elem_offset, 0)
                and is_scalar(buffer, inner)
            ):
                hoisted.append(buffer)
                return inner
            case tir.SeqStmt():
                return tir.sequence(node)
        return None

    return rewrite(body, hoist), hoisted


def inline_lets(body: Stmt, enclosing: Enclosing) -> Stmt:
    """Inline index arithmetic, and each float load that stands before a loop and stays the same."""

    def inline(node: Node) -> Node | None:
        if isinstance(node, tir.SeqStmt):
            return tir.sequence(node)
        if not isinstance(node, LetStmt) or measure(node.value).nodes > _LARGEST_INDEX:
            return None
        value = node.value
        is_index = value.dtype.is_integer and not tir.reads_memory(value)
        if is_index or (
            isinstance(value, BufferLoad)
            and value.dtype.is_float
            and any(find(node.body, For))
            and not changes_under(node.body, enclosing, value)
        ):
            return tir.substitute(node.body, {node.var: value})
        return None

    return rewrite(body, inline)

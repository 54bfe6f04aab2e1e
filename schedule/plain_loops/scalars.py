"""Moving the definitions of scalars out of the way of loop distribution."""

from __future__ import annotations

from typing import Any

from ...ir import tir
from ...ir.arith import Analyzer
from ...ir.tir import Allocate, Buffer, BufferLoad, DeclBuffer, For, LetStmt, Stmt
from ...ir.tir.intrinsics import has_call
from ...ir.tir.limits import measure
from ...ir.traversal import find, walk
from ..analysis import Enclosing, changes_under
from .scopes import outside_stages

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


def hoist_scalars(body: Stmt) -> tuple[Stmt, dict[Buffer, int]]:
    """Remove the allocations of single elements. Give their buffers, and the loops around each."""
    hoisted: dict[Buffer, int] = {}

    def visit(node: Any, depth: int) -> Any:
        if outside_stages(node) is not None:
            return node
        depth += isinstance(node, For | tir.While)
        match node := node.map_children(lambda child: visit(child, depth)):
            case Allocate(body=DeclBuffer(buffer=buffer, body=inner)) if (
                buffer.data is node.buffer_var
                and tir.op.is_constant(node.condition, 1)
                and all(tir.op.is_constant(extent, 1) for extent in node.extents)
                and tir.op.is_constant(buffer.elem_offset, 0)
                and is_scalar(buffer, inner)
            ):
                hoisted[buffer] = depth
                return inner
            case tir.SeqStmt():
                return tir.sequence(node)
        return node

    return visit(body, 0), hoisted


def inline_lets(body: Stmt, enclosing: Enclosing) -> Stmt:
    """Inline index arithmetic, and each float load that stands before a loop and stays the same."""
    known = Analyzer()
    known.enter(enclosing[0])

    def is_inlined(let: LetStmt) -> bool:
        value = let.value
        if measure(value).nodes > _LARGEST_INDEX or has_call(value, "checked_index"):
            return False
        if value.dtype.is_integer and not tir.reads_memory(value):
            return known.is_exact(value)  # A `let` wraps, and an index does not.
        return (
            isinstance(value, BufferLoad)
            and value.dtype.is_float
            and any(find(let.body, For))
            and not changes_under(let.body, enclosing, value)
        )

    def visit(node: Any) -> Any:
        if outside_stages(node) is not None:
            return node
        match node:
            case LetStmt(value=tir.Call(intrinsic="checked_index", args=(index, extent, *_))):
                if known.can_prove(tir.And(index >= 0, index < extent)) and known.is_exact(index):
                    node = node.replace(value=tir.op.cast(known.simplify(index), node.var.dtype))
        if isinstance(node, LetStmt) and is_inlined(node):
            return visit(tir.substitute(node.body, {node.var: node.value}))
        with known.scope():
            known.enter(node)
            node = node.map_children(visit)
        return tir.sequence(node) if isinstance(node, tir.SeqStmt) else node

    inlined: Stmt = visit(body)
    return inlined

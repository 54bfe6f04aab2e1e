"""The blocks that a kernel of plain loops has already: those to leave alone, and mere scopes."""

from __future__ import annotations

from typing import TypeGuard

from ...ir import tir
from ...ir.node import Node
from ...ir.tir import Block, BlockRealize, Buffer, For, LetStmt, Stmt
from ...ir.tir.intrinsics import has_call
from ...ir.tir.nests import in_block
from ...ir.traversal import rewrite

__all__ = ["is_scope", "is_stage", "merge_scopes", "outside_stages", "perfect_nest"]


def is_scope(node: Node) -> TypeGuard[BlockRealize]:
    """Tell whether a block only holds statements and their temporaries.

    That of a `te.extern` has no iterators either, but it declares results and allocates nothing.
    """
    if not isinstance(node, BlockRealize) or not tir.op.is_constant(node.predicate, 1):
        return False
    block = node.block
    if block.iter_vars or block.match_buffers or block.annotations or block.init is not None:
        return False
    return bool(block.alloc_buffers) or not block.writes


def perfect_nest(statement: Stmt) -> tuple[list[For], Stmt]:
    loops = []
    while isinstance(statement, For):
        loops.append(statement)
        statement = statement.body
    return loops, statement


def is_stage(statement: Stmt) -> bool:
    """Tell whether a statement is a block that is no scope, in just the loops that it binds."""
    loops, realize = perfect_nest(statement)
    if not isinstance(realize, BlockRealize) or is_scope(realize):
        return False
    return not loops or any(tir.uses_any(e, {loops[0].loop_var}) for e in realize.iter_values)


def outside_stages(node: Node) -> Node | None:
    """As `before`, keep `rewrite` out of expressions, and of the blocks that are no scopes."""
    is_closed = isinstance(node, BlockRealize) and not is_scope(node)
    return node if is_closed or not isinstance(node, Stmt) else None


def merge_scopes(root: Block) -> Block:
    """Join each scope to the one that it stands in, since only stages of one scope are fused.

    ```
    scope(a): f(a)                      x = n * 2
        x = n * 2                 ->    scope(a, b): f(a); g(a, b, x)
        scope(b): g(a, b, x)
    ```
    """

    def merge(node: Node) -> Node | None:
        return _merged(node.block.alloc_buffers, node.block.body) if is_scope(node) else None

    body = rewrite(root.body, merge, before=outside_stages)
    checks = []
    while isinstance(body, tir.AssertStmt):
        checks.append(body)
        body = body.body
    body = _merged(root.alloc_buffers, body)
    for check in reversed(checks):
        body = check.replace(body=body)
    if is_scope(body):
        return root.replace(body=body.block.body, alloc_buffers=body.block.alloc_buffers)
    return root.replace(body=body, alloc_buffers=())


def _merged(own: tuple[Buffer, ...], body: Stmt) -> Stmt:
    buffers, lets, parts, pending = list(own), list[LetStmt](), [], [body]
    while pending:
        part = pending.pop()
        if isinstance(part, tir.SeqStmt):
            pending += reversed(part.seq)
        elif is_scope(part) and not any(map(_is_sized_by_memory, part.block.alloc_buffers)):
            buffers += part.block.alloc_buffers
            pending.append(part.block.body)
        elif isinstance(part, LetStmt) and _is_movable(part.value):
            lets.append(part)
            pending.append(part.body)
        else:
            parts.append(part)
    body = in_block(buffers, tir.sequence(*parts)) if buffers else tir.sequence(*parts)
    for let in reversed(lets):
        body = let.replace(body=body)
    return body


def _is_sized_by_memory(buffer: Buffer) -> bool:
    return any(map(tir.reads_memory, (*buffer.shape, *buffer.strides, buffer.elem_offset)))


def _is_movable(value: tir.PrimExpr) -> bool:
    return not tir.reads_memory(value) and not has_call(value, "checked_index")

"""Kernels that copy an input to their output, and then change some of it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ...ir import tir
from ...ir.base import structural_equal
from ...ir.node import Node
from ...ir.traversal import rewrite
from .reshapes import copied_buffer

__all__ = ["Update", "as_update"]


class Update(NamedTuple):
    place: int
    """The index of the input that is copied."""
    in_place: tir.PrimFunc
    """The kernel with neither the copy nor the output. It changes that input instead."""


def as_update(kernel: tir.PrimFunc, inputs: int) -> Update | None:
    """Recognize, by its accesses, a scatter or the like that has some inputs and one output."""
    buffers = [kernel.buffer_map.get(param) for param in kernel.params]
    if tir.is_scheduled(kernel) or len(buffers) <= inputs or any(buffers[inputs + 1 :]):
        return None
    if (target := buffers[inputs]) is None:
        return None
    statements = list(_in_sequence(kernel.body))
    users = [k for k, each in enumerate(statements) if tir.uses_any(each, {target.data})]
    if len(users) < 2:
        return None
    copy, rest = statements[users[0]], statements[users[0] + 1 :]
    source = copied_buffer(copy, target)
    if source is None or source not in buffers[:inputs] or not _have_one_layout(source, target):
        return None
    if any(tir.uses_any(each, {source.data}) for each in rest):
        return None  # It would read what has been changed.

    def tidied(node: Node) -> Node | None:
        return tir.sequence(*node.seq) if isinstance(node, tir.SeqStmt) else None

    body = rewrite(kernel.body, tidied, before=lambda e: tir.sequence() if e is copy else None)
    params = (*kernel.params[:inputs], *kernel.params[inputs + 1 :])
    in_place = kernel.replace(
        params=params,
        buffer_map={key: each for key, each in kernel.buffer_map.items() if each is not target},
        body=tir.substitute(body, {target: source, target.data: source.data}),
    )
    return Update(buffers.index(source), in_place.without_attr("global_symbol"))


def _in_sequence(statement: tir.Stmt) -> Iterator[tir.Stmt]:
    """Yield the statements that run once each, in order, looking into blocks that only group."""
    for each in tir.statements_of(statement):
        if isinstance(each, tir.BlockRealize) and tir.op.is_constant(each.predicate, 1):
            block = each.block
            if not (block.iter_vars or block.match_buffers) and block.init is None:
                yield from _in_sequence(block.body)
                continue
        yield each


def _have_one_layout(one: tir.Buffer, other: tir.Buffer) -> bool:
    is_dense = all(not e.strides and tir.op.is_constant(e.elem_offset, 0) for e in (one, other))
    return is_dense and one.dtype == other.dtype and structural_equal(one.shape, other.shape)

"""`swap_buffers`: which buffers can swap their pointers, and the loop that serves the others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Hashable
from functools import reduce
from typing import NamedTuple

from ....ir import tir
from ....ir.arith import Analyzer
from ....ir.dtype import INT64, DataType
from ....ir.tir import op
from ....ir.tir.intrinsics import is_call
from ....ir.tir.nests import loop_over
from ....ir.traversal import find, walk

__all__ = ["Side", "element_swap", "movable_allocations", "sides_of"]


class Side(NamedTuple):
    dtype: DataType
    data: tir.Var
    offset: tir.PrimExpr
    size: tir.PrimExpr


def sides_of(swap: tir.Call) -> list[Side]:
    sides = []
    for pointer in swap.args:
        assert isinstance(pointer, tir.Call)
        like, data, offset, count, _ = pointer.args
        assert isinstance(data, tir.Var)
        sides.append(Side(like.dtype, data, offset, count))
    return sides


def element_swap(one: Side, other: Side) -> tir.Stmt:
    place, spare = tir.Var("place", INT64), tir.Var("spare", one.dtype)
    a, b = (
        tir.decl_buffer([each.offset + each.size], each.dtype, data=each.data)[each.offset + place]
        for each in (one, other)
    )
    stores = tir.BufferStore(a.buffer, b, a.indices), tir.BufferStore(b.buffer, spare, b.indices)
    return loop_over(place, one.size, body=tir.LetStmt(spare, a, tir.sequence(*stores)))


def movable_allocations(body: tir.Stmt, on_stack: Container[tir.Var]) -> dict[tir.Var, Hashable]:
    """Give keys to the swapped allocations whose pointers may change. Equal keys may swap.

    Such an allocation is swapped whole, and the kernel keeps no other pointer into it. On the
    stack, each iteration of a loop gets the same memory again, so the key there is that loop.
    """
    sides = [
        side for e in find(body, tir.Call) if is_call(e, "swap_buffers") for side in sides_of(e)
    ]
    if not sides:
        return {}
    keys: dict[tir.Var, Hashable] = {}
    allocations: dict[tir.Var, tir.Allocate] = {}
    pending: list[tuple[tir.Stmt, tir.Stmt]] = [(body, body)]
    while pending:
        statement, loop = pending.pop()
        if isinstance(statement, tir.Allocate):
            allocations[statement.buffer_var] = statement
            keys[statement.buffer_var] = id(loop) if statement.buffer_var in on_stack else "heap"
        loop = statement.body if isinstance(statement, tir.For | tir.While) else loop
        pending += [(each, loop) for each in statement.children() if isinstance(each, tir.Stmt)]
    mentions = Counter([*keys, *(side.data for side in sides)])
    for node in walk(body):
        match node:
            case tir.Var():
                mentions[node] -= 1
            case tir.Call(intrinsic="address_of", args=(tir.BufferLoad() as element,)):
                keys.pop(element.buffer.data, None)
            case tir.Buffer() if node.data in keys:
                if node.dtype is not allocations[node.data].dtype:  # A cast pointer is kept.
                    del keys[node.data]
    for side in sides:
        if side.data in keys and (mentions[side.data] or not _is_all(side, allocations[side.data])):
            del keys[side.data]
    return keys


def _is_all(side: Side, allocation: tir.Allocate) -> bool:
    size = reduce(op.multiply, allocation.extents, tir.const(1, INT64))
    return (
        side.dtype is allocation.dtype
        and op.is_constant(side.offset, 0)
        and op.is_constant(allocation.condition, 1)
        and not tir.reads_memory(size)
        and Analyzer().can_prove_equal(size, side.size)
    )

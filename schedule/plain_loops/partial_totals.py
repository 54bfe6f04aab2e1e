"""Cutting an outer loop into parts with totals of their own, so that threads can share it.

```
for i in range(n):              for part in range(64):
    for j in range(i):              own = -0.0
        energy += f(i, j)   ->      for i in (the part): for j in range(i): own += f(i, j)
                                    totals[part] = own
                                for part in range(64): energy += totals[part]
```
"""

from __future__ import annotations

from collections.abc import Container

from ...ir import tir
from ...ir.base import structural_equal
from ...ir.tir import Block, Buffer, BufferLoad, BufferStore, For, Stmt, op
from ...ir.tir.nests import in_block, loop_over
from ...ir.traversal import find, walk
from ..analysis import reduction_of
from ..primitives.partials import identity_of
from .scalars import is_scalar

__all__ = ["with_partial_totals"]

_PARTS = 64
"""Enough to balance a triangle over several threads. It is fixed, so that the sum's bits are."""
_COMBINERS = {"sum": tir.Add, "min": tir.Min, "max": tir.Max}


def with_partial_totals(loop: For, own: Container[Buffer]) -> Stmt | None:
    """Give the parts, if only scalar totals seem to tie iterations together.

    `own` are the scalars that each iteration has for itself. Independence is proven later.
    """
    if tir.has_effect(loop) or tir.reads_memory(loop.range) or loop.annotations:
        return None
    if loop.loop_var.dtype != "int64" or not op.is_constant(loop.min, 0):
        return None
    local = {buffer for block in find(loop, Block) for buffer in block.alloc_buffers}
    operators: dict[Buffer, str] = {}
    for store in find(loop, BufferStore):
        moves = any(tir.uses_any(index, {loop.loop_var}) for index in store.indices)
        if not (moves or store.buffer in own or store.buffer in local or store.buffer in operators):
            if (operator := _only_operator(store.buffer, loop)) is None:
                return None
            operators[store.buffer] = operator
    return _in_parts(loop, operators) if operators and _keeps_to_rows(loop, local) else None


def _keeps_to_rows(loop: For, local: set[Buffer]) -> bool:
    """Tell whether a loop moves all accesses of each array that it writes in the same way."""

    def row(access: BufferLoad | BufferStore) -> list[tir.PrimExpr | int]:
        return [each if tir.uses_any(each, {loop.loop_var}) else 0 for each in access.indices]

    rows = {e.buffer: row(e) for e in find(loop, BufferStore) if e.buffer not in local}
    accesses = (each for each in walk(loop) if isinstance(each, BufferLoad | BufferStore))
    return all(structural_equal(row(e), rows[e.buffer]) for e in accesses if e.buffer in rows)


def _only_operator(total: Buffer, loop: For) -> str | None:
    """Name the operator by which a loop updates a scalar, if it does nothing else with it."""
    if total.ndim or total.dtype.is_bool or not is_scalar(total, loop):
        return None
    stores = [each for each in find(loop, BufferStore) if each.buffer is total]
    updates = {each and each.operators for each in map(reduction_of, stores)}
    # An update names the total twice. Any other mention, such as a block's region, is one more.
    if sum(each is total for each in find(loop, Buffer)) != 2 * len(stores):
        return None
    return next((name for name in _COMBINERS if updates == {(name,)}), None)


def _in_parts(loop: For, operators: dict[Buffer, str]) -> Stmt:
    part, later = tir.Var("part", "int64"), tir.Var("part", "int64")
    cells = {total: total.with_new_storage(total.name) for total in operators}
    arrays = {e: e.with_new_storage(f"{e.name}_parts", shape=(_PARTS,)) for e in operators}
    starts, ends, joins = [], [], []
    for total, operator in operators.items():
        is_float_sum = operator == "sum" and total.dtype.is_float
        identity = (
            tir.const(-0.0, total.dtype) if is_float_sum else identity_of(operator, total.dtype)
        )
        starts.append(BufferStore(cells[total], identity, ()))
        ends.append(BufferStore(arrays[total], cells[total][()], (part,)))
        joins.append(BufferStore(total, _COMBINERS[operator](total[()], arrays[total][later]), ()))
    length = op.ceildiv(op.maximum(loop.extent, 1), _PARTS)
    body = tir.substitute(loop.body, {loop.loop_var: part * length + loop.loop_var, **cells})
    rest = loop.replace(extent=op.minimum(length, loop.extent - part * length), body=body)
    work = in_block(list(cells.values()), tir.sequence(*starts, rest, *ends))
    steps = loop_over(part, _PARTS, body=work), loop_over(later, _PARTS, body=tir.sequence(*joins))
    return in_block(list(arrays.values()), tir.sequence(*steps))

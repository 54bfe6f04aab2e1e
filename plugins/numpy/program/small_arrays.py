"""Scalar replacement: treating arrays of a few elements, such as a point's coordinates, as scalars.

A loop that works on them then has no loops inside, and can itself be vectorized.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from ....ir import tir
from ....ir.arith import simplify_index
from ....ir.tir import Buffer, BufferLoad, PrimExpr, op
from ....ir.traversal import rewrite
from .builder import index
from .statements import (
    Axes,
    Body,
    Declare,
    For,
    Stage,
    Statement,
    Store,
    Swap,
    While,
    loads_in,
    walk,
)

__all__ = ["accesses", "specialized", "with_small_arrays_as_scalars"]

_MOST_ELEMENTS = 9
"""A 3 x 3 window."""
_MOST_TERMS = 4
"""Of a reduction that becomes a formula even in a large array, as a distance in space does."""


def with_small_arrays_as_scalars(body: Body) -> Body:
    body = _unrolled(body, is_in_loop=False)
    cells: dict[Buffer, dict[tuple[int, ...], Buffer]] = {}
    for each in walk(body):
        if isinstance(each, Declare) and each.buffer.ndim and _is_small(each.buffer.shape):
            places = product(*(range(int(size)) for size in each.buffer.shape))  # type: ignore[call-overload]
            cells[each.buffer] = {at: tir.decl_buffer((), each.buffer.dtype, "e") for at in places}
    for each in walk(body) if cells else ():
        for buffer, indices in accesses(each):
            if buffer in cells and tuple(map(op.constant_of, indices)) not in cells[buffer]:
                del cells[buffer]
    return _with_cells(body, cells) if cells else body


def specialized(value: PrimExpr, indices: dict[Any, PrimExpr]) -> PrimExpr:
    """Put indices in the place of some axes, and simplify the accesses that result."""

    def simplify(node: Any) -> Any:
        if isinstance(node, BufferLoad) and any(each.child_nodes for each in node.indices):
            plain = (e if tir.reads_memory(e) else simplify_index(e) for e in node.indices)
            return node.replace(indices=tuple(plain))
        return None

    result = tir.substitute(value, indices)
    is_renamed = all(isinstance(each, tir.Var) for each in indices.values())
    return result if is_renamed else rewrite(result, simplify, once=True)


def _is_small(extents: Any, most: int = _MOST_ELEMENTS) -> bool:
    sizes = [op.constant_of(each) for each in extents]
    return all(size and size > 0 for size in sizes) and math.prod(filter(None, sizes)) <= most


def _points(axes: Axes) -> Iterator[dict[Any, PrimExpr]]:
    for at in product(*(range(int(extent)) for _, extent in axes)):  # type: ignore[call-overload]
        yield {var: index(place) for (var, _), place in zip(axes, at, strict=True)}


def _unrolled(body: Body, *, is_in_loop: bool) -> Body:
    result: list[Statement] = []
    for each in body:
        if not isinstance(each, Store):
            inside = is_in_loop or isinstance(each, For | While)
            result.append(each.with_bodies(lambda inner: _unrolled(inner, is_in_loop=inside)))  # noqa: B023
            continue
        most = _MOST_ELEMENTS if is_in_loop and not each.axes else _MOST_TERMS
        if (over := each.reduction) and _is_small((extent for _, extent in over.axes), most):
            total = over.initial
            for at in _points(over.axes):
                total = over.combine(total, specialized(each.value, at))
            each = replace(each, value=total, reduction=None)
        if not (is_in_loop and each.axes and _is_small(each.extents)) or each.reduction:
            result.append(each)
            continue
        for at in _points(each.axes):
            indices = tuple(simplify_index(tir.substitute(one, at)) for one in each.indices)
            result.append(Store(each.buffer, indices, specialized(each.value, at), span=each.span))
    return result


def accesses(statement: Statement) -> Iterator[tuple[Buffer, Any]]:
    if isinstance(statement, Stage | Swap):
        yield from ((each, ()) for each in statement.reads if isinstance(each, Buffer))
        return
    if isinstance(statement, Store):
        yield statement.buffer, statement.indices
    for value in statement.expressions:
        yield from ((load.buffer, load.indices) for load in loads_in(value))


def _with_cells(body: Body, cells: dict[Buffer, dict[tuple[int, ...], Buffer]]) -> Body:
    def cell_of(access: BufferLoad) -> BufferLoad:
        return BufferLoad(cells[access.buffer][tuple(map(int, access.indices))], ())  # type: ignore[arg-type]

    result: list[Statement] = []
    for each in body:
        if isinstance(each, Declare) and each.buffer in cells:
            result += map(Declare, cells[each.buffer].values())
            continue
        each = each.with_accesses(cells, cell_of)
        result.append(each.with_bodies(lambda inner: _with_cells(inner, cells)))
    return result

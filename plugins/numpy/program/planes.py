"""Splitting arrays along a short axis, such as that of the coordinates in a list of points.

A statement over such an axis becomes one for each plane. The planes of a temporary are then arrays
of their own, which are inlined or fused, and the long axis is the one that is vectorized.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ....ir import tir
from ....ir.arith import simplify_index
from ....ir.tir import Buffer, BufferLoad, Var, op
from .builder import index
from .small_arrays import accesses, specialized
from .statements import Body, Declare, Stage, Statement, Store, Swap, estimate, symbols_of, walk

__all__ = ["with_planes_apart"]

_MOST_PLANES = 4
_Axis = tuple[Buffer, int]


def _is_short(extent: Any) -> bool:
    return 1 < (op.constant_of(extent) or 0) <= _MOST_PLANES


def with_planes_apart(body: Body) -> Body:
    """Split the temporaries of which some statement takes single planes, and those beside them."""
    statements = list(walk(body))
    fixed = {one for each in statements if isinstance(each, Stage | Swap) for one in each.reads}
    own = (e.buffer for e in statements if isinstance(e, Declare) and e.buffer not in fixed)
    short = {(e, e.ndim - 1) for e in own if e.ndim > 1 and _is_short(e.shape[-1])}
    uses = [(each, list(_uses(each, short))) for each in statements] if short else []
    for each, found in uses:
        axes = dict(each.axes) if isinstance(each, Store) else {}
        short -= {
            axis
            for axis, at in found
            if not isinstance(at, tir.IntImm) and not (at in axes and _is_short(axes[at]))
        }
    split = {axis for _, found in uses for axis, at in found if isinstance(at, tir.IntImm)}
    split |= {axis for each, found in uses if _is_shared_by_planes(each) for axis, _ in found}
    split &= short
    unrolled: dict[Statement, set[Var]] = {}
    size = 0
    while size < len(split):
        size = len(split)
        for each, found in uses:
            if moving := {at for axis, at in found if axis in split and isinstance(at, Var)}:
                unrolled[each] = moving
                split |= {axis for axis, at in found if axis in short and at in moving}
    planes = {
        buffer: [
            tir.decl_buffer(buffer.shape[:-1], buffer.dtype, "t")
            for _ in range(estimate(buffer.shape[-1]))
        ]
        for buffer, _ in split
    }
    return _split(body, planes, unrolled) if planes else body


def _uses(statement: Statement, short: set[_Axis]) -> Iterator[tuple[_Axis, Any]]:
    for buffer, indices in accesses(statement):
        if indices and (axis := (buffer, buffer.ndim - 1)) in short:
            yield axis, indices[-1]


def _is_shared_by_planes(statement: Statement) -> bool:
    """Tell a reduction to a short axis whose planes all read one operand, as forces do."""
    if not (isinstance(statement, Store) and statement.reduction and statement.axes):
        return False
    (last, extent), others = statement.axes[-1], {var for var, _ in statement.all_axes}
    operands = (symbols_of(*indices) & others for _, indices in accesses(statement))
    return _is_short(extent) and any(each == others - {last} for each in operands)


def _split(
    body: Body, planes: dict[Buffer, list[Buffer]], unrolled: dict[Statement, set[Var]]
) -> Body:
    def in_plane(access: BufferLoad) -> BufferLoad:
        *others, last = access.indices
        assert isinstance(last, tir.IntImm)
        return BufferLoad(planes[access.buffer][last.value], tuple(others))

    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, Declare) and statement.buffer in planes:
            result += map(Declare, planes[statement.buffer])
            continue
        copies = [statement]
        for var in (
            v for v, _ in getattr(statement, "axes", ()) if v in unrolled.get(statement, ())
        ):
            copies = [copy for each in copies for copy in _along(each, var)]
        for each in copies:
            each = each.with_accesses(planes, in_plane)
            result.append(each.with_bodies(lambda inner: _split(inner, planes, unrolled)))
    return result


def _along(store: Any, var: Var) -> Iterator[Statement]:
    others = tuple(pair for pair in store.axes if pair[0] is not var)
    for place in range(int(dict(store.axes)[var])):
        at = {var: index(place)}
        indices = tuple(simplify_index(tir.substitute(each, at)) for each in store.indices)
        yield replace(store, indices=indices, value=specialized(store.value, at), axes=others)

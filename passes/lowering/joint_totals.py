"""Spreading a loop that makes several reductions over lanes, for `PromoteAccumulators`.

for k in range(n):          for each strip of `lanes` terms, and under a mask for the rest:
    x = A[k]          ->        x = A[strip]; sums += x; squares += x * x
    s += x                  s += the sums, folded in halves
    q += x * x              q += the squares, folded in halves
"""

from __future__ import annotations

from functools import partial
from typing import Any

from ...ir import tir
from ...ir.base import structural_equal
from ...ir.dtype import INT64
from ...ir.tir import BufferLoad, BufferStore, For, ForKind, PrimExpr, Stmt, Var, op
from ...ir.tir.intrinsics import has_call
from ...ir.tir.nests import guarded, loop_over
from ...ir.traversal import find, rewrite, walk
from ...schedule.analysis import reduction_of
from .lane_totals import IDENTITIES, folded
from .storage import with_allocation

__all__ = ["joint_totals"]

_COMBINERS = {"sum": tir.Add, "product": tir.Mul, "min": tir.Min, "max": tir.Max}


def joint_totals(loop: For, lanes: int) -> Stmt | None:
    """Give a loop of `let`s and reductions a vector of totals for each. It must not be empty."""
    reduction = reduction_of(loop.body)
    if reduction is None or not reduction.operators or not _is_spreadable(loop):
        return None
    if not set(reduction.operators) <= _COMBINERS.keys():
        return None
    stores, width = list(find(loop.body, BufferStore)), [tir.const(lanes, INT64)]
    totals = {
        each.data: tir.decl_buffer(width, each.dtype, f"{each.name}_total", scope="local")
        for each in (store.buffer for store in stores)
    }
    lane, strip = (Var(f"{loop.loop_var.name}_{name}", INT64) for name in ("lane", "strip"))

    def spread(node: Any) -> Any:
        if isinstance(node, BufferLoad | BufferStore) and node.buffer.data in totals:
            return node.replace(buffer=totals[node.buffer.data], indices=(lane,))
        return None

    def lanewise(body: Stmt) -> Stmt:
        return tir.with_fresh_definitions(loop_over(lane, lanes, ForKind.VECTORIZED, body))

    def terms(number: PrimExpr, is_real: PrimExpr) -> Stmt:
        place = {loop.loop_var: loop.min + number * lanes + lane}
        return lanewise(guarded(is_real, tir.substitute(rewrite(loop.body, spread), place)))

    starts, ends = [], []
    every_lane = (tir.Ramp(tir.const(0, INT64), tir.const(1, INT64), lanes),)
    for store, operator in zip(stores, reduction.operators, strict=True):
        own, combine = totals[store.buffer.data], _COMBINERS[operator]
        identity = tir.const(IDENTITIES[combine](own.dtype), own.dtype)
        starts.append(lanewise(BufferStore(own, identity, (lane,))))
        ends.append(folded(own[every_lane], 1, combine, partial(_joined, store, combine)))
    extent = op.cast(loop.extent, INT64)
    strips = loop_over(strip, extent // lanes, body=terms(strip, tir.const(True)))
    body = tir.sequence(*starts, strips, terms(extent // lanes, lane < extent % lanes), *ends)
    for own in totals.values():
        body = with_allocation(own, body)
    return body


def _joined(store: BufferStore, combine: Any, part: PrimExpr) -> Stmt:
    return store.replace(value=combine(BufferLoad(store.buffer, store.indices), part))


def _is_spreadable(loop: For) -> bool:
    """Tell whether each total is one cell, and the loop touches nothing else of its memory."""
    if tir.has_effect(loop) or has_call(loop, "checked_index") or tir.reads_memory(loop.range):
        return False
    inside: set[Any] = set(tir.defined_symbols(loop))
    stores = {store.buffer.data: store for store in find(loop.body, BufferStore)}
    for store in stores.values():
        if store.value.dtype.lanes > 1 or store.value.dtype.is_bool:
            return False
        if any(tir.uses_any(each, inside) or tir.reads_memory(each) for each in store.indices):
            return False
    for node in walk(loop.body):
        if isinstance(node, Var) and node.dtype == "handle":
            return False
        if isinstance(node, BufferLoad) and (total := stores.get(node.buffer.data)) is not None:
            if node.buffer is not total.buffer or not structural_equal(node.indices, total.indices):
                return False
    return True

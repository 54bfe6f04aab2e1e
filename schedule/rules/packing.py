"""Packing the operands of a contraction, and scheduling the copies."""

from __future__ import annotations

from ...ir.arith.index_map import IndexMap
from ...ir.tir import Buffer, BufferLoad, substitute, uses_any, variables_in
from ...ir.traversal import find
from ..handles import LoopRV
from .nest import Axis, Nest, Operand, points
from .rule import Stage
from .tiles import DENSE_STRIDE, arrange, tile

__all__ = ["pack_operand", "put_last", "read_index"]

_LEAST_PARALLEL_COPY = 1 << 16
"""Elements. Copying so many takes several times as long as waking the threads."""


def read_index(stage: Stage, buffer: Buffer) -> int | None:
    reads = [region.buffer for region in stage.sch.get(stage.block).reads]
    return reads.index(buffer) if buffer in reads else None


def put_last(stage: Stage, place: tuple[str, int], operand: Operand, axis: Axis) -> None:
    """Lay a buffer out so that the dimensions which an axis moves along come last."""
    bindings = Nest(stage.sch, stage.block, []).realize.bindings
    moves = [uses_any(substitute(each, bindings), {axis.var}) for each in operand.access.indices]
    order = sorted(range(len(moves)), key=moves.__getitem__)
    layout = IndexMap.from_func(lambda *cell: [cell[each] for each in order], ndim=len(order))
    stage.sch.transform_layout(stage.block, place, layout)


def _load_index(stage: Stage, operand: Operand) -> int:
    """Tell which of the loads from its buffer an operand is, as both factors may be from one."""
    store = stage.sch.get(stage.block).body
    loads = [each for each in find(store, BufferLoad) if each.buffer is operand.buffer]
    own = {*variables_in(operand.access)}
    return next((place for place, e in enumerate(loads) if {*variables_in(e)} == own), 0)


def pack_operand(stage: Stage, operand: Operand, place: LoopRV | None) -> None:
    """Pack inside a loop, or else before everything, with a vectorized copy."""
    sch = stage.sch
    if (index := read_index(stage, operand.buffer)) is None:
        return  # Another operand's copy took it along.
    copy = sch.pack(stage.block, index, place, load_index=_load_index(stage, operand))
    if place is None and Nest(sch, copy, []).inputs[0].is_constant:
        return  # It runs once, at build time, so vectors would cost more than they save.
    loops = sch.get_loops(copy)
    depth = [sch.get_sref(each) for each in loops].index(sch.get_sref(place)) + 1 if place else 0
    nest = Nest(sch, copy, loops[depth:])
    *outer, lanes = (axis for axis in nest.axes if axis.extent != 1 or axis is nest.axes[-1])
    source, order = nest.inputs[0], [axis.loop for axis in outer]
    if source.stride(lanes) > DENSE_STRIDE:  # Lowering transposes the last two loops.
        run = outer[-1:]
        while len(run) < len(outer) and nest.joins(outer[-len(run) - 1], run[0]):
            run = outer[-len(run) - 1 :]
        if len(run) > 1:
            between = nest.axes[nest.axes.index(run[0]) : nest.axes.index(run[-1]) + 1]
            order[-len(run) :] = [sch.fuse(*(axis.loop for axis in between))]
    elif len(outer) > 1 and source.stride(outer[-1]) > source.stride(outer[-2]):
        # Read along a few of the source's rows at once, to write runs of whole cache lines.
        groups, row = tile(stage, outer[-1], stage.machine.l1_ways)
        order[-2:] = groups, outer[-2].loop, row
        arrange(stage, order)
    sch.vectorize(lanes.loop)
    if place is None and order and points(nest.axes) >= _LEAST_PARALLEL_COPY:
        sch.parallel(order[0])

"""Schedule steps and tile arithmetic that several rules share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from ..handles import LoopRV
from .nest import Axis, Nest
from .rule import Stage

__all__ = [
    "DENSE_STRIDE",
    "LEAST_LAUNCHES",
    "MOST_LANES",
    "PAGE",
    "arrange",
    "covering_lanes",
    "even_part",
    "is_balanced",
    "native_lanes",
    "next_power_of_two",
    "plain_nest",
    "round_up",
    "tile",
    "tile_row",
]

PAGE = 4096
"""Bytes. Most hardware prefetchers stop at the end of each, and each takes an entry of the TLB."""
DENSE_STRIDE = 4
"""The longest stride that is loaded as whole vectors and shuffled, instead of gathered."""
_SHORT_ROW = 64
"""Elements in a row that takes about as long to start as to copy."""
_PIECE = 4096
"""Elements in a piece of a long row: enough that starting one costs next to nothing."""
_LEAST_BALANCE = 0.9
"""The share of the time that threads must be busy, for smaller tasks not to be worth their cost."""
LEAST_LAUNCHES = 4
"""A stage that is shorter than so many launches gains less from a second thread than it pays."""
MOST_LANES = 128
"""The longest loop that lowering makes one vector."""
_IDLE_LANES = 1.15
"""A wider strip may cover so much more than the tightest, since it has more work in flight."""


def next_power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def is_balanced(tasks: int, threads: int) -> bool:
    """Tell whether equal tasks keep the threads busy enough."""
    return tasks >= _LEAST_BALANCE * round_up(tasks, threads)


def round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def even_part(extent: int, most: int, unit: int = 1) -> int:
    """Give the size, a multiple of `unit`, of the fewest nearly equal parts of at most `most`."""
    parts = max(-(-extent // max(most // unit * unit, unit)), 1)
    return round_up(max(-(-extent // parts), 1), unit)


def native_lanes(stage: Stage, nest: Nest) -> int:
    """Give the elements in a register. Half-precision numbers are float32 there."""
    itemsize = max(nest.itemsize, 4 if nest.output.buffer.dtype.is_float else 1)
    return stage.machine.vector_bytes // itemsize


def covering_lanes(extent: int, native: int, most_vectors: int) -> int:
    """Give the width of the whole vectors, or else of the one short vector, that suit an axis."""
    if extent < native:
        return next_power_of_two(extent)
    widths = range(min(most_vectors, MOST_LANES // native) * native, 0, -native)
    least = min(round_up(extent, width) for width in widths)
    return next(width for width in widths if round_up(extent, width) <= least * _IDLE_LANES)


def tile(stage: Stage, axis: Axis, *factors: int) -> list[LoopRV]:
    """Split an axis into as many tiles as it takes, then the given inner loops."""
    return stage.sch.split(axis.loop, [None, *factors])


def tile_row(
    stage: Stage, outer: Sequence[Axis], across: Axis, lanes: int, *, whole: bool = False
) -> list[LoopRV]:
    """Split a row into strips of vectors, and first into pieces if threads may run out of rows.

    The strips are to stay a loop of their own, in which lowering can find the row's interior.
    """
    rows = math.prod(axis.size.content() or axis.size.offset for axis in outer)
    is_plenty = sum(not axis.is_static for axis in outer) > 1 or is_balanced(
        rows, stage.machine.threads
    )
    is_short = across.is_static and across.extent < 2 * _PIECE
    if whole or is_plenty or is_short or not outer or stage.shared_loops:
        return tile(stage, across, lanes)
    return tile(stage, across, _PIECE // lanes, lanes)


def arrange(stage: Stage, order: Sequence[LoopRV]) -> None:
    """Put all of a stage's loops in this order, unless they are in it already."""
    depths = [len(sref.loops()) for sref in map(stage.sch.get_sref, order) if sref is not None]
    if depths != sorted(depths):
        stage.sch.reorder(*order)


def plain_nest(
    stage: Stage, *, apart: Iterable[Axis] = (), by_strides: bool = False, by_groups: bool = True
) -> Nest:
    """Give the nest with as few axes as can be, and with no index that divides one.

    Axes of extent 1 are moved outside, and left out. Those in `apart` are not fused. With
    `by_strides`, the reduced axes too are put in the order of memory. Without `by_groups`, an axis
    that an index divides stays whole.
    """
    sch, loops = stage.sch, list(stage.loops)
    nest = Nest(sch, stage.block, loops)
    while by_groups and (found := nest.divided_axis()):
        place = loops.index(found[0].loop)
        loops[place : place + 1] = tile(stage, *found)
        nest = Nest(sch, stage.block, loops)
    units = [axis for axis in nest.axes if axis.size.constant == 1]
    spatial = [axis for axis in nest.spatial if axis not in units]
    reduced = [axis for axis in nest.axes if axis not in (*units, *spatial)]
    if by_strides:
        reduced.sort(key=lambda axis: -sum(each.stride(axis) for each in nest.inputs))
    kept_apart = {axis.var for axis in apart}
    nest.pinned |= kept_apart
    nest.tested -= kept_apart
    # A concatenation of short rows runs better as one long row, with an interior for each part.
    is_short = any(not axis.is_static or axis.extent < _SHORT_ROW for axis in spatial[-1:])
    is_map = not reduced and not stage.shared_loops
    runs: list[list[Axis]] = []
    for axis in (*spatial, *reduced):
        is_row = is_map and is_short and axis is spatial[-1]
        if runs and nest.joins(runs[-1][-1], axis, despite_test=is_row):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    arrange(stage, [axis.loop for axis in (*units, *spatial, *reduced)])
    loops = [sch.fuse(*(axis.loop for axis in run)) if run[1:] else run[0].loop for run in runs]
    stage.tasks = [axis.loop for axis in units]
    if all(len(run) == 1 for run in runs):
        nest.axes = [run[0] for run in runs]
        return nest
    return Nest(sch, stage.block, loops)

"""Reductions that have no operand to share: sums, maxima, windows and matrix-vector products."""

from __future__ import annotations

from ...ir.tir import uses_any
from ..analysis import reduction_of
from ..annotations import REDUCE_LANES
from ..handles import LoopRV
from .nest import Axis, Nest, Operand, points
from .packing import pack_operand
from .rule import NOT_PLAIN, Host, Stage
from .tiles import (
    DENSE_STRIDE,
    PAGE,
    arrange,
    covering_lanes,
    even_part,
    native_lanes,
    plain_nest,
    tile,
)

__all__ = ["along_memory", "schedule_reduction"]

_LARGEST_UNROLLED_WINDOW = 25
_PART_ELEMENTS = 1 << 15
"""Elements in one part of a long reduction. Parts keep threads busy."""
_FEWEST_PARTS = 4
_ROWS_AT_ONCE = 8
_WINDOW_ROWS = 4
"""With two vectors each, enough totals for two units with a latency of four cycles."""


def schedule_reduction(stage: Stage) -> bool:
    """Vectorize along the axis in which the largest operand is contiguous."""
    if not stage.is_plain:
        return stage.decline(NOT_PLAIN)
    nest = plain_nest(stage)
    if not (nest.reduced and nest.inputs):
        return stage.decline("it reduces no operand")
    main = max(
        nest.inputs, key=lambda each: (nest.elements(each), points(filter(each.uses, nest.axes)))
    )
    is_ordered = _is_float_product(nest)
    if not is_ordered and _in_parts(stage, nest, main):
        return True
    native = native_lanes(stage, nest)
    depth = next((axis for axis in reversed(nest.reduced) if main.stride(axis) == 1), None)
    depth = None if is_ordered else depth
    across = min(nest.spatial, key=lambda axis: main.stride(axis) or DENSE_STRIDE + 1, default=None)
    is_dense = across is not None and 0 < main.stride(across) <= DENSE_STRIDE
    is_wider = (
        is_dense and across is not None and depth is not None and across.extent >= depth.extent
    )
    if depth is not None and depth.extent > DENSE_STRIDE and nest.is_single_store and not is_wider:
        streams = [each for each in nest.inputs if each.uses(depth)]
        shares = any(not each.uses(axis) for each in streams for axis in nest.spatial[-1:])
        # Several long rows at once keep more requests to memory in flight.
        is_uncached = nest.elements(main) * main.itemsize > 4 * stage.machine.l2_bytes
        is_streamed = is_uncached and depth.extent * main.itemsize >= 4 * PAGE
        is_streamed = is_streamed and all(axis.is_static for axis in nest.spatial[-1:])
        is_joint = shares or depth.extent < 4 * native or (is_streamed and not stage.shared_loops)
        rows = stage.choose("rows", *((4, 1, 2) if is_joint else (1, 2, 4)))
        if uses_any(nest.realize.predicate, {depth.var}):  # Its rows do not all end together.
            rows = 1
        along_memory(stage, nest, depth, {axis: rows for axis in nest.spatial[-1:]})
    elif across is not None and (
        is_dense or nest.is_single_store or _needs_no_gather(nest, across)
    ):
        _across_outputs(stage, nest, main, across)
    else:
        stage.tasks += [axis.loop for axis in nest.spatial]
        stage.hosts = [Host(axis.loop) for axis in nest.spatial]
    return True


def _needs_no_gather(nest: Nest, across: Axis) -> bool:
    return all(each.stride(across) <= DENSE_STRIDE for each in nest.inputs)


def _is_float_product(nest: Nest) -> bool:
    """A float product keeps its order: a partial product may overflow where the whole does not."""
    reduction = reduction_of(nest.realize.block)
    return (
        nest.output.buffer.dtype.is_float
        and reduction is not None
        and "product" in reduction.operators
    )


def _in_parts(stage: Stage, nest: Nest, main: Operand) -> bool:
    """Split a long reduction with few outputs into partial ones, which are scheduled later."""
    longest = max(nest.reduced, key=lambda axis: axis.extent)
    rows = [axis for axis in nest.spatial if main.stride(axis) > main.stride(longest)]
    columns = points(nest.spatial) // max(points(rows), 1)
    if points(rows) >= _FEWEST_PARTS or columns * nest.itemsize >= PAGE:
        return False
    if main.is_constant and columns * nest.itemsize >= PAGE // 4:  # Packed strips are as good.
        return False
    if stage.shared_loops or not nest.is_single_store or not longest.is_static:
        return False
    rounds = max(_PART_ELEMENTS * longest.extent // max(points(nest.reduced) * columns, 1), 256)
    if longest.extent < _FEWEST_PARTS * rounds:
        return False
    parts, _ = tile(stage, longest, even_part(longest.extent, rounds, 64))
    stage.sch.rfactor(parts, 0)
    stage.is_unfinished = True
    return True


def along_memory(stage: Stage, nest: Nest, depth: Axis, unrolled: dict[Axis, int]) -> None:
    """Give each output a vector of partial totals, and work on a small tile of outputs at once."""
    native, count = native_lanes(stage, nest), 1
    tiles: list[LoopRV] = []
    rows: list[LoopRV] = []
    for axis in (*(each for each in nest.spatial if each not in unrolled), *unrolled):
        factor = even_part(axis.extent, unrolled.get(axis, 1))
        outer, *inner = tile(stage, axis, factor) if factor > 1 else [axis.loop]
        tiles.append(outer)
        rows += inner
        count *= factor
    # Four additions must be in flight, to hide their latency.
    vectors = max(min(4 // count, depth.extent // (2 * native)), 1)
    lanes = min(native << (vectors.bit_length() - 1), 128, 1 << (depth.extent - 1).bit_length())
    others = [axis.loop for axis in nest.reduced if axis is not depth]
    arrange(stage, [*tiles, *others, depth.loop, *rows])
    stage.sch.annotate(depth.loop, REDUCE_LANES, lanes if depth.is_static else max(lanes, native))
    for row in rows:
        stage.sch.unroll(row)
    stage.tasks += tiles
    stage.hosts = [Host(loop) for loop in tiles]
    stage.epilogue_loop = tiles[-1] if tiles and points(nest.spatial) < 4 * native else None


def _across_outputs(stage: Stage, nest: Nest, main: Operand, across: Axis) -> None:
    """Give each lane an output of its own."""
    sch, native, length = stage.sch, native_lanes(stage, nest), points(nest.reduced)
    is_window = nest.elements(main) < points(filter(main.uses, nest.axes)) or length <= 16
    if (sliding := _sliding_axes(nest, main, across)) and is_window:
        _in_window_tiles(stage, nest, across, *sliding)
        return
    vectors = stage.choose("vectors", *((4, 2, 8) if is_window or nest.cost > 8 else (8, 4, 2)))
    lanes = covering_lanes(across.extent, native, vectors)
    outer = [axis.loop for axis in nest.spatial if axis is not across]
    reduced = [axis.loop for axis in nest.reduced]
    tall = nest.reduced[-1]
    is_uncached = (
        across.extent > lanes
        and main.stride(tall) * main.itemsize * tall.extent > stage.machine.l1_bytes
    )
    is_prepacked = main.is_constant and not is_window and is_uncached and not stage.shared_loops
    if not is_window and not is_prepacked and is_uncached and tall.extent >= 4 * _ROWS_AT_ONCE:
        # Walking down a narrow column would touch a new page at each step.
        count = -(-across.extent // lanes)
        most = min(2 * PAGE // (lanes * main.itemsize), -(-count // stage.machine.threads))
        bands, strips, vector = tile(stage, across, even_part(count, most), lanes)
        groups, row = tile(stage, tall, _ROWS_AT_ONCE)
        parts = [*outer, bands]
        arrange(stage, [*parts, *reduced[:-1], groups, strips, row, vector])
        stage.epilogue_loop = bands
    else:
        strips, vector = tile(stage, across, lanes)
        parts = [*outer, strips]
        arrange(stage, [*parts, *reduced, vector])
        if is_prepacked:  # Each strip's weights become one run of memory.
            pack_operand(stage, main.buffer, None)
        _unroll_taps(stage, nest.reduced if is_window else [], _LARGEST_UNROLLED_WINDOW)
        stage.epilogue_loop = strips
    sch.vectorize(vector)
    # The strips of a window stay a loop of their own, in which lowering finds a row's interior.
    stage.tasks += outer if is_window and outer else parts
    # A load that straddles two stores waits until they retire, so a row is not made just in time.
    is_shifted = is_window and len(outer) > 1 and main.stride(tall) == 1
    stage.hosts = [Host(loop) for loop in (outer[:-1] if is_shifted else parts)]


def _sliding_axes(nest: Nest, main: Operand, across: Axis) -> tuple[Axis, Axis] | None:
    """Give the output's axis next to the vectorized one, and the taps that slide along it."""
    for rows in [axis for axis in nest.spatial if axis is not across][-1:]:
        for taps in nest.reduced if nest.is_single_store and rows.extent > 1 else ():
            if 0 < main.stride(taps) <= main.stride(rows) < main.stride(taps) * taps.extent:
                return rows, taps
    return None


def _in_window_tiles(stage: Stage, nest: Nest, across: Axis, rows: Axis, taps: Axis) -> None:
    """Work on several overlapping windows at once, which share loads and hide latencies."""
    lanes = covering_lanes(across.extent, native_lanes(stage, nest), stage.choose("vectors", 2, 1))
    height = even_part(rows.extent, stage.choose("rows", _WINDOW_ROWS, 2, 2 * _WINDOW_ROWS))
    bands, row = tile(stage, rows, height)
    strips, vector = tile(stage, across, lanes)
    outer = [*(axis.loop for axis in nest.spatial if axis not in (rows, across)), bands]
    reduced = [*(axis for axis in nest.reduced if axis is not taps), taps]
    arrange(stage, [*outer, strips, *(axis.loop for axis in reduced), row, vector])
    _unroll_taps(stage, reduced, _LARGEST_UNROLLED_WINDOW // 2)
    stage.sch.unroll(row)
    stage.sch.vectorize(vector)
    stage.tasks += outer
    stage.hosts = [Host(loop) for loop in outer]
    stage.epilogue_loop = strips


def _unroll_taps(stage: Stage, reduced: list[Axis], most: int) -> None:
    copies = 1
    for axis in reversed(reduced):
        copies *= axis.extent
        if not axis.is_static or copies > most:
            break
        stage.sch.unroll(axis.loop)

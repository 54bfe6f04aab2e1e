"""Reductions that have no operand to share: sums, maxima, windows and matrix-vector products."""

from __future__ import annotations

import math
from itertools import pairwise

from ...ir.arith.normalizer import LARGEST_COUNT
from ...ir.arith.polynomial import Variable
from ...ir.tir import PLAIN_LOOPS, Block, BufferStore, op, uses_any
from ...ir.tir.intrinsics import has_call
from ...ir.traversal import find
from ..analysis import reduction_of
from ..annotations import REDUCE_LANES
from ..handles import LoopRV
from .graph import upstream
from .nest import USUAL_SIZE, Axis, Nest, Operand, points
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
    round_up,
    tile,
)

__all__ = ["along_memory", "schedule_reduction"]

_LARGEST_UNROLLED_WINDOW = 25
_PART_ELEMENTS = 1 << 15
"""Elements in one part of a long reduction. Parts keep threads busy."""
_FEWEST_PARTS = 4
_ROWS_AT_ONCE = 8
_BURST_LINES = 4
"""Read from one of several rows before the next. Longer bursts let the other streams stall."""
_WORTH_A_GATHER = 8
"""Scalar instructions. A gather costs about as much for each lane as vectors save on so many."""
_WINDOW_ROWS = 4
"""With two vectors each, enough totals for two units with a latency of four cycles."""


def schedule_reduction(stage: Stage) -> bool:
    """Vectorize along the axis in which the largest operand is contiguous."""
    if not stage.is_plain:
        return stage.decline(NOT_PLAIN)
    is_ordered = _is_float_product(stage.sch.get(stage.block))
    nest = plain_nest(stage, by_strides=not is_ordered)
    if not (nest.reduced and nest.inputs):
        return stage.decline("it reduces no operand")
    main = max(
        nest.inputs, key=lambda each: (nest.elements(each), points(filter(each.uses, nest.axes)))
    )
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
        # Several long rows at once keep more requests to memory in flight, if the CPU needs that.
        is_uncached = nest.elements(main) * main.itemsize > 4 * stage.machine.l2_bytes
        is_streamed = is_uncached and depth.extent * main.itemsize >= 4 * PAGE
        is_streamed = is_streamed and all(axis.is_static for axis in nest.spatial[-1:])
        is_streamed = is_streamed and not stage.machine.follows_streams
        is_joint = shares or depth.extent < 4 * native or (is_streamed and not stage.shared_loops)
        rows = stage.choose("rows", *((4, 1, 2) if is_joint else (1, 2, 4)))
        if uses_any(nest.realize.predicate, {depth.var}):  # Its rows do not all end together.
            rows = 1
        along_memory(stage, nest, depth, {axis: rows for axis in nest.spatial[-1:]})
    elif not is_dense and not is_ordered and (joint := _joint_axis(stage, nest)):
        along_memory(stage, nest, joint, {})
    elif across is not None and (
        is_dense or nest.is_single_store or _needs_no_gather(nest, across)
    ):
        _across_outputs(stage, nest, main, across)
    else:
        stage.tasks += [axis.loop for axis in nest.spatial]
        stage.hosts = [Host(axis.loop) for axis in nest.spatial]
    return True


def _joint_axis(stage: Stage, nest: Nest) -> Axis | None:
    """Give the axis along which a block of several totals, or of much arithmetic, is vectorized."""
    block, axis = stage.sch.get(stage.block), nest.reduced[-1]
    function = stage.sch.state.function(stage.sch.get_sref(stage.block))  # type: ignore[arg-type]
    if nest.is_single_store and (nest.spatial or not function.has_nonzero_attr(PLAIN_LOOPS)):
        return None
    reduction = reduction_of(block)
    if reduction is None or not reduction.operators or has_call(block, "checked_index"):
        return None
    gathered = sum(each.stride(axis) > DENSE_STRIDE for each in nest.inputs)
    is_cheap_to_load = nest.cost - len(nest.inputs) >= gathered * _WORTH_A_GATHER
    return axis if axis.extent > DENSE_STRIDE and is_cheap_to_load else None


def _needs_no_gather(nest: Nest, across: Axis) -> bool:
    return all(each.stride(across) <= DENSE_STRIDE for each in nest.inputs)


def _is_float_product(block: Block) -> bool:
    """A float product keeps its order: a partial product may overflow where the whole does not."""
    reduction = reduction_of(block)
    if reduction is None or "product" not in reduction.operators:
        return False
    return any(store.buffer.dtype.is_float for store in reduction.stores)


def _in_parts(stage: Stage, nest: Nest, main: Operand) -> bool:
    """Split a long reduction with few outputs into partial ones, which are scheduled later."""
    longest = max(nest.reduced, key=lambda axis: axis.extent)
    rows = [axis for axis in nest.spatial if main.stride(axis) > main.stride(longest)]
    columns = points(nest.spatial) // max(points(rows), 1)
    is_wide = columns * nest.itemsize >= stage.machine.l1_bytes // 2
    if points(rows) >= _FEWEST_PARTS or (is_wide and not _is_read_twice(stage, nest, main)):
        return False
    if main.is_constant and columns * nest.itemsize >= PAGE // 4:  # Packed strips are as good.
        return False
    if stage.shared_loops or not nest.is_single_store:
        return False
    rounds = max(_PART_ELEMENTS * longest.extent // max(points(nest.reduced) * columns, 1), 256)
    if longest.is_static:
        if longest.extent <= (_FEWEST_PARTS - 1) * rounds:
            return False
        rounds = even_part(longest.extent, rounds, 64)
    elif stage.machine.threads == 1 or not _is_whole(longest) or longest.extent > LARGEST_COUNT:
        return False
    elif _is_read_twice(stage, nest, main):  # In a longer part, the producer would seem repeated.
        rounds = USUAL_SIZE
    parts, _ = tile(stage, longest, round_up(rounds, 64))
    stage.sch.rfactor(parts, 0)
    stage.is_unfinished = True
    return True


def _is_read_twice(stage: Stage, nest: Nest, main: Operand) -> bool:
    """Tell whether an earlier product reads the same large operand, as in `(A @ x) @ A`."""
    has_vector = any(not all(map(each.uses, nest.spatial)) for each in nest.reduced_inputs)
    if not has_vector or nest.elements(main) * main.itemsize <= stage.machine.resident_bytes:
        return False
    return any(
        each.reduced and any(one.buffer is main.buffer for one in each.inputs)
        for each in upstream(stage.sch, stage.block)
    )


def _is_whole(axis: Axis) -> bool:
    """Tell whether a symbolic axis runs over whole sizes, and not over a part or the parts."""
    return all(isinstance(atom, Variable) for atom in axis.size.atoms())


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
    count *= len(list(find(nest.realize.block.body, BufferStore)))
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
    is_window = _overlaps(nest, main) or length <= 16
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
        lanes = min(lanes, max(_BURST_LINES * stage.machine.line_bytes // nest.itemsize, native))
        width, height = _band_shape(stage, nest, main, across, lanes)
        is_whole_rows = bool(outer) or stage.machine.threads == 1
        if is_twice := is_whole_rows and _is_read_twice(stage, nest, main):
            width, height = -(-across.extent // lanes), _ROWS_AT_ONCE
        bands, strips, vector = tile(stage, across, width, lanes)
        groups, row = tile(stage, tall, height)
        parts = [*outer, bands]
        arrange(stage, [*parts, *reduced[:-1], groups, strips, row, vector])
        stage.epilogue_loop = bands
        # The earlier product brings each group of rows into the cache for this one.
        stage.hosts += [Host(groups)] if is_twice else []
    else:
        strips, vector = tile(stage, across, lanes)
        parts = [*outer, strips]
        arrange(stage, [*parts, *reduced, vector])
        if is_prepacked:  # Each strip's weights become one run of memory.
            pack_operand(stage, main, None)
        _unroll_taps(stage, nest.reduced if is_window else [], _LARGEST_UNROLLED_WINDOW)
        stage.epilogue_loop = strips
    sch.vectorize(vector)
    # The strips of a window stay a loop of their own, in which lowering finds a row's interior.
    stage.tasks += outer if is_window and outer else parts
    # A load that straddles two stores waits until they retire, so a row is not made just in time.
    is_shifted = is_window and len(outer) > 1 and main.stride(tall) == 1
    # Partial totals are made along whole rows, and not down each strip of columns.
    is_total = not _overlaps(nest, main) and any(
        each.reduced and each.output.buffer is main.buffer for each in upstream(sch, stage.block)
    )
    stage.hosts += [Host(e) for e in (outer[:-1] if is_shifted else outer if is_total else parts)]


def _band_shape(
    stage: Stage, nest: Nest, main: Operand, across: Axis, lanes: int
) -> tuple[int, int]:
    """Give the strips in a band of columns, whose totals stay in L1, and the rows added at once."""
    machine, strips, size = stage.machine, -(-across.extent // lanes), across.extent * main.itemsize
    if len(nest.spatial) == 1 or size >= machine.l1_bytes // 2:  # Threads share the columns.
        most = min(2 * PAGE // (lanes * main.itemsize), -(-strips // machine.threads))
        return even_part(strips, most), _ROWS_AT_ONCE
    # A prefetcher follows one stream through memory better than several short ones.
    height = max(PAGE // 2 // size, 1)
    is_dense = across.is_static and main.stride(nest.reduced[-1]) == across.extent
    if height >= _ROWS_AT_ONCE // 2 or size >= PAGE or not is_dense:
        return strips, _ROWS_AT_ONCE
    is_far = op.cast(main.buffer.size, "int64") * main.itemsize > machine.l3_bytes // 2
    if (known := op.constant_of(is_far)) is None:
        known = stage.choose_when("one_stream", is_far)
    return strips, height if known else _ROWS_AT_ONCE


def _overlaps(nest: Nest, operand: Operand) -> bool:
    """Tell whether an element is read for several outputs. An uneven split only seems to."""
    axes = sorted(filter(operand.uses, nest.axes), key=operand.stride)
    is_apart = all(
        operand.stride(inner) * inner.extent <= operand.stride(outer) < math.inf
        for inner, outer in pairwise(axes)
    )
    return not is_apart and nest.elements(operand) < points(axes)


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

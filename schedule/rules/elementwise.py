"""Blocks that compute each cell once: maps, broadcasts, stencils, copies and transposes."""

from __future__ import annotations

from itertools import pairwise

from ...ir.base import structural_equal
from ...ir.tir import Var, op
from .bands import band_rows
from .graph import upstream
from .nest import Axis, Nest, points
from .rule import NOT_PLAIN, Host, Stage
from .tiles import (
    DENSE_STRIDE,
    arrange,
    covering_lanes,
    even_part,
    is_balanced,
    native_lanes,
    plain_nest,
    tile,
    tile_row,
)

__all__ = ["schedule_elementwise"]

_SHORT_ROW = 16
_TRANSPOSED_TILE = 64
_INTERLEAVED_PIECE = 1024
_STENCIL_ROWS = 32
_BAND_BYTES = 4096
_OPEN_PART = 384
"""Rows in a task of bands, if their number is symbolic. Packing is then about 1% of the work."""


def schedule_elementwise(stage: Stage) -> bool:
    """Vectorize along the output's memory, and leave the outer loops to threads and producers."""
    if not stage.is_plain:
        return stage.decline(NOT_PLAIN)
    if (written := Nest(stage.sch, stage.block, stage.loops)).reduced:
        return stage.decline("it is a reduction")
    band = band_rows(stage, written) if len(stage.loops) > 1 else None
    nest = plain_nest(stage, apart=written.axes if band else _shared_axes(stage, written))
    if not nest.axes:
        return True
    *outer, across = nest.axes
    native = native_lanes(stage, nest)
    if band and outer:
        # The rows are those of the last contraction, even if the output has its heads after them.
        mixed = max(nest.inputs, key=nest.elements)
        outer.sort(key=lambda axis: -mixed.stride(axis))
        _in_bands(stage, outer, across, native, band)
        return True
    is_gathered = any(each.stride(across) > DENSE_STRIDE for each in nest.inputs)
    if is_gathered and across.extent <= DENSE_STRIDE and outer and outer[-1].extent >= native:
        # Interleaving a few planes. LLVM turns the unrolled stores into shuffles and whole vectors.
        runs, _ = tile(stage, outer[-1], even_part(outer[-1].extent, _INTERLEAVED_PIECE, native))
        stage.tasks += [*(axis.loop for axis in outer[:-1]), runs]
        if across.is_static:
            stage.sch.unroll(across.loop)
        return True
    if transposed := _transposed_axis(nest, across):
        size = stage.sch.get(across.loop).extent
        if isinstance(size, Var) and transposed is not outer[-1]:
            # If the last axis is a batch of one, the rest is another transpose altogether.
            stage.choose_when("one_column", op.equal(size, 1))
        _transpose(stage, outer, transposed, across, native)
        return True
    vectors = stage.choose("vectors", *((2, 4, 1) if nest.cost > 8 else (4, 2, 1)))
    lanes = covering_lanes(across.extent, native, vectors)
    is_small = bool(stage.shared_loops) and points(nest.axes) * nest.itemsize <= 2 * _BAND_BYTES
    producers = [] if is_small else upstream(stage.sch, stage.block)
    kept = _reduction_results_axes(nest, producers)
    column_bytes = points(a for a in nest.axes if a not in kept) * 4 * stage.machine.vector_bytes
    if across in kept and column_bytes > stage.machine.l2_bytes // 2:
        producers, kept = [], []  # No strip of columns would stay in the cache.
    chunk = stage.machine.l1_bytes // 4 // nest.itemsize
    # A stage that computes one chunk of its consumer's leaves its producers to that chunk.
    is_chunk = bool(stage.shared_loops) and across.extent <= 2 * chunk
    is_grid = bool(outer) and not outer[0].is_static and _reads_neighbouring_planes(nest)
    if across in kept and len(kept) < len(nest.axes):  # The reductions run across rows.
        lanes = covering_lanes(across.extent, native, 4)
        strips, vector = tile(stage, across, lanes)
        parts = [*(axis.loop for axis in outer if axis in kept), strips]
        inner = [axis.loop for axis in outer if axis not in kept]
    elif producers and not kept and len(nest.axes) == 1 and not is_chunk:
        chunks, strips, vector = tile(stage, across, chunk // lanes, lanes)
        parts, inner = [chunks], [strips]
    else:
        whole = bool(producers) or is_grid
        *pieces, strips, vector = tile_row(stage, outer, across, lanes, whole=whole)
        parts = [axis.loop for axis in sorted(outer, key=lambda axis: axis not in kept)]
        inner = [*pieces, strips]
        if producers and not kept and outer:
            rows = stage.choose("rows", *(_STENCIL_ROWS * scale // 2 for scale in (2, 1, 4)))
            parts[-1:] = tile(stage, outer[-1], even_part(outer[-1].extent, rows))
        elif kept and outer and across not in kept and all(axis in kept for axis in outer):
            # Short rows go several at a time, so that one's work hides another's latency.
            rows = min(_BAND_BYTES // (max(across.extent, 1) * nest.itemsize), 16)
            if (rows := even_part(outer[-1].extent, stage.choose("rows", rows, 1, 2 * rows))) > 2:
                parts[-1], row = tile(stage, outer[-1], rows)
                inner = [row, strips]
    arrange(stage, [*parts, *inner, vector])
    stage.sch.vectorize(vector)
    stage.hosts = [] if is_small else [Host(loop) for loop in parts]
    tasks = [*parts, *(inner[:-1] if outer and inner[-1] is strips else inner)]
    stage.tasks += tasks[:1] if is_grid and not producers else tasks
    return True


def _reads_neighbouring_planes(nest: Nest) -> bool:
    """Tell whether a stencil spans the first axis. That is then no batch, and has tasks enough."""
    loads = (each.access for each in nest.inputs if each.buffer.ndim > 1)
    return any(
        first.buffer is second.buffer and not structural_equal(first.indices[0], second.indices[0])
        for first, second in pairwise(loads)
    )


def _shared_axes(stage: Stage, nest: Nest) -> list[Axis]:
    """Give the axes whose tiles other stages are to share, and which so must not be fused."""
    producers = upstream(stage.sch, stage.block)
    kept = _reduction_results_axes(nest, producers)
    if (stage.shared_loops or producers) and not all(axis.is_static for axis in nest.axes[1:]):
        made = {producer.output.buffer for producer in producers}
        reads = [operand for operand in nest.inputs if operand.buffer in made]
        shared = [axis for axis in nest.axes if any(operand.uses(axis) for operand in reads)]
        return shared if kept and not stage.shared_loops else nest.axes
    # A producer computes a tile's bounding box, which for fused axes spans whole rows.
    return [] if nest.axes[-1:] == kept[-1:] and points(kept[-1:]) < _SHORT_ROW else kept


def _in_bands(stage: Stage, outer: list[Axis], across: Axis, native: int, height: int) -> None:
    """Finish a chain of contractions a band of rows at a time, with room for them inside."""
    *batch, rows = outer
    arrange(stage, [axis.loop for axis in (*outer, across)])
    bands, threads = -(-rows.extent // height), stage.machine.threads
    tasks = points(axis for axis in batch if axis.is_static)
    parts = 1 if is_balanced(tasks, threads) else threads
    # Each part packs the shared operands anew.
    bands = max(-(-bands // parts), 1) if rows.is_static else -(-_OPEN_PART // height)
    part, band, _ = tile(stage, rows, bands, height)
    _, vector = tile(stage, across, covering_lanes(across.extent, native, 4))
    stage.sch.vectorize(vector)
    stage.tasks += [*(axis.loop for axis in batch), part]
    stage.hosts = [Host(band, is_roomy=True)]


def _reduction_results_axes(nest: Nest, producers: list[Nest]) -> list[Axis]:
    """Give the axes that index every reduction result that a block reads, as a softmax's rows."""
    if not any(producer.reduced for producer in producers):
        return []
    made = {producer.output.buffer for producer in producers}
    reads = [operand for operand in nest.inputs if operand.buffer in made]
    return [axis for axis in nest.axes if all(operand.uses(axis) for operand in reads)]


def _transposed_axis(nest: Nest, across: Axis) -> Axis | None:
    """Give the axis along which an input is contiguous, if that is not the output's."""
    for operand in nest.inputs:
        if operand.stride(across) > DENSE_STRIDE and nest.elements(operand) * 2 >= points(
            nest.axes
        ):
            for axis in nest.axes:
                if operand.stride(axis) == 1 and min(axis.extent, across.extent) > DENSE_STRIDE:
                    return axis
    return None


def _transpose(
    stage: Stage, outer: list[Axis], transposed: Axis, across: Axis, native: int
) -> None:
    """Work in tiles, whose last two loops lowering turns into row loads and shuffles."""
    side = stage.choose("side", _TRANSPOSED_TILE, _TRANSPOSED_TILE // 2, _TRANSPOSED_TILE * 2)
    bands, row = tile(stage, transposed, even_part(transposed.extent, side, 16))
    strips, vector = tile(
        stage, across, covering_lanes(across.extent, native, max(side // native, 1))
    )
    # A row that fills few lines shares them with its neighbours in the output, which so come next.
    is_short = not across.is_static or across.extent < 2 * native
    place = outer.index(transposed) if is_short else len(outer)
    parts = [axis.loop for axis in outer if axis is not transposed]
    parts = [*parts[:place], bands, *parts[place:], strips]
    arrange(stage, [*parts, row, vector])
    stage.sch.vectorize(vector)
    stage.tasks += parts

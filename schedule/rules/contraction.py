"""Reductions whose operands are each used many times: matmuls, einsums and convolutions.

The loops become, from the outside in:

    tasks (parallel)
        depth blocks                      only if a panel would not fit L2
            pack the wide operand
            rows, row tiles, column tiles
                depth
                    rows (unrolled), lanes (vectorized)
"""

from __future__ import annotations

import math

from ..handles import LoopRV
from .contraction_plan import DotTile, OuterTile, plans
from .graph import upstream
from .nest import Axis, Nest, Operand, points
from .packing import pack_operand, put_last, read_index
from .reduction import along_memory
from .rule import Host, Stage
from .tiles import (
    PAGE,
    arrange,
    even_part,
    is_balanced,
    native_lanes,
    plain_nest,
    round_up,
    tile,
)

__all__ = ["BAND_ROWS", "contractions_before", "is_contraction", "schedule_contraction"]

_MOST_GROUPED_TILES = 8
"""The most column tiles that share one pass over the rows."""
_CACHED_CHUNK_ROWS = 32
_UNCACHED_CHUNK_ROWS = 288
"""Rows in a chunk. Weights that do not fit L2 are read again for each, so it is longer then."""
_STREAMED_DEPTH = 16
"""The depth block for an unpacked operand that is read once, from main memory."""
_DEEPEST_BLOCK = 1024
_LEAST_RUN = 1024
"""Contiguous bytes to read from each row when packing from main memory."""
_LEAST_WIDTH = 256
"""Bytes of columns that share a pass over uncached rows, so that bandwidth is not the limit."""
BAND_ROWS = 48
"""Rows of scores that attention holds at a time."""
_TRANSPOSE_BUFFER_BYTES = 32 << 10
"""For output tiles that wait to be transposed."""


def is_contraction(nest: Nest) -> bool:
    """Tell whether two operands each have an axis of the output that the other does not."""
    # An axis that is divided into groups is, within a group, one that the operand does not have.
    grouped = (nest.divided_axis() or [None])[0]
    axes = [
        {
            a
            for a in nest.spatial
            if a.extent > 1 and each.uses(a) and (a is not grouped or each.step(a))
        }
        for each in nest.reduced_inputs
    ]
    return nest.is_single_store and any(a - b and b - a for a in axes for b in axes)


def contractions_before(stage: Stage) -> int:
    """Count the contractions that lead to a stage, if another reduction does, as in attention."""
    kinds = [is_contraction(each) for each in upstream(stage.sch, stage.block) if each.reduced]
    return 0 if all(kinds) else sum(kinds)


def schedule_contraction(stage: Stage) -> bool:
    if not (stage.is_plain and is_contraction(Nest(stage.sch, stage.block, stage.loops))):
        return False
    nest = plain_nest(stage, by_strides=True)
    if not is_contraction(nest) or not (
        found := plans(nest, stage.machine, native_lanes(stage, nest))
    ):
        return False
    is_banded = not stage.shared_loops and contractions_before(stage) >= 1
    if is_banded:  # The other contraction's tiles must suit the band too.
        found.sort(key=lambda plan: BAND_ROWS % plan.rows > 0 and plan.rows < plan.row.extent)
    plan = stage.choose("tile", *found[:8])
    if isinstance(plan, DotTile):
        _dot_products(stage, nest, plan)
    else:
        _OuterProducts(stage, nest, plan, is_banded).schedule()
    return True


def _dot_products(stage: Stage, nest: Nest, plan: DotTile) -> None:
    if plan.transposed is None:
        # The larger operand is read once if its axis is the outer one.
        factors = {plan.row: plan.rows, plan.column: plan.columns}
        along_memory(
            stage, nest, plan.depth, dict(sorted(factors.items(), key=lambda pair: -pair[0].extent))
        )
    elif (index := read_index(stage, plan.transposed.buffer)) is not None:
        stage.sch.cache_read(stage.block, index, "global", [stage.block])
        put_last(stage, ("read", index), plan.transposed, plan.depth)
        stage.is_unfinished = True


class _OuterProducts:
    def __init__(self, stage: Stage, nest: Nest, plan: OuterTile, is_banded: bool) -> None:
        self.stage, self.sch, self.nest, self.plan = stage, stage.sch, nest, plan
        self.machine = stage.machine
        others = [axis for axis in nest.spatial if axis not in (plan.row, plan.column)]
        self.panel_axes = [axis for axis in others if any(each.uses(axis) for each in plan.wide)]
        """The outer axes along which the wide operand changes, and so is packed anew."""
        self.row_axes = [axis for axis in others if axis not in self.panel_axes]
        self.strips = round_up(plan.column.extent, plan.lanes) // plan.lanes
        self.row_tiles = round_up(plan.row.extent, plan.rows) // plan.rows
        self.step_bytes = plan.lanes * nest.output.itemsize * len(plan.wide)
        self.is_banded = is_banded and not self.row_axes
        self.is_transposed = nest.output.stride(plan.column) > 1 and not stage.shared_loops
        self.is_prepacked = all(each.is_constant for each in plan.wide) and not stage.shared_loops
        self.is_packed = self.is_prepacked or stage.choose("pack", self._wants_packing(), True)

    def _wants_packing(self) -> bool:
        plan, uses = self.plan, self.row_tiles * points(self.row_axes)
        if any(each.stride(plan.column) != 1 for each in plan.wide) or self.nest.cost > 4:
            return True
        fits_l1 = (
            sum(map(self._bytes, plan.wide)) <= self.machine.l1_bytes * points(self.panel_axes) // 2
        )
        return uses > (16 if fits_l1 else 2)

    def _broadcasts_to_pack(self) -> list[Operand]:
        """Give the broadcast operands that must be computed, or whose steps are far apart."""
        nest, found = self.nest, []
        for each in nest.inputs if self.strips > 1 and not self.is_banded else ():
            if each not in self.plan.wide and each.uses(self.plan.row) and not self.row_axes:
                stride = min(each.stride(axis) for axis in nest.reduced) * each.itemsize
                is_strided = (
                    256 <= stride < math.inf and self._bytes(each) > self.machine.l1_bytes * 4
                )
                if is_strided or nest.is_computed(each, self.plan.wide):
                    found.append(each)
        return found

    def _bytes(self, operand: Operand) -> int:
        return self.nest.elements(operand) * operand.itemsize

    def _blocks(self) -> tuple[int, int]:
        """Give how many column tiles share a pass over the rows, and a depth block's extent."""
        nest, room = self.nest, self.machine.l2_bytes * 5 // 8
        depth, first = points(nest.reduced), nest.reduced[0].extent
        if self.is_banded or self.stage.shared_loops:
            return (self.strips if self.is_banded else 1), first
        if not self.is_packed and depth * self.strips * self.step_bytes > room and self.strips > 1:
            # It is read once, from main memory, so read it along its rows.
            group = even_part(
                self.strips, min(PAGE // self.step_bytes, self._most_tiles_per_task())
            )
            return group, max(_STREAMED_DEPTH * first // depth, 1)
        narrow = [each for each in nest.inputs if each not in self.plan.wide]
        streamed = (sum(map(self._bytes, narrow)) + self._bytes(nest.output) // 4) // max(
            points(self.panel_axes), 1
        )
        wanted = (
            1
            if streamed < room
            else min(self.strips, _MOST_GROUPED_TILES, self._most_tiles_per_task())
        )
        if self.is_prepacked:  # Rows go in chunks, so only the weights need to stay.
            wanted = self.strips if self._has_small_weights() else 1
        elif (
            sum(map(self._bytes, self.plan.wide)) > room
            and self.plan.wide[0].stride(self.plan.column) == 1
        ):
            # Memory delivers long pieces of a row much faster than short ones.
            wanted = max(
                wanted, min(self.strips, _LEAST_RUN // self.step_bytes, self._most_tiles_per_task())
            )
        if depth * max(self.step_bytes, min(wanted * self.step_bytes, _LEAST_WIDTH)) > room:
            rounds = (
                min(room // (min(wanted, 3) * self.step_bytes), _DEEPEST_BLOCK) * first // depth
            )
            first, depth = (part := even_part(first, max(rounds, 1))), depth * part // first
        group = even_part(self.strips, max(min(wanted, room // max(depth * self.step_bytes, 1)), 1))
        return self.stage.choose(
            "group", group, 1, min(2, self.strips), min(2 * group, self.strips)
        ), first

    def _most_tiles_per_task(self) -> int:
        """Give the most column tiles that a task may have, if each thread is to get two tasks."""
        tasks = 2 * self.machine.threads if self.machine.threads > 1 else 1
        return max(self.strips * points(self.panel_axes) // tasks, 1)

    def _row_parts(self, tasks: int, rounds: int) -> int:
        """Give into how many parts to cut the rows, each of which packs the same panel again."""
        threads = self.machine.threads
        if self.stage.shared_loops or is_balanced(tasks, threads):
            return 1
        return min(threads, max(rounds // 2, 1))

    def schedule(self) -> None:
        stage, sch, plan, nest = self.stage, self.sch, self.plan, self.nest
        if self.is_transposed:
            self._store_lanes_last()
        group, depth_rounds = self._blocks()
        blocks, strips, lanes = tile(stage, plan.column, group, plan.lanes)
        tasks = [*(axis.loop for axis in self.panel_axes), blocks]
        count = points(self.panel_axes) * round_up(self.strips, group) // group
        if self.is_prepacked and not (self.is_banded or self.is_transposed):
            chunks, rows, row = self._chunk_rows(count)
            tasks[-1:-1] = chunks
        else:
            parts, rows, row = self._split_rows(count)
            tasks += parts
        reduced, depth_blocks = [axis.loop for axis in nest.reduced], []
        if depth_rounds < nest.reduced[0].extent:
            *depth_blocks, reduced[0] = tile(stage, nest.reduced[0], depth_rounds)
        # A band of scores stays in the cache while each panel is applied to all of its rows.
        middle = [rows[0], strips, *rows[1:]] if self.is_banded else [*rows, strips]
        arrange(stage, [*tasks, *depth_blocks, *middle, *reduced, row, lanes])
        if self.is_packed:
            place = stage.task_loop if stage.shared_loops else [*tasks, *depth_blocks][-1]
            for buffer in dict.fromkeys(each.buffer for each in plan.wide):
                pack_operand(stage, buffer, None if self.is_prepacked else place)
        for operand in self._broadcasts_to_pack():
            is_reread = self.strips > group and not stage.shared_loops
            pack_operand(stage, operand.buffer, None if is_reread else rows[-1])
        if self.is_prepacked and nest.reduced[1:] and nest.reduced[-1].size.constant in (2, 3):
            sch.unroll(reduced[-1])  # Such as the colours of an image.
        sch.unroll(row)
        sch.vectorize(lanes)
        stage.tasks += tasks
        stage.hosts = [Host(rows[0], is_roomy=True)] if self.is_banded else []
        if depth_blocks:
            stage.epilogue_loop = tasks[-1]
        else:
            stage.epilogue_loop = self.transpose_loop if self.is_transposed else middle[-1]

    def _split_rows(self, tasks: int) -> tuple[list[LoopRV], list[LoopRV], LoopRV]:
        """Give the loop over the rows' tasks if any, those within a task, and the unrolled one."""
        stage, plan, outer = self.stage, self.plan, self.row_axes
        tile_bytes = plan.rows * self.step_bytes
        factors: dict[Axis, list[int]] = {axis: [] for axis in (*outer, plan.row)}
        rounds = {axis: axis.extent for axis in outer} | {plan.row: self.row_tiles}
        transpose_axis = outer[-1] if outer else plan.row
        if self.is_banded:
            band = stage.choose("band", *(BAND_ROWS * scale // 2 for scale in (2, 1, 4)))
            factors[plan.row] = [max(min(self.row_tiles, band // plan.rows), 1)]
        elif self.is_transposed:
            each = tile_bytes * (self.row_tiles if outer else 1)
            factors[transpose_axis] = [
                even_part(rounds[transpose_axis], max(_TRANSPOSE_BUFFER_BYTES // each, 1))
            ]
        for axis, inner in factors.items():
            rounds[axis] = -(-rounds[axis] // (inner[0] if inner else 1))
        threads = self.machine.threads
        cut = max(
            rounds, key=lambda axis: min(rounds[axis] / round_up(rounds[axis] or 1, threads), 0.9)
        )
        count = self._row_parts(tasks, rounds[cut] * (2 if factors[cut] else 1))
        if count > 1:
            factors[cut].insert(0, -(-rounds[cut] // count))
        factors[plan.row].append(plan.rows)
        parts: list[LoopRV] = []
        loops: list[LoopRV] = []
        for axis, inner in factors.items():
            pieces = tile(stage, axis, *inner) if inner else [axis.loop]
            if axis is cut and count > 1:
                parts.append(pieces.pop(0))
            if axis is transpose_axis:
                self.transpose_loop = pieces[0]
            loops += pieces
        return parts, loops[:-1], loops[-1]

    def _has_small_weights(self) -> bool:
        weights = sum(map(self._bytes, self.plan.wide)) // max(points(self.panel_axes), 1)
        return weights <= self.machine.l2_bytes * 5 // 16

    def _chunk_rows(self, tasks: int) -> tuple[list[LoopRV], list[LoopRV], LoopRV]:
        """Give the loops over chunks of rows, those within a chunk, and the unrolled one.

        A chunk stays in the cache for all of the panels. Its size is a constant, so that the
        work is spread well whatever a symbolic number of rows turns out to be.
        """
        plan, threads, axes = self.plan, self.machine.threads, [*self.row_axes, self.plan.row]
        most = _CACHED_CHUNK_ROWS if self._has_small_weights() else _UNCACHED_CHUNK_ROWS
        most = self.stage.choose("chunk", most, most // 2, most * 2)
        if all(axis.is_static for axis in axes):
            chunks = max(-(-points(axes) // most), 1)
            is_even = is_balanced(chunks * tasks, threads)
            most = -(-points(axes) // (chunks if is_even else round_up(chunks, threads)))
        place = len(axes) - 1
        while place and axes[place].is_static and axes[place].extent < most:
            most, place = -(-most // max(axes[place].extent, 1)), place - 1
        cut, unit = axes[place], plan.rows if axes[place] is plan.row else 1
        most = round_up(max(most, 1), unit)
        rounds = (even_part(cut.extent, most, unit) if cut.is_static else most) // unit
        loops = [axis.loop for axis in axes[:-1]]
        if cut is plan.row:
            loops += tile(self.stage, cut, rounds, plan.rows)
        else:
            loops[place : place + 1] = tile(self.stage, cut, rounds)
            loops += tile(self.stage, plan.row, plan.rows)
        return loops[: place + 1], loops[place + 1 : -1], loops[-1]

    def _store_lanes_last(self) -> None:
        """Have the tiles go to a buffer in their own order, which the epilogue then transposes."""
        stage, sch = self.stage, self.sch
        if stage.epilogue is None:
            stage.epilogue = sch.cache_write(stage.block, 0, "local")
        put_last(stage, ("write", 0), self.nest.output, self.plan.column)

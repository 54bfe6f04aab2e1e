"""Reductions whose operands are each used many times: matmuls, einsums and convolutions.

The loops become, from the outside in:

    pack the wide operand, if it is constant
    tasks (parallel): chunks of rows, groups of panels
        depth blocks                      only if the panels would not fit L2
            pack the wide operand, if it is not constant
            row tiles, panels
                depth
                    rows (unrolled), lanes (vectorized)
"""

from __future__ import annotations

import math

from ..annotations import LONE_ROW_SUMS
from ..handles import LoopRV
from .bands import band_rows
from .contraction_blocks import Blocking, Blocks
from .contraction_plan import (
    SHARING_TASKS,
    DotTile,
    OuterTile,
    copy_cycles,
    is_contraction,
    may_collide,
    plans,
    weight_columns,
)
from .nest import Axis, Nest, Operand, points
from .packing import pack_operand, put_last, read_index
from .reduction import along_memory
from .rule import NOT_PLAIN, Host, Stage
from .tiles import PAGE, arrange, even_part, is_balanced, native_lanes, plain_nest, round_up, tile

__all__ = ["schedule_contraction"]

_STREAMED_DEPTH = 16
"""Rows of an unpacked operand that are read at once: the streams that a prefetcher follows."""
_FEW_TILES = 2
"""Of rows. Packing an operand takes about as long as using it for so many."""
_FEW_ROWS = 12
"""Two of the tiles that so many rows would get if their number were fixed, on 16 registers."""
_PARTS_PER_THREAD = 4
"""Of a split depth. A few let a fast thread make up for a slow one."""
_OPEN_PART = 1024
"""Steps in each part of a symbolic depth. Adding up the parts is then a thousandth of the work."""
_TUNED_CHOICES = 8
"""How many of the model's best tiles, and of its best blocks, a tuner may try."""
_BLOCKS_APART = 3
"""In the model's ranking, between those that a tuner tries. Neighbours differ by very little."""
_PACKING_PASSES = 2
"""Copies that packing a vector is worth: it is loaded and stored, and no arithmetic hides that."""
_CACHED_SHARE = 4
"""An operand within this part of the resident bytes stays in L2 beside panels and outputs."""
_SHORTEST_RUN = PAGE // 4
"""Bytes in a row of an operand. Shorter rows lie close enough together to be read as one stream."""
_UNROLLED_DEPTHS = range(2, 5)
"""Of a last reduced axis, such as an image's colours: too short for a loop."""
_UNSUITED = "it is not one reduction in which two operands each have an output axis of their own"


def schedule_contraction(stage: Stage) -> bool:
    if not stage.is_plain:
        return stage.decline(NOT_PLAIN)
    if not _suits(stage, written := Nest(stage.sch, stage.block, stage.loops)):
        return stage.decline(_UNSUITED)
    band = band_rows(stage, written)
    nest = plain_nest(stage, by_strides=True, by_groups=band is None)
    if not _suits(stage, nest):
        return stage.decline(_UNSUITED)
    native, is_hosted = native_lanes(stage, nest), bool(stage.shared_loops)
    if not (found := plans(nest, stage.machine, native, band, is_hosted)):
        return stage.decline("no axis of its output can be the lanes of a register tile")
    plan = stage.choose("tile", *found[:_TUNED_CHOICES])
    if band is None and _split_depth(stage, nest, plan.cycles):
        return True
    if isinstance(plan, DotTile):
        _dot_products(stage, nest, plan)
    else:
        _OuterProducts(stage, nest, plan, band).schedule()
    return True


def _suits(stage: Stage, nest: Nest) -> bool:
    """Take one row times constant weights too, so that they are packed as for many rows."""
    if is_contraction(nest):
        return True
    is_alone = nest.is_single_store and not stage.shared_loops
    return is_alone and weight_columns(nest, native_lanes(stage, nest)) is not None


def _split_depth(stage: Stage, nest: Nest, cycles: float) -> bool:
    """Give each thread a part of the depth if the output is small, and schedule the parts later.

    Threads that shared such an output would each read most of both operands.
    """
    machine, depth, operands = stage.machine, nest.reduced[0], nest.reduced_inputs
    if machine.threads == 1 or stage.shared_loops or any(each.is_constant for each in operands):
        return False
    batch = points(axis for axis in nest.spatial if all(each.uses(axis) for each in operands))
    is_small = points(nest.spatial) * nest.itemsize <= machine.l1_bytes // 2
    if not (is_small and batch < machine.threads and all(a.is_static for a in nest.spatial)):
        return False
    steps, inner = _OPEN_PART, max(points(nest.reduced[1:]), 1)
    if depth.is_static:
        parts = min(_PARTS_PER_THREAD, depth.extent * inner // (machine.threads * _OPEN_PART))
        parts *= machine.threads
        if not 0 < parts <= depth.extent or cycles < machine.threads * machine.costs.launch:
            return False
        steps = -(-depth.extent // parts)
    elif inner > 1:
        return False
    if batch * -(-depth.extent // steps) < machine.threads and depth.is_static:
        return False
    stage.sch.rfactor(tile(stage, depth, steps)[0], 0)
    stage.is_unfinished = True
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
    def __init__(self, stage: Stage, nest: Nest, plan: OuterTile, band: int | None) -> None:
        self.stage, self.sch, self.nest, self.plan = stage, stage.sch, nest, plan
        self.machine = stage.machine
        self.model = model = Blocking(nest, stage.machine, plan)
        self.band = band if plan.row and len(model.row_axes) == 1 else None
        """The rows that go through the stages before this one together, if they go in bands."""
        self.is_transposed = nest.output.stride(plan.column) > 1 and not stage.shared_loops
        self.is_prepacked = all(each.is_constant for each in plan.wide) and not stage.shared_loops
        self.has_few_rows = False
        """This is the variant for few of a symbolic number of rows."""
        self.is_packed = self.is_prepacked or stage.choose("pack", self._wants_packing(), True)
        self.is_interleaved = self.is_prepacked and self._is_interleaved()

    def _is_interleaved(self) -> bool:
        """Tell whether each row holds several small products, as in a grouped convolution.

        A pass over all rows for each of them would use a part of every line that it fetched.
        """
        row, model, output = self.plan.row, self.model, self.nest.output
        if row is None or not model.panel_axes or self.band or self.is_transposed:
            return False
        is_cached = model.panels_bytes * model.matrices <= self.machine.resident_bytes / 2
        return is_cached and all(output.stride(a) < output.stride(row) for a in model.panel_axes)

    @property
    def _needs_packing(self) -> bool:
        column, nest = self.plan.column, self.nest
        wide = self.plan.wide
        return any(e.stride(column) != 1 or nest.is_computed(e, self._narrow) for e in wide)

    def _wants_packing(self) -> bool:
        """Tell whether copying the wide operand costs less than what its uses would lose."""
        plan, model, machine, costs = self.plan, self.model, self.machine, self.machine.costs
        if self._needs_packing:
            return True
        if all(map(self._is_panel, plan.wide)):
            return False
        # Each vector may straddle two lines, and each step of the panel then takes one line more.
        vectors = max(model.step_bytes / machine.vector_bytes, 1)
        lines, tiles = model.step_bytes / machine.line_bytes, -(-model.rows // plan.rows)
        loss = lines * costs.interference + costs.l1_miss
        if model.panels_bytes > machine.resident_bytes:  # Each tile would fetch its lines anew.
            loss = lines * costs.l2_line
        elif model.matrices < machine.threads:  # Tasks share the rows, and each packs for itself.
            tiles = -(-tiles // SHARING_TASKS)
        if not plan.column.is_static:
            loss += vectors * (costs.masked_load - costs.load)
        is_reused = tiles * loss > _PACKING_PASSES * vectors * copy_cycles(machine)
        return is_reused and not self._choose_few_rows()

    def _choose_few_rows(self) -> bool:
        """Ask for a variant that does not pack, for calls with few of a symbolic number of rows."""
        model, row = self.model, self.plan.row
        is_alone = not (self.stage.shared_loops or self.band or self.nest.reduced[1:])
        if row is None or row.is_static or model.row_axes[1:] or not is_alone:
            return False
        if model.panels_bytes <= self.machine.l1_bytes:  # Copying it takes next to no time.
            return False
        few = round_up(max(_FEW_TILES * self.plan.rows, _FEW_ROWS), self.plan.rows)
        if self.stage.choose_when("few_rows", self.sch.get(row.loop).extent <= few):
            model.rows, self.has_few_rows = few, True
        return model.rows <= few

    def _is_panel(self, operand: Operand) -> bool:
        """Tell whether the kernel itself has made an operand, aligned and as wide as one tile."""
        block = self.sch.get_sref(self.stage.block)
        assert block is not None
        is_own = operand.buffer not in self.sch.state.function(block).buffer_map.values()
        return is_own and operand.stride(self.nest.reduced[-1]) == self.plan.lanes

    @property
    def _narrow(self) -> list[Operand]:
        return [each for each in self.nest.reduced_inputs if each not in self.plan.wide]

    def _broadcasts_to_pack(self) -> list[Operand]:
        """Give the broadcast operands that must be computed, or that take a new line each step."""
        nest, machine, row, found = self.nest, self.machine, self.plan.row, []
        if self.model.strips == 1 or self.band or row is None or self.model.row_axes[1:]:
            return []
        for each in (each for each in nest.inputs if each not in self.plan.wide and each.uses(row)):
            stride = min(each.stride(axis) for axis in nest.reduced) * each.itemsize
            is_strided = machine.line_bytes * self.plan.rows <= stride < math.inf
            is_large = self.model.bytes_of(each) > machine.resident_bytes // _CACHED_SHARE
            if (is_strided and is_large) or nest.is_computed(each, self.plan.wide):
                found.append(each)
        return found

    def _blocks(self) -> Blocks:
        model, threads = self.model, self.machine.threads
        if self.stage.shared_loops:
            return Blocks(model.rows, 1, None)
        if self.is_interleaved:  # A chunk of the output stays in L1 for all of its products.
            rows = self.machine.l1_bytes // (2 * model.matrices * model.strips * model.step_bytes)
            return Blocks(max(rows, self.plan.rows), model.strips, None)
        if self.band:  # The earlier stages of a band are computed once, for all of the panels.
            parts = 1 if is_balanced(model.matrices, threads) else threads
            chunk = round_up(-(-model.rows // parts), self.band)
            return Blocks(chunk, model.strips, None)
        if not self.is_packed and model.panels_bytes > self.machine.resident_bytes:
            # It is read once, from main memory, so read it along its rows.
            most = min(PAGE // model.step_bytes, model.strips * model.matrices // threads)
            rounds = max(self._streams() // max(points(self.nest.reduced[1:]), 1), 1)
            if not self.plan.column.is_static:  # Half a page leaves the usual row two tasks.
                return Blocks(model.rows, max(PAGE // 2 // model.step_bytes, 1), rounds)
            if model.strips > 1 and self.plan.column.extent * self.nest.itemsize > _SHORTEST_RUN:
                return Blocks(model.rows, even_part(model.strips, max(most, 1)), rounds)
        ranked = model.ranked(self.is_prepacked, self.is_packed)
        return self.stage.choose("blocks", *ranked[::_BLOCKS_APART][:_TUNED_CHOICES])

    def _streams(self) -> int:
        """Give the rows of an unpacked operand to read at once. One set of L1 may get them all."""
        depth, ways = self.nest.reduced[-1], self.machine.l1_ways
        steps = [each.step(depth) for each in self.plan.wide]
        if any(each is None or each.constant is None for each in steps):
            return (ways + _STREAMED_DEPTH) // 2  # Either end would cost some strides a fifth.
        is_aliased = any(may_collide(each, depth, self.machine) for each in self.plan.wide)
        return ways if is_aliased else _STREAMED_DEPTH

    def schedule(self) -> None:
        stage, sch, plan, nest = self.stage, self.sch, self.plan, self.nest
        if self.is_transposed:
            self._store_lanes_last()
        blocks, reduced = self._blocks(), [axis.loop for axis in nest.reduced]
        matrices = [axis.loop for axis in self.model.panel_axes]
        strips, lanes = tile(stage, plan.column, plan.lanes)
        if self.is_prepacked:  # Before any blocking, so that the layout does not depend on it.
            arrange(stage, [*matrices, strips, *reduced, lanes])
            self._pack(None)
        groups, strips = sch.split(strips, [None, blocks.group])
        chunks, rows, unrolled = self._split_rows(blocks.chunk)
        tasks, depth_blocks = [*matrices, *chunks, groups], list[LoopRV]()
        if self.is_interleaved:
            tasks, rows = [*chunks, groups], [*matrices, *rows]
        if blocks.depth is not None:
            *depth_blocks, reduced[0] = tile(stage, nest.reduced[0], blocks.depth)
        # A band stays in the cache while each panel is applied to all of its rows.
        middle = [rows[0], strips, *rows[1:]] if self.band else [*rows, strips]
        arrange(stage, [*tasks, *depth_blocks, *middle, *reduced, *unrolled, lanes])
        if self.is_packed and not self.is_prepacked:
            self._pack(stage.task_loop if stage.shared_loops else [*tasks, *depth_blocks][-1])
        for operand in self._broadcasts_to_pack():
            is_reread = self.model.strips > blocks.group and not stage.shared_loops
            pack_operand(stage, operand, None if is_reread else rows[-1])
        if (
            self.is_prepacked
            and nest.reduced[1:]
            and nest.reduced[-1].size.constant in _UNROLLED_DEPTHS
        ):
            unrolled.append(reduced[-1])
        for loop in unrolled:
            sch.unroll(loop)
        sch.vectorize(lanes)
        if sums := self._lone_row_sums():
            sch.annotate(reduced[0], LONE_ROW_SUMS, sums)
        stage.tasks += tasks
        stage.hosts = [Host(rows[0], is_roomy=True)] if self.band else []
        if depth_blocks or self.is_interleaved or (self.is_transposed and not rows):
            stage.epilogue_loop = tasks[-1]
        else:
            stage.epilogue_loop = rows[self.transposed_at] if self.is_transposed else middle[-1]

    def _lone_row_sums(self) -> int | None:
        """Give the sums for a tile of one row, if that is likely, as in a language model's step."""
        model, machine, costs = self.model, self.machine, self.machine.costs
        is_plain = not (self.band or self.stage.shared_loops or self.nest.reduced[1:])
        if not is_plain or any(axis.is_static for axis in model.row_axes):
            return None
        if not self.is_prepacked:  # Its blocks are so shallow that the CPU overlaps their sums.
            return 1 if self.has_few_rows else None
        step = max(
            model.step_bytes / machine.unit_bytes * costs.fma,
            model.step_bytes / machine.line_bytes * costs.l2_line,
        )
        is_waiting = self.nest.output.buffer.dtype.is_float and step < costs.fma_latency
        return 2 if is_waiting and model.panels_bytes > machine.l1_bytes else None

    def _pack(self, place: LoopRV | None) -> None:
        for buffer in dict.fromkeys(each.buffer for each in self.plan.wide):
            first = next(each for each in self.plan.wide if each.buffer is buffer)
            pack_operand(self.stage, first, place)

    def _chunk_shape(self, chunk: int) -> dict[Axis, int | None]:
        """Give the iterations of each row axis in a chunk, or None for all of them."""
        axes, shape = self.model.row_axes, dict[Axis, int | None]()
        if self.stage.shared_loops or (chunk >= self.model.rows and all(a.is_static for a in axes)):
            return dict.fromkeys(axes)
        for axis in reversed(axes):
            if axis.is_static and axis.extent <= chunk:
                shape[axis], chunk = None, -(-chunk // max(axis.extent, 1))
            elif axis.is_static:
                shape[axis], chunk = (
                    even_part(axis.extent, chunk + self.plan.rows - 1)
                    if axis is self.plan.row
                    else even_part(axis.extent, chunk),
                    1,
                )
            else:
                # It may be short, as a small image's width is. The height then fills the chunk.
                is_first = all(each.is_static for each in shape)
                is_cached = (
                    self.is_prepacked and self.model.panels_bytes <= self.machine.resident_bytes
                )
                shape[axis], chunk = chunk, math.isqrt(chunk) if is_first and not is_cached else 1
        return {axis: shape[axis] for axis in axes}

    def _split_rows(self, chunk: int) -> tuple[list[LoopRV], list[LoopRV], list[LoopRV]]:
        """Give the loops over chunks of rows, those within a chunk, and the unrolled one if any."""
        plan, axes = self.plan, self.model.row_axes
        shape = self._chunk_shape(chunk)
        # Each iteration of the first loop in a chunk, or of the last but one, is a band.
        banded = axes[-2:][:1] if self.band or self.is_transposed else []
        chunks: list[LoopRV] = []
        loops: list[LoopRV] = []
        for axis, count in shape.items():
            inner = [plan.rows] if axis is plan.row else []
            if axis in banded:
                inner.insert(0, self._band(axis, count))
            if count == 1 and axis not in banded and axis is not plan.row:
                chunks.append(axis.loop)
                continue
            inner[:0] = [] if count is None else [-(-count // math.prod(inner))]
            pieces = tile(self.stage, axis, *inner) if inner else [axis.loop]
            chunks += [] if count is None else [pieces.pop(0)]
            if axis in banded:
                self.transposed_at = len(loops)
            loops += pieces
        return (chunks, loops[:-1], loops[-1:]) if plan.row else (chunks, loops, [])

    def _band(self, axis: Axis, count: int | None) -> int:
        """Give the iterations of an axis, or the tiles of rows, that are finished together."""
        plan, model = self.plan, self.model
        row_tiles = -(-model.row_axes[-1].extent // plan.rows)
        if self.band:
            return max(min(row_tiles, self.band // plan.rows), 1)
        # The tiles that wait to be transposed stay in L1.
        rounds, size = count or axis.extent, plan.rows * model.step_bytes
        if axis is plan.row:
            return even_part(-(-rounds // plan.rows), max(self.machine.l1_bytes // size, 1))
        return even_part(rounds, max(self.machine.l1_bytes // (size * max(row_tiles, 1)), 1))

    def _store_lanes_last(self) -> None:
        """Have the tiles go to a buffer in their own order, which the epilogue then transposes."""
        stage, sch = self.stage, self.sch
        if stage.epilogue is None:
            stage.epilogue = sch.cache_write(stage.block, 0, "local")
        put_last(stage, ("write", 0), self.nest.output, self.plan.column)

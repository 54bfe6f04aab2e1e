"""Choosing a contraction's cache blocks and tasks, by the cycles that the `Machine` would take.

A task multiplies a chunk of rows by a group of panels, one depth block after another. The panels
of one depth block stay in L2 while the rows pass by.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from .contraction_plan import OuterTile, copy_cycles
from .nest import USUAL_SIZE, Axis, Nest, Operand, points
from .rule import Machine
from .tiles import even_part

__all__ = ["Blocking", "Blocks"]

_DEEPEST_BLOCK = 1024
"""Lowering adds up a longer one in chunks anyway, to limit the rounding error."""
_SHALLOWEST_BLOCK = 64
"""With fewer steps than this, loading and storing a tile rivals computing it."""
_LONGEST_CHUNK = 512
"""For a symbolic number of rows. Fetching a panel is then about 3% of the work on it."""
_UNEVEN_PACE = 0.1
"""By how much of a task one thread is expected to finish after the others."""


class Blocks(NamedTuple):
    chunk: int
    """Rows in a task."""
    group: int
    """Panels in a task."""
    depth: int | None
    """Iterations of the outermost reduced axis in a block, or None for all of them."""


def _halves(whole: int, least: int, unit: int = 1) -> Iterator[int]:
    """Yield the sizes that cut an extent into 1, 2, 3, 4, 6, 8, 12... nearly equal parts."""
    parts = 1
    while parts == 1 or whole >= parts * least:
        yield even_part(whole, -(-whole // parts) + unit - 1, unit)
        parts += max(1 << parts.bit_length() >> 2, 1)


class Blocking:
    """The traffic between caches, and the idle threads, that each choice of blocks leads to."""

    def __init__(self, nest: Nest, machine: Machine, plan: OuterTile) -> None:
        self.nest, self.machine, self.plan = nest, machine, plan
        others = [axis for axis in nest.spatial if axis not in (plan.row, plan.column)]
        self.panel_axes = [axis for axis in others if any(each.uses(axis) for each in plan.wide)]
        """The outer axes along which the wide operand changes, and so is packed anew."""
        self.row_axes = [axis for axis in others if axis not in self.panel_axes]
        self.row_axes += [plan.row] if plan.row else []
        self.rows, self.depth = max(points(self.row_axes), 1), max(points(nest.reduced), 1)
        self.strips = max(-(-plan.column.extent // plan.lanes), 1)
        self.step_bytes = plan.lanes * nest.output.itemsize * len(plan.wide)
        self.matrices = max(points(self.panel_axes), 1)
        narrow = [each for each in nest.reduced_inputs if each not in plan.wide]
        self.row_bytes = sum(map(self.bytes_of, narrow)) / self.matrices / self.rows

    def bytes_of(self, operand: Operand) -> int:
        return self.nest.elements(operand) * operand.itemsize

    def footprint(self, size: float, *axes: Axis) -> float:
        """Give a size that spans some axes. If one is symbolic, it may exceed any cache."""
        return size if all(axis.is_static for axis in axes) else math.inf

    @property
    def panels_bytes(self) -> float:
        """The size of one matrix of the wide operand."""
        size = self.depth * self.strips * self.step_bytes
        return self.footprint(size, self.plan.column, *self.nest.reduced)

    def ranked(self, is_prepacked: bool, is_packed: bool) -> list[Blocks]:
        """List the blocks whose panels fit L2, the quickest first."""
        is_static = all(axis.is_static for axis in self.row_axes)
        chunks = _halves(self.rows if is_static else _LONGEST_CHUNK, self.plan.rows, self.plan.rows)
        # The next panels of constant weights are prefetched, and need room too.
        room = self.machine.resident_bytes // (2 if is_prepacked else 1)
        pairs = [
            (group, depth)
            for group in dict.fromkeys(_halves(self.strips, 1))
            for depth in self._depths(room // (group * self.step_bytes))
            # Constant weights are prefetched as one stream, which a block of several panels breaks.
            if not is_prepacked or depth is None or group == 1
        ]
        found = [Blocks(chunk, *pair) for chunk, pair in product(dict.fromkeys(chunks), pairs)]
        found.sort(key=lambda blocks: self._cycles(blocks, is_prepacked, is_packed))
        return found or [Blocks(self.rows, 1, None)]

    def _depths(self, most: int) -> list[int | None]:
        """Give the deepest block of at most so many steps, if there is one worth having."""
        first, *inner = self.nest.reduced
        if self.depth <= most and (first.is_static or inner):
            return [None]
        rounds = min(most, _DEEPEST_BLOCK) // max(points(inner), 1)
        if inner and most >= points(inner):
            rounds = max(rounds, 1)
        if rounds * points(inner) < _SHALLOWEST_BLOCK:
            return []
        return [even_part(first.extent, rounds) if first.is_static else rounds]

    def _stream(self, size: float, run: float, footprint: float) -> float:
        """Give the cycles beyond those of L2 to move some bytes, in contiguous runs of a length."""
        machine = self.machine
        excess = machine.line_cycles(footprint) - machine.costs.l2_line
        starts = size / run * machine.costs.stream_start if excess else 0
        return size / machine.line_bytes * excess + starts

    def _cycles(self, blocks: Blocks, is_prepacked: bool, is_packed: bool) -> float:
        nest, plan, machine, costs = self.nest, self.plan, self.machine, self.machine.costs
        first = nest.reduced[0]
        groups = -(-self.strips // blocks.group)
        is_static = all(axis.is_static for axis in self.row_axes)
        # Symbolic rows may be many, so their traffic is by the row. The usual number must be
        # enough to keep the threads busy, however many symbolic sizes it is the product of.
        whole_chunks = -(-(self.rows if is_static else USUAL_SIZE) // blocks.chunk)
        chunks = whole_chunks if is_static else self.rows / blocks.chunk
        passes = first.extent / blocks.depth if blocks.depth else 1
        width = blocks.group * self.step_bytes
        block = width * self.depth / passes
        # A chunk of symbolic depth may outgrow L2, but hardly L3.
        chunk = self.footprint(blocks.chunk * self.row_bytes, *nest.reduced)
        chunk = machine.l3_bytes / 2 if math.isinf(chunk) else chunk

        # Each chunk reads all of the panels, and packs them unless they are constant.
        panels = self.depth * self.strips * self.step_bytes
        is_by_rows = not is_prepacked and plan.wide[0].stride(plan.column) == 1 and groups > 1
        total = chunks * self._stream(panels, width if is_by_rows else block, self.panels_bytes)
        if is_packed and not is_prepacked:
            total += chunks * panels / machine.vector_bytes * copy_cycles(machine)
        # Each group but the first reads the chunk again, and each pass reads and writes the output.
        rows = self.rows * self.row_bytes
        total += (groups - 1) * self._stream(rows, math.inf, (chunk + block) / 2)
        output = self.rows * self.strips * self.step_bytes
        whole = self.footprint(output, plan.column, *self.row_axes)
        run = width if groups > 1 else math.inf
        total += self._stream(output, run, whole)
        again = self._stream(output, run, blocks.chunk * width + block)
        again += 2 * output / machine.vector_bytes * copy_cycles(machine)
        again += output / self.step_bytes / plan.rows * costs.loop_exit
        total += max(passes - 1, 0) * again
        # Panels that do not stay in L1 come from L2 again for each tile of rows.
        if block <= machine.l1_bytes / 2:
            total -= self.rows / plan.rows * panels / machine.line_bytes * costs.l1_miss

        tasks = self.matrices * whole_chunks * groups
        total = plan.cycles + self.matrices * (total + chunks * groups * costs.task)
        if is_prepacked:  # Nothing hides the wait for the first block.
            total += self._stream(block, block, self.panels_bytes) * (
                1 if is_static else self.rows / USUAL_SIZE
            )
        rounds = -(-tasks // machine.threads) + _UNEVEN_PACE
        return min(total, total * rounds / tasks + costs.launch)

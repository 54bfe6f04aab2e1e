"""Choosing how many queries and keys go at a time, or the plain way, by counted cycles.

A wide strip of queries makes a better register tile, and leaves more lanes idle at the end. The
plain way has its lanes along the keys. It packs them and the values, and holds whole rows of
scores, which is slow once those outgrow the cache.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import geometric_mean
from typing import NamedTuple

from ....ir.arith import linear_coefficients
from ....ir.machine import Machine
from ....ir.tir import BufferLoad, op
from ....ir.traversal import find
from ....schedule.rules.tiles import PAGE, even_part, round_up
from .matching import Attention

__all__ = ["Plan", "Strip", "plan_for"]

_FLOAT_BYTES = 4
_MOST_VECTORS = 3
"""In a strip. With more, too few rows of a tile fit 16 registers."""
_LONGEST_BLOCK = 512
"""As in any contraction, a longer sum in float32 would lose accuracy."""
_BLOCK_UNIT = 24
"""Tiles of 3, 4, 6, 8 and 12 keys divide it."""
_SOFTMAX = 18
"""The vector instructions that a score takes: its maximum, its exponential and its sum."""
_LEAST_GAIN = 1.05
"""What one more kind of strip must gain, since each takes as long to compile as a small kernel."""
_USUAL_LENGTHS = tuple(round(1.5**power) for power in range(17))
"""What an open number of queries or keys may be: from 1 to several hundred."""


class Strip(NamedTuple):
    lanes: int
    """How many queries it takes. A strip of one has its vectors along the depth instead."""
    least: int
    """Fewer queries than this go in narrower strips."""


class Plan(NamedTuple):
    strips: tuple[Strip, ...]
    """The widest first."""
    keys: int
    """In a block."""


def plan_for(found: Attention, machine: Machine) -> Plan | None:
    """Give the fastest plan, or None if the plain way is as fast."""
    axes = found.row, found.place, found.depth, found.column
    queries, keys, depth, width = sizes = [op.constant_of(found.sizes[axis]) for axis in axes]
    if 0 in sizes or depth is None or width is None:
        return None
    model = _Model(machine, int(depth), int(width), int(keys or _LONGEST_BLOCK // 4))
    counts = _USUAL_LENGTHS if queries is None else [int(queries)]
    vectors = [count * model.lanes for count in range(_MOST_VECTORS, 0, -1)]
    choices = [(wide, *one) for wide in vectors for one in ([], [1])]
    choices += [(wide, model.lanes, *one) for wide in vectors[:-1] for one in ([], [1])]

    def cycles(widths: Sequence[int]) -> float:
        return geometric_mean(model.running(widths, count) for count in counts)

    best = min(choices, key=lambda widths: cycles(widths) * _LEAST_GAIN ** len(widths))
    if queries is not None and model.plain(int(queries)) <= cycles(best):
        return None
    strips = [Strip(lanes, model.least(best[place:])) for place, lanes in enumerate(best)]
    if queries is not None:  # Only the narrowest strip is ever partly filled.
        strips[:-1] = [Strip(lanes, lanes) for lanes in best[:-1]]
    most = _longest_block(found, machine, int((best[0] + width) * _FLOAT_BYTES))
    if keys is None:
        return Plan(tuple(strips), max(most // _BLOCK_UNIT, 1) * _BLOCK_UNIT)
    block = int(keys) if keys <= most else even_part(int(keys), most, _BLOCK_UNIT)
    return Plan(tuple(strips), block)


def _longest_block(found: Attention, machine: Machine, size: int) -> int:
    """Give the keys whose scores and values, of so many bytes each, stay in L2 to be read again."""
    most = min(machine.resident_bytes // 2 // size, _LONGEST_BLOCK)
    for load in find(found.value, BufferLoad):
        # Rows that are a power of two apart, as among many heads, use only some of the sets.
        steps = linear_coefficients(load.buffer.flat_index(load.indices), [found.place])
        if pitch := steps and op.constant_of(steps[0][0]):
            most = min(most, machine.resident_bytes // math.gcd(int(pitch) * _FLOAT_BYTES, PAGE))
    return most


class _Model:
    """The cycles for one head."""

    def __init__(self, machine: Machine, depth: int, width: int, keys: int) -> None:
        self.machine, self.costs, self.keys = machine, machine.costs, keys
        self.depth, self.width, self.lanes = depth, width, machine.vector_bytes // _FLOAT_BYTES
        self.lines = keys * (depth + width) * _FLOAT_BYTES / machine.line_bytes
        """Of the keys and the values."""

    def _multiply_add(self, vectors: int) -> float:
        """Give the cycles of one, in a register tile that is so wide."""
        machine, costs = self.machine, self.costs
        rows = min((machine.vector_registers - 1) // vectors - 1, machine.l1_ways)
        busiest = max(rows * vectors * costs.fma, (rows + vectors) * costs.load, costs.fma_latency)
        others = rows + vectors + costs.loop_step
        return (busiest + others * costs.interference) / (rows * vectors)

    def _transposed(self, rows: int, columns: int) -> float:
        each = self.costs.transpose(self.lanes) + 2 * self.costs.store
        return round_up(rows, self.lanes) * round_up(columns, self.lanes) / self.lanes * each

    def _row(self) -> float:
        """Give the cycles for one query by itself, whose operands come from L2."""
        costs, softmax = self.costs, _SOFTMAX * self.costs.fma / self.lanes
        products = (self.depth + self.width) / self.lanes * costs.fma
        key = products + costs.horizontal_sum(self.lanes) + softmax
        return self.lines * costs.l2_line + self.keys * key

    def _strip(self, lanes: int) -> float:
        if lanes == 1:
            return self._row()
        costs, vectors = self.costs, lanes // self.lanes
        products = (self.depth + self.width) * self._multiply_add(vectors)
        # The maximum and the sum wait on their totals, if there are few.
        key = vectors * (products + _SOFTMAX * costs.fma) + costs.fma_latency
        return self.keys * key + self._transposed(lanes, self.depth + self.width)

    def running(self, widths: Sequence[int], queries: int) -> float:
        lanes, *narrower = widths
        whole, rest = divmod(queries, lanes)
        last = min(self._strip(lanes), self.running(narrower, rest)) if narrower else None
        return whole * self._strip(lanes) + (
            self._strip(lanes) * (rest > 0) if last is None else last
        )

    def least(self, widths: Sequence[int]) -> int:
        """Give the fewest queries for which the first strip is no slower than the others."""
        lanes, *narrower = widths
        counts = range(1, lanes if narrower else 1)
        slower = (e for e in counts if self.running(narrower, e) >= self._strip(lanes))
        return next(slower, lanes if narrower else 1)

    def plain(self, queries: int) -> float:
        machine, costs, lanes = self.machine, self.costs, self.lanes
        scores, columns = -(-self.keys // lanes), -(-self.width // lanes)
        row = (scores * self.depth + self.keys * columns) * self._multiply_add(2)
        row += scores * (_SOFTMAX * costs.fma + costs.store) + 2 * costs.horizontal_sum(lanes)
        # A ragged edge is a tile of one vector, and each pass over it stores under a mask.
        narrow = self._multiply_add(1) - self._multiply_add(2)
        row += bool(self.keys % lanes) * (self.depth * narrow + 3 * costs.masked_store)
        row += bool(self.width % lanes) * (self.keys * narrow + costs.masked_store)
        # The packed copies and the scores are read again for each tile of rows.
        footprint = self.lines * machine.line_bytes + self.keys * _FLOAT_BYTES * _BLOCK_UNIT
        row += self.lines * (machine.line_cycles(footprint) - costs.l2_line) / _BLOCK_UNIT
        packing = self._transposed(self.keys, self.depth) + self.keys * columns * 2 * costs.store
        packing += self.lines * costs.l3_line  # No arithmetic hides the wait for their first read.
        # A few queries go together as dot products instead, and share their loads.
        dots = queries * (self._row() - self.lines * costs.l2_line / 2)
        return min(queries * row + packing, dots)

"""Choosing the register tile and the bands of a planar window, by counted cycles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import geometric_mean
from typing import Any, NamedTuple

from ....ir import tir
from ....ir.arith import Analyzer, simplify_index
from ....ir.machine import Machine
from ....ir.operators.nn.common import Window
from ....ir.tir import PrimExpr, op
from ....schedule.rules.contraction_plan import copy_cycles
from ....schedule.rules.tiles import DENSE_STRIDE, LEAST_LAUNCHES, even_part, is_balanced, round_up
from ..unfolding import IDLE_PIXELS

__all__ = ["Layer", "Plan", "phases", "plan_for", "reach", "relative_time"]

_MOST_CHANNELS = 8
"""In a tile. Each has a stream of weights, and the streams may all map to one set of L1."""
_SHORTEST_LOOP = 8
"""Input channels. A tile's innermost loop over fewer is over before its exit is paid for."""
_LARGEST_STACKED = 81
"""Taps. A column of them is written out for each row of a stack, and their sum is not chunked."""
_BLOCK_BYTES = 512
"""Of a row in a block: long enough for a stream, short enough that many rows fit L1."""
_OPEN_ROWS = 8
"""In a band of an open height. Even a narrow image then fills a tile, and a small one two tasks."""
_SHARED_PRODUCTS = 256
"""Multiply-adds for each gathered vector, beside which gathering it takes a few percent."""
_USUAL_SIDES = {1: (128, 1024), 2: (7, 14, 28, 56, 112), 3: (4, 8, 16, 32)}
"""What an open side may be, by the number of spatial axes."""
_USUAL_BAND = 12
"""The vectors in a band that is not known to be shorter."""
_RAGGED = 0.1
"""What tiles along the channels usually waste, at the ends of chunks and panels."""
_MOST_TIME = 1.5
"""Of vectors along the channels. A kernel that is here must also pack its weights for those."""


class Layer(NamedTuple):
    """The sizes of a convolution or a pool."""

    batch: PrimExpr
    groups: PrimExpr
    inputs: int
    """Channels in a group, as are `outputs`."""
    outputs: int
    sizes: Sequence[PrimExpr]
    """Of the image before its padding."""
    positions: Sequence[PrimExpr]
    windows: Sequence[Window]
    itemsize: int
    is_weighted: bool

    @property
    def taps(self) -> int:
        return int(math.prod(each.taps for each in self.windows))

    @property
    def is_channelwise(self) -> bool:
        """Whether it is a pool or a depthwise convolution."""
        return self.inputs == self.outputs == 1

    @property
    def is_disjoint(self) -> bool:
        """Whether it is a pool whose windows meet neither each other nor any padding."""
        return not self.is_weighted and all(
            not each.before
            and each.span <= each.stride
            and Analyzer().can_prove((count - 1) * each.stride + each.span <= size)
            for each, count, size in zip(self.windows, self.positions, self.sizes, strict=True)
        )

    def merged(self) -> Layer:
        """Give a 1 x 1 convolution one long axis."""
        pairs = zip(self.sizes, self.positions, strict=True)
        if all(each[:2] == (1, 1) and not each.before for each in self.windows):
            if all(Analyzer().can_prove(op.equal(*pair)) for pair in pairs):
                whole: Any = [math.prod(self.positions)]
                return self._replace(sizes=whole, positions=whole, windows=self.windows[:1])
        return self

    @property
    def overlap(self) -> int:
        """The columns of padding that end one row, and can also start the next."""
        window, analyzer = self.windows[-1], Analyzer()
        for count in range(min(window.before // window.stride, reach(window)), 0, -1):
            kept = (self.positions[-1] + reach(window) - count) * window.stride
            if self.windows[1:] and analyzer.can_prove(kept >= self.sizes[-1] + window.before):
                return count
        return 0

    @property
    def pitch(self) -> Any:
        """The elements from one row of a band to the next. With one axis, a row is one element."""
        if not self.windows[1:]:
            return 1
        return simplify_index(self.positions[-1] + reach(self.windows[-1]) - self.overlap)


def phases(window: Window) -> int:
    """Count the remainders modulo the stride that a window's taps may have."""
    return int(min(window.stride, window.span))


def reach(window: Window) -> int:
    """Give how far the last tap lies beyond the first, in steps of the stride."""
    return int((window.span - 1) // window.stride)


class Plan(NamedTuple):
    lanes: int
    channels: int
    """In a register tile, as are `vectors` of pixels."""
    vectors: int
    """If the layer is channelwise, they lie in successive rows and share loads: a stack."""
    pitch: Any
    columns: int | None
    """In a block of a band, if it does not take whole rows."""
    rows: int
    """In a band."""
    parts: int
    """The tasks among which a band's output channels are shared."""
    least_stores: int
    """What a call must compute to be worth threads."""


def plan_for(layer: Layer, machine: Machine) -> Plan | None:
    """Give None where the schedule rules do better."""
    if layer.windows[-1].stride > DENSE_STRIDE or 0 in map(op.constant_of, layer.positions):
        return None
    if layer.is_channelwise:
        return _stacks(layer, machine)
    return _tiles(layer.merged(), machine) if relative_time(layer, machine) < _MOST_TIME else None


def relative_time(layer: Layer, machine: Machine, products: float = 1) -> float:
    """Compare with vectors along the output channels, between two transposes.

    Those may take only a share of the `products`, as Winograd's convolution does.
    """
    if layer.windows[-1].stride > DENSE_STRIDE or 0 in map(op.constant_of, layer.positions):
        return math.inf
    costs, lanes, merged = machine.costs, machine.vector_bytes // layer.itemsize, layer.merged()
    depth, copy = layer.inputs * layer.taps, copy_cycles(machine) + costs.load
    step = _best_tile(merged, machine)[0]
    read = layer.inputs * math.prod(map(phases, layer.windows[-2:]))
    transposed = layer.inputs * math.prod(each.stride for each in layer.windows) + layer.outputs
    read *= math.prod(each.taps for each in layer.windows[:-2]) * phases(layer.windows[-1])
    # The best tile of any shape has about one load for each two multiply-adds.
    across = products * depth * -(-layer.outputs // lanes) * (costs.fma + costs.interference / 2)
    across *= 1 + _RAGGED
    across += transposed / lanes * (2 * copy + costs.transpose(lanes))
    margin = reach(merged.windows[-1]) - merged.overlap

    def ratio(side: int) -> float:
        *others, width = (op.constant_of(each) or side for each in layer.positions)
        height = others[-1] if others else 1
        if not merged.windows[1:]:
            height, width = 1, width * math.prod(others)
        along = -(-(height * (width + margin) - margin) // lanes) * depth * step
        along += height * -(-width // lanes) * (read + layer.outputs) * copy
        # The windows of a grouped convolution are not unfolded, so each row ends in a short tile.
        idle = 0 if op.is_constant(layer.groups, 1) else IDLE_PIXELS
        return float(along / (across * height * (width + idle)))

    return geometric_mean(map(ratio, _USUAL_SIDES[min(len(layer.windows), 3)]))


def _best_tile(layer: Layer, machine: Machine) -> tuple[float, int, int]:
    """Give the cycles for each vector of pixels and step of the depth, the channels and vectors.

    What the tiles leave of a band is computed a vector at a time.
    """
    costs, lanes, found = machine.costs, machine.vector_bytes // layer.itemsize, []
    pixels = op.constant_of(simplify_index(layer.positions[-2:][0] * layer.pitch))
    short = -(-pixels // lanes) if pixels and pixels <= _USUAL_BAND * lanes else None
    # A vector that straddles two lines is two loads.
    straddling = 1 + (layer.taps > 1) * machine.vector_bytes / machine.line_bytes

    def step(channels: int, vectors: int) -> float:
        loads = vectors * straddling + channels
        busiest = max(channels * vectors * costs.fma, loads * costs.load, costs.fma_latency)
        return busiest + loads * costs.interference

    for channels in range(1, min(layer.outputs, _MOST_CHANNELS) + 1):
        for vectors in (2, 3, 4) if channels > 1 else (4, 8):
            needed = channels * vectors + (vectors if channels > 1 else 1) + 2 - machine.has_fma
            if needed > machine.vector_registers:
                continue
            band, rest = (short, short % vectors) if short else (_USUAL_BAND, (vectors - 1) / 2)
            wide = step(channels, vectors)
            if needed == machine.vector_registers and layer.inputs < _SHORTEST_LOOP:
                wide += costs.loop_exit / _SHORTEST_LOOP  # Its taps cannot be unrolled.
            cycles = (band - rest) / vectors * wide + rest * step(channels, 1)
            found.append((-(-layer.outputs // channels) * cycles / band, channels, vectors))
    return min(found)


def _tiles(layer: Layer, machine: Machine) -> Plan:
    lanes, threads = machine.vector_bytes // layer.itemsize, _sharing(layer, machine)
    cycles, channels, vectors = _best_tile(layer, machine)
    planes = layer.inputs * math.prod(each.taps for each in layer.windows[:-2])
    planes *= math.prod(map(phases, layer.windows[-2:]))
    # The totals stay in L1, and the gathered pixels in L2.
    room = min(machine.l1_bytes // 2 // channels, machine.resident_bytes // 2 // planes)
    pixels = round_up(max(room // layer.itemsize, 2 * vectors * lanes), vectors * lanes)
    # Threads that shared the pixels would each read all of the weights.
    weights = layer.inputs * layer.outputs * layer.taps * layer.itemsize
    is_open = op.constant_of(layer.positions[-2:][0]) is None
    # An open image may fill one band only, which each thread can gather if it then works long.
    is_long = is_open and layer.outputs * layer.taps >= _SHARED_PRODUCTS * threads
    parts = threads if is_long or weights > machine.resident_bytes else 1
    parts = min(parts, layer.outputs // channels)
    if not layer.windows[1:]:
        if is_open and threads > parts:
            pixels = min(pixels, round_up(_BLOCK_BYTES * 2 // layer.itemsize, vectors * lanes))
        rows = _even_rows(layer, pixels, lanes, threads // parts)
    elif pitch := op.constant_of(layer.pitch):
        most = max(pixels // pitch, reach(layer.windows[-2]), 2)
        rows = _even_rows(layer, most, 1, threads // parts)
    else:
        rows = _even_rows(layer, _OPEN_ROWS, 1, threads // parts)
    least = _least_stores(machine, lanes * layer.outputs / cycles)
    return Plan(lanes, channels, vectors, layer.pitch, None, rows, parts, least)


def _stacks(layer: Layer, machine: Machine) -> Plan | None:
    if len(layer.windows) != 2 or not 1 < layer.taps <= _LARGEST_STACKED:
        return None
    costs, lanes, columns = machine.costs, machine.vector_bytes // layer.itemsize, None
    height, width = map(op.constant_of, layer.positions)
    # A pool that uses each pixel once or twice is faster without a copy, if its width is fixed.
    is_sparse = layer.taps < 4 * math.prod(each.stride for each in layer.windows)
    if width and (width < layer.windows[-1].taps or (is_sparse and not layer.is_weighted)):
        return None
    totals = round(costs.fma_latency / costs.fma)
    vectors = even_part(height or totals, totals)
    if (pitch := op.constant_of(layer.pitch)) is None:  # A fixed one spares a register a row.
        columns = _BLOCK_BYTES // layer.itemsize
        pitch = columns + reach(layer.windows[-1])
    pitch = round_up(pitch, lanes)
    most = machine.l1_bytes // (2 * pitch * layer.itemsize * math.prod(map(phases, layer.windows)))
    rows = _even_rows(layer, most, vectors, _sharing(layer, machine))
    # Without a copy, each store follows the loads and shuffles of all the taps.
    cycles = layer.taps * (costs.masked_load + costs.shuffle) if layer.is_disjoint else costs.store
    least = _least_stores(machine, lanes / cycles)
    return Plan(lanes, 1, vectors, tir.const(pitch, "int64"), columns, rows, 1, least)


def _sharing(layer: Layer, machine: Machine) -> int:
    """Count the threads that must share one image, group and slice."""
    others = layer.batch, layer.groups, *layer.positions[:-2]
    tasks = math.prod(op.constant_of(each) or 1 for each in others)
    return 1 if is_balanced(tasks, machine.threads) else machine.threads


def _even_rows(layer: Layer, most: int, unit: int, threads: int) -> int:
    """Give a band's rows, a multiple of a unit, so that each thread gets as many bands."""
    units = max(most // unit, 1)
    if height := op.constant_of(layer.positions[-2:][0]):
        return unit * -(-height // (unit * round_up(-(-height // (units * unit)), threads)))
    return (
        min(units * unit, round_up(_OPEN_ROWS, unit))
        if threads > 1 and layer.windows[1:]
        else units * unit
    )


def _least_stores(machine: Machine, stores_per_cycle: float) -> int:
    return math.ceil(LEAST_LAUNCHES * machine.costs.launch * stores_per_cycle)

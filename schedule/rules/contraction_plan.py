"""Choosing the register tile of a contraction, by the cycles that the `Machine` would take."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from ...ir.tir import Var
from ...ir.tir.intrinsics import has_call
from .nest import USUAL_SIZE, Axis, Nest, Operand, estimate, points
from .rule import Machine
from .tiles import LEAST_LAUNCHES, MOST_LANES, even_part, next_power_of_two, round_up

__all__ = [
    "SHARING_TASKS",
    "DotTile",
    "OuterTile",
    "copy_cycles",
    "is_contraction",
    "may_collide",
    "plans",
    "weight_columns",
    "whole_tile_rows",
]

SHARING_TASKS = 2
"""That each pack one matrix for themselves, if there are too few matrices for the threads."""
_MOST_VECTORS = 4
"""In a row of a tile. With more, so few rows fit the registers that L2 cannot feed them."""
_MOST_ROWS = 14
"""More are possible only with one vector, where each row's load is the limit in any case."""
_DOT_TILES = ((4, 4), (3, 4), (2, 4), (3, 3), (2, 2))
"""Rows and columns. The squarest tiles that fit 32 or 16 registers load least for their work."""
_SHUFFLED_STRIDE = 3
"""Up to this, shuffling a narrow operand's rows as they are loaded beats transposing it first."""
_FAR = 8
"""Lines between two steps, from which a hardware prefetcher no longer runs ahead of them."""
_PLAIN_COST = 4
"""The `Nest.cost` of `total + a * b`: two loads and two operations."""


@dataclass(frozen=True)
class OuterTile:
    """Each step multiplies `rows` broadcast scalars by one wide vector, and adds the products."""

    cycles: float
    row: Axis | None
    """None if there is one row, as in the product of a vector and constant weights."""
    rows: int
    column: Axis
    lanes: int
    wide: tuple[Operand, ...]
    """The operands that are loaded as vectors, along `column`. The others are broadcast."""


@dataclass(frozen=True)
class DotTile:
    """Each step takes vectors along the depth, for every pair of a few rows and a few columns."""

    cycles: float
    row: Axis
    rows: int
    column: Axis
    columns: int
    depth: Axis
    transposed: Operand | None
    """A small operand that must first be copied with its reduced axis last."""


class _MultiplyAdd(NamedTuple):
    cycles: float
    is_fused: bool
    """It is one instruction, so the product needs no register."""


def _multiply_add(nest: Nest, machine: Machine) -> _MultiplyAdd:
    if nest.output.buffer.dtype.is_float:
        return _MultiplyAdd(machine.costs.fma, machine.has_fma)
    is_dot = any(has_call(nest.realize.block.body, name) for name in machine.dot_products)
    is_fused = is_dot and machine.has_dot_products
    return _MultiplyAdd(machine.costs.fma if is_fused else machine.costs.integer_product, is_fused)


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


def plans(
    nest: Nest, machine: Machine, native: int, band: int | None = None, is_hosted: bool = False
) -> list[OuterTile | DotTile]:
    """List the ways to tile a contraction, the quickest first. Rows may come a `band` at a time.

    One that `is_hosted` runs within the loops of a consumer.
    """
    fma = _multiply_add(nest, machine)
    model, found = _Model(nest, machine, fma, native, band, is_hosted), list[OuterTile | DotTile]()
    if weights := weight_columns(nest, native):
        lanes = _panel_lanes(machine, fma, native, weights.extent)
        found += model.outer_tiles(weights, [lanes])
    else:
        for column in (axis for axis in nest.spatial if not _may_be_batch(axis, nest, native)):
            if rows := model.row_axes(column):
                found += model.outer_tiles(column, _widths(machine, _length(column), native))
                found += model.dot_tiles(column, rows[-1])
    return sorted(found, key=lambda plan: plan.cycles)


def weight_columns(nest: Nest, native: int) -> Axis | None:
    """Give the axis that constant operands alone have, if it fills most of a vector.

    Such weights are packed along it whatever the other operand's shape, so that all forms of a
    model pack them alike, and share one copy.
    """
    weights = [each for each in nest.reduced_inputs if each.is_constant]
    others = [each for each in nest.reduced_inputs if not each.is_constant]
    own = [
        axis
        for axis in nest.spatial
        if axis.is_static and 2 * axis.extent > native
        if all(each.uses(axis) for each in weights) and not any(e.uses(axis) for e in others)
    ]
    return max(reversed(own), key=lambda axis: axis.extent) if weights and others and own else None


def copy_cycles(machine: Machine) -> float:
    """Give the cycles to copy one vector, from L2."""
    lines = machine.vector_bytes / machine.line_bytes
    return max(machine.costs.store, lines * machine.costs.l2_line)


def may_collide(operand: Operand, axis: Axis, machine: Machine) -> bool:
    """Tell whether steps may be a multiple of half a way of L1, and so map to one or two sets."""
    half_way, step = machine.l1_bytes // machine.l1_ways // 2, operand.step(axis)
    size = 0 if step is None else (step.constant or 0) * operand.itemsize
    return not size % (1 << half_way.bit_length() - 1)


def _widths(machine: Machine, columns: int, native: int) -> list[int]:
    if columns < native:
        return [next_power_of_two(columns)]
    if machine.unit_bytes < machine.vector_bytes and native < columns <= 3 * native // 2:
        return [3 * native // 2]
    return list(range(native, min(_MOST_VECTORS * native, MOST_LANES) + 1, native))


def _registers(lanes: int, native: int) -> int:
    """Count the registers in a row of a tile. One vector and a half is kept as three halves."""
    return 3 if 2 * lanes == 3 * native else -(-lanes // native)


def _most_rows(machine: Machine, vectors: int, is_fused: bool) -> int:
    """Give the rows whose accumulators fit beside a row of the panel and a broadcast scalar."""
    temporaries = 1 if is_fused else 2
    return min((machine.vector_registers - vectors - temporaries) // vectors, _MOST_ROWS)


def whole_tile_rows(machine: Machine) -> int:
    """Give the fewest rows that the tallest tile of every width, but the narrowest, divides."""
    heights = (_most_rows(machine, vectors, True) for vectors in range(2, _MOST_VECTORS + 1))
    return math.lcm(*(min(rows, machine.l1_ways) for rows in heights))


def _step_cycles(
    machine: Machine, fma: _MultiplyAdd, fmas: float, vectors: float, scalars: float, lines: float
) -> float:
    """Give the cycles for one step along the depth, in which the scalars enter so many lines."""
    costs, panel_lines = machine.costs, vectors * machine.vector_bytes / machine.line_bytes
    instructions = fmas + vectors + scalars + panel_lines + costs.loop_step  # A prefetch a line.
    busiest = max(
        fmas * fma.cycles * machine.vector_bytes / machine.unit_bytes,
        (vectors + scalars) * costs.load,
        instructions * costs.issue,
        (panel_lines + lines) * costs.l2_line,
        costs.fma_latency,
    )
    stalls = (instructions - fmas) * costs.interference + (panel_lines + lines) * costs.l1_miss
    return busiest + stalls


@cache
def _panel_lanes(machine: Machine, fma: _MultiplyAdd, native: int, columns: int) -> int:
    """Give the width of packed weights that is quickest in all for 1 to `USUAL_SIZE` rows."""

    def cycles(lanes: int) -> float:
        vectors = -(-lanes // native)
        most = min(_most_rows(machine, vectors, fma.is_fused), machine.l1_ways)
        steps = {
            rows: _step_cycles(machine, fma, rows * vectors, vectors, rows, rows / native * share)
            for rows in range(1, most + 1)
        }
        return -(-columns // lanes) * sum(
            min(-(-count // rows) * step for rows, step in steps.items())
            for count in range(1, USUAL_SIZE + 1)
        )

    share = machine.vector_bytes / machine.line_bytes
    return min(_widths(machine, columns, native), key=cycles)


def _may_be_batch(axis: Axis, nest: Nest, native: int) -> bool:
    """Tell whether a symbolic axis, which may be a batch of 1, has a longer one to use instead."""
    inner = nest.spatial[nest.spatial.index(axis) + 1 :]
    return not axis.is_static and any(
        (2 * (other.extent + 1) >= native or not other.is_static)
        and all(each.uses(axis) == each.uses(other) for each in nest.reduced_inputs)
        for other in inner
    )


def _length(axis: Axis) -> int:
    """Give the extent to tile for. A symbolic one is the usual size, whatever its expression."""
    return axis.extent if axis.is_static else USUAL_SIZE


def _tiles(axis: Axis | None, size: int, band: int | None = None) -> float:
    """Count the tiles that cover an axis, or expect so many if it is symbolic."""
    if axis is None:
        return 1
    if band and (axis.extent > band or not axis.is_static):
        return axis.extent / band * -(-band // size)
    # Lowering halves a last tile that is at most half full, so a quarter of one is wasted.
    return (
        -(-axis.extent // size)
        if axis.is_static
        else axis.extent * (1 / size + (size > 1) / 4 / USUAL_SIZE)
    )


@dataclass(frozen=True)
class _Model:
    nest: Nest
    machine: Machine
    fma: _MultiplyAdd
    native: int
    band: int | None
    is_hosted: bool

    def _operands(self, column: Axis) -> tuple[tuple[Operand, ...], list[Operand]]:
        """Give those that are loaded as vectors along an axis, and those that are broadcast."""
        varying = self.nest.reduced_inputs
        wide = tuple(each for each in varying if each.uses(column))
        return wide, [each for each in varying if each not in wide]

    def row_axes(self, column: Axis) -> list[Axis]:
        """Give the axes along which a vector is reused. The last is the one to unroll."""
        wide, narrow = self._operands(column)
        axes = [
            axis
            for axis in self.nest.spatial
            if wide and not any(e.uses(axis) for e in wide) and any(e.uses(axis) for e in narrow)
        ]
        if axes and not axes[-1].is_static:  # It may be a batch of 1 that was moved inwards.
            densest = min(reversed(axes), key=lambda axis: sum(e.stride(axis) for e in narrow))
            axes.append(axes.pop(axes.index(densest)))
        return axes

    def _move_cycles(self, operand: Operand, column: Axis, along: list[Axis]) -> float:
        """Give the cycles to pack or unpack a vector of an operand, with lanes along `column`."""
        costs, copy, stride = self.machine.costs, copy_cycles(self.machine), operand.stride(column)
        if stride <= 2:
            return copy * stride
        # A transpose wastes the part of its square that the contiguous axis does not fill.
        run = max((axis.extent for axis in along if operand.stride(axis) == 1), default=1)
        transpose = copy + costs.transpose(self.native) * max(self.native / max(run, 1), 1)
        return copy + min(transpose, self.native * costs.gathered_lane)

    def _step(self, column: Axis, row: Axis | None, rows: int, vectors: float) -> float:
        machine, (wide, narrow) = self.machine, self._operands(column)
        lines, scalars = 0.0, rows * len(narrow)
        for each in narrow:
            # A step's scalars share lines with the next step's, or else at best with each other.
            along = min(map(each.stride, self.nest.reduced)) * each.itemsize / machine.line_bytes
            across = each.stride(row) * each.itemsize / machine.line_bytes if row else 1
            lines += min(rows * along, rows, 1 + rows * across)
        if row is not None:  # A row that may be clamped has its own pointer, which may be spilled.
            pointers = 1 + -row.extent % rows if row.is_static else rows
            scalars += max(pointers - machine.address_registers, 0)
        return _step_cycles(machine, self.fma, rows * vectors, vectors * len(wide), scalars, lines)

    def _vectors(self, lanes: int) -> float:
        """Count the vectors that cover some lanes, in halves if half of one takes half the time."""
        parts = self.machine.vector_bytes // self.machine.unit_bytes
        return -(-lanes * parts // self.native) / parts

    def _is_scattered(self, operand: Operand) -> bool:
        """Tell whether an operand is larger than L2 holds, and its steps are far apart."""
        nest, machine = self.nest, self.machine
        stride = min(map(operand.stride, nest.reduced)) * operand.itemsize
        is_large = nest.elements(operand) * operand.itemsize > machine.resident_bytes
        return is_large and _FAR * machine.line_bytes <= stride < math.inf

    def _most_rows(self, column: Axis, row: Axis | None, vectors: int) -> int:
        if row is None:
            return 1
        nest, machine = self.nest, self.machine
        is_fused = self.fma.is_fused and nest.cost <= _PLAIN_COST
        most = min(_most_rows(machine, vectors, is_fused), _length(row))
        is_aliased = any(may_collide(each, row, machine) for each in self._operands(column)[1])
        return min(most, machine.l1_ways) if is_aliased or not row.is_static else most

    def outer_tiles(self, column: Axis, widths: list[int]) -> Iterator[OuterTile]:
        nest, machine, costs = self.nest, self.machine, self.machine.costs
        wide, narrow = self._operands(column)
        row_axes, depth = self.row_axes(column), points(nest.reduced)
        row = row_axes[-1] if row_axes else None
        others = [axis for axis in nest.spatial if axis is not column]
        matrices = points(axis for axis in others if axis is not row)
        packs = points(axis for axis in others if axis not in row_axes)
        packing = sum(self._move_cycles(e, column, nest.reduced) for e in wide if not e.is_constant)
        if all(each.stride(column) == 1 for each in wide):  # With few rows, it is used as it lies.
            tiles = -(-points(row_axes) // machine.l1_ways)
            packing = min(packing, tiles * (costs.interference + costs.l1_miss))
        # A lone strip does not pack the other operand, so each step may start a run far from L2.
        starts = sum(map(self._is_scattered, narrow)) * costs.stream_start
        writing = self._move_cycles(nest.output, column, others)
        if nest.output.stride(column) != 1:  # It goes through a buffer first, or else is scattered.
            scattering = self.native * (costs.gathered_lane + costs.store)
            writing = max(2 * writing, scattering * self.is_hosted)

        def strip(rows: int, vectors: float, waiting: float) -> float:
            tile = depth * max(self._step(column, row, rows, vectors), waiting)
            tile += rows * vectors * writing + costs.loop_exit
            return matrices * _tiles(row, rows, self.band) * tile

        for lanes in widths:
            vectors, strips = self._vectors(lanes), _tiles(column, lanes)
            # Lowering gives the last of several strips only the vectors that it needs.
            is_ragged = column.is_static and strips > 1 and column.extent % lanes
            last = self._vectors(column.extent % lanes) if is_ragged else vectors
            last = 2 if last == 1.5 and vectors == 2 else last  # Three halves might not fit.
            for rows in range(1, self._most_rows(column, row, _registers(lanes, self.native)) + 1):
                whole = strip(rows, vectors, starts if strips == 1 else 0)
                cycles = (strips - 1) * whole + (whole if last == vectors else strip(rows, last, 0))
                # Threads that share a lone panel each pack it for themselves.
                is_shared = strips * packs == 1 and machine.threads > 1 and not self.is_hosted
                is_shared = is_shared and cycles > LEAST_LAUNCHES * costs.launch
                copies = SHARING_TASKS if is_shared else 1
                cycles += copies * strips * packs * depth * vectors * packing
                yield OuterTile(cycles, row, rows, column, lanes, wide)

    def dot_tiles(self, column: Axis, row: Axis) -> Iterator[DotTile]:
        nest, machine, costs = self.nest, self.machine, self.machine.costs
        depth, copying = nest.reduced[-1], 0.0
        strided = (each for each in nest.reduced_inputs if each.stride(depth) > 1)
        transposed, more = next(strided, None), next(strided, None)
        spread = 1.0
        if transposed is not None and not more and transposed.stride(depth) <= _SHUFFLED_STRIDE:
            spread, transposed = transposed.stride(depth), None
        elif transposed is not None:
            is_small = nest.elements(transposed) * nest.itemsize <= machine.resident_bytes
            if more or not (is_small and _is_plain(transposed, nest)):
                return
            copying = nest.elements(transposed) * (costs.gathered_lane + costs.store)
        steps = points(nest.reduced[:-1]) * round_up(depth.extent, self.native) // self.native
        matrices = points(axis for axis in nest.spatial if axis not in (row, column))
        # The larger operand is the outer one, so a small one stays in L1, and a copy is aligned.
        inner = min(column, row, key=lambda axis: axis.extent)
        length = points(nest.reduced) * nest.itemsize
        share = machine.vector_bytes / machine.line_bytes
        is_cached = all(axis.is_static for axis in (inner, *nest.reduced)) and (
            inner.extent * length <= machine.l1_bytes * 3 // 4
        )
        is_aligned = is_cached and transposed is not None and transposed.uses(inner)
        # A tile's horizontal sums are independent, so their shuffles and additions overlap.
        folding = math.log2(self.native) * max(costs.shuffle, costs.fma)
        for rows, columns in _DOT_TILES:
            held, passing = (rows, columns) if inner is row else (columns, rows)
            if rows * columns + even_part(inner.extent, held) + 1 <= machine.vector_registers:
                work = min(rows, row.extent) * min(columns, column.extent)
                fetched: float = rows + columns
                if is_cached:  # The outer operand's rows then stay in L1 for all tiles, if short.
                    is_short = passing * length <= machine.l1_bytes // 2
                    fetched = passing / _tiles(inner, held) if is_short else passing
                # A vector that is not aligned may straddle two lines, and then is two loads.
                straddling = (passing + held * (not is_aligned)) * share
                hits = rows + columns - fetched + straddling
                step = _step_cycles(machine, self.fma, work, fetched, hits, 0)
                step += (spread > 1) * spread * spread * (costs.load + costs.shuffle)
                tile = steps * step + work * folding + costs.loop_exit
                tiles = matrices * _tiles(row, rows) * _tiles(column, columns)
                yield DotTile(tiles * tile + copying, row, rows, column, columns, depth, transposed)


def _is_plain(operand: Operand, nest: Nest) -> bool:
    """Tell whether each index is an iterator, so that permuting the buffer makes any axis dense."""
    is_whole = nest.elements(operand) == estimate(operand.buffer.size)
    return (
        is_whole
        and all(isinstance(index, Var) for index in operand.access.indices)
        and len(nest.reduced) == 1
    )

"""Choosing the register tile of a contraction, by a model of the cycles that it takes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ...ir.tir import Var
from .nest import USUAL_SIZE, Axis, Nest, Operand, estimate, points
from .rule import Machine
from .tiles import PAGE, next_power_of_two, round_up

__all__ = ["DotTile", "OuterTile", "plans"]

# Costs in cycles, on a core with two FMA units and two load units.
_COPY = 2.0
"""Moving one contiguous vector."""
_TRANSPOSE = 8.0
"""Moving one vector through a transpose in registers."""
_GATHER = 24.0
"""Moving one vector element by element."""
_HORIZONTAL_SUM = 6.0
"""Adding up the lanes of one vector."""
_LATENCY = 4.0
"""The latency of an FMA, which no step of the reduction can beat."""

_LONG_AXIS = 7
"""The least extent at which an axis is worth vectorizing instead of a symbolic one."""
_LARGEST_TRANSPOSED = 1 << 16
"""The most elements in an operand that is copied so that its reduced axis is contiguous."""


@dataclass(frozen=True)
class OuterTile:
    """Each step multiplies `rows` broadcast scalars by one wide vector, and adds the products."""

    cycles: float
    row: Axis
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


def plans(nest: Nest, machine: Machine, native: int) -> list[OuterTile | DotTile]:
    """List the ways to tile a nest in which two operands are each reused, the quickest first."""
    found: list[OuterTile | DotTile] = []
    varying = nest.reduced_inputs
    for column in (axis for axis in nest.spatial if not _may_be_batch(axis, nest, varying)):
        wide = tuple(each for each in varying if each.uses(column))
        narrow = [each for each in varying if not each.uses(column)]
        rows = [axis for axis in nest.spatial if not any(each.uses(axis) for each in wide)]
        rows = [axis for axis in rows if any(each.uses(axis) for each in narrow)]
        if wide and rows:
            rows.append(rows.pop(rows.index(_likeliest_long(rows, narrow))))
            found += _outer_tiles(nest, machine, native, column, rows, wide, narrow)
            found += _dot_tiles(nest, machine, native, column, rows[-1], varying)
    return sorted(found, key=lambda plan: plan.cycles)


def _may_be_batch(axis: Axis, nest: Nest, varying: list[Operand]) -> bool:
    """Tell whether a symbolic axis, which may be a batch of 1, has a longer one to use instead."""
    inner = nest.spatial[nest.spatial.index(axis) + 1 :]
    return not axis.is_static and any(
        (other.extent >= _LONG_AXIS or not other.is_static)
        and all(each.uses(axis) == each.uses(other) for each in varying)
        for other in inner
    )


def _likeliest_long(rows: list[Axis], narrow: list[Operand]) -> Axis:
    """Give the axis to unroll: the last, unless that may be a batch of 1 that was moved inwards."""
    if rows[-1].is_static:
        return rows[-1]
    return min(reversed(rows), key=lambda axis: sum(each.stride(axis) for each in narrow))


def _move_cost(operand: Operand, column: Axis, along: list[Axis]) -> float:
    """Give the cycles to pack or unpack one vector of an operand, with its lanes along `column`."""
    if operand.stride(column) <= 2:
        return _COPY * operand.stride(column)
    is_dense = any(operand.stride(axis) == 1 for axis in along)
    return _TRANSPOSE if is_dense and points(along) > 4 else _GATHER


def _outer_tiles(
    nest: Nest,
    machine: Machine,
    native: int,
    column: Axis,
    row_axes: list[Axis],
    wide: tuple[Operand, ...],
    narrow: list[Operand],
) -> Iterator[OuterTile]:
    row, depth = row_axes[-1], points(nest.reduced)
    outputs = points(nest.spatial) / max(row.extent * column.extent, 1)
    packing = sum(_move_cost(each, column, nest.reduced) for each in wide if not each.is_constant)
    writing = _move_cost(nest.output, column, [axis for axis in nest.spatial if axis is not column])
    writing *= 1 if nest.output.stride(column) == 1 else 2  # It goes through a buffer first.
    # Rows a multiple of 2 KiB apart map to one or two L1 sets, which have only 8 ways each.
    steps = (each.step(row) for each in narrow)
    collide = any(
        s is None or s.constant is None or not s.constant * nest.itemsize % (PAGE // 2)
        for s in steps
    )
    is_scattered = any(
        min(map(each.stride, nest.reduced)) > 1 and each.stride(row) > 2 for each in narrow
    )
    # Of several symbolic sizes that were fused, all but one may be 1.
    length = max(row.extent if row.is_static else min(row.extent, USUAL_SIZE), 1)
    short = next_power_of_two(column.extent)
    for vectors in range(1, 5):
        lanes = min(vectors * native, 128) if column.extent >= native else short
        most = min((machine.vector_registers - vectors - 1) // vectors, 8 if collide else 14)
        for rows in range(1, min(most, row.extent) + 1) if vectors == 1 or lanes > native else ():
            work = rows * vectors
            loads = rows * len(narrow) + vectors * len(wide)
            # The bottleneck: FMA units, load units, decoding (3.4 a cycle) or FMA latency.
            step = max(work / 2, loads / 2, (work + loads + 4) / 3.4, _LATENCY)
            # Occasional L1 misses cost more in a small tile, which has less work to hide them.
            step += vectors * 8 / machine.vector_registers + rows * 0.02
            step += rows * 0.2 * is_scattered
            # A row that is clamped in the last tile needs an address register of its own.
            step += 0.3 * max(-row.extent % rows - 5, 0)
            strips = round_up(column.extent, lanes) // lanes
            tiles = outputs * strips * row.extent * round_up(length, rows) / (length * rows)
            panels = outputs * strips / max(points(row_axes[:-1]), 1)
            cycles = (
                tiles * (depth * step + work * writing + 20) + panels * depth * vectors * packing
            )
            yield OuterTile(cycles, row, rows, column, lanes, wide)


def _dot_tiles(
    nest: Nest, machine: Machine, native: int, column: Axis, row: Axis, varying: list[Operand]
) -> Iterator[DotTile]:
    depth = nest.reduced[-1]
    strided = (each for each in varying if each.stride(depth) > 1)
    transposed, more = next(strided, None), next(strided, None)
    if more or (
        transposed
        and (nest.elements(transposed) > _LARGEST_TRANSPOSED or not _is_plain(transposed, nest))
    ):
        return
    steps = points(nest.reduced[:-1]) * round_up(depth.extent, native) // native
    outputs = points(nest.spatial) / max(row.extent * column.extent, 1)
    for rows, columns in ((4, 4), (3, 4), (2, 4), (3, 3), (2, 2)):
        if rows * columns + rows + 1 <= machine.vector_registers:
            work = min(rows, row.extent) * min(columns, column.extent)
            tiles = (
                round_up(row.extent, rows) // rows * (round_up(column.extent, columns) // columns)
            )
            # Unaligned vectors cost two loads each, and come from L2.
            step = max(work / 2, (rows + columns) * 1.5, _LATENCY)
            cycles = outputs * tiles * (steps * step + work * _HORIZONTAL_SUM)
            cycles += 2 * nest.elements(transposed) if transposed else 0
            yield DotTile(cycles, row, rows, column, columns, depth, transposed)


def _is_plain(operand: Operand, nest: Nest) -> bool:
    """Tell whether each index is an iterator, so that permuting the buffer makes any axis dense."""
    is_whole = nest.elements(operand) == estimate(operand.buffer.size)
    return (
        is_whole
        and all(isinstance(index, Var) for index in operand.access.indices)
        and len(nest.reduced) == 1
    )

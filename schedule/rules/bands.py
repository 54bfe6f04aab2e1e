"""Whether a chain of contractions goes a band of rows at a time, and how many, by counted cycles.

Between two contractions, a band's values stay in the cache, as attention's scores do. In return
each band reads again the operands that all rows share, such as the keys and the values.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from ...ir.tir import Buffer
from .contraction_plan import is_contraction, whole_tile_rows
from .graph import upstream
from .nest import Nest, Operand, points
from .rule import Stage

__all__ = ["band_rows"]

_SIZES = (1, 2, 4)
"""Of a band, in units that every register tile divides."""
_TOLERANCE = 1.01
"""A band that is this close to the best one will do. Smaller ones are shared more evenly."""


def band_rows(stage: Stage, nest: Nest) -> int | None:
    """Give the rows in a band of the chain that a stage ends, or None to run its stages whole."""
    if stage.shared_loops:
        return None
    producers = upstream(stage.sch, stage.block)
    if (last := next(filter(is_contraction, (nest, *producers)), None)) is None:
        return None
    made = {each.output.buffer: each for each in producers}
    for operand in last.reduced_inputs:
        earlier = list(filter(is_contraction, dict.fromkeys(_sources(operand, made, set()))))
        is_window = last.elements(operand) < points(filter(operand.uses, last.axes))
        columns = [axis for axis in last.spatial if axis.extent > 1][-1]
        others = [each for each in last.reduced_inputs if each is not operand]
        rows = [a for a in last.spatial if a.extent > 1 and not any(e.uses(a) for e in others)]
        # A band across two axes is no box, so its producers would compute far more than it.
        if earlier and len(rows) == 1 and not is_window and not operand.uses(columns):
            best = _cheapest(stage, last, operand, earlier)
            return best and stage.choose("band", best, 2 * best, -(-best // 2))
    return None


def _sources(operand: Operand, made: Mapping[Buffer, Nest], seen: set[Buffer]) -> Iterator[Nest]:
    if operand.buffer in made and operand.buffer not in seen:
        seen.add(operand.buffer)
        yield made[operand.buffer]
        for each in made[operand.buffer].inputs:
            yield from _sources(each, made, seen)


def _cheapest(stage: Stage, last: Nest, operand: Operand, earlier: list[Nest]) -> int | None:
    machine, costs = stage.machine, stage.machine.costs
    rows = max(points(filter(operand.uses, last.spatial)), 1)
    # In bytes for one row: what passes between the contractions, and what it is multiplied by.
    between = {operand.buffer: last.elements(operand)}
    between |= {each.output.buffer: points(each.spatial) for each in earlier}
    held = sum(between.values()) * last.itemsize / rows
    shared = sum(points(each.axes) for each in (last, *earlier)) * last.itemsize / rows

    def moved(size: float, footprint: float) -> float:
        line = machine.line_cycles(footprint) - costs.l2_line + costs.l1_miss
        return size / machine.line_bytes * line

    work = shared / machine.vector_bytes * costs.fma
    bands = [size * whole_tile_rows(machine) for size in _SIZES]
    cycles = {
        band: work + moved(2 * held, band * held) + moved(shared, shared + band * held) / band
        for band in bands
    }
    is_static = all(axis.is_static for axis in last.axes)
    whole = work + moved(2 * held, rows * held if is_static else math.inf)
    enough = min(whole, *cycles.values()) * _TOLERANCE
    return next((band for band in bands if cycles[band] <= enough), None)

"""The cells that accesses touch, in terms of the loops around the statement that holds them.

The accesses here are collected with no enclosing statements, so that outer loops stay constants.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce

from ...ir.arith import Analyzer, division
from ...ir.arith.polynomial import ZERO, Greatest, Least, Polynomial
from ...ir.arith.rendering import expression_of, range_of
from ...ir.arith.sweep import Limits, Sweep
from ...ir.tir import Buffer, PrimExpr, Range, Var
from ...ir.tir.intrinsics import all_of, any_of
from .accesses import Access
from .coverage import is_covered
from .domains import Condition, polynomials_in

__all__ = [
    "box_around",
    "cell_of",
    "common_conditions",
    "condition_expr",
    "exact_cells",
    "known_part",
    "limits_of",
    "union_of",
]


def cell_of(access: Access) -> tuple[Polynomial, ...] | None:
    """Give an index for each dimension of the access's buffer, if there are such."""
    return None if access.is_flat else access.indices


def condition_expr(condition: Condition) -> PrimExpr:
    if isinstance(condition, Polynomial):
        return expression_of(condition) >= 0
    return any_of(*(all_of(*map(condition_expr, option)) for option in condition.options))


def known_part(access: Access) -> tuple[dict[Var, Range], list[Condition], set[Var]]:
    """Give the loops and guards that depend on no data, and the variables that do."""
    loops, unknown = {}, set[Var]()
    for axis in access.domain.axes:
        if axis.low is None or axis.high is None or _depends(unknown, axis.low, axis.high):
            unknown.add(axis.var)
        else:
            loops[axis.var] = range_of(axis.low, axis.high)
    guards = [guard for guard in access.domain.guards if not _depends(unknown, guard)]
    return loops, guards, unknown


def _depends(unknown: set[Var], *conditions: Condition) -> bool:
    return any(part.volatile or part.variables & unknown for part in polynomials_in(conditions))


def limits_of(analyzer: Analyzer, access: Access, dimensions: int) -> list[Limits]:
    """Give a bounding box of the cells that an access may touch."""
    if (cell := cell_of(access)) is None or len(cell) != dimensions:
        return [(None, None)] * dimensions
    loops, guards, unknown = known_part(access)
    hidden = [_depends(unknown, index) for index in cell]
    indices = [ZERO if lost else index for index, lost in zip(cell, hidden, strict=True)]
    found = Sweep(analyzer, indices, loops, map(condition_expr, guards)).limits()
    return [(None, None) if lost else each for each, lost in zip(found, hidden, strict=True)]


def union_of(analyzer: Analyzer, limits: Iterable[Limits]) -> Limits:
    def outermost(
        kind: type[Least | Greatest], ends: Sequence[Polynomial | None]
    ) -> Polynomial | None:
        known = [end for end in ends if end is not None]
        if len(known) < len(ends):
            return None
        return reduce(lambda one, other: division.extreme(analyzer, kind, one, other), known)

    lows, highs = zip(*limits, strict=True)
    return outermost(Least, lows), outermost(Greatest, highs)


def box_around(
    analyzer: Analyzer, buffer: Buffer, accesses: Sequence[Access]
) -> list[tuple[Polynomial, Polynomial]]:
    """Give the first and last index in each dimension. They may lie outside the buffer."""
    boxes = [
        limits_of(analyzer, access, buffer.ndim)
        if access.buffer is buffer
        else [(None, None)] * buffer.ndim
        for access in _without_repeats(accesses)
    ]
    box = []
    for extent, limits in zip(buffer.shape, zip(*boxes, strict=True), strict=True):
        low, high = union_of(analyzer, limits)
        last = analyzer.polynomial(extent) - 1
        box.append((ZERO if low is None else low, last if high is None else high))
    return box


def common_conditions(accesses: Sequence[Access]) -> list[PrimExpr]:
    """List conditions on the outer loops alone, without which none of the accesses happens."""
    first = accesses[0].domain
    return [
        condition_expr(guard)
        for guard in first.guards
        if not _depends(set(first.variables), guard)
        and all(guard in other.domain.guards for other in accesses)
    ]


def exact_cells(analyzer: Analyzer, writes: Sequence[Access]) -> Sweep | None:
    """Give just the cells that some writes touch, if one of them is sure to touch them all."""
    distinct = _without_repeats(writes)
    for write in distinct:
        loops, guards, unknown = known_part(write)
        cell, domain = cell_of(write), write.domain
        skipped = [axis for axis in domain.axes if axis.var in unknown and axis.low is not None]
        if cell is None or skipped or len(guards) < len(domain.guards) or _depends(unknown, *cell):
            continue
        if all(other is write or is_covered(other, [write], ()) for other in distinct):
            return Sweep(analyzer, cell, loops, map(condition_expr, guards))
    return None


def _without_repeats(accesses: Sequence[Access]) -> list[Access]:
    """Leave out those that touch the same cell as another, in no more instances."""
    kept: list[Access] = []
    for access in sorted(accesses, key=lambda each: len(each.domain.guards)):
        if not any(
            (other.buffer, other.indices) == (access.buffer, access.indices)
            and [id(a.var) for a in other.domain.axes] == [id(a.var) for a in access.domain.axes]
            and all(guard in access.domain.guards for guard in other.domain.guards)
            for other in kept
        ):
            kept.append(access)
    return kept

"""What `rfactor` keeps for each part of a reduction, and how the parts are put together."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from ...ir import tir
from ...ir.dtype import DataType
from ...ir.expr import Op
from ...ir.tir import Block, Buffer, BufferLoad, BufferStore, PrimExpr, Stmt, Var, op
from ...ir.tir.nests import with_lets
from ..analysis import Pick, Reduction
from .rebinding import replace_equal

__all__ = ["Layout", "Partials", "identity_of", "picked_partials", "reduced_partials", "total_of"]

_COMBINERS: dict[str, Callable[[Any, Any], PrimExpr]] = {
    "sum": op.add,
    "product": op.multiply,
    "min": op.minimum,
    "max": op.maximum,
    "and": op.logical_and,
    "or": op.logical_or,
    "bitwise_and": op.bitwise_and,
    "bitwise_or": op.bitwise_or,
    "bitwise_xor": op.bitwise_xor,
}

# Real positions count from 0.
_BEFORE_ALL = -1
_UNRANKED = -2


def identity_of(operator: str, dtype: DataType) -> PrimExpr:
    """Give the value that an operator of `Reduction.operators` ignores."""
    if dtype.is_float:
        lowest, highest = -math.inf, math.inf
    elif dtype.is_bool:
        lowest, highest = 0, 1
    else:
        lowest = -(1 << dtype.bits - 1) if dtype.holds(-1) else 0
        highest = lowest + (1 << dtype.bits) - 1
    ones = -1 if lowest else highest
    values = {"product": 1, "and": 1, "min": highest, "max": lowest, "bitwise_and": ones}
    return tir.const(values.get(operator, 0), dtype)


@dataclass(frozen=True)
class Layout:
    """Where the new axis goes in a buffer of partial results."""

    axis: int
    """Negative if it counts from the end."""
    index: Var
    extent: PrimExpr

    def cell(self, store: BufferStore, name: str = "", dtype: DataType | None = None) -> BufferLoad:
        """Make a buffer like that of a store, with the new axis, and give its matching cell."""
        buffer = store.buffer
        shape, indices = list(buffer.shape), list(store.indices)
        place = self.axis % (buffer.ndim + 1)
        shape.insert(place, self.extent)
        indices.insert(place, self.index)
        name = f"{name or buffer.name}.rf"
        partial = buffer.with_new_storage(name, shape=shape, dtype=dtype or buffer.dtype)
        return BufferLoad(partial, tuple(indices))


@dataclass(frozen=True)
class Partials:
    """The bodies of the block that works on the parts, and of the one that combines them."""

    buffers: Sequence[Buffer]
    init: Stmt
    update: Stmt
    final_init: Stmt | None
    final_update: Stmt


def total_of(store: BufferStore) -> BufferLoad:
    return BufferLoad(store.buffer, store.indices)


def _assigned(cells: Sequence[BufferLoad], values: Sequence[Any]) -> Stmt:
    pairs = zip(cells, values, strict=True)
    return tir.sequence(*(BufferStore(cell.buffer, value, cell.indices) for cell, value in pairs))


def _assigned_at_once(cells: Sequence[BufferLoad], values: Sequence[PrimExpr]) -> Stmt:
    names = [Var(f"v_{cell.buffer.name.replace('.', '_')}", cell.dtype) for cell in cells]
    return with_lets(dict(zip(names, values, strict=True)), _assigned(cells, names))


def reduced_partials(block: Block, reduction: Reduction, layout: Layout) -> Partials:
    """Start each part from the operator's identity, so that the block's init counts only once."""
    totals = [total_of(store) for store in reduction.stores]
    cells = [layout.cell(store) for store in reduction.stores]
    kinds = list(zip(reduction.operators, totals, cells, strict=True))
    return Partials(
        [cell.buffer for cell in cells],
        _assigned(cells, [identity_of(operator, total.dtype) for operator, total, _ in kinds]),
        _assigned(cells, [replace_equal(store.value, totals, cells) for store in reduction.stores]),
        block.init,
        _assigned(totals, [_COMBINERS[operator](total, cell) for operator, total, cell in kinds]),
    )


def picked_partials(
    block: Block, pick: Pick, layout: Layout, position: PrimExpr, serial: Stmt | None
) -> Partials:
    """Keep each part's winner with its `position` in the serial order, which breaks ties.

    Where NaN has no rank, a cell that meets one is worked out again by the statement `serial`.
    """
    first = pick.stores[0]
    name, dtype = f"{block.name_hint}_position", position.dtype
    totals = [total_of(store) for store in pick.stores]
    cells = [layout.cell(store) for store in pick.stores]
    place = layout.cell(first, name, dtype)
    best = BufferLoad(first.buffer.with_new_storage(name, dtype=dtype), first.indices)

    def beats(late: Sequence[PrimExpr], early: Sequence[PrimExpr]) -> PrimExpr:
        return replace_equal(pick.takes, [*totals, *pick.operands], [*early, *late])

    def chosen(test: PrimExpr, *options: Sequence[PrimExpr]) -> list[PrimExpr]:
        return [tir.Select(test, new, old) for new, old in zip(*options, strict=True)]

    part, whole = [*cells, place], [*totals, best]
    updated = chosen(beats(pick.operands, cells), [*pick.operands, position], part)
    wins = Var("wins", "bool")
    ranked = tir.Select(best < place, beats(cells, totals), op.logical_not(beats(totals, cells)))
    combine: Stmt = tir.LetStmt(wins, ranked, _assigned(whole, chosen(wins, part, whole)))
    if serial is not None:
        unranked = tir.const(_UNRANKED, dtype)
        spoiled = op.logical_or(op.equal(place, unranked), _any_nan(pick.operands))
        updated[-1] = tir.Select(spoiled, unranked, updated[-1])
        again = op.logical_or(op.equal(place, unranked), _any_nan(totals))
        combine = tir.IfThenElse(
            again, tir.sequence(serial, _assigned([best], [unranked])), combine
        )
        combine = tir.IfThenElse(op.not_equal(best, unranked), combine)
    return Partials(
        [cell.buffer for cell in (*part, best)],
        _assigned(part, [*pick.operands, position]),
        _assigned_at_once(part, updated),
        tir.sequence(block.init, _assigned([best], [_BEFORE_ALL])),
        combine,
    )


def _any_nan(values: Sequence[PrimExpr]) -> PrimExpr:
    floats = (value for value in values if value.dtype.is_float)
    tests = [tir.Call(DataType("bool"), Op.get("tir.isnan"), (value,)) for value in floats]
    return reduce(op.logical_or, tests, tir.const(False))

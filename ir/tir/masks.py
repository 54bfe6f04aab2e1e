"""Separating the full vectors of a masked statement from the partial ones at an edge."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..base import structural_equal
from ..dtype import INT64
from ..traversal import find, rewrite, walk
from . import op
from .buffer import BufferLoad
from .expr import GE, GT, LE, LT, And, Broadcast, Call, PrimExpr, Ramp
from .intrinsics import all_of
from .stmt import BufferStore
from .variables import defined_symbols, reads_memory, uses_any

__all__ = ["Unmasked", "without_masks"]


class Unmasked(NamedTuple):
    condition: PrimExpr
    store: BufferStore
    """Does the same as the masked store, wherever the condition holds."""


def without_masks(store: BufferStore) -> Unmasked | None:
    """Give None if there is no mask, or if no simple test tells that all lanes are active."""
    accesses = (each for each in walk(store) if isinstance(each, BufferLoad | BufferStore))
    masks = [each.predicate for each in accesses if each.predicate is not None]
    inner: set[Any] = set(defined_symbols(store))
    tests: list[PrimExpr] = []
    for mask in masks:
        # The test runs before the statement, even where the mask itself would not be reached.
        if reads_memory(mask) or uses_any(mask, inner) or list(find(mask, Call)):
            return None
        if (test := _all_active(mask)) is None:
            return None
        if not any(structural_equal(test, known) for known in tests):
            tests.append(test)

    def unmasked(each: Any) -> Any:
        return each.replace(predicate=None) if isinstance(each, BufferLoad | BufferStore) else None

    return Unmasked(all_of(*tests), rewrite(store, unmasked)) if masks else None


def _all_active(mask: PrimExpr) -> PrimExpr | None:
    match mask:
        case _ if mask.dtype.lanes == 1:
            return mask
        case Broadcast(value):
            return _all_active(value)
        case And(a, b):
            first, second = _all_active(a), _all_active(b)
            return None if first is None or second is None else all_of(first, second)
        case LT(low, high) | LE(low, high) | GT(high, low) | GE(high, low):
            greatest, least = _extreme(low, greatest=True), _extreme(high, greatest=False)
            if greatest is not None and least is not None:
                return greatest < least if isinstance(mask, LT | GT) else greatest <= least
    return None


def _extreme(vector: PrimExpr, *, greatest: bool) -> PrimExpr | None:
    match vector:
        case Broadcast(value) if value.dtype.lanes == 1:
            return value
        # Narrower integers could wrap between the first lane and the last.
        case Ramp(base, stride, lanes) if base.dtype is INT64:
            if (step := op.constant_of(stride)) is not None:
                return base + step * (lanes - 1) if (step > 0) == greatest else base
    return None

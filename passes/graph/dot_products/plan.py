"""Choosing the dot product for a contraction, among those that the CPU has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ....ir import tir
from ....ir.base import structural_equal
from ....ir.dtype import DataType
from ....ir.machine import Machine
from ....ir.tir import Buffer, PrimExpr, op
from ....ir.tir.dot_products import DOT_PRODUCTS
from ....schedule.rules.nest import estimate
from .matching import Contraction, Factor
from .words import Layout

__all__ = ["Operand", "Plan", "plan_for"]

_FEWEST_USES = 2
"""Of each element. Packing one takes about as long as multiplying it once."""


class Operand(NamedTuple):
    factor: Factor
    layout: Layout
    weights: Sequence[Any]
    """Its contents at each call of the kernel, if they can be packed now. Otherwise empty."""

    @property
    def shift(self) -> PrimExpr:
        """What is added to a part of a word to give the factor."""
        return self.factor.shift + self.layout.offset


class Plan(NamedTuple):
    intrinsic: str
    left: Operand
    right: Operand


def plan_for(
    found: Contraction, machine: Machine, weights: Mapping[Any, Sequence[Any]]
) -> Plan | None:
    """Take the most parts in a word, and then the fewest sums of operands at run time."""
    known = {
        each.load: weights.get(each.load.buffer, ()) if _is_read_whole(found, each) else ()
        for each in found.factors
    }
    terms = prod(map(estimate, (*found.spatial.values(), *found.reduced.values())))
    if any(not known[e] and terms < _FEWEST_USES * _size(e.buffer) for e in known):
        return None
    plans = []
    for name in machine.dot_products:
        form = DOT_PRODUCTS[name]
        for order in (found.factors, found.factors[::-1]):
            if all(each.load.dtype.bits <= form.left.bits for each in order):
                left, right = (
                    Operand(each, _layout(each.load.dtype, dtype), known[each.load])
                    for each, dtype in zip(order, (form.left, form.right), strict=True)
                )
                if not form.saturates or _cannot_saturate(right):
                    plans.append(Plan(name, left, right))
    return min(plans, key=_rank, default=None)


def _size(buffer: Buffer) -> int:
    return prod(map(estimate, buffer.shape))


def _is_read_whole(found: Contraction, factor: Factor) -> bool:
    """Tell whether each dimension has a loop of its own, with all the reduced ones among them."""
    extents, load = {**found.spatial, **found.reduced}, factor.load
    sizes = list(map(op.constant_of, load.buffer.shape))
    spans = [
        1 if op.is_constant(index, 0) else op.constant_of(extents.get(index, load))  # type: ignore[call-overload]
        for index in load.indices
    ]
    axes = [index for index in load.indices if isinstance(index, tir.Var)]
    long = {var for var, extent in found.reduced.items() if not op.is_constant(extent, 1)}
    is_distinct = len(set(axes)) == len(axes) and long <= set(axes)
    return is_distinct and None not in sizes and structural_equal(sizes, spans)


def _layout(source: DataType, part: DataType) -> Layout:
    return Layout(part, 0 if source.bits < part.bits else source.limits[0] - part.limits[0])


def _cannot_saturate(signed: Operand) -> bool:
    """Tell whether no unsigned bytes could take a pair of products with weights beyond int16."""

    def is_safe(array: Any) -> bool:
        parts = signed.layout.split(array, signed.factor.dimension)
        # The extremes come with 255 for one weight or for both, and 255 * 128 fits.
        sums = parts[..., ::2].astype(np.int16) + parts[..., 1::2]
        return bool(np.abs(sums).max(initial=0) <= 128)

    return bool(signed.weights) and all(map(is_safe, signed.weights))


def _rank(plan: Plan) -> tuple[int, int, int]:
    pairs = ((plan.left, plan.right), (plan.right, plan.left))
    summed = [own for own, other in pairs if not op.is_constant(other.shift, 0)]
    return -plan.left.layout.parts, sum(not each.weights for each in summed), len(summed)

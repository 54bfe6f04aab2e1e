"""Views that rearrange an array's axes, and the layouts that decide when NumPy copies instead."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ....ir.arith import linear_coefficients
from ....ir.tir import PrimExpr, Var, op
from ..program.builder import current, index
from ..program.statements import are_equal
from .aliases import freeze
from .maps import Order, compute
from .scalars import as_index, is_scalar
from .values import Array, Indices

__all__ = [
    "axes_of",
    "axis_of",
    "extents_of",
    "flat_index",
    "is_contiguous",
    "is_dense",
    "raveled",
    "reshaped",
    "transposed",
    "unraveled",
]


def axis_of(axis: Any, ndim: int) -> int:
    if not -ndim <= (number := operator.index(axis)) < ndim:
        raise np.exceptions.AxisError(number, ndim)
    return number % ndim


def axes_of(axes: Any, ndim: int) -> list[int]:
    """Read one axis, several, or None for all."""
    listed = range(ndim) if axes is None else axes if isinstance(axes, tuple | list) else [axes]
    if len(set(places := [axis_of(each, ndim) for each in listed])) < len(places):
        raise ValueError("repeated axis")
    return places


def _sizes(shape: Any) -> list[PrimExpr]:
    return [as_index(each) for each in ([shape] if is_scalar(shape) else shape)]


def extents_of(shape: Any) -> list[PrimExpr]:
    """Read a shape that a user has passed."""
    for size in (sizes := _sizes(shape)):
        current().require(size >= 0, ValueError, "negative dimensions are not allowed")
    return sizes


def transposed(array: Array, axes: Sequence[int]) -> Array:
    if sorted(axes) != list(range(array.ndim)):
        raise ValueError("axes don't match array")
    back = [list(axes).index(axis) for axis in range(array.ndim)]
    return array.viewed([array.extents[k] for k in axes], lambda *at: [at[k] for k in back])


def flat_index(indices: Indices, extents: Indices) -> PrimExpr:
    flat = index(0)
    for place, extent in zip(indices, extents, strict=True):
        flat = flat * extent + place
    return flat


def unraveled(flat: PrimExpr, extents: Indices) -> list[PrimExpr]:
    indices = []
    for extent in reversed(extents[1:]):
        indices.append(flat % extent)
        flat = flat // extent
    return [flat, *reversed(indices)][: len(extents)]


def _regrouped(array: Array, extents: Indices) -> Array:
    """View the elements in C order with another shape. Axes that stay the same need no division."""
    old, new = list(array.extents), list(extents)
    lead = trail = 0
    while lead < min(len(old), len(new)) and are_equal([old[lead]], [new[lead]]):
        lead += 1
    while trail < min(len(old), len(new)) - lead and are_equal([old[~trail]], [new[~trail]]):
        trail += 1
    inner, outer = slice(lead, len(old) - trail), slice(lead, len(new) - trail)

    def indices(*at: PrimExpr) -> Indices:
        middle = unraveled(flat_index(at[outer], new[outer]), old[inner])
        return [*at[:lead], *middle, *at[outer.stop :]]

    return array.viewed(extents, indices)


def _joins(axes: Sequence[tuple[PrimExpr, PrimExpr]]) -> list[PrimExpr]:
    """Give the tests of whether each axis, as an extent and a stride, continues the next."""
    return [op.equal(outer, extent * inner) for (_, outer), (extent, inner) in pairwise(axes)]


def _runs(array: Array) -> tuple[list[PrimExpr], PrimExpr] | None:
    """Give the elements up to the end of each evenly spaced run of axes, and the last stride."""
    builder, storage = current(), array.storage
    if not storage.has_own_layout:
        return None
    with builder.box(array.extents) as (axes, at):
        buffer, place = array.places(at)[0]
        flat = index(buffer.flat_index(place))
        found = linear_coefficients(flat, [var for var, _ in axes], builder.analyzer)
    if found is None:
        return None
    unit = 2 if storage.is_interleaved and array.part is None else 1
    scale = 1 if array.part is None or storage.is_interleaved else 2
    pairs = [
        (extent, index(stride) * scale) for (_, extent), stride in zip(axes, found[0], strict=True)
    ]
    if all(map(builder.proves, _joins([*pairs, (index(1), index(unit))]))):
        return [], index(1)
    are_units = [builder.decide(extent <= 1) for extent, _ in pairs]
    pairs = [pair for pair, is_unit in zip(pairs, are_units, strict=True) if not is_unit]
    joined = list(map(builder.decide, _joins(pairs)))
    if None in are_units or None in joined:
        return None
    counts = accumulate((extent for extent, _ in pairs), op.multiply)
    ends = [count for count, is_joined in zip(counts, joined, strict=False) if not is_joined]
    return ends, builder.simplified(pairs[-1][1] - unit + 1) if pairs else index(1)


def is_contiguous(array: Array) -> bool | None:
    """Tell whether NumPy would find an array C-contiguous. None means that it varies."""
    runs = _runs(array)
    return None if runs is None else not runs[0] and current().decide(op.equal(runs[1], 1))


def is_dense(array: Array, order: Order) -> bool:
    """Tell whether an array surely lies as a new one in some order would, and so reshapes alike."""
    return bool(is_contiguous(transposed(array, order or range(array.ndim))))


def _view_or_copy(array: Array, extents: Indices, is_view: bool | None) -> Array:
    view = _regrouped(array, extents)
    if is_view:
        return view
    copy = compute(extents, array.dtype, view.at)
    if is_view is None:
        freeze(copy.storage, array.storage, since=current().clock())
    return copy


def raveled(array: Array) -> Array:
    return _view_or_copy(array, [array.count], is_contiguous(array))


def reshaped(array: Array, shape: Any) -> Array:
    builder, sizes = current(), _sizes(shape)
    message = "cannot reshape an array into a shape of another size"
    unknown = [place for place, size in enumerate(sizes) if not builder.expects(size >= 0)]
    unknown = [place for place in unknown if builder.expects(sizes[place] < 0)]
    if len(unknown) == 1:
        rest = math.prod(sizes[: unknown[0]] + sizes[unknown[0] + 1 :], start=index(1))
        builder.require(rest > 0, ValueError, message)
        sizes[unknown[0]] = builder.simplified(array.count // rest)
    sizes = extents_of(sizes)
    builder.require(op.equal(math.prod(sizes, start=index(1)), array.count), ValueError, message)
    own, new = ([e for e in each if not op.is_constant(e, 1)] for each in (array.extents, sizes))
    if are_equal(own, new):
        kept = [place for place, size in enumerate(sizes) if not op.is_constant(size, 1)]

        def indices(*at: PrimExpr) -> list[PrimExpr | Var | int]:
            moved = iter(at[place] for place in kept)
            return [0 if op.is_constant(size, 1) else next(moved) for size in array.extents]

        return array.viewed(sizes, indices)
    if len(own) == 1 or (runs := _runs(array)) is None:
        return _view_or_copy(array, sizes, len(own) == 1 or None)
    counts = list(accumulate(sizes, op.multiply))
    kept_ends = [[builder.decide(op.equal(end, count)) for count in counts] for end in runs[0]]
    is_unknown = any(None in each and True not in each for each in kept_ends)
    return _view_or_copy(array, sizes, None if is_unknown else all(map(any, kept_ends)))

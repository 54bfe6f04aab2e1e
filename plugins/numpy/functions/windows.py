"""Reading an array at shifted places: padding, rolling and sliding windows."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ....ir.tir import PrimExpr, op
from ....ir.tir.intrinsics import select
from ..arrays.elements import Element, lazily
from ..arrays.maps import as_array, compute, order_of
from ..arrays.scalars import as_element, as_index, dtype_of, is_scalar
from ..arrays.values import Array
from ..arrays.views import axis_of, extents_of
from ..errors import Unsupported
from ..program.builder import current, index
from .joining import replaced
from .shapes import read_only
from .table import implements


def _nested(value: Any) -> Any:
    return value if is_scalar(value) else [_nested(each) for each in value]


def _pairs(value: Any, ndim: int) -> list[Any]:
    """Broadcast numbers to a pair for each axis: one for before it, and one for after."""
    given = _nested(value)
    rows = [[given]] if is_scalar(given) else [given] if is_scalar(given[0]) else given
    if len(rows) not in (1, ndim) or {len(row) for row in rows} not in ({1}, {2}):
        raise ValueError("the widths or the values to pad with cannot be broadcast")
    return [(row[0], row[-1]) for row in rows] * (ndim if len(rows) == 1 else 1)


def _source(mode: str, extent: PrimExpr, reach: PrimExpr) -> Callable[[PrimExpr], PrimExpr]:
    """Give a map into an axis, from the places up to `reach` beyond its ends."""
    if op.is_constant(reach, 0):
        return lambda place: place
    current().require(extent > 0, ValueError, "an empty axis cannot be extended", is_ours=True)
    if mode == "edge":
        return lambda place: op.minimum(op.maximum(place, 0), extent - 1)
    is_near = current().expects(reach < extent)  # Then no division is needed.
    if mode == "wrap":
        if is_near:
            return lambda i: select(i < 0, i + extent, select(i < extent, i, i - extent))
        return lambda place: place % extent
    repeated = int(mode == "symmetric")  # Whether an end is its own neighbour.
    period = op.maximum(2 * (extent - 1 + repeated), 1)

    def mirrored(place: PrimExpr) -> PrimExpr:
        place = op.maximum(place, -place - repeated) if is_near else place % period
        return op.minimum(place, period - repeated - place)

    return mirrored


@implements("numpy.pad")
def pad(array: Any, pad_width: Any, mode: str = "constant", **options: Any) -> Array:
    a, values = as_array(array), options.pop("constant_values", 0) if mode == "constant" else 0
    if options or mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        raise Unsupported(f"padding in the mode {mode!r} cannot be compiled with these options")
    if isinstance(pad_width, dict):
        raise Unsupported("widths in a dictionary cannot be compiled")
    widths = [extents_of(pair) for pair in _pairs(pad_width, a.ndim)]
    axes = list(zip(a.extents, widths, strict=True))
    sources = [
        _source(mode, extent, current().greatest(*pair))
        for extent, pair in axes
        if mode != "constant"
    ]
    borders = [[as_element(e, a.dtype) for e in pair] for pair in _pairs(values, a.ndim)]

    def element(*at: PrimExpr) -> Element:
        places = [place - before for place, (before, _) in zip(at, widths, strict=True)]
        if mode != "constant":
            return a.at(*map(operator.call, sources, places))
        value = a.at(*places)
        # A later axis has the corners.
        for place, (extent, pair), border in zip(places, axes, borders, strict=True):
            for is_inside, width, other in zip(
                (place >= 0, place < extent), pair, border, strict=True
            ):
                value = value if op.is_constant(width, 0) else lazily(is_inside, value, other)
        return value

    is_fortran = order_of(a) == tuple(order := range(a.ndim)[::-1])
    extents = [before + extent + after for extent, (before, after) in axes]
    return compute(extents, a.dtype, element, order if is_fortran else None)


def _rolled(a: Array, axis: int, shift: PrimExpr) -> Array:
    """Two reads at fixed offsets, unlike one at an index with a remainder, can be vectorized."""
    builder, extent = current(), a.extents[axis]
    if builder.expects(op.logical_and(shift < 0, -shift <= extent)):
        shift += extent
    elif not builder.expects(op.logical_and(shift >= 0, shift <= extent)):
        remainder = shift % op.maximum(extent, 1)
        shift = builder.let(remainder)
        builder.analyzer.assume(op.logical_and(shift >= 0, shift <= extent))

    def element(*at: PrimExpr) -> Element:
        place = at[axis] - shift
        wrapped, moved = (a.at(*replaced(at, axis, each)) for each in (place + extent, place))
        return lazily(at[axis] < shift, wrapped, moved)

    return compute(a.extents, a.dtype, element, order_of(a))


@implements("numpy.roll")
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = as_array(a)
    if axis is None:
        return roll(a if a.ndim == 1 else a.flatten(), shift, 0).reshape(a.shape)
    shifts, axes = ([each] if is_scalar(each) else list(each) for each in (shift, axis))
    count = len(axes) if len(shifts) == 1 else len(shifts)
    totals: dict[int, PrimExpr] = {}
    shifts, axes = (each * count if len(each) == 1 else each for each in (shifts, axes))
    for amount, each in zip(shifts, axes, strict=True):
        if dtype_of(amount).kind not in "iu":
            raise TypeError("a shift must be an integer")
        each = axis_of(each, a.ndim)
        totals[each] = totals.get(each, index(0)) + as_index(amount)
    for each, amount in totals.items():
        a = _rolled(a, each, amount)
    return a if totals else np.copy(a)


@implements("numpy.lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Array:
    x, sizes = as_array(x), extents_of(window_shape)
    listed = range(x.ndim) if axis is None else [axis] if is_scalar(axis) else axis
    axes, extents = [axis_of(each, x.ndim) for each in listed], list(x.extents)
    for each, size in zip(axes, sizes, strict=True):
        message = "window shape cannot be larger than input array shape"
        current().require(size <= extents[each], ValueError, message)
        extents[each] += 1 - size

    def indices(*at: PrimExpr) -> list[PrimExpr]:
        places = list(at[: x.ndim])
        for each, offset in zip(axes, at[x.ndim :], strict=True):
            places[each] += offset
        return places

    return read_only(x.viewed([*extents, *sizes], indices))

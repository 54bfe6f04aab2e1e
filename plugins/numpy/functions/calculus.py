"""Differences, integrals and interpolation of samples."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ....ir.tir import PrimExpr, op
from ....ir.tir.intrinsics import MATH_FUNCTIONS as MATH, select
from ..arrays.axes import along, delivered, moved, real_array, require_shape, with_axes_kept
from ..arrays.maps import as_array, broadcast_to, compute, empty, order_of
from ..arrays.ordering import insertion_points
from ..arrays.scalars import is_scalar
from ..arrays.values import Array
from ..arrays.views import axes_of, axis_of
from ..program.builder import current, index
from .statistics import inexact
from .table import implements

_DOUBLE = np.dtype(np.float64)
_NO_VALUE: Any = object()
_LATER, _EARLIER = slice(1, None), slice(None, -1)


@implements("numpy.diff")
def diff(
    a: Any, n: Any = 1, axis: Any = -1, prepend: Any = _NO_VALUE, append: Any = _NO_VALUE
) -> Any:
    if (n := operator.index(n)) <= 0:
        if n:
            raise ValueError("order must be non-negative")
        return a
    a = as_array(a)
    axis = axis_of(axis, a.ndim)
    edge = [index(1) if k == axis else extent for k, extent in enumerate(a.extents)]
    parts = [as_array(each) for each in (prepend, a, append) if each is not _NO_VALUE]
    if len(parts) > 1:
        a = np.concatenate(
            [each if each.ndim else broadcast_to(each, edge) for each in parts], axis
        )
    subtract = np.not_equal if a.dtype.kind == "b" else np.subtract
    for _ in range(n):
        a = subtract(along(a, axis, _LATER), along(a, axis, _EARLIER))
    return a


def _on_axis(vector: Array, axis: int, ndim: int) -> Array:
    return with_axes_kept(vector, [k for k in range(ndim) if k != axis], ndim)


def _slopes(values: Array, axis: int, spacing: Any, edge_order: int) -> Array:
    current().require(values.extents[axis] > edge_order, ValueError, "too few elements")
    result = empty(values.extents, values.dtype, order_of(values))
    f, slopes = moved(values, axis, 0), moved(result, axis, 0)
    if is_scalar(spacing) or not as_array(spacing).ndim:
        slopes[1:-1] = (f[2:] - f[:-2]) / (2.0 * spacing)
        first = second = before_last = last = spacing
    else:
        require_shape(places := inexact(spacing), f.extents[:1], "a coordinate for each element")
        steps = _on_axis(diff(places), 0, f.ndim)
        left, right, width = steps[:-1], steps[1:], steps[:-1] + steps[1:]
        uneven = (
            -right / (left * width) * f[:-2]
            + (right - left) / (left * right) * f[1:-1]
            + left / (right * width) * f[2:]
        )
        # With even steps the middle element has no part, even if it is not finite.
        slopes[1:-1] = np.where(np.all(steps == steps[0]), (f[2:] - f[:-2]) / width, uneven)
        first, second, before_last, last = (steps[k] for k in (0, edge_order - 1, -edge_order, -1))
    for end, way, near, far in ((0, 1, first, second), (-1, -1, last, before_last)):
        a, b = f[end, ...], f[end + way, ...]
        if edge_order == 1:
            slopes[end] = (b - a if way > 0 else a - b) / near
        else:
            near, far, c = as_array(near), as_array(far), f[end + 2 * way, ...]
            total = (near + far) / (near * far) * b - (2.0 * near + far) / (near * (near + far)) * a
            slopes[end] = way * (total - near / (far * (near + far)) * c)
    return result


@implements("numpy.gradient")
def gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    if as_array(f).dtype.kind == "b" or (edge_order := operator.index(edge_order)) not in (1, 2):
        raise ValueError("a gradient needs numbers, and an `edge_order` of 1 or 2")
    f = inexact(f)
    axes = axes_of(axis, f.ndim)
    if not spacings or (len(spacings) == 1 and not as_array(spacings[0]).ndim):
        spacings = (spacings or (1.0,)) * len(axes)
    results = [_slopes(f, *pair, edge_order) for pair in zip(axes, spacings, strict=True)]
    return results[0] if len(results) == 1 else tuple(results)


@implements("numpy.trapezoid")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = as_array(y)
    place = axis_of(axis, y.ndim)
    if x is not None:
        dx = _on_axis(diff(x), place, y.ndim) if as_array(x).ndim == 1 else diff(x, axis=axis)
    return np.sum(dx * (along(y, place, _LATER) + along(y, place, _EARLIER)) / 2.0, axis)


@implements("numpy.interp")
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = (as_array(real_array(each), _DOUBLE) for each in (x, xp, fp))
    for each in (xp, fp):
        require_shape(each, [xp.count], "fp and xp are not of the same length.")
    current().require(xp.count > 0, ValueError, "array of sample points is empty")
    last, is_nan = xp.count - 1, MATH["isnan"]
    before = fp.at(0) if left is None else as_array(real_array(left), _DOUBLE).at()
    beyond = fp.at(last) if right is None else as_array(real_array(right), _DOUBLE).at()
    after = insertion_points(xp, x, after_equals=True)

    def value(*at: PrimExpr) -> PrimExpr:
        here, low, high = (
            x.at(*at),
            op.maximum(after.at(*at) - 1, 0),
            op.minimum(after.at(*at), last),
        )
        x0, x1, y0, y1 = xp.at(low), xp.at(high), fp.at(low), fp.at(high)
        slope = (y1 - y0) / (x1 - x0)
        # An infinite end gives NaN from its own side, so NumPy then tries the other.
        y = slope * (here - x0) + y0
        y = select(is_nan(y), slope * (here - x1) + y1, y)
        y = select(op.equal(here, x0) | (is_nan(y) & op.equal(y0, y1)), y0, y)
        y = select(here < xp.at(0), before, select(here > xp.at(last), beyond, y))
        return select(is_nan(here) & (last > 0), here, y)

    return delivered(compute(x.extents, _DOUBLE, value))

"""Sorting and searching."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ....ir import tir
from ....ir.tir import PrimExpr, op
from ....ir.tir.intrinsics import MATH_FUNCTIONS as MATH, select
from ..arrays.aliases import assign
from ..arrays.axes import check_all, delivered, flattened, real_array, with_axes_kept
from ..arrays.elements import lazily
from ..arrays.maps import as_array, compute, order_of
from ..arrays.ordering import insertion_points, sorted_along, sorting_order
from ..arrays.reductions import reduced
from ..arrays.scalars import INT
from ..arrays.values import Array, size_value
from ..arrays.views import axis_of, flat_index
from ..errors import Unsupported
from ..program.builder import current, index
from .reductions import register, without_nan
from .table import implements

_BOOL = np.dtype(bool)
_BLOCK = 1024
"""A long row's extreme is found among those of its blocks, so that it is read only once."""
_MOST_COMPARED = 64
"""Up to here, comparing with every element in vectors takes less time than a binary search."""


def _first_extreme(ufunc: np.ufunc, a: Array, axis: int) -> Array:
    """Give the index of the first extreme element, or of the first NaN."""
    builder, length = current(), a.extents[axis]
    if a.ndim == 1 and builder.expects(length > 4 * _BLOCK):

        def start(block: PrimExpr) -> PrimExpr:  # The last block overlaps the one before it.
            return op.minimum(block * _BLOCK, length - _BLOCK)

        blocks = a.viewed([op.ceildiv(length, _BLOCK), index(_BLOCK)], lambda i, k: [start(i) + k])
        block, place = _place_of_extreme(ufunc, blocks)
        return compute((), INT, lambda: start(block) + place)
    return _scanned(ufunc, a, axis)


def _scanned(ufunc: np.ufunc, a: Array, axis: int) -> Array:
    best, length = reduced(ufunc, a.extents, [axis], a.dtype, a.at, order_of(a)), a.extents[axis]
    is_narrow = current().expects(length < 2**31)  # AVX2 has no minimum of int64.
    dtype = np.dtype(np.int32) if is_narrow else INT

    def place_if_best(*at: PrimExpr) -> PrimExpr:
        is_best = op.equal(a.at(*at), best.at(*at[:axis], *at[axis + 1 :]))
        place, last = (op.cast(each, dtype.name) for each in (at[axis], length - 1))
        return select(is_best | MATH["isnan"](a.at(*at)), place, last)

    return as_array(reduced(np.minimum, a.extents, [axis], dtype, place_if_best, order_of(a)), INT)


def _place_of_extreme(ufunc: np.ufunc, a: Array) -> list[PrimExpr]:
    """Give an index for each axis: that of the best row, and then the place in that row."""
    rows = a if a.ndim == 1 else reduced(ufunc, a.extents, range(1, a.ndim), a.dtype, a.at)
    first = current().let(_scanned(ufunc, rows, 0).at())
    if a.ndim == 1:
        return [first]
    return [first, *_place_of_extreme(ufunc, a.viewed(a.extents[1:], lambda *at: [first, *at]))]


def _index_of_extreme(
    ufunc: np.ufunc, a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False
) -> Any:
    a = real_array(a)
    axes = list(range(a.ndim)) if axis is None else [axis_of(axis, a.ndim)]
    for each in axes:
        current().require(a.extents[each] > 0, ValueError, "an empty sequence has no extreme")
    if len(axes) == 1:
        result = _first_extreme(ufunc, a, axes[0])
    else:
        place = flat_index(_place_of_extreme(ufunc, a) if axes else [], a.extents)
        result = compute((), INT, lambda: place)
    return delivered(with_axes_kept(result, axes, a.ndim) if keepdims else result, out)


def _index_of_number(ufunc: np.ufunc, a: Any, axis: Any = None, *options: Any, **named: Any) -> Any:
    if (a := real_array(a)).dtype.kind == "f":
        check_all(np.any(~np.isnan(a), axis), ValueError, "All-NaN slice encountered")
    numbers = without_nan(a, -np.inf if ufunc is np.maximum else np.inf)
    return _index_of_extreme(ufunc, numbers, axis, *options, **named)


for _name, _ufunc in (("argmax", np.maximum), ("argmin", np.minimum)):
    register(partial(_index_of_extreme, _ufunc), _name, f"ndarray.{_name}")
    register(partial(_index_of_number, _ufunc), f"nan{_name}")


def _to_sort(
    a: Any, axis: Any = -1, kind: Any = None, order: None = None, *, stable: Any = None
) -> tuple[Array, int]:
    np.sort([0], kind=kind, order=order, stable=stable)  # A stable sort serves for every kind.
    a = real_array(a)
    return (flattened(a), 0) if axis is None else (a, axis_of(axis, a.ndim))


@implements("numpy.sort")
def sort(a: Any, *options: Any, **named: Any) -> Array:
    return sorted_along(*_to_sort(a, *options, **named))


@implements("numpy.ndarray.sort")
def sort_in_place(a: Array, axis: Any = -1, *options: Any, **named: Any) -> None:
    assign(a, sort(a, axis_of(axis, a.ndim), *options, **named))


@implements("numpy.argsort", "numpy.ndarray.argsort")
def argsort(a: Any, *options: Any, **named: Any) -> Array:
    return sorting_order(*_to_sort(a, *options, **named))


@implements("numpy.searchsorted", "numpy.ndarray.searchsorted")
def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    a, v = real_array(a), real_array(v)
    if a.ndim != 1 or side not in ("left", "right"):
        raise ValueError("a search needs a vector, and the side 'left' or 'right'")
    own = np.result_type(a.dtype, v.dtype)
    places = insertion_points(as_array(a, own), as_array(v, own), after_equals=side == "right")
    return delivered(places)


@implements("numpy.digitize")
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins = real_array(bins)
    (count,), wide = bins.extents, as_array(bins, np.dtype(np.float64))
    check_all(~np.isnan(wide), ValueError, "a bin's edge is NaN", is_ours=True)
    rises, falls = np.all(wide[:-1] <= wide[1:]), np.all(wide[:-1] >= wide[1:])
    check_all(rises | falls, ValueError, "bins must be monotonically increasing or decreasing")
    places = searchsorted(np.where(rises, bins, bins[::-1]), x, "left" if right else "right")
    return delivered(np.where(rises, as_array(places), size_value(count) - places))


@implements("numpy.isin")
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Any:
    keys, table = as_array(element), flattened(test_elements)
    own = np.result_type(keys.dtype, table.dtype)
    if assume_unique or (own.kind == "f" and {keys.dtype.kind, table.dtype.kind} <= {"i", "u"}):
        raise Unsupported("NumPy's answer depends on the method that it picks")
    if own.kind == "c" or current().expects(table.count <= _MOST_COMPARED):
        found = np.any(keys[..., None] == table, -1)
    else:
        table, keys = sorted_along(as_array(table, own), 0), as_array(keys, own)
        places = insertion_points(table, keys, after_equals=False)

        def is_there(*at: PrimExpr) -> Any:
            is_equal = op.equal(table.at(places.at(*at)), keys.at(*at))
            return lazily(places.at(*at) < table.count, is_equal, tir.const(False))

        found = compute(keys.extents, _BOOL, is_there)
    return as_array(~found if invert else found)

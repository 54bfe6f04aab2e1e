"""Sorting by several keys, distinct elements and rows, and operations on sets."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....ir.tir import PrimExpr, op
from ....ir.tir.intrinsics import MATH_FUNCTIONS as MATH
from ..arrays.axes import flattened, moved, real_array, require_shape, rows_of
from ..arrays.elements import lazily
from ..arrays.indexing import in_order, nonzero
from ..arrays.maps import as_array, compute, empty, store
from ..arrays.ordering import sorted_along, sorting_order
from ..arrays.scalars import INT
from ..arrays.values import Array
from ..arrays.views import axis_of
from ..errors import Unsupported
from ..program.builder import current
from .table import followed, implements

_BOOL = np.dtype(bool)
_MOST_KEYS = 16
"""Each key takes a sort. Beyond this NumPy is quicker, as it stops at the first that differs."""


def _taken(array: Array, places: Array) -> Array:
    """Gather along the first axis, at places that are known to be in bounds."""
    extents = [places.count, *array.extents[1:]]
    return compute(extents, array.dtype, lambda k, *at: array.at(places.at(k), *at))


@implements(f"{__name__}.refined")
def refined(order: Array, key: Any) -> Array:
    """Sort some places by a key, and keep their order among equals."""
    require_shape(key := real_array(key), order.extents, "all keys need to be the same shape")
    return _taken(order, sorting_order(_taken(key, order), 0))


@implements("numpy.lexsort")
@followed
def lexsort(keys: Any) -> Any:
    order: Any = np.arange(len(keys[0]))
    for key in keys:
        order = refined(order, key)
    return order


def _sorted_rows(a: Array, axis: int) -> tuple[Array, Array, Array]:
    """Give the order of the slices along an axis, them in it, and which differ from the last."""
    builder, slices = current(), moved(a, axis, 0)
    rows = rows_of(slices, range(1, a.ndim))
    length, width = rows.extents
    if a.ndim == 1 or not builder.expects(op.logical_and(width > 0, width <= _MOST_KEYS)):
        raise Unsupported(f"`unique` along an axis needs slices of 1 to {_MOST_KEYS} elements")
    order = builder.call(np.lexsort, rows.T[::-1])
    ordered = _taken(slices, order)
    before = _taken(ordered, compute([length], INT, lambda i: op.maximum(i - 1, 0)))
    differs = as_array(np.any(ordered != before, tuple(range(1, a.ndim))))
    return order, ordered, compute([length], _BOOL, lambda i: op.equal(i, 0) | differs.at(i))


@implements("numpy.unique")
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
) -> Any:
    def is_first(i: PrimExpr) -> PrimExpr:
        before = ordered.at(op.maximum(i - 1, 0))
        differs = op.not_equal(before, ordered.at(i))
        return op.equal(i, 0) | (differs & ~MATH["isnan"](before) if equal_nan else differs)

    a = real_array(ar)
    if axis is None:
        flat = flattened(a)
        if return_index or return_inverse:
            ordered = _taken(flat, order := sorting_order(flat, 0))
        else:
            ordered = sorted_along(flat, 0)
        firsts = compute(flat.extents, _BOOL, is_first)
    else:
        order, ordered, firsts = _sorted_rows(a, axis := axis_of(axis, a.ndim))
    (starts,) = nonzero(firsts)
    distinct = _taken(ordered, starts)
    results = [moved(distinct, 0, axis) if axis else distinct]
    if return_index:
        results.append(_taken(order, starts))
    if return_inverse:
        results.append(empty(a.extents if axis is None else firsts.extents, INT))
        numbers = as_array(np.cumsum(firsts))
        with in_order(firsts.extents) as (i,):
            store(flattened(results[-1]), [current().let(order.at(i))], numbers.at(i) - 1)
    if return_counts:

        def count(k: PrimExpr) -> Any:
            return lazily(k + 1 < starts.count, starts.at(k + 1), firsts.count) - starts.at(k)

        results.append(compute(starts.extents, INT, count))
    return tuple(results) if len(results) > 1 else results[0]


@implements("numpy.union1d")
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(np.concatenate([flattened(ar1), flattened(ar2)]))


@implements("numpy.intersect1d")
def intersect1d(ar1: Any, ar2: Any) -> Any:
    both = sorted_along(as_array(np.concatenate([unique(ar1), unique(ar2)])), 0)
    last = both.count - 1

    def is_repeated(i: PrimExpr) -> PrimExpr:
        return (i < last) & op.equal(both.at(i), both.at(op.minimum(i + 1, last)))

    return _taken(both, *nonzero(compute(both.extents, _BOOL, is_repeated)))


@implements("numpy.setdiff1d")
def setdiff1d(ar1: Any, ar2: Any) -> Any:
    own = unique(ar1)
    return _taken(own, *nonzero(as_array(np.isin(own, as_array(ar2), invert=True))))

"""A ufunc's reductions and scans, and the functions that stand for them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ....ir.tir import PrimExpr, op
from ....ir.tir.intrinsics import all_of, select
from ..arrays.axes import (
    along,
    check_all,
    delivered,
    flattened,
    moved,
    rows_of,
    sample_of,
    with_axes_kept,
)
from ..arrays.elements import Dtype, Element, cast, choose, element_of, parts_of
from ..arrays.indexing import in_order
from ..arrays.maps import as_array, broadcast_to, compute, empty, fill, order_of, store
from ..arrays.masks import selected_of
from ..arrays.reductions import can_reduce, identity_of, reduced
from ..arrays.scalars import INT
from ..arrays.ufuncs import formula_of
from ..arrays.values import Array, Indices
from ..arrays.views import axes_of, axis_of
from ..errors import Unsupported
from ..program.builder import current, index
from .table import implements

_NO_VALUE: Any = object()
_WITH_NAN: dict[np.ufunc, np.ufunc] = {np.fmax: np.maximum, np.fmin: np.minimum}


def without_nan(a: Any, value: Any) -> Array:
    """Put a value in the place of each NaN."""
    a = as_array(a)
    return as_array(np.where(np.isnan(a), value, a)) if a.dtype.kind in "fc" else a


def _store_step(ufunc: np.ufunc, target: Array, at: Indices, total: Element, term: Element) -> None:
    """Store `ufunc(total, term)`. Both of its parts are computed before either is stored."""
    value = formula_of(ufunc, [target.dtype] * 2)(total, cast(term, target.dtype))
    store(target, at, element_of([*map(current().let, parts_of(value))]))


def _folded(ufunc: np.ufunc, rows: Array, dtype: Dtype, initial: Any) -> Array:
    """Reduce the last axis from left to right."""
    *extents, length = rows.extents
    if initial is None:
        start, result = 1, compute(extents, dtype, lambda *at: rows.at(*at, 0))
    else:
        first = as_array(initial, dtype)
        start, result = 0, compute(extents, dtype, lambda *at: first.at())
    with in_order([length - start, *extents]) as (step, *at):
        _store_step(ufunc, result, at, result.at(*at), rows.at(*at, step + start))
    return result


def _in_any_order(ufunc: np.ufunc, a: Array, axes: list[int], dtype: Dtype, where: Any) -> Array:
    if where is True and axes and (selected := selected_of(a)):
        a, where, axes = selected.whole, selected.selection.mask, list(range(selected.whole.ndim))
    mask = None if where is True else broadcast_to(as_array(where), a.extents)
    if mask is not None and mask.dtype.kind != "b":
        raise TypeError("`where` must hold booleans")

    def term(*at: PrimExpr) -> Element:
        value = a.at(*at, dtype=dtype)
        return value if mask is None else choose(mask.at(*at), value, identity_of(ufunc, dtype))

    return reduced(ufunc, a.extents, axes, dtype, term, order_of(a))


def _extreme_number(ufunc: np.ufunc, a: Array, axes: list[int]) -> Array:
    """Give a maximum or a minimum that skips NaN, unless there is nothing else."""
    if a.dtype.kind != "f":
        return _in_any_order(ufunc, a, axes, a.dtype, True)
    worst = -np.inf if ufunc is np.maximum else np.inf
    result = _in_any_order(ufunc, without_nan(a, worst), axes, a.dtype, True)
    with current().when(as_array(np.any(result == worst)).at()):
        is_nan = _in_any_order(np.logical_and, as_array(np.isnan(a)), axes, np.dtype(bool), True)
        fill(result, as_array(np.where(is_nan, np.nan, result)).at)
    return result


@implements("numpy.ufunc.reduce")
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = _NO_VALUE,
    where: Any = True,
) -> Any:
    a = as_array(array)
    axes = sorted(axes_of(axis, a.ndim))
    own = ufunc.reduce(sample_of(a), axis if axis is None else tuple(axes), dtype).dtype
    if isinstance(axis, list) or (isinstance(initial, Array) and initial.ndim):
        raise TypeError("`axis` cannot be a list, nor `initial` an array")
    has_initial = initial is not _NO_VALUE and initial is not None
    start = ufunc.identity if initial is _NO_VALUE else initial
    if start is None:
        message = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        has_terms = all_of(where is True, *(a.extents[k] > 0 for k in axes))
        current().require(has_terms, ValueError, message)
    if can_reduce(ufunc, own):
        result = _in_any_order(ufunc, a, axes, own, where)
        result = as_array(ufunc(result, as_array(initial, own))) if has_initial else result
    elif where is not True:
        raise Unsupported(f"`{ufunc.__name__}` cannot reduce with `where` here")
    elif ufunc in _WITH_NAN and own == a.dtype and not has_initial:
        result = _extreme_number(_WITH_NAN[ufunc], a, axes)
    else:
        result = _folded(ufunc, rows_of(a, axes), own, start)
    return delivered(with_axes_kept(result, axes, a.ndim) if keepdims else result, out)


@implements("numpy.ufunc.accumulate")
def accumulate(
    ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    a = as_array(array)
    axis = axis_of(axis, a.ndim)
    result = empty(a.extents, ufunc.accumulate(sample_of(a), axis, dtype).dtype)
    with current().when(a.extents[axis] > 0):
        first = [index(1) if k == axis else extent for k, extent in enumerate(a.extents)]
        fill(result.viewed(first, lambda *at: at), a.at)
        with in_order([extent - int(k == axis) for k, extent in enumerate(a.extents)]) as before:
            at = [place + int(k == axis) for k, place in enumerate(before)]
            _store_step(ufunc, result, at, result.at(*before), a.at(*at))
    return delivered(result, out)


@implements("numpy.ufunc.reduceat")
def reduceat(
    ufunc: np.ufunc, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    builder, a, starts = current(), as_array(array), as_array(indices)
    axis = axis_of(axis, a.ndim)
    own = ufunc.reduceat(sample_of(a), sample_of(starts) * 0, axis, dtype).dtype
    (count,), length, starts = starts.extents, a.extents[axis], as_array(starts, INT)
    check_all((starts >= 0) & (starts < a.shape[axis]), IndexError, "an index is out of bounds")
    result = empty([*a.extents[:axis], count, *a.extents[axis + 1 :]], own)
    source, target = moved(a, axis, 0), moved(result, axis, 0)
    with builder.loop(count) as k:
        start = builder.let(starts.at(k))
        stop = builder.let(select(k + 1 < count, starts.at(op.minimum(k + 1, count - 1)), length))
        with in_order(source.extents[1:]) as at:
            store(target, [k, *at], source.at(start, *at))
        with in_order([op.maximum(stop - start - 1, 0), *source.extents[1:]]) as (step, *at):
            _store_step(
                ufunc, target, [k, *at], target.at(k, *at), source.at(start + step + 1, *at)
            )
    return delivered(result, out)


def _total(ufunc: np.ufunc, a: Any, axis: Any = None, *options: Any, **named: Any) -> Any:
    return reduce(ufunc, a, axis, *options, **named)


def _extreme(ufunc: np.ufunc, a: Any, axis: Any = None, *options: Any, **named: Any) -> Any:
    return reduce(ufunc, a, axis, None, *options, **named)


def _scan(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    if axis is None:
        a, axis = flattened(a), 0
    return accumulate(ufunc, a, axis, dtype, out)


def _skipping_nan(body: Any, ufunc: np.ufunc, a: Any, *options: Any, **named: Any) -> Any:
    return body(ufunc, without_nan(a, ufunc.identity), *options, **named)


def register(body: Callable[..., Any], *names: str) -> None:
    """Register a partial application as some of NumPy's functions."""
    body.__module__ = __name__
    implements(*(f"numpy.{name}" for name in names))(body)


for _name, _ufunc in (("sum", np.add), ("prod", np.multiply)):
    register(partial(_total, _ufunc), _name, f"ndarray.{_name}")
    register(partial(_scan, _ufunc), f"cum{_name}", f"ndarray.cum{_name}")
    register(partial(_skipping_nan, _total, _ufunc), f"nan{_name}")
    register(partial(_skipping_nan, _scan, _ufunc), f"nancum{_name}")
register(partial(_extreme, np.maximum), "max", "amax", "ndarray.max")
register(partial(_extreme, np.minimum), "min", "amin", "ndarray.min")
register(partial(_extreme, np.fmax), "nanmax")
register(partial(_extreme, np.fmin), "nanmin")
register(partial(_extreme, np.logical_or), "any", "ndarray.any")
register(partial(_extreme, np.logical_and), "all", "ndarray.all")


@implements("numpy.ptp")
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    ends = (reduce(ufunc, a, axis, keepdims=keepdims) for ufunc in (np.maximum, np.minimum))
    return delivered(current().call(np.subtract, *ends), out)


@implements("numpy.count_nonzero")
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    count = reduce(np.add, as_array(a, np.dtype(bool)), axis, INT, keepdims=keepdims)
    gives_python = axis is None and not keepdims and isinstance(np.count_nonzero([1]), int)
    return current().call(int, count) if gives_python else count  # As before NumPy 2.3.


@implements("numpy.trace", "numpy.ndarray.trace")
def trace(
    a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Any:
    a = as_array(a)
    first, second = axes_of((axis1, axis2), a.ndim)
    a = (
        along(a, second, slice(offset, None))
        if offset >= 0
        else along(a, first, slice(-offset, None))
    )
    a = moved(moved(a, first, -1), second - (second > first), -1)
    extents = [*a.extents[:-2], current().least(*a.extents[-2:])]
    return reduce(np.add, a.viewed(extents, lambda *at: [*at, at[-1]]), -1, dtype, out)

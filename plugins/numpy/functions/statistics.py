"""Means, spreads, quantiles and correlations."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ....ir.tir import op
from ..arrays.axes import (
    check_all,
    count_of,
    delivered,
    moved,
    real_array,
    require_shape,
    rows_of,
    sample_of,
    with_axes_kept,
)
from ..arrays.elements import choose, constant, lazily
from ..arrays.maps import as_array, broadcast_to, compute
from ..arrays.ordering import order_statistics
from ..arrays.scalars import INT, as_index, is_python, promotable
from ..arrays.values import Array, size_value
from ..arrays.views import axes_of
from ..errors import Unsupported
from ..program.builder import current, index
from .reductions import reduce, register
from .table import implements

_DOUBLE = np.dtype(np.float64)


def inexact(value: Any) -> Array:
    """Give an array of floats or of complex numbers."""
    array = as_array(value)
    return array if array.dtype.kind in "fc" else as_array(array, _DOUBLE)


def squared_size(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def _count(a: Array, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        return size_value(count_of(a, axes_of(axis, a.ndim)))
    return reduce(np.add, broadcast_to(as_array(where), a.extents), axis, INT, keepdims=keepdims)


def _divided(total: Any, count: Any) -> Any:
    """Divide, and keep the dtype."""
    return delivered(as_array(np.divide(as_array(total), count), total.dtype))


@implements("numpy.mean", "numpy.ndarray.mean")
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    a = as_array(a)
    own = np.mean(sample_of(a), dtype=dtype).dtype
    wide = np.float32 if own == np.float16 else own
    total = reduce(np.add, a, axis, wide, keepdims=keepdims, where=where)
    return delivered(as_array(_divided(total, _count(a, axis, keepdims, where)), own), out)


@implements("numpy.var", "numpy.ndarray.var")
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        raise Unsupported("a variance is computed in floating point here")
    a = as_array(a)
    centre = mean(a, axis, dtype, keepdims=axis is not None, where=where)
    total = reduce(np.add, squared_size(a - centre), axis, dtype, keepdims=keepdims, where=where)
    freedom = current().call(np.maximum, _count(a, axis, keepdims, where) - ddof, 0)
    return delivered(_divided(total, freedom), out)


def _numbers_in(a: Any, where: Any) -> Any:
    return ~np.isnan(a) & where if a.dtype.kind in "fc" else where


@implements("numpy.nanmean")
def nanmean(a: Any, axis: Any = None, dtype: Any = None, *options: Any, **named: Any) -> Any:
    if (a := as_array(a)).dtype.kind in "fc" and np.dtype(dtype).kind not in "fc":
        raise TypeError("If a is inexact, then dtype must be inexact")
    where = _numbers_in(a, named.pop("where", True))
    return mean(a, axis, dtype, *options, where=where, **named)


@implements("numpy.nanvar")
def nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    where = _numbers_in(a := as_array(a), where)
    result = var(a, axis, dtype, None, ddof, keepdims, where=where)
    if a.dtype.kind in "fc":
        result = np.where(_count(a, axis, keepdims, where) > ddof, as_array(result), np.nan)
    return delivered(result, out)


def _deviation(
    variance: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    *options: Any,
    **named: Any,
) -> Any:
    return delivered(np.sqrt(variance(a, axis, dtype, None, *options, **named)), out)


register(partial(_deviation, var), "std", "ndarray.std")
register(partial(_deviation, nanvar), "nanstd")


@implements("numpy.average")
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = as_array(a)
    if weights is None:
        result, scale = mean(a, axis, keepdims=keepdims), _count(a, axis, keepdims, True)
        current().require(as_array(result).count > 0, ZeroDivisionError, "division by zero")
    else:
        weights, message = as_array(weights), "the weights have another shape than the array"
        if weights.ndim == a.ndim and axis is None or weights.ndim == a.ndim > 1:
            require_shape(weights, a.extents, message)
        else:
            (place,) = axes_of(axis, a.ndim)
            require_shape(weights, [a.extents[place]], message)
            weights = with_axes_kept(weights, [k for k in range(a.ndim) if k != place], a.ndim)
        own = np.result_type(a.dtype, weights.dtype, *[_DOUBLE] * (a.dtype.kind in "biu"))
        scale = reduce(np.add, weights, axis, own, keepdims=keepdims)
        check_all(scale != 0, ZeroDivisionError, "Weights sum to zero, can't be normalized")
        result = reduce(np.add, np.multiply(a, weights, dtype=own), axis, keepdims=keepdims) / scale
    if not returned:
        return result
    each = broadcast_to(as_array(scale, result.dtype), as_array(result).extents)
    return result, delivered(compute(each.extents, each.dtype, each.at))


def _neighbours(rows: Array, q: Array, skips_nan: bool) -> tuple[Any, Any, Any]:
    """Give the elements on either side of each quantile, and its rank. `q`'s axis comes last."""
    current().require(rows.extents[-1] > 0, ValueError, "there are no elements", is_ours=True)
    size = rows.shape[-1]
    count = _count(rows, -1, True, _numbers_in(rows, True))
    last = as_array(current().call(np.maximum, count - 1, 0))
    rank = as_array(last, q.dtype) * q
    below = np.minimum(as_array(np.floor(rank), INT), last)
    above = np.minimum(below + 1, last)
    if not skips_nan and rows.dtype.kind == "f":  # NaN sorts last, and is then every quantile.
        below, above = (np.where(count < size, size - 1, each) for each in (below, above))
    extents = [*rows.extents[:-1], *q.extents]
    low, high = (broadcast_to(as_array(each), extents) for each in (below, above))
    ranks = compute(
        [*extents, index(2)], INT, lambda *i: choose(i[-1] < 1, low.at(*i[:-1]), high.at(*i[:-1]))
    )
    found = order_statistics(rows, ranks)
    return found[..., 0], found[..., 1], rank


def _nan_if_empty(rows: Array) -> Array:
    *outer, length = rows.extents
    if current().expects(length > 0):
        return rows
    rows = inexact(rows)
    nan, extents = constant(np.nan, rows.dtype), [*outer, op.maximum(length, 1)]
    return compute(extents, rows.dtype, lambda *at: lazily(at[-1] < length, rows.at(*at), nan))


def _median(
    skips_nan: bool,
    a: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Any:
    a = real_array(a)
    axes = axes_of(axis, a.ndim)
    low, high, rank = _neighbours(_nan_if_empty(rows_of(a, axes)), as_array(0.5)[None], skips_nan)
    low, own = inexact(low), inexact(low).dtype
    middle = np.add(low, high, dtype=np.result_type(own, np.float32)) / 2
    result = as_array(np.where(rank == np.floor(rank), low, middle), own)[..., 0]
    return delivered(with_axes_kept(result, axes, a.ndim) if keepdims else result, out)


def _interpolated(low: Any, high: Any, weight: Any) -> Any:
    """Go from the nearer end, so that both ends are exact."""
    gap = high - low
    return np.where(weight >= 0.5, high - gap * (1 - weight), low + gap * weight)


def _quantile(
    original: Any,
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    a, given = real_array(a), real_array(q)
    if given.ndim > 1 or (given.dtype.kind == "f" and given.dtype != _DOUBLE):
        raise Unsupported("quantiles must be one double or a vector of them here")
    example = promotable(q) + 0.5 if is_python(q) else sample_of(given) / 2
    own, axes = original(sample_of(a), example, method=method).dtype, axes_of(axis, a.ndim)
    is_percent = "percent" in original.__name__
    if given.dtype.kind != "f" and not is_percent:
        raise Unsupported("a quantile must be a float here")
    shares = as_array(given, _DOUBLE)[(None,) * (1 - given.ndim)] / (100 if is_percent else 1)
    check_all((shares >= 0) & (shares <= 1), ValueError, "a quantile is out of range")
    low, high, rank = _neighbours(rows_of(a, axes), shares, "nan" in original.__name__)
    weight = rank - np.floor(rank)
    choices = {
        "linear": lambda: _interpolated(low, high, weight),
        "lower": lambda: low,
        "higher": lambda: np.where(weight > 0, high, low),
        "nearest": lambda: np.where(np.rint(rank) > rank, high, low),
        "midpoint": lambda: _interpolated(
            low, np.where(weight > 0, high, low), np.ceil(weight) / 2
        ),
    }
    if method not in choices:
        raise Unsupported(f"the method {method!r} has no compiled form")
    result = as_array(choices[method](), own)
    result = moved(result, -1, 0) if given.ndim else result[..., 0]
    result = compute(result.extents, own, result.at)
    return delivered(with_axes_kept(result, axes, a.ndim) if keepdims else result, out)


register(partial(_median, False), "median")
register(partial(_median, True), "nanmedian")
for _name in ("quantile", "percentile", "nanquantile", "nanpercentile"):
    register(partial(_quantile, getattr(np, _name)), _name)


def _variables(m: Any, rowvar: bool) -> Array:
    """Give a row for each variable."""
    if (m := as_array(m)).ndim > 2:
        raise ValueError("m has more than 2 dimensions")
    rows: Array = m[(None,) * (2 - m.ndim) + (...,)]
    if not rowvar and m.ndim == 2:  # Releases of NumPy disagree about a single observation.
        current().require(m.extents[0] > 1, ValueError, "one observation", is_ours=True)
        return moved(m, 0, 1)
    return rows


def _covariances(m: Any, y: Any, rowvar: bool, ddof: Any, dtype: Any) -> Any:
    parts = [_variables(each, rowvar) for each in (m, y) if each is not None]
    own = np.result_type(*(e.dtype for e in parts), _DOUBLE) if dtype is None else np.dtype(dtype)
    if own.kind not in "fc":
        raise TypeError("a covariance is computed in floating point")
    x = as_array(parts[0] if y is None else np.concatenate(parts), own)
    current().require(x.extents[0] > 0, ValueError, "there are no variables", is_ours=True)
    x = x - mean(x, 1, keepdims=True)
    freedom = as_array(current().call(np.maximum, x.shape[1] - ddof, 0))
    return as_array((x @ (np.conjugate(x) if own.kind == "c" else x).T) * (1 / freedom), own)


def _squeezed(matrix: Array) -> Array:
    view: Array = matrix[0, 0, ...] if matrix.shape[0] == 1 else matrix
    return view


@implements("numpy.cov")
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    *,
    dtype: Any = None,
) -> Array:
    ddof = int(not bias) if ddof is None else size_value(as_index(ddof))
    return _squeezed(_covariances(m, y, rowvar, ddof, dtype))


@implements("numpy.corrcoef")
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = _covariances(x, y, rowvar, 1, dtype)
    spread = np.sqrt(c.viewed(c.extents[:1], lambda i: (i, i)).real)
    c = c / spread[:, None] / spread
    for part in (c.real, c.imag)[: 1 + (c.dtype.kind == "c")]:
        np.clip(part, -1, 1, out=part)
    return delivered(_squeezed(c))

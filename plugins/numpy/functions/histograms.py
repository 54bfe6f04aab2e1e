"""Counting elements by bins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ....ir.tir import PrimExpr, op
from ....ir.tir.intrinsics import all_of, select
from ..arrays.axes import check_all, real_array, require_shape
from ..arrays.elements import Dtype, cast, constant
from ..arrays.indexing import in_order
from ..arrays.maps import as_array, compute, store
from ..arrays.ordering import insertion_points
from ..arrays.reductions import reduced
from ..arrays.row_sorts import clamped
from ..arrays.scalars import INT, as_index, is_scalar, promotable
from ..arrays.values import Array, Indices
from ..errors import Unsupported
from ..program.builder import Failure, current, index
from .table import implements

_DOUBLE = np.dtype(np.float64)


def _tallied(extents: Indices, bins: Sequence[Array], weights: Any, dtype: Dtype) -> Array:
    """Add each element's weight, or 1, to its bin. `bins` has its index along each axis."""
    totals = compute(extents, dtype, lambda *at: constant(0, dtype))
    if weights is not None:
        weights = real_array(weights)
        require_shape(weights, bins[0].extents, "the weights have another shape than the array")
    with in_order(bins[0].extents) as at:
        place = [current().let(index(each.at(*at))) for each in bins]
        amount = constant(1, dtype) if weights is None else weights.at(*at, dtype=dtype)
        store(totals, place, totals.at(*place) + amount)
    return totals


@implements("numpy.bincount")
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Array:
    builder, x, least = current(), as_array(x), as_index(minlength)
    if x.ndim != 1 or not np.can_cast(x.dtype, INT):
        raise TypeError("only a vector of integers can be counted")
    builder.require(least >= 0, ValueError, "'minlength' must not be negative")
    if weights is not None and builder.decide(x.count > 0) is False:
        raise Unsupported("NumPy gives integers for no weights at all")
    dtype = INT if weights is None else _DOUBLE
    if (
        x.dtype.kind == "u"
        and x.dtype.itemsize < 4
        and builder.proves(least > np.iinfo(x.dtype).max)
    ):
        return _tallied([least], [x], weights, dtype)
    # As an unsigned number, a negative one is greater than any other.
    unsigned = np.dtype(f"u{x.dtype.itemsize}")
    most = builder.let(index(reduced(np.maximum, x.extents, [0], unsigned, x.at).at()))
    if x.dtype.kind == "i":
        is_natural = (most >= 0) & (most <= int(np.iinfo(x.dtype).max))
        builder.check(is_natural, Failure(ValueError, "the array must have no negative elements"))
    builder.check(most < 1 << 48, Failure(MemoryError, "there are too many bins"))
    needed, length = select(x.count > 0, most + 1, 0), least
    if op.is_constant(least, 0) or not builder.guesses(needed <= least):
        length = builder.let(op.maximum(needed, least))
        builder.analyzer.assume(length >= 0)
    return _tallied([length], [x], weights, dtype)


class _Bins(NamedTuple):
    edges: Array
    places: Array
    """Each element's bin. One past the last takes those that belong to none."""


def _narrowest(count: PrimExpr) -> Dtype:
    """Give a dtype for the bins of all elements, which are written to memory and read again."""
    return np.dtype(np.uint16) if current().proves(count < 1 << 16) else INT


def _outer_edges(a: Array, limits: Any) -> list[Any]:
    if limits is None:
        ends = [
            reduced(f, a.extents, range(a.ndim), a.dtype, a.at) for f in (np.minimum, np.maximum)
        ]
        limits = [np.where(a.size > 0, end, a.dtype.type(k))[()] for k, end in enumerate(ends)]
    low, high = limits
    first, last = as_array(low), as_array(high)
    check_all(np.isfinite(first) & np.isfinite(last), ValueError, "the range is not finite")
    check_all(first <= last, ValueError, "max must be larger than min in range parameter.")
    return [low, high]


def _even_bins(a: Array, number: Any, limits: Any, *, in_own_dtype: bool) -> _Bins:
    builder, count, ends = current(), as_index(number), _outer_edges(a, limits)
    builder.require(count > 0, ValueError, "`bins` must be positive, when an integer")
    working = np.result_type(*map(promotable, ends), 0.0)
    dtype = np.result_type(*map(promotable, ends), a.dtype, 0.0) if in_own_dtype else working
    low, high = (as_array(end, working).at() for end in ends)
    margin = select(op.equal(low, high), constant(0.5, working), constant(0, working))
    low, high = builder.let(low - margin), builder.let(high + margin)
    step = builder.let((high - low) / cast(count, working))
    edges = compute(
        [count + 1], dtype, lambda k: select(k < count, cast(k, working) * step + low, high)
    )
    check_all(edges[:-1] < edges[1:], ValueError, "Too many bins", is_ours=not in_own_dtype)
    common = np.result_type(dtype, a.dtype)
    first, last = (builder.let(edges.at(k, dtype=common)) for k in (0, count))
    scale = builder.let(cast(count, common) / (last - first))

    def place(*at: PrimExpr) -> PrimExpr:
        """Estimate the bin, which rounding may miss by one, and then ask its edges."""
        x = a.at(*at, dtype=common)
        is_inside = (x >= first) & (x <= last)
        offset = (select(is_inside, x, first) - first) * scale
        guess = clamped(index(offset), 0, count - 1)
        below, above = (edges.at(guess + k, dtype=common) for k in (0, 1))
        found = op.minimum(guess - index(x < below) + index(x >= above), count - 1)
        return select(is_inside, found, count)

    return _Bins(edges, compute(a.extents, _narrowest(count), place))


def _bins_of(a: Array, bins: Any, limits: Any, *, in_own_dtype: bool) -> _Bins:
    if a.dtype.kind == "b" or a.dtype == np.float16:
        raise Unsupported(f"a histogram of {a.dtype} has no compiled form")
    if is_scalar(bins):
        return _even_bins(a, bins, limits, in_own_dtype=in_own_dtype)
    edges = real_array(bins)
    count, common = edges.count - 1, np.result_type(edges.dtype, a.dtype)
    current().require(all_of(edges.ndim == 1, count > 0), ValueError, "no bins", is_ours=True)
    check_all(~(edges[:-1] > edges[1:]), ValueError, "`bins` must increase monotonically")
    check_all(~np.isnan(edges), ValueError, "a bin's edge is NaN", is_ours=True)
    table, keys = as_array(edges, common), as_array(a, common)
    after = insertion_points(table, keys, after_equals=True)

    def place(*at: PrimExpr) -> PrimExpr:
        is_inside = (after.at(*at) > 0) & (keys.at(*at) <= table.at(count))
        return select(is_inside, op.minimum(after.at(*at), count) - 1, count)

    return _Bins(edges, compute(a.extents, _narrowest(count), place))


@implements("numpy.histogram")
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Array]:
    edges, places = _bins_of(real_array(a), bins, range, in_own_dtype=True)
    own = INT if weights is None else real_array(weights).dtype
    if own != INT and own.kind != "f":
        raise Unsupported(f"weights of {own} have no compiled form")
    totals = _tallied(edges.extents, [places], weights, INT if own == INT else _DOUBLE)
    counts = as_array(totals[:-1], own)
    if density:
        return counts / as_array(edges[1:] - edges[:-1], _DOUBLE) / counts.sum(), edges
    return counts, edges


@implements("numpy.histogram2d")
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Array, Array]:
    x, y = real_array(x), real_array(y)
    for each in (x, y):
        require_shape(each, [x.count], "x and y must be vectors of the same length")
    if isinstance(bins, Array) and bins.ndim == 1:
        current().require(bins.count > 2, ValueError, "too few edges", is_ours=True)
        bins = bins, bins
    pair = bins if not is_scalar(bins) and len(bins) <= 2 else (bins, bins)
    own = np.result_type(x.dtype, y.dtype)
    (rows, first), (columns, second) = (
        _bins_of(as_array(a, own), each, limits, in_own_dtype=False)
        for a, each, limits in zip(
            (x, y), pair, (None, None) if range is None else range, strict=True
        )
    )
    counts = _tallied([rows.count, columns.count], [first, second], weights, _DOUBLE)[:-1, :-1]
    if density:
        counts = (
            counts / (rows[1:] - rows[:-1])[:, None] / (columns[1:] - columns[:-1]) / counts.sum()
        )
    return counts, rows, columns

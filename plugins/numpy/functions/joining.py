"""Joining, splitting and repeating arrays."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ....ir.tir import PrimExpr, op
from ..arrays.aliases import assign
from ..arrays.indexing import position
from ..arrays.maps import as_array, compute, empty, fill, order_of
from ..arrays.scalars import INT, as_index, dtype_of, is_scalar, promotable
from ..arrays.ufuncs import into
from ..arrays.values import Array, Indices
from ..arrays.views import axis_of, extents_of
from ..errors import Unsupported
from ..program.builder import current, index
from .grids import points_of
from .shapes import at_least, expand_dims
from .table import followed, implements


def replaced(items: Indices, axis: int, item: PrimExpr) -> list[PrimExpr]:
    return [*items[:axis], item, *items[axis + 1 :]]


def with_axis(a: Any, axis: Any) -> tuple[Array, int]:
    """Read an array that is not changed and its `axis`, where None stands for all elements."""
    a = as_array(a)
    if axis is None:
        return a if a.ndim == 1 else a.flatten(), 0
    return a, axis_of(axis, a.ndim)


def _section(array: Array, axis: int, start: PrimExpr, length: PrimExpr) -> Array:
    extents = replaced(array.extents, axis, length)
    return array.viewed(extents, lambda *at: replaced(at, axis, start + at[axis]))


def _sequence(arrays: Any) -> list[Any]:
    if not isinstance(arrays, list | tuple | Array):
        raise TypeError("arrays to join must be passed as a sequence")
    return list(arrays)


def _rows_joined(rows: Array, axis: Any) -> Array:
    """Concatenate an array's rows, of which there may be any number."""
    current().require(rows.extents[0] > 0, ValueError, "need at least one array to concatenate")
    count, *extents = rows.extents
    size = extents[axis := axis_of(axis, len(extents))]

    def element(*at: PrimExpr) -> Any:
        if op.is_constant(size, 1):
            return rows.at(at[axis], *replaced(at, axis, index(0)))
        return rows.at(at[axis] // size, *replaced(at, axis, at[axis] % size))

    return compute(replaced(extents, axis, count * size), rows.dtype, element)


@implements("numpy.concatenate")
def concatenate(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Any:
    if isinstance(arrays, Array) and axis is not None:
        arrays = [_rows_joined(arrays, axis)]
    given = _sequence(arrays)
    if any(map(is_scalar, given)) or (out is not None and dtype is not None):
        raise Unsupported("only arrays can be joined, into either `out` or a `dtype`")
    parts, (axis, *_) = zip(*(with_axis(each, axis) for each in given), strict=True)
    dtype = dtype if out is None else out.dtype
    own = np.result_type(*(e.dtype for e in parts)) if dtype is None else np.dtype(dtype)
    extents = replaced(parts[0].extents, axis, sum((e.extents[axis] for e in parts), index(0)))
    for part in parts:
        if not np.can_cast(part.dtype, own, "same_kind"):
            raise TypeError(f"cannot cast {part.dtype} to {own}")
        for pair in zip(replaced(part.extents, axis, extents[axis]), extents, strict=True):
            message = "the arrays' dimensions must match, except along the axis of concatenation"
            current().require(op.equal(*pair), ValueError, message)
    result, start = empty(extents, own, order_of(*parts)), index(0)
    for part in parts:
        fill(_section(result, axis, start, part.extents[axis]), part.at)
        start += part.extents[axis]
    return into_same_shape(out, result)


def into_same_shape(out: Any, result: Any) -> Any:
    """Do as `into` does, for a function whose `out` does not broadcast."""
    if out is not None:
        for pair in zip(out.extents, as_array(result).extents, strict=True):
            current().require(op.equal(*pair), ValueError, "the output array has the wrong shape")
        if out.dtype != dtype_of(result):
            raise Unsupported("`out` has another dtype than the result")
    return into(out, result)


@implements("numpy.stack")
def stack(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Any:
    if isinstance(arrays, Array):
        rows = expand_dims(arrays, axis_of(axis, arrays.ndim) + 1)
        return concatenate(rows, axis, out, dtype=dtype)
    parts = [expand_dims(each, operator.index(axis)) for each in _sequence(arrays)]
    return concatenate(parts, axis, out, dtype=dtype)


@implements("numpy.hstack")
def hstack(tup: Any, *, dtype: Any = None) -> Any:
    if isinstance(tup, Array) and tup.ndim > 1:
        return concatenate(tup, int(tup.ndim > 2), dtype=dtype)
    parts = at_least(1, _sequence(tup))
    return concatenate(parts, int(parts[0].ndim > 1), dtype=dtype)


@implements("numpy.vstack")
def vstack(tup: Any, *, dtype: Any = None) -> Any:
    if isinstance(tup, Array) and tup.ndim > 1:
        return (stack if tup.ndim == 2 else concatenate)(tup, dtype=dtype)
    return concatenate(at_least(2, _sequence(tup)), dtype=dtype)


@implements("numpy.dstack")
def dstack(tup: Any) -> Any:
    return concatenate(at_least(3, _sequence(tup)), 2)


def _as_columns(values: Sequence[Any]) -> list[Array]:
    return [each if each.ndim > 1 else each[:, None] for each in at_least(1, values)]


@implements("numpy.column_stack")
def column_stack(tup: Any) -> Any:
    if isinstance(tup, Array) and tup.ndim == 2:
        return stack(tup, 1)
    return concatenate(_as_columns(_sequence(tup)), 1)


@implements("numpy.append")
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate([as_array(arr), as_array(values)], axis)


@implements("numpy.r_.__class__.__getitem__")  # It is `c_`'s too.
def joined_by_index(joiner: Any, key: Any) -> Any:
    items = [
        points_of(e, is_alone=True) if isinstance(e, slice) else e if is_scalar(e) else as_array(e)
        for e in (key if isinstance(key, tuple) else [key])
    ]
    dtype = np.result_type(*map(promotable, items))
    parts = [as_array(each, dtype) for each in items]
    if {type(np.c_): True, type(np.r_): False}[type(joiner.example)]:
        return concatenate(_as_columns(parts), -1)
    return concatenate(at_least(1, parts))


@implements("numpy.array_split")
def array_split(ary: Array, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    axis = axis_of(axis, ary.ndim)
    if not is_scalar(indices_or_sections):
        bounds = pairwise([0, *indices_or_sections, None])
        return [ary[(*[slice(None)] * axis, slice(*each))] for each in bounds]
    if (count := operator.index(indices_or_sections)) <= 0:
        raise ValueError("number sections must be larger than 0.")
    each, extra = ary.extents[axis] // count, ary.extents[axis] % count
    extra = index(0) if current().proves(op.equal(extra, 0)) else extra
    starts = [each * k + op.minimum(extra, k) for k in range(count + 1)]
    return [_section(ary, axis, start, stop - start) for start, stop in pairwise(starts)]


@implements("numpy.split")
def split(ary: Array, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    if not is_scalar(indices_or_sections):
        return array_split(ary, indices_or_sections, axis)
    if (count := operator.index(indices_or_sections)) <= 0:
        raise ValueError("number sections must be larger than 0.")
    extent = ary.extents[axis := axis_of(axis, ary.ndim)]
    message = "array split does not result in an equal division"
    current().require(op.equal(extent % count, 0), ValueError, message)
    return [_section(ary, axis, extent // count * k, extent // count) for k in range(count)]


@implements("numpy.hsplit")
def hsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    return split(ary, indices_or_sections, int(ary.ndim > 1))


@implements("numpy.vsplit")
def vsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    if ary.ndim < 2:
        raise ValueError("vsplit only works on arrays of 2 or more dimensions")
    return split(ary, indices_or_sections)


@implements("numpy.dsplit")
def dsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    return split(ary, indices_or_sections, 2)


@implements("numpy.unstack")
def unstack(x: Any, *, axis: Any = 0) -> tuple[Any, ...]:
    return tuple(np.moveaxis(x, operator.index(axis), 0))


@implements("numpy.tile")
def tile(A: Any, reps: Any) -> Array:
    a, counts = as_array(A), extents_of(reps)
    a = a[(*[None] * (len(counts) - a.ndim), ...)]
    pairs = list(zip(a.extents, [index(1)] * (a.ndim - len(counts)) + counts, strict=True))

    def element(*at: PrimExpr) -> Any:
        axes = zip(at, pairs, strict=True)
        return a.at(*(i if op.is_constant(count, 1) else i % extent for i, (extent, count) in axes))

    return compute([extent * count for extent, count in pairs], a.dtype, element)


@implements("numpy.repeat", "numpy.ndarray.repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = with_axis(a, axis)
    if not is_scalar(repeats):
        if not np.can_cast((counts := as_array(repeats)).dtype, INT):
            raise TypeError("repeats must be integers")
        each = np.broadcast_to(as_array(counts, INT), a.shape[axis])
        return np.take(a, current().call(repeated_indices, each), axis)
    (count,) = extents_of(repeats)
    extents = replaced(a.extents, axis, a.extents[axis] * count)
    return compute(extents, a.dtype, lambda *at: a.at(*replaced(at, axis, at[axis] // count)))


@implements(f"{__name__}.repeated_indices")
@followed
def repeated_indices(counts: Any) -> Any:
    if (counts < 0).any():
        raise ValueError("repeats may not contain negative values.")
    indices, end = np.empty(counts.sum(), np.int64), 0
    for place in range(len(counts)):
        for _ in range(counts[place]):
            indices[end] = place
            end += 1
    return indices


@implements("numpy.delete")
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    a, axis = with_axis(arr, axis)
    if is_scalar(obj) and dtype_of(obj).kind in "iu":
        gap, extents = position(a, axis, obj), replaced(a.extents, axis, a.extents[axis] - 1)
        return compute(
            extents,
            a.dtype,
            lambda *at: a.at(*replaced(at, axis, at[axis] + index(at[axis] >= gap))),
        )
    is_kept = current().call(np.ones, a.shape[axis], bool)
    is_kept[list(obj) if isinstance(obj, tuple) else obj] = False
    return np.compress(is_kept, a, axis)


@implements("numpy.insert")
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Array:
    builder, (a, axis) = current(), with_axis(arr, axis)
    if dtype_of(obj).kind not in "iu":
        raise Unsupported("only one place to insert at can be compiled")
    place, extent = as_index(obj), a.extents[axis]
    message = "the index at which to insert is out of bounds"
    builder.require(op.logical_and(place >= -extent, place <= extent), IndexError, message)
    place = builder.simplified(place + extent * index(place < 0))
    new = np.moveaxis(builder.call(np.array, values, a.dtype, ndmin=a.ndim), 0, axis)
    count = as_index(new.shape[axis])
    result = empty(replaced(a.extents, axis, extent + count), a.dtype, order_of(a))
    fill(_section(result, axis, index(0), place), a.at)
    assign(_section(result, axis, place, count), new)
    rest = _section(a, axis, place, extent - place)
    fill(_section(result, axis, place + count, extent - place), rest.at)
    return result

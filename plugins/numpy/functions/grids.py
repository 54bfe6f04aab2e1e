"""Evenly spaced numbers, and grids of coordinates."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ....ir.tir import op
from ..arrays.elements import cast, choose
from ..arrays.indexing import nonzero
from ..arrays.maps import as_array, broadcast_to, compute
from ..arrays.scalars import INT, as_element, as_index, dtype_of, is_python, is_scalar, promotable
from ..arrays.values import Array, Indices, size_value
from ..arrays.views import extents_of
from ..errors import Unsupported
from ..program.builder import current, index
from .creation import arange, copy, empty
from .table import implements, lazy


@implements("numpy.linspace")
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
) -> Any:
    if not (is_scalar(start) and is_scalar(stop)):
        raise Unsupported("the ends of a `linspace` must be numbers here")
    builder, (count,) = current(), extents_of([num])
    own = np.result_type(promotable(start), promotable(stop), 0.0)
    intervals = count - 1 if endpoint else count
    if retstep:
        builder.require(intervals > 0, ValueError, "a single point has no step", is_ours=True)
    width = builder.call(np.subtract, stop, start, dtype=own)
    step = builder.call(np.divide, width, size_value(op.maximum(intervals, 1)))
    first, last, delta = (as_element(each, own) for each in (start, stop, step))

    def element(place: Any) -> Any:
        value = cast(place, own) * delta + first
        return choose(op.equal(place, op.maximum(intervals, 1)), last, value) if endpoint else value

    points: Any = compute([count], own, element)
    if dtype is not None:
        points = as_array(
            np.floor(points) if np.dtype(dtype).kind in "iu" else points, np.dtype(dtype)
        )
    return (points, step) if retstep else points


@implements("numpy.logspace")
def logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None
) -> Array:
    if not is_python(base):
        raise Unsupported("the base of a `logspace` must be one of Python's numbers here")
    powers = np.power(base, linspace(start, stop, num, endpoint))
    return as_array(powers, None if dtype is None else np.dtype(dtype))


def along(vector: Array, axis: int, ndim: int) -> Array:
    """View a vector as an array that has only one long axis."""
    extents = [vector.extents[0] if k == axis else index(1) for k in range(ndim)]
    return vector.viewed(extents, lambda *at: [at[axis]])


def _open_grid(vectors: list[Array]) -> tuple[Array, ...]:
    return tuple(along(each, axis, len(vectors)) for axis, each in enumerate(vectors))


def _dense_grid(vectors: list[Array], dtype: Any) -> Array:
    """A formula, not a fill for each plane, so that a plane's readers need no memory."""

    def element(plane: Any, *at: Any) -> Any:
        value = vectors[-1].at(at[-1])
        for axis, each in enumerate(vectors[:-1]):
            value = choose(op.equal(plane, axis), each.at(at[axis]), value)
        return value

    if not vectors:
        return empty(0, dtype)
    return compute([index(len(vectors)), *(e.extents[0] for e in vectors)], dtype, element)


@implements("numpy.meshgrid")
def meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy") -> tuple[Array, ...]:
    vectors = [as_array(each).reshape(-1) for each in xi]
    axes = list(range(len(xi)))
    if {"xy": True, "ij": False}[indexing]:
        axes[:2] = axes[1::-1]
    extents: Indices = [vectors[k].extents[0] for k in axes]
    views = (along(each, axis, len(xi)) for each, axis in zip(vectors, axes, strict=True))
    return tuple(copy(each if sparse else broadcast_to(each, extents), "C") for each in views)


def points_of(key: slice, *, is_alone: bool) -> Array:
    """Read a slice as `mgrid` does. An imaginary step is a number of points."""
    start, step = 0 if key.start is None else key.start, 1 if key.step is None else key.step
    builder, ends = current(), (start, key.stop, step)
    if not all(is_python(each) or dtype_of(each) in (INT, np.float64) for each in ends):
        raise Unsupported("the ends of a grid must have 64 bits here")
    if dtype_of(step).kind == "c":
        return as_array(builder.call(np.linspace, start, key.stop, builder.call(int, abs(step))))
    dtype = np.result_type(INT, *map(dtype_of, ends))
    if is_alone or dtype == INT:
        if not is_alone:
            distance = as_index(key.stop) - as_index(start)
            message = "a grid's step leads away from its end"
            builder.require(distance * as_index(step) >= 0, ValueError, message, is_ours=True)
        return arange(*ends)
    (count,) = extents_of([builder.call(math.ceil, (key.stop - start) / step)])
    return as_array(arange(size_value(count), dtype=dtype) * step + start)


@implements("numpy.mgrid.__class__.__getitem__")  # It is `ogrid`'s too.
def grid(maker: Any, key: Any) -> Any:
    if isinstance(key, slice):
        return points_of(key, is_alone=True)
    vectors = [points_of(each, is_alone=False) for each in key]
    dtype = np.result_type(*(each.dtype for each in vectors))
    vectors = [as_array(each, dtype) for each in vectors]
    is_open = {type(np.ogrid): True, type(np.mgrid): False}[type(maker.example)]
    return _open_grid(vectors) if is_open else _dense_grid(vectors, dtype)


@implements("numpy.indices")
@lazy
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    vectors = [arange(size_value(each), dtype=dtype) for each in extents_of(tuple(dimensions))]
    return _open_grid(vectors) if sparse else _dense_grid(vectors, np.dtype(dtype))


@implements("numpy.fromfunction")
@lazy
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **keywords: Any) -> Any:
    extents = extents_of(tuple(shape))
    planes = [copy(broadcast_to(each, extents), "C") for each in indices(shape, dtype, True)]
    return current().call(function, *planes, **keywords)


@implements("numpy.ix_")
def open_mesh(*args: Any) -> tuple[Array, ...]:
    vectors = [as_array(e, INT if isinstance(e, list | tuple) and not e else None) for e in args]
    if any(each.ndim != 1 for each in vectors):
        raise ValueError("Cross index must be 1 dimensional")
    return _open_grid([nonzero(e)[0] if e.dtype.kind == "b" else e for e in vectors])

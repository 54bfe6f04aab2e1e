"""New arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ....ir.tir import op
from ..arrays import maps
from ..arrays.aliases import assign
from ..arrays.elements import cast
from ..arrays.maps import Order, as_array, compute, copy_of, order_of
from ..arrays.scalars import INT, as_element, as_index, dtype_of, is_scalar, scalar
from ..arrays.values import Array
from ..arrays.views import extents_of, is_contiguous, transposed
from ..errors import Unsupported
from ..program.builder import current
from ..python.sequences import Range
from .table import implements, lazy


def _order(order: str | None, ndim: int, like: Array | None = None) -> Order:
    if order in ("K", "A") and like is not None:
        return order_of(like)
    return {"C": None, None: None, "K": None, "F": range(ndim)[::-1]}[order]


def _dtype(dtype: Any) -> Any:
    return None if dtype is None else np.dtype(dtype)


@implements("numpy.empty")
@lazy
def empty(shape: Any, dtype: Any = None, order: str = "C") -> Array:
    extents = extents_of(shape)
    return maps.empty(extents, np.dtype(dtype), _order(order, len(extents)))


def _filled(array: Array, value: Any) -> Array:
    assign(array, value if not is_scalar(value) or dtype_of(value) == INT else as_array(value))
    array.storage.written_at = 0
    return array


@implements("numpy.full")
@lazy
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Array:
    own = as_array(fill_value).dtype if dtype is None else dtype
    return _filled(empty(shape, own, order), fill_value)


@implements("numpy.empty_like")
def empty_like(a: Any, dtype: Any = None, order: str = "K", shape: Any = None) -> Array:
    a = as_array(a)
    extents = a.extents if shape is None else extents_of(shape)
    like = a if len(extents) == a.ndim else None
    return maps.empty(
        extents, a.dtype if dtype is None else np.dtype(dtype), _order(order, len(extents), like)
    )


@implements("numpy.full_like")
def full_like(a: Any, fill_value: Any, *options: Any, **named: Any) -> Array:
    return _filled(empty_like(a, *options, **named), fill_value)


def _constant(name: str, value: int) -> None:
    @implements(f"numpy.{name}")
    @lazy
    def new(*options: Any, **named: Any) -> Array:
        return _filled(empty(*options, **named), value)

    @implements(f"numpy.{name}_like")
    def like(a: Any, *options: Any, **named: Any) -> Array:
        return full_like(a, value, *options, **named)


_constant("zeros", 0)
_constant("ones", 1)


@implements("numpy.array")
def array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: str = "K", ndmin: int = 0
) -> Array:
    if isinstance(object, Range):
        return arange(
            *(scalar(e, INT, True) for e in (object.start, object.stop, object.step)), dtype
        )
    made = as_array(object, _dtype(dtype))
    is_laid_out = order in ("K", "A", None) or is_contiguous(
        made if order == "C" else transposed(made, range(made.ndim)[::-1])
    )
    if is_laid_out is None and not copy:
        raise Unsupported("whether an array is contiguous is known only at run time")
    if (copy and made is object) or not is_laid_out:
        made = compute(made.extents, made.dtype, made.at, _order(order, made.ndim, made))
    return made[(None,) * (ndmin - made.ndim)] if ndmin > made.ndim else made


@implements("numpy.asarray", "numpy.asanyarray")
def asarray(a: Any, dtype: Any = None, order: Any = None) -> Array:
    return array(a, dtype, copy=None, order=order)


@implements("numpy.ascontiguousarray")
def ascontiguousarray(a: Any, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements("numpy.asfortranarray")
def asfortranarray(a: Any, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements("numpy.copy")
def copy(a: Any, order: str = "K") -> Array:
    a = as_array(a)
    return compute(a.extents, a.dtype, a.at, _order(order, a.ndim, a))


@implements("numpy.ndarray.copy")
def copy_method(a: Any, order: str = "C") -> Any:
    return copy(a, order) if isinstance(a, Array) else a


@implements("numpy.ndarray.astype", "numpy.astype")
def astype(a: Any, dtype: Any, *, copy: bool = True) -> Any:
    if is_scalar(a):
        return scalar(a.element, np.dtype(dtype))
    return copy_of(a, np.dtype(dtype)) if copy else as_array(a, np.dtype(dtype))


@implements("numpy.ndarray.fill")
def fill(a: Array, value: Any) -> None:
    assign(a, value)


@implements("numpy.arange")
@lazy
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Array:
    start, stop = (0, start) if stop is None else (start, stop)
    own = np.result_type(INT, *map(dtype_of, (start, stop, step)))
    result = own if dtype is None else np.dtype(dtype)
    if own == INT:
        count = Range(*map(as_index, (start, stop, step))).count
    else:
        count = as_index(current().call(math.ceil, (stop - start) / step))
    # NumPy stores the first two elements, and goes on by their difference.
    first, second = (cast(as_element(each, own), result) for each in (start, start + step))
    delta = as_element(step, result) if result == own == INT else current().let(second - first)
    length = current().greatest(count, 0)
    return compute([length], result, lambda place: first + op.cast(place, first.dtype) * delta)

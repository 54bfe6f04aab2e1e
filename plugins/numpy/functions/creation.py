"""New arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..arrays import maps
from ..arrays.aliases import assign
from ..arrays.elements import cast
from ..arrays.maps import Order, as_array, compute, order_of
from ..arrays.scalars import INT, as_element, as_index, dtype_of, is_scalar, scalar
from ..arrays.values import Array, size_value
from ..arrays.views import extents_of, is_contiguous, transposed
from ..errors import Unsupported
from ..program.builder import current
from ..python.sequences import Range
from .table import implements, lazy

_LAYOUT_VARIES = "whether an array is contiguous is known only at run time"


def _is_in_order(array: Array, order: str) -> bool | None:
    """Tell whether an array is contiguous in C's or Fortran's order. None means that it varies."""
    axes = {"C": range(array.ndim), "F": range(array.ndim)[::-1]}[order]
    return is_contiguous(transposed(array, axes))


def _order(order: str | None, ndim: int, like: Array | None = None) -> Order:
    """Read NumPy's `order`. "K" and "A" refer to the array `like`."""
    if like is not None and order in ("K", None):
        return order_of(like) if like.ndim == ndim else None
    if like is not None and order == "A":
        if (is_fortran := _is_in_order(like, "F")) is None:
            raise Unsupported(_LAYOUT_VARIES)
        order = "F" if is_fortran and not _is_in_order(like, "C") else "C"
    return {"C": None, None: None, "F": range(ndim)[::-1]}[order]


@implements("numpy.empty")
@lazy
def empty(shape: Any, dtype: Any = None, order: str = "C") -> Array:
    extents = extents_of(shape)
    return maps.empty(extents, np.dtype(dtype), _order(order, len(extents)))


@implements("numpy.ndarray")
@lazy
def _uninitialized(shape: Any, dtype: Any = None, *, order: str = "C") -> Array:
    return empty(shape, dtype, order)


def _filled(array: Array, value: Any) -> Array:
    """Fill a new array. A Python int must fit, and anything else is cast as by `astype`."""
    assign(array, value if is_scalar(value) and dtype_of(value) == INT else as_array(value))
    array.storage.written_at = 0  # No other array can have seen it yet.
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
    own = a.dtype if dtype is None else np.dtype(dtype)
    return maps.empty(extents, own, _order(order, len(extents), a))


@implements("numpy.full_like")
def full_like(a: Any, fill_value: Any, *options: Any, **named: Any) -> Array:
    return _filled(empty_like(a, *options, **named), fill_value)


def _register_filled(name: str, value: int) -> None:
    @implements(f"numpy.{name}")
    @lazy
    def new(*options: Any, **named: Any) -> Array:
        return _filled(empty(*options, **named), value)

    @implements(f"numpy.{name}_like")
    def like(a: Any, *options: Any, **named: Any) -> Array:
        return full_like(a, value, *options, **named)


_register_filled("zeros", 0)
_register_filled("ones", 1)


def _from_range(numbers: Range, dtype: Any) -> Array:
    if dtype is None:
        message = "the array of an empty range has another dtype"
        current().require(numbers.count > 0, ValueError, message, is_ours=True)
    return as_array(arange(*map(size_value, (numbers.start, numbers.stop, numbers.step))), dtype)


@implements("numpy.array")
def array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: int = 0
) -> Array:
    dtype = None if dtype is None else np.dtype(dtype)
    made = _from_range(object, dtype) if isinstance(object, Range) else as_array(object, dtype)
    is_laid_out = order in ("K", "A", None) or _is_in_order(made, order)
    if is_laid_out is None and not copy:
        raise Unsupported(_LAYOUT_VARIES)
    if (copy and made is object) or not is_laid_out:
        made = compute(made.extents, made.dtype, made.at, _order(order, made.ndim, made))
    if copy is False and made is not object:
        raise ValueError("unable to avoid a copy")
    return made[(None,) * (ndmin - made.ndim)] if ndmin > made.ndim else made


@implements("numpy.asarray", "numpy.asanyarray")
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Array:
    return array(a, dtype, copy=copy, order=order)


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
def astype(a: Any, dtype: Any, order: str = "K", *, copy: bool = True) -> Any:
    if is_scalar(a):
        return scalar(a.element, np.dtype(dtype))
    return array(a, np.dtype(dtype), copy=copy or None, order=order)


@implements("numpy.ndarray.fill")
def fill(a: Array, value: Any) -> None:
    if not is_scalar(value) and as_array(value).ndim:
        raise ValueError("an array is filled with a single value")
    assign(a, value)


@implements("numpy.arange")
@lazy
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Array:
    start, stop = (0, start) if stop is None else (start, stop)
    own = np.result_type(INT, *map(dtype_of, (start, stop, step)))
    result = own if dtype is None else np.dtype(dtype)
    if "c" in (own.kind, result.kind) or result.kind == "b":
        raise Unsupported(f"a range of {result} cannot be compiled")
    if own == INT:
        count = Range(*(as_element(each, INT) for each in (start, stop, step))).count
    else:
        count = as_index(current().call(math.ceil, (stop - start) / step))
    # NumPy stores the first two elements, and goes on by their difference.
    wide = np.dtype(np.float32) if result == np.float16 else result
    first, second = (cast(as_element(each, result), wide) for each in (start, start + step))
    delta = as_element(step, INT) if result == own == INT else current().let(second - first)
    length = current().greatest(count, 0)
    return compute([length], result, lambda place: first + cast(place, wide) * delta)

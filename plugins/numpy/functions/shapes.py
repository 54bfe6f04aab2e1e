"""An array's attributes, and its views."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..arrays.elements import part_dtype, parts_of
from ..arrays.maps import as_array, compute
from ..arrays.scalars import is_python, is_scalar, scalar
from ..arrays.values import Array, size_value
from ..arrays.views import axes_of, raveled, reshaped, transposed
from .table import implements


@implements("numpy.shape", "numpy.ndarray.shape")
def shape(a: Any) -> tuple[Any, ...]:
    return as_array(a).shape


@implements("numpy.ndim", "numpy.ndarray.ndim")
def ndim(a: Any) -> int:
    return as_array(a).ndim


@implements("numpy.size", "numpy.ndarray.size")
def size(a: Any, axis: Any = None) -> Any:
    return size_value(as_array(a).count) if axis is None else shape(a)[axis]


def _part(a: Any, part: int) -> Any:
    if is_scalar(a):
        element = (*parts_of(a.element), 0)[part]
        own = part_dtype(a.dtype)
        return scalar(
            element if part == 0 or a.dtype.kind == "c" else own.numpy.type(0),
            own.numpy,
            is_python(a),
        )
    a = as_array(a)
    if a.dtype.kind != "c":
        return compute(a.extents, a.dtype, lambda *at: 0) if part else a
    view = a.viewed(a.extents, lambda *at: at)
    view.part, view.dtype = part, part_dtype(a.dtype).numpy
    return view


@implements("numpy.real", "numpy.ndarray.real")
def real(val: Any) -> Any:
    return _part(val, 0)


@implements("numpy.imag", "numpy.ndarray.imag")
def imag(val: Any) -> Any:
    return _part(val, 1)


@implements("numpy.transpose", "numpy.ndarray.T")
def transpose(a: Any, axes: Any = None) -> Array:
    a = as_array(a)
    return transposed(a, range(a.ndim)[::-1] if axes is None else axes_of(tuple(axes), a.ndim))


@implements("numpy.ndarray.transpose")
def transpose_method(a: Any, *axes: Any) -> Array:
    return transpose(a, axes[0] if len(axes) == 1 and not is_scalar(axes[0]) else axes or None)


@implements("numpy.reshape")
def reshape(a: Any, shape: Any, order: str = "C") -> Array:
    if order == "F":
        return transpose(reshape(transpose(a), shape if is_scalar(shape) else shape[::-1]))
    return {"C": reshaped}[order](as_array(a), shape)


@implements("numpy.ndarray.reshape")
def reshape_method(a: Any, *shape: Any, order: str = "C") -> Array:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order)


@implements("numpy.ravel", "numpy.ndarray.ravel")
def ravel(a: Any, order: str = "C") -> Array:
    return raveled({"C": as_array, "F": transpose}[order](a))


@implements("numpy.ndarray.flatten")
def flatten(a: Any, order: str = "C") -> Any:
    return np.copy({"C": as_array, "F": transpose}[order](a), "C").ravel()

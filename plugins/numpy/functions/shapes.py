"""An array's attributes, and its views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....ir.tir import op
from ....ir.tir.intrinsics import reinterpret
from ..arrays import maps
from ..arrays.aliases import freeze
from ..arrays.elements import part_dtype, parts_of
from ..arrays.maps import as_array, broadcast_extents, compute, order_of
from ..arrays.reductions import unwrapped
from ..arrays.scalars import is_python, is_scalar, scalar
from ..arrays.values import Array, size_value
from ..arrays.views import axes_of, axis_of, extents_of, raveled, reshaped, transposed
from ..errors import Unsupported, Varies
from ..program.builder import current
from .table import implements


def _in_kind_of(given: Any, result: Array) -> Any:
    """NumPy's scalars have an array's methods, which give a scalar again where they can."""
    return unwrapped(result) if is_scalar(given) and not is_python(given) else result


def read_only(view: Array) -> Array:
    view.is_writable = False
    return view


@implements("numpy.shape", "numpy.ndarray.shape")
def shape(a: Any) -> tuple[Any, ...]:
    return as_array(a).shape


@implements("numpy.ndim", "numpy.ndarray.ndim")
def ndim(a: Any) -> int:
    return as_array(a).ndim


@implements("numpy.size", "numpy.ndarray.size")
def size(a: Any, axis: Any = None) -> Any:
    return size_value(as_array(a).count) if axis is None else shape(a)[axis]


@implements("numpy.ndarray.itemsize")
def itemsize(a: Any) -> int:
    return int(a.dtype.itemsize)


@implements("numpy.ndarray.nbytes")
def nbytes(a: Any) -> Any:
    return size_value(as_array(a).count * itemsize(a))


def _part(a: Any, part: int) -> Any:
    """Give the real part for 0, and the imaginary part for 1."""
    if is_scalar(a):
        own = np.dtype(int) if a.kind is bool else part_dtype(a.dtype).numpy
        return scalar((*parts_of(a.element), 0)[part], own, is_python(a))
    a = as_array(a)
    if a.dtype.kind != "c":
        return read_only(compute(a.extents, a.dtype, lambda *at: 0)) if part else a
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
def transpose(a: Any, axes: Any = None) -> Any:
    array = as_array(a)
    order = range(array.ndim)[::-1] if axes is None else axes_of(tuple(axes), array.ndim)
    return _in_kind_of(a, transposed(array, order))


@implements("numpy.ndarray.transpose")
def transpose_method(a: Any, *axes: Any) -> Any:
    return transpose(a, axes[0] if len(axes) == 1 and not is_scalar(axes[0]) else axes or None)


def _in_c_order(a: Any, order: str) -> Array:
    """Give a view whose elements in C order are the array's in the given one."""
    array = as_array(a)
    return transposed(array, {"C": range(array.ndim), "F": range(array.ndim)[::-1]}[order])


@implements("numpy.reshape")
def reshape(a: Any, shape: Any, order: str = "C") -> Any:
    sizes = shape[::-1] if order == "F" and not is_scalar(shape) else shape
    return _in_kind_of(a, _in_c_order(reshaped(_in_c_order(a, order), sizes), order))


@implements("numpy.ndarray.reshape")
def reshape_method(a: Any, first: Any, /, *others: Any, order: str = "C") -> Any:
    return reshape(a, (first, *others) if others else first, order)


@implements("numpy.ravel", "numpy.ndarray.ravel")
def ravel(a: Any, order: str = "C") -> Array:
    return raveled(_in_c_order(a, order))


@implements("numpy.ndarray.flatten")
def flatten(a: Any, order: str = "C") -> Any:
    return np.copy(_in_c_order(a, order), "C").ravel()


@implements("numpy.ndarray.view")
def view_as(a: Any, dtype: Any = None) -> Any:
    array = as_array(a)
    if dtype is None or (dtype := np.dtype(dtype)) == array.dtype:
        return _in_kind_of(a, array[...])
    kinds = {dtype.kind, array.dtype.kind}
    if dtype.itemsize != array.dtype.itemsize or not dtype.isnative or not kinds <= {*"iufb"}:
        raise Unsupported(f"{array.dtype} cannot be viewed as {dtype} here")
    if dtype.kind == "b":
        raise Unsupported("bytes other than 0 and 1 are no booleans")

    def bits(*at: Any) -> Any:
        element = array.at(*at)
        return element if "b" in kinds else reinterpret(part_dtype(dtype), element)

    # A storage has one dtype. A copy is as good as a view while neither array changes.
    copy = compute(array.extents, dtype, bits, order_of(array))
    freeze(copy.storage, array.storage, since=current().clock())
    return _in_kind_of(a, copy)


@implements("numpy.expand_dims")
def expand_dims(a: Any, axis: Any) -> Array:
    a, added = as_array(a), axis if isinstance(axis, tuple | list) else [axis]
    axes = axes_of(added, count := a.ndim + len(added))
    view: Array = a[(*(None if k in axes else slice(None) for k in range(count)), ...)]
    return view


@implements("numpy.squeeze", "numpy.ndarray.squeeze")
def squeeze(a: Any, axis: Any = None) -> Any:
    array = as_array(a)
    axes = axes_of(axis, array.ndim)
    if axis is None:
        are_units = [current().decide(op.equal(extent, 1)) for extent in array.extents]
        if None in are_units:
            raise Varies("the number of dimensions is known only at run time")
        axes = [k for k in axes if are_units[k]]
    for k in axes:
        message = "cannot select an axis to squeeze out which has size not equal to one"
        current().require(op.equal(array.extents[k], 1), ValueError, message)
    return _in_kind_of(
        a, array[(*(0 if k in axes else slice(None) for k in range(array.ndim)), ...)]
    )


@implements("numpy.swapaxes", "numpy.ndarray.swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Array:
    a = as_array(a)
    first, second = axis_of(axis1, a.ndim), axis_of(axis2, a.ndim)
    return transposed(a, [{first: second, second: first}.get(k, k) for k in range(a.ndim)])


@implements("numpy.matrix_transpose", "numpy.ndarray.mT")
def matrix_transpose(x: Any) -> Array:
    return swapaxes(x, -1, -2)


@implements("numpy.moveaxis")
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    if source is None or destination is None:
        raise TypeError("the axes to move must be given")
    a = as_array(a)
    moved = dict(zip(axes_of(destination, a.ndim), axes_of(source, a.ndim), strict=True))
    others = (k for k in range(a.ndim) if k not in moved.values())
    return transposed(a, [moved[k] if k in moved else next(others) for k in range(a.ndim)])


@implements("numpy.flip")
def flip(m: Any, axis: Any = None) -> Any:
    m = as_array(m)
    axes = axes_of(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if k in axes else 1) for k in range(m.ndim))]


@implements("numpy.flipud")
def flipud(m: Any) -> Any:
    return flip(m, 0)


@implements("numpy.fliplr")
def fliplr(m: Any) -> Any:
    return flip(m, 1)


@implements("numpy.rot90")
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    first, second = axes_of(axes, (m := as_array(m)).ndim)
    turns = range(4)[k % 4]
    flipped = flip(m, [(), second, (first, second), first][turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


@implements("numpy.broadcast_to")
def broadcast_to(array: Any, shape: Any) -> Array:
    return read_only(maps.broadcast_to(as_array(array), extents_of(shape)))


@implements("numpy.broadcast_arrays")
def broadcast_arrays(*args: Any) -> tuple[Array, ...]:
    """NumPy only warns of a write to a result. Here that is refused, and so handed back."""
    arrays = [as_array(each) for each in args]
    extents = broadcast_extents(*(each.extents for each in arrays))
    return tuple(read_only(maps.broadcast_to(each, extents)) for each in arrays)


@implements("numpy.broadcast_shapes")
def broadcast_shapes(*args: Any) -> tuple[Any, ...]:
    arrays = broadcast_arrays(*(maps.empty(extents_of(each), np.dtype(bool)) for each in args))
    return arrays[0].shape if arrays else ()


_ADDED_AXES = {
    (0, 1): [0],
    (0, 2): [0, 1],
    (1, 2): [0],
    (0, 3): [0, 1, 2],
    (1, 3): [0, 2],
    (2, 3): [2],
}
"""Where an array gains axes, by the dimensions that it has and those that it needs."""


def at_least(ndim: int, values: Sequence[Any]) -> list[Array]:
    arrays = map(as_array, values)
    return [expand_dims(e, _ADDED_AXES[e.ndim, ndim]) if e.ndim < ndim else e for e in arrays]


def _register_at_least(ndim: int) -> None:
    @implements(f"numpy.atleast_{ndim}d")
    def function(*values: Any) -> Any:
        arrays = at_least(ndim, values)
        return arrays[0] if len(arrays) == 1 else tuple(arrays)


for _ndim in (1, 2, 3):
    _register_at_least(_ndim)

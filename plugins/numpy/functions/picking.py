"""Reading and writing elements by indices, by flat indices and by masks."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....ir.tir import op
from ..arrays import elements
from ..arrays.aliases import assign
from ..arrays.indexing import get_item, nonzero, set_item
from ..arrays.maps import as_array, broadcast_to, compute, mapped
from ..arrays.reductions import unwrapped
from ..arrays.scalars import INT, dtype_of, is_python, is_scalar, promotable, truth
from ..arrays.values import Array, size_value
from ..arrays.views import extents_of, flat_index, unraveled
from ..errors import Unsupported
from ..program.builder import Failure, current
from ..python.sequences import Iterable, items_of
from .creation import arange, copy
from .grids import along
from .joining import into_same_shape, stack, with_axis
from .table import implements

_BOOL = np.dtype(bool)


def require_all(holds: Any, error: type[Exception], message: str, *, is_ours: bool = False) -> None:
    """Check a condition on data."""
    every = truth(as_array(current().call(np.all, holds)))
    current().check(every, Failure(error, message, is_ours))


def _require_below(places: Any, size: Any, message: str) -> None:
    require_all((places >= 0) & current().call(np.less, places, size), ValueError, message)


def _flat_view(array: Array) -> Array:
    return array.viewed([array.count], lambda place: unraveled(place, array.extents))


class Flat(Iterable):
    """An array's `flat`."""

    def __init__(self, array: Array) -> None:
        self.view = _flat_view(array)
        super().__init__(lambda: items_of(self.view), [self.view])

    def __getitem__(self, key: Any) -> Any:
        found = get_item(self.view, self._key(key))
        return copy(found) if isinstance(key, slice) else found

    def __setitem__(self, key: Any, value: Any) -> None:
        """NumPy repeats a short value. Here it must have one element, or as many as are set."""
        key = self._key(key)
        if not is_scalar(value):
            if is_scalar(key):
                raise ValueError("Error setting single item of array.")
            value = _flat_view(as_array(value, self.view.dtype))
        set_item(self.view, _flat_view(key) if isinstance(key, Array) else key, value)

    @staticmethod
    def _key(key: Any) -> Any:
        if isinstance(key, slice) or is_scalar(key):
            return key
        if isinstance(key, tuple) or not (key := as_array(key)).ndim:
            raise Unsupported("`flat` takes an integer, a slice or an array here")
        if key.dtype == _BOOL and key.ndim > 1:
            raise IndexError("too many indices for flat iterator")
        return key


@implements("numpy.ndarray.flat")
def flat(a: Any) -> Flat:
    return Flat(as_array(a))


def _indices(indices: Any, size: Any = None, mode: str = "raise") -> Any:
    """Read the indices of `take` and its like, where booleans count as 0 and 1."""
    if not np.can_cast(dtype_of(indices if is_scalar(indices) else as_array(indices)), INT):
        raise TypeError("indices must be integers")
    places = current().call(np.int64, indices)
    if mode == "raise":
        return places
    current().require(extents_of(size)[0] > 0, IndexError, "the axis is empty", is_ours=True)
    if mode == "wrap":
        return places % size
    return {"clip": current().call(np.clip, places, 0, size - 1)}[mode]


@implements("numpy.take", "numpy.ndarray.take")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    a, axis = (_flat_view(as_array(a)), 0) if axis is None else with_axis(a, axis)
    found = a[(*[slice(None)] * axis, _indices(indices, a.shape[axis], mode))]
    is_view = isinstance(found, Array) and found.storage is a.storage
    return into_same_shape(out, copy(found, "C") if is_view else found)


def _key_along(a: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    if indices.dtype.kind not in "iu" or indices.ndim != a.ndim:
        raise IndexError("`indices` must be integers, with as many dimensions as the array")
    sizes = enumerate(a.shape)
    return tuple(indices if k == axis else along(arange(n), k, a.ndim) for k, n in sizes)


@implements("numpy.take_along_axis")
def take_along_axis(arr: Array, indices: Array, axis: Any = -1) -> Any:
    a, axis = with_axis(arr, axis)
    return a[_key_along(a, indices, axis)]


@implements("numpy.put_along_axis")
def put_along_axis(arr: Array, indices: Array, values: Any, axis: Any) -> None:
    if axis is None:
        raise Unsupported("`put_along_axis` needs an axis here")
    arr[_key_along(arr, indices, with_axis(arr, axis)[1])] = values


@implements("numpy.put", "numpy.ndarray.put")
def put(a: Array, ind: Any, v: Any, mode: str = "raise") -> None:
    Flat(a)[_flat_view(as_array(_indices(ind, size_value(a.count), mode)))] = v


@implements("numpy.putmask")
def putmask(a: Array, mask: Any, values: Any) -> None:
    if isinstance(values, Array) and not np.can_cast(values.dtype, a.dtype):
        raise TypeError(f"cannot cast {values.dtype} to {a.dtype} safely")
    builder, chosen = current(), as_array(mask, _BOOL).reshape(a.shape)
    source = _flat_view(as_array(values, a.dtype))
    builder.require(source.count > 0, ValueError, "there are no values to put", is_ours=True)
    if source.storage is a.storage:
        raise Unsupported("the values to put overlap the array")
    is_repeated = not builder.expects(source.count >= a.count)

    def element(*at: Any) -> Any:
        place = flat_index(at, a.extents)
        new = source.at(place % source.count if is_repeated else place)
        return elements.choose(chosen.at(*at), new, a.at(*at))

    assign(a, compute(a.extents, a.dtype, element))


@implements("numpy.copyto")
def copyto(dst: Array, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    is_weak = is_python(src) and np.result_type(dst.dtype, promotable(src)) == dst.dtype
    source = as_array(src, dst.dtype if is_weak else None)
    if not np.can_cast(source.dtype, dst.dtype, casting) or (
        is_weak and casting in ("no", "equiv")
    ):
        raise TypeError(f"cannot cast {source.dtype} to {dst.dtype}")
    if where is not True:
        if (mask := as_array(where)).dtype != _BOOL:
            raise TypeError("`where` must have booleans")
        operands = broadcast_to(mask, dst.extents), source, dst
        source = mapped(elements.choose, operands, (_BOOL, dst.dtype, dst.dtype), dst.dtype)
    assign(dst, source)


@implements("numpy.compress")
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    (places,) = nonzero(as_array(condition, _BOOL))
    return take(a, places, axis, out)


@implements("numpy.ndarray.compress")
def compress_method(a: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return compress(condition, a, axis, out)


@implements("numpy.extract")
def extract(condition: Any, arr: Any) -> Any:
    return take(arr, flatnonzero(condition))


@implements("numpy.choose", "numpy.ndarray.choose")
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    options = [each if is_scalar(each) else as_array(each) for each in choices]
    dtype, places = np.result_type(*map(promotable, options)), _indices(a, len(options), mode)
    if mode == "raise":
        _require_below(places, len(options), "invalid entry in choice array")

    def chosen(place: Any, value: Any, *others: Any) -> Any:
        for number, other in enumerate(others, 1):
            value = elements.choose(op.equal(place, number), other, value)
        return value

    dtypes = [INT, *[dtype] * len(options)]
    return into_same_shape(out, mapped(chosen, [places, *options], dtypes, dtype))


@implements("numpy.nonzero", "numpy.ndarray.nonzero")
def nonzero_indices(a: Any) -> tuple[Array, ...]:
    if not (a := as_array(a)).ndim:
        raise ValueError("nonzero needs an array with dimensions")
    return tuple(nonzero(a))


@implements("numpy.flatnonzero")
def flatnonzero(a: Any) -> Array:
    return nonzero(_flat_view(as_array(a)))[0]


@implements("numpy.argwhere")
def argwhere(a: Any) -> Any:
    return stack(nonzero_indices(a), 1)


@implements("numpy.unravel_index")
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Any, ...]:
    step = {"C": 1, "F": -1}[order]
    rest, sizes = _indices(indices), [size_value(each) for each in extents_of(shape)][::step]
    total, places = np.int64(1), []
    for size in sizes:
        total = total * size
    _require_below(rest, total, "an index is out of bounds for the shape")
    for size in reversed(sizes):
        rest, place = rest // size, rest % size
        places.append(place)
    return tuple(places[::-step])


@implements("numpy.ravel_multi_index")
def ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise", order: str = "C") -> Any:
    pairs = list(zip(multi_index, map(size_value, extents_of(dims)), strict=True))
    total: Any = np.int64(0)
    for given, size in pairs[:: {"C": 1, "F": -1}[order]]:
        place = _indices(given, size, mode)
        if mode == "raise":
            _require_below(place, size, "invalid entry in coordinates array")
        total = total * size + place
    return unwrapped(as_array(total))

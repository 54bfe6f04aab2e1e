"""Applying a user's function to each element or to each row."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ..arrays.maps import as_array
from ..arrays.values import Array
from ..errors import Unsupported
from ..program.builder import current
from .table import followed, implements


@implements(f"{__name__}.first_result")
def first_result(function: Any, /, *arguments: Any, **keywords: Any) -> Array:
    """Make the call whose result decides the dtype of all of them."""
    builder = current()
    before, result = builder.promotions, builder.call(function, *arguments, **keywords)
    if builder.promotions != before or isinstance(result, tuple):
        raise Unsupported("the dtype of a function's first result is known only at run time")
    return as_array(result)


@implements("numpy.vectorize")
def vectorize(pyfunc: Any, otypes: Any = None) -> Any:
    return partial(for_each_element, pyfunc, otypes)


@implements("numpy.vectorize.__call__")
def call_vectorized(self: Any, *arguments: Any) -> Any:
    call = current().call
    part = partial(call, getattr, self)
    if any(call(bool, part(name)) for name in ("excluded", "signature", "cache")):
        raise Unsupported("`vectorize` cannot be compiled with these options")
    return call(for_each_element, part("pyfunc"), part("otypes"), *arguments)


@implements(f"{__name__}.for_each_element")
@followed
def for_each_element(function: Any, otypes: Any, *arguments: Any) -> Any:
    arrays = np.broadcast_arrays(*arguments)
    if otypes is None:
        dtype = first_result(function, *[each.flat[0] for each in arrays]).dtype
    else:
        (dtype,) = otypes
    result = np.empty(arrays[0].shape, dtype)
    for at in np.ndindex(result.shape):
        result[at] = function(*[each[at].item() for each in arrays])
    return result


@implements("numpy.apply_along_axis")
@followed
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    rows = np.moveaxis(np.asarray(arr), axis, -1)
    shape, origin = rows.shape[:-1], (0,) * (rows.ndim - 1)
    first = first_result(func1d, rows[origin], *args, **kwargs)
    result = np.empty(shape + first.shape, first.dtype)
    result[origin] = first
    for at in np.ndindex(shape):
        if sum(at) > 0:
            result[at] = func1d(rows[at], *args, **kwargs)
    start = axis % rows.ndim
    return np.moveaxis(
        result, tuple(range(len(shape), result.ndim)), tuple(range(start, start + first.ndim))
    )

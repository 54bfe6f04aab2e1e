"""What the functions that work along axes share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....ir.tir import PrimExpr, op
from ..errors import Unsupported
from ..program.builder import Failure, current, index
from .maps import as_array
from .reductions import unwrapped
from .scalars import truth
from .ufuncs import into
from .values import Array, Indices
from .views import transposed, unraveled

__all__ = [
    "along",
    "check_all",
    "count_of",
    "delivered",
    "flattened",
    "moved",
    "real_array",
    "require_shape",
    "rows_of",
    "sample_of",
    "with_axes_kept",
]


def sample_of(array: Array) -> Any:
    """Give a real array of one element, on which NumPy shows its result's dtype, or its error."""
    return np.ones((1,) * array.ndim, array.dtype)


def real_array(value: Any) -> Array:
    if (array := as_array(value)).dtype.kind == "c":
        raise Unsupported("complex numbers cannot be put in order here")
    return array


def count_of(array: Array, axes: Sequence[int]) -> PrimExpr:
    return math.prod((array.extents[axis] for axis in axes), start=index(1))


def along(array: Array, axis: int, key: Any) -> Array:
    """Index one axis. The result is an array even with no dimensions."""
    view: Array = array[(*[slice(None)] * axis, key, ...)]
    return view


def moved(array: Array, source: int, destination: int) -> Array:
    order = list(range(array.ndim))
    order.insert(destination % array.ndim, order.pop(source))
    return transposed(array, order)


def rows_of(array: Array, axes: Sequence[int]) -> Array:
    """View some axes as one, which comes last."""
    kept = [axis for axis in range(array.ndim) if axis not in axes]
    source, merged = transposed(array, [*kept, *axes]), [array.extents[axis] for axis in axes]
    extents = [*source.extents[: len(kept)], count_of(array, axes)]
    if any(op.is_constant(each, 0) for each in merged):
        merged = [index(1)] * len(merged)  # Nothing is read, but nothing may divide by zero.
    return source.viewed(extents, lambda *at: [*at[:-1], *unraveled(at[-1], merged)])


def flattened(value: Any) -> Array:
    """View all elements in C order, for reading."""
    return rows_of(array := as_array(value), range(array.ndim))


def with_axes_kept(result: Array, axes: Sequence[int], ndim: int) -> Array:
    """Put an axis of length 1 in the place of each that has been reduced."""
    view: Array = result[(..., *(None if axis in axes else slice(None) for axis in range(ndim)))]
    return view


def require_shape(array: Array, extents: Indices, message: str) -> None:
    if array.ndim != len(extents):
        raise ValueError(message)
    for pair in zip(array.extents, extents, strict=True):
        current().require(op.equal(*pair), ValueError, message)


def check_all(holds: Any, error: type[Exception], message: str, *, is_ours: bool = False) -> None:
    """Raise at run time unless all elements are true."""
    condition = truth(as_array(current().call(np.all, holds)))
    current().check(condition, Failure(error, message, is_ours))


def delivered(result: Any, out: Any = None) -> Any:
    """Give a scalar for no dimensions, or fill `out`, which unlike a ufunc's must match."""
    if out is None:
        return unwrapped(result) if isinstance(result, Array) else result
    if out.dtype != (result := as_array(result)).dtype:
        raise Unsupported("`out` has another dtype than the result")
    require_shape(out, result.extents, "`out` has another shape than the result")
    return into(out, result)

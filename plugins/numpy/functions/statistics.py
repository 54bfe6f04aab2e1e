"""Reductions along axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ....ir.tir.intrinsics import all_of
from ..arrays.elements import Element, choose
from ..arrays.maps import as_array, broadcast_to, order_of
from ..arrays.masks import selected_of
from ..arrays.reductions import identity_of, reduced, unwrapped
from ..arrays.ufuncs import into
from ..arrays.values import Array, size_value
from ..arrays.views import axes_of
from ..program.builder import current, index
from .table import implements


def with_axes_kept(result: Array, axes: list[int], ndim: int) -> Array:
    view: Array = result[(*(None if axis in axes else slice(None) for axis in range(ndim)), ...)]
    return view


@implements("numpy.ufunc.reduce")
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = as_array(array)
    axes, own = (
        axes_of(axis, a.ndim),
        ufunc.reduce(np.ones(1, a.dtype), dtype=dtype, keepdims=True).dtype,
    )
    if out is not None and out.dtype != own:
        raise TypeError("`out` has another dtype than the reduction")
    if ufunc.identity is None and initial is None:
        message = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        current().require(
            all_of(where is True, *(a.extents[k] > 0 for k in axes)), ValueError, message
        )
    if where is True and axes and not keepdims and (selected := selected_of(a)):
        a, where, axes = selected.whole, selected.selection.mask, list(range(selected.whole.ndim))
    mask = None if where is True else broadcast_to(as_array(where), a.extents)

    def term(*at: Any) -> Element:
        value = a.at(*at, dtype=own)
        return value if mask is None else choose(mask.at(*at), value, identity_of(ufunc, own))

    result = reduced(ufunc, a.extents, axes, own, term, order_of(a))
    result = with_axes_kept(result, axes, a.ndim) if keepdims else result
    return into(
        out, unwrapped(result) if initial is None else ufunc(result, as_array(initial, own))
    )


def _reduction(name: str, ufunc: np.ufunc, *synonyms: str, has_dtype: bool) -> None:
    @implements(f"numpy.{name}", f"numpy.ndarray.{name}", *synonyms)
    def function(a: Any, axis: Any = None, *options: Any, **named: Any) -> Any:
        return reduce(
            ufunc, a, axis, *([None] if options and not has_dtype else []), *options, **named
        )


_reduction("sum", np.add, has_dtype=True)
_reduction("prod", np.multiply, has_dtype=True)
_reduction("max", np.maximum, "numpy.amax", has_dtype=False)
_reduction("min", np.minimum, "numpy.amin", has_dtype=False)
_reduction("any", np.logical_or, has_dtype=False)
_reduction("all", np.logical_and, has_dtype=False)


def count_along(a: Array, axis: Any) -> Any:
    return size_value(math.prod((a.extents[k] for k in axes_of(axis, a.ndim)), start=index(1)))


@implements("numpy.mean", "numpy.ndarray.mean")
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Any:
    a = as_array(a)
    own = np.dtype(dtype or (np.float64 if a.dtype.kind in "biu" else a.dtype))
    wide = np.float32 if own.itemsize < 4 and own.kind not in "biu" else own
    total = reduce(np.add, a, axis, wide, keepdims=keepdims)
    return into(
        out, unwrapped(as_array(current().call(np.divide, total, count_along(a, axis)), own))
    )

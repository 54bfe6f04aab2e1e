"""Functions of single elements that are no ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..arrays.elements import choose
from ..arrays.indexing import nonzero
from ..arrays.maps import as_array, mapped
from ..arrays.masks import in_both_forms
from ..arrays.scalars import is_scalar, promotable
from ..arrays.ufuncs import into
from ..program.builder import current
from .table import implements


@implements("numpy.nonzero", "numpy.ndarray.nonzero")
def nonzero_indices(a: Any) -> tuple[Any, ...]:
    if not (a := as_array(a)).ndim:
        raise ValueError("nonzero needs an array with dimensions")
    return tuple(nonzero(a))


@implements("numpy.where")
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return nonzero_indices(condition)
    x, y = (each if is_scalar(each) else as_array(each) for each in choices)
    dtype = np.result_type(promotable(x), promotable(y))
    dtypes = np.dtype(bool), dtype, dtype
    return as_array(in_both_forms(lambda e: mapped(choose, e, dtypes, dtype), (condition, x, y)))


@implements("numpy.clip", "numpy.ndarray.clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, **named: Any) -> Any:
    low, high, result = named.pop("min", a_min), named.pop("max", a_max), as_array(a)
    if named:
        raise TypeError(f"`{min(named)}` is not supported")
    if result.dtype.kind in "iu":  # A bound beyond the dtype is none.
        limits = np.iinfo(result.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    for ufunc, bound in ((np.maximum, low), (np.minimum, high)):
        result = current().call(ufunc, result, result if bound is None else bound)
    return into(out, result)

"""Questions about dtypes, whose answers are known as the kernel is compiled."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..arrays.maps import as_array
from ..arrays.scalars import dtype_of, is_scalar, promotable
from ..arrays.values import Array, Scalar
from .table import implements


@implements("numpy.result_type")
def result_type(*given: Any) -> Any:
    return np.result_type(*(promotable(e) if isinstance(e, Array | Scalar) else e for e in given))


@implements("numpy.isscalar")
def isscalar(element: Any) -> bool:
    if not isinstance(element, Array | Scalar | list | tuple):
        raise TypeError("whether an object is a scalar is known only at run time")
    return isinstance(element, Scalar)


@implements("numpy.iscomplexobj")
def iscomplexobj(x: Any) -> bool:
    return dtype_of(x if is_scalar(x) else as_array(x)).kind == "c"


@implements("numpy.isrealobj")
def isrealobj(x: Any) -> bool:
    return not iscomplexobj(x)

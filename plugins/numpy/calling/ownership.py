"""Giving a call that Python has a part in the same arguments and results as a kernel's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....backends.tensor import as_numpy
from ....ir.error import InvalidTypeError, InvalidValueError
from ....ir.frontend.tracing import leaves
from ..layouts import is_array

__all__ = ["as_given", "owned", "stored"]

_USUAL = frozenset([np.ndarray, int, float, bool, str, type(None)])


def as_given(values: Sequence[Any]) -> Sequence[Any]:
    """View the arrays of other libraries as NumPy's."""
    if _USUAL.issuperset(map(type, values)):
        return values
    return [as_numpy(each, "an argument") if _is_foreign(each) else each for each in values]


def _is_foreign(value: Any) -> bool:
    return not isinstance(value, np.ndarray) and is_array(value)


def owned(result: Any, arguments: Sequence[Any]) -> Any:
    """Copy each array of a result that shares memory with an argument or with an earlier one."""
    if type(result) is np.ndarray:
        return result.copy("K") if _is_shared(result, arguments) else result
    if type(result) is not tuple and not (isinstance(result, tuple) and hasattr(result, "_make")):
        return result
    items: list[Any] = []
    for each in result:
        items.append(owned(each, [*arguments, *items]))
    return getattr(result, "_make", tuple)(items)


def _is_shared(array: Any, others: Sequence[Any]) -> bool:
    for each in others:
        if type(each) is np.ndarray and each.base is None and array.base is None:
            if each is array:
                return True
        elif isinstance(each, np.ndarray):
            if np.may_share_memory(array, each):
                return True
        elif isinstance(each, tuple | list) and each and not isinstance(each[0], int | float | str):
            if _is_shared(array, [*leaves(each)]):
                return True
    return False


def stored(result: Any, out: Any, name: str) -> Any:
    """Copy the results to the arrays that the caller has passed as `out`."""
    values = [np.array(each) for each in (result if isinstance(result, tuple | list) else [result])]
    given = out if isinstance(out, tuple | list) else [out]
    if len(given) != len(values):
        raise InvalidTypeError(f"`{name}` has {len(values)} result(s), but `out` has {len(given)}")
    if any(np.ma.is_masked(each) for each in leaves(result)):
        raise InvalidValueError(
            f"a result of `{name}` has masked elements, which `out` cannot keep"
        )
    targets = [as_numpy(each, f"`out` of `{name}`", written=True) for each in given]
    for value, target in zip(values, targets, strict=True):
        if (value.dtype, value.shape) != (target.dtype, target.shape):
            kind = InvalidValueError if value.dtype == target.dtype else InvalidTypeError
            raise kind(f"`out` of `{name}` must be {value.dtype} of shape {value.shape}")
    for value, target in zip(values, targets, strict=True):
        target[...] = value
    return out

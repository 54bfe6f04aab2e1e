"""What the Python half of a graph's source calls.

Within it a tensor is a contiguous, aligned NumPy array. Callers and registered functions see an
`NDArray`. In each check, `subject` names the value for the error. Exported libraries use these
functions, so none may go or change its meaning. Only format 1 uses `Pool`, `evaluate`,
`deep_recursion` and `packed_for_interpreter`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import numpy.typing as npt

from ...ir.arrays import aligned_empty
from ...ir.dtype import INT64, DataType
from ...ir.error import InvalidTypeError, InvalidValueError, KernelAssertionError
from ...ir.interpreter import run as evaluate
from ...ir.relax import ShapeTuple
from ...ir.traversal import deep_recursion
from ..calling.arguments import aligned_copy
from ..calling.checks import checked_scalar, negative_shape, require_dtype, wrong_count
from ..calling.registry import get_global_func
from ..calling.slots import from_slot, to_slot
from ..tensor import NDArray, as_numpy
from .program import Program

__all__ = [
    "DataType",
    "NDArray",
    "Pool",
    "Program",
    "ShapeTuple",
    "as_callable",
    "as_numpy",
    "as_scalar",
    "as_shape",
    "as_tensor",
    "as_tuple",
    "as_written",
    "assertion_failed",
    "call_packed",
    "copied",
    "deep_recursion",
    "empty",
    "evaluate",
    "exported",
    "fail_assertion",
    "from_slot",
    "get_global_func",
    "mismatch",
    "only_element",
    "packed_for_interpreter",
    "partial",
    "refuse_reshape",
    "require_shape",
    "reshaped",
    "shape_as_tensor",
    "show",
    "to_slot",
    "write_back",
    "wrong_count",
]

Array = npt.NDArray[Any]

_CONTIGUOUS_AND_ALIGNED = 0x101


def as_tensor(value: Any, dtype: np.dtype[Any] | None, rank: int, subject: str) -> Array:
    """Check an array's dtype and rank, where declared, and copy it if kernels need that."""
    array = value._array if type(value) is NDArray else value
    if (
        type(array) is np.ndarray
        and array.dtype is dtype
        and array.ndim == rank
        and array.flags.num & _CONTIGUOUS_AND_ALIGNED == _CONTIGUOUS_AND_ALIGNED
    ):
        return array
    return _as_tensor_slowly(as_numpy(value, subject), dtype, rank, subject)


def _as_tensor_slowly(array: Array, dtype: np.dtype[Any] | None, rank: int, subject: str) -> Array:
    require_dtype(array.dtype, None if dtype is None else dtype.name, subject)
    if rank not in (-1, array.ndim):
        raise InvalidValueError(
            f"{subject} must have {rank} dimension(s), got {array.ndim}, with shape {array.shape}"
        )
    is_usable = array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
    return (array if is_usable else aligned_copy(array)).view(DataType(array.dtype).numpy)


def as_written(value: Any, subject: str) -> Any:
    """View the arrays of an argument that may be overwritten, and tell their library so."""
    if type(value) in (tuple, list):
        return tuple(as_written(each, subject) for each in value)
    return as_numpy(value, subject, written=True) if hasattr(value, "__dlpack__") else value


def write_back(given: Any, used: Any) -> None:
    """Pass on what was written to the contiguous copy of an argument."""
    if type(given) is tuple:
        for pair in zip(given, used, strict=True):
            write_back(*pair)
    elif isinstance(given, np.ndarray) and given is not used and given.flags.writeable:
        if not np.may_share_memory(given, used):
            given[...] = used


def as_shape(value: Any, rank: int, subject: str) -> ShapeTuple:
    try:
        shape = ShapeTuple(value)
    except TypeError:
        raise InvalidTypeError(f"{subject} must be a shape, got {type(value).__name__}") from None
    if rank not in (-1, len(shape)):
        raise InvalidValueError(f"{subject} must have {rank} dimension(s), got {tuple(shape)}")
    if min(shape, default=0) < 0:
        raise InvalidValueError(f"{subject} has a negative extent: {tuple(shape)}")
    if not INT64.holds(max(shape, default=0)):
        raise InvalidValueError(f"{subject} has an extent beyond int64: {tuple(shape)}")
    return shape


def as_scalar(value: Any, dtype_name: str, subject: str) -> int | float:
    return checked_scalar(value, DataType(dtype_name), subject)


def as_tuple(value: Any, count: int, subject: str) -> tuple[Any, ...]:
    fields = () if value is None and count == 0 else value
    if not isinstance(fields, tuple | list):
        raise InvalidTypeError(f"{subject} must be a tuple, got {type(value).__name__}")
    if len(fields) != count:
        raise InvalidValueError(f"{subject} must have {count} field(s), got {len(fields)}")
    return tuple(fields)


def as_callable(value: Any, subject: str) -> Any:
    if not callable(value):
        raise InvalidTypeError(f"{subject} must be a function, got {type(value).__name__}")
    return value


def mismatch(subject: str, expected: Any, actual: Any, declared: str = "") -> InvalidValueError:
    is_shape = isinstance(expected, tuple)
    wanted, got = (tuple(expected), tuple(actual)) if is_shape else (expected, actual)
    cause = f"{subject} must {'have shape' if is_shape else 'be'} {wanted}, got {got}"
    return InvalidValueError(f"{cause}\nIt is declared as {declared}." if declared else cause)


def reshaped(array: Array, shape: tuple[int, ...]) -> Array:
    try:
        view = array.reshape(shape)
        if view.shape == shape:  # NumPy works out a negative extent.
            return view
    except ValueError:
        pass
    refuse_reshape(array.shape, shape)


def refuse_reshape(before: Iterable[int], after: Iterable[int]) -> NoReturn:
    raise InvalidValueError(f"cannot reshape a tensor from {tuple(before)} to {tuple(after)}")


def require_shape(array: Array, shape: tuple[int, ...], subject: str) -> None:
    if array.shape != shape:
        raise mismatch(subject, shape, array.shape)


def only_element(array: Array) -> Any:
    if array.size != 1:
        raise InvalidValueError(f"`item` takes a tensor of one element, not of shape {array.shape}")
    return array.item()


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    if min(shape, default=0) < 0:
        raise negative_shape(shape)
    return aligned_empty(shape, dtype)


class Pool:
    """Lends each running function its intermediates. A list's `pop` and `append` are atomic."""

    def __init__(self) -> None:
        self._idle: list[SimpleNamespace] = []
        self.give = self._idle.append

    def take(self, layout: Callable[..., Any], *sizes: int) -> SimpleNamespace:
        """`layout(*sizes)` lists each tensor's slot, shape and dtype. A slot is one block."""
        with suppress(IndexError):
            if (arena := self._idle.pop()).key == (layout, sizes):
                return arena
        tensors = layout(*sizes)
        blocks: dict[int, Array] = {}
        for slot, shape, dtype in tensors:
            size = math.prod(shape) * dtype.itemsize
            if slot not in blocks or size > blocks[slot].nbytes or min(shape, default=0) < 0:
                blocks[slot] = empty(shape, dtype)  # It refuses a negative extent.
        views = [np.ndarray(shape, dtype, blocks[slot]) for slot, shape, dtype in tensors]
        return SimpleNamespace(key=(layout, sizes), views=views)


def shape_as_tensor(shape: Iterable[int]) -> Array:
    return np.array(shape, np.int64)


def copied(value: Any) -> Any:
    """Copy the tensors of a result that may be an argument, a constant or another result."""
    if type(value) is np.ndarray:
        return aligned_copy(value)
    return tuple(map(copied, value)) if type(value) is tuple else value


def exported(value: Any) -> Any:
    """Give a value as callers and registered functions see it."""
    if type(value) is np.ndarray:
        return NDArray(value)
    if type(value) is FunctionType and value.__globals__.get("exported") is exported:
        return lambda *arguments: exported(copied(value(*arguments)))  # It is generated code.
    return tuple(map(exported, value)) if type(value) is tuple else value


def call_packed(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*map(exported, arguments))


def packed_for_interpreter(name: str, *arguments: Any) -> Any:
    """Call a registered function on the interpreter's values, in which tensors are NumPy's."""

    def imported(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(imported, value))
        return np.asarray(value) if isinstance(value, NDArray) else value

    return imported(call_packed(get_global_func(name), *arguments))


def _formatted(text: str, values: tuple[Any, ...]) -> str:
    return text.format(*values) if text else ", ".join(map(str, values))


def show(text: str, *values: Any) -> tuple[()]:
    print(_formatted(text, values))
    return ()


def assertion_failed(text: str, *values: Any) -> KernelAssertionError:
    return KernelAssertionError(_formatted(text, values) or "an assertion failed")


def fail_assertion(text: str, *values: Any) -> NoReturn:
    raise assertion_failed(text, *values)

"""Connecting `call_extern` to registered functions.

A kernel calls an extern as it is itself called: `int32 extern(int64 *slots)`, with the arguments
after the header slots and the result in the first. A status other than 0 stops the kernel.
"""

from __future__ import annotations

import ctypes
import operator
import sys
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...ir.dtype import DataType
from ...ir.error import BoundsError, InvalidTypeError
from ...ir.tir import StringImm
from ...ir.type import PointerType
from ..native import HEADER_SLOTS, KernelSource
from .registry import get_global_func
from .slots import ArgumentKind, from_slot, pointee, to_slot

__all__ = [
    "ENTRY_TYPE",
    "LinkedExterns",
    "Pointer",
    "for_interpreter",
    "is_compiled",
]

ENTRY_TYPE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.POINTER(ctypes.c_int64))
"""Of kernels and of externs. A call through it releases the GIL."""

_ALL_MEMORY = ctypes.c_char * (1 << 46)


class Pointer:
    """What a Python extern is given for a pointer. It has no length, and lasts for the call.

    `p[i]` is an element and `p[i:j]` a NumPy view. `numba.carray(p, shape)` works on it too.
    """

    def __init__(self, elements: NDArray[Any]) -> None:
        self._elements = elements
        self.dtype = elements.dtype

    @staticmethod
    def at(address: int, dtype: DataType) -> Pointer:
        return Pointer(np.frombuffer(memoryview(_ALL_MEMORY.from_address(address)), dtype.numpy))

    @property
    def _as_parameter_(self) -> Any:
        is_half = DataType(self.dtype).is_float and self.dtype.itemsize == 2
        element = ctypes.c_uint16 if is_half else np.ctypeslib.as_ctypes_type(self.dtype)
        return self._elements.ctypes.data_as(ctypes.POINTER(element))

    def _checked(self, key: Any) -> Any:
        ends = (key.start or 0, key.stop) if isinstance(key, slice) else (key,)
        if any(end is None or operator.index(end) < 0 for end in ends):
            raise BoundsError(f"a pointer has no end to count from, so {key} means nothing")
        return key

    def __getitem__(self, key: Any) -> Any:
        return self._elements[self._checked(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._elements[self._checked(key)] = value

    __iter__ = None  # It would run off the end.


def is_compiled(function: object) -> bool:
    numba = sys.modules.get("numba")
    return numba is not None and isinstance(function, numba.core.dispatcher.Dispatcher)


def _result(name: str, value: Any, dtype: DataType) -> int:
    if value is None or dtype.kind == "void":
        return 0
    try:
        return to_slot(value, dtype)
    except (TypeError, ValueError, OverflowError):
        raise InvalidTypeError(f"`{name}` must return {dtype}, but returned {value!r}") from None


def _python_value(bits: int, kind: ArgumentKind) -> Any:
    if isinstance(kind, StringImm):
        return kind.value
    if isinstance(kind, PointerType) or kind.dtype.kind == "handle":
        return Pointer.at(bits, pointee(kind))
    return kind.dtype.numpy.type(from_slot(bits, kind.dtype))


class LinkedExterns:
    """The `addresses` of a kernel's externs as they are registered now, good while this lives."""

    def __init__(self, source: KernelSource) -> None:
        self.raised: deque[BaseException] = deque(maxlen=1)
        """What a Python extern last raised, on whichever thread."""
        self._callbacks: list[Any] = []
        self.addresses = [
            self._link(name, signature.result, signature.arguments)
            for name, signature in zip(source.externs, source.extern_signatures, strict=True)
        ]

    def _link(self, name: str, result: DataType, kinds: tuple[ArgumentKind, ...]) -> int:
        function, raised = get_global_func(name), self.raised
        if is_compiled(function):
            from .njit_externs import adapter_address

            return adapter_address(name, function, result, kinds)

        def adapter(slots: Any) -> int:
            try:
                words = slots[HEADER_SLOTS : HEADER_SLOTS + len(kinds)]
                slots[0] = _result(name, function(*map(_python_value, words, kinds)), result)
            except BaseException as error:  # Nothing can unwind through the kernel.
                raised.append(error)
                return 1
            return 0

        self._callbacks.append(ENTRY_TYPE(adapter))
        return ctypes.cast(self._callbacks[-1], ctypes.c_void_p).value or 0


def for_interpreter(name: str) -> Callable[..., Any]:
    """Adapt a registered function to the interpreter, whose pointers are flat arrays."""
    function = get_global_func(name)
    if is_compiled(function):
        from .njit_externs import call_on_values

        return partial(call_on_values, name, function)
    return lambda *values: function(
        *(Pointer(value) if isinstance(value, np.ndarray) else value for value in values)
    )

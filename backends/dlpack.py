"""Sharing memory with other array libraries.

NumPy does the work. It knows no bfloat16, so such a tensor passes through it as uint16.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..ir.dtype import DataType
from ..ir.error import InvalidTypeError, InvalidValueError
from ..ir.target import Device
from . import pytorch

__all__ = ["export_array", "import_array", "is_exporter"]

_UINT, _BFLOAT = 1, 4
# From `dlpack.h`: where a `DLTensor` lies in each kind of capsule, and the code of its dtype in it.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
_CODE_OFFSET = 20

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_exporter(value: object) -> bool:
    return hasattr(value, "__dlpack__") or _is_capsule(value)


def _is_capsule(value: object) -> bool:
    return type(value).__name__ == "PyCapsule"


def _tensor_address(capsule: object) -> int:
    name = _capsule_name(capsule)
    if name not in _TENSOR_OFFSETS:
        raise BufferError("the capsule holds no tensor, or has been used already")
    return int(_capsule_pointer(capsule, name)) + _TENSOR_OFFSETS[name]


def _dtype_code(capsule: object) -> ctypes.c_uint8:
    return ctypes.c_uint8.from_address(_tensor_address(capsule) + _CODE_OFFSET)


class _Carrier:
    """Hands NumPy a capsule that has been made already."""

    def __init__(self, capsule: object) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return Device.kDLCPU, 0


class _Writable:
    """Shows NumPy an array's memory as writable, and keeps that memory alive."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.array = array
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, False)}


def _capsule_of(tensor: Any) -> object:
    if _is_capsule(tensor):
        return tensor
    try:
        return tensor.__dlpack__(max_version=(1, 0))
    except TypeError:
        return tensor.__dlpack__()


def import_array(tensor: Any, subject: str, *, written: bool = False) -> NDArray[Any]:
    """Give a view of a DLPack object or capsule. `written` says that it is about to be changed."""
    if not is_exporter(tensor):
        raise InvalidTypeError(f"{subject} must support DLPack, got {type(tensor).__name__}")
    is_pytorch = pytorch.is_tensor(tensor)
    try:
        capsule = _capsule_of(exported := pytorch.plain(tensor) if is_pytorch else tensor)
        has_data = ctypes.c_void_p.from_address(_tensor_address(capsule)).value
        versioned = _capsule_name(capsule) != b"dltensor"
        code = _dtype_code(capsule)
        if is_bfloat := code.value == _BFLOAT:
            code.value = _UINT
        array = np.from_dlpack(_Carrier(capsule))
        if array.size and not has_data:  # For a null pointer, NumPy allocates uninitialized memory.
            raise BufferError("it has no memory of its own")
    except (BufferError, RuntimeError, ValueError) as error:
        raise InvalidValueError(
            f"{subject} cannot be shared through DLPack: {error}\nPass a dense tensor on the CPU."
        ) from error
    if not versioned:  # The older protocol has no read-only flag, so NumPy marks all read-only.
        array = np.asarray(_Writable(array))
    if is_pytorch and written:
        pytorch.note_write(tensor, subject)
    elif exported is not tensor:  # A write would go to a copy, or behind autograd's back.
        array.flags.writeable = False
    return array.view(DataType("bfloat16").numpy) if is_bfloat else array


def export_array(array: NDArray[Any], **options: Any) -> Any:
    """Give a capsule, for the options of `__dlpack__`."""
    if array.dtype.name != "bfloat16":
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _dtype_code(capsule).value = _BFLOAT
    return capsule

"""ONNX Runtime's `OrtValue`, which here is a view of a NumPy array."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...backends.tensor import as_numpy
from ...ir.dtype import DataType
from ...ir.error import InvalidTypeError, InvalidValueError

__all__ = ["OrtValue", "array_at", "require_cpu", "type_name"]

_DTYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
}
"""By ONNX's numbers. A session that starts from the cache does not import `onnx` to ask it."""
_CODES = {name: code for code, name in _DTYPES.items()}
_TYPE_NAMES = {"float32": "float", "float64": "double"}


def type_name(dtype: str) -> str:
    """Spell a dtype as ONNX does, such as `tensor(float)`."""
    return f"tensor({_TYPE_NAMES.get(dtype, dtype)})"


def require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise InvalidValueError(f"the only device is 'cpu', not {device_type!r}")


def _dtype(element_type: Any) -> np.dtype[Any]:
    """Take one of ONNX's numbers for types, or whatever NumPy takes for a dtype."""
    is_code = isinstance(element_type, int | np.integer)
    try:
        name = _DTYPES[int(element_type)] if is_code else np.dtype(element_type).name
    except (KeyError, TypeError):
        name = ""
    if element_type is None or name not in _CODES:
        raise InvalidTypeError(f"the element type {element_type!r} is not supported")
    return np.dtype(DataType(name).numpy)


def _shape(shape: Any) -> tuple[int, ...]:
    if shape is None or not all(isinstance(n, int | np.integer) and n >= 0 for n in shape):
        raise InvalidValueError(f"a tensor cannot have the shape {shape}")
    return tuple(map(int, shape))


def array_at(address: int, element_type: Any, shape: Sequence[int] | None) -> NDArray[Any]:
    """View the caller's memory, which the caller keeps alive."""
    dtype, sizes = _dtype(element_type), _shape(shape)
    if not (length := math.prod(sizes) * dtype.itemsize):
        return np.empty(sizes, dtype)  # PyTorch gives an empty tensor the address 0.
    if not isinstance(address, int | np.integer) or address <= 0:
        raise InvalidValueError(f"`buffer_ptr` must be an address, not {address!r}")
    memory = (ctypes.c_char * length).from_address(int(address))
    return np.frombuffer(memoryview(memory), dtype).reshape(sizes)


class OrtValue:
    """A dense tensor on the CPU. It shares the memory of its array, if that is contiguous."""

    def __init__(self, array: Any) -> None:
        self._array = np.asarray(as_numpy(array, "an OrtValue"), order="C")
        _dtype(self._array.dtype)

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        require_cpu(device_type)
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Any, onnx_element_type: int) -> OrtValue:
        """Take the array's bits as elements of another type, such as uint16 as bfloat16."""
        array, dtype = cls(data)._array, _dtype(onnx_element_type)
        if array.itemsize != dtype.itemsize:
            raise InvalidTypeError(f"{array.dtype} and {dtype} differ in width")
        return cls(array.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        require_cpu(device_type)
        return cls(np.zeros(_shape(shape), _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        return cls(data)

    def numpy(self) -> NDArray[Any]:
        return self._array.view()

    def update_inplace(self, data: Any) -> None:
        """Overwrite the elements with as many others of the same dtype."""
        new, old = (
            OrtValue(data.numpy() if isinstance(data, OrtValue) else data)._array,
            self._array,
        )
        if (new.dtype, new.size) != (old.dtype, old.size):
            raise InvalidValueError(
                f"the value holds {old.size} of {old.dtype}, not {new.size} of {new.dtype}"
            )
        old[...] = new.reshape(old.shape)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_name(self._array.dtype.name)

    def element_type(self) -> int:
        return _CODES[self._array.dtype.name]

    def data_ptr(self) -> int:
        return int(self._array.ctypes.data)

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self._array.__dlpack__(**keywords)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

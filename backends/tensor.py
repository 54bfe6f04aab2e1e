"""`tirjit.nd` arrays: NumPy arrays with TVM's interface."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt

from ..ir import target
from ..ir.arrays import aligned_empty
from ..ir.dtype import SCALAR_NAMES, DataType
from ..ir.error import InvalidTypeError, InvalidValueError
from ..ir.target import Device
from . import dlpack, pytorch

__all__ = ["NDArray", "array", "as_numpy", "empty", "from_dlpack"]


def as_numpy(value: object, subject: str, *, written: bool = False) -> npt.NDArray[Any]:
    """View any kind of array as a NumPy array. `subject` names it in errors.

    `written` says that the caller is about to change it, which its library may need to know.
    """
    if isinstance(value, np.ndarray | NDArray):
        if hasattr(value, "mask") and np.ma.is_masked(value):
            raise InvalidValueError(
                f"{subject} has masked elements, and a kernel would ignore the mask\n"
                "Pass its `filled(value)`, or its `data`."
            )
        return np.asarray(value)
    if isinstance(value, np.generic):
        copy = np.array(value)
        copy.flags.writeable = False  # What a kernel wrote here would be lost.
        return copy
    if dlpack.is_exporter(value):
        return dlpack.import_array(value, subject, written=written)
    raise InvalidTypeError(
        f"{subject} must be an array, got {type(value).__name__}\n"
        "Pass a NumPy array, a `tirjit.nd` array or a DLPack object."
    )


class NDArray:
    """A tensor on the CPU. Make one with `array`, `empty` or `from_dlpack`.

    `numpy()` copies, and `np.asarray` shares the memory. In both, the lanes of a vector dtype are
    one more dimension.
    """

    __slots__ = ("__weakref__", "_array", "_lanes")  # The launcher reads `_array` directly.

    def __init__(self, memory: npt.NDArray[Any], lanes: int = 1) -> None:
        self._array = np.asarray(memory)
        self._lanes = lanes

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape if self._lanes == 1 else self._array.shape[:-1]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DataType:
        return DataType(self._array.dtype).with_lanes(self._lanes)

    @property
    def device(self) -> Device:
        return Device()

    def numpy(self) -> npt.NDArray[Any]:
        return self._array.copy()

    asnumpy = numpy

    def copyfrom(self, source_array: Any) -> NDArray:
        """Overwrite the elements with those of an array of the same shape, converted as needed."""
        source = _elements(source_array, self._array.dtype)
        if source.shape != self._array.shape:
            raise InvalidValueError(
                f"cannot copy an array of shape {source.shape} to one of shape {self._array.shape}"
            )
        if not self._array.flags.writeable:
            raise InvalidValueError("cannot copy to a read-only array")
        np.copyto(self._array, source, casting="unsafe")
        return self

    def copyto(self, destination: NDArray | Device) -> NDArray:
        """Copy to another array, or to a new one on a device, and give that array."""
        if not isinstance(destination, NDArray):
            destination = empty(self.shape, self.dtype, destination)
        return destination.copyfrom(self)

    def same_as(self, other: object) -> bool:
        return self is other

    def to_dlpack(self) -> Any:
        return dlpack.export_array(self._array)

    def __setitem__(self, key: slice, value: Any) -> None:
        if not isinstance(key, slice) or key != slice(None):
            raise InvalidValueError(
                "an `nd` array is assigned only as a whole, by `x[:] = ...`\n"
                "Use `np.asarray(x)` for a NumPy view of its memory."
            )
        self.copyfrom(value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> npt.NDArray[Any]:
        # A view, so that nobody can reshape or resize ours.
        return np.array(self._array.view(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return dlpack.export_array(self._array, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return Device.kDLCPU, 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _aligned_copy, (self._array, self._lanes)

    def __repr__(self) -> str:
        return f"<tirjit.nd.NDArray shape={self.shape}, {self.device}>\n{self._array!r}"

    def __str__(self) -> str:
        return str(self._array)


def _elements(source: Any, dtype: np.dtype[Any] | None = None) -> npt.NDArray[Any]:
    if dlpack.is_exporter(source):
        return as_numpy(source, "the source")
    try:
        return np.asarray(source, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidValueError(f"cannot make an array of this source: {error}") from None


def _aligned_copy(source: npt.NDArray[Any], lanes: int) -> NDArray:
    memory = aligned_empty(source.shape, DataType(source.dtype).numpy)
    return NDArray(memory, lanes).copyfrom(source)


def empty(shape: Any, dtype: Any = "float32", device: Any = None, mem_scope: Any = None) -> NDArray:
    """Give an uninitialized array. There is one kind of memory, whatever `mem_scope` says."""
    target.device(device or "cpu")
    element = DataType(dtype)
    if element.element not in SCALAR_NAMES:
        raise InvalidTypeError(f"an array cannot hold {element}")
    try:
        extents = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    except TypeError:
        raise InvalidTypeError(f"a shape is made of whole numbers, got {shape!r}") from None
    if min(extents, default=0) < 0:
        raise InvalidValueError(f"the shape {extents} has a negative extent")
    lanes = (element.lanes,) if element.lanes > 1 else ()
    return NDArray(aligned_empty(extents + lanes, element.numpy), element.lanes)


def array(arr: Any, device: Any = None, mem_scope: Any = None) -> NDArray:
    """Copy an array, a nested list or a number."""
    source = _elements(arr)
    like = arr if isinstance(arr, NDArray) else source
    return empty(like.shape, like.dtype, device, mem_scope).copyfrom(source)


def from_dlpack(dltensor: Any) -> NDArray:
    """Share the memory of another library's tensor."""
    if pytorch.is_tensor(dltensor) and pytorch.is_lazy(dltensor):
        raise InvalidValueError(
            "the tensor is lazy: its memory does not hold its values\nShare its `clone()`."
        )
    memory = as_numpy(dltensor, "the tensor")
    DataType(memory.dtype)  # Refuses what no kernel could take.
    return NDArray(memory)

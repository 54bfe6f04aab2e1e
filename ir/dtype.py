"""Element types."""

from __future__ import annotations

import math
import re
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from .error import InvalidTypeError

__all__ = ["BOOL", "FLOAT32", "FLOAT64", "HANDLE", "INT32", "INT64", "SCALAR_NAMES", "DataType"]

_SCALARS = {
    "bool": ("bool", 1),
    **{f"{kind}{bits}": (kind, bits) for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    "float16": ("float", 16),
    "bfloat16": ("float", 16),
    "float32": ("float", 32),
    "float64": ("float", 64),
    "handle": ("handle", 64),
    "void": ("void", 0),
}
_SYNONYMS = {"uint1": "bool", "int": "int32", "float": "float32", "": "void"}

SCALAR_NAMES = tuple(name for name in _SCALARS if name not in ("handle", "void"))
"""The types that a buffer can hold."""


class DataType(str):
    """A type such as `float32` or `int8x16`. It equals its name, and there is one of each."""

    _known: ClassVar[dict[str, DataType]] = {}

    kind: str
    bits: int
    lanes: int
    is_bool: bool
    is_float: bool
    is_integer: bool
    is_signed: bool
    """True for signed integers alone."""

    def __new__(cls, name: Any) -> DataType:
        if type(name) is DataType:
            return name
        text = name if isinstance(name, str) else _numpy_name(name)
        return cls._known.get(text) or cls._known.setdefault(text, cls._parse(text))

    @classmethod
    def _parse(cls, text: str) -> DataType:
        vector = re.fullmatch(r"(\w+)x([1-9]\d*)", text)
        element, lanes = (vector[1], int(vector[2])) if vector else (text, 1)
        element = _SYNONYMS.get(element, element)
        if element not in _SCALARS:
            raise InvalidTypeError(f"unknown dtype {text!r}\nUse one of {', '.join(SCALAR_NAMES)}.")
        dtype = str.__new__(cls, element if lanes == 1 else f"{element}x{lanes}")
        dtype.kind, dtype.bits = _SCALARS[element]
        dtype.lanes = lanes
        dtype.is_bool = dtype.kind == "bool"
        dtype.is_float = dtype.kind == "float"
        dtype.is_integer = dtype.kind in ("int", "uint")
        dtype.is_signed = dtype.kind == "int"
        return cls._known.setdefault(str(dtype), dtype)

    def __reduce__(self) -> tuple[type[DataType], tuple[str]]:
        return DataType, (str(self),)

    @property
    def element(self) -> DataType:
        """The type of one lane."""
        return self if self.lanes == 1 else DataType(self.rpartition("x")[0])

    def with_lanes(self, lanes: int) -> DataType:
        return self if lanes == self.lanes else DataType(f"{self.element}x{lanes}")

    @property
    def itemsize(self) -> int:
        """Bytes in memory, for all lanes."""
        return (self.bits + 7) // 8 * self.lanes

    @property
    def numpy(self) -> np.dtype[Any]:
        """NumPy's type for one lane."""
        if self.element == "bfloat16":
            import ml_dtypes  # Few programs need it, and it is slow to import.

            half: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return half
        return np.dtype(str(self.element))

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer or boolean type."""
        if self.is_signed:
            return -(1 << (self.bits - 1)), (1 << (self.bits - 1)) - 1
        return 0, (1 << self.bits) - 1

    def holds(self, value: int) -> bool:
        """Tell whether an integer or boolean type has this value."""
        least, greatest = self.limits
        return least <= value <= greatest

    def wrap(self, value: int) -> int:
        """Reduce a whole number to an integer type, as overflow does."""
        least = self.limits[0]
        return (value - least) % (1 << self.bits) + least

    def round(self, value: float) -> float:
        """Give the nearest value of a floating type."""
        if self.bits == 64 or value == 0 or not math.isfinite(value):
            return float(value)
        with np.errstate(over="ignore"):
            return float(self.numpy.type(value))


def _numpy_name(dtype: Any) -> str:
    try:
        if dtype is not None:  # NumPy would read None as float64.
            return str(np.dtype(dtype).name)
    except (TypeError, ValueError):
        pass
    raise InvalidTypeError(f"expected a dtype such as 'float32', got {dtype!r}")


BOOL = DataType("bool")
INT32 = DataType("int32")
INT64 = DataType("int64")
FLOAT32 = DataType("float32")
FLOAT64 = DataType("float64")
HANDLE = DataType("handle")

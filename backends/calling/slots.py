"""Numbers as kernels pass them: integers extended to 64 bits, and floats as float64 bits."""

import struct
from typing import Any

from ...ir.dtype import INT64, DataType

__all__ = ["from_slot", "to_slot"]

_WHOLE, _REAL = struct.Struct("q"), struct.Struct("d")


def to_slot(value: Any, dtype: DataType) -> int:
    if dtype.is_float:
        return int(_WHOLE.unpack(_REAL.pack(float(value)))[0])
    return int(bool(value)) if dtype.is_bool else INT64.wrap(int(value))


def from_slot(bits: int, dtype: DataType) -> int | float:
    if dtype.is_float:
        return float(_REAL.unpack(_WHOLE.pack(bits))[0])
    return bool(bits) if dtype.is_bool else dtype.wrap(bits)

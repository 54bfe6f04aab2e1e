"""Numbers as kernels pass them: integers extended to 64 bits, and floats as float64 bits."""

import struct
from typing import Any

from ...ir.dtype import INT64, SCALAR_NAMES, DataType
from ...ir.tir import StringImm
from ...ir.type import PointerType, PrimType

__all__ = ["ArgumentKind", "from_slot", "pointee", "to_slot"]

ArgumentKind = PrimType | PointerType | StringImm

_WHOLE, _REAL = struct.Struct("q"), struct.Struct("d")


def to_slot(value: Any, dtype: DataType) -> int:
    if dtype.is_float:
        return int(_WHOLE.unpack(_REAL.pack(float(value)))[0])
    return int(bool(value)) if dtype.is_bool else INT64.wrap(int(value))


def from_slot(bits: int, dtype: DataType) -> int | float:
    if dtype.is_float:
        return float(_REAL.unpack(_WHOLE.pack(bits))[0])
    return bool(bits) if dtype.is_bool else dtype.wrap(bits)


def pointee(kind: PointerType | PrimType) -> DataType:
    """Give the dtype of the lanes that a pointer points at, or bytes if that is unknown."""
    element = kind.element_type.dtype.element if isinstance(kind, PointerType) else None
    return DataType(element if element in SCALAR_NAMES else "uint8")

"""The meaning of every scalar and vector operation, as LLVM instructions.

A value with one lane is an LLVM scalar, and any other an LLVM vector. A bool is `i1` in registers
and `i8` in memory. float16 and bfloat16 are `float` in registers and `i16` in memory. A handle is
an `i64`. Nothing here knows of Numba, and nothing adds a basic block to the caller's function.
"""

import operator
from collections.abc import Callable
from typing import Any

from ...ir.dtype import FLOAT32, FLOAT64, DataType
from . import halves
from .casts import cast
from .floats import FLOAT_OPERATIONS, next_after
from .functions import apply_function
from .halves import HALF_BITS, is_half
from .integers import BOOLEAN_OPERATIONS, INTEGER_OPERATIONS
from .value import Emitter, Value, register_type

__all__ = ["Numerics", "memory_type", "register_type", "stored_as"]

_BYTE = DataType("uint8")
_COMPARISONS: dict[str, Callable[..., Value]] = {
    "eq": Value.equals,
    "ne": Value.differs,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}
_EXACT = frozenset(
    ("min", "max", "fabs", "copysign", "floor", "ceil", "trunc", "round", "nearbyint")
)
"""Operations that give a value of a 16-bit type when their operands are such values."""


def stored_as(dtype: DataType) -> DataType:
    """Give the dtype of the bits in memory."""
    element = _BYTE if dtype.is_bool else HALF_BITS if is_half(dtype) else dtype
    return element.with_lanes(dtype.lanes)


def memory_type(dtype: DataType) -> Any:
    """Give the type that loads and stores move."""
    return register_type(stored_as(dtype))


class Numerics:
    """Builds operations on llvmlite values, for a CPU with the given LLVM feature names."""

    def __init__(self, builder: Any, features: frozenset[str]) -> None:
        self._emitter = Emitter(builder, features)

    def _value(self, dtype: DataType, raw: Any) -> Value:
        held = FLOAT32.with_lanes(dtype.lanes) if is_half(dtype) else dtype
        return Value(self._emitter, held, raw)

    def constant(self, dtype: DataType, value: float) -> Any:
        """Give a number in every lane."""
        return self._emitter.constant(dtype, dtype.round(value) if dtype.is_float else value).raw

    def from_memory(self, dtype: DataType, value: Any) -> Any:
        stored = self._value(stored_as(dtype), value)
        if dtype.is_bool:
            return stored.differs(0).raw
        return halves.unpack(stored, dtype).raw if is_half(dtype) else value

    def to_memory(self, dtype: DataType, value: Any) -> Any:
        held = self._value(dtype, value)
        if dtype.is_bool:
            return held.to(_BYTE).raw
        return halves.pack(held, dtype).raw if is_half(dtype) else value

    def cast(self, source_dtype: DataType, target_dtype: DataType, value: Any) -> Any:
        return cast(self._value(source_dtype, value), source_dtype, target_dtype).raw

    def reinterpret(self, source_dtype: DataType, target_dtype: DataType, value: Any) -> Any:
        stored = self.to_memory(source_dtype, value)
        bits = self._emitter.builder.bitcast(stored, memory_type(target_dtype))
        return self.from_memory(target_dtype, bits)

    def apply(self, operation: str, dtype: DataType, *operands: Any) -> Any:
        """Apply an operator, by its lower-case name, or an intrinsic to operands of one dtype.

        `multiply_add` is `a * b + c`, rounded once if the CPU has FMA. Nothing else is fused.
        """
        values = [self._value(dtype, operand) for operand in operands]
        if operation in _COMPARISONS:
            return _COMPARISONS[operation](*values).raw
        if is_half(dtype):
            return _apply_half(operation, dtype, *values).raw
        if dtype.is_float:
            return _apply_float(operation, *values).raw
        return (BOOLEAN_OPERATIONS if dtype.is_bool else INTEGER_OPERATIONS)[operation](*values).raw


def _apply_float(operation: str, *values: Value) -> Value:
    if operation in FLOAT_OPERATIONS:
        return FLOAT_OPERATIONS[operation](*values)
    return apply_function(operation, *values)


def _apply_half(operation: str, half: DataType, *values: Value) -> Value:
    match operation, values:
        case "nextafter", (start, goal):
            return next_after(
                start, goal, lambda x: halves.pack(x, half), lambda x: halves.unpack(x, half)
            )
        case "multiply_add", (a, b, c):
            return _apply_half("add", half, _apply_half("mul", half, a, b), c)
        case "fma", (a, b, c):  # The product is exact in float64.
            result = a.to(FLOAT64) * b.to(FLOAT64) + c.to(FLOAT64)
        case _:
            result = _apply_float(operation, *values)
    if operation in _EXACT or result.dtype.is_bool:
        return result
    return halves.round_to_half(result, half)

"""Linear quantization. A scale or a zero point is one value, or a vector along an axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..dtype import FLOAT64, INT64
from ..error import InvalidTypeError
from ..te import Tensor
from ..tir import PrimExpr, op
from ..tir.intrinsics import MATH_FUNCTIONS
from .definition import Family
from .shapes import accumulation_dtype, axis_of, broadcast_reader, stage, stated_dtype

__all__ = ["OPERATORS", "dequantize", "quantize"]

OPERATORS = Family("relax")


def _along(parameter: Tensor, data: Tensor, axis: int) -> Callable[[Any], PrimExpr]:
    if not parameter.ndim:
        return lambda at: parameter()
    read = broadcast_reader(parameter, [data.shape[axis_of(axis, data.ndim)]])
    return lambda at: read(at[axis])


@OPERATORS.define()
def quantize(
    data: Tensor, scale: Tensor, zero_point: Tensor, axis: int = -1, out_dtype: str = "int8"
) -> Tensor:
    """Give `round(data / scale) + zero_point`, with ties to even, limited to the dtype's range."""
    dtype = stated_dtype(out_dtype, "int8")
    if not (data.dtype.is_float and dtype.is_integer and dtype.bits < 64):
        raise InvalidTypeError(f"{data.dtype} cannot be quantized to {dtype}")
    step, zero = _along(scale, data, axis), _along(zero_point, data, axis)
    wide = accumulation_dtype(data.dtype)
    exact = FLOAT64 if dtype.bits > 16 else wide  # It must hold the limits.

    def element(*at: PrimExpr) -> PrimExpr:
        level = MATH_FUNCTIONS["round"](op.cast(data(*at), wide) / op.cast(step(at), wide))
        shifted = op.cast(level, exact) + op.cast(zero(at), exact)
        return op.cast(op.minimum(op.maximum(shifted, dtype.limits[0]), dtype.limits[1]), dtype)

    return stage(data.shape, element, "quantized")


@OPERATORS.define()
def dequantize(
    data: Tensor, scale: Tensor, zero_point: Tensor, axis: int = -1, out_dtype: str = "float32"
) -> Tensor:
    """Give `(data - zero_point) * scale`."""
    dtype = stated_dtype(out_dtype, "float32")
    if not (data.dtype.is_integer and dtype.is_float):
        raise InvalidTypeError(f"{data.dtype} cannot be dequantized to {dtype}")
    step, zero = _along(scale, data, axis), _along(zero_point, data, axis)
    wide, whole = accumulation_dtype(dtype), INT64 if data.dtype.bits > 16 else "int32"

    def element(*at: PrimExpr) -> PrimExpr:
        level = op.cast(op.cast(data(*at), whole) - zero(at), wide)
        return op.cast(level * op.cast(step(at), wide), dtype)

    return stage(data.shape, element, "dequantized")

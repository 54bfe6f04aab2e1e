"""Operators that make tensors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .. import tir
from ..dtype import FLOAT32, FLOAT64, INT64
from ..error import InvalidValueError
from ..te import Tensor
from ..tir import PrimExpr, op
from ..tir.intrinsics import select
from .definition import Family, Scalar, Shape
from .shapes import as_shape, number_of, shown, simplified, stage, stated_dtype

__all__ = ["OPERATORS", "arange", "eye", "eye_like", "full", "full_like"]

OPERATORS = Family("relax")


@OPERATORS.define()
def full(shape: Shape, fill_value: Tensor | Scalar, dtype: str | None = None) -> Tensor:
    """Fill a shape with a scalar, or with the value of a tensor that has no dimensions.

    Without a dtype, a floating literal gives float32.
    """
    if isinstance(fill_value, Tensor) and fill_value.ndim:
        raise InvalidValueError(f"the fill value has the shape {shown(fill_value.shape)}, not ()")
    own = FLOAT32 if isinstance(fill_value, tir.FloatImm) else tir.as_expr(fill_value).dtype
    value = op.cast(fill_value, stated_dtype(dtype, own))
    return stage(as_shape(shape), lambda *at: value, "T_full")


@OPERATORS.define()
def full_like(x: Tensor, fill_value: Tensor | Scalar, dtype: str | None = None) -> Tensor:
    """Apply `full` with another tensor's shape and, by default, its dtype."""
    return full(x.shape, fill_value, stated_dtype(dtype, x.dtype))


def _constant(name: str, value: int) -> None:
    def shaped(shape: Shape, dtype: str = "float32") -> Tensor:
        return full(shape, value, stated_dtype(dtype, FLOAT32))

    def like(x: Tensor, dtype: str | None = None) -> Tensor:
        return full_like(x, value, dtype)

    shaped.__doc__ = f"Fill a shape with {name}."
    like.__doc__ = f"Fill another tensor's shape with {name}."
    OPERATORS.define(name)(shaped)
    OPERATORS.define(f"{name}_like")(like)


_constant("ones", 1)
_constant("zeros", 0)


@OPERATORS.define()
def arange(
    start: Scalar, end: Scalar | None = None, step: Scalar = 1, dtype: str | None = None
) -> Tensor:
    """Give the values from `start` up to `end`, or from 0 up to `start`, a step apart."""
    given = [number_of(each) for each in ((0, start, step) if end is None else (start, end, step))]
    is_whole = all(tir.as_expr(each).dtype.is_integer for each in given)
    first, last, stride = (op.cast(each, INT64 if is_whole else FLOAT64) for each in given)
    if not isinstance(given[2], int | float) or given[2] == 0:
        raise InvalidValueError(f"the step must be a constant other than 0, not {step}")
    if is_whole:
        count = op.ceildiv(last - first if given[2] > 0 else first - last, abs(given[2]))
    elif isinstance(steps := (last - first) / stride, tir.FloatImm) and math.isfinite(steps.value):
        count = tir.const(math.ceil(steps.value))
    else:
        raise InvalidValueError(f"a range of floats needs finite constants, not {start} and {end}")
    sizes = [each for each in given if isinstance(each, tir.Var)]
    result = stated_dtype(dtype, INT64 if is_whole else FLOAT32)
    shape = [simplified(op.maximum(count, 0), sizes)]
    return stage(shape, lambda i: op.cast(first + stride * i, result), "T_arange")


@OPERATORS.define()
def eye(n: Scalar, m: Scalar | None = None, k: Scalar = 0, dtype: str = "float32") -> Tensor:
    """Give a matrix of zeros, with ones on the diagonal that is `k` above the main one."""
    shape, result = as_shape([n, n if m is None else m]), stated_dtype(dtype, FLOAT32)
    return stage(shape, lambda i, j: op.cast(op.equal(i + k, j), result), "T_eye")


@OPERATORS.define()
def eye_like(x: Tensor, k: Scalar = 0, dtype: str | None = None) -> Tensor:
    """Apply `eye` with another matrix's shape and, by default, its dtype."""
    if x.ndim != 2:
        raise InvalidValueError(f"the shape {shown(x.shape)} is not that of a matrix")
    return eye(x.shape[0], x.shape[1], k, stated_dtype(dtype, x.dtype))


def _triangle(name: str, is_kept: Callable[[Any, Any], PrimExpr], side: str) -> None:
    def compute(x: Tensor, k: Scalar = 0) -> Tensor:
        if x.ndim < 2:
            raise InvalidValueError(f"the shape {shown(x.shape)} is not that of matrices")
        zero = tir.const(0, x.dtype)
        return stage(
            x.shape, lambda *at: select(is_kept(at[-1], at[-2] + k), x(*at), zero), "trilu"
        )

    compute.__doc__ = f"Zero what is {side} the diagonal that is `k` above the main one."
    OPERATORS.define(name)(compute)


_triangle("tril", op.less_equal, "above")
_triangle("triu", op.greater_equal, "below")

"""Activations, and the small operators that only move elements."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ... import te, tir
from ...error import InvalidValueError
from ...te import Tensor
from ...tir import PrimExpr, op
from ...tir.intrinsics import MATH_FUNCTIONS, select
from ..definition import Family, Trait
from ..layouts import axis_attributes
from ..shapes import (
    axis_of,
    broadcast_reader,
    elementwise,
    replaced,
    required,
    same_dtype,
    shown,
    stage,
)
from .common import Reader, float_dtype, per_axis, reduced, widened

__all__ = ["OPERATORS", "exp_below_peak", "exponentials"]

OPERATORS = Family("relax.nn")

_erf, _exp, _expm1, _log1p, _sigmoid, _tanh = (
    MATH_FUNCTIONS[name] for name in ("erf", "exp", "expm1", "log1p", "sigmoid", "tanh")
)


def _mapped(data: Tensor, function: Callable[[PrimExpr], Any], name: str) -> Tensor:
    """Apply a formula to floats. Half-precision ones round once, at its end."""
    wide = float_dtype(data)
    return elementwise(lambda x: op.cast(function(op.cast(x, wide)), data.dtype), data, name=name)


def _clipped(x: PrimExpr, high: int) -> PrimExpr:
    return op.minimum(op.maximum(x, 0), high)


@OPERATORS.define(traits=Trait.ACTIVATION)
def relu(data: Tensor) -> Tensor:
    """Give `max(x, 0)`. NaN stays NaN."""
    return elementwise(lambda x: op.maximum(x, tir.const(0, x.dtype)), data)


@OPERATORS.define(traits=Trait.ACTIVATION)
def relu6(data: Tensor) -> Tensor:
    """Limit each element to the range from 0 to 6."""
    return elementwise(lambda x: _clipped(x, 6), data)


@OPERATORS.define(traits=Trait.ACTIVATION)
def leakyrelu(data: Tensor, alpha: float = 0.01) -> Tensor:
    """Scale the negative elements by `alpha`."""
    return _mapped(data, lambda x: select(x > 0, x, x * alpha), "leakyrelu")


@OPERATORS.define(layout=axis_attributes("axis"))
def prelu(data: Tensor, alpha: Tensor, axis: int = 1) -> Tensor:
    """Scale the negative elements by a slope for each place along an axis, or by one for all."""
    same_dtype(data, alpha)
    place = axis_of(axis, data.ndim)
    slope = broadcast_reader(alpha, [data.shape[place]])

    def element(*at: PrimExpr) -> PrimExpr:
        return select(data(*at) > 0, data(*at), data(*at) * slope(at[place]))

    return stage(data.shape, element, "prelu")


@OPERATORS.define(traits=Trait.ACTIVATION)
def elu(data: Tensor, alpha: float = 1.0) -> Tensor:
    """Give `alpha * (exp(x) - 1)` for the negative elements."""
    return _mapped(data, lambda x: select(x > 0, x, _expm1(x) * alpha), "elu")


@OPERATORS.define(traits=Trait.ACTIVATION)
def selu(data: Tensor) -> Tensor:
    """Give the `elu` whose constants keep a mean of 0 and a variance of 1."""
    alpha, scale = 1.6732632423543772, 1.0507009873554805
    return _mapped(data, lambda x: select(x > 0, x, _expm1(x) * alpha) * scale, "selu")


@OPERATORS.define(traits=Trait.ACTIVATION)
def gelu(data: Tensor) -> Tensor:
    """Give `x` times the normal distribution's probability below `x`."""
    return _mapped(data, lambda x: x * (_erf(x * math.sqrt(0.5)) * 0.5 + 0.5), "gelu")


@OPERATORS.define(traits=Trait.ACTIVATION)
def gelu_tanh(data: Tensor) -> Tensor:
    """Give the approximation of `gelu` by `tanh`."""

    def formula(x: PrimExpr) -> PrimExpr:
        return x * (_tanh(x * math.sqrt(2 / math.pi) * (x * x * 0.044715 + 1)) * 0.5 + 0.5)

    return _mapped(data, formula, "gelu_tanh")


@OPERATORS.define(traits=Trait.ACTIVATION)
def silu(data: Tensor) -> Tensor:
    """Give `x * sigmoid(x)`."""
    return _mapped(data, lambda x: x * _sigmoid(x), "silu")


@OPERATORS.define(traits=Trait.ACTIVATION)
def softplus(data: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """Give `log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above the threshold."""
    return _mapped(
        data, lambda x: select(x * beta > threshold, x, _log1p(_exp(x * beta)) / beta), "softplus"
    )


@OPERATORS.define(traits=Trait.ACTIVATION)
def hardsigmoid(data: Tensor, alpha: float = 1 / 6, beta: float = 0.5) -> Tensor:
    """Limit `alpha * x + beta` to the range from 0 to 1."""
    return _mapped(data, lambda x: _clipped(x * alpha + beta, 1), "hardsigmoid")


@OPERATORS.define(traits=Trait.ACTIVATION)
def hardswish(data: Tensor) -> Tensor:
    """Give `x * hardsigmoid(x)`."""
    return _mapped(data, lambda x: x * (_clipped(x + 3, 6) * (1 / 6)), "hardswish")


def exp_below_peak(x: PrimExpr, peak: PrimExpr) -> PrimExpr:
    """Give `exp(x - peak)` for `x <= peak`. The known sign lets LLVM drop the test for overflow."""
    power: PrimExpr = _exp(-op.absolute(x - peak))
    return power


def exponentials(shape: Any, read: Reader, axis: int) -> tuple[Reader, Tensor, Reader]:
    """Give the stages of a softmax: each row's peak, `exp(x - peak)`, and its sum by row."""
    peak = reduced(te.maximum, shape, read, [axis], "T_softmax_maxelem")
    powers = stage(shape, lambda *at: exp_below_peak(read(*at), peak(*at)), "T_softmax_exp")
    return peak, powers, reduced(te.total, shape, powers, [axis], "T_softmax_expsum")


@OPERATORS.define(layout=axis_attributes("axis"))
def softmax(data: Tensor, axis: int = -1) -> Tensor:
    """Give `exp(x)` over its sum along an axis, without overflow."""
    read = widened(data, float_dtype(data))
    _, powers, total = exponentials(data.shape, read, axis_of(axis, data.ndim))

    def element(*at: PrimExpr) -> PrimExpr:  # The division leaves the loop along a row.
        return op.cast(powers(*at) * (1 / total(*at)), data.dtype)

    return stage(data.shape, element, "T_softmax_norm")


@OPERATORS.define(layout=axis_attributes("axis"))
def log_softmax(data: Tensor, axis: int = -1) -> Tensor:
    """Give the logarithm of `softmax`, without underflow."""
    read = widened(data, float_dtype(data))
    shape, axes = data.shape, [place := axis_of(axis, data.ndim)]
    peak = reduced(te.maximum, shape, read, axes, "T_softmax_maxelem")

    def is_peak(*at: PrimExpr) -> PrimExpr:
        return op.equal(read(*at), peak(*at))

    def lesser(*at: PrimExpr) -> PrimExpr:
        return select(is_peak(*at), 0, exp_below_peak(read(*at), peak(*at)))

    # A peak's own 1 is kept out of the sum, where it would round a small rest away.
    rest = reduced(te.total, shape, lesser, axes, "T_softmax_expsum")
    peaks = reduced(te.total, shape, widened(is_peak, float_dtype(data)), axes, "peaks")

    def of_row(*others: PrimExpr) -> PrimExpr:
        at = [*others[:place], None, *others[place:]]
        return _log1p(rest(*at) + (peaks(*at) - 1))

    logarithm = stage(replaced(shape, place), of_row, "logarithm")

    def element(*at: PrimExpr) -> PrimExpr:
        return op.cast(read(*at) - peak(*at) - logarithm(*replaced(at, place)), data.dtype)

    return stage(data.shape, element, "log_softmax")


@OPERATORS.define()
def dropout(data: Tensor, rate: float = 0.5) -> list[Tensor]:
    """Give the data and a mask of ones: at inference, nothing is dropped."""
    mask = stage(data.shape, lambda *at: tir.const(1, data.dtype), "mask")
    return [stage(data.shape, data, "dropout"), mask]


@OPERATORS.define()
def pixel_shuffle(data: Tensor, upscale_factor: int) -> Tensor:
    """Turn (..., C * r * r, H, W) into (..., C, H * r, W * r)."""
    (r,) = per_axis(upscale_factor, 1, "upscale_factor")
    message = f"the shape {shown(data.shape)} needs a multiple of {r * r} channels, then H and W"
    if data.ndim < 3:
        raise InvalidValueError(message)
    *batch, channels, height, width = data.shape
    source = required(data, op.equal(channels % (r * r), 0), message)

    def element(*at: PrimExpr) -> PrimExpr:
        channel, y, x = at[-3:]
        return source(*at[:-3], (channel * r + y % r) * r + x % r, y // r, x // r)

    return stage([*batch, channels // (r * r), height * r, width * r], element, "pixel_shuffle")

"""Normalizations. A variance is the mean of squared deviations, which cannot cancel."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ... import te
from ...dtype import INT64
from ...error import InvalidValueError
from ...te import Tensor
from ...tir import PrimExpr, op
from ...tir.intrinsics import MATH_FUNCTIONS
from ..definition import Family
from ..layouts import axis_attributes
from ..shapes import axes_of, axis_of, conformed, product_of, replaced, required, shown, stage
from .common import Reader, float_dtype, per_axis, reduced, widened
from .padding import pad

__all__ = ["OPERATORS"]

OPERATORS = Family("relax.nn")

_rsqrt = MATH_FUNCTIONS["rsqrt"]


def _mean(shape: Sequence[Any], read: Reader, axes: Sequence[int], name: str) -> Reader:
    total = reduced(te.total, shape, read, axes, name)
    count = product_of(op.cast(shape[axis], INT64) for axis in axes)
    return lambda *at: total(*at) / op.cast(count, total(*at).dtype)


def _squared(value: PrimExpr) -> PrimExpr:
    return value * value


def _moments(shape: Sequence[Any], read: Reader, axes: Sequence[int]) -> tuple[Reader, Reader]:
    mean = _mean(shape, read, axes, "sum")
    return mean, _mean(shape, lambda *at: _squared(read(*at) - mean(*at)), axes, "deviations")


def _standardized(read: Reader, mean: Reader, variance: Reader, epsilon: float) -> Reader:
    return lambda *at: (read(*at) - mean(*at)) * _rsqrt(variance(*at) + epsilon)


def _along(data: Tensor, values: Tensor, axes: Sequence[int], name: str) -> Reader:
    """Read, by the indices of `data`, an operand that has just some of its axes."""
    sizes = [data.shape[axis] for axis in axes]
    message = f"`{name}` must have the shape {shown(sizes)}, not {shown(values.shape)}"
    read = widened(conformed(values, sizes, message), float_dtype(data))
    return lambda *at: read(*(at[axis] for axis in axes))


def _affine(
    data: Tensor,
    normal: Reader,
    gamma: Tensor | None,
    beta: Tensor | None,
    axes: Sequence[int],
    name: str,
) -> Tensor:
    def element(*at: PrimExpr) -> PrimExpr:
        value = normal(*at)
        if gamma is not None:
            value = value * _along(data, gamma, axes, "gamma")(*at)
        if beta is not None:
            value = value + _along(data, beta, axes, "beta")(*at)
        return op.cast(value, data.dtype)

    return stage(data.shape, element, name)


def _listed_axes(axes: Any, **others: Any) -> dict[str, Any]:
    return {"axes": list(axes) if isinstance(axes, Iterable) else [axes]}


@OPERATORS.define()
def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: int,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    momentum: float = 0.1,
    training: bool = True,
) -> list[Tensor]:
    """Normalize each channel. Give the result, and the new moving mean and variance.

    In training, the statistics are the batch's. Otherwise they are the moving ones, which stay.
    """
    place, read = axis_of(axis, data.ndim), widened(data, float_dtype(data))
    moving = {"moving_mean": moving_mean, "moving_var": moving_var}
    old = [_along(data, values, [place], name) for name, values in moving.items()]
    others = [each for each in range(data.ndim) if each != place]
    mean, variance = _moments(data.shape, read, others) if training else old

    def updated(name: str, before: Reader, now: Reader) -> Tensor:
        def element(channel: PrimExpr) -> PrimExpr:
            at = [channel] * data.ndim
            value = before(*at) * (1 - momentum) + now(*at) * momentum if training else before(*at)
            return op.cast(value, moving[name].dtype)

        return stage([data.shape[place]], element, name)

    normal = _standardized(read, mean, variance, epsilon)
    affine = gamma if scale else None, beta if center else None
    result = _affine(data, normal, *affine, [place], "T_batch_norm")
    return [result, *map(updated, moving, old, (mean, variance))]


@OPERATORS.define(canonical=_listed_axes)
def layer_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    axes: Any,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    """Normalize over some axes, whose sizes are the shape of `gamma` and `beta`."""
    places, read = axes_of(axes, data.ndim), widened(data, float_dtype(data))
    normal = _standardized(read, *_moments(data.shape, read, places), epsilon)
    affine = gamma if scale else None, beta if center else None
    return _affine(data, normal, *affine, places, "T_layer_norm")


def _channel_and_others(data: Tensor, channel_axis: int, axes: Any) -> tuple[int, list[int]]:
    channel, places = axis_of(channel_axis, data.ndim), axes_of(axes, data.ndim)
    if channel in places:
        raise InvalidValueError(f"the axes {shown(places)} must leave out the channel axis")
    return channel, places


@OPERATORS.define(canonical=_listed_axes, layout=axis_attributes("channel_axis", "axes"))
def group_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    num_groups: int,
    channel_axis: int,
    axes: Any,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    """Normalize over each group of channels and some axes. `gamma` and `beta` are by channel."""
    channel, places = _channel_and_others(data, channel_axis, axes)
    (groups,), channels = per_axis(num_groups, 1, "num_groups"), data.shape[channel]
    message = f"{channels} channels do not make {groups} equal groups"
    read = widened(required(data, op.equal(channels % groups, 0), message), float_dtype(data))
    members = channels // groups

    def grouped(group: PrimExpr, *at: PrimExpr) -> Any:
        return read(*replaced(at, channel, group * members + at[channel]))

    # The group is a new axis, placed just before the channels so that loops follow memory.
    shape = [*data.shape[:channel], groups, members, *data.shape[channel + 1 :]]
    over = [place + (place >= channel) for place in (channel, *places)]
    moments = _moments(
        shape, lambda *at: grouped(at[channel], *at[:channel], *at[channel + 1 :]), over
    )

    def by_channel(moment: Reader) -> Reader:
        return lambda *at: moment(*at[:channel], at[channel] // members, *at[channel:])

    normal = _standardized(read, by_channel(moments[0]), by_channel(moments[1]), epsilon)
    affine = gamma if scale else None, beta if center else None
    return _affine(data, normal, *affine, [channel], "T_group_norm")


@OPERATORS.define(canonical=_listed_axes, layout=axis_attributes("channel_axis", "axes"))
def instance_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    channel_axis: int,
    axes: Any,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    """Normalize over some axes. `gamma` and `beta` are by channel."""
    channel, places = _channel_and_others(data, channel_axis, axes)
    read = widened(data, float_dtype(data))
    normal = _standardized(read, *_moments(data.shape, read, places), epsilon)
    affine = gamma if scale else None, beta if center else None
    return _affine(data, normal, *affine, [channel], "T_instance_norm")


@OPERATORS.define(canonical=_listed_axes)
def rms_norm(data: Tensor, weight: Tensor, axes: Any = -1, epsilon: float = 1e-5) -> Tensor:
    """Divide by the root of the mean square over some axes, and multiply by `weight`."""
    places, read = axes_of(axes, data.ndim), widened(data, float_dtype(data))
    power = _mean(data.shape, lambda *at: _squared(read(*at)), places, "squares")
    return _affine(
        data,
        lambda *at: read(*at) * _rsqrt(power(*at) + epsilon),
        weight,
        None,
        places,
        "T_rms_norm",
    )


@OPERATORS.define(layout=axis_attributes("axis"))
def lrn(
    data: Tensor,
    size: int,
    axis: int = 1,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 2.0,
) -> Tensor:
    """Divide by `(bias + alpha * m) ** beta`, where `m` is the mean square of `size` neighbours.

    An even window reaches further forwards, as in ONNX.
    """
    place, wide, (size,) = axis_of(axis, data.ndim), float_dtype(data), per_axis(size, 1, "size")
    sides = replaced([(0, 0)] * data.ndim, place, ((size - 1) // 2, size // 2))
    near, tap = widened(pad(data, sides), wide), te.reduce_axis((0, size), "rv")

    def squares(*at: PrimExpr) -> Any:
        return te.total(_squared(near(*replaced(at, place, at[place] + tap.var))), tap)

    total = stage(data.shape, squares, "squares")

    def element(*at: PrimExpr) -> PrimExpr:
        factor = op.power(total(*at) * (alpha / size) + bias, -beta)
        return op.cast(op.cast(data(*at), wide) * factor, data.dtype)

    return stage(data.shape, element, "T_lrn")

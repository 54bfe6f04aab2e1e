"""Resizing images, an axis at a time.

Coordinates are ratios of integers, so that no rounding error can pick the wrong pixel.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

from ... import te, tir
from ...dtype import FLOAT32, FLOAT64, INT64, DataType
from ...error import InvalidTypeError, InvalidValueError
from ...te import Tensor
from ...tir import PrimExpr, op
from ...tir.intrinsics import MATH_FUNCTIONS, all_of, select
from ..definition import Family, Measured, Scalar, Shape
from ..layouts import image_layout
from ..shapes import (
    accumulation_dtype,
    as_shape,
    axis_of,
    cast_to,
    conformed,
    replaced,
    same_size,
    shown,
    stage,
    stated_dtype,
)
from .common import Layout, image_letters, one_of
from .padding import clamped, sampled

__all__ = ["OPERATORS"]

OPERATORS = Family("relax.image")

_CROP = "tf_crop_and_resize"
_MODES = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn"),
    *("align_corners", "asymmetric", _CROP),
)
_ROUNDINGS = ("round", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "")


def _ratio(number: float) -> tuple[int, int]:
    """Give the fraction that was meant, such as 3/5 for the float32 nearest to 0.6."""
    return Fraction(number).limit_denominator(1 << 16).as_integer_ratio()


@dataclass(frozen=True)
class _Axis:
    place: int
    old: PrimExpr
    new: PrimExpr
    mode: str
    scale: float | None
    region: Sequence[float]

    @property
    def is_unchanged(self) -> bool:
        is_shifted = self.mode in (_CROP, "tf_half_pixel_for_nn") or self.scale not in (None, 1)
        return not is_shifted and same_size(self.old, self.new)

    def coordinate(self, index: PrimExpr) -> tuple[PrimExpr, PrimExpr]:
        """Give where a new pixel lies in the old image, as a numerator and a denominator."""
        old, new, x = (op.cast(each, INT64) for each in (self.old, self.new, index))
        up, down = (new, old) if self.scale is None else _ratio(self.scale)
        top: Any = (2 * x + 1) * down - up
        bottom: Any = 2 * up
        match self.mode:
            case "asymmetric":
                top, bottom = x * down, up
            case "align_corners":
                top, bottom = x * (old - 1), new - 1
            case "pytorch_half_pixel":
                top = select(new > 1, top, 0)
            case "half_pixel_symmetric":
                top = top + old * up - new * down
            case "tf_half_pixel_for_nn":
                top = top + up
            case "tf_crop_and_resize":
                (start, a), (end, b) = map(_ratio, self.region)
                along = start * b * (new - 1) + x * (end * a - start * b)
                top = select(new > 1, 2 * along, start * b + end * a) * (old - 1)
                bottom = 2 * a * b * op.maximum(new - 1, 1)
        return top, op.maximum(op.cast(bottom, INT64), 1)

    def nearest(self, index: PrimExpr, rounding: str) -> PrimExpr:
        top, bottom = self.coordinate(index)
        down, half_up = top // bottom, (2 * top + bottom) // (2 * bottom)
        if rounding == "round" and self.mode == "asymmetric":
            # As in TVM, the default rounding repeats each pixel where the factor is whole.
            half_up = select(op.equal(self.new % self.old, 0), down, half_up)
        choices = {
            "floor": down,
            "ceil": op.ceildiv(top, bottom),
            "round_prefer_floor": op.ceildiv(2 * top - bottom, 2 * bottom),
            "": half_up if self.mode == "align_corners" else down,
        }
        return clamped(choices.get(rounding, half_up), self.old)

    def is_inside(self, index: PrimExpr) -> PrimExpr:
        top, bottom = self.coordinate(index)
        return all_of(top >= 0, top <= (self.old - 1) * bottom)


def _near(distance: PrimExpr, alpha: float) -> PrimExpr:
    return (distance * (alpha + 2) - (alpha + 3)) * distance * distance + 1


def _far(distance: PrimExpr, alpha: float) -> PrimExpr:
    return (((distance - 5) * distance + 8) * distance - 4) * alpha


def _cubic_weights(part: PrimExpr, alpha: float) -> list[PrimExpr]:
    return [
        _far(1 + part, alpha),
        _near(part, alpha),
        _near(1 - part, alpha),
        _far(2 - part, alpha),
    ]


def _blended(x: Tensor, axis: _Axis, dtype: DataType, alpha: float | None, exclude: bool) -> Tensor:
    """Interpolate along one axis: cubically if there is an `alpha`, and else linearly."""

    def element(*at: PrimExpr) -> PrimExpr:
        top, bottom = axis.coordinate(at[axis.place])
        fraction = op.cast(top % bottom, dtype) / op.cast(bottom, dtype)
        weights = [1 - fraction, fraction] if alpha is None else _cubic_weights(fraction, alpha)
        taps = [top // bottom + (tap + 1 - len(weights) // 2) for tap in range(len(weights))]
        if exclude:
            pairs = zip(taps, weights, strict=True)
            weights = [select(all_of(tap >= 0, tap < axis.old), each, 0) for tap, each in pairs]
        values = (x(*replaced(at, axis.place, clamped(tap, axis.old))) for tap in taps)
        total = reduce(op.add, map(op.multiply, (op.cast(v, dtype) for v in values), weights))
        return total / reduce(op.add, weights) if exclude else total

    return sampled(replaced(x.shape, axis.place, axis.new), element, [axis.old], "resize")


def _nearest(x: Tensor, axes: Sequence[_Axis], rounding: str) -> Tensor:
    by_place = {axis.place: axis for axis in axes}

    def element(*at: PrimExpr) -> PrimExpr:
        return x(
            *(by_place[k].nearest(i, rounding) if k in by_place else i for k, i in enumerate(at))
        )

    shape = [by_place[k].new if k in by_place else size for k, size in enumerate(x.shape)]
    return sampled(shape, element, (axis.old for axis in axes), "resize")


def _extrapolated(x: Tensor, axes: Sequence[_Axis], value: float) -> Tensor:
    def element(*at: PrimExpr) -> PrimExpr:
        inside = all_of(*(axis.is_inside(at[axis.place]) for axis in axes))
        return select(inside, x(*at), op.cast(value, x.dtype))

    return stage(x.shape, element, "extrapolate")


def _repeated(values: Any, count: int, name: str) -> list[Any]:
    listed = list(values) if isinstance(values, tuple | list) else [values]
    if len(listed) not in (1, count):
        raise InvalidValueError(f"`{name}` takes {count} value(s), not {shown(listed)}")
    return listed * (count // len(listed))


def _define(rank: int) -> None:
    letters = image_letters(rank)

    def canonical(roi: Any, **others: Any) -> dict[str, Any]:
        return {"roi": [float(each) for each in _repeated(roi or 0, 2 * rank, "roi")]}

    @OPERATORS.define(f"resize{rank}d", canonical=canonical, layout=image_layout)
    def resize(
        data: Tensor,
        size: Shape,
        roi: Any = None,
        layout: str = letters,
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "round",
        cubic_alpha: float = -0.5,
        cubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: str | None = None,
        scales: Any = None,
    ) -> Tensor:
        """Resample an image by "nearest_neighbor", "linear" or "cubic" interpolation.

        `roi` has the starts and then the ends for "tf_crop_and_resize". `scales` are the factors
        to map coordinates by, where they are not the ratios of the sizes.
        """
        mode, order = coordinate_transformation_mode, Layout(layout, letters)
        one_of(method, ("nearest_neighbor", "linear", "cubic"), "method")
        one_of(mode, _MODES, "coordinate_transformation_mode")
        one_of(rounding_method, _ROUNDINGS, "rounding_method")
        sizes = tir.as_exprs(_repeated(as_shape(size), rank, "size"))
        region = _repeated(roi or 0, 2 * rank, "roi")
        factors, old = _repeated(scales, rank, "scales"), order.sizes(data)[2:]
        every = (
            _Axis(place, old[i], sizes[i], mode, factors[i], region[i::rank])
            for i, place in enumerate(order.places[2:])
        )
        axes = [axis for axis in every if not axis.is_unchanged]
        if method == "nearest_neighbor" or not axes:
            result = _nearest(data, axes, rounding_method)
        else:
            result, wide = data, FLOAT64 if data.dtype.bits == 64 else FLOAT32
            alpha = cubic_alpha if method == "cubic" else None
            for axis in reversed(axes):
                result = _blended(
                    result, axis, wide, alpha, method == "cubic" and cubic_exclude > 0
                )
        if mode == _CROP:
            result = _extrapolated(result, axes, extrapolation_value)
        return cast_to(result, stated_dtype(out_dtype, data.dtype))


for _rank in (1, 2, 3):
    _define(_rank)


def _centre(mode: str, index: Any, old: Any, new: Any, scale: Tensor, region: Tensor) -> PrimExpr:
    """Give where a new pixel lies in the old image, in float64."""
    x, old, new, factor, start, end = (
        op.cast(each, FLOAT64) for each in (index, old, new, scale(), region(0), region(1))
    )
    plain, along = (x + 0.5) / factor - 0.5, x / op.maximum(new - 1, 1)
    centre = {
        "asymmetric": x / factor,
        "align_corners": along * (old - 1),
        "pytorch_half_pixel": select(new > 1, plain, 0),
        "half_pixel_symmetric": plain + (old - new / factor) / 2,
        "tf_half_pixel_for_nn": plain + 0.5,
        _CROP: select(new > 1, start + along * (end - start), (start + end) / 2) * (old - 1),
    }.get(mode, plain)
    # Snap to a pixel, or to halfway between two, if only rounding error keeps it from there.
    source = region if mode == _CROP else scale
    error = 1e-13 if source.dtype is FLOAT64 or mode == "align_corners" else 1e-7
    snapped = MATH_FUNCTIONS["floor"](centre * 2 + 0.5) / 2
    return select(
        op.absolute(centre - snapped) <= (op.absolute(centre) + 1) * error, snapped, centre
    )


@OPERATORS.define()
def resample(
    data: Tensor,
    size: Scalar,
    scale: Tensor,
    region: Tensor,
    axis: int = -1,
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "round_prefer_floor",
    cubic_alpha: float = -0.5,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    antialias: bool = False,
) -> Tensor | Measured:
    """Resize along one axis, by a scale and a region (a start and an end) that are in tensors.

    The rounding "ceil_if_smaller" is "floor" unless the axis shrinks. With `antialias`, a filter
    that shrinks is stretched to cover all the old pixels.
    """
    mode, axis = coordinate_transformation_mode, axis_of(axis, data.ndim)
    one_of(method, ("nearest_neighbor", "linear", "cubic"), "method")
    one_of(mode, _MODES, "coordinate_transformation_mode")
    one_of(rounding_method, (*_ROUNDINGS[1:-1], "ceil_if_smaller"), "rounding_method")
    if method != "nearest_neighbor" and not data.dtype.is_float:
        raise InvalidTypeError(f"interpolation needs floats, not {data.dtype}\nUse `astype`.")
    scale = conformed(scale, [], f"the scale has the shape {shown(scale.shape)}, not ()")
    region = conformed(region, [2], f"the region has the shape {shown(region.shape)}, not (2,)")
    (new,), old = as_shape([size]), data.shape[axis]
    shape = replaced(data.shape, axis, new)
    floor, ceil = MATH_FUNCTIONS["floor"], MATH_FUNCTIONS["ceil"]
    centres = stage([new], lambda i: _centre(mode, i, old, new, scale, region), "centres")

    def read(at: Sequence[PrimExpr], place: PrimExpr) -> PrimExpr:
        return data(*replaced(at, axis, clamped(op.cast(place, INT64), old)))

    def finished(result: Tensor) -> Tensor:
        def element(*at: PrimExpr) -> PrimExpr:
            is_inside = all_of(
                centres(at[axis]) >= 0, centres(at[axis]) <= op.cast(old - 1, FLOAT64)
            )
            return select(is_inside, result(*at), op.cast(extrapolation_value, data.dtype))

        return stage(shape, element, "extrapolate") if mode == _CROP else result

    def nearest(*at: PrimExpr) -> PrimExpr:
        centre = centres(at[axis])
        choices = {
            "round_prefer_floor": ceil(centre - 0.5),
            "round_prefer_ceil": floor(centre + 0.5),
            "ceil": ceil(centre),
            "ceil_if_smaller": select(new < old, ceil(centre), floor(centre)),
        }
        return read(at, choices.get(rounding_method, floor(centre)))

    if method == "nearest_neighbor":
        return finished(sampled(shape, nearest, [old], "resize"))
    radius, squeeze = 2 if method == "cubic" else 1, tir.const(1, FLOAT64)
    if antialias:
        squeeze = select(all_of(new > 0, new < old), op.cast(scale(), FLOAT64), squeeze)

    def blended(reach: Any) -> Tensor:
        def tap(i: PrimExpr, k: PrimExpr) -> PrimExpr:
            return floor(centres(i)) + op.cast(k + 1 - reach, FLOAT64)

        def weight(i: PrimExpr, k: PrimExpr) -> PrimExpr:
            apart = op.absolute(tap(i, k) - centres(i)) * squeeze
            if method == "linear":
                return op.maximum(1 - apart, 0)
            outer = select(apart < 2, _far(apart, cubic_alpha), 0)
            value = select(apart <= 1, _near(apart, cubic_alpha), outer)
            is_inside = all_of(tap(i, k) >= 0, tap(i, k) < op.cast(old, FLOAT64))
            return select(is_inside, value, 0) if cubic_exclude else value

        weights = stage([new, 2 * reach], weight, "weights")
        j, k = (te.reduce_axis((0, 2 * reach), name) for name in "jk")
        totals = stage([new], lambda i: te.total(weights(i, j.var), [j]), "totals")
        wide = accumulation_dtype(data.dtype)
        shares = stage(
            weights.shape, lambda i, n: op.cast(weights(i, n) / totals(i), wide), "shares"
        )
        picked = sampled(
            [*shape, 2 * reach], lambda *at: read(at[:-1], tap(at[axis], at[-1])), [old], "taps"
        )

        def element(*at: PrimExpr) -> Any:
            return te.total(op.cast(picked(*at, k.var), wide) * shares(at[axis], k.var), [k])

        return finished(cast_to(stage(shape, element, "resize"), data.dtype))

    if not antialias:
        return blended(radius)
    reach = stage([1], lambda _: op.cast(ceil(radius / squeeze), INT64), "reach")
    return Measured(reach, lambda sizes: blended(sizes[0]))

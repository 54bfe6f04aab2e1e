"""Converters for `Resize` and `Upsample`."""

import math
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ....ir.error import InvalidValueError
from ....ir.frontend.control import branch
from ....ir.frontend.sizes import Size, is_number
from ....ir.operators.shapes import replaced
from ....ir.relax import const
from ..node import Node, converts
from .layout import reshaped

__all__: list[str] = []

_CROP = "tf_crop_and_resize"
_METHODS = {"nearest": "nearest_neighbor", "linear": "linear", "cubic": "cubic"}
_TRANSFORMS = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn"),
    *("align_corners", "asymmetric", _CROP),
)
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_POLICY = "keep_aspect_ratio_policy"
_POLICIES = ("stretch", "not_larger", "not_smaller")
_MAX_DENOMINATOR = 256
"""The greatest denominator of a scale by which a symbolic size is multiplied."""


class _Change(NamedTuple):
    """How one axis is resized."""

    axis: int
    size: Size
    scale: float | None
    """None for the ratio of the sizes."""
    region: tuple[float, float]


def _scaled(node: Node, size: Size, scale: float) -> Size:
    if not 0 < scale < math.inf:
        raise InvalidValueError(f"a scale must be positive, not {scale}")
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))  # Thus 10 times 0.7 is 7.
    up, down = Fraction(scale).as_integer_ratio()
    if down > _MAX_DENOMINATOR:
        node.known([size])
    return node.sizes.quotient(size * up, down)


def _changes(node: Node, transform: str) -> list[_Change]:
    shape = node.shape()
    axes = list(map(node.axis, node.attribute("axes", range(len(shape)))))
    region, *given = _settings(node, transform)
    scales, sizes = (node.extents(each, []) for each in given)
    if bool(scales) == bool(sizes) or not len(scales or sizes) == len(axes) == len(set(axes)):
        raise InvalidValueError(f"it takes either scales or sizes, one for each of the axes {axes}")
    policy = node.require(_POLICY, *_POLICIES)
    old = [shape[axis] for axis in axes]
    if scales:
        sizes = [_scaled(node, *pair) for pair in zip(old, node.known(scales), strict=True)]
    elif policy != "stretch":
        ratios = map(Fraction, node.known(sizes), node.known(old))
        ratio = min(ratios) if policy == "not_larger" else max(ratios)
        scales = [float(ratio)] * len(axes)
        sizes = [math.floor(size * ratio + Fraction(1, 2)) for size in old]
    for size in sizes:
        node.sizes.require(size >= 0, f"one of the sizes {sizes} is negative")
    roi = node.values(region) or [0.0] * len(axes) + [1.0] * len(axes)
    regions = zip(roi[: len(axes)], roi[len(axes) :], strict=True)
    changes = map(_Change, axes, sizes, scales or [None] * len(axes), regions)
    return sorted(
        each
        for each in changes
        if each.scale not in (None, 1)
        or each.region != (0, 1)
        or not node.sizes.proves_equal(each.size, shape[each.axis])
    )


def _resampled(node: Node, x: Any, changes: list[_Change], options: dict[str, Any]) -> Any:
    """Resize the last axes of an image."""
    return node.call(
        f"image.resize{len(changes)}d",
        x,
        [each.size for each in changes],
        [each.region[end] for end in (0, 1) for each in changes],
        scales=[each.scale for each in changes],
        **options,
    )


def _along_axis(node: Node, x: Any, change: _Change, options: dict[str, Any]) -> Any:
    shape, axis, product = node.shape(x), change.axis, node.sizes.product
    rows = reshaped(node, x, [product(shape[:axis]), shape[axis], product(shape[axis + 1 :])])
    result = _resampled(node, rows, [change], {**options, "layout": "NWC"})
    return reshaped(node, result, [*shape[:axis], change.size, *shape[axis + 1 :]])


def _centres(change: _Change, old: int, scale: float, transform: str) -> Any:
    """Give where each new pixel lies in the old image."""
    new, places = change.size, np.arange(change.size, dtype=np.float64)
    match transform:
        case "asymmetric":
            return places / scale
        case "align_corners":
            return places * (old - 1) / max(new - 1, 1)
        case "half_pixel_symmetric":
            return (old - new / scale) / 2 + (places + 0.5) / scale - 0.5
        case "pytorch_half_pixel" if new == 1:
            return places
        case "half_pixel" | "pytorch_half_pixel":
            return (places + 0.5) / scale - 0.5
    raise InvalidValueError(f"`antialias` is not supported with {transform}")


def _antialiased(node: Node, x: Any, change: _Change, options: dict[str, Any]) -> Any:
    """Shrink an axis with a filter that is stretched to cover all the old pixels.

    `image.resample` does the same, but computes the weights at run time, in kernels that take
    several times as long to compile.
    """
    shape, axis = node.shape(x), change.axis
    old, new = node.known([shape[axis], change.size])
    scale, alpha = change.scale or new / old, options["cubic_alpha"]
    centres = _centres(change, old, scale, options["coordinate_transformation_mode"])[:, None]
    reach = math.ceil((2 if options["method"] == "cubic" else 1) / scale)
    taps = np.floor(centres).astype(np.int64) + np.arange(1 - reach, reach + 1)
    apart = np.abs(taps - centres) * scale
    weights = np.maximum(1 - apart, 0)
    if options["method"] == "cubic":
        near = ((alpha + 2) * apart - (alpha + 3)) * apart**2 + 1
        far = (((apart - 5) * apart + 8) * apart - 4) * alpha
        weights = np.select([apart <= 1, apart < 2], [near, far])
    if options["cubic_exclude"]:
        weights = weights * ((taps >= 0) & (taps < old))
    weights = weights / weights.sum(1, keepdims=True)
    factors = const(weights.reshape(*taps.shape, *[1] * (len(shape) - axis - 1)), node.dtype(x))
    picked = node.call("take", x, const(taps.clip(0, old - 1)), axis)
    return node.call("sum", node.call("multiply", picked, factors), [axis + 1], False)


def _settings(node: Node, transform: str) -> list[Any]:
    """Give the tensors of the region, the scales and the sizes, or None for each that is unused."""
    if node.opset < 9:
        return [None, const(node.attribute("scales"), "float32"), None]
    given = [None, node[1], None] if node.opset < 11 else [node[1], node[2], node[3]]
    given[0] = given[0] if transform == _CROP else None
    return [None if each is None or node.shape(each) == [0] else each for each in given]


def _is_dynamic(node: Node, transform: str, antialias: bool) -> bool:
    """Tell whether the settings depend on data in a way that needs `image.resample`."""
    graph, (region, scales, sizes) = node.graph, _settings(node, transform)
    if graph.is_from_data(region) or graph.is_from_data(scales):
        return True
    if not (graph.is_from_data(sizes) or node.sizes.depends_on_data(*node.shape())):
        return False
    if antialias or node.opset < 11 or node.attribute(_POLICY, "stretch") != "stretch":
        return True
    if scales is not None:
        return any((scale * _MAX_DENOMINATOR) % 1 for scale in node.known(node.extents(scales)))
    # `image.resize` would interpolate along the batch or the channels, which nearly always stay.
    return any(size is None for size in graph.data.known_elements(sizes)[:-2])


def _dynamic_resize(node: Node, x: Any, options: dict[str, Any], antialias: bool) -> Any:
    """Resample along each axis in turn, unless the data leaves it as it is."""
    graph, call = node.graph, node.call
    region, scales, sizes = _settings(node, options["coordinate_transformation_mode"])
    axes = list(map(node.axis, node.attribute("axes", range(len(node.shape())))))
    given = sizes if scales is None else scales
    if (scales is None) == (sizes is None) or not all(
        node.sizes.unify(size, len(set(axes))) for size in (len(axes), *node.shape(given))
    ):
        raise InvalidValueError(f"it takes either scales or sizes, one for each of the axes {axes}")
    given, policy = graph.with_shape(given, [len(axes)]), node.require(_POLICY, *_POLICIES)
    old = graph.materialized(graph.vector([node.shape()[axis] for axis in axes]))
    if scales is not None:
        scales, sizes = given, call("multiply", node.cast(old, "float32"), given)
        is_valid = call("logical_and", call("isfinite", given), call("greater", given, const(0.0)))
        (least,) = graph.data.read(call("min", node.cast(is_valid, "int64")))
        node.sizes.require(least > 0, "a scale must be positive")
    else:
        wide = node.cast(old, "float64")
        scales, sizes = call("divide", node.cast(given, "float64"), wide), given
        if policy != "stretch":
            ratio = call("min" if policy == "not_larger" else "max", scales)
            scales = call("broadcast_to", ratio, [len(axes)])
            # Slightly over a half, so that the rounding of the ratio cannot lose a tie.
            sizes = call("add", call("multiply", wide, ratio), const(0.5 + 1e-9, "float64"))
    sizes = node.cast(sizes, "int64")
    ends = const([0.0] * len(axes) + [1.0] * len(axes)) if region is None else region
    ends = call("reshape", ends, [2, len(axes)])
    is_whole = call("equal", ends, const([[0], [1]], node.dtype(ends)))
    stays = call("logical_and", call("min", is_whole, [0]), call("equal", sizes, old))
    is_unscaled = call(
        "logical_or",
        call("equal", scales, node.number(1, scales)),
        call("equal", old, const(0, "int64")),
    )
    stays = call("logical_and", stays, is_unscaled)
    rounding = {"rounding_method": "ceil_if_smaller"} if node.opset < 11 else {}
    lengths = graph.data.read(sizes)

    def along(x: Any, place: int) -> Any:
        axis, size, shape, index = axes[place], lengths[place], node.shape(x), const(place, "int64")
        node.sizes.require(size >= 0, "one of the sizes is negative")
        scale, span = call("take", scales, index, 0), call("take", ends, index, 1)
        settings = {**options, **rounding, "axis": axis, "antialias": bool(antialias)}
        return branch(
            graph,
            call("take", stays, index, 0),
            lambda: [graph.with_shape(x, replaced(shape, axis, size))],
            lambda: [
                graph.with_shape(
                    call("image.resample", x, size, scale, span, **settings),
                    replaced(shape, axis, size),
                )
            ],
        )[0]

    return reduce(along, range(len(axes)), x)


@converts("Resize", since=10)
@converts("Upsample", since=7)
def _resize(node: Node) -> Any:
    is_old, dtype = node.opset < 11, node.dtype()
    transform = (
        "asymmetric" if is_old else node.require("coordinate_transformation_mode", *_TRANSFORMS)
    )
    options = {
        "method": _METHODS[node.require("mode", *_METHODS)],
        "coordinate_transformation_mode": transform,
        "rounding_method": "floor" if is_old else node.require("nearest_mode", *_ROUNDINGS),
        "cubic_alpha": node.attribute("cubic_coeff_a", -0.75),
        "cubic_exclude": node.attribute("exclude_outside", 0),
        "extrapolation_value": node.attribute("extrapolation_value", 0.0),
    }
    is_nearest = options["method"] == "nearest_neighbor"
    antialias = node.attribute("antialias", 0) and not is_nearest
    is_narrow = not is_nearest and not (dtype.is_float and dtype.bits >= 32)

    def widened() -> Any:
        return node.cast(0, "float64" if dtype.bits >= 32 else "float32") if is_narrow else node[0]

    def narrowed(x: Any) -> Any:
        if is_narrow and not dtype.is_float:
            x = node.call("clip", node.call("round", x), *map(float, dtype.limits))
        return node.cast(x, dtype)

    if _is_dynamic(node, transform, antialias):
        return narrowed(_dynamic_resize(node, widened(), options, antialias))
    changes, shape = _changes(node, transform), node.shape()
    if not changes:
        return node[0]
    if any(is_number(each.size, 0) for each in changes):
        sizes = {each.axis: each.size for each in changes}
        return node.call("zeros", [sizes.get(*pair) for pair in enumerate(shape)], dtype)
    shrinks = [
        (antialias or is_old) and not node.sizes.decide(each.size >= shape[each.axis])
        for each in changes
    ]
    x = widened()
    if (
        [each.axis for each in changes] == list(range(2, min(len(shape), 5)))
        and len(shape) <= 5
        and not any(shrinks)
    ):
        x = _resampled(node, x, changes, options)
    else:
        for change, is_smaller in zip(changes, shrinks, strict=True):
            if is_smaller and antialias:
                x = _antialiased(node, x, change, options)
            else:  # Before opset 11, as ONNX Runtime has it, shrinking rounds up.
                rounding = {"rounding_method": "ceil"} if is_smaller else {}
                x = _along_axis(node, x, change, options | rounding)
    return narrowed(x)

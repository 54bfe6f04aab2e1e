"""Converters for `GridSample` and `Col2Im`, which move pixels between images and lists of them."""

import itertools
import math
from functools import reduce
from typing import Any

from ....ir import te, tir
from ....ir.dtype import FLOAT32, FLOAT64, INT64
from ....ir.error import InvalidValueError
from ....ir.frontend.sizes import Size
from ....ir.operators.shapes import stage
from ....ir.te import Tensor
from ....ir.tir import PrimExpr, op
from ....ir.tir.intrinsics import MATH_FUNCTIONS, all_of, if_then_else, select
from ..node import Node, converts
from .kernels import computed
from .layout import reshaped

__all__: list[str] = []

_TAPS = {"linear": 2, "nearest": 1, "cubic": 4}
_CUBIC = -0.75
"""The slope of the cubic convolution kernel at 1."""
_MARGIN = 3
"""From this far outside an image, no tap reaches it."""


def _clamped(x: PrimExpr, low: Any, high: Any) -> PrimExpr:
    """NaN stays NaN."""
    low, high = op.cast(low, x.dtype), op.cast(high, x.dtype)
    return select(x < low, low, select(x > high, high, x))


def _position(x: PrimExpr, size: PrimExpr, padding: str, is_aligned: bool) -> PrimExpr:
    """Turn a coordinate from -1 to 1 into one in pixels, which is in or near the image."""
    span = op.cast(size - 1 if is_aligned else size, x.dtype)
    distance = (x + 1) * span * 0.5
    if padding == "reflection":
        period = op.maximum(span * 2, op.cast(1, x.dtype))
        distance = op.absolute(distance)
        distance = distance - period * MATH_FUNCTIONS["floor"](distance / period)
        distance = select(distance > span, period - distance, distance)
    return _clamped(distance if is_aligned else distance - 0.5, -_MARGIN, size - 1 + _MARGIN)


def _pixel(index: PrimExpr, size: PrimExpr, padding: str, is_aligned: bool) -> PrimExpr:
    """Give the pixel that a tap reads, or -1 for a zero."""
    if padding == "zeros":
        return select(all_of(index >= 0, index < size), index, op.cast(-1, INT64))
    if padding == "reflection":
        for _ in range(2):  # In a tiny image, a cubic's outer tap is reflected twice.
            index = select(index < 0, -index - (0 if is_aligned else 1), index)
            index = select(index >= size, 2 * size - index - (2 if is_aligned else 1), index)
    return op.maximum(op.minimum(index, size - 1), 0)


def _weight(fraction: PrimExpr, tap: PrimExpr, taps: int) -> PrimExpr:
    d = op.absolute(fraction - op.cast(tap - (taps // 2 - 1), fraction.dtype))
    if taps == 2:
        return 1 - d
    near, far = ((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * _CUBIC
    return select(d <= 1, near, far)


@converts("GridSample", since=16)
def _grid_sample(node: Node) -> Any:
    names = [*_TAPS] if node.opset >= 20 else ["bilinear", "nearest", "bicubic"]
    taps, sizes = _TAPS[node.require("mode", *names).removeprefix("bi")], node.sizes
    padding = node.require("padding_mode", "zeros", "border", "reflection")
    is_aligned = bool(node.attribute("align_corners", 0))
    (batch, channels, *image), (grids, *places, rank) = node.shape(0), node.shape(1)
    fits = len(image) == len(places) > 0 and sizes.unify(rank, len(image))
    if not (fits and sizes.unify(batch, grids)):
        raise InvalidValueError(f"a grid of {node.shape(1)} does not fit images of {node.shape()}")
    for size in image:
        sizes.require(size >= 1, "its images must not be empty")
    dtype, points, rank = node.dtype(), sizes.product(places), len(image)
    is_wide = FLOAT64 in (dtype, node.dtype(1)) or (not dtype.is_float and dtype.bits > 16)
    wide = FLOAT64 if is_wide else FLOAT32
    grid = reshaped(node, node.cast(1, wide), [batch, points, rank])

    def along(axis: int) -> list[Any]:
        """Give the pixel and the weight of each tap of each point, which all channels share."""
        size = op.cast(image[axis], INT64)

        def grid_taps(coordinates: Tensor) -> list[Tensor]:
            def position(n: PrimExpr, point: PrimExpr) -> PrimExpr:
                return _position(coordinates(n, point, rank - 1 - axis), size, padding, is_aligned)

            def pixel(n: PrimExpr, tap: PrimExpr, point: PrimExpr) -> PrimExpr:
                x = MATH_FUNCTIONS["nearbyint" if taps == 1 else "floor"](position(n, point))
                whole = op.cast(
                    select(x >= -_MARGIN, x, op.cast(-_MARGIN, wide)), INT64
                )  # NaN too.
                return _pixel(whole + tap - (taps - 1) // 2, size, padding, is_aligned)

            def weight(n: PrimExpr, tap: PrimExpr, point: PrimExpr) -> PrimExpr:
                x = position(n, point)
                return _weight(x - MATH_FUNCTIONS["floor"](x), tap, taps)

            elements = [pixel] if taps == 1 else [pixel, weight]
            return [stage([batch, taps, points], each, each.__name__) for each in elements]

        tables = computed(node, grid_taps, grid)
        return tables if isinstance(tables, list) else [tables]

    def grid_sample(x: Tensor, *tables: Tensor) -> Tensor:
        pixels, weights = (tables, ()) if taps == 1 else (tables[::2], tables[1::2])

        def element(n: PrimExpr, channel: PrimExpr, point: PrimExpr) -> PrimExpr:
            def term(chosen: tuple[int, ...]) -> PrimExpr:
                at = [table(n, tap, point) for table, tap in zip(pixels, chosen, strict=True)]
                # With both bounds in sight, the load needs neither a check nor a branch.
                inside = (
                    op.maximum(op.minimum(k, s - 1), 0) for k, s in zip(at, image, strict=True)
                )
                value = x(n, channel, *inside)
                if padding == "zeros":
                    value = select(all_of(*(k >= 0 for k in at)), value, op.cast(0, dtype))
                factors = [
                    table(n, tap, point) for table, tap in zip(weights, chosen, strict=False)
                ]
                return op.cast(value, wide) * reduce(op.multiply, factors) if factors else value

            terms = map(term, itertools.product(range(taps), repeat=rank))
            return op.cast(reduce(op.add, terms), dtype)

        return stage([batch, channels, points], element, "sampled")

    tables = [table for axis in range(rank) for table in along(axis)]
    return reshaped(node, computed(node, grid_sample, node[0], *tables), [batch, channels, *places])


@converts("Col2Im", since=18)
def _columns_to_image(node: Node) -> Any:
    (batch, depth, total), image, sizes = node.shape(), node.extents(1), node.sizes
    block, rank = node.known(node.extents(2)), len(image)
    strides, dilations = (node.attribute(name, [1] * rank) for name in ("strides", "dilations"))
    pads = node.attribute("pads", [0] * 2 * rank)
    if {len(block), len(strides), len(dilations), len(pads) / 2} != {rank}:
        raise InvalidValueError(f"its block and its attributes must be for {rank} dimension(s)")
    if min(*block, *strides, *dilations) < 1 or min(pads) < 0:
        raise InvalidValueError(
            "its block, strides and dilations must be positive, and no pad negative"
        )
    sizes.require_shape(image)
    counts: list[Size] = []
    for axis, size in enumerate(image):
        room = size + pads[axis] + pads[rank + axis] - dilations[axis] * (block[axis] - 1) - 1
        sizes.require(room >= 0, "its block is larger than the padded image")
        counts.append(sizes.simplified(room // strides[axis] + 1))
    sizes.require(sizes.equal(sizes.product(counts), total), "the blocks do not fill the image")
    channels = sizes.exact_quotient([depth], [math.prod(block)])
    # Of a block's elements, only every `period`-th can fall on one pixel.
    periods = [stride if step == 1 else 1 for stride, step in zip(strides, dilations, strict=True)]

    def col2im(x: Tensor) -> Tensor:
        over = [te.reduce_axis((0, -(-block[k] // periods[k])), f"k{k}") for k in range(rank)]

        def element(n: PrimExpr, channel: PrimExpr, *pixel: PrimExpr) -> Any:
            row, column, conditions = channel, tir.const(0, INT64), []
            for k, axis in enumerate(over):
                padded = pixel[k] + pads[k]
                tap = axis.var * periods[k] + padded % periods[k]
                start = padded - tap * dilations[k]
                place = start // strides[k]
                conditions += [tap < block[k], start >= 0, place < counts[k]]
                conditions += [op.equal(start % strides[k], 0)] * (periods[k] != strides[k])
                row, column = row * block[k] + tap, column * counts[k] + place
            term = if_then_else(all_of(*conditions), x(n, row, column), op.cast(0, x.dtype))
            return te.total(term, over)

        return stage([batch, channels, *image], element, "image")

    return computed(node, col2im, node[0])

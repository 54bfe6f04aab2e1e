"""Convolutions, plain and transposed, in one to three dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import te
from ...arith import simplify_index
from ...dtype import DataType
from ...error import InvalidValueError
from ...te import Tensor
from ...tir import PrimExpr, op
from ...tir.intrinsics import all_of, if_then_else
from ..definition import Family, Trait
from ..shapes import (
    accumulation_dtype,
    as_shape,
    cast_to,
    conformed,
    required,
    same_dtype,
    shown,
    stated_dtype,
)
from .common import Layout, Reader, Window, image_letters, per_axis, window_attributes
from .padding import padded_for

__all__ = ["OPERATORS"]

OPERATORS = Family("relax.nn")


class _Convolution:
    """The checked operands of a convolution, and the sum of products that both kinds end in."""

    def __init__(
        self,
        data: Tensor,
        weight: Tensor,
        groups: int,
        layouts: tuple[Layout, Layout, Layout],
        out_dtype: str | None,
        *,
        transposed: bool,
    ) -> None:
        (self.groups,) = per_axis(groups, 1, "groups")
        self.layout, kernel_layout, self.out_layout = layouts
        stated = stated_dtype(out_dtype, "void")
        self.dtype: DataType = same_dtype(data, weight) if stated == "void" else stated
        self.batch, _, *self.sizes = self.layout.sizes(data)
        outputs, inputs, *self.taps = kernel_layout.sizes(weight)
        message = (
            f"the data {shown(data.shape)} ({self.layout.text}) and the weight "
            f"{shown(weight.shape)} ({kernel_layout.text}) do not agree for {groups} group(s)"
        )
        # A weight holds every group's channels on one axis, and one group's on the other.
        whole = inputs if transposed else outputs
        self.weight = kernel_layout.reader(required(weight, op.equal(whole % groups, 0), message))
        self.inputs_per_group = inputs // groups if transposed else inputs
        self.outputs_per_group = outputs if transposed else outputs // groups
        self.outputs = outputs * groups if transposed else outputs
        self.inputs = inputs if transposed else inputs * groups
        expected = self.layout.arranged([self.batch, self.inputs, *self.sizes])
        self.data = conformed(data, expected, message)

    def correlated(
        self, image: Tensor, weight: Reader, windows: Sequence[Window], sizes: Any, name: str
    ) -> Tensor:
        """`weight` takes the output channel, the input channel, its place in its group, taps."""
        read, wide = self.layout.reader(image), accumulation_dtype(self.dtype)
        member = te.reduce_axis((0, self.inputs_per_group), "rc")
        names = "zyx"[-len(windows) :]
        taps = [
            te.reduce_axis((0, n), f"r{axis}") for n, axis in zip(self.taps, names, strict=True)
        ]

        def element(batch: PrimExpr, output: PrimExpr, *places: PrimExpr) -> Any:
            channel: PrimExpr = member.var
            if self.groups > 1:
                channel = output // self.outputs_per_group * self.inputs_per_group + channel
            value = read(batch, channel, *map(Window.tap_index, windows, places, taps))
            factor = weight(output, channel, member.var, *(tap.var for tap in taps))
            return te.total(op.cast(value, wide) * op.cast(factor, wide), [member, *taps])

        total = self.out_layout.stage([self.batch, self.outputs, *sizes], element, name)
        return cast_to(total, self.dtype)


def _convolved(of: _Convolution, windows: Sequence[Window], name: str) -> Tensor:
    sizes = list(map(Window.positions, windows, of.sizes))
    image = padded_for(of.data, of.layout, windows, 0)

    def weight(output: PrimExpr, channel: PrimExpr, member: PrimExpr, *taps: PrimExpr) -> Any:
        return of.weight(output, member, *taps)

    return of.correlated(image, weight, windows, sizes, name)


def _transposed(of: _Convolution, windows: Sequence[Window], extra: Any, name: str) -> Tensor:
    """Spread the image out with zeros, and slide the flipped kernel over it a step at a time."""
    sizes = []
    extras = per_axis(extra, len(windows), "output_padding", 0)
    for size, window, added in zip(of.sizes, windows, extras, strict=True):
        if added >= max(window.stride, window.dilation):
            raise InvalidValueError(
                f"`output_padding` {extra} must be below the stride or dilation"
            )
        whole = (size - 1) * window.stride + window.span + added
        sizes.append(simplify_index(whole - window.before - window.after))
    read = of.layout.reader(of.data)

    def spread(batch: PrimExpr, channel: PrimExpr, *places: PrimExpr) -> PrimExpr:
        inside, indices = [], []
        for place, size, window in zip(places, of.sizes, windows, strict=True):
            shifted = place - (window.span - 1 - window.before)
            indices.append(index := shifted // window.stride)
            inside += [index >= 0, index < size, op.equal(shifted % window.stride, 0)]
        return if_then_else(all_of(*inside), read(batch, channel, *indices), 0)

    def weight(output: PrimExpr, channel: PrimExpr, member: PrimExpr, *taps: PrimExpr) -> Any:
        flipped = (count - 1 - tap for count, tap in zip(of.taps, taps, strict=True))
        own = output % of.outputs_per_group if of.groups > 1 else output
        return of.weight(own, channel, *flipped)

    extents = [size + each.span - 1 for size, each in zip(as_shape(sizes), windows, strict=True)]
    image = of.layout.stage([of.batch, of.inputs, *extents], spread, "data_dilate")
    return of.correlated(image, weight, [each._replace(stride=1) for each in windows], sizes, name)


def _define(rank: int) -> None:
    letters, spatial = image_letters(rank), image_letters(rank)[2:]

    def layouts(data: str, kernel: str, out: str | None) -> tuple[Layout, Layout, Layout]:
        return Layout(data, letters), Layout(kernel, f"OI{spatial}"), Layout(out or data, letters)

    @OPERATORS.define(f"conv{rank}d", canonical=window_attributes(rank), traits=Trait.CONVOLUTION)
    def plain(
        data: Tensor,
        weight: Tensor,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        data_layout: str = letters,
        kernel_layout: str = f"OI{spatial}",
        out_layout: str | None = None,
        out_dtype: str | None = None,
    ) -> Tensor:
        """Slide a kernel over an image that is padded with zeros, and sum the products."""
        orders = layouts(data_layout, kernel_layout, out_layout)
        of = _Convolution(data, weight, groups, orders, out_dtype, transposed=False)
        windows = Window.each(of.taps, strides, dilation, padding)
        return _convolved(of, windows, f"conv{rank}d_{data_layout.lower()}")

    @OPERATORS.define(f"conv{rank}d_transpose", canonical=window_attributes(rank))
    def transposed(
        data: Tensor,
        weight: Tensor,
        strides: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        data_layout: str = letters,
        kernel_layout: str = f"IO{spatial}",
        out_layout: str | None = None,
        out_dtype: str | None = None,
    ) -> Tensor:
        """Give the gradient of a convolution with respect to its image."""
        orders = layouts(data_layout, kernel_layout, out_layout)
        of = _Convolution(data, weight, groups, orders, out_dtype, transposed=True)
        windows = Window.each(of.taps, strides, dilation, padding)
        return _transposed(of, windows, output_padding, f"conv{rank}d_transpose")


for _rank in (1, 2, 3):
    _define(_rank)

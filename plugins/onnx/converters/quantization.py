"""Converters for linear quantization, to and from integers of 8 bits and more."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ....ir.dtype import DataType
from ....ir.error import InvalidTypeError
from ....ir.frontend.sizes import is_number
from ....ir.relax import const
from ..node import Node, converts
from ..reading import element_type
from .arithmetic import product
from .indexing import sliced
from .layout import along, reshaped
from .windows import convolution_options, convolved, with_bias

__all__: list[str] = []


def _is_single(node: Node, value: Any) -> bool:
    return all(is_number(size, 1) for size in node.shape(value))


def _linear(node: Node, operator: str, x: Any, scale: Any, zero: Any, dtype: DataType) -> Any:
    """Apply an operator with a scale and a zero point per tensor, per axis or per block."""
    axis, block, shape = node.attribute("axis", 1), node.attribute("block_size", 0), node.shape()
    if _is_single(node, scale):
        return node.call(operator, x, node.as_scalar(scale), node.as_scalar(zero), -1, dtype)
    axis = node.axis(axis)
    if not block:
        return node.call(operator, x, scale, zero, axis, dtype)
    count = node.shape(scale)[axis]
    is_covered = node.sizes.equal((shape[axis] + block - 1) // block, count)
    node.sizes.require(is_covered, f"{shape[axis]} elements are not {count} blocks of {block}")

    def spread(value: Any) -> Any:
        if not node.shape(value):
            return value
        whole = sliced(node, node.call("repeat", value, block, axis), axis, 0, shape[axis])
        return node.call("flatten", node.call("broadcast_to", whole, shape))

    flat = node.call(operator, node.call("flatten", x), spread(scale), spread(zero), 0, dtype)
    return reshaped(node, flat, shape)


def _stated(node: Node, name: str, default: DataType) -> DataType:
    return element_type(code) if (code := node.attribute(name, 0)) else default


@converts("QuantizeLinear")
def _quantize(node: Node) -> Any:
    node.attribute("saturate", 1)  # It concerns 8-bit floats, which are refused.
    dtype = _stated(node, "output_dtype", DataType("uint8") if node[2] is None else node.dtype(2))
    zero = const(0, dtype) if node[2] is None else node[2]
    if node.dtype(zero) is not dtype:
        raise InvalidTypeError(f"the zero point is {node.dtype(zero)}, and the output {dtype}")
    precision = _stated(node, "precision", node.dtype(1))
    precision = precision if precision.is_float else DataType("float64")
    x, scale = node.cast(0, precision), node.cast(1, precision)
    return _linear(node, "quantize", x, scale, zero, dtype)


@converts("DequantizeLinear")
def _dequantize(node: Node) -> Any:
    zero = node.number(0) if node[2] is None else node[2]
    dtype = _stated(node, "output_dtype", node.dtype(1))
    return _linear(node, "dequantize", node[0], node[1], zero, dtype)


@converts("DynamicQuantizeLinear")
def _quantize_by_range(node: Node) -> Any:
    zero, top = node.number(0), node.number(255)
    low = high = zero
    if all(node.sizes.assume(size >= 1) for size in node.shape()):
        low = node.call("minimum", node.call("min", node[0], None, False), zero)
        high = node.call("maximum", node.call("max", node[0], None, False), zero)
    width = node.call("subtract", high, low)
    is_flat = node.call("equal", width, zero)
    scale = node.call("where", is_flat, node.number(1), node.call("divide", width, top))
    point = node.call("quantize", node.call("negative", low), scale, const(0, "uint8"), -1, "uint8")
    return [node.call("quantize", node[0], scale, point, -1, "uint8"), scale, point]


def _broadcastable(node: Node, parameter: Any, axis: int, rank: int) -> Any:
    """Shape a scale or a zero point to broadcast. A vector lies along an axis."""
    if _is_single(node, parameter):
        return node.as_scalar(parameter)
    return (
        along(node, parameter, axis % rank, rank) if len(node.shape(parameter)) == 1 else parameter
    )


class _Operand(NamedTuple):
    """An operand of an integer product. It stays narrow, for the CPU's dot products.

    Zero points then follow from `(a - y) @ (b - z) = a @ b - y * sum(b - z) - sum(a) * z`.
    """

    node: Node
    stored: Any
    zero: Any
    """It broadcasts against the tensor. None stands for 0."""

    @property
    def wide_zero(self) -> Any:
        return self.node.cast(self.zero, "int32")

    def widened(self) -> _Operand:
        """Give the operand in int32, less its zero point."""
        wide = self.node.cast(self.stored, "int32")
        value = wide if self.zero is None else self.node.call("subtract", wide, self.wide_zero)
        return _Operand(self.node, value, None)

    def is_uniform(self, *axes: int) -> bool:
        """Tell whether the zero point is the same along some axes, counted from the last."""
        shape = [] if self.zero is None else self.node.shape(self.zero)
        return all(-axis > len(shape) or is_number(shape[axis], 1) for axis in axes)


def _operands(node: Node, *axes: int) -> Iterator[_Operand]:
    """Yield both operands. A vector of zero points lies along one of `axes`."""
    places = ((0, 2), (3, 5)) if node.op_type.startswith("QLinear") else ((0, 2), (1, 3))
    for (x, place), axis in zip(places, axes, strict=True):
        if not node.dtype(x).is_integer:
            raise InvalidTypeError(f"it takes integers, not {node.dtype(x)}")
        if (zero := node[place]) is not None:
            is_zero = node.graph.is_constant(zero) and not node.graph.evaluate(zero).any()
            zero = None if is_zero else _broadcastable(node, zero, axis, len(node.shape(x)))
        yield _Operand(node, node[x], zero)


def _less(node: Node, total: Any, sums: Any, operand: _Operand) -> Any:
    return node.call("subtract", total, node.call("multiply", sums, operand.wide_zero))


def _matrix_product(node: Node) -> Any:
    a, b = _operands(node, -2, -1)
    are_matrices = all(len(node.shape(each.stored)) > 1 for each in (a, b))
    if not (are_matrices and a.is_uniform(-1) and b.is_uniform(-2)):
        a, b = (each if each.zero is None else each.widened() for each in (a, b))
    total = product(node, a.stored, b.stored, "int32")
    if a.zero is not None:
        total = _less(node, total, node.call("sum", b.widened().stored, [-2], True), a)
    if b.zero is not None:
        total = _less(node, total, node.call("sum", node.cast(a.stored, "int32"), [-1], True), b)
    return total


def _convolution(node: Node) -> Any:
    x, w = _operands(node, 1, 0)
    options, rank = convolution_options(node, w.stored), len(node.shape()) - 2
    window = range(-rank - 1, 0)
    is_like_image = x.zero is None or (
        node.dtype(x.zero) is node.dtype() and not node.shape(x.zero)
    )
    if not (is_like_image and w.is_uniform(*window) and (w.zero is None or options["groups"] == 1)):
        x, w = x.widened(), w.widened()
    image, pads = x.stored, options["padding"]
    if x.zero is not None and any(pads):
        # The padding must hold the zero point. Both steps wrap, and so give the inside back.
        widths = [0] * 4 + [pads[axis + side] for axis in range(rank) for side in (0, rank)]
        padded = node.call("nn.pad", node.call("subtract", image, x.zero), widths)
        image, pads = node.call("add", padded, x.zero), [0] * len(pads)
    total = convolved(node, image, w.stored, "int32", padding=pads)
    if x.zero is not None:
        sums = node.call("sum", w.widened().stored, list(window), False)
        total = _less(node, total, along(node, sums, 1, rank + 2), x)
    if w.zero is not None:
        pixels = node.call("sum", node.cast(image, "int32"), [1], True)
        ones = const(np.ones([1, 1, *node.known(node.shape(w.stored)[2:])], np.int32))
        if node.shape(w.zero):
            w = w._replace(zero=along(node, node.call("flatten", w.zero), 1, rank + 2))
        total = _less(node, total, convolved(node, pixels, ones, padding=pads), w)
    return total


def _requantized(node: Node, total: Any, first_axis: int, second_axis: int) -> Any:
    rank, dtype = len(node.shape(total)), node.dtype(7)
    first, second, last = (
        _broadcastable(node, node.cast(place, "float32"), axis, rank)
        for place, axis in ((1, first_axis), (4, second_axis), (6, first_axis))
    )
    factor = node.call("divide", node.call("multiply", first, second), last)
    level = node.call("round", node.call("multiply", node.cast(total, "float32"), factor))
    zero = node.cast(_broadcastable(node, node[7], first_axis, rank), "float32")
    return node.cast(node.call("clip", node.call("add", level, zero), *dtype.limits), dtype)


@converts("MatMulInteger", "QLinearMatMul")
def _integer_product(node: Node) -> Any:
    total = _matrix_product(node)
    return total if node.op_type == "MatMulInteger" else _requantized(node, total, -2, -1)


@converts("ConvInteger", "QLinearConv")
def _integer_convolution(node: Node) -> Any:
    total = with_bias(node, _convolution(node), node[8])
    return total if node.op_type == "ConvInteger" else _requantized(node, total, 1, 1)

"""Converters for linear quantization, to and from integers of 8 bits and more."""

from typing import Any

from ....ir.dtype import DataType
from ....ir.error import InvalidTypeError
from ....ir.frontend.sizes import is_number
from ....ir.relax import const
from ..node import Node, converts
from ..reading import element_type
from .arithmetic import product
from .indexing import sliced
from .layout import along, reshaped
from .windows import convolved, with_bias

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


def _minus_zero_point(node: Node, x: Any, zero: Any, axis: int) -> Any:
    if not node.dtype(x).is_integer:
        raise InvalidTypeError(f"it takes integers, not {node.dtype(x)}")
    wide = node.cast(x, "int32")
    if zero is None:
        return wide
    return node.call(
        "subtract", wide, node.cast(_broadcastable(node, zero, axis, len(node.shape(x))), "int32")
    )


def _operands(node: Node, *axes: int) -> list[Any]:
    """Give both operands less their zero points, of which a vector lies along one of `axes`."""
    places = ((0, 2), (3, 5)) if node.op_type.startswith("QLinear") else ((0, 2), (1, 3))
    return [
        _minus_zero_point(node, node[x], node[zero], axis)
        for (x, zero), axis in zip(places, axes, strict=True)
    ]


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
    total = product(node, *_operands(node, -2, -1))
    return total if node.op_type == "MatMulInteger" else _requantized(node, total, -2, -1)


@converts("ConvInteger", "QLinearConv")
def _integer_convolution(node: Node) -> Any:
    total = with_bias(node, convolved(node, *_operands(node, 1, 0)), node[8])
    return total if node.op_type == "ConvInteger" else _requantized(node, total, 1, 1)

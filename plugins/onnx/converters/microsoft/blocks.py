"""Weights of 2, 4 or 8 bits, packed into bytes, with a scale and a zero point for each block."""

from typing import Any

import numpy as np

from .....ir.error import InvalidTypeError, InvalidValueError
from .....ir.relax import const
from ...node import Node
from ...reading import constant_of
from ..indexing import sliced
from ..layout import reshaped
from .common import contributed, plus, refuse_inputs, shaped
from .packed_products import byte_product, float_product, rounded_to_bytes, signed_dot_product

__all__: list[str] = []

_INT8_LEVEL = 4
"""The `accuracy_level` that allows rounding the first operand to int8. The others get float32."""
_LARGEST_GROUP = 32
"""Elements of that operand that share a step. A term of the kernel is written out for so many."""


def _format(node: Node, *default_block: int) -> tuple[int, int]:
    """Give the bits of a weight, and the weights in a block."""
    bits, block = node.require("bits", 4, 8, 2), node.attribute("block_size", *default_block)
    if block < 16 or block.bit_count() != 1:
        raise InvalidValueError(f"`block_size` must be a power of 2 from 16 up, not {block}")
    return bits, block


def _table(node: Node, place: int, name: str, *shape: int) -> Any:
    """Give a constant as an array of a shape. Older models store it flat."""
    if not node.graph.is_constant(node[place]):
        raise InvalidValueError(f"its input `{name}` must be a constant")
    array = node.graph.evaluate(node[place])
    if array.size != np.prod(shape):
        raise InvalidValueError(f"`{name}` must have the shape {list(shape)}, not {array.shape}")
    return np.ascontiguousarray(array).reshape(shape)


def _in_bytes(node: Node, x: Any, words: Any, scales: Any, zeros: Any, bits: int) -> Any:
    graph, (*lead, depth), (columns, blocks, _) = node.graph, node.shape(x), words.shape
    group = min(depth // blocks, _LARGEST_GROUP)
    x = reshaped(node, x, [node.sizes.product(lead), depth // group, group])
    x = graph.bind(graph.call_te(rounded_to_bytes, x, bits))
    planes = np.moveaxis(words.reshape(columns, blocks, depth // blocks // group, -1), -1, 0)
    planes = [constant_of(np.ascontiguousarray(each)) for each in planes]
    call = graph.call_te(byte_product, x, planes, scales, zeros, bits, signed_dot_product())
    return reshaped(node, graph.bind(call), [*lead, columns])


@contributed("MatMulNBits", "A B scales zero_points? g_idx? bias?", widens=False)
def _packed_product(node: Node) -> Any:
    refuse_inputs(node, g_idx=4)
    node.require("weight_prepacked", 0)
    is_coarse = node.require("accuracy_level", *range(_INT8_LEVEL + 1)) == _INT8_LEVEL
    (bits, block), depth, columns = _format(node), node.attribute("K"), node.attribute("N")
    if node.dtype(1) != "uint8" or not node.dtype().is_float or node.dtype().bits > 32:
        raise InvalidTypeError(f"it cannot multiply {node.dtype()} by {node.dtype(1)}")
    blocks, lead = -(-depth // block), node.shape()[:-1]
    shaped(node, 0, "A", *[None] * len(lead), depth)
    words = _table(node, 1, "B", columns, blocks, block * bits // 8).view("<i4")
    scales = const(_table(node, 2, "scales", columns, blocks).astype("float32"))
    zeros: Any = 1 << (bits - 1)
    if node[3] is not None and node.dtype(3) == "uint8":
        packed = _table(node, 3, "zero_points", columns, -(-blocks * bits // 8))
        levels = (packed[..., None] >> np.arange(0, 8, bits, dtype="uint8")) & ((1 << bits) - 1)
        zeros = const(levels.reshape(columns, -1)[:, :blocks].astype("float32"))
    elif node[3] is not None:
        zeros = const(_table(node, 3, "zero_points", columns, blocks).astype("float32"))
    x = node.graph.with_shape(node.cast(0, "float32"), [*lead, depth])
    if depth % block:
        x = node.call("nn.pad", x, [0, 0] * len(lead) + [0, -depth % block])
    if is_coarse and bits < 8 and signed_dot_product():
        result = _in_bytes(node, x, words, scales, zeros, bits)
    else:
        call = node.graph.call_te(float_product, x, constant_of(words), scales, zeros, bits)
        result = node.graph.bind(call)
    bias = None if node[5] is None else node.cast(5, "float32")
    return node.cast(plus(node, result, bias), node.dtype())


def _unpacked(node: Node, packed: Any, bits: int) -> Any:
    """Give each value of some bytes a place of its own along the last axis, as a float32."""
    *lead, width = node.shape(packed)
    shifts, mask = const(np.arange(0, 8, bits, dtype="uint8")), const((1 << bits) - 1, "uint8")
    shifted = node.call("right_shift", node.call("expand_dims", packed, [-1]), shifts)
    levels = node.cast(node.call("bitwise_and", shifted, mask), "float32")
    return reshaped(node, levels, [*lead, width * 8 // bits])


@contributed("GatherBlockQuantized", "data indices scales zero_points?", widens=False)
def _packed_gather(node: Node) -> Any:
    """Only the rows that are gathered are unpacked. An index out of range gives zeros."""
    bits, block = _format(node, 128)
    if node.dtype() != "uint8":
        raise InvalidTypeError(f"it takes data that is packed into uint8, not {node.dtype()}")
    *lead, width = node.known(node.shape())
    axes = node.attribute("gather_axis", 0), node.attribute("quantize_axis", 1)
    if not lead or list(map(node.axis, axes)) != [0, len(lead)]:
        raise InvalidValueError("it must gather along the first axis, with blocks along the last")
    length = width * 8 // bits
    blocks = -(-length // block)
    shaped(node, 2, "scales", *lead, blocks)
    indices = node.cast(1, "int64")
    inside = node.call("clip", indices, -lead[0], lead[0] - 1)

    def rows(place: int) -> Any:
        return node.call("take", node[place], inside, 0)

    def spread(x: Any) -> Any:
        return sliced(node, node.call("repeat", x, block, -1), len(node.shape(x)) - 1, 0, length)

    zero = const(1 << (bits - 1), "float32")
    if node[3] is not None:
        shaped(node, 3, "zero_points", *lead, -(-blocks * bits // 8))
        zero = spread(_unpacked(node, rows(3), bits))
    levels = node.call("subtract", _unpacked(node, rows(0), bits), zero)
    result = node.call("multiply", levels, spread(node.cast(rows(2), "float32")))
    is_inside = node.call("equal", inside, indices)
    is_inside = reshaped(node, is_inside, [*node.shape(1), *[1] * len(lead)])
    return node.cast(node.call("where", is_inside, result, node.number(0, result)), node.dtype(2))

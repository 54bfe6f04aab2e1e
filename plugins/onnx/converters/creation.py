"""Converters for operators that make tensors."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from ....ir.error import InvalidValueError
from ....ir.frontend.folding import MAX_FOLDED_ELEMENTS
from ....ir.frontend.needs import Undecided
from ....ir.frontend.sizes import is_number
from ....ir.relax import const
from ..node import Node, converts
from ..reading import constant_of, element_type
from .indexing import axis_indices

__all__: list[str] = []


@converts("Constant")
def _constant(node: Node) -> Any:
    if len(node.attributes) != 1:
        raise InvalidValueError("it takes exactly one attribute")
    (name,) = node.attributes
    if name.startswith("value_string"):
        raise InvalidValueError("strings are not supported")
    dtype = {"value_int": "int64", "value_float": "float32"}.get(name.removesuffix("s"))
    return constant_of(np.asarray(node.attribute(name), dtype))


@converts("ConstantOfShape")
def _filled(node: Node) -> Any:
    value, shape = node.attribute("value", np.zeros(1, np.float32)), node.extents(0)
    node.sizes.require_shape(shape)
    return node.call("full", shape, const(value.reshape(())))


@converts("Range")
def _range(node: Node) -> Any:
    graph = node.graph
    if not (graph.is_from_data(node[2]) or graph.is_opaque(node[0]) or graph.is_opaque(node[1])):
        with suppress(Undecided):
            return _known_range(node)
    node.attribute("stash_type", 1)  # The operator works in float64.
    bounds = [node.call("reshape", each, []) for each in node.inputs]
    return graph.call_dynamic([[None]], "dynamic_arange", *bounds, node.dtype())


def _known_range(node: Node) -> Any:
    dtype, sizes = node.dtype(), node.sizes
    (start,), (limit,), (step,) = map(node.extents, range(3))
    (step,) = node.known([step])
    if step == 0:
        raise InvalidValueError("its step is 0")
    wide = (
        element_type(node.attribute("stash_type", 1))
        if dtype.bits < 32 and dtype.is_float
        else dtype
    )
    if all(float(each).is_integer() for each in (start, limit, step) if isinstance(each, float)):
        first, last, stride = (int(n) if isinstance(n, float) else n for n in (start, limit, step))
        distance = sizes.simplified(last - first if stride > 0 else first - last)
        count = sizes.simplified((distance + abs(stride) - 1) // abs(stride))
        count = count if sizes.assume(count >= 0) else 0
        if isinstance(count, int) and count <= MAX_FOLDED_ELEMENTS:
            return node.cast(node.graph.vector([first + k * stride for k in range(count)]), dtype)
        result = axis_indices(node, count, 0, 1)
        for operator, operand, identity in (("multiply", stride, 1), ("add", first, 0)):
            if not is_number(operand, identity):
                result = node.call(operator, result, node.graph.scalar(operand))
        return node.cast(result, dtype)
    node.known([start, limit])
    count = max(math.ceil((limit - start) / step), 0)  # In float64, whatever the dtype.
    steps = node.call("multiply", node.call("arange", 0, count, 1, wide), const(step, wide))
    return node.cast(node.call("add", steps, const(start, wide)), dtype)


@converts("AffineGrid")
def _affine_grid(node: Node) -> Any:
    # ONNX's own function squeezes a batch of 1 away.
    batch, _, *image = node.extents(1)
    rank, is_aligned = len(image), node.attribute("align_corners", 0)
    if rank not in (2, 3) or not all(map(node.sizes.unify, node.shape(), [batch, rank, rank + 1])):
        raise InvalidValueError(f"matrices of {node.shape()} do not fit an image of {image}")
    theta, dtype = node.call("expand_dims", node[0], list(range(1, rank + 1))), node.dtype()
    grid = node.call("take", theta, const(rank, "int64"), -1)
    for axis, size in enumerate(image):
        # In half pixels from the centre. A lone pixel with aligned corners lies at -1.
        first, span = 1 - size, size
        if is_aligned:
            first, span = (first, size - 1) if node.sizes.assume(size >= 2) else (-1, 1)
        halves = node.call(
            "multiply", axis_indices(node, size, axis + 1, rank + 2), const(2, "int64")
        )
        halves = node.cast(node.call("add", halves, node.graph.scalar(first)), dtype)
        position = node.call("divide", halves, node.cast(node.graph.scalar(span), dtype))
        column = node.call("take", theta, const(rank - 1 - axis, "int64"), -1)
        grid = node.call("add", grid, node.call("multiply", column, position))
    return grid


@converts("Shape")
def _shape(node: Node) -> Any:
    return node.graph.vector(node.shape()[node.attribute("start", 0) : node.attribute("end", None)])


@converts("Size")
def _size(node: Node) -> Any:
    return node.graph.scalar(node.sizes.product(node.shape()))


@converts("EyeLike")
def _eye(node: Node) -> Any:
    dtype = element_type(code) if (code := node.attribute("dtype", 0)) else node.dtype()
    rows, columns = node.shape()
    return node.call("eye", rows, columns, node.attribute("k", 0), dtype)


@converts("OneHot")
def _one_hot(node: Node) -> Any:
    given = node.cast(1, "int64") if node.graph.is_opaque(node[1]) else node[1]
    (depth,), rank = node.extents(given), len(node.shape()) + 1
    depth = int(depth) if isinstance(depth, float) else depth
    axis = node.axis(node.attribute("axis", -1), rank)
    node.sizes.require(depth >= 1, "its depth must be positive")
    indices = node.cast(0, "int64")
    if node.opset >= 11:
        is_negative = node.call("less", indices, const(0, "int64"))
        counted = node.call("add", indices, node.graph.scalar(depth))
        indices = node.call("where", is_negative, counted, indices)
    classes = axis_indices(node, depth, axis, rank)
    is_hot = node.call("equal", node.call("expand_dims", indices, [axis]), classes)
    off, on = (node.call("take", node[2], const(place, "int64"), 0) for place in (0, 1))
    return node.call("where", is_hot, on, off)

"""Converters for operators that pick elements, or write them, by index."""

from contextlib import suppress
from typing import Any

import numpy as np

from ....ir.error import InvalidValueError
from ....ir.frontend.needs import Undecided
from ....ir.frontend.sizes import Size, Sizes, is_number
from ....ir.relax import Constant, const
from ..node import Node, converts

__all__ = ["axis_indices", "sliced"]

_SCATTERS = {"none": "update", "add": "add", "mul": "mul", "max": "max", "min": "min"}
_TO_THE_END = 10**9
"""Exporters write a bound from here up for "to the end"."""
_MAX_INDEX = 1 << 48
"""Above any size, and small enough that arithmetic on indices cannot overflow."""
_BEFORE_ALL = -(1 << 62)
"""The end of a backward slice that includes element 0, since -1 would count from the end."""


def sliced(node: Node, x: Any, axis: int, start: Size, stop: Size) -> Any:
    """Slice along an axis, between bounds that are inside the tensor and in order."""
    start, stop = map(node.sizes.simplified, (start, stop))
    return node.call("strided_slice", x, [axis], [start], [stop], [1], True)


def axis_indices(node: Node, count: Size, axis: int, rank: int) -> Any:
    """Give the indices along an axis, shaped to broadcast."""
    indices = node.graph.with_shape(node.call("arange", 0, count, 1, "int64"), [count])
    others = [place for place in range(rank) if place != axis]
    return node.call("expand_dims", indices, others) if others else indices


def _bound(sizes: Sizes, index: Size, size: Size, low: Size, high: Size) -> Size:
    """Count a slice's bound from the front and clamp it. If unknown, assume it is in range."""
    if isinstance(index, int) and abs(index) >= _TO_THE_END:
        if abs(index) >= _MAX_INDEX or sizes.assume(size < abs(index)):
            return high if index > 0 else low
    if not sizes.decide(index >= 0):
        # Minus a size counts from the end only while that size is not 0.
        index = sizes.simplified(index + size)
        return index if sizes.assume(index >= low) else low
    return index if sizes.assume(index <= high) else high


@converts("Slice")
def _slice(node: Node) -> Any:
    if not any(node.graph.is_from_data(node[place]) for place in (1, 2, 4)):
        with suppress(Undecided):
            return _known_slice(node)
    graph, shape = node.graph, node.shape()
    if node.opset >= 10:
        starts, ends = node.cast(1, "int64"), node.cast(2, "int64")
    else:
        starts, ends = (const(node.attribute(name), "int64") for name in ("starts", "ends"))
    given = node.setting("axes", 3, 10) or range(*node.known(node.shape(starts)))
    axes, steps = list(map(node.axis, given)), node[4]
    if steps is not None and all(is_number(step, 1) for step in graph.data.known_elements(steps)):
        steps = None
    if steps is not None:  # Going backwards from before the first element, ONNX starts at it.
        starts = node.call("maximum", starts, graph.vector([-shape[axis] for axis in axes]))
    sizes = [None if axis in axes else size for axis, size in enumerate(shape)]
    return graph.call_dynamic([sizes], "dynamic_strided_slice", node[0], starts, ends, steps, axes)


def _known_slice(node: Node) -> Any:
    names = enumerate(("starts", "ends", "axes"), 1)
    starts, ends, given = (node.setting(name, place, 10) for place, name in names)
    axes = list(map(node.axis, given or range(len(starts))))
    steps, sizes = node.known(node.extents(4, [1] * len(starts))), node.sizes
    if not len(starts) == len(ends) == len(set(axes)) == len(axes) == len(steps) or 0 in steps:
        raise InvalidValueError("each axis needs one start, one end and a step other than 0")
    slices = []
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size, step = node.shape()[axis], max(min(step, _MAX_INDEX), -_MAX_INDEX)
        if step < 0 and not sizes.assume(size >= 1):
            continue
        high = size if step > 0 else sizes.simplified(size - 1)
        first = _bound(sizes, start, size, 0, high)
        last = _bound(sizes, end, size, 0 if step > 0 else -1, high)
        lower, upper = (first, last) if step > 0 else (last, first)
        if sizes.proves(upper <= lower) or not sizes.assume(lower <= upper):
            first, last, step = 0, 0, 1
        if not (is_number(first, 0) and step == 1 and sizes.proves_equal(last, size)):
            slices.append((axis, first, _BEFORE_ALL if is_number(last, -1) else last, step))
    if not slices:
        return node[0]
    return node.call("strided_slice", node[0], *map(list, zip(*slices, strict=True)), True)


@converts("Gather", "GatherElements")
def _gather(node: Node) -> Any:
    operator = "take" if node.op_type == "Gather" else "gather_elements"
    return node.call(operator, node[0], node[1], node.axis(node.attribute("axis", 0)))


@converts("GatherND")
def _gather_slices(node: Node) -> Any:
    node.known(node.shape(1)[-1:])
    return node.call("gather_nd", node[0], node[1], node.attribute("batch_dims", 0))


@converts("Scatter", "ScatterElements", "ScatterND")
def _scatter(node: Node) -> Any:
    def scattered(data: Any, updates: Any, reduction: str) -> Any:
        if node.op_type == "ScatterND":
            node.known(node.shape(1)[-1:])
            return node.call("scatter_nd", data, node[1], updates, reduction)
        axis = node.attribute("axis", 0)
        return node.call("scatter_elements", data, node[1], updates, axis, reduction)

    if (reduction := node.require("reduction", *_SCATTERS, "mean")) != "mean":
        return scattered(node[0], node[2], _SCATTERS[reduction])
    dtype = node.dtype()
    wide = "float64" if dtype.is_float else "uint64" if dtype == "uint64" else "int64"
    ones = [node.call("ones", node.shape(place), wide) for place in (0, 2)]
    counts = scattered(ones[0], ones[1], "add")
    totals = scattered(node.cast(0, wide), node.cast(2, wide), "add")
    return node.cast(
        node.call("divide" if dtype.is_float else "floor_divide", totals, counts), dtype
    )


@converts("TensorScatter")
def _write_cache(node: Node) -> Any:
    axis, shape = node.axis(node.attribute("axis", -2)), node.shape(1)
    if axis == 0:
        raise InvalidValueError("its axis cannot be the batch's")
    indices = axis_indices(node, shape[axis], axis, len(shape))
    if node[2] is not None:
        starts = node.call("expand_dims", node[2], list(range(1, len(shape))))
        indices = node.call("add", indices, starts)
    if node.require("mode", "linear", "circular") == "circular":
        indices = node.call("floor_mod", indices, node.graph.scalar(node.shape()[axis]))
    indices = node.call("broadcast_to", indices, shape)
    return node.call("scatter_elements", node[0], indices, node[1], axis)


def _nonzero_indices(node: Node, x: Any) -> Any:
    if node.graph.is_constant(x):
        return const(np.array(np.nonzero(np.atleast_1d(node.graph.evaluate(x))), np.int64))
    return node.graph.call_dynamic([[max(len(node.shape(x)), 1), None]], "nonzero", x)


@converts("NonZero")
def _nonzero(node: Node) -> Any:
    return _nonzero_indices(node, node[0])


@converts("Compress")
def _compress(node: Node) -> Any:
    if len(node.shape(1)) != 1:
        raise InvalidValueError(f"its condition must be a vector, not of shape {node.shape(1)}")
    axis, kept = node.attribute("axis", None), _nonzero_indices(node, node[1])
    kept = const(kept.data[0]) if isinstance(kept, Constant) else node.call("squeeze", kept, [0])
    if axis is None:
        return node.call("take", node.call("flatten", node[0]), kept, 0)
    return node.call("take", node[0], kept, node.axis(axis))


@converts("Unique")
def _unique(node: Node) -> Any:
    axis, count = node.attribute("axis", None), node.graph.data.new_size()
    old = [node.sizes.product(node.shape())] if axis is None else node.shape()
    along = 0 if axis is None else node.axis(axis)
    shapes = [[*old[:along], count, *old[along + 1 :]], [count], [old[along]], [count]]
    is_sorted = bool(node.require("sorted", 1, 0))
    return node.graph.call_dynamic(shapes, "unique", node[0], is_sorted, True, True, True, axis)


@converts("ReverseSequence")
def _reverse_sequences(node: Node) -> Any:
    batch, time = node.require("batch_axis", 1, 0), node.require("time_axis", 0, 1)
    if batch == time:
        raise InvalidValueError("`batch_axis` and `time_axis` must differ")
    shape = node.shape()
    steps = axis_indices(node, shape[time], time, len(shape))
    lengths = node.call("expand_dims", node[1], [k for k in range(len(shape)) if k != batch])
    mirrored = node.call("subtract", node.call("subtract", lengths, const(1, "int64")), steps)
    indices = node.call("where", node.call("less", steps, lengths), mirrored, steps)
    return node.call("gather_elements", node[0], node.call("broadcast_to", indices, shape), time)


@converts("Trilu")
def _triangle(node: Node) -> Any:
    (diagonal,) = node.extents(1, [0])
    if isinstance(diagonal, int):  # Further out nothing changes, and an index would overflow.
        diagonal = max(min(diagonal, _MAX_INDEX), -_MAX_INDEX)
    return node.call("triu" if node.attribute("upper", 1) else "tril", node[0], diagonal)

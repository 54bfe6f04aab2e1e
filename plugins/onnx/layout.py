"""Converters for operators that make tensors, or move their elements."""

import math
from itertools import accumulate
from typing import Any

import numpy as np

from ...ir.error import InvalidValueError
from ...ir.relax import const
from .node import NeedsShapes, Node, converts

__all__: list[str] = []

_SCATTERS = {"none": "update", "add": "add", "mul": "mul", "max": "max", "min": "min"}
_PADDINGS = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def _known_shape(node: Node) -> list[int]:
    if not all(isinstance(size, int) for size in node.shape()):
        raise NeedsShapes("its input's shape is symbolic\nGive the sizes in `shape_dict`.")
    return node.shape()


@converts("Identity")
def _identity(node: Node) -> Any:
    return node[0]


@converts("Constant")
def _constant(node: Node) -> Any:
    for name, dtype in (("value", None), ("value_int", "int64"), ("value_float", "float32")):
        for spelling in (name, f"{name}s"):
            if (value := node.attribute(spelling, None)) is not None:
                return const(value, dtype)
    raise InvalidValueError("only dense numbers are supported")


@converts("ConstantOfShape")
def _filled(node: Node) -> Any:
    value = node.attribute("value", np.zeros(1, np.float32))
    return node.call("full", node.values(0), const(value.reshape(())))


@converts("Range")
def _range(node: Node) -> Any:
    start, limit, step = (node.graph.evaluate(node[place]).reshape(()) for place in range(3))
    count = max(math.ceil((limit.item() - start.item()) / step.item()), 0)
    return const(start + np.arange(count).astype(start.dtype) * step)


@converts("Shape")
def _shape(node: Node) -> Any:
    part = slice(node.attribute("start", 0), node.attribute("end", None))
    return const(np.array(_known_shape(node)[part], np.int64))


@converts("Size")
def _size(node: Node) -> Any:
    return const(math.prod(_known_shape(node)), "int64")


@converts("Cast", "CastLike", since=6)
def _cast(node: Node) -> Any:
    from onnx.helper import tensor_dtype_to_np_dtype

    for name in ("saturate", "round_mode"):  # These concern 8-bit floats, which are refused.
        node.attribute(name, None)
    is_like = node.op_type == "CastLike"
    return node.call(
        "astype",
        node[0],
        node.dtype(1) if is_like else tensor_dtype_to_np_dtype(node.attribute("to")),
    )


@converts("Reshape", since=5)
def _reshape(node: Node) -> Any:
    sizes, keeps_zero = node.values(1), node.attribute("allowzero", 0)
    if keeps_zero and 0 in sizes:
        return const(np.empty(_known_shape(node), node.dtype().numpy).reshape(sizes))
    return node.call("reshape", node[0], sizes)


@converts("Flatten")
def _flatten(node: Node) -> Any:
    shape, axis = node.shape(), node.attribute("axis", 1)
    return node.call("reshape", node[0], [math.prod(shape[:axis]), math.prod(shape[axis:])])


@converts("Squeeze", "Unsqueeze")
def _unit_axes(node: Node) -> Any:
    operator = "squeeze" if node.op_type == "Squeeze" else "expand_dims"
    return node.call(operator, node[0], node.setting("axes", 1, 13))


@converts("Transpose")
def _transpose(node: Node) -> Any:
    return node.call("permute_dims", node[0], node.attribute("perm", None))


@converts("Expand")
def _expand(node: Node) -> Any:
    shape = np.broadcast_shapes(tuple(_known_shape(node)), tuple(node.values(1)))
    return node.call("broadcast_to", node[0], shape)


@converts("Tile", since=6)
def _tile(node: Node) -> Any:
    return node.call("tile", node[0], node.values(1))


@converts("Concat", since=4)
def _concatenate(node: Node) -> Any:
    return node.call("concat", node.inputs, node.attribute("axis"))


@converts("Split", since=2)
def _split(node: Node) -> Any:
    axis, sizes = node.attribute("axis", 0), node.setting("split", 1, 13)
    count = node.attribute("num_outputs", node.output_count)
    sizes = sizes or [-(-_known_shape(node)[axis] // count)] * count
    cuts = list(accumulate(sizes[:-1]))
    return list(node.call("split", node[0], cuts, axis)) if cuts else node[0]


@converts("Slice")
def _slice(node: Node) -> Any:
    starts, ends, axes = (
        node.setting(name, n + 1, 10) for n, name in enumerate(("starts", "ends", "axes"))
    )
    axes, steps = axes or list(range(len(starts))), node.values(4, [1] * len(starts))
    sizes = [node.shape()[axis] for axis in axes]
    # Going backwards, ONNX moves a start that is before the first element onto it. Python does not.
    starts = [
        max(start, -size) if step < 0 and isinstance(size, int) else start
        for start, step, size in zip(starts, steps, sizes, strict=True)
    ]
    return node.call("strided_slice", node[0], axes, starts, ends, steps)


@converts("Gather", "GatherElements")
def _gather(node: Node) -> Any:
    operator = "take" if node.op_type == "Gather" else "gather_elements"
    return node.call(operator, node[0], node[1], node.attribute("axis", 0))


@converts("GatherND")
def _gather_slices(node: Node) -> Any:
    return node.call("gather_nd", node[0], node[1], node.attribute("batch_dims", 0))


@converts("Scatter", "ScatterElements", "ScatterND")
def _scatter(node: Node) -> Any:
    reduction = _SCATTERS[node.require("reduction", *_SCATTERS)]
    if node.op_type == "ScatterND":
        return node.call("scatter_nd", *node.inputs, reduction)
    return node.call("scatter_elements", *node.inputs, node.attribute("axis", 0), reduction)


@converts("Trilu")
def _triangle(node: Node) -> Any:
    return node.call("triu" if node.attribute("upper", 1) else "tril", node[0], node.values(1, 0))


@converts("Pad", since=2)
def _pad(node: Node) -> Any:
    pads, rank = node.setting("pads", 1, 11), len(node.shape())
    widths, axes = [0] * (2 * rank), node.values(3) or range(rank)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        widths[axis % rank * 2 : axis % rank * 2 + 2] = before, after
    fill = np.asarray(node.setting("value", 2, 11, 0)).item()
    return node.call("nn.pad", node[0], widths, _PADDINGS[node.require("mode", *_PADDINGS)], fill)


@converts("DepthToSpace", "SpaceToDepth")
def _blocks(node: Node) -> Any:
    (batch, depth, height, width), side = node.shape(), node.attribute("blocksize")
    is_depth_first = node.require("mode", "DCR", "CRD") == "DCR"
    if node.op_type == "SpaceToDepth":
        parts = [batch, depth, height // side, side, width // side, side]
        order = (0, 3, 5, 1, 2, 4) if is_depth_first else (0, 1, 3, 5, 2, 4)
        shape = [batch, depth * side**2, height // side, width // side]
    else:
        kept = depth // side**2
        parts = [
            batch,
            *([side, side, kept] if is_depth_first else [kept, side, side]),
            height,
            width,
        ]
        order = (0, 3, 4, 1, 5, 2) if is_depth_first else (0, 1, 4, 2, 5, 3)
        shape = [batch, kept, height * side, width * side]
    return node.call(
        "reshape", node.call("permute_dims", node.call("reshape", node[0], parts), order), shape
    )

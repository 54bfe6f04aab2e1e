"""Converters for operators that rearrange elements."""

from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

from ....ir.error import InvalidValueError
from ....ir.frontend.needs import Undecided
from ....ir.frontend.sizes import Size, is_number
from ....ir.tir import op
from ..node import Node, converts
from .indexing import sliced

__all__ = ["along", "concatenated", "reshaped", "split_parts"]

_PADDINGS = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}
_CONCAT_GROUP = 32
"""Very many tensors are joined in groups. That copies twice, but like groups share a kernel,
where one kernel for all would take a minute to compile."""


def reshaped(node: Node, x: Any, shape: list[Size]) -> Any:
    """Reshape to literal sizes: unlike for the operator, 0 does not keep the old one."""
    sizes, old = node.sizes, node.shape(x)
    message = f"the shape {old} cannot be reshaped to {shape}"
    sizes.require(sizes.equal(sizes.product(old), sizes.product(shape)), message)
    if any(is_number(size, 0) for size in shape):
        return node.call("zeros", shape, node.dtype(x))
    return node.call("reshape", x, shape)


def along(node: Node, vector: Any, axis: int, rank: int) -> Any:
    """Shape a vector so that it broadcasts along an axis."""
    return reshaped(
        node, vector, [node.sizes.product(node.shape(vector)), *[1] * (rank - 1 - axis)]
    )


def concatenated(node: Node, parts: list[Any], axis: int) -> Any:
    """Concatenate tensors, whose symbolic sizes along the other axes are assumed equal."""
    for part in parts[1:]:
        for place, pair in enumerate(zip(node.shape(parts[0]), node.shape(part), strict=False)):
            if place != axis:
                node.sizes.unify(*pair)  # If they cannot be equal, the operator says so.
    while len(parts) > 2 * _CONCAT_GROUP:
        starts = range(0, len(parts), _CONCAT_GROUP)
        parts = [node.call("concat", parts[at : at + _CONCAT_GROUP], axis) for at in starts]
    return node.call("concat", parts, axis) if len(parts) > 1 else parts[0]


def split_parts(node: Node, axis: int, lengths: list[Size]) -> list[Any]:
    """Split the first input into parts of some lengths."""
    sizes, whole = node.sizes, node.shape()[axis]
    ends = list(map(sizes.simplified, accumulate(lengths, initial=0)))
    message = f"a size of {whole} cannot be split as {lengths}"
    for condition in (*(length >= 0 for length in lengths), sizes.equal(ends[-1], whole)):
        sizes.require(condition, message)
    sizes.unify(ends[-1], whole)
    return [sliced(node, node[0], axis, *pair) for pair in pairwise(ends)]


@converts("Identity")
def _identity(node: Node) -> Any:
    return node[0]


@converts("Reshape", since=5)
def _reshape(node: Node) -> Any:
    sizes, old, keeps_zero = node.sizes, node.shape(), bool(node.attribute("allowzero", 0))
    if not node.graph.is_opaque(node[1]):
        with suppress(Undecided):
            return _known_reshape(node, keeps_zero)
    shape = node.graph.data.known_elements(node[1])
    for place, size in enumerate(shape):
        kept = old[place] if place < len(old) and not keeps_zero else 0
        if is_number(size, 0) or size is kept:
            shape[place] = kept
        elif size is None or sizes.depends_on_data(size) or not sizes.assume_positive(size):
            shape[place] = None
    return node.graph.call_dynamic([shape], "dynamic_reshape", node[0], node[1], keeps_zero)


def _known_reshape(node: Node, keeps_zero: bool) -> Any:
    sizes, old, shape = node.sizes, node.shape(), node.extents(1)
    for place, size in enumerate(shape):
        if is_number(size, 0) and not keeps_zero:
            shape[place] = old[place]
        elif not is_number(size, -1) and not (place < len(old) and size is old[place]):
            # A size that turned out to be 0 at run time would mean the old size instead.
            if not (sizes.assume(size >= 0) if keeps_zero else sizes.assume_positive(size)):
                raise InvalidValueError(f"the shape {shape} has a negative size")
    unknown = [place for place, size in enumerate(shape) if is_number(size, -1)]
    if len(unknown) > 1:
        raise InvalidValueError(f"the shape {shape} has more than one -1")
    for place in unknown:
        shape[place] = sizes.exact_quotient(old, shape[:place] + shape[place + 1 :])
    return reshaped(node, node[0], shape)


@converts("Flatten")
def _flatten(node: Node) -> Any:
    shape, axis = node.shape(), node.attribute("axis", 1)
    axis = axis if axis == len(shape) else node.axis(axis)
    return reshaped(node, node[0], list(map(node.sizes.product, (shape[:axis], shape[axis:]))))


@converts("Squeeze")
def _squeeze(node: Node) -> Any:
    shape, sizes, given = node.shape(), node.sizes, node.setting("axes", 1, 13)
    if not given:
        axes = [axis for axis, size in enumerate(shape) if sizes.decide(sizes.equal(size, 1))]
    else:
        axes = sorted(set(map(node.axis, given)))
    if not all(sizes.unify(shape[axis], 1) for axis in axes):
        raise InvalidValueError(f"the axes {axes} of the shape {shape} do not all have size 1")
    return node.call("squeeze", node[0], axes) if axes else node[0]


@converts("Unsqueeze")
def _unsqueeze(node: Node) -> Any:
    return node.call("expand_dims", node[0], node.known(node.setting("axes", 1, 13)))


@converts("Transpose")
def _transpose(node: Node) -> Any:
    return node.call("permute_dims", node[0], node.attribute("perm", None))


@converts("Expand")
def _expand(node: Node) -> Any:
    old, wanted = node.shape(), node.extents(1)
    node.sizes.require_shape(wanted)
    return node.call("broadcast_to", node[0], node.sizes.broadcast([old, wanted]))


@converts("Tile", since=6)
def _tile(node: Node) -> Any:
    if len(repeats := node.extents(1)) != len(node.shape()):
        raise InvalidValueError(f"the repeats {repeats} do not fit the shape {node.shape()}")
    for count in repeats:
        node.sizes.require(count >= 0, f"one of the repeats {repeats} is negative")
    return node.call("tile", node[0], repeats)


@converts("Concat", since=4)
def _concatenate(node: Node) -> Any:
    return concatenated(node, node.inputs, node.axis(node.attribute("axis")))


@converts("Split", since=2)
def _split(node: Node) -> Any:
    axis, lengths = node.axis(node.attribute("axis", 0)), node.setting("split", 1, 13)
    sizes, whole = node.sizes, node.shape()[axis]
    count = node.require("num_outputs", len(node.outputs))
    if not lengths and node.opset < 18:
        lengths = [sizes.exact_quotient([whole], [count])] * count
    elif not lengths:
        part = sizes.simplified((whole + count - 1) // count)
        lengths = [*[part] * (count - 1), sizes.simplified(whole - part * (count - 1))]
    if len(lengths) != count:
        raise InvalidValueError(f"it has {count} outputs, and the lengths {lengths}")
    return split_parts(node, axis, lengths)


def _cropped(node: Node, width: Size) -> Size:
    if node.sizes.depends_on_data(width):
        return node.sizes.simplified(op.maximum(-width, 0))
    return 0 if node.sizes.assume(width >= 0) else -width


@converts("Pad", since=2)
def _pad(node: Node) -> Any:
    pads, x, rank = node.setting("pads", 1, 11), node[0], len(node.shape())
    axes = list(map(node.axis, node.extents(3, range(rank))))
    if len(pads) != 2 * len(axes):
        raise InvalidValueError(f"{len(axes)} axes cannot have the pads {pads}")
    mode = _PADDINGS[node.require("mode", *_PADDINGS)]
    widths: list[Size] = [0] * (2 * rank)
    for axis, *pair in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        node.sizes.require(node.shape()[axis] + sum(pair) >= 0, f"the pads {pads} crop too much")
        # The modes that copy elements see only those that cropping leaves.
        cuts = [0 if mode == "constant" else _cropped(node, width) for width in pair]
        if not all(is_number(cut, 0) for cut in cuts):
            stop = node.shape()[axis] - cuts[1]
            node.sizes.require(cuts[0] <= stop, f"the pads {pads} crop too much")
            x = sliced(node, x, axis, cuts[0], stop)
        for end, (width, cut) in enumerate(zip(pair, cuts, strict=True)):
            widths[2 * axis + end] = node.sizes.simplified(width + cut)
    if node[2] is None or mode != "constant":
        return node.call("nn.pad", x, widths, mode, node.attribute("value", 0))
    if node.graph.is_constant(node[2]):
        return node.call("nn.pad", x, widths, mode, node.graph.evaluate(node[2]).item())
    is_inside = node.call("nn.pad", node.call("ones", node.shape(x), "bool"), widths, mode, 0)
    fill = node.call("reshape", node[2], [])
    return node.call("where", is_inside, node.call("nn.pad", x, widths, mode, 0), fill)


@converts("DepthToSpace", "SpaceToDepth")
def _blocks(node: Node) -> Any:
    (batch, depth, height, width), side = node.shape(), node.attribute("blocksize")
    is_depth_first = node.require("mode", "DCR", "CRD") == "DCR"
    if node.op_type == "SpaceToDepth":
        rows, columns = (node.sizes.exact_quotient([size], [side]) for size in (height, width))
        parts = [batch, depth, rows, side, columns, side]
        order = [0, 3, 5, 1, 2, 4] if is_depth_first else [0, 1, 3, 5, 2, 4]
        shape = [batch, depth * side**2, rows, columns]
    else:
        kept = node.sizes.exact_quotient([depth], [side, side])
        channels = [side, side, kept] if is_depth_first else [kept, side, side]
        parts = [batch, *channels, height, width]
        order = [0, 3, 4, 1, 5, 2] if is_depth_first else [0, 1, 4, 2, 5, 3]
        shape = [batch, kept, height * side, width * side]
    return reshaped(node, node.call("permute_dims", reshaped(node, node[0], parts), order), shape)

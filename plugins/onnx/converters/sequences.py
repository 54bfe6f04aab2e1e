"""Converters for sequences within a model, as PyTorch writes for `split`, `unbind` and `stack`."""

from typing import Any

from ....ir.error import InvalidTypeError, InvalidValueError
from ....ir.frontend.values import TensorSequence
from ..node import Node, converts
from .layout import concatenated, split_parts

__all__: list[str] = []


def _tensors(node: Node) -> list[Any]:
    if not isinstance(node[0], TensorSequence):
        raise InvalidTypeError("its first input must be a sequence")
    return list(node[0].tensors)


def _position(node: Node, place: int, last: int) -> int:
    """Count the position in an input from the front. By default it is the `last` allowed."""
    count, (position,) = len(_tensors(node)), node.known(node.extents(place, [last]))
    if not -count <= position <= last:
        raise InvalidValueError(f"a sequence of {count} has no position {position}")
    return position + count if position < 0 else position


@converts("SequenceConstruct", "SequenceEmpty")
def _construct(node: Node) -> Any:
    node.attribute("dtype", None)
    return TensorSequence(tuple(node.inputs))


@converts("SplitToSequence")
def _split(node: Node) -> Any:
    axis, keeps_axis = node.axis(node.attribute("axis", 0)), node.attribute("keepdims", 1)
    lengths = node.extents(1, [1])
    if node[1] is None or not node.shape(1):
        whole, part = node.known([node.shape()[axis], *lengths])
        if part < 1:
            raise InvalidValueError(f"the length of a part must be positive, not {part}")
        lengths = [min(part, whole - start) for start in range(0, whole, part)]
    parts = split_parts(node, axis, lengths)
    if node[1] is None and not keeps_axis:
        parts = [node.call("squeeze", each, [axis]) for each in parts]
    return TensorSequence(tuple(parts))


@converts("SequenceAt")
def _element(node: Node) -> Any:
    tensors = _tensors(node)
    return tensors[_position(node, 1, len(tensors) - 1)]


@converts("SequenceLength")
def _length(node: Node) -> Any:
    return node.graph.scalar(len(_tensors(node)))


@converts("SequenceInsert")
def _insert(node: Node) -> Any:
    tensors = _tensors(node)
    tensors.insert(_position(node, 2, len(tensors)), node[1])
    return TensorSequence(tuple(tensors))


@converts("SequenceErase")
def _erase(node: Node) -> Any:
    tensors = _tensors(node)
    del tensors[_position(node, 1, len(tensors) - 1)]
    return TensorSequence(tuple(tensors))


@converts("ConcatFromSequence")
def _concatenate(node: Node) -> Any:
    if not (tensors := _tensors(node)):
        raise InvalidValueError("its sequence is empty")
    stacks = node.require("new_axis", 0, 1)
    axis = node.axis(node.attribute("axis"), len(node.shape(tensors[0])) + stacks)
    if stacks:
        tensors = [node.call("expand_dims", each, [axis]) for each in tensors]
    return concatenated(node, tensors, axis)

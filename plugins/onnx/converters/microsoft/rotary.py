"""Rotary position embeddings."""

from typing import Any

from .....ir.error import InvalidValueError
from .....ir.operators.shapes import accumulation_dtype
from ...node import Node
from ..indexing import axis_indices, sliced
from ..layout import reshaped
from .common import contributed, shaped

__all__ = ["SWAP", "by_heads", "counted_from", "rotated"]

SWAP = [0, 2, 1, 3]
"""Between (batch, heads, length, depth) and (batch, length, heads, depth)."""


def by_heads(node: Node, x: Any, heads: int) -> Any:
    """Give (batch, length, width) as (batch, length, heads, depth)."""
    batch, length, width = shaped(node, x, "an input", None, None, None)
    return reshaped(node, x, [batch, length, heads, node.sizes.exact_quotient([width], [heads])])


def counted_from(node: Node, first: Any, length: Any) -> Any:
    """Give the positions of a sequence as (batch or 1, length), from those of its first token."""
    return node.call("add", node.cast(first, "int64"), axis_indices(node, length, 1, 2))


def rotated(node: Node, x: Any, positions: Any, tables: list[Any], is_interleaved: bool) -> Any:
    """Rotate pairs of the first features of each head, by the tables of cosines and sines."""
    batch, length, heads, depth = node.shape(x)
    (half,) = node.known(shaped(node, tables[0], "cos_cache", None, None)[1:])
    shaped(node, tables[1], "sin_cache", None, half)
    node.sizes.require(depth >= 2 * half, f"`cos_cache` is too wide for heads of {depth}")
    dtype, is_whole = node.dtype(x), node.sizes.proves_equal(depth, 2 * half)
    wide, axis = accumulation_dtype(dtype), 4 if is_interleaved else 3
    cos, sin = (
        node.call("expand_dims", node.cast(node.call("take", each, positions, 0), wide), [2, axis])
        for each in tables
    )
    pairs = node.cast(x if is_whole else sliced(node, x, 3, 0, 2 * half), wide)
    pairs = reshaped(node, pairs, [batch, length, heads, *([half, 2] if axis == 4 else [2, half])])
    real, imaginary = (sliced(node, pairs, axis, k, k + 1) for k in (0, 1))

    def combined(operator: str, first: Any, second: Any) -> Any:
        terms = node.call("multiply", first, cos), node.call("multiply", second, sin)
        return node.cast(node.call(operator, *terms), dtype)

    parts = [combined("subtract", real, imaginary), combined("add", imaginary, real)]
    result = reshaped(node, node.call("concat", parts, axis), [batch, length, heads, 2 * half])
    if is_whole:
        return result
    return node.call("concat", [result, sliced(node, x, 3, 2 * half, depth)], 3)


@contributed("RotaryEmbedding", "input position_ids cos_cache sin_cache", widens=False)
def _rotary_embedding(node: Node) -> Any:
    node.require("scale", 1.0)
    node.require("is_packed_batching", 0)
    shape, heads = node.shape(), node.attribute("num_heads", 0)
    span = node.attribute("rotary_embedding_dim", 0)
    if len(shape) == 4:
        x = node.call("permute_dims", node[0], SWAP)
    elif span and not heads:
        raise InvalidValueError("`rotary_embedding_dim` needs `num_heads`")
    else:
        half = shaped(node, 2, "cos_cache", None, None)[1]
        x = by_heads(node, node[0], heads or node.sizes.exact_quotient(shape[-1:], [2, half]))
    batch, length, _, depth = node.shape(x)
    shaped(node, 2, "cos_cache", None, node.sizes.exact_quotient([span or depth], [2]))
    if len(node.shape(1)) < 2:
        positions = counted_from(node, reshaped(node, node[1], []), length)
    else:
        positions = node[1]
        shaped(node, 1, "position_ids", batch, length)
    result = rotated(node, x, positions, node.inputs[2:], bool(node.attribute("interleaved", 0)))
    if len(shape) == 4:
        return node.call("permute_dims", result, SWAP)
    return reshaped(node, result, shape)

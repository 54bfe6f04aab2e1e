"""The converter for `Attention`. What `nn.attention` lacks is left to ONNX's own function."""

import math
from typing import Any

from ....ir.error import InvalidValueError
from ..node import Node, converts
from .layout import reshaped

__all__: list[str] = []

_SWAP = [0, 2, 1, 3]
"""Between ONNX's (batch, heads, length, depth) and the operator's (batch, length, heads, depth)."""


def _by_heads(node: Node, x: Any, attribute: str) -> Any:
    """Give a tensor as (batch, length, heads, depth)."""
    shape = node.shape(x)
    if len(shape) == 4:
        if not node.sizes.unify(heads := node.attribute(attribute, shape[1]), shape[1]):
            raise InvalidValueError(f"`{attribute}` is {heads}, and an input has {shape[1]} heads")
        return node.call("permute_dims", x, _SWAP)
    (batch, length, width), heads = shape, node.attribute(attribute)
    return reshaped(node, x, [batch, length, heads, node.sizes.exact_quotient([width], [heads])])


def _fits_the_operator(node: Node) -> bool:
    sizes, length = node.sizes, node.shape(1)[-2]
    keys = length if node[4] is None else length + node.shape(4)[2]
    usual = {"softcap": 0.0, "left_window_size": -1, "right_window_size": -1}
    if any(node.attribute(name, value) != value for name, value in usual.items()):
        return False
    precision = {"float32": 1, "float64": 11}.get(node.dtype())
    if not precision or node.attribute("softmax_precision", precision) != precision:
        return False
    if node.wants(3) or node[6] is not None or node.dtype(2) is not node.dtype():
        return False
    if node.attribute("is_causal", 0):
        is_aligned = node[4] is None or sizes.proves_equal(node.shape()[-2], length)
        return node[3] is None and is_aligned
    if node[3] is None:
        return True
    return sizes.assume(sizes.equal(node.shape(3)[-1], keys)) and sizes.unify(
        node.shape(3)[-1], keys
    )


def _softmax(node: Node) -> Any:
    """Compute each step in the precision that `softmax_precision` asks for, however low."""
    x, axis = node[0], node.axis(node.attribute("axis", -1))
    if node.dtype().bits > 16:
        return node.call("nn.softmax", x, axis)
    powers = node.call("exp", node.call("subtract", x, node.call("max", x, [axis], True)))
    return node.call("divide", powers, node.call("sum", powers, [axis], True))


@converts("Attention")
def _attention(node: Node) -> Any:
    if (node[4] is None) != (node[5] is None):
        raise InvalidValueError("`past_key` and `past_value` go together")
    if not _fits_the_operator(node):
        return node.expanded(Softmax=_softmax)
    node.attribute("qk_matmul_output_mode", 0)  # It concerns the fourth output.
    query = _by_heads(node, node[0], "q_num_heads")
    key, value = (_by_heads(node, node[place], "kv_num_heads") for place in (1, 2))
    present = [node.call("permute_dims", each, _SWAP) for each in (key, value)]
    if node[4] is not None:
        present = [node.call("concat", [node[4 + k], each], 2) for k, each in enumerate(present)]
        key, value = (node.call("permute_dims", each, _SWAP) for each in present)
    bias, minus_infinity = node[3], node.number(-math.inf)
    if bias is not None and node.dtype(3).is_bool:
        bias = node.call("where", bias, node.number(0), minus_infinity)
    corner = (
        ("TopLeft" if node[4] is None else "BottomRight")
        if node.attribute("is_causal", 0)
        else None
    )
    bias = None if bias is None else node.cast(bias, node.dtype())
    result = node.call(
        "nn.attention", query, key, value, bias, node.attribute("scale", None), corner
    )
    if bias is not None:  # A query that sees no key gives 0.
        is_masked = node.call("equal", node.call("max", bias, [-1], True), minus_infinity)
        is_masked = reshaped(node, is_masked, [1, 1, 1, *node.shape(is_masked)][-4:])
        result = node.call(
            "where", node.call("permute_dims", is_masked, _SWAP), node.number(0), result
        )
    if len(node.shape()) == 4:
        return [node.call("permute_dims", result, _SWAP), *present]
    batch, length, *rest = node.shape(result)
    return [reshaped(node, result, [batch, length, node.sizes.product(rest)]), *present]

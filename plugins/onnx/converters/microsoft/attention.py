"""The attention family. Each member comes down to one `nn.attention`."""

import math
from itertools import accumulate, pairwise
from typing import Any

from .....ir import te
from .....ir.error import InvalidValueError
from .....ir.frontend.sizes import Size, is_number
from .....ir.operators.shapes import stage
from .....ir.tir import PrimExpr, op
from .....ir.tir.intrinsics import if_then_else
from ...node import Node
from ..indexing import axis_indices, sliced
from ..layout import concatenated, reshaped
from .common import contributed, plus, refuse_inputs, shaped, standard
from .rotary import SWAP, by_heads, counted_from, rotated

__all__ = ["self_attention"]

_MASKED = -10000.0
"""What a padding mask adds to a score, unless `mask_filter_value` says otherwise."""


def _parts(node: Node, x: Any, widths: list[Size]) -> list[Any]:
    """Split along the last axis."""
    *lead, width = node.shape(x)
    node.sizes.require(node.sizes.equal(sum(widths), width), f"{widths} do not add up to {width}")
    bounds = pairwise(accumulate(widths, initial=0))
    return [sliced(node, x, len(lead), start, stop) for start, stop in bounds]


def _swapped(node: Node, x: Any) -> Any:
    return node.call("permute_dims", x, SWAP)


def _attended(node: Node, query: Any, key: Any, value: Any, bias: Any, is_causal: bool) -> Any:
    """Give (batch, length, width), from operands of (batch, length, heads, depth)."""
    for each in (key, value):
        shaped(node, each, "a key or a value", node.shape(query)[0], node.shape(key)[1], None, None)
    scale, corner = node.attribute("scale", 0.0) or None, "BottomRight" if is_causal else None
    result = node.call("nn.attention", query, key, value, bias, scale, corner)
    batch, length, *rest = node.shape(result)
    return reshaped(node, result, [batch, length, node.sizes.product(rest)])


def _score_bias(node: Node, bias: Any, length: Size, keys: Size) -> Any:
    if bias is None:
        return None
    batch, heads, *_ = shaped(node, bias, "attention_bias", None, None, length, keys)
    return node.graph.with_shape(bias, [batch, heads, length, keys])


def _kept_keys(node: Node, mask: Any, batch: Size, length: Size, keys: Size) -> Any:
    """Give a padding mask as booleans of (batch, 1, length or 1, keys)."""
    shape = node.shape(mask)
    if len(shape) in (2, 3):
        wanted = [batch, *[length] * (len(shape) - 2), keys]
        shaped(node, mask, "the mask", *wanted)
        is_kept = node.call("greater", node.graph.with_shape(mask, wanted), node.number(0, mask))
        return node.call("expand_dims", is_kept, [1, 2] if len(shape) == 2 else [1])
    has_starts = len(shape) == 1 and node.sizes.proves_equal(shape[0], 2 * batch)
    if len(shape) != 1 or not (has_starts or node.sizes.unify(shape[0], batch)):
        raise InvalidValueError(f"a mask of the shape {shape} is not supported")
    bounds = reshaped(node, node.cast(mask, "int64"), [1 + has_starts, batch, 1, 1, 1])
    places = axis_indices(node, keys, 3, 4)

    def compared(operator: str, row: int) -> Any:
        bound = node.call("squeeze", sliced(node, bounds, 0, row, row + 1), [0])
        return node.call(operator, places, bound)

    if has_starts:
        return node.call("logical_and", compared("less", 0), compared("greater_equal", 1))
    return compared("less", 0)


def _masked_attention(
    node: Node, operands: list[Any], past: list[Any], mask: Any, bias: Any
) -> list[Any]:
    """Give the result, and the keys and the values as (batch, heads, length, depth)."""
    query, *new = operands
    batch, length, *_ = node.shape(query)
    if is_causal := bool(node.attribute("unidirectional", 0)):
        if not node.sizes.unify(length, node.shape(new[0])[1]):
            raise InvalidValueError("`unidirectional` needs as many new keys as queries")
    present = [_swapped(node, each) for each in new]
    if past:
        present = [concatenated(node, list(pair), 2) for pair in zip(past, present, strict=True)]
        new = [_swapped(node, each) for each in present]
    keys, filler = node.shape(new[0])[1], node.attribute("mask_filter_value", _MASKED)
    bias = _score_bias(node, bias, length, keys)
    if mask is not None:
        is_kept = _kept_keys(node, mask, batch, length, keys)
        terms = (node.number(each, query) for each in (0, filler))
        bias = plus(node, node.call("where", is_kept, *terms), bias)
    return [_attended(node, query, new[0], new[1], bias, is_causal), *present]


def self_attention(node: Node, projected: Any, mask: Any, past: Any, bias: Any) -> list[Any]:
    """Attend, given the queries, keys and values side by side. The cache stacks the last two."""
    node.require("do_rotary", 0)
    node.require("past_present_share_buffer", 0)
    node.attribute("rotary_embedding_dim", 0)  # It concerns `do_rotary`.
    widths = node.attribute("qkv_hidden_sizes", None)
    widths = widths or [node.sizes.exact_quotient(node.shape(projected)[-1:], [3])] * 3
    heads = node.attribute("num_heads")
    operands = [by_heads(node, each, heads) for each in _parts(node, projected, widths)]
    halves = []
    if past is not None:
        shaped(node, past, "past", 2, None, heads, None, None)
        halves = [node.call("squeeze", sliced(node, past, 0, k, k + 1), [0]) for k in (0, 1)]
    result, *present = _masked_attention(node, operands, halves, mask, bias)
    return [result, node.call("stack", present)] if node.wants(1) else [result]


@contributed(
    "Attention", "input weights bias? mask_index? past? attention_bias? past_sequence_length?"
)
def _attention(node: Node) -> Any:
    refuse_inputs(node, past_sequence_length=6)
    projected = plus(node, standard(node, "MatMul", node[0], node[1]), node[2])
    return self_attention(node, projected, node[3], node[4], node[5])


@contributed(
    "MultiHeadAttention",
    "query key? value? bias? key_padding_mask? attention_bias? past_key? past_value? "
    "past_sequence_length? cache_indirection?",
)
def _multi_head_attention(node: Node) -> Any:
    refuse_inputs(node, past_sequence_length=8, cache_indirection=9)
    if node[1] is None or node[2] is None:
        raise InvalidValueError("packed queries, keys and values are not supported")
    if (node[6] is None) != (node[7] is None):
        raise InvalidValueError("`past_key` and `past_value` go together")
    heads, operands = node.attribute("num_heads"), node.inputs[:3]
    # Keys and values that are split into heads come from a cache, and have their bias already.
    is_cached = len(node.shape(1)) == 4
    if is_cached and node[6] is not None:
        raise InvalidValueError("keys that are split into heads take no `past_key`")
    width = node.shape()[-1]
    widths = [width, width, node.shape(2)[-1] * (heads if is_cached else 1)]
    biases = [None] * 3 if node[3] is None else _parts(node, node[3], widths)
    operands = [
        _swapped(node, x) if is_cached and place else by_heads(node, plus(node, x, bias), heads)
        for place, (x, bias) in enumerate(zip(operands, biases, strict=True))
    ]
    past = [] if node[6] is None else node.inputs[6:8]
    return _masked_attention(node, operands, past, node[4], node[5])


def _appended(past: te.Tensor, new: te.Tensor, starts: te.Tensor, capacity: Size) -> te.Tensor:
    """Give a cache that has each sequence's new rows from its own start on, and then zeros."""
    batch, length, heads, depth = new.shape

    def element(b: PrimExpr, head: PrimExpr, row: PrimExpr, place: PrimExpr) -> Any:
        offset = row - starts(b, 0)
        is_new, zero = (offset >= 0) & (offset < length), op.cast(0, new.dtype)
        later = if_then_else(is_new, new(b, offset, head, place), zero)
        return if_then_else((offset < 0) & (row < past.shape[2]), past(b, head, row, place), later)

    return stage((batch, heads, capacity, depth), element, "appended")


def _grouped_operands(node: Node) -> list[Any]:
    counts = [node.attribute("num_heads"), *[node.attribute("kv_num_heads")] * 2]
    operands = node.inputs[:3]
    if (node[1] is None) != (node[2] is None) or (node[3] is None) != (node[4] is None):
        raise InvalidValueError("keys and values go together")
    if node[1] is None:
        depth = node.sizes.exact_quotient(node.shape()[-1:], [sum(counts)])
        operands = _parts(node, node[0], [count * depth for count in counts])
    query, *new = (by_heads(node, *pair) for pair in zip(operands, counts, strict=True))
    batch, length, _, depth = node.shape(query)
    for each in new:
        shaped(node, each, "a key or a value", batch, length, None, depth)
    return [query, *new]


def _require_all(node: Node, conditions: list[Any], message: str) -> None:
    """Require that boolean tensors of one shape are true everywhere."""
    failures = node.cast(node.call("logical_not", node.call("stack", conditions)), "int64")
    (count,) = node.extents(node.call("sum", failures, None, False))
    node.sizes.require(node.sizes.equal(count, 0), message)


def _given_positions(node: Node, batch: Size, length: Size, total: Size) -> Any:
    """Give `position_ids`. A first prompt counts on from their first element."""
    shaped(node, 9, "position_ids", batch, length)
    first = sliced(node, sliced(node, node[9], 0, 0, 1), 1, 0, 1)
    is_first = node.call(
        "equal", *(node.graph.materialized(node.graph.scalar(each)) for each in (length, total))
    )
    return node.call("where", is_first, counted_from(node, first, length), node[9])


@contributed(
    "GroupQueryAttention",
    "query key? value? past_key? past_value? seqlens_k total_sequence_length cos_cache? sin_cache? "
    "position_ids? attention_bias? head_sink? k_scale? v_scale? q_norm_weight? k_norm_weight? "
    "query_seqlens?",
    widens=False,
)
def _grouped_attention(node: Node) -> Any:
    """Each sequence has `seqlens_k + 1` tokens, the new ones included, at the front of the cache.

    The cache grows to `total_sequence_length`, unless it is that long already.
    """
    refuse_inputs(node, head_sink=11, k_scale=12, v_scale=13, q_norm_weight=14, k_norm_weight=15)
    refuse_inputs(node, query_seqlens=16)
    usual = {"softcap": 0.0, "causal": 1, "qk_output": 0, "sliding_window_cache": 0}
    for name, value in (usual | {"k_quant_type": "NONE", "v_quant_type": "NONE"}).items():
        node.require(name, value)
    node.require("smooth_softmax", -1, 0)
    graph, sizes, (query, key, value) = node.graph, node.sizes, _grouped_operands(node)
    batch, length, heads, depth = node.shape(key)
    past = [node.call("zeros", [batch, heads, 0, depth], node.dtype())] * 2
    past = past if node[3] is None else node.inputs[3:5]
    held = shaped(node, past[0], "past_key", batch, heads, None, depth)[2]
    shaped(node, past[1], "past_value", batch, heads, held, depth)
    (total,) = node.extents(node.as_scalar(6))
    sizes.require(total >= length, "`total_sequence_length` is less than the number of queries")
    if sizes.depends_on_data(total, held):
        capacity = sizes.simplified(op.maximum(total, held))
    else:
        capacity = total if sizes.assume(total >= held) else held

    last = node.cast(reshaped(node, node[5], [batch, 1]), "int64")
    zero = graph.scalar(0)
    starts = node.call("maximum", node.call("subtract", last, graph.scalar(length - 1)), zero)
    fits = [
        node.call("greater_equal", last, zero),
        node.call("less", last, graph.scalar(total)),
        node.call("less_equal", starts, graph.scalar(held)),
    ]
    _require_all(node, fits, "`seqlens_k` does not fit the cache or `total_sequence_length`")
    positions = counted_from(node, starts, length)

    is_interleaved = bool(node.attribute("rotary_interleaved", 0))
    if node.attribute("do_rotary", 0):
        if node[7] is None or node[8] is None:
            raise InvalidValueError("`do_rotary` needs `cos_cache` and `sin_cache`")
        at = positions if node[9] is None else _given_positions(node, batch, length, total)
        query, key = (rotated(node, x, at, node.inputs[7:9], is_interleaved) for x in (query, key))
    present = [
        graph.bind(graph.call_te(_appended, old, new, graph.materialized(starts), capacity))
        for old, new in zip(past, (key, value), strict=True)
    ]

    latest = node.call("expand_dims", node.call("minimum", positions, last), [1, 3])
    places = axis_indices(node, total, 3, 4)
    is_seen = node.call("less_equal", places, latest)
    if (window := node.attribute("local_window_size", -1)) != -1:
        if window < 1:
            raise InvalidValueError(f"`local_window_size` must be positive or -1, not {window}")
        is_near = node.call("greater", places, node.call("subtract", latest, graph.scalar(window)))
        is_seen = node.call("logical_and", is_seen, is_near)
    bias = node.call("where", is_seen, node.number(0), node.number(-math.inf))
    bias = plus(node, bias, _score_bias(node, node[10], length, total))
    is_full = sizes.proves_equal(capacity, total)
    key, value = (_swapped(node, x if is_full else sliced(node, x, 2, 0, total)) for x in present)
    # The bias implies the causal mask, which lets the kernel skip what lies above the diagonal.
    return [_attended(node, query, key, value, bias, not is_number(length, 1)), *present]

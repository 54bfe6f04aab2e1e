"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

from ... import te
from ...error import InvalidValueError
from ...te import Tensor
from ...tir import PrimExpr, op
from ...tir.intrinsics import MATH_FUNCTIONS, select
from ..definition import Family, Operator
from ..shapes import broadcast_reader, conformed, required, same_dtype, same_size, shown, stage
from .activations import exponentials
from .common import float_dtype, one_of, widened

__all__ = ["OPERATORS"]

OPERATORS = Family("relax.nn")


@OPERATORS.define()
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    scale: float | None = None,
    causal_mask: str | None = None,
    window_size: int | None = None,
) -> Tensor:
    """Give `softmax(query @ key.T * scale + bias) @ value` over (batch, length, heads, depth).

    Runs of query heads may share a head of keys. `bias` broadcasts to (batch, heads, queries,
    keys). The causal mask's diagonal meets the "TopLeft" or the "BottomRight" corner, and
    `window_size` limits it to that many of the latest keys.
    """
    one_of(causal_mask, (None, "TopLeft", "BottomRight"), "causal_mask")
    if window_size is not None and (causal_mask is None or window_size < 1):
        raise InvalidValueError("`window_size` must be positive, and needs a `causal_mask`")
    shapes = ", ".join(shown(each.shape) for each in (query, key, value))
    message = f"the shapes {shapes} do not agree as (batch, length, heads, depth)"
    if any(each.ndim != 4 for each in (query, key, value)):
        raise InvalidValueError(message)
    dtype, wide = same_dtype(query, key, value), float_dtype(query)
    batch, queries, heads, depth = query.shape
    keys, shared, width = key.shape[1], key.shape[2], value.shape[3]
    is_grouped = not same_size(heads, shared)
    if is_grouped:
        query = required(query, (shared > 0) & op.equal(heads % shared, 0), message)
    q = widened(query, wide)
    k = widened(conformed(key, (batch, keys, shared, depth), message), wide)
    v = widened(conformed(value, (batch, keys, shared, width), message), wide)
    shape = batch, heads, queries, keys
    d, j = te.reduce_axis((0, depth), "d"), te.reduce_axis((0, keys), "j")

    def source(head: PrimExpr) -> PrimExpr:
        return head // (heads // shared) if is_grouped else head

    factor = 1 / MATH_FUNCTIONS["sqrt"](op.cast(depth, wide))
    if (known := op.constant_of(depth)) is not None and known > 0:
        factor = op.cast(known**-0.5, wide)
    factor = factor if scale is None else op.cast(scale, wide)
    # A scale that shrinks goes first and one that grows last, so no product overflows for nothing.
    is_early = scale is None or abs(scale) < 1

    def by_head(b: PrimExpr, h: PrimExpr, row: PrimExpr, place: PrimExpr) -> PrimExpr:
        element: PrimExpr = q(b, row, h, place)
        return element * factor if is_early else element

    asking = stage((batch, heads, queries, depth), by_head, "queries") if is_early else by_head

    def dot(b: PrimExpr, h: PrimExpr, row: PrimExpr, column: PrimExpr) -> Any:
        return te.total(asking(b, h, row, d.var) * k(b, column, source(h), d.var), d)

    products = stage(shape, dot, "products")

    def score(*at: PrimExpr) -> PrimExpr:
        result = products(*at) if is_early else products(*at) * factor
        if bias is not None:
            result = result + op.cast(broadcast_reader(bias, shape)(*at), wide)
        if causal_mask is None:
            return result
        latest = at[2] + (keys - queries if causal_mask == "BottomRight" else 0)
        is_seen = at[3] <= latest
        if window_size is not None:
            is_seen = is_seen & (at[3] > latest - window_size)
        return select(is_seen, result, -math.inf)

    _, powers, total = exponentials(shape, stage(shape, score, "scores"), 3)
    # Dividing after the last product would let that overflow, and give 0 / 0 if there is no key.
    weights = stage(shape, lambda *at: powers(*at) * (1 / total(*at)), "weights")

    def mix(b: PrimExpr, h: PrimExpr, row: PrimExpr, column: PrimExpr) -> Any:
        return te.total(weights(b, h, row, j.var) * v(b, j.var, source(h), column), j)

    mixed = stage((batch, heads, queries, width), mix, "mixed")

    def element(b: PrimExpr, row: PrimExpr, h: PrimExpr, column: PrimExpr) -> PrimExpr:
        return op.cast(mixed(b, h, row, column), dtype)

    return stage((batch, queries, heads, width), element, "attention")


OPERATORS.append(Operator("relax.nn.attention_bias", attention))

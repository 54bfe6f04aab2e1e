"""Extents, and whether `tensor.shape` holds expressions, as operators need, or plain ints."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any

from .. import tir
from ..arith import simplify_index
from ..dtype import INT32, INT64
from ..traversal import post_order

__all__ = ["ARE_PLAIN", "as_extent", "with_sizes"]

ARE_PLAIN = ContextVar("are_sizes_plain", default=False)


def as_extent(size: Any) -> tir.PrimExpr:
    """Give a size as an expression. A constant one that has outgrown int32 is an int64 literal."""
    extent = tir.as_expr(size)
    if extent.dtype is not INT32 or not extent.child_nodes:
        return extent
    if any(isinstance(part, tir.Var | tir.Buffer) for part in post_order(extent)):
        return extent
    number = tir.op.constant_of(simplify_index(tir.Cast(INT64, extent)))
    return extent if number is None else tir.const(number)


def with_sizes(function: Callable[..., Any], *, plain: bool) -> Callable[..., Any]:
    """Give a function within which constant sizes are, or are not, plain ints."""

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        token = ARE_PLAIN.set(plain)
        try:
            return function(*arguments, **keywords)
        finally:
            ARE_PLAIN.reset(token)

    return call

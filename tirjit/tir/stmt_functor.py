"""Walks and rewrites of TIR, as functions."""

from ..ir.tir.functor import ir_transform, post_order_visit, pre_order_visit, substitute
from ..ir.tir.variables import with_fresh_definitions

__all__ = [
    "ir_transform",
    "post_order_visit",
    "pre_order_visit",
    "substitute",
    "with_fresh_definitions",
]

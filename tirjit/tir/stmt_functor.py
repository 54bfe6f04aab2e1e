"""Walks and rewrites of TIR, as functions."""

from ..ir.tir.functor import ir_transform, post_order_visit, pre_order_visit, substitute

__all__ = ["ir_transform", "post_order_visit", "pre_order_visit", "substitute"]

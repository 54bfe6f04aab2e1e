"""Reasoning about integer expressions."""

from .analyzer import Analyzer, ConstIntBound, Interval, linear_coefficients, simplify_index
from .conditions import conjuncts, negated
from .knowledge import sharing_results
from .regions import (
    accessed_buffers,
    accessed_regions,
    infer_block_regions,
    relaxed_region,
    source_region,
    union_regions,
)
from .rendering import render

__all__ = [
    "Analyzer",
    "ConstIntBound",
    "Interval",
    "accessed_buffers",
    "accessed_regions",
    "conjuncts",
    "infer_block_regions",
    "linear_coefficients",
    "negated",
    "relaxed_region",
    "render",
    "sharing_results",
    "simplify_index",
    "source_region",
    "union_regions",
]

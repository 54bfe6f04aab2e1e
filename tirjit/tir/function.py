"""Kernels."""

from ..ir.arith.index_map import IndexMap
from ..ir.tir import PrimFunc

__all__ = ["IndexMap", "PrimFunc"]

"""Kernels."""

from ..ir.arith.index_map import IndexMap
from ..ir.tir import PrimFunc
from ..ir.tir.tensor_intrinsic import TensorIntrin

__all__ = ["IndexMap", "PrimFunc", "TensorIntrin"]

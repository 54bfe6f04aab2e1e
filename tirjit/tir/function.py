"""Kernels."""

from ..ir.tir import PrimFunc

__all__ = ["PrimFunc"]

"""Simplifying and bounding expressions."""

from .ir.arith import Analyzer, ConstIntBound

__all__ = ["Analyzer", "ConstIntBound"]

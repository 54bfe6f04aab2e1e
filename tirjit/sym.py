"""`tirjit.arith` under TVM's newer name for it."""

from .arith import Analyzer, ConstIntBound

__all__ = ["Analyzer", "ConstIntBound"]

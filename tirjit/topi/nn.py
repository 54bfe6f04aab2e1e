"""The neural-network operators as functions of `te` tensors."""

from ..ir.operators.nn.topi import VIEWS

globals().update(VIEWS)
__all__ = list(VIEWS)

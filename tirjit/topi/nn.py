"""The neural-network operators as functions of `te` tensors."""

from ..ir.operators.nn.topi import VIEWS
from ..ir.te.sizes import for_users

globals().update(for_users(VIEWS))
__all__ = list(VIEWS)

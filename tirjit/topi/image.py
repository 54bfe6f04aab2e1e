"""The image operators as functions of `te` tensors."""

from ..ir.operators.nn.topi import IMAGE_VIEWS
from ..ir.te.sizes import for_users

globals().update(for_users(IMAGE_VIEWS))
__all__ = list(IMAGE_VIEWS)

"""The image operators as functions of `te` tensors."""

from ..ir.operators.nn.topi import IMAGE_VIEWS

globals().update(IMAGE_VIEWS)
__all__ = list(IMAGE_VIEWS)

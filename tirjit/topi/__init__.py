"""The operators as functions of `te` tensors, under the names that TVM's `topi` gives them."""

from ..ir.operators.topi import VIEWS
from . import image, nn

globals().update(VIEWS)
__all__ = ["image", "nn"]
__all__ += VIEWS

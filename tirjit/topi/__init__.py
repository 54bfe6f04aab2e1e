"""The operators as functions of `te` tensors, under the names that TVM's `topi` gives them."""

from ..ir.operators.topi import VIEWS

globals().update(VIEWS)
__all__ = list(VIEWS)

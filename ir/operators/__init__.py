"""The operators. Each is one `te` function, which Relax and `topi` both offer."""

from .definition import Operator, Scalar, Shape

__all__ = ["Operator", "Scalar", "Shape"]

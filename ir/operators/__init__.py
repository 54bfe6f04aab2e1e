"""The operators. Each is one `te` function, which Relax and `topi` both offer."""

from . import elementwise, linear_algebra
from .definition import Family, Operator, Scalar, Shape

__all__ = ["BUILTIN_OPERATORS", "Family", "Operator", "Scalar", "Shape"]

BUILTIN_OPERATORS: tuple[Operator, ...] = (
    *elementwise.OPERATORS,
    *linear_algebra.OPERATORS,
)

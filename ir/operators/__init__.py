"""The operators. Each is one `te` function, which Relax and `topi` both offer."""

from . import (
    create,
    elementwise,
    indexing,
    linear_algebra,
    manipulate,
    nn,
    quantization,
    sorting,
    statistical,
)
from .definition import Family, Operator, Scalar, Shape

__all__ = ["BUILTIN_OPERATORS", "Family", "Operator", "Scalar", "Shape"]

BUILTIN_OPERATORS: tuple[Operator, ...] = (
    *elementwise.OPERATORS,
    *linear_algebra.OPERATORS,
    *statistical.OPERATORS,
    *sorting.OPERATORS,
    *manipulate.OPERATORS,
    *indexing.OPERATORS,
    *create.OPERATORS,
    *quantization.OPERATORS,
    *nn.OPERATORS,
)

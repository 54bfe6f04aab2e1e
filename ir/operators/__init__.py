"""The operators. Each is one `te` function, which Relax and `topi` both offer."""

from .definition import Family, Measured, Operator, Scalar, Shape

__all__ = ["Family", "Measured", "Operator", "Scalar", "Shape", "builtin_operators"]


def builtin_operators() -> tuple[Operator, ...]:
    """Load the definitions, which a program of kernels alone never needs."""
    from . import (
        create,
        dynamic,
        elementwise,
        indexing,
        linear_algebra,
        manipulate,
        nn,
        quantization,
        sorting,
        statistical,
    )

    return (
        *elementwise.OPERATORS,
        *linear_algebra.OPERATORS,
        *statistical.OPERATORS,
        *sorting.OPERATORS,
        *manipulate.OPERATORS,
        *indexing.OPERATORS,
        *create.OPERATORS,
        *dynamic.OPERATORS,
        *quantization.OPERATORS,
        *nn.OPERATORS,
    )

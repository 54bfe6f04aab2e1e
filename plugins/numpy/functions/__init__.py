"""The functions of NumPy and of Python that compile, a family to a file. `table` finds them."""

from ...registry.specs import NumpyFunctionSpec
from . import (
    applying,
    arithmetic,
    creation,
    dtypes,
    elementwise,
    grids,
    integers,
    iteration,
    joining,
    mathematics,
    matrices,
    picking,
    products,
    scalars,
    shapes,
    statistics,
    windows,
)
from .table import BUILT_IN

__all__ = ["built_in_functions"]

_FAMILIES = (
    *(applying, arithmetic, creation, dtypes, elementwise, grids, integers, iteration, joining),
    *(mathematics, matrices, picking, products, scalars, shapes, statistics, windows),
)


def built_in_functions() -> list[NumpyFunctionSpec]:
    return [NumpyFunctionSpec(name, body) for name, body in BUILT_IN.items()]

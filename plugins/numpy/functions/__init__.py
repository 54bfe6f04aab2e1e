"""The functions of NumPy and of Python that compile, a family to a file. `table` finds them."""

from ...registry.specs import NumpyFunctionSpec
from . import (
    applying,
    arithmetic,
    calculus,
    creation,
    dtypes,
    elementwise,
    grids,
    histograms,
    integers,
    iteration,
    joining,
    mathematics,
    matrices,
    picking,
    products,
    reductions,
    scalars,
    searching,
    sets,
    shapes,
    signals,
    statistics,
    windows,
)
from .table import BUILT_IN

__all__ = ["built_in_functions"]

_FAMILIES = (
    *(applying, arithmetic, calculus, creation, dtypes, elementwise, grids),
    *(histograms, integers, iteration, joining, mathematics, matrices, picking),
    *(products, reductions, scalars, searching, sets, shapes, signals, statistics, windows),
)


def built_in_functions() -> list[NumpyFunctionSpec]:
    return [NumpyFunctionSpec(name, body) for name, body in BUILT_IN.items()]

"""The functions of NumPy and of Python that compile, a family to a file. `table` finds them."""

from ...registry.specs import NumpyFunctionSpec
from . import arithmetic, creation, elementwise, iteration, products, scalars, shapes, statistics
from .table import BUILT_IN

__all__ = ["built_in_functions"]

_FAMILIES = (arithmetic, creation, elementwise, iteration, products, scalars, shapes, statistics)


def built_in_functions() -> list[NumpyFunctionSpec]:
    return [NumpyFunctionSpec(name, body) for name, body in BUILT_IN.items()]

"""The graph builder, for those who write a front end."""

from ...ir.frontend.control import branch, loop
from ...ir.frontend.graph import GraphBuilder
from ...ir.frontend.limits import within
from ...ir.frontend.needs import NeedsShapes, NeedsValue
from ...ir.frontend.specialization import build_module
from ...ir.frontend.values import dtype_of, shape_of

__all__ = [
    "GraphBuilder",
    "NeedsShapes",
    "NeedsValue",
    "branch",
    "build_module",
    "dtype_of",
    "loop",
    "shape_of",
    "within",
]

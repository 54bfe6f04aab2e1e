"""Relax: graphs of tensor operators and kernel calls."""

from . import expr, struct_info
from .analysis import bind_params, bind_symbolic_vars, linked_function
from .block_builder import BlockBuilder
from .expr import *  # noqa: F403
from .functor import PyExprMutator, PyExprVisitor
from .inference import call_operator
from .origins import with_origins_of
from .relations import is_base_of
from .struct_info import *  # noqa: F403
from .values import ShapeTuple

__all__ = [
    "BlockBuilder",
    "Call",  # noqa: F405  # mypy matches `services.Relax` only against the names written here.
    "PyExprMutator",
    "PyExprVisitor",
    "ShapeTuple",
    "bind_params",
    "bind_symbolic_vars",
    "call_operator",
    "is_base_of",
    "linked_function",
    "with_origins_of",
]
__all__ += expr.__all__
__all__ += struct_info.__all__

"""Relax under TVM's names."""

from ..backends.graph.executable import Executable
from ..backends.graph.machine import VirtualMachine
from ..ir.relax.builtins import call_dps_packed, call_packed, call_pure_packed, call_tir
from ..plugins.driver.building import build_graph as build
from . import (
    analysis,
    block_builder,
    dpl,
    expr,
    expr_functor,
    frontend,
    op,
    struct_info,
    testing,
    transform,
)
from .block_builder import BlockBuilder
from .expr import *  # noqa: F403
from .expr_functor import PyExprMutator, PyExprVisitor
from .pipeline import get_pipeline, register_pipeline
from .struct_info import *  # noqa: F403

__all__ = [
    "BlockBuilder",
    "Executable",
    "PyExprMutator",
    "PyExprVisitor",
    "VirtualMachine",
    "analysis",
    "block_builder",
    "build",
    "call_dps_packed",
    "call_packed",
    "call_pure_packed",
    "call_tir",
    "dpl",
    "expr",
    "expr_functor",
    "frontend",
    "get_pipeline",
    "op",
    "register_pipeline",
    "struct_info",
    "testing",
    "transform",
]
__all__ += expr.__all__
__all__ += struct_info.__all__

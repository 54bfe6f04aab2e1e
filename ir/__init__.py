"""What a program is and means."""

from typing import Any

from . import base, instrument, module, transform
from .base import assert_structural_equal, structural_equal, structural_hash
from .expr import BaseExpr, BaseFunc, GlobalVar, Op
from .module import IRModule
from .node import Node
from .span import Span
from .tir.expr import PrimExpr, Range
from .type import FuncType, PointerType, PrimType, TupleType, Type

__all__ = [
    "BaseExpr",
    "BaseFunc",
    "FuncType",
    "GenericConst",
    "GlobalVar",
    "IRModule",
    "Node",
    "Op",
    "PointerType",
    "PrimExpr",
    "PrimType",
    "Range",
    "Span",
    "TupleType",
    "Type",
    "assert_structural_equal",
    "base",
    "instrument",
    "module",
    "structural_equal",
    "structural_hash",
    "transform",
]


def __getattr__(name: str) -> Any:
    """Load Relax only for a program that asks for its constants by TVM's newer name."""
    if name != "GenericConst":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .relax import Constant

    return Constant

"""What a program is and means."""

from . import instrument, transform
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
    "instrument",
    "structural_equal",
    "structural_hash",
    "transform",
]

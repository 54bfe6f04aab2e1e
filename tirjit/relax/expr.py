"""The nodes of Relax."""

from ..ir.expr import GlobalVar
from ..ir.relax import ShapeExpr, StructInfo
from ..ir.relax.expr import *  # noqa: F403

# ruff: noqa: F405
__all__ = [
    "Binding",
    "BindingBlock",
    "Call",
    "Constant",
    "DataTypeImm",
    "DataflowBlock",
    "DataflowVar",
    "Expr",
    "ExternFunc",
    "Function",
    "GlobalVar",
    "Id",
    "If",
    "Loop",
    "MatchCast",
    "PrimValue",
    "SeqExpr",
    "ShapeExpr",
    "StringImm",
    "StructInfo",
    "Tuple",
    "TupleGetItem",
    "Var",
    "VarBinding",
    "const",
    "extern",
    "get_shape_of",
]

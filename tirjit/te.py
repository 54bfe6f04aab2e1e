"""Tensor expressions under TVM's names."""

from typing import Any

from .ir.te import (
    ComputeOp,
    ExternOp,
    PlaceholderOp,
    Tensor,
    comm_reducer,
    compute,
    create_prim_func,
    extern,
    maximum,
    minimum,
    placeholder,
    product as prod,
    reduce_axis,
    total as sum,
)
from .ir.tir import SizeVar, Var, vocabulary
from .ir.tir.vocabulary import *  # noqa: F403

__all__ = [
    "ComputeOp",
    "ExternOp",
    "PlaceholderOp",
    "Tensor",
    "comm_reducer",
    "compute",
    "create_prim_func",
    "extern",
    "placeholder",
    "prod",
    "reduce_axis",
    "size_var",
    "sum",
    "var",
]
__all__ += vocabulary.__all__

# These take an axis as well as a second operand.
max = maximum
min = minimum


def var(name: str = "tindex", dtype: Any = "int32") -> Var:
    """Give a variable, for a size or a scalar argument."""
    return Var(name, dtype)


def size_var(name: str = "size", dtype: Any = "int32") -> SizeVar:
    """Give a variable that is never negative."""
    return SizeVar(name, dtype)

"""Tensor expressions: kernels described by what each element is."""

from .prim_func import create_prim_func
from .reduction import (
    CommReducer,
    Reduce,
    comm_reducer,
    maximum,
    minimum,
    product,
    reduce_axis,
    total,
)
from .tensor import (
    ComputeOp,
    ExternOp,
    Operation,
    PlaceholderOp,
    Tensor,
    compute,
    extern,
    placeholder,
)

__all__ = [
    "CommReducer",
    "ComputeOp",
    "ExternOp",
    "Operation",
    "PlaceholderOp",
    "Reduce",
    "Tensor",
    "comm_reducer",
    "compute",
    "create_prim_func",
    "extern",
    "maximum",
    "minimum",
    "placeholder",
    "product",
    "reduce_axis",
    "total",
]

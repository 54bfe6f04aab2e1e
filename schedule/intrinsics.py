"""The built-in micro-kernels. Their length is symbolic, so each fits every vector width."""

from collections.abc import Iterator
from typing import Any

from ..ir import tir
from ..ir.dtype import INT64, DataType
from ..ir.tir import Buffer, ForKind, PrimFunc, Var
from .annotations import REDUCE_LANES

__all__ = ["builtin_intrinsics"]

_DTYPES = ("float32", "float64", "int32", "int64")
_PARTIAL_SUMS_BYTES = 64
"""One register of AVX-512, two of AVX2, or four of SSE and NEON."""


def builtin_intrinsics() -> Iterator[tuple[str, PrimFunc, PrimFunc]]:
    """Give the name, the description and the implementation of each."""
    for dtype in map(DataType, _DTYPES):
        yield f"tirjit.axpy.{dtype}", _axpy(dtype, ForKind.SERIAL), _axpy(dtype, ForKind.VECTORIZED)
        in_lanes = {REDUCE_LANES: _PARTIAL_SUMS_BYTES // dtype.itemsize}
        yield f"tirjit.dot.{dtype}", _dot(dtype, {}), _dot(dtype, in_lanes)


def _axpy(dtype: DataType, kind: ForKind) -> PrimFunc:
    """`Y[i] += A[()] * X[i]`, with the parameters `A, X, Y`."""
    n, i = Var("n", INT64), Var("i", INT64)
    a, x, y = _buffers(dtype, A=(), X=(n,), Y=(n,))
    update = tir.BufferStore(y, y[i] + a[()] * x[i], (i,))
    return _function(a, x, y, body=tir.For(i, tir.const(0), n, kind, update))


def _dot(dtype: DataType, annotations: Any) -> PrimFunc:
    """`S[()] += X[k] * Y[k]`, with the parameters `X, Y, S`."""
    n, k = Var("n", INT64), Var("k", INT64)
    x, y, s = _buffers(dtype, X=(n,), Y=(n,), S=())
    update = tir.BufferStore(s, s[()] + x[k] * y[k], ())
    loop = tir.For(k, tir.const(0), n, ForKind.SERIAL, update, annotations=annotations)
    return _function(x, y, s, body=loop)


def _buffers(dtype: DataType, **shapes: tuple[Var, ...]) -> list[Buffer]:
    return [tir.decl_buffer(shape, dtype, name) for name, shape in shapes.items()]


def _function(*parameters: Any, body: tir.Stmt) -> PrimFunc:
    return PrimFunc(parameters, body)

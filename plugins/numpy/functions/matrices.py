"""Diagonals, triangles and other matrices of a fixed pattern."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....ir.tir import op
from ..arrays.aliases import assign
from ..arrays.elements import choose, constant, lazily
from ..arrays.indexing import nonzero
from ..arrays.maps import as_array, broadcast_to, compute
from ..arrays.scalars import as_index, is_scalar
from ..arrays.values import Array, size_value
from ..arrays.views import axes_of, extents_of
from ..program.builder import current
from .creation import arange
from .shapes import read_only
from .table import followed, implements, lazy


@implements("numpy.eye")
@lazy
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    extents, offset = extents_of([N, N if M is None else M]), as_index(k)
    return compute(extents, np.dtype(dtype), lambda i, j: op.equal(j, i + offset))


@implements("numpy.identity")
@lazy
def identity(n: Any, dtype: Any = None) -> Array:
    return eye(n, dtype=dtype)


@implements("numpy.diagonal", "numpy.ndarray.diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    builder, a, shift = current(), as_array(a), as_index(offset)
    rows, columns = axes_of((axis1, axis2), a.ndim)
    top, left = builder.greatest(-shift, 0), builder.greatest(shift, 0)
    length = builder.greatest(builder.least(a.extents[rows] - top, a.extents[columns] - left), 0)
    others = [k for k in range(a.ndim) if k not in (rows, columns)]

    def indices(*at: Any) -> list[Any]:
        places = {**dict(zip(others, at, strict=False)), rows: top + at[-1], columns: left + at[-1]}
        return [places[k] for k in range(a.ndim)]

    return read_only(a.viewed([*(a.extents[k] for k in others), length], indices))


@implements("numpy.diag")
def diag(v: Any, k: Any = 0) -> Array:
    if (v := as_array(v)).ndim == 2:
        return diagonal(v, k)
    (length,), offset, zero = v.extents, as_index(k), constant(0, v.dtype)
    top, left = current().greatest(-offset, 0), current().greatest(offset, 0)
    return compute(
        [length + top + left] * 2,
        v.dtype,
        lambda i, j: lazily(op.equal(j, i + offset), v.at(i - top), zero),
    )


@implements("numpy.diagflat")
def diagflat(v: Any, k: Any = 0) -> Array:
    return diag(as_array(v).flatten(), k)


@implements("numpy.fill_diagonal")
def fill_diagonal(a: Array, val: Any) -> None:
    rows, columns, *others = a.extents
    for extent in (columns, *others) if others else ():
        message = "All dimensions of input must be of equal length"
        current().require(op.equal(extent, rows), ValueError, message)
    view = a.viewed([current().least(rows, columns)], lambda place: [place] * a.ndim)
    assign(view, val if is_scalar(val) else as_array(val, a.dtype).flatten())


@implements("numpy.diag_indices")
def diag_indices(n: Any, ndim: int = 2) -> tuple[Array, ...]:
    return (arange(n),) * range(ndim + 1)[-1]


@implements("numpy.diag_indices_from")
def diag_indices_from(arr: Array) -> tuple[Array, ...]:
    first, second, *others = arr.extents
    for extent in (second, *others):
        message = "All dimensions of input must be of equal length"
        current().require(op.equal(extent, first), ValueError, message)
    return diag_indices(size_value(first), arr.ndim)


@implements("numpy.tri")
@lazy
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    extents = [current().greatest(as_index(each), 0) for each in (N, N if M is None else M)]
    offset = as_index(k)
    return compute(extents, np.dtype(dtype), lambda i, j: j <= i + offset)


def _register_triangle(name: str, is_inside: Any) -> None:
    @implements(f"numpy.{name}")
    def triangle(m: Any, k: Any = 0) -> Array:
        m, offset = as_array(m), as_index(k)
        m, zero = m if m.ndim > 1 else broadcast_to(m, [m.extents[0]] * 2), constant(0, m.dtype)
        return compute(
            m.extents,
            m.dtype,
            lambda *at: choose(is_inside(at[-1], at[-2] + offset), m.at(*at), zero),
        )

    @implements(f"numpy.{name}_indices")
    def indices(n: Any, k: Any = 0, m: Any = None) -> tuple[Array, ...]:
        extents, offset = extents_of([n, n if m is None else m]), as_index(k)
        return tuple(
            nonzero(compute(extents, np.dtype(bool), lambda i, j: is_inside(j, i + offset)))
        )

    @implements(f"numpy.{name}_indices_from")
    def indices_from(arr: Array, k: Any = 0) -> Any:
        rows, columns = arr.shape
        return current().call(getattr(np, f"{name}_indices"), rows, k, columns)


_register_triangle("tril", op.less_equal)
_register_triangle("triu", op.greater_equal)


@implements("numpy.vander")
@followed
def vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    x = np.asarray(x)
    (rows,) = x.shape
    count = rows if N is None else N
    result = np.ones((rows, count), np.promote_types(x.dtype, int))
    powers = result if increasing else result[:, ::-1]
    for i in range(rows):
        for j in range(1, count):
            powers[i, j] = powers[i, j - 1] * x[i]
    return result

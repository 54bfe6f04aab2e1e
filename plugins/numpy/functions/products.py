"""Sums of products."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....ir.tir import op
from ..arrays.maps import as_array
from ..arrays.reductions import contracted, unwrapped
from ..arrays.ufuncs import into
from ..arrays.values import Array
from ..program.builder import current
from .table import implements


def _require_aligned(a: Array, b: Array) -> None:
    depths = a.extents[-1], b.extents[-min(b.ndim, 2)]
    current().require(op.equal(*depths), ValueError, "the shapes of a product are not aligned")


@implements("numpy.matmul", "operator.matmul")
def matmul(x1: Any, x2: Any, out: Any = None) -> Any:
    a, b = as_array(x1), as_array(x2)
    if not (a.ndim and b.ndim):
        raise ValueError("matmul: an operand has no dimensions")
    _require_aligned(a, b)
    rows, columns = ["row"] * (a.ndim > 1), ["column"] * (b.ndim > 1)
    left, right = [*range(2 - a.ndim, 0), *rows, "k"], [*range(2 - b.ndim, 0), "k", *columns]
    output = [*range(2 - max(a.ndim, b.ndim), 0), *rows, *columns]
    return into(
        out,
        unwrapped(contracted([(a, left), (b, right)], output, np.result_type(a.dtype, b.dtype))),
    )


@implements("numpy.dot", "numpy.ndarray.dot")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if not (a.ndim and b.ndim):
        return into(out, a * b)
    _require_aligned(a, b)
    left, right = [*range(a.ndim - 1), "k"], list[Any](range(a.ndim, a.ndim + b.ndim))
    right[-min(b.ndim, 2)] = "k"
    output = [label for label in (*left, *right) if label != "k"]
    return into(
        out,
        unwrapped(contracted([(a, left), (b, right)], output, np.result_type(a.dtype, b.dtype))),
    )

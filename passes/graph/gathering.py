"""Running a nest that only rearranges an array as a NumPy gather, which needs no compile."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...ir import tir
from ...ir.arith import Analyzer
from ...ir.arith.index_map import NUMPY_OPERATIONS
from ...ir.threads import in_threads
from .nests import perfect_nest

__all__ = ["gather"]

_MOST_AT_ONCE = 1 << 17
"""Elements in one step, so that their 8-byte positions stay in the cache."""

_DTYPES = ("int32", "int64", "bool")
_OPERATIONS: dict[type, Any] = {
    **NUMPY_OPERATIONS,
    tir.LT: np.less,
    tir.LE: np.less_equal,
    tir.GT: np.greater,
    tir.GE: np.greater_equal,
    tir.And: np.logical_and,
}


class _Unsupported(Exception):
    """The nest does more than index arithmetic and a copy."""


def gather(nest: tir.Stmt, source: Any, target: Any) -> bool:
    """Fill all of `target` as a nest does that copies from `source`, or pads with a constant.

    What the nest skips is zero. False means that the nest has another form or leaves `source`, and
    must be compiled instead.
    """
    loops, realize = perfect_nest(nest)
    if not isinstance(realize, tir.BlockRealize):
        return False
    if realize.block.init is not None or not isinstance(realize.block.body, tir.BufferStore):
        return False
    store = tir.substitute(realize.block.body, realize.bindings)
    stretches = [(tir.op.constant_of(e.min), tir.op.constant_of(e.extent)) for e in loops]
    variables = [each.loop_var for each in loops]
    if stretches != [(0, size) for size in target.shape] or store.predicate is not None:
        return False
    if not all(map(Analyzer().can_prove_equal, store.indices, variables)):
        return False
    load, is_inside, padding = store.value, tir.const(True), 0.0
    match load:
        case tir.Call(intrinsic="if_then_else", args=(test, chosen, other)):
            if isinstance(other, tir.FloatImm | tir.IntImm):
                padding, is_inside, load = other.value, test, chosen
    if not isinstance(load, tir.BufferLoad) or load.predicate is not None:
        return False
    if not (loops and source.size and target.size) or load.buffer.strides or store.buffer.strides:
        return False
    flat = np.ascontiguousarray(source).reshape(-1)

    def fill(place: tuple[slice, ...]) -> None:
        part = target[place]
        grid = dict(zip(variables, np.ogrid[place], strict=True))
        inside, runs = _value(is_inside, grid), _value(realize.predicate, grid)
        flat.take(_positions(load, grid, inside & runs, part.shape), out=part, mode="clip")
        if not np.all(inside):
            np.copyto(part, target.dtype.type(padding), where=np.logical_not(inside))
        if not np.all(runs):
            np.copyto(part, target.dtype.type(0), where=np.logical_not(runs))

    try:
        in_threads(fill, _slices(target.shape))
    except _Unsupported:
        return False
    return True


def _slices(shape: tuple[int, ...]) -> list[tuple[slice, ...]]:
    """Cut an array into contiguous boxes of a bounded size."""
    axis = next(n for n in range(len(shape)) if math.prod(shape[n + 1 :]) <= _MOST_AT_ONCE)
    inner = [slice(0, size) for size in shape[axis + 1 :]]
    step = _MOST_AT_ONCE // math.prod(shape[axis + 1 :])
    return [
        (*(slice(n, n + 1) for n in outer), slice(start, min(start + step, shape[axis])), *inner)
        for outer in np.ndindex(shape[:axis])
        for start in range(0, shape[axis], step)
    ]


def _positions(
    load: tir.BufferLoad, grid: Mapping[tir.Var, Any], inside: Any, shape: tuple[int, ...]
) -> Any:
    """Give the place in the flat source of each element of a box."""
    terms, stride = [], 1
    for index, extent in zip(load.indices[::-1], load.buffer.shape[::-1], strict=True):
        values, size = _value(index, grid), _value(extent, {})
        if np.any(((values < 0) | (values >= size)) & inside):
            raise _Unsupported
        terms.append(values * stride)
        stride *= size
    return np.broadcast_to(sum(sorted(terms, key=np.size)), shape)  # Only the last sum is large.


def _value(expr: tir.PrimExpr, grid: Mapping[tir.Var, Any]) -> Any:
    match expr:
        case tir.IntImm():
            return np.bool_(expr.value) if expr.dtype.is_bool else np.int64(expr.value)
        case tir.Var() if expr in grid:
            return grid[expr]
        case tir.Cast(dtype="int64"):
            return np.asarray(_value(expr.value, grid), np.int64)
        case tir.BinaryExpr() if type(expr) in _OPERATIONS and expr.dtype in _DTYPES:
            with np.errstate(divide="ignore"):  # It gives 0, as a kernel does.
                return _OPERATIONS[type(expr)](_value(expr.a, grid), _value(expr.b, grid))
    raise _Unsupported

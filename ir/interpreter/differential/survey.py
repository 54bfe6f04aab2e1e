"""What one call of a kernel costs, and how much rounding error its results may have."""

from collections.abc import Iterator, Sequence
from math import prod, sqrt
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from ... import tir
from ...dtype import DataType
from ...error import TirjitError
from ...expr import GlobalVar
from ...module import IRModule
from ...traversal import find, walk
from ..expressions import Expressions, Frame

__all__ = ["Survey", "survey"]

_UNKNOWN_EXTENT = 8


class Survey(NamedTuple):
    steps: float
    """Roughly, the scalar stores that the call makes."""
    rounding: float
    """The relative error that fused multiply-adds, vector functions and reassociation explain."""
    picks: bool
    """It reduces floats to integers, as argmax does, so with NaNs the order decides the result."""


def _epsilon(dtype: DataType) -> float:
    return float(ml_dtypes.finfo(dtype.numpy).eps)  # type: ignore[no-untyped-call]


def rounding_of(dtype: DataType) -> float:
    """Two results may each be 4 ulp off. Half types are computed in float32 and then rounded."""
    return _epsilon(dtype) * (2 if dtype.bits <= 16 else 8)


def survey(kernel: tir.PrimFunc, arguments: Sequence[Any], module: IRModule) -> Survey:
    frame: Frame = {}
    for param, argument in zip(kernel.params, arguments, strict=False):
        if buffer := kernel.buffer_map.get(param):
            sizes = zip(buffer.shape, np.shape(argument), strict=False)
            frame.update({size: value for size, value in sizes if isinstance(size, tir.Var)})
        elif isinstance(argument, int):
            frame[param] = argument
    largest = max((each.size for each in arguments if isinstance(each, np.ndarray)), default=0)
    dtypes = {each.dtype.element for each in find(kernel.body, tir.PrimExpr)}
    floats = [dtype for dtype in dtypes if dtype.is_float]
    steps, reassociation, picks = 0.0, 0.0, False
    for leaf, count in _leaves(kernel.body, 1.0, frame, module, (kernel,)):
        steps += count
        if not isinstance(leaf, tir.BufferStore):
            continue
        size = prod(_extent(each, frame) for each in leaf.buffer.shape) * leaf.buffer.dtype.lanes
        # A scratch buffer is also written over and over, but no sum outgrows the data by much.
        terms = min(count / max(size, 1), max(largest, _UNKNOWN_EXTENT))
        if terms > 1 and leaf.buffer.dtype.is_float:
            # Errors mostly cancel, but in a long sum of like terms they all lean one way.
            error = min(_epsilon(leaf.buffer.dtype.element) * max(sqrt(terms), terms / 8), 0.25)
            reassociation = max(reassociation, error)
        picks |= terms > 1 and bool(floats) and not leaf.buffer.dtype.is_float
    return Survey(steps, max(map(rounding_of, floats), default=0.0) + reassociation, picks)


def _extent(expr: tir.PrimExpr, frame: Frame) -> int:
    try:
        return max(int(Expressions().index(expr)(frame)), 0)
    except (KeyError, TirjitError):  # It depends on data, or on a variable that is not followed.
        return _UNKNOWN_EXTENT


def _leaves(
    stmt: tir.Stmt, count: float, frame: Frame, module: IRModule, callers: tuple[Any, ...]
) -> Iterator[tuple[tir.Stmt, float]]:
    """Yield each store and call, with the number of lanes for which it runs."""
    for node in walk(stmt, lambda node: not isinstance(node, tir.For)):
        match node:
            case tir.For():
                extent = _extent(node.extent, frame)
                frame[node.loop_var] = _extent(node.min, frame) + (extent - 1) // 2
                yield from _leaves(node.body, count * extent, frame, module, callers)
            case tir.BufferStore() | tir.Evaluate():
                yield node, count * max(node.value.dtype.lanes, 1)
            case tir.Call(op=GlobalVar() as name) if module.get(name) not in (None, *callers):
                callee = module[name]
                yield from _leaves(callee.body, count, frame, module, (*callers, callee))

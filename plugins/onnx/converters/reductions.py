"""Converters for reductions, scans and sorting."""

import math
from typing import Any

from ....ir.error import InvalidValueError
from ....ir.frontend.sizes import is_number
from ..node import Node, converts
from .indexing import sliced

__all__: list[str] = []

_PLAIN = {"Sum": "sum", "Mean": "mean", "Prod": "prod", "Max": "max", "Min": "min"}
_DERIVED = ("L1", "L2", "SumSquare", "LogSum", "LogSumExp")


def _reduced(node: Node, operator: str, x: Any, axes: list[int], keepdims: bool) -> Any:
    if not axes:
        return x
    shape, dtype = node.shape(x), node.dtype(x)
    if operator not in ("max", "min") or all(node.sizes.assume(shape[k] >= 1) for k in axes):
        return node.call(operator, x, axes, keepdims)
    # Unlike NumPy, ONNX defines the maximum and the minimum of no elements.
    ends = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    kept = [1 if k in axes else size for k, size in enumerate(shape) if keepdims or k not in axes]
    return node.call("full", kept, node.number(ends[operator == "min"], x))


def _log_sum_exp(node: Node, x: Any, axes: list[int], keepdims: bool) -> Any:
    peak = _reduced(node, "max", x, axes, True)
    peak = node.call("where", node.call("isfinite", peak), peak, node.number(0, x))
    total = _reduced(node, "sum", node.call("exp", node.call("subtract", x, peak)), axes, keepdims)
    offset = peak if keepdims or not axes else node.call("squeeze", peak, axes)
    return node.call("add", node.call("log", total), offset)


@converts(*(f"Reduce{name}" for name in (*_PLAIN, *_DERIVED)))
def _reduce(node: Node) -> Any:
    kind, dtype = node.op_type.removeprefix("Reduce"), node.dtype()
    axes = sorted(set(map(node.axis, node.setting("axes", 1, 13 if kind == "Sum" else 18, []))))
    if not node.attribute("noop_with_empty_axes", 0):
        axes = axes or list(range(len(node.shape())))
    keepdims = bool(node.attribute("keepdims", 1))
    if kind in _PLAIN:
        return _reduced(node, _PLAIN[kind], node[0], axes, keepdims)
    needs_floats = kind in ("L2", "LogSum", "LogSumExp") and not dtype.is_float
    x = node.cast(0, "float64") if needs_floats else node[0]
    if kind == "LogSumExp":
        return node.cast(_log_sum_exp(node, x, axes, keepdims), dtype)
    terms = x if kind == "LogSum" else node.call("abs" if kind == "L1" else "square", x)
    total = _reduced(node, "sum", terms, axes, keepdims)
    last = {"L2": "sqrt", "LogSum": "log"}.get(kind)
    return node.cast(node.call(last, total) if last else total, dtype)


@converts("ArgMax", "ArgMin")
def _arg_extreme(node: Node) -> Any:
    axis, from_end = node.axis(node.attribute("axis", 0)), node.attribute("select_last_index", 0)
    node.sizes.require(node.shape()[axis] >= 1, "its axis is empty")
    x = node.call("flip", node[0], axis) if from_end else node[0]
    place = node.call(node.op_type.lower(), x, axis, bool(node.attribute("keepdims", 1)))
    last = node.graph.scalar(node.shape()[axis] - 1)
    return node.call("subtract", last, place) if from_end else place


@converts("CumSum", "CumProd")
def _scan(node: Node) -> Any:
    (axis,), backwards = map(node.axis, node.extents(1)), node.attribute("reverse", 0)
    x = node.call("flip", node[0], axis) if backwards else node[0]
    is_exclusive = bool(node.attribute("exclusive", 0))
    result = node.call(node.op_type.lower(), x, axis, node.dtype(), is_exclusive)
    return node.call("flip", result, axis) if backwards else result


@converts("TopK")
def _top_k(node: Node) -> Any:
    (count,) = node.extents(1) if node.opset >= 10 else [node.attribute("k")]
    axis, largest = node.axis(node.attribute("axis", -1)), bool(node.attribute("largest", 1))
    node.attribute("sorted", 1)  # Any order will do if it is 0.
    if not (node.sizes.assume(count >= 0) and node.sizes.assume(count <= node.shape()[axis])):
        raise InvalidValueError(f"the shape {node.shape()} has no {count} elements on axis {axis}")
    if is_number(count, 0):
        empty = sliced(node, node[0], axis, 0, 0)
        return [empty, node.cast(empty, "int64")]
    return node.call("topk", node[0], count, axis, "both", largest, "int64")

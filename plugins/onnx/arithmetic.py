"""Converters for elementwise operators, products and reductions."""

from functools import reduce
from typing import Any

from ...ir.error import InvalidValueError
from ...ir.relax import const
from .node import Node, converts

__all__: list[str] = []

_LOWER_CASE = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Round Sigmoid Sign Sin "
    "Sinh Sqrt Tan Tanh Add Equal Greater Less Where MatMul"
)
_DIRECT = {
    **{name: name.lower() for name in _LOWER_CASE.split()},
    "Sub": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "Neg": "negative",
    "IsNaN": "isnan",
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
    **{name: f"logical_{name.lower()}" for name in ("And", "Or", "Xor", "Not")},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor", "Not")},
    "Relu": "nn.relu",
    "Softplus": "nn.softplus",
    "HardSwish": "nn.hardswish",
}
_FOLDS = {"Sum": "add", "Mean": "add", "Max": "maximum", "Min": "minimum"}
_REDUCTIONS = {"Sum": "sum", "Mean": "mean", "Prod": "prod", "Max": "max", "Min": "min"}


@converts(*_DIRECT, since=7)
def _direct(node: Node) -> Any:
    return node.call(_DIRECT[node.op_type], *node.inputs)


@converts(*_FOLDS, since=7)
def _fold(node: Node) -> Any:
    total = reduce(lambda a, b: node.call(_FOLDS[node.op_type], a, b), node.inputs)
    return (
        node.call("divide", total, node.number(len(node.inputs)))
        if node.op_type == "Mean"
        else total
    )


@converts("Pow", since=7)
def _power(node: Node) -> Any:
    if node.dtype(0) == node.dtype(1):
        return node.call("power", node[0], node[1])
    base, exponent = (node.call("astype", each, "float64") for each in node.inputs)
    return node.call("astype", node.call("power", base, exponent), node.dtype())


@converts("Reciprocal", since=7)
def _reciprocal(node: Node) -> Any:
    return node.call("divide", node.number(1), node[0])


@converts("Mod")
def _remainder(node: Node) -> Any:
    return node.call("mod" if node.attribute("fmod", 0) else "floor_mod", node[0], node[1])


@converts("BitShift")
def _shift(node: Node) -> Any:
    return node.call(f"{node.require('direction', 'LEFT', 'RIGHT').lower()}_shift", *node.inputs)


@converts("IsInf")
def _is_infinite(node: Node) -> Any:
    result = node.call("isinf", node[0])
    for side, keeps in (("negative", "greater"), ("positive", "less")):
        if not node.attribute(f"detect_{side}", 1):
            result = node.call("logical_and", result, node.call(keeps, node[0], node.number(0)))
    return result


@converts("Clip", since=7)
def _clip(node: Node) -> Any:
    result = node[0]
    for place, name, operator in ((1, "min", "maximum"), (2, "max", "minimum")):
        limit = node[place] if node.opset >= 11 else node.attribute(name, None)
        if limit is not None:
            result = node.call(operator, result, limit if node.opset >= 11 else node.number(limit))
    return result


@converts("Gemm", since=7)
def _general_product(node: Node) -> Any:
    a, b = (
        node.call("permute_dims", node[place]) if node.attribute(flag, 0) else node[place]
        for place, flag in enumerate(("transA", "transB"))
    )

    def scaled(value: Any, name: str) -> Any:
        factor = node.attribute(name, 1.0)
        if factor != 1 and not node.dtype().is_float:
            raise InvalidValueError(f"`{name}` must be 1 for integers")
        return (
            value
            if value is None or factor == 1
            else node.call("multiply", value, node.number(factor))
        )

    product, bias = scaled(node.call("matmul", a, b), "alpha"), scaled(node[2], "beta")
    return product if bias is None else node.call("add", product, bias)


@converts("Einsum")
def _einsum(node: Node) -> Any:
    return node.call("einsum", node.inputs, node.attribute("equation").replace(" ", ""))


@converts(
    *(f"Reduce{name}" for name in (*_REDUCTIONS, "L1", "L2", "SumSquare", "LogSum", "LogSumExp"))
)
def _reduce(node: Node) -> Any:
    kind, x = node.op_type.removeprefix("Reduce"), node[0]
    axes = node.setting("axes", 1, 13 if kind == "Sum" else 18)
    is_idle = node.attribute("noop_with_empty_axes", 0) and not axes
    keepdims = bool(node.attribute("keepdims", 1))

    def over_axes(operator: str, value: Any, keep: bool = keepdims) -> Any:
        return value if is_idle else node.call(operator, value, axes or None, keep)

    if kind in _REDUCTIONS:
        return over_axes(_REDUCTIONS[kind], x)
    if kind in ("L2", "LogSum", "LogSumExp") and not node.dtype().is_float:
        raise InvalidValueError("it needs floats")
    if kind == "LogSumExp":
        peak = over_axes("max", x, True)
        peak = node.call("where", node.call("isfinite", peak), peak, node.number(0))
        total = node.call("log", over_axes("sum", node.call("exp", node.call("subtract", x, peak))))
        return node.call("add", total, node.call("reshape", peak, total.struct_info.sizes))
    total = over_axes(
        "sum", x if kind == "LogSum" else node.call("abs" if kind == "L1" else "square", x)
    )
    return (
        node.call({"L2": "sqrt", "LogSum": "log"}[kind], total)
        if kind in ("L2", "LogSum")
        else total
    )


@converts("ArgMax", "ArgMin")
def _position(node: Node) -> Any:
    axis, from_end = node.attribute("axis", 0), node.attribute("select_last_index", 0)
    x = node.call("flip", node[0], axis) if from_end else node[0]
    place = node.call(node.op_type.lower(), x, axis, bool(node.attribute("keepdims", 1)))
    return (
        node.call("subtract", const(node.shape()[axis] - 1, "int64"), place) if from_end else place
    )


@converts("CumSum")
def _running_sum(node: Node) -> Any:
    axis, backwards = int(node.graph.evaluate(node[1]).item()), node.attribute("reverse", 0)
    x = node.call("flip", node[0], axis) if backwards else node[0]
    sums = node.call("cumsum", x, axis, node.dtype(), bool(node.attribute("exclusive", 0)))
    return node.call("flip", sums, axis) if backwards else sums


@converts("TopK")
def _largest(node: Node) -> Any:
    count = node.values(1)[0] if node.opset >= 10 else node.attribute("k")
    node.attribute("sorted", 1)  # Any order will do if it is 0.
    largest = bool(node.attribute("largest", 1))
    return list(
        node.call("topk", node[0], count, node.attribute("axis", -1), "both", largest, "int64")
    )

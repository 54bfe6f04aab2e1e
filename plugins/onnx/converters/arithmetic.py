"""Converters for elementwise operators, casts and products."""

from functools import reduce
from typing import Any

from ....ir.dtype import FLOAT32
from ....ir.error import InvalidValueError
from ....ir.operators.shapes import accumulation_dtype
from ....ir.relax import const
from ..node import Node, converts
from ..reading import element_type

__all__ = ["product"]

_LOWER_CASE = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Exp Expm1 Floor Log Log1p Round Sigmoid "
    "Sign Sin Sinh Sqrt Tan Tanh Where"
)
_PLAIN = {
    **{name: name.lower() for name in _LOWER_CASE.split()},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor", "Not")},
    "Neg": "negative",
    "IsNaN": "isnan",
    "Not": "logical_not",
    "Relu": "nn.relu",
    "HardSwish": "nn.hardswish",
}
_BROADCAST_SINCE_7 = {
    **{name: name.lower() for name in ("Add", "Equal", "Greater", "Less")},
    **{name: f"logical_{name.lower()}" for name in ("And", "Or", "Xor")},
    "Sub": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
}
_DIRECT = _PLAIN | _BROADCAST_SINCE_7
_VARIADIC = {"Sum": "add", "Mean": "add", "Max": "maximum", "Min": "minimum"}


@converts(*_PLAIN)
@converts(*_BROADCAST_SINCE_7, since=7)
def _direct(node: Node) -> Any:
    return node.call(_DIRECT[node.op_type], *node.inputs)


@converts("Erf")
def _error_function(node: Node) -> Any:
    x = node[0] if node.dtype().is_float else node.cast(0, "float64")
    return node.cast(node.call("erf", x), node.dtype())


@converts(*_VARIADIC, since=6)
def _variadic(node: Node) -> Any:
    total = reduce(lambda a, b: node.call(_VARIADIC[node.op_type], a, b), node.inputs)
    if node.op_type == "Mean":
        return node.call("divide", total, node.number(len(node.inputs)))
    return total


@converts("Pow", since=7)
def _power(node: Node) -> Any:
    dtype, other = node.dtype(0), node.dtype(1)
    if dtype is other:
        return node.call("power", node[0], node[1])
    common = "int64" if dtype.is_integer and other.is_integer else "float64"
    if dtype.is_float and node.graph.is_constant(node[1]) and node.shape(1) in ([], [1]):
        value = node.graph.evaluate(node[1])
        # With a negative base, it matters whether the exponent is whole, and whether it is odd.
        narrow = FLOAT32.round(float(value.item()))
        if dtype.bits <= 32 and (narrow == value.item() or narrow % 1 > 0):
            common = "float32"
        exponent = const(value, common)
    else:
        exponent = node.cast(1, common)
    return node.cast(node.call("power", node.cast(0, common), exponent), dtype)


@converts("Reciprocal")
def _reciprocal(node: Node) -> Any:
    return node.call("divide", node.number(1), node[0])


@converts("Mod")
def _remainder(node: Node) -> Any:
    return node.call("mod" if node.require("fmod", 0, 1) else "floor_mod", node[0], node[1])


@converts("BitShift")
def _shift(node: Node) -> Any:
    node.attribute("direction")
    return node.call(f"{node.require('direction', 'LEFT', 'RIGHT').lower()}_shift", *node.inputs)


@converts("IsInf")
def _is_infinite(node: Node) -> Any:
    result = node.call("isinf", node[0])
    for side, keeps in (("negative", "greater"), ("positive", "less")):
        if not node.attribute(f"detect_{side}", 1):
            result = node.call("logical_and", result, node.call(keeps, node[0], node.number(0)))
    return result


@converts("Clip", since=6)
def _clip(node: Node) -> Any:
    result, greatest = node[0], 3.4028234663852886e38
    for place, name, operator, sign in ((1, "min", "maximum", -1), (2, "max", "minimum", 1)):
        if node.opset < 11:
            limit = const(node.dtype().round(node.attribute(name, sign * greatest)), node.dtype())
        elif (limit := node[place]) is None:
            continue
        result = node.call(operator, result, node.as_scalar(limit))
    return result


@converts("Cast", "CastLike", since=6)
def _cast(node: Node) -> Any:
    for name in ("saturate", "round_mode"):  # These concern 8-bit floats, which are refused.
        node.attribute(name, None)
    is_like = node.op_type == "CastLike"
    return node.cast(0, node.dtype(1) if is_like else element_type(node.attribute("to")))


@converts("BitCast")
def _reinterpret(node: Node) -> Any:
    return node.call("bitcast", node[0], element_type(node.attribute("to")))


def product(node: Node, a: Any, b: Any, out_dtype: Any = None) -> Any:
    """Multiply matrices, whose symbolic batches are assumed equal."""
    if node.shape(a) and node.shape(b):
        node.sizes.unify(node.shape(a)[-1], node.shape(b)[-2:][0])
    return node.call("matmul", *node.graph.aligned([a, b], own_axes=2), out_dtype)


@converts("MatMul")
def _matrix_product(node: Node) -> Any:
    return product(node, node[0], node[1])


@converts("Gemm", since=7)
def _general_product(node: Node) -> Any:
    if (len(node.shape(0)) != 2 and node.opset < 29) or len(node.shape(1)) != 2:
        raise InvalidValueError(f"it takes matrices, not {node.shape(0)} and {node.shape(1)}")

    def operand(place: int, flag: str) -> Any:
        rank = len(node.shape(place))
        if not node.attribute(flag, 0) or rank < 2:
            return node[place]
        return node.call("permute_dims", node[place], [*range(rank - 2), rank - 1, rank - 2])

    a, b = operand(0, "transA"), operand(1, "transB")
    alpha, beta = node.attribute("alpha", 1.0), node.attribute("beta", 1.0)
    is_whole = alpha.is_integer() and beta.is_integer() and min(alpha, beta) >= 0
    wide = accumulation_dtype(node.dtype()) if node.dtype().is_float or is_whole else "float64"
    is_half = node.dtype().is_float and wide is not node.dtype()

    def scaled(value: Any, factor: float) -> Any:
        value = node.cast(value, wide)
        return value if factor == 1 else node.call("multiply", value, node.number(factor, value))

    result = scaled(product(node, a, b, wide if is_half else None), alpha)
    if node[2] is not None and beta != 0:
        result = node.call("add", result, scaled(node[2], beta))
    return node.cast(result, node.dtype())


@converts("Einsum")
def _einsum(node: Node) -> Any:
    equation = node.attribute("equation").replace(" ", "")
    sizes: dict[str, Any] = {}
    for term, tensor in zip(equation.partition("->")[0].split(","), node.inputs, strict=False):
        before, _, after = term.partition("...")
        shape = node.shape(tensor)
        for label, size in (
            *zip(before, shape, strict=False),
            *zip(after[::-1], shape[::-1], strict=False),
        ):
            (sizes[label],) = node.sizes.broadcast([[sizes.get(label, 1)], [size]])
    return node.call("einsum", node.inputs, equation)

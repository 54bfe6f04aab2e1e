"""Operators on linearly quantized tensors. Products are in integers, and the rest in floats."""

from dataclasses import replace
from typing import Any

from .....ir.error import InvalidValueError
from ...node import Node
from ..layout import reshaped
from .attention import self_attention
from .common import contributed, forwarded, plus, shaped, standard
from .fused import embedded

__all__: list[str] = []

_UNARY = "X X_scale X_zero_point? Y_scale Y_zero_point?"
_BINARY = "A A_scale A_zero_point? B B_scale B_zero_point? C_scale C_zero_point?"


@contributed("QuantizeLinear", "x y_scale y_zero_point?", widens=False)
@contributed("DequantizeLinear", "x x_scale x_zero_point?", widens=False)
def _linear(node: Node) -> Any:
    return forwarded(node, node.op_type, *node.inputs)


def _per_tensor(node: Node, *places: Any) -> list[Any]:
    return [None if node[place] is None else reshaped(node, node[place], []) for place in places]


def _real(node: Node, place: int) -> Any:
    """Dequantize an input, which its scale and its zero point follow."""
    parameters = _per_tensor(node, place + 1, place + 2)
    return standard(node, "DequantizeLinear", node[place], *parameters)


def _quantized(node: Node, x: Any, place: int) -> Any:
    """Quantize by the scale at an input, and the zero point after it if there is one."""
    scale, zero = _per_tensor(node, place, place + 1)
    return standard(node, "QuantizeLinear", x, scale, node.number(0) if zero is None else zero)


@contributed("QLinearAdd", _BINARY)
@contributed("QLinearMul", _BINARY)
def _binary(node: Node) -> Any:
    operator = node.op_type.removeprefix("QLinear")
    return _quantized(node, standard(node, operator, _real(node, 0), _real(node, 3)), 6)


@contributed("QLinearSigmoid", _UNARY)
@contributed("QLinearLeakyRelu", _UNARY)
def _unary(node: Node) -> Any:
    operator = node.op_type.removeprefix("QLinear")
    return _quantized(node, forwarded(node, operator, _real(node, 0)), 3)


@contributed("QLinearAveragePool", _UNARY)
@contributed("QLinearGlobalAveragePool", _UNARY)
def _pool(node: Node) -> Any:
    x, rank, is_last = _real(node, 0), len(node.shape()), node.attribute("channels_last", 0)
    x = node.call("permute_dims", x, [0, rank - 1, *range(1, rank - 1)]) if is_last else x
    x = forwarded(node, node.op_type.removeprefix("QLinear"), x)
    return _quantized(
        node, node.call("permute_dims", x, [0, *range(2, rank), 1]) if is_last else x, 3
    )


@contributed("QLinearSoftmax", _UNARY)
def _softmax(node: Node) -> Any:
    x, shape, axis = _real(node, 0), node.shape(), node.axis(node.attribute("axis", -1))
    if node.attribute("opset") < 13:  # It then spans all axes from this one on.
        x = reshaped(node, x, [*shape[:axis], node.sizes.product(shape[axis:])])
    return _quantized(node, reshaped(node, node.call("nn.softmax", x, axis), shape), 3)


@contributed("QLinearConcat", "Y_scale Y_zero_point X X_scale X_zero_point ...")
def _concat(node: Node) -> Any:
    if len(node.inputs) % 3 != 2:
        raise InvalidValueError("each tensor needs a scale and a zero point")
    parts = [_quantized(node, _real(node, place), 0) for place in range(2, len(node.inputs), 3)]
    return forwarded(node, "Concat", *parts)


@contributed(
    "QLinearWhere", "condition X x_scale x_zero_point Y y_scale y_zero_point z_scale z_zero_point"
)
def _where(node: Node) -> Any:
    return _quantized(node, node.call("where", node[0], _real(node, 1), _real(node, 4)), 7)


def _scaled(node: Node, total: Any, first: Any, second: Any) -> Any:
    """Give integer sums as floats, by the scale of one operand and those of the other's columns."""
    factor = node.call("multiply", *_per_tensor(node, first), second)
    return node.call("multiply", node.cast(total, node.dtype(factor)), factor)


def _product(node: Node, a: list[Any], b: list[Any], bias: Any) -> Any:
    """Multiply two matrices, each given with its scale and its zero point, and add a bias."""
    total = standard(node, "MatMulInteger", a[0], b[0], *_per_tensor(node, a[2]), b[2])
    return plus(node, _scaled(node, total, a[1], b[1]), bias)


@contributed("DynamicQuantizeMatMul", "A B b_scale b_zero_point? bias?")
def _dynamic_product(node: Node) -> Any:
    a = standard(node, "DynamicQuantizeLinear", node[0])
    return _product(node, a, [node[1], node[2], node[3]], node[4])


@contributed("MatMulIntegerToFloat", "A B a_scale b_scale a_zero_point? b_zero_point? bias?")
def _product_to_float(node: Node) -> Any:
    return _product(node, [node[0], node[2], node[4]], [node[1], node[3], node[5]], node[6])


@contributed("QGemm", "A a_scale a_zero_point B b_scale b_zero_point C? y_scale? y_zero_point?")
def _general_product(node: Node) -> Any:
    def operand(place: int, letter: str) -> Any:
        shaped(node, place, letter, None, None)
        is_transposed = node.attribute(f"trans{letter}", 0)
        return node.call("permute_dims", node[place], [1, 0]) if is_transposed else node[place]

    if (node[7] is None) != (node[8] is None):
        raise InvalidValueError("`y_scale` and `y_zero_point` go together")
    zeros = *_per_tensor(node, 2), node[5]
    total = standard(node, "MatMulInteger", operand(0, "A"), operand(3, "B"), *zeros)
    scale = node.call("multiply", node[1], node.number(node.attribute("alpha", 1.0), 1))
    result = _scaled(node, plus(node, total, node[6]), scale, node[4])
    return result if node[7] is None else _quantized(node, result, 7)


@contributed(
    "QAttention",
    "input weight bias input_scale weight_scale mask_index? input_zero_point? weight_zero_point? "
    "past?",
)
def _attention(node: Node) -> Any:
    projected = _product(node, [node[0], node[3], node[6]], [node[1], node[4], node[7]], node[2])
    return self_attention(node, projected, node[5], node[8], None)


@contributed(
    "QEmbedLayerNormalization",
    "input_ids segment_ids? word_embedding position_embedding segment_embedding? gamma beta mask? "
    "word_scale position_scale segment_scale? gamma_scale beta_scale word_zero_point "
    "position_zero_point segment_zero_point? gamma_zero_point beta_zero_point",
)
def _embedding_norm(node: Node) -> Any:
    def real(place: int, indices: Any = None) -> Any:
        x = node[place] if indices is None else node.call("take", node[place], indices, 0)
        return _real(replace(node, inputs=[x, node[place + 6], node[place + 11]]), 0)

    return embedded(node, real, None, real(5), real(6))[:2]

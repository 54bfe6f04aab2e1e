"""Fused normalizations, activations, products and convolutions."""

from typing import Any

from .....ir.error import InvalidValueError
from ...node import Node
from ..indexing import axis_indices, sliced
from ..layout import reshaped
from .common import contributed, forwarded, plus, shaped, standard

__all__ = ["embedded"]

_EPSILON = 1e-12
_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "HardSwish"), ()),
    "LeakyRelu": ("alpha",),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}
"""Those that may follow a product or a convolution, with their attributes."""


@contributed("SimplifiedLayerNormalization", "X scale", domain="")
def _rms_norm(node: Node) -> Any:
    return forwarded(node, "RMSNormalization", *node.inputs)


@contributed("SkipLayerNormalization", "input skip gamma beta? bias?")
@contributed("SkipSimplifiedLayerNormalization", "input skip gamma bias?")
def _skip_norm(node: Node) -> Any:
    if node.wants(1) or node.wants(2):
        raise InvalidValueError("its outputs `mean` and `inv_std_var` are not supported")
    is_centred = node.op_type == "SkipLayerNormalization"
    # With the bias first, both additions join the product that gives the input.
    total = node.call("add", plus(node, node[0], node[3 + is_centred]), node[1])
    norm = "LayerNormalization" if is_centred else "RMSNormalization"
    vectors, epsilon = node.inputs[2 : 3 + is_centred], node.attribute("epsilon", _EPSILON)
    return [standard(node, norm, total, *vectors, epsilon=epsilon), None, None, total]


def embedded(node: Node, rows: Any, positions: Any, gamma: Any, beta: Any) -> list[Any]:
    """Sum and normalize embeddings. `rows(place, indices)` looks up the table at an input."""
    batch, length = shaped(node, 0, "input_ids", None, None)
    if (node[1] is None) != (node[4] is None):
        raise InvalidValueError("`segment_ids` and `segment_embedding` go together")
    positions = axis_indices(node, length, 0, 1) if positions is None else positions
    total = node.call("add", rows(2, node[0]), rows(3, positions))
    total = total if node[1] is None else node.call("add", total, rows(4, node[1]))
    epsilon = node.attribute("epsilon", _EPSILON)
    if node[7] is None:
        lengths = node.call("zeros", [batch], "int32")
    else:
        is_token = node.call("equal", node[7], node.number(1, 7))
        lengths = node.call("sum", node.cast(is_token, "int32"), [1], False)
    result = standard(node, "LayerNormalization", total, gamma, beta, epsilon=epsilon)
    return [result, lengths, total]


@contributed(
    "EmbedLayerNormalization",
    "input_ids segment_ids? word_embedding position_embedding segment_embedding? gamma beta "
    "mask? position_ids?",
)
def _embedding_norm(node: Node) -> Any:
    node.require("mask_index_type", 1, 0)

    def rows(place: int, indices: Any) -> Any:
        return node.call("take", node[place], indices, 0)

    return embedded(node, rows, node[8], node[5], node[6])


@contributed("Gelu", "X")
@contributed("BiasGelu", "A B")
@contributed("FastGelu", "X bias?")
def _gelu(node: Node) -> Any:
    operator = "nn.gelu_tanh" if node.op_type == "FastGelu" else "nn.gelu"
    return node.call(operator, plus(node, node[0], node[1]))


@contributed("QuickGelu", "X")
def _quick_gelu(node: Node) -> Any:
    alpha = node.attribute("alpha", 1.702)
    scaled = node[0] if alpha == 1 else node.call("multiply", node[0], node.number(alpha))
    return node.call("multiply", node[0], node.call("sigmoid", scaled))


@contributed("BiasSplitGelu", "X bias")
def _gated_gelu(node: Node) -> Any:
    x, last = node.call("add", node[0], node[1]), node.axis(-1)
    half = node.sizes.exact_quotient(node.shape()[-1:], [2])
    gate = node.call("nn.gelu", sliced(node, x, last, half, 2 * half))
    return node.call("multiply", sliced(node, x, last, 0, half), gate)


@contributed("BiasAdd", "X bias skip")
def _bias_add(node: Node) -> Any:
    return standard(node, "Sum", *node.inputs)


@contributed("BiasSoftmax", "data bias")
def _bias_softmax(node: Node) -> Any:
    """The softmax spans all axes from `axis` on. Rows of the bias repeat in runs, or in turn."""
    shape, axis, sizes = node.shape(), node.axis(node.attribute("axis", 1)), node.sizes
    width = sizes.product(shape[axis:])
    rows = sizes.exact_quotient(node.shape(1), shape[axis:])
    repeats = sizes.exact_quotient(shape[:axis], [rows])
    order = 1 if node.attribute("is_inner_broadcast") else -1
    data = reshaped(node, node[0], [*[rows, repeats][::order], width])
    bias = reshaped(node, node[1], [*[rows, 1][::order], width])
    return reshaped(node, node.call("nn.softmax", node.call("add", data, bias), 2), shape)


@contributed("FusedConv", "X W B? Z?")
def _fused_convolution(node: Node) -> Any:
    result = plus(node, forwarded(node, "Conv", *node.inputs[:3]), node[3])
    name = node.require("activation", "", "Clip", *_ACTIVATIONS)
    values = node.attribute("activation_params", [])
    names = ("min", "max") if name == "Clip" else _ACTIVATIONS.get(name, ())
    if len(values) != len(names):
        raise InvalidValueError(f"`{name}` takes {len(names)} `activation_params`, not {values}")
    if name == "Clip":
        return standard(node, name, result, *map(node.number, values))
    return standard(node, name, result, **dict(zip(names, values, strict=True))) if name else result


@contributed("FusedGemm", "A B C?")
def _fused_general_product(node: Node) -> Any:
    result = forwarded(node, "Gemm", *node.inputs)
    if not (name := node.require("activation", "", *_ACTIVATIONS)):
        return result
    settings = {each: node.attribute(f"activation_{each}") for each in _ACTIVATIONS[name]}
    return standard(node, name, result, **settings)


@contributed("FusedMatMul", "A B")
def _fused_product(node: Node) -> Any:
    def operand(place: int, letter: str) -> Any:
        axes = list(range(len(node.shape(place))))
        if node.attribute(f"transBatch{letter}", 0):  # The rows come before the batch.
            if len(axes) < 3 or len(node.shape(0)) != len(node.shape(1)):
                raise InvalidValueError(f"`transBatch{letter}` needs equal ranks of at least 3")
            axes = [*axes[1:-1], 0, axes[-1]]
        if node.attribute(f"trans{letter}", 0):
            axes[-2:] = axes[-2:][::-1]
        return node[place] if axes == sorted(axes) else node.call("permute_dims", node[place], axes)

    result = standard(node, "MatMul", operand(0, "A"), operand(1, "B"))
    alpha = node.attribute("alpha", 1.0)
    return result if alpha == 1 else node.call("multiply", result, node.number(alpha))

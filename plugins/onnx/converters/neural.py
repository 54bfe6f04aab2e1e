"""Converters for activations, normalizations and losses."""

from typing import Any

from ....ir.dtype import FLOAT32
from ..node import Node, converts
from ..reading import element_type
from .indexing import axis_indices
from .layout import reshaped

__all__: list[str] = []

_NO_CLASS = -(1 << 62)
"""An `ignore_index` that no target has."""
_ACTIVATIONS = {
    "Elu": {"alpha": 1.0},
    "LeakyRelu": {"alpha": 0.01},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
}


def _float(node: Node, name: str, default: float) -> float:
    """Give a float attribute. Its default is a float32 too, which float64 tensors show."""
    return float(node.attribute(name, FLOAT32.round(default)))


@converts(*_ACTIVATIONS, since=6)
def _activation(node: Node) -> Any:
    attributes = (_float(node, *pair) for pair in _ACTIVATIONS[node.op_type].items())
    return node.call(f"nn.{node.op_type.lower()}", node[0], *attributes)


@converts("PRelu", since=7)
def _parametric_relu(node: Node) -> Any:
    is_negative = node.call("less", node[0], node.number(0))
    return node.call("where", is_negative, node.call("multiply", node[0], node[1]), node[0])


@converts("Selu", since=6)
def _scaled_elu(node: Node) -> Any:
    elu = node.call("nn.elu", node[0], _float(node, "alpha", 1.6732632))
    gamma = _float(node, "gamma", 1.050701)
    return node.call("multiply", elu, node.number(gamma))


@converts("Celu")
def _continuous_elu(node: Node) -> Any:
    # ONNX's own function goes through `Elu`, and so takes the wrong side if `alpha` is negative.
    x, alpha = node[0], node.number(_float(node, "alpha", 1.0))
    below = node.call("multiply", node.call("expm1", node.call("divide", x, alpha)), alpha)
    return node.call("where", node.call("greater", x, node.number(0)), x, below)


@converts("Shrink")
def _shrink(node: Node) -> Any:
    # ONNX's own function rounds the attributes to the input's dtype, even to integers.
    x = node[0] if node.dtype().is_float else node.cast(0, "float64")
    limit, bias = node.attribute("lambd", 0.5), node.number(node.attribute("bias", 0.0), x)
    is_high = node.call("greater", x, node.number(limit, x))
    is_low = node.call("less", x, node.number(-limit, x))
    rest = node.call("where", is_high, node.call("subtract", x, bias), node.number(0, x))
    return node.cast(node.call("where", is_low, node.call("add", x, bias), rest), node.dtype())


@converts("Softplus")
def _soft_plus(node: Node) -> Any:
    return node.call("nn.softplus", node[0], threshold=40.0 if node.dtype().bits == 64 else 20.0)


@converts("Softsign")
def _soft_sign(node: Node) -> Any:
    return node.call("divide", node[0], node.call("add", node.call("abs", node[0]), node.number(1)))


@converts("Gelu")
def _gelu(node: Node) -> Any:
    is_exact = node.require("approximate", "none", "tanh") == "none"
    return node.call("nn.gelu" if is_exact else "nn.gelu_tanh", node[0])


@converts("Softmax", "LogSoftmax", "Hardmax")
def _softmax(node: Node) -> Any:
    def over(x: Any, axis: int) -> Any:
        if node.op_type != "Hardmax":
            return node.call(
                "nn.softmax" if node.op_type == "Softmax" else "nn.log_softmax", x, axis
            )
        if not node.sizes.assume(node.shape(x)[axis] >= 1):
            return x
        indices = axis_indices(node, node.shape(x)[axis], axis, len(node.shape(x)))
        return node.cast(
            node.call("equal", node.call("argmax", x, axis, True), indices), node.dtype()
        )

    shape, axis = node.shape(), node.axis(node.attribute("axis", -1 if node.opset >= 13 else 1))
    if node.opset >= 13 or axis == len(shape) - 1:
        return over(node[0], axis)
    # Before opset 13, it spans all axes from this one on.
    rows = reshaped(node, node[0], [*shape[:axis], node.sizes.product(shape[axis:])])
    return reshaped(node, over(rows, axis), shape)


@converts("BatchNormalization", since=7)
def _batch_norm(node: Node) -> Any:
    epsilon, momentum = _float(node, "epsilon", 1e-5), _float(node, "momentum", 0.9)
    is_training, (x, *vectors) = bool(node.attribute("training_mode", 0)), node.inputs
    shape, is_spatial = node.shape(), node.attribute("spatial", 1)
    if is_flattened := len(shape) < 2 or not is_spatial:  # Each activation is a channel.
        count = node.sizes.product(shape[1:])
        x = reshaped(node, x, [shape[0], count])
        vectors = [reshaped(node, each, [count]) for each in vectors]
    training = {"momentum": 1 - momentum} if is_training else {}
    result, *moving = node.call(
        "nn.batch_norm", x, *vectors, 1, epsilon, training=is_training, **training
    )
    return [reshaped(node, result, shape) if is_flattened else result, *moving[: 2 * is_training]]


@converts("InstanceNormalization", since=6)
def _instance_norm(node: Node) -> Any:
    axes = list(range(2, len(node.shape())))
    return node.call("nn.instance_norm", *node.inputs, 1, axes, _float(node, "epsilon", 1e-5))


def _stashed(node: Node) -> Any:
    """Give the first input in float64 if `stash_type` says so. Norms use at least float32."""
    is_wider = element_type(node.attribute("stash_type", 1)) == "float64"
    return node.cast(0, "float64") if is_wider else node[0]


@converts("GroupNormalization")
def _group_norm(node: Node) -> Any:
    groups, axes = node.attribute("num_groups"), list(range(2, len(node.shape())))
    vectors, epsilon = node.inputs[1:], _float(node, "epsilon", 1e-5)
    if node.opset < 21:  # The scale and the bias are by group.
        members = node.sizes.exact_quotient(node.shape()[1:2], [groups])
        vectors = [node.call("repeat", each, members, 0) for each in vectors]
    result = node.call("nn.group_norm", _stashed(node), *vectors, groups, 1, axes, epsilon)
    return node.cast(result, node.dtype())


@converts("LayerNormalization", "RMSNormalization")
def _row_norm(node: Node) -> Any:
    shape, first = node.shape(), node.axis(node.attribute("axis", -1))
    axes, epsilon = list(range(first, len(shape))), _float(node, "epsilon", 1e-5)
    x, is_centred, row = _stashed(node), node.op_type == "LayerNormalization", shape[first:]
    given = [each for each in node.inputs[1:] if each is not None]
    fits = all(
        len(sizes) == len(row) and all(map(node.sizes.proves_equal, sizes, row))
        for sizes in map(node.shape, given)
    )
    dtype = node.dtype(1)
    vectors = given if fits else [node.call("ones", row, dtype)]
    if is_centred:
        beta, has_beta = vectors[-1], len(vectors) > 1
        result = node.call("nn.layer_norm", x, vectors[0], beta, axes, epsilon, center=has_beta)
    else:
        result = node.call("nn.rms_norm", x, vectors[0], axes, epsilon)
    result = node.cast(result, dtype)
    for operator, operand in zip(("multiply", "add"), [] if fits else given, strict=False):
        result = node.call(operator, result, operand)
    if not (node.wants(1) or node.wants(2)):
        return result
    wide = node.cast(x, "float32") if node.dtype(x).bits < 32 else x
    spread = node.call("add", node.call("variance", wide, axes, True), node.number(epsilon, wide))
    statistics = node.call("mean", wide, axes, True), node.call("rsqrt", spread)
    stash = element_type(node.attribute("stash_type", 1))
    return [result, *(node.cast(each, stash) for each in statistics)]


@converts("LpNormalization")
def _lp_norm(node: Node) -> Any:
    axis, is_square = node.axis(node.attribute("axis", -1)), node.require("p", 2, 1) == 2
    x, zero = node[0], node.number(0)
    total = node.call("sum", node.call("square" if is_square else "abs", x), [axis], True)
    norm = node.call("sqrt", total) if is_square else total
    return node.call("where", node.call("equal", norm, zero), zero, node.call("divide", x, norm))


@converts("MeanVarianceNormalization")
def _standardize(node: Node) -> Any:
    # ONNX's own function subtracts the squared mean from the mean square, which cancels.
    x, axes = node[0], node.attribute("axes", [0, 2, 3]) or None
    epsilon = node.number(_float(node, "epsilon", 1e-9))
    centred = node.call("subtract", x, node.call("mean", x, axes, True))
    spread = node.call("add", node.call("std", x, axes, True), epsilon)
    return node.call("divide", centred, spread)


@converts("LRN")
def _local_response_norm(node: Node) -> Any:
    defaults = {"alpha": 1e-4, "beta": 0.75, "bias": 1.0}
    settings = {name: _float(node, name, default) for name, default in defaults.items()}
    return node.call("nn.lrn", node[0], node.attribute("size"), **settings)


@converts("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def _loss(node: Node) -> Any:
    is_raw = node.op_type == "SoftmaxCrossEntropyLoss"
    scores = node.call("nn.log_softmax", node[0], 1) if is_raw else node[0]
    reduction = node.require("reduction", "mean", "sum", "none")
    ignored = node.attribute("ignore_index", _NO_CLASS)
    return [node.call("nn.nll_loss", scores, node[1], node[2], reduction, ignored), scores]

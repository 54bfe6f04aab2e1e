"""Converters for activations, convolutions, pooling and norms."""

import math
from collections.abc import Sequence
from typing import Any

from ...ir.error import InvalidValueError
from .node import Node, converts

__all__: list[str] = []


@converts("LeakyRelu", "Elu", since=6)
def _leaky(node: Node) -> Any:
    alpha = node.attribute("alpha", 1.0 if node.op_type == "Elu" else 0.01)
    return node.call(f"nn.{node.op_type.lower()}", node[0], alpha)


@converts("PRelu", since=7)
def _sloped(node: Node) -> Any:
    is_negative = node.call("less", node[0], node.number(0))
    return node.call("where", is_negative, node.call("multiply", node[0], node[1]), node[0])


@converts("Selu", since=6)
def _scaled_elu(node: Node) -> Any:
    elu = node.call("nn.elu", node[0], node.attribute("alpha", 1.67326319217681884765625))
    return node.call(
        "multiply", elu, node.number(node.attribute("gamma", 1.05070102214813232421875))
    )


@converts("HardSigmoid", since=6)
def _hard_sigmoid(node: Node) -> Any:
    return node.call(
        "nn.hardsigmoid", node[0], node.attribute("alpha", 0.2), node.attribute("beta", 0.5)
    )


@converts("Softsign")
def _soft_sign(node: Node) -> Any:
    return node.call("divide", node[0], node.call("add", node.call("abs", node[0]), node.number(1)))


@converts("Gelu")
def _gelu(node: Node) -> Any:
    is_exact = node.require("approximate", "none", "tanh") == "none"
    return node.call("nn.gelu" if is_exact else "nn.gelu_tanh", node[0])


@converts("Softmax", "LogSoftmax")
def _softmax(node: Node) -> Any:
    operator = "nn.softmax" if node.op_type == "Softmax" else "nn.log_softmax"
    if node.opset >= 13:
        return node.call(operator, node[0], node.attribute("axis", -1))
    shape, axis = node.shape(), node.attribute("axis", 1)  # It spans all axes from this one on.
    rows = node.call("reshape", node[0], [*shape[:axis], math.prod(shape[axis:])])
    return node.call("reshape", node.call(operator, rows), shape)


@converts("Dropout", since=7)
def _dropout(node: Node) -> Any:
    for name in ("ratio", "seed"):  # These concern training.
        node.attribute(name, None)
    if node.values(2, False) and node.values(1, 0.5):
        raise InvalidValueError("training is not supported")
    return [node[0], node.call("ones_like", node[0], "bool" if node.opset >= 10 else None)]


def _window(node: Node, kernel: Sequence[int]) -> dict[str, Any]:
    """Give the strides, dilation and padding that convolutions and pools share."""
    rank = len(kernel)
    if not 1 <= rank <= 3:
        raise InvalidValueError(f"it works on 1 to 3 spatial dimensions, not {rank}")
    strides, dilations = (node.attribute(name, [1] * rank) for name in ("strides", "dilations"))
    padding = node.attribute("pads", [0] * 2 * rank)
    mode = node.require("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if mode.startswith("SAME"):
        axes = zip(node.shape()[2:], kernel, strides, dilations, strict=True)
        totals = [max((n - 1) // s * s + (k - 1) * d + 1 - n, 0) for n, k, s, d in axes]
        halves = [total // 2 for total in totals], [total - total // 2 for total in totals]
        padding = halves[mode == "SAME_LOWER"] + halves[mode == "SAME_UPPER"]
    return {"strides": strides, "dilation": dilations, "padding": padding}


def _per_channel(node: Node, vector: Any) -> Any:
    return node.call("reshape", vector, [-1, *[1] * (len(node.shape()) - 2)])


@converts("Conv", "ConvTranspose")
def _convolution(node: Node) -> Any:
    kernel = node.shape(1)[2:]
    node.require("kernel_shape", kernel)
    options, name = _window(node, kernel), f"nn.conv{len(kernel)}d"
    if node.op_type == "ConvTranspose":
        node.require("auto_pad", "NOTSET", "VALID")
        options["output_padding"], name = node.attribute("output_padding", 0), f"{name}_transpose"
    result = node.call(name, node[0], node[1], groups=node.attribute("group", 1), **options)
    return result if node[2] is None else node.call("add", result, _per_channel(node, node[2]))


@converts("MaxPool", "AveragePool")
def _pool(node: Node) -> Any:
    kernel, kind = node.attribute("kernel_shape"), "max" if node.op_type == "MaxPool" else "avg"
    node.attribute("storage_order", 0)  # It concerns the indices, which are refused.
    flags = {name: bool(node.attribute(name, 0)) for name in ("ceil_mode", "count_include_pad")}
    if node.attribute("auto_pad", "NOTSET") != "NOTSET":
        flags["ceil_mode"] = False  # The output's size is then fixed by the mode.
    return node.call(
        f"nn.{kind}_pool{len(kernel)}d", node[0], kernel, **_window(node, kernel), **flags
    )


@converts("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: Node) -> Any:
    operator = "max" if node.op_type == "GlobalMaxPool" else "mean"
    return node.call(operator, node[0], list(range(2, len(node.shape()))), True)


@converts("BatchNormalization", since=7)
def _batch_norm(node: Node) -> Any:
    node.require("training_mode", 0)
    node.require("spatial", 1)
    node.attribute("momentum", None)  # It concerns training.
    x, scale, bias, mean, variance = node.inputs
    spread = node.call(
        "sqrt", node.call("add", variance, node.number(node.attribute("epsilon", 1e-5), 4))
    )
    centred = node.call("subtract", x, _per_channel(node, mean))
    scaled = node.call("multiply", centred, _per_channel(node, node.call("divide", scale, spread)))
    return node.call("add", scaled, _per_channel(node, bias))


@converts("InstanceNormalization", since=6)
def _instance_norm(node: Node) -> Any:
    axes = list(range(2, len(node.shape())))
    return node.call("nn.instance_norm", *node.inputs, 1, axes, node.attribute("epsilon", 1e-5))


@converts("GroupNormalization", since=21)
def _group_norm(node: Node) -> Any:
    node.require("stash_type", 1)
    groups, axes = node.attribute("num_groups"), list(range(2, len(node.shape())))
    return node.call(
        "nn.group_norm", *node.inputs, groups, 1, axes, node.attribute("epsilon", 1e-5)
    )


@converts("LayerNormalization", "RMSNormalization")
def _row_norm(node: Node) -> Any:
    node.require("stash_type", 1)
    dtype, rank = node.dtype(), len(node.shape())
    axes = list(range(node.attribute("axis", -1) % rank, rank))
    x = node.call("astype", node[0], "float32") if dtype.bits < 32 else node[0]
    mean = node.call("mean", x, axes, True)
    centred = node.call("subtract", x, mean) if node.op_type == "LayerNormalization" else x
    variance = node.call("mean", node.call("square", centred), axes, True)
    inverse = node.call(
        "rsqrt", node.graph.builder.emit(variance + node.attribute("epsilon", 1e-5))
    )
    normal = node.call("multiply", centred, inverse)
    result = node.call(
        "multiply", node.call("astype", normal, dtype) if dtype.bits < 32 else normal, node[1]
    )
    statistics = [node.call("astype", each, "float32") for each in (mean, inverse)]
    return [result if node[2] is None else node.call("add", result, node[2]), *statistics]


@converts("LRN")
def _local_response_norm(node: Node) -> Any:
    defaults = {"alpha": 1e-4, "beta": 0.75, "bias": 1.0}
    settings = {name: node.attribute(name, default) for name, default in defaults.items()}
    return node.call("nn.lrn", node[0], node.attribute("size"), **settings)

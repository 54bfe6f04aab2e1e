"""Whole models: the `onnx` package's light networks with random weights, and MiniLM."""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx.numpy_helper import from_array, to_array

__all__ = ["LIGHT_NAMES", "image_feed", "light_model", "minilm_path", "sentences"]

_LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
LIGHT_NAMES = sorted(path.stem.removeprefix("light_") for path in _LIGHT.glob("*.onnx"))


def _weight(random, shape, operator, place):
    """Keep activations near 1, so that the final softmax neither saturates nor flattens."""
    if len(shape) > 1 and max(shape[1:]) > 1:
        spread = math.sqrt(1 / math.prod(shape[1:]))
        return random.standard_normal(shape, np.float32) * np.float32(spread)
    is_factor = operator == "Mul" or (operator == "BatchNormalization" and place in (1, 4))
    low, high = (0.6, 1.1) if is_factor else (-0.1, 0.1)
    if operator == "BatchNormalization" and place == 1:  # Residual sums would grow otherwise.
        low, high = 0.4, 0.9
    return random.uniform(low, high, shape).astype(np.float32)


def light_model(name):
    """Give a network with initializers in the place of its `ConstantOfShape` nodes."""
    model, random = onnx.load(_LIGHT / f"light_{name}.onnx"), np.random.default_rng(0)
    graph = model.graph
    given = {each.name: each for each in graph.initializer}
    users = {name: (node, at) for node in graph.node for at, name in enumerate(node.input)}
    nodes, weights = [], []
    for node in graph.node:
        if node.op_type != "ConstantOfShape":
            nodes.append(node)
            continue
        user, place = users[node.output[0]]
        shape = to_array(given[node.input[0]]).tolist()
        while user.op_type in ("Unsqueeze", "Reshape"):
            user, place = users[user.output[0]]
        shape_as_used = shape[-2:] if user.op_type == "Gemm" else shape
        values = _weight(random, shape_as_used, user.op_type, place).reshape(shape)
        weights.append(from_array(values, node.output[0]))
    used = {name for node in nodes for name in node.input}
    weights += (each for name, each in given.items() if name in used)
    inputs = [each for each in graph.input if each.name not in given]
    filled = onnx.helper.make_graph(nodes, name, inputs, graph.output, weights)
    return onnx.helper.make_model(filled, opset_imports=model.opset_import, ir_version=7)


def image_feed(model):
    (image,) = model.graph.input
    shape = [size.dim_value for size in image.type.tensor_type.shape.dim]
    return {image.name: np.random.default_rng(1).standard_normal(shape, np.float32)}


def minilm_path():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def sentences(batch, length, padded=False):
    """Give random tokens for MiniLM. If `padded`, each sentence ends at a random place."""
    random = np.random.default_rng(2)
    ends = random.integers(1, length + 1, (batch, 1)) if padded else np.full((batch, 1), length)
    mask = (np.arange(length) < ends).astype(np.int64)
    tokens = random.integers(1000, 30000, (batch, length)) * mask
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}

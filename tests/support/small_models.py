"""ONNX models that compile at once."""

import numpy as np
import onnx.parser
from onnx.numpy_helper import from_array

__all__ = ["WEIGHT", "layer", "model_of", "unsqueezer"]

WEIGHT = np.arange(12, dtype="float32").reshape(4, 3) - 5


def model_of(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {text}')
    model.graph.initializer.extend(from_array(array, name) for name, array in weights.items())
    return model


def layer(weight=WEIGHT):
    """`w` is an input as well as an initializer."""
    return model_of(
        """layer (float[batch, 4] x, float[4, 3] w) => (float[batch, 3] y, float[batch, 3] z) {
            y = MatMul(x, w)
            z = Relu(y)
        }""",
        w=weight,
    )


def unsqueezer():
    return model_of(
        "unsqueezer (float[6] x, int64[2] to) => (float[?, ?, ?] y) { y = Unsqueeze(x, to) }"
    )

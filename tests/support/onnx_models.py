"""Small ONNX models for tests, and what ONNX's own evaluator makes of them."""

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from support.onnx_cases import answers, is_close

__all__ = ["agrees", "floats", "parsed", "reference", "single"]


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def parsed(text, opset=18, **weights):
    """Give a model from a graph, and any functions after it, in ONNX's own syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "my": 1]>{text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, k) for k, a in weights.items())
    return model


def single(op_type, opset, *inputs, outputs=1, **attributes):
    """Give a model of one node, and its feed. A list is a constant, and None is left out."""
    named = {f"x{place}": each for place, each in enumerate(inputs) if each is not None}
    feed = {name: each for name, each in named.items() if not isinstance(each, list)}
    names = [f"x{place}" * (each is not None) for place, each in enumerate(inputs)]
    results = [f"y{place}" for place in range(outputs)]

    def constant(name):
        array = np.array(named[name])
        narrow = array.astype("float32") if array.dtype == "float64" else array
        return onnx.numpy_helper.from_array(narrow, name)

    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, **attributes)],
        "single",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in feed.items()
        ],
        list(map(helper.make_empty_tensor_value_info, results)),
        [constant(name) for name in named if name not in feed],
    )
    imports = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feed


def reference(model, feed):
    return [np.asarray(each) for each in ReferenceEvaluator(model).run(None, feed)]


def agrees(model, feed, expected=None, actual=None):
    """Check a model's answers: by default the interpreter's, against ONNX's evaluator."""
    actual = answers(model, feed) if actual is None else actual
    expected = reference(model, feed) if expected is None else expected
    for got, wanted in zip(actual, expected, strict=True):
        assert is_close(got, np.asarray(wanted), 1e-4, 1e-5), (got, wanted)

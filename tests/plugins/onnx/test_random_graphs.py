"""The judge of random graphs must be able to fail. Here too are the faults that it has found."""

import numpy as np
import pytest

import tirjit.onnx
from tirjit.ir.arith.knowledge import Knowledge

random_onnx = pytest.importorskip("support.random_onnx")  # It needs ONNX Runtime.
check, drawn = random_onnx.check, random_onnx.drawn


def header(opset):
    return f'<ir_version: 10, opset_import: ["": {opset}]> g '


def test_a_neighbour_in_place_of_an_element_is_rejected():
    shares = []
    for seed in range(60):
        value = random_onnx.graph_of(seed).results[-1].value
        neighbours = np.roll(value.array, 1)
        if (differs := neighbours != value.array).any():
            shares.append(value.misses(neighbours)[differs].mean())
    assert len(shares) > 30 and np.mean(shares) > 0.9


def test_one_slightly_wrong_element_is_reported(monkeypatch):
    run = tirjit.onnx.InferenceSession.run

    def spoilt(*arguments):
        (y,) = run(*arguments)
        y[2, 5] += 0.002
        return [y]

    text = header(18) + "(float[3, 40] x) => (float[3, 9] y) { p = MatMul(x, w) y = Relu(p) }"
    arrays = {"x": drawn("float32", (3, 40), 0)}, {"w": drawn("float32", (40, 9), 1, -1, 1)}
    check(text, *arrays)
    monkeypatch.setattr(tirjit.onnx.InferenceSession, "run", spoilt)
    with pytest.raises(AssertionError, match=r"1 of y's .* are wrong: \(2, 5\)"):
        check(text, *arrays)


def test_indices_of_maxima_after_a_convolution_with_its_channels_last():
    text = """(float[1, 3, 9] x) => (float[1, 8, 5] y, int64[1, 8, 5] places) {
        c = Conv(x, w)
        y, places = MaxPool<kernel_shape = [3]>(c)
    }"""
    x, w = drawn("float32", (1, 3, 9), 0), drawn("float32", (8, 3, 3), 1)
    check(header(21) + text, {"x": x}, {"w": w})


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_a_pad_that_copies_keeps_bool(mode):
    text = f'(bool[n] x) => (bool[?] y) {{ y = Pad<mode = "{mode}">(x, pads) }}'
    check(header(19) + text, {"x": drawn("bool", (5,), 0)}, {"pads": np.array([2, 1])})


@pytest.mark.parametrize(
    "node", ["Erf", "Gelu", 'Gelu<approximate = "tanh">', "LRN<size = 5>", "Shrink<bias = 1.0>"]
)
def test_float64_is_judged_in_float64(node):
    text = f"(double[2, 4, 3, 3] x) => (double[2, 4, 3, 3] y) {{ s = Sin(x) y = {node}(s) }}"
    check(header(21) + text, {"x": drawn("float64", (2, 4, 3, 3), 0)}, {})


def test_facts_about_products_of_sizes_do_not_blow_up_a_proof(monkeypatch):
    bounds = Knowledge.bounds

    def limited(self, polynomial):
        assert len(polynomial.terms) < 200
        return bounds(self, polynomial)

    monkeypatch.setattr(Knowledge, "bounds", limited)
    text = """(float[b, ?, n, d] q, float[b, ?, m, ?] k, float[b, h, m, e] v, bool[b, h, n, t] mask)
        => (float[?, ?, ?, ?] y, float[?, ?, ?, ?] keys, float[?, ?, ?, ?] values) {
        y, keys, values = Attention<is_causal = 1>(q, k, v, mask, old_keys, old_values)
    }"""
    shapes = {"q": (2, 1, 6, 7), "k": (2, 1, 3, 7), "v": (2, 1, 3, 5)}
    fed = {name: drawn("float32", shape, 0, -1, 1) for name, shape in shapes.items()}
    past = {"old_keys": drawn("float32", (2, 1, 10, 7), 1)}
    past["old_values"] = drawn("float32", (2, 1, 10, 5), 2)
    check(header(23) + text, fed | {"mask": drawn("bool", (2, 1, 6, 13), 3)}, past)

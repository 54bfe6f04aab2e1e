"""The judge of random graphs must be able to fail. Here too are the faults that it has found."""

import numpy as np
import pytest

import tirjit.onnx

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

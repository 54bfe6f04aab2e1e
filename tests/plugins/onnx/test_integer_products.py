"""Integer products, whose zero points become sums of the operands."""

import numpy as np
import onnx
import pytest

from support.onnx_cases import answers
from support.onnx_models import single


def integers(draw, dtype, *shape):
    return np.asarray(draw.integers(0, 256, shape, "uint8")).view(dtype)


def less(x, zero):
    return x.astype("int32") - (0 if zero is None else zero)


def one_of(draw, *options):
    return options[draw.integers(len(options))]


def with_constants(draw, model, feed):
    """Make constants of some inputs, but not of the first."""
    for each in model.graph.input[:0:-1]:
        if draw.random() < 0.7:
            array = feed.pop(each.name)
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, each.name))
            model.graph.input.remove(each)
    return model, feed


def matrix_product(draw, most):
    (rows, depth, columns), dtypes = draw.integers(1, most, 3), draw.choice(["int8", "uint8"], 2)
    a = integers(draw, dtypes[0], *one_of(draw, [], [2]), rows, depth)
    b = integers(draw, dtypes[1], *one_of(draw, [], [], [2]), depth, columns)
    y = one_of(draw, None, integers(draw, a.dtype), integers(draw, a.dtype, *a.shape[:-1], 1))
    z = one_of(draw, None, integers(draw, b.dtype), integers(draw, b.dtype, columns))
    model, feed = with_constants(draw, *single("MatMulInteger", 10, a, b, y, z))
    return model, feed, less(a, y) @ less(b, z)


def convolution(draw, most):
    (inputs, outputs), dtypes = draw.integers(1, most, 2), draw.choice(["int8", "uint8"], 2)
    groups, stride, taps = one_of(draw, 1, 1, 2), one_of(draw, 1, 2), draw.integers(1, 4, 2)
    x = integers(draw, dtypes[0], 1, groups * inputs, *draw.integers(3, 4 + most // 4, 2))
    w = integers(draw, dtypes[1], groups * outputs, inputs, *taps)
    y, pads = one_of(draw, None, *[integers(draw, x.dtype)] * 2), draw.integers(0, 2, 4).tolist()
    z = one_of(draw, None, integers(draw, w.dtype), integers(draw, w.dtype, len(w)))
    node = single("ConvInteger", 10, x, w, y, z, group=groups, pads=pads, strides=[stride] * 2)
    padded = np.pad(less(x, y)[0], [(0, 0), pads[::2], pads[1::2]])
    windows = np.lib.stride_tricks.sliding_window_view(padded, taps, (1, 2))[:, ::stride, ::stride]
    pairs = zip(np.split(windows, groups), np.split(less(w.T, z).T, groups), strict=True)
    expected = np.concatenate([np.einsum("cyxij,kcij->kyx", *pair) for pair in pairs])
    return *with_constants(draw, *node), expected[None]


@pytest.mark.parametrize("case", [matrix_product, convolution])
@pytest.mark.parametrize("seed", range(12))
def test_they_are_exact(case, seed):
    model, feed, expected = case(np.random.default_rng(seed), 4)
    np.testing.assert_array_equal(answers(model, feed)[0], expected, strict=True)

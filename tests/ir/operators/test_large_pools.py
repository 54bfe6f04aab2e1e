"""A large window's maximum is taken along rows first, which changes no result."""

import numpy as np
import pytest
from onnx import parser

from tirjit.onnx import InferenceSession


@pytest.mark.parametrize(
    ("window", "stride", "dilation", "pad", "shape"),
    [
        ((5, 5), 1, 1, 2, (2, 3, 9, 21)),
        ((9, 7), 2, 1, 3, (1, 2, 12, 40)),
        ((5, 6), 1, 2, 0, (1, 2, 11, 19)),
        ((3, 3, 3), 1, 1, 1, (1, 2, 4, 5, 10)),
    ],
)
@pytest.mark.parametrize("is_open", [False, True])
def test_large_max_pools(window, stride, dilation, pad, shape, is_open):
    rank, axes = len(window), tuple(range(2, len(shape)))
    sizes = [*shape[:2], *("hwd"[:rank] if is_open else shape[2:])]
    model = parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]>
        pool (float[{",".join(map(str, sizes))}] X) => (Y) {{
            Y = MaxPool<kernel_shape={list(window)}, strides={[stride] * rank},
                dilations={[dilation] * rank}, pads={[pad] * 2 * rank}>(X)
        }}""")
    x = np.random.default_rng(0).normal(size=shape).astype("float32")
    x.flat[7] = np.nan
    padded = np.pad(x, [(0, 0)] * 2 + [(pad, pad)] * rank, constant_values=-np.inf)
    spans = [(taps - 1) * dilation + 1 for taps in window]
    views = np.lib.stride_tricks.sliding_window_view(padded, spans, axes)
    views = views[..., *[slice(None, None, stride)] * rank, *[slice(None, None, dilation)] * rank]
    (result,) = InferenceSession(model.SerializeToString()).run(None, {"X": x})
    np.testing.assert_array_equal(result, views.max(tuple(range(-rank, 0))))

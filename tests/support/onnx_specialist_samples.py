"""Seeded nodes of the recurrent, Fourier, sampling and detection operators, against ONNX Runtime.

From the `tests` folder: `python -m support.onnx_specialist_samples target first last [family ...]`.
"""

import math
import sys

import numpy as np

from support.onnx_cases import is_close
from support.onnx_models import single
from tirjit.onnx import InferenceSession

__all__ = ["FAMILIES", "check"]


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def sizes(self, count, low, high):
        return self.random.integers(low, high + 1, count).tolist()

    def floats(self, *shape):
        return self.random.standard_normal(shape).astype("float32")


def recurrent(draw):
    name, gates, roles = draw.pick(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3), ("LSTM", 4, 3))
    steps, batch, width, hidden = draw.sizes(4, 1, 4)
    options = {"direction": draw.pick("forward", "reverse", "bidirectional"), "hidden_size": hidden}
    count = 1 + (options["direction"] == "bidirectional")
    options |= draw.pick({}, {"clip": 0.7})
    if draw.pick(0, 1):
        takes_both = ("HardSigmoid", "ScaledTanh", "Affine")
        others = ("Relu", "Softsign", "Softplus", "Elu", "LeakyRelu", "ThresholdedRelu")
        names = [draw.pick(*takes_both, *others * (name != "RNN")) for _ in range(roles * count)]
        values = [0.1 * k + 0.3 for k in range(len(names))]
        options |= {"activations": names, "activation_alpha": values, "activation_beta": values}
    if flag := {"GRU": "linear_before_reset", "LSTM": "input_forget"}.get(name):
        options[flag] = draw.pick(0, 1)
    weights = [draw.floats(count, gates * hidden, size).tolist() for size in (width, hidden)]
    optional = [
        draw.floats(count, 2 * gates * hidden).tolist(),
        np.int32(draw.sizes(batch, 0, steps)),
        draw.floats(count, batch, hidden),
        *[draw.floats(count, batch, hidden), draw.floats(count, 3 * hidden).tolist()]
        * (roles == 3),
    ]
    inputs = [
        draw.floats(steps, batch, width),
        *weights,
        *(draw.pick(None, x, x) for x in optional),
    ]
    return single(name, 14, *inputs, outputs=2 + (roles == 3), **options), (0, 1)


def dft(draw):
    shape, axis = draw.sizes(3, 2, 7), draw.pick(0, 1, -2)
    inverse, onesided = draw.sizes(2, 0, 1)
    x = draw.floats(*shape, 1 + inverse if onesided else draw.pick(1, 2))
    model, feed = single("DFT", 20, x, [1], [axis], inverse=inverse, onesided=onesided)
    for each in model.graph.initializer:
        del each.dims[:]
    # ONNX Runtime does not drop the bins that a real inverse has too many.
    lengths = (13, 16) if inverse and onesided else (1, 4, 5, 9)
    if (length := draw.pick(None, *lengths)) is None:
        model.graph.node[0].input[1] = ""
    else:
        model.graph.initializer[0].raw_data = np.int64(length).tobytes()
    return (model, feed), (0, 1, 2)


def stft(draw):
    (length, step), onesided = draw.sizes(2, 2, 9), draw.pick(0, 1)
    x = draw.floats(2, length + draw.pick(0, 7, 20), 1)
    inputs = draw.pick([draw.floats(length).tolist()], [None, np.array(length)])
    return single("STFT", 17, x, np.array(step), *inputs, onesided=onesided), (0, 1)


def grid_sample(draw):
    mode = draw.pick("linear", "nearest", "cubic")
    rank = 2 if mode == "cubic" else draw.pick(2, 3)
    x = draw.floats(2, 2, *draw.sizes(rank, 2, 5))
    grid = draw.floats(2, *draw.sizes(rank, 1, 3), rank) * draw.pick(0.7, 3)
    options = {
        "padding_mode": draw.pick("zeros", "border", "reflection"),
        "align_corners": draw.pick(0, 1),
    }
    return single("GridSample", 20, x, grid, mode=mode, **options), (0, 1, 2, 3)


def roi_align(draw):
    corners = draw.floats(3, 2) * 3 + 2
    regions = np.concatenate([corners, corners + abs(draw.floats(3, 2)) * 5], 1)
    options = {
        "coordinate_transformation_mode": draw.pick("half_pixel", "output_half_pixel"),
        "mode": draw.pick("avg", "max"),
        "output_height": draw.pick(1, 2),
        "output_width": draw.pick(1, 3),
        "sampling_ratio": draw.pick(0, 0, 1, 2),
        "spatial_scale": draw.pick(1.0, 0.5),
    }
    x = draw.floats(2, 3, *draw.sizes(2, 1, 7))
    return single("RoiAlign", 16, x, regions, np.array([1, 0, 1]), **options), (0, 1, 2, 3)


def col2im(draw):
    rank = draw.pick(2, 2, 3)
    block, strides, dilations = (draw.sizes(rank, 1, most) for most in (3, 3, 2))
    image, pads = draw.sizes(rank, 5, 6), draw.sizes(2 * rank, 0, 1)
    if rank == 3:  # There, ONNX Runtime is wrong if an axis's two pads differ.
        pads = pads[:3] * 2
    counts = (
        (image[k] + pads[k] + pads[rank + k] - dilations[k] * (block[k] - 1) - 1) // strides[k] + 1
        for k in range(rank)
    )
    x, image = (
        draw.floats(1, 2 * math.prod(block), math.prod(counts)),
        draw.pick(image, np.array(image)),
    )
    return single("Col2Im", 18, x, image, block, strides=strides, dilations=dilations, pads=pads), (
        0,
        2,
    )


def suppression(draw):
    count, is_centred = draw.pick(1, 9, 40), draw.pick(0, 1)
    boxes, scores = abs(draw.floats(2, count, 4)), np.round(draw.floats(2, 2, count), 1)
    most = draw.pick([0], [3], [2**63 - 1], np.array([5]))
    settings = most, [draw.pick(0.0, 0.2, 0.6)], draw.pick(None, [0.5], [9.0])
    return single("NonMaxSuppression", 11, boxes, scores, *settings, center_point_box=is_centred), (
        0,
        1,
    )


def det(draw):
    size = draw.pick(1, 2, 3, 6)
    x = np.round(draw.floats(*draw.sizes(draw.pick(0, 1, 2), 1, 3), size, size))
    return single("Det", 11, x), range(x.ndim)


FAMILIES = {
    each.__name__: each
    for each in (recurrent, dft, stft, grid_sample, roi_align, col2im, suppression, det)
}


def check(family, seed, target="interpreter"):
    """Compare with ONNX Runtime. With an odd seed, the first input has open sizes."""
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    (model, feed), axes = FAMILIES[family](Draw(seed))
    for axis in axes if seed % 2 else ():
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"size{axis}"
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    session = InferenceSession(model, target=target)
    actual = session.run(None, feed)
    assert len(session._variants._kept) == 1, "it was specialized"
    for got, wanted in zip(actual, expected, strict=True):
        assert is_close(got, wanted, 1e-3, 1e-4), (got, wanted)


if __name__ == "__main__":
    from onnx.printer import to_text

    for family in sys.argv[4:] or FAMILIES:
        for seed in range(int(sys.argv[2]), int(sys.argv[3]) + 1):
            try:
                check(family, seed, sys.argv[1])
            except Exception as error:
                node = to_text(FAMILIES[family](Draw(seed))[0][0].graph.node[0])
                print(family, seed, *node.split(), repr(error)[:300], flush=True)

"""The recurrent, Fourier, sampling and detection operators."""

import numpy as np
import pytest

from support.onnx_cases import answers
from support.onnx_models import agrees, floats, parsed, single
from support.onnx_specialist_samples import FAMILIES, check
from tirjit.error import TirjitError
from tirjit.onnx import InferenceSession

STEPS, WEIGHTS = floats(3, 2, 4), [floats(1, 2, 4), floats(1, 2, 2)]
IMAGE, REGION = floats(1, 1, 3, 3), np.float32([[0, 0, 2, 2]])


@pytest.mark.parametrize("family", FAMILIES)
def test_seeded_nodes_with_open_sizes_agree_with_onnx_runtime(family):
    pytest.importorskip("onnxruntime")
    check(family, 1)


@pytest.mark.parametrize(("name", "gates"), [("GRU", 3), ("LSTM", 4)])
def test_a_batch_may_come_first(name, gates):
    weights, state = [floats(2, gates * 2, 4), floats(2, gates * 2, 2)], floats(2, 3, 2)
    options = {"hidden_size": 2, "direction": "bidirectional", "outputs": 2}
    y, last = answers(
        *single(name, 14, STEPS.swapaxes(0, 1), *weights, None, None, state, **options)
    )
    node = single(name, 14, STEPS, *weights, None, None, state.swapaxes(0, 1), layout=1, **options)
    agrees(*node, [y.transpose(2, 0, 1, 3), last.swapaxes(0, 1)])


def test_no_steps_leave_the_state():
    state = floats(1, 2, 2)
    node = single("RNN", 14, STEPS[:0], *WEIGHTS, None, None, state, outputs=2)
    agrees(*node, [np.zeros((0, 1, 2, 2), "float32"), state])


def spectrum(x, length=None):
    y = np.fft.fft(x[..., 0].astype("float64") + 1j * x[..., 1], length)
    return np.stack([y.real, y.imag], -1)


def test_a_long_transform_is_split():
    session = InferenceSession(parsed("g (float[b, 1000, 2] x) => (y) { y = DFT(x) }"))
    x = floats(3, 1000, 2)
    np.testing.assert_allclose(session.run(None, {"x": x})[0], spectrum(x), atol=1e-4)


def test_one_form_transforms_every_length():
    session = InferenceSession(parsed("g (float[b, n, 2] x) => (y) { y = DFT(x) }"))
    for length in (1, 2, 64, 1009):
        x = floats(2, length, 2)
        np.testing.assert_allclose(session.run(None, {"x": x})[0], spectrum(x), atol=1e-4)
    assert len(session._variants._kept) == 1


def test_a_real_inverse_drops_the_bins_beyond_its_length():
    x = floats(1, 6, 2)
    model = parsed(
        "g (float[1, 6, 2] x) => (y) { y = DFT<inverse = 1, onesided = 1>(x, n) }", n=np.array(6)
    )
    agrees(model, {"x": x}, [np.fft.irfft(x[..., 0] + 1j * x[..., 1], 6)[..., None]])


def test_a_sample_outside_the_image_ignores_its_infinities():
    grid = np.float32([[[[5, 0], [np.inf, -1e30], [np.nan, 0]]]])
    node = single("GridSample", 20, np.full_like(IMAGE, np.inf), grid)
    agrees(*node, [np.float32([[[[0, 0, np.nan]]]])])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (single("RNN", 14, STEPS, *WEIGHTS, None, np.int32([1, 4])), "out of range"),
        (single("RNN", 14, STEPS, *WEIGHTS, activations=["Gelu"]), "'Gelu' is not supported"),
        (single("GRU", 14, STEPS, *WEIGHTS), "`W` must have the shape"),
        (single("DFT", 17, floats(1, 4, 2), onesided=1), "takes real input"),
        (single("STFT", 17, floats(1, 4, 1), np.array(0)), "step must be positive"),
        (single("RoiAlign", 16, IMAGE, REGION, np.array([1])), "images"),
        (single("RoiAlign", 16, IMAGE, REGION * 1e30, np.array([0])), "far too large"),
        (single("Col2Im", 18, floats(1, 4, 3), [3, 3], [2, 2]), "do not fill"),
        (single("Det", 11, STEPS), "square"),
    ],
)
def test_refusals(node, message):
    with pytest.raises(TirjitError, match=message):
        answers(*node)

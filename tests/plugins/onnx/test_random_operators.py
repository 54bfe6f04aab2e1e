"""The random operators: their distributions, and when their values repeat."""

import numpy as np
import pytest

from support.onnx_cases import answers
from support.onnx_models import parsed, single
from tirjit.error import TirjitError
from tirjit.onnx import InferenceSession

COUNT = 100_000


def test_distributions():
    text = """g (float[n] x, float[1, 4] logits, bool trains) => (a, b, c, d, e, mask) {
        a = RandomNormalLike<mean = 1.0, scale = 2.0, seed = 1.0>(x)
        b = RandomUniformLike<low = -1.0, high = 3.0, seed = 2.0>(x)
        c = Bernoulli<seed = 3.0>(x)
        d = Multinomial<sample_size = 100000, seed = 4.0>(logits)
        e, mask = Dropout<seed = 5>(x, ratio, trains)
    }"""
    session = InferenceSession(parsed(text, ratio=np.float32(0.75)))
    feed = {"x": np.full(COUNT, 0.25, "float32"), "logits": np.float32([[90, -np.inf, 91, 90]])}
    normal, uniform, coins, classes, dropped, mask = session.run(
        None, feed | {"trains": np.array(True)}
    )
    z, weights = (normal - 1) / 2, np.array([1, 0, np.e, 1])
    moments = [z.mean(), z.var(), (z**4).mean() / 3, (z[1:] * z[:-1]).mean(), (z * uniform).mean()]
    np.testing.assert_allclose(moments, [0, 1, 1, 0, 0], atol=0.03)
    np.testing.assert_allclose(np.histogram(uniform, 4, (-1, 3))[0] / COUNT, 0.25, atol=0.01)
    np.testing.assert_allclose(np.bincount(classes[0]) / COUNT, weights / weights.sum(), atol=0.01)
    np.testing.assert_allclose([coins.mean(), mask.mean()], 0.25, atol=0.01)
    assert (dropped == mask).all()
    *_, kept, mask = session.run(None, feed | {"trains": np.array(False)})
    assert (kept == 0.25).all() and mask.all()


def test_no_draw_is_folded_merged_or_hoisted():
    text = """g () => (a, b, rows) {
        a = RandomUniform<shape = [4]>()
        b = RandomUniform<shape = [4]>()
        rows = Loop(three, "") <body = l (int64 i, bool go) => (on, r) {
            on = Identity(go)  r = RandomUniform<shape = [4]>()
        }>
    }"""
    session = InferenceSession(parsed(text, three=np.array(3)))
    rows = np.vstack([each for _ in range(3) for each in session.run(None, {})])
    assert len(np.unique(rows, axis=0)) == 15


@pytest.mark.parametrize("dtype", [10, 11])
def test_a_uniform_number_stays_below_its_bound(dtype):
    node = single("RandomUniform", 22, shape=[200], low=1023.0, high=1025.0, dtype=dtype)
    (x,) = answers(*node)
    assert 1023 <= x.min() < x.max() < 1025


def test_dropping_everything_is_refused():
    with pytest.raises(TirjitError, match="ratio"):
        answers(*single("Dropout", 13, np.ones(3, "float32"), np.float32(1), np.array(True)))


def test_each_session_starts_a_seeds_stream_anew():
    text = "g (float[n] x) => (y) { y = RandomNormalLike<seed = %s>(x) }"
    sessions = [InferenceSession(parsed(text % seed)) for seed in (1.0, 1.0, 0.0)]
    feed = {"x": np.ones(5, "float32")}
    runs = np.array([[each.run(None, feed)[0] for each in sessions] for _ in range(3)])
    assert (runs[:, 0] == runs[:, 1]).all()
    assert len(np.unique(runs)) == 3 * 2 * 5

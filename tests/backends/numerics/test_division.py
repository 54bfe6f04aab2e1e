import numpy as np
import pytest

import tirjit
from tirjit.script import tir as T


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_dividing_a_vector_by_one_number_rounds_as_numpy_does(dtype):
    @T.prim_func
    def divide(
        X: T.Buffer((512, 2048), dtype), D: T.Buffer((512,), dtype), Y: T.Buffer((512, 2048), dtype)
    ):
        for i, j in T.grid(512, 128):
            for lane in T.vectorized(16):
                Y[i, j * 16 + lane] = X[i, j * 16 + lane] / D[i]

    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    specials = [
        0.0,
        -0.0,
        np.inf,
        -np.inf,
        np.nan,
        limits.max,
        limits.tiny,
        limits.smallest_subnormal,
    ]
    scales = np.repeat(2.0 ** rng.integers(-120, 120, (512, 128)), 16, axis=1)
    x = (rng.standard_normal((512, 2048)) * scales).astype(dtype)
    x[:, : 16 * len(specials)] = np.repeat(specials, 16)
    d = (rng.uniform(1, 2, 512) * 2.0 ** rng.integers(-24, 28, 512)).astype(dtype)
    d[:12] = [*specials, -3, 3, 2 - limits.eps, 1 + limits.eps]
    y = np.empty_like(x)
    tirjit.build(divide)(x, d, y)
    with np.errstate(all="ignore"):
        expected = x / d[:, None]
    np.testing.assert_array_equal(y, expected)
    assert (np.signbit(y) == np.signbit(expected))[~np.isnan(y)].all()

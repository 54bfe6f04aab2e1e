"""Convolutions and pools of every small window, stride and width, next to a protected page.

Any `COUNT` consecutive seeds give each combination once. The rest of a case is drawn.
"""

import itertools
import random

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import tirjit
from support.pages import guarded
from tirjit import topi

__all__ = ["COUNT", "check", "program"]

_COMBINATIONS = list(itertools.product(range(1, 8), range(1, 4), range(1, 81)))
random.Random(0).shuffle(_COMBINATIONS)
COUNT = len(_COMBINATIONS)


def program(seed):
    window, stride, width = _COMBINATIONS[seed % COUNT]
    draw = random.Random(seed)
    pad = max(draw.choice([window // 2, window // 2, draw.randrange(window)]), 1)
    pad = max(pad, -((width - window) // 2))  # At least one window fits.
    height = draw.choice([width, max(draw.randint(1, 9), window - 2 * pad)])
    shape, filters = (1, draw.choice([1, 1, 2, 3]), height, width), draw.choice([1, 1, 2, 5])
    call = f"check({shape}, {filters=}, {window=}, {stride=}, {pad=})"
    return f"from support.padded_windows import check\n\n{call}\n"


def check(shape, filters, window, stride, pad):
    """Whole numbers make every sum exact."""
    draw = np.random.default_rng(0)
    x = draw.integers(-9, 10, shape).astype("float32")
    w = draw.integers(1, 4, (filters, shape[1], window, window)).astype("float32")

    def windows(fill):
        padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)], constant_values=fill)
        return sliding_window_view(padded, (window, window), (2, 3))[:, :, ::stride, ::stride]

    def pool(kind):
        return lambda x, w: topi.nn.pool2d(
            x, (window,) * 2, (stride,) * 2, (1, 1), (pad,) * 4, kind
        )

    cases = [(lambda x, w: topi.nn.conv2d(x, w, stride, pad, 1), "convolution")]
    expected = {"convolution": np.einsum("nchwij,fcij->nfhw", windows(0), w)}
    if pad < window:
        cases += [(pool("max"), "max"), (pool("avg"), "avg")]
        expected |= {"max": windows(-np.inf).max((4, 5)), "avg": windows(0).mean((4, 5))}
    for compute, name in cases:
        kernel = tirjit.jit(compute)
        for side in ("start", "end"):
            out = guarded(np.full(expected[name].shape, np.nan, "float32"), side)
            kernel(guarded(x, side), guarded(w, side), out=out)
            np.testing.assert_allclose(out, expected[name], rtol=1e-6, err_msg=name)

"""Window functions, and the frequencies of a Fourier transform."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ....ir.tir.intrinsics import select
from ..arrays.maps import compute
from ..arrays.scalars import INT, as_index
from ..arrays.values import Array, size_value
from ..program.builder import current
from .reductions import register

_WINDOWS: dict[str, Callable[[Any], Any]] = {
    "bartlett": lambda x: 1 - np.abs(x),
    "blackman": lambda x: 0.42 + 0.5 * np.cos(np.pi * x) + 0.08 * np.cos(2 * np.pi * x),
    "hamming": lambda x: 0.54 + 0.46 * np.cos(np.pi * x),
    "hanning": lambda x: 0.5 + 0.5 * np.cos(np.pi * x),
}
"""Each from -1 to 1."""


def _window(formula: Callable[[Any], Any], M: Any) -> Any:
    builder = current()
    count = builder.greatest(as_index(M), 0)
    places = compute([count], INT, lambda i: 2 * i + 1 - count)
    return formula(places / size_value(builder.greatest(count - 1, 1)))


for _name, _formula in _WINDOWS.items():
    register(partial(_window, _formula), _name)


def _frequencies(is_real: bool, n: Any, d: Any = 1.0) -> Any:
    if isinstance(n, Array):
        raise ValueError("n should be an integer")
    count, step = as_index(n), 1.0 / (n * d)
    current().require(count > 0, ValueError, "a transform's length is negative", is_ours=True)
    if is_real:
        return compute([count // 2 + 1], INT, lambda i: i) * step
    return compute([count], INT, lambda i: select(2 * i < count, i, i - count)) * step


register(partial(_frequencies, False), "fft.fftfreq")
register(partial(_frequencies, True), "fft.rfftfreq")

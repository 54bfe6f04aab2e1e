"""Odd float32 functions that level off at 1, as 32 short polynomials held in AVX-512 registers."""

from collections.abc import Callable
from functools import cache

import numpy as np

from . import avx512
from .approximation import polynomial, rounder, with_sign_of
from .value import Value

__all__ = ["applies", "odd_function"]

_LAST = avx512.TABLE_SIZE - 1


def applies(x: Value) -> bool:
    """The number of lanes plays no part, so that a value is the same in a scalar as in a vector."""
    return x.has("avx512f") and x.dtype.bits == 32


def odd_function(x: Value, function: Callable[[float], float], step: float, degree: int) -> Value:
    """Evaluate the piece round the nearest multiple of `step`, which must have few bits."""
    size = abs(x).at_most(_LAST * step)
    shifted = size.multiply_add(1 / step, rounder(x))
    offset = (shifted - rounder(x)).multiply_add(-step, size)
    index = shifted.bits
    terms = [avx512.look_up(table, index) for table in _tables(function, step, degree)]
    return with_sign_of(x, polynomial(offset, terms))


@cache
def _tables(function: Callable[[float], float], step: float, degree: int) -> list[list[float]]:
    """Give, for each power of the offset, its coefficient in each piece."""
    exact, radius = np.vectorize(function), step / 2

    def nodes(count: int) -> np.ndarray:  # Interpolation at Chebyshev's points is nearly minimax.
        return np.cos(np.pi * (np.arange(count) + 0.5) / count)

    def interpolate(points: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.linalg.solve(np.vander(points, increasing=True), values)

    around = radius * nodes(degree + 1)
    tables = interpolate(around, exact(around[:, None] + step * np.arange(avx512.TABLE_SIZE)))
    # The first piece has no constant term, so that its relative error stays small down to 0.
    above = radius * (nodes(degree) + 1) / 2
    tables[:, 0] = 0, *interpolate(above, exact(above) / above)
    # The last piece ends at its centre, and stands for all larger arguments there.
    tables[0, _LAST] = 1
    rounded: list[list[float]] = tables.astype(np.float32).tolist()
    return rounded

"""The algebra of F(m, 3), which gives m outputs of a 3-tap filter with m + 2 multiplications.

The filter and the data are taken to m + 2 points, multiplied there, and brought back. In two
dimensions each transform is applied to the columns and then to the rows. The points are 0, some
pairs `a` and `-a`, and infinity, in that order. A pair shares its sums' even and odd parts.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.polynomial import polynomial
from numpy.typing import NDArray

from ....ir.threads import in_threads
from ....ir.tir import PrimExpr

__all__ = ["TAPS", "TRANSFORMS", "Let", "Transforms", "is_in_range"]

TAPS = 3
_FILTERS_AT_ONCE = 4096
"""Their weights stay in L2 while they are transformed."""

Let = Callable[[PrimExpr], PrimExpr]
"""Binds a value that is used twice to a variable, and gives the variable."""


def is_in_range(weights: NDArray[Any]) -> bool:
    """Tell whether weights are finite, and far enough from 0 and overflow to be transformed."""
    limits, largest = np.finfo(weights.dtype), np.abs(weights).max(axis=(1, 2, 3))
    is_normal = (largest >= limits.tiny / limits.eps) & (largest <= limits.max * limits.eps)
    return bool((is_normal | (largest == 0)).all())


def _combination(factors: Iterable[float], values: Iterable[PrimExpr]) -> PrimExpr:
    """Sum the multiples of some values. A factor of 1 goes first, so each other is one FMA."""
    pairs = [(float(f), value) for f, value in zip(factors, values, strict=False) if f]
    pairs.sort(key=lambda pair: pair[0] != 1)
    return reduce(operator.add, (value if f == 1 else value * f for f, value in pairs))


@dataclass(frozen=True)
class Transforms:
    pairs: tuple[float, ...]
    """The positive points. Their products are exact in float32."""

    @property
    def outputs(self) -> int:
        """The side of a tile of outputs."""
        return 2 * len(self.pairs)

    @property
    def points(self) -> int:
        """The side of a tile of inputs."""
        return self.outputs + TAPS - 1

    @property
    def _finite_points(self) -> list[float]:
        return [0.0, *(sign * point for point in self.pairs for sign in (1, -1))]

    def _vanishing(self, *left_out: float) -> NDArray[Any]:
        """Give the coefficients of the polynomial that is 0 at the finite points, but for some."""
        return polynomial.polyfromroots([e for e in self._finite_points if e not in left_out])

    def weights(self, weights: NDArray[Any]) -> NDArray[Any]:
        """Turn (outputs, 3, 3, inputs) into (points * points, inputs, outputs), rounding once."""
        rows = [
            point ** np.arange(TAPS) / polynomial.polyval(point, self._vanishing(point))
            for point in self._finite_points
        ]
        matrix = np.array([*rows, np.eye(TAPS)[-1]])
        outputs, _, _, inputs = weights.shape
        result = np.empty((self.points, self.points, inputs, outputs), weights.dtype)
        step = max(_FILTERS_AT_ONCE // max(outputs, 1), 16)

        def transform(start: int) -> None:
            part = np.asarray(weights)[..., start : start + step]
            # Copied as it lies first, since the rows of the whole array may share a cache set.
            taps = part.copy().transpose(1, 2, 3, 0).astype(np.float64, order="C")
            for row, halfway in enumerate(np.einsum("py,yxio->pxio", matrix, taps)):
                result[row, :, start : start + step] = np.einsum("qx,xio->qio", matrix, halfway)

        in_threads(transform, range(0, inputs, step))
        return result.reshape(self.points**2, inputs, outputs)

    def forward(self, data: Sequence[PrimExpr], let: Let) -> list[PrimExpr]:
        """Take a row of inputs to the points."""
        data = list(map(let, data))
        results = [_combination(self._vanishing(0), data)]
        for point in self.pairs:
            factors = self._vanishing(point, -point)
            odd, even = let(_combination(factors, data)), let(_combination(factors, data[1:]))
            results += (_combination((1, sign * point), (even, odd)) for sign in (1, -1))
        return [*results, _combination(self._vanishing(), data)]

    def backward(self, products: Sequence[PrimExpr], let: Let) -> list[PrimExpr]:
        """Bring a row of products back from the points."""
        at_zero, *paired, at_infinity = map(let, products)
        pairs = list(zip(paired[::2], paired[1::2], strict=True))
        parts = [let(a + b) for a, b in pairs], [let(a - b) for a, b in pairs]
        return [
            _combination(
                (power == 0, power == self.outputs - 1, *(point**power for point in self.pairs)),
                (at_zero, at_infinity, *parts[power % 2]),
            )
            for power in range(self.outputs)
        ]


TRANSFORMS = (Transforms((1.0,)), Transforms((0.625, 1.5)))
"""F(2, 3) and F(4, 3). With the textbook's points, 1 and 2, the worst error is 4 times as large."""

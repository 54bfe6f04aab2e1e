"""Choosing between F(2 x 2, 3 x 3), F(4 x 4, 3 x 3) and the plain way, by counted cycles.

A larger tile needs fewer multiplications. But it wastes more at the edges of a small image, and its
transformed weights are larger, which decides if there are few tiles to share them.
"""

from __future__ import annotations

from collections.abc import Sequence
from statistics import geometric_mean
from typing import Any, NamedTuple

from ....ir.machine import Machine
from ....ir.tir import op
from ..chunks import chunks_for
from .matching import Convolution
from .transforms import TAPS, TRANSFORMS, Transforms

__all__ = ["Plan", "plan_for", "relative_time"]

_FLOAT_BYTES = 4
# `tests/benchmarks/test_winograd.py` races the choices that these lead to against the plain way.
_UNHIDDEN = 0.3
"""The part of the shorter of streaming and multiplying that the longer does not hide."""
_MOST_TIME = 0.85
"""Of the plain way's. A smaller gain is not worth the accuracy, the memory and the compile time."""
_USUAL_SIDES = (7, 14, 28, 56)
"""What an open height or width may be. An open batch is taken to be 1, its worst case."""


class Plan(NamedTuple):
    transforms: Transforms
    chunk: int
    """How many tiles are transformed and multiplied at a time."""
    is_serial: bool
    """Whether threads share each stage of a chunk, as opposed to taking whole chunks."""


def plan_for(found: Convolution, machine: Machine) -> Plan | None:
    """Give the fastest plan, or None if the plain way is about as fast."""
    batch, height, width, _ = sizes = list(map(op.constant_of, found.result.shape))
    shape: Any = found.weights.shape
    model = _Model(int(shape[-1]), int(shape[0]), machine)
    if 0 in sizes or (best := model.fastest(batch, height, width)[1]) is None:
        return None
    return model.plan(best, None if None in sizes else _tiles(best, batch, height, width))


def relative_time(inputs: int, outputs: int, sizes: Sequence[Any], machine: Machine) -> float:
    """Give the share of the plain way's time that a batch, a height and a width will take."""
    return _Model(inputs, outputs, machine).fastest(*map(op.constant_of, sizes))[0]


def _tiles(transforms: Transforms, batch: Any, height: Any, width: Any) -> int:
    return int(batch * -(-height // transforms.outputs) * -(-width // transforms.outputs))


class _Model:
    def __init__(self, inputs: int, outputs: int, machine: Machine) -> None:
        self.machine, self.lanes = machine, machine.vector_bytes // _FLOAT_BYTES
        self.inputs, self.outputs = inputs, outputs

    def fastest(
        self, batch: int | None, height: int | None, width: int | None
    ) -> tuple[float, Transforms | None]:
        """Give the share of the plain way's time, and the transforms unless that way is kept."""
        shapes = {(batch or 1, height or side, width or side) for side in _USUAL_SIDES}

        def share(transforms: Transforms) -> float:
            return geometric_mean(self.winograd(transforms, *e) / self.plain(*e) for e in shapes)

        best = min(TRANSFORMS, key=share)
        return (share(best), best) if share(best) <= _MOST_TIME else (1, None)

    def _vectors(self, channels: int) -> int:
        return -(-channels // self.lanes)

    def _weight_bytes(self, matrices: int) -> int:
        return matrices * self.inputs * self.outputs * _FLOAT_BYTES

    def _is_cached(self, matrices: int) -> bool:
        return self._weight_bytes(matrices) <= self.machine.l2_bytes // 2

    def _products(self, matrices: int, rows: int, passes: int) -> float:
        """Give the cycles to multiply some rows by each of some matrices of weights."""
        steps = matrices * rows * self.inputs * self._vectors(self.outputs)
        streamed = self._weight_bytes(matrices) * (1 if self._is_cached(matrices) else passes)
        # The other layers of a network have pushed the weights out of the caches.
        costs = self.machine.costs
        steps *= self.machine.vector_bytes // self.machine.unit_bytes
        times = steps * costs.fma, streamed / self.machine.line_bytes * costs.memory_line
        return max(times) + _UNHIDDEN * min(times)

    def plain(self, batch: int, height: int, width: int) -> float:
        return self._products(TAPS * TAPS, batch * height * width, passes=1)

    def winograd(self, transforms: Transforms, *shape: int) -> float:
        tiles, points = _tiles(transforms, *shape), transforms.points**2
        vectors = tiles * points * (self._vectors(self.inputs) + self._vectors(self.outputs))
        lines, costs = (
            vectors * self.machine.vector_bytes / self.machine.line_bytes,
            self.machine.costs,
        )
        passes = -(-tiles // self.plan(transforms, tiles).chunk)
        # A transform waits for the caches: one trip to L3, and two to L2 for its temporaries.
        return self._products(points, tiles, passes) + lines * (costs.l3_line + 2 * costs.l2_line)

    def plan(self, transforms: Transforms, tiles: int | None) -> Plan:
        weights = self._weight_bytes(transforms.points**2)
        return Plan(transforms, *chunks_for(tiles, weights, self.machine))

"""Measuring how long a built function takes."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from ..ir.error import InvalidValueError

__all__ = ["BenchmarkResult", "TimeEvaluator"]


class BenchmarkResult:
    """Seconds per call: one of `results` for each repeat, and their statistics."""

    def __init__(self, results: Iterable[float]) -> None:
        self.results = tuple(results)
        self.mean = float(np.mean(self.results))
        self.median = float(np.median(self.results))
        self.min = min(self.results)
        self.max = max(self.results)
        self.std = float(np.std(self.results))

    def __repr__(self) -> str:
        names = ("mean", "median", "min", "max", "std")
        return ", ".join(f"{name} {getattr(self, name) * 1e3:.4g} ms" for name in names)


@dataclass(frozen=True)
class TimeEvaluator:
    """After one call to warm up, times `repeat` runs of `number` calls each.

    A run shorter than `min_repeat_ms` is thrown away, and made again with more calls.
    """

    function: Callable[..., Any]
    number: int
    repeat: int
    min_repeat_ms: float

    def __post_init__(self) -> None:
        if self.number < 1 or self.repeat < 1:
            raise InvalidValueError(
                f"`number` and `repeat` must be at least 1, got {self.number} and {self.repeat}"
            )

    def __call__(self, *arguments: Any) -> BenchmarkResult:
        function, number, shortest = self.function, self.number, self.min_repeat_ms / 1e3
        function(*arguments)
        results: list[float] = []
        while len(results) < self.repeat:
            start = perf_counter()
            for _ in range(number):
                function(*arguments)
            elapsed = perf_counter() - start
            if elapsed >= shortest:
                results.append(elapsed / number)
            else:
                number = math.ceil(number * 1.25 * shortest / max(elapsed, 1e-7))
        return BenchmarkResult(results)

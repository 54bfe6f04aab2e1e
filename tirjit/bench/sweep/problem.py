"""One case of the sweep, and the random choices that make it."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

__all__ = ["Draw", "Input", "Problem", "Size", "constant"]

Option = TypeVar("Option")


class Size(int):
    """A size that a model may leave open, under this name."""

    name: str

    def __new__(cls, value: int, name: str) -> Size:
        size = super().__new__(cls, value)
        size.name = name
        return size


@dataclass(frozen=True)
class Input:
    shape: Sequence[int]
    dtype: str = "float32"
    is_weight: bool = False
    """The model holds it, so it may be packed beforehand."""
    bounds: tuple[float, float] = (-2, 2)
    order: str = "C"

    def array(self, generator: np.random.Generator) -> Any:
        values = generator.uniform(*self.bounds, self.shape).astype(self.dtype)
        return np.asfortranarray(values) if self.order == "F" else values

    def __str__(self) -> str:
        return "x".join(map(str, self.shape)) + "w" * self.is_weight + "F" * (self.order == "F")


@dataclass(frozen=True)
class Problem:
    """A computation on some inputs, in the terms of each contender."""

    name: str
    inputs: Sequence[Input]
    onnx: str
    """Nodes in ONNX's text syntax, from the inputs `A`, `B`, ... to `Y`."""
    torch: Callable[..., Any]
    """Takes the `torch` module, then the tensors. In float64, it gives the expected answer."""
    numpy: Callable[..., Any] | None = None
    """None where NumPy has no way that could be the fastest."""
    tensors: Callable[..., Any] | None = None
    """For `tirjit.jit`. Without it, or with weights or open sizes, tirjit runs the model."""
    operations: float = 1
    """Needed only where the inputs' sizes do not bound the work."""
    is_open: bool = False

    def numbered(self, number: int, draw: Draw) -> Problem:
        sizes = (size for each in self.inputs for size in each.shape)
        is_open = draw.is_open and any(isinstance(size, Size) for size in sizes)
        words = [number, self.name, *self.inputs, self.inputs[0].dtype, *["open"] * is_open]
        return replace(self, name=" ".join(map(str, words)), is_open=is_open)


class Draw(random.Random):
    """Half of the cases have the sizes of real networks, and a third leave sizes open."""

    def __init__(self, seed: str) -> None:
        super().__init__(seed)
        self.is_usual, self.is_open = self.random() < 1 / 2, self.random() < 1 / 3

    def one(self, *options: Option) -> Option:
        return self.choice(options)

    def size(self, *usual: int) -> int:
        """Give one of the usual sizes, or any in their range, evenly on a logarithmic scale."""
        if self.is_usual:
            return self.choice(usual)
        return round(math.exp(self.uniform(math.log(min(usual)), math.log(max(usual)))))

    def dtype(self, *others: str) -> str:
        """Give float32 twice as often as all the others together."""
        return "float32" if self.random() < 2 / 3 else self.choice(others or ["float64"])

    def order(self) -> str:
        return "F" if not self.is_open and self.random() < 1 / 5 else "C"

    def batch(self) -> int:
        return Size(self.one(1, 1, 1, self.size(2, 4, 8)), "batch")

    def length(self, name: str = "length") -> int:
        return Size(self.size(1, 4, 16, 32, 77, 128, 197, 384, 512), name)

    def width(self) -> int:
        return self.size(64, 128, 256, 384, 512, 768, 1024, 1536, 3072)

    def channels(self) -> int:
        return self.size(16, 24, 32, 64, 96, 128, 256, 512)

    def sides(self, rank: int = 2) -> list[int]:
        usual = [(100, 400, 1500, 8000), (7, 14, 28, 56, 112, 224), (4, 8, 16, 32)][rank - 1]
        sides = [self.size(*usual)] * rank if self.is_usual else None
        sides = sides or [self.size(*usual) for _ in range(rank)]
        return [Size(side, f"side_{axis}") for axis, side in enumerate(sides)]

    def image(self, rank: int = 2) -> list[int]:
        return [self.batch(), self.channels(), *self.sides(rank)]

    def tokens(self) -> list[int]:
        return [self.batch(), self.length(), self.width()]

    def shape(self) -> list[int]:
        rows = Size(self.size(10, 100, 1000, 4096, 100_000), "rows")
        table = [rows, self.size(3, 10, 64, 100, 1000, 4096, 32_000)]
        return self.one(self.image(), self.tokens(), table)


def constant(name: str, *values: int) -> str:
    """Write a node that gives some integers."""
    return f"{name} = Constant<value_ints = {[int(each) for each in values]}>() "

"""The random choices that make one case of the sweep."""

import math
import random
from typing import TypeVar

from ..problem import Size

__all__ = ["Draw"]

Option = TypeVar("Option")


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

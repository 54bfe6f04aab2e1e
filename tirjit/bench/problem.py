"""One benchmark case, fixed or drawn: its inputs, and how each contender computes it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

__all__ = ["Input", "Problem", "Size", "constant"]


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


@dataclass(frozen=True, eq=False)
class Problem:
    """A computation on some inputs, in the terms of each contender."""

    name: str
    inputs: Sequence[Input]
    onnx: str
    """Nodes in ONNX's text syntax, from the inputs `A`, `B`, ... to `Y`."""
    torch: Callable[..., Any]
    """Takes the `torch` module, then the tensors."""
    numpy: Callable[..., Any] | None = None
    """None where NumPy has no way that could be the fastest."""
    tensors: Callable[..., Any] | None = None
    """For `tirjit.jit`. Without it, or with weights or open sizes, tirjit runs the model."""
    operations: float = 1
    """Needed only where the inputs' sizes do not bound the work."""
    is_open: bool = False

    def arrays(self) -> dict[str, Any]:
        """Give the same random values at each call, by the inputs' names in the model."""
        generator = np.random.default_rng(0)
        pairs = zip("ABCDE", self.inputs, strict=False)
        return {name: each.array(generator) for name, each in pairs}


def constant(name: str, *values: int) -> str:
    """Write a node that gives some integers."""
    return f"{name} = Constant<value_ints = {[int(each) for each in values]}>() "

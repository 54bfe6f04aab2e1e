"""How to get a Python object at each call: from the arguments, or from the kernel's results."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

__all__ = ["Applied", "Argument", "Known", "Recipe", "Result", "Source"]


class Source:
    is_argument = False
    """It is reached from an argument, and so is likelier to change than a global is."""


@dataclass(eq=False)
class Argument(Source):
    place: int
    is_argument = True


@dataclass(eq=False)
class Known(Source):
    value: Any


@dataclass(eq=False)
class Result(Source):
    """An array that the kernel fills."""


@dataclass(eq=False)
class Applied(Source):
    function: Callable[..., Any]
    operands: Sequence[Source]

    def __post_init__(self) -> None:
        self.is_argument = any(each.is_argument for each in self.operands)


@dataclass(eq=False)
class Recipe:
    """The call that made a symbolic value. Made on real values, it gives the real one."""

    function: Any
    arguments: Sequence[Any]
    keywords: Mapping[str, Any] = field(default_factory=dict)

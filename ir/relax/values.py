"""What a Relax program holds while it runs, beside arrays, numbers, strings and tuples."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

__all__ = ["ShapeTuple"]


class ShapeTuple(tuple[int, ...]):
    """A shape. Its type tells it from a tuple of scalars."""

    __slots__ = ()

    def __new__(cls, sizes: Iterable[Any] = ()) -> ShapeTuple:
        return super().__new__(cls, map(operator.index, sizes))

    def __repr__(self) -> str:
        return f"ShapeTuple({list(self)})"

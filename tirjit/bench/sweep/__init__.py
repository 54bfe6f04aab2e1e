"""A benchmark that is drawn from a seed, so that no rule can be fitted to its cases."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle

from ..problem import Problem, Size
from . import dense, maps, movement
from .draw import Draw

__all__ = ["FAMILIES", "problems"]

FAMILIES = (*dense.FAMILIES, *maps.FAMILIES, *movement.FAMILIES)

_ELEMENTS = range(1 << 12, 1 << 23)
"""Of all inputs. Fewer would time the call and not the kernel."""
_MOST_OPERATIONS = 2e9
"""This keeps a sweep to minutes."""


def problems(seed: int, count: int) -> Iterator[Problem]:
    """Take the families in turn. A case depends only on the seed and its own number."""
    for number, family in zip(range(count), cycle(FAMILIES)):
        draw = Draw(f"{seed} {number}")
        while not _has_fair_size(problem := family(draw)):
            pass
        sizes = (size for each in problem.inputs for size in each.shape)
        is_open = draw.is_open and any(isinstance(size, Size) for size in sizes)
        words = number, problem.name, *problem.inputs, problem.inputs[0].dtype, *["open"] * is_open
        yield replace(problem, name=" ".join(map(str, words)), is_open=is_open)


def _has_fair_size(problem: Problem) -> bool:
    elements = sum(math.prod(each.shape) for each in problem.inputs)
    return elements in _ELEMENTS and 0 < problem.operations <= _MOST_OPERATIONS

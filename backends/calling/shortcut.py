"""Builtins that run one kind of call from start to end without Python."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .builtins import compile_method, new_builtin
from .compiled.shortcut import CAPACITY, shortcut
from .launcher import Launch
from .results import ResultPool

__all__ = ["make_shortcut"]


def make_shortcut(
    launch: Launch,
    fail: Callable[[bytes], Any],
    pools: Sequence[ResultPool],
    is_tuple: bool,
    count: int,
    keywords: Sequence[str],
    constants: Mapping[int, object],
    fallback: Callable[..., Any] | None,
) -> Callable[..., Any]:
    """Give `f(*arguments, out=None)` for a kernel whose last parameters are its results.

    It takes `count` arguments, the last of them by `keywords`. Those at the places of `constants`
    are compared, and the rest are passed. If one differs or the launch declines, the call goes on
    to the fallback, or gives None if there is none. If the kernel fails, `fail` gets the report.
    """
    inputs = count - len(constants)
    if inputs + len(pools) > CAPACITY or not (method := compile_method(shortcut)):
        return fallback or (lambda *arguments, **keywords: None)
    objects = (
        *(launch, fail, fallback, tuple(pools), tuple(keywords), ResultPool.take, np.ndarray.view),
        *("out", None, NotImplemented, float, int, str, tuple),
    )
    expected = [id(constants[place]) if place in constants else 0 for place in range(count)]
    table = [*map(id, objects), is_tuple, count - len(keywords), inputs, *expected]
    return new_builtin(method, np.array(table, np.int64), (objects, dict(constants)))

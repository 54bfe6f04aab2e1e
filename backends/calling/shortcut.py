"""Builtins that run one kind of call from start to end without Python."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .builtins import compile_method, is_at_hand, new_builtin
from .compiled.launch import launch
from .compiled.shortcut import ATTRIBUTE, CAPACITY, ITEM, READ, shortcut
from .results import ResultPool

__all__ = ["Step", "make_shortcut", "shortcuts_are_at_hand"]

_DIRECT_READS = {id(getattr): ATTRIBUTE, id(operator.getitem): ITEM}


class Step(NamedTuple):
    operation: int
    """One of those in `compiled.shortcut`. The first operand of a call is its function."""
    result: int
    operands: Sequence[int]


def shortcuts_are_at_hand() -> bool:
    """Tell whether a shortcut and its launcher can be made without a compile."""
    return is_at_hand(shortcut) and is_at_hand(launch)


def make_shortcut(
    steps: Sequence[Step],
    constants: Mapping[int, object],
    positionals: int,
    keywords: Sequence[str],
    fail: Callable[..., Any] | None,
    fallback: Callable[..., Any] | None,
) -> Callable[..., Any] | None:
    """Give a function that takes the steps, with its arguments in the first registers.

    If a read or a test fails or the launch declines, the call goes on to the fallback, or gives
    NotImplemented if there is none. If the kernel fails, `fail` gets the registers up to the one
    with the report, and gives the result.
    """
    count = 1 + max(max(step.result, *step.operands, 0) for step in steps)
    count = max(count, positionals + len(keywords))
    if count > CAPACITY or not (method := compile_method(shortcut)):
        return None
    objects = (
        *(fail, fallback, tuple(keywords), ResultPool.take, np.ndarray.view),
        *(None, NotImplemented, float, Exception, np.ndarray.copy),
    )
    table = [*map(id, objects), positionals, count]
    table += (id(constants[place]) if place in constants else 0 for place in range(count))
    for operation, result, operands in steps:
        if operation == READ and len(operands) == 3:
            if (direct := _DIRECT_READS.get(id(constants.get(operands[0])))) is not None:
                operation, operands = direct, operands[1:]
        table += operation, result, len(operands), *operands
    return new_builtin(method, np.array(table, np.int64), (objects, dict(constants)))

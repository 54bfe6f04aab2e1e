"""Doing the NumPy work of a compile, which releases the GIL, on several cores."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import copy_context
from typing import TypeVar

from .target import Target

__all__ = ["in_threads"]

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 4
"""The work is bound by memory, and each thread takes the GIL between its NumPy calls."""


def in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Map a function over some items. The caller works too, and no thread outlives the call."""
    pending = deque(enumerate(items))
    results: dict[int, Result] = {}
    errors: list[BaseException] = []

    def work() -> None:
        while not errors:
            try:
                place, item = pending.popleft()
            except IndexError:
                return
            try:
                results[place] = function(item)
            except BaseException as error:
                errors.append(error)

    helpers = []
    try:
        with suppress(RuntimeError):  # A thread that the system refuses costs only speed.
            for _ in range(min(len(items), _thread_count()) - 1 if len(items) > 1 else 0):
                (helper := threading.Thread(target=copy_context().run, args=(work,))).start()
                helpers.append(helper)
        work()
    finally:
        pending.clear()
        for helper in helpers:
            helper.join()
    if errors:
        raise errors.pop(0)
    return [results[place] for place in range(len(items))]


def _thread_count() -> int:
    return min(Target.of("llvm").machine.threads, _MOST_THREADS)

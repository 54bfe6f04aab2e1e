"""The processes in which candidates run, so that a crash or a hang costs one trial.

An executor's worker starts such processes too, so a candidate cannot crash the worker.
"""

from __future__ import annotations

import os
from collections import deque
from contextlib import suppress

from ..driver.children import Child, ChildError
from .measuring import Timings, measure

__all__ = ["run_in_child", "stop_idle_children"]

_idle: deque[Child] = deque()
os.register_at_fork(after_in_child=_idle.clear)


def _take(threads: int) -> Child:
    with suppress(IndexError):
        while not (child := _idle.pop()).is_reusable(threads):
            child.stop()
        return child
    return Child.started(threads)


def run_in_child(job: bytes, threads: int, timeout: float) -> Timings | str:
    """Give the timings of a pickled `Job`, or else what went wrong."""
    try:
        child = _take(threads)
    except ChildError as error:
        return error.message
    answer: Timings | str = "interrupted"
    try:
        child.send(measure, job, timeout)
        answer = child.receive()
    except ChildError as error:
        answer = error.message
    finally:
        if isinstance(answer, str):  # Code that went wrong may have damaged its process.
            child.stop()
        else:
            _idle.append(child)
    return answer


def stop_idle_children() -> None:
    with suppress(IndexError):
        while True:
            _idle.pop().stop()

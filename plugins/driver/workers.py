"""Spreading the kernels of one compile over several processes.

Workers only save time. Whatever one cannot do, for any reason, is left for the caller to do as if
there were none, so errors and warnings always come from the caller's own process.
"""

import os
import pickle
import selectors
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from ...backends.forks import delaying_forks
from ...ir.error import InvalidValueError
from ...ir.traversal import deep_recursion
from .interrupts import heeding_interrupts
from .progress import report, showing_progress

__all__ = ["compiling", "in_workers", "report", "worker_count"]

Key = TypeVar("Key")

_JOBS_PER_WORKER = 4
"""Starting a worker takes about as long as compiling two kernels."""
_USUAL_MOST_WORKERS = 8
"""Each takes some 200 MB."""
_MOST_SECONDS = 600.0

_team: ContextVar[list[Any] | None] = ContextVar("workers", default=None)


def worker_count(jobs: int) -> int:
    """Give the number of workers that some jobs are worth, which is 0 rather than 1."""
    if jobs < 2 * _JOBS_PER_WORKER:
        return 0
    stated = os.environ.get("TIRJIT_COMPILE_PROCESSES", "")
    if stated and not stated.isdecimal():
        raise InvalidValueError(f"TIRJIT_COMPILE_PROCESSES must be a whole number, not {stated!r}")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    most = int(stated) if stated else min(cores or 1, _USUAL_MOST_WORKERS)
    count = min(most, jobs // _JOBS_PER_WORKER)
    return count if count > 1 else 0


@contextmanager
def compiling() -> Iterator[list[Any]]:
    """Surround a whole compile, as a block or a decorator. Only the outermost one counts.

    It keeps the workers from one step to the next, shows progress, and sees to Ctrl-C and `fork`.
    """
    if (team := _team.get()) is not None:
        yield team
        return
    with heeding_interrupts(), delaying_forks(), showing_progress():
        team = []
        try:
            _team.set(team)
            yield team
        finally:
            _team.set(None)
            _dismiss(team, list(team))


def _dismiss(team: list[Any], children: list[Any]) -> None:
    for child in children:
        child.stop()
        team.remove(child)


@deep_recursion()
def in_workers(
    function: Callable[[Any], Any], jobs: Mapping[Key, Any], activity: str
) -> dict[Key, Any]:
    """Give the results of those jobs that workers have done, which may be none."""
    results: dict[Key, Any] = {}
    if not (count := worker_count(len(jobs))):
        return results
    from ...backends.native.cpu import host_cpu
    from .children import Child, ChildError  # Most processes never need one.

    pending: deque[tuple[Key, bytes]] = deque()
    for key, job in jobs.items():
        with suppress(pickle.PicklingError, AttributeError, TypeError, RecursionError):
            pending.append((key, pickle.dumps(job)))
    pending = deque(sorted(pending, key=lambda each: -len(each[1])))  # The longest start first.
    threads = host_cpu().threads
    with compiling() as team, selectors.DefaultSelector() as busy:
        _dismiss(team, [child for child in team if not child.is_fit(threads)])
        with suppress(ChildError):
            while len(team) < count:
                team.append(Child(threads))
        idle = list(team)
        while (idle and pending) or busy.get_map():
            report(activity, len(results), len(jobs))
            while idle and pending:
                child, (key, argument) = idle.pop(), pending.popleft()
                child.send(function, argument, _MOST_SECONDS)
                busy.register(child, selectors.EVENT_READ, (child, key))
            for ready, _ in busy.select():
                child, key = ready.data
                busy.unregister(child)
                try:
                    results[key] = child.receive()
                except ChildError:
                    _dismiss(team, [child])
                else:
                    idle.append(child)
    return results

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
from importlib.util import resolve_name
from typing import Any, TypeVar

from ...backends.forks import delaying_forks
from ...ir.error import InvalidValueError
from ...ir.traversal import deep_recursion
from .collector import collecting_seldom
from .interrupts import interruptible
from .progress import report, showing_progress

__all__ = ["compiling", "in_workers", "report", "start_ahead", "worker_count"]

Key = TypeVar("Key")

_JOBS_PER_WORKER = 4
"""Starting a worker takes about as long as compiling two kernels."""
_FEWEST_OPERATORS = 100
"""A smaller graph often has too few distinct kernels for workers."""
_OPERATORS_PER_KERNEL = 4
_USUAL_MOST_WORKERS = 8
"""Each takes some 200 MB."""
_MOST_SECONDS = 600.0
_PRELOADED = tuple(
    resolve_name(name, __package__)
    for name in (
        ".automatic",
        ".cache_key",
        ".pipeline",
        "..builtin",
        "...passes.graph",
        "...passes.lowering",
        "...backends.native.compiler",
        "islpy",
    )
)
"""What all workers need. No outside plugin is among them, since it might start a thread."""

_pool: ContextVar[list[Any] | None] = ContextVar("workers", default=None)


def worker_count(jobs: int) -> int:
    """Give the number of workers to start for some jobs. One alone would gain nothing."""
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

    It keeps the workers from one step to the next, shows progress, and handles Ctrl-C and `fork`.
    """
    if (pool := _pool.get()) is not None:
        yield pool
        return
    with interruptible(), delaying_forks(), collecting_seldom(), showing_progress():
        pool = []
        try:
            _pool.set(pool)
            yield pool
        finally:
            _pool.set(None)
            _stop(pool, list(pool))


def _stop(pool: list[Any], children: list[Any]) -> None:
    for child in children:
        child.stop()
        pool.remove(child)


def _fill(pool: list[Any], count: int) -> None:
    from ...backends.native.cpu import host_cpu
    from .children import ChildError, ForkedChild  # Most processes never need one.

    threads = host_cpu().threads
    _stop(pool, [child for child in pool if not child.is_reusable(threads)])
    with suppress(ChildError):
        if len(pool) < count:
            pool += ForkedChild.several(count - len(pool), threads, _PRELOADED)


def start_ahead(operators: int) -> None:
    """Start the workers for a large graph, so that their imports overlap the graph passes.

    One also compiles the runtime meanwhile, which this process then finds in the disk cache.
    """
    if (pool := _pool.get()) is None or pool or operators < _FEWEST_OPERATORS:
        return
    if count := worker_count(operators // _OPERATORS_PER_KERNEL):
        from ...backends.build import link_runtimes
        from ...backends.graph.program import graph_runtime

        _fill(pool, count)
        if pool and not graph_runtime.cache_info().currsize:
            pool[0].tell(link_runtimes, _MOST_SECONDS)  # The longest job goes to the last.


@deep_recursion()
def in_workers(
    function: Callable[[Any], Any], jobs: Mapping[Key, Any], activity: str
) -> dict[Key, Any]:
    """Give the results of those jobs that workers have done, which may be none."""
    results: dict[Key, Any] = {}
    if not (count := worker_count(len(jobs))):
        return results
    from .children import ChildError

    pending: deque[tuple[Key, bytes]] = deque()
    for key, job in jobs.items():
        with suppress(pickle.PicklingError, AttributeError, TypeError, RecursionError):
            pending.append((key, pickle.dumps(job)))
    pending = deque(sorted(pending, key=lambda each: -len(each[1])))  # The longest start first.
    with compiling() as pool, selectors.DefaultSelector() as busy:
        _fill(pool, count)
        idle = list(pool)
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
                    _stop(pool, [child])
                else:
                    idle.append(child)
    return results

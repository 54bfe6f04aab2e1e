"""Keeping `fork` from copying a compile that another thread is in the middle of.

The child has no such thread, so it would wait forever for the locks that the thread holds: those
of LLVM and isl, of each module that is being imported, and of every `cached_property`. The
thread pool has a hook of its own, which does not help with these.
"""

import logging  # noqa: F401  Its own hook must run after ours, since a compile may need its lock.
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

__all__ = ["delaying_forks", "hold_during_forks"]

_MOST_SECONDS = 60.0
"""The longest that a fork waits: the compile may itself be waiting for the thread that forks."""

_entry_lock = threading.RLock()
"""A fork holds it, so that new compiles cannot keep it waiting."""
_compiling: set[int] = set()
_locks: list[Any] = []
_held: list[Any] = []


@contextmanager
def delaying_forks() -> Iterator[None]:
    """Have other threads wait with their forks until the block ends."""
    if (thread := threading.get_ident()) in _compiling:
        yield
        return
    try:
        with _entry_lock:
            _compiling.add(thread)
        yield
    finally:
        _compiling.discard(thread)


def hold_during_forks(lock: Any) -> None:
    """Have forks wait for a reentrant lock too, which is also taken outside compiles."""
    _locks.append(lock)


def _before_fork() -> None:
    _entry_lock.acquire()
    deadline = time.monotonic() + _MOST_SECONDS
    while _compiling - {threading.get_ident()} and time.monotonic() < deadline:
        time.sleep(0.01)
    for lock in _locks:
        lock.acquire()
        _held.append(lock)


def _after_fork() -> None:
    while _held:
        _held.pop().release()
    _entry_lock.release()


def _in_child() -> None:
    _compiling.intersection_update({threading.get_ident()})
    _after_fork()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)

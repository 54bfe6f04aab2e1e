"""Running Python's garbage collector less often during a compile.

At its usual threshold it takes a fifth of a compile, and finds little: nodes, proofs and Numba's IR
stay alive until a kernel is done, and each full collection walks all imported modules again.
"""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["collecting_seldom"]

_THRESHOLD = 100_003
"""Net allocations between collections. It is odd, to tell it from one that a program has set."""

_threads: set[int] = set()
_lock = threading.Lock()
_outer_threshold = 0


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Python has one threshold for all threads, so it goes back when the last open block ends."""
    global _outer_threshold
    try:
        with _lock:
            _threads.add(threading.get_ident())
            if 0 < (threshold := gc.get_threshold()[0]) < _THRESHOLD:  # Zero means never.
                _outer_threshold = threshold
                gc.set_threshold(_THRESHOLD)
        yield
    finally:
        with _lock:
            _threads.discard(threading.get_ident())
            _restore()


def _restore() -> None:
    if not _threads and _outer_threshold and gc.get_threshold()[0] == _THRESHOLD:
        gc.set_threshold(_outer_threshold)


def _forget_other_threads() -> None:
    """The child of a fork has only one thread, so the others' blocks would never end."""
    _lock._at_fork_reinit()  # type: ignore[attr-defined]
    _threads.intersection_update({threading.get_ident()})
    _restore()


os.register_at_fork(after_in_child=_forget_other_threads)

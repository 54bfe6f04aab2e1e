"""Python's side of the pool of threads in `runtime`: setting it up, and how many it uses."""

import ctypes
import os
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ...ir.error import InternalError
from .cpu import host_cpu
from .runtime import layout

__all__ = [
    "POOL",
    "call_on_threads",
    "permanent_int64s",
    "set_up_pool",
    "thread_key",
    "thread_limit",
]

_STACK_BYTES = 8 << 20
"""As a main thread's usually is. A kernel needs far less, but it may call Python."""
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP}
"""Synchronous signals. If blocked, they would kill the process without running any handler."""

_libc = ctypes.PyDLL(None)  # None of these calls is worth giving up the GIL for.
_libc.aligned_alloc.restype = ctypes.c_void_p
_libc.pthread_getspecific.argtypes = [ctypes.c_ulong]
_libc.pthread_setspecific.argtypes = [ctypes.c_ulong, ctypes.c_size_t]


def thread_key(destructor: int | None = None) -> int:
    """Make a key for thread-local storage. `destructor` is called with the value at thread exit."""
    key = ctypes.c_ulong()
    if status := _libc.pthread_key_create(ctypes.byref(key), ctypes.c_void_p(destructor)):
        raise InternalError(f"cannot set up the threads of kernels: {os.strerror(status)}")
    return key.value


def permanent_int64s(count: int) -> Any:
    """Allocate zeroed memory that is never freed, since threads may outlive the interpreter."""
    size = 8 * (count + -count % layout.LINE)
    address = _libc.aligned_alloc(8 * layout.LINE, size)
    ctypes.memset(address, 0, size)
    return (ctypes.c_int64 * count).from_address(address)


POOL = permanent_int64s(layout.POOL_SIZE)
"""What the runtime knows as `tirjit.pool`."""
POOL[layout.LIMIT_KEY] = _LIMIT_KEY = thread_key()


def set_up_pool(functions: Mapping[str, int]) -> None:
    """Take the addresses of the pool's functions. No thread starts until a loop needs it."""
    POOL[layout.THREADS] = min(host_cpu().threads, layout.MOST_THREADS)
    POOL[layout.TEAM_KEY] = thread_key(functions["retire"])
    POOL[layout.SERVE] = functions["serve"]
    POOL[layout.CLOCK] = time.CLOCK_MONOTONIC
    POOL[layout.SET_MASK] = signal.SIG_SETMASK

    attributes = ctypes.byref(POOL, 8 * layout.THREAD_ATTRIBUTES)
    _libc.pthread_attr_init(attributes)
    _libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(_STACK_BYTES))
    blocked = ctypes.byref(POOL, 8 * layout.BLOCKED_SIGNALS)
    _libc.sigfillset(blocked)
    for fault in _FAULTS:
        _libc.sigdelset(blocked, fault)

    reset = ctypes.PYFUNCTYPE(None)(functions["reset"])
    reset()
    os.register_at_fork(after_in_child=reset)
    _follow_numba()


def _follow_numba() -> None:
    """Obey `numba.set_num_threads`, which starts Numba's threading layer and keeps the count there.

    To ask for the count would start the layer too. Numba has no event for that, so the function
    that it calls then is wrapped.
    """
    from numba.np.ufunc import parallel

    def note_counter() -> None:
        if counter := getattr(parallel, "_get_num_threads", None):
            POOL[layout.NUMBA_COUNT] = ctypes.cast(counter, ctypes.c_void_p).value

    def load_and_note(layer: Any) -> None:
        load(layer)
        note_counter()

    load = parallel._load_threading_functions
    parallel._load_threading_functions = load_and_note
    note_counter()


@contextmanager
def thread_limit(count: int) -> Iterator[None]:
    """Have this thread's loops use so many threads, at most, whatever Numba's count is."""
    before = _set_limit(count)
    try:
        yield
    finally:
        _set_limit(before)


def call_on_threads(count: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Make one call under a `thread_limit`, without the cost of a context manager."""
    before = _set_limit(count)
    try:
        return function(*arguments)
    finally:
        _set_limit(before)


def _set_limit(count: int) -> int:
    before: int = _libc.pthread_getspecific(_LIMIT_KEY)
    _libc.pthread_setspecific(_LIMIT_KEY, min(count, layout.MOST_THREADS))
    return before

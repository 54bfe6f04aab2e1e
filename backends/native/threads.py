"""Numba's pool of threads, as compiled code reaches it."""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from ...ir.providers import provided
from . import runtime
from .cpu import host_cpu

__all__ = ["STATE", "call_on_threads", "start_pool"]

STATE = (ctypes.c_int64 * runtime.STATE_SIZE)()
"""What the runtime knows as `tirjit.state`."""


def _is_pool_lost() -> bool:
    """Tell whether a parent started GNU OpenMP, whose threads a child lacks and cannot replace."""
    layer = getattr(sys.modules.get("numba.np.ufunc.parallel"), "_threading_layer", None)
    return layer == "omp" and "numba.np.ufunc.omppool" in provided("inherited_modules")


def start_pool() -> None:
    """Let parallel loops use the pool. Until then, or with one thread, they run serially."""
    if STATE[runtime.PARALLEL_FOR] or _is_pool_lost() or host_cpu().threads == 1:
        return
    import numba
    from llvmlite import binding

    numba.get_num_threads()  # This starts it.
    STATE[runtime.THREAD_COUNT] = binding.address_of_symbol("get_num_threads")
    STATE[runtime.PARALLEL_FOR] = binding.address_of_symbol("numba_parallel_for")


@cache
def _count_functions() -> tuple[Callable[[], int], Callable[[int], None]]:
    """Numba's wrappers of these take two locks."""
    from llvmlite import binding

    return (
        ctypes.PYFUNCTYPE(ctypes.c_int)(binding.address_of_symbol("get_num_threads")),
        ctypes.PYFUNCTYPE(None, ctypes.c_int)(binding.address_of_symbol("set_num_threads")),
    )


def call_on_threads(count: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call loaded code with some of the pool's threads. Other Python threads keep their counts."""
    if not STATE[runtime.PARALLEL_FOR]:
        return function(*arguments)
    get_count, set_count = _count_functions()
    before = get_count()
    set_count(min(count, host_cpu().threads))
    try:
        return function(*arguments)
    finally:
        set_count(before)


def _after_fork() -> None:
    STATE[runtime.BUSY] = 0
    if _is_pool_lost():
        STATE[runtime.PARALLEL_FOR] = 0


os.register_at_fork(after_in_child=_after_fork)

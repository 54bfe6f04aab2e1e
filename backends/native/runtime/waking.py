"""Starting threads, putting them to sleep and waking them.

A thread first sets `IS_ASLEEP` and then looks once more for news. Whoever has news first publishes
it and then looks at `IS_ASLEEP`. So at least one of the two sees the other.
"""

from typing import Any

from ..language import (
    address,
    atomic_exchange,
    atomic_load,
    atomic_store,
    call_symbol,
    int32,
    int64,
    local,
    symbol,
)
from . import layout as at

__all__ = ["fall_asleep", "now", "prepare_sleeper", "prepare_to_sleep", "try_wake", "wake"]

RETRY_NANOSECONDS = 1_000_000_000
"""How long to wait after `pthread_create` has failed."""
LOCK_TRIES = 64


def now() -> Any:
    """Give the monotonic clock, in nanoseconds."""
    time = local(int64, 2)
    call_symbol("clock_gettime", symbol("tirjit.pool")[at.CLOCK], time)
    return time[0] * 1_000_000_000 + time[1]


def prepare_sleeper(sleeper: Any) -> Any:
    call_symbol("pthread_mutex_init", address(sleeper, at.MUTEX), 0)
    call_symbol("pthread_cond_init", address(sleeper, at.CONDITION), 0)
    return 0


def prepare_to_sleep(sleeper: Any) -> Any:
    """Call this, check once more for work, and then call `fall_asleep`. No wake-up is lost."""
    call_symbol("pthread_mutex_lock", address(sleeper, at.MUTEX))
    return atomic_exchange(sleeper, at.IS_ASLEEP, 1)


def fall_asleep(sleeper: Any, has_news: Any) -> Any:
    mutex = address(sleeper, at.MUTEX)
    if has_news:
        atomic_store(sleeper, at.IS_ASLEEP, 0)
    while atomic_load(sleeper, at.IS_ASLEEP) != 0:
        call_symbol("pthread_cond_wait", address(sleeper, at.CONDITION), mutex)
    return call_symbol("pthread_mutex_unlock", mutex)


def _signal_and_unlock(sleeper: Any) -> Any:
    was_asleep = atomic_exchange(sleeper, at.IS_ASLEEP, 0)
    call_symbol("pthread_mutex_unlock", address(sleeper, at.MUTEX))
    if was_asleep != 0:
        call_symbol("pthread_cond_signal", address(sleeper, at.CONDITION))
    return 0


def wake(sleeper: Any) -> Any:
    """Wake a thread, waiting for its mutex if need be."""
    if atomic_load(sleeper, at.IS_ASLEEP) != 0:
        call_symbol("pthread_mutex_lock", address(sleeper, at.MUTEX))
        _signal_and_unlock(sleeper)
    return 0


def try_wake(worker: Any) -> Any:
    """Start or wake a worker, but never wait for it. Give 0 if that must be tried again."""
    if atomic_load(worker, at.IS_STARTED) == 0:
        return _start(worker)
    for _ in range(LOCK_TRIES):  # It may have lost its core on the way to sleep, with the mutex.
        if atomic_load(worker, at.IS_ASLEEP) == 0:
            return 1
        if int64(int32(call_symbol("pthread_mutex_trylock", address(worker, at.MUTEX)))) == 0:
            _signal_and_unlock(worker)
            return 1
    return 0


def _start(worker: Any) -> Any:
    if now() < atomic_load(worker, at.RETRY_AT) or atomic_exchange(worker, at.IS_STARTED, 1) != 0:
        return 1
    pool, thread, own_mask = symbol("tirjit.pool"), local(int64, 1), local(int64, at.LINE)
    # A thread inherits the mask, so no signal can reach it before its first instruction.
    call_symbol("pthread_sigmask", pool[at.SET_MASK], address(pool, at.BLOCKED_SIGNALS), own_mask)
    attributes = address(pool, at.THREAD_ATTRIBUTES)
    error = call_symbol("pthread_create", thread, attributes, pool[at.SERVE], worker)
    call_symbol("pthread_sigmask", pool[at.SET_MASK], own_mask, 0)
    if int64(int32(error)) == 0:
        call_symbol("pthread_detach", thread[0])
    else:  # The others take over its share.
        atomic_store(worker, at.RETRY_AT, now() + RETRY_NANOSECONDS)
        atomic_store(worker, at.IS_STARTED, 0)
    return 1

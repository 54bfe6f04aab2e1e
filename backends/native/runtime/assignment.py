"""Which workers help which caller.

Each calling thread counts as one of the pool's threads, and the workers are divided evenly among
the callers. An assignment lasts until the callers change, so a worker keeps its share of each loop
from launch to launch. It affects only speed: a caller finishes its loop even if no worker helps.
"""

from typing import Any

from ..language import (
    address,
    atomic_add,
    atomic_exchange,
    atomic_load,
    atomic_store,
    call_symbol,
    int64,
    pointer,
    symbol,
)
from . import layout as at
from .waking import now, prepare_sleeper

__all__ = ["assign_workers", "new_team", "retire", "review"]

ACTIVE_NANOSECONDS = 2_000_000
"""A caller keeps its workers this long after a loop, to cover the serial work before its next."""
REVIEW_NANOSECONDS = 250_000
"""How often a caller that lacks workers looks whether the others have gone."""


def new_team() -> Any:
    """Give this thread a team, which an ended thread may have left, or 0 if memory is short."""
    pool = symbol("tirjit.pool")
    call_symbol("pthread_mutex_lock", address(pool, at.ASSIGNMENT_MUTEX))
    team = pointer(pool[at.FIRST_TEAM], int64)
    while address(team) != 0 and atomic_exchange(team, at.IS_OWNED, 1) != 0:
        team = pointer(team[at.NEXT_TEAM], int64)
    if address(team) == 0:
        # The alignment leaves room for a position in the low bits of the address.
        size = 8 * (at.FIRST_SHARE + at.LINE * pool[at.THREADS])
        size += at.MOST_THREADS - size % at.MOST_THREADS
        team = pointer(call_symbol("aligned_alloc", at.MOST_THREADS, size), int64)
        if address(team) != 0:
            call_symbol("memset", team, 0, size)
            prepare_sleeper(team)
            team[at.IS_OWNED] = 1
            team[at.NEXT_TEAM] = pool[at.FIRST_TEAM]
            pool[at.FIRST_TEAM] = address(team)
    call_symbol("pthread_mutex_unlock", address(pool, at.ASSIGNMENT_MUTEX))
    call_symbol("pthread_setspecific", pool[at.TEAM_KEY], team)
    return address(team)


def retire(team: Any) -> Any:
    """Free the team of a thread that ends. Python, as it exits, ends a worker that calls it."""
    if address(team) != at.IN_WORKER:
        atomic_store(team, at.LEFT_AT, 0)
        atomic_store(team, at.IS_OWNED, 0)
    return 0


def review(team: Any, time: Any) -> Any:
    """Reassign the workers for a team that lacks some, if it is inactive or has waited enough."""
    age = time - atomic_load(symbol("tirjit.pool"), at.ASSIGNED_AT)
    if atomic_load(team, at.IS_ACTIVE) == 0 or age > REVIEW_NANOSECONDS:
        assign_workers()
    return 0


def assign_workers() -> Any:
    pool = symbol("tirjit.pool")
    call_symbol("pthread_mutex_lock", address(pool, at.ASSIGNMENT_MUTEX))
    active = _active_teams(pool)
    spare, is_wanted = pool[at.THREADS] - atomic_load(pool, at.CALLERS), True
    while spare > 0 and is_wanted:
        team, is_wanted = pointer(active, int64), False
        while address(team) != 0 and spare > 0:
            if team[at.ASSIGNED] + 1 < atomic_load(team, at.DEMAND):
                team[at.ASSIGNED] += 1
                spare -= 1
                is_wanted = True
            team = pointer(team[at.NEXT_ACTIVE], int64)

    team, posted = pointer(active, int64), int64(0)
    while address(team) != 0:
        _post_members(pool, team, posted)
        posted += team[at.ASSIGNED]
        team = pointer(team[at.NEXT_ACTIVE], int64)
    for number in range(posted, pool[at.THREADS] - 1):
        _post(pool, number, 0)
    return call_symbol("pthread_mutex_unlock", address(pool, at.ASSIGNMENT_MUTEX))


def _active_teams(pool: Any) -> Any:
    """Give the list of the teams that are in a loop, or have just been."""
    time, active, callers = now(), int64(0), int64(0)
    team = pointer(pool[at.FIRST_TEAM], int64)
    while address(team) != 0:
        is_recent = time - atomic_load(team, at.LEFT_AT) < ACTIVE_NANOSECONDS
        if is_recent or atomic_load(team, at.IS_RUNNING) != 0:
            team[at.ASSIGNED] = 0
            team[at.NEXT_ACTIVE] = active
            active = address(team)
            callers += 1
            atomic_store(team, at.IS_ACTIVE, 1)
        else:
            atomic_store(team, at.IS_ACTIVE, 0)
            atomic_store(team, at.MEMBERS, 0)
        team = pointer(team[at.NEXT_TEAM], int64)
    atomic_store(pool, at.CALLERS, callers)
    atomic_store(pool, at.ASSIGNED_AT, time)
    return active


def _post_members(pool: Any, team: Any, first: Any) -> Any:
    if first != team[at.FIRST_WORKER] or team[at.ASSIGNED] != team[at.MEMBERS]:
        for member in range(team[at.ASSIGNED]):
            _post(pool, first + member, address(team) + 1 + member)
        atomic_store(team, at.FIRST_WORKER, first)
        atomic_store(team, at.MEMBERS, team[at.ASSIGNED])
        atomic_add(team, at.EPOCH, 1)  # Those who are in its loop now wake the newcomers.
    return 0


def _post(pool: Any, number: Any, post: Any) -> Any:
    field = at.WORKERS + at.SLEEPER_SIZE * number + at.POST
    if pool[field] != post:
        atomic_store(pool, field, post)
    return 0

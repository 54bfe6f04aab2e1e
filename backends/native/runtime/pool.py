"""Running a parallel loop on a team of threads.

The iterations are cut into a share for each position in the team. A thread takes chunks from its
own share, whose data is still in its cache from the last launch, and then from those that a bitmap
shows to be unfinished. The caller visits every share, so it finishes even with no worker. It then
closes the loop, and waits only for the workers that had entered.

Workers that are awake see a launch by themselves. Sleeping ones are woken down a tree, each by a
thread that has found iterations left, so the waking stops when the work runs out.
"""

from typing import Any

from ..language import (
    address,
    atomic_add,
    atomic_exchange,
    atomic_load,
    atomic_store,
    call_address,
    call_symbol,
    int32,
    int64,
    local,
    local_zeros,
    pointer,
    popcount,
    symbol,
)
from . import layout as at
from .assignment import assign_workers, new_team, retire, review
from .waking import fall_asleep, now, prepare_sleeper, prepare_to_sleep, try_wake, wake

__all__ = ["claim", "launch", "launch_alone", "reset", "retire", "serve"]

CHUNKS_IN_SHARE = 16
CHILDREN = 4
"""The fan-out of the wake-up tree. Waking a thread costs a tenth of its wake-up latency."""

# In nanoseconds.
SPIN = 100_000
"""A few times what it costs to sleep and be woken."""
SPIN_WITHOUT_YIELDING = 2_000
LEAST_SHARE = 2_000
"""A few times what it costs a spinning worker to enter a loop and to leave it."""
OVERDUE = 10 * LEAST_SHARE
"""A loop that was given few threads, and lasts this long, was misjudged."""

CLOSED = -(1 << 62)
"""`ENTERED` stays negative, however many workers arrive after the loop is closed."""
SCRAMBLE = 0x5851F42D


def reset() -> Any:
    """Make a pool with no threads yet: at first, and in the child of a fork."""
    pool = symbol("tirjit.pool")
    pool[at.FIRST_TEAM] = 0
    pool[at.CALLERS] = 0
    call_symbol("pthread_mutex_init", address(pool, at.ASSIGNMENT_MUTEX), 0)
    for number in range(pool[at.THREADS] - 1):
        worker = pointer(address(pool, at.WORKERS + at.SLEEPER_SIZE * number), int64)
        call_symbol("memset", worker, 0, 8 * at.SLEEPER_SIZE)
        prepare_sleeper(worker)
    return call_symbol("pthread_setspecific", pool[at.TEAM_KEY], 0)


def launch(body: int, closure: int, first: int, count: int, slots: Any) -> Any:
    """Run a parallel loop. One inside another stays on its thread."""
    pool = symbol("tirjit.pool")
    threads = _thread_count(pool) if count > 1 else 1
    team = pointer(_idle_team(pool) if threads > 1 else 0, int64)
    if address(team) == 0:
        return launch_alone(body, closure, first, count, slots)

    chunk = local_zeros(int64, at.LINE)
    atomic_store(team, at.IS_RUNNING, 1)
    if atomic_load(team, at.DEMAND) != threads:
        atomic_store(team, at.DEMAND, threads)
        assign_workers()
    elif atomic_load(team, at.MEMBERS) + 1 < threads:
        review(team, now())

    useful = wanted = team[at.USEFUL] = min(threads, count)
    record = pointer(0, int64)
    if useful > 2:  # One helper is always wanted, so a smaller loop needs no clock.
        record = pointer(_record_of(team, body, count), int64)
        team[at.STARTED_AT] = now()
        if record[1] != 0:
            wanted = min(max(record[1] // LEAST_SHARE, 2), useful)
    team[at.BODY] = body
    team[at.CLOSURE] = closure
    _open(team, first, count, wanted)
    _work(team, chunk)
    if address(record) != 0:
        # The same loop may be longer at another call, with other sizes inside: forget slowly.
        parts = min((count - 1) // max(chunk[at.TAKEN], 1) + 1, at.MOST_THREADS)
        work = (now() - team[at.STARTED_AT]) * parts
        record[1] = max(work, record[1] - record[1] // 4)
    _close(team)

    if atomic_load(pool, at.CALLERS) > 1:
        atomic_store(team, at.LEFT_AT, now())
    atomic_store(team, at.IS_RUNNING, 0)
    if atomic_load(team, at.HAS_FAILED) == 0:
        return 0
    slots[1] = team[at.DETAILS]
    slots[2] = team[at.DETAILS + 1]
    return team[at.STATUS]


def launch_alone(body: int, closure: int, first: int, count: int, slots: Any) -> Any:
    """Run a parallel loop on this thread, as one chunk."""
    if count <= 0:
        return 0
    chunk = local_zeros(int64, at.LINE)
    chunk[at.START] = first
    chunk[at.STOP] = first + count
    chunk[at.SHARES_LEFT] = 1
    return call_address(body, closure, slots, chunk)


def _thread_count(pool: Any) -> Any:
    count = call_symbol("pthread_getspecific", pool[at.LIMIT_KEY])
    ask_numba = atomic_load(pool, at.NUMBA_COUNT)
    if count == 0 and ask_numba != 0:
        count = int64(int32(call_address(ask_numba)))
    return min(count, pool[at.THREADS]) if count > 0 else pool[at.THREADS]


def _idle_team(pool: Any) -> Any:
    """Give this thread's team, or 0 if the thread is in a parallel loop already."""
    team = call_symbol("pthread_getspecific", pool[at.TEAM_KEY])
    if team == 0:
        return new_team()
    return 0 if team == at.IN_WORKER or pointer(team, int64)[at.IS_RUNNING] != 0 else team


def _record_of(team: Any, body: Any, count: Any) -> Any:
    """Give the address of a loop's place in the history. Its work is 0 if it is new there."""
    key = body ^ (count % (1 << 30)) * SCRAMBLE
    place = (key % (1 << 31) * SCRAMBLE >> 24) % (1 << at.HISTORY_BITS)
    record = pointer(address(team, at.HISTORY + 2 * place), int64)
    if record[0] != key:
        record[0] = key
        record[1] = 0
    return address(record)


def _open(team: Any, first: Any, count: Any, wanted: Any) -> Any:
    shares, end = min(wanted, atomic_load(team, at.MEMBERS) + 1), first
    for share in range(shares):
        team[at.FIRST_SHARE + at.LINE * share + at.NEXT] = end
        end += (first + count - end) // (shares - share)
        team[at.FIRST_SHARE + at.LINE * share + at.END] = end
    for word in range(at.MOST_THREADS // at.SHARES_IN_WORD):
        bits = min(max(shares - word * at.SHARES_IN_WORD, 0), at.SHARES_IN_WORD)
        team[at.UNFINISHED + word] = (1 << bits) - 1
    call_symbol("fegetenv", address(team, at.FLOAT_ENVIRONMENT))
    team[at.SHARES] = shares
    team[at.STEP] = max(count // (shares * CHUNKS_IN_SHARE), 1)
    team[at.HAS_FAILED] = 0
    team[at.LEFT] = 0
    atomic_store(team, at.WANTED, wanted)
    atomic_store(team, at.ENTERED, 0)  # Whoever enters after this sees all of the above.
    return atomic_add(team, at.EPOCH, 1)


def _close(team: Any) -> Any:
    """Wait for the workers that have entered. The last to leave brings `LEFT` up to 0."""
    entered = atomic_exchange(team, at.ENTERED, CLOSED)
    if atomic_add(team, at.LEFT, 0 - entered) == entered:
        return 0
    # Spin: `sched_yield` would give a busy process a whole time slice, and most waits are short.
    deadline = now() + SPIN
    while atomic_load(team, at.LEFT) != 0:
        if now() > deadline:
            prepare_to_sleep(team)
            fall_asleep(team, atomic_load(team, at.LEFT) == 0)
    return 0


def serve(worker: Any) -> Any:
    """Be a worker, for as long as the process lives."""
    call_symbol("pthread_setspecific", symbol("tirjit.pool")[at.TEAM_KEY], at.IN_WORKER)
    seen = local_zeros(int64, 2)
    while True:
        if _wait(worker, seen) != 0:
            _help(worker, seen[0])


def _wait(worker: Any, seen: Any) -> Any:
    """Spin until the worker is called, and give 1. Failing that, sleep until it is woken."""
    start = now()
    while _is_called(worker, seen) == 0:
        idle = now() - start
        if idle > SPIN:
            prepare_to_sleep(worker)
            is_called = _is_called(worker, seen)
            fall_asleep(worker, is_called != 0)
            return is_called
        if idle > SPIN_WITHOUT_YIELDING:
            call_symbol("sched_yield")  # The caller itself may be waiting for this core.
    return 1


def _is_called(worker: Any, seen: Any) -> Any:
    """Tell whether a worker has a new loop or team, and record its post and the team's epoch."""
    post = atomic_load(worker, at.POST)
    if post == 0:
        return 0
    position = post % at.MOST_THREADS
    team = pointer(post - position, int64)
    epoch = atomic_load(team, at.EPOCH)
    if (post == seen[0] and epoch == seen[1]) or position >= atomic_load(team, at.WANTED):
        return 0
    seen[0] = post
    seen[1] = epoch
    return 1


def _help(worker: Any, post: Any) -> Any:
    chunk = local_zeros(int64, at.LINE)
    chunk[at.POSITION] = post % at.MOST_THREADS
    chunk[at.WORKER] = address(worker)
    team = pointer(post - chunk[at.POSITION], int64)
    if atomic_add(team, at.ENTERED, 1) >= 0:
        # Rounding, and flushing to zero, must not depend on which thread runs an iteration.
        call_symbol("fesetenv", address(team, at.FLOAT_ENVIRONMENT))
        _work(team, chunk)
        if atomic_add(team, at.LEFT, 1) == -1:
            wake(team)
    return 0


def _work(team: Any, chunk: Any) -> Any:
    """Run chunks on this thread. Of several failures, the first to be reported is kept."""
    chunk[at.TEAM] = address(team)
    chunk[at.SHARE] = chunk[at.POSITION] % team[at.SHARES]
    chunk[at.SHARES_LEFT] = team[at.SHARES]
    slots = local(int64, 3)
    status = call_address(team[at.BODY], team[at.CLOSURE], slots, chunk)
    if status != 0 and atomic_exchange(team, at.HAS_FAILED, 1) == 0:
        team[at.STATUS] = status
        team[at.DETAILS] = slots[1]
        team[at.DETAILS + 1] = slots[2]
    return 0


def claim(chunk: Any) -> Any:
    """Take the next iterations for this thread, or give 0."""
    if chunk[at.TEAM] == 0:
        is_first = chunk[at.SHARES_LEFT]
        chunk[at.SHARES_LEFT] = 0
        return is_first
    team, position = pointer(chunk[at.TEAM], int64), chunk[at.POSITION]
    if atomic_load(team, at.HAS_FAILED) != 0:
        return 0
    if position == 0:
        _ask_for_more(team)
    elif position >= atomic_load(team, at.WANTED):
        return 0  # It was called to an earlier loop.
    elif atomic_load(pointer(chunk[at.WORKER], int64), at.POST) != address(team) + position:
        return 0  # It has been assigned to another caller.
    epoch = atomic_load(team, at.EPOCH)
    if epoch != chunk[at.SEEN_EPOCH] and _wake_children(team, position) != 0:
        chunk[at.SEEN_EPOCH] = epoch
    return _take(team, chunk)


def _ask_for_more(team: Any) -> Any:
    """Get threads in the middle of a loop: those of callers that have gone, or those held back."""
    useful = team[at.USEFUL]
    if atomic_load(team, at.MEMBERS) + 1 < useful:
        review(team, now())
    if team[at.WANTED] < useful and now() - team[at.STARTED_AT] > OVERDUE:
        atomic_store(team, at.WANTED, useful)
        atomic_add(team, at.EPOCH, 1)
    return 0


def _wake_children(team: Any, position: Any) -> Any:
    """Wake a position's children in the tree. Give 0 if that must be tried again."""
    pool, is_done = symbol("tirjit.pool"), int64(1)
    before_first = atomic_load(team, at.FIRST_WORKER) - 1
    size = min(atomic_load(team, at.WANTED), atomic_load(team, at.MEMBERS) + 1)
    size = min(size, pool[at.THREADS] - 1 - before_first)  # Workers may be half assigned.
    for child in range(CHILDREN * position + 1, min(CHILDREN * (position + 1) + 1, size)):
        number = before_first + child
        worker = pointer(address(pool, at.WORKERS + at.SLEEPER_SIZE * number), int64)
        is_awake = atomic_load(worker, at.IS_STARTED) > atomic_load(worker, at.IS_ASLEEP)
        if not is_awake and _next_unfinished(team, 0) < team[at.SHARES]:
            is_done = is_done & try_wake(worker)
    return is_done


def _take(team: Any, chunk: Any) -> Any:
    """Look for iterations in each share once, starting with this thread's own."""
    step, shares = team[at.STEP], team[at.SHARES]
    while chunk[at.SHARES_LEFT] > 0:
        number = chunk[at.SHARE]
        share = pointer(address(team, at.FIRST_SHARE + at.LINE * number), int64)
        start = atomic_add(share, at.NEXT, step)
        left = share[at.END] - start
        if left <= step:
            if left > 0:
                bit = 1 << number % at.SHARES_IN_WORD
                atomic_add(team, at.UNFINISHED + number // at.SHARES_IN_WORD, 0 - bit)
            following = _next_unfinished(team, number + 1)
            if following == shares:
                following += _next_unfinished(team, 0)
            chunk[at.SHARE] = following % shares
            chunk[at.SHARES_LEFT] -= following - number
        if left > 0:
            chunk[at.START] = start
            chunk[at.STOP] = start + min(step, left)
            chunk[at.TAKEN] += min(step, left)
            return 1
    return 0


def _next_unfinished(team: Any, number: Any) -> Any:
    """Give the first unfinished share from this one on, or else the count of shares."""
    while number < team[at.SHARES]:
        offset = number % at.SHARES_IN_WORD
        bits = atomic_load(team, at.UNFINISHED + number // at.SHARES_IN_WORD) >> offset
        if bits != 0:
            return number + popcount((bits - 1) & ~bits)
        number += at.SHARES_IN_WORD - offset
    return team[at.SHARES]

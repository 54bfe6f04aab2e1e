"""What kernels call for threads and heap memory. It is compiled and cached as a kernel is."""

from typing import Any

from .language import (
    address,
    atomic_add,
    atomic_exchange,
    atomic_load,
    call_address,
    call_symbol,
    int32,
    int64,
    local,
    pointer,
    symbol,
)

__all__ = ["allocate", "claim", "free_blocks", "launch", "release", "run_task"]

THREAD_FUNCTIONS = ("launch", "claim", "run_task")
HEAP_FUNCTIONS = ("allocate", "release", "free_blocks")
"""Each group is compiled when a kernel first needs it."""

LINE = 8
"""The integers in a cache line. What one thread writes often has a line to itself."""

# The state of the process, which `loader` and `threads` set up. Without a pool, PARALLEL_FOR is 0.
PARALLEL_FOR, THREAD_COUNT, RUN_TASK, BLOCKS_KEY, BUSY = 0, 1, 2, 3, 2 * LINE
STATE_SIZE = 4 * LINE

# A team runs one parallel loop. After its own line comes one for each thread's share of the loop.
WORKER, CLOSURE, SLOTS, THREADS, STEP, STATUS, HAS_FAILED = range(7)
NEXT, END = range(2)
MOST_THREADS = 256
TEAM_SIZE = LINE * (1 + MOST_THREADS)
CHUNKS_IN_SHARE = 16

# A chunk is one thread's iterations of the moment, and where it will look for more.
START, STOP, TEAM, SHARE, SHARES_LEFT = range(5)

# A block of the heap starts with a line of its own. Each thread keeps a list of its free blocks.
CAPACITY, FOLLOWING, BYTES_KEPT = range(3)
BLOCK_HEADER = 64
MOST_BYTES_KEPT = 256 << 20
LARGEST_BLOCK = 1 << 56


def launch(worker: int, closure: int, first: int, count: int, slots: Any) -> Any:
    """Run a parallel loop, on this thread alone if the pool is at work already."""
    if count <= 0:
        return 0
    state = symbol("tirjit.state")
    threads = 1
    if count > 1 and state[PARALLEL_FOR] != 0 and atomic_load(state, BUSY) == 0:
        threads = min(int64(int32(call_address(state[THREAD_COUNT]))), MOST_THREADS)
    if threads <= 1 or atomic_exchange(state, BUSY, 1) != 0:
        chunk = local(int64, LINE)
        chunk[START] = first
        chunk[STOP] = first + count
        chunk[TEAM] = 0
        chunk[SHARES_LEFT] = 1
        return call_address(worker, closure, slots, chunk)

    team = local(int64, TEAM_SIZE)
    team[WORKER] = worker
    team[CLOSURE] = closure
    team[SLOTS] = address(slots)
    team[THREADS] = threads
    team[STEP] = max(count // (threads * CHUNKS_IN_SHARE), 1)
    team[STATUS] = 0
    team[HAS_FAILED] = 0
    end = first
    for share in range(threads):
        team[LINE + LINE * share + NEXT] = end
        end = end + (first + count - end) // (threads - share)
        team[LINE + LINE * share + END] = end

    # Numba's pool runs a ufunc's loop. Over an array at address 0 with a stride of 1, the address
    # that a task is given is its number.
    array = local(int64, 3)
    array[0] = 0
    array[1] = threads
    array[2] = 1
    length, stride = address(array, 1), address(array, 2)
    call_address(state[PARALLEL_FOR], state[RUN_TASK], array, length, stride, team, 0, 1, threads)
    atomic_exchange(state, BUSY, 0)
    return team[STATUS]


def run_task(number: Any, length: Any, stride: Any, team: Any) -> Any:
    """Work on one thread. Of several failures, the first to be reported is kept."""
    chunk = local(int64, LINE)
    chunk[TEAM] = address(team)
    chunk[SHARE] = number[0] % team[THREADS]
    chunk[SHARES_LEFT] = team[THREADS]
    details = local(int64, 3)
    status = call_address(team[WORKER], team[CLOSURE], details, chunk)
    if status != 0 and atomic_exchange(team, HAS_FAILED, 1) == 0:
        team[STATUS] = status
        slots = pointer(team[SLOTS], int64)
        slots[1] = details[1]
        slots[2] = details[2]
    return 0


def claim(chunk: Any) -> Any:
    """Take iterations from this thread's share, or after that from another's.

    So a thread runs the same iterations at each launch, with their data still in its cache, unless
    one is held up.
    """
    if chunk[TEAM] == 0:
        is_first = chunk[SHARES_LEFT]
        chunk[SHARES_LEFT] = 0
        return is_first
    team = pointer(chunk[TEAM], int64)
    while chunk[SHARES_LEFT] > 0 and atomic_load(team, HAS_FAILED) == 0:
        share = pointer(address(team, LINE + LINE * chunk[SHARE]), int64)
        start = atomic_add(share, NEXT, team[STEP])
        if start < share[END]:
            chunk[START] = start
            chunk[STOP] = min(start + team[STEP], share[END])
            return 1
        chunk[SHARE] = (chunk[SHARE] + 1) % team[THREADS]
        chunk[SHARES_LEFT] = chunk[SHARES_LEFT] - 1
    return 0


def allocate(size: int) -> Any:
    """Give the address of some bytes at the start of a cache line, or 0.

    Kernels release in the reverse order, so a repeated call gets the same blocks back. `malloc`
    would return large ones to the system, and each call would fault their pages in anew.
    """
    if size > LARGEST_BLOCK:
        return 0
    key = symbol("tirjit.state")[BLOCKS_KEY]
    block = pointer(call_symbol("pthread_getspecific", key), int64)
    if address(block) != 0:
        call_symbol("pthread_setspecific", key, block[FOLLOWING])
        if block[CAPACITY] >= size:
            return address(block) + BLOCK_HEADER
        call_symbol("free", block)
    capacity = (size + BLOCK_HEADER - 1) // BLOCK_HEADER * BLOCK_HEADER
    block = pointer(call_symbol("aligned_alloc", BLOCK_HEADER, BLOCK_HEADER + capacity), int64)
    if address(block) == 0:
        return 0
    block[CAPACITY] = capacity
    return address(block) + BLOCK_HEADER


def release(data: int) -> Any:
    if data == 0:
        return 0
    key = symbol("tirjit.state")[BLOCKS_KEY]
    block = pointer(data - BLOCK_HEADER, int64)
    block[FOLLOWING] = call_symbol("pthread_getspecific", key)
    block[BYTES_KEPT] = block[CAPACITY]
    if block[FOLLOWING] != 0:
        block[BYTES_KEPT] = block[CAPACITY] + pointer(block[FOLLOWING], int64)[BYTES_KEPT]
    if block[BYTES_KEPT] > MOST_BYTES_KEPT:
        call_symbol("free", block)
    else:
        call_symbol("pthread_setspecific", key, block)
    return 0


def free_blocks(block: Any) -> Any:
    """Free the list of a thread that ends."""
    while address(block) != 0:
        following = block[FOLLOWING]
        call_symbol("free", block)
        block = pointer(following, int64)
    return 0

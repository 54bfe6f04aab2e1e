"""The pool's records. Each is an array of int64, and these are the indices of its fields.

No record is ever freed, so a worker that was held up can always look at the team that it last knew.
"""

LINE = 16
"""The integers in 128 bytes: a cache line on some CPUs, and a pair that others fetch together.
What is written during a loop is kept out of the lines that others only read."""

MOST_THREADS = 256

# A thread that can sleep, with a POSIX mutex and condition variable. A worker and a team start so.
IS_ASLEEP, MUTEX, CONDITION = 0, LINE, 2 * LINE
SLEEPER_SIZE = 3 * LINE

# A worker. Its POST is the address of its team plus its position there, or 0.
POST, IS_STARTED, RETRY_AT = range(1, 4)

# The process, known to the linker as `tirjit.pool`. `threads` fills the first line.
THREADS, NUMBA_COUNT, LIMIT_KEY, TEAM_KEY, CLOCK, SERVE, SET_MASK = range(7)
IN_WORKER = 1  # What a worker has under TEAM_KEY, where a caller has its team.
FIRST_TEAM, CALLERS, ASSIGNED_AT = range(LINE, LINE + 3)
ASSIGNMENT_MUTEX = 2 * LINE
THREAD_ATTRIBUTES = 3 * LINE
BLOCKED_SIGNALS = 4 * LINE
WORKERS = 5 * LINE
POOL_SIZE = WORKERS + MOST_THREADS * SLEEPER_SIZE

# A team: a calling thread, at position 0, and the workers that are assigned to it, from 1 up.
# The caller's own fields.
IS_RUNNING, LEFT_AT, STARTED_AT, USEFUL, STATUS, DETAILS = range(SLEEPER_SIZE, SLEEPER_SIZE + 6)
# The fields of `assignment`.
NEXT_TEAM, IS_OWNED, DEMAND, IS_ACTIVE, NEXT_ACTIVE, ASSIGNED, FIRST_WORKER, MEMBERS = range(
    4 * LINE, 4 * LINE + 8
)
# The loop. Idle members watch EPOCH, and those at positions below WANTED come when it changes.
EPOCH, WANTED, HAS_FAILED, BODY, CLOSURE, SHARES, STEP = range(5 * LINE, 5 * LINE + 7)
FLOAT_ENVIRONMENT = 5 * LINE + 8
# Who is in the loop, and a bit for each share that has iterations left.
ENTERED, LEFT, UNFINISHED = range(6 * LINE, 6 * LINE + 3)
SHARES_IN_WORD = 32
# Pairs of a loop's key and the nanoseconds of work that it took recently.
HISTORY, HISTORY_BITS = 7 * LINE, 8
# A line for each share.
FIRST_SHARE = HISTORY + (2 << HISTORY_BITS)
NEXT, END = range(2)

# A chunk: one thread's current iterations, which kernels read, and where it looks for more.
START, STOP, TEAM, SHARE, SHARES_LEFT, POSITION, WORKER, SEEN_EPOCH, TAKEN = range(9)

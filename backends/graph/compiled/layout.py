"""The layout of programs, frames, slots, blocks and the profiler's log, as indices of int64s.

The header of a frame and the size of a slot are part of the library format.
"""

# A program's table: the size and first contents of a frame, the Python function that raises what a
# frame records, and the frames that no call is using.
FRAME_BYTES, NEW_FRAME, RAISE_FAILURE, IDLE_FRAMES = range(4)
PROGRAM_SIZE = IDLE_FRAMES + 64

# The registers at the start of a frame. A function that is called gets its caller's CHILD.
ROOT, CHILD, DEPTH = range(3)
# The address of a new frame's registers, and where its arena and the root's scratch space start.
TEMPLATE, ARENA, SCRATCH = range(3, 6)
# The state of a call, in the root frame. THREAD is the thread state while the GIL is released.
# GIVEN is the list of values for Python. RECEIVED is the tuple from Python, read at POSITION.
STATUS, FAILED_STEP, KERNEL_FAILURE, THREAD, GIVEN, RECEIVED, POSITION = range(6, 13)
DEADLINE, PROFILE = range(13, 15)
HEADER_SIZE = 16

# The values of STATUS. RAISED means that Python's error indicator is set.
RAISED, KERNEL_FAILED, BAD_SHAPE, TOO_DEEP = range(1, 5)
MAX_DEPTH = 20_000
KEPT_DEPTH = 16
"""Deeper frames are freed when their call returns, and the others are reused."""

# A slot is four registers that refer to memory. While another slot or Python still refers to its
# block, `reserve` switches to a spare one, so a loop that rotates arrays allocates nothing.
DATA, BLOCK, SPARE, OLDER_SPARE = range(4)
SLOT_SIZE = 4

# A block's header. A block either keeps a Python OBJECT alive, or is followed by its own data.
# EXPORTS counts Python's arrays over it. IS_PUBLISHED says that other threads may reach it.
REFERENCES, EXPORTS, CAPACITY, OBJECT, IS_READ_ONLY, IS_PUBLISHED = range(6)
BLOCK_HEADER = 48
ALIGNMENT = 64
LARGEST_BLOCK = 1 << 56
PAGE, HUGE_BLOCK = 4096, 4 << 20

# Indices into `tirjit.process`, a table of addresses and settings that `program.py` fills in.
ARRAY_TYPE, NEW_ARRAY, SET_BASE, FREE_CAPSULE, NONE, DICT_TYPE = range(6)
COARSE_CLOCK, CLOCK, HUGE_PAGES, MAIN_THREAD, LAYOUTS_ARE_KNOWN, PROCESS_SIZE = range(6, 12)

# Of CPython's `Py_buffer` and NumPy's flags.
BUFFER_DATA, BUFFER_OWNER, BUFFER_IS_READ_ONLY, BUFFER_SHAPE = 0, 1, 4, 6
BUFFER_SIZE, WITH_SHAPE = 10, 8
READABLE_ARRAY, WRITABLE_ARRAY = 0x101, 0x501

# The log at PROFILE. A record has a step, its nanoseconds, and a kernel's count of inputs, which
# follow. For a step in Python, the address of a tuple follows instead.
LOG_END, LOG_CAPACITY, LOG_DRAIN, LOG_HEADER = range(4)
RECORD_HEADER, PYTHON_ARGUMENTS = 3, -1

# In nanoseconds, between two polls for signals.
MIN_POLL_INTERVAL, MAX_POLL_INTERVAL = 20_000_000, 250_000_000

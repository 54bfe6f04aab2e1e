"""What the native code of Relax functions calls. It is compiled and cached as a kernel is.

An operation takes a frame and a table of operands, whose first entry counts the rest. After a
failure the operations do nothing but drop memory, so generated code runs on to its end without
testing a status. The GIL is taken by the first operation that needs it, and let go by the next
kernel or turn of a loop.
"""

from typing import Any

from ..native.language import (
    address,
    atomic_add,
    atomic_load,
    byte_count,
    call_address,
    call_symbol,
    inlined,
    int32,
    int64,
    local,
    pointer,
    symbol,
)

__all__ = ["destroy", "free_capsule", "run"]

# The registers at the start of a frame. A function that is called gets its caller's CHILD.
ROOT, CHILD, DEPTH = range(3)
# The address of a new frame's registers, and where its arena and the root's scratch space start.
TEMPLATE, ARENA, SCRATCH = range(3, 6)
# The state of a call, in the root.
STATUS, FAILED_STEP, KERNEL_FAILURE, THREAD, GIVEN, RECEIVED, POSITION = range(6, 13)
DEADLINE, PROFILE = range(13, 15)
HEADER_SIZE = 16

# The values of STATUS. RAISED means that Python's error indicator is set.
RAISED, KERNEL_FAILED, BAD_SHAPE, TOO_DEEP = range(1, 5)
MOST_DEPTH = 20_000
KEPT_DEPTH = 16

# A slot is four registers that refer to memory. While another slot or Python still refers to its
# block, `reserve` turns to a spare one, so a loop that rotates arrays allocates nothing.
DATA, BLOCK, SPARE, OLDER_SPARE = range(4)
SLOT_SIZE = 4

# A block's header. One with an OBJECT holds that object, and otherwise its data follow.
REFERENCES, EXPORTS, CAPACITY, OBJECT, IS_READ_ONLY, IS_PUBLISHED = range(6)
BLOCK_HEADER = 48
ALIGNMENT = 64
LARGEST_BLOCK = 1 << 56
PAGE, HUGE_BLOCK = 4096, 4 << 20

# What `program.py` finds out about the process, as `tirjit.process`.
ARRAY_TYPE, NEW_ARRAY, SET_BASE, FREE_CAPSULE, NONE = range(5)
COARSE_CLOCK, CLOCK, HUGE_PAGES, MAIN_THREAD, PROCESS_SIZE = range(5, 10)

# Of CPython's `Py_buffer` and NumPy's flags.
BUFFER_DATA, BUFFER_IS_READ_ONLY, BUFFER_SHAPE, BUFFER_SIZE, WITH_SHAPE = 0, 4, 6, 10, 8
READABLE_ARRAY, WRITABLE_ARRAY = 0x101, 0x501

# The log at PROFILE. A record has a step, its nanoseconds, and a kernel's count of inputs, which
# follow. For a step in Python, the address of a tuple follows instead.
LOG_END, LOG_CAPACITY, LOG_DRAIN, LOG_HEADER = range(4)
RECORD_HEADER, PYTHON_ARGUMENTS = 3, -1

KERNEL_HEADER = 3
# In nanoseconds, between two looks for a signal.
LEAST_PAUSE, MOST_PAUSE = 20_000_000, 250_000_000


def run(own_frame: int, given: Any, count: int) -> Any:
    """A Python builtin, whose `self` is a frame's address. It takes an entry's, and a tuple.

    It gives the list of the entry's results, or None after a failure that the frame records.
    """
    frame = pointer(call_symbol("PyLong_AsLongLong", own_frame), int64)
    entry = call_symbol("PyLong_AsLongLong", given[0])
    arguments = given[1]
    is_main = call_symbol("PyThread_get_thread_ident") == symbol("tirjit.process")[MAIN_THREAD]
    frame[STATUS] = 0
    frame[DEADLINE] = -1 if is_main else 0
    frame[RECEIVED] = arguments
    frame[POSITION] = 0
    call_symbol("Py_IncRef", arguments)
    call_address(entry, frame)
    take_gil(frame)
    forget_received(frame)
    results = frame[GIVEN]
    frame[GIVEN] = 0
    if frame[STATUS] == 0 and results == 0:
        return call_symbol("PyList_New", 0)
    if frame[STATUS] == 0:
        return results
    call_symbol("Py_DecRef", results)
    if frame[STATUS] == RAISED:
        return 0
    call_symbol("Py_IncRef", symbol("tirjit.process")[NONE])
    return symbol("tirjit.process")[NONE]


def take_gil(root: Any) -> Any:
    if root[THREAD] != 0:
        call_symbol("PyEval_RestoreThread", root[THREAD])
        root[THREAD] = 0
    return 0


@inlined
def nanoseconds(clock: int) -> Any:
    time = local(int64, 2)
    call_symbol("clock_gettime", symbol("tirjit.process")[clock], time)
    return time[0] * 1_000_000_000 + time[1]


def is_running(frame: Any, operands: Any) -> Any:
    """Tell whether nothing has failed. Now and then, let the main thread handle its signals."""
    root = pointer(frame[ROOT], int64)
    if root[STATUS] == 0 and root[DEADLINE] != 0:
        now = nanoseconds(COARSE_CLOCK)
        if root[DEADLINE] < 0:
            root[DEADLINE] = now + LEAST_PAUSE
        elif now >= root[DEADLINE]:
            take_gil(root)
            # A busy Python thread keeps the GIL for milliseconds, so ask less often beside one.
            waited = nanoseconds(COARSE_CLOCK) - now
            root[DEADLINE] = now + min(max(50 * waited, LEAST_PAUSE), MOST_PAUSE)
            if int64(int32(call_symbol("PyErr_CheckSignals"))) != 0:
                root[STATUS] = RAISED
    if root[THREAD] == 0 and root[STATUS] == 0:
        forget_received(root)
        root[THREAD] = call_symbol("PyEval_SaveThread")
    return int64(root[STATUS] == 0)


def run_kernel(frame: Any, operands: Any) -> Any:
    """Operands: the step's number, the kernel, and its inputs."""
    if is_running(frame, operands) == 0:
        return 0
    root = pointer(frame[ROOT], int64)
    slots = pointer(address(root, root[SCRATCH]), int64)
    for place in range(operands[0] - 2):
        slots[KERNEL_HEADER + place] = frame[operands[3 + place]]
    start = start_timing(root)
    status = int64(int32(call_address(frame[operands[2]], slots)))
    if status != 0:
        root[STATUS] = KERNEL_FAILED
        root[FAILED_STEP] = operands[1]
        root[KERNEL_FAILURE] = status
    elif start != 0:
        inputs = pointer(address(slots, KERNEL_HEADER), int64)
        log_step(root, operands[1], start, operands[0] - 2, inputs)
    return 0


@inlined
def start_timing(root: Any) -> Any:
    return nanoseconds(CLOCK) if root[PROFILE] != 0 else 0


def log_step(root: Any, step: int, start: int, count: int, inputs: Any) -> Any:
    """Add a record to the profiler's log, which Python drains when it is full."""
    elapsed = nanoseconds(CLOCK) - start
    log = pointer(root[PROFILE], int64)
    length = max(count, -count)
    if log[LOG_END] + RECORD_HEADER + length > log[LOG_CAPACITY]:
        drain_log(root)
    if root[STATUS] == 0:
        record = pointer(address(log, log[LOG_END]), int64)
        record[0] = step
        record[1] = elapsed
        record[2] = count
        for place in range(length):
            record[RECORD_HEADER + place] = inputs[place]
        log[LOG_END] = log[LOG_END] + RECORD_HEADER + length
    return 0


def drain_log(root: Any) -> Any:
    if root[STATUS] == 0:
        take_gil(root)
        answer = call_symbol("PyObject_CallObject", pointer(root[PROFILE], int64)[LOG_DRAIN], 0)
        call_symbol("Py_DecRef", answer)
        if answer == 0:
            root[STATUS] = RAISED
    return 0


def new_block(capacity: int) -> Any:
    """Python's raw allocator needs no GIL, and `tracemalloc` sees it."""
    if capacity > LARGEST_BLOCK:
        return 0
    block = pointer(call_symbol("PyMem_RawMalloc", BLOCK_HEADER + ALIGNMENT + capacity), int64)
    if address(block) != 0:
        block[REFERENCES] = 1
        block[EXPORTS] = 0
        block[CAPACITY] = capacity
        block[OBJECT] = 0
        block[IS_READ_ONLY] = 0
        block[IS_PUBLISHED] = 0
        advice = symbol("tirjit.process")[HUGE_PAGES]
        if capacity >= HUGE_BLOCK and advice != 0:  # As NumPy does.
            call_symbol("madvise", (address(block) + PAGE) & -PAGE, capacity - PAGE, advice)
    return address(block)


@inlined
def data_of(block: int) -> Any:
    return (block + BLOCK_HEADER + ALIGNMENT - 1) & -ALIGNMENT


@inlined
def add_references(header: Any, count: int) -> Any:
    """Give the new count. No other thread can reach a block that Python has never been given."""
    if header[IS_PUBLISHED] != 0:
        return atomic_add(header, REFERENCES, count) + count
    header[REFERENCES] = header[REFERENCES] + count
    return header[REFERENCES]


def release_block(block: int) -> Any:
    header = pointer(block, int64)
    if block != 0 and add_references(header, -1) == 0:
        if header[OBJECT] != 0:
            state = call_symbol("PyGILState_Ensure")
            call_symbol("Py_DecRef", header[OBJECT])
            call_symbol("PyGILState_Release", state)
        call_symbol("PyMem_RawFree", block)
    return 0


@inlined
def bytes_of(frame: Any, operands: Any, first: int) -> Any:
    """Multiply an item size and the extents after it. Give -1 if one is negative."""
    size = operands[first]
    for place in range(first + 1, operands[0] + 1):
        if frame[operands[place]] < 0:
            return -1
        size = byte_count(size, frame[operands[place]])
    return size


def refuse_shape(frame: Any, operands: Any, first: int) -> Any:
    """Record the rank, the item size and the extents of a tensor that cannot be made."""
    root = pointer(frame[ROOT], int64)
    scratch = pointer(address(root, root[SCRATCH]), int64)
    root[STATUS] = BAD_SHAPE
    scratch[0] = operands[0] - first
    scratch[1] = operands[first]
    for axis in range(scratch[0]):
        scratch[2 + axis] = frame[operands[first + 1 + axis]]
    return 0


@inlined
def is_shared(block: int) -> Any:
    return int64(block != 0 and atomic_load(pointer(block, int64), REFERENCES) > 1)


def reserve(frame: Any, operands: Any) -> Any:
    """Give a slot memory that nothing else refers to. Operands: slot, item size, extents."""
    if pointer(frame[ROOT], int64)[STATUS] != 0:
        return 0
    size = bytes_of(frame, operands, 2)
    if size < 0:
        return refuse_shape(frame, operands, 2)
    slot = pointer(address(frame, operands[1]), int64)
    block = slot[BLOCK]
    turns = int64(0)
    while turns < 3 and is_shared(block) != 0:
        turns += 1
        if slot[OLDER_SPARE] == 0 and slot[SPARE] != 0 and is_shared(slot[SPARE]) == 0:
            slot[BLOCK] = slot[SPARE]
        else:
            slot[BLOCK] = slot[OLDER_SPARE]
            slot[OLDER_SPARE] = slot[SPARE]
        slot[SPARE] = block
        block = slot[BLOCK]
    if block == 0 or turns == 3 or pointer(block, int64)[CAPACITY] < size:
        release_block(block)
        # What has grown once, such as the cache of a decoder, is likely to grow again.
        slot[BLOCK] = new_block(size if block == 0 else size + min(size // 8, HUGE_BLOCK))
        if slot[BLOCK] == 0:
            return refuse_shape(frame, operands, 2)
    slot[DATA] = data_of(slot[BLOCK])
    return 0


def hold(frame: Any, operands: Any) -> Any:
    """Make the first slot refer to what the second does."""
    slot = pointer(address(frame, operands[1]), int64)
    source = pointer(address(frame, operands[2]), int64)
    if source[BLOCK] != slot[BLOCK]:
        if source[BLOCK] != 0:
            add_references(pointer(source[BLOCK], int64), 1)
        release_block(slot[BLOCK])
        slot[BLOCK] = source[BLOCK]
    slot[DATA] = source[DATA]
    return 0


def clear(slot: Any) -> Any:
    for place in range(BLOCK, SLOT_SIZE):
        if slot[place] != 0:
            release_block(slot[place])
            slot[place] = 0
    return 0


def drop(frame: Any, operands: Any) -> Any:
    for place in range(1, operands[0] + 1):
        clear(pointer(address(frame, operands[place]), int64))
    return 0


def copied_block(frame: Any, operands: Any, first: int) -> Any:
    """Copy the slot that is the first operand. An item size and extents start at `first`."""
    size = bytes_of(frame, operands, first)
    block = new_block(size)
    if block == 0:
        return refuse_shape(frame, operands, first)
    call_symbol("memcpy", data_of(block), frame[operands[1]], size)
    return block


def make_writable(frame: Any, operands: Any) -> Any:
    """Prepare a slot to be overwritten. Operands: slot, item size, extents."""
    if pointer(frame[ROOT], int64)[STATUS] != 0:
        return 0
    slot = pointer(address(frame, operands[1]), int64)
    header = pointer(slot[BLOCK], int64)
    if header[IS_READ_ONLY] != 0:
        slot[BLOCK] = copied_block(frame, operands, 2)
        slot[DATA] = data_of(slot[BLOCK])
        release_block(address(header))
    elif header[OBJECT] != 0:  # Its owner has given it up, so it can be a result without a copy.
        header[EXPORTS] = 0
    return 0


def enter(frame: Any, operands: Any) -> Any:
    """Give the frame for a call of another function, or 0."""
    if is_running(frame, operands) == 0:
        return 0
    root = pointer(frame[ROOT], int64)
    if frame[CHILD] == 0 and frame[DEPTH] < MOST_DEPTH:
        frame[CHILD] = call_symbol("PyMem_RawMalloc", 8 * root[SCRATCH])
        if frame[CHILD] != 0:
            child = pointer(frame[CHILD], int64)
            call_symbol("memcpy", child, root[TEMPLATE], 8 * root[SCRATCH])
            child[ROOT] = frame[ROOT]
            child[DEPTH] = frame[DEPTH] + 1
    if frame[CHILD] == 0:
        root[STATUS] = TOO_DEEP
    return frame[CHILD]


def leave(frame: Any, operands: Any) -> Any:
    """End a call. A frame is kept for the next one, unless it is deep in a recursion."""
    if frame[DEPTH] >= KEPT_DEPTH:
        free_child(frame)
    return 0


def free_child(frame: Any) -> Any:
    if frame[CHILD] != 0:
        destroy(pointer(frame[CHILD], int64))
        call_symbol("PyMem_RawFree", frame[CHILD])
        frame[CHILD] = 0
    return 0


def destroy(frame: Any) -> Any:
    """Free what a frame keeps from call to call: the slots of its arena, and its child."""
    free_child(frame)
    first = frame[ARENA]
    while first < frame[SCRATCH]:
        clear(pointer(address(frame, first), int64))
        first += SLOT_SIZE
    return 0


def with_python(frame: Any) -> Any:
    """Take the GIL and give the root, or give 0 after a failure."""
    root = pointer(frame[ROOT], int64)
    if root[STATUS] != 0:
        return 0
    take_gil(root)
    return address(root)


def give(root: Any, value: int) -> Any:
    """Add a new reference, or a failure to make one, to the list for Python."""
    if root[GIVEN] == 0 and value != 0:
        root[GIVEN] = call_symbol("PyList_New", 0)
    is_made = value != 0 and root[GIVEN] != 0
    if not is_made or int64(int32(call_symbol("PyList_Append", root[GIVEN], value))) != 0:
        root[STATUS] = RAISED
    call_symbol("Py_DecRef", value)
    return 0


def free_capsule(capsule: int) -> Any:
    block = call_symbol("PyCapsule_GetPointer", capsule, 0)
    atomic_add(pointer(block, int64), EXPORTS, -1)
    return release_block(block)


def give_array(frame: Any, operands: Any, block: int, data: int) -> Any:
    """Give a NumPy array that keeps a block alive."""
    root = pointer(frame[ROOT], int64)
    process = symbol("tirjit.process")
    header = pointer(block, int64)
    shape = pointer(address(root, root[SCRATCH]), int64)
    rank = operands[0] - 3
    for axis in range(rank):
        shape[axis] = frame[operands[4 + axis]]
    dtype = frame[operands[2]]
    flags = READABLE_ARRAY if header[IS_READ_ONLY] != 0 else WRITABLE_ARRAY
    call_symbol("Py_IncRef", dtype)
    kind = process[ARRAY_TYPE]
    array = call_address(process[NEW_ARRAY], kind, dtype, rank, shape, 0, data, flags, 0)
    if array == 0:
        return give(root, 0)
    base = header[OBJECT]
    if base != 0:
        call_symbol("Py_IncRef", base)
    else:
        base = call_symbol("PyCapsule_New", block, 0, process[FREE_CAPSULE])
        add_references(header, int64(base != 0))
        header[IS_PUBLISHED] = 1
    atomic_add(header, EXPORTS, 1)
    if base == 0 or int64(int32(call_address(process[SET_BASE], array, base))) != 0:
        call_symbol("Py_DecRef", array)
        return give(root, 0)
    return give(root, array)


def give_tensor(frame: Any, operands: Any) -> Any:
    """Operands: slot, NumPy's dtype, item size, extents."""
    if with_python(frame) != 0:
        give_array(frame, operands, frame[operands[1] + BLOCK], frame[operands[1]])
    return 0


def give_result(frame: Any, operands: Any) -> Any:
    """Like `give_tensor`, but copy memory that Python has: an argument, a constant, a result."""
    if with_python(frame) == 0:
        return 0
    if atomic_load(pointer(frame[operands[1] + BLOCK], int64), EXPORTS) == 0:
        return give_tensor(frame, operands)
    block = copied_block(frame, operands, 3)
    if block != 0:
        give_array(frame, operands, block, data_of(block))
    return release_block(block)


def give_object(frame: Any, operands: Any) -> Any:
    if with_python(frame) != 0:
        call_symbol("Py_IncRef", frame[operands[1]])
        give(pointer(frame[ROOT], int64), frame[operands[1]])
    return 0


def give_from(frame: Any, operands: Any, first: int) -> Any:
    for place in range(first, operands[0] + 1):
        if with_python(frame) != 0:
            number = call_symbol("PyLong_FromLongLong", frame[operands[place]])
            give(pointer(frame[ROOT], int64), number)
    return 0


def give_integers(frame: Any, operands: Any) -> Any:
    return give_from(frame, operands, 1)


def forget_received(root: Any) -> Any:
    call_symbol("Py_DecRef", root[RECEIVED])
    root[RECEIVED] = 0
    return 0


def call_python(frame: Any, operands: Any) -> Any:
    """Call a function on what has been given, for a tuple to take. Operands: step, function."""
    if with_python(frame) == 0:
        return 0
    root = pointer(frame[ROOT], int64)
    forget_received(root)
    arguments = int64(0)
    if root[GIVEN] != 0:
        arguments = call_symbol("PyList_AsTuple", root[GIVEN])
        call_symbol("Py_DecRef", root[GIVEN])
        root[GIVEN] = 0
    if call_symbol("PyErr_Occurred") == 0:
        start = start_timing(root)
        root[RECEIVED] = call_symbol("PyObject_CallObject", frame[operands[2]], arguments)
        root[POSITION] = 0
        if start != 0 and root[RECEIVED] != 0:
            inputs = local(int64, 1)
            inputs[0] = arguments
            log_step(root, operands[1], start, PYTHON_ARGUMENTS, inputs)
            drain_log(root)  # While the arguments are alive.
    call_symbol("Py_DecRef", arguments)
    if root[RECEIVED] == 0:
        root[STATUS] = RAISED
    return 0


def check(frame: Any, operands: Any) -> Any:
    """Operands: step, function, then two equally long lists. If they differ, call it on them."""
    count = (operands[0] - 2) // 2
    for place in range(3, 3 + count):
        if frame[operands[place]] != frame[operands[place + count]]:
            give_from(frame, operands, 3)
            return call_python(frame, operands)
    return 0


def take(root: Any) -> Any:
    root[POSITION] = root[POSITION] + 1
    return call_symbol("PyTuple_GetItem", root[RECEIVED], root[POSITION] - 1)


def take_integers(frame: Any, operands: Any) -> Any:
    if with_python(frame) != 0:
        for place in range(1, operands[0] + 1):
            number = take(pointer(frame[ROOT], int64))
            frame[operands[place]] = call_symbol("PyLong_AsLongLong", number)
    return 0


def take_object(frame: Any, operands: Any) -> Any:
    """Operands: slot. Its DATA is the object."""
    if with_python(frame) == 0:
        return 0
    root = pointer(frame[ROOT], int64)
    slot = pointer(address(frame, operands[1]), int64)
    clear(slot)
    slot[DATA] = take(root)
    slot[BLOCK] = new_block(0)
    if slot[BLOCK] == 0:
        call_symbol("PyErr_NoMemory")
        root[STATUS] = RAISED
        return 0
    header = pointer(slot[BLOCK], int64)
    header[OBJECT] = slot[DATA]
    header[EXPORTS] = 1
    call_symbol("Py_IncRef", slot[DATA])
    return 1


def take_tensor(frame: Any, operands: Any) -> Any:
    """Take a contiguous array. Operands: slot, then a register for each extent."""
    if take_object(frame, operands) == 0:
        return 0
    slot = pointer(address(frame, operands[1]), int64)
    view = local(int64, BUFFER_SIZE)
    if int64(int32(call_symbol("PyObject_GetBuffer", slot[DATA], view, WITH_SHAPE))) != 0:
        pointer(frame[ROOT], int64)[STATUS] = RAISED
        return 0
    slot[DATA] = view[BUFFER_DATA]
    pointer(slot[BLOCK], int64)[IS_READ_ONLY] = int64(int32(view[BUFFER_IS_READ_ONLY]))
    for axis in range(operands[0] - 1):
        frame[operands[2 + axis]] = pointer(view[BUFFER_SHAPE], int64)[axis]
    call_symbol("PyBuffer_Release", view)
    return 0

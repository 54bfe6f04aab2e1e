"""Running a kernel or another function, with polling for signals and profiling."""

from typing import Any

from ...native import HEADER_SLOTS
from ...native.language import (
    address,
    call_address,
    call_symbol,
    inlined,
    int32,
    int64,
    local,
    pointer,
    symbol,
)
from .blocks import clear
from .layout import (
    ARENA,
    CHILD,
    CLOCK,
    COARSE_CLOCK,
    DEADLINE,
    DEPTH,
    FAILED_STEP,
    KEPT_DEPTH,
    KERNEL_FAILED,
    KERNEL_FAILURE,
    LOG_CAPACITY,
    LOG_DRAIN,
    LOG_END,
    MAX_DEPTH,
    MAX_POLL_INTERVAL,
    MIN_POLL_INTERVAL,
    PROFILE,
    RAISED,
    RECEIVED,
    RECORD_HEADER,
    ROOT,
    SCRATCH,
    SLOT_SIZE,
    STATUS,
    TEMPLATE,
    THREAD,
    TOO_DEEP,
)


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
            root[DEADLINE] = now + MIN_POLL_INTERVAL
        elif now >= root[DEADLINE]:
            take_gil(root)
            # A busy Python thread keeps the GIL for milliseconds, so ask less often beside one.
            waited = nanoseconds(COARSE_CLOCK) - now
            root[DEADLINE] = now + min(max(50 * waited, MIN_POLL_INTERVAL), MAX_POLL_INTERVAL)
            if int64(int32(call_symbol("PyErr_CheckSignals"))) != 0:
                root[STATUS] = RAISED
    if root[THREAD] == 0 and root[STATUS] == 0:
        release_received(root)
        root[THREAD] = call_symbol("PyEval_SaveThread")
    return int64(root[STATUS] == 0)


def run_kernel(frame: Any, operands: Any) -> Any:
    """Operands: the step's number, the kernel, and its inputs."""
    if is_running(frame, operands) == 0:
        return 0
    root = pointer(frame[ROOT], int64)
    slots = pointer(address(root, root[SCRATCH]), int64)
    for index in range(operands[0] - 2):
        slots[HEADER_SLOTS + index] = frame[operands[3 + index]]
    start = start_timing(root)
    status = int64(int32(call_address(frame[operands[2]], slots)))
    if status != 0:
        root[STATUS] = KERNEL_FAILED
        root[FAILED_STEP] = operands[1]
        root[KERNEL_FAILURE] = status
    elif start != 0:
        inputs = pointer(address(slots, HEADER_SLOTS), int64)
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
        for index in range(length):
            record[RECORD_HEADER + index] = inputs[index]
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


def enter(frame: Any, operands: Any) -> Any:
    """Give the frame for a call of another function, or 0."""
    if is_running(frame, operands) == 0:
        return 0
    root = pointer(frame[ROOT], int64)
    if frame[CHILD] == 0 and frame[DEPTH] < MAX_DEPTH:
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


def release_received(root: Any) -> Any:
    call_symbol("Py_DecRef", root[RECEIVED])
    root[RECEIVED] = 0
    return 0

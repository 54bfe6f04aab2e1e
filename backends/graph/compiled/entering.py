"""The Python builtins that enter a program, and the frames that their calls run in.

As in CPython's API, a function that gives an object gives a new reference, or 0 after an exception.
"""

from typing import Any

from ...calling.compiled.layouts import DATA, DTYPE, DTYPE_CODES, FLAGS, RANK, SHAPE, TYPE
from ...native.language import (
    address,
    atomic_exchange,
    atomic_load,
    call_address,
    call_symbol,
    int32,
    int64,
    pointer,
    symbol,
)
from .layout import (
    ARRAY_TYPE,
    DEADLINE,
    DICT_TYPE,
    FRAME_BYTES,
    GIVEN,
    IDLE_FRAMES,
    MAIN_THREAD,
    NEW_FRAME,
    NONE,
    POSITION,
    PROFILE,
    PROGRAM_SIZE,
    RAISE_FAILURE,
    RAISED,
    READABLE_ARRAY,
    RECEIVED,
    ROOT,
    STATUS,
)
from .steps import destroy, release_received, take_gil


def take_frame(program: Any) -> Any:
    """Give a frame that no other call is using, or 0 if there is no memory for one."""
    for place in range(IDLE_FRAMES, PROGRAM_SIZE):
        if atomic_load(program, place) != 0:
            idle = atomic_exchange(program, place, 0)
            if idle != 0:
                return idle
    frame = pointer(call_symbol("PyMem_RawMalloc", program[FRAME_BYTES]), int64)
    if address(frame) != 0:
        call_symbol("memcpy", frame, program[NEW_FRAME], program[FRAME_BYTES])
        frame[ROOT] = address(frame)
    return address(frame)


def keep_frame(program: Any, frame: int) -> Any:
    """An exchange that races with another thread's gives that thread's frame, to be kept next."""
    for place in range(IDLE_FRAMES, PROGRAM_SIZE):
        if atomic_load(program, place) == 0:
            frame = atomic_exchange(program, place, frame)
            if frame == 0:
                return 0
    return free_frame(frame)


def free_frame(frame: int) -> Any:
    if frame != 0:
        destroy(pointer(frame, int64))
        call_symbol("PyMem_RawFree", frame)
    return 0


def run_entry(program: Any, entry: int, arguments: int, log: int) -> Any:
    """Give the list of an entry's results. It takes over the reference to `arguments`."""
    frame = pointer(take_frame(program), int64)
    if address(frame) == 0:
        call_symbol("Py_DecRef", arguments)
        return call_symbol("PyErr_NoMemory")
    is_main = call_symbol("PyThread_get_thread_ident") == symbol("tirjit.process")[MAIN_THREAD]
    frame[DEADLINE] = -1 if is_main else 0
    frame[PROFILE] = log
    frame[RECEIVED] = arguments
    frame[POSITION] = 0
    call_address(entry, frame)
    take_gil(frame)
    release_received(frame)
    results = frame[GIVEN]
    frame[GIVEN] = 0
    if frame[STATUS] == 0:
        keep_frame(program, address(frame))
        return results if results != 0 else call_symbol("PyList_New", 0)
    call_symbol("Py_DecRef", results)
    if frame[STATUS] != RAISED:
        registers = call_symbol("PyBytes_FromStringAndSize", frame, program[FRAME_BYTES])
        if registers != 0:
            call_symbol("PyObject_CallOneArg", program[RAISE_FAILURE], registers)
            call_symbol("Py_DecRef", registers)
    return free_frame(address(frame))


def run(program_address: int, given: Any, count: int) -> Any:
    """Arguments: an entry's address, a tuple, and the address of the profiler's log or 0."""
    program = pointer(call_symbol("PyLong_AsVoidPtr", program_address), int64)
    call_symbol("Py_IncRef", given[1])
    entry = call_symbol("PyLong_AsVoidPtr", given[0])
    return run_entry(program, entry, given[1], call_symbol("PyLong_AsVoidPtr", given[2]))


def is_like(array: Any, row: Any) -> Any:
    """Compare an object with a row of `run_feed`'s table."""
    if address(array) == 0 or array[TYPE] != symbol("tirjit.process")[ARRAY_TYPE]:
        return 0
    if (array[FLAGS] & READABLE_ARRAY) != READABLE_ARRAY or int64(int32(array[RANK])) != row[2]:
        return 0
    for axis in range(row[2]):
        if pointer(array[SHAPE], int64)[axis] != row[3 + axis]:
            return 0
    return int64(pointer(array[DTYPE], int64)[DTYPE_CODES] == row[1])


def run_feed(table_array: Any, given: Any, count: int) -> Any:
    """Run an entry on a dictionary of arrays, or give None if they are not the expected ones.

    The table has the program, the entry, the number of arguments, and then a row for each: its
    name, its dtype's codes, its rank and its extents.
    """
    table = pointer(table_array[DATA], int64)
    process = symbol("tirjit.process")
    feed = pointer(given[0], int64)
    if feed[TYPE] == process[DICT_TYPE] and call_symbol("PyDict_Size", feed) == table[2]:
        arguments = call_symbol("PyTuple_New", table[2])
        if arguments == 0:
            return 0
        row = pointer(address(table, 3), int64)
        taken = int64(0)
        while taken < table[2]:
            array = call_symbol("PyDict_GetItem", feed, row[0])
            if is_like(pointer(array, int64), row) == 0:
                break
            call_symbol("Py_IncRef", array)
            call_symbol("PyTuple_SetItem", arguments, taken, array)
            row = pointer(address(row, 3 + row[2]), int64)
            taken += 1
        if taken == table[2]:
            return run_entry(pointer(table[0], int64), table[1], arguments, 0)
        call_symbol("Py_DecRef", arguments)
    call_symbol("Py_IncRef", process[NONE])
    return process[NONE]

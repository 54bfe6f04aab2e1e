"""Passing values to and from Python: `give_*` converts to objects, and `take_*` from them."""

from typing import Any

from ...calling.compiled.layouts import DATA as ARRAY_DATA, FLAGS, SHAPE
from ...native.language import (
    address,
    atomic_add,
    atomic_load,
    call_address,
    call_symbol,
    int32,
    int64,
    local,
    pointer,
    symbol,
)
from .blocks import add_references, clear, copied_block, data_of, new_block, release_block
from .layout import (
    ARRAY_TYPE,
    BLOCK,
    BUFFER_DATA,
    BUFFER_IS_READ_ONLY,
    BUFFER_OWNER,
    BUFFER_SHAPE,
    BUFFER_SIZE,
    DATA,
    EXPORTS,
    FREE_CAPSULE,
    GIVEN,
    IS_PUBLISHED,
    IS_READ_ONLY,
    LAYOUTS_ARE_KNOWN,
    NEW_ARRAY,
    OBJECT,
    POSITION,
    PYTHON_ARGUMENTS,
    RAISED,
    READABLE_ARRAY,
    RECEIVED,
    ROOT,
    SCRATCH,
    SET_BASE,
    STATUS,
    WITH_SHAPE,
    WRITABLE_ARRAY,
)
from .steps import drain_log, log_step, release_received, start_timing, take_gil


def root_with_gil(frame: Any) -> Any:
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
    if root_with_gil(frame) != 0:
        give_array(frame, operands, frame[operands[1] + BLOCK], frame[operands[1]])
    return 0


def give_result(frame: Any, operands: Any) -> Any:
    """Like `give_tensor`, but copy memory that Python has: an argument, a constant, a result."""
    if root_with_gil(frame) == 0:
        return 0
    if atomic_load(pointer(frame[operands[1] + BLOCK], int64), EXPORTS) == 0:
        return give_tensor(frame, operands)
    block = copied_block(frame, operands, 3)
    if block != 0:
        give_array(frame, operands, block, data_of(block))
    return release_block(block)


def give_object(frame: Any, operands: Any) -> Any:
    if root_with_gil(frame) != 0:
        call_symbol("Py_IncRef", frame[operands[1]])
        give(pointer(frame[ROOT], int64), frame[operands[1]])
    return 0


def give_from(frame: Any, operands: Any, first: int) -> Any:
    for index in range(first, operands[0] + 1):
        if root_with_gil(frame) != 0:
            number = call_symbol("PyLong_FromLongLong", frame[operands[index]])
            give(pointer(frame[ROOT], int64), number)
    return 0


def give_integers(frame: Any, operands: Any) -> Any:
    return give_from(frame, operands, 1)


def call_python(frame: Any, operands: Any) -> Any:
    """Call a function on GIVEN, and keep its result in RECEIVED. Operands: step, function."""
    if root_with_gil(frame) == 0:
        return 0
    root = pointer(frame[ROOT], int64)
    release_received(root)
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
    for index in range(3, 3 + count):
        if frame[operands[index]] != frame[operands[index + count]]:
            give_from(frame, operands, 3)
            return call_python(frame, operands)
    return 0


def take(root: Any) -> Any:
    root[POSITION] = root[POSITION] + 1
    return call_symbol("PyTuple_GetItem", root[RECEIVED], root[POSITION] - 1)


def take_integers(frame: Any, operands: Any) -> Any:
    if root_with_gil(frame) != 0:
        for index in range(1, operands[0] + 1):
            number = take(pointer(frame[ROOT], int64))
            frame[operands[index]] = call_symbol("PyLong_AsLongLong", number)
    return 0


def take_object(frame: Any, operands: Any) -> Any:
    """Operands: slot. Its DATA is the object."""
    if root_with_gil(frame) == 0:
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
    array = pointer(slot[DATA], int64)
    view = local(int64, BUFFER_SIZE)
    if symbol("tirjit.process")[LAYOUTS_ARE_KNOWN] != 0:  # The protocol takes 100 ns.
        view[BUFFER_DATA] = array[ARRAY_DATA]
        view[BUFFER_OWNER] = 0
        view[BUFFER_IS_READ_ONLY] = int64((array[FLAGS] & WRITABLE_ARRAY) != WRITABLE_ARRAY)
        view[BUFFER_SHAPE] = array[SHAPE]
    elif int64(int32(call_symbol("PyObject_GetBuffer", array, view, WITH_SHAPE))) != 0:
        pointer(frame[ROOT], int64)[STATUS] = RAISED
        return 0
    slot[DATA] = view[BUFFER_DATA]
    pointer(slot[BLOCK], int64)[IS_READ_ONLY] = int64(int32(view[BUFFER_IS_READ_ONLY]))
    for axis in range(operands[0] - 1):
        frame[operands[2 + axis]] = pointer(view[BUFFER_SHAPE], int64)[axis]
    call_symbol("PyBuffer_Release", view)
    return 0

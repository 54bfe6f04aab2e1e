"""Checking a call's arguments and entering the kernel, by a table from `launcher.make_launch`."""

from typing import Any

from ....ir.arith.normalizer import LARGEST_COUNT
from ...native import HEADER_SLOTS
from ...native.language import (
    address,
    call_address,
    call_symbol,
    float64,
    int32,
    int64,
    local,
    pointer,
)
from ..signature import STEP_OPERATORS
from .layouts import (
    DATA,
    DTYPE,
    DTYPE_CODES,
    FIRST_SLOT,
    FLAGS,
    FLOAT_VALUE,
    RANK,
    SHAPE,
    STRIDES,
    TYPE,
)

CAPACITY = 2048
"""The int64s on the stack, for the registers and the slots together."""
C_ORDER, FORTRAN_ORDER = 0x1, 0x2
"""NumPy's flags for contiguous arrays."""
ADD, SUBTRACT, MULTIPLY, FLOOR_DIVIDE, MINIMUM, MAXIMUM = map(
    STEP_OPERATORS.index, ("+", "-", "*", "//", "min", "max")
)

# A table's header. Its second half has the lengths of the lists, which follow in the same order.
KERNEL, HAS_RESULT, NONE, DECLINED, NUMPY_TYPE, ND_TYPE, FLOAT_TYPE = range(7)
REGISTERS, PARAMETERS, STEPS, CHECKS, PAIRS, INPUTS, LISTS = range(7, 14)


def take_view(array: Any, registers: Any, rank: int, itemsize: int) -> Any:
    """Take an array with gaps, if each axis steps past all that the faster ones reach.

    Its elements then do not overlap. Its size is all the bytes from its first to its last.
    """
    shape = pointer(array[SHAPE], int64)
    strides = pointer(array[STRIDES], int64)
    reach = itemsize
    for done in range(rank):
        axis = rank - 1 - done
        if strides[0] < strides[rank - 1]:
            axis = done
        stride = strides[axis]
        if stride < 0 or stride % itemsize != 0 or (shape[axis] > 1 and stride < reach):
            return 0
        if might_overflow(stride, shape[axis]) != 0 or reach > LARGEST_COUNT:
            return 0
        registers[2 + axis] = shape[axis]
        registers[2 + rank + axis] = stride // itemsize
        reach += (shape[axis] - 1) * stride
    registers[0] = array[DATA]
    registers[1] = reach
    return int64(reach <= LARGEST_COUNT)


def take_array(
    table: Any, argument: Any, registers: Any, codes: int, flags: int, rank: int, itemsize: int
) -> Any:
    """Store an array's address, bytes, shape and strides, or give 0 if it is of another kind."""
    array = argument
    if argument[TYPE] == table[ND_TYPE] and argument[FIRST_SLOT] != 0:
        array = pointer(argument[FIRST_SLOT], int64)
    if array[TYPE] != table[NUMPY_TYPE]:
        return 0
    if int64(int32(array[RANK])) != rank or (array[FLAGS] & flags) != flags:
        return 0
    if pointer(array[DTYPE], int64)[DTYPE_CODES] != codes:
        return 0
    if (array[FLAGS] & (C_ORDER | FORTRAN_ORDER)) == 0:
        return take_view(array, registers, rank, itemsize)
    shape = pointer(array[SHAPE], int64)
    count = int64(1)
    nonzero_count = int64(1)
    for done in range(rank):
        axis = rank - 1 - done
        if (array[FLAGS] & C_ORDER) == 0:
            axis = done
        registers[2 + axis] = shape[axis]
        registers[2 + rank + axis] = count
        count = count * shape[axis]
        nonzero_count = nonzero_count * max(shape[axis], 1)
    if nonzero_count > LARGEST_COUNT:
        return 0
    registers[0] = array[DATA]
    registers[1] = count * itemsize
    return 1


def take_number(
    table: Any, argument: Any, registers: Any, python_type: int, least: int, greatest: int
) -> int:
    if argument[TYPE] != python_type:
        return 0
    if python_type == table[FLOAT_TYPE]:
        registers[0] = argument[FLOAT_VALUE]
        return 1
    overflow = local(int32, 1)
    value = call_symbol("PyLong_AsLongLongAndOverflow", argument, overflow)
    registers[0] = value
    if int64(overflow[0]) != 0 or value < least or value > greatest:
        return 0
    return 1


def compute(operation: int, a: int, b: int) -> Any:
    """The compiled twin of `size_terms.OPERATORS`, whose Python functions would need the GIL."""
    if operation == ADD:
        return a + b
    if operation == SUBTRACT:
        return a - b
    if operation == MULTIPLY:
        return a * b
    if operation == FLOOR_DIVIDE:
        return a // b
    if operation == MINIMUM:
        return min(a, b)
    if operation == MAXIMUM:
        return max(a, b)
    return int64(a < b)


def might_overflow(a: int, b: int) -> Any:
    first = float64(max(a, -1 - a)) + float64(2)
    second = float64(max(b, -1 - b)) + float64(2)
    return int64(first * second > float64(1 << 62))


def bind(table: Any, arguments: Any, registers: Any, slots: Any) -> int:
    """Check the arguments and fill the kernel's slots. Give 0 if any check fails."""
    at = int64(LISTS)
    for register in range(table[REGISTERS]):
        registers[register] = table[at]
        at += 1
    for position in range(table[PARAMETERS]):
        argument = pointer(arguments[position], int64)
        row = pointer(address(table, at), int64)
        own = pointer(address(registers, row[0]), int64)
        if row[4] == 0:
            taken = take_number(table, argument, own, row[1], row[2], row[3])
        else:
            taken = take_array(table, argument, own, row[1], row[2], row[3], row[4])
        if taken == 0:
            return 0
        at += 5
    for _step in range(table[STEPS]):
        left = registers[table[at + 2]]
        right = registers[table[at + 3]]
        if might_overflow(left, right) != 0:
            return 0
        registers[table[at]] = compute(table[at + 1], left, right)
        at += 4
    for _check in range(table[CHECKS]):
        if registers[table[at]] != registers[table[at + 1]]:
            return 0
        at += 2
    for _pair in range(table[PAIRS]):
        gap = registers[table[at + 1]] - registers[table[at]]
        if gap < registers[table[at] + 1] and gap + registers[table[at + 1] + 1] > 0:
            return 0
        at += 2
    for slot in range(table[INPUTS]):
        slots[HEADER_SLOTS + slot] = registers[table[at + slot]]
    return 1


def launch(table_array: Any, arguments: Any, count: int) -> Any:
    table = pointer(table_array[DATA], int64)
    registers = local(int64, CAPACITY)
    report = pointer(address(registers, table[REGISTERS]), int64)
    slots = pointer(address(report, 1), int64)
    answer = table[DECLINED]
    if count == table[PARAMETERS] and bind(table, arguments, registers, slots) != 0:
        slots[0] = 0
        thread = call_symbol("PyEval_SaveThread")
        report[0] = int64(int32(call_address(table[KERNEL], slots)))
        call_symbol("PyEval_RestoreThread", thread)
        if report[0] != 0 or table[HAS_RESULT] != 0:
            return call_symbol("PyBytes_FromStringAndSize", report, 8 * (1 + HEADER_SLOTS))
        answer = table[NONE]
    call_symbol("Py_IncRef", answer)
    return answer

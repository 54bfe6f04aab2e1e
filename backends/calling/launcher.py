"""The quick way into a kernel: one compiled builtin, steered by a table for each signature.

It takes contiguous NumPy and `nd` arrays and plain Python numbers, reads the objects' fields
directly, makes the signature's checks, and runs the kernel without the GIL. Whatever is unusual or
wrong it declines, untouched, and `arguments` then handles it or words the error.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ...ir.arith.normalizer import LARGEST_COUNT
from ...ir.dtype import INT64
from ..native import HEADER_SLOTS
from ..tensor import NDArray
from .builtins import HEAD, MethodDefinition, compile_method, new_builtin, word_at
from .signature import OPERATIONS, ArrayParameter, Parameter, Signature

__all__ = ["Launch", "decline", "make_launch"]

Launch = Callable[..., Any]
"""Gives NotImplemented if it declines the arguments. If the kernel fails or has a result, gives
the bytes of its status and header slots. Otherwise gives None."""

_CONSTANTS = {
    "LARGEST_COUNT": LARGEST_COUNT,
    # Words of CPython's objects, and of the structs in NumPy's `ndarraytypes.h`.
    "TYPE": HEAD - 1,
    "FLOAT_VALUE": HEAD,
    "WRAPPED_ARRAY": HEAD,
    "DATA": HEAD,
    "RANK": HEAD + 1,
    "SHAPE": HEAD + 2,
    "DTYPE": HEAD + 5,
    "FLAGS": HEAD + 6,
    "DTYPE_CODES": HEAD + 1,  # Kind, letter, byte order and type number, in one word.
    "HEADER_SLOTS": HEADER_SLOTS,
    "CAPACITY": 2048,  # Words of stack, for the registers and the slots together.
    **{name.upper(): code for code, name in enumerate(OPERATIONS)},
}
_CONTIGUOUS, _ALIGNED, _WRITABLE = 0x1, 0x100, 0x400

# A table starts with these words. The lists that they count follow, in the same order.
_HEADER = (
    *("KERNEL", "HAS_RESULT", "NONE", "DECLINED", "NUMPY_TYPE", "ND_TYPE", "FLOAT_TYPE"),
    *("REGISTERS", "PARAMETERS", "STEPS", "CHECKS", "PAIRS", "INPUTS"),
)

_SOURCE = """
def take_array(table, argument, registers, codes, flags, rank, itemsize):
    array = argument
    if argument[TYPE] == table[ND_TYPE] and argument[WRAPPED_ARRAY] != 0:
        array = pointer(argument[WRAPPED_ARRAY], int64)
    if array[TYPE] != table[NUMPY_TYPE]:
        return 0
    if int64(int32(array[RANK])) != rank or (array[FLAGS] & flags) != flags:
        return 0
    if pointer(array[DTYPE], int64)[DTYPE_CODES] != codes:
        return 0
    shape = pointer(array[SHAPE], int64)
    count = int64(1)
    reach = int64(1)
    for done in range(rank):
        axis = rank - 1 - done
        registers[2 + axis] = shape[axis]
        registers[2 + rank + axis] = count
        count = count * shape[axis]
        reach = reach * max(shape[axis], 1)
    if reach > LARGEST_COUNT:
        return 0
    registers[0] = array[DATA]
    registers[1] = count * itemsize
    return 1


def take_number(table, argument, registers, python_type, least, greatest):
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


def compute(operation, a, b):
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


def might_overflow(a, b):
    first = float64(max(a, -1 - a)) + float64(2)
    second = float64(max(b, -1 - b)) + float64(2)
    return int64(first * second > float64(1 << 62))


def bind(table, arguments, registers, slots):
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
    for step in range(table[STEPS]):
        left = registers[table[at + 2]]
        right = registers[table[at + 3]]
        if might_overflow(left, right) != 0:
            return 0
        registers[table[at]] = compute(table[at + 1], left, right)
        at += 4
    for check in range(table[CHECKS]):
        if registers[table[at]] != registers[table[at + 1]]:
            return 0
        at += 2
    for pair in range(table[PAIRS]):
        gap = registers[table[at + 1]] - registers[table[at]]
        if gap < registers[table[at] + 1] and gap + registers[table[at + 1] + 1] > 0:
            return 0
        at += 2
    for slot in range(table[INPUTS]):
        slots[HEADER_SLOTS + slot] = registers[table[at + slot]]
    return 1


def launch(table_array, arguments, count: int64):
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
"""


def _word(address: int, name: str) -> int:
    return word_at(address, _CONSTANTS[name])


def _layouts_are_known() -> bool:
    array, number = np.empty((3, 5), np.int16), 1.5
    wrapper, codes = NDArray(array), _word(id(array.dtype), "DTYPE_CODES")
    return (
        _word(id(array), "TYPE") == id(np.ndarray)
        and _word(id(array), "DATA") == array.ctypes.data
        and _word(id(array), "RANK") & 0xFFFFFFFF == 2
        and tuple((ctypes.c_int64 * 2).from_address(_word(id(array), "SHAPE"))) == (3, 5)
        and _word(id(array), "DTYPE") == id(array.dtype)
        and _word(id(array), "FLAGS") & 0xFFFFFFFF == array.flags.num
        and codes.to_bytes(8, "little")[:3] == b"ih="
        and codes >> 32 == array.dtype.num
        and _word(id(wrapper), "WRAPPED_ARRAY") == id(array)
        and _word(id(number), "FLOAT_VALUE") == np.float64(number).view(np.int64)
    )


@cache
def _method() -> MethodDefinition | None:
    """None if this Python or NumPy lays its objects out in another way."""
    if not _layouts_are_known():
        return None
    constants = {**_CONSTANTS, **{name: at for at, name in enumerate((*_HEADER, "LISTS"))}}
    return compile_method(_SOURCE, "launch", constants)


def decline(*arguments: Any) -> Any:
    return NotImplemented


def _row(parameter: Parameter) -> tuple[int, ...]:
    """Give the first register, then the operands of `take_array`, or of `take_number` and a 0."""
    if isinstance(parameter, ArrayParameter):
        assert parameter.element is not None
        dtype = parameter.element.numpy
        flags = _CONTIGUOUS | _ALIGNED | (_WRITABLE if parameter.written else 0)
        codes = _word(id(dtype), "DTYPE_CODES")
        return parameter.register, codes, flags, parameter.rank, dtype.itemsize
    if parameter.variable.dtype.is_float:
        return parameter.register, id(float), 0, 0, 0
    least, greatest = parameter.limits
    python_type = bool if parameter.variable.dtype.is_bool else int
    return parameter.register, id(python_type), least, min(greatest, INT64.limits[1]), 0


def make_launch(
    signature: Signature,
    kernel: int,
    inputs: Sequence[int],
    externs: Sequence[int] = (),
) -> Launch:
    """Give the launcher for the kernel at an address, whose slots take registers, then externs."""
    registers = [*signature.registers, *externs]
    inputs = [*inputs, *range(len(signature.registers), len(registers))]
    words = len(registers) + 1 + HEADER_SLOTS + len(inputs)
    if words > _CONSTANTS["CAPACITY"] or not all(array.buffer for array in signature.arrays):
        return decline
    if not (method := _method()):
        return decline
    lists: list[Sequence[Any]] = [
        registers,
        [_row(parameter) for parameter in signature.parameters],
        [(at, _CONSTANTS[name.upper()], a, b) for at, name, a, b in signature.steps],
        [(check.actual, check.expected) for check in signature.checks],
        [(output.register, other.register) for output, other in signature.exclusive_pairs()],
        inputs,
    ]
    objects = (None, NotImplemented, np.ndarray, NDArray, float)
    header = [kernel, signature.result_dtype is not None, *map(id, objects)]
    header += map(len, lists)
    parts = [np.array(part, np.int64).ravel() for part in (header, *lists)]
    return new_builtin(method, np.concatenate(parts), None)

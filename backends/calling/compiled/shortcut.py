"""A whole call of a `jit` function, by a table from `shortcut.make_shortcut`.

The table has a small program over registers that hold Python's objects. It reads and tests what the
kernel depends on, takes free arrays for the results, launches the kernel and builds the result.
As in CPython's API, a function that gives an object gives a new reference, or 0 after an exception.
"""

from typing import Any

from ...native.language import address, call_symbol, inlined, int32, int64, local, pointer
from .layouts import BASE, DATA, FIRST_SLOT, FLOAT_VALUE, ITEMS, LENGTH, REFERENCES, TYPE

CAPACITY = 2048
"""The most registers."""

# A table's header: objects, and then numbers. The registers' first values and the steps follow.
FAIL, FALLBACK, KEYWORDS, TAKE_FROM_POOL, VIEW, NONE, DECLINED, FLOAT_TYPE, EXCEPTION = range(9)
COPY = 9
POSITIONALS, REGISTERS, HEADER = range(10, 13)

# A step is its operation, its result's register, a count, and that many registers.
READ, ATTRIBUTE, ITEM, CALL, TUPLE, TAKE, BORROW, LAUNCH, SAME, EQUAL, HAS_TYPE, RETURN = range(12)

MISS = 1
"""In the place of a result, for a call of another kind. No object has this address."""

PY_EQ = 2


@inlined
def new_reference(value: int) -> Any:
    call_symbol("Py_IncRef", value)
    return value


def is_equal(table: Any, first: int, second: int) -> Any:
    """Compare objects of one type, and floats by their bits."""
    a = pointer(first, int64)
    b = pointer(second, int64)
    if a[TYPE] != b[TYPE]:
        return 0
    if a[TYPE] == table[FLOAT_TYPE]:
        return int64(a[FLOAT_VALUE] == b[FLOAT_VALUE])
    verdict = int64(int32(call_symbol("PyObject_RichCompareBool", a, b, PY_EQ)))
    if verdict < 0:
        call_symbol("PyErr_Clear")
        return 0
    return verdict


@inlined
def count_arguments(table: Any, count: int, keywords: Any) -> Any:
    """Give -1 for a call with other positions or keywords."""
    names = pointer(table[KEYWORDS], int64)
    if count != table[POSITIONALS]:
        return -1
    if address(keywords) == 0:
        return count if names[LENGTH] == 0 else -1
    if is_equal(table, address(keywords), table[KEYWORDS]) == 0:
        return -1
    return count + names[LENGTH]


@inlined
def take_array(table: Any, pool: Any) -> Any:
    """`ResultPool.take`, without Python if a block is free. `pool` points at a reference to one."""
    blocks = pointer(pointer(pool[0], int64)[FIRST_SLOT], int64)
    for place in range(ITEMS, ITEMS + blocks[LENGTH]):
        memory = pointer(pointer(blocks[place], int64)[BASE], int64)
        if int64(int32(memory[REFERENCES])) == 1:
            return call_symbol("PyObject_Vectorcall", table[VIEW], address(blocks, place), 1, 0)
    return call_symbol("PyObject_Vectorcall", table[TAKE_FROM_POOL], pool, 1, 0)


@inlined
def borrow_array(table: Any, holder: int) -> Any:
    """Give the array in a tuple of one, or a copy if another call has it. That spares a view."""
    items = pointer(holder, int64)
    if int64(int32(pointer(items[ITEMS], int64)[REFERENCES])) == 1:
        return new_reference(items[ITEMS])
    return call_symbol("PyObject_Vectorcall", table[COPY], address(items, ITEMS), 1, 0)


@inlined
def new_tuple(operands: Any, count: int) -> Any:
    made = call_symbol("PyTuple_New", count)
    for place in range(count if made != 0 else 0):
        call_symbol("PyTuple_SetItem", made, place, new_reference(operands[place]))
    return made


@inlined
def passes(table: Any, operation: int, operands: Any) -> Any:
    if operation == HAS_TYPE:
        return int64(pointer(operands[0], int64)[TYPE] == operands[1])
    if operands[0] == operands[1]:
        return 1
    return 0 if operation == SAME else is_equal(table, operands[0], operands[1])


@inlined
def missed_read(table: Any) -> Any:
    """An attribute or an item has gone. An interrupt is no such thing, and is raised."""
    if int64(int32(call_symbol("PyErr_ExceptionMatches", table[EXCEPTION]))) == 0:
        return 0
    call_symbol("PyErr_Clear")
    return MISS


@inlined
def execute(table: Any, registers: Any) -> Any:
    """Give the call's result, or MISS if it is of another kind."""
    operands = local(int64, CAPACITY)
    at = HEADER + table[REGISTERS]
    while True:
        operation = table[at]
        result = table[at + 1]
        count = table[at + 2]
        for place in range(count):
            operands[place] = registers[table[at + 3 + place]]
        at += 3 + count
        if operation == RETURN:
            return new_reference(operands[0])
        if operation >= SAME:
            if passes(table, operation, operands) == 0:
                return MISS
            continue
        if operation == ATTRIBUTE:
            value = call_symbol("PyObject_GetAttr", operands[0], operands[1])
        elif operation == ITEM:
            value = call_symbol("PyObject_GetItem", operands[0], operands[1])
        elif operation == TUPLE:
            value = new_tuple(operands, count)
        elif operation == BORROW:
            value = borrow_array(table, operands[0])
        elif operation == TAKE:
            value = take_array(table, operands)
        else:
            value = call_symbol(
                "PyObject_Vectorcall", operands[0], address(operands, 1), count - 1, 0
            )
        registers[result] = value
        if value == 0:
            return missed_read(table) if operation < CALL else 0
        if operation == LAUNCH and value != table[NONE]:
            if value == table[DECLINED]:
                return MISS
            value = call_symbol("PyObject_Vectorcall", table[FAIL], registers, result + 1, 0)
            if value != table[DECLINED]:
                return value
            call_symbol("Py_DecRef", value)
            return MISS


def shortcut(table_array: Any, arguments: Any, count: int, keywords: Any) -> Any:
    table = pointer(table_array[DATA], int64)
    total = count_arguments(table, count, keywords)
    if total >= 0:
        registers = local(int64, CAPACITY)
        for place in range(table[REGISTERS]):
            registers[place] = arguments[place] if place < total else table[HEADER + place]
        result = execute(table, registers)
        for place in range(total, table[REGISTERS]):
            if registers[place] != table[HEADER + place]:
                call_symbol("Py_DecRef", registers[place])
        if result != MISS:
            return result
    if table[FALLBACK] == table[NONE]:
        return new_reference(table[DECLINED])
    return call_symbol("PyObject_Vectorcall", table[FALLBACK], arguments, count, keywords)

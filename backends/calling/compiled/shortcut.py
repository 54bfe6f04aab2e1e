"""A whole call of a `jit` function, by a table from `shortcut.make_shortcut`.

It matches the arguments, takes free arrays for the results, launches the kernel and returns them.
As in CPython's API, a function that gives an object gives a new reference, or 0 after an exception.
"""

from typing import Any

from ...native.language import address, call_symbol, inlined, int32, int64, local, pointer
from .layouts import BASE, DATA, FIRST_SLOT, FLOAT_VALUE, ITEMS, LENGTH, REFERENCES, TYPE

CAPACITY = 1024
"""The most arrays in a call, results included."""

# A table's header: objects, and then numbers.
LAUNCH, FAIL, FALLBACK, POOLS, KEYWORDS, TAKE, VIEW, OUT, NONE, DECLINED = range(10)
FLOAT_TYPE, INT_TYPE, STR_TYPE, TUPLE_TYPE, IS_TUPLE, POSITIONALS, INPUTS = range(10, 17)
EXPECTED = 17
"""From here on, for each argument: the constant that it must equal, or 0 if it is an array."""

PY_EQ = 2


@inlined
def is_same(table: Any, first: int, second: int) -> Any:
    """Compare floats by their bits, ints and strings by value, and all else by identity."""
    if first == second:
        return 1
    a = pointer(first, int64)
    b = pointer(second, int64)
    if a[TYPE] != b[TYPE]:
        return 0
    if a[TYPE] == table[FLOAT_TYPE]:
        return int64(a[FLOAT_VALUE] == b[FLOAT_VALUE])
    if a[TYPE] == table[INT_TYPE] or a[TYPE] == table[STR_TYPE]:
        return int64(int32(call_symbol("PyObject_RichCompareBool", a, b, PY_EQ)))
    return 0


@inlined
def match_arguments(table: Any, arguments: Any, count: int, keywords: Any, arrays: Any) -> Any:
    """Collect the arrays, and give `out` (borrowed) or None. Give 0 for another kind of call."""
    if count != table[POSITIONALS]:
        return 0
    names = pointer(table[KEYWORDS], int64)
    out = table[NONE]
    total = count
    if address(keywords) != 0:
        total += keywords[LENGTH]
    matched = int64(0)
    inputs = int64(0)
    for place in range(total):
        if place >= count:
            name = keywords[ITEMS + place - count]
            if is_same(table, name, table[OUT]) != 0:
                out = arguments[place]
                continue
            if matched - count == names[LENGTH]:
                return 0
            if is_same(table, name, names[ITEMS + matched - count]) == 0:
                return 0
        if table[EXPECTED + matched] == 0:
            arrays[inputs] = arguments[place]
            inputs += 1
        elif is_same(table, arguments[place], table[EXPECTED + matched]) == 0:
            return 0
        matched += 1
    if matched - count != names[LENGTH]:
        return 0
    return out


@inlined
def new_reference(value: int) -> Any:
    call_symbol("Py_IncRef", value)
    return value


@inlined
def take_array(table: Any, pool: Any) -> Any:
    """`ResultPool.take` for a free block. `pool` points at a reference to the pool.

    If no block is free, a table with no fallback calls `take` itself. Any other gives None: it sees
    calls of every kind, and must not allocate for those that are not its own.
    """
    blocks = pointer(pointer(pool[0], int64)[FIRST_SLOT], int64)
    for place in range(ITEMS, ITEMS + blocks[LENGTH]):
        memory = pointer(pointer(blocks[place], int64)[BASE], int64)
        if int64(int32(memory[REFERENCES])) == 1:
            return call_symbol("PyObject_Vectorcall", table[VIEW], address(blocks, place), 1, 0)
    if table[FALLBACK] == table[NONE]:
        return call_symbol("PyObject_Vectorcall", table[TAKE], pool, 1, 0)
    return new_reference(table[NONE])


@inlined
def take_results(table: Any, out: int) -> Any:
    """Give what the call is to return: `out`, or else arrays from the pools. None is a miss."""
    pools = pointer(table[POOLS], int64)
    if out != table[NONE]:
        if table[IS_TUPLE] != 0:
            given = pointer(out, int64)
            if given[TYPE] != table[TUPLE_TYPE] or given[LENGTH] != pools[LENGTH]:
                return new_reference(table[NONE])
        return new_reference(out)
    if table[IS_TUPLE] == 0:
        return take_array(table, pointer(address(pools, ITEMS), int64))
    results = call_symbol("PyTuple_New", pools[LENGTH])
    if results == 0:
        return 0
    for place in range(pools[LENGTH]):
        array = take_array(table, pointer(address(pools, ITEMS + place), int64))
        if array == 0 or array == table[NONE]:
            call_symbol("Py_DecRef", results)
            return array
        call_symbol("PyTuple_SetItem", results, place, array)
    return results


@inlined
def run_kernel(table: Any, arrays: Any, results: int) -> Any:
    """Launch with the results after the inputs, and give the launch's report."""
    count = table[INPUTS]
    if table[IS_TUPLE] == 0:
        arrays[count] = results
        count += 1
    else:
        items = pointer(results, int64)
        for place in range(ITEMS, ITEMS + items[LENGTH]):
            arrays[count] = items[place]
            count += 1
    return call_symbol("PyObject_Vectorcall", table[LAUNCH], arrays, count, 0)


def shortcut(table_array: Any, arguments: Any, count: int, keywords: Any) -> Any:
    table = pointer(table_array[DATA], int64)
    arrays = local(int64, CAPACITY)
    out = match_arguments(table, arguments, count, keywords, arrays)
    if out != 0:
        results = take_results(table, out)
        if results == 0:
            return 0
        if results != table[NONE]:
            report = run_kernel(table, arrays, results)
            if report == table[NONE]:
                call_symbol("Py_DecRef", report)
                return results
            call_symbol("Py_DecRef", results)
            if report == 0:
                return 0
            if report != table[DECLINED]:
                raised = call_symbol("PyObject_CallOneArg", table[FAIL], report)
                call_symbol("Py_DecRef", report)
                return raised
            call_symbol("Py_DecRef", report)
        else:
            call_symbol("Py_DecRef", results)
    if table[FALLBACK] == table[NONE]:
        return new_reference(table[NONE])
    return call_symbol("PyObject_Vectorcall", table[FALLBACK], arguments, count, keywords)

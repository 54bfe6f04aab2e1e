"""A whole call in machine code: take a free result from a pool, launch a kernel, and return it."""

import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from .builtins import HEAD, MethodDefinition, compile_method, new_builtin, word_at
from .launcher import Launch
from .results import REUSES_MEMORY, ResultPool

__all__ = ["make_shortcut"]

_CONSTANTS = {
    # Words of an object, a float, a tuple, an array and a `ResultPool`.
    "REFERENCES": 0,
    "TYPE": HEAD - 1,
    "FLOAT_VALUE": HEAD,
    "LENGTH": HEAD,
    "ITEMS": tuple.__basicsize__ // 8,
    "DATA": HEAD,
    "BASE": HEAD + 4,
    "BLOCKS": HEAD,
    "CAPACITY": 64,
}
# After these words, a table has one for each argument: the constant that it must be, or 0.
_TABLE = (
    *("LAUNCH", "FAIL", "POOL", "FALLBACK", "VIEW", "OUT", "NONE", "DECLINED", "FLOAT"),
    *("COUNT", "EXPECTED"),
)

_SOURCE = """
def new_result(table):
    blocks = pointer(pointer(table[POOL], int64)[BLOCKS], int64)
    for place in range(ITEMS, ITEMS + blocks[LENGTH]):
        memory = pointer(pointer(blocks[place], int64)[BASE], int64)
        if int64(int32(memory[REFERENCES])) == 1:
            return call_symbol("PyObject_Vectorcall", table[VIEW], address(blocks, place), 1, 0)
    return table[NONE]


def gather(table, arguments, passed):
    count = int64(0)
    for place in range(table[COUNT]):
        given = pointer(arguments[place], int64)
        known = pointer(table[EXPECTED + place], int64)
        if address(known) == 0:
            passed[count] = arguments[place]
            count += 1
        elif address(given) != address(known):
            if given[TYPE] != table[FLOAT] or known[TYPE] != table[FLOAT]:
                return 0
            if given[FLOAT_VALUE] != known[FLOAT_VALUE]:
                return 0
    return count


def shortcut(table_array, arguments, count: int64, keywords):
    table = pointer(table_array[DATA], int64)
    result = table[NONE]
    passed = local(int64, CAPACITY)
    inputs = int64(0)
    if count == table[COUNT] and count < CAPACITY:
        inputs = gather(table, arguments, passed)
    if inputs != 0:
        if address(keywords) == 0:
            result = new_result(table)
        elif keywords[LENGTH] == 1 and keywords[ITEMS] == table[OUT]:
            result = arguments[count]
            if result != table[NONE]:
                call_symbol("Py_IncRef", result)
    if result == 0:
        return 0
    if result != table[NONE]:
        passed[inputs] = result
        answer = call_symbol("PyObject_Vectorcall", table[LAUNCH], passed, inputs + 1, 0)
        if answer == table[NONE]:
            call_symbol("Py_DecRef", answer)
            return result
        call_symbol("Py_DecRef", result)
        if answer == 0:
            return 0
        if answer != table[DECLINED]:
            result = call_symbol("PyObject_CallOneArg", table[FAIL], answer)
            call_symbol("Py_DecRef", answer)
            return result
        call_symbol("Py_DecRef", answer)
    return call_symbol("PyObject_Vectorcall", table[FALLBACK], arguments, count, keywords)
"""


def _layouts_are_known() -> bool:
    pool = ResultPool((1,), np.dtype(np.uint8))
    pool._blocks = blocks = (np.empty(1).view(),)
    return (
        word_at(id(pool), _CONSTANTS["BLOCKS"]) == id(blocks)
        and word_at(id(blocks), _CONSTANTS["LENGTH"]) == 1
        and word_at(id(blocks), _CONSTANTS["ITEMS"]) == id(blocks[0])
        and word_at(id(blocks[0]), _CONSTANTS["BASE"]) == id(blocks[0].base)
        and word_at(id(blocks[0].base), _CONSTANTS["REFERENCES"]) & 0xFFFFFFFF == 1
    )


@cache
def _method() -> MethodDefinition | None:
    """None if this Python or NumPy counts references, or lays its objects out, in another way."""
    if not (REUSES_MEMORY and _layouts_are_known()):
        return None
    constants = {**_CONSTANTS, **{name: at for at, name in enumerate(_TABLE)}}
    return compile_method(_SOURCE, "shortcut", constants, keywords=True)


def make_shortcut(
    launch: Launch,
    fail: Callable[[bytes], Any],
    pool: ResultPool,
    count: int,
    constants: Mapping[int, object],
    fallback: Callable[..., Any],
) -> Callable[..., Any]:
    """Give `f(*arguments, out=None)` for a kernel whose last parameter is its one result.

    Of the `count` arguments, those at the places of `constants` are compared, not passed. A call
    goes on to the fallback if one differs, the pool has no free block, or the launch declines.
    If the kernel fails, `fail` is given the launch's report.
    """
    if not (method := _method()):
        return fallback
    markers = (sys.intern("out"), None, NotImplemented, float)
    objects = (launch, fail, pool, fallback, np.ndarray.view, *markers)
    expected = [id(constants[place]) if place in constants else 0 for place in range(count)]
    words = np.array([*map(id, objects), count, *expected], np.int64)
    return new_builtin(method, words, (objects, dict(constants)))

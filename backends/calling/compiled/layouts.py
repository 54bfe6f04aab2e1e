"""Where CPython and NumPy keep the fields that compiled code reads, in units of 8 bytes."""

import ctypes
from sys import abiflags

import numpy as np

from ...tensor import NDArray

_HEAD = object.__basicsize__ // 8

REFERENCES, TYPE = 0, _HEAD - 1
FLOAT_VALUE = _HEAD
LENGTH, ITEMS = _HEAD, tuple.__basicsize__ // 8
FIRST_SLOT = _HEAD
"""Of a class with `__slots__`: the one whose name sorts first."""

# `PyArrayObject` and `PyArray_Descr`, in NumPy's `ndarraytypes.h`.
DATA, RANK, SHAPE, STRIDES, BASE, DTYPE, FLAGS = range(_HEAD, _HEAD + 7)
DTYPE_CODES = _HEAD + 1
"""The kind, letter, byte order and type number, packed together."""


def field(value: object, position: int) -> int:
    return ctypes.c_int64.from_address(id(value) + 8 * position).value


def layouts_are_known() -> bool:
    """Check the positions above on sample objects, since neither library promises them."""
    array, number = np.empty((3, 5), np.int16).view(), 1.5
    wrapper, items, codes = NDArray(array), (array,), field(array.dtype, DTYPE_CODES)
    return (
        field(array, TYPE) == id(np.ndarray)
        and field(array, DATA) == array.ctypes.data
        and field(array, RANK) & 0xFFFFFFFF == 2
        and tuple((ctypes.c_int64 * 2).from_address(field(array, SHAPE))) == (3, 5)
        and tuple((ctypes.c_int64 * 2).from_address(field(array, STRIDES))) == (10, 2)
        and field(array, BASE) == id(array.base)
        and field(array, DTYPE) == id(array.dtype)
        and field(array, FLAGS) & 0xFFFFFFFF == array.flags.num
        and codes.to_bytes(8, "little")[:3] == b"ih="
        and codes >> 32 == array.dtype.num
        and field(wrapper, FIRST_SLOT) == id(array)
        and field(number, FLOAT_VALUE) == np.float64(number).view(np.int64)
        and (field(items, LENGTH), field(items, ITEMS)) == (1, id(array))
        # On free-threaded Python no result is reused, so no reference count is read.
        and ("t" in abiflags or _references_to_base(array) == 1)
    )


def _references_to_base(view: object) -> int:
    return ctypes.c_int32.from_address(field(view, BASE) + 8 * REFERENCES).value

"""Externs that are `@njit` functions: a kernel reaches them without the GIL or Python."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from ...ir.dtype import SCALAR_NAMES, DataType
from ...ir.error import InvalidTypeError
from ...ir.tir import StringImm
from ...ir.type import PointerType, PrimType
from ..native import HEADER_SLOTS
from .slots import ArgumentKind, pointee, to_slot

__all__ = ["adapter_address", "call_on_values", "element_type", "scalar_text"]


def element_type(dtype: DataType) -> Any:
    """Give Numba's type for elements in memory. It has no half floats, so those are their bits."""
    is_half = dtype.is_float and dtype.bits == 16
    return numba.uint16 if is_half else numba.from_dtype(dtype.numpy)


def scalar_text(bits: str, dtype: DataType) -> str:
    """Write the value that a slot holds. Half floats are given as float32."""
    if dtype.is_float:
        return f"np.float{max(dtype.bits, 32)}(np.int64({bits}).view(np.float64))"
    return f"({bits} != 0)" if dtype.is_bool else f"np.{dtype}({bits})"


def _pointer_maker(dtype: DataType) -> Any:
    pointer = numba.types.CPointer(element_type(dtype))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return intrinsic(lambda typing, address: (pointer(numba.int64), generate))


def _result_storer(dtype: DataType) -> Any:
    wide = numba.float64 if dtype.is_float else numba.boolean if dtype.is_bool else numba.int64

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        slots, value = arguments
        given, word = signature.args[1], context.get_value_type(numba.int64)
        if dtype.kind == "void" or given == numba.none:
            value = word(0)
        else:
            value = context.cast(builder, value, given, wide)
            value = builder.bitcast(value, word) if dtype.is_float else builder.zext(value, word)
        builder.store(value, slots)
        return context.get_dummy_value()

    return intrinsic(lambda typing, slots, result: (numba.none(slots, result), generate))


_POINTER_MAKERS = {f"pointer_to_{name}": _pointer_maker(DataType(name)) for name in SCALAR_NAMES}


def _arguments_text(kinds: Sequence[ArgumentKind]) -> str:
    arguments = []
    for slot, kind in enumerate(kinds, HEADER_SLOTS):
        if isinstance(kind, StringImm):
            arguments.append(repr(kind.value))
        elif isinstance(kind, PointerType) or kind.dtype.kind == "handle":
            arguments.append(f"pointer_to_{pointee(kind)}(slots[{slot}])")
        else:
            arguments.append(scalar_text(f"slots[{slot}]", kind.dtype))
    return ", ".join(arguments)


@cache
def _adapter(name: str, function: Any, arguments: str, result: DataType | None) -> Any:
    """Compile an extern with this result, or with None, a Python callable on an array of slots."""
    call = eval(
        f"lambda slots: function({arguments})", {"np": np, "function": function, **_POINTER_MAKERS}
    )
    try:
        if result is None:
            return numba.njit((numba.int64[::1],))(call)
        call, store_result = numba.njit(inline="always")(call), _result_storer(result)

        def extern(slots: Any) -> int:
            try:
                value = call(slots)
            except Exception:
                return 1
            store_result(slots, value)
            return 0

        return numba.cfunc(numba.int32(numba.types.CPointer(numba.int64)))(extern)
    except numba.core.errors.NumbaError as error:
        raise InvalidTypeError(
            f"the registered function `{name}` does not compile for this `call_extern`\n{error}"
        ) from error


def adapter_address(
    name: str, function: Any, result: DataType, kinds: Sequence[ArgumentKind]
) -> int:
    """Give the address of an extern that calls the function with arguments of these kinds."""
    return int(_adapter(name, function, _arguments_text(kinds), result).address)


def call_on_values(name: str, function: Any, *values: Any) -> Any:
    """Call the function on strings, NumPy scalars, and arrays that stand for pointers."""
    kinds: list[ArgumentKind] = []
    slots = np.zeros(HEADER_SLOTS + len(values), np.int64)
    for slot, value in enumerate(values, HEADER_SLOTS):
        if isinstance(value, str):
            kinds.append(StringImm(value))
        elif isinstance(value, np.ndarray):
            kinds.append(PointerType(PrimType(value.dtype)))
            slots[slot] = value.ctypes.data
        else:
            kinds.append(PrimType(value.dtype))
            slots[slot] = to_slot(value, DataType(value.dtype))
    return _adapter(name, function, _arguments_text(kinds), None)(slots)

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
from ...ir.type import PointerType
from ..native import HEADER_SLOTS
from .externs import ArgumentKind

__all__ = ["adapter_address", "element_type", "scalar_text"]

_ADAPTER = """
def adapter(slots):
    try:
        result = function({arguments})
    except Exception:
        return 1
    store_result(slots, result)
    return 0
"""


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


def adapter_address(
    name: str, function: Any, result: DataType, kinds: Sequence[ArgumentKind]
) -> int:
    """Give the address of an extern that calls the function with arguments of these kinds."""
    arguments = []
    for slot, kind in enumerate(kinds, HEADER_SLOTS):
        if isinstance(kind, StringImm):
            arguments.append(repr(kind.value))
        elif isinstance(kind, PointerType) or kind.dtype.kind == "handle":
            element = kind.element_type.dtype.element if isinstance(kind, PointerType) else "uint8"
            arguments.append(f"pointer_to_{element}(slots[{slot}])")
        else:
            arguments.append(scalar_text(f"slots[{slot}]", kind.dtype))
    try:
        return int(_compiled(function, result, ", ".join(arguments)).address)
    except numba.core.errors.NumbaError as error:
        raise InvalidTypeError(
            f"the registered function `{name}` does not compile for this `call_extern`\n{error}"
        ) from error


_POINTER_MAKERS = {f"pointer_to_{name}": _pointer_maker(DataType(name)) for name in SCALAR_NAMES}


@cache
def _compiled(function: Any, result: DataType, arguments: str) -> Any:
    scope = {"np": np, "function": function, "store_result": _result_storer(result)}
    scope.update(_POINTER_MAKERS)
    exec(_ADAPTER.format(arguments=arguments), scope)
    return numba.cfunc(numba.int32(numba.types.CPointer(numba.int64)))(scope["adapter"])

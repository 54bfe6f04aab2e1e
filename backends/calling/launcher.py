"""A kernel's fast path: one compiled builtin, which interprets a table for each signature.

It takes NumPy and `nd` arrays that need no copy, and plain Python numbers. It reads the objects'
fields directly, makes the signature's checks, and runs the kernel without the GIL. It declines any
other call with no side effect, and `arguments` then handles that call or raises the error.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...ir.dtype import INT64
from ..native import HEADER_SLOTS
from ..tensor import NDArray
from .builtins import compile_method, new_builtin
from .compiled.launch import C_ORDER, CAPACITY, launch
from .compiled.layouts import DTYPE_CODES, field
from .signature import STEP_OPERATORS, ArrayParameter, Parameter, Signature

__all__ = ["Launch", "decline", "make_launch"]

Launch = Callable[..., Any]
"""Gives NotImplemented if it declines the arguments. If the kernel fails or has a result, gives
the bytes of its status and header slots. Otherwise gives None."""

_ALIGNED, _WRITABLE = 0x100, 0x400


def decline(*arguments: Any) -> Any:
    return NotImplemented


def _row(parameter: Parameter) -> tuple[int, ...]:
    """Give the first register, then the operands of `take_array`, or of `take_number` and a 0."""
    if isinstance(parameter, ArrayParameter):
        assert parameter.element is not None
        dtype = parameter.element.numpy
        flags = _ALIGNED | (_WRITABLE if parameter.written else 0)
        flags |= 0 if parameter.takes_strides else C_ORDER
        codes = field(dtype, DTYPE_CODES)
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
    stack_size = len(registers) + 1 + HEADER_SLOTS + len(inputs)
    if stack_size > CAPACITY or not all(array.buffer for array in signature.arrays):
        return decline
    if not (method := compile_method(launch)):
        return decline
    lists: list[Sequence[Any]] = [
        registers,
        [_row(parameter) for parameter in signature.parameters],
        [(at, STEP_OPERATORS.index(name), a, b) for at, name, a, b in signature.steps],
        [(check.actual, check.expected) for check in signature.checks],
        [(output.register, other.register) for output, other in signature.exclusive_pairs()],
        inputs,
    ]
    objects = (None, NotImplemented, np.ndarray, NDArray, float)
    header = [kernel, signature.result_dtype is not None, *map(id, objects)]
    header += map(len, lists)
    parts = [np.array(part, np.int64).ravel() for part in (header, *lists)]
    return new_builtin(method, np.concatenate(parts), None)

"""Externs that take arrays, where a kernel has only pointers, shapes and strides."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numpy.lib.stride_tricks import as_strided

from ...ir.error import InvalidTypeError
from ...ir.tir import Buffer, Var
from .externs import is_compiled
from .registry import register_func

__all__ = ["register_array_extern"]


def register_array_extern(
    name: str, function: Callable[..., Any], parameters: Sequence[Buffer | Var]
) -> None:
    """Register an extern that is given each buffer as a pointer, its shape, then its strides."""
    compiled = is_compiled(function)
    taken: list[str] = []
    given = []
    for number, parameter in enumerate(parameters):
        taken.append(value := f"value{number}")
        if isinstance(parameter, Buffer):
            dtype = parameter.dtype
            if dtype.lanes > 1 or (compiled and dtype.is_float and dtype.bits == 16):
                raise InvalidTypeError(
                    f"`{parameter.name}` is {dtype}, which the function cannot take as an array\n"
                    "Write the implementation in TIR.",
                    parameter.span,
                )
            sizes = [f"size{number}_{axis}" for axis in range(parameter.ndim)]
            strides = [f"stride{number}_{axis}" for axis in range(parameter.ndim)]
            taken += (*sizes, *strides)
            shape = "".join(f"{size}, " for size in sizes)
            steps = "".join(f"{stride} * {dtype.itemsize}, " for stride in strides)
            first = f"carray({value}, 1)" if compiled else f"{value}[0:1]"
            value = f"as_strided({first}, shape=({shape}), strides=({steps}))"
        given.append(value)
    scope: dict[str, Any] = {"function": function, "as_strided": as_strided}
    exec(f"def extern({', '.join(taken)}):\n    function({', '.join(given)})", scope)
    if compiled:
        import numba

        scope["carray"] = numba.carray
        scope["extern"] = numba.njit(scope["extern"])
    register_func(name, scope["extern"], override=True)

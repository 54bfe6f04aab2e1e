"""The errors for a kernel's wrong arguments, shared by calls from Python and from `@njit` code."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from ...ir.arith.normalizer import LARGEST_COUNT
from ...ir.error import InvalidTypeError, InvalidValueError, TirjitError
from ...ir.operators.shapes import shown
from ...ir.tir import Var, const, variables_in
from .checks import wrong_count
from .signature import ArrayParameter, Parameter, Signature

__all__ = ["Messages", "renamed"]


class Messages:
    def __init__(self, signature: Signature) -> None:
        self._signature = signature

    def subject(self, parameter: Parameter) -> str:
        return f"argument `{parameter.name}` of `{self._signature.name}`"

    def count(self, given: int) -> InvalidTypeError:
        names = [parameter.name for parameter in self._signature.parameters]
        return wrong_count(self._signature.name, names, given)

    def too_large(self, parameter: ArrayParameter) -> InvalidValueError:
        return InvalidValueError(
            f"{self.subject(parameter)} is too large: its extents, without those that are 0, "
            f"may multiply to at most {LARGEST_COUNT}"
        )

    def rank(self, parameter: ArrayParameter, given: object) -> InvalidValueError:
        return InvalidValueError(
            f"{self.subject(parameter)} must have {parameter.rank} dimension(s), with shape "
            f"{_declared(parameter, 'shape')}, got {given}"
        )

    def read_only(self, parameter: ArrayParameter) -> InvalidValueError:
        return InvalidValueError(
            f"{self.subject(parameter)} is an output, so it must be writable, got a read-only array"
        )

    def overlap(self, output: ArrayParameter, other: ArrayParameter) -> InvalidValueError:
        reason = "both are written" if other.written else "the function is `tir.noalias`"
        return InvalidValueError(
            f"arguments `{output.name}` and `{other.name}` of `{self._signature.name}` overlap in "
            f"memory, but {reason}\nPass arrays that share no element."
        )

    def mismatch_registers(self, parameter: ArrayParameter, aspect: str) -> list[int]:
        """List the registers that `mismatch` reads."""
        sizes = [self._signature.variables[size] for size in _sizes(parameter, aspect)]
        return [*_actual(parameter, aspect), *self._signature.expected[parameter, aspect], *sizes]

    def mismatch(
        self, parameter: ArrayParameter, aspect: str, registers: Sequence[int] | Mapping[int, int]
    ) -> InvalidValueError:
        """Make the error for a failed check."""
        signature, who = self._signature, self.subject(parameter)
        expected = tuple(registers[each] for each in signature.expected[parameter, aspect])
        actual = tuple(registers[each] for each in _actual(parameter, aspect))
        if aspect == "size":
            return InvalidValueError(f"{who} must hold {expected[0]} bytes, got {actual[0]}")
        message = f"{who} must have {aspect} {expected}, got {actual}"
        values = [
            f"{size.name} = {registers[signature.variables[size]]} "
            f"(from `{signature.origins.get(size, parameter.name)}`)"
            for size in _sizes(parameter, aspect)
        ]
        if values:
            declared = _declared(parameter, aspect)
            message += f"\nIt is declared as {declared}, where {', '.join(values)}."
        return InvalidValueError(message)


def renamed(error: TirjitError, names: Mapping[str, str]) -> TirjitError:
    """Put a kernel's own names in the error of the structurally equal kernel that ran for it."""
    if names:
        error.message = re.sub("`([^`]*)`", lambda q: f"`{names.get(q[1], q[1])}`", error.message)
        error.span, error.args = None, (error.message,)
    return error


def _actual(parameter: ArrayParameter, aspect: str) -> Sequence[int]:
    if aspect == "size":
        return [parameter.size_register]
    return parameter.shape_registers if aspect == "shape" else parameter.stride_registers


def _sizes(parameter: ArrayParameter, aspect: str) -> list[Var]:
    parts = getattr(parameter.buffer, aspect) if parameter.buffer else ()
    return list(dict.fromkeys(size for part in parts for size in variables_in(part)))


def _declared(parameter: ArrayParameter, aspect: str) -> str:
    buffer = parameter.buffer
    assert buffer is not None
    has_lanes = aspect == "shape" and buffer.dtype.lanes > 1
    return shown([*getattr(buffer, aspect), *[const(buffer.dtype.lanes)] * has_lanes])

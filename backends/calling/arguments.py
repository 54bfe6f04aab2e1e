"""Checking a call's arguments, and giving each array the layout that the kernel needs."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...ir.arith.normalizer import LARGEST_COUNT
from ...ir.arrays import aligned_empty
from ...ir.dtype import INT64
from ...ir.error import InvalidValueError
from ...ir.tir.size_terms import OPERATORS
from ..tensor import as_numpy
from .checks import checked_scalar, require_dtype
from .messages import Messages
from .overlap import overlap, overlaps_itself
from .signature import ArrayParameter, Check, ScalarParameter, Signature
from .slots import to_slot

__all__ = ["BoundArguments", "aligned_copy", "in_plain_types"]


def in_plain_types(signature: Signature, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Give the same arguments as NumPy arrays and Python numbers, which the launcher can read."""
    if len(arguments) != len(signature.parameters):
        return arguments
    plain = []
    for parameter, value in zip(signature.parameters, arguments, strict=True):
        if isinstance(parameter, ScalarParameter):
            value = value.item() if isinstance(value, np.number | np.bool_) else value
            if parameter.variable.dtype.is_float and type(value) is int and INT64.holds(value):
                value = float(value)
        elif type(value) is not np.ndarray:
            subject = Messages(signature).subject(parameter)
            value = as_numpy(value, subject, written=parameter.written)
        plain.append(value)
    return tuple(plain)


class BoundArguments:
    """The checked arguments of one call. Run the kernel within `with`, which writes outputs back.

    The constructor raises the error for a wrong argument, before anything is written.
    """

    def __init__(self, signature: Signature, arguments: tuple[Any, ...]) -> None:
        self.signature = signature
        self.registers = list(signature.registers)
        self._messages = Messages(signature)
        if len(arguments) != len(signature.parameters):
            raise self._messages.count(len(arguments))
        self._given: dict[ArrayParameter, NDArray[Any]] = {}
        self._passed: dict[Any, Any] = {}
        for parameter, value in zip(signature.parameters, arguments, strict=True):
            if isinstance(parameter, ScalarParameter):
                self._passed[parameter] = self._scalar(parameter, value)
            else:
                self._given[parameter] = self._array(parameter, value)
        overwritten = self._overlapped_inputs()
        for parameter, array in self._given.items():
            self._place(parameter, _usable(parameter, array, parameter in overwritten))
        self._check_sizes()

    @property
    def values(self) -> list[Any]:
        """The arrays and numbers to run on, in the order of the parameters."""
        return [self._passed[parameter] for parameter in self.signature.parameters]

    def __enter__(self) -> BoundArguments:
        return self

    def __exit__(self, *exception: object) -> None:
        for parameter, array in self._given.items():
            if parameter.written and self._passed[parameter] is not array:
                array[...] = self._passed[parameter]

    def _scalar(self, parameter: ScalarParameter, value: Any) -> int | float:
        dtype, subject = parameter.variable.dtype, self._messages.subject(parameter)
        number = checked_scalar(value, dtype, subject, None if dtype.is_float else parameter.limits)
        self.registers[parameter.register] = to_slot(number, dtype)
        return number

    def _array(self, parameter: ArrayParameter, value: Any) -> NDArray[Any]:
        messages, element = self._messages, parameter.element
        array = as_numpy(value, messages.subject(parameter), written=parameter.written)
        if not element or array.dtype != element.numpy:  # A dtype's name is slow to get.
            require_dtype(array.dtype, element, messages.subject(parameter))
        if parameter.buffer and array.ndim != parameter.rank:
            raise messages.rank(parameter, f"{array.ndim}, with shape {array.shape}")
        if math.prod(filter(None, array.shape)) > LARGEST_COUNT:
            raise messages.too_large(parameter)
        if parameter.written and not array.flags.writeable:
            raise messages.read_only(parameter)
        if parameter.written and overlaps_itself(array):
            raise InvalidValueError(
                f"{messages.subject(parameter)} is an output, but its elements overlap each other\n"
                "Pass a copy of it."
            )
        return array

    def _overlapped_inputs(self) -> set[ArrayParameter]:
        inputs = set()
        for output, other in self.signature.exclusive_pairs():
            if overlap(self._given[output], self._given[other]):
                if self.signature.noalias or other.written:
                    raise self._messages.overlap(output, other)
                inputs.add(other)
        return inputs

    def _place(self, parameter: ArrayParameter, array: NDArray[Any]) -> None:
        self._passed[parameter] = array
        facts = [array.ctypes.data, array.nbytes]
        if parameter.buffer:
            facts += [*array.shape, *_element_strides(array)]
        self.registers[parameter.register : parameter.register + len(facts)] = facts

    def _failed_check(self) -> Check | None:
        registers = self.registers
        for result, operation, left, right in self.signature.steps:
            registers[result] = int(OPERATORS[operation].apply(registers[left], registers[right]))
        checks = self.signature.checks
        failed = [each for each in checks if registers[each.actual] != registers[each.expected]]
        return min(failed, key=lambda check: check.aspect != "shape", default=None)

    def _check_sizes(self) -> None:
        """Make the checks. After a mismatch of strides, try again with a contiguous copy."""
        error = None
        while failed := self._failed_check():
            error = error or self._messages.mismatch(
                failed.parameter, failed.aspect, self.registers
            )
            strided = [each for each in self._given if not self._passed[each].flags.c_contiguous]
            if failed.aspect != "strides" or not strided:
                raise error
            moved = failed.parameter if failed.parameter in strided else strided[0]
            self._place(moved, aligned_copy(self._given[moved]))


def _element_strides(array: NDArray[Any]) -> tuple[int, ...]:
    if not array.flags.c_contiguous:
        return tuple(stride // array.itemsize for stride in array.strides)
    strides = [1]  # NumPy leaves the stride of a unit extent arbitrary.
    for extent in reversed(array.shape):
        strides.append(strides[-1] * extent)
    return tuple(reversed(strides[:-1]))


def _usable(parameter: ArrayParameter, array: NDArray[Any], overwritten: bool) -> NDArray[Any]:
    """Give the array itself if the kernel can work on it, or else a copy."""
    must_move = overwritten or not (array.flags.aligned and array.dtype.isnative)
    if array.flags.c_contiguous:
        return aligned_copy(array) if must_move else array
    if parameter.takes_strides and all(
        stride >= 0 and stride % array.itemsize == 0 for stride in array.strides
    ):
        return aligned_copy(array, array.strides) if must_move else array
    return aligned_copy(array)


def aligned_copy(array: NDArray[Any], strides: tuple[int, ...] | None = None) -> NDArray[Any]:
    """Copy into native byte order. Outputs are copied too: a kernel may read or skip elements."""
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    if strides is None:
        copy = aligned_empty(array.shape, dtype)
    else:
        reach = sum(map(operator.mul, strides, array.shape)) - sum(strides) + array.itemsize
        memory = aligned_empty((reach,), np.dtype(np.uint8))
        copy = np.ndarray(array.shape, dtype, memory, strides=strides)
    copy[...] = array
    return copy

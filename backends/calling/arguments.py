"""Checking a call's arguments, and giving each array the layout that the kernel needs."""

from __future__ import annotations

import math
import numbers
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...ir.arith.normalizer import LARGEST_COUNT
from ...ir.dtype import INT64, SCALAR_NAMES
from ...ir.error import InvalidValueError
from ..tensor import aligned_empty, as_numpy
from .messages import Messages
from .overlap import overlap, overlaps_itself
from .signature import OPERATIONS, ArrayParameter, Check, ScalarParameter, Signature
from .slots import to_slot

__all__ = ["BoundArguments", "in_plain_types"]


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

    Making one raises whatever is wrong, and writes nothing.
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
        overwritten = self._inputs_under_outputs()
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
        dtype = parameter.variable.dtype
        if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
            value = value.item()
        try:
            real = dtype.is_float and isinstance(value, numbers.Real)
            number: int | float = value if real else operator.index(value)
            if dtype.is_float:
                number = dtype.round(float(number))
        except (TypeError, OverflowError):
            raise self._messages.scalar_type(parameter, type(value).__name__) from None
        if not dtype.is_float and not parameter.limits[0] <= number <= parameter.limits[1]:
            raise self._messages.scalar_range(parameter, value)
        self.registers[parameter.register] = to_slot(number, dtype)
        return number

    def _array(self, parameter: ArrayParameter, value: Any) -> NDArray[Any]:
        messages, element = self._messages, parameter.element
        array = as_numpy(value, messages.subject(parameter), written=parameter.written)
        exact = element and array.dtype == element.numpy  # A dtype's name is slow to get.
        if not exact and array.dtype.name not in ([element] if element else SCALAR_NAMES):
            raise messages.dtype(parameter, element or "bool, integer or float", array.dtype.name)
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

    def _inputs_under_outputs(self) -> set[ArrayParameter]:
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
            registers[result] = int(OPERATIONS[operation](registers[left], registers[right]))
        checks = self.signature.checks
        failed = [each for each in checks if registers[each.actual] != registers[each.expected]]
        return min(failed, key=lambda check: check.aspect != "shape", default=None)

    def _check_sizes(self) -> None:
        """Strides that do not suit may suit once arrays are contiguous. Nothing else can change."""
        error = None
        while failed := self._failed_check():
            error = error or self._messages.mismatch(
                failed.parameter, failed.aspect, self.registers
            )
            strided = [each for each in self._given if not self._passed[each].flags.c_contiguous]
            if failed.aspect != "strides" or not strided:
                raise error
            moved = failed.parameter if failed.parameter in strided else strided[0]
            self._place(moved, _copy(self._given[moved]))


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
        return _copy(array) if must_move else array
    if parameter.takes_strides and all(
        stride >= 0 and stride % array.itemsize == 0 for stride in array.strides
    ):
        return _copy(array, array.strides) if must_move else array
    return _copy(array)


def _copy(array: NDArray[Any], strides: tuple[int, ...] | None = None) -> NDArray[Any]:
    """Copy an array, even an output: a kernel may read it, or write only a part of it."""
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    if strides is None:
        copy = aligned_empty(array.shape, dtype)
    else:
        reach = sum(map(operator.mul, strides, array.shape)) - sum(strides) + array.itemsize
        memory = aligned_empty((reach,), np.dtype(np.uint8))
        copy = np.ndarray(array.shape, dtype, memory, strides=strides)
    copy[...] = array
    return copy

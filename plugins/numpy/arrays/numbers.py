"""Arithmetic on Python's numbers, with Python's errors. An int has 64 bits, which is checked."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....ir import tir
from ....ir.dtype import FLOAT64, INT64
from ....ir.tir import PrimExpr, op
from ....ir.tir.intrinsics import MATH_FUNCTIONS as MATH, all_of
from ..program.builder import TOO_WIDE, Failure, current
from ..program.statements import Let
from ..program.widths import WIDE
from .elements import Element, cast
from .formulas import integer_power
from .scalars import INT, as_element, dtype_of, never_wraps, range_of, scalar
from .ufuncs import formula_of
from .values import Scalar

__all__ = ["TOO_WIDE", "python_operation", "whole_number"]

_TOO_LARGE = Failure(OverflowError, "Numerical result out of range")
_BY_ZERO = Failure(ZeroDivisionError, "division by zero")
_NOT_REAL = Failure(ValueError, "a power of Python's numbers has another type here", is_ours=True)
_MAY_OVERFLOW: dict[np.ufunc, Callable[..., PrimExpr]] = {
    np.add: op.add,
    np.subtract: op.subtract,
    np.multiply: op.multiply,
    np.negative: op.negative,
    np.absolute: op.absolute,
    np.power: op.power,
    np.left_shift: lambda a, b: a * MATH["exp2"](op.minimum(b, 100.0)),
}
"""Each with its estimate in floating point."""


def python_operation(function: Callable[..., Any], ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    """Apply one of `operator`'s functions, whose formula is a ufunc's."""
    samples = (each.kind(1) if isinstance(each, Scalar) else each for each in operands)
    result = dtype_of(function(*samples))
    dtype = np.result_type(result, *map(dtype_of, operands))
    elements = [as_element(each, dtype) for each in operands]
    _check_domain(ufunc, operands, elements)
    if ufunc is np.power and dtype == INT and op.is_constant(elements[0], 2):
        ufunc, elements = np.left_shift, [tir.const(1, INT64), elements[1]]
    if ufunc is np.remainder and (mask := _low_bits(*elements)) is not None:
        current().limit(low := tir.Var("low", INT64), 0, mask)
        current().emit(Let(low, elements[0] & mask, span=current().span))
        return scalar(low, result, is_python=True)
    formula = formula_of(ufunc, [dtype] * len(operands))
    if ufunc is np.power and dtype == INT and op.constant_of(elements[1]) is None:
        formula = integer_power  # Where that is not exact, the check below finds an overflow.
    value = formula(*elements)
    if dtype == INT and ufunc in _MAY_OVERFLOW and not _fits(ufunc, value, elements):
        if ufunc in (np.multiply, np.power) and _has_variable_factors(ufunc, elements):
            # Lowering would refuse a product of sizes that no array could have as its length.
            value = op.cast(formula(*(op.cast(each, "uint64") for each in elements)), INT64)
        value = current().let(value, WIDE)
        estimate = _MAY_OVERFLOW[ufunc](*(op.cast(each, FLOAT64) for each in elements))
        current().check(abs(estimate - op.cast(value, FLOAT64)) < 2.0**62, TOO_WIDE)
    if ufunc is np.power and dtype.kind == "f" and _may_be_too_large(*operands):
        value = current().let(value)
        is_too_large = all_of(MATH["isinf"](value), *map(MATH["isfinite"], elements))
        current().check(~is_too_large, _TOO_LARGE, may_wait=True)
    return scalar(value, result, is_python=True)


def _low_bits(dividend: Element, divisor: Element) -> int | None:
    """Give the mask for a remainder by a power of two, of an int that may have wrapped."""
    if isinstance(dividend, tir.Var) and dividend.name == WIDE and isinstance(divisor, tir.IntImm):
        return divisor.value - 1 if divisor.value > 0 and divisor.value.bit_count() == 1 else None
    return None


def _may_be_too_large(base: Any, exponent: Any) -> bool:
    if isinstance(exponent, Scalar):
        return True
    return not (0 <= exponent <= 1 or (dtype_of(base).kind != "f" and exponent <= 16))


def _has_variable_factors(ufunc: np.ufunc, elements: Sequence[PrimExpr]) -> bool:
    first, second = (op.constant_of(each) is None for each in elements)
    return first and (not second if ufunc is np.power else second)


def _fits(ufunc: np.ufunc, value: PrimExpr, elements: Sequence[PrimExpr]) -> bool:
    if ufunc is np.left_shift:
        size, count = max(map(abs, range_of(elements[0]))), range_of(elements[1])[1]
        return count < 63 and size * 2**count < 2**63
    return never_wraps(value)


def _check_domain(ufunc: np.ufunc, operands: Sequence[Any], elements: Sequence[Element]) -> None:
    builder, first, last = current(), elements[0], elements[-1]

    def check(condition: PrimExpr, failure: Failure, *, may_wait: bool = True) -> None:
        if not builder.expects(condition):
            builder.check(condition, failure, may_wait=may_wait)

    if ufunc in (np.divide, np.floor_divide, np.remainder):
        divisor = as_element(operands[1], dtype_of(operands[1]))
        is_int = dtype_of(operands[1]) == INT
        if not (is_int and builder.expects(divisor > 0)):
            check(cast(divisor, np.dtype(bool)), _BY_ZERO, may_wait=ufunc is np.divide)
    elif ufunc in (np.left_shift, np.right_shift):
        check(last >= 0, Failure(ValueError, "negative shift count"), may_wait=False)
    elif ufunc is np.power and isinstance(first, PrimExpr):
        if first.dtype is INT64:
            check(last >= 0, _NOT_REAL, may_wait=False)
            return
        if isinstance(operands[1], Scalar) or -np.inf < operands[1] < 0:
            check(~all_of(op.equal(first, 0), last < 0, last > -np.inf), _BY_ZERO)
        is_whole = dtype_of(operands[1]) == INT or (
            type(operands[1]) is float and operands[1] % 1 == 0
        )
        if not is_whole:
            check(~op.logical_and(first < 0, MATH["floor"](last) < last), _NOT_REAL)


def whole_number(value: Scalar, rounding: str = "trunc") -> Any:
    """Give Python's int for a real number."""
    element = value.element
    if element.dtype.is_float:
        element = op.cast(element, FLOAT64)
        message = "NaN, an infinity or a number beyond 64 bits cannot be made an integer"
        current().check(abs(element) < 2.0**63, Failure(ValueError, message, is_ours=True))
        element = element if rounding == "trunc" else MATH[rounding](element)
    elif value.dtype == np.uint64:
        current().check(operator.le(element, INT64.limits[1]), TOO_WIDE)
    return scalar(element, INT, is_python=True)

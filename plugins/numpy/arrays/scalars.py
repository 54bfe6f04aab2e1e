"""Making scalars, and converting them by NumPy's rules."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....ir import tir
from ....ir.dtype import BOOL, INT32, INT64
from ....ir.error import InvalidValueError
from ....ir.tir import PrimExpr, op
from ....ir.tir.limits import measure
from ....ir.traversal import post_order
from ..errors import Varies
from ..program.builder import Failure, current, index
from .elements import Dtype, Element, cast, constant, element_of, part_dtype, parts_of
from .values import NUMBERS, Array, Scalar

__all__ = [
    "INT",
    "as_element",
    "as_index",
    "common_type",
    "dtype_of",
    "is_python",
    "is_scalar",
    "literals_of",
    "mixed_widths",
    "never_wraps",
    "promotable",
    "range_of",
    "scalar",
    "truth",
]

INT = np.dtype(np.int64)
_LARGEST_FORMULA = 48
"""Nodes of index arithmetic that stay in place, where the analyses can read them."""
_INDEX_NODES = (tir.BinaryExpr, tir.Select, tir.Not, tir.Cast, tir.Var, tir.IntImm)
_NEAR = 1 << 48


def is_scalar(value: Any) -> bool:
    return isinstance(value, Scalar) or (isinstance(value, NUMBERS) and not isinstance(value, str))


def is_python(value: Any) -> bool:
    if isinstance(value, Scalar):
        return value.is_python
    return isinstance(value, NUMBERS) and not isinstance(value, np.generic)


def dtype_of(value: Any) -> Dtype:
    if isinstance(value, Scalar | Array | np.generic):
        return value.dtype
    return INT if isinstance(value, int) and type(value) is not bool else np.dtype(type(value))


def promotable(value: Any) -> Any:
    """Give what stands for a value in `np.result_type`, where Python's numbers are weak."""
    if is_python(value):
        return value.kind(0) if isinstance(value, Scalar) else type(value)(0)
    return value.dtype


def range_of(value: PrimExpr) -> tuple[float, float]:
    """Give limits of an integer formula, as if nothing wrapped."""
    known = current().analyzer
    return known.bounds(known.polynomial(value))


def never_wraps(value: PrimExpr) -> bool:
    least, most = INT64.limits
    return all(least <= end <= most for end in range_of(value))


def _is_formula(value: PrimExpr) -> bool:
    """Tell whether a value is index arithmetic that does not wrap."""
    if value.dtype not in (INT64, BOOL) or measure(value).nodes > _LARGEST_FORMULA:
        return False
    for part in post_order(value):
        is_leaf = isinstance(part, tir.Var) and part.dtype is INT32
        if not isinstance(part, _INDEX_NODES) or not (is_leaf or part.dtype in (INT64, BOOL)):
            return False
    if value.dtype is BOOL or never_wraps(value):
        return True
    # `j + 1` wraps only where `j` is no index at all.
    return isinstance(value, tir.Add | tir.Sub) and (
        isinstance(value.a, tir.Var) and abs(op.constant_of(value.b) or _NEAR) < _NEAR
    )


def _evaluated(value: PrimExpr) -> PrimExpr:
    if _is_formula(value):
        return value
    builder = current()
    result = builder.let(value)
    if result is not value and isinstance(result, tir.Var) and value.dtype in (INT32, INT64):
        if value.dtype is INT32:
            builder.limit(result, *INT32.limits)
        elif never_wraps(value):
            builder.limit(result, *map(int, range_of(value)))
    return result


def scalar(element: Element, dtype: Dtype, is_python: bool = False) -> Any:
    """Evaluate an element here. A constant one gives a real number."""
    parts = [_evaluated(each) for each in parts_of(cast(element, dtype))]
    if len(parts) == 1 and isinstance(parts[0], tir.IntImm | tir.FloatImm):
        number = dtype.type(parts[0].value)
        return number.item() if is_python else number
    return Scalar(element_of(parts), dtype, is_python)


def as_element(value: Any, dtype: Dtype) -> Element:
    """Convert a scalar. One of Python's ints must fit."""
    if not isinstance(value, Scalar):
        if isinstance(value, np.generic):
            return cast(constant(value, value.dtype), dtype)
        return constant(value, dtype)
    if value.kind is int and dtype.kind in "iu" and dtype != INT:
        low, high = part_dtype(dtype).limits
        fits = op.logical_and(value.element >= low, value.element <= min(high, INT64.limits[1]))
        if not current().expects(fits):
            failure = Failure(OverflowError, f"a Python integer is out of bounds for {dtype}")
            current().check(fits, failure, may_wait=True)
    return cast(value.element, dtype)


def as_index(value: Any) -> PrimExpr:
    """Give an integer that a user has passed as an index or a size."""
    if isinstance(value, PrimExpr):
        return index(value)
    if isinstance(value, Array) and not value.ndim:
        value = scalar(value.at(), value.dtype)
    if not isinstance(value, Scalar):  # Clipped, so that `a[:sys.maxsize]` cannot overflow.
        return index(max(min(value.__index__(), INT64.limits[1] >> 1), INT64.limits[0] >> 1))
    if value.dtype.kind not in "iu" and value.kind is not bool:
        raise TypeError(f"'{value.kind.__name__}' object cannot be interpreted as an integer")
    return _evaluated(index(value.element))


def truth(value: Scalar | Array) -> PrimExpr:
    if isinstance(value, Array):
        is_single, message = op.equal(value.count, 1), "the truth of an array is ambiguous"
        if (op.constant_of(value.count) or 0) > 1:  # Our error, since `te` has one for this too.
            advice = f"{message}: use `any()` or `all()`, or `&` and `|` for elements"
            current().check(is_single, Failure(InvalidValueError, advice))
        else:
            current().require(is_single, ValueError, message)
    element = value.at(*[0] * value.ndim) if isinstance(value, Array) else value.element
    return _evaluated(cast(element, np.dtype(bool)))


def literals_of(value: Any) -> frozenset[int]:
    if isinstance(value, Scalar):
        return value.literals
    return frozenset([value] if type(value) is int else ())


def mixed_widths(dtype: Dtype) -> Varies:
    return Varies(f"a variable holds {dtype} at times, and Python's wider integers at others")


def common_type(first: Any, second: Any) -> tuple[Dtype, bool]:
    """Give the dtype of a variable that holds either of two scalars, and whether it is Python's."""
    current().promotions += dtype_of(first) != dtype_of(second)
    if is_python(first) and is_python(second):
        return np.result_type(dtype_of(first), dtype_of(second)), True
    dtype = np.result_type(promotable(first), promotable(second))
    for each in (first, second) if dtype.kind in "iu" and dtype != INT else ():
        # The rest of the program would wrap at another width on each path.
        is_other = isinstance(each, Scalar) and each.kind is int and dtype.itemsize < 4
        if is_other or not all(map(part_dtype(dtype).holds, literals_of(each))):
            raise mixed_widths(dtype)
    return dtype, False

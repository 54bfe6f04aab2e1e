"""Functions of single elements that are no ufuncs."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ....ir.tir.intrinsics import MATH_FUNCTIONS as MATH, select
from ..arrays.elements import choose, element_of, part_dtype, parts_of
from ..arrays.maps import as_array, mapped
from ..arrays.masks import in_both_forms
from ..arrays.reductions import unwrapped
from ..arrays.scalars import as_element, dtype_of, is_python, is_scalar, promotable
from ..arrays.ufuncs import into
from ..arrays.values import Array, Scalar
from ..errors import Unsupported
from ..program.builder import current
from .joining import into_same_shape
from .picking import nonzero_indices
from .table import implements

_BOOL = np.dtype(bool)
MOST_EXACT_DIGITS = 22
"""float64 holds the powers of ten up to this one."""


def operand(value: Any) -> Any:
    """Give an array or a scalar. One of Python's numbers stays weak."""
    return value if is_scalar(value) else as_array(value)


@implements("numpy.where")
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return nonzero_indices(condition)
    x, y = map(operand, choices)
    dtype = np.result_type(promotable(x), promotable(y))
    dtypes = _BOOL, dtype, dtype
    return as_array(in_both_forms(lambda e: mapped(choose, e, dtypes, dtype), (condition, x, y)))


@implements("numpy.select")
def first_chosen(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    conditions, choices = [*map(operand, condlist)], [*map(operand, (*choicelist, default))]
    if not conditions or any(dtype_of(each) != _BOOL for each in conditions):
        raise TypeError("the conditions must be boolean arrays")
    dtype, count = np.result_type(*map(promotable, choices)), len(conditions)
    if dtype.kind == "u" and any(dtype_of(each).kind == "i" for each in choices[:-1]):
        raise Unsupported("NumPy may refuse a Python int among unsigned choices")

    def chosen(*elements: Any) -> Any:
        value = elements[-1]
        for test, choice in reversed([*zip(elements[:count], elements[count:-1], strict=True)]):
            value = choose(test, choice, value)
        return value

    dtypes = [_BOOL] * count + [dtype] * len(choices)
    return as_array(mapped(chosen, conditions + choices, dtypes, dtype))


def _within(bound: Any, limit: int, tighter: Any) -> Any:
    """A Python int beyond an integer dtype is no bound, rather than an error."""
    if (bound.kind if isinstance(bound, Scalar) else type(bound)) is not int:
        return bound
    is_beyond_all = isinstance(bound, Scalar) and not -(2**62) < limit < 2**62
    return bound if is_beyond_all else current().call(tighter, bound, limit)


@implements("numpy.clip", "numpy.ndarray.clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, **named: Any) -> Any:
    low = named.pop("min", None) if a_min is None else a_min
    high = named.pop("max", None) if a_max is None else a_max
    if named:
        raise TypeError(f"`{min(named)}` is not supported")
    if (result := as_array(a)).dtype.kind in "iu":
        least, most = part_dtype(result.dtype).limits
        low, high = _within(low, least, max), _within(high, most, min)
    pairs = (np.maximum, low), (np.minimum, high)
    bounds = [(ufunc, operand(bound)) for ufunc, bound in pairs if bound is not None]
    dtype = np.result_type(result.dtype, *(promotable(bound) for _, bound in bounds))
    if out is not None and not np.can_cast(dtype, out.dtype, "same_kind"):
        raise TypeError(f"cannot cast {dtype} to {out.dtype}")
    for ufunc, bound in bounds:
        result = current().call(ufunc, result, bound, dtype=dtype)
    return into(out, result if bounds else np.positive(result))


@implements("numpy.round", "numpy.around", "numpy.ndarray.round")
def rounded(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    a, digits = as_array(a), operator.index(decimals)
    if a.dtype.kind == "b" or (a.dtype.kind == "c" and digits) or abs(digits) > MOST_EXACT_DIGITS:
        raise Unsupported(f"{a.dtype} cannot be rounded to {digits} decimals here")
    if a.dtype.kind in "iu" and digits >= 0:
        is_same = np.round(sample := np.zeros(1, int)) is sample  # That depends on the release.
        return into_same_shape(out, unwrapped(a if is_same else a.copy("K")))
    scale = 10.0 ** abs(digits)
    if digits:
        result = np.rint(a * scale) / scale if digits > 0 else np.rint(a / scale) * scale
    return into_same_shape(out, result.astype(a.dtype, copy=False) if digits else np.rint(a))


@implements("numpy.fix")
def fix(x: Any) -> Any:
    return np.trunc(as_array(x))


@implements("numpy.isclose")
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    call, x, y = current().call, operand(a), operand(b)
    y = y if dtype_of(y).kind in "fc" else y * 1.0
    is_near = call(np.less_equal, abs(x - y), operand(atol) + operand(rtol) * abs(y))
    is_close = is_near & call(np.isfinite, y) | (x == y)
    return is_close | call(np.isnan, x) & call(np.isnan, y) if equal_nan else is_close


@implements("numpy.allclose")
def allclose(*arguments: Any, **named: Any) -> Any:
    return current().call(bool, np.all(isclose(*arguments, **named)))


@implements("numpy.array_equal")
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    builder, a, b = current(), as_array(a1), as_array(a2)
    if a.ndim != b.ndim:
        return False
    # The shapes may differ at run time, so only the part that both have is compared.
    pairs = list(zip(a.extents, b.extents, strict=True))
    x, y = (e.viewed([builder.least(*pair) for pair in pairs], lambda *at: at) for e in (a, b))
    is_equal = np.all((x == y) | np.isnan(x) & np.isnan(y) if equal_nan else x == y)
    for first, second in zip(a.shape, b.shape, strict=True):
        is_equal = is_equal & (first == second)
    return builder.call(bool, is_equal)


@implements("numpy.nan_to_num")
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = as_array(x)
    if x.dtype.kind not in "fc":
        return unwrapped(x.copy("K") if copy else x)
    most = float(np.finfo(own := part_dtype(x.dtype).numpy).max)
    given = nan, most if posinf is None else posinf, -most if neginf is None else neginf
    for_nan, high, low = (as_element(each, own) for each in given)

    def finite(part: Any) -> Any:
        other = select(part > 0, high, select(part < 0, low, for_nan))
        return select(MATH["isfinite"](part), part, other)

    result = mapped(lambda e: element_of([*map(finite, parts_of(e))]), [x], [x.dtype], x.dtype)
    return result if copy else unwrapped(into(x, result))


@implements("numpy.isposinf")
def isposinf(x: Any) -> Any:
    return np.isinf(x := as_array(x)) & ~np.signbit(x)


@implements("numpy.isneginf")
def isneginf(x: Any) -> Any:
    return np.isinf(x := as_array(x)) & np.signbit(x)


@implements("numpy.isreal")
def isreal(x: Any) -> Any:
    return np.imag(operand(x)) == 0


@implements("numpy.iscomplex")
def iscomplex(x: Any) -> Any:
    return as_array(x).imag != 0


@implements("numpy.sinc")
def sinc(x: Any) -> Any:
    angle = np.pi * as_array(x)
    return unwrapped(where(angle == 0, 1, np.sin(angle) / angle))


@implements("numpy.angle")
def angle(z: Any, deg: bool = False) -> Any:
    z = as_array(z)
    radians = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return radians * (180 / np.pi) if deg else radians


@implements("numpy.ndarray.conj", "numpy.ndarray.conjugate")
def conjugate(a: Any) -> Any:
    if a.dtype.kind != "c":
        return a.real if is_python(a) else a
    return current().call(complex, a.real, -a.imag) if is_python(a) else np.conjugate(a)


@implements("numpy.polyval")
def polyval(p: Any, x: Any) -> Any:
    """Horner's rule is unrolled, so that it is one formula."""
    x = as_array(x)
    total = np.zeros_like(x)
    for coefficient in as_array(p):
        total = total * x + coefficient
    return total

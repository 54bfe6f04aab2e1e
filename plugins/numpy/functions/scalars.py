"""Python's built-in functions of numbers, `math`, and NumPy's scalar types."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ....ir.dtype import SCALAR_NAMES
from ....ir.tir import PrimExpr, op
from ....ir.tir.intrinsics import MATH_FUNCTIONS as MATH
from ..arrays.elements import Complex
from ..arrays.maps import as_array
from ..arrays.numbers import whole_number
from ..arrays.scalars import INT, as_element, as_index, dtype_of, is_scalar, scalar, truth
from ..arrays.values import Array, Scalar, size_value
from ..errors import Unsupported
from ..program.builder import Failure, current
from .table import followed, implements

_FLOAT, _BOOL = np.dtype(np.float64), np.dtype(bool)
_DOMAIN = Failure(ValueError, "math domain error")
_RANGE = Failure(OverflowError, "math range error")
_LARGEST_EXPONENT = math.log(np.finfo(np.float64).max)


def _number(value: Any) -> Any:
    if isinstance(value, Array) and not value.ndim:
        return scalar(value.at(), value.dtype)
    if not is_scalar(value):
        raise TypeError("only a number or an array with no dimensions can be converted")
    return value


def _real(value: Any) -> PrimExpr:
    if dtype_of(value := _number(value)).kind == "c":
        raise TypeError("a complex number cannot be converted to a float")
    element: PrimExpr = as_element(value, _FLOAT)
    return element


@implements("builtins.bool")
def to_bool(value: Any) -> Any:
    if not isinstance(value, Scalar | Array):
        raise Unsupported("the truth of an object is known only at run time")
    return scalar(truth(value), _BOOL, is_python=True)


@implements("builtins.int")
def to_int(value: Any) -> Any:
    _real(value)
    return whole_number(_number(value))


@implements("builtins.float")
def to_float(value: Any) -> Any:
    return scalar(_real(value), _FLOAT, is_python=True)


@implements("builtins.complex")
def to_complex(real: Any, imag: Any = None) -> Any:
    dtype = np.dtype(complex)
    element = (
        as_element(_number(real), dtype) if imag is None else Complex(_real(real), _real(imag))
    )
    return scalar(element, dtype, is_python=True)


@implements("operator.index")
def to_index(value: Any) -> Any:
    return size_value(as_index(value))


@implements("builtins.abs")
def absolute(value: Any) -> Any:
    return current().call(operator.abs, value)


@implements("builtins.pow")
def power(base: Any, exponent: Any) -> Any:
    return base**exponent


@implements("builtins.divmod", "numpy.divmod")
def quotient_and_remainder(a: Any, b: Any) -> Any:
    return a // b, a % b


@implements("builtins.round")
def rounded(number: Any) -> Any:
    return whole_number(_number(number), "nearbyint")


@implements("numpy.ndarray.item", "numpy.generic.item")
def item(a: Any, *indices: Any) -> Any:
    a = as_array(a)
    if not indices:
        current().require(op.equal(a.count, 1), ValueError, "only an array of size 1 has an item")
    value = a.ravel()[indices[0]] if len(indices) == 1 else a[indices or (0,) * a.ndim]
    return current().call(type(np.zeros((), a.dtype).item()), value)


def _extreme(name: str, relation: Any, formula: Callable[..., PrimExpr]) -> None:
    @implements(f"builtins.{name}")
    def extreme(*values: Any, key: Any = None) -> Any:
        if len(values) == 1 and isinstance(values[0], Array) and key is None:
            return current().call(first_extreme, values[0], relation)
        best, *others = values if len(values) > 1 else current().call(list, values[0])
        for each in others:
            kinds = {e.kind if isinstance(e, Scalar) else type(e) for e in (best, each)}
            if key is None and kinds in ({int}, {np.int64}):
                best = scalar(formula(as_index(best), as_index(each)), INT, kinds == {int})
            else:
                best = current().call(better, best, each, relation, key)
        return best


@implements(f"{__name__}.better")
@followed
def better(best: Any, other: Any, relation: Any, key: Any) -> Any:
    is_better = relation(other, best) if key is None else relation(key(other), key(best))
    return other if is_better else best


@implements(f"{__name__}.first_extreme")
@followed
def first_extreme(values: Any, relation: Any) -> Any:
    if len(values) == 0:
        raise ValueError("the sequence is empty")
    best = values[0]
    for each in values[1:]:
        if relation(each, best):
            best = each
    return best


_extreme("max", operator.gt, op.maximum)
_extreme("min", operator.lt, op.minimum)


def _math(
    name: str, is_outside: Callable[..., PrimExpr] | None = None, failure: Failure = _DOMAIN
) -> None:
    @implements(f"math.{name}")
    def function(*arguments: Any) -> Any:
        values = [current().let(_real(each)) for each in arguments]
        if is_outside:
            current().check(current().let(~is_outside(*values)), failure, may_wait=True)
        result = MATH[name](*values)
        return scalar(result, _BOOL if result.dtype.is_bool else _FLOAT, is_python=True)


for _name in [
    "atan",
    "atan2",
    "tanh",
    "asinh",
    "erf",
    "fabs",
    "hypot",
    "copysign",
    "isnan",
    "isinf",
    "isfinite",
    "nextafter",
]:
    _math(_name)
for _name in ("sin", "cos", "tan"):
    _math(_name, MATH["isinf"])
for _name in ("asin", "acos"):
    _math(_name, lambda x: abs(x) > 1)
for _name in ("log2", "log10"):
    _math(_name, lambda x: x <= 0)
for _name in ("exp", "expm1"):
    _math(_name, lambda x: (x > _LARGEST_EXPONENT) & MATH["isfinite"](x), _RANGE)
for _name in ("sinh", "cosh"):
    _math(_name, lambda x: (abs(x) > _LARGEST_EXPONENT + math.log(2)) & MATH["isfinite"](x), _RANGE)
_math("sqrt", lambda x: x < 0)
_math("log1p", lambda x: x <= -1)
_math("acosh", lambda x: x < 1)
_math("atanh", lambda x: abs(x) >= 1)
_math("fmod", lambda x, y: op.equal(y, 0) | MATH["isinf"](x))
_math("pow", lambda x, y: ((x < 0) & (MATH["floor"](y) < y)) | (op.equal(x, 0) & (y < 0)))


@implements("math.log")
def log(x: Any, base: Any = None) -> Any:
    current().check(
        current().let(~((value := current().let(_real(x))) <= 0)), _DOMAIN, may_wait=True
    )
    result = scalar(MATH["log"](value), _FLOAT, is_python=True)
    return result if base is None else result / current().call(math.log, base)


def _rounding(name: str) -> None:
    @implements(f"math.{name}")
    def function(x: Any) -> Any:
        return whole_number(_number(x), name)


for _name in ("floor", "ceil", "trunc"):
    _rounding(_name)


def _scalar_type(name: str) -> None:
    @implements(f"numpy.{name}")
    def convert(value: Any) -> Any:
        dtype = np.dtype(name)
        if is_scalar(value):
            return scalar(as_element(value, dtype), dtype)
        array = as_array(value, dtype)
        return array if array.ndim else scalar(array.at(), dtype)


for _name in {*SCALAR_NAMES, "complex64", "complex128"} - {"bfloat16"}:
    _scalar_type(_name)

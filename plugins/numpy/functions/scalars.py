"""Python's built-in functions of numbers, and NumPy's scalar types."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ....ir.dtype import SCALAR_NAMES
from ....ir.tir import PrimExpr, op
from ....ir.tir.intrinsics import MATH_FUNCTIONS as MATH, select
from ..arrays.elements import Complex
from ..arrays.maps import as_array
from ..arrays.numbers import whole_number
from ..arrays.scalars import as_element, as_index, dtype_of, is_scalar, scalar, truth
from ..arrays.values import Array, Scalar, size_value
from ..errors import Unsupported
from ..program.builder import Failure, current
from ..python.objects import trusted
from .elementwise import MOST_EXACT_DIGITS
from .integers import modular_power
from .iteration import folded_from_first
from .table import implements

_FLOAT, _BOOL = np.dtype(np.float64), np.dtype(bool)


def as_number(value: Any) -> Any:
    if isinstance(value, Array) and not value.ndim:
        return scalar(value.at(), value.dtype)
    if not is_scalar(value):
        raise TypeError("only a number or an array with no dimensions can be converted")
    return value


def as_float(value: Any) -> PrimExpr:
    if dtype_of(value := as_number(value)).kind == "c":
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
    as_float(value)  # It refuses a complex number.
    return whole_number(as_number(value))


@implements("builtins.float")
def to_float(value: Any) -> Any:
    return scalar(as_float(value), _FLOAT, is_python=True)


@implements("builtins.complex")
def to_complex(real: Any = 0, imag: Any = None) -> Any:
    dtype = np.dtype(complex)
    element = (
        as_element(as_number(real), dtype)
        if imag is None
        else Complex(as_float(real), as_float(imag))
    )
    return scalar(element, dtype, is_python=True)


@implements("operator.index")
def to_index(value: Any) -> Any:
    return size_value(as_index(value))


@implements("builtins.abs")
def absolute(value: Any) -> Any:
    return current().call(operator.abs, value)


@implements("builtins.pow")
def power(base: Any, exp: Any, mod: Any = None) -> Any:
    return base**exp if mod is None else current().call(modular_power, base, exp, mod)


@implements("builtins.divmod")
def quotient_and_remainder(a: Any, b: Any, /) -> Any:
    return a // b, a % b


@implements("numpy.divmod")
def quotients_and_remainders(a: Any, b: Any, /) -> Any:
    return current().call(np.floor_divide, a, b), current().call(np.remainder, a, b)


@implements("builtins.round")
def rounded(number: Any, ndigits: Any = None) -> Any:
    if not isinstance(number, Scalar) or number.dtype.kind == "c" or number.kind is np.bool_:
        raise TypeError("only a real number can be rounded")
    if ndigits is None:
        return whole_number(number, "nearbyint")
    if not number.is_python:
        return np.round(number, ndigits)
    if not 0 <= (digits := operator.index(ndigits)) <= MOST_EXACT_DIGITS:
        raise Unsupported(f"a number cannot be rounded to {digits} digits here")
    if number.kind is not float:
        return whole_number(number)
    # Python rounds the exact product. The error of the rounded one breaks a seeming tie.
    builder, x, scale = current(), number.element, 10.0**digits
    product = builder.let(x * scale)
    error, nearest = MATH["fma"](x, scale, -product), MATH["nearbyint"](product)
    is_false_tie = op.equal(abs(product - nearest), 0.5) & op.not_equal(error, 0)
    whole = select(is_false_tie, product + MATH["copysign"](op.cast(0.5, x.dtype), error), nearest)
    result = select(abs(product) < 2.0**53, MATH["copysign"](whole / scale, x), x)
    return scalar(result, _FLOAT, is_python=True)


@implements("numpy.ndarray.item", "numpy.generic.item")
def item(a: Any, *indices: Any) -> Any:
    a = as_array(a)
    if not indices:
        current().require(op.equal(a.count, 1), ValueError, "only an array of size 1 has an item")
    value = a.flat[indices[0]] if len(indices) == 1 else a[indices or (0,) * a.ndim]
    if not is_scalar(value):
        raise ValueError("incorrect number of indices for array")
    return current().call(type(np.zeros((), a.dtype).item()), value)


def _register_extreme(name: str, relation: Any, formula: Callable[..., PrimExpr]) -> None:
    @implements(f"builtins.{name}")
    def extreme(*values: Any, key: Any = None) -> Any:
        if len(values) == 1 and not isinstance(values[0], list | tuple):
            choose = partial(trusted(better), relation=relation, key=key)
            empty = Failure(ValueError, f"{name}() iterable argument is empty")
            return folded_from_first(choose, values[0], empty)
        best, *others = values if len(values) > 1 else values[0]
        for each in others:
            kinds = {e.kind if isinstance(e, Scalar) else type(e) for e in (best, each)}
            if key is None and len(kinds) == 1 and is_scalar(best) and dtype_of(best).kind in "iu":
                pair = (as_element(one, dtype_of(best)) for one in (best, each))
                best = scalar(formula(*pair), dtype_of(best), kinds == {int})
            else:
                best = trusted(better)(best, each, relation, key)
        return best


def better(best: Any, other: Any, relation: Any, key: Any) -> Any:
    is_better = relation(other, best) if key is None else relation(key(other), key(best))
    return other if is_better else best


_register_extreme("max", operator.gt, op.maximum)
_register_extreme("min", operator.lt, op.minimum)


def _register_type(name: str) -> None:
    @implements(f"numpy.{name}")
    def convert(value: Any) -> Any:
        dtype = np.dtype(name)
        if is_scalar(value):
            return scalar(as_element(value, dtype), dtype)
        array = as_array(value, dtype)
        return array if array.ndim else scalar(array.at(), dtype)


for _name in {*SCALAR_NAMES, "complex64", "complex128"} - {"bfloat16"}:
    _register_type(_name)

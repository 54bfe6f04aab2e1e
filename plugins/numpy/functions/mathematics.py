"""`math` and `cmath`. Unlike NumPy's functions, they raise outside their domains."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ....ir.tir import PrimExpr, op
from ....ir.tir.intrinsics import MATH_FUNCTIONS as MATH, all_of, any_of, reinterpret, select
from ..arrays.elements import Complex, Element, element_of, parts_of
from ..arrays.formulas import COMPLEX, REAL
from ..arrays.maps import mapped
from ..arrays.numbers import whole_number
from ..arrays.scalars import INT, as_element, dtype_of, is_python, scalar
from ..program.builder import Failure, current
from .elementwise import operand
from .scalars import as_float, as_number
from .table import implements

_FLOAT, _COMPLEX = np.dtype(float), np.dtype(complex)
_DOMAIN = Failure(ValueError, "math domain error")
_RANGE = Failure(OverflowError, "math range error")
_NOT_FINITE = Failure(ValueError, "a complex function has no finite result", is_ours=True)
_LARGEST_EXPONENT = math.log(sys.float_info.max)
_finite, _infinite, _nan = MATH["isfinite"], MATH["isinf"], MATH["isnan"]

Test = Callable[..., PrimExpr]


def _python(element: Element) -> Any:
    dtype = _COMPLEX if isinstance(element, Complex) else element.dtype.numpy
    return scalar(element, dtype, is_python=True)


def _floats(*values: Any) -> list[PrimExpr]:
    return [current().let(as_float(each)) for each in values]


def _refuse(condition: PrimExpr, failure: Failure) -> None:
    current().check(current().let(~condition), failure, may_wait=True)


def _in_range(result: PrimExpr, *arguments: PrimExpr) -> Any:
    result = current().let(result)
    _refuse(all_of(_infinite(result), *map(_finite, arguments)), _RANGE)
    return _python(result)


def _register(names: str, is_outside: Test | None = None, failure: Failure = _DOMAIN) -> None:
    def register(name: str) -> None:
        @implements(f"math.{name}")
        def function(*arguments: Any) -> Any:
            values = _floats(*arguments)
            if is_outside:
                _refuse(is_outside(*values), failure)
            return _python((MATH.get(name) or REAL[name])(*values))

    for name in names.split():
        register(name)


_register("atan atan2 tanh asinh erf cbrt degrees radians fabs copysign nextafter")
_register("isnan isinf isfinite")
_register("sin cos tan", _infinite)
_register("asin acos", lambda x: abs(x) > 1)
_register("log2 log10", lambda x: x <= 0)
_register("exp expm1", lambda x: (x > _LARGEST_EXPONENT) & _finite(x), _RANGE)
_register("exp2", lambda x: (x >= sys.float_info.max_exp) & _finite(x), _RANGE)
_register("sinh cosh", lambda x: (abs(x) > _LARGEST_EXPONENT + math.log(2)) & _finite(x), _RANGE)
_register("sqrt", lambda x: x < 0)
_register("log1p", lambda x: x <= -1)
_register("acosh", lambda x: x < 1)
_register("atanh", lambda x: abs(x) >= 1)
_register("fmod", lambda x, y: (op.equal(y, 0) | _infinite(x)) & ~(_nan(x) | _nan(y)))


@implements("math.pow")
def power(base: Any, exponent: Any, /) -> Any:
    x, y = _floats(base, exponent)
    is_outside = (x < 0) & (MATH["floor"](y) < y) | op.equal(x, 0) & (y < 0)
    _refuse(is_outside & _finite(x) & _finite(y), _DOMAIN)
    return _in_range(x * x if type(exponent) is int and exponent == 2 else op.power(x, y), x, y)


@implements("math.log")
def log(x: Any, base: Any = None, /) -> Any:
    (value,) = _floats(x)
    _refuse(value <= 0, _DOMAIN)
    result = _python(MATH["log"](value))
    return result if base is None else result / current().call(math.log, base)


@implements("math.hypot")
def hypot(*coordinates: Any) -> Any:
    first, *others = _floats(*coordinates)
    return _python(reduce(MATH["hypot"], others, abs(first)))


@implements("math.dist")
def distance(p: Any, q: Any, /) -> Any:
    return hypot(*(_python(a - b) for a, b in zip(_floats(*p), _floats(*q), strict=True)))


@implements("math.isclose")
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-09, abs_tol: Any = 0.0) -> Any:
    x, y, relative, absolute = _floats(a, b, rel_tol, abs_tol)
    _refuse((relative < 0) | (absolute < 0), Failure(ValueError, "tolerances must be non-negative"))
    limits = abs(relative * x), abs(relative * y), absolute
    is_near = any_of(*(abs(x - y) <= each for each in limits))
    return _python(op.equal(x, y) | is_near & _finite(x) & _finite(y))


@implements("builtins.float.is_integer")
def is_integer(x: Any) -> Any:
    (value,) = _floats(x)
    return _python(op.equal(MATH["floor"](value), value) & _finite(value))


@implements("math.ldexp")
def ldexp(x: Any, i: Any, /) -> Any:
    if not is_python(i) or dtype_of(i) != INT:
        raise TypeError("Expected an int as second argument to ldexp.")
    (value,) = _floats(x)
    return _in_range(REAL["ldexp"](value, as_element(i, INT)), value)


def _fraction(x: PrimExpr) -> PrimExpr:
    return MATH["copysign"](select(_infinite(x), 0, x - MATH["trunc"](x)), x)


def _exponent(x: PrimExpr) -> PrimExpr:
    """Give the power of two that leaves a mantissa from 0.5 up to 1."""
    is_subnormal = abs(x) < sys.float_info.min
    biased = reinterpret("int64", abs(select(is_subnormal, x * 2.0**64, x))) >> 52
    exponent = biased - 1022 - 64 * op.cast(is_subnormal, "int64")
    return select(_finite(x) & op.not_equal(x, 0), exponent, 0)


def _mantissa(x: PrimExpr) -> Any:
    return REAL["ldexp"](x, -_exponent(x))


def _register_split(name: str, first: Test, second: Test) -> None:
    """Register a function that takes a float apart, for both `math` and NumPy."""

    @implements(f"math.{name}")
    def of_number(x: Any, /) -> tuple[Any, ...]:
        (value,) = _floats(x)
        return _python(first(value)), _python(second(value))

    @implements(f"numpy.{name}")
    def of_array(x: Any, /) -> tuple[Any, ...]:
        _, *dtypes = getattr(np, name).resolve_dtypes((dtype_of(x := operand(x)), None, None))
        pairs = zip((first, second), dtypes, strict=True)
        return tuple(mapped(formula, [x], [_FLOAT], dtype) for formula, dtype in pairs)


_register_split("modf", _fraction, MATH["trunc"])
_register_split("frexp", _mantissa, _exponent)


def _register_rounding(name: str) -> None:
    @implements(f"math.{name}")
    def function(x: Any, /) -> Any:
        number = as_number(x)
        if not is_python(number) and number.kind is not np.float64:
            if name == "trunc":
                raise TypeError("the type doesn't define __trunc__")
            number = _python(as_float(number))
        return whole_number(number, name)


for _name in ("floor", "ceil", "trunc"):
    _register_rounding(_name)


def _complex(value: Any) -> Element:
    return element_of([*map(current().let, parts_of(as_element(as_number(value), _COMPLEX)))])


def _all_finite(result: Element, *arguments: Element) -> Any:
    """Python's rules for infinities and for errors are left to Python."""
    value = _python(result)
    parts = [part for e in (as_element(value, _COMPLEX), *arguments) for part in parts_of(e)]
    _refuse(~all_of(*map(_finite, parts)), _NOT_FINITE)
    return value


def _register_complex(name: str) -> None:
    @implements(f"cmath.{name}")
    def function(z: Any, /) -> Any:
        result = COMPLEX[name](value := _complex(z))
        return _python(result) if name.startswith("is") else _all_finite(result, value)


for _name in ("exp", "log", "log10", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _register_complex(_name)
for _name in ("isnan", "isinf", "isfinite"):
    _register_complex(_name)


@implements("cmath.phase")
def phase(z: Any, /) -> Any:
    value = _complex(z)
    return _python(MATH["atan2"](value.imag, value.real))


@implements("cmath.polar")
def polar(z: Any, /) -> tuple[Any, Any]:
    value = _complex(z)
    return _in_range(abs(value), *parts_of(value)), phase(z)


@implements("cmath.rect")
def rect(r: Any, phi: Any, /) -> Any:
    size, angle = _floats(r, phi)
    return _all_finite(Complex(size * MATH["cos"](angle), size * MATH["sin"](angle)))

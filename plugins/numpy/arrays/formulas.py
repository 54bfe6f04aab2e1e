"""What each ufunc does to single elements, which are already in the dtypes of its loop."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from ....ir import tir
from ....ir.tir import PrimExpr, op
from ....ir.tir.intrinsics import MATH_FUNCTIONS as MATH, select
from ..errors import Unsupported
from .elements import Complex, Element

__all__ = ["COMPLEX", "REAL"]

Formula = Callable[..., Element]
_LARGEST_UNROLLED_POWER = 1 << 10


def _true(x: Element) -> PrimExpr:
    return _true(x.real) | _true(x.imag) if isinstance(x, Complex) else op.cast(x, "bool")


def _by_squaring(base: Any, exponent: int, one: Any) -> Any:
    if exponent < 2:
        return base if exponent else one
    half = _by_squaring(base, exponent // 2, one)
    return half * half * base if exponent % 2 else half * half


def _power(base: PrimExpr, exponent: PrimExpr) -> PrimExpr:
    known = exponent.value if isinstance(exponent, tir.IntImm | tir.FloatImm) else None
    if base.dtype.is_float:
        quick = {2: lambda: base * base, 0.5: lambda: MATH["sqrt"](base), -1: lambda: 1 / base}
        return quick[known]() if known in quick else op.power(base, exponent)
    if known is None or not 0 <= known <= _LARGEST_UNROLLED_POWER:
        raise Unsupported("an integer's power needs a constant exponent that is not negative")
    result: PrimExpr = _by_squaring(base, int(known), op.cast(1, base.dtype))
    return result


def _sign(x: PrimExpr) -> PrimExpr:
    return select(x > 0, op.cast(1, x.dtype), select(x < 0, op.cast(0, x.dtype) - 1, abs(x)))


def _ignoring_nan(extreme: Formula, a: PrimExpr, b: PrimExpr) -> PrimExpr:
    return select(MATH["isnan"](a), b, select(MATH["isnan"](b), a, extreme(a, b)))


def _log_add(exp: str, scale: float, a: PrimExpr, b: PrimExpr) -> PrimExpr:
    gap = select(op.equal(a, b), 0, -abs(a - b))  # Equal infinities have no difference.
    return op.maximum(a, b) + MATH["log1p"](MATH[exp](gap)) * scale


def _cube_root(x: PrimExpr) -> PrimExpr:
    """A third is not exact, so Newton's method takes one more step."""
    root = op.power(abs(x), op.cast(1 / 3, x.dtype))
    better = root + (abs(x) / (root * root) - root) / 3
    return MATH["copysign"](select(MATH["isfinite"](better), better, root), x)


def _compared(relation: Formula, a: PrimExpr, b: PrimExpr) -> PrimExpr:
    if a.dtype is b.dtype:
        return relation(a, b)
    # One is int64 and the other uint64, and no type holds both.
    is_negative = (a if a.dtype.is_signed else b) < 0
    beyond = relation(*(tir.const(0 if each.dtype.is_signed else 1) for each in (a, b)))
    return select(is_negative, beyond, relation(op.cast(a, "uint64"), op.cast(b, "uint64")))


_SAME = "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh floor ceil trunc"
_SAME += " fabs hypot copysign nextafter isnan isinf isfinite"
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_LOGICAL: dict[str, Formula] = {
    "logical_and": lambda a, b: _true(a) & _true(b),
    "logical_or": lambda a, b: _true(a) | _true(b),
    "logical_xor": lambda a, b: op.not_equal(_true(a), _true(b)),
    "logical_not": lambda x: ~_true(x),
}
_ARITHMETIC: dict[str, Formula] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "absolute": abs,
    "positive": lambda x: x,
    "square": lambda x: x * x,
}

REAL: dict[str, Formula] = {
    **_ARITHMETIC,
    **_LOGICAL,
    **{name: MATH[name] for name in _SAME.split()},
    **{
        f"arc{name}": MATH[f"a{name}"]
        for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2"]
    },
    **{name: partial(_compared, getattr(op, name)) for name in _COMPARISONS},
    **{name: getattr(op, name) for name in ("maximum", "minimum")},
    **{f"bitwise_{name}": getattr(op, f"bitwise_{name}") for name in ("and", "or", "xor")},
    "invert": op.bitwise_not,
    "left_shift": op.shift_left,
    "right_shift": op.shift_right,
    "bitwise_count": lambda x: MATH["popcount"](abs(x)),
    "floor_divide": op.floordiv,
    "remainder": op.floormod,
    "fmod": lambda a, b: MATH["fmod"](a, b) if a.dtype.is_float else op.truncmod(a, b),
    "power": _power,
    "float_power": _power,
    "reciprocal": lambda x: op.div(op.cast(1, x.dtype), x),
    "rint": MATH["nearbyint"],
    "sign": _sign,
    "signbit": lambda x: MATH["copysign"](op.cast(1, x.dtype), x) < 0,
    "conjugate": lambda x: x,
    "fmax": partial(_ignoring_nan, op.maximum),
    "fmin": partial(_ignoring_nan, op.minimum),
    "heaviside": lambda x, zero: select(op.equal(x, 0), zero, op.maximum(_sign(x), 0)),
    "logaddexp": partial(_log_add, "exp", 1.0),
    "logaddexp2": partial(_log_add, "exp2", 1 / math.log(2)),
    "cbrt": _cube_root,
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
}


def _number(value: float, like: Complex) -> Complex:
    return Complex(op.cast(value, like.real.dtype), op.cast(0, like.real.dtype))


def _exp(z: Complex) -> Complex:
    size = MATH["exp"](z.real)
    imag = select(op.equal(z.imag, 0), z.imag, size * MATH["sin"](z.imag))
    return Complex(size * MATH["cos"](z.imag), imag)


def _log(z: Complex) -> Complex:
    return Complex(MATH["log"](abs(z)), MATH["atan2"](z.imag, z.real))


def _sqrt(z: Complex) -> Complex:
    large = MATH["sqrt"](abs(z.real) / 2 + abs(z) / 2)
    small = select(op.equal(large, 0), 0, abs(z.imag) / (2 * large))
    is_right = z.real >= 0
    return Complex(
        select(is_right, large, small), MATH["copysign"](select(is_right, small, large), z.imag)
    )


def _complex_power(base: Complex, exponent: Complex) -> Complex:
    one = _number(1, base)
    match exponent.real, exponent.imag:
        case tir.FloatImm(value=0.5), tir.FloatImm(value=0):
            return _sqrt(base)
        case tir.FloatImm(value=known), tir.FloatImm(value=0) if known in range(-99, 100):
            result: Complex = _by_squaring(base, abs(int(known)), one)
            return result if known >= 0 else one / result
    general, is_zero = _exp(exponent * _log(base)), ~_true(base)
    at_zero = select(_true(exponent), select(exponent.real > 0, 0 * one.real, math.nan), one.real)
    return Complex(select(is_zero, at_zero, general.real), select(is_zero, 0, general.imag))


def _waves(first: str, second: str, sign: int, z: Complex) -> Complex:
    real = MATH[first](z.real) * MATH["cosh"](z.imag)
    return Complex(real, MATH[second](z.real) * MATH["sinh"](z.imag) * sign)


COMPLEX: dict[str, Formula] = {
    **_ARITHMETIC,
    **_LOGICAL,
    "conjugate": lambda z: Complex(z.real, -z.imag),
    "reciprocal": lambda z: _number(1, z) / z,
    "equal": lambda a, b: op.equal(a.real, b.real) & op.equal(a.imag, b.imag),
    "not_equal": lambda a, b: op.not_equal(a.real, b.real) | op.not_equal(a.imag, b.imag),
    "isnan": lambda z: MATH["isnan"](z.real) | MATH["isnan"](z.imag),
    "isinf": lambda z: MATH["isinf"](z.real) | MATH["isinf"](z.imag),
    "isfinite": lambda z: MATH["isfinite"](z.real) & MATH["isfinite"](z.imag),
    "exp": _exp,
    "log": _log,
    "sqrt": _sqrt,
    "power": _complex_power,
    "sin": partial(_waves, "sin", "cos", 1),
    "cos": partial(_waves, "cos", "sin", -1),
}

"""What each ufunc does to single elements, which are already in the dtypes of its loop."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from ....ir import tir
from ....ir.tir import PrimExpr, op
from ....ir.tir.intrinsics import MATH_FUNCTIONS as MATH, reinterpret, select
from ..errors import Unsupported
from .elements import Complex, Element

__all__ = ["COMPLEX", "EXACT_EXPONENTS", "REAL", "integer_power"]

Formula = Callable[..., Element]
_LARGEST_UNROLLED_POWER = 1 << 10
EXACT_EXPONENTS = 64
"""From this power on, an even integer gives 0, and any but -1, 0 and 1 has overflowed."""


def _true(x: Element) -> PrimExpr:
    return _true(x.real) | _true(x.imag) if isinstance(x, Complex) else op.cast(x, "bool")


def _by_squaring(base: Any, exponent: int, one: Any) -> Any:
    if exponent < 2:
        return base if exponent else one
    half = _by_squaring(base, exponent // 2, one)
    return half * half * base if exponent % 2 else half * half


def integer_power(base: PrimExpr, exponent: PrimExpr) -> PrimExpr:
    """Square and multiply, without a loop.

    The caller makes sure that the exponent is not negative, and that it is below `EXACT_EXPONENTS`
    unless the base is even, -1 or 1. For those, only the parity of a larger one matters.
    """
    one = op.cast(1, base.dtype)
    factor, bits = tir.Var("base", base.dtype), tir.Var("bits", base.dtype)
    result = one
    for place in reversed(range(EXACT_EXPONENTS.bit_length())):
        root, is_set = tir.Var("root", base.dtype), op.not_equal(bits & (1 << place), 0)
        result = tir.Let(root, result, root * root * select(is_set, factor, one))
    reduced = op.minimum(exponent, EXACT_EXPONENTS + (exponent & 1))
    return tir.Let(factor, base, tir.Let(bits, reduced, result))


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


def _ldexp(x: PrimExpr, exponent: PrimExpr) -> PrimExpr:
    """Scale by three powers of two that float64 holds. Only the last product can round."""
    rest, factors = op.cast(exponent, "int64"), []
    for _ in range(3):
        step = op.minimum(op.maximum(rest, -1022), 1023)
        factors.append(reinterpret("float64", (step + 1023) << 52))
        rest -= step
    return op.cast(math.prod(reversed(factors), start=op.cast(x, "float64")), x.dtype)


def _compared(relation: Callable[..., PrimExpr], a: PrimExpr, b: PrimExpr) -> PrimExpr:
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
    "ldexp": _ldexp,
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
    large, small = (select(MATH["isinf"](z.imag), math.inf, each) for each in (large, small))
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


def _scaled(z: Complex, factor: float) -> Complex:
    return Complex(z.real * factor, z.imag * factor)


def _times_i(z: Complex) -> Complex:
    return Complex(-z.imag, z.real)


def _over_i(z: Complex) -> Complex:
    return Complex(z.imag, -z.real)


def _hyperbolic(first: str, second: str, z: Complex) -> Complex:
    imag = select(op.equal(z.imag, 0), z.imag, MATH[second](z.real) * MATH["sin"](z.imag))
    return Complex(MATH[first](z.real) * MATH["cos"](z.imag), imag)


_sinh, _cosh = partial(_hyperbolic, "sinh", "cosh"), partial(_hyperbolic, "cosh", "sinh")
_SATURATED = 22
"""Beyond this, `tanh` is 1 in float64, and below it the square of `sinh` fits in float32."""


def _tanh(z: Complex) -> Complex:
    x = op.minimum(op.maximum(z.real, -_SATURATED), _SATURATED)
    sinh, cos = MATH["sinh"](x), MATH["cos"](z.imag)
    divisor, decay = sinh * sinh + cos * cos, MATH["exp"](2 * (abs(x) - abs(z.real)))
    return Complex(sinh * MATH["cosh"](x) / divisor, MATH["sin"](z.imag) * cos / divisor * decay)


def _expm1(z: Complex) -> Complex:
    half = MATH["sin"](z.imag / 2)
    return Complex(MATH["expm1"](z.real) * MATH["cos"](z.imag) - 2 * half * half, _exp(z).imag)


def _direction(z: Complex) -> Complex:
    def part(own: PrimExpr, other: PrimExpr) -> PrimExpr:
        finite = select(MATH["isinf"](other) | ~_true(z), 0, own / abs(z))
        return select(
            MATH["isinf"](own), select(MATH["isinf"](other), math.nan, _sign(own)), finite
        )

    return Complex(part(z.real, z.imag), part(z.imag, z.real))


def _is_before(on_a_tie: Callable[..., PrimExpr], a: Complex, b: Complex) -> PrimExpr:
    """NumPy orders complex numbers by their real parts, and then by their imaginary ones."""
    are_numbers = ~(MATH["isnan"](a.imag) | MATH["isnan"](b.imag))
    return (a.real < b.real) & are_numbers | op.equal(a.real, b.real) & on_a_tie(a.imag, b.imag)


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
    "float_power": _complex_power,
    "exp2": lambda z: _exp(_scaled(z, math.log(2))),
    "expm1": _expm1,
    "log2": lambda z: _scaled(_log(z), 1 / math.log(2)),
    "log10": lambda z: _scaled(_log(z), 1 / math.log(10)),
    "log1p": lambda z: _log(Complex(z.real + 1, z.imag)),
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": lambda z: _over_i(_sinh(_times_i(z))),
    "cos": lambda z: _cosh(_times_i(z)),
    "tan": lambda z: _over_i(_tanh(_times_i(z))),
    "rint": lambda z: Complex(MATH["nearbyint"](z.real), MATH["nearbyint"](z.imag)),
    "sign": _direction,
    "less": partial(_is_before, op.less),
    "less_equal": partial(_is_before, op.less_equal),
    "greater": lambda a, b: _is_before(op.less, b, a),
    "greater_equal": lambda a, b: _is_before(op.less_equal, b, a),
}

"""What each operation does to one lane.

An integer is a Python `int` within its type's limits, a boolean is a `bool`, and a float is a
NumPy scalar of its own type, so that it rounds after each operation.
"""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from .. import tir
from ..dtype import DataType
from ..tir.dot_products import DOT_PRODUCTS, DotProduct

__all__ = ["binary", "conversion", "intrinsic", "poison", "reinterpretation", "scalar"]

Operation = Callable[..., Any]


def scalar(value: Any, dtype: DataType) -> Any:
    """Give a Python or NumPy number as a value of a scalar type."""
    if dtype.is_float:
        return dtype.numpy.type(value)
    return bool(value) if dtype.is_bool else dtype.wrap(int(value))


def poison(dtype: DataType) -> Any:
    """Give what uninitialized memory holds: a value that spoils whatever is computed from it."""
    return scalar(math.nan if dtype.is_float else 0x5A5A5A5A5A5A5A5B, dtype)


def _wrapping(operation: Operation, dtype: DataType) -> Operation:
    if dtype.is_bool:
        return lambda *operands: bool(operation(*operands))
    least, mask = dtype.limits[0], (1 << dtype.bits) - 1
    return lambda *operands: ((operation(*operands) - least) & mask) + least


def _truncated_remainder(a: int, b: int) -> int:
    return 0 if b == 0 else abs(a) % abs(b) * (-1 if a < 0 else 1)


_COMPARISONS: dict[type, Operation] = {
    tir.EQ: operator.eq,
    tir.NE: operator.ne,
    tir.LT: operator.lt,
    tir.LE: operator.le,
    tir.GT: operator.gt,
    tir.GE: operator.ge,
}
_INTEGER_ARITHMETIC: dict[type, Operation] = {
    tir.Add: operator.add,
    tir.Sub: operator.sub,
    tir.Mul: operator.mul,
    tir.Div: lambda a, b: (a - _truncated_remainder(a, b)) // b if b else 0,
    tir.Mod: _truncated_remainder,
    tir.FloorDiv: lambda a, b: a // b if b else 0,
    tir.FloorMod: lambda a, b: a % b if b else 0,
    tir.Min: min,
    tir.Max: max,
    tir.And: operator.and_,
    tir.Or: operator.or_,
}
_FLOAT_ARITHMETIC: dict[type, Operation] = {
    tir.Add: operator.add,
    tir.Sub: operator.sub,
    tir.Mul: operator.mul,
    tir.Div: operator.truediv,
    tir.Mod: np.fmod,
    tir.FloorDiv: np.floor_divide,
    tir.FloorMod: np.mod,
    tir.Min: lambda a, b: a if a < b or a != a else b,
    tir.Max: lambda a, b: a if a > b or a != a else b,
}


def binary(kind: type, dtype: DataType, *, exact: bool) -> Operation:
    """Give a node type's operation on operands of `dtype`. Exact integers do not wrap."""
    if compare := _COMPARISONS.get(kind):
        return (lambda a, b: bool(compare(a, b))) if dtype.is_float else compare
    if dtype.is_float:
        return _FLOAT_ARITHMETIC[kind]
    operation = _INTEGER_ARITHMETIC[kind]
    return operation if exact and dtype.is_integer else _wrapping(operation, dtype)


def conversion(source: DataType, target: DataType) -> Operation:
    if target.is_bool:
        return bool
    if target.is_float:
        # Through the source's own type, as a Python float would round a large integer twice.
        typed, converted = source.numpy.type, target.numpy
        return lambda value: np.asarray(typed(value)).astype(converted)[()]
    if source.is_float:
        # NaN and the infinities have no specified result.
        unspecified = poison(target)
        return lambda value: target.wrap(int(value)) if math.isfinite(value) else unspecified
    return target.wrap


def reinterpretation(source: DataType, target: DataType) -> Operation:
    return lambda value: scalar(np.array(value, source.numpy).view(target.numpy)[()], target)


def _fused_multiply_add(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)) or a == 0 or b == 0:
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


# The other floating intrinsics are NumPy's functions of the same name.
_FLOAT_FUNCTIONS: dict[str, Operation] = {
    "exp10": lambda x: np.power(10.0, x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)) if x >= 0 else np.exp(x) / (1 + np.exp(x)),
    "erf": math.erf,
    "round": np.rint,
    "nearbyint": np.rint,
    "fma": _fused_multiply_add,
}
_FLOAT_TESTS: dict[str, Operation] = {
    "isnan": math.isnan,
    "isinf": math.isinf,
    "isfinite": math.isfinite,
}


def _dot_product(form: DotProduct, a: int, b: int) -> int:
    shifts = range(0, 32, form.left.bits)
    terms = [form.left.wrap(a >> shift) * form.right.wrap(b >> shift) for shift in shifts]
    if form.saturates:
        terms = [min(max(sum(terms[at : at + 2]), -(1 << 15)), (1 << 15) - 1) for at in (0, 2)]
    return sum(terms)


def _integer_functions(dtype: DataType) -> dict[str, Operation]:
    bits = dtype.bits
    mask = (1 << bits) - 1
    return {
        **{name: partial(_dot_product, form) for name, form in DOT_PRODUCTS.items()},
        "popcount": lambda a: (a & mask).bit_count(),
        "clz": lambda a: bits - (a & mask).bit_length(),
        "bitwise_not": lambda a: a ^ mask,
        "bitwise_and": operator.and_,
        "bitwise_or": operator.or_,
        "bitwise_xor": operator.xor,
        "shift_left": lambda a, count: a << (count if 0 <= count < bits else bits),
        "shift_right": lambda a, count: a >> (count if 0 <= count < bits else bits),
    }


def intrinsic(name: str, dtype: DataType) -> Operation:
    """Give a mathematical or bitwise intrinsic on arguments of `dtype`."""
    if not dtype.is_float:
        return _wrapping(_integer_functions(dtype)[name], dtype)
    if name in _FLOAT_TESTS:
        return _FLOAT_TESTS[name]
    if name == "nextafter":
        return np.nextafter
    # Working in float64 and rounding once gives the nearest value of a narrower type.
    function, rounded = _FLOAT_FUNCTIONS.get(name) or getattr(np, name), dtype.numpy.type
    return lambda *arguments: rounded(function(*map(float, arguments)))

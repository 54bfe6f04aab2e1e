"""Arithmetic that converts its operands to one type and folds constants.

A Python number takes the other operand's dtype if it fits. Mixed integers widen as in NumPy, and
an integer meets a typed float as that float. `weak` has the rules for Python's floats. Only
integer identities are used: `x * 0.0` may be NaN.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ..dtype import BOOL, FLOAT32, DataType
from ..error import InvalidTypeError
from ..expr import Op
from . import expr as nodes  # The two import each other, so node types are looked up late.
from .weak import Effect, weak_of, weakly

__all__ = [
    "absolute",
    "add",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "cast",
    "ceildiv",
    "common_dtype",
    "constant_of",
    "div",
    "equal",
    "floordiv",
    "floormod",
    "greater",
    "greater_equal",
    "is_constant",
    "less",
    "less_equal",
    "logical_and",
    "logical_not",
    "logical_or",
    "matched_operands",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "not_equal",
    "power",
    "rebuilt",
    "shift_left",
    "shift_right",
    "subtract",
    "true_divide",
    "truncdiv",
    "truncmod",
]

_NOT_NUMBERS = {"handle", "void"}


def constant_of(value: Any) -> int | None:
    """Give the value of an integer or boolean literal, and None for anything else."""
    return value.value if isinstance(value, nodes.IntImm) else None


def is_constant(value: Any, number: int) -> bool:
    return isinstance(value, nodes.IntImm) and value.value == number


def common_dtype(left: DataType, right: DataType) -> DataType:
    """Give the type in which two operands meet."""
    if left is right:
        return left
    lanes = max(left.lanes, right.lanes)
    if min(left.lanes, right.lanes) not in (1, lanes) or {left.kind, right.kind} & _NOT_NUMBERS:
        raise InvalidTypeError(f"cannot combine {left} with {right}")
    narrow, wide = sorted((left.element, right.element), key=lambda d: (d.is_float, d.bits))
    if narrow.is_float and narrow.bits == wide.bits and narrow is not wide:
        wide = FLOAT32
    elif wide.is_integer and narrow.is_integer and wide.is_signed != narrow.is_signed:
        unsigned, signed = (narrow, wide) if wide.is_signed else (wide, narrow)
        bits = max(signed.bits, unsigned.bits * 2)
        wide = unsigned if bits > 64 else DataType(f"int{bits}")
    return wide.with_lanes(lanes)


def _literal_like(number: Any, dtype: DataType) -> nodes.PrimExpr:
    element = dtype.element
    if type(number) is int and element.is_integer and element.holds(number):
        return nodes.IntImm(element, number)
    if isinstance(number, nodes.ExprOperators):
        weak = weak_of(number)
        if weak is None or not element.is_float:
            return nodes.as_expr(number)
        return cast(weak.form_for(element), element.with_lanes(weak.single.dtype.lanes))
    if isinstance(number, np.integer | np.floating) and not isinstance(number, np.float16):
        number = number.item()  # Sizes and factors computed with NumPy are plain numbers too.
    fits = isinstance(number, int) and element.is_integer and element.holds(number)
    if fits or (isinstance(number, int | float) and element.is_float):
        return nodes.const(number, element)
    return nodes.as_expr(number)


def _typed(operand: Any) -> nodes.PrimExpr | None:
    if isinstance(operand, nodes.ExprOperators) and (value := operand.as_expr()).weak is None:
        return value
    return None


def typed_operands(a: Any, b: Any) -> tuple[nodes.PrimExpr, nodes.PrimExpr]:
    """Make expressions of two operands, without converting one that is typed already."""
    left, right = _typed(a), _typed(b)
    if left is not None:
        return left, _literal_like(b, left.dtype) if right is None else right
    if right is not None:
        return _literal_like(a, right.dtype), right
    dtype = common_dtype(nodes.as_expr(a).dtype, nodes.as_expr(b).dtype)
    return cast(a, dtype), cast(b, dtype)


def matched_operands(a: Any, b: Any) -> tuple[nodes.PrimExpr, nodes.PrimExpr]:
    """Convert two operands to the type in which they meet."""
    left, right = typed_operands(a, b)
    if left.dtype is right.dtype:
        return left, right
    dtype = common_dtype(left.dtype, right.dtype)
    return cast(left, dtype), cast(right, dtype)


def cast(value: Any, dtype: Any) -> nodes.PrimExpr:
    """Convert a value. A scalar is broadcast if the dtype is a vector."""
    dtype = dtype if type(dtype) is DataType else DataType(dtype)
    source = _typed(value)
    if source is None:
        weak = weak_of(float(value) if isinstance(value, float) else value)
        source = weak.form_for(dtype) if weak else _literal_like(value, dtype)
    if source.dtype is dtype:
        return source
    if {source.dtype.kind, dtype.kind} & _NOT_NUMBERS:
        raise InvalidTypeError(f"cannot cast {source.dtype} to {dtype}")
    if source.dtype.lanes != dtype.lanes:
        if source.dtype.lanes > 1:
            raise InvalidTypeError(f"cannot cast {source.dtype} to {dtype}: the lanes differ")
        return nodes.Broadcast(cast(source, dtype.element), dtype.lanes)
    if isinstance(source, nodes.Broadcast):
        return nodes.Broadcast(cast(source.value, dtype.element), dtype.lanes)
    if isinstance(source, nodes.IntImm | nodes.FloatImm):
        number = source.value
        if dtype.is_bool:
            return nodes.const(number != 0)
        # A huge integer would round twice on its way through a Python float.
        if dtype.is_float and (isinstance(number, float) or abs(number) <= 2**53):
            return nodes.const(number, dtype)
        if dtype.is_integer and math.isfinite(number) and dtype.holds(int(number)):
            return nodes.const(int(number), dtype)
    return nodes.Cast(dtype, source)


def _truncated_quotient(a: int, b: int) -> int:
    return b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_INTEGER_FOLDS: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _truncated_quotient,
    "Mod": lambda a, b: b and a - _truncated_quotient(a, b) * b,
    "FloorDiv": lambda a, b: b and a // b,
    "FloorMod": lambda a, b: b and a % b,
    "Min": min,
    "Max": max,
}
# A float64 result rounds to a narrower type just as the exact result would.
_FLOAT_FOLDS: dict[str, Any] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Min": np.minimum,
    "Max": np.maximum,
}
_COMPARISON_FOLDS: dict[str, Callable[[Any, Any], bool]] = {
    name.upper(): getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
_RIGHT_IDENTITIES = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "FloorDiv": 1}
_RIGHT_ZEROS = {"Mul": 0, "Mod": 1, "FloorMod": 1}


def _folded(kind: str, a: nodes.PrimExpr, b: nodes.PrimExpr) -> nodes.PrimExpr | None:
    dtype = a.dtype
    literals = (nodes.IntImm, nodes.FloatImm)
    if isinstance(a, literals) and isinstance(b, literals):
        if kind in _COMPARISON_FOLDS:
            return nodes.const(_COMPARISON_FOLDS[kind](a.value, b.value))
        if dtype.is_float and kind in _FLOAT_FOLDS:
            with np.errstate(all="ignore"):
                return nodes.const(float(_FLOAT_FOLDS[kind](a.value, b.value)), dtype)
        if dtype.is_integer:
            # What overflows is left alone: as an index it is exact, and as a value it wraps.
            result = _INTEGER_FOLDS[kind](int(a.value), int(b.value))
            return nodes.IntImm(dtype, result) if dtype.holds(result) else None
    if not dtype.is_integer:
        return None
    if kind in ("Add", "Mul") and isinstance(a, nodes.IntImm):
        a, b = b, a
    if isinstance(b, nodes.IntImm):
        if _RIGHT_IDENTITIES.get(kind) == b.value:
            return a
        if _RIGHT_ZEROS.get(kind) == b.value:
            return nodes.IntImm(dtype, 0)
    return None


_EFFECTS = {"Min": Effect.KEEPS, "Max": Effect.KEEPS, "Mul": Effect.ADDS, "Div": Effect.ADDS}


def _binary(kind: str) -> Callable[[Any, Any], nodes.PrimExpr]:
    def build(a: Any, b: Any) -> nodes.PrimExpr:
        left, right = matched_operands(a, b)
        folded = _folded(kind, left, right)
        return getattr(nodes, kind)(left, right) if folded is None else folded

    return weakly(build, _EFFECTS.get(kind, Effect.MAGNIFIES))


_BUILDERS = {kind: _binary(kind) for kind in (*_INTEGER_FOLDS, *_COMPARISON_FOLDS)}
add = _BUILDERS["Add"]
subtract = _BUILDERS["Sub"]
multiply = _BUILDERS["Mul"]
div = truncdiv = _BUILDERS["Div"]
truncmod = _BUILDERS["Mod"]
floordiv = _BUILDERS["FloorDiv"]
floormod = _BUILDERS["FloorMod"]
minimum = _BUILDERS["Min"]
maximum = _BUILDERS["Max"]
less = _BUILDERS["LT"]
less_equal = _BUILDERS["LE"]
greater = _BUILDERS["GT"]
greater_equal = _BUILDERS["GE"]


def rebuilt(kind: type[nodes.BinaryExpr], a: Any, b: Any) -> nodes.PrimExpr:
    """Apply the operator of a node type, converting and folding."""
    logical = {nodes.And: logical_and, nodes.Or: logical_or}
    return (logical.get(kind) or _BUILDERS[kind.__name__])(a, b)


def _identity_test(kind: str) -> Callable[[Any, Any], nodes.PrimExpr]:
    # Searching a list of variables compares them all, pointers with integers too.
    def build(a: Any, b: Any) -> nodes.PrimExpr:
        left, right = typed_operands(a, b)
        if "handle" in (left.dtype, right.dtype):
            return getattr(nodes, kind)(left, right)  # type: ignore[no-any-return]
        return _BUILDERS[kind](left, right)

    return weakly(build)


equal = _identity_test("EQ")
not_equal = _identity_test("NE")


def true_divide(a: Any, b: Any) -> nodes.PrimExpr:
    if not any(operand.dtype.is_float for operand in typed_operands(a, b)):
        raise InvalidTypeError(
            "`/` on integers is ambiguous\nUse `//`, or `T.truncdiv`, or cast to a float first."
        )
    return div(a, b)


@weakly
def ceildiv(a: Any, b: Any) -> nodes.PrimExpr:
    """Divide by a positive integer, rounding up."""
    left, right = matched_operands(a, b)
    return floordiv(add(left, subtract(right, 1)), right)


@partial(weakly, effect=Effect.KEEPS)
def negative(a: Any) -> nodes.PrimExpr:
    value = nodes.as_expr(a)
    if value.dtype.is_bool:
        raise InvalidTypeError("cannot negate a boolean\nUse `not`.")
    return subtract(0, value) if value.dtype.kind == "uint" else multiply(value, -1)


@partial(weakly, effect=Effect.KEEPS)
def absolute(a: Any) -> nodes.PrimExpr:
    value = nodes.as_expr(a)
    if isinstance(value, nodes.FloatImm):
        return nodes.const(abs(value.value), value.dtype)
    if value.dtype.is_float:
        return _intrinsic("fabs", value)
    return maximum(value, negative(value)) if value.dtype.is_signed else value


@weakly
def power(a: Any, b: Any) -> nodes.PrimExpr:
    base, exponent = matched_operands(a, b)
    if base.dtype.is_float:
        return _intrinsic("pow", base, exponent)
    if isinstance(exponent, nodes.IntImm) and 0 <= exponent.value <= 64:
        return reduce(multiply, [base] * exponent.value, nodes.const(1, base.dtype))
    raise InvalidTypeError("an integer's power needs a small constant exponent\nCast to a float.")


def _intrinsic(name: str, *arguments: nodes.PrimExpr) -> nodes.PrimExpr:
    return nodes.Call(arguments[0].dtype, Op.get(f"tir.{name}"), arguments)


def _booleans(*operands: Any) -> list[nodes.PrimExpr]:
    values = [nodes.as_expr(operand) for operand in operands]
    for value in values:
        if not value.dtype.is_bool:
            raise InvalidTypeError(f"`{value}` is {value.dtype}, not a condition\nCompare it.")
    dtype = BOOL.with_lanes(max(value.dtype.lanes for value in values))
    return [cast(value, dtype) for value in values]


def logical_and(a: Any, b: Any) -> nodes.PrimExpr:
    left, right = _booleans(a, b)
    if isinstance(left, nodes.IntImm):
        return right if left.value else left
    if isinstance(right, nodes.IntImm):
        return left if right.value else right
    return nodes.And(left, right)


def logical_or(a: Any, b: Any) -> nodes.PrimExpr:
    left, right = _booleans(a, b)
    if isinstance(left, nodes.IntImm):
        return left if left.value else right
    if isinstance(right, nodes.IntImm):
        return right if right.value else left
    return nodes.Or(left, right)


def logical_not(a: Any) -> nodes.PrimExpr:
    (value,) = _booleans(a)
    return nodes.const(not value.value) if isinstance(value, nodes.IntImm) else nodes.Not(value)


_CONNECTIVES = {"bitwise_and": logical_and, "bitwise_or": logical_or}


def _may_guard(*conditions: nodes.PrimExpr) -> bool:
    """Tell whether to join conditions by `And` or `Or`, from which analyses learn about indices.

    Those may skip their second operand. It would lose an effect, and make a branch of what only
    tests data.
    """
    from .variables import has_effect, reads_memory  # It needs the finished nodes.

    return not any(map(has_effect, conditions)) and any(
        isinstance(each, nodes.And | nodes.Or) or not reads_memory(each) for each in conditions
    )


def _bitwise(name: str, fold: Callable[[int, int], int]) -> Callable[[Any, Any], nodes.PrimExpr]:
    def build(a: Any, b: Any) -> nodes.PrimExpr:
        left, right = matched_operands(a, b)
        is_shift = name.startswith("shift")
        if not (left.dtype.is_integer or (left.dtype.is_bool and not is_shift)):
            raise InvalidTypeError(f"`{name}` needs integers, not {left.dtype}")
        if isinstance(left, nodes.IntImm) and isinstance(right, nodes.IntImm):
            in_range = not is_shift or 0 <= right.value < left.dtype.bits
            if in_range and left.dtype.holds(result := fold(left.value, right.value)):
                return nodes.IntImm(left.dtype, result)
        if left.dtype.is_bool and name in _CONNECTIVES and _may_guard(left, right):
            return _CONNECTIVES[name](left, right)
        return _intrinsic(name, left, right)

    return build


bitwise_and = _bitwise("bitwise_and", operator.and_)
bitwise_or = _bitwise("bitwise_or", operator.or_)
bitwise_xor = _bitwise("bitwise_xor", operator.xor)
shift_left = _bitwise("shift_left", operator.lshift)
shift_right = _bitwise("shift_right", operator.rshift)


def bitwise_not(a: Any) -> nodes.PrimExpr:
    value = nodes.as_expr(a)
    if value.dtype.is_bool:
        return logical_not(value)
    if not value.dtype.is_integer:
        raise InvalidTypeError(f"`~` needs an integer, not {value.dtype}")
    return _intrinsic("bitwise_not", value)

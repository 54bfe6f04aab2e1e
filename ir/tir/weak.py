"""Weak floats: Python's floats, and what is computed from them and from integers.

A weak float keeps double precision until it meets a typed float, whose dtype it takes. It is a copy
of its float32 form that also holds its float64 form. `as_expr` gives the plain float32 form, so no
node has a weak child, and passes never see one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, IntEnum, auto
from functools import wraps
from inspect import signature
from math import inf
from typing import Any, NamedTuple

import numpy as np

from ..dtype import FLOAT32, FLOAT64, DataType
from . import expr as nodes, op  # They import each other, so names are looked up late.

__all__ = ["Effect", "Origin", "Weak", "as_weak_float", "weak_of", "weakly"]

_NORMAL = float(np.finfo("float32").tiny), float(np.finfo("float32").max)


class Origin(IntEnum):
    """What a weak float is made of, which decides whether float32 arithmetic may go on from it."""

    LITERAL = auto()
    """Numbers in float32's normal range, or a choice among them."""
    SHORT = auto()
    """Any formula of those and of integers of up to 16 bits, which float32 holds exactly.

    So is the result of a reduction or an operator, which would cost too much in float64.
    """
    INDEX = auto()
    """A wider integer, or a choice among such."""
    FORMULA = auto()


class Effect(Enum):
    """What an operation does to the rounding errors of its operands."""

    KEEPS = auto()
    """A selection or a change of sign: rounding before it is the same as rounding after."""
    ADDS = auto()
    """A product or a quotient: the relative errors add up."""
    MAGNIFIES = auto()


class Weak(NamedTuple):
    """The forms of a weak float."""

    single: nodes.PrimExpr
    double: nodes.PrimExpr
    origin: Origin

    @staticmethod
    def literal(number: float) -> Weak:
        is_normal = not 0 < abs(number) < inf or _NORMAL[0] <= abs(number) <= _NORMAL[1]
        forms = nodes.FloatImm(FLOAT32, number), nodes.FloatImm(FLOAT64, number)
        return Weak(*forms, Origin.LITERAL if is_normal else Origin.FORMULA)

    @staticmethod
    def rounded(double: nodes.PrimExpr) -> Weak:
        """Give the value that is computed in float64, whatever it meets."""
        return Weak(op.cast(double, FLOAT32.with_lanes(double.dtype.lanes)), double, Origin.FORMULA)

    def expr(self) -> nodes.PrimExpr:
        copy = object.__new__(type(self.single))
        copy.__dict__.update(self.single.__dict__, weak=self)
        return copy

    def form_for(self, dtype: DataType) -> nodes.PrimExpr:
        """Give the form from which to convert to a dtype."""
        is_literal = isinstance(self.double, nodes.FloatImm)
        return self.single if dtype.is_float and dtype.bits < 64 and not is_literal else self.double

    @property
    def is_exact(self) -> bool:
        """The two forms have one value."""
        if isinstance(self.double, nodes.FloatImm):
            return FLOAT32.round(self.double.value) == self.double.value
        return self.origin is Origin.SHORT and isinstance(self.double, nodes.Cast)


def weak_of(value: Any) -> Weak | None:
    """Give the forms of a Python float or of a weak expression, and None for anything else."""
    if isinstance(value, nodes.ExprOperators):
        return value.as_expr().weak
    is_pythons = isinstance(value, float) and not isinstance(value, np.generic)
    return Weak.literal(value) if is_pythons else None


def _integer_forms(value: Any) -> Weak:
    value = op.constant_of(value) if isinstance(value, nodes.IntImm) else value
    if not isinstance(value, nodes.PrimExpr):
        return Weak.literal(float(value))
    single, double = (op.cast(value, to.with_lanes(value.dtype.lanes)) for to in (FLOAT32, FLOAT64))
    return Weak(single, double, Origin.SHORT if value.dtype.bits <= 16 else Origin.INDEX)


def as_weak_float(integer: nodes.PrimExpr) -> nodes.PrimExpr:
    return _integer_forms(integer).expr()


def _is_integer(value: Any) -> bool:
    if isinstance(value, nodes.PrimExpr):
        return value.dtype.is_integer or value.dtype.is_bool
    return isinstance(value, int | np.integer | np.bool_)


def _weak_operands(operands: Sequence[Any], of_integers: bool) -> list[Weak] | None:
    """Give the forms of each operand, unless the operation is a typed one."""
    values = [
        each.as_expr() if isinstance(each, nodes.ExprOperators) else each for each in operands
    ]
    has_expr = any(isinstance(each, nodes.PrimExpr) for each in values)
    floats = {}
    for place, value in enumerate(values):
        if not _is_integer(value):
            # Beside an expression, a factor that was computed with NumPy is a plain number too.
            weak = weak_of(float(value) if has_expr and isinstance(value, float) else value)
            if weak is None:
                return None
            floats[place] = weak
    if not (floats or of_integers):
        return None
    return [floats.get(place) or _integer_forms(value) for place, value in enumerate(values)]


def _combined(
    build: Callable[..., nodes.PrimExpr], operands: list[Weak], effect: Effect
) -> nodes.PrimExpr:
    double = build(*(each.double for each in operands))
    if isinstance(double, nodes.FloatImm):
        return Weak.literal(double.value).expr()
    singles = (each.single for each in operands)
    if not double.dtype.is_float:
        return build(*singles) if all(each.is_exact for each in operands) else double
    # A float32 kernel pays for float64 only where float32 could be off by more than a rounding.
    origin = max(each.origin for each in operands)
    if effect is Effect.KEEPS or origin is Origin.SHORT:
        return Weak(build(*singles), double, origin).expr()
    if effect is Effect.ADDS and origin is Origin.INDEX:
        return Weak(build(*singles), double, Origin.FORMULA).expr()
    return Weak.rounded(double).expr()


def weakly(
    build: Callable[..., nodes.PrimExpr],
    effect: Effect = Effect.MAGNIFIES,
    *,
    of_integers: bool = False,
) -> Callable[..., nodes.PrimExpr]:
    """Make an operation give a weak float if it has one among its operands, and no typed float.

    With `of_integers`, it gives one for integers alone too, as `sqrt` does.
    """

    @wraps(build)
    def apply(*operands: Any, **named: Any) -> nodes.PrimExpr:
        if named:
            operands = signature(build).bind(*operands, **named).args
        for each in operands:  # Passes come here often, and only with typed operands.
            if type(each) is not int and (getattr(each, "weak", True) is not None):
                break
        else:
            if not of_integers:
                return build(*operands)
        forms = _weak_operands(operands, of_integers)
        return build(*operands) if forms is None else _combined(build, forms, effect)

    return apply

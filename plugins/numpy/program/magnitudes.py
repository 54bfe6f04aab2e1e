"""Comparing the magnitude of a complex number with a constant, with no square root."""

from __future__ import annotations

import math
from dataclasses import replace

from ....ir import tir
from ....ir.tir import BufferLoad, PrimExpr, Var, op
from .small_arrays import specialized
from .statements import Body, Declare, Let, Statement, Store

__all__ = ["without_roots"]

_MODERATE = 2.0**40
"""Within this factor of 1, a limit's square is far from overflow and underflow."""


def without_roots(body: Body) -> Body:
    """Rewrite each comparison that comes straight after its magnitude, as in `abs(z) > 2`."""
    result, previous = list[Statement](), Statement()
    for each in body:
        each = each.with_bodies(without_roots)
        if isinstance(each, Let | Store):
            test = _of_squares(each.value, previous)
            each = each if test is None else replace(each, value=test)
        result.append(each)
        previous = previous if isinstance(each, Declare) else each
    return result


def _value_of(operand: PrimExpr, definition: Statement) -> PrimExpr:
    if isinstance(definition, Let) and operand is definition.var:
        return definition.value
    if isinstance(definition, Store) and isinstance(operand, BufferLoad):
        is_own = operand.buffer is definition.buffer and not definition.reduction
        if is_own and definition.is_whole and operand.buffer not in definition.reads:
            pairs = zip(definition.indices, operand.indices, strict=True)
            return specialized(definition.value, {k: at for k, at in pairs if isinstance(k, Var)})
    return operand


def _of_squares(test: PrimExpr, previous: Statement) -> PrimExpr | None:
    if not isinstance(test, tir.LT | tir.LE | tir.GT | tir.GE):
        return None
    if not isinstance(limit := test.b, tir.FloatImm) or limit.dtype.bits < 32:
        return None
    length = _value_of(test.a, previous)
    if not (tir.intrinsics.is_call(length, "hypot") and 1 / _MODERATE < limit.value < _MODERATE):
        return None
    assert isinstance(length, tir.Call)
    x, y = (each * each for each in length.args)
    square = tir.const(limit.value**2, limit.dtype)
    result: PrimExpr = type(test)(x + y, square)
    if isinstance(test, tir.GT | tir.GE):  # `hypot(inf, nan)` is inf.
        for each in length.args:
            result = op.logical_or(result, op.equal(abs(each), math.inf))
    return result

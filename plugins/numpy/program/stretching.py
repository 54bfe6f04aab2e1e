"""Keeping vector loads for an operand that may prove, at run time, to be broadcast.

Its index is multiplied by a step, which is 1 if it has the result's length and 0 if it is repeated.
"""

from __future__ import annotations

from collections.abc import Mapping

from ....ir import tir
from ....ir.tir import PrimExpr, Var
from ....ir.tir.intrinsics import all_of
from .statements import Body, If, Let, Statement, Store

__all__ = ["STEP", "with_unit_steps_apart"]

STEP = "stretch"
"""The name of each such variable."""


def with_unit_steps_apart(body: Body, outer: Mapping[Var, PrimExpr] | None = None) -> Body:
    """Give each statement that has steps a second version, for when they are all 1."""
    result, tests = list[Statement](), dict(outer or {})
    for each in body:
        if isinstance(each, Let) and each.var.name == STEP and isinstance(each.value, tir.Cast):
            if not tir.reads_memory(each.value):
                tests[each.var] = each.value.value
        steps = [var for var in tests if var in each.reads]
        if steps and isinstance(each, Store) and each.all_axes:
            usual = each.substituted({var: tir.const(1, var.dtype) for var in steps})
            result.append(If(all_of(*(tests[var] for var in steps)), [usual], [each]))
        else:
            result.append(each.with_bodies(lambda inner: with_unit_steps_apart(inner, tests)))
    return result

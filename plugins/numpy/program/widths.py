"""Letting a Python int wrap if only its low bits are used, as in `(a * x + c) & mask`."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from ....ir import tir
from ....ir.tir import PrimExpr, Var, op
from ....ir.tir.intrinsics import is_call
from .builder import TOO_WIDE
from .statements import Body, Check, Let, Statement, symbols_of, walk

__all__ = ["WIDE", "without_needless_width_checks"]

WIDE = "wide"
"""The name of each variable that the next statement checks for overflow."""


def without_needless_width_checks(body: Body) -> Body:
    statements = list(walk(body))
    checked: dict[Statement, Var] = {
        check: let.var
        for let, check in pairwise(statements)
        if isinstance(let, Let) and let.var.name == WIDE
        if isinstance(check, Check) and check.message == TOO_WIDE.key
    }
    needless: set[Statement] = set()
    whole: set[Any] = set()
    for each in reversed(statements if checked else ()):
        if each in checked and checked[each] not in whole:
            needless.add(each)
        elif isinstance(each, Let):
            whole |= _needed_whole(each.value, may_wrap=each.var not in whole)
        else:
            whole |= each.with_bodies(lambda _: ()).reads

    def kept(inner: Body) -> Body:
        return [each.with_bodies(kept) for each in inner if each not in needless]

    return kept(body) if needless else body


def _needed_whole(value: PrimExpr, *, may_wrap: bool) -> frozenset[Any]:
    """Give the symbols whose low 64 bits are not enough. With `may_wrap`, the value's are."""
    operands: Any = None
    if value.dtype.bits == 64 and not value.dtype.is_float:
        match value:
            case Var() if may_wrap:
                return frozenset()
            case tir.Add(a, b) | tir.Sub(a, b) | tir.Mul(a, b):
                operands = a, b
            case tir.Cast():
                operands = [value.value]
            case tir.Call() if is_call(value, "bitwise_and"):
                operands = value.args
                may_wrap |= any((op.constant_of(each) or 0) > 0 for each in operands)
            case tir.Call() if is_call(value, "bitwise_xor") or is_call(value, "bitwise_or"):
                operands = value.args
            case tir.Call() if is_call(value, "shift_left") and not symbols_of(value.args[1]):
                operands = value.args[:1]
    if operands is None:
        return symbols_of(value)
    return frozenset().union(*(_needed_whole(each, may_wrap=may_wrap) for each in operands))

"""The logical structure of conditions."""

from .. import tir
from ..node import Node
from ..tir import PrimExpr, op
from ..tir.intrinsics import is_call
from ..traversal import summary

__all__ = ["conjuncts", "has_deep_choices", "negated"]

_DEEPEST_CHOICE = 2

_OPPOSITES: dict[type, type[tir.Comparison]] = {
    tir.LT: tir.GE,
    tir.LE: tir.GT,
    tir.GT: tir.LE,
    tir.GE: tir.LT,
    tir.EQ: tir.NE,
    tir.NE: tir.EQ,
}


def negated(condition: PrimExpr) -> PrimExpr:
    """Give the opposite condition, with `not` pushed inwards where NaN cannot interfere."""
    match condition:
        case tir.Comparison() if not condition.a.dtype.is_float:
            return _OPPOSITES[type(condition)](condition.a, condition.b)
        case tir.And():
            return tir.Or(negated(condition.a), negated(condition.b))
        case tir.Or():
            return tir.And(negated(condition.a), negated(condition.b))
        case tir.Not():
            return condition.a
        case tir.Call(intrinsic="likely"):
            return negated(condition.args[0])
    return op.logical_not(condition)


def has_deep_choices(expr: PrimExpr) -> bool:
    """Tell whether selections nest too deeply to go through case by case, as each doubles that."""
    return summary(expr, "_choice_depth", _choice_depth) > _DEEPEST_CHOICE


def _choice_depth(node: Node, parts: list[int]) -> int:
    return max(parts, default=0) + (isinstance(node, tir.Select) or is_call(node, "if_then_else"))


def conjuncts(condition: PrimExpr) -> list[PrimExpr]:
    """List, in order, the conditions that must all hold. `True` has none."""
    found, pending = [], [condition]
    while pending:
        match part := pending.pop():
            case tir.And():
                pending += [part.b, part.a]
            case tir.Call(intrinsic="likely"):
                pending.append(part.args[0])
            case tir.Not() if not isinstance(opposite := negated(part.a), tir.Not):
                pending.append(opposite)
            case tir.IntImm(value=1):
                pass
            case _:
                found.append(part)
    return found

"""The logical structure of conditions."""

from .. import tir
from ..tir import PrimExpr, op

__all__ = ["conjuncts", "negated"]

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

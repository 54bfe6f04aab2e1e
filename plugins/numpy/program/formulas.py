"""Integer formulas of a call's sizes, as Python source."""

from collections.abc import Mapping

from ....ir import tir
from ....ir.dtype import INT32, INT64
from ....ir.tir import PrimExpr, Var

__all__ = ["source_of"]

_FORMS: dict[type, str] = {
    **{tir.Add: "({} + {})", tir.Sub: "({} - {})", tir.Mul: "({} * {})"},
    **{tir.FloorDiv: "({} // {})", tir.FloorMod: "({} % {})"},
    **{tir.Min: "min({}, {})", tir.Max: "max({}, {})", tir.Select: "({1} if {0} else {2})"},
    **{tir.LT: "({} < {})", tir.LE: "({} <= {})", tir.GT: "({} > {})", tir.GE: "({} >= {})"},
    **{tir.EQ: "({} == {})", tir.NE: "({} != {})"},
    **{tir.And: "({} and {})", tir.Or: "({} or {})", tir.Not: "(not {})"},
}


def source_of(expr: PrimExpr, names: Mapping[Var, object]) -> str | None:
    """Give None if the value depends on more than the named variables."""
    if isinstance(expr, Var):
        return f"({names[expr]})" if expr in names else None
    if isinstance(expr, tir.IntImm):
        return f"({expr.as_attribute()})"
    if isinstance(expr, tir.Cast) and {expr.dtype, expr.value.dtype} <= {INT32, INT64}:
        return source_of(expr.value, names) if expr.dtype is INT64 else None
    if type(expr) not in _FORMS:
        return None
    parts = [source_of(each, names) for each in expr.child_nodes]
    return None if None in parts else _FORMS[type(expr)].format(*parts)

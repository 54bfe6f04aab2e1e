"""Arithmetic on sizes as plain data, with the one table of its operators.

A term is an integer, the name of a size, or a list of an operator's symbol and its operands, such
as `["<=", "n", 512]`. Signatures, libraries and the limits of a built graph all use these symbols.
Libraries and cached builds store them, so none may change.

The interpreter has a table of its own, because it is the oracle that tests compare this one with.
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from . import expr

__all__ = ["OPERATORS", "SYMBOLS", "evaluate"]


class Operator(NamedTuple):
    node: Callable[..., expr.PrimExpr]
    apply: Callable[..., int]
    """The operation on exact integers. A division by zero gives 0, as in a kernel."""


OPERATORS = {
    "+": Operator(expr.Add, operator.add),
    "-": Operator(expr.Sub, operator.sub),
    "*": Operator(expr.Mul, operator.mul),
    "//": Operator(expr.FloorDiv, lambda a, b: a // b if b else 0),
    "%": Operator(expr.FloorMod, lambda a, b: a % b if b else 0),
    "min": Operator(expr.Min, min),
    "max": Operator(expr.Max, max),
    "==": Operator(expr.EQ, operator.eq),
    "!=": Operator(expr.NE, operator.ne),
    "<": Operator(expr.LT, operator.lt),
    "<=": Operator(expr.LE, operator.le),
    ">": Operator(expr.GT, operator.gt),
    ">=": Operator(expr.GE, operator.ge),
    "and": Operator(expr.And, lambda a, b: a and b),
    "or": Operator(expr.Or, lambda a, b: a or b),
    "not": Operator(expr.Not, operator.not_),
    "select": Operator(expr.Select, lambda condition, a, b: a if condition else b),
}
SYMBOLS = {each.node: symbol for symbol, each in OPERATORS.items()}


def evaluate(term: Any, sizes: Mapping[str, int]) -> int:
    if isinstance(term, list):
        return OPERATORS[term[0]].apply(*(evaluate(operand, sizes) for operand in term[1:]))
    return sizes[term] if isinstance(term, str) else int(term)

"""Variables and buffers that are used after the branch or the loop that defines them."""

from collections.abc import Set
from itertools import permutations
from typing import Any

from ....ir import tir
from ....ir.tir import Buffer, Var, op
from ..errors import Unsupported
from .statements import Body, Declare, For, Let, Statement, Store, Swap, touched, walk

__all__ = ["escaping", "with_lexical_scopes"]


def _defined(body: Body) -> set[Any]:
    own = (each for each in walk(body) if isinstance(each, Let | Declare))
    return {each.var if isinstance(each, Let) else each.buffer for each in own}


def _shared(statement: Statement) -> set[Any]:
    """Give what one side of a branch defines and the other uses, as a write to an alias does."""
    pairs = permutations(statement.bodies, 2)
    return {each for one, other in pairs for each in _defined(one) & _free(other)}


def _free(body: Body) -> Set[Any]:
    counters = {each.var for each in walk(body) if isinstance(each, For)}
    return touched(body) - _defined(body) - counters


def escaping(body: Body, later: Set[Any] = frozenset()) -> set[Any]:
    found = _defined(body) & later if later else set()
    for statement in reversed(body):
        for inner in statement.bodies:
            found |= escaping(inner, later | _shared(statement))
        later = later | statement.reads | statement.writes
    return found


def with_lexical_scopes(body: Body, later: Set[Any] = frozenset()) -> Body:
    """Declare such a buffer further out. Pass such a variable out in a cell, and bind it anew."""
    result: list[Statement] = []
    for statement in reversed(body):
        needed, later = later | _shared(statement), later | statement.reads | statement.writes
        if not statement.bodies:
            result.append(statement)
            continue
        statement = statement.with_bodies(lambda inner: with_lexical_scopes(inner, needed))  # noqa: B023
        own = [each for inner in statement.bodies for each in inner]
        lets = (each.var for each in own if isinstance(each, Let) and each.var in needed)
        cells = {var: tir.decl_buffer((), var.dtype, var.name) for var in lets}
        # Two buffers that trade places must live equally long.
        pairs = ({each.first, each.second} for each in walk(own) if isinstance(each, Swap))
        declared = {each.buffer for each in own if isinstance(each, Declare)}
        outer = needed | {one for pair in pairs if not pair <= _defined(own) for one in pair}
        hoisted = [each for each in own if isinstance(each, Declare) and each.buffer in outer]
        if not touched(hoisted).isdisjoint(statement.writes):
            raise Unsupported("an array whose size depends on a branch or a loop is used after it")
        gone = declared & outer
        result += (Let(var, cell[()]) for var, cell in cells.items())
        result.append(statement.with_bodies(lambda inner: _exporting(inner, cells, gone)))  # noqa: B023
        for cell in cells.values():
            result += Store(cell, (), op.cast(0, cell.dtype)), Declare(cell)
        result += hoisted
    return result[::-1]


def _exporting(body: Body, cells: dict[Var, Buffer], hoisted: Set[Buffer]) -> Body:
    result: list[Statement] = []
    for each in body:
        if not (isinstance(each, Declare) and each.buffer in hoisted):
            result.append(each)
        if isinstance(each, Let) and each.var in cells:
            result.append(Store(cells[each.var], (), each.var))
    return result

"""Value numbering: computing once a scalar, a reduction or a costly array that is written twice."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from ....ir.node import Node
from ....ir.tir import Buffer, BufferLoad, PrimExpr, Var
from .inlining import is_costly
from .scopes import escaping
from .statements import (
    MAY_FAIL,
    Body,
    Check,
    Declare,
    For,
    Let,
    Statement,
    Store,
    While,
    walk,
)

__all__ = ["with_repeats_reused"]


def with_repeats_reused(body: Body) -> Body:
    return _Numbering(body).scope(body, {})


class _Numbering:
    def __init__(self, body: Body) -> None:
        leaves = [each for each in walk(body) if not each.bodies]
        writers = Counter(target for each in leaves for target in each.writes)
        moved = {one for e in leaves if isinstance(e, Store) and e.is_move for one in e.reads}
        own = (each.buffer for each in leaves if isinstance(each, Declare))
        self.escaping = escaping(body)
        self.constant = {each for each in own if writers[each] == 1} - moved - self.escaping
        """The temporaries that never change once they are computed."""
        self.numbers: dict[Any, int] = {}
        """Of each variable's value, and of each buffer's present contents."""
        self._interned: dict[Hashable, int] = {}
        self._fresh = count()

    def _intern(self, *key: Any) -> int:
        if key not in self._interned:
            self._interned[key] = next(self._fresh)
        return self._interned[key]

    def _number(self, node: Any, known: dict[int, int]) -> int:
        if isinstance(node, Var | Buffer):
            if node not in self.numbers:
                self.numbers[node] = next(self._fresh)
            return known.get(id(node), self.numbers[node])
        if id(node) not in known:
            fields = (getattr(node, name) for name in node.structure)
            plain = [repr(each) for each in fields if not isinstance(each, Node | tuple)]
            parts = [self._number(each, known) for each in node.child_nodes]
            known[id(node)] = self._intern(
                type(node), getattr(node, "intrinsic", 0), *plain, *parts
            )
        return known[id(node)]

    def _of_statement(self, statement: Statement) -> int | None:
        if isinstance(statement, Let | Check):
            return self._intern(type(statement), self._number(statement.expressions[0], {}))
        if (
            isinstance(statement, Store)
            and statement.buffer in self.constant
            and statement.is_whole
        ):
            places = enumerate(statement.all_axes)
            known = {id(var): self._intern("axis", place) for place, (var, _) in places}
            parts = (self._number(each, known) for each in statement.expressions)
            return self._intern(statement.reduction and statement.reduction.combine, *parts)
        return None

    def _forget(self, statement: Statement) -> None:
        self.numbers |= {each: next(self._fresh) for each in statement.writes}

    def _inner_scope(self, owner: Statement, outer: dict[int, Statement], body: Body) -> Body:
        """Undo what a body has learnt: the other side of a branch does not see its writes."""
        entry = {each: self.numbers[each] for each in owner.writes if each in self.numbers}
        body = self.scope(body, outer)
        self._forget(owner)
        self.numbers |= entry
        return body

    def scope(self, body: Body, outer: dict[int, Statement]) -> Body:
        available, result = dict(outer), list[Statement]()
        same: dict[Var, PrimExpr] = {}
        for each in body:
            each = each.substituted(same)
            number = self._of_statement(each)
            if isinstance(each, For | While):
                self._forget(each)
            each = each.with_bodies(partial(self._inner_scope, each, available))
            self._forget(each)
            if number is None:
                result.append(each)
                continue
            self.numbers |= dict.fromkeys(each.writes, number)
            earlier = available.setdefault(number, each)
            if earlier is each:
                result.append(each)
            elif isinstance(each, Store) and isinstance(earlier, Store):
                is_worth = each.reduction or is_costly(each.value) or MAY_FAIL in each.reads
                copy = replace(each, value=BufferLoad(earlier.buffer, each.indices), reduction=None)
                result.append(copy if is_worth else each)
            elif isinstance(each, Let) and isinstance(earlier, Let):
                # A buffer's shape cannot be rewritten, so an integer keeps its name.
                if each.var.dtype.is_float and each.var not in self.escaping:
                    same[each.var] = earlier.var
                else:
                    result.append(each)
        return result

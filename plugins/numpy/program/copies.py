"""Doing without the copy of a temporary: computing it in its destination, or swapping the two."""

from __future__ import annotations

import math
from collections.abc import Set
from dataclasses import replace
from typing import Any

from ....ir import tir
from ....ir.tir import Buffer, BufferLoad, Var
from ....ir.traversal import rewrite
from .buffering import FEWEST_SWAPPED
from .scopes import escaping
from .small_arrays import specialized
from .statements import (
    MAY_FAIL,
    Body,
    Check,
    Declare,
    Stage,
    Statement,
    Store,
    Swap,
    are_equal,
    estimate,
    symbols_of,
    touched,
    walk,
)

__all__ = ["without_copies"]


def without_copies(body: Body, inputs: Set[Buffer]) -> Body:
    swaps = [each for each in walk(body) if isinstance(each, Swap)]
    return _visited(body, escaping(body) | touched(swaps), inputs)


def _visited(body: Body, fixed: Set[Any], inputs: Set[Buffer]) -> Body:
    result = [each.with_bodies(lambda inner: _visited(inner, fixed, inputs)) for each in body]
    for place in reversed(range(len(result))):
        copy = result[place]
        if not (isinstance(copy, Store) and isinstance(copy.value, BufferLoad)) or copy.reduction:
            continue
        source = copy.value.buffer
        if source is copy.buffer or not copy.covers(source, copy.value.indices):
            continue
        if source in touched(result[place + 1 :]):
            continue
        if source not in fixed:
            if not any(isinstance(each, Swap) and source in each.reads for each in walk(result)):
                if (before := _in_destination(copy, result[:place], inputs)) is not None:
                    result[: place + 1] = [*before, *[Statement()] * (place + 1 - len(before))]
                    continue
        size = math.prod(map(estimate, source.shape))
        if copy.is_move and _is_verbatim(copy) and size >= FEWEST_SWAPPED:
            if symbols_of(*source.shape) <= symbols_of(*copy.buffer.shape):
                result[place] = Swap(copy.buffer, source)
    return [each for each in result if type(each) is not Statement]


def _is_verbatim(copy: Store) -> bool:
    assert isinstance(copy.value, BufferLoad)
    return copy.is_whole and are_equal(copy.indices, copy.value.indices)


def _in_destination(copy: Store, before: list[Statement], inputs: Set[Buffer]) -> Body | None:
    """Give the statements before a copy, with its destination in the place of its source."""
    assert isinstance(copy.value, BufferLoad)
    source, target = copy.value.buffer, copy.buffer
    declared = {e.buffer: place for place, e in enumerate(before) if isinstance(e, Declare)}
    users = [place for place, each in enumerate(before) if source in touched([each])]
    if source not in declared or not users:
        return None
    head, lifetime = before[: users[0]], before[users[0] :]
    defined = {symbol for each in lifetime for symbol in each.writes}
    if target in touched(lifetime) or not defined.isdisjoint(
        symbols_of(*copy.indices, *target.shape)
    ):
        return None
    sizes = symbols_of(*copy.extents, *copy.indices, *target.shape) - {*copy.variables}
    if any(isinstance(e, Check) and not sizes.isdisjoint(e.reads) for e in walk(lifetime)):
        return None  # Until that check has passed, the source may not fit its destination.
    has_stage = any(isinstance(each, Stage) and source in each.reads for each in walk(lifetime))
    if not _is_verbatim(copy) if has_stage else not source.ndim:
        return None
    # An error must not leave half-finished values in an argument.
    may_fail = any(MAY_FAIL in each.reads for each in lifetime[1:])
    if target in inputs and (len(users) > 1 or lifetime[0].bodies or may_fail):
        return None
    own = [each for each in lifetime if isinstance(each, Declare) and each.buffer is target]
    return [*head, *own, *(_redirected(each, copy) for each in lifetime if each not in own)]


def _redirected(statement: Statement, copy: Store) -> Statement:
    assert isinstance(copy.value, BufferLoad)
    source, axes = copy.value.buffer, copy.value.indices

    def moved(node: Any) -> Any:
        if not isinstance(node, BufferLoad) or node.buffer is not source:
            return None
        at = {axis: e for axis, e in zip(axes, node.indices, strict=True) if isinstance(axis, Var)}
        return specialized(BufferLoad(copy.buffer, copy.indices), at)

    if source not in touched([statement]):
        return statement
    if isinstance(statement, Stage):
        names = {source: copy.buffer, source.data: copy.buffer.data}
        outputs = tuple(copy.buffer if each is source else each for each in statement.outputs)
        inputs = tuple(copy.buffer if each is source else each for each in statement.inputs)
        moved_statement = tir.substitute(statement.statement, names)
        return replace(statement, statement=moved_statement, outputs=outputs, inputs=inputs)
    statement = statement.with_expressions(lambda value: rewrite(value, moved, once=True))
    if isinstance(statement, Store) and statement.buffer is source:
        indices = moved(BufferLoad(source, statement.indices)).indices
        return replace(statement, buffer=copy.buffer, indices=indices, is_move=False)
    return statement.with_bodies(lambda body: [_redirected(each, copy) for each in body])

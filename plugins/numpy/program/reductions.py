"""Bringing together the reductions that read one large array, so that they make one pass.

They get the very same axes, by which `inlining` and `fusion` know them to be one loop. So a costly
value that all of them need, such as a force's magnitude, is computed once and never stored.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ....ir.arith import Analyzer
from .statements import (
    MAY_FAIL,
    Body,
    Declare,
    Statement,
    Store,
    are_equal,
    loads_in,
    symbols_of,
    touched,
)

__all__ = ["is_one_loop", "with_reductions_together"]

_MOST_TOTALS = 8
_FURTHEST = 24
"""Statements that a reduction may move past."""


def is_one_loop(first: Statement, second: Statement) -> bool:
    if not (isinstance(first, Store) and isinstance(second, Store)):
        return False
    pairs = zip(first.all_axes, second.all_axes, strict=False)
    is_alike = len(first.axes) == len(second.axes) and len(first.all_axes) == len(second.all_axes)
    return bool(first.reduction and is_alike and all(a[0] is b[0] for a, b in pairs))


def with_reductions_together(body: Body) -> Body:
    result: list[Statement] = []
    for each in body:
        each = each.with_bodies(with_reductions_together)
        if isinstance(each, Store) and each.reduction and MAY_FAIL not in each.reads:
            if _moved_up(each, result):
                continue
        result.append(each)
    return result


def _streams(store: Store) -> set[Any]:
    axes, normal = {var for var, _ in store.all_axes}, Analyzer().polynomial
    loads = (each for each in loads_in(store.value) if axes <= symbols_of(each))
    return {(each.buffer, *map(normal, each.indices)) for each in loads}


def _moved_up(store: Store, before: list[Statement]) -> bool:
    for place in reversed(range(len(before))[-_FURTHEST:]):
        other = before[place]
        if (
            other.writes & store.reads
            or store.buffer in touched([other])
            or MAY_FAIL in other.reads
        ):
            return False
        if not (
            isinstance(other, Store) and other.reduction and len(other.axes) == len(store.axes)
        ):
            continue
        if not are_equal(*([extent for _, extent in each.all_axes] for each in (store, other))):
            continue
        names = {a: b for (a, _), (b, _) in zip(store.all_axes, other.all_axes, strict=True)}
        assert store.reduction
        over = store.reduction._replace(axes=other.reduction.axes)
        aligned = replace(store.substituted(names), axes=other.axes, reduction=over)
        group = [each for each in before[: place + 1] if is_one_loop(each, other)]
        if any(each.writes & store.reads or store.buffer in touched([each]) for each in group):
            return False
        if len(group) < _MOST_TOTALS and any(_streams(aligned) & _streams(e) for e in group):  # type: ignore[arg-type]
            passed = before[place + 1 :]
            own = [e for e in passed if isinstance(e, Declare) and e.buffer is store.buffer]
            before[place + 1 :] = [*own, aligned, *(each for each in passed if each not in own)]
            return True
    return False

"""Choosing the order in memory of an array whose columns a loop works on."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Set
from functools import partial

from ....ir import tir
from ....ir.dtype import INT64
from ....ir.tir import Buffer, BufferLoad, Var
from .small_arrays import accesses
from .statements import (
    MAY_FAIL,
    Body,
    Declare,
    For,
    Stage,
    Statement,
    Store,
    Swap,
    While,
    estimate,
    symbols_of,
    touched,
    walk,
)

__all__ = ["with_columns_contiguous"]

_LEAST_PASSES = 8
"""Over an array's columns, for its two transposes to be worth making."""
_LEAST_MAJORITY = 4
_SHORTEST = 16
"""Elements. Shorter rows share cache lines, and shorter columns fill no vectors."""


def with_columns_contiguous(body: Body, parameters: Set[Buffer]) -> Body:
    """Let each outermost loop work on transposed copies of the matrices that it walks down."""
    result: list[Statement] = []
    for each in body:
        if not isinstance(each, For | While):
            result.append(each.with_bodies(lambda e: with_columns_contiguous(e, parameters)))
            continue
        after = []
        for buffer in _walked_down(each):
            # An error would leave the writes in the copy.
            if buffer not in each.writes & parameters or MAY_FAIL not in each.reads:
                own = buffer.with_new_storage(buffer.name, shape=buffer.shape[::-1])
                result += Declare(own), _transposed(own, buffer)
                after += [_transposed(buffer, own)] * (buffer in each.writes)
                each = each.redirected(buffer, partial(_mirrored, own))
        result += each, *after
    return result


def _walked_down(loop: Statement) -> list[Buffer]:
    counts: dict[Buffer, Counter[int]] = defaultdict(Counter)
    _count(loop, 1, None, counts)
    inside = list(walk([loop]))
    fixed = touched([each for each in inside if isinstance(each, Stage | Swap)])
    fixed |= {each.buffer for each in inside if isinstance(each, Declare)}
    return [
        buffer
        for buffer, (down, along) in ((key, (each[0], each[1])) for key, each in counts.items())
        if buffer not in fixed
        and not buffer.strides
        and min(map(estimate, buffer.shape)) >= _SHORTEST
        and down >= _LEAST_MAJORITY * along
        and down >= _LEAST_PASSES * math.prod(map(estimate, buffer.shape))
    ]


def _count(
    statement: Statement, times: int, innermost: Var | None, counts: dict[Buffer, Counter[int]]
) -> None:
    """Count the accesses of matrices by the axis along which they move."""
    if isinstance(statement, For | While):
        times *= estimate(statement.extent if isinstance(statement, For) else Var("turns"))
        # The rules reorder a perfect nest by themselves.
        innermost = (
            statement.var if isinstance(statement, For) and len(statement.body) > 1 else None
        )
    for each in (each for body in statement.bodies for each in body):
        _count(each, times, innermost, counts)
    axes = dict(statement.all_axes) if isinstance(statement, Store) else {}
    times *= math.prod(map(estimate, axes.values()))
    moving = axes.keys() or {innermost}
    for buffer, indices in accesses(statement):
        if buffer.ndim == 2 == len(indices):
            used = [axis for axis in (0, 1) if not symbols_of(indices[axis]).isdisjoint(moving)]
            counts[buffer][used[-1] if used else -1] += times


def _transposed(target: Buffer, source: Buffer) -> Store:
    at = Var("i0", INT64), Var("i1", INT64)
    axes = tuple(zip(at, (tir.op.cast(size, INT64) for size in target.shape), strict=True))
    return Store(target, at, BufferLoad(source, at[::-1]), axes)


def _mirrored(transpose: Buffer, access: BufferLoad) -> BufferLoad:
    return BufferLoad(transpose, access.indices[::-1])

"""Statements that overwrite the array which they read, as a stencil in a time loop does.

```
u[1:-1] = u[2:] + u[:-2]        ->        swap(old, u)
                                          u[1:-1] = old[2:] + old[:-2]
                                          u[:1], u[-1:] = old[:1], old[-1:]
```

Double buffering makes one pass over the data, where a temporary and its copy make two. It also
takes the place of a copy that the user has written, as in `old = u.copy()`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from functools import partial

from ....ir import tir
from ....ir.arith import simplify_index
from ....ir.dtype import INT64
from ....ir.tir import Buffer, BufferLoad, PrimExpr, Var, op
from .builder import index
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
    are_equal,
    element_in,
    estimate,
    symbols_of,
    walk,
    with_loads,
)

__all__ = ["FEWEST_SWAPPED", "with_double_buffers"]

FEWEST_SWAPPED = 64
"""Elements. A smaller buffer is copied, so that it may stay in registers."""
_LEAST_SHARE = 0.5
"""Of an array, that a statement must write for the rest to be worth copying instead."""

_Box = list[tuple[PrimExpr, PrimExpr]]
"""The start and the extent along each axis."""


def with_double_buffers(body: Body, parameters: Set[Buffer]) -> Body:
    result: list[Statement] = []
    for each in body:
        if isinstance(each, For | While):
            result += _outermost(each, parameters)
        else:
            result += _with_temporary(
                each.with_bodies(lambda e: with_double_buffers(e, parameters))
            )
    return result


def _outermost(loop: Statement, parameters: Set[Buffer]) -> Body:
    """A parameter cannot be swapped, so a loop that cannot fail works on a copy of it."""
    before: list[Statement] = []
    after: list[Statement] = []
    inner = (body for each in walk([loop]) for body in each.bodies)
    wanted = dict.fromkeys(buffer for body in inner for buffer in _candidates(body))
    may_copy = MAY_FAIL not in loop.reads and not any(isinstance(e, Stage) for e in walk([loop]))
    for buffer in (each for each in wanted if each in parameters and may_copy and not each.strides):
        own = buffer.with_new_storage(buffer.name)
        before += Declare(own), _copy(own, buffer, _whole(buffer))
        after.append(_copy(buffer, own, _whole(buffer)))
        loop = loop.redirected(buffer, partial(element_in, own))
    return [*before, *_in_loop(loop, parameters), *after]


def _candidates(body: Body) -> Iterator[Buffer]:
    for place, each in enumerate(body):
        if isinstance(each, Store) and _box_of(each):
            is_copied = _earlier_copy(body[:place], each.buffer) is not None
            if each.reads_first or (is_copied and not each.is_whole):
                yield each.buffer


def _in_loop(statement: Statement, parameters: Set[Buffer]) -> Body:
    """Give a statement of a loop, or a loop, after whatever has been hoisted out of it."""
    hoisted: list[Statement] = []

    def visited(body: Body) -> Body:
        result: list[Statement] = []
        for each in body:
            box = (
                _box_of(each) if isinstance(each, Store) and each.buffer not in parameters else None
            )
            if not (isinstance(each, Store) and box):
                result += _in_loop(each, parameters) if each.bodies else _with_temporary(each)
                continue
            buffer, place = each.buffer, _earlier_copy(result, each.buffer)
            if place is not None and not _has_one_writer(body, *result[place].writes):
                place = None
            if (place is None or each.is_whole) and not each.reads_first:
                result.append(each)
                continue
            if place is None:
                result.append(Declare(old := buffer.with_new_storage("old")))
                place = len(result)
            else:
                (old,) = result[place].writes
            later = [*result[place + 1 :], replace(each, reads_first=False)]
            from_old = partial(with_loads, [buffer], partial(element_in, old))
            later = [one.mapped(from_old, frozenset([buffer])) for one in later]
            result[place:] = Swap(old, buffer), *later
            is_moved = any(
                isinstance(e, Store) and e.is_move and old in e.reads for e in walk(body)
            )
            if _has_fixed_edges(statement, each, box) and not is_moved:
                result = [e for e in result if not (isinstance(e, Declare) and e.buffer is old)]
                hoisted.extend(
                    [Declare(old), *(_copy(old, buffer, e) for e in _edges(buffer, box))]
                )
            else:
                result += (_copy(buffer, old, edge) for edge in _edges(buffer, box))
        return result

    changed = statement.with_bodies(visited)
    return [*hoisted, changed]


def _has_one_writer(body: Body, buffer: Buffer) -> bool:
    return sum(buffer in each.writes for each in walk(body) if not each.bodies) == 1


def _has_fixed_edges(loop: Statement, store: Store, box: _Box) -> bool:
    """Tell whether nothing but one store writes an array in a loop, and always to the same box."""
    is_outer = not any(isinstance(e, Declare) and e.buffer is store.buffer for e in walk([loop]))
    is_still = loop.writes.isdisjoint(symbols_of(*(size for pair in box for size in pair)))
    is_alone = _has_one_writer([loop], store.buffer)
    return isinstance(loop, For | While) and is_outer and is_still and is_alone


def _earlier_copy(before: Body, buffer: Buffer) -> int | None:
    """Find the copy of a buffer that still has its contents, and that belongs to this body."""
    own = {each.buffer for each in before if isinstance(each, Declare)}
    for place in reversed(range(len(before))):
        each = before[place]
        if buffer in each.writes or any(isinstance(e, Stage) for e in walk([each])):
            return None
        if isinstance(each, Store) and isinstance(load := each.value, BufferLoad):
            if (
                load.buffer is buffer
                and each.buffer in own
                and each.is_whole
                and not each.reduction
            ):
                is_verbatim = are_equal(load.indices, each.indices)
                if is_verbatim and are_equal(buffer.shape, each.buffer.shape):
                    return place
    return None


def _box_of(store: Store) -> _Box | None:
    """Give the box that a store fills, if that is most of a large buffer."""
    extents, box = dict(store.axes), []
    for at in store.indices:
        used = [each for each in symbols_of(at) if each in extents]
        if len(used) != 1 or not symbols_of(start := simplify_index(at - used[0])).isdisjoint(
            extents
        ):
            return None
        box.append((start, extents.pop(used[0])))
    size = math.prod(map(estimate, store.buffer.shape))
    shares = (
        estimate(extent) / estimate(whole) if isinstance(extent, tir.IntImm) else 1
        for (_, extent), whole in zip(box, store.buffer.shape, strict=True)
    )
    is_large = size >= FEWEST_SWAPPED and math.prod(shares) >= _LEAST_SHARE
    return box if is_large and not extents and not store.reduction else None


def _whole(buffer: Buffer) -> _Box:
    return [(index(0), index(size)) for size in buffer.shape]


def _clamped(start: PrimExpr, extent: PrimExpr, size: PrimExpr) -> tuple[PrimExpr, PrimExpr]:
    """A store's indices are simplified for when it runs. An empty one's may lie anywhere."""
    extent = simplify_index(op.maximum(op.minimum(extent, size), 0))
    return simplify_index(op.maximum(op.minimum(start, size - extent), 0)), extent


def _edges(buffer: Buffer, box: _Box) -> Iterator[_Box]:
    """Yield boxes that make up the rest of a buffer."""
    whole = _whole(buffer)
    box = [_clamped(*side, size) for side, (_, size) in zip(box, whole, strict=True)]
    for axis, (start, extent) in enumerate(box):
        stop = simplify_index(start + extent)
        for edge in ((index(0), start), (stop, simplify_index(whole[axis][1] - stop))):
            if not op.is_constant(edge[1], 0):
                yield [*box[:axis], edge, *whole[axis + 1 :]]


def _copy(target: Buffer, source: Buffer, box: _Box) -> Store:
    axes = [(Var(f"i{axis}", INT64), extent) for axis, (_, extent) in enumerate(box)]
    moving = tuple(pair for pair in axes if not op.is_constant(pair[1], 1))
    at = tuple(
        start if op.is_constant(extent, 1) else start + var
        for (var, extent), (start, _) in zip(axes, box, strict=True)
    )
    return Store(target, at, BufferLoad(source, at), moving)


def _with_temporary(statement: Statement) -> Sequence[Statement]:
    if not (isinstance(statement, Store) and statement.reads_first):
        return [statement]
    temporary = tir.decl_buffer(statement.extents, statement.buffer.dtype, "t")
    at, store = tuple(statement.variables), replace(statement, reads_first=False)
    copy = replace(store, value=BufferLoad(temporary, at), reduction=None)
    return [Declare(temporary), replace(store, buffer=temporary, indices=at), copy]

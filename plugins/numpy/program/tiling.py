"""Running a time loop a tile at a time, if each element evolves by itself.

```
for t:                          for each tile:
    z[:] = z * z + c      ->        for t:
                                        z[tile] = z[tile] * z[tile] + c[tile]
```

A tile stays in the cache for all its steps, and threads are launched once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from ....ir import tir
from ....ir.arith import simplify_index
from ....ir.base import structural_equal
from ....ir.dtype import INT64
from ....ir.target import Target
from ....ir.tir import Buffer, BufferLoad, PrimExpr, Var, op
from .small_arrays import accesses, specialized
from .statements import (
    MAY_FAIL,
    Body,
    Declare,
    For,
    Let,
    Statement,
    Store,
    Swap,
    are_equal,
    estimate,
    symbols_of,
    touched,
)

__all__ = ["with_time_loops_tiled"]

_FEWEST_TILES = 4


def with_time_loops_tiled(body: Body) -> Body:
    inner = (each.with_bodies(with_time_loops_tiled) for each in body)
    return [(_tiled(each) if isinstance(each, For) else None) or each for each in inner]


def _tiled(loop: For) -> For | None:
    stores = [each for each in loop.body if isinstance(each, Store)]
    if not stores or MAY_FAIL in loop.reads or not _is_pointwise(loop, stores):
        return None
    if len(stores) == 1 and _accumulates(stores[0]):  # The rules for reductions do better.
        return None
    first, *others = stores[0].extents
    arrays = [each for each in touched(loop.body) if isinstance(each, Buffer) and each.ndim]
    row = math.prod(map(estimate, others)) * sum(each.dtype.itemsize for each in arrays)
    rows = 1 << max(Target.of(None).machine.l1_bytes // row, 1).bit_length() - 1
    rows = rows if all(isinstance(each, tir.IntImm) for each in others) else 1
    if isinstance(first, tir.IntImm) and first.value < _FEWEST_TILES * rows:
        return None
    tile = Var("tile", INT64)
    is_even = op.is_constant(simplify_index(first % rows), 0)
    height = op.cast(rows, INT64) if is_even else op.minimum(first - tile * rows, rows)
    body = [part for each in loop.body for part in _as_stores(each, stores[0])]
    body = [_within(e, tile * rows, height) if isinstance(e, Store) else e for e in body]
    return For(tile, op.ceildiv(first, rows), [replace(loop, body=body)], span=loop.span)


def _is_pointwise(loop: For, stores: Sequence[Store]) -> bool:
    """Tell whether a loop's statements share a box, and use what they write only at its points."""
    first, places = stores[0], dict[Buffer, Sequence[PrimExpr]]()
    written = {each for each in loop.writes if isinstance(each, Buffer)}
    if not first.axes or not loop.writes.isdisjoint(symbols_of(*first.extents)):
        return False
    for each in loop.body:
        if isinstance(each, Let | Declare) and each.reads.isdisjoint(written):
            continue
        if isinstance(each, Swap) and are_equal(each.first.shape, first.extents):
            found = [(one, tuple(first.variables)) for one in (each.first, each.second)]
        elif isinstance(each, Store) and not each.reduction and not each.reads_first:
            if not are_equal(each.extents, first.extents):
                return False
            names = dict(zip(each.variables, first.variables, strict=True))
            found = [pair for pair in accesses(each.substituted(names)) if pair[0] in written]
        else:
            return False
        for buffer, at in found:
            is_still = loop.writes.isdisjoint(symbols_of(*at))
            if not is_still or not are_equal(places.setdefault(buffer, at), at):
                return False
    return True


def _accumulates(store: Store) -> bool:
    value = store.value
    if not isinstance(value, tir.Add | tir.Sub | tir.Min | tir.Max):
        return False
    is_free = not tir.uses_any(value.b, {store.buffer.data})
    return is_free and structural_equal(value.a, BufferLoad(store.buffer, store.indices))


def _as_stores(statement: Statement, like: Store) -> Body:
    """Other tiles are at other steps, so buffers cannot trade places. Their elements do."""
    if not isinstance(statement, Swap):
        return [statement]
    spare, at = statement.first.with_new_storage("t"), tuple(like.variables)
    order = spare, statement.first, statement.second, spare
    copies = (
        Store(a, at, BufferLoad(b, at), like.axes) for a, b in zip(order, order[1:], strict=False)
    )
    return [Declare(spare), *copies]


def _within(store: Store, start: PrimExpr, height: PrimExpr) -> Store:
    (var, _), *others = store.axes
    is_row = op.is_constant(height, 1)
    at = {var: start if is_row else start + var}
    indices = tuple(simplify_index(tir.substitute(each, at)) for each in store.indices)
    axes = (*([] if is_row else [(var, height)]), *others)
    return replace(
        store, indices=indices, value=specialized(store.value, at), axes=axes, is_move=False
    )

"""Shortening the chain of operations from one iteration of a loop to the next.

```
d[i, j] = min(d[i, j - 1] + 1, above, diagonal)    ->    min(above, diagonal, d[i, j - 1] + 1)
```
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import Any

from ....ir import tir
from ....ir.arith import simplify_index
from ....ir.tir import PrimExpr
from ....ir.traversal import rewrite
from .statements import MAY_FAIL, Body, For, Store, are_equal, loads_in, symbols_of

__all__ = ["with_recurrences_shortened"]


def with_recurrences_shortened(body: Body) -> Body:
    inner = (each.with_bodies(with_recurrences_shortened) for each in body)
    return [_shortened(each) if isinstance(each, For) else each for each in inner]


def _shortened(loop: For) -> For:
    stores = [each for each in loop.body if isinstance(each, Store) and not each.axes]
    before = {loop.var: loop.var - 1}

    def is_recent(value: PrimExpr) -> bool:
        return any(
            are_equal(
                [simplify_index(each) for each in load.indices],
                [simplify_index(tir.substitute(each, before)) for each in store.indices],
            )
            for store in stores
            for load in loads_in(value, [store.buffer])
        )

    def reordered(node: Any) -> PrimExpr | None:
        if not isinstance(node, tir.Min | tir.Max) or not node.dtype.is_integer:
            return None
        parts = list(_operands(node, type(node)))
        if len(parts) < 3 or MAY_FAIL in symbols_of(node):
            return None
        return reduce(type(node), sorted(parts, key=is_recent))

    def changed(value: Any) -> Any:
        return rewrite(value, reordered, once=True)

    return loop.with_bodies(
        lambda body: [each.with_expressions(changed) if each in stores else each for each in body]
    )


def _operands(value: Any, kind: type) -> Iterator[PrimExpr]:
    if isinstance(value, tir.Min | tir.Max) and type(value) is kind:
        yield from (part for side in (value.a, value.b) for part in _operands(side, kind))
    else:
        yield value

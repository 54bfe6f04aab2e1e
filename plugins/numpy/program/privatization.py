"""Giving each thread its own copy of the arrays that a loop only adds to.

```
for i:                          for each part:
    h[bin[i]] += w[i]     ->        own[:] = 0
                                    for i in the part: own[bin[i]] += w[i]
                                    sums[part] = own
                                h += sums.sum(axis=0)
```

The parts do not depend on each other, so the scheduler makes their loop parallel.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from functools import partial, reduce
from typing import Any

from ....ir import tir
from ....ir.arith import simplify_index
from ....ir.base import structural_equal
from ....ir.dtype import FLOAT64, INT64
from ....ir.target import Target
from ....ir.tir import Buffer, BufferLoad, PrimExpr, Var, op
from .builder import index
from .scopes import escaping
from .statements import (
    MAY_FAIL,
    Body,
    Declare,
    For,
    If,
    Let,
    Stage,
    Statement,
    Store,
    While,
    are_equal,
    element_in,
    estimate,
    symbols_of,
    walk,
)

__all__ = ["with_sums_privatized"]

_MOST_PARTS = 8
_LEAST_LAUNCHES = 8
"""The work that is worth sharing, in elements, over the cycles that a launch takes."""
_LEAST_PASSES = 2
"""The work that is worth copies, over the elements of all copies."""


def with_sums_privatized(body: Body, inputs: Set[Buffer]) -> Body:
    machine = Target.of(None).machine
    if (parts := min(machine.threads, _MOST_PARTS)) == 1:
        return body
    fixed = escaping(body)

    def visited(inner: Body) -> Iterator[Statement]:
        for each in inner:
            sums = _sums_of(each, inputs) if isinstance(each, For) else []
            if not (isinstance(each, For) and sums and fixed.isdisjoint(each.writes - {*sums})):
                yield each.with_bodies(lambda e: [*visited(e)])
                continue
            copies = reduce(op.add, (_volume(e.shape, each) for e in sums)) * parts
            work, least = _work(each, each), _LEAST_LAUNCHES * machine.costs.launch
            is_little = isinstance(work, tir.FloatImm) and work.value < least
            pays = tir.const(False) if is_little else work >= copies * _LEAST_PASSES + least
            if isinstance(pays, tir.IntImm):
                yield from _in_parts(each, sums, parts) if pays.value else [each]
            else:
                yield If(pays, _in_parts(each, sums, parts), [each])

    return [*visited(body)]


def _sums_of(loop: For, inputs: Set[Buffer]) -> list[Buffer]:
    """Give what a loop changes outside itself, if it only adds, and iterations may collide."""
    inside = list(walk(loop.body))
    own = {each.buffer for each in inside if isinstance(each, Declare)}
    stores: dict[Any, list[Store]] = {}
    outer = {each for each in loop.writes if isinstance(each, Buffer)} - own
    for each in inside:
        term = _term_of(each) if isinstance(each, Store) and each.buffer in outer else None
        if isinstance(each, Store) and term is not None:
            stores.setdefault(each.buffer, []).append(each)
            used = symbols_of(term, *each.indices, *each.extents)
        else:
            used = symbols_of(*each.expressions, *each.targets)
        if isinstance(each, Stage) or not outer.isdisjoint(used):
            return []
    if not outer.isdisjoint(symbols_of(loop.extent)):
        return []
    if MAY_FAIL in loop.reads and not outer.isdisjoint(inputs):  # The caller would see less.
        return []
    lets = {each.var for each in inside if isinstance(each, Let)}
    return [*stores] if any(_collide(e, loop.var, lets) for e in stores.values()) else []


def _term_of(store: Store) -> PrimExpr | None:
    value = store.value
    if isinstance(value, tir.Add | tir.Sub) and not (store.reduction or store.reads_first):
        is_own = structural_equal(value.a, BufferLoad(store.buffer, store.indices))
        # Half precision rounds at each step, which users can see.
        return value.b if is_own and (value.dtype.is_integer or value.dtype.bits > 16) else None
    return None


def _collide(stores: Sequence[Store], var: Var, lets: Set[Var]) -> bool:
    """Tell whether stores are neither a plain reduction, nor each to its iteration's elements."""
    places = list(zip(*(each.indices for each in stores), strict=True))
    for first, *others in places:
        if symbols_of(first) == {var} and all(are_equal([first], [each]) for each in others):
            return False
    used = symbols_of(*(each for place in places for each in place))
    return any(each is var or each in lets or isinstance(each, Buffer) for each in used)


def _volume(extents: Sequence[PrimExpr], loop: For) -> PrimExpr:
    """Multiply extents. For one that changes in the loop, its own extent stands in."""
    known = (e if loop.writes.isdisjoint(symbols_of(e)) else _stand_in(e, loop) for e in extents)
    return reduce(op.multiply, (op.cast(e, FLOAT64) for e in known), tir.const(1, FLOAT64))


def _stand_in(extent: PrimExpr, loop: For) -> PrimExpr:
    middle = simplify_index(tir.substitute(extent, {loop.var: loop.extent // 2}))
    return middle if loop.writes.isdisjoint(symbols_of(middle)) else index(estimate(extent))


def _work(statement: Statement, loop: For) -> PrimExpr:
    if isinstance(statement, Store):
        return _volume([extent for _, extent in statement.all_axes], loop)
    inner = (_work(each, loop) for body in statement.bodies for each in body)
    total: PrimExpr = reduce(op.add, inner, tir.const(0, FLOAT64))
    return total * _volume([statement.extent], loop) if isinstance(statement, For) else total


def _in_parts(loop: For, sums: Sequence[Buffer], parts: int) -> Body:
    part, turn, count = Var("part", INT64), Var(loop.var.name, INT64), loop.extent
    extents = (e.extent for e in walk(loop.body) if isinstance(e, For))
    boxes = (n for e in walk(loop.body) if isinstance(e, Store) for _, n in e.all_axes)
    is_even = loop.writes.isdisjoint(symbols_of(*extents, *boxes))
    if is_even and not any(isinstance(each, While) for each in walk(loop.body)):
        share = op.ceildiv(count, parts)
        turns, at = op.minimum(share, count - part * share), part * share + turn
    else:  # Taking turns balances a triangle.
        turns, at = op.ceildiv(count - part, parts), turn * parts + part
    inner: Statement = For(turn, turns, [Let(loop.var, at), *loop.body])
    outside: list[Statement] = []
    before: list[Statement] = []
    after: list[Statement] = []
    finish: list[Statement] = []
    for total in sums:
        own = tir.decl_buffer(total.shape, total.dtype, "own")
        shared = tir.decl_buffer([parts, *total.shape], total.dtype, "sums")
        axes = tuple((Var(f"i{k}", INT64), index(size)) for k, size in enumerate(total.shape))
        place = tuple(var for var, _ in axes)
        zero = tir.const(0 if total.dtype.is_integer else -0.0, total.dtype)
        outside.append(Declare(shared))
        before += Declare(own), Store(own, place, zero, axes)
        inner = inner.redirected(total, partial(element_in, own))
        after.append(Store(shared, (part, *place), BufferLoad(own, place), axes))
        terms = (BufferLoad(shared, (index(k), *place)) for k in range(parts))
        finish.append(Store(total, place, sum(terms, total[place]), axes))
    return [*outside, For(part, index(parts), [*before, inner, *after], span=loop.span), *finish]

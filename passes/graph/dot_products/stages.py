"""The stages of a contraction by dot products.

With `a` and `b` the parts of words, and `s` and `t` their shifts, over `n` terms:

    sum((a + s) * (b + t)) = sum(a * b) + s * sum(b) + t * sum(a) + n * s * t

That holds in int32 too, where both sides wrap. So zero points, and the offsets that change a sign,
cost only sums of the rows or the columns.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....ir import tir
from ....ir.arith import infer_block_regions
from ....ir.dtype import INT32, INT64
from ....ir.tir import Buffer, BufferLoad, BufferStore, IterVar, PrimExpr, Stmt, Var, op
from ....ir.tir.intrinsics import call_intrin
from ....ir.tir.nests import loop_over, nested
from .matching import Contraction
from .plan import Operand, Plan

__all__ = ["Derived", "Writer"]

_Box = Mapping[Var, PrimExpr]
_ZERO = tir.const(0, INT32)


@dataclass(frozen=True, eq=False)
class Derived:
    """A new parameter, which is computed from constant weights at build time."""

    buffer: Buffer
    source: Buffer
    compute: Callable[[Any], Any]


class Writer:
    def __init__(self) -> None:
        self.owned: list[Buffer] = []
        self.derived: list[Derived] = []
        self._before: list[Stmt] = []
        """The stages that the contraction at hand reads."""

    def stages(self, found: Contraction, plan: Plan) -> list[Stmt]:
        self._before = []
        left, right, name = plan.left, plan.right, plan.intrinsic
        reduced = {**found.reduced, found.axis: left.layout.length(found.depth)}
        a, b = self._words(found, left), self._words(found, right)
        corrections = list(self._corrections(found, plan, reduced, a, b))
        product = call_intrin(INT32, name, a, b)
        if not corrections and found.start is not None:
            whole = _stage(found.name, found.result, product, found.spatial, reduced, found.start)
            return [*self._before, whole]
        dots = self._temporary(f"{found.name}_dots", found.spatial)
        value = sum(corrections, dots + (found.result if found.start is None else found.start))
        return [
            *self._before,
            _stage(dots.buffer.name, dots, product, found.spatial, reduced),
            _stage(found.name, found.result, value, found.spatial, {}),
        ]

    def _corrections(
        self, found: Contraction, plan: Plan, reduced: _Box, a: PrimExpr, b: PrimExpr
    ) -> Iterator[PrimExpr]:
        left, right, ones = plan.left, plan.right, plan.left.layout.ones
        has_left, has_right = (not op.is_constant(each.shift, 0) for each in (left, right))
        if has_left:
            term = call_intrin(INT32, plan.intrinsic, ones, b)
            yield left.shift * self._sums(found, right, term, reduced)
        if has_right:
            term = call_intrin(INT32, plan.intrinsic, a, ones)
            yield right.shift * self._sums(found, left, term, reduced)
        if has_left and has_right:
            count = math.prod(op.cast(op.maximum(e, 0), INT32) for e in found.reduced.values())
            yield left.shift * right.shift * count

    def _temporary(self, name: str, box: _Box) -> BufferLoad:
        self.owned.append(buffer := _buffer(name, box))
        return BufferLoad(buffer, tuple(box))

    def _words(self, found: Contraction, operand: Operand) -> Any:
        """Give the word that takes an operand's place in the contraction."""
        (load, _, place, group, groups), layout = operand.factor, operand.layout
        source, depth = load.buffer, op.cast(found.depth, INT64)
        is_grouped = groups > 1 or not op.is_constant(group, 0)

        def with_axis(others: Any, group: Any, word: Any) -> list[Any]:
            return [*others[:place], *[group] * is_grouped, word, *others[place + 1 :]]

        cell = [Var(f"ax{number}", INT64) for number in range(source.ndim)]
        own_group, name = Var("group", INT64), f"{source.name}_words"
        shape = with_axis(source.shape, groups, layout.length(depth))
        box = dict(zip(with_axis(cell, own_group, cell[place]), shape, strict=True))

        def read(at: PrimExpr) -> Any:
            index = own_group * depth + at if is_grouped else at
            return source[(*cell[:place], index, *cell[place + 1 :])]

        if operand.weights:
            words = _buffer(name, box)
            self.derived.append(Derived(words, source, lambda array: layout.words(array, place)))
        else:
            target = self._temporary(name, box)
            words, value = target.buffer, layout.word(read, cell[place], depth)
            self._before.append(_stage(name, target, value, box, {}))
        return words[tuple(with_axis(load.indices, group, found.axis))]

    def _sums(self, found: Contraction, operand: Operand, term: PrimExpr, reduced: _Box) -> Any:
        """Give the sum of an operand's parts, over all terms of an element of the result."""
        load, offset = operand.factor.load, operand.layout.offset
        name = f"{load.buffer.name}_sums"
        if not operand.weights:
            box = {var: size for var, size in found.spatial.items() if tir.uses_any(load, {var})}
            sums = self._temporary(name, box)
            self._before.append(_stage(name, sums, term, box, reduced))
            return sums
        indices: Any = load.indices
        box = {var: found.spatial[var] for var in indices if var in found.spatial}
        axes = tuple(place for place, var in enumerate(indices) if var not in box)

        def compute(array: Any) -> Any:
            count = math.prod(array.shape[axis] for axis in axes)
            return np.asarray(array.sum(axes, np.int64) - count * offset).astype(np.int32)

        self.derived.append(Derived(buffer := _buffer(name, box), load.buffer, compute))
        return BufferLoad(buffer, tuple(box))


def _buffer(name: str, box: _Box) -> Buffer:
    return tir.decl_buffer([op.cast(size, INT64) for size in box.values()], INT32, name)


def _stage(
    name: str,
    cell: BufferLoad,
    value: PrimExpr,
    spatial: _Box,
    reduced: _Box,
    start: PrimExpr = _ZERO,
) -> Stmt:
    """Give a block under new loops. It stores a value, or its sum over the reduced axes."""
    box = {**spatial, **reduced}
    loops = [loop_over(var.renamed(var.name), extent) for var, extent in box.items()]
    iterators = {var: var.renamed(f"v_{var.name}") for var in box}
    axes = tuple(
        IterVar(loop.range, own, IterVar.CommReduce if var in reduced else IterVar.DataPar)
        for loop, (var, own) in zip(loops, iterators.items(), strict=True)
    )

    def store(value: PrimExpr) -> Stmt:
        statement = tir.substitute(BufferStore(cell.buffer, value, cell.indices), iterators)
        return tir.with_fresh_definitions(statement)

    body, init = (store(cell + value), store(start)) if reduced else (store(value), None)
    reads, writes = infer_block_regions(block := tir.Block(axes, (), (), name, body, init))
    values = tuple(loop.loop_var for loop in loops)
    block = block.replace(reads=reads, writes=writes)
    return nested(loops, tir.BlockRealize(values, tir.const(True), block))

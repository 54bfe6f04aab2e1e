"""Recognizing a loop over strips of vectors as a loop over independent elements.

    for s in range(4):
        for lane in vectorized(32):          is         for x in range(100):
            if s * 32 + lane < 100:                         B[x] = A[x]
                B[s * 32 + lane] = ...

A strip may run several vectorized loops, as a window does, which pass values in their own tile.
The elements can then be grouped in vectors of any width, from any start.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...ir import tir
from ...ir.arith import Analyzer, conjuncts, render
from ...ir.arith.division import extreme
from ...ir.arith.polynomial import Least, Polynomial, Variable, variable
from ...ir.dtype import INT64
from ...ir.tir import Buffer, BufferLoad, BufferStore, For, ForKind, PrimExpr, Stmt, Var, op
from ...ir.tir.intrinsics import all_of
from ...ir.tir.nests import guarded, statements_in
from ...ir.traversal import find, rewrite
from .loops import loop_stop

__all__ = ["Strips", "as_strips", "is_vectorized"]

_MOST_ROWS = 8
"""More are a transpose, whose squares want whole strips."""


@dataclass(frozen=True)
class Strips:
    loop: For
    element: Var
    body: Stmt
    """Of one strip. Each vectorized loop in it says `element` for `strip * width + lane`."""
    width: int
    rows: int
    """How many rows of an output a strip works on at once."""
    stop: Polynomial
    """Nothing is stored from this element on. Those up to the end of its strip are safe to run."""
    is_idempotent: bool
    """It reads nothing that it writes, so an element may be computed twice."""

    def vector(self, body: Stmt, start: PrimExpr, width: int) -> Stmt:
        """Run a version of the body for `width` elements."""

        def placed(node: Any) -> Any:
            if not is_vectorized(node):
                return None if isinstance(node, Stmt) else node
            lanes = tir.substitute(node.body, {self.element: start + node.loop_var})
            return node.replace(extent=tir.const(width, INT64), body=lanes)

        return tir.with_fresh_definitions(rewrite(body, before=placed))


class _NotStrips(Exception):
    pass


def is_vectorized(node: Any) -> bool:
    return isinstance(node, For) and node.kind is ForKind.VECTORIZED


def as_strips(loop: For, analyzer: Analyzer) -> Strips | None:
    """Describe a flattened loop by its elements, if it can be. The analyzer is outside of it."""
    vectors = [each for each in statements_in(loop.body) if is_vectorized(each)]
    widths = {op.constant_of(each.extent) for each in vectors}  # type: ignore[attr-defined]
    if len(widths) != 1 or not (width := widths.pop()) or width < 2:
        return None
    if not op.is_constant(loop.min, 0) or tir.reads_memory(loop.extent) or tir.has_effect(loop):
        return None
    try:
        return _Reader(loop, int(width), analyzer).run()
    except _NotStrips:
        return None


class _Reader:
    def __init__(self, loop: For, width: int, analyzer: Analyzer) -> None:
        self.loop, self.strip, self.width, self.analyzer = loop, loop.loop_var, width, analyzer
        self.element = Var("element", INT64)
        self.tiles: dict[Var, Buffer | None] = {}
        """The memory of a strip, with its one view. It has a column for each lane."""
        self.entered: list[PrimExpr] = []
        """Tests of the strip as a whole. They may say no more than that it has an element."""

    def run(self) -> Strips:
        body = self._statement(self.loop.body)
        self.inner: set[Any] = set(tir.defined_symbols(body))
        stores = [each for each in find(body, BufferStore) if each.buffer.data not in self.inner]
        if not (outputs := {each.buffer.data for each in stores}):
            raise _NotStrips
        reads = [each for each in find(body, BufferLoad) if each.buffer.data in outputs]
        stop = self._stop(body, outputs)
        accesses: list[BufferLoad | BufferStore] = [*stores, *reads]
        rows = max(self._rows([e for e in accesses if e.buffer.data is d], stop) for d in outputs)
        with self.analyzer.scope():
            self.analyzer.enter(self.loop)
            self.analyzer.learn(stop - variable(self.strip) * self.width - 1)
            if not all(
                self.analyzer.is_exact(e) and self.analyzer.can_prove(e) for e in self.entered
            ):
                raise _NotStrips
        return Strips(self.loop, self.element, body, self.width, rows, stop, not reads)

    def _statement(self, node: Stmt) -> Stmt:
        match node:
            case For(kind=ForKind.VECTORIZED) if op.is_constant(node.min, 0):
                return node.replace(body=self._lanes(node))
            case For(kind=ForKind.SERIAL | ForKind.UNROLLED) if self._is_fixed(node.range):
                return node.replace(body=self._statement(node.body))
            case tir.SeqStmt():
                return tir.sequence(*map(self._statement, node.seq))
            case tir.IfThenElse(else_case=None) if not tir.reads_memory(node.condition):
                tests = conjuncts(node.condition)
                self.entered += [each for each in tests if not self._is_fixed(each)]
                kept = all_of(*filter(self._is_fixed, tests))
                return guarded(kept, self._statement(node.then_case))
            case tir.Allocate() if all(map(self._is_fixed, (*node.extents, node.condition))):
                self.tiles[node.buffer_var] = None
                return node.replace(body=self._statement(node.body))
            case tir.DeclBuffer() if node.buffer.data in self.tiles:
                return node.replace(body=self._statement(node.body))
        raise _NotStrips

    def _is_fixed(self, node: Any) -> bool:
        return not tir.reads_memory(node) and not tir.uses_any(node, {self.strip})

    def _lanes(self, loop: For) -> Stmt:
        """Restate the body of a vectorized loop in terms of the element."""
        lane, cell = loop.loop_var, Var("cell", INT64)

        def in_tile(node: Any) -> Any:
            if is_vectorized(node) or isinstance(node, tir.Allocate | tir.DeclBuffer | tir.While):
                raise _NotStrips
            if isinstance(node, BufferLoad | BufferStore) and node.buffer.data in self.tiles:
                return node.replace(indices=[self._cell(node, lane, cell)])
            return None

        body = rewrite(loop.body, in_tile)
        if _drift(body, {self.strip: 1, lane: -self.width}):
            raise _NotStrips
        return tir.substitute(body, {self.strip: 0, lane: self.element, cell: lane})

    def _cell(self, access: BufferLoad | BufferStore, lane: Var, cell: Var) -> PrimExpr:
        """Give the index of an access to a tile, which must be to the lane's own column."""
        buffer, row = access.buffer, self.analyzer.polynomial(access.indices[0]) - variable(lane)
        if row.variables & {lane, self.strip} or row.divided(self.width)[1] or row.volatile:
            raise _NotStrips
        if self.tiles[buffer.data] not in (None, buffer):
            raise _NotStrips
        self.tiles[buffer.data] = buffer
        return render(row) + cell

    def _rows(self, accesses: list[BufferLoad | BufferStore], stop: Polynomial) -> int:
        """Count the cells of an output that each element has. It must share none of them."""
        index = self.analyzer.polynomial(accesses[0].indices[0])
        for each in accesses:
            is_same = self.analyzer.polynomial(each.indices[0]) == index and not index.volatile
            if each.buffer is not accesses[0].buffer or not is_same:
                raise _NotStrips
        step, rest = index.split(Variable.of(self.element))
        if not step.constant or self.element in rest.variables:
            raise _NotStrips
        if not (inner := rest.variables & self.inner):
            return 1
        for loop in find(self.loop, For):
            pitch, start = rest.split(Variable.of(loop.loop_var))
            count = op.constant_of(loop.extent) or math.inf
            if inner == {loop.loop_var} and inner.isdisjoint(pitch.variables | start.variables):
                if count <= _MOST_ROWS and self.analyzer.proves(pitch - stop * abs(step.constant)):
                    return int(count)
        raise _NotStrips

    def _stop(self, body: Stmt, outputs: set[Var]) -> Polynomial:
        ends = [
            list(self._guarded_ends(loop.body))
            for loop in find(body, For)
            if is_vectorized(loop)
            and any(e.buffer.data in outputs for e in find(loop, BufferStore))
        ]
        stop = self.analyzer.polynomial(self.loop.extent) * self.width
        for end in ends[0]:
            if all(end in others for others in ends):
                stop = extreme(self.analyzer, Least, stop, end)
        return stop

    def _guarded_ends(self, body: Stmt) -> Iterator[Polynomial]:
        while isinstance(body, tir.IfThenElse) and body.else_case is None:
            for test in conjuncts(body.condition):
                is_plain = not tir.reads_memory(test) and not tir.uses_any(test, self.inner)
                if is_plain and (end := loop_stop(self.element, test)) is not None:
                    with self.analyzer.scope():
                        self.analyzer.bind(self.element, tir.Range(self.loop.extent * self.width))
                        is_exact = self.analyzer.is_exact(test) and self.analyzer.is_exact(end)
                    if is_exact:
                        yield self.analyzer.polynomial(end)
            body = body.then_case


def _drift(node: Any, steps: dict[Var, int]) -> int:
    """Give how much an integer grows when each variable takes its step. Nothing else may change."""
    if not tir.uses_any(node, steps):
        return 0
    match node:
        case Var():
            return steps[node]
        case tir.Add() | tir.Sub() if node.dtype.is_integer:
            sign = 1 if isinstance(node, tir.Add) else -1
            return _drift(node.a, steps) + sign * _drift(node.b, steps)
        case tir.Mul(other, tir.IntImm(value=factor)) | tir.Mul(tir.IntImm(value=factor), other):
            return _drift(other, steps) * factor
        case tir.FloorDiv(a, tir.IntImm(value=by)) | tir.FloorMod(a, tir.IntImm(value=by)) if (
            node.dtype == "int64" and by > 0
        ):
            periods, rest = divmod(_drift(a, steps), by)
            if rest:
                raise _NotStrips
            return periods if isinstance(node, tir.FloorDiv) else 0
        case tir.Cast(dtype="int32", value=PrimExpr(dtype="int64")):
            return _drift(node.value, steps)
    if any(_drift(child, steps) for child in node.children()):
        raise _NotStrips
    return 0

"""The loops of attention with a running softmax. Each lane of a vector has a query of its own.

    for each strip of queries:
        transpose the queries
        for each block of keys:
            scores = keys @ queries
            raise the peak to the highest score, and shrink the earlier sums to match
            powers = exp(scores - peak)
            total += sum(powers)
            mixed += values.T @ powers
        divide by the total, transpose back, apply the epilogue, and store

Keys and values are only broadcast, so they are never packed, and no reduction runs across lanes.

The sum of the values could overflow before it is divided. So a strip with a result that is not
finite goes round again, with the peak and the total that it now knows, and divides each power
first, as the program wrote it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ....ir import tir
from ....ir.arith import simplify_index
from ....ir.dtype import INT64
from ....ir.operators.nn.activations import exp_below_peak
from ....ir.tir import Buffer, PrimExpr, Stmt, Var, op
from ....ir.tir.intrinsics import if_then_else, select
from ....ir.tir.nests import guarded, with_lets
from ..nests import root_parts
from ..stages import StageWriter, assigned, serial
from .matching import Attention
from .plan import Plan, Strip

__all__ = ["running_kernel"]

_ZERO, _ONE = tir.const(0, "float32"), tir.const(1, "float32")
_LOWEST = tir.const(float(np.finfo("float32").min), "float32")
"""The first peak. With `-inf`, a block that is all masked would give `exp(-inf + inf)`."""


def running_kernel(kernel: tir.PrimFunc, found: Attention, plan: Plan) -> tir.PrimFunc:
    """Give the kernel with its attention replaced."""
    body = tir.sequence(*found.before, _tasks(found, plan, {}), *found.after)
    kept = tuple(each for each in root_parts(kernel)[0] if tir.uses_any(body, {each.data}))
    root = tir.Block((), (), (), "root", body, None, kept)
    return kernel.with_body(tir.BlockRealize((), tir.const(True), root))


def _size(found: Attention, axis: Var) -> PrimExpr:
    return op.cast(found.sizes[axis], INT64)


def _parts(whole: PrimExpr, most: int) -> PrimExpr:
    return simplify_index(op.ceildiv(whole, most))


def _part(whole: PrimExpr, most: int, first: PrimExpr) -> PrimExpr:
    """Give the length of the part that starts at `first`."""
    is_even = op.is_constant(simplify_index(whole % most), 0)
    return tir.const(most, INT64) if is_even else simplify_index(op.minimum(most, whole - first))


def _tasks(found: Attention, plan: Plan, at: Mapping[Var, PrimExpr]) -> Stmt:
    """Loop over the heads, and over the widest strips of each."""
    if len(at) < len(found.batch):
        axis = found.batch[len(at)]
        return serial("head", _size(found, axis), lambda e: _tasks(found, plan, {**at, axis: e}))
    queries, widest = _size(found, found.row), plan.strips[0].lanes

    def task(number: PrimExpr) -> Stmt:
        first = number * widest
        strips = _strips(found, plan.strips, plan.keys, at, first, _part(queries, widest, first))
        return StageWriter("attention").scope("task", (), strips)

    return serial("task", _parts(queries, widest), task)


def _strips(
    found: Attention,
    strips: Sequence[Strip],
    block: int,
    at: Mapping[Var, PrimExpr],
    first: PrimExpr,
    rows: PrimExpr,
) -> Stmt:
    """Compute some rows as the first kind of strip, or in narrower ones if they are too few."""
    strip, *narrower = strips
    filled = tir.const(strip.lanes, INT64) if strip.least == strip.lanes else rows
    whole = _Strip(found, strip.lanes, block, at, first, filled).written()
    if not narrower:
        return whole
    lanes = narrower[0].lanes

    def part(number: PrimExpr) -> Stmt:
        done = number * lanes
        return _strips(found, narrower, block, at, first + done, _part(rows, lanes, done))

    return tir.IfThenElse(rows >= strip.least, whole, serial("strip", _parts(rows, lanes), part))


class _Strip:
    def __init__(
        self,
        found: Attention,
        lanes: int,
        block: int,
        at: Mapping[Var, PrimExpr],
        first: PrimExpr,
        rows: PrimExpr,
    ) -> None:
        self.found, self.lanes, self.block, self.at = found, lanes, block, at
        self.first, self.rows = first, rows
        self.keys, self.depth, self.width = (
            _size(found, axis) for axis in (found.place, found.depth, found.column)
        )
        self.blocks = _parts(self.keys, block)
        writer = StageWriter(f"attention_{lanes}")
        self.buffer, self.scope, self.stage = writer.buffer, writer.scope, writer.stage
        self.queries = self.buffer("queries", self.depth, lanes)
        self.mixed = self.buffer("mixed", self.width, lanes)
        self.peak, self.scale = self.buffer("peak", lanes), self.buffer("scale", lanes)
        # In float64, the error of these sums does not grow with the number of blocks.
        self.total = self.buffer("total", lanes, dtype="float64")
        self.earlier = self.buffer("earlier", self.width, lanes, dtype="float64")

    def _at(self, formula: Any, **indices: PrimExpr) -> Any:
        """Give a formula at some of the axes, by their names in `Attention`."""
        values = {**self.at, **{getattr(self.found, name): e for name, e in indices.items()}}
        cast = {var: op.cast(value, var.dtype) for var, value in values.items()}
        return tir.with_fresh_definitions(tir.substitute(formula, cast))

    def _gathered(self) -> Stmt:
        """Transpose the queries. Lanes beyond the last one repeat it."""
        queries, rows = self.queries, self.buffer("rows", self.lanes, self.depth)

        def query(r: PrimExpr, d: PrimExpr) -> Any:
            return self._at(self.found.query, row=self.first + r, depth=d)

        def transposed(read: Callable[[PrimExpr, PrimExpr], PrimExpr]) -> Stmt:
            return self.stage(
                "gather", queries.shape, lambda d, r: assigned(queries[d, r], read(r, d))
            )

        def copy(r: PrimExpr, d: PrimExpr) -> Stmt:
            return assigned(rows[r, d], query(op.minimum(r, self.rows - 1), d))

        if op.is_constant(self.rows, self.lanes):
            return transposed(query)
        # A clamp on the lanes would turn the shuffles into a gather.
        steps = self.stage("copy", rows.shape, copy), transposed(lambda r, d: rows[r, d])
        return self.scope("padding", [rows], *steps)

    def written(self) -> Stmt:
        found, lanes, mixed, scale = self.found, self.lanes, self.mixed, self.scale
        check = self.buffer("check")

        def start(r: PrimExpr) -> Stmt:
            return tir.sequence(assigned(self.peak[r], _LOWEST), assigned(scale[r], _ONE))

        def attempt(number: PrimExpr) -> Stmt:
            def divisor(r: PrimExpr) -> Stmt:
                inverse = 1 / op.cast(self.total[r], "float32")
                return assigned(scale[r], select(op.equal(number, 0), inverse, _ONE))

            # The sum is finite only if each term is. If it overflows by itself, only time is lost.
            is_finite = op.absolute(check[()]) < float("inf")
            steps = tir.sequence(
                serial("block", self.blocks, self._block),
                serial("lane", lanes, divisor),
                self.stage("check", mixed.shape, lambda *at: assigned(check[()], mixed[at]), 2),
            )
            is_needed = if_then_else(op.equal(number, 0), True, op.logical_not(is_finite))
            return tir.IfThenElse(is_needed, steps)

        def finish(r: PrimExpr, c: PrimExpr) -> Stmt:
            at = {"row": self.first + r, "column": c}
            result = self._at(
                found.result, mixed=if_then_else(self.keys > 0, mixed[c, r] * scale[r], _ZERO), **at
            )
            return assigned(self._at(found.output, **at), result)

        is_running = not op.is_constant(self.blocks, 1)
        return self.scope(
            "strip",
            (
                self.queries,
                mixed,
                self.peak,
                scale,
                self.total,
                check,
                *[self.earlier] * is_running,
            ),
            self._gathered(),
            serial("lane", lanes, start),
            guarded(self.keys > 0, serial("attempt", 2, attempt)),
            self.stage("finish", (self.rows, self.width), finish),
        )

    def _block(self, number: PrimExpr) -> Stmt:
        found, lanes, stage = self.found, self.lanes, self.stage
        peak, total, mixed, earlier = self.peak, self.total, self.mixed, self.earlier
        first = number * self.block
        keys = _part(self.keys, self.block, first)
        scores = self.buffer("scores", self.block, lanes)
        highest, shrink, added = (self.buffer(e, lanes) for e in ("highest", "shrink", "added"))

        copies: dict[Buffer, Stmt] = {}

        def operand(formula: PrimExpr, axis: str, size: PrimExpr) -> Callable[..., Any]:
            """Read the block's keys or values. Any that need converting go by vectors, first."""

            def read(j: PrimExpr, k: PrimExpr) -> Any:
                return self._at(formula, place=first + j, **{axis: k})

            if isinstance(formula, tir.BufferLoad) or lanes == 1:
                return read
            copy = self.buffer(f"{axis}_copy", self.block, size)
            copies[copy] = stage(
                f"{axis}_copy", (keys, size), lambda *e: assigned(copy[e], read(*e))
            )
            return lambda *at: copy[at]

        key = operand(found.key, "depth", self.depth)
        value = operand(found.value, "column", self.width)

        def product(j: PrimExpr, r: PrimExpr, d: PrimExpr) -> Stmt:
            return assigned(scores[j, r], key(j, d) * self.queries[d, r])

        def score(j: PrimExpr, r: PrimExpr) -> Stmt:
            at = {"row": self.first + r, "place": first + j, "product": scores[j, r]}
            return assigned(scores[j, r], self._at(found.score, **at))

        def rise(r: PrimExpr) -> Stmt:
            old, new = Var("old", "float32"), Var("new", "float32")
            steps = tir.sequence(
                guarded(number > 0, assigned(shrink[r], exp_below_peak(old, new))),
                assigned(peak[r], new),
            )
            return with_lets({old: peak[r], new: op.maximum(old, highest[r])}, steps)

        def power(j: PrimExpr, r: PrimExpr) -> Stmt:
            return assigned(scores[j, r], exp_below_peak(scores[j, r], peak[r]) * self.scale[r])

        def mix(c: PrimExpr, r: PrimExpr, j: PrimExpr) -> Stmt:
            return assigned(mixed[c, r], value(j, c) * scores[j, r])

        def joined(so_far: PrimExpr, part: PrimExpr, r: PrimExpr) -> PrimExpr:
            wide = so_far.dtype
            kept = if_then_else(number > 0, so_far * op.cast(shrink[r], wide), op.cast(0, wide))
            return kept + op.cast(part, wide)

        def join(c: PrimExpr, r: PrimExpr) -> Stmt:
            both = Var("both", earlier.dtype)
            stores = assigned(earlier[c, r], both), assigned(mixed[c, r], op.cast(both, "float32"))
            return with_lets({both: joined(earlier[c, r], mixed[c, r], r)}, tir.sequence(*stores))

        is_running = not op.is_constant(self.blocks, 1)
        return self.scope(
            "block",
            (scores, highest, shrink, added, *copies),
            *copies.values(),
            stage("product", (keys, lanes, self.depth), product, sums=1),
            *([] if found.score is found.product else [stage("score", (keys, self.rows), score)]),
            stage("max", (lanes, keys), lambda r, j: assigned(highest[r], scores[j, r]), maxima=1),
            serial("lane", lanes, rise),
            stage("power", (keys, lanes), power),
            stage("sum", (lanes, keys), lambda r, j: assigned(added[r], scores[j, r]), sums=1),
            serial("lane", lanes, lambda r: assigned(total[r], joined(total[r], added[r], r))),
            stage("mix", (self.width, lanes, keys), mix, sums=1),
            *([guarded(self.blocks > 1, stage("join", mixed.shape, join))] if is_running else []),
        )

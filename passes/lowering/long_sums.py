"""Keeping the rounding error of a long float sum from growing with its length.

One running total loses a little more of each term as it grows, and in the end all of it. So a sum
goes in short chunks, each from zero in registers, and every few chunks the total is carried into
a second one by Kahan's compensated addition:

    for k in range(n):              for chunk in range(chunks):
        B[i] += A[i, k]       ->        B[i] += (the sum of A[i, k] over the chunk)
                                        if a carry is due:
                                            carried, B[i] = carried + B[i], (what that rounded off)

The last carry leaves the whole sum in `B`. The error is that of one chunk and of one stretch
between carries, whatever the length. A sum over symbolic sizes also keeps its original loops,
for calls in which it is short.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

from ...ir import tir
from ...ir.arith import Analyzer, simplify_index
from ...ir.arith.iter_map import is_injective
from ...ir.dtype import INT64
from ...ir.operators.shapes import accumulation_dtype
from ...ir.tir import BufferLoad, BufferStore, For, ForKind, PrimExpr, PrimFunc, Stmt, Var, op
from ...ir.tir.intrinsics import (
    MATH_FUNCTIONS,
    all_of,
    any_of,
    has_call,
    if_then_else,
    is_call,
    select,
)
from ...ir.tir.nests import (
    in_block,
    is_rectangular,
    loop_over,
    nested,
    with_lets,
)
from ...ir.tir.reductions import ReductionNest, reduction_nests
from ...ir.traversal import find, rewrite, walk
from ...schedule.analysis import reduction_of
from ...schedule.annotations import REDUCE_LANES
from .accumulators import CHUNKS, fits_in_registers
from .rewriter import kernel_pass, statements_only

__all__ = ["ChunkLongSums"]


class _Limits(NamedTuple):
    """In additions to one total. Each may add half an ulp to the error."""

    whole: int
    """A sum of no more than this stays as it is."""
    chunk: int
    carry: int
    """Chunks between two carries."""


_PLAIN = _Limits(whole=128, chunk=64, carry=32)
_HALF_PRECISION = _Limits(whole=16, chunk=8, carry=4)
_CONTRACTION = _Limits(whole=1024, chunk=512, carry=32)
"""A matmul's tile fills the registers, so ending a chunk costs more. BLAS blocks K likewise."""
_DEEPEST_LAYER = 3 * 3 * 512
"""A contraction is not chunked up to this depth, that of a 3x3 convolution of 512 channels."""


@dataclass
class _Edits:
    """What is to be done to one loop."""

    replacement: Stmt | None = None
    carries: list[Stmt] = field(default_factory=list)
    """To end each iteration with."""
    buffers: list[tir.Buffer] = field(default_factory=list)
    """To allocate around it."""
    short: tuple[PrimExpr, Stmt] | None = None
    """When its sum is short, and what runs then."""

    def applied(self, loop: For) -> Stmt:
        result = self.replacement or loop.replace(body=tir.sequence(loop.body, *self.carries))
        if self.buffers:
            result = in_block(self.buffers, result)
        return result if self.short is None else tir.IfThenElse(*self.short, result)


@kernel_pass
def ChunkLongSums(function: PrimFunc) -> PrimFunc:
    """Add up each declared float sum that may be long in chunks, with a compensated total."""
    edits: dict[Var, _Edits] = defaultdict(_Edits)
    for nest in reduction_nests(function.body):
        if totals := _totals(nest):
            _Sum(function, nest, totals).plan(edits)

    def edited(node: Any) -> Any:
        is_edited = isinstance(node, For) and node.loop_var in edits
        return edits[node.loop_var].applied(node) if is_edited else None

    return rewrite(function, edited, before=statements_only) if edits else function


def _totals(nest: ReductionNest) -> list[BufferStore]:
    """Give a block's stores that add to a float, in terms of the loops."""
    if nest.block.match_buffers or nest.block.alloc_buffers:
        return []
    if (reduction := reduction_of(nest.block)) is None:
        return []
    loads = (load for store in reduction.stores for load in find(store, BufferLoad))
    operands = {load.buffer.data for load in loads if not reduction.accumulates(load)}
    pairs = zip(reduction.stores, reduction.operators, strict=False)
    sums = [tir.substitute(store, nest.bindings) for store, name in pairs if name == "sum"]
    return [
        store
        for store in sums
        if store.value.dtype.is_float
        and store.buffer.data not in operands  # An operand could see what a carry leaves.
        and not any(tir.uses_any(i, nest.reduced) or tir.reads_memory(i) for i in store.indices)
    ]


def _trip_count(loop: For) -> float:
    extent = op.constant_of(loop.extent)
    return math.inf if extent is None else max(extent, 1)


def _defined_in(loop: For) -> set[Var]:
    return {each for each in tir.defined_symbols(loop) if isinstance(each, Var)}


def _int(value: int) -> PrimExpr:
    return tir.const(value, INT64)


class _Sum:
    def __init__(self, function: PrimFunc, nest: ReductionNest, totals: list[BufferStore]) -> None:
        self.function, self.nest, self.totals = function, nest, totals
        self.loops = [nest.path[nest.depth_of(loop)] for loop in nest.loops(self._scope())]
        self.reduced: list[Any] = [each for each in self.loops if self._is_reduced(each)]
        self.tile = self._register_nest()
        self.limits = _CONTRACTION if self._is_contraction() else _PLAIN
        if any(store.value.dtype.bits < 32 for store in totals):
            self.limits = _HALF_PRECISION

    def _is_reduced(self, loop: Any) -> bool:
        return loop.loop_var in self.nest.reduced

    def _scope(self) -> int:
        """Give the depth below the innermost enclosing block that has iterators or windows."""
        depth = len(self.nest.path)
        while depth:
            outer = self.nest.path[depth - 1]
            if isinstance(outer, tir.Block) and (outer.iter_vars or outer.match_buffers):
                break
            depth -= 1
        return depth

    def _is_contraction(self) -> bool:
        """Tell whether two operands are multiplied, of which one serves several cells."""
        store = self.totals[0]
        loads = find(store.value, BufferLoad)
        operands = [each for each in loads if tir.uses_any(each, self.nest.reduced)]
        cells = [
            {loop.loop_var}
            for loop in self.nest.loops()
            if loop.loop_var in self.nest.indexing and _trip_count(loop) > 1
        ]
        used = {tuple(tir.uses_any(each, var) for var in cells) for each in operands}
        return len(used) > 1

    def _register_nest(self) -> list[For]:
        """Give the innermost loops, from one of the sum's on, whose cells can be in registers."""
        block, loops = self.nest.block, list[For]()
        is_spread = any(REDUCE_LANES in loop.annotations for loop in self.reduced[-1:])
        if has_call(block, "checked_index") or not (
            is_spread or isinstance(block.body, BufferStore)
        ):
            return []
        if tir.reads_memory(self.nest.realize.predicate):
            return []
        for loop in reversed(self.nest.path):
            if not isinstance(loop, For) or not is_rectangular([loop, *loops]):
                break
            if self._is_reduced(loop) and loop.kind not in (ForKind.SERIAL, ForKind.UNROLLED):
                break
            cells = [e for e in (loop, *loops) if not self._is_reduced(e) and _trip_count(e) > 1]
            if not fits_in_registers(cells, 1, self.totals[0].buffer.dtype):
                break
            loops.insert(0, loop)
        while loops and not self._is_reduced(loops[0]):
            del loops[0]
        return loops

    def _lanes(self, loop: For) -> int:
        """Give the number of totals that a loop's terms are spread over."""
        lanes = loop.annotations.get(REDUCE_LANES)
        is_spread = loop is self.reduced[-1] and loop in self.tile and isinstance(lanes, int)
        return max(lanes, 1) if is_spread else 1  # type: ignore[type-var, return-value]

    def _additions(self, loops: Sequence[For]) -> float:
        return math.prod(max(_trip_count(loop) / self._lanes(loop), 1) for loop in loops)

    def _is_long(self) -> bool:
        if (
            self.limits is _CONTRACTION
            and math.prod(map(_trip_count, self.reduced)) <= _DEEPEST_LAYER
        ):
            return False
        return self._additions(self.reduced) > self.limits.whole

    def _starts_once(self) -> bool:
        """Try to prove that the init, if any, runs in the loops' first iteration and only there."""
        nest, analyzer = self.nest, Analyzer()
        if nest.block.init is None:
            return True
        if not nest.reduced <= {loop.loop_var for loop in self.reduced}:
            return False
        for statement in (self.function, *nest.path):
            analyzer.enter(statement)
        values = [nest.bindings[axis.var] for axis in nest.axes]
        ranges = {loop.loop_var: loop.range for loop in self.reduced}
        guards = all_of(*(each for each in nest.guards() if tir.uses_any(each, ranges)))
        return all(map(analyzer.can_prove, nest.starts())) and (
            is_injective(values, ranges, guards, analyzer)
        )

    def _owns_totals(self, loop: For) -> bool:
        """Tell whether nothing else in a loop uses the totals, which a carry leaves partial."""
        memories = {store.buffer.data for store in self.totals}
        for node in walk(loop, lambda node: node is not self.nest.realize):
            match node:
                case BufferLoad(buffer=buffer) | BufferStore(buffer=buffer):
                    is_seen = buffer.data in memories
                case tir.MatchBufferRegion():
                    is_seen = node.source.buffer.data in memories
                case _:
                    is_seen = (isinstance(node, Var) and node in memories) or is_call(node, "ret")
            if is_seen:
                return False
        return True

    def plan(self, edits: dict[Var, _Edits]) -> None:
        """Note, by their variables, what to do to the sum's loops."""
        if not (self._is_long() and self._starts_once()):
            return
        limits, inner = self.limits, [loop for loop in self.tile if self._is_reduced(loop)]
        # What one iteration of the next loop out adds up, and in how many additions to the totals.
        terms = additions = 1.0
        rest = self.reduced
        # A contraction whose schedule has cut the depth into blocks is as fast when it is short.
        is_blocked = limits is _CONTRACTION and self._additions(inner) <= limits.whole
        is_blocked = is_blocked and bool(inner)
        if self._additions(inner) * 8 >= limits.chunk and inner:
            steps = self._steps(inner)
            chunks = [_chunks(loop, step) for loop, step in zip(inner, steps, strict=True)]
            terms, additions = self._additions(inner), math.prod(map(_trip_count, chunks))
            is_carried = additions > limits.carry and self._owns_totals(inner[0])
            carry = self._carry(chunks, inner[0], limits.carry) if is_carried else None
            edits[inner[0].loop_var].replacement = self._chunked(inner, steps, chunks, carry)
            edits[inner[0].loop_var].buffers += carry.buffers if carry else ()
            rest = rest[: -len(inner)]
        elif inner:  # Too few terms to be worth a total of their own, and too few to interrupt.
            terms = additions = self._additions(inner)
            rest = rest[: -len(inner)]
        for run in reversed(list(self._runs(rest))):
            period = int(max(limits.carry / additions, limits.chunk / terms, 1))
            while run and _trip_count(run[-1]) <= period:
                trips = _trip_count(run.pop())
                terms, additions, period = terms * trips, additions * trips, int(period / trips)
            if run and self._owns_totals(run[0]) and (carry := self._carry(run, run[0], period)):
                edits[run[-1].loop_var].carries.append(carry.step)
                edits[run[0].loop_var].buffers += carry.buffers
                terms = additions = math.inf
        if not is_blocked and (is_short := self._is_short_when()) is not None:
            edits[self.reduced[0].loop_var].short = (
                is_short,
                tir.with_fresh_definitions(self.reduced[0]),
            )

    def _is_short_when(self) -> PrimExpr | None:
        """Give the test on which a sum over symbolic sizes may run as it was written."""
        top, counts = self.reduced[0], []
        inside, (_, *others) = _defined_in(top), reduction_nests(top)
        for loop in self.reduced:
            if others or tir.uses_any(loop.extent, inside) or tir.reads_memory(loop.extent):
                return None
            counts.append(op.ceildiv(loop.extent, self._lanes(loop)))
        most = _DEEPEST_LAYER // self._lanes(self.reduced[-1]) if self.limits is _CONTRACTION else 0
        is_short = simplify_index(reduce(op.multiply, counts)) <= max(most, self.limits.whole)
        return None if isinstance(is_short, tir.IntImm) else is_short

    def _runs(self, loops: Sequence[For]) -> Iterator[list[For]]:
        """Group loops that are perfectly nested and rectangular."""
        run: list[For] = []
        for loop in loops:
            if run and not (run[-1].body is loop and is_rectangular([*run, loop])):
                yield run
                run = []
            run.append(loop)
        yield from [run] if run else ()

    def _steps(self, loops: Sequence[For]) -> list[PrimExpr]:
        """Give the iterations of each loop in one chunk. Inner loops stay whole while they fit."""
        steps: list[PrimExpr] = []
        is_short = self._additions(loops) <= self.limits.whole
        room = _int(self.limits.whole if is_short else self.limits.chunk)
        for loop in reversed(loops):
            lanes, most = self._lanes(loop), op.constant_of(room)
            extent = op.constant_of(loop.extent)
            if loop.kind is ForKind.UNROLLED and loop is loops[-1]:
                step = loop.extent
            elif most is None or extent is None:
                step = room * lanes
            else:
                step = _int(_even_step(extent, most, lanes))
            steps.insert(0, simplify_index(step))
            used = op.maximum(op.ceildiv(loop.extent, lanes), 1)
            room = simplify_index(op.maximum(room // used, 1))
        return steps

    def _chunked(
        self,
        loops: Sequence[For],
        steps: Sequence[PrimExpr],
        chunks: Sequence[For],
        carry: _Carry | None,
    ) -> Stmt:
        """Rebuild the register nest inside loops over its chunks."""
        places: dict[Var, PrimExpr] = {}
        parts: dict[Var, For] = {}
        for loop, step, chunk in zip(loops, steps, chunks, strict=True):
            if _trip_count(chunk) > 1:
                done = chunk.loop_var * step
                places[loop.loop_var] = loop.min + done + loop.loop_var
                is_even = op.is_constant(step, 1) or op.is_constant(loop.extent % step, 0)
                extent = step if is_even else op.minimum(step, loop.extent - done)
                kind = loop.kind if op.constant_of(extent) else ForKind.SERIAL
                parts[loop.loop_var] = loop.replace(min=_int(0), extent=extent, kind=kind)
        realize, block = self.nest.realize, self.nest.block
        body = self._in_loop_terms(block.body, places)
        if block.init is not None:
            # In these terms it is plain to `PromoteAccumulators` that the init comes first.
            counting = (*(parts.get(loop.loop_var, loop) for loop in self.reduced), *chunks)
            first = all_of(*(op.equal(each.loop_var, each.min) for each in counting))
            body = tir.sequence(
                tir.IfThenElse(first, self._in_loop_terms(block.init, places)), body
            )
        opaque = tir.Block((), (), (), block.name_hint, body, span=block.span)
        nest: Stmt = tir.BlockRealize((), tir.substitute(realize.predicate, places), opaque)
        nest = nested([parts.get(loop.loop_var, loop) for loop in self.tile], nest)
        return nested(chunks, nest if carry is None else tir.sequence(nest, carry.step))

    def _in_loop_terms(self, statement: Stmt, places: dict[Var, PrimExpr]) -> Stmt:
        return tir.substitute(tir.substitute(statement, self.nest.realize.bindings), places)

    def _carry(self, counting: Sequence[For], top: For, period: int) -> _Carry | None:
        """Make the carry for the cells under `top`, due every `period` iterations of some loops."""
        cells = self.nest.cells(self.nest.depth_of(top))
        where = [*(loop.range for loop in (*cells.loops, *counting)), *cells.guards]
        if any(map(tir.reads_memory, where)):
            return None
        shape = [op.maximum(loop.extent, 0) for loop in cells.loops] or [_int(1)]
        place = tuple(loop.loop_var - loop.min for loop in cells.loops) or (_int(0),)
        number, count = _int(0), _int(1)
        for loop in counting:
            number, count = number * loop.extent + loop.loop_var - loop.min, count * loop.extent
        is_last = op.equal(number, count - 1)
        buffers, steps = [], []
        for store in self.totals:
            wide = accumulation_dtype(store.value.dtype.element).with_lanes(store.value.dtype.lanes)
            carried = tir.decl_buffer(shape, wide, f"{store.buffer.name}_carried", scope="local")
            buffers.append(carried)
            steps.append(_compensated(store, BufferLoad(carried, place), number < period, is_last))
        block = tir.Block((), (), (), "carry", tir.sequence(*steps))
        moved = cells.nest(block, is_rolled=not fits_in_registers(cells.loops, 1, wide))
        inside = _defined_in(top)
        if tir.uses_any(moved, inside - {loop.loop_var for loop in counting}):
            return None
        if any(tir.uses_any(size, inside) for size in shape):
            return None
        is_due = all_of(count > period, any_of(op.equal(number % period, period - 1), is_last))
        return _Carry(tuple(buffers), tir.IfThenElse(is_due, moved))


class _Carry(NamedTuple):
    buffers: tuple[tir.Buffer, ...]
    step: Stmt


def _compensated(
    store: BufferStore, carried: BufferLoad, is_first: PrimExpr, is_last: PrimExpr
) -> Stmt:
    """Add a total to the carried one, and leave in it what was rounded off, or at last the sum."""
    old, part, new, lost = (Var(name, carried.dtype) for name in ("old", "part", "new", "lost"))
    zero = op.cast(0, carried.dtype)
    # Once the sum is infinite, what was lost is NaN, and must not spoil it.
    left = select(is_last, new, select(MATH_FUNCTIONS["isfinite"](lost), lost, zero))
    body = tir.sequence(
        BufferStore(carried.buffer, new, carried.indices),
        store.replace(value=op.cast(left, store.value.dtype)),
    )
    values = {
        old: if_then_else(is_first, zero, carried),
        part: op.cast(BufferLoad(store.buffer, store.indices), carried.dtype),
        new: old + part,
        lost: part - (new - old),
    }
    return with_lets(values, body)


def _even_step(extent: int, most: int, lanes: int) -> int:
    """Give the length of a chunk of at most `most` vectors: a divisor, if there is a large one."""
    if extent <= most * lanes:
        return max(extent, 1)
    steps = range(most * lanes, most * lanes // 2, -lanes)
    return next((step for step in steps if not extent % step), most * lanes)


def _chunks(loop: For, step: PrimExpr) -> For:
    is_whole = simplify_index(step - loop.extent)
    count = _int(1) if op.is_constant(is_whole, 0) else op.ceildiv(loop.extent, step)
    var = Var(f"{loop.loop_var.name}_chunk", INT64)
    return loop_over(var, count).replace(annotations={CHUNKS: 1})

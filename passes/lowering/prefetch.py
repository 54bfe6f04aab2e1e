"""Software prefetches for register-tiled loops.

The hardware prefetcher follows long streams, but misses at the start of each. A tile has many short
ones: the rows that it broadcasts from, and the rows that it is written back to.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from typing import Any, TypeGuard

from ...ir import tir
from ...ir.arith import simplify_index
from ...ir.machine import Machine
from ...ir.target import Target
from ...ir.tir import BufferLoad, BufferStore, For, ForKind, PrimExpr, PrimFunc, Stmt, Var, op
from ...ir.tir.intrinsics import prefetch
from ...ir.tir.nests import guarded, loop_over, nested, statements_in
from ...ir.traversal import find, rewrite
from ...schedule.annotations import LONE_ROW_SUMS
from .accumulators import CHUNKS
from .indices import constant_stride, is_contiguous, is_indirect
from .rewriter import ScopedRewriter, kernel_pass

__all__ = [
    "InsertPrefetches",
    "each_line",
    "is_beyond_cache",
    "is_likely_uncached",
    "plain_accesses",
]

_LINE = Machine.line_bytes
_LEAST_TILE = 3 * _LINE
"""Bytes of accumulators in half of a tile on AVX2, which is what runs at a symbolic edge."""
_LEAST_WORK = 16 << 10
"""Bytes of vector results below which a loop is over before a prefetch could land."""
_LINES_AT_ONCE = 2
"""Of each row, between two rounds of prefetches. Working out their addresses at every step would
take issue slots from the multiply-adds."""
_MOST_LINES = 64
"""Of outputs, before one tile. More would hold up its first loads."""
_SHORT_BLOCK = 64
"""Steps of a sum in which prefetching the outputs again would be a tenth of the work."""
_MOST_STREAMED = 16
"""Steps in a block of the depth, if a product reads so many rows of an operand where they lie."""
_WIDEST_STEP = 4 * _LINE
"""Bytes of a panel that the widest tile reads in a step. No more need be fetched in one."""


@kernel_pass
def InsertPrefetches(function: PrimFunc) -> PrimFunc:
    """Prefetch, while a tile accumulates in registers, its outputs and the next tile's inputs."""
    return _Prefetcher(function).run()


def plain_accesses(
    root: Stmt, around: tuple[For, ...] = ()
) -> Iterator[tuple[Any, tuple[For, ...]]]:
    """Yield the loads and stores whose indices depend on loops alone, with their loops."""
    match root:
        case For():
            yield from plain_accesses(root.body, (*around, root))
        case tir.SeqStmt() | tir.IfThenElse() | tir.Allocate() | tir.DeclBuffer():
            for child in root.children():
                yield from plain_accesses(child, around) if isinstance(child, Stmt) else ()
        case BufferStore():
            named = {let.var for let in find(root, tir.Let)}
            for access in (*find(root.value, BufferLoad), root):
                if not is_indirect(access.indices[0], named):  # type: ignore[attr-defined]
                    yield access, around


def _trip_count(loops: tuple[For, ...]) -> float:
    return math.prod(op.constant_of(loop.extent) or math.inf for loop in loops)


def is_beyond_cache(buffer: tir.Buffer, size: int | None = None) -> bool:
    """Tell whether a buffer may reach a size: by default, too much to stay in L2 beside another."""
    size = Target.of(None).machine.resident_bytes // 2 if size is None else size
    count = op.constant_of(simplify_index(buffer.size))
    return count is None or count * buffer.dtype.itemsize >= size


def is_likely_uncached(
    buffer: tir.Buffer, allocated: Container[Var], size: int | None = None
) -> bool:
    """As `is_beyond_cache`, but a temporary of symbolic size counts as a few cached rows."""
    is_unknown = buffer.data in allocated and op.constant_of(simplify_index(buffer.size)) is None
    return not is_unknown and is_beyond_cache(buffer, size)


def _is_over_tiles(node: Any) -> TypeGuard[For]:
    return isinstance(node, For) and CHUNKS not in node.annotations


def _hint(access: Any, index: PrimExpr, level: int) -> Stmt:
    return tir.Evaluate(prefetch(BufferLoad(access.buffer, (index,)), level))


def each_line(access: Any, loops: tuple[For, ...], lead: int, level: int, extra: int = 0) -> Stmt:
    """Prefetch what a dense vector access touches in some loops, or `lead` elements further on."""
    ramp, step = access.indices[0], _LINE // access.buffer.dtype.itemsize
    line = Var("line", "int64")
    count = -(-ramp.lanes // step) + extra
    nest = _hint(access, ramp.base + lead + line * step, level)
    unrolled = [loop.replace(kind=ForKind.UNROLLED) for loop in (*loops, loop_over(line, count))]
    return tir.with_fresh_definitions(nested(unrolled, nest))


def _whole_step(load: BufferLoad, moving: tuple[For, ...]) -> BufferLoad:
    """Give one load for the adjacent vectors that some unrolled loops go through."""
    ramp: Any = tir.substitute(load.indices[0], {each.loop_var: each.min for each in moving})
    lanes = int(ramp.lanes * _trip_count(moving))
    return BufferLoad(load.buffer, (tir.Ramp(simplify_index(ramp.base), ramp.stride, lanes),))


def _progress(loops: list[For]) -> tuple[PrimExpr, PrimExpr]:
    """Give the iterations of some nested loops so far, and in all. Unrolled ones do not count."""
    done, count = tir.const(0, "int64"), tir.const(1, "int64")
    for loop in (each for each in loops if each.kind is not ForKind.UNROLLED):
        done, count = done * loop.extent + loop.loop_var - loop.min, count * loop.extent
    return done, count


class _Prefetcher(ScopedRewriter):
    def __init__(self, function: PrimFunc) -> None:
        super().__init__(function)
        self.machine = Target.of(None).machine
        self.following: tuple[Stmt, ...] = ()
        """What runs after the current statement, within one iteration of the innermost loop."""

    def visit(self, node: Any) -> Any:
        if not isinstance(node, Stmt):
            return node
        outer = self.following
        self.following = () if _is_over_tiles(node) else outer
        result = self._sequence(node) if isinstance(node, tir.SeqStmt) else self.descend(node)
        self.following = outer
        return result

    def _sequence(self, node: tir.SeqStmt) -> Stmt:
        statements: list[Stmt] = []
        outer = self.following
        for place, statement in enumerate(node.seq):
            self.following = (*node.seq[place + 1 :], *outer)
            if (found := self._accumulation(statement)) is None:
                hints = [*self._next_block(statement)] if isinstance(statement, For) else []
                if isinstance(statement, For) and hints:
                    statements.append(statement.replace(body=tir.sequence(*hints, statement.body)))
                else:
                    statements.append(self.visit(statement))
                continue
            nest, is_long = found
            # A line that is both read and written, as by a chunk of a sum, is prefetched once.
            stored = {each.buffer for one in self.following for each in find(one, BufferStore)}
            outputs = [e for later in self.following for e in self._outputs(later, stored)]
            # A short block of a sum has just loaded its outputs, to go on from them.
            loaded = {each.buffer for one in node.seq[:place] for each in find(one, BufferLoad)}
            is_resumed = any(each in loaded and each.data not in self.allocated for each in stored)
            if outputs and not (is_resumed and self._most_steps(nest[-1]) <= _SHORT_BLOCK):
                statements.append(guarded(is_long, tir.sequence(*outputs)))
            statements.append(self._with_inputs(nest, is_long))
        return tir.sequence(*statements)

    def _most_steps(self, loop: For) -> float:
        return self.analyzer.bounds(self.analyzer.polynomial(loop.extent))[1]

    def _accumulation(self, statement: Stmt) -> tuple[list[For], PrimExpr] | None:
        """Give the rolled loops of a nest that only updates a tile, and when it is long."""
        loops: list[For] = []
        while isinstance(statement, For) and statement.kind is ForKind.SERIAL:
            loops.append(statement)
            statement = statement.body
        stores = [pair for pair in plain_accesses(statement) if isinstance(pair[0], BufferStore)]
        rolled = {loop.loop_var for loop in loops}
        for store, inner in stores:
            stays = store.buffer.data in self.allocated and not tir.uses_any(
                store.indices[0], rolled
            )
            if not stays or any(loop.kind is not ForKind.UNROLLED for loop in inner):
                return None
        work = sum(store.value.dtype.itemsize * _trip_count(inner) for store, inner in stores)
        if not loops or work < _LEAST_TILE:
            return None
        # One row that broadcasts nothing is a plain reduction, which `PrefetchStreams` serves.
        indices = (each.indices[0] for each in find(statement, BufferLoad))
        steps = (e for e in indices if e.dtype.lanes == 1 and tir.uses_any(e, {loops[-1].loop_var}))
        if not any(inner for _, inner in stores) and next(steps, None) is None:
            return None
        if work * math.prod(map(self._most_steps, loops)) < _LEAST_WORK:
            return None
        is_open = len(loops) == 1 and op.constant_of(loops[0].extent) is None and work < math.inf
        return loops, loops[0].extent >= _LEAST_WORK // int(work) if is_open else tir.const(True)

    def _outputs(self, statement: Stmt, stored: Container[tir.Buffer]) -> Iterator[Stmt]:
        for access, loops in plain_accesses(statement):
            if isinstance(access, BufferLoad) and access.buffer in stored:
                continue
            lines = (
                _trip_count(loops) * access.indices[0].dtype.lanes * access.buffer.dtype.itemsize
            )
            if is_contiguous(access.indices[0]) and lines <= _MOST_LINES * _LINE:
                is_in_scope = access.buffer.data not in set(tir.defined_symbols(statement))
                if is_in_scope and is_likely_uncached(access.buffer, self.allocated):
                    yield each_line(access, loops, 0, 2, extra=1)  # A row may start within a line.

    def _with_inputs(self, nest: list[For], is_long: PrimExpr) -> Stmt:
        """Prefetch the panel at each step, and what later tiles read once in a stretch of steps."""
        machine, depth = self.machine, nest[-1]
        loads = [
            (load, tuple(loop for loop in loops if tir.uses_any(load, {loop.loop_var})))
            for load, loops in plain_accesses(depth.body)
            if isinstance(load, BufferLoad) and tir.uses_any(load, {depth.loop_var})
        ]
        steps = (
            _LINES_AT_ONCE * _LINE // max((e.buffer.dtype.itemsize for e, _ in loads), default=1)
        )
        interval = loop_over(Var("stretch", "int64"), op.ceildiv(depth.extent, steps))
        if is_short := 0 < (count := self._most_steps(depth)) <= 2 * steps:
            interval, steps = interval.replace(extent=tir.const(1, "int64")), int(count)
        start = depth.min + interval.loop_var * steps
        near = list(self._next_block(depth))
        far: list[Stmt] = []
        for load, moving in loads:
            index: Any = load.indices[0]
            near += self._next_matrix(load, nest) if is_contiguous(index) else ()
            if is_contiguous(index) and is_beyond_cache(load.buffer, machine.resident_bytes // 4):
                if constant_stride(index.base, depth) == index.dtype.lanes * _trip_count(moving):
                    near.append(self._along_panel(load, moving))
                    far += self._next_panel(load, nest, moving, interval, steps)
            elif index.dtype.lanes == 1 and len(moving) == len(nest) == 1:
                is_stream = constant_stride(index, depth) == 1
                if is_stream and is_likely_uncached(load.buffer, self.allocated, machine.l2_bytes):
                    first = tir.substitute(load, {depth.loop_var: start})
                    far += self._next_rows(first, moving[0], steps)
        inner = depth.replace(body=tir.sequence(*near, depth.body))
        if far and not is_short:
            extent = op.minimum(steps, depth.extent - interval.loop_var * steps)
            if op.is_constant(depth.extent % steps, 0):
                extent = tir.const(steps, "int64")
            inner = inner.replace(min=simplify_index(start), extent=extent)
        if not far:
            return nested(nest[:-1], inner)
        hints = guarded(is_long, tir.sequence(*far))
        return nested([*nest[:-1], interval], tir.sequence(hints, inner))

    def _along_panel(self, load: BufferLoad, moving: tuple[For, ...]) -> Stmt:
        """Fetch into L1 the step of a panel that will be read when the lines can have arrived."""
        lines = int(self.machine.costs.memory_latency / self.machine.costs.l3_line)
        lead = lines * _LINE // load.buffer.dtype.itemsize
        return each_line(_whole_step(load, moving), (), lead, 1)

    def _next_block(self, depth: For) -> Iterator[Stmt]:
        """Fetch an operand that is not packed a block of the depth ahead, in the same columns.

        Each block starts as many streams as it has steps, too short for the hardware to follow.
        """
        if depth.kind is not ForKind.SERIAL or (steps := self._most_steps(depth)) > _MOST_STREAMED:
            return
        for load, loops in plain_accesses(depth.body):
            index: Any = load.indices[0]
            if any(each.kind is not ForKind.UNROLLED for each in loops):
                return
            if not isinstance(load, BufferLoad) or load.buffer.data in self.allocated:
                continue
            moving = tuple(each for each in loops if tir.uses_any(index, {each.loop_var}))
            is_tile = len(moving) < len(loops) or LONE_ROW_SUMS in depth.annotations
            is_large = is_beyond_cache(load.buffer, self.machine.resident_bytes)
            is_walked = is_contiguous(index) and tir.uses_any(index, {depth.loop_var})
            if is_tile and is_large and is_walked:
                later: Any = tir.substitute(load, {depth.loop_var: depth.loop_var + int(steps)})
                for blocks in self.loops:
                    start = tir.substitute(index.base, {blocks.loop_var: blocks.loop_var + 1})
                    if op.is_constant(simplify_index(start - later.indices[0].base), 0):
                        yield each_line(_whole_step(later, moving), (), 0, 2)

    def _next_panel(
        self, load: BufferLoad, nest: list[For], moving: tuple[For, ...], interval: For, steps: int
    ) -> Iterator[Stmt]:
        """Fetch the next panel of packed weights a little at a time, during all uses of this one.

        Otherwise the first tile of each panel would wait for all of it to come from memory.
        """
        if load.buffer.data in self.allocated or not is_beyond_cache(
            load.buffer, self.machine.resident_bytes
        ):
            return
        ramp: Any = load.indices[0]
        loops, itemsize = [*self.loops, *nest, *moving], load.buffer.dtype.itemsize
        reusing = [each for each in loops if not tir.uses_any(ramp, {each.loop_var})]
        reusing = [each for each in reusing if each.kind is ForKind.SERIAL]
        within = loops[loops.index(reusing[0]) :] if reusing else []
        panel = _trip_count(tuple(each for each in within if each not in reusing)) * ramp.lanes
        if not within or panel * itemsize > self.machine.resident_bytes:
            return
        done, count = _progress([*within[: -len(moving) - 1], interval])
        first = tir.substitute(ramp.base, {each.loop_var: each.min for each in within})
        # No more lines than steps, or the prefetches would wait for each other.
        line, width = Var("line", "int64"), _LINE // itemsize
        # A panel that is used once needs none: `_along_panel` runs on into the next.
        most = op.minimum(_progress(reusing)[1] - 1, 1) * steps
        pace = op.minimum(op.ceildiv(-(-int(panel) // width), count), most)
        if not tir.uses_any(pace, {each.loop_var for each in within}):
            index = simplify_index(first + int(panel) + (done * pace + line) * width)
            yield loop_over(line, simplify_index(pace), body=_hint(load, index, 2))

    def _next_matrix(self, load: BufferLoad, nest: list[For]) -> Iterator[Stmt]:
        """Fetch the next matrix of a batch, in the order of memory, while this one is multiplied.

        Tiles walk down its columns, and a copy that packs it has no other work to hide behind.
        """
        resident = self.machine.resident_bytes
        for depth, batch in enumerate(self.loops):
            for source in self._sources(load, batch):
                buffer, index = source.buffer, source.indices[0]
                size = constant_stride(index.base, batch) if isinstance(index, tir.Ramp) else None
                # It must stay in L2 beside this matrix and its packed copy.
                if not size or not 0 < size * buffer.dtype.itemsize <= resident // 2:
                    continue
                is_batch = op.is_constant(simplify_index(buffer.size - batch.extent * size), 0)
                done, count = _progress([*self.loops[depth + 1 :], *nest])
                steps = op.constant_of(simplify_index(count))
                if is_batch and steps and is_beyond_cache(buffer, resident):
                    pace = min(-(-size // steps), _WIDEST_STEP // buffer.dtype.itemsize)
                    first = simplify_index((batch.loop_var + 1) * size + done * pace)
                    run = tir.Ramp(first, tir.const(1, "int64"), max(pace, 2))
                    yield each_line(BufferLoad(buffer, (run,)), (), 0, 2)
                    return

    def _sources(self, load: BufferLoad, loop: For) -> list[BufferLoad]:
        """Give a load of a parameter, or else the loads of parameters that a loop packs for it."""
        loads = [load]
        if load.buffer.data in self.allocated:
            copies = (each for each in statements_in(loop) if isinstance(each, BufferStore))
            values = (each.value for each in copies if each.buffer is load.buffer)
            loads = [each for value in values for each in find(value, BufferLoad)]
        return [each for each in loads if each.buffer.data not in self.allocated]

    def _next_rows(self, load: BufferLoad, row: For, steps: int) -> Iterator[Stmt]:
        """Fetch some steps of the rows that the next tile will read."""

        def unclamped(node: Any) -> Any:
            if not isinstance(node, tir.Min):
                return None
            return node.a if tir.uses_any(node.a, {row.loop_var}) else node.b

        index = rewrite(load.indices[0], unclamped)
        for tiles in filter(_is_over_tiles, reversed(self.around)):
            if tir.uses_any(index, {tiles.loop_var}):
                later = tir.substitute(index, {tiles.loop_var: tiles.loop_var + 1})
                run = BufferLoad(
                    load.buffer, (tir.Ramp(later, tir.const(1, "int64"), max(steps, 2)),)
                )
                yield each_line(run, (row,), 0, 2)
                return

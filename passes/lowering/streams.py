"""Software prefetches for vector loops that stream through memory.

Most CPUs stop following a stream at the end of each page. And when a row goes through several
loops, as in a softmax, memory would be idle during the one that computes the most.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from typing import Any, NamedTuple

from ...ir import tir
from ...ir.arith import linear_coefficients, simplify_index
from ...ir.target import Target
from ...ir.tir import BufferStore, For, ForKind, PrimExpr, PrimFunc, Stmt, op
from ...ir.tir.intrinsics import has_call
from ...ir.tir.nests import EDGES
from ...ir.traversal import find, rewrite, walk
from .indices import constant_stride, is_contiguous
from .prefetch import each_line, is_likely_uncached, plain_accesses
from .rewriter import ScopedRewriter, kernel_pass, statements_only

__all__ = ["PrefetchStreams"]

_LEAD = 2048
_LEAST_BUFFER = 512 << 10
_MOST_STREAMS = 4
_MATH_WEIGHT = 12


@kernel_pass
def PrefetchStreams(function: PrimFunc) -> PrimFunc:
    """Prefetch further along each large stream, or the next row while this one is worked on."""
    return _StreamPrefetcher(function).run()


class _Stream(NamedTuple):
    """A vector access that goes through memory without gaps in its innermost loop."""

    access: Any
    loops: tuple[For, ...]

    @property
    def start(self) -> PrimExpr:
        origin = {loop.loop_var: loop.min for loop in self.loops}
        base: PrimExpr = tir.substitute(self.access.indices[0].base, origin)
        return base


def _is_edges(node: Stmt) -> bool:
    return isinstance(node, For) and EDGES in node.annotations


def _unmoved(index: PrimExpr) -> PrimExpr:
    """Ignore that the last vector of an interior is moved back."""
    return rewrite(index, lambda node: node.a if isinstance(node, tir.Min) else None)


def _sweeps(statement: Stmt) -> Iterator[_Stream]:
    for access, loops in plain_accesses(statement):
        index, rolled = access.indices[0], [e for e in loops if e.kind is not ForKind.UNROLLED]
        if rolled and is_contiguous(index) and not any(map(_is_edges, rolled)):
            if 0 < (constant_stride(_unmoved(index.base), rolled[-1]) or 0) <= 8 * index.lanes:
                yield _Stream(access, loops)


def _distinct_large(sweeps: Iterable[_Stream], allocated: Container[tir.Var]) -> list[_Stream]:
    """Keep the last sweep of each large buffer, which in a stencil is the one that leads."""
    large = {
        each.access.buffer.data: each
        for each in sweeps
        if is_likely_uncached(each.access.buffer, allocated, _LEAST_BUFFER)
    }
    return list(large.values())[:_MOST_STREAMS]


def _leading(access: Any, unrolled: tuple[For, ...]) -> _Stream:
    """Of a window's many taps keep the last, which alone reaches memory that is new."""
    ramp = access.indices[0]
    unrolled = tuple(loop for loop in unrolled if tir.uses_any(ramp, {loop.loop_var}))
    steps = linear_coefficients(ramp.base, [loop.loop_var for loop in unrolled])
    pairs = zip(unrolled, steps[0], strict=True) if steps else ()
    taps = [loop for loop, step in pairs if not op.is_constant(step, ramp.lanes)]
    if len(taps) < 2:
        return _Stream(access, unrolled)
    last = tir.substitute(ramp, {loop.loop_var: loop.min + loop.extent - 1 for loop in taps})
    kept = tuple(loop for loop in unrolled if loop not in taps)
    return _Stream(tir.BufferLoad(access.buffer, (last,)), kept)


def _weight(store: BufferStore) -> int:
    values = walk(store.value, lambda node: not isinstance(node, tir.BufferLoad))
    return sum(_MATH_WEIGHT if isinstance(node, tir.Call) else 1 for node in values)


def _with_hints(root: Stmt, store: BufferStore, hints: list[Stmt]) -> Stmt:
    def insert(node: Any) -> Any:
        if node is store:
            return tir.sequence(*hints, node)
        return tir.sequence(node) if isinstance(node, tir.SeqStmt) else None

    return rewrite(root, insert, before=statements_only)


class _StreamPrefetcher(ScopedRewriter):
    def visit(self, node: Any) -> Any:
        if not isinstance(node, For) or node.kind is ForKind.UNROLLED:
            return self.descend(node) if isinstance(node, Stmt) else node
        if _is_edges(node):
            return node
        inner = [loop for loop in find(node.body, For) if loop.kind is not ForKind.UNROLLED]
        is_hinted = has_call(node.body, "prefetch")
        if not inner:
            is_covered = is_hinted or Target.of(None).machine.follows_streams
            return node if is_covered else self._further_along(node)
        stages = self._stages(node.body)
        if len(stages) > 1 and not is_hinted and (hinted := self._next_row(node, stages)):
            return hinted
        return self.descend(node)

    @staticmethod
    def _stages(body: Stmt) -> list[Stmt]:
        while isinstance(body, tir.Allocate | tir.DeclBuffer):
            body = body.body
        return [each for each in tir.statements_of(body) if any(_sweeps(each))]

    def _further_along(self, loop: For) -> Stmt:
        sweeps = _distinct_large(_sweeps(loop), self.allocated)
        hints = [
            each_line(*_leading(access, loops[1:]), _LEAD // access.buffer.dtype.itemsize, 1)
            for access, loops in sweeps
        ]
        return loop.replace(body=tir.sequence(*hints, loop.body)) if hints else loop

    def _next_row(self, rows: For, stages: list[Stmt]) -> Stmt | None:
        """Prefetch the next iteration's streams in step with the store that takes longest."""
        sweeps = [sweep for stage in stages for sweep in _sweeps(stage)]
        stores = [each for each in sweeps if isinstance(each.access, BufferStore)]
        inside = set(tir.defined_symbols(rows.body))
        streams = [
            each
            for each in _distinct_large(sweeps, self.allocated)
            if each.access.buffer.data not in inside
        ]
        if not stores or not streams:
            return None
        pace = max(stores, key=lambda each: _weight(each.access))
        ramp, hints = pace.access.indices[0], []
        for stream in streams:
            later = tir.substitute(stream.start, {rows.loop_var: rows.loop_var + 1})
            base = simplify_index(later + ramp.base - pace.start)
            ahead = tir.BufferLoad(stream.access.buffer, (ramp.replace(base=base),))
            hints.append(each_line(ahead, (), 0, 2))
        return _with_hints(rows, pace.access, hints)

"""Running a row as segments, each of which has a body that tests nothing.

    if n >= 8:
        B[0] = A[0]
        for x in vectors(1, n + 1, width=8): B[x] = A[x - 1]
        B[n + 1] = A[n - 1]
    elif n >= 4:
        the same, with width=4
    else:
        the general body

As in a `memcpy`, a segment's last vector overlaps the one before, so nothing is masked, and an open
length chooses the width. The elements must be safe to compute twice.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from ...ir import tir
from ...ir.arith import Analyzer, render
from ...ir.arith.division import extreme, quotient
from ...ir.arith.polynomial import Least, Polynomial, variable
from ...ir.dtype import INT64
from ...ir.machine import Machine
from ...ir.tir import BufferLoad, ForKind, Stmt, Var, op
from ...ir.tir.intrinsics import all_of
from ...ir.tir.nests import EDGES, UNROLL_STEPS, loop_over
from ...ir.traversal import find, rewrite, walk
from .strips import Strips, is_vectorized

__all__ = ["Segment", "in_segments", "widest_vector"]

_SHORT_VECTOR = 4
"""Lanes for a row that fills no register. What is shorter still is at most three scalars."""
_MOST_WASTE = 1 / 8
"""The share of a segment that a wider vector may compute twice, or leave to the edges."""
_LEAST_WIDE_VECTORS = 4
"""On average half of the last one is computed twice, which is then `_MOST_WASTE`."""
_MOST_FOR_WIDE = 13
"""Operations in a body. More hide the step of a loop over single registers."""
_MOST_FOR_SHORT = 24
"""Operations in a body. A copy of a larger one takes too long to compile, for so few elements."""


@dataclass(frozen=True)
class Segment:
    body: Stmt
    """A version of the strips' body that is right for these elements."""
    start: Polynomial
    stop: Polynomial
    is_scalar: bool = False

    @property
    def length(self) -> Polynomial:
        return self.stop - self.start


def widest_vector(length: int, lanes: int, most: int, overlaps: bool) -> int:
    """Give the multiple of `lanes` in which to run so many elements."""
    for width in range(most, lanes, -lanes):
        waste = (-length if overlaps else length) % width // lanes * lanes
        if width <= length and waste <= _MOST_WASTE * length:
            return width
    return lanes


def in_segments(
    strips: Strips,
    segments: Sequence[Segment],
    facts: Sequence[Polynomial],
    lanes: int,
    analyzer: Analyzer,
    machine: Machine,
) -> Stmt:
    """Run segments that make up a row wherever no fact is negative. `lanes` fill a register."""
    row = _Row(strips, segments, lanes, analyzer)
    lengths = [each.length for each in segments if each.length.constant is None]
    result = row.general()
    holds = all_of(*(render(each) >= 0 for each in facts))
    if not lengths:
        return tir.IfThenElse(holds, row.version(lanes), result)
    shortest = render(reduce(partial(extreme, analyzer, Least), lengths))
    operations = max(_operations(each.body) for each in segments)
    versions = [(lanes, row.version(lanes))]
    if machine.has_mask_registers:
        versions.insert(0, (1, row.version(lanes, is_masked=True, is_even=len(set(lengths)) == 1)))
        if not facts and len(segments) == 1:
            result = versions.pop(0)[1]
    elif lanes > _SHORT_VECTOR and operations <= _MOST_FOR_SHORT:
        versions.insert(0, (_SHORT_VECTOR, row.version(_SHORT_VECTOR)))
    if len(segments) == 1 and strips.width > lanes and operations <= _MOST_FOR_WIDE:
        versions.append((_LEAST_WIDE_VECTORS * strips.width, row.version(strips.width)))
    for least, version in versions:
        result = tir.IfThenElse(all_of(shortest >= least, holds), version, result)
    return result


def _operations(body: Stmt) -> int:
    """Count the nodes of what is stored, without those of indices and tests."""
    leaves = BufferLoad | tir.Comparison
    values = (store.value for store in find(body, tir.BufferStore))
    return sum(1 for each in values for _ in walk(each, lambda e: not isinstance(e, leaves)))


class _Row:
    def __init__(
        self, strips: Strips, segments: Sequence[Segment], lanes: int, analyzer: Analyzer
    ) -> None:
        self.strips, self.segments, self.lanes, self.analyzer = strips, segments, lanes, analyzer

    def general(self) -> Stmt:
        whole = Segment(self.strips.body, Polynomial.of(0), self.strips.stop)
        return self._overlapping(whole, 1).replace(annotations={EDGES: 1})

    def version(self, width: int, *, is_masked: bool = False, is_even: bool = False) -> Stmt:
        """Run the open segments in vectors of one width. `is_even` says that each fits in one."""
        parts = []
        for each in self.segments:
            if (length := each.length.constant) is not None:
                parts.append(self._fixed(each, length))
                continue
            loop = self._masked(each, is_even) if is_masked else self._overlapping(each, width)
            is_short = is_masked or width < self.lanes
            # The next wider version bounds this loop, and LLVM would unroll it to that bound.
            parts.append(loop.replace(annotations={EDGES: 1} if is_short else {UNROLL_STEPS: 0}))
        return tir.sequence(*parts)

    def _fixed(self, segment: Segment, length: int) -> Stmt:
        if length >= self.lanes and not segment.is_scalar:
            width = widest_vector(length, self.lanes, self.strips.width, overlaps=True)
            return self._overlapping(segment, width)
        width = 1 if segment.is_scalar else 1 << length.bit_length() - 1
        return self._overlapping(segment, width).replace(kind=ForKind.UNROLLED)

    def _count(self, segment: Segment, width: int) -> tir.PrimExpr:
        return render(quotient(self.analyzer, segment.length + (width - 1), Polynomial.of(width)))

    def _overlapping(self, segment: Segment, width: int) -> tir.For:
        strip, length = Var(self.strips.loop.loop_var.name, INT64), segment.length
        # With the common factor outside, an index such as `x // 2` has one pattern in all vectors.
        unit = math.gcd(length.content(), length.offset, width)
        steps = render(variable(strip) * (width // unit))
        if unit < width:
            steps = op.minimum(steps, render((length - width).divided(unit)[0]))
        body = self.strips.vector(segment.body, render(segment.start) + steps * unit, width)
        return loop_over(strip, self._count(segment, width), body=body)

    def _masked(self, segment: Segment, is_one: bool) -> tir.For:
        def guarded(node: Any) -> Any:
            if not is_vectorized(node):
                return None
            is_inside = self.strips.element < render(segment.stop)
            return node.replace(body=tir.IfThenElse(is_inside, node.body))

        strip = Var(self.strips.loop.loop_var.name, INT64)
        start = render(segment.start + variable(strip) * self.lanes)
        body = self.strips.vector(rewrite(segment.body, before=guarded), start, self.lanes)
        return loop_over(strip, 1 if is_one else self._count(segment, self.lanes), body=body)

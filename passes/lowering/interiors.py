"""Splitting a vector loop into interiors, which test nothing, and one general loop for the edges.

    for x in vectors(0, n + 2):                     for x in vectors(1, n + 1):
        B[x] = A[min(max(x - 1, 0), n - 1)]   ->        B[x] = A[x - 1]
                                                    for x in 0, n + 1:
                                                        B[x] = A[min(max(x - 1, 0), n - 1)]

Every comparison, minimum, maximum and remainder of the element is decided as it falls at one sample
element. That gives the interior's body, and the range in which it is right. The sample only steers
the choice: the ranges are exact for all sizes. A concatenation has an interior for each part.
Where the edges have fixed lengths, the row needs no general loop, and `segments` runs it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

from ...ir import tir
from ...ir.arith import Analyzer, render
from ...ir.arith.division import extreme, quotient
from ...ir.arith.polynomial import (
    ZERO,
    Atom,
    Compound,
    Greatest,
    Least,
    Polynomial,
    Quotient,
    Remainder,
    Variable,
    variable,
)
from ...ir.dtype import INT64
from ...ir.target import Target
from ...ir.tir import For, ForKind, PrimExpr, PrimFunc, Stmt, Var, op
from ...ir.tir.intrinsics import is_call, select
from ...ir.tir.limits import measure
from ...ir.tir.nests import EDGES, loop_over, nested, statements_in
from ...ir.traversal import find, rewrite, walk
from .loops import unrolled_steps
from .rewriter import ScopedRewriter, kernel_pass, statements_only
from .segments import Segment, in_segments, widest_vector
from .simplify import simplified_in
from .strips import Strips, as_strips, is_vectorized
from .vectorize import in_strips, is_one_strip

__all__ = ["SplitInteriors"]

_SAMPLE_SIZE = 1 << 12
"""What an open size is taken to be: far more than any pad, so that the sample is not in one."""
_MOST_SAMPLES = 16
"""Bounds the compile time, and the copies of a body."""
_MOST_TESTS = 512
"""Each sample decides them all. A body with more, such as a wide concatenation, is left whole."""
_LEAST_SHARE = 1 / 64
"""A shorter part of a loop is not worth a copy of its body."""
_MOST_PERIODS = 3
"""A remainder that wraps more often than a pad's, once at each end, leaves no long interior."""
_LONGEST_WINDOW = 128
"""A longer loop within a strip waits on its accumulators, so it keeps all of its vectors."""
_LARGEST_LIGHT_BODY = 200
"""In nodes. A larger body, or one with a math function, hides the cost of its edges."""
_LARGEST_GATHERING_BODY = 1500
"""In nodes. Gathers and divisions cost so much that their body is worth several copies."""
_MOST_SCALARS = 16
"""The longest edge that is unrolled as scalars."""
_MOST_SOURCES = 4
"""Each gets a loop of its own."""
_CHEAP_CALLS = ("if_then_else", "fabs", "likely", "reinterpret", "checked_index")

_OPERATIONS: dict[type, Callable[[int, int], int]] = {
    Quotient: lambda a, b: b and a // b,
    Remainder: lambda a, b: b and a % b,
    Least: min,
    Greatest: max,
}
_RELATIONS: dict[type, Callable[[int, int], bool]] = {
    tir.LT: operator.lt,
    tir.LE: operator.le,
    tir.GT: operator.gt,
    tir.GE: operator.ge,
    tir.EQ: operator.eq,
    tir.NE: operator.ne,
}


@kernel_pass
def SplitInteriors(function: PrimFunc) -> PrimFunc:
    """Run the inside of each vector loop without masks, guards, clamps or remainders."""
    return _Finder(function).run()


class _Finder(ScopedRewriter):
    def visit(self, node: Any) -> Any:
        if isinstance(node, For):
            loop = in_strips(node) if is_vectorized(node) and not is_one_strip(node) else node
            if is_vectorized(loop) and self._is_short_row(loop):
                loop = in_strips(loop, max(op.constant_of(loop.extent) or 0, 1))
            is_rolled = loop.kind in (ForKind.SERIAL, ForKind.PARALLEL)
            if is_rolled and _may_have_edges(loop) and (strips := as_strips(loop, self.analyzer)):
                split = _Splitter(strips, self.analyzer, self.loops).run()
                if split is None:
                    return node
                return rewrite(simplified_in(self, split), _by_source, before=statements_only)
        if not isinstance(node, Stmt) or is_vectorized(node):
            return node
        result = self.descend(node)
        return result if result is node else _unswitched(result)

    def _is_short_row(self, lanes: For) -> bool:
        """Tell whether a vectorized loop is a whole row that gathers, or has costly masks."""
        if _gathers(lanes, lanes.loop_var):
            return True
        tests = [e for e in find(lanes, tir.Comparison) if tir.uses_any(e, {lanes.loop_var})]
        if not tests or Target.of(None).machine.has_mask_registers:
            return False
        # A register tile must be read and written in the vectors that it is held in.
        is_tile = any(each.data in self.allocated for each in find(lanes, tir.Buffer))
        return not is_tile and all(set(tir.variables_in(e)) == {lanes.loop_var} for e in tests)


def _unswitched(node: Stmt) -> Stmt:
    """Choose among the versions of a row outside the loop over rows."""
    match node:
        case For(kind=ForKind.SERIAL, body=tir.IfThenElse(test, first, Stmt() as second)):
            if not (tir.reads_memory(test) or tir.has_effect(test)):
                if not tir.uses_any(test, {node.loop_var}) and not tir.reads_memory(node.range):
                    other = tir.with_fresh_definitions(node.replace(body=second))
                    return tir.IfThenElse(test, node.replace(body=first), _unswitched(other))
    return node


def _by_source(node: Any) -> Stmt | None:
    """Choose what a row copies, as in a pad or a concatenation, outside the loop along it."""
    match node:
        case For(kind=ForKind.SERIAL, body=For(body=tir.BufferStore() as store) as lanes) if (
            is_vectorized(lanes) and is_call(store.value, "if_then_else")
        ):
            test, *values = store.value.args  # type: ignore[attr-defined]
            if tir.reads_memory(test) or tir.uses_any(test, {node.loop_var, lanes.loop_var}):
                return None
            if _sources(store.value) <= _MOST_SOURCES and not tir.has_effect(node):
                loops = (nested([node, lanes], store.replace(value=each)) for each in values)
                first, second = (_by_source(each) or each for each in loops)
                return tir.IfThenElse(test, first, tir.with_fresh_definitions(second))
    return None


def _sources(value: PrimExpr) -> float:
    """Count the loads and constants that a value chooses among. Any arithmetic is too many."""
    match value:
        case tir.Call(intrinsic="if_then_else", args=(_, chosen, other)):
            return _sources(chosen) + _sources(other)
    return 1 if isinstance(value, tir.BufferLoad | tir.IntImm | tir.FloatImm) else math.inf


def _gathers(root: Stmt, element: Var) -> bool:
    """Tell whether the index of a load clamps or divides the element."""
    return any(
        isinstance(node, tir.Min | tir.Max | tir.FloorMod | tir.FloorDiv)
        and tir.uses_any(node, {element})
        for load in find(root, tir.BufferLoad)
        for node in walk(load.indices[0])
    )


def _may_have_edges(loop: For) -> bool:
    """Tell whether a loop is the innermost that moves a test, clamp or remainder of some lanes."""
    kinds = tir.Comparison | tir.Min | tir.Max | tir.FloorMod
    return any(
        isinstance(node, kinds)
        and node.a.dtype.is_integer
        and {loop.loop_var, lanes.loop_var} <= set(tir.variables_in(node))  # type: ignore[attr-defined]
        for lanes in statements_in(loop.body)
        if is_vectorized(lanes)
        for node in walk(lanes)
    )


class _Splitter:
    def __init__(self, strips: Strips, analyzer: Analyzer, around: list[For]) -> None:
        self.strips, self.analyzer, self.machine = strips, analyzer, Target.of(None).machine
        self.total = analyzer.polynomial(strips.loop.extent) * strips.width
        self.inner = set(tir.defined_symbols(strips.body))
        loops = [each for each in find(strips.body, For) if not is_vectorized(each)]
        self.taps = {
            each.loop_var: (int(first), int(first + count - 1))
            for each in loops
            if (first := op.constant_of(each.min)) is not None
            and (count := op.constant_of(each.extent))
        }
        """The first and last value of each loop within a strip."""
        self.is_repeated = bool(around)
        self.sample = {each.loop_var: 0 for each in around}
        self.sample |= {var: first for var, (first, _) in self.taps.items()}
        self.span = self._sampled_end(strips.stop)
        self.has_gathers = False

        dtypes = {each.dtype for each in find(strips.body, tir.Buffer)}
        self.narrowest = min(each.itemsize for each in dtypes)
        # Half-precision numbers are float32 in registers, unless they are only copied.
        computes = any(math.isinf(_sources(e.value)) for e in find(strips.body, tir.BufferStore))
        widest = max(max(each.itemsize, 4 * (each.is_float and computes)) for each in dtypes)
        self.lanes = math.gcd(strips.width, max(self.machine.vector_bytes // widest, 1))
        """Every vector is a multiple of this."""
        self.is_window = unrolled_steps(strips.body) <= _LONGEST_WINDOW * strips.width * strips.rows
        self.lanes = self.lanes if self.is_window else strips.width

    def run(self) -> Stmt | None:
        strips, stop = self.strips, self.strips.stop
        if strips.rows > 1 and not self.is_window:  # `NarrowLastTile` serves a contraction.
            return None
        if sum(isinstance(node, tir.Comparison) for node in walk(strips.body)) > _MOST_TESTS:
            return None
        if self.lanes < 2 or not (interiors := self._interiors()):
            return None
        is_tail = len(interiors) == 1 and not interiors[0].start and interiors[0].stop == stop
        is_tail = is_tail and not self.has_gathers
        if self._suits_segments(is_tail) and (row := self._segments(interiors)):
            return in_segments(strips, *row, self.lanes, self.analyzer, self.machine)
        if (is_tail and self.machine.has_mask_registers) or op.is_constant(strips.loop.extent, 1):
            return None
        has_masks = self.machine.has_mask_registers or (
            self.machine.has_masked_moves and self.narrowest >= 4
        )
        is_fixed = all((each.stop - each.start).constant is not None for each in interiors)
        may_overlap = strips.is_idempotent and strips.loop.kind is ForKind.SERIAL
        # Gathers, and masks that the CPU lacks, take longer than the few elements that they serve.
        is_scalar = self.is_window and (self.has_gathers or not (has_masks or is_tail))
        if may_overlap and is_fixed and self.is_window and not is_tail:
            inside = sum((each.stop - each.start for each in interiors), ZERO)
            edges = (stop - inside).constant
            is_scalar = is_scalar or (edges is not None and 2 * edges <= self.lanes)
        overlaps = may_overlap and (is_scalar or len(interiors) > 1 or (is_tail and is_fixed))
        unit = 1 if is_scalar else self.lanes
        loops, ends = [], [ZERO]
        for each in interiors:
            start = each.start if overlaps else self._divided(each.start + (unit - 1), unit) * unit
            length = self._greatest(each.stop - start, ZERO)
            width = self._width(length.constant, overlaps, is_tail)
            count = self._divided(length, width)
            last = start + length - width if overlaps else None
            if overlaps:  # The rest takes one more vector, if there is one to overlap.
                count = self._least(self._divided(length + (width - 1), width), count * 2)
            length = self._least(length, count * width) if overlaps else count * width
            if count:
                loops.append(self._vectors(each.body, start, count, width, last, strips.loop.kind))
            ends += [self._least(start, stop), start + length]
        if not loops:
            return None
        gaps = list(zip(ends[::2], [*ends[1::2], stop], strict=True))
        return tir.sequence(*loops, self._edges(gaps, unit, overlaps))

    def _width(self, length: int | None, overlaps: bool, is_tail: bool) -> int:
        """Choose an interior's vectors. An open one may be short, and must not be all edge."""
        if length is None:
            return self.strips.width if is_tail else self.lanes
        return widest_vector(length, self.lanes, self.strips.width, overlaps)

    def _suits_segments(self, is_tail: bool) -> bool:
        """Tell whether a row is so quick that its edges, and the setup of its loops, matter."""
        strips = self.strips
        if not strips.is_idempotent or strips.loop.kind is not ForKind.SERIAL:
            return False
        if sum(isinstance(each, For) for each in statements_in(strips.body)) > 1:
            return False
        nodes, is_fixed = measure(strips.body).nodes, strips.stop.constant is not None
        if op.is_constant(strips.loop.extent, 1) and not is_fixed:  # The edge of a tile.
            return False
        if is_tail and strips.stop == self.total:
            return False
        if _gathers(strips.body, strips.element):
            return nodes <= _LARGEST_GATHERING_BODY
        is_free = is_tail and is_fixed and self.machine.has_mask_registers
        if is_free or not self.is_repeated:
            return False
        calls = find(strips.body, tir.Call)
        return nodes <= _LARGEST_LIGHT_BODY and all(e.intrinsic in _CHEAP_CALLS for e in calls)

    def _segments(self, interiors: list[Segment]) -> tuple[list[Segment], list[Polynomial]] | None:
        """Cover the row with interiors and fixed edges, and give what must not be negative."""
        segments, facts, end, stop = [], [], ZERO, self.strips.stop
        for each in (*interiors, Segment(tir.nothing(), stop, stop)):
            first, last = self._when_long(each.start), self._when_long(each.stop)
            gap, at = (first - end).constant, self._value(end)
            if gap is None or gap < 0 or at is None:
                return None
            if gap:
                edge = self._around(at)
                covers = [end - edge.start, edge.stop - first]
                if all(map(self._holds_when_long, covers)):
                    segments.append(Segment(edge.body, end, first))
                    facts += covers
                elif gap <= _MOST_SCALARS:
                    segments.append(Segment(self.strips.body, end, first, is_scalar=True))
                else:
                    return None
            if last != first:
                segments.append(Segment(each.body, first, last))
            facts += [first - each.start, each.stop - last]
            end = last
        if any((each.length.constant or 0) < 0 for each in segments):
            return None
        if not all(map(self._holds_when_long, facts)):
            return None
        # Operators guard their loads against an empty input, which is left to the general body.
        for test in find(self.strips.body, tir.GT):
            if isinstance(size := test.a, Var) and op.is_constant(test.b, 0):
                facts += [variable(size) - 1] * self._is_extent(size)
        return segments, [each for each in dict.fromkeys(facts) if not self.analyzer.proves(each)]

    def _is_extent(self, var: Var) -> bool:
        return any(tir.uses_any(e.shape[0], {var}) for e in find(self.strips.body, tir.Buffer))

    def _is_of_length(self, total: Polynomial) -> bool:
        """Tell whether a value depends on nothing but the one size that gives the row's length."""
        sizes = self.strips.stop.variables
        return len(sizes) == 1 and total.variables <= sizes and sizes.isdisjoint(self.sample)

    def _holds_when_long(self, fact: Polynomial) -> bool:
        value = self._value(fact) if self._is_of_length(fact) else None
        return self.analyzer.proves(fact) if value is None else value >= 0

    def _when_long(self, total: Polynomial) -> Polynomial:
        """Decide the minima and maxima that matter only in very short rows."""
        if total == self.strips.stop or not self._is_of_length(total):
            return total
        for atom in total.atoms():
            if isinstance(atom, Least | Greatest):
                sides = [
                    e for e in (atom.left, atom.right) if self._value(e) == self._atom_value(atom)
                ]
                factor, rest = total.split(atom)
                return self._when_long(rest + factor * sides[0]) if sides else total
        return total

    def _vectors(
        self,
        body: Stmt,
        start: Polynomial,
        count: Polynomial,
        width: int,
        last: Polynomial | None,
        kind: ForKind = ForKind.SERIAL,
    ) -> For:
        """Give a loop over vectors. One that would start after `last` is moved back to there."""
        strip = Var(self.strips.loop.loop_var.name, INT64)
        at = render(start + variable(strip) * width)
        if last is not None and last != start + (count - 1) * width:
            at = op.minimum(at, render(last))
        return loop_over(strip, render(count), kind, self.strips.vector(body, at, width))

    def _edges(
        self, gaps: list[tuple[Polynomial, Polynomial]], width: int, is_unaligned: bool
    ) -> Stmt | None:
        """Run the general body, of which there is one copy, between the interiors."""
        gaps = [(start, stop) for start, stop in gaps if not self.analyzer.proves(start - stop)]
        if not gaps:
            return None
        counts = [self._divided(stop - start + (width - 1), width) for start, stop in gaps]
        last = self.total - width if is_unaligned and width > 1 else None
        if len(gaps) == 1:
            loop = self._vectors(self.strips.body, gaps[0][0], counts[0], width, last)
            return loop.replace(annotations={EDGES: 1})
        gap = Var("edge", INT64)

        def by_gap(values: list[Polynomial]) -> Polynomial:
            chosen = render(values[-1])
            for number, value in reversed(list(enumerate(values[:-1]))):
                chosen = select(gap <= number, render(value), chosen)
            return Analyzer().polynomial(chosen)

        start, count = by_gap([start for start, _ in gaps]), by_gap(counts)
        loop = self._vectors(self.strips.body, start, count, width, last)
        return loop_over(gap, len(gaps), body=loop).replace(annotations={EDGES: 1})

    def _interiors(self) -> list[Segment]:
        """Sample the middle of the range, and then of what is left on each side."""
        found: dict[int, Segment] = {}
        pending, covered = [(0, self.span)], 0
        shortest = max(min(self.lanes, self.span // 2), self.span * _LEAST_SHARE, 1)
        # The ranges of several interiors are not proven apart.
        for _ in range(_MOST_SAMPLES if self.strips.is_idempotent else 1):
            if not (pending := [each for each in pending if each[1] - each[0] >= shortest]):
                break
            low, high = pending.pop(0)
            interior = self._around(middle := (low + high) // 2)
            start, stop = self._value(interior.start) or 0, self._sampled_end(interior.stop)
            if min(stop, high) - max(start, low) >= shortest:
                found[start], covered = interior, covered + stop - start
            pending += [(low, min(start, middle)), (max(stop, middle + 1), high)]
        return [found[start] for start in sorted(found)] if 2 * covered >= self.span else []

    def _sampled_end(self, end: Polynomial) -> int:
        """Give where a range ends, and look past the end of a loop that is one part of a row."""
        if isinstance(atom := end.atom, Least):
            sides = [each for each in (atom.left, atom.right) if each != self.total]
            return min(map(self._sampled_end, sides), default=0)
        return self._value(end) or 0

    def _around(self, element: int) -> Segment:
        """Give the interior that holds an element."""
        strips, analyzer = self.strips, self.analyzer
        self.sample[strips.element] = element
        facts: list[Polynomial] = []
        with analyzer.scope():
            analyzer.bind(strips.element, tir.Range(render(self.total)))
            for var, (first, last) in self.taps.items():
                analyzer.bind(var, tir.Range(first, last + 1))
            body = rewrite(strips.body, partial(self._decided, facts))
        starts, stops = [ZERO], []
        for fact in dict.fromkeys(facts):
            step, rest = fact.split(Variable.of(strips.element))
            if (size := step.constant or 0) > 0:
                starts.append(self._divided(-rest + (size - 1), size))
            elif size:
                stops.append(self._divided(rest, -size) + 1)
        stop = reduce(self._least, [*stops, strips.stop])
        return Segment(body, reduce(self._greatest, starts), stop)

    def _decided(self, facts: list[Polynomial], node: Any) -> Any:
        """Give what a node is near the sample, and note what must not be negative for that."""
        match node:
            case tir.BufferLoad(predicate=tir.IntImm(value=1)):
                return node.replace(predicate=None)
            case tir.And() | tir.Or() if any(isinstance(e, tir.IntImm) for e in (node.a, node.b)):
                return op.rebuilt(type(node), node.a, node.b)
            case tir.Select(condition=tir.IntImm(value=holds)):
                return node.true_value if holds else node.false_value
            case tir.Comparison() | tir.Min() | tir.Max() | tir.FloorMod() | tir.FloorDiv():
                if node.a.dtype.is_integer and tir.uses_any(node, {self.strips.element}):
                    for result, needed in self._outcome(node):
                        least = [self._over_taps(each) for each in needed]
                        if None not in least:
                            facts += least  # type: ignore[arg-type]
                            self.has_gathers |= not isinstance(node, tir.Comparison)
                            return result
        return None

    def _outcome(self, node: tir.BinaryExpr) -> Iterator[tuple[PrimExpr, list[Polynomial]]]:
        """Yield what an operation gives at the sample, if that is known, and on what conditions."""
        analyzer = self.analyzer
        if tir.reads_memory(node) or not (analyzer.is_exact(node.a) and analyzer.is_exact(node.b)):
            return
        left, right = analyzer.polynomial(node.a), analyzer.polynomial(node.b)
        if (a := self._value(left)) is None or (b := self._value(right)) is None:
            return
        lead = left - right
        if isinstance(node, tir.FloorMod | tir.FloorDiv):
            step = left.split(Variable.of(self.strips.element))[0].constant
            if (
                step
                and 0 < abs(step) * self.span <= _MOST_PERIODS * b
                and abs(a // b) < _MOST_PERIODS
            ):
                turns = tir.const(a // b, node.dtype) if node.dtype.is_signed or a >= 0 else None
                rest = left - right * (a // b)
                if turns is not None:
                    result = turns if isinstance(node, tir.FloorDiv) else node.a - node.b * turns
                    yield result, [rest, right - rest - 1]
        elif isinstance(node, tir.Min | tir.Max):
            is_first = (a <= b) == isinstance(node, tir.Min)
            yield node.a if is_first else node.b, [-lead if a <= b else lead]
        else:
            relation = _RELATIONS[type(node)]
            side = (a > b) - (a < b)
            if not side and relation(1, 0) != relation(-1, 0):
                side = 1 if relation(1, 0) == relation(0, 0) else -1
            if side:
                is_strict = relation(side, 0) != relation(0, 0)
                yield tir.const(relation(side, 0)), [lead * side - int(is_strict)]

    def _over_taps(self, fact: Polynomial) -> Polynomial | None:
        """Give a polynomial's least value in a strip's loops, if it is linear in the element."""
        for var, ends in self.taps.items():
            step, fact = fact.split(Variable.of(var))
            if step.constant is None:
                return None
            fact += min(step.constant * end for end in ends)
        fact = self._without_quotient(fact)
        step, rest = fact.split(Variable.of(self.strips.element))
        is_linear = step.constant and self.strips.element not in rest.variables
        return fact if is_linear and self.inner.isdisjoint(rest.variables) else None

    def _without_quotient(self, fact: Polynomial) -> Polynomial:
        """Restate `x // n - 1 >= 0` as `x - n >= 0`, for resized images and fused rows."""
        element = self.strips.element
        match fact.atoms_using({element}):
            case [Quotient(right=divisor) as atom] if element not in divisor.variables:
                sign, rest = fact.split(atom)
                with self.analyzer.scope():
                    self.analyzer.learn(self.strips.stop - 1)
                    is_positive = self.analyzer.proves(divisor - 1)
                if is_positive and sign.constant == 1:
                    return rest * divisor + atom.left
                if is_positive and sign.constant == -1:
                    return rest * divisor + divisor - 1 - atom.left
        return fact

    def _value(self, total: Polynomial) -> int | None:
        """Evaluate a polynomial at the sample."""
        result = 0
        for monomial, coefficient in total.terms.items():
            factors = [self._atom_value(atom) for atom in monomial]
            if None in factors:
                return None
            result += coefficient * math.prod(factors)  # type: ignore[arg-type]
        return result

    def _atom_value(self, atom: Atom) -> int | None:
        if isinstance(atom, Variable):
            return self.sample.get(atom.var, _SAMPLE_SIZE)
        if isinstance(atom, Compound) and type(atom) in _OPERATIONS:
            a, b = self._value(atom.left), self._value(atom.right)
            return None if a is None or b is None else _OPERATIONS[type(atom)](a, b)
        return None

    def _divided(self, total: Polynomial, divisor: int) -> Polynomial:
        return quotient(self.analyzer, total, Polynomial.of(divisor))

    def _least(self, a: Polynomial, b: Polynomial) -> Polynomial:
        return extreme(self.analyzer, Least, a, b)

    def _greatest(self, a: Polynomial, b: Polynomial) -> Polynomial:
        return extreme(self.analyzer, Greatest, a, b)

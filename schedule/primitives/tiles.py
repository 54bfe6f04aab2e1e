"""Which instances of a moved block belong to one iteration of its new loops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ...ir.arith import Analyzer, division
from ...ir.arith.polynomial import Polynomial, Quotient, Variable, variable
from ...ir.arith.rendering import expression_of, range_of
from ...ir.arith.sweep import Limits, Sweep
from ...ir.tir import Block, PrimExpr, Range, Var, variables_in
from ..analysis import Access, collect_accesses
from ..analysis.domains import polynomials_in
from ..analysis.footprints import (
    box_around,
    cell_of,
    common_conditions,
    condition_expr,
    known_part,
    limits_of,
    union_of,
)
from ..error import Refusal
from .motion import reduction_iterators

__all__ = ["Tiler"]

_Interval = tuple[Polynomial, Polynomial]


class Tiler:
    """Picks among a block's instances. It never adds one that did not run before."""

    def __init__(self, block: Block, instances: Sweep, inside: Analyzer) -> None:
        """`inside` knows the new loops, and the analyzer of `instances` does not."""
        self._block, self._instances, self._inside = block, instances, inside
        self._accesses = collect_accesses(block)
        self._reduced = reduction_iterators(block)
        self._whole: dict[Var, _Interval] = {}
        for iterator, (low, high) in zip(block.iter_vars, instances.limits(), strict=True):
            assert low is not None and high is not None, "`require_independent` has checked"
            self._whole[iterator.var] = low, high

    def needed_by(self, reads: Sequence[Access]) -> Sweep:
        """Give at least the instances that write what some reads, under the new loop, may see."""
        choices = []
        for write in self._accesses:
            wanted = [read for read in reads if read.memory is write.memory]
            if not (write.is_write and wanted):
                continue
            limits: Iterable[tuple[Limits, _Interval]] = ()
            if (buffer := write.buffer) is not None:
                own = limits_of(self._inside, write, buffer.ndim)
                limits = zip(own, box_around(self._inside, buffer, wanted), strict=True)
            choices.append(self._touching(limits, self._reduced))
        ranges = {}
        for var in self._whole:
            low, high = union_of(self._inside, (choice[var] for choice in choices))
            assert low is not None and high is not None
            ranges[var] = range_of(low, high)
        return self._chosen(ranges, {}, common_conditions(reads))

    def finished_by(self, writes: Sequence[Access], loops: Mapping[Var, Range]) -> Sweep:
        """Give each instance to the one iteration of `loops` that writes its last input.

        Whether its other inputs are ready by then is for the caller to prove.
        """
        if not loops:
            return self._chosen(self._ranges(self._whole), {}, [])
        reasons = []
        updated = {write.memory for write in writes if not write.in_init}
        for write in reversed(writes):
            if write.in_init and write.memory in updated:
                continue
            reads = [a for a in self._accesses if a.buffer is write.buffer and not a.is_write]
            if reads and write.buffer is not None:
                try:
                    return self._following(write, reads, loops)
                except Refusal as reason:
                    reasons.append(reason)
        raise (
            reasons[0]
            if reasons
            else Refusal(f"block `{self._block.name_hint}` reads through a pointer", self._block)
        )

    def _following(
        self, write: Access, reads: Sequence[Access], loops: Mapping[Var, Range]
    ) -> Sweep:
        inner, guards, unknown = known_part(write)
        cell = cell_of(write) or ()
        tiled = [place for place, index in enumerate(cell) if index.variables.intersection(loops)]
        indices = [cell[place] for place in tiled]
        used = set[Var]().union(*(index.variables for index in indices))
        boxes = [limits_of(self._inside, read, len(cell)) for read in reads]
        highs = [union_of(self._inside, (box[place] for box in boxes))[1] for place in tiled]
        point = [self._at_last_update(high) for high in highs if high is not None]
        if used & unknown or len(point) < len(tiled) or cell_of(write) is None:
            raise Refusal(
                f"could not tell which cells {write.describe()} and {reads[0].describe()} share",
                self._block,
            )

        # Leaving out loops and guards only enlarges the tiles, which are checked to be apart.
        for var in reversed(inner):
            used.update(variables_in(inner[var]) if var in used else ())
        idle = {*inner} - used
        inner = {var: interval for var, interval in inner.items() if var in used}
        conditions = []
        for guard in guards:
            mentioned = set[Var]().union(*(part.variables for part in polynomials_in([guard])))
            if not mentioned & idle and mentioned & {*inner, *loops}:
                conditions.append(condition_expr(guard))
        outside = self._instances.analyzer
        self._require_partition(
            write, reads[0], Sweep(outside, indices, {**loops, **inner}, conditions), point
        )

        tile = Sweep(self._inside, indices, inner, conditions)
        if (values := self._solved(point, tile.indices)) is not None:
            others = {var: limits for var, limits in self._whole.items() if var not in values}
            return self._chosen({**tile.loops, **self._ranges(others)}, values, tile.conditions())
        located = tile.locate([expression_of(index) for index in point])
        if located is None:
            raise Refusal(f"the tile of {write.describe()} is not a box", self._block)
        pairs = zip(point, tile.limits(), strict=True)
        boxed = [
            ((at, at), (low, high))
            for at, (low, high) in pairs
            if low is not None and high is not None
        ]
        return self._chosen(self._ranges(self._touching(boxed, set())), {}, located[0])

    def _at_last_update(self, index: Polynomial) -> Polynomial:
        """Keep a window, as in `X[i * 2 + k]`, in one tile: that of its last cell."""
        if not index.variables.intersection(self._whole) - self._reduced:
            return index
        last = self._limit(index, self._reduced, 1)
        return index if last is None else last

    def _require_partition(
        self, write: Access, read: Access, cells: Sweep, point: Sequence[Polynomial]
    ) -> None:
        """Refuse unless every instance has its point in just one tile."""
        name, instances = self._block.name_hint, self._instances
        if cells.repeats:
            raise Refusal(
                f"{write.describe()} touches the same cells in several iterations, so "
                f"{read.describe()} would run more than once, on values that are not final\n"
                "Choose a loop outside those of the reduction.",
                self._block,
            )
        analyzer = instances.analyzer
        conditions = instances.conditions()
        with analyzer.scope():
            for var, interval in instances.loops.items():
                analyzer.bind(var, interval)
            for condition in conditions:
                analyzer.assume(condition)
            for var, value in zip(self._whole, instances.indices, strict=True):
                analyzer.bind(var, expression_of(value))
            located = cells.locate([expression_of(index) for index in point])
            if located is None or not all(map(analyzer.can_prove, located[0])):
                raise Refusal(
                    f"could not prove that {write.describe()} reaches every cell of "
                    f"{read.describe()}, so instances of block `{name}` could be dropped",
                    self._block,
                )

    def _solved(
        self, point: Sequence[Polynomial], indices: Sequence[Polynomial]
    ) -> dict[Var, Polynomial] | None:
        """Solve `point == indices`, if each side of the point is one iterator and a shift."""
        values: dict[Var, Polynomial] = {}
        for wanted, index in zip(point, indices, strict=True):
            own = list(wanted.variables.intersection(self._whole))
            if not own and self._inside.bounds(index - wanted) == (0, 0):
                continue  # Such as a dimension of size 1.
            if len(own) != 1 or own[0] in values:
                return None
            sign, rest = wanted.split(Variable.of(own[0]))
            if sign.constant not in (1, -1) or own[0] in rest.variables:
                return None
            values[own[0]] = (index - rest) * sign
        return values

    def _touching(
        self, dimensions: Iterable[tuple[Limits, _Interval]], kept_whole: set[Var]
    ) -> dict[Var, _Interval]:
        """Bound the iterators, given each dimension's own span and the box that it must meet."""
        best, width = dict(self._whole), self._width
        for (first, last), (low, high) in dimensions:
            if first is None or last is None or (last - first).variables.intersection(best):
                continue
            alone = len(first.variables.intersection(best)) == 1
            for var, interval in self._bounds(first, low - (last - first), high):
                narrower = width(interval) < width(best[var])
                tied = (
                    alone and best[var] is self._whole[var] and self._may_be_narrower(interval, var)
                )
                if var not in kept_whole and (narrower or tied):
                    best[var] = interval
        return best

    def _width(self, interval: _Interval) -> float:
        return self._inside.bounds(interval[1] - interval[0])[1]

    def _may_be_narrower(self, interval: _Interval, var: Var) -> bool:
        low, high = self._whole[var]
        return not self._inside.proves(interval[1] - interval[0] - (high - low) - 1)

    def _bounds(
        self, index: Polynomial, low: Polynomial, high: Polynomial
    ) -> Iterator[tuple[Var, _Interval]]:
        """Yield what `low <= index <= high` says of single iterators."""
        known = self._inside
        for atom in dict.fromkeys(index.atoms()):
            factor, rest = index.split(atom)
            if atom.variables.isdisjoint(self._whole) or not factor.constant:
                continue
            least, most = (self._limit(rest, self._whole, side) for side in (-1, 1))
            if least is None or most is None:
                continue
            first, last = low - most, high - least
            if factor.constant < 0:
                first, last, factor = -last, -first, -factor
            first = division.quotient(known, first + factor - 1, factor)
            last = division.quotient(known, last, factor)
            if isinstance(atom, Variable):
                yield atom.var, (first, last)
            elif isinstance(atom, Quotient) and (size := atom.right.constant or 0) > 0:
                yield from self._bounds(atom.left, first * size, last * size + size - 1)

    def _limit(self, index: Polynomial, iterators: Iterable[Var], side: int) -> Polynomial | None:
        relaxed = index.variables.intersection(iterators)
        with self._inside.scope():
            for var in relaxed:
                self._inside.confine(var, *self._whole[var])
            return self._inside.limit(index, relaxed, side)

    @staticmethod
    def _ranges(stretches: Mapping[Var, _Interval]) -> dict[Var, Range]:
        return {var: range_of(*interval) for var, interval in stretches.items()}

    def _chosen(
        self,
        loops: Mapping[Var, Range],
        values: Mapping[Var, Polynomial],
        conditions: Sequence[PrimExpr],
    ) -> Sweep:
        """Give the old instances among some points. An iterator is a loop, or has a value."""
        point = [expression_of(values.get(var, variable(var))) for var in self._whole]
        located = self._instances.locate(point)
        if located is None:
            raise Refusal(
                f"the instances of block `{self._block.name_hint}` do not form a box, so its "
                "loops cannot be generated anew\nMove it before splitting or fusing its loops.",
                self._block,
            )
        return Sweep(self._inside, point, loops, [*conditions, *located[0]])

"""The exact set of points that a loop nest visits, in its simplest form.

Splits and fusions are changes of variables. Undoing them, one at a time, turns

    (f // 4 * 8 + i, f % 4)  for f < 12, i < 8  where f // 4 * 8 + i < 20

into `(x, y) for x < 20, y < 4`. Variables of outer loops are constants here, so a tile keeps its
constant extents, and the bound of a partial tile stays a condition.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import permutations

from .. import tir
from ..error import ScheduleError
from ..tir import PrimExpr, Range, Var
from . import division
from .analyzer import Analyzer
from .conditions import conjuncts
from .polynomial import (
    ONE,
    ZERO,
    Atom,
    Choice,
    Compound,
    Greatest,
    Least,
    Opaque,
    Polynomial,
    Quotient,
    Remainder,
    Variable,
    variable,
)
from .rendering import expression_of

__all__ = ["Limits", "Sweep"]

Limits = tuple[Polynomial | None, Polynomial | None]
"""The least and the greatest value of an index, where they are known."""

_MOST_CHANGES = 200  # Each keeps the set as it is, so stopping early only leaves it less simple.


class Sweep:
    """The values of `indices` as each variable counts from 0 to its extent, where all is true.

    Nothing that it is given may read memory, except indices of which only `limits` are asked.
    """

    def __init__(
        self,
        analyzer: Analyzer,
        indices: Iterable[PrimExpr | Polynomial],
        loops: Mapping[Var, Range],
        conditions: Iterable[PrimExpr | Polynomial] = (),
        carried: Iterable[PrimExpr] = (),
        *,
        clamp: bool = False,
    ) -> None:
        """The analyzer knows the surroundings. Loops are given outermost first.

        As a condition, a polynomial says that it is not negative. With `clamp`, conditions become
        the loops' bounds wherever they can, even if that makes a constant extent a `min`.
        """
        self.analyzer = analyzer
        self.extents: dict[Var, Polynomial] = {}
        """Free of the sweep's own variables."""
        self.repeats = False
        """Several of the given iterations became one."""
        self._clamps = clamp
        self._facts: list[Polynomial] = []
        self._tests: list[PrimExpr] = []
        with analyzer.scope():
            for var, interval in loops.items():
                self._add_loop(var, interval)
            self.indices = [analyzer.polynomial(expression_of(index)) for index in indices]
            self.carried = [analyzer.polynomial(expr) for expr in carried]
            """Other functions of the loops, restated. Meaningless if the sweep repeats."""
            for condition in conditions:
                self._add_condition(condition)
        for _ in range(_MOST_CHANGES):
            if not (
                self._drop_unit_loops()
                or (self._clamp() if clamp else self._narrow())
                or self._merge(overlapping=False, forced=False)
                or self._unfuse()
                or self._reverse()
                or self._eliminate()
                or (not clamp and self._merge(overlapping=False, forced=True))
                or self._merge(overlapping=True, forced=False)
            ):
                break

    # What the sweep is.

    @property
    def loops(self) -> dict[Var, Range]:
        return {var: Range(expression_of(extent)) for var, extent in self.extents.items()}

    def conditions(self) -> list[PrimExpr]:
        """List the conditions that the loops and the surroundings do not already imply."""
        needed = []
        with self._inside():
            for fact in self._facts:
                if not self.analyzer.proves(fact):
                    needed.append(_comparison(fact))
                    self.analyzer.learn(fact)
            tests = (self.analyzer.simplify(test) for test in self._tests)
            return needed + [part for test in tests for part in conjuncts(test)]

    def limits(self) -> list[Limits]:
        """Give a bounding box of the points, whatever the conditions."""
        own = frozenset(self.extents)
        with self._inside():
            limit = self.analyzer.limit
            return [(limit(index, own, -1), limit(index, own, 1)) for index in self.indices]

    def box(self) -> list[tuple[Polynomial, Polynomial]] | None:
        """Give each index's start and extent, if the points are proven to fill exactly that box."""
        if self._facts or self._tests:
            return None
        box, unused = [], dict(self.extents)
        for index in self.indices:
            start, extent = index, ONE
            for var in self._own(index):
                if var not in unused or self._stride(index, var) != ONE:
                    return None
                start, extent = index - variable(var), unused.pop(var)
            if self._own(start):
                return None
            box.append((start, extent))
        return None if unused else box

    def locate(self, point: Sequence[PrimExpr]) -> tuple[list[PrimExpr], list[PrimExpr]] | None:
        """Give the conditions under which the sweep visits a point, and what it carries there.

        None means that the point could not be shown to fix every variable. The indices are already
        plain sums of strides, so this needs no search, unlike `inversion.Solver`.
        """
        analyzer = self.analyzer
        values: dict[Var, Polynomial] = {}
        equations = []
        pairs = zip(self.indices, map(analyzer.polynomial, point), strict=True)
        for index, target in sorted(pairs, key=lambda pair: len(self._own(pair[0]))):
            digits = self._digits(index, self._own(index) - values.keys())
            if digits is None:
                return None
            for var, stride in digits:
                index -= stride * variable(var)
            rest = target - self._substituted(index, values)
            for var, stride in digits:
                values[var] = division.quotient(analyzer, rest, stride)
                rest = division.remainder(analyzer, rest, stride)
            if rest:
                equations.append(_comparison(rest, equal=True))
        if values.keys() != self.extents.keys():
            return None
        facts = [
            fact for var, value in values.items() for fact in (value, self.extents[var] - value - 1)
        ]
        facts += [self._substituted(fact, values) for fact in self._facts]
        exprs = {var: expression_of(value) for var, value in values.items()}
        tests = [tir.substitute(test, exprs) for test in self._tests]
        carried = [expression_of(self._substituted(each, values)) for each in self.carried]
        return [*map(_comparison, facts), *equations, *tests], carried

    def _digits(
        self, index: Polynomial, unknown: frozenset[Var]
    ) -> list[tuple[Var, Polynomial]] | None:
        """Give each variable's stride, largest first, if each steps over all the smaller ones."""
        strides = [(var, self._stride(index, var)) for var in self.extents if var in unknown]
        digits = [(var, stride) for var, stride in strides if stride is not None]
        if len(digits) < len(unknown):
            return None
        if len(digits) == 1 and digits[0][1].constant:
            return digits
        with self._inside():
            digits.sort(key=lambda digit: self.analyzer.bounds(digit[1])[::-1])
            reach = ZERO
            for var, stride in digits:
                if not self.analyzer.proves(stride - reach - 1):
                    return None
                reach += stride * (self.extents[var] - 1)
        return digits[::-1]

    # Reading the nest.

    def _add_loop(self, var: Var, interval: Range) -> None:
        analyzer = self.analyzer
        start, extent = analyzer.polynomial(interval.min), analyzer.polynomial(interval.extent)
        counter = var.renamed(var.name)
        if self._own(extent):  # Triangular: make it a rectangle with a condition.
            self._facts.append(extent - 1 - variable(counter))
            widest = analyzer.limit(extent, frozenset(self.extents), 1)
            if widest is None:
                raise ScheduleError(f"could not bound the extent of loop `{var.name}`")
            extent = widest
        self.extents[counter] = extent
        analyzer.confine(counter, ZERO, extent - 1)
        analyzer.bind(var, expression_of(start + variable(counter)) if start else counter)

    def _add_condition(self, condition: PrimExpr | Polynomial) -> None:
        if isinstance(condition, Polynomial):
            self._facts.append(self.analyzer.polynomial(expression_of(condition)))
            return
        for part in conjuncts(condition):
            if (fact := self.analyzer.inequality(part)) is not None:
                self._facts.append(fact)
            else:
                used = [var for var in tir.variables_in(part) if var.dtype.is_integer]
                values = {var: expression_of(self.analyzer.polynomial(var)) for var in used}
                self._tests.append(tir.substitute(part, values))

    # Changes of variables. Each tells whether it applied.

    def _drop_unit_loops(self) -> bool:
        if units := {var: ZERO for var, extent in self.extents.items() if extent == ONE}:
            self._replace(units, {})
        return bool(units)

    def _narrow(self) -> bool:
        """Turn a condition on one variable into its range, keeping constant extents constant."""
        for fact, var, sign, room in self._bounds_on_one_variable():
            extent = self.extents[var]
            cut = extent - 1 - room if sign < 0 else -room
            # A constant extent can be unrolled or vectorized, so it stays, with its condition.
            if extent.constant is None and self.analyzer.proves(cut):
                self._facts.remove(fact)
            elif extent.constant is not None and (least := self.analyzer.bounds(cut)[0]) > 0:
                cut = Polynomial.of(min(int(least), extent.constant))
            else:
                continue
            if cut or extent.constant is None:
                self.extents[var] = extent - cut
                if sign > 0 and cut:
                    shifted = var.renamed(var.name)
                    self._replace({var: variable(shifted) + cut}, {shifted: extent - cut})
                return True
        return False

    def _clamp(self) -> bool:
        """Drop the conditions that the loops imply, and clamp a variable's range by another."""
        if not (count := len(self._facts)):
            return False
        with self._inside():
            self._facts = [self._coarsened(f) for f in self._facts if not self.analyzer.proves(f)]
        for fact, var, sign, room in self._bounds_on_one_variable():
            start, end = ZERO, self.extents[var]
            if sign < 0:
                end = division.extreme(self.analyzer, Least, room + 1, end)
            else:
                start = division.extreme(self.analyzer, Greatest, ZERO, -room)
            self._facts.remove(fact)
            shifted = var.renamed(var.name)
            extent = division.recombined(self.analyzer, end - start)
            self._replace({var: variable(shifted) + start}, {shifted: extent})
            return True
        return len(self._facts) < count

    def _coarsened(self, fact: Polynomial) -> Polynomial:
        """Use that `a * 4 + b < 24` is `a < 6` where `b` is below 4."""
        for unit in sorted({abs(value) for key, value in fact.terms.items() if key}, reverse=True):
            coarse = division.quotient(self.analyzer, fact, Polynomial.of(unit))
            if set(coarse.atoms()) <= set(fact.atoms()):
                return coarse
        return fact

    def _bounds_on_one_variable(self) -> Iterator[tuple[Polynomial, Var, int, Polynomial]]:
        """Yield each fact that amounts to `sign * var + room >= 0`, with those three."""
        for fact in self._facts:
            if len(own := self._own(fact)) == 1:
                (var,) = own
                if (stride := self._stride(fact, var)) and (scale := stride.constant):
                    rest = fact - stride * variable(var)
                    room = division.quotient(self.analyzer, rest, Polynomial.of(abs(scale)))
                    yield fact, var, 1 if scale > 0 else -1, room

    def _merge(self, *, overlapping: bool, forced: bool) -> bool:
        """Make one variable of `outer * step + inner`. `forced` lets conditions tell them apart."""
        for outer, inner, step in self._neighbors():
            count, width = self.extents[outer], self.extents[inner]
            if backward := self._clamps and self.analyzer.bounds(step)[1] <= 0:
                step = -step
            if overlapping:
                fits = self.analyzer.proves(step - 1) and self.analyzer.proves(width - step)
                fits = fits and not self.carried
            else:
                fits = step == width and any(map(self.analyzer.proves, (count, width)))
            if not fits:
                continue
            whole = inner.renamed(inner.name)
            steps = count - 1 - variable(outer) if backward else variable(outer)
            probe = {inner: variable(whole) - steps * step}
            watched = self.indices if forced else [*self.indices, *self._facts]
            if any(outer in self._substituted(each, probe).variables for each in watched):
                continue
            if not forced and any(tir.uses_any(test, {outer, inner}) for test in self._tests):
                continue
            self.indices = [self._substituted(index, probe) for index in self.indices]
            if not forced:
                self._facts = [self._substituted(fact, probe) for fact in self._facts]
            if overlapping:
                self._facts.append(count - 1)
                self.repeats = True
            steps = Quotient.of(variable(whole), step).polynomial
            parts = {
                outer: count - 1 - steps if backward else steps,
                inner: Remainder.of(variable(whole), step).polynomial,
            }
            self._replace(parts, {whole: (count - 1) * step + width})
            return True
        return False

    def _neighbors(self) -> Iterator[tuple[Var, Var, Polynomial]]:
        """Yield two variables of one sum, and how many times the first's stride is the second's."""
        for total in self._sums():
            if len(own := self._own(total)) < 2:
                continue
            strides = [(var, self._stride(total, var)) for var in self.extents if var in own]
            for (outer, long), (inner, short) in permutations(strides, 2):
                if long and short:
                    step, rest = long.divided(short)
                    if not rest:
                        yield outer, inner, step

    def _unfuse(self) -> bool:
        """Make two variables of one that appears as `fused // size` or `fused % size`."""
        for atom in (atom for total in self._sums() for atom in total.atoms()):
            if not isinstance(atom, Quotient | Remainder) or self._own(size := atom.right):
                continue
            for var in [var for var in self.extents if var in atom.left.variables]:
                is_alone = atom.left == variable(var)
                if not (is_alone or (self._clamps and self._stride(atom.left, var))):
                    continue
                extent = self.extents[var]
                count, rest = extent.divided(size)
                if (rest and not is_alone) or not self.analyzer.proves(size - (1 if rest else 0)):
                    continue
                if rest:
                    count = division.quotient(self.analyzer, extent + size - 1, size)
                    self._facts.append(extent - 1 - variable(var))
                outer, inner = var.renamed(var.name), var.renamed(var.name)
                values = {var: variable(outer) * size + variable(inner)}
                added = {outer: count, inner: size}
                if is_alone or self._removes_division(atom, values, added):
                    self._replace(values, added)
                    return True
        return False

    def _removes_division(
        self, atom: Compound, values: Mapping[Var, Polynomial], added: Mapping[Var, Polynomial]
    ) -> bool:
        """Tell whether a change of variables resolves a quotient or a remainder."""
        with self._inside(added):
            changed = self._substituted(atom.polynomial, values)
        return not any(
            isinstance(each, Compound) and each.right == atom.right
            for each in changed.atoms_using(added.keys())
        )

    def _reverse(self) -> bool:
        """Reverse a variable whose stride in its index is negative."""
        for var, extent in self.extents.items():
            index = next((index for index in self.indices if var in index.variables), ZERO)
            if (stride := self._stride(index, var)) and (stride.constant or 0) < 0:
                backward = var.renamed(var.name)
                self._replace({var: extent - 1 - variable(backward)}, {backward: extent})
                return True
        return False

    def _eliminate(self) -> bool:
        """Drop a variable that no index uses, if raising it from 0 satisfies no condition."""
        used = frozenset().union(*(index.variables for index in self.indices))
        for var, extent in self.extents.items():
            if var in used or any(tir.uses_any(test, {var}) for test in self._tests):
                continue
            strides = [self._stride(fact, var) for fact in self._facts if var in fact.variables]
            if all(stride is not None and self.analyzer.proves(-stride) for stride in strides):
                self._facts.append(extent - 1)
                self._replace({var: ZERO}, {})
                self.repeats = True
                return True
        return False

    # Helpers.

    def _own(self, value: Polynomial) -> frozenset[Var]:
        return value.variables.intersection(self.extents)

    def _stride(self, value: Polynomial, var: Var) -> Polynomial | None:
        """Give a variable's coefficient, if the value is linear in it."""
        stride, rest = value.split(Variable.of(var))
        return None if self._own(stride) or var in rest.variables else stride

    def _sums(self) -> Iterator[Polynomial]:
        """Yield the indices, the facts too when clamping, and the operands within them."""
        pending = [*self.indices, *(self._facts if self._clamps else ())][::-1]
        while pending:
            yield (total := pending.pop())
            pending += [atom.left for atom in total.atoms() if isinstance(atom, Compound)]

    @contextmanager
    def _inside(self, added: Mapping[Var, Polynomial] | None = None) -> Iterator[None]:
        with self.analyzer.scope():
            for var, extent in {**self.extents, **(added or {})}.items():
                self.analyzer.confine(var, ZERO, extent - 1)
            yield

    def _substituted(self, value: Polynomial, values: Mapping[Var, Polynomial]) -> Polynomial:
        """Put in values, none of which may use another's variable."""
        for var in [var for var in values if var in value.variables]:
            factor, rest = value.split(Variable.of(var))
            if var in factor.variables or var in rest.variables:
                value = division.replaced(self.analyzer, value, partial(self._atom, var, values))
            else:
                value = division.recombined(self.analyzer, rest + factor * values[var])
        return value

    def _atom(self, var: Var, values: Mapping[Var, Polynomial], atom: Atom) -> Polynomial | None:
        """Put one variable's value into an atom. None leaves that to the atom's operands."""
        if var not in atom.variables:
            return atom.polynomial
        if isinstance(atom, Choice | Opaque):
            value = {var: expression_of(values[var])}
            return self.analyzer.polynomial(tir.substitute(expression_of(atom.polynomial), value))
        return values[var] if isinstance(atom, Variable) else None

    def _replace(self, values: Mapping[Var, Polynomial], added: Mapping[Var, Polynomial]) -> None:
        """Give up some variables for others, which take the first one's place in the nest."""
        extents: dict[Var, Polynomial] = {}
        for var, extent in self.extents.items():
            extents.update(added if var in values else {var: extent})
        self.extents = extents
        groups = self.indices, self._facts, self.carried
        sums = [*values.values(), *(total for group in groups for total in group)]
        # Entering the loops is costly, and their ranges can simplify only compound atoms.
        is_plain = not any([atom.nesting for total in sums for atom in total.atoms()])
        with nullcontext() if is_plain else self._inside():
            for group in groups:
                group[:] = [self._substituted(each, values) for each in group]
        if self._tests:
            exprs = {var: expression_of(value) for var, value in values.items()}
            self._tests = [tir.substitute(test, exprs) for test in self._tests]


def _comparison(fact: Polynomial, *, equal: bool = False) -> PrimExpr:
    """Render `fact >= 0`, or `fact == 0`, without negative terms."""
    falling = Polynomial({key: -value for key, value in fact.terms.items() if key and value < 0})
    rising = fact + falling
    if not falling:
        falling, rising = Polynomial.of(-fact.offset), fact - fact.offset
    elif not equal and (rising.offset or not rising):
        return expression_of(falling) < expression_of(rising + 1)
    left, right = expression_of(falling), expression_of(rising)
    return right.equal(left) if equal else left <= right

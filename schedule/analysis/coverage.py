"""Whether every cell that an access may touch is sure to be written.

The quick way is to solve a write's indices for its loops, and then check that this instance
exists. isl takes the rest, such as a cell that one of several writes covers.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from ...ir.arith import division
from ...ir.arith.polynomial import (
    ZERO,
    Atom,
    Choice,
    Opaque,
    Polynomial,
    Quotient,
    Remainder,
    Variable,
)
from ...ir.tir import Var
from .accesses import Access, paired_indices
from .conflicts import earlier, holds_throughout
from .domains import AnyOf, Condition, Domain, Role, mapped, other_half, polynomials_in
from .integer_sets import Instance, Space, any_of, is_subset

__all__ = ["first_uncovered_read", "is_covered", "sizes_needed_by"]

_Pairs = Sequence[tuple[Polynomial, Polynomial]]


def is_covered(
    read: Access,
    writes: Iterable[Access],
    same: Iterable[Var],
    *,
    ordered: bool = False,
    nonempty: bool = False,
) -> bool:
    """Try to prove that, in each iteration of `same`, the writes touch all that `read` may.

    With `ordered` they must do so earlier, and all must have been collected together. With
    `nonempty`, sizes at which none of the writes happens at all are left out of account.
    """
    writers = [write for write in writes if write.memory is read.memory]
    loops = frozenset(same) | read.allocated_in
    reader = read.domain.with_facts(sizes_needed_by(writers)) if nonempty else read.domain
    paired = [(write, paired_indices(write, read)) for write in writers]
    candidates = [(write, pairs) for write, pairs in paired if pairs is not None]
    for write, pairs in candidates:
        for kept, starts in _attempts(write, read, loops, pairs, ordered):
            if _has_witness(write.domain, reader, kept, starts, tuple(pairs)):
                return True
    return bool(candidates) and _isl_covers(read, reader, candidates, loops, ordered)


def first_uncovered_read(accesses: Sequence[Access], same: Sequence[Var]) -> Access | None:
    """Find a read whose cells are not proven to be written earlier in its iteration of `same`."""
    writes = [access for access in accesses if access.is_write]
    reads = (access for access in accesses if not access.is_write)
    return next((read for read in reads if not is_covered(read, writes, same, ordered=True)), None)


def sizes_needed_by(writes: Sequence[Access]) -> list[Polynomial]:
    """List conditions on the sizes, such as `n > 0`, without which none of these happens."""
    wanted: dict[Polynomial, None] = {}
    for write in writes:
        domain = write.domain
        spans = [a.high - a.low for a in domain.axes if a.low is not None and a.high is not None]
        for guard in domain.guards:
            if isinstance(guard, Polynomial):
                spans.append(guard)
                # A partial tile's guard, `i * 4 + j < n`, needs `n > 0`.
                terms = guard.terms.items()
                fixed = (t for t in terms if all(_is_size(a, domain) for a in t[0]))
                spans.append(Polynomial.total(fixed))
        for span in spans:
            if span.constant is None and all(_is_size(atom, domain) for atom in span.atoms()):
                wanted[span] = None
    return [fact for fact in wanted if all(holds_throughout(w.domain, fact) for w in writes)]


def _is_size(atom: Atom, domain: Domain) -> bool:
    return domain.variables.isdisjoint(atom.variables)


def _attempts(
    write: Access, read: Access, loops: frozenset[Var], pairs: _Pairs, ordered: bool
) -> Iterator[tuple[frozenset[Var], frozenset[Var]]]:
    """Yield the axes on which a write could agree with the read, and those to put at the start."""
    common = frozenset(axis.var for axis in write.domain.common_axes(read.domain))
    if not ordered:
        yield write.domain.fixed_by(loops), frozenset()
    if ordered and write.position >= read.position:
        return
    # The write is in the same iteration or, as an init is, in the first one of a reduction.
    indexing = frozenset().union(*(index.variables for index, _ in pairs))
    unused = common - indexing - write.domain.fixed_by(loops)
    if unused and write.domain.guards:
        yield write.domain.fixed_by(loops | common - unused) - unused, unused
    if ordered or not common <= loops:
        yield write.domain.fixed_by(loops | common), frozenset()


@lru_cache(maxsize=256)
def _has_witness(
    writer: Domain, reader: Domain, kept: frozenset[Var], starts: frozenset[Var], pairs: _Pairs
) -> bool:
    """Memoized, since later steps ask again whether a parallel loop's buffers are private."""
    return _Witness(writer, reader, kept, starts).covers(pairs)


class _Unsolved(Exception):
    pass


class _Witness:
    """Guesses the instance of a write that touches the cell read. Only `covers` need be sound.

    Unlike `arith.inversion`, it may pick any of several solutions, since it checks its guess.
    """

    def __init__(
        self, writer: Domain, reader: Domain, kept: frozenset[Var], starts: frozenset[Var]
    ) -> None:
        self._writer, self._reader, self._starts = writer, reader, starts
        self._own = writer.variables - kept
        self._values: dict[Atom, Polynomial] = {}

    def covers(self, pairs: _Pairs) -> bool:
        try:
            self._guess(pairs)
            # The guesses at divisions must not leak into the proof.
            self._values = {
                Variable.of(axis.var): self._values[Variable.of(axis.var)]
                for axis in self._writer.axes
                if axis.low is not None and axis.var in self._own
            }
            known = self._reader.known
            return all(
                known.proves_zero(self._in_reader(index) - wanted) for index, wanted in pairs
            ) and all(
                condition in self._reader.conditions
                and self._is_shared([condition])
                or self._reader.implies(self._restated(condition))
                for condition in self._writer.conditions
            )
        except _Unsolved:
            return False

    def _is_shared(self, conditions: Iterable[Condition]) -> bool:
        return all(self._own.isdisjoint(each.variables) for each in polynomials_in(conditions))

    def _restated(self, condition: Condition) -> Condition:
        if isinstance(condition, Polynomial):
            return self._in_reader(condition)
        return AnyOf(tuple(tuple(map(self._restated, option)) for option in condition.options))

    def _in_reader(self, polynomial: Polynomial) -> Polynomial:
        def value(atom: Atom) -> Polynomial | None:
            if self._own.isdisjoint(atom.variables):
                return atom.polynomial
            if atom not in self._values and isinstance(atom, Variable | Opaque | Choice):
                raise _Unsolved
            return self._values.get(atom)

        return mapped(self._reader.known, polynomial, value)

    def _guess(self, pairs: _Pairs) -> None:
        axes = [axis for axis in self._writer.axes if axis.var in self._own]
        for axis in axes:
            if axis.low is not None and (axis.var in self._starts or axis.low == axis.high):
                if self._is_solved(axis.low):
                    self._values[Variable.of(axis.var)] = self._in_reader(axis.low)
        for index, wanted in pairs:
            self._solve(index, wanted)
        undone: set[Atom] = set()
        while divisions := [
            atom
            for atom in self._values
            if isinstance(atom, Quotient | Remainder) and atom not in undone
        ]:
            atom = max(divisions, key=self._readiness)
            undone.add(atom)
            self._undo(atom)
        for axis in axes:
            if axis.low is not None:
                if axis.var in self._starts or Variable.of(axis.var) not in self._values:
                    self._values[Variable.of(axis.var)] = self._in_reader(axis.low)

    def _is_solved(self, polynomial: Polynomial) -> bool:
        try:
            self._in_reader(polynomial)
        except _Unsolved:
            return False
        return True

    def _readiness(self, atom: Quotient | Remainder) -> tuple[bool, int]:
        return self._is_solved(other_half(self._writer, atom)), atom.nesting

    def _undo(self, atom: Quotient | Remainder) -> None:
        half = other_half(self._writer, atom)
        other = self._in_reader(half) if self._is_solved(half) else ZERO
        parts = self._values[atom], other
        whole, rest = parts if isinstance(atom, Quotient) else parts[::-1]
        dividend = whole * self._in_reader(atom.right) + rest
        self._solve(atom.left, division.recombined(self._reader.known, dividend))

    def _solve(self, index: Polynomial, wanted: Polynomial) -> None:
        """Give values to the atoms of an index, from its largest step down."""
        known = self._reader.known
        open_atoms = [atom for atom in index.atoms() if not self._is_solved(atom.polynomial)]
        steps: dict[Atom, Polynomial] = {}
        for atom in dict.fromkeys(open_atoms):
            steps[atom], index = index.split(atom)
        wanted -= self._in_reader(index)
        while steps:
            atom = max(steps, key=lambda each: _magnitude(steps[each]))
            step = self._in_reader(steps.pop(atom))
            sign = 1 if known.bounds(step)[1] > 0 else -1
            rest = sum((each.polynomial * by for each, by in steps.items()), ZERO)
            low = self._writer.known.bounds(rest)[0]
            start = 0 if math.isinf(low) else int(low)
            step, wanted = step * sign, wanted - start
            self._values[atom] = division.quotient(known, wanted, step) * sign
            wanted = division.remainder(known, wanted, step) + start


def _magnitude(step: Polynomial) -> tuple[int, int]:
    return max(((len(key), abs(value)) for key, value in step.terms.items()), default=(0, 0))


def _isl_covers(
    read: Access,
    reader: Domain,
    candidates: Sequence[tuple[Access, _Pairs]],
    loops: frozenset[Var],
    ordered: bool,
) -> bool:
    # All of the reader's axes are shared names, which a write uses for those that it agrees on.
    space = Space(reader.variables)
    instance = Instance(space, reader)
    exists = instance.exists()
    writers, options = [], []
    for write, pairs in candidates:
        kept = write.domain.fixed_by(loops | _loops_to_keep(write, read, pairs))
        axioms = len(space.axioms)
        writers.append(writer := Instance(space, write.domain, kept))
        parts = [writer.all_of(write.domain.conditions)]
        parts += [f"{writer.value(index)} = {instance.value(cell)}" for index, cell in pairs]
        if ordered:
            parts.append(_precedes(write, read, kept, writer, instance))
        if writer.is_certain:
            own, text = ", ".join(writer.own_names()), " and ".join(parts)
            options.append(f"exists ({own} : {text})" if own else text)
        else:
            del space.axioms[axioms:]
    return is_subset(space.dimensions(writers), " and ".join([exists, *space.axioms]), options)


def _loops_to_keep(write: Access, read: Access, pairs: _Pairs) -> frozenset[Var]:
    """Give the common loops that a write must stay in, for its unknowns to be those of the read."""
    parts = [*polynomials_in(write.domain.conditions), *(index for index, _ in pairs)]
    used = frozenset().union(*(part.variables for part in parts))
    kept: frozenset[Var] = frozenset()
    passed: list[Var] = []
    for axis in write.domain.axes:
        if axis.role is Role.VALUE and axis.var in used:
            kept = frozenset(passed)
        elif axis.role is not Role.VALUE and axis.var in read.loops:
            passed.append(axis.var)
    return kept


def _precedes(
    write: Access, read: Access, kept: frozenset[Var], writer: Instance, reader: Instance
) -> str:
    nest = [axis.var for axis in write.domain.common_axes(read.domain) if axis.var not in kept]
    orders: list[Mapping[Var, str]] = earlier(nest)
    if write.position < read.position:
        orders.append(dict.fromkeys(nest, "="))
    return any_of(writer.compared(reader, order) for order in orders)

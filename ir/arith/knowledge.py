"""What is known of polynomials at one place in a program, and what follows from it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias, TypeVar

from ..dtype import DataType
from ..tir import Cast, SizeVar, Var
from .polynomial import (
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
)

__all__ = [
    "HUGE",
    "Bounds",
    "Knowledge",
    "VarLimits",
    "compound_bounds",
    "polynomial_bounds",
    "sharing_results",
]

Result = TypeVar("Result")

Bounds: TypeAlias = tuple[float, float]
"""Inclusive limits. They are whole numbers, or else infinite."""

_UNBOUNDED: Bounds = (-math.inf, math.inf)
_PROOF_STEPS = 120
_PRODUCTS_PER_STEP = 32
"""A large claim costs more steps, since each fact that is not linear multiplies its size."""
_LAST_TRIES = 8
"""The facts that each open step of a proof still tries once the steps are used up."""
_MOST_CONSEQUENCES = 64
_MISSING = object()
HUGE = 1 << 128
"""Coefficients and limits are kept near this, so that they can meet an infinity as floats."""


class VarLimits(NamedTuple):
    """The inclusive limits of a variable, and how deep it is bound."""

    low: Polynomial | None
    high: Polynomial | None
    depth: int


def _times(left: Bounds, right: Bounds) -> Bounds:
    if left[0] >= 0 and right[0] >= 0:
        return _saturated(left[0] * right[0], left[1] and right[1] and left[1] * right[1])
    products = [a * b if a and b else 0 for a in left for b in right]
    return _saturated(min(products), max(products))


def _saturated(low: float, high: float) -> Bounds:
    """Widen limits that are far beyond any dtype. Repeated squaring would fill memory with them."""
    least = -math.inf if low < -HUGE else min(low, HUGE)
    return least, math.inf if high > HUGE else max(high, -HUGE)


def _floor(value: float, divisor: float) -> float:
    if math.isinf(value):
        return value
    return (0 if value >= 0 else -1) if math.isinf(divisor) else value // divisor


def polynomial_bounds(polynomial: Polynomial, atom_bounds: Callable[[Atom], Bounds]) -> Bounds:
    low: float = 0
    high: float = 0
    for monomial, coefficient in polynomial.terms.items():
        least, most = atom_bounds(monomial[0]) if monomial else (1, 1)
        if len(monomial) > 1:
            for atom in monomial[1:]:
                least, most = _times((least, most), atom_bounds(atom))
        if coefficient < 0:
            least, most = most, least
        low += least * coefficient
        high += most * coefficient
    return (low, high) if low > -HUGE and high < HUGE else _saturated(low, high)


def compound_bounds(atom: Compound, left: Bounds, right: Bounds) -> Bounds:
    """Give an operation's limits from those of its operands."""
    match atom:
        case Least():
            return min(left[0], right[0]), min(left[1], right[1])
        case Greatest():
            return max(left[0], right[0]), max(left[1], right[1])
        case Remainder():
            high = max(right[1] - 1, 0)
            return min(right[0] + 1, 0), min(high, left[1]) if min(left[0], right[0]) >= 0 else high
        case Quotient() if right[0] < 0:
            magnitude = max(-left[0], left[1])
            return -magnitude, magnitude
        case Quotient():
            corners = [_floor(value, max(divisor, 1)) for value in left for divisor in right]
            corners += [0] if right[0] == 0 else []
            return min(corners), max(corners)
    return min(left[0], right[0]), max(left[1], right[1])


def _type_bounds(dtype: DataType) -> Bounds:
    return dtype.limits if dtype.is_integer or dtype.is_bool else _UNBOUNDED


class _Change(NamedTuple):
    table: str
    key: Any
    value: Any
    depth: float
    """That of the innermost variable that it tells of."""
    after: _Memo


class _Memo:
    """The results that have been worked out in one state of knowledge.

    The states form a tree, in which each edge is one change. An analyzer that makes the same
    changes as an earlier one, as the next pass does in the same loops, finds its results.
    """

    __slots__ = ("bounds", "earlier", "eliminators", "following", "lessons", "readings", "verdicts")

    def __init__(self) -> None:
        self.bounds: dict[Atom, Bounds] = {}
        self.verdicts: dict[Polynomial, bool] = {}
        self.earlier: Any = None
        """Earlier verdicts that may be reused: a variable that they lacked, they, and so on."""
        self.eliminators: dict[tuple[Atom, int], list[tuple[Polynomial, ...]]] = {}
        self.readings: dict[Any, Any] = {}
        self.following: dict[Hashable, _Change] = {}
        self.lessons: dict[Hashable, tuple[list[_Change], object]] = {}
        """For something to learn: the changes that it makes, and its nodes."""


_shared_root: ContextVar[_Memo | None] = ContextVar("shared_root", default=None)


@contextmanager
def sharing_results() -> Iterator[None]:
    """Let the analyzers that are made in this block use each other's results."""
    token = _shared_root.set(_Memo())
    try:
        yield
    finally:
        _shared_root.reset(token)


def _in_order(value: Any) -> Hashable:
    """Give a key that tells equal polynomials apart if they would be rendered differently."""
    if isinstance(value, Polynomial):
        return value.ordered
    return tuple(map(_in_order, value)) if isinstance(value, tuple) else value


class _Scope(NamedTuple):
    """A class, since scopes are opened too often for the cost of a generator."""

    known: Knowledge
    mark: int

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        self.known._go_back(self.mark)


class Knowledge:
    """Ranges of variables, and facts of the form `polynomial >= 0`, kept in nested scopes."""

    def __init__(self) -> None:
        self.var_limits: dict[Var, VarLimits] = {}
        self._limits: dict[Atom, Bounds] = {}
        self._facts: dict[Atom, tuple[Polynomial, ...]] = {}
        self._changes: list[_Change] = []
        self._old_values: list[Any] = []
        self._memo = self._root = _shared_root.get() or _Memo()
        self._steps = 0

    def scope(self) -> AbstractContextManager[None]:
        """Forget, at exit, whatever is learnt inside."""
        return _Scope(self, len(self._changes))

    def _make(self, changes: Iterable[_Change]) -> None:
        for change in changes:
            name, key, value, _, self._memo = change
            table = getattr(self, name)
            self._changes.append(change)
            self._old_values.append(table.get(key, _MISSING))
            table[key] = value

    def _go_back(self, mark: int) -> None:
        changes = self._changes
        while len(changes) > mark:
            change, old = changes.pop(), self._old_values.pop()
            if old is _MISSING:
                del getattr(self, change.table)[change.key]
            else:
                getattr(self, change.table)[change.key] = old
        self._memo = changes[-1].after if changes else self._root

    def _set(
        self, name: str, key: Any, value: Any, *, is_fact: bool = True, only_for: Var | None = None
    ) -> None:
        """Change a table until the scope ends.

        The change helps no proof unless it `is_fact`, or none without the variable `only_for`.
        """
        before = self._memo
        if (change := before.following.get(edge := (name, key, _in_order(value)))) is None:
            memo = _Memo()
            if not is_fact:
                memo.bounds = before.bounds.copy()
            if only_for is not None or not is_fact:
                memo.earlier = only_for, before.verdicts, before.earlier
            depth = self._depth_of_change(name, key, value) if is_fact else math.inf
            change = before.following[edge] = _Change(name, key, value, depth, memo)
        self._make((change,))

    def _depth_of_change(self, name: str, key: Any, value: Any) -> int:
        if isinstance(value, VarLimits):
            return value.depth
        if name == "_facts" and value:
            return self._depth(value[-1].variables)
        return self._depth(key.variables if isinstance(key, Atom) else (key,))

    def _depth(self, variables: Iterable[Var]) -> int:
        """Tell how deep the innermost of some variables is bound."""
        deepest = -1
        for var in variables:
            if (limits := self.var_limits.get(var)) is not None and limits.depth > deepest:
                deepest = limits.depth
        return deepest

    def hoisted(self, work: Callable[..., Result], left: Polynomial, right: Polynomial) -> Result:
        """Give `work(self, left, right)`, by what was known before the loops that neither uses.

        Every access in a nest divides the same fused index, and would try the same proofs again.
        """
        if self._steps:  # Within a proof, the result depends on what is left of its budget.
            return work(self, left, right)
        depth, changes = self._depth(left.variables | right.variables), self._changes
        mark = len(changes)
        while mark and changes[mark - 1].depth > depth:
            mark -= 1
        readings = (changes[mark - 1].after if mark else self._root).readings
        if (key := (work, left.ordered, right.ordered)) not in readings:
            inner = changes[mark:]
            self._go_back(mark)
            try:
                readings[key] = work(self, left, right)
            finally:
                self._make(inner)
        found: Result = readings[key]
        return found

    def _learn_once(self, key: Hashable, learn: Callable[..., None], *nodes: Any) -> None:
        """Call `learn(*nodes)`, or repeat the changes that it made from this state before."""
        lessons = self._memo.lessons
        if (lesson := lessons.get(key)) is None:
            mark = len(self._changes)
            learn(*nodes)
            lessons[key] = self._changes[mark:], nodes
        else:
            self._make(lesson[0])

    def confine(self, var: Var, low: Polynomial | None, high: Polynomial | None) -> None:
        """Learn that a variable lies between two limits, and so that they are in order."""
        atom = Variable.of(var)
        least, low = (-math.inf, None) if low is None else self._lasting_limit(var, low, 0)
        most, high = (math.inf, None) if high is None else self._lasting_limit(var, high, 1)
        if var in self.var_limits:
            self._set("_facts", atom, ())
        own = None if atom in self._facts else var
        self._set("var_limits", var, VarLimits(low, high, len(self._changes)), only_for=own)
        self._set("_limits", atom, (least, max(least, most)), only_for=own)
        if low is not None and high is not None and None in (low.constant, high.constant):
            self.learn(high - low)

    def _lasting_limit(
        self, var: Var, limit: Polynomial, side: int
    ) -> tuple[float, Polynomial | None]:
        """Give a variable's constant limit on one side, and the limit that is safe to keep."""
        if (constant := limit.constant) is not None:
            return constant, limit
        end = self.bounds(limit)[side]
        # Memory may change while the variable lives, so only the constant limit lasts.
        if limit.volatile or var in limit.variables:
            return end, None if math.isinf(end) else Polynomial.of(int(end))
        return end, limit

    def learn(self, fact: Polynomial) -> None:
        """Learn that `fact >= 0`, and the nearest of its consequences."""
        pending = [fact]
        for _ in range(_MOST_CONSEQUENCES):
            if not pending:
                break
            pending += reversed(self._learn(pending.pop()))

    def _learn(self, fact: Polynomial) -> list[Polynomial]:
        """Record one fact, and list what follows about its parts."""
        following: list[Polynomial] = []
        if fact.constant is not None or fact.volatile or self.bounds(fact)[0] >= 0:
            return following
        fact = _tightened(fact)
        terms = [(monomial, value) for monomial, value in fact.terms.items() if monomial]
        monomial, sign = terms[0]
        if len(terms) == 1 == len(monomial):
            limit = -fact.offset * sign
            self._narrow(monomial[0], (limit, math.inf) if sign > 0 else (-math.inf, limit))
        elif fact.offset < 0:
            # A positive product, such as the extent of a fused loop, has no factor that is zero.
            for atom in monomial:
                if all(atom in each for each, _ in terms) and self.atom_bounds(atom)[0] >= 0:
                    following += (atom.polynomial - 1, fact.split(atom)[0] - 1)
                    break
        for atom in dict.fromkeys(fact.atoms()):
            self._set("_facts", atom, (*self._facts.get(atom, ()), fact))
            if isinstance(atom, Quotient | Least | Greatest):
                following += _inside(fact, atom)
        return following

    def _narrow(self, atom: Atom, limits: Bounds) -> None:
        old = self.atom_bounds(atom)
        low, high = max(old[0], limits[0]), min(old[1], limits[1])
        if low <= high:
            self._set("_limits", atom, (low, high))

    def has_facts_about(self, polynomial: Polynomial) -> bool:
        """Tell whether a proof could show more than the polynomial's `bounds` do."""
        return bool(self._facts) or not all(
            isinstance(atom, Variable) for atom in polynomial.atoms()
        )

    def bounds(self, polynomial: Polynomial) -> Bounds:
        """Give constant limits, by interval arithmetic alone."""
        return polynomial_bounds(polynomial, self.atom_bounds)

    def atom_bounds(self, atom: Atom) -> Bounds:
        if (known := self._memo.bounds.get(atom)) is None:
            known = self._limits.get(atom)
            if known is None or not isinstance(atom, Variable):
                low, high = self._own_bounds(atom)
                if known is not None and max(low, known[0]) <= min(high, known[1]):
                    low, high = max(low, known[0]), min(high, known[1])
                known = low, high
            self._memo.bounds[atom] = known
        return known

    def _own_bounds(self, atom: Atom) -> Bounds:
        match atom:
            case Compound():
                return compound_bounds(atom, self.bounds(atom.left), self.bounds(atom.right))
            case Variable(var=SizeVar()):
                return 0, math.inf
            case Variable(var=var):
                # A size or a loop variable may outgrow a declared int32.
                return _UNBOUNDED if var.dtype in ("int32", "int64") else _type_bounds(var.dtype)
            case Opaque(expr=Cast(dtype=dtype, value=value)):
                low, high = _type_bounds(value.dtype)
                least, most = dtype.limits
                return (low, high) if least <= low and high <= most else (least, most)
            case Opaque():
                return self.opaque_bounds(atom)
        raise AssertionError(atom)

    def opaque_bounds(self, atom: Opaque) -> Bounds:
        """Give the limits of what the normal form cannot see into."""
        return _UNBOUNDED

    def opaque_facts(self, atom: Opaque) -> list[Polynomial]:
        return []

    def proves_both_ways(self, atom: Choice, factor: Polynomial, rest: Polynomial) -> bool:
        return all(self._search(factor * side + rest, ()) for side in (atom.left, atom.right))

    def proves(self, claim: Polynomial) -> bool:
        """Try to prove that `claim >= 0`. False means unknown."""
        low, high = self.bounds(claim)
        if low >= 0 or high < 0:
            return low >= 0
        if self._memo.verdicts.get(claim):
            return True
        # Most proofs fail, and would fail again inside each loop that they have nothing to do with.
        oldest, earlier = self._memo.verdicts, self._memo.earlier
        while earlier is not None and earlier[0] not in claim.variables:
            _, oldest, earlier = earlier
        if oldest.get(claim) is False:
            return False
        # A proof within a proof shares its budget, which never falls below 1.
        if is_outermost := not self._steps:
            self._steps = _PROOF_STEPS
        try:
            verdict = self._search(claim, ())
            if verdict or is_outermost or self._steps > 1:
                (self._memo.verdicts if verdict else oldest)[claim] = verdict
            return verdict
        finally:
            if is_outermost:
                self._steps = 0

    def _search(self, claim: Polynomial, used: tuple[Polynomial, ...]) -> bool:
        """Eliminate the innermost atom by a fact that bounds it, as Fourier and Motzkin do."""
        low, high = self.bounds(claim)
        if low >= 0 or high < 0 or self._steps <= 1:
            return low >= 0
        products = sum(map(len, claim.terms)) - len(claim.terms) + (() in claim.terms)
        self._steps = max(self._steps - 1 - products // _PRODUCTS_PER_STEP, 1)
        atom = max(claim.atoms(), key=self.rank)
        factor, rest = claim.split(atom)
        # A product such as `m * n` cancels as a whole, whatever the signs of its factors.
        for fact in self._facts.get(atom, ()) if factor.constant is None else ():
            is_alike = fact not in used and fact.split(atom)[0] == factor
            if is_alike and self._search(claim - fact, (*used, fact)):
                return True
        if atom in factor.atoms() or not (sign := self._sign(factor)):
            return False
        if isinstance(atom, Choice):
            return self.proves_both_ways(atom, factor, rest)
        if isinstance(atom, Least if sign > 0 else Greatest):
            sides = (atom.left, atom.right)
            if all(self._search(factor * side + rest, used) for side in sides):
                return True
        for tries, (fact, scale, others) in enumerate(self._eliminators(atom, sign)):
            if self._steps <= 1 and tries >= _LAST_TRIES:
                break
            if fact not in used:
                # The claim is a whole number, so `scale` times it need only exceed `-scale`.
                weaker = (rest + 1) * scale - 1 + others * factor
                if self._search(_tightened(weaker), (*used, fact)):
                    return True
        return False

    def _eliminators(self, atom: Atom, sign: int) -> list[tuple[Polynomial, ...]]:
        """List each fact `sign * (scale * atom - others) >= 0` whose scale is positive."""
        if (found := self._memo.eliminators.get((atom, sign))) is None:
            found = []
            for fact in self._facts_about(atom):
                scale, others = fact.split(atom)
                if self.bounds(scale := scale * sign)[0] >= 1:
                    found.append((fact, scale, others * -sign))
            if self._steps > 1:  # Otherwise a fact may be missing for want of a proof.
                self._memo.eliminators[atom, sign] = found
        return found

    def _sign(self, factor: Polynomial) -> int:
        low, high = self.bounds(factor)
        if low >= 0 or high <= 0:
            return 1 if low >= 0 else -1
        return 1 if self.proves(factor) else -1 if self.proves(-factor) else 0

    def rank(self, atom: Atom) -> tuple[int, int, str]:
        """Order atoms so that each comes after whatever its limits depend on."""
        return self._depth(atom.variables), atom.nesting, atom.label

    def _counts_above(self, atom: Quotient) -> Iterator[Polynomial]:
        """Yield `count` where the dividend is below `count * divisor`, as in a fused loop."""
        if atom.left.constant is None:
            for fact in self._facts_about(max(atom.left.atoms(), key=self.rank)):
                count, rest = (atom.left + fact + 1).divided(atom.right)
                if not rest:
                    yield count

    def _facts_about(self, atom: Atom) -> Iterator[Polynomial]:
        yield from reversed(self._facts.get(atom, ()))
        itself = atom.polynomial
        low, high = self.atom_bounds(atom)
        match atom:
            case Variable(var=var) if var in self.var_limits:
                start, end, _ = self.var_limits[var]
                if start is not None and start.constant is None:
                    yield itself - start
                if end is not None and end.constant is None:
                    yield end - itself
            case Quotient(left=dividend, right=divisor) if self.proves(divisor - 1):
                if divisor.constant is None:
                    yield from (count - 1 - itself for count in self._counts_above(atom))
                yield dividend - itself * divisor
                yield itself * divisor + divisor - 1 - dividend
            case Remainder(left=dividend, right=divisor) if self.proves(divisor - 1):
                if divisor.constant is None:
                    yield divisor - 1 - itself
                    yield itself
                exact = dividend - Quotient.of(dividend, divisor).polynomial * divisor
                limits = [itself - int(low)] if low >= 0 else []
                yield from limits + ([] if math.isinf(high) else [-itself + int(high)])
                yield from (exact - itself, itself - exact)
                return
            case Least() | Greatest():
                # The simpler side goes first: a search along the other could use up the budget.
                for side in sorted((atom.left, atom.right), key=lambda each: each.size):
                    yield side - itself if isinstance(atom, Least) else itself - side
            case Opaque():
                yield from self.opaque_facts(atom)
        if not math.isinf(low):
            yield itself - int(low)
        if not math.isinf(high):
            yield -itself + int(high)


def _inside(fact: Polynomial, atom: Compound) -> list[Polynomial]:
    """Restate a fact about an operation as facts about its operands."""
    factor, rest = fact.split(atom)
    sign, divisor = factor.constant, atom.right.constant
    if isinstance(atom, Quotient) and sign and divisor and divisor > 0:
        dividend = atom.left if sign > 0 else atom.left - (divisor - 1)
        return [dividend * sign + rest * divisor]
    if sign and isinstance(atom, Least if sign > 0 else Greatest):
        return [atom.left * sign + rest, atom.right * sign + rest]
    if sign and isinstance(atom, Least | Greatest):
        # One side is enough, as in `max(n, 0) >= 1`. If it cannot be the one, it is the other.
        sides = [each * sign + rest for each in (atom.left, atom.right)]
        possible = [each for each in sides if (each.constant or 0) >= 0]
        return possible if len(possible) == 1 else []
    return []


def _tightened(claim: Polynomial) -> Polynomial:
    """Give the equivalent of `claim >= 0` with the smallest coefficients."""
    content = claim.content()
    if content < 2:
        return claim
    terms = ((monomial, value // content) for monomial, value in claim.terms.items())
    return Polynomial({monomial: value for monomial, value in terms if value})

"""Arithmetic on sizes that keeps them plain, by assuming the usual case and noting that it did."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from .. import tir
from ..arith import Analyzer, negated
from ..base import structural_equal
from ..dtype import INT64
from ..error import InvalidValueError
from ..operators.shapes import broadcast_shape, shown
from ..tir import PrimExpr, op
from ..tir.intrinsics import any_of
from .limits import value_of
from .needs import NeedsShapes, Undecided

__all__ = ["Size", "Sizes", "is_number", "plain_size", "spelt"]

Size: TypeAlias = Any
"""An int, or an int64 expression if it is symbolic."""

_SYMBOLS: dict[type, str] = {
    **{tir.Add: "+", tir.Sub: "-", tir.Mul: "*", tir.FloorDiv: "//", tir.FloorMod: "%"},
    **{tir.LT: "<", tir.LE: "<=", tir.GT: ">", tir.GE: ">=", tir.EQ: "==", tir.NE: "!="},
    **{tir.Min: "min", tir.Max: "max", tir.And: "and", tir.Or: "or"},
    **{tir.Not: "not", tir.Select: "select"},
}
_TYPICAL = 64
"""A size that is above a window's or a slice's few elements, and below a table's many."""


def plain_size(size: Any) -> Size:
    return size.value if isinstance(size, tir.IntImm) else size


def is_number(size: Size, number: int) -> bool:
    return not isinstance(size, PrimExpr) and bool(size == number)


def spelt(expr: PrimExpr) -> str:
    """Spell a size or a condition for a message."""
    return re.sub(r"T\.int64\((-?\d+)\)", r"\1", str(expr))


def _factors(size: Size) -> list[Size]:
    if isinstance(size, tir.Mul):
        return _factors(size.a) + _factors(size.b)
    return [plain_size(size)]


class Sizes:
    """What is known and assumed of the open sizes of a model's inputs, and of the inner sizes.

    An inner size comes from data. No limit can speak of it, so nothing is ever assumed of it.
    """

    check: Callable[[PrimExpr, bool, str], None]
    """Emits a check that a condition has a truth value, with the message that denies it."""

    def __init__(self, names: dict[tir.Var, str], replaced: dict[tir.Var, PrimExpr]) -> None:
        self._names = names
        self.replaced = dict(replaced)
        """Variables that have turned out to equal other sizes."""
        self.conditions: dict[str, PrimExpr] = {}
        """What was assumed, by its spelling."""
        self._inner: dict[tir.Var, Callable[[], Any]] = {}
        self._facts: list[tuple[PrimExpr, bool]] = []
        """The truth values of conditions on inner sizes, at the place that is being built."""
        self.in_branches: list[PrimExpr] = []
        """What only some branch assumed, which matters only if that branch is taken."""
        self._analyzer = self._knowing_conditions()

    @property
    def are_fixed(self) -> bool:
        return not self._names

    def _knowing_conditions(self) -> Analyzer:
        analyzer = Analyzer()
        for fact in (
            *(var >= 0 for var in self._names),
            *self.conditions.values(),
            *(condition if holds else negated(condition) for condition, holds in self._facts),
        ):
            analyzer.assume(fact)
        return analyzer

    @contextmanager
    def branch(self) -> Iterator[list[PrimExpr]]:
        """Forget afterwards what is assumed meanwhile. The list then holds it."""
        conditions, replaced, facts = dict(self.conditions), self.replaced, list(self._facts)
        own: list[PrimExpr] = []
        try:
            yield own
        finally:
            own += (each for key, each in self.conditions.items() if key not in conditions)
            self.in_branches += own
            self.conditions, self.replaced, self._facts = conditions, replaced, facts
            self._analyzer = self._knowing_conditions()

    def add_inner(self, var: tir.Var, ask: Callable[[], Any], *, is_signed: bool = False) -> None:
        """Note an inner size. `ask` raises the error that asks for its value."""
        self._inner[var] = ask
        if not is_signed:
            self.learn(var >= 0)

    def variables(self) -> set[tir.Var]:
        return {*self._names, *self._inner}

    def is_inner(self, *sizes: Size) -> bool:
        """Tell whether any of some sizes or conditions depends on data."""
        symbolic = (size for size in sizes if isinstance(size, PrimExpr))
        return bool(self._inner) and any(tir.uses_any(size, self._inner) for size in symbolic)

    def ask_for(self, *sizes: Size) -> None:
        """Raise the error that asks for the value of an inner size, if there is one in these."""
        for size in filter(self.is_inner, sizes):
            next(self._inner[var] for var in tir.variables_in(size) if var in self._inner)()

    def learn(self, condition: PrimExpr, holds: bool = True) -> None:
        """Note the truth of a condition on inner sizes, which a branch or a check has settled."""
        self._facts.append((condition, holds))
        self._analyzer.assume(condition if holds else negated(condition))

    def insist(self, condition: PrimExpr, message: str, holds: bool = True) -> None:
        """Check a condition on inner sizes as the model runs."""
        self.check(condition, holds, message)
        self.learn(condition, holds)

    def _truth(self, condition: Any) -> bool | None:
        """Give the truth value of a condition, or None if it is open."""
        if not isinstance(condition, PrimExpr):
            return bool(condition)
        if (holds := self.proves(condition)) or self.proves(negated(condition)):
            return holds
        return next(
            (holds for fact, holds in self._facts if structural_equal(fact, condition)), None
        )

    def term(self, expr: Any) -> Any:
        """Spell an expression as the plain data of `limits`."""
        match expr:
            case tir.IntImm():
                return int(expr.value)
            case tir.Var() if expr in self._names:
                return self._names[expr]
            case tir.Cast():
                return self.term(expr.value)
            case _ if type(expr) in _SYMBOLS:
                return [_SYMBOLS[type(expr)], *map(self.term, expr.children())]
        raise NeedsShapes(f"nothing can be assumed of the size `{expr}`")

    def simplified(self, size: Size) -> Size:
        return plain_size(self._analyzer.simplify(size)) if isinstance(size, PrimExpr) else size

    def product(self, sizes: Iterable[Size]) -> Size:
        return self.simplified(math.prod(sizes))

    def proves(self, condition: Any) -> bool:
        if isinstance(condition, PrimExpr):
            return self._analyzer.can_prove(condition)
        return bool(condition)

    def equal(self, a: Size, b: Size) -> Any:
        if isinstance(a, PrimExpr) or isinstance(b, PrimExpr):
            return a is b or op.equal(a, b)
        return a == b

    def assume(self, condition: Any) -> bool:
        """Take a condition to hold, unless it is sure not to. Tell whether it now does."""
        if (holds := self._truth(condition)) is not None:
            return holds
        if self.is_inner(condition):
            raise Undecided(condition)
        self.conditions.setdefault(repr(self.term(condition)), condition)
        self._analyzer.assume(condition)
        return True

    def require(self, condition: Any, message: str) -> None:
        if self.is_inner(condition) and self._truth(condition) is None:
            self.insist(condition, message)
        elif not self.assume(condition):
            raise InvalidValueError(message)

    def decide(self, condition: Any) -> bool:
        """Tell whether a condition holds. If that is open, assume what holds at typical sizes."""
        if (holds := self._truth(condition)) is not None:
            return holds
        if self.is_inner(condition):
            raise Undecided(condition)
        typical = {name: _TYPICAL + place for place, name in enumerate(self._names.values())}
        holds = bool(value_of(self.term(condition), typical))
        self.assume(condition if holds else negated(condition))
        return holds

    def assume_positive(self, size: Size) -> bool:
        factors = _factors(size)
        if len(factors) > 1 and all(self.proves(each >= 0) for each in factors):
            return all(self.assume(each >= 1) for each in factors)
        return self.assume(size >= 1)

    def unify(self, a: Size, b: Size) -> bool:
        """Assume that two sizes are equal, and note a variable that can therefore go."""
        if self.is_inner(a, b):
            if (holds := self._truth(self.equal(a, b))) is None:
                self.insist(self.equal(a, b), "two sizes that must be equal differ")
            return holds is not False
        if not self.assume(self.equal(a, b)):
            return False
        a, b = (self._current(size) for size in (a, b))
        for var in reversed(self._names):
            for own, other in ((a, b), (b, a)):
                if own is var and not tir.uses_any(other, {var}):
                    self.replaced = {
                        old: tir.substitute(new, {var: other}) for old, new in self.replaced.items()
                    } | {var: other}
                    return True
        return True

    def _current(self, size: Size) -> PrimExpr:
        return tir.substitute(op.cast(size, INT64), self.replaced)

    def broadcast(self, shapes: Sequence[Sequence[Size]]) -> list[Size]:
        """Give the shape that some broadcast to. An open size is taken not to be stretched."""

        def refusal() -> str:
            return f"the shapes {' and '.join(map(shown, shapes))} do not broadcast"

        result = []
        for place in range(-max(map(len, shapes)), 0):
            given = (shape[place] for shape in shapes if len(shape) >= -place)
            sizes = [size for size in given if not is_number(self.simplified(size), 1)]
            inner = list(filter(self.is_inner, sizes))
            sizes = [size for size in sizes if not self.is_inner(size)] or [1]
            common = min(sizes, key=lambda size: (isinstance(size, PrimExpr), len(_factors(size))))
            if not all(size is common or self.unify(common, size) for size in sizes):
                raise InvalidValueError(refusal())
            for size in inner:
                if not self.proves(self.equal(size, common)):
                    pair = op.cast(common, INT64), size
                    fits = any_of(op.equal(*pair), *(op.equal(each, 1) for each in pair))
                    self.require(fits, refusal())
                    common = plain_size(broadcast_shape(pair[:1], pair[1:])[0])
            result.append(common)
        return result

    def _cancelled(self, dividends: Iterable[Size], divisors: Iterable[Size]) -> tuple[Size, Size]:
        above = [factor for size in dividends for factor in _factors(size)]
        below = []
        for factor in (factor for size in divisors for factor in _factors(size)):
            alike = (k for k, each in enumerate(above) if self.proves(self.equal(each, factor)))
            place = next(alike, None)
            if (place is None or not self.is_inner(factor)) and not self.assume(factor >= 1):
                raise InvalidValueError(f"a size is divided by {factor}")
            if place is None:
                below.append(factor)
            else:
                del above[place]
        numbers = [
            math.prod(each for each in side if isinstance(each, int)) for side in (above, below)
        ]
        common = math.gcd(*numbers)
        top, bottom = (
            self.product([*(each for each in side if not isinstance(each, int)), number // common])
            for side, number in zip((above, below), numbers, strict=True)
        )
        return top, bottom

    def quotient(self, dividend: Size, divisor: Size) -> Size:
        """Divide by a positive size, rounding down."""
        top, bottom = self._cancelled([dividend], [divisor])
        return self.simplified(top // bottom)

    def exact_quotient(self, dividends: Sequence[Size], divisors: Sequence[Size]) -> Size:
        """Divide one product by another, which is taken to leave nothing over."""
        top, bottom = self._cancelled(dividends, divisors)
        message = f"{self.product(dividends)} is no multiple of {self.product(divisors)}"
        self.require(self.equal(self.simplified(top % bottom), 0), message)
        return self.simplified(top // bottom)

"""Arithmetic on sizes that keeps them plain, by assuming the usual case and noting that it did."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from ...ir import tir
from ...ir.arith import Analyzer, negated
from ...ir.dtype import INT64
from ...ir.error import InvalidValueError
from ...ir.tir import PrimExpr, op
from .limits import value_of
from .needs import NeedsShapes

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
    """What is known and assumed of the open sizes of a model's inputs."""

    def __init__(self, names: dict[tir.Var, str], replaced: dict[tir.Var, PrimExpr]) -> None:
        self._names = names
        self.replaced = dict(replaced)
        """Variables that have turned out to equal other sizes."""
        self.conditions: dict[str, PrimExpr] = {}
        """What was assumed, by its spelling."""
        self._inner: dict[tir.Var, Callable[[], Any]] = {}
        self.in_branches: list[PrimExpr] = []
        """What only some branch assumed, which matters only if that branch is taken."""
        self._analyzer = self._knowing_conditions()

    @property
    def are_fixed(self) -> bool:
        return not self._names

    def _knowing_conditions(self) -> Analyzer:
        analyzer = Analyzer()
        for fact in (
            *(var >= 0 for var in (*self._names, *self._inner)),
            *self.conditions.values(),
        ):
            analyzer.assume(fact)
        return analyzer

    @contextmanager
    def branch(self) -> Iterator[list[PrimExpr]]:
        """Forget afterwards what is assumed meanwhile. The list then holds it."""
        conditions, replaced = dict(self.conditions), self.replaced
        own: list[PrimExpr] = []
        try:
            yield own
        finally:
            own += (each for key, each in self.conditions.items() if key not in conditions)
            self.in_branches += own
            self.conditions, self.replaced = conditions, replaced
            self._analyzer = self._knowing_conditions()

    def inner(self, settle: Callable[[], Any]) -> tir.Var:
        """Give a size that is known only as the model runs, so that no limit can speak of it.

        `settle` raises the error that asks for what decides it.
        """
        self._inner[var := tir.Var("size", INT64)] = settle
        self._analyzer.assume(var >= 0)
        return var

    def term(self, expr: Any) -> Any:
        """Spell an expression as the plain data of `limits`."""
        match expr:
            case tir.IntImm():
                return int(expr.value)
            case tir.Var() if expr in self._names:
                return self._names[expr]
            case tir.Var():
                self._inner[expr]()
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
        if not isinstance(condition, PrimExpr):
            return bool(condition)
        if self.proves(condition):
            return True
        if self.proves(negated(condition)):
            return False
        self.conditions.setdefault(repr(self.term(condition)), condition)
        self._analyzer.assume(condition)
        return True

    def require(self, condition: Any, message: str) -> None:
        if not self.assume(condition):
            raise InvalidValueError(message)

    def decide(self, condition: Any) -> bool:
        """Tell whether a condition holds. If that is open, assume what holds at typical sizes."""
        if not isinstance(condition, PrimExpr):
            return bool(condition)
        if (holds := self.proves(condition)) or self.proves(negated(condition)):
            return holds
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
        """Give the shape that some broadcast to. A symbolic size is taken not to be stretched."""
        result = []
        for place in range(-max(map(len, shapes)), 0):
            given = (shape[place] for shape in shapes if len(shape) >= -place)
            sizes = [size for size in given if not is_number(self.simplified(size), 1)] or [1]
            common = min(sizes, key=lambda size: (isinstance(size, PrimExpr), len(_factors(size))))
            if not all(size is common or self.unify(common, size) for size in sizes):
                listed = " and ".join(str(list(shape)) for shape in shapes)
                raise InvalidValueError(f"the shapes {listed} do not broadcast")
            result.append(common)
        return result

    def _cancelled(self, dividends: Iterable[Size], divisors: Iterable[Size]) -> tuple[Size, Size]:
        above = [factor for size in dividends for factor in _factors(size)]
        below = []
        for factor in (factor for size in divisors for factor in _factors(size)):
            if not self.assume(factor >= 1):
                raise InvalidValueError(f"a size is divided by {factor}")
            alike = (k for k, each in enumerate(above) if self.proves(self.equal(each, factor)))
            if (place := next(alike, None)) is None:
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

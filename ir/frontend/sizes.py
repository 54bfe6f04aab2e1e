"""Arithmetic on symbolic sizes, kept simple by assuming the usual case.

`x[:512]` has the length `min(n, 512)`, which would spread through every later shape. Assuming
`n >= 512` makes it 512. Each assumption is recorded, and the function checks it on entry.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from .. import tir
from ..arith import Analyzer, negated
from ..base import structural_equal
from ..dtype import INT64
from ..error import InvalidValueError
from ..operators.shapes import broadcast_shape, number_of, shown
from ..tir import PrimExpr, op
from ..tir.intrinsics import any_of
from ..tir.size_terms import SYMBOLS, evaluate
from .needs import NeedsShapes, Undecided

__all__ = ["Size", "Sizes", "formatted", "is_number"]

Size: TypeAlias = Any
"""An int, or an int64 expression if it is symbolic."""

_TYPICAL = 64
"""What `decide` takes a size to be: more than a window or an offset, less than a table's length."""


def is_number(size: Size, number: int) -> bool:
    return not isinstance(size, PrimExpr) and bool(size == number)


def formatted(expr: PrimExpr) -> str:
    """Format a size or a condition for a message."""
    return re.sub(r"T\.int64\((-?\d+)\)", r"\1", str(expr))


def _factors(size: Size) -> list[Size]:
    if isinstance(size, tir.Mul):
        return _factors(size.a) + _factors(size.b)
    return [number_of(size)]


class Sizes:
    """What is known and assumed of the symbolic sizes of a function.

    Assumptions are made only about the sizes of inputs, since a caller can test those before the
    call. A question about a data-dependent size raises `Undecided` unless it can be proven.
    """

    check: Callable[[PrimExpr, bool, str], None]
    """Emits a run-time check that a condition has a truth value, with an error message."""

    def __init__(
        self,
        variables: Iterable[tir.Var],
        replaced: dict[tir.Var, PrimExpr] | None = None,
        refuted: Collection[str] = (),
    ) -> None:
        self._refuted = refuted
        """What `decide` must not assume, since a call broke it: the `repr` of each `term`."""
        self._names = {var: f"{var.name}#{k}" for k, var in enumerate(dict.fromkeys(variables))}
        self.replaced = dict(replaced or {})
        """Variables that have turned out to equal other sizes."""
        self.conditions: dict[str, PrimExpr] = {}
        """What was assumed, keyed by its text."""
        self._data_dependent: dict[tir.Var, Callable[[], Any]] = {}
        self._facts: list[tuple[PrimExpr, bool]] = []
        """The truth values of data-dependent conditions, in the current branch."""
        self.in_branches: list[PrimExpr] = []
        """What only some branch assumed, which matters only if that branch is taken."""
        self._analyzer = self._new_analyzer()

    @property
    def are_fixed(self) -> bool:
        return not self._names

    def _new_analyzer(self) -> Analyzer:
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
            self._analyzer = self._new_analyzer()

    def add_data_dependent(
        self, var: tir.Var, request: Callable[[], Any], *, is_signed: bool = False
    ) -> None:
        """Register a data-dependent size. `request` raises the `NeedsValue` for it."""
        self._data_dependent[var] = request
        if not is_signed:
            self.learn(var >= 0)

    def variables(self) -> set[tir.Var]:
        return {*self._names, *self._data_dependent}

    def depends_on_data(self, *sizes: Size) -> bool:
        """Tell whether any of some sizes or conditions depends on data."""
        symbolic = (size for size in sizes if isinstance(size, PrimExpr))
        return bool(self._data_dependent) and any(
            tir.uses_any(size, self._data_dependent) for size in symbolic
        )

    def request_values(self, *sizes: Size) -> None:
        """Raise `NeedsValue` for the first data-dependent variable in some sizes, if any."""
        for size in filter(self.depends_on_data, sizes):
            next(
                self._data_dependent[var]
                for var in tir.variables_in(size)
                if var in self._data_dependent
            )()

    def learn(self, condition: PrimExpr, holds: bool = True) -> None:
        """Record the truth of a data-dependent condition, which a branch or a check has settled."""
        self._facts.append((condition, holds))
        self._analyzer.assume(condition if holds else negated(condition))

    def check_at_run_time(self, condition: PrimExpr, message: str, holds: bool = True) -> None:
        """Emit a check of a data-dependent condition, and take it as a fact from then on."""
        self.check(condition, holds, message)
        self.learn(condition, holds)

    def _truth(self, condition: Any) -> bool | None:
        """Give the truth value of a condition, or None if it is unknown."""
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
            case _ if type(expr) in SYMBOLS:
                return [SYMBOLS[type(expr)], *map(self.term, expr.children())]
        raise NeedsShapes(f"nothing can be assumed of the size `{expr}`")

    def simplified(self, size: Size) -> Size:
        return number_of(self._analyzer.simplify(size)) if isinstance(size, PrimExpr) else size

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

    def proves_equal(self, a: Size, b: Size) -> bool:
        return self.proves(self.equal(a, b))

    def assume(self, condition: Any) -> bool:
        """Take a condition to hold, unless it is sure not to. Tell whether it now does."""
        if (holds := self._truth(condition)) is not None:
            return holds
        if self.depends_on_data(condition):
            raise Undecided(condition)
        self.conditions.setdefault(repr(self.term(condition)), condition)
        self._analyzer.assume(condition)
        return True

    def require_shape(self, shape: Sequence[Size]) -> None:
        """Require that no size is negative."""
        for size in shape:
            self.require(size >= 0, f"the shape {shape} has a negative size")

    def require(self, condition: Any, message: str) -> None:
        """Assume a condition, or check it at run time if it depends on data."""
        if self.depends_on_data(condition) and self._truth(condition) is None:
            self.check_at_run_time(condition, message)
        elif not self.assume(condition):
            raise InvalidValueError(message)

    def decide(self, condition: Any) -> bool:
        """Tell whether a condition holds. If unknown, assume what holds at typical sizes."""
        if (holds := self._truth(condition)) is not None:
            return holds
        if self.depends_on_data(condition):
            raise Undecided(condition)
        typical = {name: _TYPICAL + place for place, name in enumerate(self._names.values())}
        holds = bool(evaluate(self.term(condition), typical))
        if repr(self.term(condition if holds else negated(condition))) in self._refuted:
            holds = not holds
        self.assume(condition if holds else negated(condition))
        return holds

    def assume_positive(self, size: Size) -> bool:
        factors = _factors(size)
        if len(factors) > 1 and all(self.proves(each >= 0) for each in factors):
            return all(self.assume(each >= 1) for each in factors)
        return self.assume(size >= 1)

    def unify(self, a: Size, b: Size) -> bool:
        """Assume that two sizes are equal, and note a variable that can therefore go."""
        if self.depends_on_data(a, b):
            if (holds := self._truth(self.equal(a, b))) is None:
                self.check_at_run_time(self.equal(a, b), "two sizes that must be equal differ")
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
        """Give the shape that some broadcast to. An input's size is assumed not to be 1."""

        def refusal() -> str:
            return f"the shapes {' and '.join(map(shown, shapes))} do not broadcast"

        result = []
        for place in range(-max(map(len, shapes)), 0):
            given = (shape[place] for shape in shapes if len(shape) >= -place)
            sizes = [size for size in given if not is_number(self.simplified(size), 1)]
            dynamic = list(filter(self.depends_on_data, sizes))
            sizes = [size for size in sizes if not self.depends_on_data(size)] or [1]
            common = min(sizes, key=lambda size: (isinstance(size, PrimExpr), len(_factors(size))))
            if not all(size is common or self.unify(common, size) for size in sizes):
                raise InvalidValueError(refusal())
            for size in dynamic:
                if not self.proves_equal(size, common):
                    pair = op.cast(common, INT64), size
                    fits = any_of(op.equal(*pair), *(op.equal(each, 1) for each in pair))
                    self.require(fits, refusal())
                    common = number_of(broadcast_shape(pair[:1], pair[1:])[0])
            result.append(common)
        return result

    def _cancelled(self, dividends: Iterable[Size], divisors: Iterable[Size]) -> tuple[Size, Size]:
        above = [factor for size in dividends for factor in _factors(size)]
        below = []
        for factor in (factor for size in divisors for factor in _factors(size)):
            alike = (k for k, each in enumerate(above) if self.proves_equal(each, factor))
            place = next(alike, None)
            if (place is None or not self.depends_on_data(factor)) and not self.assume(factor >= 1):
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
        """Divide one product by another, which must leave no remainder."""
        top, bottom = self._cancelled(dividends, divisors)
        message = f"{self.product(dividends)} is no multiple of {self.product(divisors)}"
        self.require(self.equal(self.simplified(top % bottom), 0), message)
        return self.simplified(top // bottom)

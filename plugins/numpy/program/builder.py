"""Collecting statements, with what is known of the integers at each place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any, NamedTuple

from ....ir import tir
from ....ir.arith import Analyzer, conjuncts, negated, render
from ....ir.dtype import INT64
from ....ir.span import Span
from ....ir.tir import Buffer, PrimExpr, Var, op
from ..errors import Varies
from .formulas import source_of
from .statements import Axes, Check, Declare, For, If, Let, Statement, Store

__all__ = ["EMPTY_LIST", "TOO_WIDE", "WRONG_GUESS", "Builder", "Failure", "current", "index"]

_current: ContextVar[Builder] = ContextVar("builder")
current = _current.get
"""Give the builder of the function that is being evaluated."""


def index(value: Any) -> PrimExpr:
    return op.cast(value, INT64)


class Failure(NamedTuple):
    """What a failed check means to the caller."""

    error: type[Exception]
    message: str
    is_ours: bool = False
    """Python has an answer, such as an integer beyond 64 bits, which the kernel cannot give."""

    @property
    def key(self) -> str:
        return f"{self.error.__name__}: {self.message}"


WRONG_GUESS = Failure(RuntimeError, "a guess about a size was wrong")
TOO_WIDE = Failure(OverflowError, "a Python integer has outgrown 64 bits", is_ours=True)
EMPTY_LIST = Failure(ValueError, "the array of an empty list has another dtype or shape", True)


class Builder:
    call: Callable[..., Any]
    """Evaluates `call(function, *arguments, **keywords)` on symbolic values."""

    def __init__(self) -> None:
        self.prologue: list[Statement] = []
        """Runs first. It reads the inputs, wherever they were first needed."""
        self.body: list[Statement] = []
        """Of the innermost open scope."""
        self.analyzer = Analyzer()
        self.span: Span | None = None
        self.examples: dict[Var, int] = {}
        """The integer parameters, with the values that they have in this call."""
        self.guards: list[PrimExpr] = []
        """Conditions on those, without which the kernel must not run."""
        self.settled: set[Var] = set()
        """The parameters that are not to be guarded for a single value."""
        self.failures: dict[str, Failure] = {}
        self.may_guess = False
        self.hands_back_lists = False
        """Python makes the array of a list that may be empty, to avoid `EMPTY_LIST`."""
        self.checked: dict[Any, PrimExpr] = {}
        """The indices that have passed their checks on the way here."""
        self.clock = count(1).__next__
        self.links: list[Any] = []
        self.frozen: list[Any] = []
        """This and `links` are for `arrays.aliases`."""
        self.tensors: dict[Any, Any] = {}
        """The buffer behind each of `te`'s."""
        self.placeholders: dict[Buffer, Any] = {}
        """For the buffers that `te` has read."""
        self.block_names = {"root"}
        self.uses_te = False
        self.writes = 0
        """How often an array has been changed in place."""
        self.promotions = 0
        """How often numbers of two dtypes have been joined in one variable."""

    @contextmanager
    def building(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def emit(self, statement: Statement) -> None:
        self.body.append(statement)

    def let(self, value: PrimExpr, name: str = "v") -> PrimExpr:
        """Evaluate an expression here."""
        if isinstance(value, Var | tir.IntImm | tir.FloatImm):
            return value
        self.emit(Let(var := Var(name, value.dtype), value, span=self.span))
        return var

    def declare(self, shape: Sequence[PrimExpr], dtype: Any, name: str = "t") -> Buffer:
        self.emit(Declare(buffer := tir.decl_buffer(shape, dtype, name)))
        return buffer

    def cell(self, initial: PrimExpr, name: str = "s") -> Buffer:
        """Make a scalar that can change."""
        self.assign(buffer := self.declare((), initial.dtype, name), initial)
        return buffer

    def assign(self, cell: Buffer, value: Any) -> None:
        self.emit(Store(cell, (), op.cast(value, cell.dtype), span=self.span))

    @contextmanager
    def knowing(self, condition: PrimExpr | None = None) -> Iterator[None]:
        """Forget at exit what is learnt inside, except for the guards."""
        known, checked = len(self.guards), dict(self.checked)
        try:
            with self.analyzer.scope():
                if condition is not None:
                    self.analyzer.assume(condition)
                yield
        finally:
            self.checked = checked
            for guard in self.guards[known:]:
                self.analyzer.assume(guard)

    @contextmanager
    def scope(self, condition: PrimExpr | None = None) -> Iterator[list[Statement]]:
        """Collect statements apart."""
        outer, self.body = self.body, []
        try:
            with self.knowing(condition):
                yield self.body
        finally:
            self.body = outer

    @contextmanager
    def when(self, condition: PrimExpr, label: Any = None) -> Iterator[None]:
        with self.scope(None if tir.reads_memory(condition) else condition) as body:
            yield
        self.emit(If(condition, body, label=label))

    @contextmanager
    def loop(self, extent: PrimExpr, name: str = "i") -> Iterator[Var]:
        with self.scope() as body:
            self.analyzer.bind(var := Var(name, INT64), tir.Range(extent))
            yield var
        self.emit(For(var, extent, body, span=self.span))

    @contextmanager
    def box(self, extents: Sequence[PrimExpr], name: str = "i") -> Iterator[tuple[Axes, list[Any]]]:
        """Give the axes of a statement, and an index for each extent. An extent of 1 has none."""
        with self.knowing():
            axes, indices = [], list[Any]()
            for place, extent in enumerate(extents):
                if op.is_constant(extent, 1):
                    indices.append(index(0))
                    continue
                indices.append(var := Var(f"{name}{place}", INT64))
                axes.append((var, extent))
                self.analyzer.bind(var, tir.Range(extent))
            yield tuple(axes), indices

    def simplified(self, value: PrimExpr) -> PrimExpr:
        """Simplify index arithmetic."""
        return value if isinstance(value, Var | tir.IntImm) else self.analyzer.simplify(value)

    def limit(self, var: Var, low: int | None, high: PrimExpr | int | None) -> None:
        ends = (None if e is None else self.analyzer.polynomial(index(e)) for e in (low, high))
        self.analyzer.confine(var, *ends)

    def proves(self, condition: PrimExpr) -> bool:
        if isinstance(condition, tir.IntImm):
            return bool(condition.value)
        return self.analyzer.can_prove(condition)

    def example(self, value: PrimExpr) -> Any:
        """Give the value in this call of a formula of the integer parameters, or else None."""
        source = source_of(value, self.examples)
        try:
            return None if source is None else eval(source)
        except ZeroDivisionError:
            return None

    def guard(self, condition: PrimExpr) -> None:
        self.guards.append(condition)
        self.analyzer.assume(condition)

    def expects(self, condition: PrimExpr) -> bool:
        """Try to prove a condition, or to make it true by guards that this call passes."""
        needed = [self._sufficient(each) for each in conjuncts(condition) if not self.proves(each)]
        if not all(each is not None and self.example(each) for each in needed):
            return False
        for each in needed:
            self.guard(each)  # type: ignore[arg-type]
        return True

    def _sufficient(self, condition: PrimExpr) -> PrimExpr | None:
        """Give a condition on the parameters under which one holds in all iterations."""
        if self.example(condition) is not None:
            return condition
        margin = self.analyzer.inequality(condition)
        if margin is None:
            return None
        counters = frozenset(self.analyzer.var_limits.keys() - self.examples.keys())
        least = self.analyzer.limit(margin, counters | margin.variables - {*self.examples}, -1)
        if least is None or least.constant is not None or abs(least.offset) >> 40:
            return None
        return op.greater_equal(render(least), 0)

    def most(self, value: PrimExpr) -> PrimExpr | None:
        """Give a formula of the integer parameters that a size cannot exceed."""
        total = self.analyzer.polynomial(value)
        others = frozenset(self.analyzer.var_limits.keys() | total.variables) - {*self.examples}
        limit = self.analyzer.limit(total, others, 1)
        if limit is None or abs(limit.offset) >> 40:
            return None
        most = op.maximum(index(render(limit)), 0)
        return None if self.example(most) is None else most

    def decide(self, condition: PrimExpr) -> bool | None:
        """Give the truth of a condition, with guards if need be. None means that it varies."""
        if self.expects(condition):
            return True
        return False if self.expects(negated(condition)) else None

    def constant(self, value: PrimExpr) -> int:
        """Give an integer's value, which the kernel is then specialized to."""
        if isinstance(value := self.simplified(value), tir.IntImm):
            return value.value
        number = self.example(value)
        if number is None or tir.uses_any(value, self.settled):
            raise Varies("a number that is known only at run time must be constant here")
        self.expects(op.equal(value, number))
        return int(number)

    def least(self, first: Any, second: Any) -> PrimExpr:
        a, b = index(first), index(second)
        return a if self.expects(a <= b) else b if self.expects(b <= a) else op.minimum(a, b)

    def greatest(self, first: Any, second: Any) -> PrimExpr:
        a, b = index(first), index(second)
        return a if self.expects(a >= b) else b if self.expects(b >= a) else op.maximum(a, b)

    def check(self, condition: PrimExpr, failure: Failure, *, may_wait: bool = False) -> None:
        if not self.proves(condition):
            self.failures[failure.key] = failure
            self.emit(Check(condition, failure.key, may_wait, span=self.span))
            if not may_wait:
                self.analyzer.assume(condition)

    def guesses(self, condition: PrimExpr) -> bool:
        """Try to assume what data seldom refute. If they do, the call is compiled again without."""
        if is_guessed := self.may_guess and not self.proves(negated(condition)):
            self.check(condition, WRONG_GUESS)
        return is_guessed

    def require(
        self, condition: PrimExpr, error: type[Exception], message: str, *, is_ours: bool = False
    ) -> None:
        """Make sure of a condition on sizes. If this call fails it, NumPy is left to say why."""
        if (holds := self.decide(condition)) is None:
            self.check(condition, Failure(error, message, is_ours))
        elif not holds:
            raise error(message)

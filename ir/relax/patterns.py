"""Dataflow patterns: descriptions of expressions, which see through variables to their values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from .. import services, tir
from ..arith import Analyzer
from ..base import structural_equal
from ..error import InvalidTypeError, InvalidValueError
from ..expr import GlobalVar, Op
from ..node import Attributes
from ..operators import Trait
from .expr import Call, Constant, DataflowVar, Expr, ExternFunc, Tuple, TupleGetItem, Var
from .inference import BUILTINS, traits_of
from .relations import is_base_of
from .struct_info import ShapeExpr, StructInfo, as_size

__all__ = [
    "AndPattern",
    "CallPattern",
    "ConstantPattern",
    "DFPattern",
    "DataflowVarPattern",
    "ExprPattern",
    "ExternFuncPattern",
    "GlobalVarPattern",
    "Match",
    "NotPattern",
    "NumberPattern",
    "OrPattern",
    "TupleGetItemPattern",
    "TuplePattern",
    "UnorderedTuplePattern",
    "VarPattern",
    "WildcardPattern",
    "has_trait",
    "is_op",
    "is_shape",
]

Lookup = Callable[[Var], Expr | None]
Root = Op | type[Expr]
"""What rules are indexed by: the operator of a call, or the class of any other value."""


class Match:
    """What some patterns have matched so far. It is immutable, so backtracking undoes nothing."""

    def __init__(
        self,
        lookup: Lookup,
        uses: Callable[[Var], int] | None = None,
        found: Mapping[DFPattern, Expr] | None = None,
    ) -> None:
        self._lookup, self._uses = lookup, uses
        self.found = found or {}
        """Each pattern's expression as it is written there, which is mostly a variable."""

    def __getitem__(self, pattern: DFPattern) -> Any:
        return self.found[pattern]

    def value(self, pattern: DFPattern) -> Any:
        """Give the call, tuple or constant that a pattern has matched, and not its variable."""
        return self.value_of(self.found[pattern])

    def number(self, pattern: DFPattern) -> float:
        """Give the value of the one-element constant that a pattern has matched."""
        return float(self.value(pattern).data.item())

    def with_found(self, pattern: DFPattern, expr: Expr) -> Match:
        return Match(self._lookup, self._uses, {**self.found, pattern: expr})

    def is_used_once(self, expr: Expr) -> bool:
        if self._uses is None:
            raise InvalidValueError(
                "`used_once` needs the whole function, to count the uses\n"
                "Match with `rewrite_call` or `FuseOpsByPattern`."
            )
        return all(self._uses(name) <= 1 for name in self.names_of(expr))

    def names_of(self, expr: Expr | None) -> list[Var]:
        """List a variable, and those that it is an alias of."""
        names = []
        while isinstance(expr, Var):
            names.append(expr)
            expr = self._lookup(expr)
        return names

    def value_of(self, expr: Expr) -> Expr:
        """Give what a variable is bound to, through any aliases."""
        while isinstance(expr, Var) and (value := self._lookup(expr)) is not None:
            expr = value
        return expr

    def is_same(self, one: Expr, other: Expr) -> bool:
        if isinstance(one, Var) and isinstance(other, Var):
            return self.names_of(one)[-1] is self.names_of(other)[-1]
        return structural_equal(self.value_of(one), self.value_of(other))

    def expressions(self) -> dict[DFPattern, Expr]:
        """Give the call, tuple or constant that each pattern describes, or else its variable."""
        return {
            pattern: self.value_of(expr) if pattern.describes_value(self) else expr
            for pattern, expr in self.found.items()
        }

    def inner_variables(self) -> list[Var]:
        """List the variables whose calls, tuples and fields the patterns have looked into."""
        opened = (each for key, each in self.found.items() if isinstance(key, _Structure))
        return list(dict.fromkeys(var for expr in opened for var in self.names_of(expr)))


def _operator(name: str) -> Callable[[DFPattern, DFPattern], CallPattern]:
    return lambda left, right: ExprPattern(Op.get(f"relax.{name}"))(left, right)


class DFPattern:
    """The base of patterns. One that is used in several places matches one value in them all."""

    __add__, __sub__ = _operator("add"), _operator("subtract")
    __mul__, __truediv__ = _operator("multiply"), _operator("divide")

    def __call__(
        self, *args: DFPattern, varg_default_wildcard: bool = False, add_constraint: bool = True
    ) -> CallPattern:
        """Match a call of this. With `varg_default_wildcard`, more arguments may follow."""
        return CallPattern(self, args, varg_default_wildcard)

    def __or__(self, other: DFPattern) -> OrPattern:
        return OrPattern(self, other)

    def __and__(self, other: DFPattern) -> AndPattern:
        return AndPattern(self, other)

    def __invert__(self) -> NotPattern:
        return NotPattern(self)

    def __getitem__(self, index: int) -> TupleGetItemPattern:
        return TupleGetItemPattern(self, index)

    __iter__ = None  # Python would otherwise go through the fields forever.

    def optional(self, option_constructor: Callable[[DFPattern], DFPattern]) -> OrPattern:
        """Match this, or what a function makes of it."""
        return self | option_constructor(self)

    def where(self, test: Callable[[Match], Any]) -> DFPattern:
        """Match this if a test holds. `match[part]` gives it what a part of this has matched."""
        return _Where(self, lambda expr, match: test(match))

    def used_once(self) -> DFPattern:
        """Match this if nothing else in the function uses its value."""
        return _Where(self, lambda expr, match: match.is_used_once(expr))

    def has_dtype(self, dtype: str) -> DFPattern:
        return _Where(self, lambda expr, _: getattr(expr.struct_info, "dtype", "") == str(dtype))

    def has_shape(self, shape: Sequence[Any]) -> DFPattern:
        """Match a tensor of this shape, in which a variable stands for any one size."""
        sizes = list(map(as_size, shape))
        return _Where(self, lambda expr, _: _fit(sizes, getattr(expr.struct_info, "sizes", None)))

    def has_struct_info(self, struct_info: StructInfo) -> DFPattern:
        wanted = struct_info() if callable(struct_info) else struct_info  # A bare `R.Tensor`.
        return _Where(self, lambda expr, _: is_base_of(wanted, expr.struct_info))

    def has_attr(self, attrs: Mapping[str, Any]) -> DFPattern:
        """Match a call or a function that has these attributes, among others."""
        wanted = Attributes(attrs).items()

        def holds(expr: Expr, match: Match) -> bool:
            own = getattr(expr, "attrs", {})
            return all(key in own and _is_equal(own[key], value) for key, value in wanted)

        return _Where(self, holds, on_value=True)

    def match(self, expr: Expr, var2val: Mapping[Var, Expr] | None = None) -> bool:
        """Tell whether an expression fits. `var2val` gives the values of its variables."""
        return self.extract_matched_expr(expr, var2val) is not None

    def extract_matched_expr(
        self, expr: Expr, var2val: Mapping[Var, Expr] | None = None
    ) -> dict[DFPattern, Expr] | None:
        """Give what each part of the pattern matches, or None."""
        found = next(self.matches(expr, Match((var2val or {}).get)), None)
        return None if found is None else found.expressions()

    def matches(self, expr: Expr, so_far: Match) -> Iterator[Match]:
        """Yield each way in which an expression fits."""
        if self not in so_far.found:
            for each in self._matches(expr, so_far):
                yield each.with_found(self, expr)
        elif so_far.is_same(so_far.found[self], expr):
            yield so_far

    def _matches(self, expr: Expr, so_far: Match) -> Iterable[Match]:
        return [so_far] if self._accepts(expr, so_far.value_of(expr)) else []

    def _accepts(self, expr: Expr, value: Expr) -> bool:
        raise NotImplementedError

    def describes_value(self, match: Match) -> bool:
        """Tell whether the pattern is about a variable's value, rather than the variable."""
        return True

    def admits(self, root: Root) -> bool:
        """Tell whether a value with this root could match, so that others need not be tried."""
        return True


def _checked(*patterns: Any) -> tuple[DFPattern, ...]:
    for pattern in patterns:
        if not isinstance(pattern, DFPattern):
            raise InvalidTypeError(
                f"expected a pattern, not {type(pattern).__name__}\n"
                "Use `WildcardPattern()` for anything, or `is_expr` for one expression."
            )
    return patterns


def _is_equal(own: Any, wanted: Any) -> bool:
    return bool(structural_equal(own, wanted) or (isinstance(own, int | float) and own == wanted))


def _fit(wanted: Sequence[tir.PrimExpr], given: Sequence[tir.PrimExpr] | None) -> bool:
    if given is None or len(given) != len(wanted):
        return False
    pairs = list(zip(wanted, given, strict=True))
    values = {size: actual for size, actual in reversed(pairs) if isinstance(size, tir.Var)}
    return all(Analyzer().can_prove_equal(tir.substitute(a, values), b) for a, b in pairs)


def match_all(
    patterns: Sequence[DFPattern], exprs: Sequence[Expr], so_far: Match
) -> Iterator[Match]:
    """Yield each way in which some expressions fit as many patterns, in order."""
    if not patterns:
        yield so_far
        return
    for match in patterns[0].matches(exprs[0], so_far):
        yield from match_all(patterns[1:], exprs[1:], match)


class WildcardPattern(DFPattern):
    """Anything."""

    def _matches(self, expr: Expr, so_far: Match) -> Iterable[Match]:
        return [so_far]

    def describes_value(self, match: Match) -> bool:
        return False


class ConstantPattern(DFPattern):
    def _accepts(self, expr: Expr, value: Expr) -> bool:
        return isinstance(value, Constant)


class NumberPattern(DFPattern):
    """A constant with one finite element: any number, or the one that is given."""

    def __init__(self, number: float | None = None) -> None:
        self.number = number

    def _accepts(self, expr: Expr, value: Expr) -> bool:
        if not isinstance(value, Constant) or value.data.size != 1:
            return False
        return math.isfinite(own := value.data.item()) and self.number in (None, own)


class ExprPattern(DFPattern):
    """One expression, or any that is equal to it."""

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    def _accepts(self, expr: Expr, value: Expr) -> bool:
        if isinstance(self.expr, Op):
            return self.expr == value
        return expr is self.expr or structural_equal(value, self.expr)

    def admits(self, root: Root) -> bool:
        return not isinstance(self.expr, Op) or self.expr == root


class VarPattern(DFPattern):
    """A variable of some name, or of any."""

    _kind: type[Var] = Var

    def __init__(self, name_hint: str = "") -> None:
        self.name = name_hint or ""

    def _accepts(self, expr: Expr, value: Expr) -> bool:
        return isinstance(expr, self._kind) and self.name in ("", expr.name_hint)

    def describes_value(self, match: Match) -> bool:
        return False


class DataflowVarPattern(VarPattern):
    _kind = DataflowVar


class GlobalVarPattern(DFPattern):
    """A function of the module whose name holds some text, as `add` does in `add1`."""

    def __init__(self, name_hint: str = "") -> None:
        self.name = name_hint or ""

    def _accepts(self, expr: Expr, value: Expr) -> bool:
        return isinstance(value, GlobalVar) and self.name in value.name_hint


class ExternFuncPattern(DFPattern):
    def __init__(self, global_symbol: str = "") -> None:
        self.global_symbol = global_symbol or ""

    def _accepts(self, expr: Expr, value: Expr) -> bool:
        return isinstance(value, ExternFunc) and self.global_symbol in ("", value.global_symbol)


class _Structure(DFPattern):
    """A pattern with others for the parts of a value."""


class CallPattern(_Structure):
    """A call. The arguments of a `COMMUTATIVE` operator, like `add`, match in either order."""

    def __init__(
        self, op: DFPattern, args: Iterable[DFPattern], varg_default_wildcard: bool = False
    ) -> None:
        (self.op,), self.args = _checked(op), _checked(*args)
        self.varg_default_wildcard = varg_default_wildcard

    def _matches(self, expr: Expr, so_far: Match) -> Iterator[Match]:
        call = so_far.value_of(expr)
        if not isinstance(call, Call) or (isinstance(call.op, Op) and not self.op.admits(call.op)):
            return
        spare = len(call.args) - len(self.args)
        if spare == 0 or (spare > 0 and self.varg_default_wildcard):
            for match in self.op.matches(call.op, so_far):
                yield from match_all(self.args, call.args, match)
                if len(call.args) == 2 and Trait.COMMUTATIVE in traits_of(call.op):
                    yield from match_all(self.args, call.args[::-1], match)

    def admits(self, root: Root) -> bool:
        return self.op.admits(root) if isinstance(root, Op) else root is Call


class TuplePattern(_Structure):
    """A tuple with these fields, or with None any tuple."""

    def __init__(self, fields: Iterable[DFPattern] | None) -> None:
        self.fields = None if fields is None else _checked(*fields)

    def _orders(self, fields: Sequence[Expr]) -> Iterable[Sequence[Expr]]:
        return [fields]

    def _matches(self, expr: Expr, so_far: Match) -> Iterator[Match]:
        packed = so_far.value_of(expr)
        if isinstance(packed, Tuple) and self.fields is None:
            yield so_far
        elif isinstance(packed, Tuple) and len(packed) == len(wanted := self.fields or ()):
            for order in self._orders(packed.fields):
                yield from match_all(wanted, order, so_far)

    def admits(self, root: Root) -> bool:
        return root is Tuple


class UnorderedTuplePattern(TuplePattern):
    def _orders(self, fields: Sequence[Expr]) -> Iterable[Sequence[Expr]]:
        return itertools.permutations(fields)


class TupleGetItemPattern(_Structure):
    """One field of a tuple, or with None any."""

    def __init__(self, tuple_value: DFPattern, index: int | None = None) -> None:
        (self.tuple_value,), self.index = _checked(tuple_value), index

    def _matches(self, expr: Expr, so_far: Match) -> Iterator[Match]:
        item = so_far.value_of(expr)
        if isinstance(item, TupleGetItem) and self.index in (None, -1, item.index):
            yield from self.tuple_value.matches(item.tuple_value, so_far)

    def admits(self, root: Root) -> bool:
        return root is TupleGetItem


class _Pair(DFPattern):
    def __init__(self, left: DFPattern, right: DFPattern) -> None:
        self.left, self.right = _checked(left, right)

    def describes_value(self, match: Match) -> bool:
        sides = (self.left, self.right)
        return any(side in match.found and side.describes_value(match) for side in sides)


class OrPattern(_Pair):
    def _matches(self, expr: Expr, so_far: Match) -> Iterator[Match]:
        yield from self.left.matches(expr, so_far)
        yield from self.right.matches(expr, so_far)

    def admits(self, root: Root) -> bool:
        return self.left.admits(root) or self.right.admits(root)


class AndPattern(_Pair):
    def _matches(self, expr: Expr, so_far: Match) -> Iterator[Match]:
        return match_all((self.left, self.right), (expr, expr), so_far)

    def admits(self, root: Root) -> bool:
        return self.left.admits(root) and self.right.admits(root)


class NotPattern(WildcardPattern):
    def __init__(self, to_reject: DFPattern) -> None:
        (self.reject,) = _checked(to_reject)

    def _matches(self, expr: Expr, so_far: Match) -> Iterable[Match]:
        return [] if next(self.reject.matches(expr, so_far), None) else [so_far]


class _Where(DFPattern):
    """A pattern, and a test of the expression or of its value."""

    def __init__(
        self, pattern: DFPattern, test: Callable[[Any, Match], Any], *, on_value: bool = False
    ) -> None:
        self._pattern, self._test, self._on_value = pattern, test, on_value

    def _matches(self, expr: Expr, so_far: Match) -> Iterator[Match]:
        tested = so_far.value_of(expr) if self._on_value else expr
        return (match for match in self._pattern.matches(expr, so_far) if self._test(tested, match))

    def admits(self, root: Root) -> bool:
        return self._pattern.admits(root)

    def describes_value(self, match: Match) -> bool:
        return self._on_value or self._pattern.describes_value(match)


def is_op(op_name: str) -> ExprPattern:
    """Match an operator, such as `relax.add`. Call the result with patterns for the arguments."""
    if op_name not in BUILTINS:
        services.operators.get()[op_name]  # A misspelt name would never match, and say nothing.
    return ExprPattern(Op.get(op_name))


def has_trait(trait: Trait) -> DFPattern:
    """Match any operator that declares a trait. Call the result, as with `is_op`."""
    if not isinstance(trait, Trait):
        raise InvalidTypeError(f"expected a `Trait`, such as `Trait.ACTIVATION`, not {trait!r}")
    return _Where(WildcardPattern(), lambda callee, _: trait in traits_of(callee))


def is_shape(shape: Sequence[Any]) -> DFPattern:
    sizes = list(map(as_size, shape))
    return _Where(
        WildcardPattern(),
        lambda v, _: isinstance(v, ShapeExpr) and _fit(sizes, v.values),
        on_value=True,
    )

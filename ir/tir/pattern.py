"""Patterns for TIR expressions and statements, written with Python's operators."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from ..base import structural_equal
from ..dtype import DataType
from ..error import InvalidTypeError, InvalidValueError, MissingNameError
from ..node import Node
from ..traversal import rewrite, walk
from . import expr
from .buffer import Buffer, BufferLoad
from .expr import Broadcast, Call, FloatImm, IntImm, PrimExpr, Ramp
from .intrinsics import INTRINSICS
from .masks import without_masks
from .stmt import AttrStmt, BufferStore, For, IfThenElse, SeqStmt, Stmt, sequence
from .tensor_intrinsic import INTRINSIC_BODY
from .variables import has_effect

__all__ = [
    "Match",
    "Pattern",
    "broadcast",
    "buffer",
    "buffers",
    "call",
    "constant",
    "either",
    "loop",
    "node",
    "ramp",
    "store",
    "wildcard",
    "wildcards",
]

Root = TypeVar("Root", bound=Node)
Bindings = Mapping[Any, Any]
Test = Callable[[Any], object]

_COMMUTATIVE = (expr.Add, expr.Mul, expr.Min, expr.Max, expr.EQ, expr.NE)
# `and` and `or` are absent, since their first operand may guard the second.
_SWAPPED: dict[type, type[expr.BinaryExpr]] = {
    **{kind: kind for kind in _COMMUTATIVE},
    **{expr.LT: expr.GT, expr.GT: expr.LT, expr.LE: expr.GE, expr.GE: expr.LE},
}


class Match:
    """What a pattern matched: `found["k"]` by a wildcard's name, or `found[part]` for any part."""

    def __init__(self, matched: Node, bindings: Bindings) -> None:
        self.node: Any = matched
        self._bindings = bindings

    def __contains__(self, key: str | Pattern) -> bool:
        return _key_of(key) in self._bindings

    def __getitem__(self, key: str | Pattern) -> Any:
        if key not in self:
            missing = f"`{_key_of(key)}`" if isinstance(_key_of(key), str) else "that pattern"
            raise MissingNameError(f"{missing} took no part in the match\nIt has {self!r}.")
        return self._bindings[_key_of(key)]

    def __repr__(self) -> str:
        named = ((key, value) for key, value in self._bindings.items() if isinstance(key, str))
        shown = (f"{key}={getattr(value, 'name', value)}" for key, value in named)
        return f"Match({', '.join(shown)})"


def _key_of(key: str | Pattern) -> object:
    return key.name if isinstance(key, _Wildcard) and key.name else key


def _operators(kind: type[Node]) -> tuple[Callable[[Any, Any], Pattern], ...]:
    return (
        lambda self, other: node(kind, self, other),
        lambda self, other: node(kind, other, self),
    )


class Pattern:
    """The shape of a piece of TIR. Numbers and IR nodes may stand in it for themselves."""

    __array_ufunc__ = None
    __iter__ = None  # Python would otherwise index it forever.

    __add__, __radd__ = _operators(expr.Add)
    __sub__, __rsub__ = _operators(expr.Sub)
    __mul__, __rmul__ = _operators(expr.Mul)
    __truediv__, __rtruediv__ = _operators(expr.Div)
    __floordiv__, __rfloordiv__ = _operators(expr.FloorDiv)
    __mod__, __rmod__ = _operators(expr.FloorMod)
    __lt__, __gt__ = _operators(expr.LT)
    __le__, __ge__ = _operators(expr.LE)

    def __getitem__(self, indices: Any) -> Pattern:
        """Match a load, without a mask, from the buffer that this matches."""
        return self.load(*(indices if isinstance(indices, tuple) else (indices,)))

    def load(self, *indices: Any, mask: Any = None) -> Pattern:
        return node(BufferLoad, self, indices, mask)

    def where(self, test: Callable[[Match], object]) -> Pattern:
        """Add a condition on all that has been matched by the end of this part."""
        return _Guarded(self, test)

    def match(self, candidate: Node) -> Match | None:
        """Match a node itself, and not what lies within it."""
        bindings = next(_ways(self, candidate, {}), None)
        return None if bindings is None else Match(candidate, bindings)

    def find_all(self, root: Node) -> list[Match]:
        """List the matches within a function or a statement, outer ones first."""
        return [found for each in walk(root) if _is_code(each) and (found := self.match(each))]

    def rewrite(self, root: Root, replace: Callable[[Match], Node | None]) -> Root:
        """Put what `replace` gives, unless that is None, in the place of each match.

        Inner nodes go first, and the code of an intrinsic is left alone. A masked store that
        would match without its masks is replaced for the vectors in which every lane is active,
        and stays as it is for the others.
        """

        def replaced(candidate: Node) -> Any:
            for bindings in _ways(self, candidate, {}):
                result = replace(Match(candidate, bindings))
                if result is not None and result is not candidate:
                    return _fitting(result, candidate)
            return None

        def visit(candidate: Node) -> Node | None:
            result = replaced(candidate) if _is_code(candidate) else None
            if result is None and isinstance(candidate, BufferStore):
                if (whole := without_masks(candidate)) and (fast := replaced(whole.store)):
                    return IfThenElse(whole.condition, fast, candidate)
            if result is None and isinstance(candidate, SeqStmt):
                if any(isinstance(part, SeqStmt) for part in candidate.seq):
                    return sequence(candidate)
            return result

        return rewrite(root, visit, before=_intrinsic_body)

    def _extend(self, value: Any, bindings: Bindings) -> Iterator[Bindings]:
        """Yield the bindings for each way in which a value matches."""
        raise NotImplementedError


def _is_code(candidate: Node) -> bool:
    return isinstance(candidate, Stmt | PrimExpr)


def _intrinsic_body(candidate: Node) -> Node | None:
    is_marked = isinstance(candidate, AttrStmt) and candidate.attr_key == INTRINSIC_BODY
    return candidate if is_marked else None


def _fitting(new: Any, old: Node) -> Node:
    if isinstance(old, PrimExpr):
        new = expr.const(new, old.dtype) if isinstance(new, int | float) else new
        if not isinstance(new, PrimExpr) or new.dtype is not old.dtype:
            raise InvalidTypeError(
                f"`{old}` is {old.dtype}, so `{new}` cannot replace it", old.span
            )
        return new
    if not isinstance(new, Stmt):
        raise InvalidTypeError(f"only a statement can replace a statement, not `{new}`", old.span)
    return new


def _ways(wanted: Any, value: Any, bindings: Bindings) -> Iterator[Bindings]:
    if isinstance(wanted, Pattern):
        for found in wanted._extend(value, bindings):
            yield {_key_of(wanted): value, **found}
    elif isinstance(wanted, tuple | list):
        if isinstance(value, tuple) and len(value) == len(wanted):
            yield from _all_ways(list(zip(wanted, value, strict=True)), bindings)
    elif _is_literally(wanted, value):
        yield bindings


def _all_ways(pairs: Sequence[tuple[Any, Any]], bindings: Bindings) -> Iterator[Bindings]:
    if not pairs:
        yield bindings
        return
    for found in _ways(*pairs[0], bindings):
        yield from _all_ways(pairs[1:], found)


def _is_literally(wanted: Any, value: Any) -> bool:
    if isinstance(wanted, Node):
        return structural_equal(wanted, value)
    match value:
        case Broadcast():
            return _is_literally(wanted, value.value)
        case FloatImm() if isinstance(wanted, int | float):
            return structural_equal(FloatImm(value.dtype, wanted), value)
        case IntImm() | expr.StringImm():
            return bool(value.value == wanted)
    return not isinstance(value, Node) and bool(value == wanted)


@dataclasses.dataclass(frozen=True, eq=False)
class _Wildcard(Pattern):
    name: str | None
    tests: tuple[Test, ...]

    def _extend(self, value: Any, bindings: Bindings) -> Iterator[Bindings]:
        if value is None or not all(test(value) for test in self.tests):
            return
        if (key := _key_of(self)) not in bindings:
            yield bindings
        elif structural_equal(bindings[key], value):
            # Two calls with an effect may give two values, however alike they look.
            if not (isinstance(value, Node) and has_effect(value)):
                yield bindings


@dataclasses.dataclass(frozen=True, eq=False)
class _Shape(Pattern):
    kind: type[Node]
    fields: Mapping[str, Any]

    def _extend(self, value: Any, bindings: Bindings) -> Iterator[Bindings]:
        forms = [value]
        if swapped := _SWAPPED.get(type(value)):
            if not (has_effect(value.a) or has_effect(value.b)):
                forms.append(swapped(value.b, value.a))
        for form in forms:
            if isinstance(form, self.kind):
                pairs = [(wanted, getattr(form, name)) for name, wanted in self.fields.items()]
                yield from _all_ways(pairs, bindings)


@dataclasses.dataclass(frozen=True, eq=False)
class _Store(Pattern):
    target: Any
    value: Any

    def _extend(self, value: Any, bindings: Bindings) -> Iterator[Bindings]:
        if isinstance(value, BufferStore):
            target = BufferLoad(value.buffer, value.indices, value.predicate, span=value.span)
            is_left_out = value.predicate is not None and isinstance(self.target, _Wildcard)
            if not is_left_out:  # A masked access matches only a pattern that names a mask.
                yield from _all_ways([(self.target, target), (self.value, value.value)], bindings)


@dataclasses.dataclass(frozen=True, eq=False)
class _Either(Pattern):
    options: tuple[Any, ...]

    def _extend(self, value: Any, bindings: Bindings) -> Iterator[Bindings]:
        for option in self.options:
            yield from _ways(option, value, bindings)


@dataclasses.dataclass(frozen=True, eq=False)
class _Guarded(Pattern):
    inner: Pattern
    test: Callable[[Match], object]

    def _extend(self, value: Any, bindings: Bindings) -> Iterator[Bindings]:
        ways = _ways(self.inner, value, bindings)
        return (found for found in ways if self.test(Match(value, found)))


def wildcard(
    name: str | None = None,
    *,
    kind: Any = object,
    dtype: Any = None,
    lanes: int | None = None,
    where: Test | None = None,
) -> Pattern:
    """Match anything that meets the constraints, and the same thing wherever it appears again.

    Wildcards of one name are one. A scalar `dtype` allows vectors of it, unless `lanes` is 1.
    """
    tests: list[Test] = [lambda value: isinstance(value, kind)]
    if dtype is not None or lanes is not None:
        tests.append(lambda value: isinstance(value, PrimExpr | Buffer))
    if dtype is not None:
        wanted = DataType(dtype)
        tests.append(lambda value: wanted in (value.dtype, value.dtype.element))
    if lanes is not None:
        tests.append(lambda value: value.dtype.lanes == lanes)
    return _Wildcard(name, (*tests, where) if where else tuple(tests))


def wildcards(names: str, **constraints: Any) -> list[Pattern]:
    """Give a wildcard for each word: `i, j = wildcards("i j")`."""
    return [wildcard(name, **constraints) for name in names.replace(",", " ").split()]


def buffer(name: str | None = None, **constraints: Any) -> Pattern:
    """Match a buffer. Index the pattern to match a load."""
    return wildcard(name, kind=Buffer, **constraints)


def buffers(names: str, **constraints: Any) -> list[Pattern]:
    return wildcards(names, kind=Buffer, **constraints)


def constant(name: str | None = None, **constraints: Any) -> Pattern:
    """Match a scalar literal."""
    return wildcard(name, kind=IntImm | FloatImm, **constraints)


def node(kind: type[Node], *fields: Any, **named: Any) -> Pattern:
    """Match any type of node by some of its fields, given as to its constructor.

    A load or a store matches only without a mask, unless `predicate` is given.
    """
    if not (isinstance(kind, type) and issubclass(kind, Node)):
        raise InvalidTypeError(f"expected a type of node, such as `tir.Max`, not {kind!r}")
    known = [each.name for each in dataclasses.fields(kind) if each.name != "span"]
    if len(fields) > len(known) or not named.keys() <= {*known[len(fields) :]}:
        raise InvalidValueError(f"the fields of {kind.__name__} are {', '.join(known)}")
    given = dict(zip(known, fields, strict=False)) | named
    if kind in (BufferLoad, BufferStore):
        given.setdefault("predicate", None)
    return _Shape(kind, given)


def ramp(base: Any, stride: Any = 1, lanes: Any = None) -> Pattern:
    """Match a vector of indices. By default they are consecutive, and of any number."""
    return node(Ramp, base, stride, wildcard() if lanes is None else lanes)


def broadcast(value: Any, lanes: Any = None) -> Pattern:
    return node(Broadcast, value, wildcard() if lanes is None else lanes)


def call(intrinsic: str, *arguments: Any) -> Pattern:
    """Match a call of a function of TIR's own, such as `"exp"` or `"if_then_else"`."""
    name = intrinsic.removeprefix("tir.")
    if name not in INTRINSICS:
        raise MissingNameError(f"TIR has no function `{name}`\nIt has {', '.join(INTRINSICS)}.")
    return _Shape(Call, {"intrinsic": name, "args": arguments})


def store(target: Any, value: Any) -> Pattern:
    """Match `target = value`. The target is the pattern of a load, and is captured as a load."""
    return _Store(target, value)


def loop(var: Any, extent: Any, body: Any) -> Pattern:
    """Match a loop of any kind that starts at 0."""
    return node(For, var, 0, extent, body=body)


def either(*options: Any) -> Pattern:
    return _Either(options)

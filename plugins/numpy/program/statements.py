"""Structured statements over whole boxes of elements. Their expressions are TIR's.

A variable is defined once. Unlike in TIR, it and a buffer may be used after the branch or loop that
defines them, and then have the value that they had last.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

from ....ir import tir
from ....ir.arith import Analyzer
from ....ir.node import Node
from ....ir.span import Span
from ....ir.tir import Buffer, BufferLoad, PrimExpr, Var
from ....ir.traversal import post_order, rewrite, summary

__all__ = [
    "MAY_FAIL",
    "Axes",
    "Body",
    "Check",
    "Declare",
    "For",
    "If",
    "Let",
    "Reduction",
    "Stage",
    "Statement",
    "Store",
    "Swap",
    "While",
    "are_equal",
    "element_in",
    "estimate",
    "loads_in",
    "symbols_of",
    "touched",
    "walk",
    "with_loads",
]

Axes = tuple[tuple[Var, PrimExpr], ...]
"""Indices with their extents, outermost first."""
Body = Sequence["Statement"]
Symbols = frozenset[Any]
Redirection = Callable[[BufferLoad], BufferLoad]

MAY_FAIL = "may fail"
"""Stands among the symbols of whatever has a check."""


def _own_symbols(node: Node, parts: list[Symbols]) -> Symbols:
    if isinstance(node, Var | Buffer):
        return frozenset([node])
    own = [MAY_FAIL] if tir.intrinsics.is_call(node, "checked_index") else []
    return parts[0] if len(parts) == 1 and not own else frozenset(own).union(*parts)


def symbols_of(*nodes: Node) -> Symbols:
    """Give the variables and the buffers that some nodes use."""
    return frozenset().union(*(summary(each, "_symbols", _own_symbols) for each in nodes))


def loads_in(value: Node, buffers: Iterable[Buffer] | None = None) -> list[BufferLoad]:
    wanted = None if buffers is None else set(buffers)
    loads = (each for each in post_order(value) if isinstance(each, BufferLoad))
    return [each for each in loads if wanted is None or each.buffer in wanted]


def with_loads(buffers: Collection[Buffer], change: Redirection, value: Node) -> Any:
    """Change an expression's loads from some buffers."""

    def changed(node: Any) -> BufferLoad | None:
        return change(node) if isinstance(node, BufferLoad) and node.buffer in buffers else None

    return rewrite(value, changed, once=True)


def element_in(buffer: Buffer, access: BufferLoad) -> BufferLoad:
    return access.replace(buffer=buffer)


def estimate(extent: PrimExpr) -> int:
    """Give an extent, or a guess at it, for weighing costs."""
    return max(extent.value, 1) if isinstance(extent, tir.IntImm) else 128


def are_equal(first: Sequence[PrimExpr], second: Sequence[PrimExpr]) -> bool:
    """Tell whether two shapes, or the indices of two accesses, are the same."""
    normal = Analyzer().polynomial
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(a is b or normal(a) == normal(b) for a, b in pairs)


@dataclass(frozen=True, eq=False)
class Statement:
    span: Span | None = field(default=None, kw_only=True)

    @property
    def expressions(self) -> Sequence[Node]:
        return ()

    @property
    def bodies(self) -> Sequence[Body]:
        return ()

    @property
    def targets(self) -> Sequence[Buffer | Var]:
        return ()

    @cached_property
    def reads(self) -> Symbols:
        """Here and in `writes`, those of the statements inside count too."""
        inner = (each.reads for body in self.bodies for each in body)
        return symbols_of(*self.expressions).union(*inner)

    @cached_property
    def writes(self) -> Symbols:
        inner = (each.writes for body in self.bodies for each in body)
        return frozenset(self.targets).union(*inner)

    def with_expressions(self, change: Callable[[Any], Any]) -> Self:
        return self

    def with_bodies(self, change: Callable[[Body], Body]) -> Self:
        return self

    def mapped(self, change: Callable[[Any], Any], using: Symbols) -> Self:
        """Change the expressions, at any depth, of the statements that read some symbols."""
        if self.reads.isdisjoint(using):
            return self
        changed = self.with_expressions(change)
        return changed.with_bodies(lambda body: [each.mapped(change, using) for each in body])

    def with_accesses(self, buffers: Collection[Buffer], change: Redirection) -> Statement:
        """Move its own loads from some buffers, and its store to one, to other places."""
        changed = self
        if not self.reads.isdisjoint(buffers):
            changed = self.with_expressions(partial(with_loads, buffers, change))
        if isinstance(changed, Store) and changed.buffer in buffers:
            place = change(BufferLoad(changed.buffer, changed.indices))
            return replace(changed, buffer=place.buffer, indices=place.indices, is_move=False)
        return changed

    def redirected(self, buffer: Buffer, change: Redirection) -> Statement:
        """Move the loads and the stores of a buffer, at any depth, to other places."""
        changed = self.with_accesses([buffer], change)
        return changed.with_bodies(lambda body: [each.redirected(buffer, change) for each in body])

    def substituted(self, values: Mapping[Any, Any]) -> Self:
        return self.mapped(lambda each: tir.substitute(each, values), frozenset(values))


def walk(body: Body) -> Iterator[Statement]:
    for statement in body:
        yield statement
        for inner in statement.bodies:
            yield from walk(inner)


def touched(body: Body) -> Symbols:
    return frozenset().union(*(each.reads | each.writes for each in body))


@dataclass(frozen=True, eq=False)
class Let(Statement):
    var: Var
    value: PrimExpr

    @property
    def expressions(self) -> Sequence[Node]:
        return (self.value,)

    @property
    def targets(self) -> Sequence[Buffer | Var]:
        return (self.var,)

    def with_expressions(self, change: Callable[[Any], Any]) -> Self:
        return replace(self, value=change(self.value))


@dataclass(frozen=True, eq=False)
class Declare(Statement):
    """A new buffer, whose contents are undefined."""

    buffer: Buffer

    @property
    def expressions(self) -> Sequence[Node]:
        return self.buffer.shape


class Reduction(NamedTuple):
    axes: Axes
    combine: Callable[[PrimExpr, PrimExpr], PrimExpr]
    initial: PrimExpr


@dataclass(frozen=True, eq=False)
class Store(Statement):
    """Write an element for each point of a box. The points do not depend on each other."""

    buffer: Buffer
    indices: tuple[PrimExpr, ...]
    value: PrimExpr
    axes: Axes = ()
    reduction: Reduction | None = None
    is_move: bool = False
    """It copies a buffer whose contents are not needed again."""
    reads_first: bool = False
    """It reads elements that other points write, and needs their old values. See `buffering`."""

    @property
    def all_axes(self) -> Axes:
        return self.axes + self.reduction.axes if self.reduction else self.axes

    @property
    def variables(self) -> list[Var]:
        return [var for var, _ in self.axes]

    @property
    def extents(self) -> list[PrimExpr]:
        return [extent for _, extent in self.axes]

    @property
    def expressions(self) -> Sequence[Node]:
        initial = [self.reduction.initial] if self.reduction else []
        return (self.value, *self.indices, *initial, *(extent for _, extent in self.all_axes))

    @property
    def targets(self) -> Sequence[Buffer | Var]:
        return (self.buffer,)

    def covers(self, buffer: Buffer, indices: Sequence[PrimExpr]) -> bool:
        """Tell whether an access with these indices meets each element of a buffer once."""
        extents = dict(self.axes)
        one = tir.const(1)
        reached = [
            one if tir.op.is_constant(index, 0) else extents.pop(index, None)  # type: ignore[call-overload]
            for index in indices
        ]
        is_box = not extents and all(each is not None for each in reached)
        return is_box and are_equal(reached, buffer.shape)

    @cached_property
    def is_whole(self) -> bool:
        return self.covers(self.buffer, self.indices)

    def with_expressions(self, change: Callable[[Any], Any]) -> Self:
        def changed(axes: Axes) -> Axes:
            return tuple((var, change(extent)) for var, extent in axes)

        over, value = self.reduction, change(self.value)
        return replace(
            self,
            indices=tuple(map(change, self.indices)),
            value=value,
            is_move=self.is_move
            and getattr(value, "buffer", 0) is getattr(self.value, "buffer", 1),
            axes=changed(self.axes),
            reduction=over and Reduction(changed(over.axes), over.combine, change(over.initial)),
        )


@dataclass(frozen=True, eq=False)
class Swap(Statement):
    first: Buffer
    second: Buffer

    @property
    def expressions(self) -> Sequence[Node]:
        return self.first, self.second

    @property
    def targets(self) -> Sequence[Buffer | Var]:
        return self.first, self.second


@dataclass(frozen=True, eq=False)
class Stage(Statement):
    """TIR that fills some buffers, such as an operation of `te`. No pass here looks into it."""

    statement: tir.Stmt
    outputs: tuple[Buffer, ...]
    has_effect: bool = False
    inputs: tuple[Buffer, ...] = ()
    """Those that it reaches only by their addresses."""

    @property
    def expressions(self) -> Sequence[Node]:
        return (self.statement,)

    @property
    def targets(self) -> Sequence[Buffer | Var]:
        return self.outputs

    @cached_property
    def reads(self) -> Symbols:
        found = symbols_of(self.statement, *self.inputs)
        sizes = (size for each in found if isinstance(each, Buffer) for size in each.shape)
        return found | symbols_of(*sizes) | ({MAY_FAIL} if self.has_effect else set())

    def with_expressions(self, change: Callable[[Any], Any]) -> Self:
        return replace(self, statement=change(self.statement))


@dataclass(frozen=True, eq=False)
class Check(Statement):
    """Stop unless a condition holds."""

    condition: PrimExpr
    message: str
    may_wait: bool = False
    """Going on would only give a NaN or an infinity, so a loop may end before it is made."""

    @property
    def expressions(self) -> Sequence[Node]:
        return (self.condition,)

    @cached_property
    def reads(self) -> Symbols:
        return symbols_of(self.condition) | {MAY_FAIL}

    def with_expressions(self, change: Callable[[Any], Any]) -> Self:
        return replace(self, condition=change(self.condition))


@dataclass(frozen=True, eq=False)
class If(Statement):
    condition: PrimExpr
    then: Body
    otherwise: Body = ()
    label: Any = None
    """By which the code that made it can find it again."""

    @property
    def expressions(self) -> Sequence[Node]:
        return (self.condition,)

    @property
    def bodies(self) -> Sequence[Body]:
        return self.then, self.otherwise

    def with_expressions(self, change: Callable[[Any], Any]) -> Self:
        return replace(self, condition=change(self.condition))

    def with_bodies(self, change: Callable[[Body], Body]) -> Self:
        return replace(self, then=change(self.then), otherwise=change(self.otherwise))


@dataclass(frozen=True, eq=False)
class For(Statement):
    var: Var
    extent: PrimExpr
    body: Body

    @property
    def expressions(self) -> Sequence[Node]:
        return (self.extent,)

    @property
    def bodies(self) -> Sequence[Body]:
        return (self.body,)

    @property
    def targets(self) -> Sequence[Buffer | Var]:
        return (self.var,)

    def with_expressions(self, change: Callable[[Any], Any]) -> Self:
        return replace(self, extent=change(self.extent))

    def with_bodies(self, change: Callable[[Body], Body]) -> Self:
        return replace(self, body=change(self.body))


@dataclass(frozen=True, eq=False)
class While(Statement):
    flag: Buffer
    """A boolean with no dimensions, which the body clears to end the loop."""
    body: Body

    @property
    def expressions(self) -> Sequence[Node]:
        return (self.flag,)

    @property
    def bodies(self) -> Sequence[Body]:
        return (self.body,)

    def with_bodies(self, change: Callable[[Body], Body]) -> Self:
        return replace(self, body=change(self.body))

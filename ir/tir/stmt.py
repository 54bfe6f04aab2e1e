"""TIR statements."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum
from typing import Any, ClassVar

from ..dtype import DataType
from ..node import Attributes, Node, as_text, binds, converted, ignored, node
from ..symbolic import is_lookup, is_own_code
from . import op
from .buffer import Buffer, BufferRegion, MatchBufferRegion, access_dtype
from .expr import ExprOperators, IntImm, PrimExpr, Range, Var, as_expr, as_exprs, optional_expr
from .truth import is_describing, refuse_truth

__all__ = [
    "Allocate",
    "AssertStmt",
    "AttrStmt",
    "Block",
    "BlockRealize",
    "BufferStore",
    "DeclBuffer",
    "Evaluate",
    "For",
    "ForKind",
    "IfThenElse",
    "IterVar",
    "LetStmt",
    "SeqStmt",
    "Stmt",
    "While",
    "is_nothing",
    "nothing",
    "sequence",
    "statements_of",
]


class Stmt(Node):
    """The base of statements."""

    never_inside = (PrimExpr, BufferRegion, Range)


def _items(values: Iterable[Any] | None) -> tuple[Any, ...]:
    return tuple(values or ())


@node
class LetStmt(Stmt):
    """Evaluate a value once, and name it within the body."""

    var: Var = binds()
    value: PrimExpr = converted(as_expr)
    body: Stmt


@node
class AssertStmt(Stmt):
    """Stop with an error unless the condition holds, then run the body."""

    condition: PrimExpr = converted(as_expr)
    message: PrimExpr = converted(as_expr)
    body: Stmt


@node
class AttrStmt(Stmt):
    """A note on a body. It does not change what the body computes."""

    node: Any
    attr_key: str = converted(as_text)
    value: PrimExpr = converted(as_expr)
    body: Stmt


class ForKind(IntEnum):
    """How a loop should run. Its meaning is always that of the serial loop."""

    SERIAL = 0
    PARALLEL = 1
    VECTORIZED = 2
    UNROLLED = 3
    THREAD_BINDING = 4


@node
class For(Stmt):
    """A loop. `min` and `extent` are evaluated once, and an extent below 1 runs nothing."""

    loop_var: Var = binds()
    min: PrimExpr
    extent: PrimExpr
    kind: ForKind = converted(ForKind)
    body: Stmt
    thread_binding: IterVar | None = None
    annotations: Attributes = converted(Attributes.of, default=None)

    def _complete(self, fields: dict[str, Any]) -> None:
        dtype = self.loop_var.dtype
        for name in ("min", "extent"):
            bound = fields[name] = as_expr(fields[name])
            if isinstance(bound, IntImm) and dtype.is_integer and dtype.holds(bound.value):
                fields[name] = op.cast(bound, dtype)

    @property
    def range(self) -> Range:
        return Range.from_min_extent(self.min, self.extent)


@node
class While(Stmt):
    condition: PrimExpr = converted(as_expr)
    body: Stmt


@node
class BufferStore(Stmt):
    """Write an element, or a vector of them, in lane order, except where `predicate` fails."""

    buffer: Buffer
    value: PrimExpr
    indices: tuple[PrimExpr, ...] = converted(as_exprs)
    predicate: PrimExpr | None = converted(optional_expr, default=None)

    def _complete(self, fields: dict[str, Any]) -> None:
        if not isinstance(self.value, PrimExpr):
            fields["value"] = op.cast(fields["value"], access_dtype(self.buffer, self.indices))


@node
class Allocate(Stmt):
    """Uninitialized memory that lives as long as the body. A `DeclBuffer` gives it a shape."""

    buffer_var: Var = binds()
    dtype: DataType = converted(DataType)
    extents: tuple[PrimExpr, ...] = converted(as_exprs)
    condition: PrimExpr = converted(as_expr)
    body: Stmt
    annotations: Attributes = converted(Attributes.of, default=None)


@node
class DeclBuffer(Stmt):
    """Define a buffer over memory that exists already."""

    buffer: Buffer = binds()
    body: Stmt


@node
class SeqStmt(Stmt):
    """Statements in order. `sequence` makes one that is flat."""

    seq: tuple[Stmt, ...] = converted(tuple)

    def __getitem__(self, index: int) -> Stmt:
        return self.seq[index]

    def __len__(self) -> int:
        return len(self.seq)

    def __bool__(self) -> bool:
        return True


@node
class IfThenElse(Stmt):
    condition: PrimExpr = converted(as_expr)
    then_case: Stmt
    else_case: Stmt | None = None


@node
class Evaluate(Stmt):
    """Evaluate an expression for its effect."""

    value: PrimExpr = converted(as_expr)


@node
class IterVar(ExprOperators, Node):
    """A block's iterator, with its domain. Its type is a label, which legality never trusts."""

    DataPar: ClassVar[int] = 0
    ThreadIndex: ClassVar[int] = 1
    CommReduce: ClassVar[int] = 2
    Ordered: ClassVar[int] = 3
    Opaque: ClassVar[int] = 4

    dom: Range
    var: Var = binds()
    iter_type: int
    thread_tag: str = ""

    def _complete(self, fields: dict[str, Any]) -> None:
        if isinstance(fields["dom"], tuple | list):
            fields["dom"] = Range(*fields["dom"])
        if isinstance(fields["var"], str):
            fields["var"] = Var(fields["var"], self.dom.extent.dtype)

    @property
    def dtype(self) -> DataType:
        return self.var.dtype

    def as_expr(self) -> PrimExpr:
        return self.var

    def __hash__(self) -> int:
        if is_describing() and not is_own_code() and is_lookup():
            refuse_truth(f"a search for `{self.var}`")
        return object.__hash__(self)


@node
class Block(Stmt):
    """The unit of scheduling.

    `init` runs before the body whenever every reduction iterator is at the start of its domain.
    `alloc_buffers` are fresh, and uninitialized, each time that the block runs. `reads` and
    `writes` are what the author declared, and may be wrong.
    """

    visited_first = ("iter_vars", "alloc_buffers", "match_buffers", "reads", "writes", "init")

    iter_vars: tuple[IterVar, ...] = converted(_items)
    reads: tuple[BufferRegion, ...] = converted(_items)
    writes: tuple[BufferRegion, ...] = converted(_items)
    name_hint: str = ignored()
    body: Stmt
    init: Stmt | None = None
    alloc_buffers: tuple[Buffer, ...] = binds(_items, default=())
    match_buffers: tuple[MatchBufferRegion, ...] = converted(_items, default=())
    annotations: Attributes = converted(Attributes.of, default=None)


@node
class BlockRealize(Stmt):
    """Run a block with its iterators bound to these values, if the predicate holds."""

    iter_values: tuple[PrimExpr, ...] = converted(as_exprs)
    predicate: PrimExpr = converted(as_expr)
    block: Block

    @property
    def bindings(self) -> dict[Var, PrimExpr]:
        variables = (iterator.var for iterator in self.block.iter_vars)
        return dict(zip(variables, self.iter_values, strict=True))


def nothing() -> Stmt:
    """Give the statement that does nothing."""
    return Evaluate(as_expr(0))


def is_nothing(statement: Stmt) -> bool:
    return isinstance(statement, Evaluate) and isinstance(statement.value, IntImm)


def statements_of(statement: Stmt) -> tuple[Stmt, ...]:
    """Give the statements of a sequence, or else the one statement."""
    return statement.seq if isinstance(statement, SeqStmt) else (statement,)


def sequence(*statements: Stmt | None) -> Stmt:
    """Put statements in order, without nested sequences or statements that do nothing."""
    flat: list[Stmt] = []
    pending = list(reversed(statements))
    while pending:
        statement = pending.pop()
        if isinstance(statement, SeqStmt):
            pending += reversed(statement.seq)
        elif statement is not None and not is_nothing(statement):
            flat.append(statement)
    return SeqStmt(tuple(flat)) if len(flat) > 1 else flat[0] if flat else nothing()

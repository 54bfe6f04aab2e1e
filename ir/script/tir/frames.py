"""The statements under construction: one frame for each `for`, `with`, branch and function."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ...arith import infer_block_regions
from ...error import DiagnosticError
from ...node import Node
from ...span import Span
from ...tir import (
    Block,
    BlockRealize,
    Buffer,
    BufferRegion,
    BufferStore,
    Evaluate,
    For,
    IfThenElse,
    IterVar,
    LetStmt,
    MatchBufferRegion,
    PrimExpr,
    PrimFunc,
    Range,
    SeqStmt,
    Stmt,
    Var,
    const,
    reads_memory,
    sequence,
    substitute,
    uses_any,
    variables_in,
)
from ...tir.limits import check_limits
from ...tir.sharing import with_shared_values_named
from ...tir.truth import describing
from ...traversal import walk
from ...type import Type
from ..evaluator import stamp

__all__ = [
    "BlockFrame",
    "Builder",
    "Frame",
    "FunctionFrame",
    "InitFrame",
    "LoopFrame",
    "SequenceFrame",
    "WeakLetFrame",
    "WrapperFrame",
    "current_builder",
    "is_root_like",
    "needs_root",
]

FrameType = TypeVar("FrameType", bound="Frame")
NodeType = TypeVar("NodeType", bound=Node)

_current: ContextVar[Builder | None] = ContextVar("builder", default=None)


@dataclass(eq=False, kw_only=True)
class Frame:
    """A body being collected."""

    value: Any = None
    """What `as`, or the loop's target, names."""
    span: Span | None = None
    items: list[Stmt | WrapperFrame] = field(default_factory=list)

    def body(self) -> Stmt:
        following: list[Stmt] = []
        for item in reversed(self.items):
            if isinstance(item, WrapperFrame):
                following = [item.around(self._joined(following))]
            else:
                following.append(item)
        return self._joined(following)

    def _joined(self, backwards: list[Stmt]) -> Stmt:
        return backwards[0] if len(backwards) == 1 else self.placed(sequence(*reversed(backwards)))

    def placed(self, node: NodeType) -> NodeType:
        if self.span:
            stamp(node, self.span)
        return node

    def close(self, parent: Frame) -> Stmt | None:
        """Give the statement that the frame adds to its parent."""
        return None


@dataclass(eq=False)
class WrapperFrame(Frame):
    """Statements with one body each, outermost first. Used without `with`, they take the rest."""

    heads: list[Stmt]
    prologue: list[Stmt] = field(default_factory=list)

    def around(self, body: Stmt) -> Stmt:
        if self.prologue:
            body = sequence(*self.prologue, body)
        for head in reversed(self.heads):
            body = self.placed(head.replace(body=body))
        return body

    def close(self, parent: Frame) -> Stmt:
        return self.around(self.body())


class WeakLetFrame(WrapperFrame):
    """A variable for each form of a weak float. Only those that the body uses are defined."""

    def around(self, body: Stmt) -> Stmt:
        used = set(variables_in(body))
        heads = [head for head in self.heads if isinstance(head, LetStmt) and head.var in used]
        return WrapperFrame([*heads] or self.heads[:1], span=self.span).around(body)


@dataclass(eq=False)
class LoopFrame(Frame):
    """Nested loops, outermost first."""

    loops: list[For]
    setup: list[Stmt] = field(default_factory=list)
    """Bindings of the bounds that must be evaluated once, before the loops."""

    def close(self, parent: Frame) -> Stmt:
        return WrapperFrame([*self.setup, *self.loops], span=self.span).around(self.body())


class SequenceFrame(Frame):
    """Statements kept exactly as written, where other bodies drop those that do nothing."""

    def close(self, parent: Frame) -> Stmt:
        statements = tuple(item for item in self.items if isinstance(item, Stmt))
        if len(statements) != len(self.items):
            raise DiagnosticError("directly in `T.sequence()`, write definitions as `with` blocks")
        return self.placed(SeqStmt(statements))


@dataclass(eq=False, kw_only=True)
class _HeaderFrame(Frame):
    """A block or a function: a body whose statements also fill in a header."""

    allocations: list[Buffer] = field(default_factory=list)
    annotations: dict[str, Any] = field(default_factory=dict)

    def hoisted(self, whole: NodeType, header: list[Node]) -> NodeType:
        """Put values in the place of the body's variables that the header, outside it, uses."""
        heads = (h for item in self.items if isinstance(item, WrapperFrame) for h in item.heads)
        bound = {head.var: head.value for head in heads if isinstance(head, LetStmt)}
        values: dict[Var, PrimExpr] = {}

        def resolve(part: Node, user: Node) -> None:
            for variable in variables_in(part):
                if variable in bound and variable not in values:
                    if reads_memory(bound[variable]):
                        raise DiagnosticError(
                            f"`{variable.name}` is read from memory too late for this use\n"
                            "Write its expression here, or define it before the block.",
                            user.span,
                        )
                    resolve(bound[variable], user)
                    values[variable] = substitute(bound[variable], values)

        for part in header if bound else ():
            resolve(part, part)
        return substitute(whole, values)


@dataclass(eq=False)
class BlockFrame(_HeaderFrame):
    name: str
    realized: bool = True
    iterators: list[IterVar] = field(default_factory=list)
    bindings: list[PrimExpr] = field(default_factory=list)
    predicate: PrimExpr | None = None
    reads: list[BufferRegion] | None = None
    writes: list[BufferRegion] | None = None
    matches: list[MatchBufferRegion] = field(default_factory=list)
    init: Stmt | None = None

    def close(self, parent: Frame) -> Stmt:
        block = Block(
            tuple(self.iterators),
            tuple(self.reads or ()),
            tuple(self.writes or ()),
            self.name,
            self.body(),
            self.init,
            tuple(self.allocations),
            tuple(self.matches),
            self.annotations,  # type: ignore[arg-type]
        )
        predicate = const(True) if self.predicate is None else self.predicate
        declared = BlockRealize(tuple(self.bindings), predicate, block)
        header = [part for part in block.children() if part is not block.body]
        declared = self.placed(self.hoisted(declared, [*self.bindings, predicate, *header]))
        completed = declared
        if self.reads is None or self.writes is None:
            block = declared.block
            reads, writes = infer_block_regions(block)
            block = block.replace(
                reads=reads if self.reads is None else block.reads,
                writes=writes if self.writes is None else block.writes,
            )
            for region in (*block.reads, *block.writes):
                self.placed(region)
            completed = declared.replace(block=block)
        if isinstance(parent, FunctionFrame):
            parent.as_declared[completed] = declared
        return completed if self.realized else completed.block


class InitFrame(Frame):
    def close(self, parent: Frame) -> None:
        if not isinstance(parent, BlockFrame):
            raise DiagnosticError("`T.init()` belongs directly in a `T.block`")
        if parent.init is not None:
            raise DiagnosticError("the block has a `T.init()` already")
        parent.init = self.body()


def is_root_like(body: Stmt) -> bool:
    return isinstance(body, BlockRealize) and not body.block.iter_vars


def needs_root(body: Stmt) -> bool:
    """Tell whether a function's body gets a root block even if it allocates nothing."""
    statements = walk(body, lambda node: isinstance(node, Stmt))
    return not is_root_like(body) and any(isinstance(node, Block) for node in statements)


@dataclass(eq=False, kw_only=True)
class FunctionFrame(_HeaderFrame):
    parameters: list[Var] = field(default_factory=list)
    buffers: dict[Var, Buffer] = field(default_factory=dict)
    return_type: Type | None = None
    root_annotations: dict[str, Any] = field(default_factory=dict)
    as_declared: dict[Stmt, Stmt] = field(default_factory=dict)
    """Top-level blocks without their inferred regions, which a root block does not get."""

    def function(self, *, root_block: bool = True) -> PrimFunc:
        body = self.body()
        if self.allocations or self.root_annotations or (root_block and needs_root(body)):
            root = Block((), (), (), "root", body, alloc_buffers=tuple(self.allocations))
            body = BlockRealize((), const(True), root.replace(annotations=self.root_annotations))
        elif is_root_like(body):
            body = self.as_declared.get(body, body)
        parts: tuple[Any, ...] = (self.return_type, self.buffers, self.annotations)
        function = PrimFunc(tuple(self.parameters), body, *parts)
        return self.placed(self.hoisted(function, [*self.buffers.values(), *self.allocations]))


class Builder:
    """The open frames of one function, which the functions of `T` add to."""

    def __init__(self, outermost: Frame) -> None:
        self.frames = [outermost]
        self.header_buffers: set[Buffer] = set()
        """Those that a function or a block defines. Any other needs a `DeclBuffer`."""
        self.domains: dict[Var, Range] = {}
        """Those of the loops and block iterators so far, for `T.axis.remap`."""

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            with describing(self._is_size):
                yield
        finally:
            _current.reset(token)

    def _is_size(self, var: Var) -> bool:
        function = self.frames[0]
        buffers = function.buffers.values() if isinstance(function, FunctionFrame) else ()
        return any(uses_any(buffer, {var}) for buffer in buffers)

    @contextmanager
    def inside(self, frame: Frame) -> Iterator[None]:
        if isinstance(frame, LoopFrame):
            self.domains.update((loop.loop_var, loop.range) for loop in frame.loops)
        self.frames.append(frame)
        yield
        self.frames.pop()
        if (statement := frame.close(self.frames[-1])) is not None:
            self.add(statement)

    def add(self, item: Stmt | WrapperFrame) -> None:
        if isinstance(item, WrapperFrame):
            item.heads = list(map(_finished, item.heads))
        self.frames[-1].items.append(item if isinstance(item, WrapperFrame) else _finished(item))

    def innermost(self, kind: type[FrameType], construct: str) -> FrameType:
        frame = self.frames[-1]
        if not isinstance(frame, kind):
            place = "a `T.block`" if kind is BlockFrame else "the function's body"
            raise DiagnosticError(f"`T.{construct}` belongs directly in {place}")
        return frame


def _finished(statement: Stmt) -> Stmt:
    if isinstance(statement, BufferStore | LetStmt | Evaluate | IfThenElse):
        statement = with_shared_values_named(statement)
    for part in statement.child_nodes:
        if isinstance(part, PrimExpr):
            check_limits(part, "this expression")
    return statement


def current_builder(construct: str) -> Builder:
    builder = _current.get()
    if builder is None:
        raise DiagnosticError(f"`T.{construct}` works only inside a `T.prim_func`")
    return builder

"""Which memory a statement may touch at all: the coarse question, asked before any fine one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ...ir import tir
from ...ir.node import Node
from ...ir.tir import Stmt, Var
from ...ir.tir.tensor_intrinsic import window_access
from .paths import inner_statements

__all__ = ["Usage", "UsageFinder", "memory_users", "own_parts"]


class Usage(NamedTuple):
    """Memory is named by its `data` variable. What a block allocates is left out."""

    reads: frozenset[Var]
    writes: frozenset[Var]
    returns: bool

    @property
    def memory(self) -> frozenset[Var]:
        return self.reads | self.writes

    def clashes(self, other: Usage) -> frozenset[Var]:
        """Give the memory that both touch and at least one writes."""
        return self.writes & other.memory | self.reads & other.writes


class _Summary(NamedTuple):
    own: Usage
    """The usage of the statement's own expressions, without the statements inside it."""
    whole: Usage
    users: dict[Var, Stmt | None]


_UNUSED = Usage(frozenset(), frozenset(), False)
# Statements are immutable, so results are memoized and a step analyzes only its new ones.
_known: WeakKeyDictionary[Stmt, _Summary] = WeakKeyDictionary()


class UsageFinder:
    """Answers for statements at one place, where windows and pointers stand for their memory."""

    def __init__(self, enclosing: Iterable[Stmt]) -> None:
        self._sources: dict[Var, Var] = {}
        for outer in enclosing:
            if isinstance(outer, tir.Block):
                for window in outer.match_buffers:
                    self._sources[window.buffer.data] = self.memory(window.source.buffer.data)
            elif isinstance(outer, tir.LetStmt) and outer.var.dtype == "handle":
                for source in _summary(outer).own.memory - {outer.var}:
                    self._sources[outer.var] = self.memory(source)

    def memory(self, data: Var) -> Var:
        return self._sources.get(data, data)

    def __call__(self, statement: Stmt) -> Usage:
        usage = _summary(statement).whole
        if not self._sources:
            return usage
        reads, writes = (frozenset(map(self.memory, each)) for each in usage[:2])
        return Usage(reads, writes, usage.returns)

    def users(self, statement: Stmt, memory: Set[Var]) -> Iterator[Stmt]:
        """Yield, in order, the outermost blocks and other statements that touch some memory."""
        if memory.isdisjoint(self(statement).memory):
            return
        own = map(self.memory, _summary(statement).own.memory)
        if isinstance(statement, tir.BlockRealize) or not memory.isdisjoint(own):
            yield statement
        if not isinstance(statement, tir.BlockRealize):
            for inner in inner_statements(statement):
                yield from self.users(inner, memory)


def memory_users(statement: Stmt) -> dict[Var, Stmt | None]:
    """Give, for all memory that a statement names, the one statement in it that does, or None."""
    return _summary(statement).users


def own_parts(statement: Stmt) -> list[Node]:
    """List what a statement evaluates itself, which leaves out the regions that blocks declare."""
    if isinstance(statement, tir.SeqStmt):
        return []
    if isinstance(statement, tir.Block):
        return [window.source for window in statement.match_buffers]
    parts = [child for child in statement.children() if not isinstance(child, Stmt)]
    if isinstance(statement, tir.DeclBuffer):
        return parts + [
            part for part in statement.buffer.parts() if part is not statement.buffer.data
        ]
    return parts


def _summary(statement: Stmt) -> _Summary:
    if (summary := _known.get(statement)) is None:
        own, named = _own_usage(statement)
        parts = [own] if own is not _UNUSED else []
        users: dict[Var, Stmt | None] = {}
        for inner in inner_statements(statement):
            _, usage, inside = _summary(inner)
            parts.append(usage)
            for memory in inside:
                users[memory] = None if memory in users else inner
        users.update(dict.fromkeys(named))
        summary = _known[statement] = _Summary(own, _seen_from_outside(statement, parts), users)
    return summary


def _seen_from_outside(statement: Stmt, parts: list[Usage]) -> Usage:
    if len(parts) == 1 and not isinstance(statement, tir.Block | tir.Allocate):
        return parts[0]
    reads = {data for part in parts for data in part.reads}
    writes = {data for part in parts for data in part.writes}
    if isinstance(statement, tir.Block):
        writes -= {each.data for each, mode in window_access(statement).items() if mode == "r"}
    for touched in (reads, writes):
        if isinstance(statement, tir.Block):
            for window in reversed(statement.match_buffers):
                if window.buffer.data in touched:
                    touched.remove(window.buffer.data)
                    touched.add(window.source.buffer.data)
            touched.difference_update(buffer.data for buffer in statement.alloc_buffers)
        elif isinstance(statement, tir.Allocate):
            touched.discard(statement.buffer_var)
    return Usage(frozenset(reads), frozenset(writes), any(part.returns for part in parts))


def _own_usage(statement: Stmt) -> tuple[Usage, list[Var]]:
    """Give what a statement does itself, and all the memory that it mentions."""
    reads: set[Var] = set()
    writes = {statement.buffer.data} if isinstance(statement, tir.BufferStore) else set()
    named: list[Var] = []
    returns = False
    pending = own_parts(statement)
    if isinstance(statement, tir.Block):
        pending += [size for buffer in statement.alloc_buffers for size in buffer.shape]
        if statement.init is not None:  # These say when it runs.
            pending += [iterator.dom.min for iterator in statement.iter_vars]
    while pending:
        match node := pending.pop():
            case Var():
                if node.dtype == "handle":
                    reads.add(node)
                    writes.add(node)
            case tir.Buffer():
                named.append(node.data)
            case tir.BufferLoad():
                reads.add(node.buffer.data)
            case tir.Call(intrinsic="tvm_access_ptr", args=(_, Var() as data, *place, mask)):
                if tir.op.is_constant(mask, 1):
                    reads.add(data)
                    pending += place
                    continue
            case tir.Call(intrinsic="address_of", args=(tir.BufferLoad() as element,)):
                writes.add(element.buffer.data)
            case tir.Call(intrinsic="ret"):
                returns = True
        pending += node.children()
    if not (reads or writes or returns):
        return _UNUSED, named
    return Usage(frozenset(reads), frozenset(writes), returns), [*named, *reads, *writes]

"""Which memory a statement may touch at all: the coarse question, asked before any fine one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ...ir import tir
from ...ir.node import Node
from ...ir.tir import Stmt, Var
from ...ir.traversal import walk

__all__ = ["Usage", "UsageFinder"]


class Usage(NamedTuple):
    """Memory is named by its `data` variable. What a block allocates is its own affair."""

    reads: frozenset[Var]
    writes: frozenset[Var]
    returns: bool

    @property
    def memory(self) -> frozenset[Var]:
        return self.reads | self.writes

    def clashes(self, other: Usage) -> frozenset[Var]:
        """Give the memory that both touch and at least one writes."""
        return self.writes & other.memory | self.reads & other.writes


# Statements are immutable, so a step pays only for those that it has made.
_known: WeakKeyDictionary[Stmt, Usage] = WeakKeyDictionary()


class UsageFinder:
    """Answers for statements at one place, where windows and pointers stand for their memory."""

    def __init__(self, enclosing: Iterable[Stmt]) -> None:
        self._sources: dict[Var, Var] = {}
        for outer in enclosing:
            if isinstance(outer, tir.Block):
                for window in outer.match_buffers:
                    self._sources[window.buffer.data] = self.memory(window.source.buffer.data)
            elif isinstance(outer, tir.LetStmt) and outer.var.dtype == "handle":
                for source in _own_usage(outer).memory - {outer.var}:
                    self._sources[outer.var] = self.memory(source)

    def memory(self, data: Var) -> Var:
        return self._sources.get(data, data)

    def __call__(self, statement: Stmt) -> Usage:
        usage = _usage(statement)
        if not self._sources:
            return usage
        reads, writes = (frozenset(map(self.memory, each)) for each in usage[:2])
        return Usage(reads, writes, usage.returns)

    def users(self, statement: Stmt, memory: Set[Var]) -> Iterator[Stmt]:
        """Yield, in order, the outermost blocks and other statements that touch some memory."""
        if memory.isdisjoint(self(statement).memory):
            return
        own = map(self.memory, _own_usage(statement).memory)
        if isinstance(statement, tir.BlockRealize) or not memory.isdisjoint(own):
            yield statement
        if not isinstance(statement, tir.BlockRealize):
            for inner in statement.children():
                if isinstance(inner, Stmt):
                    yield from self.users(inner, memory)


def _usage(statement: Stmt) -> Usage:
    if (usage := _known.get(statement)) is None:
        inner = [_usage(child) for child in statement.children() if isinstance(child, Stmt)]
        parts = [_own_usage(statement), *inner]
        reads = {data for part in parts for data in part.reads}
        writes = {data for part in parts for data in part.writes}
        if isinstance(statement, tir.Block):
            for touched in (reads, writes):
                for window in reversed(statement.match_buffers):
                    if window.buffer.data in touched:
                        touched.remove(window.buffer.data)
                        touched.add(window.source.buffer.data)
                touched.difference_update(buffer.data for buffer in statement.alloc_buffers)
        elif isinstance(statement, tir.Allocate):
            reads.discard(statement.buffer_var)
            writes.discard(statement.buffer_var)
        returns = any(part.returns for part in parts)
        usage = _known[statement] = Usage(frozenset(reads), frozenset(writes), returns)
    return usage


def _own_usage(statement: Stmt) -> Usage:
    """Look at a statement's own expressions, and not at the statements inside it."""
    reads: set[Var] = set()
    writes: set[Var] = set()
    returns = False

    def enter(node: Node) -> bool:
        match node:
            case tir.Call(
                intrinsic="tvm_access_ptr", args=(_, Var() as data, *_, tir.IntImm(value=1))
            ):
                reads.add(data)
                return False
        return node is statement or not isinstance(node, Stmt | tir.BufferRegion)

    for node in walk(statement, enter):
        match node:
            case tir.BufferLoad():
                reads.add(node.buffer.data)
            case tir.BufferStore() if node is statement:
                writes.add(node.buffer.data)
            case Var(dtype="handle") as data:
                reads.add(data)
                writes.add(data)
            case tir.Call(intrinsic="address_of", args=(tir.BufferLoad() as element,)):
                writes.add(element.buffer.data)
            case tir.Call(intrinsic="ret"):
                returns = True
    return Usage(frozenset(reads), frozenset(writes), returns)

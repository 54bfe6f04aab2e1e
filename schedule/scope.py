"""The dependencies among the children of one block."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from ..ir import arith
from ..ir.tir import Buffer, Var
from .error import Refusal
from .sref import StmtSRef

__all__ = ["BlockScope", "DepKind", "Dependency", "accessed_buffers"]


class DepKind(IntEnum):
    """Read after write, write after write, write after read, or unknown."""

    RAW = 0
    WAW = 1
    WAR = 2
    OPAQUE = 3


@dataclass(frozen=True, slots=True)
class Dependency:
    """`dst` stands after `src`, and they share a buffer that at least one of them writes."""

    src: StmtSRef
    dst: StmtSRef
    kind: DepKind


def accessed_buffers(block: StmtSRef) -> tuple[Sequence[Buffer], Sequence[Buffer]]:
    """Give what a block really reads and writes, whatever it declares."""
    return block.memoized("buffers", [block.stmt], lambda: arith.accessed_buffers(block.block))


class BlockScope:
    """A snapshot of a block's children, and of the buffers that they really access.

    Edges are worked out when asked for: n writers of one buffer have n * n / 2 of them.
    """

    def __init__(self, children: Sequence[StmtSRef]) -> None:
        self.children = tuple(children)
        self.buffer_readers: dict[Buffer, list[StmtSRef]] = {}
        self.buffer_writers: dict[Buffer, list[StmtSRef]] = {}
        self._places = {child: place for place, child in enumerate(children)}
        # These go by `data`, since two buffers may view the same memory.
        self._read: dict[StmtSRef, set[Var]] = {}
        self._written: dict[StmtSRef, set[Var]] = {}
        self._users: defaultdict[Var, set[StmtSRef]] = defaultdict(set)
        for child in children:
            reads, writes = accessed_buffers(child)
            for buffers, blocks in ((reads, self.buffer_readers), (writes, self.buffer_writers)):
                for buffer in buffers:
                    blocks.setdefault(buffer, []).append(child)
                    self._users[buffer.data].add(child)
            self._read[child] = {buffer.data for buffer in reads}
            self._written[child] = {buffer.data for buffer in writes}

    def get_deps_by_src(self, block: StmtSRef) -> list[Dependency]:
        """List the edges from a child to those after it."""
        later = (other for other in self._neighbors(block) if self.precedes(block, other))
        return [edge for other in later for edge in self._edges(block, other)]

    def get_deps_by_dst(self, block: StmtSRef) -> list[Dependency]:
        """List the edges to a child from those before it."""
        earlier = (other for other in self._neighbors(block) if self.precedes(other, block))
        return [edge for other in earlier for edge in self._edges(other, block)]

    def producers(self, block: StmtSRef) -> list[StmtSRef]:
        """List the earlier children that write a buffer which this one reads or writes."""
        edges = self.get_deps_by_dst(block)
        return list(dict.fromkeys(edge.src for edge in edges if edge.kind != DepKind.WAR))

    def consumers(self, block: StmtSRef) -> list[StmtSRef]:
        """List the later children that read or write a buffer which this one writes."""
        edges = self.get_deps_by_src(block)
        return list(dict.fromkeys(edge.dst for edge in edges if edge.kind != DepKind.WAR))

    def precedes(self, first: StmtSRef, second: StmtSRef) -> bool:
        return self._places[first] < self._places[second]

    def _neighbors(self, block: StmtSRef) -> list[StmtSRef]:
        if block not in self._places:
            raise Refusal(f"{block} is not a child of this scope's block")
        memory = self._read[block] | self._written[block]
        users = {user for data in memory for user in self._users[data]}
        return sorted(users, key=self._places.__getitem__)

    def _edges(self, source: StmtSRef, target: StmtSRef) -> Iterator[Dependency]:
        for kind, before, after in (
            (DepKind.RAW, self._written, self._read),
            (DepKind.WAW, self._written, self._written),
            (DepKind.WAR, self._read, self._written),
        ):
            if not before[source].isdisjoint(after[target]):
                yield Dependency(source, target, kind)

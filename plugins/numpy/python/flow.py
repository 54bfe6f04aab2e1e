"""A function's control flow: the order of its blocks, dominators, loops and live registers."""

from __future__ import annotations

import linecache
from functools import cached_property, lru_cache
from types import CodeType
from typing import Any

from ....ir.span import Span
from .bytecode import Instruction, Kind, decode

__all__ = ["Flow", "flow_of"]

_STRAIGHT = (Kind.CALL, Kind.MOVE, Kind.UNPACK)
_NEED_A_FRAME = {"locals", "vars", "dir", "eval", "exec", "globals", "__exit__"}


@lru_cache(maxsize=256)
def _flow_of(code: CodeType, filename: str) -> Flow:
    return Flow(code)


def flow_of(code: CodeType) -> Flow:
    return _flow_of(code, code.co_filename)  # Equal code may stand in another file.


class Flow:
    """A position is the number of an instruction, and a block is known by its first."""

    def __init__(self, code: CodeType) -> None:
        self.code, self.instructions = code, decode(code)
        self.block_of: list[int] = []
        self.successors: dict[int, list[int]] = {}
        start = 0
        for position, each in enumerate(self.instructions):
            self.block_of.append(start)
            if each.kind not in _STRAIGHT:
                self.successors[start], start = list(each.targets), position + 1
        self.rank = {block: rank for rank, block in enumerate(self._reverse_post_order())}
        """A block comes after all that lead to it, except along a loop's back edge."""
        self.predecessors: dict[int, list[int]] = {block: [] for block in self.rank}
        for block in self.rank:
            for target in self.successors[block]:
                self.predecessors[target].append(block)
        self.dominators: dict[int, frozenset[int]] = {}
        for block in self.rank:
            known = [self.dominators[e] for e in self.predecessors[block] if e in self.dominators]
            shared = frozenset.intersection(*known) if known else frozenset()
            self.dominators[block] = shared | {block}
        self.loops = {header: body for header in self.rank if (body := self._loop(header))}
        """The blocks of each loop, by its header."""
        self._spans: dict[int, Span] = {}

    def _reverse_post_order(self) -> list[int]:
        order, seen = [], {0}
        stack = [(0, iter(reversed(self.successors[0])))]
        while stack:
            if (block := next((e for e in stack[-1][1] if e not in seen), None)) is None:
                order.append(stack.pop()[0])
            else:
                seen.add(block)
                stack.append((block, iter(reversed(self.successors[block]))))
        return order[::-1]

    def _loop(self, header: int) -> set[int]:
        pending = [each for each in self.predecessors[header] if header in self.dominators[each]]
        body = {header} if pending else set()
        while pending:
            if (block := pending.pop()) not in body:
                body.add(block)
                pending += self.predecessors[block]
        return body

    @cached_property
    def live(self) -> list[frozenset[str]]:
        """The registers whose values may be read, before each instruction."""
        live: list[frozenset[str]] = [frozenset()] * len(self.instructions)
        is_changed = True
        while is_changed:
            is_changed = False
            for position in reversed(range(len(live))):
                each = self.instructions[position]
                following = [position + 1] if each.kind in _STRAIGHT else each.targets
                after = frozenset().union(*(live[target] for target in following))
                used = (operand for operand in each.operands if isinstance(operand, str))
                before = after.difference(each.results).union(used)
                is_changed |= before != live[position]
                live[position] = before
        return live

    @cached_property
    def is_resumable(self) -> bool:
        """Whether Python can run any part of it, in a frame that is not the function's own."""
        operands = (operand for each in self.instructions for operand in each.operands)
        names = {e.value for e in operands if not isinstance(e, str) and type(e.value) is str}
        kinds = {each.kind for each in self.instructions}
        return not (kinds & {Kind.UNSUPPORTED, Kind.YIELD} or names & _NEED_A_FRAME)

    def span(self, position: int, scope: dict[str, Any] | None = None) -> Span:
        if position not in self._spans:
            self._spans[position] = self._span(self.instructions[position], scope)
        return self._spans[position]

    def _span(self, instruction: Instruction, scope: dict[str, Any] | None) -> Span:
        first, last, start, end = instruction.place or (None,) * 4
        line = first or self.code.co_firstlineno
        text = linecache.getline(self.code.co_filename, line, scope)
        offsets = start or 0, end if last == first else None  # In bytes.
        begin, stop = (len(text.encode()[:at].decode(errors="ignore")) for at in offsets)
        return Span(self.code.co_filename, line, begin, stop, text)

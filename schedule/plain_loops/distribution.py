"""Loop distribution: making perfect nests of loops that hold several statements.

```
for i:                          for i: s[i] = 0
    s = 0                       for i, k: s[i] += A[i, k]
    for k: s += A[i, k]    ->   for i: B[i] = s[i] / n
    B[i] = s / n
```

A scalar that passes between the statements gets an element for each iteration. Scheduling joins
the nests again in tiles, which shrinks it.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations, groupby, pairwise
from typing import Any

from ...ir import tir
from ...ir.arith import Analyzer
from ...ir.node import Node
from ...ir.tir import Block, Buffer, BufferLoad, BufferStore, For, PrimFunc, Stmt
from ...ir.tir.intrinsics import has_call
from ...ir.traversal import find, rewrite
from ..analysis import (
    Access,
    Enclosing,
    are_instances_distinct,
    changes_under,
    collect_accesses,
    conflict_between,
    earlier,
    is_covered,
)
from .scalars import is_scalar
from .scopes import is_scope, is_stage

__all__ = ["Distributor", "loop_variables"]

_MOST_PARTS = 32
"""Every pair of a loop's parts is tested for dependences."""


def loop_variables(enclosing: Enclosing) -> list[tir.Var]:
    return [each.loop_var for each in enclosing if isinstance(each, For)]


def _uses(statement: Node, buffer: Buffer) -> bool:
    return any(each is buffer for each in find(statement, Buffer))


def _is_written_first(buffer: Buffer, statement: Stmt, enclosing: Enclosing) -> bool:
    """Try to prove that a statement reads only those elements of a buffer that it has written."""
    own = [each for each in collect_accesses(statement, enclosing) if each.memory is buffer.data]
    writes, same = [each for each in own if each.is_write], loop_variables(enclosing)
    return all(is_covered(each, writes, same, ordered=True) for each in own if not each.is_write)


class Distributor:
    def __init__(self, function: PrimFunc, root: Block, depths: dict[Buffer, int]) -> None:
        """`depths` has the loops around each scalar's allocation, and gains those of its copies."""
        self.function, self.root, self.depths = function, root, depths
        self.is_mixed = function.has_nonzero_attr(tir.PLAIN_LOOPS)
        self.expanded: list[Buffer] = []
        self.allocated = list(root.alloc_buffers)

    def run(self) -> tuple[Block, list[Buffer]]:
        """Give the new root block, and apart from its buffers those that scalars have become."""
        scalars = [each for each in self.allocated if is_scalar(each, self.root.body)]
        body = self._visit(self.root.body, [self.function, self.root], scalars)
        used = set(find(body, Buffer))
        kept = [each for each in self.allocated if each in used or each not in scalars]
        root = self.root.replace(body=body, alloc_buffers=kept)
        return root, [each for each in self.expanded if each in used]

    def _visit(self, statement: Stmt, enclosing: Enclosing, own: list[Buffer]) -> Stmt:
        """`own` are the scalars that nothing outside the statement uses."""
        inside = [*enclosing, statement]
        match statement:
            case tir.SeqStmt():
                return self._visit_sequence(list(statement.seq), enclosing, own)
            case For() if not is_stage(statement):
                own = [each for each in own if not tir.uses_any(statement.range, {each.data})]
                first = len(self.expanded)
                loop = statement.replace(body=self._visit(statement.body, inside, own))
                return self._distributed(loop, enclosing, [*own, *self.expanded[first:]])
            case tir.LetStmt() | tir.AssertStmt() | tir.Allocate() | tir.DeclBuffer():
                header = statement.replace(body=tir.nothing())
                own = [each for each in own if not _uses(header, each)]
                return statement.replace(body=self._visit(statement.body, inside, own))
            case tir.BlockRealize(block=block) if is_scope(statement):
                own = [
                    e
                    for e in own
                    if not any(tir.uses_any(b, {e.data}) for b in block.alloc_buffers)
                ]
                body = self._visit(block.body, [*inside, block], own)
                return statement.replace(block=block.replace(body=body))
            case tir.While() | tir.IfThenElse() if self.is_mixed:
                # Each body is taken by itself, so the analysis need not know of the condition.
                parts = statement.children()
                own = [each for each in own if sum(_uses(part, each) for part in parts) == 1]
                return statement.map_children(
                    lambda part: self._visit(part, enclosing, [e for e in own if _uses(part, e)])
                )
        return statement

    def _visit_sequence(self, parts: list[Stmt], enclosing: Enclosing, own: list[Buffer]) -> Stmt:
        owners: list[list[Buffer]] = [[] for _ in parts]
        for buffer in own:
            users = [place for place, part in enumerate(parts) if _uses(part, buffer)]
            if len(users) == 1:
                owners[users[0]].append(buffer)
            elif all(_is_written_first(buffer, parts[place], enclosing) for place in users):
                for place in users:  # The nests only share its name.
                    self.allocated.append(copy := buffer.with_new_storage(buffer.name))
                    parts[place] = tir.substitute(parts[place], {buffer: copy})
                    owners[place].append(copy)
                    self.depths[copy] = self.depths.get(buffer, 0)
        return tir.sequence(*map(self._visit, parts, [enclosing] * len(parts), owners))

    def _distributed(self, loop: For, enclosing: Enclosing, own: list[Buffer]) -> Stmt:
        parts = _parts(loop)
        if not 1 < len(parts) <= _MOST_PARTS or loop.annotations:
            return loop
        if self.is_mixed and not tir.uses_any(loop.body, {loop.loop_var}):
            return loop  # A loop over time.
        if changes_under(loop, enclosing, loop.min, loop.extent):
            return loop
        inside, first, given = [*enclosing, loop], len(self.expanded), parts
        for buffer in own:
            if sum(_uses(part, buffer) for part in parts) > 1:
                if self._may_expand(buffer, loop, given, enclosing):
                    parts = self._expanded(buffer, loop, parts)
        accesses = [collect_accesses(part, inside) for part in parts]
        same, orders = loop_variables(enclosing), earlier([loop.loop_var])
        cuts = set(range(len(parts) + 1))
        # The parts that are furthest apart come first, since their conflict settles the most cuts.
        pairs = sorted(combinations(range(len(parts)), 2), key=lambda pair: pair[0] - pair[1])
        for sooner, later in pairs if self.is_mixed else ():
            if _plainly_conflict(accesses[sooner], accesses[later], loop.loop_var):
                cuts -= set(range(sooner + 1, later + 1))
        for sooner, later in pairs:
            between = set(range(sooner + 1, later + 1))
            if cuts & between and conflict_between(accesses[later], accesses[sooner], same, orders):
                cuts -= between
        # An expansion is worth its memory only if the loop falls apart altogether.
        if len(cuts) <= len(parts) and len(self.expanded) > first:
            del self.expanded[first:]
            return loop
        bodies = (tir.sequence(*parts[start:stop]) for start, stop in pairwise(sorted(cuts)))
        loops = [loop.replace(body=body) for body in bodies]
        return tir.sequence(loops[0], *map(_with_own_variable, loops[1:]))

    def _may_expand(
        self, buffer: Buffer, loop: For, parts: Sequence[Stmt], enclosing: Enclosing
    ) -> bool:
        """Nothing may pass between iterations, and the buffer must stay as small as a result."""
        inside, same = [*enclosing, loop], loop_variables(enclosing)
        sizes = set(tir.variables_in(self.function.with_body(tir.nothing())))
        if tir.reads_memory(loop.extent) or not set(tir.variables_in(loop.extent)) <= sizes:
            return False
        if self.is_mixed and not _is_regular(loop):
            return False
        if any(_uses(e, buffer) for e in find(loop, tir.BlockRealize) if not is_scope(e)):
            return False

        def is_result(access: Access) -> bool:
            return (
                access.is_write
                and access.buffer not in (buffer, *self.expanded)
                and are_instances_distinct(access, same)
            )

        users = (part for part in parts if _uses(part, buffer))
        has_result = any(is_result(a) for part in users for a in collect_accesses(part, inside))
        return has_result and _is_written_first(buffer, loop.body, inside)

    def _expanded(self, buffer: Buffer, loop: For, parts: Sequence[Stmt]) -> list[Stmt]:
        known = Analyzer()
        known.enter(self.function)
        extent = (
            loop.extent if known.can_prove(loop.extent >= 0) else tir.op.maximum(loop.extent, 0)
        )
        rank = buffer.ndim if buffer in self.expanded else 0
        larger = buffer.with_new_storage(buffer.name, shape=(extent, *buffer.shape[:rank]))
        self.expanded.append(larger)

        def move(node: Node) -> Node | None:
            if isinstance(node, BufferLoad | BufferStore) and node.buffer is buffer:
                indices = (loop.loop_var - loop.min, *node.indices[:rank])
                return node.replace(buffer=larger, indices=indices)
            return None

        return [rewrite(part, move) for part in parts]


def _is_regular(loop: For) -> bool:
    """Tell whether the loops inside one could join it in blocks. If not, scalars are better."""
    if any(find(loop, tir.While)) or has_call(loop, "checked_index"):
        return False
    inside: set[Any] = set(tir.defined_symbols(loop))
    ranges = (each.range for each in find(loop.body, For))
    return not any(tir.reads_memory(each) or tir.uses_any(each, inside) for each in ranges)


def _plainly_conflict(one: Sequence[Access], other: Sequence[Access], loop: tir.Var) -> bool:
    """Guess that two parts share cells, since each iteration touches the same ones of an array."""

    def fixed(accesses: Sequence[Access]) -> tuple[set[tir.Var], set[tir.Var]]:
        found = [e for e in accesses if not any(loop in i.variables for i in e.indices or ())]
        return {each.memory for each in found}, {each.memory for each in found if each.is_write}

    (touched, written), (also_touched, also_written) = fixed(one), fixed(other)
    return bool(written & also_touched or touched & also_written)


def _parts(loop: For) -> list[Stmt]:
    """Cut a body at its loops, and between stores that move with the loop and those that do not."""

    def moves(statement: Stmt) -> bool | None:
        indices = (index for store in find(statement, BufferStore) for index in store.indices)
        is_moving = any(tir.uses_any(index, {loop.loop_var}) for index in indices)
        return None if isinstance(statement, For) else is_moving

    parts: list[Stmt] = []
    for kind, run in groupby(tir.statements_of(loop.body), moves):
        together = tir.sequence(*run)
        parts += tir.statements_of(together) if kind is None else [together]
    return parts


def _with_own_variable(loop: For) -> For:
    return tir.substitute(loop, {loop.loop_var: loop.loop_var.renamed(loop.loop_var.name)})

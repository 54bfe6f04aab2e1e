"""Moving a block into a loop of its consumers, or of its producers."""

from __future__ import annotations

import numbers
from collections.abc import Sequence

from ...ir import tir
from ...ir.arith import conjuncts
from ...ir.arith.sweep import Sweep
from ...ir.tir import BlockRealize, Stmt, Var
from ..analysis import Access, collect_accesses, enclosing_of, is_covered
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import BlockRV, LoopRV
from ..sref import StmtSRef
from ..state import ScheduleState
from . import inline, motion
from .placement import Level, Scope, loops_in, nest_of, rebuilt
from .tiles import Tiler

__all__ = ["compute_at", "reverse_compute_at"]


@instruction
def compute_at(
    self: ScheduleBase,
    block: BlockRV | str,
    loop: LoopRV,
    preserve_unit_loops: bool = False,
    index: int = -1,
) -> None:
    """Move a producer into a loop, to compute what each iteration's consumers need.

    `index` is its place in the loop's body: -1 for the last that is allowed, -2 for the first.

    ```
    for i, j:                           for i:
        B: B[i, j] = A[i, j]                for ax0:
    for i, j:                     ->            B: B[i, ax0] = A[i, ax0]
        C: C[i, j] = B[i, j]                for j:
                                                C: C[i, j] = B[i, j]
    ```

    Cells may be computed several times, or no longer at all, so each instance must be a function
    of inputs that do not change on the way.
    """
    state, loop_sref, sref = self.state, self._location(loop), self._block(block)
    if loop_sref is StmtSRef.inline_mark():
        inline.compute_inline(self, block)
    elif loop_sref is not StmtSRef.root_mark():
        move = _Move(state, sref, loop_sref, as_producer=True)
        reads = _consumers_reads(move)
        move.prepare()
        _require_recomputable(move)
        _require_produced_each_iteration(move)
        move.finish(move.tiler().needed_by(reads), preserve_unit_loops, index)


@instruction
def reverse_compute_at(
    self: ScheduleBase,
    block: BlockRV | str,
    loop: LoopRV,
    preserve_unit_loops: bool = False,
    index: int = -1,
) -> None:
    """Move a consumer into a loop, to use what each iteration's producers have finished.

    `index` is its place in the loop's body: -1 for the last that is allowed, -2 for the first.

    ```
    for i, j:                           for i:
        B: B[i, j] = A[i, j]                for j:
    for i, j:                     ->            B: B[i, j] = A[i, j]
        C: C[i, j] = B[i, j]                for ax0:
                                                C: C[i, ax0] = B[i, ax0]
    ```

    Each instance still runs once, after the last write of each cell that it reads.
    """
    state, loop_sref, sref = self.state, self._location(loop), self._block(block)
    if loop_sref is StmtSRef.inline_mark():
        inline.reverse_compute_inline(self, block)
    elif loop_sref is not StmtSRef.root_mark():
        move = _Move(state, sref, loop_sref, as_producer=False)
        inputs = move.scope.usage(sref.block).reads
        if inputs.isdisjoint(move.scope.usage(move.body).writes):
            raise Refusal(
                f"the primitive requires all the producers of {sref} to be under {loop_sref}, "
                "and none is\nTo move a producer, use `compute_at`.",
                sref,
            )
        move.prepare()
        if move.instances.repeats:
            _require_recomputable(move)
        writes = [access for access in collect_accesses(move.body) if access.is_write]
        tile = move.tiler().finished_by(writes, loops_in(move.descent))
        move.finish(tile, preserve_unit_loops, index)


class _Move:
    """A block on its way up from where it is to a level, and down from there into a loop."""

    def __init__(
        self, state: ScheduleState, block: StmtSRef, loop: StmtSRef, *, as_producer: bool
    ) -> None:
        self.scope = scope = Scope(state, block)
        self.loop, self.as_producer = loop, as_producer
        self.outputs = scope.usage(block.block).writes
        state.statement(loop)
        if loop.scope_root() is not scope.root:
            raise Refusal(f"{block} and {loop} are not under the same block scope", loop)
        self.path = [*state.enclosing(loop), loop.loop]
        pairs = zip(scope.chain, [*self.path, loop.loop.body], strict=False)
        common = sum(one is other for one, other in pairs)
        self.is_ancestor = common > len(self.path)
        """The loop is around the block already."""
        depth = len(self.path) if self.is_ancestor else common - 1
        if not self.is_ancestor and not isinstance(scope.chain[depth], tir.SeqStmt):
            raise Refusal(f"{block} and {loop} are on different branches", loop)
        self.level = Level(scope.chain, depth)
        self.descent = self.path[depth + 1 :]
        """From a child of the level down to the loop."""
        motion.require_movable(scope, self.level)
        motion.require_plain_path(self.descent, loop)

        self.rest = self.level.replaced(rebuilt(self.level.below, tir.nothing()))
        """The level's children, without the block."""
        self.body = tir.sequence(*self.rest) if self.is_ancestor else loop.loop.body
        if tir.is_nothing(self.body):
            raise Refusal(f"{loop} is an ancestor of {block}, and holds nothing else", loop)

    def prepare(self) -> None:
        """Find the block's instances, and refuse unless they can be run in another order."""
        self.instances = motion.instances_of(self.scope.analyzer(self.level.above), self.level)
        motion.require_independent(self.scope, self.level, self.instances)
        motion.require_reduction_order(self.scope, self.level)

    def tiler(self) -> Tiler:
        return Tiler(self.scope.block.block, self.instances, self.scope.analyzer(self.path))

    def finish(self, tile: Sweep, unit_loops: bool, index: int) -> None:
        """Put the block's new nest in the loop, if no dependence is reversed on the way."""
        scope, level = self.scope, self.level
        nest = nest_of(scope.block.block, tile, unit_loops=unit_loops)
        if self.is_ancestor:
            position, first = self._position_among(self.rest, index), self.as_producer
            children = [*self.rest[:position], nest, *self.rest[position:]]
        else:
            target = level.children.index(self.descent[0])
            if (first := target < level.place) == self.as_producer:
                order = "after" if self.as_producer else "before"
                raise Refusal(f"{scope.block} comes {order} {self.loop}", scope.block)
            body = list(tir.statements_of(self.body))
            body.insert(self._position_among(body, index), nest)
            children = list(self.rest)
            loop = self.loop.loop.replace(body=tir.sequence(*body))
            children[target] = rebuilt(self.descent, loop)
            start, end = sorted((target, level.place))
            motion.require_crossing(scope, level, children[start + 1 : end])
            self._require_order(children[target], level.children[target], first=not first)
        self._require_order(level.below[0], self.rest[level.place], first=first)

        holder = nest if self.is_ancestor else children[target]
        realize = nest
        while isinstance(realize, tir.For):
            realize = realize.body
        chain = [*level.above, *enclosing_of(holder, realize), realize]
        # A producer runs a whole reduction in its own loops. A consumer's may span the new ones.
        depth = chain.index(nest) if self.as_producer else level.depth
        motion.require_reduction_order(scope, Level(chain, depth))
        scope.commit(level, children)

    def _require_order(self, statement: Stmt, others: Stmt, *, first: bool) -> None:
        scope, block = self.scope, self.scope.block.block
        memory = scope.usage(block).clashes(scope.usage(others))
        # A producer's own cells are right wherever it is computed, since it is their only writer.
        memory -= self.outputs if self.as_producer else frozenset()
        motion.require_order(
            scope, self.level, statement, lambda each: block in each.blocks, memory, first=first
        )

    def _position_among(self, body: Sequence[Stmt], index: int) -> int:
        """Choose a place after all that the block depends on, and before all that depends on it."""
        scope, old = self.scope, self.level.place
        own = scope.usage(scope.block.block)
        first, last = 0, len(body)
        for place, statement in enumerate(body):
            usage = scope.usage(statement)
            if not (own.clashes(usage) or usage.returns):
                continue
            settled = self.is_ancestor and place != old
            if place < old if settled else not self.as_producer:
                first = place + 1
            else:
                last = min(last, place)
        if not isinstance(index, numbers.Integral) or not (
            index in (-1, -2) or first <= index <= last
        ):
            raise Refusal(
                f"{index!r} is not a place at which {scope.block} can stand in {self.loop}\n"
                f"Choose from {first} to {last}, or -1 for the last or -2 for the first.",
                self.loop,
            )
        return last if index == -1 else first if index == -2 else index


def _consumers_reads(move: _Move) -> list[Access]:
    """Refuse unless the block alone writes its buffers, and they are read only under the loop."""
    scope, block = move.scope, move.scope.block
    if escaping := sorted(data.name for data in move.outputs if not scope.allocates(data)):
        raise Refusal(
            f"{block} is an output block: `{escaping[0]}` is visible outside its scope, so all "
            "of it must be computed\nUse `reverse_compute_at`, or `cache_write` first.",
            block,
        )
    under = set(scope.usage.users(move.body, move.outputs))
    for user in scope.users(move.outputs):
        if user is scope.chain[-1]:
            continue
        name = (
            f"block `{user.block.name_hint}`" if isinstance(user, BlockRealize) else "a statement"
        )
        if shared := sorted(data.name for data in scope.usage(user).writes & move.outputs):
            raise Refusal(
                f"{block} is not a complete block: {name} writes `{shared[0]}` too\n"
                "Move a reduction before `decompose_reduction`.",
                block,
            )
        if user not in under:
            raise Refusal(
                f"the primitive requires all the consumers of {block} to be under {move.loop}, "
                f"and {name} is not",
                user,
            )
    if not (reads := [each for each in collect_accesses(move.body) if each.memory in move.outputs]):
        raise Refusal(f"nothing under {move.loop} reads what {block} writes", block)
    return reads


def _require_recomputable(move: _Move) -> None:
    """Refuse unless running the block's own loops again would give the same values again."""
    scope, level = move.scope, move.level
    realize = scope.state.realize(scope.block)
    reduced = motion.reduction_iterators(realize.block)
    same: list[Var] = list(loops_in(scope.chain))
    if reduced:
        values = [value for var, value in realize.bindings.items() if var in reduced]
        same = level.shared
        if move.instances.repeats:
            own = next(each for each in scope.levels() if _holds_only_loops(each))
            same = own.shared
            alone = motion.instances_of(scope.analyzer(own.above), own)
            deciding = motion.reduction_loops(realize)
            parts = [
                *values,
                *(part for var, part in loops_in(own.below).items() if var in deciding),
            ]
            parts += [p for p in conjuncts(realize.predicate) if tir.uses_any(p, deciding)]
            if alone.repeats or any(tir.uses_any(p, {*same} - {*level.shared}) for p in parts):
                raise Refusal(f"{scope.block} runs some of its updates more than once", scope.block)
    if read := motion.uncovered_read(scope, level, move.outputs, same):
        raise Refusal(
            f"{scope.block} is neither a complete block nor a reduction: {read.describe()} may "
            "see an earlier value, so it cannot be recomputed",
            scope.block,
        )


def _holds_only_loops(level: Level) -> bool:
    return all(isinstance(statement, tir.For) for statement in level.below[:-1])


def _require_produced_each_iteration(move: _Move) -> None:
    """Refuse if consumers may rely on what the block left in an earlier iteration of the level."""
    scope, level = move.scope, move.level
    if not any(isinstance(each, tir.For | tir.While) for each in level.above[scope.depth :]):
        return
    found = scope.accesses(level.chain[level.depth], level.above)
    accesses = [access for access in found if access.memory in move.outputs]
    writes = [access for access in accesses if access.is_write]
    for read in accesses:
        if read.is_write or scope.block.block in read.blocks:
            continue
        if not is_covered(read, writes, level.shared, ordered=True, nonempty=True):
            raise Refusal(
                f"could not prove that {scope.block} writes, in the same iteration, each cell of "
                f"{read.describe()}",
                scope.block,
            )

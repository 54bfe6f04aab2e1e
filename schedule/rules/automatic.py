"""Scheduling a whole kernel by rules: consumers first, each producer inside them if it fits."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from ...ir import tir
from ...ir.arith import Analyzer
from ...ir.error import ScheduleError
from ...ir.tir.function import OWN_LOOPS
from ...ir.tir.nests import KEEP_SERIAL, LEAST_PARALLEL_STORES
from ...ir.traversal import find, walk
from ..handles import BlockRV, LoopRV
from ..schedule import Schedule
from ..sref import StmtSRef
from .contraction_plan import is_contraction
from .graph import consumers_of, is_plain, nest_of, producers_of
from .inlining import inline_cheap_stages, separate_padding
from .nest import USUAL_SIZE, Nest, cost_of, estimate, points
from .rule import Choices, Host, Machine, Rule, Stage, Verdict
from .tiles import LEAST_LAUNCHES

__all__ = ["apply_rules"]

_LEAST_PARALLEL_WORK = 40_000
"""In vector instructions. Less work than this is over before another thread could start."""
_TASKS_PER_THREAD = 8
"""The last task keeps the other threads waiting for an eighth of the time at most."""
_MOST_RECOMPUTED = 1.3
"""Times that a hosted block may compute each cell. Storing it whole costs about the excess."""
_LEAST_HOSTED_WORK = 64
"""Updates in one visit to a hosted block. Fewer cannot fill a few vectors."""
_LONGEST_CHAIN = 8
"""The most elementwise stages that are computed one inside the next. More start a new nest."""
_SHORT_CHAIN = 2
"""The limit if indices are clamped or divided: each stage's region repeats its consumers' terms."""
_MOST_TASK_LOOPS = 6
"""The loops round a scope that are tried for threads. Each try is a proof about the whole nest."""
_MINOR_SHARE = 1 / 32
"""Of the work beside it. A boundary's copy takes less, and is not worth the time to schedule it."""
_MINOR_COST = 4
"""Instructions for each element. LLVM does nearly as well as the rules with so few."""


class _Declined(Exception):
    pass


def apply_rules(
    sch: Schedule, rules: Mapping[str, Rule], machine: Machine, choices: Choices | None = None
) -> None:
    """Schedule the function that `sch` works on. Each block gets the first rule that takes it."""
    assert sch.func_working_on is not None
    if root := sch.state.blocks_of(sch.func_working_on.name_hint).get("root"):
        scheduler = _Scheduler(sch, root, rules, machine, choices or Choices())
        scheduler.run()
        # Threads come last, since each step inside a parallel loop must prove that loop safe again.
        scheduler.parallelize()


def _scalar_work(statement: tir.Stmt, *, in_stores: bool = False) -> int:
    """Estimate the instructions that a statement takes without vectors, or only its stores."""
    parts = (each for each in statement.children() if isinstance(each, tir.Stmt))
    inner = sum(_scalar_work(each, in_stores=in_stores) for each in parts)
    match statement:
        case tir.For():
            return max(estimate(statement.extent), 0) * inner
        case tir.While():
            return USUAL_SIZE * inner
        case tir.BufferStore() | tir.LetStmt():
            is_store = isinstance(statement, tir.BufferStore)
            # An index that is data is loaded and checked.
            checks = 2 * sum(map(tir.reads_memory, getattr(statement, "indices", ())))
            return inner + (is_store if in_stores else cost_of(statement.value) + checks + 1)
    return inner


def _has_own_loops(loop: tir.For) -> bool:
    """Tell whether a loop runs the tasks of an operator such as a scan, a sort or a scatter."""
    return any(OWN_LOOPS in each.annotations for each in find(loop, tir.Block))


def _least_work(loop: tir.For) -> int:
    """Give the scalar work that is worth threads. Rules vectorize a scope, but not such tasks."""
    return _LEAST_PARALLEL_WORK * (2 if _has_own_loops(loop) else 4)


def _look_independent(loops: Sequence[tir.For], scope: tir.Block) -> bool:
    """Tell whether some loops move what a scope writes, and it reads none of that."""
    read, variables = {each.buffer for each in scope.reads}, {each.loop_var for each in loops}
    return all(each.buffer not in read and tir.uses_any(each, variables) for each in scope.writes)


def _move_stores(loops: Sequence[tir.For], scope: tir.Block) -> bool:
    """Tell whether some loops move each store of a scope, except those to its own buffers."""
    shared, variables = {each.buffer for each in scope.writes}, {each.loop_var for each in loops}
    stores = (each for each in find(scope, tir.BufferStore) if each.buffer in shared)
    return all(any(tir.uses_any(index, variables) for index in each.indices) for each in stores)


class _Scheduler:
    """The blocks of one scope: the root, or a block with no iterators that holds loops."""

    def __init__(
        self,
        sch: Schedule,
        scope: StmtSRef,
        rules: Mapping[str, Rule],
        machine: Machine,
        choices: Choices,
    ):
        self.sch, self.rules, self.machine, self.choices = sch, rules, machine, choices
        self.scope = scope
        self.is_program = sch.state.function(scope).has_nonzero_attr(tir.PLAIN_LOOPS)
        """The kernel is a whole function, with loops of its own round its stages."""
        statements = sch.state.enclosing(scope) if self.is_program else ()
        self.around = [each for each in statements if isinstance(each, tir.For | tir.While)]
        self.inner: list[tuple[list[LoopRV], _Scheduler]] = []
        """The scopes within this one, each with the loops round it that are worth threads."""
        self.done: set[StmtSRef] = set()
        self.hosts: list[tuple[Host, Stage]] = []
        self.roots: list[Stage] = []
        self.chains: dict[StmtSRef, int] = {}
        """For each block that has a host, how many elementwise ones in a row end with it."""

    def _sref(self, handle: BlockRV | LoopRV) -> StmtSRef:
        sref = self.sch.get_sref(handle)
        assert sref is not None
        return sref

    def _blocks(self) -> list[StmtSRef]:
        return self.sch.state.child_blocks(self.scope)

    def run(self) -> None:
        inline_cheap_stages(self.sch, self._blocks(), self.choices)
        separate_padding(self.sch, self._blocks())
        if self.is_program:
            self.done.update(self._minor_blocks())
        while pending := [block for block in self._blocks() if block not in self.done]:
            if not pending[-1].block.iter_vars and self.sch.state.children(pending[-1]):
                self._schedule_scope(pending[-1])
            else:
                self._place(pending[-1])

    def _minor_blocks(self) -> Iterator[StmtSRef]:
        """Yield the simple stages, such as boundary copies, that are small beside the others."""
        most = max(map(_scalar_work, tir.statements_of(self.scope.block.body)))
        for block in filter(is_plain, self._blocks()):
            loops, body = block.loops(), block.block.body
            count = math.prod(estimate(each.loop.extent) for each in loops)
            is_map = all(each.iter_type == tir.IterVar.DataPar for each in block.block.iter_vars)
            is_simple = len(loops) == 1 and is_map and cost_of(body) <= _MINOR_COST
            if is_simple and count * _scalar_work(body) <= most * _MINOR_SHARE:
                # One that is linked to others by a temporary may be fused with them.
                if not tir.uses_any(body, {each.data for each in self.scope.block.alloc_buffers}):
                    yield block

    def _is_brief(self, block: StmtSRef) -> bool:
        """Tell whether a stage is one row of the loops round its scope, and so worth no threads."""
        extents = [axis.dom.extent for axis in block.block.iter_vars]
        moving = [each for each in extents if not isinstance(each, tir.IntImm)]
        is_row = len(moving) == 1 and math.prod(map(estimate, extents)) <= 8 * USUAL_SIZE
        if not (self.around and is_row):
            return False
        inside = {e for e in tir.defined_symbols(self.around[0]) if isinstance(e, tir.Var)}
        return len(self.around) > 1 or tir.uses_any(moving[0], inside)

    def parallelize(self) -> None:
        """Make the outermost loops round each scope parallel that can be, or else those inside."""
        for loops, inner in self.inner:
            if not any(map(self._made_parallel, self._runs_worth_threads(loops))):
                inner.parallelize()
        for stage in self.roots:
            with suppress(ScheduleError), self.sch.transaction():
                self._parallelize(stage)

    def _runs_worth_threads(self, loops: list[LoopRV]) -> Iterator[list[LoopRV]]:
        """Yield the runs of some loops that could be fused into tasks, the best first."""
        for place, loop in enumerate(loops[:_MOST_TASK_LOOPS]):
            is_open = self._is_open(self.sch.get(loop)) and not (self.around or place)
            if is_open or _scalar_work(self.sch.get(loop)) >= _least_work(self.sch.get(loop)):
                run = self._task_loops(loops[place:])[0]
                yield from (run[:count] for count in range(len(run), 0, -1))

    def _is_open(self, loop: tir.For) -> bool:
        """Tell whether it is left to each call to find if a loop round a scope is worth threads."""
        extents = (each.extent for each in find(loop, tir.For))
        is_free = self.is_program or _has_own_loops(loop)
        return is_free and not all(isinstance(each, tir.IntImm) for each in extents)

    def _made_parallel(self, loops: list[LoopRV]) -> bool:
        outer = self.sch.get(loops[0])
        if self.is_program and not tir.uses_any(outer.body, {outer.loop_var}):
            return False  # A loop over time.
        with suppress(ScheduleError), self.sch.transaction():
            self.sch.parallel(tasks := self.sch.fuse(*loops) if len(loops) > 1 else loops[0])
            if self._is_open(outer):
                share = _scalar_work(outer, in_stores=True) / max(_scalar_work(outer), 1)
                least = math.ceil(_least_work(outer) * share)
                self.sch.annotate(tasks, LEAST_PARALLEL_STORES, least)
            return True
        return False

    def _schedule_scope(self, scope: StmtSRef) -> None:
        self.done.add(scope)
        sch, machine = self.sch, self.machine
        loops = sch.get_loops(sch.get_block(scope.block.name_hint)) if scope.loops() else []
        loops = [each for each in loops if KEEP_SERIAL not in sch.get(each).annotations]
        tasks = [sch.get(each) for each in next(self._runs_worth_threads(loops), ())]
        if math.prod(estimate(each.extent) for each in tasks) >= machine.threads:
            # Whether they can be parallel is proven later. A wrong guess costs only speed.
            if (_move_stores if self.is_program else _look_independent)(tasks, scope.block):
                machine = replace(machine, threads=1)
        inner = _Scheduler(sch, scope, self.rules, machine, self.choices)
        inner.run()
        self.inner.append((loops, inner))

    def _place(self, block: StmtSRef) -> None:
        sch, epilogue = self.sch, None
        is_movable = is_plain(block)
        chain = self._chain(block) if is_movable else None
        if chain is not None and (found := self._host_for(block)):
            handle = sch.get_block(block.block.name_hint)
            with suppress(ScheduleError):
                sch.compute_at(handle, found[0].loop)
                self.chains[block] = chain
                self._schedule(handle, found[0].loop, found[1], None)
                return
        if is_movable and (producer := self._fusible_producer(block)):
            block, epilogue = producer, sch.get_block(block.block.name_hint)
        self._schedule(sch.get_block(block.block.name_hint), None, None, epilogue, is_plain(block))

    def _chain(self, block: StmtSRef) -> int | None:
        """Give the length of the chain that a host would add a block to, unless it must end."""
        if any(each.iter_type == tir.IterVar.CommReduce for each in block.block.iter_vars):
            return 0
        consumers = consumers_of(self.sch, block)
        length = 1 + max((self.chains.get(each, 0) for each in consumers), default=0)
        bindings = (self.sch.state.realize(each).iter_values for each in consumers)
        parts = (part for each in bindings for value in each for part in walk(value))
        is_clamped = any(isinstance(part, tir.Min | tir.Max | tir.FloorDiv) for part in parts)
        return length if length <= (_SHORT_CHAIN if is_clamped else _LONGEST_CHAIN) else None

    def _schedule(
        self,
        block: BlockRV,
        host: LoopRV | None,
        root: Stage | None,
        epilogue: BlockRV | None,
        is_plain: bool = True,
    ) -> None:
        sch, before = self.sch, set(self._blocks())
        loops = sch.get_loops(block)
        depth = 0 if host is None else self._sref(block).loops().index(self._sref(host)) + 1
        self.done.add(self._sref(block))
        name, verdicts = sch.get(block).name_hint, self.choices.verdicts
        is_brief = self._is_brief(self._sref(block))
        machine = replace(self.machine, threads=1) if is_brief else self.machine
        for rule_name, rule in self.rules.items():
            stage = Stage(sch, block, loops[depth:], loops[:depth], machine, self.choices, epilogue)
            stage.is_plain = is_plain
            stage.task_loop = root.tasks[-1] if root and root.tasks else host
            try:
                with sch.transaction():
                    if not rule(stage):
                        raise _Declined(stage.refusal)
            except (ScheduleError, _Declined) as error:
                verdicts.append(Verdict(name, rule_name, str(error).partition("\n")[0]))
            else:
                verdicts.append(Verdict(name, rule_name, None))
                stage.tasks = [] if is_brief else stage.tasks
                self._adopt(stage, root, before)
                return

    def _adopt(self, stage: Stage, root: Stage | None, before: set[StmtSRef]) -> None:
        """Act on what a rule has asked for."""
        if stage.is_unfinished:
            self.done.discard(self._sref(stage.block))
            return
        epilogue = stage.epilogue and self._sref(stage.epilogue)
        self.done.update(
            block for block in self._blocks() if block not in before and block is not epilogue
        )
        self.hosts += [(host, root or stage) for host in stage.hosts]
        if root is None:
            self.roots.append(stage)
        if stage.epilogue is not None and stage.epilogue_loop is not None:
            with suppress(ScheduleError):
                self.sch.reverse_compute_at(stage.epilogue, stage.epilogue_loop)
                self._schedule(stage.epilogue, stage.epilogue_loop, root or stage, None)

    def _fusible_producer(self, block: StmtSRef) -> StmtSRef | None:
        """Give the reduction that an elementwise block finishes: it alone reads each cell, once."""
        nest = nest_of(self.sch, block)
        owned = block.scope_root().block.alloc_buffers  # type: ignore[union-attr]
        for producer in [] if nest.reduced else reversed(producers_of(self.sch, block)):
            if producer not in self.done and is_plain(producer):
                made = nest_of(self.sch, producer)
                reads = [each for each in nest.inputs if each.buffer is made.output.buffer]
                is_once = len(reads) == 1 and points(made.spatial) == points(nest.axes)
                if made.reduced and is_once and made.output.buffer in owned:
                    # It can follow the reduction only if nothing else that it needs comes later.
                    is_last = producer is max(
                        producers_of(self.sch, block), key=self._blocks().index
                    )
                    is_alone = consumers_of(self.sch, producer) == [block]
                    return producer if is_last and is_alone else None
        return None

    def _host_for(self, block: StmtSRef) -> tuple[Host, Stage] | None:
        """Give the innermost loop around all consumers in which little would be computed twice."""
        consumers = consumers_of(self.sch, block)
        nest = nest_of(self.sch, block)
        if not consumers or nest.output.buffer not in block.scope_root().block.alloc_buffers:  # type: ignore[union-attr]
            return None
        offers = sorted(self.hosts, key=lambda offer: -len(self._sref(offer[0].loop).loops()))
        for host, root in offers:
            loop = self._sref(host.loop)
            if not all(loop in consumer.loops() for consumer in consumers):
                continue
            if is_contraction(nest) and not host.is_roomy:
                continue
            if self._is_repeated(nest.output.buffer, consumers, loop):
                continue
            rounds = math.prod(estimate(each.loop.extent) for each in (*loop.loops(), loop))
            cells = self._cells_read(nest.output.buffer, consumers, loop)
            is_small = cells * points(
                nest.reduced
            ) < _LEAST_HOSTED_WORK and cells * rounds > points(nest.spatial)
            is_task = (
                rounds >= 2 * self.machine.threads or host.is_roomy or not self._is_large(nest)
            )
            padding = math.prod(self._padding(each) for each in consumers[:1])
            if (
                is_task
                and not is_small
                and cells * rounds <= _MOST_RECOMPUTED * padding * points(nest.spatial)
            ):
                return host, root
        return None

    def _is_repeated(
        self, buffer: tir.Buffer, consumers: Sequence[StmtSRef], host: StmtSRef
    ) -> bool:
        """Tell whether a symbolic loop reads the same cells each time. It may be guessed as 1."""
        moving: set[tir.Var] = set()
        for realize in map(self.sch.state.realize, consumers):
            for load in find(realize.block, tir.BufferLoad):
                for index in load.indices if load.buffer is buffer else ():
                    moving.update(tir.variables_in(tir.substitute(index, realize.bindings)))
        loops = (each.loop for each in (*host.loops(), host))
        return any(not isinstance(e.extent, tir.IntImm) and e.loop_var not in moving for e in loops)

    def _padding(self, consumer: StmtSRef) -> float:
        """Give by how much uneven splits overstate the iterations of a block's loops."""
        rounds = math.prod(estimate(each.loop.extent) for each in consumer.loops())
        iterators = (
            each for each in consumer.block.iter_vars if each.iter_type != tir.IterVar.Opaque
        )
        real = math.prod(estimate(each.dom.extent) for each in iterators)
        # A guess at a symbolic size may be far less than one tile.
        is_static = all(isinstance(each.loop.extent, tir.IntImm) for each in consumer.loops())
        return min(max(rounds / max(real, 1), 1), 1.5 if is_static else math.inf)

    def _cells_read(self, buffer: tir.Buffer, consumers: Sequence[StmtSRef], host: StmtSRef) -> int:
        """Estimate the size of the box that consumers read in one iteration of a loop."""
        fixed = {each.loop.loop_var for each in (*host.loops(), host)}
        ends: list[list[float]] = [[] for _ in buffer.shape]
        for consumer in consumers:
            realize, analyzer = self.sch.state.realize(consumer), Analyzer()
            for size in tir.free_variables(tir.BufferRegion.full(buffer)):
                analyzer.bind(size, USUAL_SIZE)
            for loop in (each.loop for each in consumer.loops()):
                is_fixed = loop.loop_var in fixed
                analyzer.bind(loop.loop_var, 0 if is_fixed else tir.Range(estimate(loop.extent)))
            for var, value in realize.bindings.items():
                analyzer.bind(var, value)
            for load in find(realize.block, tir.BufferLoad):
                for place, index in enumerate(load.indices if load.buffer is buffer else ()):
                    ends[place] += analyzer.bounds(analyzer.polynomial(index))
        spans = (max(each, default=math.inf) - min(each, default=0) + 1 for each in ends)
        return int(math.prod(map(min, spans, map(estimate, buffer.shape))))

    def _work(self, nest: Nest) -> float:
        return points(nest.axes) * (nest.cost + 1) * nest.itemsize / self.machine.vector_bytes

    def _cycles(self, nest: Nest) -> float:
        """Estimate a block's time: vector instructions go in pairs, and its data comes from L2."""
        machine, operands = self.machine, (nest.output, *nest.inputs)
        sizes = {each.buffer: nest.elements(each) * each.itemsize for each in operands}
        lines = sum(sizes.values()) / machine.line_bytes
        return self._work(nest) * machine.costs.fma + lines * machine.costs.l2_line

    def _is_large(self, nest: Nest) -> bool:
        return self.machine.threads > 1 and self._work(nest) >= _LEAST_PARALLEL_WORK / 4

    def _task_loops(self, handles: Sequence[LoopRV]) -> tuple[list[LoopRV], bool]:
        """Give the first loops that make several tasks for each thread, and if there may be two."""
        loops: list[LoopRV] = []
        rounds, has_open = 1, False
        for handle in handles:
            loop = self.sch.get(handle)
            if loops and self.sch.get(loops[-1]).body is not loop:
                break
            loops.append(handle)
            # The first open size may be a batch of one. Each further loop costs tasks a division.
            size = Analyzer().polynomial(loop.extent)
            rounds *= estimate(size) if has_open else size.content() or size.offset
            has_open = has_open or size.constant is None
            if rounds >= _TASKS_PER_THREAD * self.machine.threads:
                break
        return loops, rounds > 1 or has_open

    def _parallelize(self, stage: Stage) -> None:
        """Fuse a stage's outer loops into tasks, if it is long enough."""
        if not stage.tasks:
            return
        blocks = self.sch.state.child_blocks(self._sref(stage.tasks[0]))
        nests = [
            nest_of(self.sch, block)
            for block in blocks
            if any(find(block.block.body, tir.BufferStore))
        ]
        share = sum(map(self._cycles, nests)) / (LEAST_LAUNCHES * self.machine.costs.launch)
        sizes = (axis.size for nest in nests for axis in nest.axes)
        counters = {axis.var for nest in nests for axis in nest.axes}
        is_open = share > 0 and any(not size.variables <= counters for size in sizes)
        is_large = is_open or share >= 1
        loops, is_many = self._task_loops(stage.tasks)
        while len(loops) > 1 and tir.op.is_constant(self.sch.get(loops[0]).extent, 1):
            del loops[0]
        if is_many and stage.choose("parallel", is_large, not is_large):
            tasks = self.sch.fuse(*loops) if len(loops) > 1 else loops[0]
            self.sch.parallel(tasks)
            if is_open:  # The guess at the sizes cancels, and leaves the cost of a store.
                stores = sum(points(nest.axes) for nest in nests)
                self.sch.annotate(tasks, LEAST_PARALLEL_STORES, math.ceil(stores / share))

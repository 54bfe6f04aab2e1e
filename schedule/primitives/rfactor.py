"""Cutting a reduction into independent parts."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from ...ir import arith, tir
from ...ir.arith.iter_map import detect_iter_map
from ...ir.dtype import INT32, INT64
from ...ir.tir import Block, BlockRealize, For, IterVar, PrimExpr, Range, Stmt, Var, op, substitute
from ...ir.tir.intrinsics import all_of, if_then_else
from ...ir.tir.nests import nested
from ...ir.traversal import find, rewrite
from ..analysis import (
    Pick,
    Reduction,
    changes_under,
    collect_accesses,
    differing,
    find_conflict,
    pick_of,
    reduction_of,
    runs_only_first,
)
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import BlockRV, LoopRV
from ..sref import StmtSRef
from ..state import ScheduleState
from .empty import possibly_empty
from .loop_kinds import surroundings
from .motion import reduction_loops
from .partials import Layout, Partials, identity_of, picked_partials, reduced_partials
from .placement import Scope, loops_in, path_loops, rebuilt, with_regions

__all__ = ["rfactor"]


@instruction
def rfactor(self: ScheduleBase, loop: LoopRV, factor_axis: int, name: str | None = None) -> BlockRV:
    """Give each iteration of a reduction loop its own total, in a new block `<block>_rf`.

    The totals are in a buffer with one more axis, at `factor_axis`. The old block adds them up.

    ```
    for i, k0, k1:                      for i, k0, k1:
        C: init: C[i] = 0                   C_rf: init: C_rf[i, k1] = 0
           C[i] += A[i, k0, k1]   ->              C_rf[i, k1] += A[i, k0, k1]
                                        for i, k1:
                                            C: init: C[i] = 0
                                               C[i] += C_rf[i, k1]
    ```

    Loops that the block shares with others stay around both nests, if the reduction is inside them.
    """
    state, sref = self.state, self._loop(loop)
    block, update = _reduction_under(state, sref)
    least = min(store.buffer.ndim for store in update.stores)
    if not isinstance(factor_axis, numbers.Integral) or not -least - 1 <= factor_axis <= least:
        raise Refusal(f"factor_axis is from {-least - 1} to {least}, not {factor_axis!r}", block)
    nest = _Nest(state, block, sref, update)
    nest.require_independent_cells()
    nest.require_common_start()

    name = state.new_block_name(block, f"{block.block.name_hint}_rf", name)
    partials = nest.partials(int(factor_axis))
    chain, scope = nest.scope.chain, nest.scope
    scope.require_allocatable(partials.buffers)
    parts = rebuilt(chain[nest.depth :], nest.partial_block(partials, name))
    level = scope.level_of(nest.top)
    scope.commit(level, level.replaced(parts, nest.final_nest(partials)), partials.buffers)
    return self._block_handle(state.blocks_of(block.function_name)[name])


def _reduction_under(state: ScheduleState, loop: StmtSRef) -> tuple[StmtSRef, Reduction | Pick]:
    variable = loop.loop.loop_var
    found: list[tuple[StmtSRef, Reduction | Pick]] = []
    updates = False
    for block in state.child_blocks(loop):
        reduction = reduction_of(block.block)
        update = reduction if reduction and reduction.operators else pick_of(block.block)
        if update is not None:
            updates = True
            if variable not in _indexing(state.realize(block), update):
                found.append((block, update))
    # A producer that was moved under the loop may be a reduction too, but not over this loop.
    bound = [each for each in found if _binds(state.realize(each[0]), variable)]
    if len(bound or found) == 1:
        return (bound or found)[0]
    if found:
        raise Refusal(f"several blocks reduce over {loop}\nFactor before merging loops.", loop)
    if updates:
        raise Refusal(
            f"{loop} chooses the cell that is updated, so it is not a reduction loop\n"
            "Choose a loop that only the reduction runs over.",
            loop,
        )
    raise Refusal(
        f"no block directly under {loop} is an associative update\n"
        "Sums, products, min, max, logical and bitwise operators, and argmax can be factored.",
        loop,
    )


def _binds(realize: BlockRealize, variable: Var) -> bool:
    return any(tir.uses_any(value, {variable}) for value in realize.iter_values)


def _indexing(realize: BlockRealize, update: Reduction | Pick) -> set[Var]:
    """Give the variables that choose the cells of the totals."""
    indices = (index for store in update.stores for index in store.indices)
    return {
        var for index in indices for var in tir.variables_in(substitute(index, realize.bindings))
    }


class _Nest:
    """The loops that hold whole reductions of a block. Those further out stay as they are."""

    def __init__(
        self, state: ScheduleState, block: StmtSRef, loop: StmtSRef, update: Reduction | Pick
    ) -> None:
        self.state, self.sref, self.update = state, block, update
        self.block, self.realize, self.factored = block.block, state.realize(block), loop.loop
        self.scope = Scope(state, block)
        if self.block.match_buffers or self.block.alloc_buffers:
            raise Refusal(f"{block} has buffers or windows of its own", block)
        if any(store.value.dtype.lanes > 1 for store in update.stores):
            raise Refusal(f"{block} updates vectors\nWrite their lanes as a loop.", block)
        indexing = _indexing(self.realize, update)
        self.top = self._top(loop, indexing)
        self.depth = self.scope.chain.index(self.top.loop)
        self.loops = path_loops(self.scope.chain[self.depth : -1], block)
        self.reduced = {each.loop_var: each for each in self.loops if each.loop_var not in indexing}
        self.others = {var: each for var, each in self.reduced.items() if each is not loop.loop}
        self.ranges = loops_in(self.scope.chain[self.scope.depth :])
        self.outside = state.analyzer(self.top)
        self.iterators: dict[Var, IterVar] = {}
        """Those that stand for a loop, by its variable."""

    def _top(self, loop: StmtSRef, indexing: set[Var]) -> StmtSRef:
        reduced, loops = reduction_loops(self.realize), self.sref.loops()
        top = next(each for each in loops if each is loop or each.loop.loop_var in reduced)
        for outer in reversed(top.loops()):
            useful = outer.loop.loop_var in indexing or op.is_constant(outer.loop.extent, 1)
            if not useful or outer.loop.body is not top.loop or self.state.child_blocks(top)[1:]:
                break
            top = outer
        return top

    # Checks.

    def require_independent_cells(self) -> None:
        """Refuse unless nothing sees a total, or changes what leads to it, while the nest runs."""
        top, around = self.top.loop, surroundings(self.state, self.top)
        accesses = collect_accesses(top, around)
        own = [each for each in accesses if each.blocks[-1:] == (self.block,)]
        totals = Reduction(self.update.stores, ())
        stores = [each for each in own if each.is_write and not each.in_init]
        memories = {each.memory for each in stores}
        if len(memories) != len(self.update.stores) or any(e.indices is None for e in stores):
            raise Refusal(f"{self.sref} has effects, or results that share memory", self.sref)
        written = {each.memory for each in accesses if each.is_write}
        for access in accesses:
            if access in own and totals.accumulates(access.node):
                continue
            is_moved = access in own and access.in_init
            if access.memory in (written if is_moved else memories) or access.returns:
                raise Refusal(
                    f"{access.describe()} depends on when {self.sref} updates its totals",
                    access.statement,
                )
        spatial = [each.loop_var for each in self.loops if each.loop_var not in self.reduced]
        for store in stores:
            outside = store.loops[: -len(self.loops)]
            if conflict := find_conflict(store, store, outside, differing(spatial)):
                raise Refusal(
                    f"the loops of {self.sref} do not separate its cells from its reduction: "
                    f"{conflict}\nFactor before fusing a spatial loop with a reduction loop.",
                    self.sref,
                )
        bounds = [bound for each in self.loops for bound in (each.min, each.extent)]
        indices = [index for store in self.update.stores for index in store.indices]
        deciding = [self.realize.predicate, *self.realize.iter_values, *bounds, *indices]
        if changes_under(top, around, *deciding):
            raise Refusal(f"where {self.sref} runs depends on values that change", self.sref)

    def require_common_start(self) -> None:
        """Refuse unless each part, and each whole, begins where its loops do."""
        for each in self.loops:
            if each.loop_var not in self.others and tir.uses_any(each.range, self.reduced):
                raise Refusal(
                    f"the range of loop `{each.loop_var.name}` depends on a reduction loop", each
                )
            if each.loop_var in self.reduced and tir.uses_any(each.min, self.ranges):
                raise Refusal(f"the start of loop `{each.loop_var.name}` is not fixed", each)
        claims = self._first_runs(self.others)
        if (init := self.block.init) is not None:
            claims += self._first_runs(self.reduced)
            claims += (
                _at_start(op.equal(value, axis.dom.min), self.reduced)
                for axis, value in zip(self.block.iter_vars, self.realize.iter_values, strict=True)
                if axis.iter_type == IterVar.CommReduce
            )
            inside = [*surroundings(self.state, self.sref), self.block]
            claims += (tir.const(runs_only_first(init, inside, var)) for var in self.reduced)
        if not all(map(self.state.analyzer(self.sref).can_prove, claims)):
            raise Refusal(
                f"could not prove that {self.sref} starts each reduction, with its init if it has "
                "one, in the first iteration of the reduction loops and only there\n"
                "Factor before the step that gave it its predicate or its bindings.",
                self.sref,
            )

    def _first_runs(self, loops: Mapping[Var, For]) -> list[PrimExpr]:
        """List the conditions on which the block runs in the first iteration of some loops."""
        conditions = [each.extent > 0 for each in loops.values()]
        guards = arith.conjuncts(self.realize.predicate)
        # Loads in the predicate may be in bounds only if the loops run.
        ordered = conditions + guards if tir.reads_memory(all_of(*guards)) else guards + conditions
        return [_at_start(condition, loops) for condition in ordered]

    # The new blocks.

    def _iterator(self, var: Var) -> IterVar:
        """Give the iterator that stands for a loop in the block of the parts."""
        if var not in self.iterators:
            stretch = self.ranges[var]
            if tir.uses_any(stretch, self.ranges):
                low, high = self.outside.interval(var, self.ranges)
                if low is None or high is None:
                    raise Refusal(f"the range of loop `{var.name}` has no known limit", self.sref)
                low = stretch.min if var in self.reduced else low
                stretch = Range.from_min_extent(low, self.outside.simplify(high - low + 1))
            kind = IterVar.CommReduce if var in self.others else IterVar.DataPar
            self.iterators[var] = IterVar(stretch, Var(f"v{var.name}", var.dtype), kind)
        return self.iterators[var]

    def partials(self, axis: int) -> Partials:
        part = self._iterator(self.factored.loop_var)
        part = part.replace(dom=Range(part.dom.extent))
        self.iterators[self.factored.loop_var] = part
        extent = part.dom.extent
        if not self.scope.analyzer(self.scope.chain[: self.scope.depth]).can_prove(extent >= 0):
            extent = op.maximum(extent, 0)
        layout = Layout(axis, part.var, extent)
        if isinstance(self.update, Reduction):
            return reduced_partials(self.block, self.update, layout)
        serial = None if self.update.ranks_nan else self._serial()
        return picked_partials(self.block, self.update, layout, self._position(), serial)

    def _position(self) -> PrimExpr:
        """Number the iterations of the reduction loops in their order."""
        axes = [self._iterator(var) for var in self.reduced]
        sizes = [op.constant_of(axis.dom.extent) for axis in axes]
        dtype = INT32 if INT32.holds(math.prod(size or 1 << 32 for size in sizes)) else INT64
        position: PrimExpr = tir.const(0, dtype)
        for axis in axes:
            step = op.cast(axis.var - axis.dom.min, dtype)
            position = position * op.cast(axis.dom.extent, dtype) + step
        return position

    def _serial(self) -> Stmt:
        """Give one cell's whole reduction as it was, to be run inside the final block."""
        init, stores = self.block.init, self.update.stores
        results = {store.buffer for store in stores}
        starts = [] if init is None else list(tir.statements_of(init))
        restarts = results == {each.buffer for each in starts if isinstance(each, tir.BufferStore)}
        reread = any(
            load.buffer in results for each in starts for load in find(each, tir.BufferLoad)
        )
        if (
            not restarts
            or reread
            or self.scope.usage(self.top.loop).writes != (self.scope.usage(self.realize).writes)
        ):
            raise Refusal(
                f"with NaN, the result of {self.sref} depends on the order, and it cannot be "
                "run again for such cells\nFactor it while it has its `T.init()`, and before "
                "moving producers under its loops. Or make NaN win or lose every comparison.",
                self.sref,
            )
        moving = self._moving()
        body = substitute(self.block.body, moving)
        guards = [
            g for g in arith.conjuncts(self.realize.predicate) if tir.uses_any(g, self.reduced)
        ]
        body = tir.IfThenElse(all_of(*guards), body) if guards else body
        for each in reversed(self.reduced.values()):
            body = For(each.loop_var, each.min, each.extent, tir.ForKind.SERIAL, body)
        return tir.with_fresh_definitions(tir.sequence(init, body))

    def _moving(self) -> dict[Var, PrimExpr]:
        """Give the bindings that change within one cell's reduction."""
        bindings = self.realize.bindings.items()
        return {var: value for var, value in bindings if tir.uses_any(value, self.reduced)}

    def partial_block(self, partials: Partials, name: str) -> BlockRealize:
        factored, moving = self.factored, self._moving()
        axes = {factored.loop_var: (self._iterator(factored.loop_var), _offset(factored))}
        inlined: dict[Var, PrimExpr] = {}
        for axis, value in zip(self.block.iter_vars, self.realize.iter_values, strict=True):
            if axis.var not in moving:
                axes[axis.var] = axis.replace(iter_type=IterVar.DataPar), value
            elif not tir.uses_any(value, {factored.loop_var}) and self.outside.can_prove(
                op.equal(_at_start(value, self.others), axis.dom.min)
            ):
                axes[axis.var] = axis.replace(iter_type=IterVar.CommReduce), value
            else:
                inlined[axis.var] = value
                for var in (var for var in self.ranges if tir.uses_any(value, {var})):
                    axes.setdefault(var, (self._iterator(var), var))
        # The init has to tell the first iteration of every other reduction loop from the rest.
        kept = [value for axis, value in axes.values() if axis.iter_type == IterVar.CommReduce]
        ranges = {var: each.range for var, each in self.others.items()}
        mapping = detect_iter_map(kept, ranges, self.realize.predicate, self.outside)
        for var in self.others:
            if var in self.iterators or mapping is None or var not in mapping.determined:
                axes.setdefault(var, (self._iterator(var), var))

        inside: dict[Var, PrimExpr] = {var: axis.var for var, axis in self.iterators.items()}
        inside[factored.loop_var] += factored.min
        values = {**inside, **{var: substitute(value, inside) for var, value in inlined.items()}}
        init, update = (substitute(part, values) for part in (partials.init, partials.update))
        block = self._block([axis for axis, _ in axes.values()], name, init, update)
        bindings = tuple(value for _, value in axes.values())
        return self.realize.replace(iter_values=bindings, block=tir.with_fresh_definitions(block))

    def final_nest(self, partials: Partials) -> Stmt:
        """Combine the parts that ran. One that never did has not even been initialized."""
        moving = self._moving()
        part = self._iterator(self.factored.loop_var).replace(iter_type=IterVar.CommReduce)
        fixed = [axis for axis in self.block.iter_vars if axis.var not in moving]
        axes = [part, *(axis.replace(iter_type=IterVar.DataPar) for axis in fixed)]
        starts = {**self.realize.bindings, **{var: var for var in self.reduced}}
        starts = {v: _at_start(starts[v], self.reduced) for v in (*moving, *self.reduced)}
        init = partials.final_init and substitute(partials.final_init, starts)
        update = substitute(partials.final_update, starts)

        loops = [each for each in self.loops if each.loop_var not in self.others]
        analyzer = self.state.analyzer(self.top)
        for each in loops:
            analyzer.enter(each)
        predicate = analyzer.simplify(all_of(*self._first_runs(self.others)))
        bindings = (_offset(self.factored), *(self.realize.bindings[axis.var] for axis in fixed))
        if possibly_empty(self.state, self.sref):
            # A predicate would stop the init too, so the parts that did not run are skipped inside.
            guards = arith.conjuncts(self.realize.predicate)
            cells = all_of(*(each for each in guards if not tir.uses_any(each, self.reduced)))
            analyzer.assume(cells)
            has_run = analyzer.simplify(predicate)
            has_run = substitute(has_run, {self.factored.loop_var: part.var + self.factored.min})
            for var in (var for var in self.ranges if tir.uses_any(has_run, {var})):
                axes.append(self._iterator(var))
                bindings, has_run = (*bindings, var), substitute(has_run, {var: axes[-1].var})
            predicate, update = cells, self._only_if(has_run, update, partials)
        block = self._block(axes, self.block.name_hint, init, update)
        nest: Stmt = self.realize.replace(iter_values=bindings, predicate=predicate, block=block)
        return tir.with_fresh_definitions(nested(loops, nest))

    def _only_if(self, condition: PrimExpr, update: Stmt, partials: Partials) -> Stmt:
        """Guard the final update. A plain reduction stays one, and takes identities instead."""
        if op.is_constant(condition, 1):
            return update
        if isinstance(self.update, Pick):
            return tir.IfThenElse(condition, update)
        operators = dict(zip(partials.buffers, self.update.operators, strict=True))

        def guarded(load: Any) -> PrimExpr | None:
            if not isinstance(load, tir.BufferLoad) or load.buffer not in operators:
                return None
            return if_then_else(condition, load, identity_of(operators[load.buffer], load.dtype))

        return rewrite(update, guarded)

    def _block(self, axes: Sequence[IterVar], name: str, init: Stmt | None, body: Stmt) -> Block:
        return with_regions(
            self.block.replace(iter_vars=axes, name_hint=name, init=init, body=body)
        )


def _offset(loop: For) -> PrimExpr:
    return op.subtract(loop.loop_var, loop.min)


def _at_start(expr: PrimExpr, loops: Mapping[Var, For]) -> PrimExpr:
    return substitute(expr, {var: loop.min for var, loop in loops.items()})

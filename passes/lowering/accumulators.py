"""Keeping what a loop accumulates in registers, whatever buffer the program names.

    for k:                                   for j: total[j] = 0
        for j in vectorized:          ->     for k:
            if k == 0: C[j] = 0                  for j: total[j] += A[k] * B[k, j]
            C[j] += A[k] * B[k, j]           for j: C[j] = total[j]

At a ragged edge the whole tile is computed, and only the last loop is guarded. A loop that is
annotated with `REDUCE_LANES` is itself spread over the lanes of each accumulator.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...ir import tir
from ...ir.arith import conjuncts, negated, simplify_index
from ...ir.arith.iter_map import is_injective
from ...ir.base import structural_equal
from ...ir.dtype import INT64, DataType
from ...ir.tir import BufferLoad, BufferStore, For, ForKind, PrimExpr, PrimFunc, Stmt, Var, op
from ...ir.tir.intrinsics import all_of, has_call, if_then_else
from ...ir.tir.nests import is_rectangular, loop_over
from ...ir.traversal import find, rewrite
from ...schedule.analysis import collect_accesses, conflict_between
from ...schedule.annotations import LONE_ROW_SUMS, REDUCE_LANES
from .joint_totals import joint_totals
from .lane_totals import IDENTITIES, LaneTotals, within
from .loops import loop_stop
from .rewriter import ScopedRewriter, kernel_pass
from .searches import as_search
from .storage import with_allocation

__all__ = ["CHUNKS", "PromoteAccumulators", "fits_in_registers"]

CHUNKS = "tirjit.chunks"
"""Annotates a loop over the chunks of a sum. The nest inside it adds up each chunk from zero."""

_LARGEST_TILE = 4096
"""In bytes: twice what the 32 registers of AVX-512 hold."""


@kernel_pass
def PromoteAccumulators(function: PrimFunc) -> PrimFunc:
    """Give an unrolled or vectorized tile a buffer of its own while a loop updates it."""
    return _Promoter(function).run()


def fits_in_registers(tile: Sequence[For], lanes: int, dtype: DataType) -> bool:
    """Tell whether the cells of some loops, with `lanes` totals each, can be accumulators."""
    cells = math.prod(op.constant_of(loop.extent) or math.inf for loop in tile)
    is_unrolled = all(loop.kind in (ForKind.UNROLLED, ForKind.VECTORIZED) for loop in tile)
    return is_unrolled and cells * lanes * dtype.itemsize <= _LARGEST_TILE


@dataclass
class _Nest:
    """Perfectly nested loops around `if guards: (if first: init); update`."""

    loops: list[For]
    guards: list[PrimExpr]
    first: PrimExpr
    init: BufferStore | None
    update: BufferStore

    def __post_init__(self) -> None:
        used = {var for index in self.update.indices for var in tir.variables_in(index)}
        self.tile = [loop for loop in self.loops if loop.loop_var in used]
        self.rolled = [loop for loop in self.loops if loop.loop_var not in used]

    def is_total(self, node: Any) -> bool:
        same_buffer = (
            isinstance(node, BufferLoad | BufferStore) and node.buffer is self.update.buffer
        )
        return same_buffer and structural_equal(node.indices, self.update.indices)

    def guards_on(self, loops: Sequence[For]) -> list[PrimExpr]:
        variables = {loop.loop_var for loop in loops}
        return [guard for guard in self.guards if tir.uses_any(guard, variables)]


def _parsed(statement: Stmt) -> _Nest | None:
    loops: list[For] = []
    guards: list[PrimExpr] = []
    while isinstance(statement, For):
        if CHUNKS in statement.annotations:
            return None
        if op.is_constant(statement.extent, 1) and loops and not tir.reads_memory(statement.min):
            statement = tir.substitute(statement.body, {statement.loop_var: statement.min})
        else:
            loops.append(statement)
            statement = statement.body
    if isinstance(statement, tir.IfThenElse) and statement.else_case is None:
        guards, statement = conjuncts(statement.condition), statement.then_case
    match tir.statements_of(statement):
        case (BufferStore() as update,):
            return _Nest(loops, guards, tir.const(False), None, update)
        case (tir.IfThenElse(first, BufferStore() as init, None), BufferStore() as update):
            return _Nest(loops, guards, first, init, update)
    return None


def _at_start(loops: Sequence[For]) -> dict[Var, PrimExpr]:
    return {loop.loop_var: loop.min for loop in loops}


class _Promoter(ScopedRewriter):
    def visit(self, node: Any) -> Any:
        if isinstance(node, For) and (nest := _parsed(node)) and self._is_worthwhile(nest):
            if self._is_safe(nest) and (promoted := self._promoted(nest)):
                return promoted
        if isinstance(node, For) and (joint := self._joint(node)):
            return joint
        return self.descend(node) if isinstance(node, Stmt) else node

    def _joint(self, loop: For) -> Stmt | None:
        """Spread a loop over lanes whose body has `let`s, or more than one update."""
        body, holds, start = loop.body, tir.const(True), tir.nothing()
        if (lanes := _asked_lanes(loop)) == 1 or loop.kind is not ForKind.SERIAL:
            return None
        if isinstance(body, tir.IfThenElse) and body.else_case is None:
            holds, body = body.condition, body.then_case
        if tir.reads_memory(holds) or tir.uses_any(holds, {loop.loop_var}):
            return None
        match tir.statements_of(body):
            case (tir.IfThenElse(else_case=None) as init, *rest) if self._is_init(loop, init):
                start, body = tir.substitute(init, _at_start([loop])), tir.sequence(*rest)
        if (spread := joint_totals(loop.replace(body=body), lanes)) is None:
            return None
        return tir.IfThenElse(all_of(loop.extent > 0, holds), tir.sequence(start, spread))

    def _is_init(self, loop: For, branch: tir.IfThenElse) -> bool:
        """Try to prove that a branch is taken in no iteration but the first."""
        first = branch.condition
        with self.inside(loop):
            if tir.reads_memory(first) or not self.analyzer.is_exact(first):
                return False
            self.analyzer.assume(first)
            if self.analyzer.can_prove(loop.loop_var <= loop.min):
                return True
        return self._holds_only_at_start(first, [loop], loop)

    def _is_worthwhile(self, nest: _Nest) -> bool:
        if not nest.rolled or nest.loops[0] is not nest.rolled[0]:
            return False
        if any(loop.kind not in (ForKind.SERIAL, ForKind.UNROLLED) for loop in nest.rolled):
            return False
        lanes = _reduction_lanes(nest)
        if not fits_in_registers(nest.tile, lanes, nest.update.buffer.dtype):
            return False
        cells = math.prod(op.constant_of(loop.extent) or 0 for loop in nest.tile)
        if self._is_chunk() or cells * lanes == 1:
            return self._is_chunk()
        owner = self.allocated.get(nest.update.buffer.data)
        is_a_tile = owner is not None and op.constant_of(simplify_index(owner.size)) == cells
        return lanes > 1 or bool(nest.guards or nest.init) or not is_a_tile

    def _is_chunk(self) -> bool:
        return any(isinstance(e, For) and CHUNKS in e.annotations for e in self.around[-1:])

    def _is_safe(self, nest: _Nest) -> bool:
        update = nest.update
        stores = [update] if nest.init is None else [nest.init, update]
        fixed = [*nest.guards, nest.first, *update.indices]
        if any(map(tir.reads_memory, fixed)) or not is_rectangular(nest.loops):
            return False
        for store in stores:
            loads = list(find(store.value, BufferLoad))
            own = [load for load in loads if load.buffer.data is update.buffer.data]
            if not nest.is_total(store) or (own and store is nest.init):
                return False
            if not all(map(nest.is_total, own)) and not self._are_operands_apart(nest):
                return False
            masked = any(access.predicate is not None for access in (store, *loads))  # type: ignore[attr-defined]
            if masked or store.value.dtype.lanes > 1 or tir.has_effect(store):
                return False
        if any(has_call(store, "checked_index") for store in stores):
            return False
        tile = {loop.loop_var for loop in nest.tile}
        if any(tir.uses_any(each, tile) for each in (nest.first, *nest.guards_on(nest.rolled))):
            return False
        with self.inside(*nest.loops):
            if not all(map(self.analyzer.is_exact, (*nest.guards, nest.first))):
                return False
            self.analyzer.assume(all_of(*nest.guards))
            if not self.analyzer.can_prove(
                tir.substitute(all_of(*nest.guards), _at_start(nest.loops))
            ):
                return False
            self.analyzer.assume(nest.first)
            unproven = [
                loop
                for loop in (nest.rolled if nest.init is not None else ())
                if not self.analyzer.can_prove(loop.loop_var <= loop.min)
            ]
        if not all(self._holds_only_at_start(nest.first, nest.loops, loop) for loop in unproven):
            return False
        stretches = {loop.loop_var: loop.range for loop in nest.tile}
        with self.analyzer.scope():
            return is_injective(update.indices, stretches, None, self.analyzer)

    def _are_operands_apart(self, nest: _Nest) -> bool:
        """Try to prove that the operands from the totals' own memory are none of the totals."""
        around = [each for each in self.around if isinstance(each, For | tir.LetStmt)]
        accesses = collect_accesses(nest.loops[0], [self.function, *around])
        own = [each for each in accesses if each.memory is nest.update.buffer.data]
        writes = [each for each in own if each.is_write]
        operands = [each for each in own if not nest.is_total(each.node)]
        same = [each.loop_var for each in self.loops]
        # Where a unit loop was substituted, the accesses are spelt otherwise, and so conflict.
        return conflict_between(writes, operands, same) is None

    def _holds_only_at_start(self, first: PrimExpr, loops: Sequence[For], loop: For) -> bool:
        """Tell whether tests like `f // n == 0 and f % n == 0` hold only in the first iteration."""
        variables = {each.loop_var for each in loops}
        own = [
            each.a
            for each in conjuncts(first)
            if isinstance(each, tir.EQ)
            and isinstance(each.b, tir.IntImm)
            and set(tir.variables_in(each)) & variables == {loop.loop_var}
            and self.analyzer.can_prove(tir.substitute(each, _at_start([loop])))
        ]
        with self.analyzer.scope():
            # The loop runs, so none of the open sizes that were fused into it is 0.
            extent = self.analyzer.polynomial(loop.extent)
            for size in extent.atoms() if len(extent.terms) == 1 else ():
                if self.analyzer.proves(size.polynomial):
                    self.analyzer.learn(size.polynomial - 1)
            return is_injective(own, {loop.loop_var: loop.range}, None, self.analyzer)

    def _whole_tile(self, nest: _Nest) -> Callable[[PrimExpr], PrimExpr] | None:
        """Give a rewrite that makes a value safe to evaluate where the guards are false.

        A row past the edge repeats the last real one, and a lane past it loads nothing.
        """
        clamps: dict[Var, PrimExpr] = {}
        masks: list[tuple[Var, PrimExpr]] = []
        for guard in nest.guards_on(nest.tile):
            loop, *others = (each for each in nest.tile if tir.uses_any(guard, {each.loop_var}))
            var = loop.loop_var
            if others or (stop := loop_stop(var, guard)) is None:
                return None
            if loop.kind is ForKind.VECTORIZED:
                masks.append((var, guard))
            else:
                clamps[var] = op.minimum(clamps.get(var, var), stop - 1)

        def masked(load: Any) -> Any:
            if not isinstance(load, BufferLoad):
                return None
            needed = [guard for var, guard in masks if tir.uses_any(load, {var})]
            if not needed or self._is_inside(nest, load):
                return None
            return load.replace(predicate=all_of(*needed))

        return lambda value: tir.substitute(
            rewrite(self._without_divisions(nest, value), masked), clamps
        )

    def _without_divisions(self, nest: _Nest, value: PrimExpr) -> PrimExpr:
        """Simplify divisions before the guards go: `lane // 68` is 0 only given `lane < 68`."""

        def simplified(load: Any) -> Any:
            if not isinstance(load, BufferLoad) or next(find(load, tir.FloorDiv), None) is None:
                return None
            return load.replace(indices=tuple(map(self.analyzer.simplify, load.indices)))

        with self.inside(*nest.loops):
            self.analyzer.assume(all_of(*nest.guards))
            return rewrite(value, simplified)

    def _is_inside(self, nest: _Nest, load: BufferLoad) -> bool:
        """Tell whether all lanes of a load are in bounds, whatever their guards say."""
        lanes = [loop for loop in nest.tile if loop.kind is ForKind.VECTORIZED]
        dropped = {id(guard) for guard in nest.guards_on(lanes)}
        with self.inside(*nest.loops):
            self.analyzer.assume(all_of(*(each for each in nest.guards if id(each) not in dropped)))
            # A tile whose first cell lies beyond the edge does not run.
            self.analyzer.assume(tir.substitute(all_of(*nest.guards), _at_start(nest.loops)))
            return all(map(self.is_in_bounds, load.indices, load.buffer.shape))

    def _promoted(self, nest: _Nest) -> Stmt | None:
        if (whole := self._whole_tile(nest)) is None:
            return None
        update, lanes = nest.update, _reduction_lanes(nest)
        so_far = BufferLoad(update.buffer, update.indices)
        is_first = tir.substitute(nest.first, _at_start(nest.rolled))
        start = so_far if nest.init is None else if_then_else(is_first, nest.init.value, so_far)
        if lanes > 1 and (operand := _operand(nest)) is not None:
            guards = nest.guards_on(nest.rolled)
            totals = LaneTotals(update, whole(operand), nest.rolled, guards, nest.tile, lanes)

            def finish(end: PrimExpr) -> Stmt:
                return update.replace(value=totals.combine(start, end))

            search = as_search(totals, finish, self.analyzer)
            body = search or totals.written(finish, nest.guards_on(nest.tile))
        else:
            body = self._in_tile(nest, whole, start, is_first)
        runs = [loop.extent > 0 for loop in nest.rolled]
        return tir.IfThenElse(
            tir.substitute(all_of(*runs, *nest.guards), _at_start(nest.loops)), body
        )

    def _in_tile(
        self,
        nest: _Nest,
        whole: Callable[[PrimExpr], PrimExpr],
        start: PrimExpr,
        is_first: PrimExpr,
    ) -> Stmt:
        """Give the loops with one accumulator for each cell of the tile."""
        update = nest.update
        place, size = tir.const(0, INT64), 1
        for loop in nest.tile:
            place = place * loop.extent + loop.loop_var - loop.min
            size *= op.constant_of(loop.extent) or 0
        name = f"{update.buffer.name}_total"
        sets = _sets(nest)
        shape = [tir.const(sets * size, INT64)]
        totals = tir.decl_buffer(shape, update.buffer.dtype, name, scope="local")
        total = Var("total", totals.dtype)
        step = rewrite(update.value, before=lambda node: total if nest.is_total(node) else None)
        accumulate = BufferStore(
            totals, tir.substitute(whole(step), {total: totals[place]}), (place,)
        )
        if sets == 1:
            work = [within(nest.loops, nest.guards_on(nest.rolled), accumulate)]
        else:
            work = _in_two_sets(nest, accumulate, size)
        if self._is_chunk():
            start, so_far = _chunk_start(nest, is_first), BufferLoad(update.buffer, update.indices)
            joined = BufferStore(totals, totals[place] + whole(so_far), (place,))
            work.append(tir.IfThenElse(negated(is_first), within(nest.tile, [], joined)))

        def filled(value: PrimExpr) -> Stmt:
            return within(nest.tile, [], BufferStore(totals, whole(value), (place,)))

        match start:
            case tir.Call(intrinsic="if_then_else", args=(test, first, later)) if test is is_first:
                work.insert(0, tir.IfThenElse(test, filled(first), filled(later)))
            case _:
                work.insert(0, filled(start))
        result = within(nest.tile, nest.guards_on(nest.tile), update.replace(value=totals[place]))
        return with_allocation(totals, tir.sequence(*work, result))


def _sets(nest: _Nest) -> int:
    """Give the sets of accumulators that a tile's loop asks for, if it can have them."""
    is_asked = nest.loops[0].annotations.get(LONE_ROW_SUMS) == 2 and len(nest.rolled) == 1
    is_sum = isinstance(nest.update.value, tir.Add) and _operand(nest) is not None
    return 2 if is_asked and is_sum and len(nest.tile) == 1 else 1


def _in_two_sets(nest: _Nest, accumulate: BufferStore, cells: int) -> list[Stmt]:
    """Give the odd steps of a sum a second set of accumulators, and add it to the first."""
    (depth,), totals, (place,) = nest.rolled, accumulate.buffer, accumulate.indices
    extent, guards = depth.extent, list[PrimExpr]()
    for guard in nest.guards_on([depth]):
        if (stop := loop_stop(depth.loop_var, guard)) is None:
            guards.append(guard)
        else:
            extent = op.minimum(extent, op.maximum(stop - depth.min, 0))

    def step(number: PrimExpr, first: PrimExpr | int) -> Stmt:
        def moved(node: Any) -> Any:
            is_total = isinstance(node, BufferLoad | BufferStore) and node.buffer is totals
            return node.replace(indices=(first + place,)) if is_total else None

        body = within(nest.tile, guards, rewrite(accumulate, moved))
        return tir.substitute(body, {depth.loop_var: depth.min + number})

    pair, parity = Var(f"{depth.loop_var.name}_pair", INT64), Var("parity", INT64)
    both = loop_over(parity, 2, ForKind.UNROLLED, step(pair * 2 + parity, parity * cells))
    zero, second = tir.const(IDENTITIES[tir.Add](totals.dtype), totals.dtype), (cells + place,)
    return [
        within(nest.tile, [], BufferStore(totals, zero, second)),
        loop_over(pair, extent // 2, body=both),
        tir.IfThenElse(op.equal(extent % 2, 1), step(extent - 1, 0)),
        within(nest.tile, [], BufferStore(totals, totals[place] + totals[second], (place,))),
    ]


def _chunk_start(nest: _Nest, is_first: PrimExpr) -> PrimExpr:
    """Give what a chunk of a sum starts from: the init if it is the first, and else zero."""
    zero = tir.const(-0.0, nest.update.buffer.dtype)
    if nest.init is None:
        return zero
    init = nest.init.value
    is_zero = isinstance(init, tir.FloatImm) and init.value == 0
    return init if is_zero else if_then_else(is_first, init, zero)


def _operand(nest: _Nest) -> PrimExpr | None:
    """Give `x` if the update is `total + x`, or another operation that may be regrouped."""
    value = nest.update.value
    if isinstance(value, tir.BinaryExpr) and type(value) in (tir.Sub, *IDENTITIES):
        orders = [(value.a, value.b), (value.b, value.a)]
        for total, operand in orders[:1] if isinstance(value, tir.Sub) else orders:
            if nest.is_total(total) and not any(map(nest.is_total, find(operand, BufferLoad))):
                return operand
    return None


def _reduction_lanes(nest: _Nest) -> int:
    """Give the lanes that the innermost rolled loop asks for, if it can have them."""
    is_vector = any(loop.kind is ForKind.VECTORIZED for loop in nest.tile)
    return 1 if is_vector or _operand(nest) is None else _asked_lanes(nest.rolled[-1])


def _asked_lanes(loop: For) -> int:
    lanes = loop.annotations.get(REDUCE_LANES)
    return lanes if isinstance(lanes, int) and lanes > 1 and not lanes & (lanes - 1) else 1

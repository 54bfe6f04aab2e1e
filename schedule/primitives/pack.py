"""Copying an operand into the order in which loops read it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ...ir import tir
from ...ir.arith import Analyzer, conjuncts, render
from ...ir.dtype import INT64
from ...ir.tir import Block, BlockRealize, Buffer, For, IterVar, PrimExpr, Var, op
from ...ir.tir.intrinsics import all_of, if_then_else, is_call
from ...ir.traversal import find, rewrite
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import BlockRV, LoopRV
from .placement import Level, Scope, path_loops, rebuilt, require_loop_of, with_regions
from .rebinding import loop_nest, replace_equal

__all__ = ["pack"]


@instruction
def pack(
    self: ScheduleBase,
    block: BlockRV | str,
    read_buffer_index: int | str | Buffer,
    loop: LoopRV | None = None,
    storage_scope: str = "local",
    name: str | None = None,
    load_index: int = 0,
) -> BlockRV:
    """Copy an operand, just inside `loop`, into the order in which the inner loops read it.

    The operand is a load, with whatever is computed from it that the other loops do not change.
    `load_index` chooses among several loads from the buffer, as `A[i, k] * A[j, k]` has.

    ```
    for j0:                                   for j0:
        for i, k, j1:                             for x, y:
            C: C[i, j0 * 8 + j1] += (     ->          B_packed: P[x, y] = exp(B[j0 * 8 + y, x])
                A[i, k]                           for i, k, j1:
                * exp(B[j0 * 8 + j1, k]))             C: C[i, j0 * 8 + j1] += A[i, k] * P[k, j1]
    ```
    """
    state, sref = self.state, self._block(block)
    loop_sref = None if loop is None else self._loop(loop)
    scope, realize = Scope(state, sref), state.realize(sref)
    if loop_sref is not None:
        require_loop_of(sref, loop_sref)
    holder = (loop_sref or scope.root).stmt
    level = next(each for each in scope.levels() if each.above[-1] is holder)
    loops = _plain_loops(scope, level)
    source = self._buffer(sref, "read", read_buffer_index)
    store = realize.block.body
    if not isinstance(store, tir.BufferStore) or realize.block.match_buffers:
        raise Refusal(f"{sref} is not a single store", sref)
    written = {each.memory for each in scope.accesses(level.below[0], level.above) if each.is_write}
    analyzer = scope.analyzer([*level.above, *loops])
    operand = _operand(analyzer, realize, source, load_index, loops, written)
    varying = _varying(analyzer, realize, operand)
    skipped = [each for each in loops if each.loop_var not in varying]
    guards = _guards(analyzer, realize, skipped)

    name = state.new_block_name(sref, f"{source.name}_packed", name)
    # A loop that only appears in the operand stays with one iteration, as traces count the loops.
    named = set(tir.variables_in(tir.substitute(operand, realize.bindings)))
    used = [e.replace(extent=1) if e in skipped else e for e in loops if e.loop_var in named]
    extents = [each.extent for each in used]
    packed = tir.decl_buffer(extents, operand.dtype, name, scope=storage_scope)
    first = {each.loop_var: each.min for each in skipped}
    reader = _reading(realize, operand, packed, used, first)
    once = realize.replace(iter_values=[tir.substitute(e, first) for e in realize.iter_values])
    packing = _packing_nest(name, once, operand, packed, used, guards)
    scope.commit(level, level.replaced(packing, rebuilt(level.below, reader)), allocated=[packed])
    return self._block_handle(state.blocks_of(sref.function_name)[name])


def _plain_loops(scope: Scope, level: Level) -> list[For]:
    """Give the loops between the new place and the block, which must form a box from 0."""
    loops = path_loops(level.below[:-1], scope.block)
    within = level.above[scope.depth :]  # Loops outside the scope are fixed while the buffer lives.
    moving = {each.loop_var for each in (*loops, *within) if isinstance(each, For)}
    for each in loops:
        is_invariant = not (tir.uses_any(each.extent, moving) or tir.reads_memory(each.extent))
        if not is_invariant or not op.is_constant(each.min, 0):
            raise Refusal(f"loop `{each.loop_var.name}` must go from 0 to a fixed extent", each)
    return loops


def _paths_to(expr: PrimExpr, source: Buffer) -> Iterator[list[PrimExpr]]:
    """Yield each chain of expressions from a root down to a load of a buffer."""
    if isinstance(expr, tir.BufferLoad) and expr.buffer is source:
        yield [expr]
    for child in expr.children():
        if isinstance(child, PrimExpr):
            yield from ([expr, *path] for path in _paths_to(child, source))


def _operand(
    analyzer: Analyzer,
    realize: BlockRealize,
    source: Buffer,
    load_index: int,
    loops: Sequence[For],
    written: set[Var],
) -> PrimExpr:
    """Give the largest expression that varies in no more loops than the load does."""
    block = realize.block
    assert isinstance(block.body, tir.BufferStore)
    if not (paths := list(_paths_to(block.body.value, source))):
        raise Refusal(f"block `{block.name_hint}` does not load from `{source.name}`", block)
    if load_index not in range(len(paths)):
        raise Refusal(f"`load_index` must be from 0 to {len(paths) - 1}, not {load_index}", block)
    path = paths[load_index]
    if any(map(tir.reads_memory, (realize.predicate, *realize.iter_values))):
        raise Refusal(f"where block `{block.name_hint}` runs depends on memory", block)

    def loops_of(expr: PrimExpr) -> list[For]:
        variables = _varying(analyzer, realize, expr)
        return [each for each in loops if each.loop_var in variables]

    used, own = loops_of(path[-1]), {buffer.data for buffer in block.alloc_buffers}
    for expr in path:
        is_fixed = not (tir.uses_any(expr, written | own) or tir.has_effect(expr))
        if is_fixed and expr.dtype.lanes == 1 and loops_of(expr) == used:
            return expr
        if is_call(expr, "if_then_else") or isinstance(expr, tir.And | tir.Or | tir.Let):
            raise Refusal(f"`{source.name}` is read only where `{expr}` says so", block)
    raise Refusal(
        f"`{source.name}` may change between the copy and its use\nChoose an inner loop.", block
    )


def _varying(analyzer: Analyzer, realize: BlockRealize, operand: PrimExpr) -> set[Var]:
    """Give the variables that change an operand. `(group * 4 + head) // 4` ignores the head."""

    def without_groups(load: Any) -> Any:
        if not isinstance(load, tir.BufferLoad) or next(find(load, tir.FloorDiv), None) is None:
            return None
        with analyzer.constraint_scope(realize.predicate):
            return load.replace(indices=tuple(map(analyzer.simplify, load.indices)))

    bound = tir.substitute(operand, realize.bindings)
    if next(find(operand, tir.FloorDiv), None) is not None:
        bound = rewrite(bound, without_groups)
    return set(tir.variables_in(bound))


def _guards(analyzer: Analyzer, realize: BlockRealize, skipped: Sequence[For]) -> list[PrimExpr]:
    """Give the conditions under which the block runs in the first iteration of the skipped loops.

    The operand is sure to be valid there, and no later iteration needs more of it.
    """
    first = tir.substitute(realize.predicate, {each.loop_var: each.min for each in skipped})
    with analyzer.constraint_scope(realize.predicate):
        if not analyzer.can_prove(first):
            raise Refusal(
                f"could not prove that `{realize.predicate}` holds in the first iteration of a "
                "loop whenever it holds in a later one",
                realize.block,
            )
    may_be_empty = [each.extent > 0 for each in skipped if op.constant_of(each.extent) in (None, 0)]
    return [*may_be_empty, *conjuncts(analyzer.simplify(first))]


def _with_iterators(
    realize: BlockRealize, values: dict[IterVar, PrimExpr], body: Any
) -> BlockRealize:
    block = with_regions(realize.block.replace(iter_vars=values, body=body))
    return realize.replace(iter_values=values.values(), block=block)


def _iterator(var: Var, extent: PrimExpr, kind: int) -> IterVar:
    return IterVar(tir.Range(op.cast(extent, INT64)), Var(f"v_{var.name}", INT64), kind)


def _reading(
    realize: BlockRealize,
    operand: PrimExpr,
    packed: Buffer,
    used: Sequence[For],
    first: dict[Var, PrimExpr],
) -> BlockRealize:
    """Give the block with iterators for the packed loops, and a load in the operand's place."""
    places = {
        _iterator(each.loop_var, each.extent, IterVar.Opaque): op.cast(
            first.get(each.loop_var, each.loop_var), INT64
        )
        for each in used
    }
    load = packed[[place.var for place in places]]

    values = dict(zip(realize.block.iter_vars, realize.iter_values, strict=True))
    body = replace_equal(realize.block.body, [operand], [load])
    return _with_iterators(realize, values | places, body)


def _for_some_lane(guard: PrimExpr, used: Sequence[For]) -> PrimExpr:
    """Give a test that holds if a guard does in any lane, to skip tiles wholly past the end."""
    if not used or not tir.uses_any(guard, {used[-1].loop_var}):
        return guard
    first, analyzer = tir.substitute(guard, {used[-1].loop_var: used[-1].min}), Analyzer()
    for loop in used:
        analyzer.enter(loop)
    analyzer.assume(guard)
    return first if analyzer.can_prove(first) else tir.const(True)


def _packing_nest(
    name: str,
    realize: BlockRealize,
    operand: PrimExpr,
    packed: Buffer,
    used: Sequence[For],
    guards: Sequence[PrimExpr],
) -> tir.Stmt:
    """Give the loops that fill the buffer. Lanes past the end of a partial tile get zeros."""
    copies = {
        each.loop_var: Var(f"ax{place}", each.loop_var.dtype) for place, each in enumerate(used)
    }
    lanes = {used[-1].loop_var} if used else set()
    on_lanes = [guard for guard in guards if tir.uses_any(guard, lanes)]
    places = {
        each.loop_var: _iterator(copies[each.loop_var], each.extent, IterVar.DataPar)
        for each in used
    }
    values = {place: op.cast(copies[var], INT64) for var, place in places.items()}
    needed = set(tir.variables_in(operand))
    # A guard moves into the value as the number by which it holds, which is index arithmetic.
    margins = []
    for guard in on_lanes:
        if not isinstance(guard, tir.LT):
            raise Refusal(f"the guard `{guard}` is not that of a split", realize.block)
        plain = Analyzer()
        margin = render(plain.polynomial(guard.b) - plain.polynomial(guard.a))
        limit = tir.substitute(guard.b, copies) + 1
        margins.append(iterator := _iterator(Var("margin"), limit, IterVar.Opaque))
        values[iterator] = tir.substitute(margin, copies)
    for iterator, value in zip(realize.block.iter_vars, realize.iter_values, strict=True):
        if iterator.var in needed:
            values[iterator.replace(iter_type=IterVar.Opaque)] = tir.substitute(value, copies)
    value = if_then_else(
        all_of(*(margin.var > 0 for margin in margins)), operand, tir.const(0, operand.dtype)
    )
    store = tir.BufferStore(packed, value, tuple(place.var for place in places.values()))
    predicate = all_of(*(_for_some_lane(guard, used) for guard in guards))
    empty = BlockRealize((), tir.substitute(predicate, copies), Block((), (), (), name, store))
    filled = tir.with_fresh_definitions(_with_iterators(empty, values, store))
    extents = {copies[each.loop_var]: each.extent for each in used}
    return loop_nest(extents, filled)

"""Taking the border out of a block that pads."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir import tir
from ...ir.arith import Analyzer, conjuncts, negated
from ...ir.arith.polynomial import Variable
from ...ir.arith.rendering import expression_of
from ...ir.tir import BlockRealize, BufferStore, For, IterVar, PrimExpr, Stmt, Var, op
from ...ir.tir.intrinsics import all_of
from ...ir.tir.nests import nested
from ..analysis import changes_under, hoisting_conflict
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import BlockRV, LoopRV
from .loop_kinds import surroundings
from .motion import require_plain_path
from .placement import Scope, rebuilt, require_loop_of, with_regions
from .rebinding import with_simple_indices

__all__ = ["decompose_padding"]


@instruction
def decompose_padding(
    self: ScheduleBase, block: BlockRV | str, loop: LoopRV, name: str | None = None
) -> BlockRV:
    """Write the padding in a new block `<block>_pad_const`, just before one of the loops.

    The old block then runs only where it has real values.

    ```
    for i in range(140):                              for i in range(140):
        B: B[i] = A[i - 6] if 6 <= i < 134 else 0         B_pad_const: B[i] = 0
                                                ->    for i in range(128):
                                                          B: B[i + 6] = A[i]
    ```
    """
    state, sref, loop_sref = self.state, self._block(block), self._loop(loop)
    require_loop_of(sref, loop_sref)
    scope, old, realize = Scope(state, sref), sref.block, state.realize(sref)
    path = scope.chain[scope.chain.index(loop_sref.loop) :]
    require_plain_path(path[:-1], sref)
    condition, copy, fill = _padding_parts(scope)

    # The fill is as movable as an init would be that ran before each instance.
    spatial = [axis.replace(iter_type=IterVar.DataPar) for axis in old.iter_vars]
    probe = old.replace(iter_vars=spatial, init=fill, body=copy)
    trial, around = rebuilt(path, realize.replace(block=probe)), surroundings(state, loop_sref)
    assert isinstance(trial, For)
    if conflict := hoisting_conflict(probe, trial, around):
        raise Refusal(f"the padding of {sref} cannot move before {loop_sref}: {conflict}", sref)
    if changes_under(
        loop_sref.loop, around, realize.predicate, *realize.iter_values, *fill.indices
    ):
        raise Refusal(f"where {sref} writes depends on values that change as it runs", sref)

    name = state.new_block_name(sref, f"{old.name_hint}_pad_const", name)
    filling = realize.replace(block=with_regions(old.replace(name_hint=name, body=fill)))
    border = tir.with_fresh_definitions(nested([e for e in path if isinstance(e, For)], filling))
    level = scope.level_of(loop_sref)
    scope.commit(level, level.replaced(border, _interior(scope, path, condition, copy)))
    return self._block_handle(state.blocks_of(sref.function_name)[name])


def _padding_parts(scope: Scope) -> tuple[PrimExpr, BufferStore, BufferStore]:
    """Give the condition of the interior, the store there, and the store of the border."""
    block, store = scope.block.block, scope.block.block.body
    usage = scope.usage(block)
    plain = block.init is None and not (block.alloc_buffers or block.match_buffers)
    if plain and isinstance(store, BufferStore) and store.predicate is None:
        match store.value:
            case (
                tir.Select(test, inner, outer)
                | tir.Call(intrinsic="if_then_else", args=(test, inner, outer))
            ) if test.dtype.lanes == 1 and not tir.has_effect(store):
                if tir.reads_memory(outer):
                    test, inner, outer = negated(test), outer, inner
                if not (tir.reads_memory(test) or tir.reads_memory(outer)):
                    if usage.reads.isdisjoint(usage.writes):
                        return test, store.replace(value=inner), store.replace(value=outer)
    raise Refusal(
        f"{scope.block} does not pad\nIts body must be like `B[i] = T.if_then_else(inside, value, "
        "padding)`, where only `value` loads, and not from `B`.",
        scope.block,
    )


def _interior(scope: Scope, path: Sequence[Stmt], condition: PrimExpr, copy: BufferStore) -> Stmt:
    """Run the block only inside: by shorter loops where they are its own, else by a predicate."""
    realize = path[-1]
    assert isinstance(realize, BlockRealize)
    known, bindings = scope.state.analyzer(scope.block), realize.bindings
    # As a value the condition may wrap, which it would no longer do in a predicate.
    tests = [test for test in conjuncts(condition) if known.is_exact(test)]
    values = [test for test in conjuncts(condition) if not known.is_exact(test)]
    outside = scope.analyzer(scope.chain[: scope.chain.index(path[0])])
    moving = {*bindings, *(each.loop_var for each in path if isinstance(each, For))}
    loops: dict[Stmt, For] = {}
    axes, shifts = [], {}
    for axis in realize.block.iter_vars:
        if (loop := _private_loop(path, bindings[axis.var], moving)) is not None:
            start, end = loop.min, loop.range.end
            for test in list(tests):
                if (edge := _edge(test, axis.var, moving)) is not None:
                    tests = [each for each in tests if each is not test]
                    is_start, at = edge
                    start, end = (
                        (op.maximum(start, at), end) if is_start else (start, op.minimum(end, at))
                    )
            start, extent = (op.cast(outside.simplify(e), axis.dtype) for e in (start, end - start))
            loops[loop] = loop.replace(min=0, extent=extent)
            shifts[axis.var] = axis.var + start
            axis = axis.replace(dom=tir.Range(extent))
        axes.append(axis)

    body: Stmt = tir.IfThenElse(all_of(*values), copy) if values else copy
    body = with_simple_indices(tir.substitute(body, shifts), Analyzer())
    guards = [tir.substitute(tir.substitute(test, shifts), bindings) for test in tests]
    new_path = [loops.get(each, each) for each in path[:-1]]
    for each in new_path:
        outside.enter(each)
    nest: Stmt = realize.replace(
        predicate=outside.simplify(all_of(realize.predicate, *guards)),
        block=with_regions(realize.block.replace(iter_vars=axes, body=body)),
    )
    for outer, inner in reversed(list(zip(path, path[1:], strict=False))):
        nest = rebuilt([loops.get(outer, outer), inner], nest)
    return nest


def _private_loop(path: Sequence[Stmt], binding: PrimExpr, moving: set[Var]) -> For | None:
    """Give the loop that a binding is, if it holds only this block and nothing else uses it."""
    for each in reversed(path[:-1]):
        if not isinstance(each, For):
            break
        if each.loop_var is binding and not tir.uses_any(each.range, moving):
            return each if sum(var is binding for var in tir.variables_in(each.body)) == 1 else None
    return None


def _edge(test: PrimExpr, var: Var, moving: set[Var]) -> tuple[bool, PrimExpr] | None:
    """Read a test as `var >= start`, giving True with it, or as `var < end`."""
    if (fact := Analyzer().inequality(test)) is None:
        return None
    sign, rest = fact.split(Variable.of(var))
    if sign.constant not in (1, -1) or rest.variables & moving:
        return None
    return (True, expression_of(-rest)) if sign.constant == 1 else (False, expression_of(rest + 1))

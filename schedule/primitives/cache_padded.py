"""Giving the padding that a block does as it reads a stage of its own."""

from __future__ import annotations

from ...ir import tir
from ...ir.arith import Analyzer, conjuncts, render
from ...ir.arith.polynomial import Polynomial
from ...ir.dtype import INT64
from ...ir.tir import Block, Buffer, PrimExpr, Var
from ...ir.tir.intrinsics import all_of, if_then_else
from ...ir.traversal import find
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import BlockRV
from .placement import Scope, box_nest, loops_in, rebuilt, with_regions
from .rebinding import replace_equal

__all__ = ["cache_padded", "padded_reads"]


def padded_reads(block: Block) -> list[tir.Call]:
    """List the expressions like `if_then_else(condition, A[...], constant)` in a block's body."""
    return [
        call
        for call in find(block.body, tir.Call)
        if call.intrinsic == "if_then_else"
        and isinstance(call.args[1], tir.BufferLoad)
        and isinstance(call.args[2], tir.IntImm | tir.FloatImm)
    ]


@instruction
def cache_padded(
    self: ScheduleBase,
    block: BlockRV | str,
    read_buffer_index: int | str | Buffer,
    name: str | None = None,
) -> BlockRV:
    """Make a stage of `if_then_else(in range, A[...], constant)`, and give its block.

    ```
    for i, k:                                     for ax0:
        B: B[i] += if_then_else(            ->        A_padded: P[ax0] = if_then_else(
            1 <= i + k < 9, A[i + k - 1], 0)              1 <= ax0 < 9, A[ax0 - 1], 0)
                                                  for i, k:
                                                      B: B[i] += P[i + k]
    ```
    """
    state, sref = self.state, self._block(block)
    scope, realize = Scope(state, sref), state.realize(sref)
    level = next(scope.levels())
    source = self._buffer(sref, "read", read_buffer_index)
    read = next(
        (each for each in padded_reads(realize.block) if source in find(each, Buffer)), None
    )
    if read is None:
        raise Refusal(f"{sref} has no `if_then_else(..., {source.name}[...], constant)`", sref)
    condition, load, fill = read.args
    assert isinstance(load, tir.BufferLoad)
    accesses = scope.accesses(level.below[0], level.above)
    if any(each.is_write and each.memory is source.data for each in accesses):
        raise Refusal(f"`{source.name}` is written in the loops of {sref}", sref)
    if any(map(tir.reads_memory, (condition, *load.indices))) or realize.block.match_buffers:
        raise Refusal(f"the padding of `{source.name}` depends on memory or on a window", sref)

    # The first analyzer is for the loops, and the second for the block's iterators.
    inside, plain = scope.analyzer(level.above), Analyzer()
    loops = loops_in(level.below)
    cell = [Var(f"v{place}", INT64) for place in range(source.ndim)]
    starts, extents = [], []
    for index in load.indices:
        low, high = inside.polynomial_interval(tir.substitute(index, realize.bindings), loops)
        if low is None or high is None or not _are_sizes(scope, low, high):
            raise Refusal(f"could not bound the index `{index}`", sref)
        starts.append(render(low))
        extents.append(render(high - low + 1))
    for statement in level.below:
        inside.enter(statement)
    if not inside.is_exact(condition):
        raise Refusal(f"the condition `{condition}` might wrap around", sref)
    positions = [var + start for var, start in zip(cell, starts, strict=True)]
    tests = [_in_cell(scope, plain, part, load, positions) for part in conjuncts(condition)]
    checker = scope.analyzer(level.above)
    for var, extent in zip(cell, extents, strict=True):
        checker.bind(var, tir.Range(extent))
    checker.assume(all_of(*tests))
    edges = zip(positions, source.shape, strict=True)
    if not checker.can_prove(all_of(*(all_of(at >= 0, at < size) for at, size in edges))):
        raise Refusal(f"`{condition}` does not keep all of the copy inside `{source.name}`", sref)

    name = state.new_block_name(sref, f"{source.name}_padded", name)
    padded = tir.decl_buffer(extents, source.dtype, name)
    value = if_then_else(all_of(*tests), source[[plain.simplify(at) for at in positions]], fill)
    store = tir.BufferStore(padded, value, tuple(cell))
    nest = box_nest(name, dict(zip(cell, extents, strict=True)), store, "ax")
    moved = [
        plain.simplify(index - start) for index, start in zip(load.indices, starts, strict=True)
    ]
    body = replace_equal(realize.block.body, [read], [padded[moved]])
    reader = realize.replace(block=with_regions(realize.block.replace(body=body)))
    scope.commit(level, level.replaced(nest, rebuilt(level.below, reader)), allocated=[padded])
    return self._block_handle(state.blocks_of(sref.function_name)[name])


def _are_sizes(scope: Scope, *polynomials: Polynomial) -> bool:
    function = scope.state.function(scope.block)
    sizes = {var for buffer in function.buffer_map.values() for var in tir.variables_in(buffer)}
    return all(each.variables <= sizes for each in polynomials)


def _in_cell(
    scope: Scope, plain: Analyzer, test: PrimExpr, load: tir.BufferLoad, positions: list[PrimExpr]
) -> PrimExpr:
    """Restate a limit on one of a load's indices as a limit on the copy's position."""
    if (fact := plain.inequality(test)) is not None:
        for index, position in zip(load.indices, positions, strict=True):
            for sign in (1, -1):
                if _are_sizes(scope, rest := fact - plain.polynomial(index) * sign):
                    limit = position >= render(-rest) if sign > 0 else position <= render(rest)
                    return plain.simplify(limit)
    raise Refusal(f"`{test}` is not a limit on an index of `{load.buffer.name}`", scope.block)

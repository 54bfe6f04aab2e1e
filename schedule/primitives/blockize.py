"""Making one block of a loop, or of several blocks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ...ir import tir
from ...ir.arith import Analyzer, conjuncts, infer_block_regions, render
from ...ir.arith.iter_map import detect_iter_map
from ...ir.arith.polynomial import Polynomial, Variable
from ...ir.arith.rendering import render_like
from ...ir.dtype import INT32, INT64
from ...ir.tir import Block, BlockRealize, IterVar, PrimExpr, Range, Stmt, Var, op
from ...ir.tir.intrinsics import all_of
from ...ir.tir.reductions import ReductionNest
from ...ir.traversal import find
from ..admission import loops_and_blocks
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import BlockRV, LoopRV
from ..sref import StmtSRef
from ..state import ScheduleState
from .decompose_reduction import init_nest, require_hoistable_init, without_init
from .motion import reduction_loops
from .placement import Scope, loops_in, rebuilt, replace_keeping_handles

__all__ = ["blockize", "blockize_blocks", "blockize_loop"]


@instruction
def blockize(
    self: ScheduleBase,
    target: LoopRV | BlockRV | str | list[BlockRV | str],
    preserve_unit_iters: bool = True,
) -> BlockRV:
    """Make a block, `<block>_o`, of a loop. Or make one of blocks that follow one another."""
    if isinstance(target, LoopRV):
        return self._block_handle(
            blockize_loop(self.state, self._loop(target), preserve_unit_iters)
        )
    blocks = target if isinstance(target, list | tuple) else [target]
    return self._block_handle(blockize_blocks(self.state, list(map(self._block, blocks))))


def blockize_loop(
    state: ScheduleState, loop: StmtSRef, preserve_unit_iters: bool = True, move_init: bool = True
) -> StmtSRef:
    """Make a block of a loop, and give that block.

    ```
    for i0, i1:                         for i0:
        B(vi = i0 * 4 + i1):      ->        B_o(vi_o = i0):
            B[vi] = A[vi]                       for i1:
                                                    B(vi_i = i1):
                                                        B[vi_o * 4 + vi_i] = A[vi_o * 4 + vi_i]
    ```

    An init becomes the new block's init, with a block `B_init` in it. Where the bindings do not
    divide like this, the loop is wrapped as it is, and keeps its meaning all the same.
    """
    blocks = state.child_blocks(loop)
    if not blocks:
        raise Refusal(f"there is no block under {loop}", loop)
    if loop.scope_root() is None:
        raise Refusal(f"{loop} is outside the root block", loop)
    name = state.new_block_name(loop, f"{blocks[0].block.name_hint}_o")
    outer = None
    if len(blocks) == 1 and (move_init or blocks[0].block.init is None):
        with suppress(_Indivisible):
            outer = _Division(state, loop, blocks[0], preserve_unit_iters).outer_block(name)
    if outer is None:
        outer = _closed(Block((), (), (), name, loop.loop), [], _loops_outside(loop))
    replace_keeping_handles(state, loop, outer)
    return state.blocks_of(loop.function_name)[name]


def blockize_blocks(state: ScheduleState, blocks: Sequence[StmtSRef]) -> StmtSRef:
    """Make one block of the nests of some blocks that follow one another.

    ```
    for i:                      for i:
        for j: B                    outer_B_C_(vi = i):
        for j: C          ->            for j: B
                                        for j: C
    ```
    """
    if not blocks:
        raise Refusal("the list of blocks is empty")
    scope, wanted = Scope(state, blocks[0]), {each.block for each in blocks}
    for level in reversed(list(scope.levels())):
        held = [_outermost_blocks(child) for child in level.children]
        if wanted <= {block for each in held for block in each}:
            break
    else:
        raise Refusal("the blocks are not in the same block scope", blocks[0])
    places = [place for place, each in enumerate(held) if wanted.intersection(each)]
    start, end = places[0], places[-1] + 1
    inside = [block for each in held[start:end] for block in each]
    for block in inside:
        if block not in wanted:
            raise Refusal(
                f"block `{block.name_hint}` lies among the blocks, but is not one of them\n"
                "List it too, or move it away first.",
                block,
            )
    name = state.new_block_name(blocks[0], f"outer_{''.join(b.name_hint + '_' for b in inside)}")
    body = tir.sequence(*level.children[start:end])
    outer = _closed(Block((), (), (), name, body), [], loops_in(level.above[scope.depth :]))
    scope.commit(level, [*level.children[:start], outer, *level.children[end:]])
    return state.blocks_of(blocks[0].function_name)[name]


def _outermost_blocks(statement: Stmt) -> list[Block]:
    blocks = {id(block) for block in find(statement, Block)}
    return [each for each in loops_and_blocks(statement, blocks) if isinstance(each, Block)]


def _loops_outside(loop: StmtSRef) -> dict[Var, Range]:
    return loops_in(each.loop for each in loop.loops())


def _closed(
    block: Block, values: list[PrimExpr], loops: Mapping[Var, Range], predicate: object = True
) -> BlockRealize:
    """Give a block its regions, and an iterator for each outer loop that it still uses."""
    used = set(tir.variables_in(block))
    for var, interval in reversed(list(loops.items())):
        if var in used:
            used.update(tir.variables_in(interval))
    own = {var: var.renamed(f"v{var.name}") for var in loops if var in used}
    reduced = {var for realize in find(block, BlockRealize) for var in reduction_loops(realize)}
    # One more reduction iterator would change when an init runs.
    reduced = reduced if block.init is None else set()
    added = (
        IterVar(loops[var], var, IterVar.CommReduce if var in reduced else IterVar.DataPar)
        for var in own
    )
    block = tir.substitute(block.replace(iter_vars=(*block.iter_vars, *added)), own)
    inner = _outermost_blocks(block.body)
    reads, writes = infer_block_regions(block)
    block = block.replace(
        reads=_in_order(reads, [region for each in inner for region in each.reads]),
        writes=_in_order(writes, [region for each in inner for region in each.writes]),
    )
    return BlockRealize((*values, *own), tir.as_expr(predicate), block)


def _in_order(
    regions: Sequence[tir.BufferRegion], like: Sequence[tir.BufferRegion]
) -> list[tir.BufferRegion]:
    """Keep the buffer indices that users know from the inner blocks."""
    order = [region.buffer for region in (*like, *regions)]
    return sorted(regions, key=lambda region: order.index(region.buffer))


class _Indivisible(Exception):
    pass


class _Split(NamedTuple):
    """An iterator as `base + outer * step + inner`."""

    outer: IterVar
    outer_value: Polynomial
    step: Polynomial
    inner: IterVar | None
    inner_value: Polynomial
    whole: PrimExpr


class _Division:
    """Divides each binding of a nest's one block between the nest and the loops outside it."""

    def __init__(
        self, state: ScheduleState, loop: StmtSRef, block: StmtSRef, preserve_unit_iters: bool
    ) -> None:
        self._state, self._loop, self._block = state, loop, block
        path = state.enclosing(block)
        self._nest = path[path.index(loop.loop) :]
        self._inside, self._outside = loops_in(self._nest), _loops_outside(loop)
        self._realize = realize = state.realize(block)
        parts = (*realize.iter_values, realize.predicate, *self._inside.values())
        if len(self._inside) + 1 < len(self._nest) or any(map(tir.reads_memory, parts)):
            raise _Indivisible
        self._plain = Analyzer()  # It leaves the bindings as they are written.
        for var, interval in (self._outside | self._inside).items():
            if not preserve_unit_iters and op.is_constant(interval.extent, 1):
                self._plain.bind(var, interval.min)
        guards = list(conjuncts(realize.predicate))
        self._inner_guards = [each for each in guards if tir.uses_any(each, self._inside)]
        self._outer_guards = [each for each in guards if not tir.uses_any(each, self._inside)]
        self._known = state.analyzer(loop)
        self._known.assume(all_of(*self._outer_guards))

    def outer_block(self, name: str) -> BlockRealize:
        old = self._realize.block
        splits = list(map(self._split, old.iter_vars, self._realize.iter_values))
        kept = [split for split in splits if split.inner is not None]
        wholes = {axis.var: split.whole for axis, split in zip(old.iter_vars, splits, strict=True)}
        block = tir.substitute(old.replace(iter_vars=()), wholes)
        inner = self._realize.replace(
            iter_values=[_rendered(split.inner_value, split.outer) for split in kept],
            predicate=all_of(*(self._restated(each, splits) for each in self._inner_guards)),
            block=block.replace(iter_vars=[split.inner for split in kept]),
        )
        init = None
        reduced = (each.outer for each in splits if each.outer.iter_type == IterVar.CommReduce)
        starts = {axis.var: axis.dom.min for axis in reduced}
        if old.init is not None:
            try:
                loops = require_hoistable_init(self._state, self._block, self._loop)
            except Refusal:
                raise _Indivisible from None
            init_name = self._state.new_block_name(self._block, f"{old.name_hint}_init")
            # The inner iterators need not show that the whole reduction is empty.
            is_empty = ReductionNest(loops, self._realize).is_empty
            if tir.uses_any(is_empty, self._outside):
                is_empty = ReductionNest(loops, inner).is_empty
            first = tir.substitute(inner, starts)
            init = init_nest(self._state.analyzer(self._loop), loops, first, init_name, is_empty)
            inner = inner.replace(block=without_init(inner.block, old.name_hint))
        iterators = tuple(split.outer for split in splits)
        outer = Block(iterators, (), (), name, rebuilt(self._nest, inner), init, span=old.span)
        aliases = {
            atom.var: split.outer.var
            for split in splits
            if isinstance(atom := split.outer_value.atom, Variable) and atom.var in self._outside
        }
        outer = outer.replace(
            body=tir.substitute(outer.body, aliases),
            init=init and tir.substitute(tir.substitute(init, aliases), starts),
        )
        values = [_rendered(split.outer_value, split.outer) for split in splits]
        return _closed(outer, values, self._outside, all_of(*self._outer_guards))

    def _parts(self, total: Polynomial) -> tuple[Polynomial, Polynomial]:
        """Give the terms that stay the same throughout the nest, and the others."""
        moving = Polynomial.total(
            (monomial, factor)
            for monomial, factor in total.terms.items()
            if any(not atom.variables.isdisjoint(self._inside) for atom in monomial)
        )
        return total - moving, moving

    def _split(self, axis: IterVar, value: PrimExpr) -> _Split:
        base = op.constant_of(axis.dom.min)
        if base is None or tir.uses_any(axis.dom, {*self._realize.bindings}):
            raise _Indivisible
        fixed, moving = self._parts(self._plain.polynomial(value) - base)
        if not moving.variables.isdisjoint(self._outside):
            raise _Indivisible
        low, extent = self._reach(moving)
        step, (outer_value, rest) = extent, (fixed + low).divided(extent)
        if rest:  # The tiles overlap, or have gaps between them.
            step, outer_value = Polynomial.of(1), fixed + low
        count = self._count(outer_value, _rendered(step, axis), axis)
        outer = axis.replace(dom=Range(count), var=axis.var.renamed(f"{axis.var.name}_o"))
        inner = None
        if extent.constant != 1:
            domain = Range(_rendered(extent, axis))
            inner = axis.replace(dom=domain, var=axis.var.renamed(f"{axis.var.name}_i"))
        whole = outer.var * _rendered(step, axis)
        if inner is not None:
            whole = inner.var if op.is_constant(count, 1) else whole + inner.var
        return _Split(outer, outer_value, step, inner, moving - low, whole + base)

    def _reach(self, moving: Polynomial) -> tuple[Polynomial, Polynomial]:
        """Give the least value that some terms take in the nest, and the length of their range."""
        if not moving:
            return moving, Polynomial.of(1)
        index, known = render(moving), self._known
        own = (each for each in self._inner_guards if not tir.uses_any(each, self._outside))
        found = detect_iter_map([index], self._inside, all_of(*own), known)
        if found is not None and found.image is not None:
            (interval,) = found.image
            low, extent = map(self._plain.polynomial, (interval.min, interval.extent))
        else:
            least, greatest = known.polynomial_interval(index, self._inside)
            if least is None or greatest is None:
                raise _Indivisible
            low, extent = least, greatest - least + 1
        varies = not (low.variables | extent.variables).isdisjoint(self._outside | self._inside)
        if varies or (extent.constant is not None and extent.constant < 1):
            raise _Indivisible
        return low, extent

    def _count(self, value: Polynomial, step: PrimExpr, axis: IterVar) -> PrimExpr:
        """Give an extent that an outer iterator is sure to stay within."""
        index, known = render(value), self._known
        if not known.can_prove(index >= 0):
            raise _Indivisible
        if not value:
            return tir.const(1, axis.dtype)
        count = self._plain.simplify(op.ceildiv(axis.dom.extent, step))
        if not known.can_prove(index < count):
            greatest = known.polynomial_interval(index, self._outside)[1]
            if greatest is None:
                raise _Indivisible
            count = render(greatest + 1)
        return op.cast(count, axis.dtype)

    def _restated(self, guard: PrimExpr, splits: Sequence[_Split]) -> PrimExpr:
        """Put an outer iterator in the place of the terms that it is bound to."""
        if not (isinstance(guard, tir.Comparison) and guard.a.dtype in (INT32, INT64)):
            return guard
        total = self._plain.polynomial(guard.a)
        for split in splits:
            rest = total - split.outer_value * split.step
            if total.variables & self._outside.keys() and rest.variables.isdisjoint(self._outside):
                restated = Variable.of(split.outer.var).polynomial * split.step + rest
                return guard.replace(a=op.cast(render(restated, guard.a.dtype), guard.a.dtype))
        return guard


def _rendered(value: Polynomial, axis: IterVar) -> PrimExpr:
    return op.cast(render_like(value, axis.var), axis.dtype)

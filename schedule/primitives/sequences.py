"""Joining loops that follow each other, and cutting one into several that do."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, combinations

from ...ir import tir
from ...ir.arith import Analyzer
from ...ir.tir import Block, BlockRealize, For, IterVar, PrimExpr, Stmt, op, substitute
from ...ir.tir.nests import nested
from ...ir.traversal import find, rewrite
from ..analysis import Access, collect_accesses, conflict_between, earlier
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import ExprRV, LoopRV
from ..sref import StmtSRef
from ..state import ScheduleState
from .loop_kinds import require_loop_kinds, surroundings
from .loops import outer_loops, require_factor, resolved_factors
from .placement import Scope, loops_in, require_fixed_range, require_perfect_nest, with_regions
from .rebinding import rebind

__all__ = ["loop_partition", "merge"]


@instruction
def merge(self: ScheduleBase, *loops: LoopRV) -> LoopRV:
    """Run the bodies of loops with equal ranges in one loop, `<first loop>_m`.

    ```
    for i: B[i] = A[i]          for i_m:
    for j: C[j] = A[j]    ->        B[i_m] = A[i_m]
                                    C[i_m] = A[i_m]
    ```

    The loops around them that they do not share are merged too.
    """
    state, srefs = self.state, [self._loop(loop) for loop in loops]
    if len(srefs) < 2 or len(set(srefs)) < len(srefs):
        raise Refusal("there must be at least two loops, and each may be listed only once")
    nests = sorted(_unshared_nests(srefs), key=lambda nest: nest[0].seq_index)
    head = nests[0][0]
    scope = Scope(state, head)
    level = scope.level_of(head)
    if any(nest[0].loop not in level.children for nest in nests):
        raise Refusal("the loops are not in one sequence of statements", head)

    variables = [each.loop.loop_var for each in nests[0]]
    variables = [var.renamed(f"{var.name}_m") for var in variables]
    ranges, bodies = [], []
    for nest in nests:
        values = {each.loop.loop_var: var for each, var in zip(nest, variables, strict=True)}
        ranges.append([substitute(each.loop.range, values) for each in nest])
        bodies.append(substitute(nest[-1].loop.body, values))
        _require_ranges(state.analyzer(head), nest, ranges[-1], ranges[0])
    new_loops = [
        For(var, each.min, each.extent, tir.ForKind.SERIAL, tir.nothing(), span=head.loop.span)
        for var, each in zip(variables, ranges[0], strict=True)
    ]

    around = surroundings(state, head)
    inside = [collect_accesses(body, [*around, *new_loops]) for body in bodies]
    for first, second in combinations(inside, 2):
        if conflict := conflict_between(second, first, level.shared, earlier(variables)):
            raise Refusal(
                f"a later loop would overtake an earlier one that it depends on: {conflict}\n"
                "Use `compute_at`, which works out the cells that each iteration needs.",
                head,
            )
    heads = [nest[0].loop for nest in nests]
    passed: list[Access] = []
    for statement in level.children[level.place : nests[-1][0].seq_index + 1]:
        if statement not in heads:
            passed += collect_accesses(statement, around)
        elif conflict := conflict_between(passed, inside[heads.index(statement)], level.shared):
            raise Refusal(
                f"a loop cannot move past the statements before it: {conflict}", statement
            )

    merged = nested(new_loops, tir.sequence(*bodies))
    children = [child for child in level.children if child not in heads]
    children.insert(level.place, merged)
    scope.commit(level, children)
    return self._loop_handle(outer_loops(state, merged, len(new_loops))[-1])


def _unshared_nests(loops: Sequence[StmtSRef]) -> list[list[StmtSRef]]:
    """Give each loop with the loops around it that not all have, outermost first."""
    if len({loop.scope_root() for loop in loops}) > 1:
        raise Refusal("the loops are not in the same block scope", loops[0])
    shared = set.intersection(*(set(loop.loops()) for loop in loops))
    nests = [[each for each in (*loop.loops(), loop) if each not in shared] for loop in loops]
    if len({len(nest) for nest in nests}) > 1:
        raise Refusal("the loops are not at the same depth", loops[0])
    for nest in nests:
        require_perfect_nest(nest, "Merge it first.")
    return nests


def _require_ranges(
    analyzer: Analyzer,
    nest: Sequence[StmtSRef],
    ranges: Sequence[tir.Range],
    wanted: Sequence[tir.Range],
) -> None:
    for sref, own, other in zip(nest, ranges, wanted, strict=True):
        require_fixed_range(sref)
        if sref.loop.annotations or sref.loop.thread_binding is not None:
            raise Refusal(f"{sref} has annotations or a thread binding, which would be lost", sref)
        if not all(map(analyzer.can_prove_equal, (own.min, own.end), (other.min, other.end))):
            raise Refusal(
                f"{sref} runs from {own.min} to {own.end}, not from {other.min} to {other.end}\n"
                "Make the ranges equal with `split` or `loop_partition`.",
                sref,
            )


@instruction
def loop_partition(
    self: ScheduleBase,
    loop: LoopRV,
    factors: Sequence[ExprRV | int | None],
    preserve_unit_iters: bool = True,
) -> list[LoopRV]:
    """Cut loop `i` into consecutive loops `i0`, `i1` and so on, of these lengths.

    What is left goes to the one that is None, or else to one more loop at the end.

    ```
    for i in range(128):          B_i_common:
        B: f(i)             ->        B_i0_partition: for i0 in range(0, 2):    B_i0: f(i0)
                                      B_i1_partition: for i1 in range(2, 128):  B_i1: f(i1)
    ```
    """
    state, sref = self.state, self._loop(loop)
    sizes = resolved_factors(self, factors)
    old = sref.loop
    require_fixed_range(sref)
    analyzer, name = state.analyzer(sref), old.loop_var.name
    cuts = _cuts(state, sref, sizes, analyzer)
    stem = next((block.name_hint for block in find(old, Block)), "loop")
    outer, parts = set(loops_in(state.enclosing(sref))), []
    for place, (start, end) in enumerate(zip(cuts, cuts[1:], strict=False)):
        variable = old.loop_var.renamed(f"{name}{place}")
        start, extent = (
            op.cast(analyzer.simplify(bound), variable.dtype)
            for bound in (old.min + start, end - start)
        )
        part = old.replace(loop_var=variable, min=start, extent=extent)
        part = rebind(state, sref, part, {old.loop_var: variable}, preserve_unit_iters)
        body = tir.with_fresh_definitions(_as_part(part, outer))
        parts.append(_wrapped(f"{stem}_{variable.name}_partition", body))
    common = state.new_block_name(sref, f"{stem}_{name}_common")
    whole = _wrapped(common, tir.sequence(*parts))
    require_loop_kinds(state, sref, whole)
    state.replace(sref, whole)
    holders = state.children(state.blocks_of(sref.function_name)[common])
    return [self._loop_handle(state.children(holder)[0]) for holder in holders]


def _cuts(
    state: ScheduleState, sref: StmtSRef, factors: Sequence[PrimExpr | None], analyzer: Analyzer
) -> list[PrimExpr]:
    """Give the distances from the loop's start at which the parts begin and end."""
    extent = sref.loop.extent
    given = [factor for factor in factors if factor is not None]
    if not given or len(factors) - len(given) > 1:
        raise Refusal("there must be at least one length, and at most one may be None", sref)
    for factor in given:
        require_factor(state, sref, factor, analyzer, may_be_zero=True)
    total = sum(given, tir.const(0, "int64"))
    if len(given) == len(factors) and not analyzer.can_prove_equal(total, extent):
        factors = [*factors, None]
    if len(given) < len(factors) and analyzer.can_prove(total >= extent):
        raise Refusal(
            f"the lengths add up to {analyzer.simplify(total)}, which leaves nothing of the "
            f"extent {extent} of {sref}",
            sref,
        )
    lengths = (op.maximum(extent - total, 0) if each is None else each for each in factors)
    # With a size that is too small, the parts that come last are cut short.
    ends = [op.minimum(end, extent) for end in accumulate(lengths)]
    return [tir.const(0), *ends[:-1], extent]


def _as_part(part: For, outer: set[tir.Var]) -> For:
    """Name the blocks after their part, and narrow the spatial iterators that follow its loop."""

    def adapt(node: object) -> Stmt | None:
        if not isinstance(node, BlockRealize):
            return None
        block = node.block
        axes = [
            axis.replace(dom=part.range)
            if value is part.loop_var
            and axis.iter_type == IterVar.DataPar
            and not tir.uses_any(part.range, outer)
            else axis
            for axis, value in zip(block.iter_vars, node.iter_values, strict=True)
        ]
        name = f"{block.name_hint}_{part.loop_var.name}"
        return node.replace(block=block.replace(iter_vars=axes, name_hint=name))

    return rewrite(part, adapt)


def _wrapped(name: str, body: Stmt) -> BlockRealize:
    return BlockRealize((), tir.const(True), with_regions(Block((), (), (), name, body)))

"""What must hold for a block's instances to run at another place, and in another order."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set

from ...ir import tir
from ...ir.arith import Analyzer
from ...ir.arith.polynomial import Variable
from ...ir.arith.rendering import range_of
from ...ir.arith.sweep import Sweep
from ...ir.tir import Block, BlockRealize, For, IterVar, PrimExpr, Range, Stmt, Var
from ...ir.traversal import walk
from ..analysis import (
    Access,
    conflict_between,
    differing,
    earlier,
    find_conflict,
    first_uncovered_read,
    reduction_of,
)
from ..error import Refusal
from .placement import Level, Scope, loops_in, path_loops

__all__ = [
    "instances_of",
    "reduction_iterators",
    "reduction_loops",
    "require_crossing",
    "require_independent",
    "require_movable",
    "require_order",
    "require_plain_path",
    "require_reduction_order",
    "uncovered_read",
]


def reduction_iterators(block: Block) -> set[Var]:
    """Give the iterators whose start triggers the init. No more is taken from their label."""
    return {each.var for each in block.iter_vars if each.iter_type == IterVar.CommReduce}


def reduction_loops(realize: BlockRealize) -> set[Var]:
    """Give the variables that the bindings of a block's reduction iterators use."""
    values = (realize.bindings[var] for var in reduction_iterators(realize.block))
    return {var for value in values for var in tir.variables_in(value)}


def require_plain_path(statements: Sequence[Stmt], what: object) -> None:
    """Refuse if anything but loops of known extent decides whether a place is reached."""
    for loop in path_loops(statements, what):
        if tir.reads_memory(loop.range):
            name = loop.loop_var.name
            raise Refusal(f"the range of loop `{name}`, around {what}, depends on data", loop)


def require_movable(scope: Scope, level: Level) -> None:
    """Refuse a block that is tied to the loops that it would leave, or that has side effects."""
    block, realize = scope.block, scope.state.realize(scope.block)
    require_plain_path(level.below[:-1], block)
    if any(map(tir.reads_memory, (realize.predicate, *realize.iter_values))):
        raise Refusal(f"the bindings or the predicate of {block} depend on data", block)
    loops = loops_in(level.below)
    if used := [var for var in tir.variables_in(block.block) if var in loops]:
        raise Refusal(
            f"{block} uses the variable of loop `{used[0].name}` directly\n"
            "Bind it to an iterator with `T.axis`.",
            block,
        )
    asserts = any(isinstance(node, tir.AssertStmt) for node in walk(block.block))
    if asserts or tir.has_effect(block.block):
        raise Refusal(f"{block} has side effects, whose order and number must stay", block)


def instances_of(analyzer: Analyzer, level: Level) -> Sweep:
    """Give the iterator values that a block takes in one run of a level."""
    realize = level.realize
    return Sweep(analyzer, realize.iter_values, loops_in(level.below), [realize.predicate])


def require_independent(scope: Scope, level: Level, instances: Sweep) -> None:
    """Refuse unless instances that differ in a spatial iterator can run in either order."""
    block = scope.block.block
    body = tir.sequence(block.init, block.body)
    nest: Stmt = BlockRealize(
        (), tir.const(True), block.replace(iter_vars=(), init=None, body=body)
    )
    for iterator, (low, high) in reversed([*zip(block.iter_vars, instances.limits(), strict=True)]):
        if low is None or high is None:
            raise Refusal(f"could not bound `{iterator.var.name}` in {scope.block}", scope.block)
        interval = range_of(low, high)
        nest = For(iterator.var, interval.min, interval.extent, tir.ForKind.SERIAL, nest)
    reduced = reduction_iterators(block)
    spatial = [iterator.var for iterator in block.iter_vars if iterator.var not in reduced]
    outputs = scope.usage(block).writes
    accesses = [each for each in scope.accesses(nest, level.above) if each.memory in outputs]
    writes = [access for access in accesses if access.is_write]
    if spatial and (
        conflict := conflict_between(writes, accesses, level.shared, differing(spatial))
    ):
        raise Refusal(
            f"{scope.block} is neither a complete block nor a reduction, since its instances "
            f"depend on each other: {conflict}",
            scope.block,
        )


def require_reduction_order(scope: Scope, level: Level) -> None:
    """Refuse unless, below a level, a block's init comes first and its updates' order is safe.

    The level may be that of a program which is not committed yet.
    """
    realize = level.realize
    block, reduced = realize.block, reduction_iterators(realize.block)
    values = [value for var, value in realize.bindings.items() if var in reduced]
    if not values:
        return
    if reduction_of(block) is None and not _ascends(values, realize, loops_in(level.below)):
        raise Refusal(
            f"the updates of {scope.block} could change order, and they are not known to be "
            "associative and commutative",
            scope.block,
        )
    if block.init is not None:
        same = [var for var in level.shared if var not in reduction_loops(realize)]
        if read := uncovered_read(scope, level, scope.usage(block.init).writes, same):
            raise Refusal(
                f"could not prove that the init of {scope.block} runs before {read.describe()}",
                scope.block,
            )


def _ascends(values: Sequence[PrimExpr], realize: BlockRealize, loops: Mapping[Var, Range]) -> bool:
    """Tell whether the loops run through some bindings in lexicographic order."""
    analyzer, visited = Analyzer(), []
    for var, interval in loops.items():
        analyzer.bind(var, interval)
    for value in map(analyzer.polynomial, values):
        own = [var for var in loops if var in value.variables]
        for var in own:
            stride, value = value.split(Variable.of(var))
            inner = frozenset(loops)
            low, high = (analyzer.limit(value, inner, side) for side in (-1, 1))
            if var in value.variables or low is None or high is None:
                return False
            if not analyzer.proves(stride - (high - low) - 1):
                return False
        visited += own
    others = [value for value in realize.iter_values if not any(value is each for each in values)]
    mixed = any(tir.uses_any(value, set(visited)) for value in others)
    return not mixed and list(map(id, visited)) == [id(var) for var in loops if var in set(visited)]


def uncovered_read(
    scope: Scope, level: Level, memory: Set[Var], same: Sequence[Var]
) -> Access | None:
    """Find a read by which the block might see what was in some memory before it ran there."""
    realize = level.realize
    if memory.isdisjoint(scope.usage(realize).reads):
        return None
    found = scope.accesses(realize, level.chain[:-1])
    return first_uncovered_read([access for access in found if access.memory in memory], same)


def require_crossing(scope: Scope, level: Level, crossed: Sequence[Stmt]) -> None:
    """Refuse to move a block past statements, unless they commute with it."""
    own = scope.usage(scope.block.block)
    for statement in crossed:
        usage = scope.usage(statement)
        _require_no_return(scope, statement)
        if clashes := own.clashes(usage):
            moved = scope.accesses(level.chain[-1], level.chain[:-1])
            others = [a for a in scope.accesses(statement, level.above) if a.memory in clashes]
            if conflict := conflict_between(moved, others, level.shared):
                raise Refusal(
                    f"{scope.block} cannot move past a statement that it depends on, or that "
                    f"depends on it: {conflict}",
                    scope.block,
                )


def require_order(
    scope: Scope,
    level: Level,
    statement: Stmt,
    is_moved: Callable[[Access], bool],
    memory: Set[Var],
    *,
    first: bool,
) -> None:
    """Refuse unless, in a statement, the moved accesses to each cell all come first, or all last.

    Then it makes no difference whether they run there, or wholly before (or after) it.
    """
    _require_no_return(scope, statement)
    if not memory:
        return
    accesses = [each for each in scope.accesses(statement, level.above) if each.memory in memory]
    numbered = list(enumerate(accesses))
    moved = [pair for pair in numbered if is_moved(pair[1])]
    others = [pair for pair in numbered if not is_moved(pair[1])]
    shared = level.shared
    leaders, followers = (moved, others) if first else (others, moved)
    for leader_place, leader in leaders:
        for follower_place, follower in followers:
            if leader.memory is not follower.memory or not (leader.is_write or follower.is_write):
                continue
            pairs = zip(leader.loops, follower.loops, strict=False)
            common = [one for one, other in pairs if one is other][len(shared) :]
            orders = list(earlier(common)) if common else []
            if follower_place < leader_place:
                orders.append(dict.fromkeys(common, "="))
            if orders and (conflict := find_conflict(follower, leader, shared, orders)):
                raise Refusal(
                    f"moving {scope.block} would change the order of two accesses: {conflict}\n"
                    "Choose a loop in each iteration of which the values are final.",
                    scope.block,
                )


def _require_no_return(scope: Scope, statement: Stmt) -> None:
    if scope.usage(statement).returns:
        raise Refusal(f"{scope.block} cannot move past a `T.ret`", scope.block)

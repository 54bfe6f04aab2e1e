"""Steps that renumber iterations. They keep the order, so no dependence can stand in the way."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import reduce

from ...ir import tir
from ...ir.arith import Analyzer
from ...ir.dtype import INT32, INT64, DataType
from ...ir.tir import Block, For, IntImm, PrimExpr, Stmt, Var, const, op
from ...ir.tir.nests import loop_over
from ..analysis import collect_accesses
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import BlockRV, ExprRV, LoopRV, SampleRV
from ..sref import StmtSRef, with_replaced
from ..state import ScheduleState
from .placement import replace_keeping_handles
from .rebinding import guarded, loop_nest, rebind
from .sampling import INFERRED

__all__ = ["add_unit_loop", "fuse", "outer_loops", "require_factor", "resolved_factors", "split"]


@instruction
def split(
    self: ScheduleBase,
    loop: LoopRV,
    factors: Sequence[ExprRV | int | None],
    preserve_unit_iters: bool = True,
    disable_predication: bool = False,
) -> list[LoopRV]:
    """Split loop `i` into `i_0`, `i_1` and so on, with these extents. One may be None.

    If the factors may overshoot the extent, the blocks below get a predicate. They get it even
    with `disable_predication`, which therefore changes nothing.

    for i in range(100):      ->    for i_0, i_1 in T.grid(13, 8):
        f(i)                            f(i_0 * 8 + i_1) where i_0 * 8 + i_1 < 100
    """
    state, sref = self.state, self._loop(loop)
    sizes = resolved_factors(self, factors)
    old = sref.loop
    _require_plain(state, sref)
    analyzer = state.analyzer(sref)
    extents = _split_extents(state, sref, sizes, analyzer)
    name, dtype = old.loop_var.name, extents[0].dtype
    nest = {Var(f"{name}_{place}", dtype): extent for place, extent in enumerate(extents)}
    value = reduce(lambda outer, variable: outer * nest[variable] + variable, nest, const(0, dtype))

    body = old.body
    if not analyzer.can_prove(_product(extents) <= old.extent):
        body = guarded(body, value < old.extent)
    parts = _replace_loops(state, sref, nest, body, {old.loop_var: value}, preserve_unit_iters)
    return [self._loop_handle(part) for part in parts]


def _split_extents(
    state: ScheduleState, sref: StmtSRef, factors: Sequence[PrimExpr | None], analyzer: Analyzer
) -> list[PrimExpr]:
    loop = sref.loop
    given = [factor for factor in factors if factor is not None]
    missing = len(factors) - len(given)
    if not factors or missing > 1:
        raise Refusal("there must be at least one factor, and at most one may be None", sref)
    for factor in given:
        require_factor(state, sref, factor, analyzer, may_be_zero=not missing)
    constants = [factor.value for factor in given if isinstance(factor, IntImm)]
    step, extent = math.prod(constants), op.constant_of(loop.extent) or 0
    span = step * max(1, -(-extent // step) if missing and step else 1)
    dtype = _index_dtype(sref, [loop.loop_var, *given], span)
    given = [op.cast(factor, dtype) for factor in given]
    product = _product([const(1, dtype), *given])
    if not missing:
        if not analyzer.can_prove(product >= loop.extent):
            certain = analyzer.can_prove(product < loop.extent)
            raise Refusal(
                f"the factors multiply to {product}, which {'is' if certain else 'may be'} less "
                f"than the extent {loop.extent} of {sref}\nPass None for one factor to infer it.",
                sref,
            )
        return given
    inferred = analyzer.simplify(op.ceildiv(op.cast(loop.extent, dtype), product))
    place = next(place for place, factor in enumerate(factors) if factor is None)
    return [*given[:place], inferred, *given[place:]]


def require_factor(
    state: ScheduleState, sref: StmtSRef, factor: PrimExpr, analyzer: Analyzer, may_be_zero: bool
) -> None:
    if not factor.dtype.is_integer or factor.dtype.lanes > 1 or tir.reads_memory(factor):
        raise Refusal(f"the factor `{factor}` is not an integer made of constants and sizes", sref)
    if not isinstance(factor, IntImm):
        visible = {above.loop.loop_var for above in sref.loops()}
        visible.update(tir.variables_in(sref.loop.extent), state.variables(sref.function_name))
        for variable in tir.free_variables(factor):
            if variable not in visible:
                raise Refusal(f"`{variable.name}` is not defined outside {sref}", sref)
    # A size such as `n` may be 0. That is harmless unless another factor is found by dividing.
    least = 0 if may_be_zero and not isinstance(factor, IntImm) else 1
    if not analyzer.can_prove(factor >= least):
        verdict = "is not" if isinstance(factor, IntImm) else "may not be"
        raise Refusal(f"the factor {factor} {verdict} positive", sref)


@instruction
def fuse(self: ScheduleBase, *loops: LoopRV, preserve_unit_iters: bool = True) -> LoopRV:
    """Fuse consecutive loops `i` and `j`, or more, into `i_j_fused`.

    for i, j in T.grid(4, 6):    ->    for i_j_fused in range(24):
        f(i, j)                            f(i_j_fused // 6, i_j_fused % 6)
    """
    state, srefs = self.state, [self._loop(loop) for loop in loops]
    if not srefs:
        raise Refusal("there must be at least one loop")
    analyzer = state.analyzer(srefs[0])
    for depth, sref in enumerate(srefs):
        _require_plain(state, sref)
        if depth:
            _require_fusable(srefs[:depth], sref, analyzer)
    old_loops = [sref.loop for sref in srefs]
    span = math.prod(abs(op.constant_of(loop.extent) or 1) for loop in old_loops)
    dtype = _index_dtype(srefs[0], [loop.loop_var for loop in old_loops], span)
    extents = [op.cast(loop.extent, dtype) for loop in old_loops]
    # Two loops that run nothing, having negative extents, must not make one that runs.
    signed = [not analyzer.can_prove(extent >= 0) for extent in extents]
    if sum(signed) > 1:
        pairs = zip(extents, signed, strict=True)
        extents = [op.maximum(extent, 0) if clamp else extent for extent, clamp in pairs]

    fused = Var("_".join([*(loop.loop_var.name for loop in old_loops), "fused"]), dtype)
    values = {}
    for depth, loop in enumerate(old_loops):
        within = fused % _product(extents[depth:]) if depth else fused
        values[loop.loop_var] = within // _product([const(1, dtype), *extents[depth + 1 :]])
    nest = {fused: analyzer.simplify(_product(extents))}
    (result,) = _replace_loops(
        state, srefs[0], nest, old_loops[-1].body, values, preserve_unit_iters
    )
    return self._loop_handle(result)


def _require_fusable(outer: Sequence[StmtSRef], sref: StmtSRef, analyzer: Analyzer) -> None:
    loop = sref.loop
    if sref.parent is not outer[-1]:
        raise Refusal(
            f"{sref} is not directly inside {outer[-1]}\n"
            "Give consecutive loops, the outermost first. `reorder` can make them so.",
            sref,
        )
    if outer[-1].loop.body is not loop:
        raise Refusal(f"{sref} is not the whole body of {outer[-1]}", sref)
    for above in outer:
        if tir.uses_any(loop.extent, {above.loop.loop_var}):
            raise Refusal(f"the extent `{loop.extent}` of {sref} depends on {above}", sref)
        if tir.reads_memory(loop.extent) and not analyzer.can_prove(above.loop.extent > 0):
            raise Refusal(f"the extent of {sref} would be loaded even if {above} is empty", sref)


@instruction
def add_unit_loop(self: ScheduleBase, block_or_loop: BlockRV | LoopRV | str) -> LoopRV:
    """Put a loop `u` of one iteration around a block or a loop."""
    state, sref = self.state, self._sref(block_or_loop)
    statement, parent = state.statement(sref), sref.parent
    unit = loop_over(Var("u"), 1)
    if isinstance(statement, For):
        state.replace(sref, unit.replace(body=statement))
    elif parent is None:
        raise Refusal("no loop can stand outside the root block", sref)
    else:
        old = state.statement(parent)
        new = with_replaced(old, sref.route[:-1], unit.replace(body=state.realize(sref)))
        state.replace(parent, new, {parent.block: new} if isinstance(new, Block) else None)
    assert sref.parent is not None
    return self._loop_handle(sref.parent)


def _require_plain(state: ScheduleState, sref: StmtSRef) -> None:
    loop = sref.loop
    if loop.annotations or loop.thread_binding is not None:
        raise Refusal(
            f"{sref} has annotations or a thread binding, which would be lost\n"
            "Call `unannotate` first, and annotate the new loops.",
            sref,
        )
    if not (
        op.is_constant(loop.min, 0) or state.analyzer(sref).can_prove_equal(loop.min, const(0))
    ):
        raise Refusal(f"{sref} starts at {loop.min}, not at 0", sref)
    if tir.reads_memory(loop.extent):
        # The extent was evaluated once, and will now be evaluated in each iteration.
        enclosing = state.enclosing(sref)
        read = {access.memory for access in collect_accesses(tir.Evaluate(loop.extent), enclosing)}
        accesses = collect_accesses(loop, enclosing)
        if tir.has_effect(loop.extent) or any(
            each.is_write and each.memory in read for each in accesses
        ):
            raise Refusal(f"the extent `{loop.extent}` may change while {sref} runs", sref)


def _index_dtype(sref: StmtSRef, sources: Sequence[PrimExpr], iterations: int) -> DataType:
    if not INT64.holds(iterations):
        raise Refusal(f"the new loops would count to {iterations}, which is beyond int64", sref)
    narrow = INT32.holds(iterations) and all(
        source.dtype == INT32 or source.dtype.bits < 32 for source in sources
    )
    return INT32 if narrow else INT64


def _product(factors: Sequence[PrimExpr]) -> PrimExpr:
    return reduce(op.multiply, factors)


def _replace_loops(
    state: ScheduleState,
    top: StmtSRef,
    extents: Mapping[Var, PrimExpr],
    body: Stmt,
    values: Mapping[Var, PrimExpr],
    preserve_unit_iters: bool,
) -> list[StmtSRef]:
    nest = rebind(state, top, loop_nest(extents, body, top.loop.span), values, preserve_unit_iters)
    replace_keeping_handles(state, top, nest)
    return outer_loops(state, nest, len(extents))


def outer_loops(state: ScheduleState, nest: Stmt, count: int) -> list[StmtSRef]:
    """Give the srefs of the first loops of a perfect nest that has just entered the program."""
    assert isinstance(nest, For)
    srefs = [state.sref_of(nest)]
    while len(srefs) < count:
        srefs += state.children(srefs[-1])
    return srefs


def resolved_factors(
    self: ScheduleBase, factors: Sequence[ExprRV | int | None]
) -> list[PrimExpr | None]:
    """Fill in the sampled factors. None stands for the one that is to be inferred."""
    values = [None if factor is None else self._expression(factor) for factor in factors]
    return [
        None if isinstance(factor, SampleRV) and op.is_constant(value, INFERRED) else value
        for factor, value in zip(factors, values, strict=True)
    ]

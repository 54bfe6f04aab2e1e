"""From the evaluator's statements to a PrimFunc."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import replace
from typing import Any

from ....ir import tir
from ....ir.arith import infer_block_regions
from ....ir.base import structural_equal
from ....ir.dtype import INT64
from ....ir.module import IRModule
from ....ir.span import Span
from ....ir.tir import Block, BlockRealize, Buffer, IterVar, PrimExpr, PrimFunc, Stmt, Var
from ....ir.tir.function import CHECKS_AT_RUN_TIME, PLAIN_LOOPS
from ....ir.tir.intrinsics import all_of, call_intrin, swap_buffers
from ....ir.tir.nests import loop_over, nested, with_lets
from ....ir.tir.sharing import with_shared_values_named
from ....ir.tir.uniqueness import with_unique_definitions
from ....ir.traversal import rewrite
from .branches import with_reductions_exposed, with_selections
from .buffering import with_double_buffers
from .builder import Builder
from .checks import with_checks_outside_loops
from .copies import without_copies
from .dead_code import without_dead_code
from .fusion import Fused, with_loops_fused
from .inlining import index_variables, inlined
from .magnitudes import without_roots
from .numbering import with_repeats_reused
from .orders import with_columns_contiguous
from .planes import with_planes_apart
from .privatization import with_sums_privatized
from .recurrences import with_recurrences_shortened
from .reductions import with_reductions_together
from .scopes import with_lexical_scopes
from .small_arrays import with_small_arrays_as_scalars
from .statements import (
    Axes,
    Body,
    Check,
    Declare,
    For,
    If,
    Let,
    Reduction,
    Stage,
    Statement,
    Store,
    Swap,
    While,
    symbols_of,
    touched,
    walk,
)
from .stretching import with_unit_steps_apart
from .tiling import with_time_loops_tiled
from .widths import without_needless_width_checks

__all__ = ["GUARDS", "optimized", "prim_func_of"]

GUARDS = "the sizes are not those that the kernel was compiled for"
"""The message of the check that comes before all else."""


def optimized(builder: Builder, inputs: Set[Buffer], results: Set[Buffer]) -> Body:
    parameters = inputs | results
    body = without_needless_width_checks([*builder.prologue, *builder.body])
    body = without_dead_code(without_roots(body), parameters)
    body = with_checks_outside_loops(with_selections(body), inputs)
    body = with_planes_apart(with_small_arrays_as_scalars(with_repeats_reused(body)))
    body = inlined(body, builder.guards)
    if sum(isinstance(each, Store) and bool(each.reduction) for each in walk(body)) > 1:
        body = inlined(with_reductions_together(body), builder.guards)
    body = with_recurrences_shortened(with_reductions_exposed(without_dead_code(body, parameters)))
    body = with_double_buffers(with_columns_contiguous(body, parameters), parameters)
    body = with_time_loops_tiled(without_dead_code(without_copies(body, inputs), parameters))
    return with_unit_steps_apart(with_sums_privatized(body, inputs))


def prim_func_of(builder: Builder, body: Body, parameters: Sequence[Any], name: str) -> PrimFunc:
    emitter = _Emitter(builder.block_names, index_variables(body))
    statement, buffers = emitter.sequence(with_loops_fused(with_lexical_scopes(body)))
    if builder.guards:
        statement = tir.AssertStmt(all_of(*builder.guards), tir.StringImm(GUARDS), statement)
    root = BlockRealize((), tir.const(True), Block((), (), (), "root", statement, None, buffers))
    attributes = {"global_symbol": name, "tir.noalias": True}
    if not all(isinstance(each, Stage | Declare) for each in body):
        attributes |= {PLAIN_LOOPS: True, CHECKS_AT_RUN_TIME: True}
    kernel = PrimFunc(tuple(parameters), root).with_attrs(attributes)
    unique: PrimFunc = with_unique_definitions(IRModule({"main": kernel}))["main"]
    return unique


def _rounded(node: Any) -> PrimExpr | None:
    """Keep a product from being fused into a sum, so that arithmetic gives NumPy's very bits."""
    if not isinstance(node, tir.Add | tir.Sub) or not node.dtype.is_float:
        return None
    return node.map_children(
        lambda e: call_intrin(e.dtype, "reinterpret", e) if isinstance(e, tir.Mul) else e
    )


def _is_of_indices(condition: PrimExpr) -> bool:
    variables = symbols_of(condition)
    return bool(variables) and all(isinstance(e, Var) and e.dtype is INT64 for e in variables)


def _has_loops(body: Body) -> bool:
    return any(
        isinstance(each, For | While | Stage | Fused) or (isinstance(each, Store) and each.all_axes)
        for each in walk(body)
    )


class _Emitter:
    def __init__(self, names: set[str], in_indices: Set[Var]) -> None:
        self.names, self.in_indices = set(names), in_indices
        self.loops: list[For] = []

    def sequence(self, body: Body) -> tuple[Stmt, tuple[Buffer, ...]]:
        """Give a statement, and the buffers that are still to be allocated round it."""
        body = self._with_cells(body) if self.loops else body
        used = touched(body)
        nests = (e for each in body for e in (each.stores if isinstance(each, Fused) else [each]))
        totals = {each.buffer for each in nests if isinstance(each, Store) and each.reduction}
        totals = set() if self.loops else totals
        totals.update(buffer for each in body if isinstance(each, Stage) for buffer in each.outputs)
        rest: list[Stmt] = []
        buffers: list[Buffer] = []
        cells: list[Buffer] = []
        for each in reversed(body):
            if isinstance(each, Declare):
                if each.buffer in used:
                    is_cell = not each.buffer.ndim and each.buffer not in totals
                    (cells if is_cell else buffers).insert(0, each.buffer)
            elif isinstance(each, Let):
                sized = [one for one in buffers if each.var in symbols_of(*one.shape)]
                buffers = [one for one in buffers if one not in sized]
                inner = self._allocating(tir.sequence(*reversed(rest)), sized)
                rest = [tir.LetStmt(each.var, _exact(each.value), inner, span=each.span)]
            elif isinstance(each, Check) and not each.may_wait and _is_of_indices(each.condition):
                # From an assertion round them, lowering proves the later accesses in bounds.
                message, inner = tir.StringImm(each.message), tir.sequence(*reversed(rest))
                rest = [tir.AssertStmt(each.condition, message, inner, span=each.span)]
            else:
                rest.append(self._statement(each))
        statement = tir.sequence(*reversed(rest))
        for cell in cells:
            declared = tir.DeclBuffer(cell, statement)
            statement = tir.Allocate(cell.data, cell.dtype, (), tir.const(True), declared)
        return statement, tuple(buffers)

    def _with_cells(self, body: Body) -> Body:
        """Keep the scalars before an inner loop in memory. A `let` would tie the loops."""
        result: list[Statement] = []
        loads: dict[Var, PrimExpr] = {}
        for place, each in enumerate(body):
            each = each.substituted(loads)
            if isinstance(each, Let) and each.var not in self.in_indices:
                later = list(walk(body[place + 1 :]))
                if _has_loops(later) and not any(isinstance(e, Fused | While | If) for e in later):
                    cell = tir.decl_buffer((), each.var.dtype, each.var.name)
                    result += Declare(cell), Store(cell, (), each.value)
                    loads[each.var] = cell[()]
                    continue
            result.append(each)
        return result

    def _scope(self, body: Body) -> Stmt:
        return self._allocating(*self.sequence(body))

    def _allocating(self, statement: Stmt, buffers: Sequence[Buffer]) -> Stmt:
        if not buffers:
            return statement
        block = Block((), (), (), self._name("scope"), statement, None, tuple(buffers))
        return BlockRealize((), tir.const(True), _with_regions(block))

    def _name(self, stem: str) -> str:
        name, number = stem, 0
        while name in self.names:
            name = f"{stem}_{(number := number + 1)}"
        self.names.add(name)
        return name

    def _statement(self, each: Statement) -> Stmt:
        match each:
            case Store() if each.reduction:
                return self._statement(Fused((), [each], span=each.span))
            case Fused(lets, [Store(reduction=Reduction(over)) as first, *_] as stores):
                updates, starts = [], []
                for one in stores:
                    assert one.reduction
                    total = one.reduction.combine(one.buffer[one.indices], _exact(one.value))
                    updates.append(_store(replace(one, value=total)))
                    starts.append(_store(replace(one, value=one.reduction.initial)))
                inner = with_lets({e.var: _exact(e.value) for e in lets}, tir.sequence(*updates))
                return self._nest(first.axes, inner, each.span, over, tir.sequence(*starts))
            case Store():
                return self._nest(
                    each.axes, _store(replace(each, value=self._value(each))), each.span
                )
            case Fused():
                values = {let.var: _exact(let.value) for let in each.lets}
                inner = with_lets(values, tir.sequence(*map(_store, each.stores)))
                return self._nest(each.stores[0].axes, inner, each.span)
            case Check():
                message = tir.StringImm(each.message)
                return tir.AssertStmt(
                    _exact(each.condition), message, tir.nothing(), span=each.span
                )
            case If():
                otherwise = self._scope(each.otherwise) if each.otherwise else None
                return tir.IfThenElse(_exact(each.condition), self._scope(each.then), otherwise)
            case For():
                self.loops.append(each)
                inner = self._scope(each.body)
                self.loops.pop()
                return loop_over(each.var, each.extent, body=inner)
            case While():
                outer, self.loops = self.loops, []
                inner = self._scope(each.body)
                self.loops = outer
                return tir.While(each.flag[()], inner)
            case Swap():
                return tir.Evaluate(swap_buffers(each.first, each.second))
        assert isinstance(each, Stage)
        return each.statement

    def _value(self, store: Store) -> PrimExpr:
        """Leave a sum of products over a loop as the rules expect a contraction."""
        value = store.value
        if isinstance(value, tir.Add | tir.Sub) and isinstance(value.b, tir.Mul):
            moving, factors = symbols_of(*store.indices), symbols_of(value.b)
            if structural_equal(value.a, store.buffer[store.indices]) and any(
                loop.var not in moving
                and not any(isinstance(e, Buffer) for e in factors & loop.writes)
                for loop in self.loops
                if loop.var in factors
            ):
                return type(value)(value.a, _exact(value.b))
        return _exact(value)

    def _nest(
        self, axes: Axes, body: Stmt, span: Span | None, over: Axes = (), init: Stmt | None = None
    ) -> Stmt:
        """Give a block, or inside a loop, which may yet join the nest, plain loops."""

        # Fused or copied statements share their axes, and each loop needs a variable of its own.
        def plain(box: Axes, inner: Stmt) -> Stmt:
            fresh = {var: var.renamed(var.name) for var, _ in box}
            loops = [loop_over(fresh[var], extent) for var, extent in box]
            return nested(loops, tir.substitute(inner, fresh))

        body = with_shared_values_named(body)
        if not over and init is not None:
            return plain(axes, tir.sequence(init, body))
        if self.loops or not (axes or over):
            return tir.sequence(init and plain(axes, init), plain(axes + over, body))
        if init is not None and any(tir.op.is_constant(extent, 0) for _, extent in over):
            return self._nest(axes, init, span)
        kinds = [IterVar.DataPar] * len(axes) + [IterVar.CommReduce] * len(over)
        iterators = {
            var: IterVar(tir.Range(extent), Var(f"v{var.name}", INT64), kind)
            for (var, extent), kind in zip(axes + over, kinds, strict=True)
        }
        inside = {var: each.var for var, each in iterators.items()}
        name = self._name(f"line_{span.line}" if span else "copy")
        parts = tir.substitute(body, inside), init and tir.substitute(init, inside)
        block = _with_regions(Block(tuple(iterators.values()), (), (), name, *parts))
        return plain(axes + over, BlockRealize(tuple(iterators), tir.const(True), block))


def _exact(value: PrimExpr) -> PrimExpr:
    return rewrite(value, _rounded, once=True)


def _store(store: Store) -> Stmt:
    return tir.BufferStore(store.buffer, store.value, store.indices, span=store.span)


def _with_regions(block: Block) -> Block:
    reads, writes = infer_block_regions(block)
    return block.replace(reads=reads, writes=writes)

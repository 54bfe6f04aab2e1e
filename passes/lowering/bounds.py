"""Memory safety: each access is proven in bounds, refused, or checked when it runs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from ...ir import tir
from ...ir.arith import Analyzer, conjuncts, render
from ...ir.arith.polynomial import Variable
from ...ir.dtype import INT64
from ...ir.error import BoundsError
from ...ir.node import Node
from ...ir.tir import Buffer, PrimExpr, PrimFunc, Stmt, Var, op
from ...ir.tir.intrinsics import all_of, checked_index, if_then_else, is_call
from ...ir.transform import PassContext
from ...ir.traversal import find, walk
from .lanes import lane_of
from .rewriter import Guard, ScopedRewriter, kernel_pass
from .storage import reach, storage_owners

__all__ = ["CHECK_EVERY_ACCESS", "InsertBoundsChecks"]

CHECK_EVERY_ACCESS = "tir.instrument_bound_checkers"
"""The `PassContext` setting behind `checked=True`."""

_MOST_WITNESSES = 64


@kernel_pass
def InsertBoundsChecks(function: PrimFunc) -> PrimFunc:
    """Refuse accesses that are sure to leave their buffer, and check those that might.

    It works on every form of a kernel, and adds nothing to what it has checked before.
    """
    return _BoundsChecker(function).run()


class _BoundsChecker(ScopedRewriter):
    def __init__(self, function: PrimFunc) -> None:
        super().__init__(function)
        self.check_all = bool(PassContext.current().config.get(CHECK_EVERY_ACCESS))
        self.owners = storage_owners(function)
        self.declared = {*self.owners.values()}
        self.declared.update(each.buffer for each in find(function.body, tir.DeclBuffer))
        self.place: Node = function

    def visit(self, node: Any) -> Any:
        outer = self.place
        if node.span is not None and not isinstance(node, Var | Buffer):
            self.place = node
        try:
            checks = list(self._extent_checks(node)) if isinstance(node, Stmt) else []
            result = self._with_checked_indices(node)
        finally:
            self.place = outer
        if isinstance(node, tir.Block) and checks:
            return result.replace(body=tir.sequence(*checks, result.body))
        return tir.sequence(*checks, result) if checks else result

    def _with_checked_indices(self, node: Any) -> Any:
        match node:
            case tir.Call(intrinsic="address_of", args=(tir.BufferLoad() as element,)):
                if all(op.is_constant(index, 0) for index in element.indices):
                    return node  # The start of a buffer is an address even if it is empty.
            case tir.Call(intrinsic="checked_index", args=(index, extent, name, dimension)):
                place = str(name.as_attribute()), dimension.as_attribute()
                return self._checked(self.visit(index), extent, *place)
            case tir.BufferLoad() | tir.BufferStore():
                node = self.descend(node)
                indices = tuple(
                    self._checked_lanes(index, node.predicate, node.buffer, dimension)
                    for dimension, index in enumerate(node.indices)
                )
                same = all(new is old for new, old in zip(indices, node.indices, strict=True))
                return node if same else node.replace(indices=indices)
        return self.descend(node)

    def _checked_lanes(
        self, index: PrimExpr, mask: PrimExpr | None, buffer: Buffer, dimension: int
    ) -> PrimExpr:
        extent, lanes = buffer.shape[dimension], index.dtype.lanes
        mask = tir.const(True) if mask is None else mask
        place = extent, buffer.name, dimension
        if lanes == 1 and op.is_constant(mask, 1):
            return self._checked(index, *place)
        lane = Var("lane", INT64)
        scalar, active = lane_of(index, lane), lane_of(mask, lane)
        if scalar is not None and not self.check_all:
            loop = tir.For(lane, tir.const(0), tir.const(lanes), tir.ForKind.SERIAL, tir.nothing())
            unknown = Var("active", "bool")
            with self.inside(loop), self.inside(Guard(unknown if active is None else active)):
                if self._checked(scalar, *place) is scalar:
                    return index
        checked = []
        for number in range(max(lanes, mask.dtype.lanes)):
            scalar, active = (lane_of(each, tir.const(number)) for each in (index, mask))
            assert scalar is not None and active is not None
            with self.inside(Guard(active)):
                checked.append(if_then_else(active, self._checked(scalar, *place), 0))
        if lanes == 1:
            return checked[0] if len(checked) == 1 else checked_index(index, *place)
        return tir.Shuffle(tuple(checked), tir.as_exprs(range(lanes)))

    def _checked(self, index: PrimExpr, extent: PrimExpr, name: str, dimension: int) -> PrimExpr:
        within = tir.And(tir.GE(index, tir.const(0, index.dtype)), op.less(index, extent))
        if self.analyzer.can_prove(within):
            if not self.check_all or is_call(index, "checked_index"):
                return index
        elif bad := self._certain_miss(index, extent):
            raise BoundsError(
                f"`{name}` is accessed out of bounds: index `{index}` of dimension {dimension} "
                f"reaches {bad}, and the extent is {extent}\n"
                "Shorten the loop, guard the access with a condition, or enlarge the buffer.",
                self.place.span,
            )
        return checked_index(index, extent, name, dimension)

    def _certain_miss(self, index: PrimExpr, extent: PrimExpr) -> str | None:
        """Give a value outside the extent that the index takes whenever the access runs at all."""
        analyzer, loops = self.analyzer, [each for each in self.around if isinstance(each, tir.For)]
        plain = Analyzer()
        plain.enter(self.function)
        conditions: list[PrimExpr] = []
        for each in self.around:
            match each:
                case tir.For():
                    conditions += [
                        each.min <= each.loop_var,
                        each.loop_var < each.min + each.extent,
                    ]
                    if not tir.uses_any(each.extent, {loop.loop_var for loop in loops}):
                        plain.assume(each.extent > 0)
                case Guard(condition=condition) | tir.BlockRealize(predicate=condition):
                    conditions += conjuncts(condition)
        moving = {loop.loop_var for loop in loops}
        conditions = [self._in_loop_variables(condition) for condition in conditions]
        position = self._in_loop_variables(index)
        if tir.reads_memory(position) or not all(map(analyzer.is_exact, conditions)):
            return None
        for condition in conditions:
            if not tir.uses_any(condition, moving):
                if plain.can_prove(op.logical_not(condition)):
                    return None
                plain.assume(condition)
        needed = all_of(*(each for each in conditions if tir.uses_any(each, moving)))
        for witness in itertools.islice(self._witnesses(loops, position, extent), _MOST_WITNESSES):
            value = tir.substitute(position, witness)
            outside = plain.can_prove(value < 0) or plain.can_prove(value >= extent)
            if outside and plain.can_prove(tir.substitute(needed, witness)):
                return str(plain.simplify(value))
        return None

    def _in_loop_variables(self, expr: PrimExpr) -> PrimExpr:
        for each in reversed(self.around):
            if isinstance(each, tir.BlockRealize):
                expr = tir.substitute(expr, each.bindings)
            elif isinstance(each, tir.LetStmt | tir.Let):
                expr = tir.substitute(expr, {each.var: each.value})
        return expr

    def _witnesses(
        self, loops: list[tir.For], position: PrimExpr, extent: PrimExpr
    ) -> Iterator[dict[Var, PrimExpr]]:
        """Yield iterations at the corners of the nest, and those that step just past an edge."""
        used = set(tir.variables_in(position))
        # The product varies its last places fastest, so the variables that matter go there.
        order = sorted((loop.loop_var for loop in loops), key=lambda var: var in used)
        for ends in itertools.product((True, False), repeat=len(loops)):
            at_end = dict(zip(order, ends, strict=True))
            corner: dict[Var, PrimExpr] = {}
            for loop in loops:
                value = loop.min + loop.extent - 1 if at_end[loop.loop_var] else loop.min
                corner[loop.loop_var] = tir.substitute(self._in_loop_variables(value), corner)
            yield corner
            for var in filter(used.__contains__, reversed(order)):
                step = Analyzer().polynomial(position).split(Variable.of(var))[0].constant
                if step in (1, -1):
                    value = tir.substitute(position, corner)
                    for edge in (extent, tir.const(-1)):
                        yield {**corner, var: corner[var] + (edge - value) * step}
                    break

    def _extent_checks(self, statement: Stmt) -> Iterator[Stmt]:
        """Check that the views, windows and pointers that a statement makes lie in their memory."""
        if isinstance(statement, tir.Block):
            for match in statement.match_buffers:
                source = match.source.buffer
                for dimension, stretch in enumerate(match.source.region):
                    place = source.shape[dimension], source.name, dimension
                    yield from self._span_checks(stretch.min, stretch.extent, *place)
            return
        views = [statement.buffer] if isinstance(statement, tir.DeclBuffer) else []
        for node in walk(statement, lambda each: each is statement or not isinstance(each, Stmt)):
            if isinstance(node, Buffer) and node not in self.declared and node not in views:
                views.append(node)
            elif isinstance(node, tir.Call) and node.intrinsic == "tvm_access_ptr":
                like, data, start, count, _ = node.args
                yield from self._memory_checks(data, like.dtype.itemsize, start, start + count)
        for view in views:
            if self.owners.get(view.data) is not view:
                filled = all_of(*(extent > 0 for extent in view.shape))
                with self.inside(Guard(filled)):
                    checks = list(self._memory_checks(view.data, view.dtype.itemsize, *reach(view)))
                if checks:
                    yield tir.IfThenElse(filled, tir.sequence(*checks))

    def _memory_checks(
        self, data: PrimExpr, itemsize: int, start: PrimExpr, end: PrimExpr
    ) -> Iterator[Stmt]:
        if isinstance(data, Var) and (owner := self.owners.get(data)) is not None:
            room = self.analyzer.polynomial(reach(owner)[1] * owner.dtype.itemsize // itemsize)
            yield from self._span_checks(start, end - start, render(room), owner.name, 0)

    def _span_checks(
        self, start: PrimExpr, count: PrimExpr, extent: PrimExpr, name: str, dimension: int
    ) -> Iterator[Stmt]:
        filled = self.analyzer.simplify(count > 0)
        with self.inside(Guard(filled)):
            ends = [
                self._checked(end, extent, name, dimension) for end in (start, start + count - 1)
            ]
        if checks := [tir.Evaluate(end) for end in ends if is_call(end, "checked_index")]:
            yield tir.IfThenElse(filled, tir.sequence(*checks))

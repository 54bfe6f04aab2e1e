"""Memory safety: each access is proven in bounds, refused, or checked when it runs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...ir import tir
from ...ir.arith import Analyzer, conjuncts, render
from ...ir.dtype import FLOAT64, INT64
from ...ir.error import BoundsError
from ...ir.node import Node
from ...ir.span import Span
from ...ir.tir import Buffer, PrimExpr, PrimFunc, Stmt, Var, op
from ...ir.tir.intrinsics import all_of, array_bytes, checked_index, if_then_else, is_call
from ...ir.tir.nests import (
    loop_over,
    with_lets,
)
from ...ir.transform import PassContext
from ...ir.traversal import find, walk
from ...schedule.analysis import is_out_of_bounds
from .indices import lane_of
from .pointers import Pointers
from .rewriter import Guard, ScopedRewriter, kernel_pass
from .storage import reach, storage_owners

__all__ = ["CHECK_EVERY_ACCESS", "IS_FRAGMENT", "InsertBoundsChecks"]

CHECK_EVERY_ACCESS = "tir.instrument_bound_checkers"
"""The `PassContext` setting behind `checked=True`."""
IS_FRAGMENT = "tir.is_fragment"
"""Marks a function whose body will join another kernel, which knows and checks its memory."""


@kernel_pass
def InsertBoundsChecks(function: PrimFunc) -> PrimFunc:
    """Refuse accesses that are sure to leave their buffer, and check those that might.

    It works on every form of a kernel, and adds nothing to what it has checked before.
    """
    return _BoundsChecker(function).run()


def _in_floats(index: PrimExpr) -> PrimExpr:
    """Give the same sums and products in floating point, which cannot wrap."""
    if isinstance(index, tir.Add | tir.Sub | tir.Mul):
        return type(index)(_in_floats(index.a), _in_floats(index.b))
    return op.cast(index, FLOAT64)


def _overflow_check(start: PrimExpr, count: PrimExpr, extent: PrimExpr, name: str) -> Stmt:
    """Fail if the ends of a span could wrap, and so seem to lie inside the memory."""
    first, length = _in_floats(start), _in_floats(count)
    reached = op.maximum(first, -first) + op.maximum(length, -length)
    wraps = reached > tir.const(2.0**62, FLOAT64)
    # A constant index here would make a second run of this pass refuse the kernel.
    beyond = tir.Select(wraps, tir.const(INT64.limits[1], INT64), tir.const(0, INT64))
    return tir.IfThenElse(wraps, tir.Evaluate(checked_index(beyond, extent, name, 0)))


class _BoundsChecker(ScopedRewriter):
    def __init__(self, function: PrimFunc) -> None:
        super().__init__(function)
        self.check_all = bool(PassContext.current().config.get(CHECK_EVERY_ACCESS))
        self.may_refuse = not function.has_nonzero_attr(tir.CHECKS_AT_RUN_TIME)
        self.owners = storage_owners(function)
        self.declared = {*self.owners.values()}
        self.declared.update(each.buffer for each in find(function.body, tir.DeclBuffer))
        self.place: Node = function
        self.pointers = Pointers()
        passed = () if function.has_nonzero_attr(IS_FRAGMENT) else function.params
        self.bare_handles = {*passed} - {*function.buffer_map}
        self.array_sizes: dict[Var, Var] = {}
        """The variable for the bytes behind each bare handle, once a check has needed it."""

    def run(self) -> PrimFunc:
        function = super().run()
        for handle, size in self.array_sizes.items():
            function = function.with_body(tir.LetStmt(size, array_bytes(handle), function.body))
        return function

    def visit(self, node: Any) -> Any:
        if isinstance(node, tir.Block):
            self.pointers.open_windows(node)
        elif isinstance(node, tir.LetStmt) and node.var.dtype == "handle":
            if node.var not in self.pointers.named and (traced := self._traced(node)) is not node:
                return self.visit(traced)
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

    def _traced(self, definition: tir.LetStmt) -> Stmt:
        """Record where a pointer points. Loads in its address get variables, as memory changes."""
        pointer, kept = definition.var, {}

        def snapshot(value: PrimExpr) -> PrimExpr:
            if not tir.reads_memory(value):
                return value
            kept[var := Var(f"{pointer.name}_place", value.dtype)] = value
            return var

        if tir.has_effect(definition.value):  # It depends on an extern, which must run only once.
            return definition
        self.pointers.named[pointer] = []
        for address in self.pointers.addresses(definition.value):
            chosen = snapshot(all_of(*address.conditions))
            distance = snapshot(if_then_else(chosen, render(address.distance), 0))
            known = address._replace(distance=Analyzer().polynomial(distance), conditions=(chosen,))
            self.pointers.named[pointer].append(known)
        return with_lets(kept, definition)

    def _with_checked_indices(self, node: Any) -> Any:
        match node:
            case tir.Call(intrinsic="prefetch"):
                return node
            case tir.Call(intrinsic="address_of", args=(tir.BufferLoad() as element,)):
                if all(op.is_constant(index, 0) for index in element.indices):
                    return node  # The start of a buffer is an address even if it is empty.
            case tir.Call(intrinsic="checked_index", args=(index, extent, name, dimension)):
                place = str(name.as_attribute()), dimension.as_attribute()
                return self._checked(self.visit(index), extent, *place, span=node.span)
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
            is_active = Guard(Var("active", "bool") if active is None else active)
            with self.inside(loop_over(lane, lanes), is_active):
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

    def _checked(
        self, index: PrimExpr, extent: PrimExpr, name: str, dimension: int, span: Span | None = None
    ) -> PrimExpr:
        within = tir.And(tir.GE(index, tir.const(0, index.dtype)), op.less(index, extent))
        if self.analyzer.can_prove(within):
            if not self.check_all or is_call(index, "checked_index"):
                return index
        elif not self.may_refuse:
            span = span or self.place.span
        elif (
            self._guards_are_understood()
            and not self._may_be_skipped(extent)
            and is_out_of_bounds(index, extent, list(self._enclosing()))
        ):
            raise BoundsError(
                f"`{name}` is accessed out of bounds: the index `{index}` leaves dimension "
                f"{dimension}, whose extent is {extent}\n"
                "Shorten the loop, guard the access with a condition, or enlarge the buffer.",
                self.place.span,
            )
        return checked_index(index, extent, name, dimension).replace(span=span)

    def _may_be_skipped(self, extent: PrimExpr) -> bool:
        """No index is inside an empty buffer, but a loop of symbolic extent may never run."""
        is_symbolic = any(op.constant_of(loop.extent) is None for loop in self.loops)
        return op.is_constant(extent, 0) and is_symbolic

    def _guards_are_understood(self) -> bool:
        """The analyzer ignores a guard that may overflow, though it may prevent the access."""
        tests = (each.condition for each in self.around if isinstance(each, Guard))
        parts = (part for test in tests for part in conjuncts(test))
        return all(tir.reads_memory(part) or self.analyzer.is_exact(part) for part in parts)

    def _enclosing(self) -> Iterator[Stmt | PrimFunc]:
        """Give the scopes around the current node as statements, for the dependence analysis."""
        yield self.function
        for each in self.around:
            match each:
                case Guard():
                    yield tir.IfThenElse(each.condition, tir.nothing())
                case tir.Let():
                    yield tir.LetStmt(each.var, each.value, tir.nothing())
                case Stmt():
                    yield each

    def _extent_checks(self, statement: Stmt) -> Iterator[Stmt]:
        """Check that the views, windows and pointers that a statement makes lie in their memory."""
        if isinstance(statement, tir.Block):
            for match in statement.match_buffers:
                source = match.source.buffer
                for dimension, interval in enumerate(match.source.region):
                    place = source.shape[dimension], source.name, dimension
                    yield from self._span_checks(interval.min, interval.extent, *place)
            return
        views = [statement.buffer] if isinstance(statement, tir.DeclBuffer) else []
        for node in walk(statement, lambda each: each is statement or not isinstance(each, Stmt)):
            if isinstance(node, Buffer) and node not in self.declared and node not in views:
                views.append(node)
            elif isinstance(node, tir.Call) and node.intrinsic == "tvm_access_ptr":
                like, data, start, count, _ = node.args
                if data not in self.pointers.windows:  # A window was checked where it was made.
                    yield from self._memory_checks(data, like.dtype.itemsize, start, start + count)
        for view in views:
            window = self.pointers.windows.get(view.data)
            if view is not (window.buffer if window else self.owners.get(view.data)):
                filled = all_of(*(extent > 0 for extent in view.shape))
                with self.inside(Guard(filled)):
                    ends = reach(view, self._is_forward)
                    checks = list(self._memory_checks(view.data, view.dtype.itemsize, *ends))
                if checks:
                    yield tir.IfThenElse(filled, tir.sequence(*checks))

    def _is_forward(self, stride: PrimExpr) -> bool:
        """A parameter's strides are never negative: the caller copies such an array."""
        passed = (each for buffer in self.function.buffer_map.values() for each in buffer.strides)
        return any(each is stride for each in passed) or self.analyzer.can_prove(stride >= 0)

    def _memory_checks(
        self, data: PrimExpr, itemsize: int, start: PrimExpr, end: PrimExpr
    ) -> Iterator[Stmt]:
        for address in self.pointers.addresses(data):
            if (owner := self.owners.get(address.memory)) is not None:
                name, size = owner.name, reach(owner)[1] * owner.dtype.itemsize
            elif address.memory in self.bare_handles:
                name = address.memory.name
                size = self.array_sizes.setdefault(address.memory, Var(f"{name}_bytes", INT64))
            else:
                continue  # An extern made it, and only that knows its size.
            # Count in elements, unless the pointer may lie between two.
            unit = 1 if address.distance.divided(itemsize)[1] else itemsize
            first = render(address.distance.divided(unit)[0]) + start * (itemsize // unit)
            count = (end - start) * (itemsize // unit)
            room = render(self.analyzer.polynomial(size // unit))
            with self.inside(Guard(chosen := all_of(*address.conditions))):
                checks = list(self._span_checks(first, count, room, name, 0))
            if checks and any(
                next(find(each, tir.Mul), None) is not None for each in (first, count)
            ):
                checks.insert(0, _overflow_check(first, count, room, name))
            if checks and not op.is_constant(chosen, 1):
                checks = [tir.IfThenElse(chosen, tir.sequence(*checks))]
            yield from checks

    def _span_checks(
        self, start: PrimExpr, count: PrimExpr, extent: PrimExpr, name: str, dimension: int
    ) -> Iterator[Stmt]:
        filled = self.analyzer.simplify(count > 0)
        if op.is_constant(filled, 0):
            return
        with self.inside(Guard(filled)):
            ends = [
                self._checked(end, extent, name, dimension) for end in (start, start + count - 1)
            ]
        if checks := [tir.Evaluate(end) for end in ends if is_call(end, "checked_index")]:
            yield tir.IfThenElse(filled, tir.sequence(*checks))

"""From vectorized loops to vector statements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...ir import tir
from ...ir.arith import Analyzer, conjuncts, negated, render
from ...ir.arith.normalizer import as_facts
from ...ir.arith.polynomial import Polynomial, Variable
from ...ir.base import structural_equal
from ...ir.target import Target
from ...ir.tir import For, ForKind, PrimExpr, PrimFunc, Stmt, Var, op
from ...ir.tir.intrinsics import INTRINSICS, Typing, all_of, if_then_else, select
from ...ir.tir.limits import measure
from ...ir.tir.nests import (
    loop_over,
    statements_in,
)
from ...ir.traversal import find, rewrite
from .rewriter import Guard, ScopedRewriter, kernel_pass

__all__ = ["VectorizeLoop", "in_strips", "is_one_strip"]

_MOST_LANES = 128
_STRIP_LANES = 32
_WIDEST_ODD_VECTOR = 16
_NARROWEST_REGISTER = 16
_LARGEST_REGISTER_TILE = 4096
_LARGEST_REPEATED_MASK = 128
_LANEWISE = ("reinterpret", "undef")


@kernel_pass
def VectorizeLoop(function: PrimFunc) -> PrimFunc:
    """Run the iterations of each vectorized loop as the lanes of vectors.

    A condition that differs between lanes becomes a mask. A long or symbolic loop goes in strips.
    A loop whose body has no vector form, such as one with a checked gather, stays serial.
    """
    return _LoopFinder(function).run()


class _NoVectorForm(Exception):
    pass


class _LoopFinder(ScopedRewriter):
    def __init__(self, function: PrimFunc) -> None:
        super().__init__(function)
        self.tiles = {
            data
            for data, buffer in self.allocated.items()
            if 0 < (op.constant_of(buffer.size) or 0) <= _LARGEST_REGISTER_TILE
        }

    def visit(self, node: Any) -> Any:
        if not isinstance(node, For) or node.kind is not ForKind.VECTORIZED:
            return self.descend(node) if isinstance(node, Stmt) else node
        extent = op.constant_of(node.extent)
        short = is_one_strip(node)
        inner = statements_in(node.body)
        if any(isinstance(each, For) and each.kind is ForKind.VECTORIZED for each in inner):
            return self.descend(node.replace(kind=ForKind.UNROLLED if short else ForKind.SERIAL))
        try:
            if tir.reads_memory(node.range) or (extent is not None and extent < 2):
                raise _NoVectorForm
            if extent is None or not short:
                return self._in_strips(in_strips(node))
            if half := _odd_half(node, extent):
                whole = node.replace(extent=node.extent - half)
                rest = node.replace(min=node.min + whole.extent, extent=node.extent - whole.extent)
                return tir.sequence(self.visit(whole), self.visit(tir.with_fresh_definitions(rest)))
            if (lanes := _lanes_for(node, extent)) == extent:
                return self._vector(node)
            return self._in_strips(in_strips(node, lanes, ForKind.UNROLLED))
        except _NoVectorForm:
            return node.replace(kind=ForKind.SERIAL)

    def _vector(self, loop: For) -> Stmt:
        loop = loop.replace(body=_with_copies_per_lane(loop))
        with self.inside(loop):
            return _Vectorizer(self, loop).statement(loop.body)

    def _in_strips(self, strips: For) -> Stmt:
        with self.inside(strips):
            return strips.replace(body=self._vector(strips.body))  # type: ignore[arg-type]


def in_strips(loop: For, width: int = _STRIP_LANES, kind: ForKind = ForKind.SERIAL) -> For:
    """Cut a vectorized loop into a loop over vectors."""
    name, dtype = loop.loop_var.name, loop.loop_var.dtype
    strip, lane = Var(f"{name}_strip", dtype), Var(name, dtype)
    done = strip * width + lane
    body = tir.substitute(loop.body, {loop.loop_var: loop.min + done})
    lanes = tir.const(width)
    if not op.is_constant(loop.extent % lanes, 0):
        body = tir.IfThenElse(done < loop.extent, body)
    inner = loop_over(lane, width, loop.kind, body)
    return loop_over(strip, op.ceildiv(loop.extent, lanes), kind, inner)


def is_one_strip(loop: For) -> bool:
    extent = op.constant_of(loop.extent)
    return extent is not None and extent <= _MOST_LANES


def _odd_half(loop: For, extent: int) -> int:
    """Give the lanes of half a register, if a loop ends in one and that takes half the time.

    After just one whole register, three halves are quicker: they share each broadcast scalar.
    """
    machine = Target.of(None).machine
    itemsize = max((each.value.dtype.itemsize for each in find(loop, tir.BufferStore)), default=0)
    whole, rest = divmod(extent * itemsize, machine.vector_bytes)
    return rest // itemsize if whole > 1 and rest == machine.unit_bytes else 0


def _lanes_for(loop: For, extent: int) -> int:
    """Give the length of the vectors that a short loop is cut into.

    In a loop, LLVM takes a vector that is wider than a register apart lane by lane, unless its
    length is a power of two.
    """
    even = extent & -extent
    if extent > _WIDEST_ODD_VECTOR:
        return even if even >= _WIDEST_ODD_VECTOR // 2 else _WIDEST_ODD_VECTOR
    itemsize = max((each.value.dtype.itemsize for each in find(loop, tir.BufferStore)), default=0)
    return even if even > 1 and even * itemsize >= _NARROWEST_REGISTER else extent


def _with_copies_per_lane(loop: For) -> Stmt:
    """Interleave a copy for each lane of the memory that the loop's body allocates."""
    statements = statements_in(loop.body)
    owned = {each.buffer_var: each.dtype for each in statements if isinstance(each, tir.Allocate)}
    buffers: dict[tir.Buffer, tir.Buffer] = {}

    def spread(node: Any) -> Any:
        match node:
            case tir.Buffer() if node.data in owned:
                if node.ndim != 1 or node.dtype is not owned[node.data]:
                    raise _NoVectorForm
                return buffers.setdefault(node, node.replace(shape=[node.size * loop.extent]))
            case tir.BufferLoad() | tir.BufferStore() if node.buffer.data in owned:
                return node.replace(
                    indices=[node.indices[0] * loop.extent + loop.loop_var - loop.min]
                )
            case tir.Allocate():
                return node.replace(extents=[node.extents[0] * loop.extent, *node.extents[1:]])

    return rewrite(loop.body, spread) if owned else loop.body


class _Vectorizer:
    """Turns the body of one loop into vector form. Masks are kept as scalar conditions."""

    def __init__(self, finder: _LoopFinder, loop: For) -> None:
        self.finder, self.analyzer, self.loop = finder, finder.analyzer, loop
        self.lanes = int(op.constant_of(loop.extent) or 0)
        first = op.cast(loop.min, loop.loop_var.dtype)
        ramp = tir.Ramp(first, tir.const(1, first.dtype), self.lanes)
        self.varying: dict[Var, PrimExpr] = {loop.loop_var: ramp}
        self.masks: tuple[PrimExpr, ...] = ()
        self.first_lane_runs = True
        self.loaded: list[tuple[tir.BufferLoad, tuple[PrimExpr, ...], PrimExpr]] = []
        """The loads that this statement has made on the way here: each, its masks, its vector."""
        self.masked_loads = 0

    def varies(self, node: Any) -> bool:
        return tir.uses_any(node, self.varying)

    def wide(self, value: PrimExpr) -> PrimExpr:
        return op.cast(value, value.dtype.with_lanes(self.lanes))

    def statement(self, node: Stmt) -> Stmt:
        self.loaded = []
        try:
            return self._statement(node)
        finally:
            self.loaded = []

    def _statement(self, node: Stmt) -> Stmt:
        match node:
            case tir.BufferStore(
                value=tir.Call(intrinsic="if_then_else", args=(test, *values))
            ) if (
                _is_narrow_copy(node.value) and not self.varies(test) and not tir.reads_memory(test)
            ):
                # A 16-bit float is not converted if it goes straight from a load to a store.
                chosen, other = (node.replace(value=each) for each in values)
                return self._branch(tir.IfThenElse(test, chosen, other))
            case tir.BufferStore():
                return self._store(node)
            case tir.SeqStmt():
                return tir.sequence(*map(self.statement, node.seq))
            case tir.IfThenElse():
                return self._branch(node)
            case For() if not self.varies(node.range) and not tir.reads_memory(node.range):
                kind = ForKind.SERIAL if node.kind is ForKind.PARALLEL else node.kind
                with self.finder.inside(node):
                    return node.replace(kind=kind, body=self.statement(node.body))
            case tir.LetStmt():
                var, value = self._binding(node.var, node.value)
                return node.replace(var=var, value=value, body=self.statement(node.body))
            case tir.Allocate() | tir.DeclBuffer() | tir.AttrStmt():
                if not self.varies(node.replace(body=tir.nothing())):
                    return node.replace(body=self.statement(node.body))
            case tir.Evaluate() if tir.is_nothing(node):
                return node
        raise _NoVectorForm

    def _binding(self, var: Var, value: PrimExpr) -> tuple[Var, PrimExpr]:
        value = self.expression(value)
        if value.dtype.lanes == 1:
            return var, value
        self.varying[var] = vector = Var(var.name, value.dtype)
        return vector, value

    def _branch(self, node: tir.IfThenElse) -> Stmt:
        condition = node.condition
        if node.else_case is None:
            first, *others = conjuncts(condition) or [condition]
            if others:
                rest = node.replace(condition=all_of(*others))
                return self._branch(node.replace(condition=first, then_case=rest))
        at_first = tir.substitute(condition, {self.loop.loop_var: self.loop.min})
        if not self.varies(condition) or self._is_uniform(condition, at_first):
            test = self.expression(at_first)
            if test.dtype.lanes > 1:
                raise _NoVectorForm
            with self.finder.inside(Guard(at_first)):
                then_case = self.statement(node.then_case)
            with self.finder.inside(Guard(negated(at_first))):
                else_case = node.else_case and self.statement(node.else_case)
            return node.replace(condition=test, then_case=then_case, else_case=else_case)
        if node.else_case is None and self._is_prefix(condition):
            with self.finder.inside(Guard(at_first)):
                body = self._masked(condition, node.then_case, prefix=True)
            if self.analyzer.can_prove(at_first):
                return body
            return tir.IfThenElse(self.expression(at_first), body)
        if tir.reads_memory(condition):  # The branches may write what it reads.
            mask = Var("mask", "bool")
            return self.statement(tir.LetStmt(mask, condition, node.replace(condition=mask)))
        return tir.sequence(
            self._masked(condition, node.then_case),
            node.else_case and self._masked(negated(condition), node.else_case),
        )

    def _is_plain(self, condition: PrimExpr) -> bool:
        """Tell whether a condition is index arithmetic that varies through the loop alone."""
        others = self.varying.keys() - {self.loop.loop_var}
        if tir.reads_memory(condition) or tir.uses_any(condition, others):
            return False
        return self.analyzer.is_exact(condition)

    def _is_uniform(self, condition: PrimExpr, at_first: PrimExpr) -> bool:
        if not self._is_plain(condition):
            return False
        for premise, claim in ((at_first, condition), (condition, at_first)):
            with self.analyzer.constraint_scope(premise):
                if not self.analyzer.can_prove(claim):
                    return False
        return True

    def _is_prefix(self, condition: PrimExpr) -> bool:
        """Tell whether a condition holds for the lanes up to some point, like a tail's guard."""
        if not isinstance(condition, tir.LT | tir.LE | tir.GT | tir.GE):
            return False
        if not condition.a.dtype.is_integer or not self._is_plain(condition):
            return False
        (fact,) = as_facts(type(condition), self.analyzer.polynomial(condition.b - condition.a))
        factor, rest = fact.split(Variable.of(self.loop.loop_var))
        return (factor.constant or 0) < 0 and self.loop.loop_var not in rest.variables

    def _masked(self, condition: PrimExpr, node: Stmt, *, prefix: bool = False) -> Stmt:
        outer = self.masks, self.first_lane_runs
        self.masks = (*self.masks, self.expression(condition))
        self.first_lane_runs &= prefix
        try:
            return self.statement(node)
        finally:
            self.masks, self.first_lane_runs = outer

    def _mask(self, access: tir.BufferLoad | tir.BufferStore) -> PrimExpr | None:
        mask = access.predicate
        own = () if mask is None or op.is_constant(mask, 1) else (self.expression(mask),)
        return self.wide(all_of(*self.masks, *own)) if self.masks or own else None

    def _is_safe_unmasked(self, access: tir.BufferLoad | tir.BufferStore) -> bool:
        return all(map(self.finder.is_in_bounds, access.indices, access.buffer.shape))

    def _store(self, store: tir.BufferStore) -> Stmt:
        indices = tuple(map(self.expression, store.indices))
        if not any(index.dtype.lanes > 1 for index in indices) or store.buffer.dtype.lanes > 1:
            raise _NoVectorForm
        value, mask = self.wide(self.expression(store.value)), self._mask(store)
        if mask is not None and self._is_own_tile(store, indices[-1]):
            # A masked store would keep the tile out of registers.
            value, mask = tir.Select(mask, value, tir.BufferLoad(store.buffer, indices)), None
        return store.replace(value=value, indices=indices, predicate=mask)

    def _is_own_tile(self, store: tir.BufferStore, index: PrimExpr) -> bool:
        """Tell whether a store is to distinct cells of a small buffer that no other thread sees."""
        if store.buffer.data not in self.finder.tiles or not self._is_safe_unmasked(store):
            return False
        if not isinstance(index, tir.Ramp) or not op.constant_of(index.stride):
            return False
        parallel = [loop for loop in self.finder.loops if loop.kind is ForKind.PARALLEL]
        return not parallel or store.buffer.data in set(tir.defined_symbols(parallel[-1]))

    def _load(self, load: tir.BufferLoad) -> PrimExpr:
        """Reuse a load that this statement has already made under a wider mask."""
        for earlier, masks, vector in self.loaded if self.masks else ():
            if masks is not self.masks and earlier.buffer is load.buffer:
                if structural_equal(earlier, load):
                    return vector
        self.loaded.append((load, self.masks, vector := self._new_load(load)))
        return vector

    def _new_load(self, load: tir.BufferLoad) -> PrimExpr:
        if load.predicate is not None and op.is_constant(load.predicate, 1):
            load = load.replace(predicate=None)
        if (repeated := self._repeated(load)) is not None:
            return repeated
        indices = tuple(map(self.expression, load.indices))
        if load.predicate is None and self.masks and self._is_safe_unmasked(load):
            return load.replace(indices=indices)
        if not any(index.dtype.lanes > 1 for index in indices) and self.first_lane_runs:
            if load.predicate is None or not self.varies(load.predicate):
                return load.replace(indices=indices)
        if not indices:
            raise _NoVectorForm
        indices = (*indices[:-1], self.wide(indices[-1]))
        self.masked_loads += 1
        return load.replace(indices=indices, predicate=self._mask(load))

    def _repeated(self, load: tir.BufferLoad) -> PrimExpr | None:
        """Load a few neighbours and shuffle them, for an index such as `i // 2` or `i % 3`."""
        lane = self.loop.loop_var
        if len(load.indices) != 1 or load.predicate is not None or not self.first_lane_runs:
            return None
        (index,) = load.indices
        divisions = (e for kind in (tir.FloorDiv, tir.FloorMod) for e in find(index, kind))
        divides = any(map(self.varies, divisions))
        if not divides or not op.is_constant(self.loop.min, 0) or not self._is_plain(index):
            return None
        whole = self.analyzer.polynomial(index)
        pattern = Polynomial.total(
            term for term in whole.terms.items() if any(lane in e.variables for e in term[0])
        )
        if pattern.variables != {lane}:
            return None
        moving, plain = render(pattern), Analyzer()
        values = (plain.polynomial(tir.substitute(moving, {lane: e})) for e in range(self.lanes))
        offsets = [each.constant for each in values if each.constant is not None]
        if len(offsets) < self.lanes:
            return None
        picks = [each - min(offsets) for each in offsets]
        count = max(picks) + 1
        # Only what some lane reads is loaded. Under a tail's mask, those must come in order.
        if count < 2 or len(set(picks)) < count or (self.masks and picks != sorted(picks)):
            return None
        mask = self._mask(load)
        if mask is not None:
            mask = tir.Shuffle((mask,), tir.as_exprs(map(picks.index, range(count))))
        first = op.cast(render(whole - pattern + min(offsets)), index.dtype)
        ramp = tir.Ramp(first, tir.const(1, index.dtype), count)
        return tir.Shuffle((load.replace(indices=(ramp,), predicate=mask),), tir.as_exprs(picks))

    def expression(self, node: PrimExpr) -> PrimExpr:
        """Give a vector, or a scalar if all lanes agree."""
        if node.dtype.lanes > 1 or node.dtype.kind in ("handle", "void"):
            raise _NoVectorForm
        match node:
            case Var():
                return self.varying.get(node, node)
            case tir.IntImm() | tir.FloatImm():
                return node
            case tir.BufferLoad():
                return self._load(node)
            case tir.Cast():
                value = self.expression(node.value)
                return op.cast(value, node.dtype.with_lanes(value.dtype.lanes))
            case tir.And() | tir.Or():
                test, bind = _named_if_large(self.expression(node.a))
                rest = self._under(node.a, test, isinstance(node, tir.And), node.b)
                if test.dtype.lanes < rest.dtype.lanes and tir.reads_memory(rest):
                    # Between vectors, both operands are evaluated. No mask guards these loads.
                    if isinstance(node, tir.And):
                        return if_then_else(test, rest, self.wide(tir.const(False)))
                    return if_then_else(test, self.wide(tir.const(True)), rest)
                return bind(op.rebuilt(type(node), test, rest))
            case tir.BinaryExpr():
                return self._binary(node, self.expression(node.a), self.expression(node.b))
            case tir.Not():
                return op.logical_not(self.expression(node.a))
            case tir.Select(condition, chosen, other):
                return select(*map(self.expression, (condition, chosen, other)))
            case tir.Let():
                var, value = self._binding(node.var, node.value)
                count, body = len(self.loaded), self.expression(node.body)
                del self.loaded[count:]
                return node.replace(var=var, value=value, body=body)
            case tir.Call():
                return self._call(node)
        raise _NoVectorForm

    def _under(self, condition: PrimExpr, test: PrimExpr, holds: bool, node: PrimExpr) -> PrimExpr:
        """Convert a branch for where a condition, whose vector form is `test`, holds or fails."""
        outer = self.masks, self.first_lane_runs, len(self.loaded)
        try:
            if test.dtype.lanes == 1:
                with self.finder.inside(Guard(condition if holds else negated(condition))):
                    return self.expression(node)
            self.masks = (*self.masks, test if holds else negated(test))
            self.first_lane_runs = False
            whole = all_of(*self.masks)
            mask, bind = _named_if_large(whole)
            self.masks = self.masks if mask is whole else (mask,)
            count, result = self.masked_loads, self.expression(node)
            return result if self.masked_loads == count else bind(result)
        finally:
            self.masks, self.first_lane_runs, count = outer
            del self.loaded[count:]

    def _binary(self, node: tir.BinaryExpr, a: PrimExpr, b: PrimExpr) -> PrimExpr:
        if a.dtype.lanes == b.dtype.lanes == 1:
            # Putting the first lane in the variable's place leaves sums such as `i + 0`.
            is_index = node.dtype == "int64" and not tir.has_effect(node)
            return op.rebuilt(type(node), a, b) if is_index else node.replace(a=a, b=b)
        if all(isinstance(each, tir.Ramp) or each.dtype.lanes == 1 for each in (a, b)):
            (a_base, a_step), (b_base, b_step) = map(_base_and_stride, (a, b))
            kind = type(node)
            if kind in (tir.Add, tir.Sub):
                base, step = op.rebuilt(kind, a_base, b_base), op.rebuilt(kind, a_step, b_step)
                return tir.Ramp(base, step, self.lanes)
            if kind is tir.Mul and 1 in (a.dtype.lanes, b.dtype.lanes):
                return tir.Ramp(a_base * b_base, a_step * b_base + b_step * a_base, self.lanes)
        return node.replace(a=self.wide(a), b=self.wide(b))

    def _call(self, call: tir.Call) -> PrimExpr:
        name = call.intrinsic
        if name == "if_then_else":
            condition, chosen, other = call.args
            test, bind = _named_if_large(self.expression(condition))
            first = self._under(condition, test, True, chosen)
            second = self._under(condition, test, False, other)
            return bind((select if test.dtype.lanes > 1 else if_then_else)(test, first, second))
        if name == "likely":
            return self.expression(call.args[0])
        if name == "checked_index" and self.first_lane_runs and not self.varies(call):
            return call
        if name is None or (INTRINSICS[name].typing is Typing.SPECIAL and name not in _LANEWISE):
            raise _NoVectorForm
        arguments = tuple(map(self.expression, call.args))
        if all(argument.dtype.lanes == 1 for argument in arguments):
            return call.replace(args=arguments)
        return call.replace(dtype=call.dtype.with_lanes(self.lanes), args=map(self.wide, arguments))


def _is_narrow_copy(value: PrimExpr) -> bool:
    """Tell whether a value only chooses among 16-bit floats in memory, and constants."""
    match value:
        case tir.Call(intrinsic="if_then_else", args=(_, chosen, other)):
            return _is_narrow_copy(chosen) and _is_narrow_copy(other)
    is_plain = isinstance(value, tir.BufferLoad | tir.FloatImm)
    return is_plain and value.dtype.is_float and value.dtype.bits == 16


def _named_if_large(mask: PrimExpr) -> tuple[PrimExpr, Callable[[PrimExpr], PrimExpr]]:
    """Give a variable for a large mask, and a function that wraps a value in its `Let`.

    Each load repeats its mask, and a mask may hold loads, so a chain of conditions would double.
    """
    if mask.dtype.lanes == 1 or measure(mask).nodes <= _LARGEST_REPEATED_MASK:
        return mask, lambda value: value
    name = Var("mask", mask.dtype)
    return name, lambda value: tir.Let(name, mask, value)


def _base_and_stride(value: PrimExpr) -> tuple[PrimExpr, PrimExpr]:
    if isinstance(value, tir.Ramp):
        return value.base, value.stride
    return value, tir.const(0, value.dtype)

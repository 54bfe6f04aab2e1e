"""A block's loops and accesses, as rules see them: extents and strides, and no names."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...ir import tir
from ...ir.arith import Analyzer
from ...ir.arith.polynomial import Polynomial, Quotient, Remainder, Variable
from ...ir.base import structural_equal
from ...ir.node import Node
from ...ir.tir import Buffer, BufferLoad, BufferStore, PrimExpr, Var
from ...ir.tir.function import constant_buffers
from ...ir.traversal import find, walk
from ..analysis.domains import all_atoms
from ..handles import BlockRV, LoopRV
from ..schedule import Schedule
from ..sref import StmtSRef

__all__ = ["Axis", "Nest", "Operand", "cost_of", "estimate", "points"]

USUAL_SIZE = 128
"""The one guess at a symbolic size. It ranks schedules, and none relies on it to fit a cache."""

_CALL_COSTS = {"if_then_else": 1, "fabs": 1, "sqrt": 8, "rsqrt": 16, "reinterpret": 0}
_MATH_COST = 16
_MOST_TESTS = 14
"""Of one loop, each of which is met twice. Lowering finds an interior between any two of so few."""


def estimate(size: PrimExpr | Polynomial) -> int:
    """Give the value of a size, or a guess at it."""
    if isinstance(size, tir.IntImm):
        return size.value
    if isinstance(size, Polynomial) and size.constant is not None:
        return size.constant
    analyzer = Analyzer()
    most = analyzer.bounds(size if isinstance(size, Polynomial) else analyzer.polynomial(size))[1]
    if most <= USUAL_SIZE:
        return int(most)  # Such as `min(n - 48 * i, 48)`, which is 48 in all tiles but the last.
    analyzer = Analyzer()
    for var in size.variables if isinstance(size, Polynomial) else tir.free_variables(size):
        analyzer.confine(var, Polynomial.of(USUAL_SIZE), Polynomial.of(USUAL_SIZE))
    high = analyzer.bounds(size if isinstance(size, Polynomial) else analyzer.polynomial(size))[1]
    # A loop's variable is guessed at too, which may put `min(n - 512 * i, 512)` beyond the end.
    return USUAL_SIZE if math.isinf(high) or high < 0 else int(high)


def cost_of(root: Node) -> int:
    """Count the simple instructions that some values take, without their loads and indices."""
    total = 0
    for node in walk(root, lambda node: not isinstance(node, BufferLoad)):
        match node:
            case tir.Div() | tir.FloorDiv() | tir.Mod() | tir.FloorMod():
                total += _MATH_COST
            case tir.Call():
                is_simple = (node.intrinsic or "").startswith(("bitwise", "shift", "dot"))
                total += 1 if is_simple else _CALL_COSTS.get(node.intrinsic or "", _MATH_COST)
            case tir.BinaryExpr() | tir.Select() | tir.Cast():
                total += 1
    return total


@dataclass(frozen=True, eq=False)
class Axis:
    loop: Any
    """Its handle, or its sref if the nest was made from those."""
    var: Var
    size: Polynomial

    @cached_property
    def extent(self) -> int:
        """The number of iterations, or a guess at it. Only a constant is taken to be 0 or 1."""
        return max(estimate(self.size), 0 if self.is_static else 2)

    @property
    def is_static(self) -> bool:
        return self.size.constant is not None


def points(axes: Iterable[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


@dataclass(frozen=True, eq=False)
class Operand:
    access: BufferLoad | BufferStore
    offset: Polynomial
    """From the start of the buffer, in terms of the loops."""
    is_constant: bool = False
    """Its contents are known at build time, so a copy before all loops costs nothing."""

    @property
    def buffer(self) -> Buffer:
        return self.access.buffer

    @property
    def itemsize(self) -> int:
        return self.buffer.dtype.itemsize

    def uses(self, axis: Axis) -> bool:
        return axis.var in self.offset.variables

    def step(self, axis: Axis) -> Polynomial | None:
        """Give the elements from one iteration of an axis to the next, if that never varies."""
        factor, rest = self.offset.split(Variable.of(axis.var))
        return None if axis.var in factor.variables | rest.variables else factor

    def stride(self, axis: Axis) -> float:
        """Give the size of the step, which is infinite if there is none."""
        if axis.var not in self._strides:
            step = self.step(axis)
            self._strides[axis.var] = math.inf if step is None else abs(estimate(step))
        return self._strides[axis.var]

    @cached_property
    def _strides(self) -> dict[Var, float]:
        return {}


class Nest:
    """Some loops of a block, and its accesses in terms of them. A later step outdates it."""

    def __init__(
        self, sch: Schedule, block: BlockRV | StmtSRef, loops: Sequence[LoopRV | StmtSRef]
    ) -> None:
        sref = block if isinstance(block, StmtSRef) else sch.get_sref(block)
        assert sref is not None
        self.realize = sch.state.realize(sref)
        analyzer = Analyzer()
        analyzer.enter(function := sch.state.function(sref))
        for statement in sch.state.enclosing(sref):
            analyzer.enter(statement)
        body, statements = self.realize.block.body, [sch.get(loop) for loop in loops]
        self.axes = [
            Axis(loop, each.loop_var, analyzer.polynomial(each.extent))
            for loop, each in zip(loops, statements, strict=True)
        ]

        def operand(access: BufferLoad | BufferStore) -> Operand:
            offset = analyzer.polynomial(access.buffer.flat_index(access.indices))
            return Operand(access, offset, access.buffer in constant_buffers(function))

        stores = list(find(body, BufferStore))
        written = {store.buffer for store in stores}
        loads: list[BufferLoad] = []
        alike: dict[tuple[Buffer, int], list[BufferLoad]] = {}
        for load in find(body, BufferLoad):
            # Only loads with equal constants are compared, since a stencil may have many taps.
            constants = hash(tuple(each.value for each in find(load, tir.IntImm)))
            others = alike.setdefault((load.buffer, constants), [])
            is_output = load.buffer in written
            if is_output and function.has_nonzero_attr(tir.PLAIN_LOOPS):  # It may work in place.
                own = (each for each in stores if each.buffer is load.buffer)
                is_output = any(structural_equal(load.indices, each.indices) for each in own)
            if not is_output and not any(structural_equal(load, e) for e in others):
                others.append(load)
                loads.append(load)
        self.output, self.inputs = operand(stores[0]), [operand(load) for load in loads]
        self.is_single_store = isinstance(body, BufferStore)
        self.cost = cost_of(body) + len(loads)
        self.itemsize = max(each.itemsize for each in (self.output, *self.inputs))
        # Loops that conditions or values mention would need division if they were fused.
        self.pinned: set[Var] = set()
        is_short = any(axis.extent < 16 and self.output.stride(axis) == 1 for axis in self.axes)
        last = {each.buffer: each for each in self.inputs}
        for each in self.inputs:
            if each is not last[each.buffer] and not is_short:
                self.pinned |= each.offset.variables  # A stencil's producer is placed by rows.
        tests: Counter[Var] = Counter()
        counters = {axis.var for axis in self.axes}

        def is_entered(node: Node) -> bool:
            if isinstance(node, tir.LT | tir.LE | tir.GT | tir.GE) and node.a.dtype.is_integer:
                lead = analyzer.polynomial(node.a) - analyzer.polynomial(node.b)
                match lead.atoms_using(counters):
                    case [Variable(var=var)] if lead.is_linear and not lead.volatile:
                        tests[var] += 1
                        return False
            return not isinstance(node, BufferLoad | BufferStore)

        for value in (body, *(store.value for store in stores)):
            for node in walk(value, is_entered):
                if isinstance(node, Var) and node.dtype.is_integer:
                    self.pinned |= analyzer.polynomial(node).variables
        self.tested = {var for var, count in tests.items() if count <= _MOST_TESTS} - self.pinned
        """Loops that are compared with sizes. Such tests need no division if inner loops join."""
        self.pinned.update(tests)

    @property
    def spatial(self) -> list[Axis]:
        """The axes that the output moves along, in the order of its memory."""
        axes = [axis for axis in self.axes if self.output.uses(axis)]
        return sorted(axes, key=lambda axis: -self.output.stride(axis))

    @property
    def reduced(self) -> list[Axis]:
        return [axis for axis in self.axes if not self.output.uses(axis) and axis.extent != 1]

    @property
    def reduced_inputs(self) -> list[Operand]:
        """The inputs that vary along a reduced axis."""
        return [each for each in self.inputs if any(map(each.uses, self.reduced))]

    def elements(self, operand: Operand) -> int:
        """Estimate how many different elements an access touches."""
        return min(points(filter(operand.uses, self.axes)), estimate(operand.buffer.size))

    def is_computed(self, operand: Operand, others: Iterable[Operand]) -> bool:
        """Tell whether an operand goes through arithmetic before it is combined with the others."""
        apart = {self.output.buffer.data, *(each.buffer.data for each in others)}
        return any(
            operand.access in set(node.children()) and not tir.uses_any(node, apart)
            for node in walk(self.realize.block.body)
        )

    def joins(self, outer: Axis, inner: Axis, *, despite_test: bool = False) -> bool:
        """Tell whether two axes can be fused with every access still affine."""
        is_free = outer.var not in self.pinned or (despite_test and outer.var in self.tested)
        if not is_free or inner.var in self.pinned:
            return False
        for operand in (self.output, *self.inputs):
            long, short = operand.step(outer), operand.step(inner)
            if long is None or short is None or long != short * inner.size:
                return False
        return True

    def divided_axis(self) -> tuple[Axis, int] | None:
        """Find an axis that an index divides evenly, as `channel // group_size` does."""
        for operand in (self.output, *self.inputs):
            for atom in all_atoms(operand.offset):
                if isinstance(atom, Quotient | Remainder) and isinstance(atom.left.atom, Variable):
                    for axis in self.axes:
                        size, divisor = axis.size.constant, atom.right.constant
                        if (
                            axis.var is atom.left.atom.var
                            and size
                            and divisor
                            and not size % divisor
                        ):
                            return axis, divisor
        return None

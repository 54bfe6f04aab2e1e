"""The loops that a block's declared reduction runs over, and the cells that it computes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ..node import Node
from ..traversal import find
from . import op
from .buffer import BufferLoad, MatchBufferRegion
from .expr import And, PrimExpr, StringImm, Var, const
from .intrinsics import all_of, any_of
from .nests import guarded
from .stmt import (
    AssertStmt,
    Block,
    BlockRealize,
    BufferStore,
    For,
    ForKind,
    IfThenElse,
    IterVar,
    LetStmt,
    Stmt,
    nothing,
)
from .variables import (
    defined_symbols,
    reads_memory,
    substitute,
    uses_any,
    variables_in,
    with_fresh_definitions,
)

__all__ = [
    "Cells",
    "ReductionNest",
    "cell_iterators",
    "has_identity",
    "init_windows",
    "reduction_nests",
]


def reduction_nests(statement: Stmt) -> Iterator[ReductionNest]:
    """Yield each block that has a reduction iterator, with the statements around it."""
    pending: list[tuple[Stmt, ...]] = [(statement,)]
    while pending:
        *around, last = path = pending.pop()
        if isinstance(last, BlockRealize) and _reduced(last.block):
            yield ReductionNest(around, last)
        pending += ((*path, each) for each in reversed(last.child_nodes) if isinstance(each, Stmt))


def cell_iterators(block: Block) -> list[IterVar]:
    """Give the iterators that choose a block's cell. An opaque one may only index an operand."""
    stores = find(block.body, BufferStore)
    indices = (index for store in stores for index in store.indices)
    lets = (let.value for let in find(block.body, LetStmt) if not reads_memory(let.value))
    windows = (window.source for window in block.match_buffers)
    used = _variables((block.init or nothing(), *indices, *lets, *windows))
    return [
        axis
        for axis in block.iter_vars
        if axis.iter_type != IterVar.CommReduce
        and (axis.iter_type != IterVar.Opaque or axis.var in used)
    ]


def has_identity(block: Block) -> bool:
    """Tell whether a block's init can run with no elements: it does not take the first of them."""
    axes = {axis.var for axis in _reduced(block)}
    if block.init is None or any(uses_any(e, axes) for e in (block.init, *init_windows(block))):
        return False
    loads = find(block.body, BufferLoad)
    return not uses_any(block.init, {load.buffer.data for load in loads if uses_any(load, axes)})


def init_windows(block: Block) -> tuple[MatchBufferRegion, ...]:
    """Give those of a block's windows that its init needs."""
    used = set(variables_in(block.init or nothing()))
    windows = []
    for window in reversed(block.match_buffers):
        if not used.isdisjoint(variables_in(window.buffer)):
            windows.append(window)
            used.update(variables_in(window.source))
    return tuple(reversed(windows))


def _reduced(block: Block) -> list[IterVar]:
    return [axis for axis in block.iter_vars if axis.iter_type == IterVar.CommReduce]


def _variables(values: Iterable[Node]) -> set[Var]:
    return {var for value in values for var in variables_in(value)}


def _terms(condition: PrimExpr) -> list[PrimExpr]:
    return _terms(condition.a) + _terms(condition.b) if isinstance(condition, And) else [condition]


class Cells(NamedTuple):
    """Some results of a reduction: those that the loops reach where the guards hold."""

    loops: list[For]
    """Outermost first. Their bodies mean nothing."""
    guards: list[PrimExpr]
    bindings: dict[Var, PrimExpr]
    """The value of each block iterator and `let` that is in scope at the block."""

    def nest(self, block: Block, *, is_rolled: bool = False) -> Stmt:
        """Run a block with no iterators for each cell.

        Unrolled and vectorized loops keep their kinds, so that a tile can stay in registers. Code
        that seldom runs is quicker to compile if it `is_rolled`, and then has no unrolled loop.
        """
        serial = (ForKind.PARALLEL, ForKind.UNROLLED) if is_rolled else (ForKind.PARALLEL,)
        variables = {loop.loop_var for loop in self.loops}
        # A guard that reads memory may be in bounds only where the loops run.
        inner = [each for each in self.guards if uses_any(each, variables) or reads_memory(each)]
        outer = all_of(*(each for each in self.guards if not any(each is one for one in inner)))
        nest: Stmt = BlockRealize((), all_of(*inner), substitute(block, self.bindings))
        for loop in reversed(self.loops):
            kind = ForKind.SERIAL if loop.kind in serial else loop.kind
            nest = For(loop.loop_var, loop.min, loop.extent, kind, nest)
        return with_fresh_definitions(guarded(outer, nest))


class ReductionNest:
    """A reduction block, in terms of the loops around it, whatever else lies between them."""

    def __init__(self, path: Sequence[Stmt], realize: BlockRealize) -> None:
        self.path, self.realize, self.block = tuple(path), realize, realize.block
        self.bindings: dict[Var, PrimExpr] = {}
        self._loops: dict[int, For] = {}
        self._guards: list[tuple[int, PrimExpr]] = []
        for depth, pair in enumerate(
            zip((*path, realize), (*path, realize, None)[1:], strict=True)
        ):
            self._enter(depth, *pair)
        self.axes = _reduced(self.block)
        self._spatial = cell_iterators(self.block)
        self.indexing = _variables(self.bindings[axis.var] for axis in self._spatial)
        """The variables that choose the cell."""
        self.stepping = _variables(self.bindings[axis.var] for axis in self.axes)
        """The variables that choose the element."""
        # With one element at most, a binding may have become 0. Its loop is still empty with none.
        hidden = (axis for axis in self.axes if not _variables([self.bindings[axis.var]]))
        sizes = _variables(self._spelled(axis.dom.extent) for axis in hidden)
        self.stepping |= {loop.loop_var for loop in self.loops() if uses_any(loop.extent, sizes)}
        self.reduced = self.stepping & {loop.loop_var for loop in self.loops()} - self.indexing
        """The variables of the loops that stay with one cell."""

    def _enter(self, depth: int, statement: Stmt, inner: Stmt | None) -> None:
        condition: PrimExpr = const(True)
        match statement:
            case For():
                start, extent = map(self._spelled, (statement.min, statement.extent))
                self._loops[depth] = statement.replace(min=start, extent=extent, body=nothing())
            case IfThenElse(condition=test):
                condition = test if inner is statement.then_case else op.logical_not(test)
            case LetStmt() if not reads_memory(statement.value):
                self.bindings[statement.var] = self._spelled(statement.value)
            case BlockRealize(predicate=condition):
                self.bindings |= {v: self._spelled(e) for v, e in statement.bindings.items()}
        if not op.is_constant(condition, 1):
            self._guards += ((depth, each) for each in _terms(self._spelled(condition)))

    def _spelled(self, value: PrimExpr) -> PrimExpr:
        return substitute(value, self.bindings)

    def loops(self, depth: int = 0) -> list[For]:
        """Give the loops from a place in the path inwards, without their bodies."""
        return [loop for place, loop in self._loops.items() if place >= depth]

    def guards(self, depth: int = 0) -> list[PrimExpr]:
        return [guard for place, guard in self._guards if place >= depth]

    def depth_of(self, loop: For) -> int:
        return next(place for place, each in self._loops.items() if each.loop_var is loop.loop_var)

    @cached_property
    def top(self) -> int:
        """The place in the path of the reduction's loops, with those that hold nothing else."""
        places = (place for place, loop in self._loops.items() if loop.loop_var in self.stepping)
        top = next(places, len(self.path))
        while not self.is_fused and top - 1 in self._loops:
            top -= 1
        return top

    @property
    def is_fused(self) -> bool:
        """Some loop runs over both cells and elements."""
        return any(loop.loop_var in self.stepping - self.reduced for loop in self.loops())

    def at_start(self, value: PrimExpr, depth: int = 0) -> PrimExpr:
        """Give a value in the first iteration of the reduction's loops from some place inwards."""
        for loop in reversed(self.loops(depth)):
            if loop.loop_var in self.reduced:
                value = substitute(value, {loop.loop_var: loop.min})
        return value

    def starts(self) -> list[PrimExpr]:
        """List the conditions on which the loops begin with the first element."""
        pairs = ((self.bindings[axis.var], self._spelled(axis.dom.min)) for axis in self.axes)
        return [self.at_start(op.equal(*pair)) for pair in pairs]

    @cached_property
    def is_empty(self) -> PrimExpr:
        """The condition on which a cell has no elements."""
        extents = [self._spelled(axis.dom.extent) for axis in self.axes]
        extents += (loop.extent for loop in self.loops() if loop.loop_var in self.reduced)
        return any_of(*(self.at_start(extent) <= 0 for extent in extents))

    def cells(self, depth: int) -> Cells:
        """Give the cells that have a first element under the statement at a place in the path."""
        loops = self.loops(depth)
        runs = [loop.extent > 0 for loop in loops if loop.loop_var in self.reduced]
        return self._cells(depth, loops, [*runs, *self.guards(depth)], self.bindings)

    def empty_cells(self) -> Cells:
        """Give the cells that have no element under the statement at `top`."""
        cells = self.all_cells()
        return cells._replace(guards=[*cells.guards, self.is_empty])

    def all_cells(self) -> Cells:
        """Give the cells that start under the statement at `top`, with elements or without."""
        loops, guards, bindings = self.loops(self.top), self.guards(self.top), dict(self.bindings)
        lets = (each for each in self.path[self.top :] if isinstance(each, LetStmt))
        stepping = self.reduced | {each.var for each in lets}
        # Loops that are shared with a producer may begin before the first element.
        starts = [
            self.at_start(self.bindings[axis.var] <= self._spelled(axis.dom.min))
            for axis in self.axes
        ]
        if self.is_fused:  # The loops are empty for every cell, so the iterators go on their own.
            stepping |= {loop.loop_var for loop in loops}
            loops, starts = [], []
            for axis in self._spatial:
                if uses_any(bindings[axis.var], stepping):
                    bindings[axis.var] = var = axis.var.renamed(axis.var.name)
                    start, extent = map(self._spelled, (axis.dom.min, axis.dom.extent))
                    loops.append(For(var, start, extent, ForKind.SERIAL, nothing()))
        kept = [guard for guard in guards if not uses_any(guard, stepping)]
        # An iterator over nothing has no cells, even if its binding has been simplified to 0.
        if any(op.is_constant(axis.dom.extent, 0) for axis in self._spatial):
            kept.append(const(False))
        # A guard of the elements may have kept the cells in their domain too.
        if any(uses_any(guard, stepping) and uses_any(guard, self.indexing) for guard in guards):
            for axis in self._spatial:
                place = bindings[axis.var] - self._spelled(axis.dom.min)
                kept += place >= 0, place < self._spelled(axis.dom.extent)
        return self._cells(self.top, loops, [*kept, *starts], bindings)

    @property
    def statement(self) -> Stmt:
        """The statement at `top`."""
        return (*self.path, self.realize)[self.top]

    @property
    def init(self) -> Block:
        """The init as a block of its own, which still uses the iterators."""
        name, windows = f"{self.block.name_hint}_empty", init_windows(self.block)
        return Block((), (), (), name, self.block.init or nothing(), None, (), windows)

    def needs_loops(self, node: Node) -> bool:
        """Tell whether a node uses what the reduction's loops define, or write for the block."""
        own = set(find(self.block, BufferStore))
        written = {e.buffer.data for e in find(self.statement, BufferStore) if e not in own}
        defined: set[Any] = {
            getattr(each, "data", each) for each in defined_symbols(self.statement)
        }
        loads = find(node, BufferLoad)
        return uses_any(node, defined) or any(load.buffer.data in written for load in loads)

    def refusal(self) -> Stmt:
        """Give what runs instead of an init that needs the loops, if there are no elements."""
        message = f"the reduction `{self.block.name_hint}` has no elements to compute its init with"
        has_elements = (
            const(True) if self.needs_loops(self.is_empty) else op.logical_not(self.is_empty)
        )
        return AssertStmt(has_elements, StringImm(message), nothing())

    def _cells(
        self, depth: int, loops: list[For], guards: list[PrimExpr], bindings: dict[Var, PrimExpr]
    ) -> Cells:
        def first(value: PrimExpr) -> PrimExpr:
            return self.at_start(value, depth)

        return Cells(
            [
                loop.replace(min=first(loop.min), extent=first(loop.extent))
                for loop in loops
                if loop.loop_var not in self.reduced
            ],
            list(map(first, guards)),
            {var: first(value) for var, value in bindings.items()},
        )

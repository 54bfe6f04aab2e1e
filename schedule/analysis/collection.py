"""Finding the real accesses of a statement."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import TypeAlias
from weakref import WeakKeyDictionary

from ...ir import tir
from ...ir.arith.polynomial import Polynomial
from ...ir.node import Node
from ...ir.tir import Block, Buffer, BufferLoad, BufferStore, Call, PrimExpr, PrimFunc, Stmt, Var
from ...ir.tir.tensor_intrinsic import window_access
from ...ir.traversal import deep_recursion, walk
from .accesses import EFFECTS, Access, flat_index
from .context import Context
from .domains import Condition, Domain, Role, negation

__all__ = ["Enclosing", "collect_accesses", "domain_of"]

Enclosing: TypeAlias = Sequence[Stmt | PrimFunc]
"""The statements around one, outermost first. With the function before them, more is proven."""

_written: WeakKeyDictionary[Stmt, frozenset[Var]] = WeakKeyDictionary()


@deep_recursion()
def collect_accesses(statement: Stmt, enclosing: Enclosing = ()) -> list[Access]:
    """List the accesses under a statement, in the order in which one instance makes them."""
    collector = _Collector(statement, enclosing)
    collector.visit(statement)
    return collector.accesses


def domain_of(statement: Stmt, enclosing: Enclosing) -> Domain:
    """Give the instances in which a statement is reached."""
    return _Collector(statement, enclosing).context.domain


def _written_memory(statement: Stmt) -> frozenset[Var]:
    if statement not in _written:
        accesses = collect_accesses(statement)
        _written[statement] = frozenset(access.memory for access in accesses if access.is_write)
    return _written[statement]


def _holds(outer: Stmt | None, inner: Node) -> bool:
    return outer is not None and any(
        part is inner for part in walk(outer, lambda node: isinstance(node, Stmt))
    )


class _Collector:
    def __init__(self, statement: Stmt, enclosing: Enclosing) -> None:
        self.accesses: list[Access] = []
        self.context = Context(self._is_constant)
        self._function: PrimFunc | None = None
        self._statement = statement
        self._blocks: tuple[Block, ...] = ()
        self._init_of: tuple[Block, ...] = ()
        self._windows: dict[Buffer, tuple[Buffer, list[Polynomial]]] = {}
        self._pointers: dict[Var, list[Var]] = {}
        self._allocations: dict[Var, frozenset[Var]] = {}
        self._declared: set[Buffer] = set()
        self._promised: frozenset[Var] = frozenset()
        """The windows around this place that say what extern calls do, if there are any."""
        for outer, inner in zip(enclosing, [*enclosing[1:], statement], strict=False):
            self._enter(outer)
            if isinstance(outer, Block) and _holds(outer.init, inner):
                self._enter_init(outer)
            elif isinstance(outer, tir.IfThenElse):
                test = self.context.conditions(outer.condition, wraps=True)
                self.context.guard(negation(test) if _holds(outer.else_case, inner) else test)

    def _is_constant(self, memory: Var) -> bool:
        return (
            self._function is not None
            and memory not in self._pointers
            and memory not in _written_memory(self._function.body)
        )

    # What a statement defines for those inside it.

    def _enter(self, node: Node) -> None:
        context = self.context
        match node:
            case tir.For():
                context.enter_loop(node)
            case tir.BlockRealize():
                context.guard(context.conditions(node.predicate, wraps=False))
                for var, value in node.bindings.items():
                    context.define(var, value)
            case Block():
                self._blocks += (node,)
                for buffer in node.alloc_buffers:
                    self._allocate(buffer.data)
                for window in node.match_buffers:
                    self._open_window(window)
            case tir.LetStmt() | tir.Let() if node.var.dtype == "handle":
                sources = [var for var in tir.variables_in(node.value) if var.dtype == "handle"]
                self._point(node.var, sources)
            case tir.LetStmt() | tir.Let():
                context.define(node.var, node.value, wraps=True)
            case tir.While():
                context.enter_rounds()
            case tir.Allocate():
                self._allocate(node.buffer_var)
            case tir.DeclBuffer():
                self._declared.add(node.buffer)
            case PrimFunc():
                self._function = node
                context.enter_function(node)

    def _enter_init(self, block: Block) -> None:
        self._init_of += (block,)
        for axis in block.iter_vars:
            if axis.iter_type == tir.IterVar.CommReduce:
                lead = self.context.index(axis.var) - self.context.index(axis.dom.min)
                self.context.guard([lead, -lead])

    def _allocate(self, memory: Var) -> None:
        axes = self.context.domain.axes
        self._allocations[memory] = frozenset(a.var for a in axes if a.role is not Role.VALUE)

    def _point(self, pointer: Var, sources: Sequence[Var]) -> None:
        memories = [memory for var in sources for memory in self._pointers.get(var, [var])]
        if memories:
            self._pointers[pointer] = list(dict.fromkeys(memories))

    def _open_window(self, window: tir.MatchBufferRegion) -> None:
        buffer, source, context = window.buffer, window.source, self.context
        starts = [context.index(interval.min) for interval in source.region]
        self._windows[buffer] = source.buffer, starts
        if buffer.data is not source.buffer.data:
            self._point(buffer.data, [source.buffer.data])
        taken = {*tir.variables_in(source), *context.defined}
        sizes = zip(reversed(buffer.shape), reversed(source.region), strict=False)
        for size, interval in sizes:
            if isinstance(size, Var) and size not in taken:
                context.define(size, interval.extent)
                taken.add(size)
        for part in (*buffer.strides, buffer.elem_offset):
            if isinstance(part, Var) and part not in taken:
                context.define(part, None)

    # The walk.

    @contextmanager
    def _scope(self) -> Iterator[None]:
        outer = self._blocks, self._init_of, self._promised
        with self.context.scope():
            yield
        self._blocks, self._init_of, self._promised = outer

    def visit(self, statement: Stmt) -> None:
        self._statement = statement
        match statement:
            case tir.SeqStmt():
                for part in statement.seq:
                    self.visit(part)
            case BufferStore():
                self._evaluate(statement.value)
                self._access(statement)
            case tir.IfThenElse():
                self._branch(statement.condition, statement.then_case, statement.else_case)
            case tir.BlockRealize():
                self._evaluate(statement.predicate, *statement.iter_values)
                self._visit_inside(statement, statement.block)
            case Block():
                self._visit_block(statement)
            case tir.While():
                with self._scope():
                    self._enter(statement)
                    self._evaluate(statement.condition)
                    self.context.guard([self.context.unknown()])
                    self.visit(statement.body)
            case tir.Evaluate():
                self._evaluate(statement.value)
            case tir.For():
                self._evaluate(statement.min, statement.extent)
                self._visit_inside(statement, statement.body)
            case tir.LetStmt():
                self._evaluate(statement.value)
                self._visit_inside(statement, statement.body)
            case tir.Allocate():
                self._evaluate(*statement.extents, statement.condition)
                self._visit_inside(statement, statement.body)
            case tir.AssertStmt():
                self._evaluate(statement.condition)
                self.visit(statement.body)
            case tir.DeclBuffer():
                self._evaluate_layout(statement.buffer)
                self._visit_inside(statement, statement.body)
            case tir.AttrStmt():
                self.visit(statement.body)

    def _visit_inside(self, outer: Node, inner: Stmt | PrimExpr) -> None:
        with self._scope():
            self._enter(outer)
            self._run(inner)

    def _run(self, part: Stmt | PrimExpr) -> None:
        if isinstance(part, Stmt):
            self.visit(part)
        else:
            self._evaluate(part)

    def _visit_block(self, block: Block) -> None:
        for buffer in block.alloc_buffers:
            self._evaluate_layout(buffer)
        for window in block.match_buffers:
            self._evaluate(
                *(end for each in window.source.region for end in (each.min, each.extent))
            )
        with self._scope():
            self._enter(block)
            if block.init is not None:
                with self._scope():
                    self._evaluate(*(axis.dom.min for axis in block.iter_vars))
                    self._enter_init(block)
                    self.visit(block.init)
            self._keep_promises(block)
            self.visit(block.body)

    def _keep_promises(self, block: Block) -> None:
        """Count what a tensorized block's description does, in the place of its extern calls."""
        modes, context = window_access(block), self.context
        self._promised |= {window.data for window in modes}
        self._statement = block
        for kind, (window, mode) in product("rw", modes.items()):
            if kind in mode:
                with context.scope():
                    cell = tuple(context.enter_lanes(context.index(n)) for n in window.shape)
                    load = BufferLoad(window, cell)
                    self._access(load if kind == "r" else BufferStore(window, load, cell))

    def _branch(
        self, test: PrimExpr, chosen: Stmt | PrimExpr | None, other: Stmt | PrimExpr | None
    ) -> None:
        self._evaluate(test)
        with self.context.scope():
            # Under a vector condition there are only loads, and it is safe to count every lane.
            scalar = test.dtype.lanes == 1
            holds: tuple[Condition, ...] = ()
            if scalar:
                holds = self.context.conditions(test, wraps=True)
            for branch, guards in ((chosen, holds), (other, negation(holds) if scalar else ())):
                if branch is not None:
                    with self.context.scope():
                        self.context.guard(guards)
                        self._run(branch)

    def _evaluate_layout(self, buffer: Buffer) -> None:
        self._evaluate(*buffer.shape, *buffer.strides, buffer.elem_offset)

    def _evaluate(self, *expressions: Node) -> None:
        for expr in expressions:
            match expr:
                case tir.IntImm():
                    pass
                case Var():
                    if expr.dtype == "handle":
                        self._expose(expr, expr)
                case tir.Arithmetic() | tir.Comparison():
                    self._evaluate(expr.a, expr.b)
                case tir.And(a, b) | tir.Or(a, b) if tir.reads_memory(b):
                    self._branch(a, *((b, None) if isinstance(expr, tir.And) else (None, b)))
                case BufferLoad():
                    self._access(expr)
                case tir.Let():
                    self._evaluate(expr.value)
                    self._visit_inside(expr, expr.body)
                case Call():
                    self._call(expr)
                case _:
                    self._evaluate(*expr.children())

    def _call(self, call: Call) -> None:
        match call.intrinsic, call.args:
            case "if_then_else", (test, chosen, other):
                self._branch(test, chosen, other)
            case "prefetch", _:
                pass
            case "address_of", (BufferLoad() as element,):
                self._evaluate(*element.indices)
                self._expose(call, element.buffer.data)
            case "tvm_access_ptr", (_, Var() as data, offset, extent, mask):
                self._evaluate(offset, extent)
                self._expose(call, data, writable=not tir.op.is_constant(mask, 1))
            case name, arguments:
                self._evaluate(*arguments)
                intrinsic = tir.intrinsics.INTRINSICS.get(name or "")
                harmless = name in ("assume", "swap_buffers")  # The pointers tell what it does.
                harmless = harmless or (name == "call_extern" and bool(self._promised))
                if not harmless and (intrinsic is None or not intrinsic.pure):
                    self._record(call, True, EFFECTS)

    def _expose(self, node: Call | Var, pointer: Var, writable: bool = True) -> None:
        if pointer in self._promised:
            return
        for memory in self._pointers.get(pointer, [pointer]):
            self._record(node, False, memory)
            if writable:
                self._record(node, True, memory)

    def _access(self, node: BufferLoad | BufferStore) -> None:
        context, given, mask = self.context, node.indices, node.predicate
        self._evaluate(*given, *(() if mask is None else (mask,)))
        with context.scope():
            lanes = max((index.dtype.lanes for index in given), default=1)
            if lanes > 1:
                lane = context.enter_lanes(lanes)
                given = tuple(context.in_lane(index, lane) for index in given)
                if mask is not None and mask.dtype.lanes == lanes:
                    mask = context.in_lane(mask, lane)
            if mask is not None and mask.dtype.lanes > 1:
                context.guard([context.unknown()])
            elif mask is not None:
                context.guard(context.conditions(mask, wraps=True))
            buffer, indices = node.buffer, tuple(map(context.index, given))
            while buffer in self._windows:
                buffer, starts = self._windows[buffer]
                dropped = len(starts) - len(indices)
                moved = (a + b for a, b in zip(starts[dropped:], indices, strict=True))
                indices = (*starts[:dropped], *moved)
            is_write = isinstance(node, BufferStore)
            if buffer.data in self._pointers:
                for memory in self._pointers[buffer.data]:
                    self._record(node, is_write, memory, buffer)
            elif self._misleads(buffer):
                flat = context.stated(flat_index(context.known, buffer, indices))
                self._record(node, is_write, buffer.data, buffer, (flat,), is_flat=True)
            else:
                self._record(node, is_write, buffer.data, buffer, indices)

    def _misleads(self, buffer: Buffer) -> bool:
        """Tell whether different indices may be one cell, or equal indices different cells."""
        layout = [
            part
            for part in (*buffer.shape, *buffer.strides, buffer.elem_offset)
            if not isinstance(part, tir.IntImm)
        ]
        if any(tir.uses_any(p, self.context.defined) or tir.reads_memory(p) for p in layout):
            return True
        # Strides that come with an argument are those of an array, whose cells are distinct.
        given = buffer not in self._declared and all(
            isinstance(stride, Var) for stride in buffer.strides[:-1]
        )
        return bool(buffer.strides) and not given

    def _record(
        self,
        node: BufferLoad | BufferStore | Call | Var,
        is_write: bool,
        memory: Var,
        buffer: Buffer | None = None,
        indices: tuple[Polynomial, ...] | None = None,
        is_flat: bool = False,
    ) -> None:
        access = Access(
            node=node,
            statement=self._statement,
            is_write=is_write,
            memory=memory,
            buffer=buffer,
            indices=indices,
            is_flat=is_flat,
            domain=self.context.domain,
            allocated_in=self._allocations.get(memory, frozenset()),
            blocks=self._blocks,
            init_of=self._init_of,
            position=len(self.accesses),
        )
        self.accesses.append(access)

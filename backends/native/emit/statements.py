"""TIR statements as lines of Python."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from ....ir import tir
from ....ir.dtype import BOOL, INT64
from ....ir.error import KernelAssertionError, VerificationError, WorkspaceError
from ....ir.node import Node
from ....ir.span import Span
from ....ir.tir import op
from ....ir.tir.intrinsics import has_call
from ....ir.tir.limits import MOST_NODES, measure
from ....ir.tir.nests import EDGES, IS_WORTH_THREADS, UNROLL_STEPS
from ....ir.tir.op import constant_of
from ....ir.tir.variables import defined_symbols, reads_memory
from ....ir.traversal import find, walk
from ..source import Failure
from .expressions import Binding, Expressions
from .swaps import element_swap, movable_allocations, sides_of
from .text import Branch, Loop, Text
from .writer import Function

__all__ = ["Statements"]

LARGEST_LOCAL = 16 << 10
STACK_BUDGET = 128 << 10
"""In bytes, for one allocation and for all of a kernel's. The rest come from the heap."""
MOST_UNROLLED_STORES = 2048
"""A loop that would be unrolled to more runs as a serial one."""
_SMALLEST_TILE = 4
_DEEPEST_LOOP = 18
"""CPython allows 20 nested loops in a function."""


def _extents(allocation: tir.Allocate) -> tuple[tir.PrimExpr, ...]:
    """Give the factors of an allocation's size. Its condition is one, of 0 or 1."""
    is_certain = constant_of(allocation.condition) == 1
    return allocation.extents if is_certain else (*allocation.extents, allocation.condition)


def _constant_bytes(allocation: tir.Allocate) -> int | None:
    extents = [constant_of(extent) for extent in _extents(allocation)]
    if None in extents:
        return None
    return allocation.dtype.itemsize * math.prod(max(extent or 0, 0) for extent in extents)


def _stack_allocations(body: tir.Stmt) -> dict[tir.Var, int]:
    """Choose what goes on the stack, the smallest first, and give the bytes of each."""
    sizes = [(_constant_bytes(each), each.buffer_var) for each in find(body, tir.Allocate)]
    small = [(size, data) for size, data in sizes if size is not None and size <= LARGEST_LOCAL]
    chosen, total = {}, 0
    for size, data in sorted(small, key=lambda pair: pair[0]):
        total += size
        if total <= STACK_BUDGET:
            chosen[data] = size
    return chosen


def _is_invariant(extent: tir.PrimExpr, loop: tir.Stmt) -> bool:
    """Tell whether an extent can be evaluated before a loop, and can neither fail nor change."""
    if reads_memory(extent) or next(find(extent, tir.Call), None) is not None:
        return False
    return set(find(extent, tir.Var)).isdisjoint(defined_symbols(loop))


def _unrolled_stores(node: Node, *, in_nodes: bool = False) -> int:
    """Count the stores that unrolling leaves, or else the nodes in them and around them."""
    if not isinstance(node, tir.Stmt) or isinstance(node, tir.BufferStore | tir.Evaluate):
        return measure(node).nodes if in_nodes else isinstance(node, tir.Stmt)
    is_unrolled = isinstance(node, tir.For) and node.kind == tir.ForKind.UNROLLED
    copies = constant_of(node.extent) if isinstance(node, tir.For) and is_unrolled else 1
    return (copies or 1) * sum(
        _unrolled_stores(each, in_nodes=in_nodes) for each in node.children()
    )


def _is_launched(node: Node) -> bool:
    """Tell whether a statement is a loop that is shared among threads."""
    return (
        isinstance(node, tir.For)
        and node.kind == tir.ForKind.PARALLEL
        and constant_of(node.extent) not in (0, 1)
        and not has_call(node.body, "ret")
    )


class Statements:
    def __init__(self, expressions: Expressions, function: tir.PrimFunc) -> None:
        self._expressions, self._writer = expressions, expressions.writer
        self._accesses = expressions.accesses
        self._on_stack = _stack_allocations(function.body)
        self._movable = movable_allocations(function.body, self._on_stack)
        self._sizes: dict[tir.Var, Text] = {}
        """The bytes of each allocation that has been taken from the heap, and not yet released."""
        self._is_worth_threads: tir.PrimExpr | None = None
        """The test that the parallel loops here make before they take threads."""
        # A handle that a program makes for itself may point into any buffer.
        self._are_distinct = not any(
            isinstance(node, tir.Let | tir.LetStmt) and node.var.dtype == "handle"
            for node in walk(function.body)
        ) and all(each.dtype != "handle" or each in function.buffer_map for each in function.params)

    def emit(self, statement: tir.Stmt) -> None:
        expressions, writer = self._expressions, self._writer
        match statement:
            case tir.SeqStmt():
                for each in statement.seq:
                    self.emit(each)
            case tir.BufferStore():
                self._accesses.store(statement)
            case tir.For() | tir.While() if writer.function.loop_depth >= _DEEPEST_LOOP:
                with self.outlined("inner_loops") as inner:
                    self.emit(statement)
                self._call(inner.name, Text("slots"), *map(writer.use, inner.captured))
            case tir.For():
                self._for(statement)
            case tir.While():
                self._while(statement)
            case tir.IfThenElse():
                self._branch(statement)
            case tir.LetStmt():
                expressions.let(statement.var, statement.value)
                self.emit(statement.body)
            case tir.AssertStmt():
                self._assert(statement)
                self.emit(statement.body)
            case tir.Allocate():
                self._allocate(statement)
            case tir.AttrStmt() if statement.attr_key == IS_WORTH_THREADS:
                outer, self._is_worth_threads = self._is_worth_threads, statement.value
                self.emit(statement.body)
                self._is_worth_threads = outer
            case tir.AttrStmt() | tir.DeclBuffer():
                self.emit(statement.body)
            case tir.Evaluate(tir.Call(intrinsic="swap_buffers") as call):
                self._swap(call, call.span or statement.span)
            case tir.Evaluate():
                if not isinstance(statement.value, tir.StringImm):
                    expressions.value(statement.value)  # All of its effects are in lines.
            case _:
                raise VerificationError(
                    f"a {type(statement).__name__} reached the back end\nLower the function first.",
                    statement.span,
                )

    def outlined(self, hint: str, *parameters: str) -> AbstractContextManager[Function]:
        return self._writer.outlined(hint, "slots", *parameters, is_distinct=self._are_distinct)

    def _call(self, function: str, *arguments: Text) -> None:
        """Call a function, and pass its status on unless it is 0."""
        writer = self._writer
        call = writer.invocation(function, *arguments)
        if not (writer.failures or self._expressions.has_returned):
            writer.line(call)
            return
        writer.line(f"status = {call}")
        with writer.when(Text("status != 0")):
            writer.leave("status")

    def _branch(self, branch: tir.IfThenElse) -> None:
        condition = self._expressions.value(branch.condition)
        if condition.source == "True":
            self.emit(branch.then_case)
            return
        with self._writer.suite() as body:
            self.emit(branch.then_case)
        with self._writer.suite() as otherwise:
            self.emit(branch.else_case or tir.SeqStmt(()))
        self._writer.line(Branch(condition, body, otherwise))

    def _assert(self, assertion: tir.AssertStmt) -> None:
        message = assertion.message
        text = message.value if isinstance(message, tir.StringImm) else str(message)
        failed = self._writer.negation(self._expressions.value(assertion.condition))
        self._writer.fail(failed, Failure(KernelAssertionError, (text,), assertion.span))

    def _swap(self, call: tir.Call, span: Span | None) -> None:
        one, other = sides_of(call)
        expressions, writer = self._expressions, self._writer
        a, b = (expressions.index(each.size) for each in (one, other))
        if a.source != b.source:
            failure = Failure(KernelAssertionError, ("the buffers to swap differ in size",), span)
            writer.fail(writer.operator(a, "!=", b), failure)
        kinds = {self._movable.get(each.data) for each in (one, other)}
        names = [expressions.binding(each.data).name for each in (one, other)]
        # An outlined function has only a copy of its caller's pointers.
        if len(kinds) > 1 or None in kinds or not writer.function.defined.issuperset(names):
            self.emit(element_swap(one, other))
            return
        spare = writer.assign("spare", names[0])
        writer.line(f"{names[0]} = {names[1]}")
        writer.line(f"{names[1]} = {spare}")

    def _for(self, loop: tir.For) -> None:
        writer, count = self._writer, constant_of(loop.extent)
        first = writer.named(self._expressions.index(loop.min), "first")
        extent = self._expressions.index(loop.extent)
        if count == 1:
            self._counter(loop, first.source)
            self.emit(loop.body)
        elif _is_launched(loop):
            self._launch(loop, first, extent)
        else:
            is_unrolled = loop.kind == tir.ForKind.UNROLLED and count is not None
            is_unrolled = is_unrolled and _unrolled_stores(loop) <= MOST_UNROLLED_STORES
            is_unrolled = is_unrolled and _unrolled_stores(loop, in_nodes=True) <= MOST_NODES
            bounds = (
                [extent] if first.source == "0" else [first, writer.operator(first, "+", extent)]
            )
            # Left to itself, LLVM unrolls a short loop around a tile, and runs out of registers.
            holds_tile = count is not None and _unrolled_stores(loop.body) >= _SMALLEST_TILE
            intrinsic = "unrolled" if is_unrolled else "rolled" if holds_tile else "range"
            if count is None and EDGES in loop.annotations:
                intrinsic = "brief"
            elif count is None and loop.annotations.get(UNROLL_STEPS) == 0:
                intrinsic = "rolled"
            values = writer.invocation(intrinsic, *bounds)
            was_guarded = self._accesses.is_guarded
            if not is_unrolled:
                self._accesses.is_guarded = any(find(loop.body, tir.IfThenElse))
            self._accesses.scopes.append(loop.loop_var)
            with self._hoisted(loop), self._loop(f"for {self._counter(loop)} in {values}"):
                self.emit(loop.body)
            self._accesses.scopes.pop()
            self._accesses.is_guarded = was_guarded

    def _counter(self, loop: tir.For, only_value: str | None = None) -> str:
        name = only_value or self._writer.variable(loop.loop_var.name)
        self._expressions.bindings[loop.loop_var] = Binding(name, INT64)
        is_constant = isinstance(loop.min, tir.IntImm) and isinstance(loop.extent, tir.IntImm)
        self._accesses.counters[loop.loop_var] = loop.range if is_constant else None
        return name

    @contextmanager
    def _loop(self, header: str) -> Iterator[None]:
        function = self._writer.function
        function.loop_depth += 1
        with self._writer.suite() as body:
            yield
        function.loop_depth -= 1
        self._writer.line(Loop(header, body))

    def _launch(self, loop: tir.For, first: Text, extent: Text) -> None:
        writer, accesses = self._writer, self._accesses
        private, accesses.private = accesses.private, {}
        with self.outlined(f"parallel_{loop.loop_var.name}", "chunk") as worker:
            with self._hoisted(loop), self._loop(f"while {writer.intrinsic('claim')}(chunk)"):
                with self._loop(f"for {self._counter(loop)} in range(chunk[0], chunk[1])"):
                    self.emit(loop.body)
        accesses.private = private
        operands = (Text(worker.name), first, extent, Text("slots"))
        shared = map(writer.use, worker.captured)
        if self._is_worth_threads is None:
            self._call("parallel", *operands, *shared)
        else:
            test = self._expressions.value(op.cast(self._is_worth_threads, BOOL))
            self._call("parallel_if", test, *operands, *shared)

    def _while(self, loop: tir.While) -> None:
        writer = self._writer
        with self._hoisted(loop), self._loop("while True"):
            with writer.when(writer.negation(self._expressions.value(loop.condition))):
                writer.line("break")
            self.emit(loop.body)

    @contextmanager
    def _hoisted(self, loop: tir.For | tir.While) -> Iterator[None]:
        """Hoist out of a loop the heap allocations whose size is the same in each iteration."""
        inside = walk(loop.body, lambda node: isinstance(node, tir.Stmt) and not _is_launched(node))
        allocations = [
            node
            for node in inside
            if isinstance(node, tir.Allocate)
            and node.buffer_var not in self._on_stack
            and all(_is_invariant(extent, loop) for extent in _extents(node))
        ]
        with self._on_heap(allocations):
            yield

    @contextmanager
    def _on_heap(self, allocations: list[tir.Allocate]) -> Iterator[None]:
        expressions, writer = self._expressions, self._writer
        taken = [each for each in allocations if each.buffer_var not in self._sizes]
        for allocation in taken:
            data, dtype = allocation.buffer_var, allocation.dtype
            extents = map(expressions.index, _extents(allocation))
            if (known := _constant_bytes(allocation)) is not None and INT64.holds(known):
                size = Text(str(known))
            else:
                factors = (each for each in extents if each.source != "1")
                size = writer.assign("size", writer.call("byte_count", dtype.itemsize, *factors))
            memory = writer.invocation("allocate", expressions.dtype(dtype), size)
            name = writer.assign(data.name, memory).source
            self._sizes[data] = size
            expressions.bindings[data] = Binding(name, dtype.element)
            writer.function.workspaces.append(name)
        yield
        for allocation in reversed(taken):
            del self._sizes[allocation.buffer_var]
            writer.line(writer.invocation("release", Text(writer.function.workspaces.pop())))

    def _allocate(self, allocation: tir.Allocate) -> None:
        expressions, writer = self._expressions, self._writer
        data, element = allocation.buffer_var, allocation.dtype.element
        if data in self._on_stack:
            size = self._accesses.private[data] = self._on_stack[data]
            name = writer.variable(data.name)
            expressions.bindings[data] = Binding(name, element)
            position = len(writer.function.lines)
            self._accesses.scopes.append(data)
            self.emit(allocation.body)
            self._accesses.scopes.pop()
            # Leftover bits in masked lanes could be subnormal numbers, which are slow to work on.
            intrinsic = "local_zeros" if data in self._accesses.blended else "local"
            memory = writer.invocation(
                intrinsic, expressions.dtype(element), size // element.itemsize
            )
            writer.function.lines.insert(position, f"{name} = {memory}")
            return
        with self._on_heap([allocation]):
            # It fails only here, for a hoisted allocation may never be reached.
            address = self._accesses.address(data, None, None, may_write=False)
            message = ("cannot allocate ", 1, f" bytes for the buffer `{data.name}`")
            writer.fail(
                writer.operator(address, "==", Text("0")),
                Failure(WorkspaceError, message, allocation.span),
                writer.use(self._sizes[data].source),
            )
            self.emit(allocation.body)

"""TIR statements as closures over a frame."""

from __future__ import annotations

from collections.abc import Sequence

from .. import tir
from ..error import InvalidValueError, KernelAssertionError, VerificationError
from ..tir.reductions import ReductionNest, has_identity, reduction_nests
from ..traversal import walk
from .expressions import Closure, Expressions, Frame
from .memory import View, Window, allocate, row_major

__all__ = ["Statements"]


def _in_order(steps: Sequence[Closure]) -> Closure:
    if len(steps) == 1:
        return steps[0]

    def run(frame: Frame) -> None:
        for step in steps:
            step(frame)

    return run


class Statements(Expressions):
    """Translates the statements of one function. Every kind of loop runs serially."""

    def function(self, body: tir.Stmt) -> Closure:
        self._empty: dict[tir.Stmt, list[ReductionNest]] = {}
        for nest in reduction_nests(body):
            if has_identity(nest.block) and not tir.op.is_constant(nest.is_empty, 0):
                self._empty.setdefault(nest.statement, []).append(nest)
        return self.statement(body)

    def statement(self, stmt: tir.Stmt) -> Closure:
        inits = map(self._empty_init, self._empty.get(stmt, ()))
        return _in_order([*inits, self._plain(stmt)])

    def _empty_init(self, nest: ReductionNest) -> Closure:
        """Run a block's init for the cells that have no element to run it with."""
        init = nest.empty_cells().nest(nest.init)
        return self.statement(nest.refusal() if nest.needs_loops(init) else init)

    def _plain(self, stmt: tir.Stmt) -> Closure:
        match stmt:
            case tir.BufferStore():
                return self.store(stmt)
            case tir.SeqStmt():
                return _in_order([self.statement(each) for each in stmt.seq])
            case tir.For():
                return self._for(stmt)
            case tir.While():
                return self._while(stmt)
            case tir.IfThenElse():
                test, then = self.value(stmt.condition), self.statement(stmt.then_case)
                otherwise = self.statement(stmt.else_case or tir.nothing())
                return lambda frame: then(frame) if test(frame) else otherwise(frame)
            case tir.LetStmt():
                return self.let(stmt.var, stmt.value, self.statement(stmt.body))
            case tir.AssertStmt():
                return _in_order([self._assertion(stmt), self.statement(stmt.body)])
            case tir.AttrStmt():
                return self.statement(stmt.body)
            case tir.Evaluate():
                return self.value(stmt.value)
            case tir.Allocate():
                return _in_order([self._allocation(stmt), self.statement(stmt.body)])
            case tir.DeclBuffer():
                outer = set(self.declared)
                steps = [self._declaration(stmt.buffer), self.statement(stmt.body)]
                self.declared = outer
                return _in_order(steps)
            case tir.BlockRealize():
                return self._realize(stmt)
        raise VerificationError(f"a {type(stmt).__name__} cannot be run on its own", stmt.span)

    def _for(self, loop: tir.For) -> Closure:
        variable, body = loop.loop_var, self.statement(loop.body)
        start_of, extent_of = self.index(loop.min), self.index(loop.extent)

        def run(frame: Frame) -> None:
            start = start_of(frame)
            for iteration in range(start, start + extent_of(frame)):
                frame[variable] = iteration
                body(frame)

        return run

    def _while(self, loop: tir.While) -> Closure:
        test, body = self.value(loop.condition), self.statement(loop.body)

        def run(frame: Frame) -> None:
            while test(frame):
                body(frame)

        return run

    def _assertion(self, assertion: tir.AssertStmt) -> Closure:
        test, message = self.value(assertion.condition), self.value(assertion.message)

        def check(frame: Frame) -> None:
            if not test(frame):
                raise KernelAssertionError(str(message(frame)), assertion.span)

        return check

    def _allocation(self, allocation: tir.Allocate) -> Closure:
        data, dtype = allocation.buffer_var, allocation.dtype
        wanted, extents = self.value(allocation.condition), self.indices(allocation.extents)

        def run(frame: Frame) -> None:
            shape = extents(frame) if wanted(frame) else [0]
            frame[data] = allocate(data.name, dtype, shape, row_major(shape))

        return run

    def _declaration(self, buffer: tir.Buffer) -> Closure:
        view = self.view(buffer)
        self.declared.add(buffer)

        def run(frame: Frame) -> None:
            frame[buffer] = view(frame)

        return run

    def _realize(self, realize: tir.BlockRealize) -> Closure:
        block, outer = realize.block, set(self.declared)
        predicate = self.index(realize.predicate)
        bindings = [(variable, self.index(value)) for variable, value in realize.bindings.items()]
        steps = [*map(self._block_buffer, block.alloc_buffers)]
        steps += (self._match(match, block) for match in block.match_buffers)
        if block.init is not None:
            steps.append(self._init(block, self.statement(block.init)))
        body = _in_order([*steps, self.statement(block.body)])
        self.declared = outer

        def run(frame: Frame) -> None:
            if predicate(frame):
                for variable, value in bindings:
                    frame[variable] = value(frame)
                # A match defines the variables that have no value yet, so they must not outlast it.
                body(dict(frame) if block.match_buffers else frame)

        return run

    def _init(self, block: tir.Block, init: Closure) -> Closure:
        reduced = [each for each in block.iter_vars if each.iter_type == tir.IterVar.CommReduce]
        starts = [(each.var, self.index(each.dom.min)) for each in reduced]

        def run(frame: Frame) -> None:
            for variable, start in starts:
                if frame[variable] != start(frame):
                    return
            init(frame)

        return run

    def _block_buffer(self, buffer: tir.Buffer) -> Closure:
        layout = self.layout(buffer)
        self.declared.add(buffer)

        def run(frame: Frame) -> None:
            offset, shape, strides = layout(frame)
            first = allocate(buffer.name, buffer.dtype, shape, strides)
            data = frame[buffer.data] = first.moved(-offset, buffer.dtype)
            frame[buffer] = View(buffer, data, offset, shape, strides)

        return run

    def _match(self, match: tir.MatchBufferRegion, block: tir.Block) -> Closure:
        buffer, region = match.buffer, match.source.region
        source = self.view(match.source.buffer)
        corner = self.indices([interval.min for interval in region])
        extents = self.indices([each.extent for each in region[len(region) - buffer.ndim :]])
        described = [buffer.elem_offset, *buffer.shape, *buffer.strides]
        evaluate = self.indices(described)
        must_be_dense = not buffer.strides and any(node is buffer.data for node in walk(block))
        self.declared.add(buffer)

        def run(frame: Frame) -> None:
            window = frame[buffer] = Window(buffer, source(frame), corner(frame), extents(frame))
            actual = [window.offset, *window.shape, *window.strides][: len(described)]
            for declared, value in zip(described, actual, strict=True):
                if isinstance(declared, tir.Var):
                    frame.setdefault(declared, value)
            offset, *sizes = evaluate(frame)
            if sizes != actual[1:]:
                raise InvalidValueError(
                    f"`{buffer.name}` has the shape and strides {sizes}, "
                    f"but the region that it matches has {actual[1:]}",
                    match.span,
                )
            steps = zip(window.shape, window.strides, row_major(window.shape), strict=True)
            if must_be_dense and any(size > 1 and has != wants for size, has, wants in steps):
                raise InvalidValueError(
                    f"`{buffer.name}` is used through its pointer as if contiguous, but the region "
                    f"that it matches has the strides {window.strides}\n"
                    "Give the window variable strides.",
                    match.span,
                )
            frame[buffer.data] = window.data.moved(window.offset - offset, buffer.dtype)

        return run

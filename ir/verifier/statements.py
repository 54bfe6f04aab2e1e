"""The rules for statements, blocks and a function's parameters."""

from .. import tir
from ..arith import simplify_index
from ..dtype import HANDLE
from ..expr import GlobalVar
from ..node import Node
from .expressions import ExpressionVerifier, declared_result

__all__ = ["KernelVerifier"]


class KernelVerifier(ExpressionVerifier):
    """Verifies one function."""

    def function(self, function: tir.PrimFunc) -> None:
        self.span, self.result = function.span, declared_result(function)
        for param in function.params:
            self.define(param, param)
        for param, buffer in function.buffer_map.items():
            if param not in self.visible or param.dtype is not HANDLE:
                cause = f"`{buffer.name}` is matched to `{param.name}`, not to a handle parameter"
                self.fail(buffer, cause)
            if buffer.data is not param:
                self.define(buffer.data, buffer)
        for buffer in function.buffer_map.values():
            self.define_by_matching(buffer.parts())
        for buffer in function.buffer_map.values():
            for size in tir.variables_in(buffer):
                if size not in self.visible:
                    self.fail(
                        buffer,
                        f"no parameter determines the size `{size.name}` of `{buffer.name}`",
                        "Make it a parameter, or a whole dimension of some buffer.",
                    )
            self._declare(buffer, buffer)
        self.statement(function.body, function)

    def statement(self, stmt: tir.Stmt, owner: Node) -> None:
        outer_span = self.span
        self.span = getattr(stmt, "span", None) or outer_span
        match stmt:
            case tir.BufferStore():
                self.access(stmt)
                dtype = tir.access_dtype(stmt.buffer, stmt.indices)
                self.typed(stmt.value, dtype, stmt, f"the value stored to `{stmt.buffer.name}`")
            case tir.SeqStmt():
                for each in stmt.seq:
                    self.statement(each, stmt)
            case tir.IfThenElse():
                self.condition(stmt.condition, stmt)
                self.statement(stmt.then_case, stmt)
                if stmt.else_case is not None:
                    self.statement(stmt.else_case, stmt)
            case tir.Evaluate(tir.Call(op=GlobalVar(name)) as call):
                self.function_call(call, name, is_result_used=False)
            case tir.Evaluate():
                self.expression(stmt.value, stmt)
            case tir.BlockRealize():
                with self.scope():
                    self._realize(stmt)
            case tir.Block():
                self.fail(stmt, f"the block `{stmt.name_hint}` is not inside a BlockRealize")
            case (
                tir.For()
                | tir.While()
                | tir.LetStmt()
                | tir.AssertStmt()
                | tir.AttrStmt()
                | tir.Allocate()
                | tir.DeclBuffer()
            ):
                with self.scope():
                    self._header(stmt)
                    self.statement(stmt.body, stmt)
            case _:
                self.fail(owner, f"a {type(stmt).__name__} stands where a statement belongs")
        self.span = outer_span

    def _header(self, stmt: tir.Stmt) -> None:
        """Check all of a statement but its body, and define what the body may use."""
        match stmt:
            case tir.For(variable):
                self.integers([stmt.min, stmt.extent], stmt, f"a bound of `{variable.name}`")
                self.define(variable, stmt)
                self.integers([variable], stmt, f"the loop variable `{variable.name}`")
            case tir.While():
                self.condition(stmt.condition, stmt)
            case tir.LetStmt(variable):
                self.typed(stmt.value, variable.dtype, stmt, f"the value of `{variable.name}`")
                self.define(variable, stmt)
            case tir.AssertStmt():
                self.condition(stmt.condition, stmt)
                self.expression(stmt.message, stmt)
            case tir.AttrStmt():
                self.expression(stmt.value, stmt)
            case tir.Allocate(data):
                self.extents(stmt.extents, stmt, data.name)
                self.condition(stmt.condition, stmt)
                self.define(data, stmt)
                self.typed(data, HANDLE, stmt, f"the allocation's variable `{data.name}`")
            case tir.DeclBuffer():
                self._declare(stmt.buffer, stmt)

    def _declare(self, buffer: tir.Buffer, owner: Node) -> None:
        self.description(buffer, owner)
        self.visible[buffer] = None

    def _realize(self, realize: tir.BlockRealize) -> None:
        block = realize.block
        if not isinstance(block, tir.Block):
            self.fail(realize, f"a {type(block).__name__} stands where a block belongs")
        name, wanted, given = block.name_hint, len(block.iter_vars), len(realize.iter_values)
        if wanted != given:
            self.fail(realize, f"the block `{name}` has {wanted} iterator(s), but {given} value(s)")
        self.integers(realize.iter_values, realize, f"a binding of the block `{name}`")
        self.condition(realize.predicate, realize)
        self.span = block.span or self.span
        for iterator in block.iter_vars:
            role = f"the iterator `{iterator.var.name}`"
            self.integers([iterator.dom.min, iterator.dom.extent], block, f"a bound of {role}")
            self.define(iterator.var, block)
            self.integers([iterator.var], block, role)
        for buffer in block.alloc_buffers:
            self.define(buffer.data, buffer)
            self._declare(buffer, buffer)
        for match in block.match_buffers:
            self._match(match)
        for region in (*block.reads, *block.writes):
            self._region(region, block)
        if block.init is not None:
            self.statement(block.init, block)
        self.statement(block.body, block)

    def _region(self, region: tir.BufferRegion, owner: Node) -> None:
        if not isinstance(region, tir.BufferRegion):
            self.fail(owner, f"a {type(region).__name__} stands where a region belongs")
        self.use(region.buffer, len(region.region), region)
        role = f"a bound of the region of `{region.buffer.name}`"
        for interval in region.region:
            self.integers([interval.min, interval.extent], region, role)

    def _match(self, match: tir.MatchBufferRegion) -> None:
        buffer, source = match.buffer, match.source.buffer
        self._region(match.source, match)
        self.define(buffer.data, match)
        self.define_by_matching(buffer.parts())
        self._declare(buffer, match)
        pair = f"`{buffer.name}` cannot match `{source.name}`"
        if buffer.dtype is not source.dtype:
            self.fail(match, f"{pair}: one is {buffer.dtype} and the other {source.dtype}")
        if buffer.ndim > source.ndim:
            self.fail(match, f"{pair}, which has fewer dimensions")
        shape = [tir.const(1)] * (source.ndim - buffer.ndim) + list(buffer.shape)
        for dimension, (extent, interval) in enumerate(
            zip(shape, match.source.region, strict=True)
        ):
            if tir.op.constant_of(simplify_index(extent - interval.extent)):
                sizes = f"the region's extent is {interval.extent}, not {extent}"
                self.fail(match, f"{pair}: in dimension {dimension} {sizes}")

"""Making all index arithmetic explicitly int64, so that later passes may move it into values."""

from __future__ import annotations

from typing import Any

from ...ir import tir
from ...ir.arith.normalizer import LARGEST_INT32_SIZE
from ...ir.dtype import INT32, INT64
from ...ir.node import Node
from ...ir.tir import Buffer, PrimExpr, PrimFunc, Var, op
from .rewriter import ScopedRewriter, kernel_pass

__all__ = ["WidenIndices"]


@kernel_pass
def WidenIndices(function: PrimFunc) -> PrimFunc:
    """Make sizes, loop variables, iterators and indices int64. As values they keep their type."""
    return _Widener(function).run()


class _Widener(ScopedRewriter):
    def __init__(self, function: PrimFunc) -> None:
        super().__init__(function)
        self.wide: dict[Var, Var] = {}
        self.buffers: dict[Buffer, Buffer] = {}
        self.sources: dict[Var, list[PrimExpr]] = {}
        self.compared: set[Var] = set()

    def run(self) -> PrimFunc:
        function = self.function
        for buffer in function.buffer_map.values():
            self._define_sizes(buffer, kept={*function.params})
        buffers = {param: self._buffer(buffer) for param, buffer in function.buffer_map.items()}
        body = self.visit(function.body)
        for size in reversed(self._trusted_sizes()):
            message = f"the size `{size.name}` is too large to compute with in int32; make it int64"
            small = self._index(size) <= LARGEST_INT32_SIZE
            body = tir.AssertStmt(small, tir.StringImm(message), body)
        return function.replace(buffer_map=buffers, body=body)

    def _trusted_sizes(self) -> list[Var]:
        """List the int32 sizes that proofs may have taken to be small enough not to wrap."""
        pending = list(self.compared)
        while pending:
            for source in self.sources.pop(pending.pop(), ()):
                pending += (found := list(tir.variables_in(source)))
                self.compared.update(found)
        extents = (size for buffer in self.function.buffer_map.values() for size in buffer.shape)
        sizes = dict.fromkeys(size for size in extents if isinstance(size, Var))
        return [size for size in sizes if size.dtype is INT32 and size in self.compared]

    def _define(self, var: Var, *sources: PrimExpr) -> None:
        self.sources[var] = list(sources)
        if var.dtype is not INT64 and var not in self.wide:
            self.wide[var] = type(var)(var.name, INT64, var.span)

    def _define_sizes(self, buffer: Buffer, kept: set[Var]) -> None:
        for size in (*buffer.shape, *buffer.strides, buffer.elem_offset):
            if isinstance(size, Var) and size not in kept and size not in self.sources:
                self._define(size)

    def _buffer(self, buffer: Buffer) -> Buffer:
        if buffer not in self.buffers:
            self.buffers[buffer] = self._with_indices(buffer, "shape", "strides", "elem_offset")
        return self.buffers[buffer]

    def _index(self, expr: Any) -> Any:
        match expr:
            case tuple():
                return tuple(map(self._index, expr))
            case Var() if expr in self.wide:
                return self.wide[expr]
            case tir.IntImm() if expr.dtype.is_integer and INT64.holds(expr.value):
                return tir.IntImm(INT64, expr.value)
            case tir.Cast() if {expr.dtype.element, expr.value.dtype.element} <= {INT32, INT64}:
                return self._index(expr.value)
            case tir.BinaryExpr() if not expr.a.dtype.is_float:
                return expr.map_children(self._index)
            case tir.Not() | tir.Select() | tir.Ramp() | tir.Broadcast() if not expr.dtype.is_float:
                return expr.map_children(self._index)
            case tir.Call(intrinsic="likely"):
                return self._index(expr.args[0])
            case tir.Call(intrinsic="checked_index", args=(index, extent, *place)):
                return expr.replace(dtype=INT64, args=(*self._index((index, extent)), *place))
            case tir.Call() if expr.dtype.lanes == 1 and expr.dtype.is_integer:
                if (plain := self.analyzer.as_arithmetic(expr)) is not None:
                    self.compared.update(tir.variables_in(expr))
                    return self._index(plain)
        value = self.visit(expr)
        wide = INT64.with_lanes(value.dtype.lanes)
        return op.cast(value, wide) if value.dtype.is_integer else value

    def visit(self, node: Any) -> Any:
        match node:
            case Var():
                return op.cast(self.wide[node], node.dtype) if node in self.wide else node
            case Buffer():
                return self._buffer(node)
            case tir.Comparison() if node.a.dtype.is_integer and not tir.reads_memory(node):
                if self.analyzer.is_exact(node):
                    self.compared.update(tir.variables_in(node))
                    return self._index(node)
            case tir.LetStmt() if node.var.dtype is INT32 and not tir.reads_memory(node.value):
                if self.analyzer.is_exact(node.value):
                    self.compared.update(tir.variables_in(node.value))
                    self._define(node.var)
                    value, body = self._index(node.value), self.visit_inside(node, node.body)
                    return node.replace(var=self.wide[node.var], value=value, body=body)
            case tir.For():
                self._define(node.loop_var, node.min, node.extent)
                var = self.wide.get(node.loop_var, node.loop_var)
                bounds = {"min": self._index(node.min), "extent": self._index(node.extent)}
                return node.replace(loop_var=var, body=self.visit_inside(node, node.body), **bounds)
            case tir.BlockRealize():
                for var, value in node.bindings.items():
                    self._define(var, value)
                values, predicate = self._index(node.iter_values), self._index(node.predicate)
                block = self.visit_inside(node, node.block)
                return node.replace(iter_values=values, predicate=predicate, block=block)
            case tir.Block():
                for match in node.match_buffers:
                    self._define_sizes(match.buffer, kept=self._variables_in_scope())
                return node.map_children(self.visit)
            case tir.IterVar():
                return node.replace(dom=self.visit(node.dom), var=self.wide.get(node.var, node.var))
            case tir.Call(intrinsic="checked_index"):
                return op.cast(self._index(node), node.dtype)
            case tir.Call(intrinsic="tvm_access_ptr", args=(like, data, start, count, mask)):
                return node.replace(args=(like, data, *self._index((start, count)), mask))
            case tir.Range():
                return self._with_indices(node, "min", "extent")
            case tir.BufferLoad() | tir.BufferStore():
                return self._with_indices(node, "indices")
            case tir.Allocate():
                return self._with_indices(node, "extents")
        return self.descend(node)

    def _with_indices(self, node: Any, *names: str) -> Any:
        """Rebuild a node whose named fields are index arithmetic, and whose others are not."""
        fields = {name: getattr(node, name) for name in node.structure}
        return node.replace(
            **{
                name: self._index(field) if name in names else self.visit(field)
                for name, field in fields.items()
                if name in names or isinstance(field, Node)
            }
        )

    def _variables_in_scope(self) -> set[Var]:
        lets = (each.var for each in self.around if isinstance(each, tir.LetStmt))
        return {*self.function.params, *lets}

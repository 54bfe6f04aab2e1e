"""Kernels that only copy elements in order become views."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import Any

from ...ir import relax, tir
from ...ir.arith import Analyzer
from ...ir.arith.iter_map import is_bijective
from ...ir.base import structural_equal
from ...ir.expr import Op
from ...ir.module import IRModule
from ...ir.node import Node
from ...ir.relax.writes import Writes
from ...ir.transform import pass_factory
from ...ir.traversal import find, rewrite
from .kernel_calls import called_kernel, size_arguments
from .nests import perfect_nest

__all__ = ["RewriteDataflowReshape", "copied_buffer", "is_reshape"]


@pass_factory(0)
def RewriteDataflowReshape(module: IRModule) -> IRModule:
    """Replace each `call_tir` of a plain reshape or copy by `relax.reshape`, which runs as a view.

    It stays a copy if it may be written to, or if its source may change before it is last read.
    """
    reshapes, writes = cache(is_reshape), Writes(module)

    def as_view(call: Any) -> relax.Call | None:
        if (kernel := called_kernel(call, module)) is None:
            return None
        inputs, result = call.args[1].fields, call.sinfo_args[0]
        if len(inputs) != 1 or not isinstance(result, relax.TensorStructInfo):
            return None
        if not reshapes(kernel) or not _have_one_size(inputs[0].struct_info, result):
            return None
        if size_arguments(kernel, call) is None:  # Only the kernel would check its arguments.
            return None
        operands = (inputs[0], result.shape)
        return relax.Call(Op.get("relax.reshape"), operands, struct_info=result, span=call.span)

    def views_in(sequence: relax.SeqExpr) -> Iterator[tuple[Node, Node]]:
        mentions = Counter(find(sequence, relax.Var) if writes.writable else ())
        reads: Counter[relax.Var] = Counter()
        """By the kernels from here to the next write."""
        for binding in reversed(sequence.bindings):
            var, value = binding.var, binding.value
            view = as_view(value)
            if view and (writes.may_alias(var, view.args[0]) or reads[var] == mentions[var] - 1):
                yield binding, binding.replace(value=view)
            if writes.may_write(value):
                reads.clear()
            elif writes.writable and not view and relax.is_call(value, "relax.call_tir"):
                reads.update(find(value, relax.Var))

    for name, function in module.functions_of(relax.Function).items():
        sequences = find(function, relax.SeqExpr)
        if views := {old: new for each in sequences for old, new in views_in(each)}:
            module[name] = rewrite(function, before=views.get)
    return module


def _have_one_size(source: relax.StructInfo, result: relax.TensorStructInfo) -> bool:
    if not isinstance(source, relax.TensorStructInfo) or source.dtype != result.dtype:
        return False
    if source.sizes is None or result.sizes is None:
        return False
    counts = (math.prod(each, start=relax.as_size(1)) for each in (source.sizes, result.sizes))
    return Analyzer().can_prove_equal(*counts)


def is_reshape(kernel: tir.PrimFunc) -> bool:
    """Prove that a kernel fills its second buffer with the first one's elements, in their order."""
    buffers = list(kernel.buffer_map.values())
    if len(buffers) != 2 or any(each.strides or each.dtype.lanes > 1 for each in buffers):
        return False
    return copied_buffer(kernel.body, buffers[1]) is buffers[0]


def copied_buffer(statement: tir.Stmt, target: tir.Buffer) -> tir.Buffer | None:
    """Give the buffer with whose elements, in their order, a nest is proven to fill another."""
    loops: dict[tir.Var, tir.Range] = {}
    bindings: dict[tir.Var, tir.PrimExpr] = {}
    while True:
        nest, statement = perfect_nest(statement)
        loops |= {loop.loop_var: tir.substitute(loop.range, bindings) for loop in nest}
        if not isinstance(statement, tir.BlockRealize):
            break
        if statement.block.init is not None or not tir.op.is_constant(statement.predicate, 1):
            return None
        bindings |= {var: tir.substitute(at, bindings) for var, at in statement.bindings.items()}
        statement = statement.block.body
    store = tir.substitute(statement, bindings)
    if not isinstance(store, tir.BufferStore) or not isinstance(
        load := store.value, tir.BufferLoad
    ):
        return None
    is_plain = store.predicate is None and load.predicate is None and load.dtype.lanes == 1
    if not is_plain or store.buffer is not target:
        return None
    source, analyzer = load.buffer, Analyzer()
    for var, extent in loops.items():
        analyzer.bind(var, extent)
    whole = tir.BufferRegion.full(target).region
    read, written = source.flat_index(load.indices), target.flat_index(store.indices)
    # The analyzer does not put `i // n * n + i % n` together for a symbolic `n`, which may be 0.
    expanded = rewrite(read, lambda node: _as_difference(node, source))
    is_in_order = any(analyzer.can_prove_equal(each, written) for each in (read, expanded))
    return source if is_in_order and is_bijective(store.indices, loops, whole) else None


def _as_difference(node: Node, source: tir.Buffer) -> Node | None:
    """Expand a remainder by one of a buffer's sizes, none of which is 0 when it is read."""
    if isinstance(node, tir.FloorMod) and any(structural_equal(node.b, e) for e in source.shape):
        return node.a - tir.FloorDiv(node.a, node.b) * node.b
    return None

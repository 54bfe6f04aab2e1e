"""Kernels that only copy elements in order become views."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

from ...ir import relax, tir
from ...ir.arith import Analyzer
from ...ir.arith.iter_map import is_bijective
from ...ir.base import structural_equal
from ...ir.expr import GlobalVar, Op
from ...ir.module import IRModule
from ...ir.node import Node
from ...ir.relax.inference import is_pure_call
from ...ir.relax.transform import with_calls_replaced
from ...ir.transform import Pass, PassContext, PassInfo
from ...ir.traversal import find, rewrite
from .nests import perfect_nest

__all__ = ["RewriteDataflowReshape", "is_reshape"]


def RewriteDataflowReshape() -> Pass:
    """Replace each `call_tir` of a plain reshape or copy by `relax.reshape`, which runs as a view.

    A module that calls an impure function is left alone, since that could write through the view.
    """
    return Pass(_with_views, PassInfo(0, "RewriteDataflowReshape"))


def _with_views(module: IRModule, context: PassContext) -> IRModule:
    graphs = [each for each in module.functions.values() if isinstance(each, relax.Function)]
    if any(_may_write(function, module) for function in graphs):
        return module
    reshapes = cache(is_reshape)

    def as_view(call: relax.Call) -> relax.Expr:
        if not relax.is_call(call, "relax.call_tir") or not isinstance(call.args[1], relax.Tuple):
            return call
        name: Any = call.args[0]
        inputs, result = call.args[1].fields, call.sinfo_args[0]
        if len(inputs) != 1 or not isinstance(result, relax.TensorStructInfo):
            return call
        if not reshapes(module[name]) or not _have_one_size(inputs[0].struct_info, result):
            return call
        operands = (inputs[0], result.shape)
        return relax.Call(Op.get("relax.reshape"), operands, struct_info=result, span=call.span)

    return with_calls_replaced(module, as_view)


def _may_write(function: relax.Function, module: IRModule) -> bool:
    def is_opaque(callee: relax.Expr) -> bool:
        if isinstance(callee, GlobalVar):
            return not isinstance(module[callee], relax.Function)
        return not isinstance(callee, Op)

    calls = find(function, relax.Call)
    return any(is_opaque(call.op) and not is_pure_call(call, module.get) for call in calls)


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
    source, target = buffers
    loops: dict[tir.Var, tir.Range] = {}
    bindings: dict[tir.Var, tir.PrimExpr] = {}
    statement = kernel.body
    while True:
        nest, statement = perfect_nest(statement)
        loops |= {loop.loop_var: tir.substitute(loop.range, bindings) for loop in nest}
        if not isinstance(statement, tir.BlockRealize):
            break
        if statement.block.init is not None or not tir.op.is_constant(statement.predicate, 1):
            return False
        bindings |= {var: tir.substitute(at, bindings) for var, at in statement.bindings.items()}
        statement = statement.block.body
    store = tir.substitute(statement, bindings)
    if not isinstance(store, tir.BufferStore) or not isinstance(
        load := store.value, tir.BufferLoad
    ):
        return False
    is_plain = store.predicate is None and load.predicate is None and load.dtype.lanes == 1
    if not is_plain or store.buffer is not target or load.buffer is not source:
        return False
    analyzer = Analyzer()
    for var, stretch in loops.items():
        analyzer.bind(var, stretch)
    whole = tir.BufferRegion.full(target).region
    read, written = source.flat_index(load.indices), target.flat_index(store.indices)
    # The analyzer does not put `i // n * n + i % n` together for a symbolic `n`, which may be 0.
    spelt = rewrite(read, lambda node: _as_difference(node, source))
    is_in_order = any(analyzer.can_prove_equal(each, written) for each in (read, spelt))
    return is_in_order and is_bijective(store.indices, loops, whole)


def _as_difference(node: Node, source: tir.Buffer) -> Node | None:
    """Spell out a remainder by one of a buffer's sizes, none of which is 0 when it is read."""
    if isinstance(node, tir.FloorMod) and any(structural_equal(node.b, e) for e in source.shape):
        return node.a - tir.FloorDiv(node.a, node.b) * node.b
    return None

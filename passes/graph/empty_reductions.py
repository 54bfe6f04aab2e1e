"""Reductions over a size that turns out to be 0.

A block's `init` runs with the first element, so with no element the result is never written. A
caller that owns the output may want that. A graph would go on with whatever its memory held.
"""

from __future__ import annotations

import functools

from ...ir import relax, tir
from ...ir.arith import conjuncts
from ...ir.module import IRModule
from ...ir.node import Node
from ...ir.transform import Pass, PassContext, PassInfo
from ...ir.traversal import find, rewrite
from .nests import perfect_nest

__all__ = ["InitializeEmptyReductions"]


def InitializeEmptyReductions() -> Pass:
    """In the kernels of a Relax module, give an empty reduction its initial value.

        for k in range(n):                  if n <= 0:
            with T.init(): B[i] = 0    ->       B[i] = 0
            B[i] += A[i, k]                 for k in range(n): ...

    Where the loop holds more than the reduction, the kernel raises an error instead.
    """
    return Pass(_initialized, PassInfo(0, "InitializeEmptyReductions"))


def _initialized(module: IRModule, context: PassContext) -> IRModule:
    if any(isinstance(each, relax.Function) for each in module.functions.values()):
        for name, kernel in module.functions.items():
            if isinstance(kernel, tir.PrimFunc):
                module[name] = kernel.with_body(_Kernel(kernel).guarded(kernel.body))
    return module


def _reduced_variables(realize: tir.BlockRealize) -> set[tir.Var]:
    """Find the variables that the reduction iterators of a block with an `init` are bound to."""
    pairs = zip(realize.block.iter_vars, realize.iter_values, strict=True)
    values = [value for each, value in pairs if each.iter_type == tir.IterVar.CommReduce]
    has_init = realize.block.init is not None
    return {var for value in values if has_init for var in tir.variables_in(value)}


class _Kernel:
    def __init__(self, kernel: tir.PrimFunc) -> None:
        described = (tir.variables_in(buffer) for buffer in kernel.buffer_map.values())
        self._sizes = set(kernel.params).union(*described)
        blocks = find(kernel.body, tir.BlockRealize)
        self._reduced = {var: each.block for each in blocks for var in _reduced_variables(each)}

    def guarded(self, statement: tir.Stmt) -> tir.Stmt:
        return rewrite(statement, before=self._guarded_loop) if self._reduced else statement

    def _may_be_empty(self, loop: tir.For) -> bool:
        if loop.loop_var not in self._reduced or (tir.op.constant_of(loop.extent) or 0) > 0:
            return False
        is_fixed = self._sizes.issuperset(tir.variables_in(loop.extent))
        return is_fixed and not tir.reads_memory(loop.extent)

    def _guarded_loop(self, node: Node) -> Node | None:
        if not isinstance(node, tir.For) or node.loop_var not in self._reduced:
            return node if isinstance(node, tir.PrimExpr) else None
        loops, inner = perfect_nest(node)
        tests = [loop.extent <= 0 for loop in loops if self._may_be_empty(loop)]
        if tests and (initial := _initial_nest(loops, inner)) is not None:
            is_empty = functools.reduce(tir.op.logical_or, tests)
            return tir.sequence(tir.IfThenElse(is_empty, initial), node)
        if not self._may_be_empty(node):
            return None
        message = f"the reduction `{self._reduced[node.loop_var].name_hint}` has no elements"
        checked = node.replace(body=self.guarded(node.body))
        return tir.AssertStmt(node.extent > 0, tir.StringImm(message), checked)


def _initial_nest(loops: list[tir.For], realize: tir.Stmt) -> tir.Stmt | None:
    """Give the spatial loops round the `init` of the block that they hold, if it stands alone."""
    if not isinstance(realize, tir.BlockRealize):
        return None
    block, reduced = realize.block, _reduced_variables(realize)
    if block.init is None or block.match_buffers or block.alloc_buffers:
        return None
    spatial = [each for each in block.iter_vars if each.iter_type != tir.IterVar.CommReduce]
    kept = {each.var for each in spatial}
    starts = {each.var: each.dom.min for each in block.iter_vars if each.var not in kept}
    guards = (each for each in conjuncts(realize.predicate) if not tir.uses_any(each, reduced))
    initial = tir.Block(tuple(spatial), (), block.writes, f"{block.name_hint}_empty", block.init)
    nest: tir.Stmt = tir.BlockRealize(
        tuple(realize.bindings[each.var] for each in spatial),
        functools.reduce(tir.op.logical_and, guards, tir.const(True)),
        tir.substitute(initial, starts),
    )
    for loop in reversed(loops):
        if loop.loop_var not in reduced:
            nest = tir.For(loop.loop_var, loop.min, loop.extent, tir.ForKind.SERIAL, nest)
    return None if tir.uses_any(nest, reduced) else tir.with_fresh_definitions(nest)

"""Contractions of 8-bit and 16-bit integers into int32, by the CPU's dot products.

Each operand is packed into int32 words along the depth. What is left is an ordinary contraction of
words, which the schedule rules tile as they do any other:

    C[i, j] += int32(A[i, k]) * int32(B[k, j])   ->   C[i, j] += dot(A_words[i, q], B_words[q, j])

| Module | Job |
|---|---|
| `matching` | Finds such a contraction, and the axis to pack |
| `plan` | Chooses the intrinsic, and the offset that brings each operand into its range |
| `words` | The layout of a word, as an expression and for constant weights |
| `stages` | Writes the stages that take the contraction's place |
"""

from __future__ import annotations

from functools import cache
from typing import Any

from ....ir import relax, tir
from ....ir.expr import GlobalVar
from ....ir.module import IRModule
from ....ir.target import Target
from ....ir.tir.function import CONSTANT_PARAMS, constant_buffers
from ....ir.transform import Pass, PassContext, PassInfo
from ..nests import root_parts
from ..peephole import constant_of
from ..stages import as_map
from ..weights import private_calls, with_inputs_replaced
from .matching import contractions_in
from .plan import plan_for
from .stages import Derived, Writer

__all__ = ["UseDotProducts"]


def UseDotProducts() -> Pass:
    """Multiply small integers several at a time. Constant weights are packed into words now."""
    return Pass(_rewritten, PassInfo(1, "UseDotProducts"))


def _rewritten(module: IRModule, context: PassContext) -> IRModule:
    kernels = {
        name: kernel
        for name, kernel in module.functions_of(tir.PrimFunc).items()
        if contractions_in(root_parts(kernel)[1]) and not tir.is_scheduled(kernel)
    }
    if not kernels:
        return module
    calls = private_calls(module)
    sources: dict[GlobalVar, list[tuple[int, Derived | None]]] = {}
    for name, kernel in kernels.items():
        module[name], inputs = _with_dot_products(kernel, calls.get(name, []))
        if any(derived for _, derived in inputs):
            sources[name] = inputs

    @cache
    def computed(constant: relax.Constant, derived: Derived) -> relax.Constant:
        return constant_of(derived.compute(constant.data))

    def with_words(name: GlobalVar, given: Any) -> Any:
        return (
            given[place] if derived is None else computed(given[place], derived)
            for place, derived in sources[name]
        )

    return with_inputs_replaced(module, sources, with_words)


def _root(stages: list[tir.Stmt], owned: list[tir.Buffer]) -> tir.Block:
    """Give a kernel's root block, without the stages that widened what is now packed."""
    for made in filter(None, map(as_map, stages)):
        others = [each for each in stages if each is not made.statement]
        is_read = tir.uses_any(tir.sequence(*others), {made.buffer.data})
        if made.buffer in owned and not (is_read or tir.has_effect(made.statement)):
            stages, owned = others, [each for each in owned if each is not made.buffer]
    return tir.Block((), (), (), "root", tir.sequence(*stages), None, tuple(owned))


def _with_dot_products(
    kernel: tir.PrimFunc, calls: list[Any]
) -> tuple[tir.PrimFunc, list[tuple[int, Derived | None]]]:
    """Give the new kernel. For each of its inputs, give the old one's place and what it becomes."""
    params = kernel.params[: len(calls[0].args[1].fields)] if calls else ()
    buffers, constants = list(map(kernel.buffer_map.get, params)), constant_buffers(kernel)
    weights = {
        buffer: [call.args[1].fields[place].data for call in calls]
        for place, buffer in enumerate(buffers)
        if buffer in constants
    }
    writer, (owned, stages) = Writer(), root_parts(kernel)
    machine, statements = Target.of(None).machine, list[tir.Stmt]()
    contractions = contractions_in(stages)
    for stage in stages:
        plan = (found := contractions.get(stage)) and plan_for(found, machine, weights)
        statements += writer.stages(found, plan) if found and plan else [stage]
    if statements == list(stages):
        return kernel, []
    root = _root(statements, [*owned, *writer.owned])
    kernel = kernel.with_body(tir.BlockRealize((), tir.const(True), root))
    if not writer.derived:
        return kernel, []

    unread = {e.source for e in writer.derived if not tir.uses_any(root, {e.source.data})}
    kept = [place for place, buffer in enumerate(buffers) if buffer not in unread]
    added = {tir.Var(each.buffer.name, "handle"): each.buffer for each in writer.derived}
    buffer_map = added | {var: e for var, e in kernel.buffer_map.items() if e not in unread}
    inputs = [*added, *(params[place] for place in kept)]
    constants.update(added.values())
    marked = [place for place, var in enumerate(inputs) if buffer_map.get(var) in constants]
    kernel = kernel.replace(params=(*inputs, *kernel.params[len(params) :]), buffer_map=buffer_map)
    made = [(buffers.index(each.source), each) for each in writer.derived]
    return kernel.with_attr(CONSTANT_PARAMS, marked), [*made, *((place, None) for place in kept)]

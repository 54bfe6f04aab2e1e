"""Groups of kernel calls become functions of their own, which `FuseTIR` then merges."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import Any

from ...ir import relax, tir
from ...ir.expr import GlobalVar
from ...ir.module import IRModule
from ...ir.node import Node
from ...ir.relax import Binding, BindingBlock, Var
from ...ir.relax.analysis import contains_impure_call
from ...ir.relax.writes import Writes
from ...ir.transform import Pass, PassContext, PassInfo
from ...ir.traversal import find, rewrite
from .fusion_groups import Group, Step, form_groups
from .in_place import Updates
from .kernel_calls import called_kernel, is_scalar_constant, is_sure_to_fit, size_arguments
from .op_patterns import OP_PATTERN, KernelTraits, OpPatternKind, traits_of
from .outlining import fused_name, outlined, outside_fusion

__all__ = ["FuseOps"]

_LARGEST_GROUP = 32


def FuseOps(fuse_opt_level: int = -1) -> Pass:
    """Move each group of `call_tir`s that should be one kernel into a private function.

    It has the attribute `Primitive`, and a name such as `fused_matmul_add_relu`. Level 0 fuses
    nothing, and -1 stands for the level of the `PassContext`.
    """

    def run(module: IRModule, context: PassContext) -> IRModule:
        if (context.opt_level if fuse_opt_level == -1 else fuse_opt_level) <= 0:
            return module
        return _Fuser(module, context.config.get("relax.FuseOps.max_depth", _LARGEST_GROUP)).run()

    return Pass(run, PassInfo(0, "FuseOps"))


def _fusible_traits(kernel: tir.PrimFunc) -> KernelTraits | None:
    traits = None if kernel.get_attr(OP_PATTERN) == OpPatternKind.kOpaque else traits_of(kernel)
    # Alone, a reshape costs nothing. Fused, it would make its neighbours divide their indices.
    if traits and traits.is_reshape and traits.pattern is not OpPatternKind.kElemWise:
        return None
    return traits


class _Fuser:
    def __init__(self, module: IRModule, largest: int) -> None:
        self._module, self._largest = module, largest
        self._builder = relax.BlockBuilder(module)
        self._writes, self._updates = Writes(module), Updates(module)
        self._traits = cache(_fusible_traits)
        self._mentions: Counter[Var] = Counter()

    def run(self) -> IRModule:
        for name, function in self._module.functions_items():
            if isinstance(function, relax.Function):
                self._mentions = Counter(find(function, Var))
                fused = rewrite(function, self._block, before=outside_fusion())
                self._builder.update_func(name, fused)
        return self._builder.get()

    def _block(self, block: Node) -> Node | None:
        if not isinstance(block, BindingBlock):
            return None
        fused = tuple(each for run in self._runs(block) for each in self._fused(run))
        return block if fused == block.bindings else block.replace(bindings=fused)

    def _runs(self, block: BindingBlock) -> Iterator[list[Binding]]:
        """Cut a block after each write, which might change what a postponed kernel reads.

        Nor is a read postponed past an update of its tensor, which could then not be in place.
        """
        run: list[Binding] = []
        read: set[relax.Expr] = set()
        is_pure = isinstance(block, relax.DataflowBlock)
        for binding in block.bindings:
            run.append(binding)
            value: Any = binding.value
            has_effect = not is_pure and contains_impure_call(value, mod=self._module)
            if has_effect or self._writes.may_write(value) or self._updates_any(value, read):
                yield run
                run, read = [], set()
            elif called_kernel(value, self._module):
                read.update(value.args[1].fields)
        yield run

    def _updates_any(self, value: Any, tensors: set[relax.Expr]) -> bool:
        if isinstance(value, relax.If | relax.Loop):
            return any(map(self._updates.of, find(value, relax.Call)))
        place = self._updates.target_of(value)
        return place is not None and value.args[1][place] in tensors

    def _fused(self, bindings: list[Binding]) -> Iterator[Binding]:
        steps = self._steps(bindings)
        changes: dict[Binding, Binding | None] = {}
        for group in form_groups(list(steps), self._largest):
            last = steps[group.last][0]
            inner = [each for step in group.in_order()[:-1] for each in steps[step]]
            function, arguments = outlined([*inner, last], [last.var], is_scalar_constant)
            callee = self._builder.add_func(function, _name(group, steps))
            call = relax.Call(callee, arguments, struct_info=last.value.struct_info, span=last.span)
            changes |= dict.fromkeys(inner)
            changes[last] = last.replace(value=call)
        return filter(None, (changes.get(binding, binding) for binding in bindings))

    def _steps(self, bindings: list[Binding]) -> dict[Step, list[Binding]]:
        """Give each call that could be fused, with its binding and those that only pass it on."""
        steps: dict[Step, list[Binding]] = {}
        makers: dict[relax.Expr, Step] = {}
        seen: Counter[relax.Expr] = Counter()
        for place, binding in enumerate(bindings):
            value: Any = binding.value
            if not is_sure_to_fit(binding):
                continue
            source = value.tuple_value if isinstance(value, relax.TupleGetItem) else value
            if (step := makers.get(source)) is not None:
                seen[source] += 1
            elif isinstance(binding, relax.VarBinding) and (traits := self._traits_at(value)):
                step = Step(place, traits, len(value.args[1].fields))
                step.needs_literals = traits.has_power and any(
                    map(is_scalar_constant, value.args[1].fields)
                )
                for position, argument in enumerate(value.args[1].fields):
                    if (maker := makers.get(argument)) is not None:
                        step.sources[position] = maker
                        maker.users.append(step)
                        seen[argument] += 1
            else:
                continue
            steps.setdefault(step, []).append(binding)
            makers[binding.var] = step
        for step, own in steps.items():
            step.escapes = any(self._mentions[each.var] > seen[each.var] + 1 for each in own)
        return steps

    def _traits_at(self, call: Any) -> KernelTraits | None:
        if (kernel := called_kernel(call, self._module)) is None:
            return None
        if (traits := self._traits(kernel)) is None or size_arguments(kernel, call) is None:
            return None
        inputs = map(kernel.buffer_map.get, kernel.params[: len(call.args[1].fields)])
        return traits if traits.written.isdisjoint(inputs) else None


def _name(group: Group, bindings: dict[Step, list[Any]]) -> str:
    steps = sorted(group.steps, key=lambda step: step.place)
    # Transposes of the weights are left out, so a layer has one name however they are stored.
    computing = [step for step in steps if step.traits.is_anchor or not step.feeds_anchor]
    callees: list[GlobalVar] = [
        bindings[step][0].value.args[0] for step in (computing if len(computing) > 1 else steps)
    ]
    return fused_name(callee.name_hint.removeprefix("fused_") for callee in callees)

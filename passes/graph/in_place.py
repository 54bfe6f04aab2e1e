"""Scatters and slice updates overwrite the tensor that they change, where nothing else needs it."""

from __future__ import annotations

from functools import cache
from typing import Any

from ...ir import relax, te
from ...ir.expr import Op
from ...ir.module import IRModule
from ...ir.relax import Call, Expr
from ...ir.relax.writes import Writes
from ...ir.transform import pass_factory
from ...ir.traversal import deep_recursion, find
from .kernel_calls import called_kernel, size_arguments
from .legalize import with_known_sizes
from .ownership import Ownership
from .update_kernels import Update, as_update

__all__ = ["UpdateInPlace", "Updates"]


class Updates:
    """Recognizes the calls of a module's kernels that could work in place."""

    def __init__(self, module: IRModule) -> None:
        self._module, self._as_update = module, cache(as_update)

    def of(self, call: Any) -> Update | None:
        if (kernel := called_kernel(call, self._module)) is None:
            return None
        update = self._as_update(kernel, len(call.args[1].fields))
        # Without its output, the kernel no longer checks that output's shape.
        if update is None or size_arguments(kernel, call) is None:
            return None
        fits = relax.is_base_of(call.sinfo_args[0], call.args[1][update.place].struct_info)
        return update if fits else None

    def target_of(self, call: Any) -> int | None:
        return None if (update := self.of(call)) is None else update.place


@pass_factory(1)
@deep_recursion()
def UpdateInPlace(module: IRModule) -> IRModule:
    """Make a `call_tir_inplace` of each kernel that copies a dead tensor only to change some of it.

    An argument or a constant is never overwritten. A loop that starts from one copies it once.
    """
    updates, writes = Updates(module), Writes(module)
    overwriter = _Overwriter(module, updates)
    for name, function in module.functions_items():
        if not isinstance(function, relax.Function) or function.get_attr("SkipOptimization"):
            continue
        if any(map(updates.of, find(function, Call))):
            overwriter.ownership = Ownership(function, writes, updates.target_of)
            overwriter.builder_.update_func(name, overwriter.visit_expr(function))
    return overwriter.builder_.get()


def copy(tensor: te.Tensor) -> Any:
    return te.compute(tensor.shape, tensor, "copy")


class _Overwriter(relax.PyExprMutator):
    ownership: Ownership

    def __init__(self, module: IRModule, updates: Updates) -> None:
        super().__init__(module)
        self._updates = updates

    def visit_call_binding_(self, binding: relax.VarBinding, call: Call) -> None:
        result = self.visit_expr(call)
        if binding.var in self.ownership.in_place and (update := self._updates.of(call)):
            name = f"{result.args[0].name_hint}_inplace"
            result = result.replace(
                op=Op.get("relax.call_tir_inplace"),
                args=(self.builder_.add_func(update.in_place, name), *result.args[1:]),
                attrs={"inplace_indices": [update.place]},
            )
        self.re_emit_binding(binding, result)

    def visit_loop_(self, op: relax.Loop) -> Any:
        initial: list[Expr] = list(op.initial)
        for place in sorted(self.ownership.copied.get(op, ())):
            start = with_known_sizes(self.builder_, self.visit_expr(initial[place]))
            initial[place] = self.builder_.emit_te(copy, start, name_hint=op.carried[place].name)
        return super().visit_loop_(
            op.replace(initial=initial) if op in self.ownership.copied else op
        )

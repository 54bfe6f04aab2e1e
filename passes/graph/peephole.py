"""Rewriting an operator by what made its arguments."""

from __future__ import annotations

from collections import Counter
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ...ir import relax
from ...ir.expr import Op
from ...ir.module import IRModule
from ...ir.relax import Call, Constant, ConstantData, Expr, Var
from ...ir.relax.analysis import remove_all_unused
from ...ir.relax.locality import with_exact_outputs
from ...ir.relax.writes import OrderedMutator, Writes
from ...ir.transform import Pass, PassContext, PassInfo
from ...ir.traversal import find

__all__ = ["Peephole", "constant_of", "permutation_of", "sizes_of"]


def constant_of(array: NDArray[Any]) -> Constant:
    """Give a constant that takes over an array, which nothing else may change."""
    data = np.asarray(array, order="C").view(ConstantData)
    data.flags.writeable = False  # So that it is not copied.
    return Constant(data)


def sizes_of(tensor: Any) -> Any:
    """Give the sizes of a tensor, or None if it is something else or they are unknown."""
    held = tensor.struct_info
    return held.sizes if isinstance(held, relax.TensorStructInfo) and held.dtype else None


def permutation_of(call: Any) -> list[int]:
    """Give the order of the axes in a call of `permute_dims`."""
    rank, axes = call.struct_info.ndim, call.attrs.axes
    return [int(axis) % rank for axis in axes] if axes else list(range(rank))[::-1]


class Peephole(OrderedMutator):
    """Offers `rewritten` each operator's call and each tuple's field, in the program's order."""

    triggers: ClassVar[tuple[str, ...]]
    """A function with none of these operators is not visited."""

    def __init__(self, module: IRModule, function: relax.Function, writes: Writes) -> None:
        super().__init__(module, writes)
        self._mentions = Counter(var.vid for var in find(function, Var))

    @classmethod
    def as_pass(cls, name: str) -> Pass:
        def transform(module: IRModule, context: PassContext) -> IRModule:
            graphs = {
                variable: function
                for variable, function in module.functions.items()
                if isinstance(function, relax.Function)
                and not function.has_nonzero_attr("SkipOptimization")
                and any(relax.is_call(call, *cls.triggers) for call in find(function, Call))
            }
            writes = Writes(module)
            for variable, function in graphs.items():
                if (result := cls(module, function, writes).visit_expr(function)) is not function:
                    module[variable] = with_exact_outputs(remove_all_unused(result, module))
            return module

        return Pass(transform, PassInfo(1, name))

    def rewritten(self, var: Var, value: Any) -> Expr | None:
        """Give what is to stand for a value, with the same type, or else None."""
        raise NotImplementedError

    def visit_var_binding_(self, binding: relax.VarBinding) -> None:
        value = self.visit_expr(binding.value)
        is_operator = isinstance(value, Call) and isinstance(value.op, Op)
        is_own = binding.var.vid in self.writes.writable  # No other name may share its memory.
        if not is_own and (is_operator or isinstance(value, relax.TupleGetItem)):
            result = self.rewritten(binding.var, value)
            if result is not None and not (
                relax.is_leaf(result) and self.writes.may_change(result)
            ):
                value = result
        self.re_emit_binding(binding, value)

    def maker(self, value: Expr, *operators: str) -> Any:
        """Give the call that a value comes from, if it is of one of some operators."""
        found: Any = value
        while isinstance(found, Var):
            found = self.lookup_binding(found)
        return found if relax.is_call(found, *(f"relax.{each}" for each in operators)) else None

    def is_used_once(self, value: Expr) -> bool:
        return isinstance(value, Var) and self._mentions[value.vid] <= 2

    def call(self, operator: str, *arguments: Any, **attributes: Any) -> Any:
        return self.builder_.emit(
            relax.call_operator(f"relax.{operator}", *arguments, **attributes)
        )

    def permuted(self, tensor: Any, order: Any) -> Any:
        """Give `permute_dims`, merged with those that made the tensor."""
        while earlier := self.maker(tensor, "permute_dims"):
            first = permutation_of(earlier)
            tensor, order = earlier.args[0], [first[axis] for axis in order]
        if list(order) == sorted(order):
            return tensor
        if isinstance(tensor, Constant):
            return constant_of(tensor.data.transpose(order))
        return self.call("permute_dims", tensor, list(order))

"""What the passes that are tables of rewrite rules share."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ...ir import relax
from ...ir.expr import Op
from ...ir.module import IRModule
from ...ir.operators.shapes import same_size
from ...ir.relax import Call, Constant, ConstantData
from ...ir.relax.patterns import DFPattern, ExprPattern
from ...ir.relax.rewriting import RuleRewriter, Rules
from ...ir.relax.writes import Writes
from ...ir.transform import Pass, PassContext, PassInfo
from ...ir.traversal import find

__all__ = ["Peephole", "constant_of", "op", "permutation_of", "same_sizes", "sizes_of"]


def op(*names: str) -> DFPattern:
    """Match any of some built-in operators. Unlike `is_op`, it does not load their definitions."""
    patterns: list[DFPattern] = [ExprPattern(Op.get(f"relax.{name}")) for name in names]
    return reduce(operator.or_, patterns)


def constant_of(array: NDArray[Any]) -> Constant:
    """Give a constant that takes over an array, which nothing else may change."""
    data = np.asarray(array, order="C").view(ConstantData)
    data.flags.writeable = False  # So that it is not copied.
    return Constant(data)


def sizes_of(tensor: Any) -> Any:
    """Give the sizes of a tensor, or None if it is something else or they are unknown."""
    held = tensor.struct_info
    return held.sizes if isinstance(held, relax.TensorStructInfo) and held.dtype else None


def same_sizes(one: Sequence[Any] | None, other: Sequence[Any] | None) -> bool:
    """Tell whether two shapes are known, and sure to be equal."""
    if one is None or other is None:
        return False
    return len(one) == len(other) and all(map(same_size, one, other))


def permutation_of(call: Any) -> list[int]:
    """Give the order of the axes in a call of `permute_dims`."""
    rank, axes = call.struct_info.ndim, call.attrs.axes
    return [int(axis) % rank for axis in axes] if axes else list(range(rank))[::-1]


class Peephole(RuleRewriter):
    """A pass that applies a table of rules, whose replacements emit calls through it."""

    trigger: ClassVar[DFPattern]
    """A function is visited only if it calls an operator that matches this."""

    @classmethod
    def as_pass(cls, name: str, rules: Rules) -> Pass:
        def transform(module: IRModule, context: PassContext) -> IRModule:
            graphs = {
                variable: function
                for variable, function in module.functions_of(relax.Function).items()
                if not function.has_nonzero_attr("SkipOptimization")
                and any(map(cls.trigger.match, {call.op for call in find(function, Call)}))
            }
            writes = Writes(module)
            for variable, function in graphs.items():
                rewriter = cls(rules, function, module, writes)
                rewriter.builder_.update_func(variable, rewriter.run())
                module = rewriter.builder_.get()  # A rule may have added kernels.
            return module

        return Pass(transform, PassInfo(1, name))

    def may_replace(self, binding: relax.VarBinding) -> bool:
        # A tensor that is written to must keep memory of its own.
        return binding.var.vid not in self.writes.writable

    def call(self, name: str, *arguments: Any, **attributes: Any) -> Any:
        return self.builder_.emit(relax.call_operator(f"relax.{name}", *arguments, **attributes))

    def permuted(self, tensor: Any, order: Any) -> Any:
        """Give `permute_dims`, merged with those that made the tensor."""
        while relax.is_call(earlier := self._start.value_of(tensor), "relax.permute_dims"):
            first = permutation_of(earlier)
            tensor, order = earlier.args[0], [first[axis] for axis in order]
        if list(order) == sorted(order):
            return tensor
        if isinstance(tensor, Constant):
            return constant_of(tensor.data.transpose(order))
        return self.call("permute_dims", tensor, list(order))

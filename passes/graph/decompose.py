"""Operators that behave differently in inference than in training."""

from __future__ import annotations

from typing import Any

from ...ir import relax
from ...ir.module import IRModule
from ...ir.operators.shapes import accumulation_dtype, axis_of
from ...ir.relax import Call, call_operator
from ...ir.relax.inference import is_vague
from ...ir.transform import Pass, PassContext, PassInfo
from .binding import graphs_named

__all__ = ["DecomposeOpsForInference"]


def DecomposeOpsForInference(func_name: str | None = None) -> Pass:
    """Rewrite each `batch_norm` as arithmetic on its moving statistics, which can be folded."""

    def transform(module: IRModule, context: PassContext) -> IRModule:
        for name, function in graphs_named(module, func_name).items():
            module[name] = _Decomposer(module).visit_expr(function)
        return module

    return Pass(transform, PassInfo(0, "DecomposeOpsForInference"))


class _Decomposer(relax.PyExprMutator):
    def visit_call_(self, op: Call) -> Any:
        call = self.visit_expr_post_order(op)
        if not relax.is_call(call, "relax.nn.batch_norm"):
            return call
        if any(is_vague(each.struct_info) for each in call.args):
            return call.replace(attrs=call.attrs.updated({"training": False}))
        return _batch_norm(call.attrs, *call.args)


def _batch_norm(attrs: Any, data: Any, gamma: Any, beta: Any, mean: Any, variance: Any) -> Any:
    held = data.struct_info
    dtype, channel = accumulation_dtype(held.dtype), axis_of(attrs.axis, held.ndim)
    others = [axis for axis in range(held.ndim) if axis != channel]

    def widened(tensor: Any) -> Any:
        return tensor if tensor.struct_info.dtype == dtype else tensor.astype(dtype)

    def along_channels(tensor: Any) -> Any:
        return call_operator("relax.expand_dims", widened(tensor), others)

    centred = widened(data) - along_channels(mean)
    spread = along_channels(variance) + relax.const(attrs.epsilon, dtype)
    result = centred / call_operator("relax.sqrt", spread)
    if attrs.scale:
        result *= along_channels(gamma)
    if attrs.center:
        result += along_channels(beta)
    return relax.Tuple(
        (result if dtype == held.dtype else result.astype(held.dtype), mean, variance)
    )

"""Winograd's convolution, for 3 x 3 kernels with a stride of 1 and constant float32 weights.

It runs after fusion, so that the bias, the residual and the activation finish each tile.

| Module | Job |
|---|---|
| `matching` | Finds the convolution in a kernel, with its padding and its epilogue |
| `plan` | Chooses the size of a tile, or the plain way, by counted work |
| `transforms` | The algebra |
| `loops` | Writes the loops, which the schedule rules then tile and vectorize |
"""

from __future__ import annotations

from functools import cache
from typing import Any

from ....ir import relax, tir
from ....ir.expr import GlobalVar
from ....ir.module import IRModule
from ....ir.target import Target
from ....ir.transform import Pass, PassContext, PassInfo
from ..peephole import constant_of
from ..weights import constant_places, private_calls, with_inputs_replaced
from .loops import winograd_kernel
from .matching import convolution_in
from .plan import plan_for
from .transforms import Transforms, is_in_range

__all__ = ["UseWinograd"]


def UseWinograd() -> Pass:
    """Compute fused 3 x 3 convolutions with fewer multiplications, where that is faster.

    Such a kernel takes its transformed weights as a new first argument.
    """
    return Pass(_rewritten, PassInfo(1, "UseWinograd"))


def _rewritten(module: IRModule, context: PassContext) -> IRModule:
    changed: dict[GlobalVar, tuple[int, Transforms]] = {}
    for name, calls in private_calls(module).items():
        kernel: tir.PrimFunc = module[name]
        constants = list(constant_places(kernel, calls))
        if (found := convolution_in(kernel, constants)) is None:
            continue
        plan = plan_for(found, Target.of(None).machine)
        if plan and all(is_in_range(call.args[1].fields[found.place].data) for call in calls):
            module[name] = winograd_kernel(kernel, found, plan)
            changed[name] = found.place, plan.transforms

    @cache
    def transformed(weights: relax.Constant, transforms: Transforms) -> relax.Constant:
        return constant_of(transforms.weights(weights.data))

    def with_weights(name: GlobalVar, inputs: Any) -> Any:
        place, transforms = changed[name]
        return transformed(inputs[place], transforms), *inputs

    return with_inputs_replaced(module, changed, with_weights)

"""Attention with a running softmax, which holds the scores of a few queries and a block of keys.

It runs after fusion, so that it reads through transposes and finishes with the epilogue.

| Module | Job |
|---|---|
| `matching` | Finds the two products and the softmax between them in a kernel |
| `plan` | Chooses how many queries and keys go at a time, or the plain way, by counted cycles |
| `loops` | Writes the loops, which the schedule rules then tile and vectorize |
"""

from __future__ import annotations

from ....ir import tir
from ....ir.module import IRModule
from ....ir.target import Target
from ....ir.transform import pass_factory
from ..weights import private_calls
from .loops import running_kernel
from .matching import attention_in
from .plan import plan_for

__all__ = ["UseRunningSoftmax"]


@pass_factory(1)
def UseRunningSoftmax(module: IRModule) -> IRModule:
    """Compute fused float32 attention a block of keys at a time, where that is faster."""
    for name in private_calls(module):
        kernel: tir.PrimFunc = module[name]
        if (found := attention_in(kernel)) and (plan := plan_for(found, Target.of(None).machine)):
            module[name] = running_kernel(kernel, found, plan)
    return module

"""The kernel of a function that only calls `te` and `topi`.

It is just what `te.create_prim_func` gives, whose order of stages tuning records are keyed on.
"""

from __future__ import annotations

from collections.abc import Sequence

from ....ir import te
from ....ir.tir import PrimFunc
from ..arrays.tensors import placeholder_of
from ..program.statements import MAY_FAIL, Declare, Let, Stage, Store, touched
from ..python.inputs import Inputs
from .outputs import ResultArray

__all__ = ["te_kernel"]


def te_kernel(inputs: Inputs, results: Sequence[ResultArray], name: str) -> PrimFunc | None:
    """Give None if the function does anything else, or has open sizes or other layouts."""
    builder, buffers = inputs.builder, [each.buffer for each in inputs.arrays]
    if not (builder.uses_te and results) or builder.writes or builder.examples or inputs.scalars:
        return None
    if any(each.strides for each in (*buffers, *(result.buffer for result in results))):
        return None
    body = [*builder.prologue, *builder.body]
    stages = [each for each in body if isinstance(each, Stage) and each.outputs]
    others = [each for each in body if each not in stages]
    if not all(isinstance(each, Declare | Let | Store) for each in others):
        return None
    computed = frozenset().union(*(each.writes for each in others))
    if MAY_FAIL in touched(others) or not computed.isdisjoint(touched(stages)):
        return None
    tensors = [placeholder_of(each) for each in buffers]
    for result in results:
        if (tensor := result.tensor) is None:
            return None
        is_taken = any(tensor is each for each in tensors)
        tensors.append(te.compute(tensor.shape, tensor, "copy") if is_taken else tensor)
        tensors[-1].name = result.buffer.name
    return te.create_prim_func(tensors).with_attr("global_symbol", name)

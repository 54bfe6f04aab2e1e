"""Convolutions and pools of images whose channels come first, vectorized along their pixels.

It runs after fusion, so that the bias, the residual and the activation finish each band of rows.

| Module | Job |
|---|---|
| `matching` | Finds the sliding window in a kernel, with its padding and its epilogue |
| `plan` | Chooses the register tile and the bands, and counts their cycles |
| `loops` | Writes the loops |
"""

from ....ir.module import IRModule
from ....ir.target import Target
from ....ir.transform import pass_factory
from ..weights import private_calls
from .loops import planar_kernel
from .matching import sliding_in
from .plan import plan_for

__all__ = ["FlattenWindows"]


@pass_factory(1)
def FlattenWindows(module: IRModule) -> IRModule:
    """Slide windows along padded rows that lie end to end, so that short rows fill vectors too."""
    machine = Target.of(None).machine
    for name in private_calls(module):
        found = sliding_in(module[name])
        if found and (plan := plan_for(found.layer, machine)):
            module[name] = planar_kernel(module[name], found, plan, machine)
    return module

"""From Relax operators to calls of kernels.

`PHASES` lists, in order, the built-in passes of each phase of the pipeline.
"""

from collections.abc import Callable

from ...ir.transform import Pass
from .empty_reductions import InitializeEmptyReductions
from .legalize import LegalizeOps
from .memory import StaticPlanBlockMemory
from .reshapes import RewriteDataflowReshape
from .sharing import ShareKernels

__all__ = [
    "ESSENTIAL",
    "PHASES",
    "InitializeEmptyReductions",
    "LegalizeOps",
    "RewriteDataflowReshape",
    "ShareKernels",
    "StaticPlanBlockMemory",
]

PHASES: dict[str, tuple[Callable[[], Pass], ...]] = {
    "GRAPH": (),
    "LEGALIZE": (LegalizeOps,),
    "FUSE": (RewriteDataflowReshape, ShareKernels, StaticPlanBlockMemory),
    "TIR": (InitializeEmptyReductions,),
}

ESSENTIAL = frozenset({LegalizeOps, InitializeEmptyReductions})
"""The passes that add more than speed, and so cannot be disabled."""

"""From Relax operators to calls of kernels.

`PHASES` lists, in order, the built-in passes of each phase of the pipeline.
"""

from collections.abc import Callable

from ...ir.transform import Pass
from .binding import BindParams, BindSymbolicVars
from .canonical import CanonicalizeBindings
from .cleanup import DeadCodeElimination, Normalize
from .common_subexpressions import EliminateCommonSubexpr
from .dataflow import ConvertToDataflow, ToNonDataflow
from .decompose import DecomposeOpsForInference
from .empty_reductions import InitializeEmptyReductions
from .folding import FoldConstant
from .fuse_by_pattern import FuseOpsByPattern, FusionPattern, PatternCheckContext
from .fuse_ops import FuseOps
from .fuse_tir import FuseTIR
from .legalize import LegalizeOps
from .memory import StaticPlanBlockMemory
from .op_patterns import AnnotateTIROpPattern, OpPatternKind
from .reshapes import RewriteDataflowReshape
from .sharing import ShareKernels

__all__ = [
    "ESSENTIAL",
    "PHASES",
    "AnnotateTIROpPattern",
    "BindParams",
    "BindSymbolicVars",
    "CanonicalizeBindings",
    "ConvertToDataflow",
    "DeadCodeElimination",
    "DecomposeOpsForInference",
    "EliminateCommonSubexpr",
    "FoldConstant",
    "FuseOps",
    "FuseOpsByPattern",
    "FuseTIR",
    "FusionPattern",
    "InitializeEmptyReductions",
    "LegalizeOps",
    "Normalize",
    "OpPatternKind",
    "PatternCheckContext",
    "RewriteDataflowReshape",
    "ShareKernels",
    "StaticPlanBlockMemory",
    "ToNonDataflow",
]

PHASES: dict[str, tuple[Callable[[], Pass], ...]] = {
    "GRAPH": (CanonicalizeBindings, FoldConstant, EliminateCommonSubexpr, DeadCodeElimination),
    "LEGALIZE": (LegalizeOps,),
    "FUSE": (
        AnnotateTIROpPattern,
        FuseOps,
        FuseTIR,
        RewriteDataflowReshape,
        ShareKernels,
        StaticPlanBlockMemory,
    ),
    "TIR": (InitializeEmptyReductions,),
}

ESSENTIAL = frozenset({LegalizeOps, InitializeEmptyReductions})
"""The passes that add more than speed, and so cannot be disabled."""

"""The Relax passes."""

from ...ir.relax.transform import dataflowblock_pass, function_pass
from ...passes.graph import (
    BindParams,
    BindSymbolicVars,
    CanonicalizeBindings,
    ConvertToDataflow,
    DeadCodeElimination,
    DecomposeOpsForInference,
    EliminateCommonSubexpr,
    FoldConstant,
    FuseOpsByPattern,
    FusionPattern,
    LegalizeOps,
    Normalize,
    PatternCheckContext,
    RewriteDataflowReshape,
    StaticPlanBlockMemory,
    ToNonDataflow,
)

__all__ = [
    "BindParams",
    "BindSymbolicVars",
    "CanonicalizeBindings",
    "ConvertToDataflow",
    "DeadCodeElimination",
    "DecomposeOpsForInference",
    "EliminateCommonSubexpr",
    "FoldConstant",
    "FuseOpsByPattern",
    "FusionPattern",
    "LegalizeOps",
    "Normalize",
    "PatternCheckContext",
    "RewriteDataflowReshape",
    "StaticPlanBlockMemory",
    "ToNonDataflow",
    "dataflowblock_pass",
    "function_pass",
]

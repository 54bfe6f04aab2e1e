"""The Relax passes."""

from ...ir.relax.transform import dataflowblock_pass, function_pass
from ...passes.graph import LegalizeOps, RewriteDataflowReshape, StaticPlanBlockMemory

__all__ = [
    "LegalizeOps",
    "RewriteDataflowReshape",
    "StaticPlanBlockMemory",
    "dataflowblock_pass",
    "function_pass",
]

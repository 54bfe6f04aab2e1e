"""Passes over kernels, and the decorator that makes one."""

from ..ir.tir.transform import prim_func_pass
from ..passes.lowering import (
    CheckLoopKinds,
    CompactBufferAllocation,
    ComputeWholeTiles,
    ConvertBlocksToOpaque,
    FlattenBuffer,
    HoistConditions,
    InlineCalls,
    InsertBoundsChecks,
    InsertPrefetches,
    LowerDivision,
    LowerInitBlock,
    LowerMatchBuffer,
    LowerOpaqueBlock,
    PlanAndUpdateBufferAllocationLocation,
    PromoteAccumulators,
    RemoveNoOp,
    ResolveWindows,
    Simplify,
    TransposeTiles,
    UnrollLoop,
    VectorizeLoop,
    WidenIndices,
)
from ..schedule.naming import CanonicalizeBlockNames

StmtSimplify = Simplify

__all__ = [
    "CanonicalizeBlockNames",
    "CheckLoopKinds",
    "CompactBufferAllocation",
    "ComputeWholeTiles",
    "ConvertBlocksToOpaque",
    "FlattenBuffer",
    "HoistConditions",
    "InlineCalls",
    "InsertBoundsChecks",
    "InsertPrefetches",
    "LowerDivision",
    "LowerInitBlock",
    "LowerMatchBuffer",
    "LowerOpaqueBlock",
    "PlanAndUpdateBufferAllocationLocation",
    "PromoteAccumulators",
    "RemoveNoOp",
    "ResolveWindows",
    "Simplify",
    "StmtSimplify",
    "TransposeTiles",
    "UnrollLoop",
    "VectorizeLoop",
    "WidenIndices",
    "prim_func_pass",
]

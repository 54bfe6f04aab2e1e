"""Passes over kernels, and the decorator that makes one."""

from ..ir.tir.transform import prim_func_pass
from ..passes.lowering import (
    CheckLoopKinds,
    CompactBufferAllocation,
    ComputeWholeTiles,
    ConvertBlocksToOpaque,
    FlattenBuffer,
    HoistConditions,
    InsertBoundsChecks,
    InsertPrefetches,
    LowerDivision,
    LowerInitBlock,
    LowerMatchBuffer,
    LowerOpaqueBlock,
    PlanAndUpdateBufferAllocationLocation,
    RemoveNoOp,
    ResolveWindows,
    Simplify,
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
    "InsertBoundsChecks",
    "InsertPrefetches",
    "LowerDivision",
    "LowerInitBlock",
    "LowerMatchBuffer",
    "LowerOpaqueBlock",
    "PlanAndUpdateBufferAllocationLocation",
    "RemoveNoOp",
    "ResolveWindows",
    "Simplify",
    "StmtSimplify",
    "UnrollLoop",
    "VectorizeLoop",
    "WidenIndices",
    "prim_func_pass",
]

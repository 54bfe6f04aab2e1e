"""From scheduled kernels to plain loops over flat buffers."""

from collections.abc import Callable

from ...ir.transform import Pass
from .accumulators import PromoteAccumulators
from .blocks import (
    ConvertBlocksToOpaque,
    LowerInitBlock,
    LowerOpaqueBlock,
    PlanAndUpdateBufferAllocationLocation,
)
from .bounds import CHECK_EVERY_ACCESS, InsertBoundsChecks
from .calls import InlineCalls
from .compact import CompactBufferAllocation
from .empty_reductions import InitializeEmptyReductions
from .flatten import FlattenBuffer
from .last_tile import NarrowLastTile
from .long_sums import ChunkLongSums
from .loop_kinds import CheckLoopKinds
from .loops import HoistConditions, UnrollLoop
from .overcompute import ComputeWholeTiles
from .prefetch import InsertPrefetches
from .simplify import LowerDivision, RemoveNoOp, Simplify
from .sizes import CheckSizes
from .streams import PrefetchStreams
from .transpose import TransposeTiles
from .vectorize import VectorizeLoop
from .widen import WidenIndices
from .windows import LowerMatchBuffer, ResolveWindows

__all__ = [
    "CHECKS",
    "CHECK_EVERY_ACCESS",
    "LOWERING",
    "OPTIONAL",
    "CheckLoopKinds",
    "CheckSizes",
    "ChunkLongSums",
    "CompactBufferAllocation",
    "ComputeWholeTiles",
    "ConvertBlocksToOpaque",
    "FlattenBuffer",
    "HoistConditions",
    "InitializeEmptyReductions",
    "InlineCalls",
    "InsertBoundsChecks",
    "InsertPrefetches",
    "LowerDivision",
    "LowerInitBlock",
    "LowerMatchBuffer",
    "LowerOpaqueBlock",
    "NarrowLastTile",
    "PlanAndUpdateBufferAllocationLocation",
    "PrefetchStreams",
    "PromoteAccumulators",
    "RemoveNoOp",
    "ResolveWindows",
    "Simplify",
    "TransposeTiles",
    "UnrollLoop",
    "VectorizeLoop",
    "WidenIndices",
]


def _named(*makers: Callable[[], Pass]) -> tuple[tuple[str, Callable[[], Pass]], ...]:
    return tuple((f"tir.{make.__name__}", make) for make in makers)


CHECKS = _named(
    InlineCalls,
    CheckLoopKinds,
    PlanAndUpdateBufferAllocationLocation,
    InitializeEmptyReductions,
    ResolveWindows,
    InsertBoundsChecks,
)
"""In order, the passes that need the program as it was scheduled."""

LOWERING = _named(
    WidenIndices,
    CheckSizes,
    ChunkLongSums,
    LowerInitBlock,
    ConvertBlocksToOpaque,
    NarrowLastTile,
    ComputeWholeTiles,
    CompactBufferAllocation,
    LowerMatchBuffer,
    LowerOpaqueBlock,
    PromoteAccumulators,
    FlattenBuffer,
    Simplify,
    HoistConditions,
    TransposeTiles,
    VectorizeLoop,
    UnrollLoop,
    InsertPrefetches,
    PrefetchStreams,
    RemoveNoOp,
    LowerDivision,
)
"""In order, the passes that follow them."""

OPTIONAL = frozenset(
    name
    for name, _ in _named(
        NarrowLastTile,
        ComputeWholeTiles,
        CompactBufferAllocation,
        Simplify,
        PromoteAccumulators,
        HoistConditions,
        TransposeTiles,
        VectorizeLoop,
        UnrollLoop,
        InsertPrefetches,
        PrefetchStreams,
        RemoveNoOp,
        LowerDivision,
    )
)
"""The passes that only add speed, and so may be disabled."""

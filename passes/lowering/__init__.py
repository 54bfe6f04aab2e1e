"""From scheduled kernels to plain loops over flat buffers.

A line in `LOWERING` puts a pass in the pipeline, as `tir.<name>`, and in `tirjit.tir.transform`.
"""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import NamedTuple

from ...ir.transform import Pass

__all__ = ["LOWERING", "LoweringPass"]


class LoweringPass(NamedTuple):
    make: Callable[[], Pass]
    optional: bool
    """It only adds speed, so it may be disabled."""
    guard: bool
    """It proves safety, so it runs again after a plugin's pass has changed the kernel."""


def _listed(place: str, *, optional: bool = False, guard: bool = False) -> LoweringPass:
    """Load a pass from its `module:function` in this folder."""
    return LoweringPass(resolve_name(f"{__name__}.{place}"), optional, guard)


LOWERING = (
    # These need the program as it was scheduled.
    _listed("calls:InlineCalls"),
    _listed("loop_kinds:CheckLoopKinds", guard=True),
    _listed("blocks:PlanAndUpdateBufferAllocationLocation"),
    _listed("empty_reductions:InitializeEmptyReductions"),
    _listed("windows:ResolveWindows"),
    _listed("bounds:InsertBoundsChecks", guard=True),
    # These remove its blocks, flatten its buffers and make its vectors.
    _listed("widen:WidenIndices"),
    _listed("sizes:CheckSizes"),
    _listed("long_sums:ChunkLongSums"),
    _listed("blocks:LowerInitBlock"),
    _listed("blocks:ConvertBlocksToOpaque"),
    _listed("last_tile:NarrowLastTile", optional=True),
    _listed("overcompute:ComputeWholeTiles", optional=True),
    _listed("compact:CompactBufferAllocation", optional=True),
    _listed("windows:LowerMatchBuffer"),
    _listed("blocks:LowerOpaqueBlock"),
    _listed("accumulators:PromoteAccumulators", optional=True),
    _listed("flatten:FlattenBuffer"),
    _listed("simplify:Simplify", optional=True),
    _listed("loops:HoistConditions", optional=True),
    _listed("launches:GuardLaunches", optional=True),
    _listed("transpose:TransposeTiles", optional=True),
    _listed("interiors:SplitInteriors", optional=True),
    _listed("vectorize:VectorizeLoop", optional=True),
    _listed("loops:UnrollLoop", optional=True),
    _listed("prefetch:InsertPrefetches", optional=True),
    _listed("streams:PrefetchStreams", optional=True),
    _listed("simplify:RemoveNoOp", optional=True),
    _listed("simplify:LowerDivision", optional=True),
)
"""The passes, in the order in which they run."""

"""From Relax operators to calls of kernels.

`PHASES` lists, in order, the built-in passes of each phase of the pipeline.
`__all__` is what `relax.transform` offers.
A pass that replaces patterns of operators is a table of rules on `peephole`, as `idioms` is.
"""

from collections.abc import Callable

from ...ir.transform import Pass
from .attention import UseRunningSoftmax
from .binding import BindParams, BindSymbolicVars
from .canonical import CanonicalizeBindings
from .channels_last import PlaceChannelsLast
from .cleanup import DeadCodeElimination, Normalize
from .common_subexpressions import EliminateCommonSubexpr
from .dataflow import ConvertToDataflow, ToNonDataflow
from .decompose import DecomposeOpsForInference
from .folding import FoldConstant
from .fuse_by_pattern import FuseOpsByPattern, FusionPattern, PatternCheckContext
from .fuse_ops import FuseOps
from .fuse_tir import FuseTIR
from .idioms import RecognizeIdioms
from .in_place import UpdateInPlace
from .kernel_sizes import SimplifyKernelSizes
from .legalize import LegalizeOps
from .memory import StaticPlanBlockMemory
from .op_patterns import AnnotateTIROpPattern, OpPatternKind
from .planar import FlattenWindows
from .reshapes import RewriteDataflowReshape
from .scale_shift import FoldBatchNorm
from .sharing import ShareKernels
from .unfolding import UnfoldWindows
from .weights import MarkConstantParams, PackWeights
from .winograd import UseWinograd

__all__ = [
    "AnnotateTIROpPattern",
    "BindParams",
    "BindSymbolicVars",
    "CanonicalizeBindings",
    "ConvertToDataflow",
    "DeadCodeElimination",
    "DecomposeOpsForInference",
    "EliminateCommonSubexpr",
    "FlattenWindows",
    "FoldBatchNorm",
    "FoldConstant",
    "FuseOps",
    "FuseOpsByPattern",
    "FuseTIR",
    "FusionPattern",
    "LegalizeOps",
    "MarkConstantParams",
    "Normalize",
    "OpPatternKind",
    "PackWeights",
    "PatternCheckContext",
    "PlaceChannelsLast",
    "RecognizeIdioms",
    "RewriteDataflowReshape",
    "SimplifyKernelSizes",
    "StaticPlanBlockMemory",
    "ToNonDataflow",
    "UnfoldWindows",
    "UpdateInPlace",
    "UseRunningSoftmax",
    "UseWinograd",
]

PHASES: dict[str, tuple[Callable[[], Pass], ...]] = {
    "GRAPH": (CanonicalizeBindings, FoldConstant, EliminateCommonSubexpr, DeadCodeElimination),
    # These come after the phase `GRAPH`, so that a plugin's mutator sees the operators as written.
    "LEGALIZE": (FoldBatchNorm, RecognizeIdioms, PlaceChannelsLast, LegalizeOps),
    "FUSE": (
        AnnotateTIROpPattern,
        FuseOps,
        FuseTIR,
        RewriteDataflowReshape,
        UpdateInPlace,
        UseRunningSoftmax,
        UseWinograd,
        FlattenWindows,
        UnfoldWindows,
        SimplifyKernelSizes,
        MarkConstantParams,
        ShareKernels,
        StaticPlanBlockMemory,
    ),
}

ESSENTIAL = frozenset({LegalizeOps})
"""The passes that add more than speed, and so cannot be disabled."""

"""Half-precision operators made of several Relax operators, which must still round only once."""

from collections.abc import Callable
from typing import Any

from ...ir import relax
from ...ir.dtype import FLOAT32
from ...ir.frontend.graph import GraphBuilder
from ...ir.frontend.values import dtype_of

__all__ = ["COMPOSITE", "rounded_once"]

COMPOSITE = frozenset(
    (
        *("AffineGrid", "Attention", "Celu", "Mean", "Selu", "Shrink", "Softsign", "Sum"),
        *("LayerNormalization", "LpNormalization", "MeanVarianceNormalization", "RMSNormalization"),
        *("GlobalLpPool", "LpPool", "SoftmaxCrossEntropyLoss"),
        *("DFT", "STFT", "GRU", "LSTM", "RNN", "Col2Im", "RoiAlign"),
        *("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare"),
    )
)
"""Those whose converter emits several operators. ONNX's own functions do too, and need no entry."""


def rounded_once(
    graph: GraphBuilder, op_type: str, inputs: list[Any], convert: Callable[[list[Any]], list[Any]]
) -> list[Any]:
    """Convert a node in float32 if its float inputs share a half type, and round the results."""
    tensors = [each for each in inputs if isinstance(each, relax.Expr)]
    floats = {dtype_of(each) for each in tensors if dtype_of(each).is_float}
    if len(floats) != 1 or (half := floats.pop()).bits > 16:
        return convert(inputs)

    def cast(value: Any, old: Any, new: Any) -> Any:
        is_cast = isinstance(value, relax.Expr) and dtype_of(value) is old
        return graph.call("astype", value, new) if is_cast else value

    results = convert([cast(each, half, FLOAT32) for each in inputs])
    # A norm's statistics have the type that its `stash_type` says.
    count = 1 if op_type == "LayerNormalization" else len(results)
    return [*(cast(each, FLOAT32, half) for each in results[:count]), *results[count:]]

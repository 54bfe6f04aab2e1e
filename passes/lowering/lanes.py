"""One lane of a vector expression."""

from ...ir import tir
from ...ir.tir import PrimExpr, op

__all__ = ["lane_of"]


def lane_of(vector: PrimExpr, lane: PrimExpr) -> PrimExpr | None:
    """Give a scalar for one lane. Only a constant lane can be found in every vector."""
    if vector.dtype.lanes == 1:
        return vector
    match vector:
        case tir.Broadcast():
            return vector.value
        case tir.Ramp():
            return vector.base + vector.stride * op.cast(lane, vector.base.dtype)
        case tir.BinaryExpr() | tir.Not() | tir.Select() | tir.Cast():
            operands = [lane_of(child, lane) for child in vector.children()]  # type: ignore[arg-type]
            if any(operand is None for operand in operands):
                return None
            if isinstance(vector, tir.Cast):
                return op.cast(operands[0], vector.dtype.element)
            return type(vector)(*operands)  # type: ignore[arg-type]
    return tir.Shuffle((vector,), (lane,)) if isinstance(lane, tir.IntImm) else None

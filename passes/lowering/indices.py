"""What several passes ask about an index: its lanes, its stride, and what it depends on."""

from collections.abc import Container

from ...ir import tir
from ...ir.arith import linear_coefficients
from ...ir.tir import For, PrimExpr, op
from ...ir.traversal import walk

__all__ = ["constant_stride", "is_contiguous", "is_indirect", "lane_of"]


def constant_stride(index: PrimExpr, loop: For) -> int | None:
    """Give by how much an index grows in each iteration of a loop, if that is a constant."""
    linear = linear_coefficients(index, [loop.loop_var])
    return None if linear is None else op.constant_of(linear[0][0])


def is_contiguous(index: PrimExpr) -> bool:
    return isinstance(index, tir.Ramp) and op.is_constant(index.stride, 1)


def is_indirect(index: PrimExpr, lets: Container[object]) -> bool:
    """Tell whether an index has a load, a call, or one of some variables that may hide them."""
    return any(isinstance(part, tir.BufferLoad | tir.Call) or part in lets for part in walk(index))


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

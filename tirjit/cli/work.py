"""How much arithmetic a kernel asks for."""

from collections import Counter
from collections.abc import Mapping
from math import prod
from typing import Any

from ..ir import tir
from ..ir.interpreter.expressions import Expressions, Frame
from ..ir.node import Node
from ..ir.tir.expr import Arithmetic
from ..ir.traversal import deep_recursion, find

__all__ = ["float_operations"]

_SELECTIONS = ("if_then_else", "reinterpret", "likely")


class _DependsOnData(Exception):
    pass


@deep_recursion()
def float_operations(kernel: tir.PrimFunc, sizes: Mapping[str, Any]) -> Counter[str] | None:
    """Count floating-point operations by dtype, or give None if the data decide their number.

    A function such as `exp` is one operation, and a conditional counts as its costlier branch.
    """
    frame: Frame = {each: sizes[each.name] for each in find(kernel, tir.Var) if each.name in sizes}
    try:
        return _count(kernel.body, frame, 1, 1)
    except _DependsOnData:
        return None


def _value(expr: tir.PrimExpr, frame: Frame) -> int:
    if next(find(expr, tir.BufferLoad), None) is not None:
        raise _DependsOnData
    if any(each not in frame for each in find(expr, tir.Var)):
        raise _DependsOnData
    return int(Expressions().indices([expr])(frame)[0])


def _count(node: Node, frame: Frame, runs: int, instances: int) -> Counter[str]:
    """`runs` is how often the node runs, and `instances` how often the block around it does."""
    own = 0
    match node:
        case tir.While() | tir.Call(intrinsic=None | "call_extern" | "call_pure_extern"):
            raise _DependsOnData
        case tir.For():
            extent = max(_value(node.extent, frame), 0)
            # An inner extent that depends on this variable takes its mean at the midpoint.
            middle = _value(node.min, frame) + extent // 2
            return _count(node.body, frame | {node.loop_var: middle}, runs * extent, instances)
        case tir.BlockRealize(block=block):
            if block.iter_vars:  # The loops may overshoot the domain, or cover it several times.
                extents = [_value(each.dom.extent, frame) for each in block.iter_vars]
                runs = min(runs, instances * max(prod(extents), 0))
                middles = zip(block.iter_vars, extents, strict=True)
                frame = frame | {each.var: extent // 2 for each, extent in middles}
            return _count(block.body, frame, runs, runs)
        case tir.IfThenElse() | tir.Call(intrinsic="if_then_else"):
            condition, *branches = (_count(c, frame, runs, instances) for c in _parts(node))
            return condition + max(branches, key=Counter.total)
        case Arithmetic():
            own = 1
        case tir.Call() if node.intrinsic not in _SELECTIONS:
            own = 2 if node.intrinsic == "fma" else 1
    counts = sum((_count(part, frame, runs, instances) for part in _parts(node)), Counter[str]())
    if own and isinstance(node, tir.PrimExpr) and node.dtype.is_float:
        counts[node.dtype.numpy.name] += own * runs * node.dtype.lanes
    return counts


def _parts(node: Node) -> list[Node]:
    return [each for each in node.children() if isinstance(each, tir.Stmt | tir.PrimExpr)]

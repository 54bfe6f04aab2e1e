"""How types relate: which includes which, what two have in common, and what sizes they fix."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from enum import IntEnum
from typing import Any, TypeVar, cast

from .. import tir
from ..arith import Analyzer
from ..base import structural_equal
from ..node import Node
from ..tir import PrimExpr
from ..traversal import rewrite, walk
from .expr import Var
from .struct_info import (
    FuncStructInfo,
    ObjectStructInfo,
    PrimStructInfo,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)

__all__ = [
    "Fit",
    "common_base",
    "definable_sizes",
    "erased",
    "fields_of",
    "fit",
    "is_base_of",
    "is_integer_scalar",
    "size_pairs",
    "size_values",
    "size_variables",
    "with_sizes",
    "without_value",
]

NodeType = TypeVar("NodeType", bound=Node)


class Fit(IntEnum):
    """Whether one type is a subtype of another."""

    NEVER = 0
    MAYBE = 1
    ALWAYS = 2


def _sizes(held: StructInfo) -> tuple[PrimExpr, ...] | None:
    match held:
        case TensorStructInfo():
            return held.sizes
        case ShapeStructInfo():
            return held.values
        case PrimStructInfo() if held.value is not None:
            return (held.value,)
    return None


def fields_of(held: StructInfo | None) -> tuple[Any, ...]:
    """Give the types of a call's results, whether it has one or a tuple of them."""
    return held.fields if isinstance(held, TupleStructInfo) else (held,)


def size_pairs(wanted: StructInfo, given: StructInfo) -> Iterator[tuple[PrimExpr, PrimExpr]]:
    """Yield the sizes that stand in the same place in two types."""
    if isinstance(wanted, TupleStructInfo) and isinstance(given, TupleStructInfo):
        for pair in zip(wanted.fields, given.fields, strict=False):
            yield from size_pairs(*pair)
    elif type(wanted) is type(given):
        yield from zip(_sizes(wanted) or (), _sizes(given) or (), strict=False)


def size_values(pairs: Iterable[tuple[PrimExpr, PrimExpr]]) -> dict[tir.Var, PrimExpr]:
    """Give each declared size that is a bare variable the first actual size that it meets."""
    values: dict[tir.Var, PrimExpr] = {}
    for declared, actual in pairs:
        if isinstance(declared, tir.Var):
            values.setdefault(declared, actual)
    return values


def definable_sizes(*types: StructInfo | None) -> list[tir.Var]:
    """List the variables that stand alone as a size, so that a value of the type fixes them."""
    sizes = (size for held in types if held is not None for size, _ in size_pairs(held, held))
    return list(dict.fromkeys(size for size in sizes if isinstance(size, tir.Var)))


def size_variables(*types: StructInfo | None) -> list[tir.Var]:
    """List the size variables that some types mention."""
    nodes = (node for held in types if held is not None for node in walk(held))
    return list(dict.fromkeys(node for node in nodes if isinstance(node, tir.Var)))


def _size_fit(wanted: PrimExpr, given: PrimExpr) -> Fit:
    if isinstance(wanted, tir.IntImm | tir.FloatImm) and type(given) is type(wanted):
        return Fit.ALWAYS if wanted.as_attribute() == given.as_attribute() else Fit.NEVER
    if wanted is given or Analyzer().can_prove_equal(wanted, given):
        return Fit.ALWAYS
    return Fit.NEVER if Analyzer().can_prove(wanted != given) else Fit.MAYBE


def _detail_fit(wanted: Any, given: Any, unknown: Any) -> Fit:
    if wanted in (unknown, given):
        return Fit.ALWAYS
    return Fit.MAYBE if given == unknown else Fit.NEVER


def fit(wanted: StructInfo, given: StructInfo) -> Fit:
    """Tell whether a value of the `given` type is of the `wanted` one."""
    if wanted is given or isinstance(wanted, ObjectStructInfo):
        return Fit.ALWAYS
    if type(wanted) is not type(given):
        return Fit.MAYBE if isinstance(given, ObjectStructInfo) else Fit.NEVER
    if isinstance(wanted, TupleStructInfo) and isinstance(given, TupleStructInfo):
        if len(wanted.fields) != len(given.fields):
            return Fit.NEVER
        return min(map(fit, wanted.fields, given.fields), default=Fit.ALWAYS)
    if isinstance(wanted, FuncStructInfo) and isinstance(given, FuncStructInfo):
        return _function_fit(wanted, given)
    fits = [
        _detail_fit(getattr(wanted, name, unknown), getattr(given, name, unknown), unknown)
        for name, unknown in (("dtype", ""), ("ndim", -1))
    ]
    if min(fits) is Fit.NEVER:
        return Fit.NEVER
    shape = getattr(wanted, "shape", None)
    if _sizes(wanted) is None:
        held_apart = shape is not None and shape is not getattr(given, "shape", None)
        return min(*fits, Fit.MAYBE if held_apart else Fit.ALWAYS)
    if _sizes(given) is None:
        return Fit.MAYBE
    return min([*fits, *(_size_fit(*pair) for pair in size_pairs(wanted, given))])


def _function_fit(wanted: FuncStructInfo, given: FuncStructInfo) -> Fit:
    if wanted.purity and not given.purity:
        return Fit.NEVER
    if wanted.params is None or given.params is None:
        return min(fit(wanted.ret, given.ret), Fit.ALWAYS if wanted.params is None else Fit.MAYBE)
    if len(wanted.params) != len(given.params):
        return Fit.NEVER
    same = structural_equal(wanted.replace(purity=given.purity), given, map_free_vars=True)
    return Fit.ALWAYS if same else Fit.MAYBE


def is_base_of(base: StructInfo, derived: StructInfo) -> bool:
    return fit(base, derived) is Fit.ALWAYS


def is_integer_scalar(held: StructInfo | None) -> bool:
    return isinstance(held, PrimStructInfo) and held.dtype.is_integer


def common_base(left: StructInfo, right: StructInfo) -> StructInfo:
    """Give the narrowest type that includes two others."""
    if is_base_of(left, right) or is_base_of(right, left):
        return left if is_base_of(left, right) else right
    match left, right:
        case TensorStructInfo() as one, TensorStructInfo() as other:
            dtype = one.dtype if one.dtype == other.dtype else ""
            if is_base_of(widened := one.replace(dtype=dtype), other):
                return widened
            return TensorStructInfo(None, dtype, None, one.ndim if one.ndim == other.ndim else -1)
        case ShapeStructInfo(ndim=rank), ShapeStructInfo(ndim=other_rank):
            return ShapeStructInfo(None, rank if rank == other_rank else -1)
        case PrimStructInfo(dtype=dtype), PrimStructInfo(dtype=other_dtype) if dtype == other_dtype:
            return PrimStructInfo(dtype)
        case TupleStructInfo(fields=ones), TupleStructInfo(fields=others) if len(ones) == len(
            others
        ):
            return TupleStructInfo(tuple(map(common_base, ones, others)))
    return ObjectStructInfo()


def erased(held: StructInfo, in_scope: Container[Any]) -> StructInfo:
    """Forget the shapes that mention a size, or a shape variable, that is not in scope."""
    if isinstance(held, TupleStructInfo):
        return held.map_children(lambda field: erased(field, in_scope))
    if isinstance(held, FuncStructInfo):
        return held
    if all(node in in_scope for node in walk(held) if isinstance(node, tir.Var | Var)):
        return held
    if isinstance(held, TensorStructInfo):
        spelt = None if held.sizes is None or isinstance(held.shape, ShapeExpr) else held.sizes
        return (
            held.replace(shape=None)
            if spelt is None
            else erased(held.replace(shape=spelt), in_scope)
        )
    return (
        held.replace(values=None) if isinstance(held, ShapeStructInfo) else held.replace(value=None)
    )


def without_value(held: StructInfo) -> StructInfo:
    """Forget what a scalar is, as the type of a variable that a loop changes must."""
    return PrimStructInfo(held.dtype) if isinstance(held, PrimStructInfo) else held


def with_sizes(root: NodeType, values: Mapping[Any, Any]) -> NodeType:
    """Put values in the place of size variables and Relax variables, all at once.

    A variable that the tree defines, and whose type changes, becomes one new variable.
    """
    if not values:
        return root
    sizes = {key: value for key, value in values.items() if isinstance(key, tir.Var)}
    variables = {key: value for key, value in values.items() if isinstance(key, Var)}
    analyzer = Analyzer()

    def replace(node: Node) -> Node | None:
        if isinstance(node, PrimExpr):
            changed = tir.substitute(node, sizes)
            return node if changed is node else analyzer.simplify(changed)
        if isinstance(node, Var):
            if node not in variables:
                variables[node] = node.map_parts(lambda part: rewrite(part, before=replace))
            return cast(Node, variables[node])
        return node if isinstance(node, tir.PrimFunc) else None

    return rewrite(root, before=replace)

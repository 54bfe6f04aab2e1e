"""New arrays from a formula of their indices, broadcasting, and assignment."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....ir import tir
from ....ir.dtype import INT64
from ....ir.tir import PrimExpr, Var, op
from ....ir.tir.intrinsics import select
from ....ir.traversal import post_order
from ..errors import Unsupported
from ..program.builder import current, index
from ..program.statements import Store, are_equal, symbols_of
from ..program.stretching import STEP
from .elements import Dtype, Element, cast, part_dtype, parts_of
from .scalars import as_element, dtype_of, is_scalar, scalar
from .values import Array, Indices, Scalar, Storage

__all__ = [
    "COUNT",
    "Order",
    "as_array",
    "broadcast_extents",
    "broadcast_to",
    "compute",
    "copy_of",
    "empty",
    "fill",
    "is_same_view",
    "mapped",
    "order_of",
    "store",
]

Order = Sequence[int] | None
"""The axes in order of falling strides. None is C order."""
COUNT = "selected"
"""The name of each variable that counts the true elements of a mask."""


def empty(extents: Indices, dtype: Dtype, order: Order = None) -> Array:
    builder, dtype = current(), dtype.newbyteorder("=") if not dtype.isnative else dtype
    extents = [builder.simplified(index(each)) for each in extents]
    axes = range(len(extents)) if order is None else order
    shape = [extents[axis] for axis in axes]
    planes = [builder.declare(shape, part_dtype(dtype)) for _ in range(1 + (dtype.kind == "c"))]
    storage = Storage(planes, dtype, builder.clock())
    return Array(storage, extents, lambda at: [at[axis] for axis in axes])


def store(target: Array, indices: Indices, element: Element, **fields: Any) -> None:
    """Write one element. Unlike `aliases.assign`, it tells no other array of that."""
    parts = parts_of(cast(element, target.dtype))
    for (buffer, at), value in zip(target.places(indices), parts, strict=True):
        current().emit(Store(buffer, at, value, span=current().span, **fields))


def fill(target: Array, element: Callable[..., Element], *, is_move: bool = False) -> None:
    """Write all elements, from a formula that does not read them."""
    with current().box(target.extents) as (axes, at):
        store(target, at, element(*at), axes=axes, is_move=is_move)


def compute(
    extents: Indices, dtype: Dtype, element: Callable[..., Element], order: Order = None
) -> Array:
    """Give a new array. `element(*indices)` gives TIR, and must add no statement."""
    fill(result := empty(extents, dtype, order), element)
    return result


def copy_of(array: Array, dtype: Dtype | None = None) -> Array:
    return compute(
        array.extents, array.dtype if dtype is None else dtype, array.at, order_of(array)
    )


def _probe(array: Array) -> list[PrimExpr]:
    return [index(0) if op.is_constant(each, 1) else Var("i", INT64) for each in array.extents]


def is_same_view(first: Array, second: Array) -> bool:
    if first.storage is not second.storage or first.part != second.part:
        return False
    at = _probe(first)
    return are_equal(first.extents, second.extents) and are_equal(
        first.locate(at), second.locate(at)
    )


def order_of(*arrays: Array) -> Order:
    """Give the order in memory that some arrays of one shape share, as NumPy's "K" does."""
    orders = {_own_order(each) for each in arrays if each.ndim > 1} - {None}
    return orders.pop() if len(orders) == 1 else None


def _own_order(array: Array) -> tuple[int, ...] | None:
    """Give None for a broadcast operand, which has no say."""
    at = _probe(array)
    used = [symbols_of(each) for each in array.locate(at)]
    ranks = array.storage.ranks or range(len(used))
    places = {}
    for axis, var in enumerate(at):
        if isinstance(var, Var):
            if not (moving := [ranks[k] for k, each in enumerate(used) if var in each]):
                return None
            places[axis] = max(moving)
    moved = iter(sorted(places, key=places.__getitem__))
    return tuple(next(moved) if axis in places else axis for axis in range(array.ndim))


def _may_stretch(own: PrimExpr, other: PrimExpr) -> bool:
    """Tell whether an axis is likely enough to be repeated that no guess is made against it.

    Slices that an array's end may cut short, as in `a[p : p + 8] * b`, are guessed to agree.
    """
    builder = current()
    if builder.example(own) is not None:
        return False
    if builder.proves(own <= 1) or any(each.name == COUNT for each in symbols_of(own, other)):
        return True
    clipped = [each for each in (own, other) if _is_clipped(each)]
    return not clipped or (len(clipped) == 1 and isinstance(clipped[0], tir.Min))  # As `a[:k]` is.


def _is_clipped(extent: PrimExpr) -> bool:
    return any(isinstance(each, tir.Min | tir.Max | tir.Select) for each in post_order(extent))


def _common_extent(first: PrimExpr, second: PrimExpr) -> PrimExpr:
    builder = current()
    if op.is_constant(second, 1) or first is second:
        return first
    if op.is_constant(first, 1):
        return second
    if builder.expects(op.equal(first, second)):
        return second if isinstance(second, tir.IntImm) else first
    for one, other in ((first, second), (second, first)):
        if builder.expects(op.equal(one, 1)):
            return other
    if all(builder.example(each) is not None for each in (first, second)):
        builder.require(
            op.equal(first, second), ValueError, "operands could not be broadcast together"
        )
    is_likely = _may_stretch(first, second) or _may_stretch(second, first)
    if not is_likely and builder.guesses(op.equal(first, second)):
        return first
    for each in (first, second):  # `broadcast_to` makes the checks.
        if builder.expects(op.not_equal(each, 1)):
            return each
    return select(op.equal(first, 1), second, first)


def broadcast_extents(*shapes: Indices) -> list[PrimExpr]:
    extents = [index(1)] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis in range(-len(shape), 0):
            extents[axis] = _common_extent(extents[axis], shape[axis])
    return extents


def _broadcast_axis(own: PrimExpr, wanted: PrimExpr) -> Callable[[PrimExpr], PrimExpr]:
    """Give a function from an index of the result to the operand's."""
    builder, is_same, is_unit = current(), op.equal(own, wanted), op.equal(own, 1)
    message = "an array could not be broadcast into the shape that it is needed in"
    if own is wanted or (not op.is_constant(own, 1) and builder.expects(is_same)):
        return index
    if is_repeated := builder.decide(is_unit):
        return lambda at: index(0)
    if is_repeated is False:
        builder.require(is_same, ValueError, message)
        return index
    if not _may_stretch(own, wanted) and builder.guesses(is_same):
        return index
    builder.require(op.logical_or(is_unit, is_same), ValueError, message)
    if isinstance(step := builder.let(index(is_same), STEP), Var):
        builder.limit(step, 0, 1)
    return lambda at: at * step


def broadcast_to(array: Array, extents: Indices) -> Array:
    if array.ndim > len(extents):
        raise ValueError("an array cannot be broadcast to fewer dimensions")
    added = len(extents) - array.ndim
    axes = list(map(_broadcast_axis, array.extents, extents[added:]))
    return array.viewed(extents, lambda *at: [own(at[added + k]) for k, own in enumerate(axes)])


def mapped(
    function: Callable[..., Element], operands: Sequence[Any], dtypes: Sequence[Dtype], dtype: Dtype
) -> Any:
    """Apply a function to the elements of operands that broadcast, each in a dtype.

    As in NumPy, the result is a scalar if it has no dimensions.
    """
    operands = [each if is_scalar(each) else as_array(each) for each in operands]
    extents = broadcast_extents(*(each.extents for each in operands if isinstance(each, Array)))
    sources = [
        broadcast_to(each, extents) if isinstance(each, Array) else as_element(each, own)
        for each, own in zip(operands, dtypes, strict=True)
    ]

    def element(*at: PrimExpr) -> Element:
        pairs = zip(sources, dtypes, strict=True)
        return function(*(e.at(*at, dtype=own) if isinstance(e, Array) else e for e, own in pairs))

    if not extents:
        return scalar(element(), dtype)
    order = order_of(*(each for each in sources if isinstance(each, Array)))
    return compute(extents, dtype, element, order)


def as_array(value: Any, dtype: Dtype | None = None) -> Array:
    """Do as `np.asarray` does."""
    if isinstance(value, Array):
        return value if dtype is None or dtype == value.dtype else copy_of(value, dtype)
    if is_scalar(value):
        if dtype is None:
            dtype = np.asarray(value).dtype if type(value) is int else dtype_of(value)
        element = as_element(value, dtype)
        return compute((), dtype, lambda: element)
    if not isinstance(value, list | tuple):
        made = current().call(np.asarray, value, dtype) if isinstance(value, range) else None
        if not isinstance(made, Array):
            raise Unsupported(f"a {type(value).__name__} cannot be made an array here")
        return made
    if not any(isinstance(each, Array | Scalar) for each in _leaves(value)):
        constant: Array = current().call(np.asarray, value, dtype)
        return constant
    return _stacked(value, dtype)


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [leaf for each in value for leaf in _leaves(each)]
    return [value]


def _stacked(items: Sequence[Any], dtype: Dtype | None) -> Array:
    own = np.result_type(*map(dtype_of, _leaves(items))) if dtype is None else dtype
    rows = [each if is_scalar(each) else as_array(each, own) for each in items]
    extents, *others = (each.extents if isinstance(each, Array) else () for each in rows)
    message = "the items of an array have different shapes"
    for other in others:
        if len(other) != len(extents):
            raise ValueError(message)
        for pair in zip(extents, other, strict=True):
            current().require(op.equal(*pair), ValueError, message)
    result = empty([index(len(rows)), *extents], own)
    for place, row in enumerate(rows):
        if isinstance(row, Array):
            fill(result.viewed(extents, lambda *at: (place, *at)), row.at)  # noqa: B023
        else:
            store(result, [index(place)], as_element(row, own))
    return result

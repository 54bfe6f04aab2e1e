"""Reductions along axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from .. import te, tir
from ..dtype import FLOAT64, INT32, INT64, DataType
from ..te import Tensor
from ..tir import PrimExpr, op
from ..tir.intrinsics import MATH_FUNCTIONS, all_of, any_of, if_then_else, select
from .definition import Family
from .layouts import reduced_axes
from .shapes import (
    accumulation_dtype,
    axes_of,
    axis_of,
    cast_to,
    elementwise,
    product_of,
    reduction,
    required,
    shown,
    stage,
)

__all__ = [
    "OPERATORS",
    "Axes",
    "axes_as_tuple",
    "extreme_index",
    "mean",
    "precedes",
    "std",
    "variance",
]

OPERATORS = Family("relax")

Axes: TypeAlias = int | Sequence[int] | None


def axes_as_tuple(axis: Any, **others: Any) -> dict[str, Any]:
    """Normalize one axis to a tuple of one."""
    return {"axis": axis if axis is None or isinstance(axis, Iterable) else (axis,)}


def _over(x: Tensor, axis: Axes, keepdims: bool, reducer: Any, term: Callable[..., Any]) -> Tensor:
    places, name = axes_of(axis, x.ndim), f"{x.name}_red"
    if not places or not all(op.is_constant(x.shape[place], 1) for place in places):
        return reduction(reducer, x.shape, term, places, name, keepdims)
    # One term is its own total. As a map, it is inlined, and may be transposed in tiles.
    kept = [place for place in range(x.ndim) if keepdims or place not in places]

    def only(*indices: PrimExpr) -> Any:
        at = dict(zip(kept, indices, strict=True))
        return term(*(at.get(place, tir.const(0, INT64)) for place in range(x.ndim)))

    return stage([x.shape[place] for place in kept], only, name)


def _folded(x: Tensor, axis: Axes, keepdims: bool, reducer: Any, dtype: DataType) -> Tensor:
    return _over(x, axis, keepdims, reducer, lambda *at: op.cast(x(*at), dtype))


def _nonempty(x: Tensor, axis: Axes) -> Tensor:
    """As in NumPy, there is no greatest or least of no elements."""
    condition = all_of(*(x.shape[place] > 0 for place in axes_of(axis, x.ndim)))
    if isinstance(condition, tir.IntImm):
        return required(x, condition, f"the shape {shown(x.shape)} has nothing to reduce")
    return x


def _reduction(name: str, reducer: Any, doc: str, *, rounds: bool) -> None:
    def compute(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
        if not rounds:
            return _folded(_nonempty(x, axis), axis, keepdims, reducer, x.dtype)
        return cast_to(_folded(x, axis, keepdims, reducer, accumulation_dtype(x.dtype)), x.dtype)

    compute.__doc__ = f"{doc} over some axes, or over all."
    OPERATORS.define(name, canonical=axes_as_tuple, layout=reduced_axes)(compute)


_reduction("sum", te.total, "Add the elements", rounds=True)
_reduction("prod", te.product, "Multiply the elements", rounds=True)
_reduction("max", te.maximum, "Give the greatest element, or NaN if one is,", rounds=False)
_reduction("min", te.minimum, "Give the least element, or NaN if one is,", rounds=False)


def _average(x: Tensor, axis: Axes, keepdims: bool, term: Callable[..., PrimExpr]) -> Tensor:
    total = _over(x, axis, keepdims, te.total, term)
    count = product_of(op.cast(x.shape[place], INT64) for place in axes_of(axis, x.ndim))
    return elementwise(lambda value: value / op.cast(count, value.dtype), total, name="T_divide")


def _wide_mean(x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    wide = accumulation_dtype(x.dtype) if x.dtype.is_float else FLOAT64
    return _average(x, axis, keepdims, lambda *at: op.cast(x(*at), wide))


def _wide_variance(x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    # Two passes: the mean of squares less the square of the mean would cancel.
    places, centre = axes_of(axis, x.ndim), _wide_mean(x, axis, keepdims=False)

    def squared(*at: PrimExpr) -> PrimExpr:
        others = (index for place, index in enumerate(at) if place not in places)
        distance = op.cast(x(*at), centre.dtype) - centre(*others)
        return distance * distance

    return _average(x, axis, keepdims, squared)


@OPERATORS.define(canonical=axes_as_tuple, layout=reduced_axes)
def mean(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Average over some axes, or over all. The mean of integers rounds towards zero."""
    return cast_to(_wide_mean(x, axis, keepdims), x.dtype)


@OPERATORS.define(canonical=axes_as_tuple, layout=reduced_axes)
def variance(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Average the squared distances from the mean."""
    return cast_to(_wide_variance(x, axis, keepdims), x.dtype)


@OPERATORS.define(canonical=axes_as_tuple, layout=reduced_axes)
def std(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Give the square root of the variance."""
    root = MATH_FUNCTIONS["sqrt"]
    return elementwise(lambda v: op.cast(root(v), x.dtype), _wide_variance(x, axis, keepdims))


def precedes(a: PrimExpr, b: PrimExpr) -> PrimExpr:
    """Tell whether `a` sorts strictly before `b`. NaN comes last."""
    is_nan = MATH_FUNCTIONS["isnan"]
    return any_of(a < b, all_of(is_nan(b), op.logical_not(is_nan(a))))


def extreme_index(
    x: Tensor, axis: Axes, keepdims: bool, *, greatest: bool, last: bool = False
) -> Tensor:
    """Give the flat index, over some axes, of the first or the last extreme element.

    It takes two plain reductions, which a schedule may split and vectorize.
    """
    places = sorted(axes_of(axis, x.ndim))
    best = _folded(_nonempty(x, axis), axis, False, te.maximum if greatest else te.minimum, x.dtype)
    count = math.prod(op.constant_of(x.shape[place]) or math.inf for place in places)
    if count == 1:
        return stage(x.shape if keepdims else best.shape, lambda *at: tir.const(0, INT64), "first")
    # Where vectors run along the search, int32 doubles their lanes. AVX2 has no int64 minimum.
    dtype = INT32 if count < 2**31 and x.ndim - 1 in places else INT64
    reducer, identity = (te.maximum, -1) if last else (te.minimum, dtype.limits[1])

    def place_if_best(*at: PrimExpr) -> PrimExpr:
        flat: PrimExpr = tir.const(0, INT64)
        for place in places:
            flat = flat * x.shape[place] + at[place]
        wanted = best(*(index for place, index in enumerate(at) if place not in places))
        is_equal, is_nan = op.equal(x(*at), wanted), MATH_FUNCTIONS["isnan"]

        def place_if(is_best: PrimExpr) -> PrimExpr:
            return select(is_best, op.cast(flat, dtype), identity)

        if x.ndim - 1 in places and x.dtype.is_float:  # A whole row needs just one of the tests.
            return if_then_else(is_nan(wanted), place_if(is_nan(x(*at))), place_if(is_equal))
        return place_if(any_of(is_equal, is_nan(x(*at))))

    return cast_to(_over(x, axis, keepdims, reducer, place_if_best), INT64)


def _search(name: str, *, greatest: bool) -> None:
    def compute(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
        place = None if axis is None else axis_of(axis, x.ndim)
        return extreme_index(x, place, keepdims, greatest=greatest)

    compute.__doc__ = (
        f"Give the index of the first {'greatest' if greatest else 'least'} element, or of the "
        "first NaN, along an axis or in the flattened tensor."
    )
    OPERATORS.define(name, dtype="int64")(compute)


_search("argmax", greatest=True)
_search("argmin", greatest=False)

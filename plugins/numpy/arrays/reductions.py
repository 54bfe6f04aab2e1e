"""Combining elements along axes, and sums of products."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ....ir import tir
from ....ir.tir import PrimExpr, op
from ..errors import Unsupported
from ..program.builder import current, index
from ..program.statements import Reduction, Store
from .elements import Complex, Dtype, Element, cast, constant, part_dtype, parts_of
from .maps import Order, as_array, broadcast_extents, broadcast_to, compute, empty, store
from .scalars import scalar
from .values import Array, Indices

__all__ = ["COMBINERS", "Term", "can_reduce", "contracted", "identity_of", "reduced", "unwrapped"]

Term = tuple[Array, Sequence[Hashable]]
"""An array with a label for each axis, as in `einsum`."""

COMBINERS: dict[np.ufunc, Callable[[Any, Any], PrimExpr]] = {
    np.add: op.add,
    np.multiply: op.multiply,
    np.maximum: op.maximum,
    np.minimum: op.minimum,
    np.logical_or: op.maximum,
    np.logical_and: op.minimum,
    np.bitwise_and: op.bitwise_and,
    np.bitwise_or: op.bitwise_or,
    np.bitwise_xor: op.bitwise_xor,
}
"""The ufuncs whose terms may be taken in any order."""


def identity_of(ufunc: np.ufunc, dtype: Dtype) -> Element:
    """Give what leaves any element as it is. For a maximum, that is the least there is."""
    if ufunc.identity is not None:
        return constant(np.int64(ufunc.identity), dtype)
    part, side = part_dtype(dtype), int(ufunc is np.minimum)
    return tir.const((-math.inf, math.inf)[side] if part.is_float else part.limits[side], part)


def can_reduce(ufunc: np.ufunc, dtype: Dtype) -> bool:
    return ufunc in COMBINERS and (dtype.kind != "c" or ufunc is np.add)


def _widened(dtype: Dtype) -> Dtype:
    """Give the dtype of a running total. Half precision rounds once, at the result."""
    return np.dtype(np.float32) if part_dtype(dtype).is_float and dtype.itemsize < 4 else dtype


def reduced(
    ufunc: np.ufunc,
    extents: Indices,
    axes: Iterable[int],
    dtype: Dtype,
    term: Callable[..., Element],
    order: Order = None,
) -> Array:
    """Combine `term(*indices)` over some axes of a box. `order` is the box's."""
    if not can_reduce(ufunc, dtype):
        raise Unsupported(f"`{ufunc.__name__}` cannot reduce {dtype} here")
    builder, over = current(), sorted(axes)
    kept = [axis for axis in range(len(extents)) if axis not in over]
    wide = _widened(dtype)
    own_order = order and [kept.index(axis) for axis in order if axis in kept]
    result = empty([extents[axis] for axis in kept], wide, own_order)
    with builder.box(result.extents) as (outer, at):
        with builder.box([extents[axis] for axis in over], "k") as (inner, steps):
            indices = dict(zip([*kept, *over], [*at, *steps], strict=True))
            value = cast(cast(term(*map(indices.get, range(len(extents)))), dtype), wide)
        parts = zip(
            result.places(at), parts_of(value), parts_of(identity_of(ufunc, wide)), strict=True
        )
        for (buffer, place), part, start in parts:
            reduction = Reduction(inner, COMBINERS[ufunc], start)
            builder.emit(Store(buffer, place, part, outer, reduction, span=builder.span))
    return as_array(result, dtype)


def unwrapped(array: Array) -> Any:
    """Give a scalar for an array with no dimensions, as NumPy's functions do."""
    return array if array.ndim else scalar(array.at(), array.dtype)


def contracted(terms: Sequence[Term], output: Sequence[Hashable], dtype: Dtype) -> Array:
    """Sum the products of some arrays over the labels that `output` lacks. They broadcast."""
    sizes: dict[Hashable, PrimExpr] = {}
    for array, labels in terms:
        for label, extent in zip(labels, array.extents, strict=True):
            (sizes[label],) = broadcast_extents([sizes.get(label, index(1))], [extent])
    names = [*output, *(label for label in sizes if label not in output)]
    if dtype.kind == "c" and len(terms) == 2 and len(names) > len(output):
        if all(set(names) - set(labels) for _, labels in terms):
            return _by_real_products(terms, output, dtype)
    terms = [(broadcast_to(array, [sizes[k] for k in labels]), labels) for array, labels in terms]
    wide, is_logical = _widened(dtype), dtype.kind == "b"

    def product(*at: PrimExpr) -> Element:
        places = dict(zip(names, at, strict=True))
        factors = (each.at(*map(places.get, labels), dtype=wide) for each, labels in terms)
        return reduce(operator.and_ if is_logical else operator.mul, factors)

    extents, axes = [sizes[k] for k in names], range(len(output), len(names))
    if not axes:
        return compute(extents, dtype, product)
    ufunc = np.logical_or if is_logical else np.add
    return as_array(reduced(ufunc, extents, axes, wide, product), dtype)


def _by_real_products(terms: Sequence[Term], output: Sequence[Hashable], dtype: Dtype) -> Array:
    """Multiply complex matrices as one real product of their stacked parts, which can be tiled."""
    real = part_dtype(dtype).numpy

    def stacked(array: Array) -> Array:
        planes = empty([index(2), *array.extents], real)
        with current().box(array.extents) as (axes, at):
            for which, part in enumerate(parts_of(array.at(*at, dtype=dtype))):
                store(planes, [index(which), *at], part, axes=axes)
        return planes

    parts = object(), object()
    pairs = [(stacked(a), [part, *labels]) for part, (a, labels) in zip(parts, terms, strict=True)]
    four = contracted(pairs, [*parts, *output], real)

    def element(*at: PrimExpr) -> Complex:
        ac, ad, bc, bd = (four.at(i, j, *at) for i in (0, 1) for j in (0, 1))
        return Complex(ac - bd, ad + bc)

    return compute(four.extents[2:], dtype, element)

"""Operators that rearrange elements."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

from .. import te, tir
from ..arith import simplify_index
from ..error import InvalidValueError
from ..te import Tensor
from ..tir import PrimExpr, op
from ..tir.intrinsics import if_then_else
from .definition import Family, Shape, Trait
from .layouts import axis_attributes
from .shapes import (
    accumulation_dtype,
    as_shape,
    axes_of,
    axis_of,
    broadcast_reader,
    cast_to,
    clamped_index,
    conformed,
    product_of,
    replaced,
    required,
    same_dtype,
    same_size,
    shown,
    simplified,
    stage,
)
from .statistical import Axes, axes_as_tuple

__all__ = [
    "OPERATORS",
    "broadcast_to",
    "collapse_sum_like",
    "collapse_sum_to",
    "concat",
    "expand_dims",
    "flatten",
    "flip",
    "matrix_transposed",
    "permute_dims",
    "rearranged",
    "repeat",
    "reshape",
    "split",
    "squeeze",
    "stack",
    "tile",
]

OPERATORS = Family("relax")


def _exact_quotient(dividends: Iterable[PrimExpr], divisors: Iterable[PrimExpr]) -> PrimExpr:
    """Divide products, cancelling first: nothing else knows that `n * 6 // n` is 6."""
    above, below = list(dividends), []
    for size in divisors:
        place = next((k for k, other in enumerate(above) if same_size(size, other)), None)
        if place is None:
            below.append(size)
        else:
            del above[place]
    return simplify_index(product_of(above) // product_of(below))


def _resolved_shape(old: Sequence[PrimExpr], shape: Any) -> list[PrimExpr]:
    sizes = list(tir.as_exprs(shape if isinstance(shape, Iterable) else [shape]))
    if not any(op.is_constant(size, 0) for size in old):
        sizes = [
            old[place] if op.is_constant(size, 0) and place < len(old) else size
            for place, size in enumerate(sizes)
        ]
    unknown = [place for place, size in enumerate(sizes) if op.is_constant(size, -1)]
    if len(unknown) > 1:
        raise InvalidValueError(f"the shape {shown(sizes)} has more than one -1")
    for place in unknown:
        sizes[place] = _exact_quotient(old, replaced(sizes, place))
    return as_shape(sizes)


def _groups(old: Sequence[PrimExpr], new: Sequence[PrimExpr]) -> list[tuple[range, range]]:
    """Cut two shapes of one size into the shortest runs of dimensions that hold as much."""
    cuts = [(0, 0)]
    for i in range(1, len(old)):
        first, second = cuts[-1]
        count = product_of(old[first:i])
        ends = (j for j in range(second, len(new)) if same_size(count, product_of(new[second:j])))
        if (j := next(ends, None)) is not None:
            cuts.append((i, j))
    cuts.append((len(old), len(new)))
    return [(range(a[0], b[0]), range(a[1], b[1])) for a, b in pairwise(cuts)]


@OPERATORS.define(traits=Trait.RESHAPE)
def reshape(x: Tensor, shape: Shape) -> Tensor:
    """Give the same elements, in row-major order, another shape.

    One size may be -1, for whatever is left. Unless `x` is empty, 0 keeps the size in that place.
    """
    sizes = _resolved_shape(x.shape, shape)
    message = f"the shape {shown(x.shape)} cannot be reshaped to {shown(sizes)}"
    return rearranged(required(x, op.equal(product_of(x.shape), product_of(sizes)), message), sizes)


def rearranged(x: Tensor, sizes: Sequence[PrimExpr]) -> Tensor:
    """Reshape to sizes that are known to hold as many elements."""
    if any(op.is_constant(size, 0) for size in x.shape):
        return stage(sizes, lambda *at: tir.const(0, x.dtype), "T_reshape")

    def element(*at: PrimExpr) -> PrimExpr:
        indices: list[Any] = [0] * x.ndim
        for old, new in _groups(x.shape, sizes):
            flat: PrimExpr = tir.const(0)
            for place in new:
                flat = flat if op.is_constant(sizes[place], 1) else flat * sizes[place] + at[place]
            moving = [place for place in old if not op.is_constant(x.shape[place], 1)]
            for place in moving:
                index = flat // product_of(x.shape[place + 1 : old.stop])
                indices[place] = index if place == moving[0] else index % x.shape[place]
        return x(*indices)

    return stage(sizes, element, "T_reshape")


@OPERATORS.define(traits=Trait.RESHAPE)
def flatten(x: Tensor) -> Tensor:
    """Give all the elements as a vector."""
    return reshape(x, [product_of(x.shape)])


@OPERATORS.define(kernel_name="transpose")
def permute_dims(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """Put the dimensions in another order, or reverse them."""
    order = list(range(x.ndim))[::-1] if axes is None else axes_of(axes, x.ndim)
    if len(order) != x.ndim:
        raise InvalidValueError(
            f"the axes {shown(order)} do not permute the shape {shown(x.shape)}"
        )
    return stage(
        [x.shape[place] for place in order],
        lambda *at: x(*(at[order.index(place)] for place in range(x.ndim))),
        "T_transpose",
    )


def matrix_transposed(x: Tensor, is_wanted: bool) -> Tensor:
    """Swap the last two dimensions, if a flag such as `transpose_a` is set."""
    return permute_dims(x, [*range(x.ndim - 2), -1, -2]) if is_wanted else x


@OPERATORS.define(canonical=axes_as_tuple, traits=Trait.RESHAPE)
def expand_dims(x: Tensor, axis: int | Sequence[int]) -> Tensor:
    """Insert dimensions of size 1, at these axes of the result."""
    ndim = x.ndim + (len(axis) if isinstance(axis, Sequence) else 1)
    added, sizes = axes_of(axis, ndim), iter(x.shape)
    return stage(
        [1 if place in added else next(sizes) for place in range(ndim)],
        lambda *at: x(*(index for place, index in enumerate(at) if place not in added)),
        "expand_dims",
    )


@OPERATORS.define(canonical=axes_as_tuple, traits=Trait.RESHAPE)
def squeeze(x: Tensor, axis: Axes = None) -> Tensor:
    """Drop dimensions of size 1: those named, or all whose size is the constant 1."""
    units = [place for place, size in enumerate(x.shape) if op.is_constant(size, 1)]
    dropped = units if axis is None else axes_of(axis, x.ndim)
    kept = [place for place in range(x.ndim) if place not in dropped]
    source = conformed(
        x,
        [size if place in kept else 1 for place, size in enumerate(x.shape)],
        f"the axes {shown(dropped)} of the shape {shown(x.shape)} do not all have size 1",
    )
    return stage(
        [x.shape[place] for place in kept],
        lambda *at: source(*(at[kept.index(k)] if k in kept else 0 for k in range(x.ndim))),
        "T_squeeze",
    )


@OPERATORS.define()
def broadcast_to(x: Tensor, shape: Shape) -> Tensor:
    """Repeat the dimensions of size 1, and add leading ones, to fill a shape."""
    sizes = as_shape(shape)
    return stage(sizes, broadcast_reader(x, sizes), "T_broadcast_to")


def _alike(tensors: Sequence[Tensor], free_axis: int | None) -> list[Tensor]:
    """Check that tensors have one dtype and, but for an axis, one shape."""
    same_dtype(*tensors)
    message = f"the shapes {', '.join(shown(x.shape) for x in tensors)} cannot be joined"
    if len({x.ndim for x in tensors}) > 1:
        raise InvalidValueError(message)
    shape = tensors[0].shape
    return [
        conformed(x, [x.shape[k] if k == free_axis else s for k, s in enumerate(shape)], message)
        for x in tensors
    ]


def _first_of(tensors: Sequence[Tensor]) -> Tensor:
    if not tensors:
        raise InvalidValueError("there are no tensors to join")
    return tensors[0]


def _piece_at(index: PrimExpr, starts: Sequence[Any], pieces: Sequence[PrimExpr]) -> PrimExpr:
    """Choose by bisection, so that many pieces make neither a deep nor a slow expression."""
    if len(pieces) == 1:
        return pieces[0]
    half = len(pieces) // 2
    before = _piece_at(index, starts[:half], pieces[:half])
    return if_then_else(
        index < starts[half], before, _piece_at(index, starts[half:], pieces[half:])
    )


@OPERATORS.define(layout=axis_attributes("axis"), kernel_name="concatenate")
def concat(tensors: Sequence[Tensor], axis: int | None = 0) -> Tensor:
    """Join tensors along an axis. With None, they are flattened first."""
    tensors = list(map(flatten, tensors)) if axis is None else tensors
    along = axis_of(axis or 0, _first_of(tensors).ndim)
    parts = _alike(tensors, along)
    parts = [x for x in parts if not op.is_constant(x.shape[along], 0)] or parts[:1]
    *starts, total = accumulate((x.shape[along] for x in parts), op.add, initial=tir.const(0))

    def element(*at: PrimExpr) -> PrimExpr:
        pairs = zip(parts, starts, strict=True)
        pieces = [x(*replaced(at, along, at[along] - start)) for x, start in pairs]
        return _piece_at(at[along], starts, pieces)

    return stage(replaced(tensors[0].shape, along, simplify_index(total)), element, "T_concat")


@OPERATORS.define()
def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    shape = _first_of(tensors).shape
    axis, parts = axis_of(axis, len(shape) + 1), _alike(tensors, None)

    def element(*at: PrimExpr) -> PrimExpr:
        return _piece_at(at[axis], range(len(parts)), [x(*replaced(at, axis)) for x in parts])

    return stage([*shape[:axis], len(parts), *shape[axis:]], element, "T_stack")


@OPERATORS.define(layout=axis_attributes("axis"))
def split(x: Tensor, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Cut along an axis: at some indices, or into a number of parts, the last of them smaller."""
    axis = axis_of(axis, x.ndim)
    size = x.shape[axis]
    if isinstance(indices_or_sections, Iterable):
        cuts = [clamped_index(index, size, 0, size) for index in indices_or_sections]
    elif (count := int(indices_or_sections)) > 0:
        cuts = [op.minimum(op.ceildiv(size, count) * k, size) for k in range(1, count)]
    else:
        raise InvalidValueError(f"the shape {shown(x.shape)} cannot be split into {count} parts")

    def part(start: PrimExpr, stop: PrimExpr) -> Tensor:
        shape = replaced(x.shape, axis, simplified(op.maximum(stop - start, 0), x.shape))
        return stage(shape, lambda *at: x(*replaced(at, axis, at[axis] + start)), "T_split")

    ends = [simplified(cut, x.shape) for cut in (tir.const(0), *cuts, size)]
    return [part(*pair) for pair in pairwise(ends)]


@OPERATORS.define()
def flip(data: Tensor, axis: Axes = None) -> Tensor:
    """Reverse the order of the elements along some axes, or along all."""
    places = axes_of(axis, data.ndim)

    def element(*at: PrimExpr) -> PrimExpr:
        return data(*(data.shape[k] - 1 - i if k in places else i for k, i in enumerate(at)))

    return stage(data.shape, element, "T_reverse")


@OPERATORS.define()
def repeat(data: Tensor, repeats: int, axis: int | None = None) -> Tensor:
    """Repeat each element along an axis, or in the flattened tensor."""
    x = flatten(data) if axis is None else data
    along, (count,) = axis_of(axis or 0, x.ndim), as_shape([repeats])
    return stage(
        replaced(x.shape, along, x.shape[along] * count),
        lambda *at: x(*replaced(at, along, at[along] // count)),
        "T_repeat",
    )


@OPERATORS.define(canonical=lambda repeats: {"repeats": as_shape(repeats)})
def tile(data: Tensor, repeats: int | Sequence[int]) -> Tensor:
    """Lay copies of the whole side by side, so many along each of the last axes."""
    counts = as_shape(repeats)
    counts = [*[tir.const(1)] * (data.ndim - len(counts)), *counts]
    added = len(counts) - data.ndim

    def index_in(size: PrimExpr, count: PrimExpr, index: PrimExpr) -> PrimExpr:
        return index if op.is_constant(count, 1) else index % size

    return stage(
        [*counts[:added], *map(op.multiply, data.shape, counts[added:])],
        lambda *at: data(*map(index_in, data.shape, counts[added:], at[added:])),
        "T_tile",
    )


@OPERATORS.define()
def collapse_sum_to(data: Tensor, shape: Shape) -> Tensor:
    """Sum over the leading axes, and those whose size in the shape is the constant 1."""
    sizes = as_shape(shape)
    message = f"the shape {shown(data.shape)} does not collapse to {shown(sizes)}"
    padded = [*[tir.const(1)] * (data.ndim - len(sizes)), *sizes]
    over = {
        place: te.reduce_axis((0, size), f"k{place}")
        for place, size in enumerate(data.shape)
        if op.is_constant(padded[place], 1)
    }
    x = conformed(data, [data.shape[k] if k in over else s for k, s in enumerate(padded)], message)

    def element(*at: PrimExpr) -> Any:
        value = x(*(over[k].var if k in over else at[k - x.ndim] for k in range(x.ndim)))
        return te.total(op.cast(value, accumulation_dtype(x.dtype)), list(over.values()))

    return cast_to(stage(sizes, element, f"{data.name}_red"), data.dtype)


@OPERATORS.define()
def collapse_sum_like(data: Tensor, collapse_target: Tensor) -> Tensor:
    """Apply `collapse_sum_to` with another tensor's shape."""
    return collapse_sum_to(data, collapse_target.shape)

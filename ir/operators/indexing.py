"""Operators that pick elements, or write them, by index.

An index that is read from a tensor counts from the end if it is negative. One that is out of
range raises `IndexError` when the kernel runs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import te, tir
from ..dtype import INT64
from ..error import InvalidTypeError, InvalidValueError
from ..te import Tensor
from ..tir import Buffer, PrimExpr, Stmt, op
from ..tir.intrinsics import all_of, checked_index, select
from .definition import Family, Scalar
from .layouts import axis_attributes
from .manipulate import broadcast_to, flatten
from .shapes import (
    as_shape,
    axes_of,
    axis_of,
    broadcast_shape,
    clamped_index,
    conformed,
    is_provable,
    replaced,
    required,
    same_dtype,
    same_size,
    shown,
    simplified,
    stage,
)
from .statements import copied, loops, store, tasks

__all__ = [
    "OPERATORS",
    "gather_elements",
    "gather_nd",
    "index_put",
    "one_hot",
    "scatter_elements",
    "scatter_nd",
    "slice_scatter",
    "strided_set",
    "strided_slice",
    "take",
]

OPERATORS = Family("relax")

_FAR = 2**31 - 1
"""From here up, a bound means "to the end"."""


def _is_from_front(index: PrimExpr, size: PrimExpr) -> bool:
    """Tell whether a bound that is promised to be inside can be taken as it is."""
    if isinstance(index, tir.IntImm):
        return 0 <= index.value < _FAR and not isinstance(size, tir.IntImm)
    return not is_provable(index <= 0, tir.free_variables(index))


def _slice_range(size: PrimExpr, begin: Any, end: Any, step: Any, inside: bool) -> list[PrimExpr]:
    """Give the first index and the length of a slice."""
    stride = op.constant_of(simplified(tir.as_expr(step), ()))
    if not stride:
        raise InvalidValueError(f"a stride must be a constant other than 0, not {step}")
    low, high = (0, size) if stride > 0 else (-1, size - 1)
    start, stop = (
        op.cast(index, INT64)
        if inside and _is_from_front(tir.as_expr(index), size)
        else clamped_index(index, size, low, high)
        for index in (begin, end)
    )
    length = op.ceildiv(stop - start if stride > 0 else start - stop, abs(stride))
    return [start, simplified(length if inside else op.maximum(length, 0), [size])]


@OPERATORS.define(layout=axis_attributes("axes"))
def strided_slice(
    x: Tensor,
    axes: Sequence[int],
    begin: Sequence[Any],
    end: Sequence[Any],
    strides: Sequence[int] | None = None,
    assume_inbound: bool = False,
) -> Tensor:
    """Apply Python's `begin:end:stride` along each of some axes.

    With `assume_inbound`, bounds are not limited to a symbolic size, for a simpler shape.
    """
    shape, source = _sliced(x, axes, begin, end, strides, assume_inbound)
    return stage(shape, lambda *at: x(*source(*at)), "T_strided_slice")


def _sliced(
    x: Tensor,
    axes: Sequence[int],
    begin: Sequence[Any],
    end: Sequence[Any],
    strides: Sequence[int] | None,
    assume_inbound: bool,
) -> tuple[list[PrimExpr], Callable[..., list[PrimExpr]]]:
    """Give the shape of a slice, and a function from its indices to those of the tensor."""
    places = axes_of(axes, x.ndim)
    steps = [1] * len(places) if strides is None else strides
    if not len(places) == len(begin) == len(end) == len(steps):
        raise InvalidValueError("`axes`, `begin`, `end` and `strides` must have one length")
    shape, moves = list(x.shape), {}
    for place, first, last, step in zip(places, begin, end, steps, strict=True):
        start, shape[place] = _slice_range(x.shape[place], first, last, step, assume_inbound)
        moves[place] = start, step

    def cell(*at: PrimExpr) -> list[PrimExpr]:
        return [i * moves[k][1] + moves[k][0] if k in moves else i for k, i in enumerate(at)]

    return shape, cell


def _require_integers(indices: Tensor) -> None:
    if not indices.dtype.is_integer:
        raise InvalidTypeError(f"indices must be integers, not {indices.dtype}\nUse `astype`.")


def _checked_index(x: Tensor, axis: int, value: PrimExpr) -> PrimExpr:
    # The check is explicit, so that it stays when the stage that gives `x` is inlined.
    index, size = op.cast(value, INT64), op.cast(x.shape[axis], INT64)
    counted = select(index < 0, index + size, index) if value.dtype.is_signed else index
    return checked_index(counted, size, x.name, axis)


@OPERATORS.define()
def take(x: Tensor, indices: Tensor, axis: int | None = None, mode: str = "raise") -> Tensor:
    """Pick along an axis, or from the flattened tensor, as NumPy's `take` does.

    `mode` is "raise" (or "fast"), "wrap" or "clip", for an index that is out of range.
    """
    _require_integers(indices)
    source = flatten(x) if axis is None and x.ndim != 1 else x
    along = axis_of(axis or 0, source.ndim)
    size, after = op.cast(source.shape[along], INT64), along + indices.ndim
    modes: dict[str, Callable[[PrimExpr], PrimExpr]] = {
        **dict.fromkeys(("raise", "fast"), lambda index: _checked_index(source, along, index)),
        "wrap": lambda index: op.cast(index, INT64) % size,
        "clip": lambda index: op.minimum(op.maximum(op.cast(index, INT64), 0), size - 1),
    }
    if mode not in modes:
        raise InvalidValueError(f"`mode` is one of {', '.join(modes)}, not {mode!r}")
    return stage(
        replaced(source.shape, along, *indices.shape),
        lambda *at: source(*at[:along], modes[mode](indices(*at[along:after])), *at[after:]),
        "T_take",
    )


def _within(data: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Check that, but for one axis, the indices are no larger than the data."""
    _require_integers(indices)
    message = f"indices of shape {shown(indices.shape)} do not fit the shape {shown(data.shape)}"
    if data.ndim != indices.ndim:
        raise InvalidValueError(message)
    fits = map(op.less_equal, replaced(indices.shape, axis), replaced(data.shape, axis))
    return required(indices, all_of(*fits), message)


@OPERATORS.define()
def gather_elements(data: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """For each index, pick the element in its place, but at that index along an axis."""
    axis = axis_of(axis, data.ndim)
    indices = _within(data, indices, axis)
    return stage(
        indices.shape,
        lambda *at: data(*replaced(at, axis, _checked_index(data, axis, indices(*at)))),
        "T_gather",
    )


def _tuple_length(data: Tensor, indices: Tensor, batch_dims: int) -> int:
    _require_integers(indices)
    length = op.constant_of(indices.shape[-1]) if 0 <= batch_dims < indices.ndim else None
    if length is None or batch_dims + length > data.ndim:
        raise InvalidValueError(
            f"indices of shape {shown(indices.shape)} do not fit the shape {shown(data.shape)}\n"
            "Their last size is the number of axes that they index, and must be constant."
        )
    return length


def _addressed(
    data: Tensor, indices: Tensor, batch_dims: int, at: Sequence[PrimExpr]
) -> list[PrimExpr]:
    outer, length = at[: indices.ndim - 1], _tuple_length(data, indices, batch_dims)
    picked = (_checked_index(data, batch_dims + k, indices(*outer, k)) for k in range(length))
    return [*at[:batch_dims], *picked, *at[len(outer) :]]


@OPERATORS.define()
def gather_nd(data: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """Pick a slice for each tuple along the last axis of `indices`."""
    rest = data.shape[batch_dims + _tuple_length(data, indices, batch_dims) :]
    indices = conformed(
        indices,
        (*data.shape[:batch_dims], *indices.shape[batch_dims:]),
        f"the batches of the shapes {shown(data.shape)} and {shown(indices.shape)} differ",
    )
    return stage(
        (*indices.shape[:-1], *rest),
        lambda *at: data(*_addressed(data, indices, batch_dims, at)),
        "T_gather_nd",
    )


_UPDATES: dict[str, Callable[[Any, Any], Any]] = {
    "update": lambda old, new: new,
    "add": op.add,
    "mul": op.multiply,
    "max": op.maximum,
    "min": op.minimum,
}


def _scattered(
    data: Tensor,
    updates: Tensor,
    shape: Sequence[Any],
    target: Callable[..., Any],
    reduction: str,
    apart: int = 0,
) -> Tensor:
    """Updates that differ along the first `apart` axes never meet, so threads may share those."""
    if reduction not in _UPDATES:
        raise InvalidValueError(f"`reduction` is one of {', '.join(_UPDATES)}, not {reduction!r}")
    dtype = same_dtype(data, updates)
    message = f"the updates have the shape {shown(updates.shape)}, not {shown(shape)}"
    source = conformed(updates, shape, message)

    def body(inputs: list[Buffer], outputs: list[Buffer]) -> Stmt:
        (output,) = outputs

        def update(*at: PrimExpr) -> Stmt:
            cell = target(*at)
            return store(output, cell, _UPDATES[reduction](output[cell], source(*at)))

        def row(*outer: PrimExpr) -> Stmt:
            return loops(shape[apart:], lambda *inner: update(*outer, *inner), "j")

        changes = tasks(shape[:apart], row, "scatter") if apart else loops(shape, update)
        return tir.sequence(copied(output, data, "scatter_copy"), changes)

    result: Tensor = te.extern(data.shape, [data, source], body, "scatter", dtype)
    return result


@OPERATORS.define()
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "update"
) -> Tensor:
    """Write the updates, in order, to the places that `gather_elements` would read.

    `reduction` is "update", "add", "mul", "max" or "min".
    """
    axis = axis_of(axis, data.ndim)
    indices = _within(data, indices, axis)

    def target(*at: PrimExpr) -> list[PrimExpr]:
        return replaced(at, axis, _checked_index(data, axis, indices(*at)))

    return _scattered(data, updates, indices.shape, target, reduction, axis)


@OPERATORS.define()
def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, reduction: str = "update") -> Tensor:
    """Write the updates, in order, to the slices that `gather_nd` would read."""
    shape = (*indices.shape[:-1], *data.shape[_tuple_length(data, indices, 0) :])
    return _scattered(data, updates, shape, lambda *at: _addressed(data, indices, 0, at), reduction)


@OPERATORS.define()
def index_put(
    data: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """Give `data` after NumPy's `data[indices] = values`, or after `add.at` to `accumulate`.

    There is one tensor of indices for each of the first axes. They broadcast, as the values do.
    """
    if not 0 < len(indices) <= data.ndim:
        raise InvalidValueError(f"{len(indices)} tensor(s) cannot index {data.ndim} dimension(s)")
    for each in indices:
        _require_integers(each)
    outer = broadcast_shape(*(each.shape for each in indices))
    shape = (*outer, *data.shape[len(indices) :])
    spread = [_broadcast(each, outer) for each in indices]

    def target(*at: PrimExpr) -> list[PrimExpr]:
        picked = (_checked_index(data, k, each(*at[: len(outer)])) for k, each in enumerate(spread))
        return [*picked, *at[len(outer) :]]

    reduction = "add" if accumulate else "update"
    return _scattered(data, _broadcast(values, shape), shape, target, reduction)


def _broadcast(x: Tensor, shape: Sequence[PrimExpr]) -> Tensor:
    is_whole = x.ndim == len(shape) and all(map(same_size, x.shape, shape))
    return x if is_whole else broadcast_to(x, shape)


@OPERATORS.define()
def strided_set(
    x: Tensor,
    updates: Tensor,
    axes: Sequence[int],
    begin: Sequence[Any],
    end: Sequence[Any],
    strides: Sequence[int] | None = None,
    assume_inbound: bool = False,
) -> Tensor:
    """Replace the elements that `strided_slice` would read. The bounds may be symbolic."""
    shape, target = _sliced(x, axes, begin, end, strides, assume_inbound)
    if updates.ndim == x.ndim:  # Their sizes are the simpler ones, where a bound is symbolic.
        message = f"the updates have the shape {shown(updates.shape)}, not {shown(shape)}"
        pairs = [pair for pair in zip(updates.shape, shape, strict=True) if not same_size(*pair)]
        updates = required(updates, all_of(*(op.equal(*pair) for pair in pairs)), message)
        shape = list(updates.shape)
    return _scattered(x, updates, shape, target, "update")


@OPERATORS.define()
def slice_scatter(
    input_tensor: Tensor, src: Tensor, start: Scalar, end: Scalar, step: Scalar, axis: int = 0
) -> Tensor:
    """Put `src` in the place of the slice `start:end:step` along an axis."""
    steps: list[Any] = [step]
    return strided_set(input_tensor, src, [axis], [start], [end], steps)


@OPERATORS.define()
def one_hot(
    indices: Tensor, on_value: Scalar, off_value: Scalar, depth: int, axis: int = -1
) -> Tensor:
    """Add an axis that holds `on_value` at each index. One outside `range(depth)` marks nothing."""
    _require_integers(indices)
    axis = axis_of(axis, indices.ndim + 1)

    def element(*at: PrimExpr) -> PrimExpr:
        return select(op.equal(indices(*replaced(at, axis)), at[axis]), on_value, off_value)

    shape = as_shape([*indices.shape[:axis], depth, *indices.shape[axis:]])
    return stage(shape, element, "T_one_hot")

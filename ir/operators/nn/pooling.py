"""Pooling in one to three dimensions."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from ... import te, tir
from ...dtype import INT64, DataType
from ...error import InvalidValueError
from ...te import Tensor
from ...tir import PrimExpr, op
from ...tir.intrinsics import MATH_FUNCTIONS, all_of, if_then_else, select
from ..definition import Family
from ..layouts import image_layout
from ..shapes import accumulation_dtype, as_shape, cast_to, is_provable, product_of, shown, stage
from .common import Layout, Reader, Window, image_letters, per_axis, window_attributes
from .padding import padded_for

__all__ = ["OPERATORS"]

OPERATORS = Family("relax.nn")


def _pooled(
    kind: str, dtype: DataType, layout: Layout, shape: Any, terms: Reader, count: Reader
) -> Tensor:
    """`terms` gives a value, the axes that it varies with, and where it counts."""
    wide = accumulation_dtype(dtype) if dtype.is_float else INT64

    def combined(*at: PrimExpr) -> Any:
        value, taps, counts = terms(*at)
        if kind == "max":
            return te.maximum(value, taps, where=counts)
        return te.total(op.cast(value, wide), taps, where=counts)

    result = layout.stage(shape, combined, "pool_max" if kind == "max" else "pool_sum")
    read = layout.reader(result)

    def average(*at: PrimExpr) -> PrimExpr:
        return op.cast(op.div(read(*at), op.cast(count(*at[2:]), wide)), dtype)

    return layout.stage(shape, average, "pool_avg") if kind == "avg" else cast_to(result, dtype)


def _rounded_up(window: Window) -> Window:
    """Pad for a last, partial window, unless that would start beyond the image."""
    return window._replace(
        after=max(window.after, min(window.after + window.stride - 1, window.span - 1))
    )


def _taps_between(window: Window, place: PrimExpr, low: int, high: PrimExpr) -> PrimExpr:
    start = place * window.stride
    first = op.maximum(op.ceildiv(low - start, window.dilation), 0) if low else 0
    return op.minimum(op.ceildiv(high - start, window.dilation), window.taps) - first


def _is_worth_separating(windows: Sequence[Window]) -> bool:
    """Tell whether taking the maxima of rows first halves the work, which pays for a stage."""
    *others, last = windows
    rows, taps = math.prod(e.stride for e in others), math.prod(e.taps for e in others)
    return bool(2 * (rows * last.taps + taps) <= taps * last.taps)


def _row_maxima(padded: Tensor, layout: Layout, window: Window, positions: PrimExpr) -> Tensor:
    read, tap = layout.reader(padded), te.reduce_axis((0, window.taps), "tap")

    def element(*at: PrimExpr) -> Any:
        return te.maximum(read(*at[:-1], window.tap_index(at[-1], tap)), [tap])

    return layout.stage([*layout.sizes(padded)[:-1], positions], element, "pool_rows")


def _sliding(
    kind: str,
    data: Tensor,
    windows: Sequence[Window],
    ceil_mode: bool,
    count_include_pad: bool,
    layouts: tuple[Layout, Layout],
) -> Tensor:
    layout, out_layout = layouts
    batch, channels, *sizes = layout.sizes(data)
    slid = list(map(_rounded_up, windows)) if ceil_mode else windows
    shape = [batch, channels, *map(Window.positions, slid, sizes)]
    lowest = float("-inf") if data.dtype.is_float else data.dtype.limits[0]
    padded = padded_for(data, layout, slid, lowest if kind == "max" else 0)
    if kind == "max" and _is_worth_separating(windows):
        padded = _row_maxima(padded, layout, slid[-1], shape[-1])
        slid = windows = [*slid[:-1], slid[-1]._replace(taps=1, stride=1)]
    read = layout.reader(padded)
    taps = [te.reduce_axis((0, each.taps), f"rv{place}") for place, each in enumerate(windows)]

    def terms(batch: PrimExpr, channel: PrimExpr, *places: PrimExpr) -> Any:
        return read(batch, channel, *map(Window.tap_index, slid, places, taps)), taps, None

    def counted(window: Window, wider: Window, size: PrimExpr, place: PrimExpr) -> Any:
        low, after = (0, window.after) if count_include_pad else (window.before, 0)
        if not low and after == wider.after:
            return window.taps
        return op.maximum(_taps_between(window, place, low, size + window.before + after), 1)

    def count(*places: PrimExpr) -> PrimExpr:
        total: PrimExpr = tir.const(1)
        for factor in map(counted, windows, slid, sizes, places):
            total = total * factor
        return total

    return _pooled(kind, data.dtype, out_layout, shape, terms, count)


def _output_sizes(output_size: Any, rank: int) -> list[PrimExpr]:
    sizes = as_shape(output_size)
    if len(sizes) not in (1, rank) or any(op.is_constant(size, 0) for size in sizes):
        raise InvalidValueError(f"`output_size` takes {rank} positive size(s), not {shown(sizes)}")
    return sizes * (rank // len(sizes))


def _adaptive(kind: str, data: Tensor, output_size: Any, layouts: tuple[Layout, Layout]) -> Tensor:
    """Cells of unequal length share one reduction, as long as the longest, with a condition."""
    layout, out_layout = layouts
    batch, channels, *sizes = layout.sizes(data)
    wanted = sizes if output_size is None else _output_sizes(output_size, len(sizes))
    is_even = [is_provable(op.equal(size % n, 0)) for size, n in zip(sizes, wanted, strict=True)]
    taps = [
        te.reduce_axis((0, size // n if even else size // n + 2), f"rv{place}")
        for place, (size, n, even) in enumerate(zip(sizes, wanted, is_even, strict=True))
    ]

    def cell(axis: int, place: PrimExpr) -> tuple[PrimExpr, PrimExpr]:
        size, n = op.cast(sizes[axis], INT64), wanted[axis]
        if is_even[axis]:
            return place * (size // n), size // n
        start = place * size // n
        return start, op.ceildiv((place + 1) * size, n) - start

    def terms(batch: PrimExpr, channel: PrimExpr, *places: PrimExpr) -> Any:
        indices, inside = [], []
        for axis, (place, tap) in enumerate(zip(places, taps, strict=True)):
            start, length = cell(axis, place)
            indices.append(index := start + tap.var)
            inside += [] if is_even[axis] else [tap.var < length, index >= 0, index < sizes[axis]]
        return layout.reader(data)(batch, channel, *indices), taps, all_of(*inside)

    def count(*places: PrimExpr) -> PrimExpr:
        return product_of(cell(*each)[1] for each in enumerate(places))

    return _pooled(kind, data.dtype, out_layout, [batch, channels, *wanted], terms, count)


def _define(kind: str, rank: int) -> None:
    letters = image_letters(rank)

    def layouts(layout: str, out_layout: str | None) -> tuple[Layout, Layout]:
        return Layout(layout, letters), Layout(out_layout or layout, letters)

    @OPERATORS.define(f"{kind}_pool{rank}d", canonical=window_attributes(rank), layout=image_layout)
    def sliding(
        data: Tensor,
        pool_size: Any = 1,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        count_include_pad: bool = False,
        layout: str = letters,
        out_layout: str | None = None,
    ) -> Tensor:
        """Combine the elements under a window at each of its positions."""
        windows = Window.each(per_axis(pool_size, rank, "pool_size"), strides, dilation, padding)
        orders = layouts(layout, out_layout)
        return _sliding(kind, data, windows, ceil_mode, count_include_pad, orders)

    if kind == "sum":
        return

    def canonical(output_size: Any, layout: str, out_layout: str | None) -> dict[str, Any]:
        is_single = output_size is not None and not isinstance(output_size, Iterable)
        sizes = [output_size] * rank if is_single else output_size
        return {"output_size": sizes, "out_layout": out_layout or layout}

    @OPERATORS.define(f"adaptive_{kind}_pool{rank}d", canonical=canonical, layout=image_layout)
    def adaptive(
        data: Tensor, output_size: Any = None, layout: str = letters, out_layout: str | None = None
    ) -> Tensor:
        """Cover the image with `output_size` cells, and combine the elements of each."""
        return _adaptive(kind, data, output_size, layouts(layout, out_layout))


for _rank in (1, 2, 3):
    _define("max", _rank)
    _define("avg", _rank)
    _define("sum", _rank)


@OPERATORS.define(dtype="int64")
def max_pool_indices(
    data: Tensor,
    maxima: Tensor,
    pool_size: Any = 1,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    column_major: bool = False,
) -> Tensor:
    """Give the index, in the flattened (N, C, ...) data, of the first maximum in each window.

    With `column_major`, the spatial axes are flattened in reverse order.
    """
    if not 3 <= data.ndim == maxima.ndim:
        raise InvalidValueError(f"{shown(maxima.shape)} is no pool of {shown(data.shape)}")
    _, channels, *sizes = (op.cast(size, INT64) for size in data.shape)
    windows = Window.each(per_axis(pool_size, len(sizes), "pool_size"), strides, dilation, padding)
    taps = [te.reduce_axis((0, each.taps), f"rv{place}") for place, each in enumerate(windows)]

    def first(*at: PrimExpr) -> Any:
        indices, inside, flat = [], [], tir.const(0, INT64)
        for window, place, tap, size in zip(windows, at[2:], taps, sizes, strict=True):
            indices.append(index := window.tap_index(place, tap) - window.before)
            inside += [index >= 0, index < size]
            flat = flat * size + index
        value, nowhere = data(*at[:2], *indices), product_of(sizes)
        is_best = op.equal(value, maxima(*at)) | MATH_FUNCTIONS["isnan"](value)
        return te.minimum(
            if_then_else(all_of(*inside), select(is_best, flat, nowhere), nowhere), taps
        )

    in_image = stage(maxima.shape, first, "pool_place")

    def element(*at: PrimExpr) -> PrimExpr:
        place, flat = in_image(*at), at[0] * channels + at[1]
        if not column_major:
            return flat * product_of(sizes) + place
        for size in reversed(sizes):
            place, flat = place // size, flat * size + place % size
        return flat

    return stage(maxima.shape, element, "pool_indices")

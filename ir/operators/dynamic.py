"""Operators whose sizes come from the contents of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from .. import te, tir
from ..dtype import FLOAT64, INT64
from ..error import InvalidTypeError, InvalidValueError
from ..te import Tensor
from ..tir import Buffer, PrimExpr, Stmt, op
from ..tir.intrinsics import MATH_FUNCTIONS, all_of, any_of, if_then_else, select
from .definition import Family, Measured, Scalar
from .manipulate import flatten, permute_dims, rearranged, tile
from .nn.padding import pad
from .shapes import (
    axes_of,
    axis_of,
    conformed,
    product_of,
    replaced,
    shown,
    stage,
    stated_dtype,
)
from .statements import loops, store, with_scratch
from .statistical import precedes

__all__ = ["OPERATORS"]

OPERATORS = Family("relax")
_NN = Family("relax.nn")

_LONGEST = 1 << 47
"""No array has this many elements, and sums of a few such numbers cannot overflow."""

_Check = tuple[PrimExpr, str]


def _vector(inputs: Sequence[Tensor], sizes: Sequence[Any], checks: Sequence[_Check]) -> Tensor:
    """Give a tensor of some sizes, after checks of the data. Each has a message for its failure."""

    def body(_: list[Buffer], outputs: list[Buffer]) -> Stmt:
        result = tir.sequence(*(store(outputs[0], [k], size) for k, size in enumerate(sizes)))
        for condition, message in reversed(checks):
            result = tir.AssertStmt(condition, tir.StringImm(message), result)
        return result

    vector: Tensor = te.extern((len(sizes),), inputs, body, "sizes", INT64)
    return vector


def _limited(value: PrimExpr) -> PrimExpr:
    if value.dtype == "uint64":
        value = op.minimum(value, _LONGEST)
    return op.maximum(op.minimum(op.cast(value, INT64), _LONGEST), -_LONGEST)


def _integers(name: str, vector: Tensor, count: int | None = None) -> list[PrimExpr]:
    """Give the elements of a vector. Without a `count`, its own length must be constant."""
    if not vector.dtype.is_integer:
        raise InvalidTypeError(f"`{name}` must hold integers, not {vector.dtype}")
    if count is None and vector.ndim == 1:
        count = op.constant_of(vector.shape[0])
    if count is None:
        raise InvalidValueError(
            f"`{name}` must be a vector of constant length, which decides a rank, "
            f"but has the shape {shown(vector.shape)}"
        )
    message = f"`{name}` must have the shape ({count},), not {shown(vector.shape)}"
    checked = conformed(vector, [tir.const(count, INT64)], message)
    return [_limited(checked(place)) for place in range(count)]


def _fits_memory(sizes: Sequence[Any]) -> _Check:
    factors = (op.cast(op.maximum(size, 1), FLOAT64) for size in sizes)  # Integers could wrap.
    cells = reduce(op.multiply, factors, tir.const(1, FLOAT64))
    return cells < float(_LONGEST), "the result would have too many elements"


def _by_sign(values: Sequence[PrimExpr]) -> list[PrimExpr]:
    """Give two sizes for each integer, since a size cannot be negative. `_signed` undoes it."""
    return [op.maximum(each, 0) for value in values for each in (value, -value)]


def _signed(sizes: Sequence[PrimExpr]) -> list[PrimExpr]:
    return list(map(op.subtract, sizes[::2], sizes[1::2]))


def _is_set(x: Tensor, *at: PrimExpr) -> PrimExpr:
    return op.cast(op.cast(x(*at), "bool"), INT64)


def _count_nonzero(x: Tensor) -> Tensor:
    over = [te.reduce_axis((0, size), f"k{place}") for place, size in enumerate(x.shape)]
    return stage([1], lambda _: te.total(_is_set(x, *(k.var for k in over)), over), "count")


def _nonzero_indices(x: Tensor, count: PrimExpr) -> Tensor:
    found = tir.decl_buffer((1,), INT64, "found")

    def body(_: list[Buffer], outputs: list[Buffer]) -> Stmt:
        def visit(*at: PrimExpr) -> Stmt:
            # Every index is written, and then kept or not: a branch on the data would mispredict.
            writes = (store(outputs[0], [axis, found[0]], index) for axis, index in enumerate(at))
            step = tir.sequence(*writes, store(found, [0], found[0] + _is_set(x, *at)))
            return tir.IfThenElse(found[0] < count, step, None)

        return with_scratch([found], tir.sequence(store(found, [0], 0), loops(x.shape, visit)))

    places: Tensor = te.extern((x.ndim, count), [x], body, "nonzero", INT64)
    return places


@OPERATORS.define(dtype="int64")
def nonzero(x: Tensor) -> Measured:
    """Give the indices of the elements that are not 0, with a row for each axis.

    They are in row-major order. A scalar counts as a vector of one element.
    """
    source = x if x.ndim else flatten(x)
    return Measured(_count_nonzero(source), lambda sizes: _nonzero_indices(source, sizes[0]))


@OPERATORS.define()
def boolean_mask(x: Tensor, mask: Tensor, axis: int = 0) -> Measured:
    """Give NumPy's `x[mask]`, for a mask of the dimensions from `axis` on. They become one."""
    if not mask.dtype.is_bool:
        raise InvalidTypeError(f"the mask must be bool, not {mask.dtype}\nUse `astype`.")
    first = axis_of(axis, x.ndim + (not mask.ndim))
    last = first + mask.ndim
    message = f"a mask of shape {shown(mask.shape)} does not fit the shape {shown(x.shape)}"
    mask = conformed(mask, x.shape[first:last], message)

    def selected(sizes: Sequence[PrimExpr]) -> Tensor:
        places = _nonzero_indices(mask, sizes[0])

        def element(*at: PrimExpr) -> PrimExpr:
            picked = (places(k, at[first]) for k in range(mask.ndim))
            return x(*at[:first], *picked, *at[first + 1 :])

        return stage([*x.shape[:first], sizes[0], *x.shape[last:]], element, "T_selected")

    return Measured(_count_nonzero(mask), selected)


def _merge_sort(
    order: Buffer,
    size: PrimExpr,
    is_before: Callable[[PrimExpr, PrimExpr], PrimExpr],
    prepare: Callable[[PrimExpr, PrimExpr], Stmt] | None = None,
) -> Stmt:
    """Fill a vector with the indices that sort some items. Equal ones keep their order.

    `is_before` compares two items by their indices, after `prepare` has run on the same two.
    """
    merged = tir.decl_buffer((size,), INT64, "merged")
    width, left, right = (tir.decl_buffer((1,), INT64, n) for n in ("width", "left", "right"))

    def merge(run: PrimExpr) -> Stmt:
        start, middle, end = (op.minimum((2 * run + k) * width[0], size) for k in range(3))
        pair = order[right[0]], order[left[0]]
        is_right = any_of(left[0] >= middle, all_of(right[0] < end, is_before(*pair)))

        def take(cursor: Buffer, k: PrimExpr) -> Stmt:
            move = store(merged, [start + k], order[cursor[0]])
            return tir.sequence(move, store(cursor, [0], cursor[0] + 1))

        def step(k: PrimExpr) -> Stmt:
            choice = tir.IfThenElse(is_right, take(right, k), take(left, k))
            if prepare is None:
                return choice
            has_both = all_of(left[0] < middle, right[0] < end)
            return tir.sequence(tir.IfThenElse(has_both, prepare(*pair), None), choice)

        cursors = store(left, [0], start), store(right, [0], middle)
        return tir.sequence(*cursors, loops([end - start], step, "k"))

    one_pass = tir.sequence(
        loops([op.ceildiv(size, 2 * width[0])], merge, "run"),
        loops([size], lambda k: store(order, [k], merged[k]), "k"),
        store(width, [0], 2 * width[0]),
    )
    body = tir.sequence(
        loops([size], lambda k: store(order, [k], k), "k"),
        store(width, [0], 1),
        tir.While(width[0] < size, one_pass),
    )
    return with_scratch([merged, width, left, right], body)


def _groups(rows: Tensor) -> list[Tensor]:
    """Number the distinct rows in sorted order.

    Give how many there are, the first place of each, the number of each row, and the counts.
    """
    size, width = (op.cast(each, INT64) for each in rows.shape)
    order, column = tir.decl_buffer((size,), INT64, "order"), tir.decl_buffer((1,), INT64, "column")
    is_flat = op.is_constant(width, 1)

    def find_difference(a: PrimExpr, b: PrimExpr) -> Stmt:
        one, other = rows(a, column[0]), rows(b, column[0])
        is_same = op.logical_not(any_of(precedes(one, other), precedes(other, one)))
        scan = tir.While(all_of(column[0] < width, is_same), store(column, [0], column[0] + 1))
        return tir.sequence(store(column, [0], 0), scan)

    def is_before(a: PrimExpr, b: PrimExpr) -> PrimExpr:
        if is_flat:
            return precedes(rows(a, 0), rows(b, 0))
        return all_of(column[0] < width, precedes(rows(a, column[0]), rows(b, column[0])))

    def body(_: list[Buffer], outputs: list[Buffer]) -> Stmt:
        total, firsts, numbers, counts = outputs

        def visit(k: PrimExpr) -> Stmt:
            pair, last = (order[op.maximum(k - 1, 0)], order[k]), total[0] - 1
            begin = tir.sequence(store(firsts, [total[0]], order[k]), store(total, [0], last + 2))
            return tir.sequence(
                *([] if is_flat else [find_difference(*pair)]),
                tir.IfThenElse(any_of(op.equal(k, 0), is_before(*pair)), begin, None),
                store(numbers, [order[k]], last),
                store(counts, [last], counts[last] + 1),
            )

        steps = tir.sequence(
            _merge_sort(order, size, is_before, None if is_flat else find_difference),
            store(total, [0], 0),
            _cleared(size, firsts, counts),
            loops([size], visit, "k"),
        )
        return with_scratch([order] if is_flat else [order, column], steps)

    return list(te.extern([(1,), (size,), (size,), (size,)], [rows], body, "groups", INT64))


def _cleared(size: PrimExpr, *vectors: Buffer) -> Stmt:
    return loops([size], lambda k: tir.sequence(*(store(each, [k], 0) for each in vectors)), "k")


def _by_appearance(firsts: Tensor, numbers: Tensor, counts: Tensor) -> list[Tensor]:
    """Number the same groups in the order of their first appearance."""
    size, seen = numbers.shape[0], tir.decl_buffer((1,), INT64, "seen")

    def body(_: list[Buffer], outputs: list[Buffer]) -> Stmt:
        new_firsts, new_numbers, new_counts = outputs

        def visit(k: PrimExpr) -> Stmt:
            begin = tir.sequence(
                store(new_firsts, [seen[0]], k),
                store(new_numbers, [k], seen[0]),
                store(new_counts, [seen[0]], counts(numbers(k))),
                store(seen, [0], seen[0] + 1),
            )
            first = firsts(numbers(k))
            return tir.IfThenElse(
                op.equal(first, k), begin, store(new_numbers, [k], new_numbers[first])
            )

        start = store(seen, [0], 0), _cleared(size, new_firsts, new_counts)
        return with_scratch([seen], tir.sequence(*start, loops([size], visit, "k")))

    return list(te.extern([(size,)] * 3, [firsts, numbers, counts], body, "renumbered", INT64))


@OPERATORS.define()
def unique(
    x: Tensor,
    sorted: bool = True,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Measured:
    """Give the distinct elements, or slices along an axis: sorted, or in the order they appear.

    The options add int64 vectors: the first place of each, the place in the result of each given
    one, and how often each occurs. NaNs count as equal, and as greatest.
    """
    source = flatten(x) if axis is None else x
    along = axis_of(axis or 0, source.ndim)
    moved = permute_dims(source, [along, *replaced(range(source.ndim), along)])
    total, *groups = _groups(rearranged(moved, [moved.shape[0], product_of(moved.shape[1:])]))

    def results(sizes: Sequence[PrimExpr], firsts: Tensor, inverse: Tensor, counts: Tensor) -> Any:
        values = stage(
            replaced(source.shape, along, sizes[0]),
            lambda *at: source(*replaced(at, along, firsts(at[along]))),
            "T_unique",
        )
        extras = (
            (return_index, stage(sizes, firsts, "index")),
            (return_inverse, inverse),
            (return_counts, stage(sizes, counts, "counts")),
        )
        wanted = [tensor for is_wanted, tensor in extras if is_wanted]
        return [values, *wanted] if wanted else values

    return Measured(total, results, groups if sorted else _by_appearance(*groups))


@OPERATORS.define()
def dynamic_strided_slice(
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor | None = None,
    axes: Sequence[int] | None = None,
) -> Measured:
    """Apply Python's `begin:end:stride`, from vectors, along every axis or along `axes`."""
    places = axes_of(axes, x.ndim)
    count = len(places)
    steps = [tir.const(1, INT64)] * count
    steps = steps if strides is None else _integers("strides", strides, count)
    bounds = zip(_integers("begin", begin, count), _integers("end", end, count), strict=True)
    starts, lengths = [], []
    for place, pair, step in zip(places, bounds, steps, strict=True):
        size, low = op.cast(x.shape[place], INT64), -op.cast(step < 0, INT64)
        start, stop = (
            select(each < 0, op.maximum(each + size, low), op.minimum(each, size + low))
            for each in pair
        )
        distance = op.maximum(select(step < 0, start - stop, stop - start), 0)
        starts.append(op.maximum(start, 0))
        lengths.append(op.ceildiv(distance, op.maximum(op.absolute(step), 1)))

    def sliced(sizes: Sequence[PrimExpr]) -> Tensor:
        moves = steps if strides is None else _signed(sizes[2 * count :])

        def element(*at: PrimExpr) -> PrimExpr:
            indices = list(at)
            for place, start, step in zip(places, sizes[count:], moves, strict=False):
                indices[place] = start + at[place] * step
            return x(*indices)

        shape = dict(enumerate(x.shape)) | dict(zip(places, sizes, strict=False))
        return stage(list(shape.values()), element, "T_strided_slice")

    if strides is None:
        return Measured(_vector([begin, end], [*lengths, *starts], []), sliced)
    moving = all_of(*(op.not_equal(step, 0) for step in steps)), "a stride of the slice is 0"
    sizes = [*lengths, *starts, *_by_sign(steps)]
    return Measured(_vector([begin, end, strides], sizes, [moving]), sliced)


def _product(values: Sequence[Any]) -> PrimExpr:
    return reduce(op.multiply, values, tir.const(1, INT64))


@OPERATORS.define()
def dynamic_reshape(x: Tensor, shape: Tensor, allowzero: bool = False) -> Measured:
    """Reshape to the sizes in a vector. One may be -1, for whatever is left.

    Unless `allowzero` is set, 0 keeps the size that `x` has in that place.
    """
    given = _integers("shape", shape)
    for place, size in enumerate(() if allowzero else x.shape[: len(given)]):
        given[place] = select(op.equal(given[place], 0), op.cast(size, INT64), given[place])
    cells, stated = op.cast(product_of(x.shape), INT64), _product(list(map(op.absolute, given)))
    open_count = reduce(op.add, (op.cast(size < 0, INT64) for size in given), tir.const(0, INT64))
    rest = cells // op.maximum(stated, 1)
    fits = select(
        open_count > 0, (stated > 0) & op.equal(rest * stated, cells), op.equal(stated, cells)
    )
    checks = [
        (
            all_of(*(size >= -1 for size in given)),
            "the new shape has a negative size other than -1",
        ),
        (open_count <= 1, "the new shape has more than one -1"),
        _fits_memory(given),
        (fits, f"the new shape does not fit the elements of the shape {shown(x.shape)}"),
    ]
    sizes = _vector([shape], [select(size < 0, rest, size) for size in given], checks)
    return Measured(sizes, lambda new: rearranged(x, new))


@OPERATORS.define()
def dynamic_arange(
    start: Tensor | Scalar,
    end: Tensor | Scalar | None = None,
    step: Tensor | Scalar = 1,
    dtype: str | None = None,
) -> Measured:
    """Apply `arange` to scalars, or to tensors that have no dimensions."""
    given: Sequence[Any] = (0, start, step) if end is None else (start, end, step)
    tensors = [each for each in given if isinstance(each, Tensor)]
    if shaped := [each.shape for each in tensors if each.ndim]:
        raise InvalidValueError(f"a bound or a step has the shape {shown(shaped[0])}, not ()")
    values = [each() if isinstance(each, Tensor) else tir.as_expr(each) for each in given]
    is_whole = all(each.dtype.is_integer for each in values)
    first, last, stride = (op.cast(each, INT64 if is_whole else FLOAT64) for each in values)
    if is_whole:
        # The distance between two int64 always fits uint64.
        low, high, gap = (op.cast(each, "uint64") for each in (first, last, stride))
        distance, gap = select(stride > 0, high - low, low - high), select(stride > 0, gap, 0 - gap)
        is_filled = select(stride > 0, first < last, first > last)
        count = if_then_else(is_filled, (distance - 1) // op.maximum(gap, 1) + 1, 0)
    else:
        count = MATH_FUNCTIONS["ceil"]((last - first) / stride)
    checks = [
        (op.not_equal(stride, 0), "the step of the range is 0"),
        (count < _LONGEST, "the range has too many elements, or a bound that is not a number"),
    ]
    own = [each.dtype for each in tensors if each.dtype.is_integer == is_whole]
    default = max(own, key=lambda each: each.bits, default=INT64 if is_whole else "float32")

    def element(index: PrimExpr) -> PrimExpr:
        return op.cast(first + stride * op.cast(index, first.dtype), stated_dtype(dtype, default))

    sizes = _vector(tensors, [op.maximum(count, 0)], checks)
    return Measured(sizes, lambda shape: stage(shape, element, "T_arange"))


@OPERATORS.define()
def dynamic_tile(data: Tensor, repeats: Tensor) -> Measured:
    """Apply `tile` with the counts in a vector."""
    counts = _integers("repeats", repeats)
    checks = [
        (all_of(*(count >= 0 for count in counts)), "one of the repeats is negative"),
        _fits_memory([*data.shape, *counts]),
    ]
    return Measured(_vector([repeats], counts, checks), lambda sizes: tile(data, sizes))


@_NN.define()
def dynamic_pad(
    data: Tensor, pad_width: Tensor, pad_mode: str = "constant", pad_value: float = 0.0
) -> Measured:
    """Apply `pad` with the widths in a vector: one before and one after each dimension."""
    widths = _integers("pad_width", pad_width, 2 * data.ndim)
    shape = [size + widths[2 * k] + widths[2 * k + 1] for k, size in enumerate(data.shape)]
    checks = [
        (all_of(*(size >= 0 for size in shape)), f"the widths crop more than {shown(data.shape)}"),
        _fits_memory(shape),
    ]
    sizes = _vector([pad_width], _by_sign(widths), checks)
    return Measured(sizes, lambda both: pad(data, _signed(both), pad_mode, pad_value))


OPERATORS.extend(_NN)

"""Scans and sorts along an axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import te, tir
from ..dtype import INT64, DataType
from ..error import InvalidTypeError, InvalidValueError
from ..te import Tensor
from ..tir import Buffer, PrimExpr, Stmt, op
from ..tir.intrinsics import all_of, any_of
from .definition import Family
from .manipulate import flatten
from .shapes import (
    accumulation_dtype,
    axis_of,
    counts,
    replaced,
    required,
    shown,
    stage,
    stated_dtype,
)
from .statements import loops, store, with_scratch
from .statistical import precedes

__all__ = ["OPERATORS", "argsort", "merge_sort", "sort", "topk"]

OPERATORS = Family("relax")

_Row = Callable[[Any], list[Any]]
"""Gives the indices of the element at a place along one row."""


def _by_rows(x: Tensor, axis: int, dtype: DataType, name: str, fill: Callable[..., Stmt]) -> Tensor:
    """Give a tensor shaped like `x`, which `fill(output, row)` writes a row at a time."""

    def body(inputs: list[Buffer], outputs: list[Buffer]) -> Stmt:
        def row(*others: PrimExpr) -> Stmt:
            return fill(outputs[0], lambda place: [*others[:axis], place, *others[axis:]])

        return loops(replaced(x.shape, axis), row)

    result: Tensor = te.extern(x.shape, [x], body, name, dtype)
    return result


def _scan(name: str, combine: Callable[[Any, Any], PrimExpr], start: int, doc: str) -> None:
    def compute(
        data: Tensor, axis: int | None = None, dtype: str | None = None, exclusive: bool = False
    ) -> Tensor:
        x = flatten(data) if axis is None else data
        along, result = axis_of(axis or 0, x.ndim), stated_dtype(dtype, x.dtype)
        so_far = tir.decl_buffer((1,), accumulation_dtype(result), "so_far")

        def fill(output: Buffer, row: _Row) -> Stmt:
            def step(k: PrimExpr) -> Stmt:
                update = store(so_far, [0], combine(so_far[0], op.cast(x(*row(k)), so_far.dtype)))
                write = store(output, row(k), so_far[0])
                return tir.sequence(write, update) if exclusive else tir.sequence(update, write)

            scan = tir.sequence(store(so_far, [0], start), loops([x.shape[along]], step, "k"))
            return with_scratch([so_far], scan)

        return _by_rows(x, along, result, name, fill)

    compute.__doc__ = (
        f"Give the running {doc} along an axis, or of the flattened tensor.\n\n"
        "With `exclusive`, each leaves out the element in its own place."
    )
    OPERATORS.define(name)(compute)


_scan("cumsum", op.add, 0, "sums")
_scan("cumprod", op.multiply, 1, "products")


def merge_sort(
    order: Buffer,
    row: _Row,
    size: PrimExpr,
    is_before: Callable[[PrimExpr, PrimExpr], PrimExpr],
    prepare: Callable[[PrimExpr, PrimExpr], Stmt] | None = None,
) -> Stmt:
    """Fill a row with the indices that sort some items. Equal ones keep their order.

    `is_before` compares two items by their indices, after `prepare` has run on the same two.
    """
    merged = tir.decl_buffer((size,), INT64, "merged")
    width, left, right = (tir.decl_buffer((1,), INT64, n) for n in ("width", "left", "right"))

    def merge(run: PrimExpr) -> Stmt:
        start, middle, end = (op.minimum((2 * run + k) * width[0], size) for k in range(3))
        pair = order[row(right[0])], order[row(left[0])]
        is_right = any_of(left[0] >= middle, all_of(right[0] < end, is_before(*pair)))

        def take(cursor: Buffer, k: PrimExpr) -> Stmt:
            move = store(merged, [start + k], order[row(cursor[0])])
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
        loops([size], lambda k: store(order, row(k), merged[k]), "k"),
        store(width, [0], 2 * width[0]),
    )
    body = tir.sequence(
        loops([size], lambda k: store(order, row(k), k), "k"),
        store(width, [0], 1),
        tir.While(width[0] < size, one_pass),
    )
    return with_scratch([merged, width, left, right], body)


def _order(x: Tensor, axis: int, descending: bool) -> Tensor:
    """Give the indices that sort each row."""

    def fill(order: Buffer, row: _Row) -> Stmt:
        def is_before(one: PrimExpr, other: PrimExpr) -> PrimExpr:
            a, b = x(*row(one)), x(*row(other))
            return precedes(b, a) if descending else precedes(a, b)

        return merge_sort(order, row, op.cast(x.shape[axis], INT64), is_before)

    return _by_rows(x, axis, INT64, "order", fill)


def _leading(x: Tensor, axis: int, descending: bool, count: Any, dtype: Any) -> list[Tensor]:
    """Give the first values of each sorted row, and their indices."""
    if not DataType(dtype).is_integer:
        raise InvalidTypeError(f"indices must be integers, not {dtype}")
    order, shape = _order(x, axis, descending), replaced(x.shape, axis, count)
    return [
        stage(shape, lambda *at: x(*replaced(at, axis, order(*at))), "values"),
        counts(shape, order, x.shape[axis] - 1, dtype, "indices"),
    ]


@OPERATORS.define()
def sort(x: Tensor, axis: int = -1, descending: bool = False) -> Tensor:
    """Sort along an axis. NaN counts as greatest."""
    axis = axis_of(axis, x.ndim)
    return _leading(x, axis, descending, x.shape[axis], INT64)[0]


@OPERATORS.define()
def argsort(data: Tensor, axis: int = -1, descending: bool = False, dtype: str = "int32") -> Tensor:
    """Give the indices that sort along an axis. Equal elements keep their order."""
    axis = axis_of(axis, data.ndim)
    return _leading(data, axis, descending, data.shape[axis], stated_dtype(dtype, "int32"))[1]


@OPERATORS.define()
def topk(
    data: Tensor,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    largest: bool = True,
    dtype: str = "int32",
) -> Tensor | list[Tensor]:
    """Give the `k` extreme elements in order, or all if `k` is below 1.

    `ret_type` is "values", "indices" or "both".
    """
    if ret_type not in ("values", "indices", "both"):
        raise InvalidValueError(f"`ret_type` is 'values', 'indices' or 'both', not {ret_type!r}")
    axis = axis_of(axis, data.ndim)
    count = data.shape[axis] if isinstance(k, int) and k < 1 else k
    message = f"the shape {shown(data.shape)} has fewer than {k} elements along axis {axis}"
    data = required(data, data.shape[axis] >= count, message)
    index_dtype = INT64 if ret_type == "values" else stated_dtype(dtype, "int32")
    both = _leading(data, axis, largest, count, index_dtype)
    return both if ret_type == "both" else both[ret_type == "indices"]

"""Scans and sorts along an axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .. import te, tir
from ..dtype import INT64, DataType
from ..error import InvalidTypeError, InvalidValueError
from ..te import Tensor
from ..tir import Buffer, ForKind, PrimExpr, Stmt, op
from ..tir.nests import guarded
from .definition import Family
from .manipulate import flatten
from .selection import select_in_order, sort_key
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
from .statements import loops, store, tasks, with_scratch

__all__ = ["OPERATORS", "argsort", "count_or_all", "sort", "topk"]

OPERATORS = Family("relax")

_INTERLEAVED_ROWS = 4
"""An addition takes four cycles, so that many independent totals keep the adder busy."""
_SHORT_ROW = 128
"""The CPU overlaps shorter rows by itself, and interleaving them would confuse its prefetcher."""
_COLUMNS = 256
"""How many totals advance together where the scanned axis is not the last."""


def _with_index(others: Sequence[Any], axis: int, index: Any) -> list[Any]:
    return [*others[:axis], index, *others[axis:]]


def _scan(name: str, combine: Callable[[Any, Any], PrimExpr], start: int, doc: str) -> None:
    def compute(
        data: Tensor, axis: int | None = None, dtype: str | None = None, exclusive: bool = False
    ) -> Tensor:
        x = flatten(data) if axis is None else data
        along, result = axis_of(axis or 0, x.ndim), stated_dtype(dtype, x.dtype)
        *outer, rows = replaced(x.shape, along) or [tir.const(1, INT64)]
        is_last = along == x.ndim - 1
        tile = _INTERLEAVED_ROWS if is_last else _COLUMNS
        tile = min(tile, int(op.constant_of(rows) or tile))
        so_far = tir.decl_buffer((tile,), accumulation_dtype(result), "so_far")

        def scan(output: Buffer, others: Sequence[PrimExpr], first: PrimExpr) -> Stmt:
            def step(k: PrimExpr, row: PrimExpr) -> Stmt:
                at = _with_index([*others, first + row][: x.ndim - 1], along, k)
                update = store(so_far, [row], combine(so_far[row], op.cast(x(*at), so_far.dtype)))
                write = store(output, at, so_far[row])
                return tir.sequence(write, update) if exclusive else tir.sequence(update, write)

            def each_row(body: Callable[[PrimExpr], Stmt]) -> Stmt:
                if not is_last:
                    return loops([op.minimum(rows - first, tile)], body, "row", ForKind.VECTORIZED)
                return loops(
                    [tile], lambda r: guarded(first + r < rows, body(r)), "row", ForKind.UNROLLED
                )

            length = x.shape[along]
            steps = loops([length], lambda k: each_row(partial(step, k)), "k")
            if is_last:
                in_turn = each_row(lambda row: loops([length], lambda k: step(k, row), "k"))
                steps = tir.IfThenElse(length < _SHORT_ROW, in_turn, steps)
            clear = loops([tile], lambda row: store(so_far, [row], start), "row")
            return with_scratch([so_far], tir.sequence(clear, steps))

        def body(_: list[Buffer], outputs: list[Buffer]) -> Stmt:
            tiles = [*outer, op.ceildiv(rows, tile)]
            return tasks(tiles, lambda *at: scan(outputs[0], at[:-1], at[-1] * tile), name)

        scanned: Tensor = te.extern(x.shape, [x], body, name, result)
        return scanned

    compute.__doc__ = (
        f"Give the running {doc} along an axis, or of the flattened tensor.\n\n"
        "With `exclusive`, each leaves out the element in its own place."
    )
    OPERATORS.define(name)(compute)


_scan("cumsum", op.add, 0, "sums")
_scan("cumprod", op.multiply, 1, "products")


def _order(x: Tensor, axis: int, descending: bool, count: Any) -> Tensor:
    """Give the first of the indices that sort each row."""
    size = op.cast(x.shape[axis], INT64)
    wanted = size if count is x.shape[axis] else op.minimum(op.cast(count, INT64), size)

    def body(_: list[Buffer], outputs: list[Buffer]) -> Stmt:
        def row(*others: PrimExpr) -> Stmt:
            return select_in_order(
                lambda place: sort_key(x(*_with_index(others, axis, place)), descending),
                size,
                wanted,
                lambda rank, place: store(outputs[0], _with_index(others, axis, rank), place),
            )

        return tasks(replaced(x.shape, axis), row, "order")

    order: Tensor = te.extern(replaced(x.shape, axis, count), [x], body, "order", INT64)
    return order


def _leading(x: Tensor, axis: int, descending: bool, count: Any, dtype: Any) -> list[Tensor]:
    """Give the first values of each sorted row, and their indices."""
    if not DataType(dtype).is_integer:
        raise InvalidTypeError(f"indices must be integers, not {dtype}")
    order, shape = _order(x, axis, descending, count), replaced(x.shape, axis, count)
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


def count_or_all(k: Any) -> Any:
    """Read a literal `k` below 1 as None, for all. A symbolic `k` that turns out 0 means none."""
    return None if isinstance(k, int) and k < 1 else k


@OPERATORS.define(canonical=lambda k, **_: {"k": count_or_all(k)})
def topk(
    data: Tensor,
    k: int | None = 1,
    axis: int = -1,
    ret_type: str = "both",
    largest: bool = True,
    dtype: str = "int32",
) -> Tensor | list[Tensor]:
    """Give the `k` extreme elements in order, or all if `k` is None or a literal below 1.

    `ret_type` is "values", "indices" or "both".
    """
    if ret_type not in ("values", "indices", "both"):
        raise InvalidValueError(f"`ret_type` is 'values', 'indices' or 'both', not {ret_type!r}")
    axis = axis_of(axis, data.ndim)
    count = data.shape[axis] if k is None else k
    message = f"the shape {shown(data.shape)} has fewer than {k} elements along axis {axis}"
    index_dtype = INT64 if ret_type == "values" else stated_dtype(dtype, "int32")
    # A check on the input would make a copy of it, since the sort cannot inline a stage.
    leading = _leading(data, axis, largest, count, index_dtype)
    both = [required(each, data.shape[axis] >= count, message) for each in leading]
    return both if ret_type == "both" else both[ret_type == "indices"]

"""Losses."""

from __future__ import annotations

from typing import Any

from ... import te, tir
from ...dtype import INT64
from ...error import InvalidTypeError, InvalidValueError
from ...te import Tensor
from ...tir import PrimExpr, op
from ...tir.intrinsics import if_then_else
from ..definition import Family
from ..shapes import cast_to, conformed, same_dtype, shown, stage
from .common import Reader, float_dtype, one_of, reduced, widened

__all__ = ["OPERATORS"]

OPERATORS = Family("relax.nn")


def _total(shape: Any, element: Reader, name: str) -> Any:
    return reduced(te.total, shape, element, range(len(shape)), name)()


@OPERATORS.define()
def cross_entropy_with_logits(predictions: Tensor, labels: Tensor) -> Tensor:
    """Give `-sum(predictions * labels)` of log-probabilities, as a mean over a batch if any."""
    dtype, wide, shape = (
        same_dtype(predictions, labels),
        float_dtype(predictions),
        predictions.shape,
    )
    message = f"the predictions are {shown(shape)}, but the labels are {shown(labels.shape)}"
    x, y = widened(predictions, wide), widened(conformed(labels, shape, message), wide)
    total = _total(shape, lambda *at: x(*at) * y(*at), "sum")
    count = op.cast(shape[0] if len(shape) > 1 else 1, wide)
    return stage((), lambda: op.cast(-total / count, dtype), "cross_entropy")


@OPERATORS.define()
def nll_loss(
    predictions: Tensor,
    targets: Tensor,
    weights: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Tensor:
    """Give minus the log-probability of each target's class, times the class's weight.

    `predictions` is (C,) or (N, C, ...), and `targets` is the same without C.
    """
    one_of(reduction, ("mean", "sum", "none"), "reduction")
    if not targets.dtype.is_integer:
        raise InvalidTypeError(f"the targets must be integers, not {targets.dtype}")
    message = f"the predictions {shown(predictions.shape)} do not fit the targets or the weights"
    if not predictions.ndim:
        raise InvalidValueError(message)
    wide, place = float_dtype(predictions), min(1, predictions.ndim - 1)
    shape = [*predictions.shape[:place], *predictions.shape[place + 1 :]]
    target = widened(conformed(targets, shape, message), INT64)
    factors = None if weights is None else conformed(weights, [predictions.shape[place]], message)

    def weight(*at: PrimExpr) -> PrimExpr:
        return tir.const(1, wide) if factors is None else op.cast(factors(target(*at)), wide)

    def loss(*at: PrimExpr) -> PrimExpr:
        return -op.cast(predictions(*at[:place], target(*at), *at[place:]), wide) * weight(*at)

    def counted(read: Reader) -> Reader:
        return lambda *at: if_then_else(op.not_equal(target(*at), ignore_index), read(*at), 0)

    if reduction == "none":
        return cast_to(stage(shape, counted(loss), "nll_loss"), predictions.dtype)
    total = _total(shape, counted(loss), "losses")
    if reduction == "mean":
        total = total / _total(shape, counted(weight), "weights")
    return stage((), lambda: op.cast(total, predictions.dtype), "nll_loss")

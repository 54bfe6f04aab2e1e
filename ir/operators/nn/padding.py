"""Padding."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ...arith import negated, simplify_index
from ...error import InvalidValueError
from ...te import Tensor
from ...tir import PrimExpr, op
from ...tir.intrinsics import all_of, if_then_else
from ..definition import Family
from ..shapes import as_shape, is_provable, shown, stage
from .common import Layout, Reader, Window, one_of

__all__ = ["OPERATORS", "clamped", "pad", "padded_for", "sampled"]

OPERATORS = Family("relax.nn")


def clamped(index: PrimExpr, size: PrimExpr) -> PrimExpr:
    return op.minimum(op.maximum(index, 0), size - 1)


def sampled(shape: Sequence[Any], element: Reader, sources: Iterable[Any], name: str) -> Tensor:
    """Give a stage that reads at `clamped` indices, along axes that must then not be empty."""
    is_filled = all_of(*(size > 0 for size in sources if not is_provable(size > 0)))
    allowed = all_of(is_filled) | negated(all_of(*(size > 0 for size in as_shape(shape))))
    message = "an empty dimension has no element to copy"
    if is_provable(negated(allowed)):
        raise InvalidValueError(message)

    def guarded(*at: PrimExpr) -> PrimExpr:
        # The size check fails before the zero could be used. The guard is for the proof of bounds.
        value = element(*at)
        return if_then_else(is_filled, value, op.cast(0, value.dtype))

    result = stage(shape, guarded, name)
    result.op.requirements = () if is_provable(allowed) else ((allowed, message),)
    return result


def _is_positive(width: Any) -> bool:
    return not is_provable(op.less_equal(width, 0))


def _with_constant(x: Tensor, sides: Sequence[Sequence[Any]], shape: Any, value: Any) -> Tensor:
    def element(*at: PrimExpr) -> PrimExpr:
        inside, indices = [], []
        for index, size, (before, after) in zip(at, x.shape, sides, strict=True):
            inside += [index >= before] if _is_positive(before) else []
            inside += [index < size + before] if _is_positive(after) else []
            indices.append(index - before)
        return if_then_else(all_of(*inside), x(*indices), op.cast(value, x.dtype))

    return stage(shape, element, "pad_temp")


def _source(mode: str, index: PrimExpr, size: PrimExpr, sides: Sequence[Any]) -> PrimExpr:
    if not any(map(_is_positive, sides)):
        return index
    if mode == "circular":
        index = index % size
    elif mode == "reflect":
        period = 2 * size - 2
        is_narrow = all(is_provable(size > width) for width in sides)
        phase = op.absolute(index) if is_narrow else index % op.maximum(period, 1)
        index = op.minimum(phase, period - phase)
    return clamped(index, size)


def _flat(widths: Iterable[Any]) -> list[Any]:
    return [side for each in widths for side in (each if isinstance(each, Iterable) else [each])]


def _canonical(pad_width: Any, pad_mode: str, pad_value: Any) -> dict[str, Any]:
    number = pad_value.data.item() if hasattr(pad_value, "struct_info") else pad_value
    return {"pad_width": _flat(pad_width), "pad_value": number}


def _permuted_widths(attrs: Any, order: Sequence[int]) -> dict[str, Any]:
    return {"pad_width": [attrs.pad_width[2 * axis + side] for axis in order for side in (0, 1)]}


@OPERATORS.define(canonical=_canonical, layout=_permuted_widths)
def pad(
    data: Tensor, pad_width: Sequence[Any], pad_mode: str = "constant", pad_value: float = 0.0
) -> Tensor:
    """Extend each dimension by a width before it and one after it. A negative width crops.

    The modes are "constant", "reflect", "replicate" (or "edge") and "circular".
    """
    one_of(pad_mode, ("constant", "reflect", "replicate", "edge", "circular"), "pad_mode")
    widths = _flat(pad_width)
    if len(widths) != 2 * data.ndim:
        raise InvalidValueError(
            f"the shape {shown(data.shape)} needs {2 * data.ndim} widths, not {shown(widths)}"
        )
    sides = list(zip(widths[::2], widths[1::2], strict=True))
    axes = list(zip(data.shape, sides, strict=True))
    shape = as_shape([simplify_index(size + before + after) for size, (before, after) in axes])
    if pad_mode == "constant":
        return _with_constant(data, sides, shape, pad_value)

    def element(*at: PrimExpr) -> PrimExpr:
        pairs = zip(at, axes, strict=True)
        return data(*(_source(pad_mode, i - ends[0], size, ends) for i, (size, ends) in pairs))

    extended = [size for size, ends in axes if any(map(_is_positive, ends))]
    return sampled(shape, element, extended, "pad_temp")


def padded_for(x: Tensor, layout: Layout, windows: Sequence[Window], value: Any) -> Tensor:
    """Give an image with the padding of some windows, or the image itself if they have none."""
    sides = layout.arranged([(0, 0), (0, 0), *((each.before, each.after) for each in windows)])
    return pad(x, sides, "constant", value) if any(_flat(sides)) else x

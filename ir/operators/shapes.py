"""What definitions share: axes, sizes that may be symbolic, broadcasting and dtypes.

Where sizes must agree, a proof that they do not is an error now. Where nothing can be proven, the
kernel checks when it runs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from numbers import Integral
from typing import Any

import numpy as np

from .. import tir
from ..arith import Analyzer, negated, simplify_index
from ..base import structural_equal
from ..dtype import FLOAT32, INT64, DataType
from ..error import InvalidTypeError, InvalidValueError
from ..te import Tensor, reduce_axis
from ..te.sizes import as_extent
from ..te.tensor import weak_compute
from ..tir import PrimExpr, op
from ..tir.intrinsics import if_then_else, select

__all__ = [
    "accumulation_dtype",
    "as_shape",
    "axes_of",
    "axis_of",
    "broadcast_reader",
    "broadcast_shape",
    "cast_to",
    "clamped_index",
    "common_size",
    "conformed",
    "counts",
    "elementwise",
    "is_provable",
    "number_of",
    "product_of",
    "reduction",
    "replaced",
    "required",
    "same_dtype",
    "same_size",
    "shown",
    "simplified",
    "stage",
    "stated_dtype",
]

Sizes = Sequence[PrimExpr]

# Exporters write the greatest integer for "to the end". No array is this long.
_SLICE_END = 1 << 48


def shown(shape: Iterable[Any]) -> str:
    """Format a shape for a message."""
    sizes = [str(size.value if isinstance(size, tir.IntImm) else size) for size in shape]
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


def replaced(items: Sequence[Any], place: int, *new: Any) -> list[Any]:
    """Give a shape or indices with any number of items in the place of one."""
    return [*items[:place], *new, *items[place + 1 :]]


def number_of(value: Any) -> Any:
    """Give a literal as a Python number, and anything else as it is."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, tir.FloatImm):
        return float(value)
    return value.value if isinstance(value, tir.IntImm) else value


def axis_of(axis: Any, ndim: int) -> int:
    """Count an axis from the front."""
    if not isinstance(axis, Integral | tir.IntImm):
        raise InvalidTypeError(f"an axis is an integer, not {axis!r}")
    if not -ndim <= int(axis) < ndim:
        raise InvalidValueError(f"the axis {int(axis)} is out of range for {ndim} dimension(s)")
    return int(axis) % ndim


def axes_of(axes: Any, ndim: int) -> list[int]:
    """Count one axis or several from the front, in the order given. None means all."""
    listed = range(ndim) if axes is None else axes if isinstance(axes, Iterable) else [axes]
    places = [axis_of(axis, ndim) for axis in listed]
    if len(set(places)) != len(places):
        raise InvalidValueError(f"the axes {shown(listed)} name a dimension twice")
    return places


def as_shape(shape: Any) -> list[PrimExpr]:
    """Give the sizes of a shape that a caller wrote."""
    sizes = list(tir.as_exprs(shape if isinstance(shape, Iterable) else [shape]))
    if not all(size.dtype.is_integer for size in sizes):
        raise InvalidTypeError(f"the shape {shown(sizes)} must hold integers")
    if any((op.constant_of(size) or 0) < 0 for size in sizes):
        raise InvalidValueError(f"the shape {shown(sizes)} has a negative size")
    return sizes


def product_of(sizes: Iterable[Any]) -> PrimExpr:
    return as_extent(simplify_index(reduce(op.multiply, sizes, tir.const(1))))


def is_provable(condition: PrimExpr, sizes: Iterable[PrimExpr] = ()) -> bool:
    """Try to prove a condition, knowing that some sizes are not negative."""
    if isinstance(condition, tir.IntImm):
        return bool(condition)
    return _knowing(sizes).can_prove(condition)


def simplified(index: PrimExpr, sizes: Iterable[PrimExpr]) -> PrimExpr:
    """Simplify index arithmetic, knowing that some sizes are not negative."""
    return index if isinstance(index, tir.IntImm) else _knowing(sizes).simplify(index)


def _knowing(sizes: Iterable[PrimExpr]) -> Analyzer:
    analyzer = Analyzer()
    for size in sizes:
        analyzer.assume(size >= 0)
    return analyzer


def clamped_index(index: Any, size: PrimExpr, low: Any, high: Any) -> PrimExpr:
    """Read a bound of a slice as Python does: from the end if it is negative, and limited."""
    given = op.cast(index, INT64)
    if abs(number := op.constant_of(given) or 0) >= _SLICE_END:
        return op.cast(high if number > 0 else low, INT64)
    counted = select(given < 0, op.maximum(given + size, low), op.minimum(given, high))
    return simplified(counted, [size])


def same_size(a: Any, b: Any) -> bool:
    """Tell whether two sizes are sure to be equal."""
    return a is b or is_provable(op.equal(a, b))


def common_size(a: PrimExpr, b: PrimExpr) -> PrimExpr:
    """Give the simpler of two sizes that must be equal. `conformed` checks that they are."""
    return b if isinstance(b, tir.IntImm) and not isinstance(a, tir.IntImm) else a


def stage(shape: Sequence[Any], element: Callable[..., Any], name: str) -> Tensor:
    """Give a `te.compute` whose axes are `ax0`, `ax1` and so on."""
    names = [f"ax{place}" for place in range(len(shape))]
    tensor: Tensor = weak_compute(shape, element, name, names)
    return tensor


def reduction(
    reducer: Any,
    shape: Sequence[Any],
    term: Callable[..., Any],
    axes: Iterable[int],
    name: str,
    keepdims: bool = False,
) -> Tensor:
    """Give the stage that combines `term(*indices)` over some axes of a shape."""
    over = {place: reduce_axis((0, shape[place]), f"k{place}") for place in sorted(axes)}
    kept = [place for place in range(len(shape)) if keepdims or place not in over]

    def element(*indices: PrimExpr) -> Any:
        at = dict(zip(kept, indices, strict=True)) | {k: each.var for k, each in over.items()}
        return reducer(term(*(at[place] for place in range(len(shape)))), list(over.values()))

    sizes = [tir.const(1, shape[k].dtype) if k in over else shape[k] for k in kept]
    return stage(sizes, element, name)


def required(x: Tensor, condition: PrimExpr, message: str) -> Tensor:
    """Give a tensor to use in place of `x`, which checks a condition on sizes first."""
    return _view(x, x.shape, condition, message)


def conformed(x: Tensor, shape: Sequence[Any], message: str) -> Tensor:
    """Give a tensor to use in place of `x`, whose shape must be this one."""
    if x.ndim != len(shape):
        raise InvalidValueError(message)
    pairs = [pair for pair in zip(x.shape, shape, strict=True) if not same_size(*pair)]
    return _view(x, shape, tir.intrinsics.all_of(*(op.equal(*pair) for pair in pairs)), message)


def _view(x: Tensor, shape: Sequence[Any], condition: PrimExpr, message: str) -> Tensor:
    if is_provable(condition, x.shape):
        return x
    if is_provable(negated(condition), x.shape):
        raise InvalidValueError(message)
    # The size check fails before the zero could be used. The guard is for the proof of bounds.
    guard = True if shape is x.shape else condition
    zero = 0.0 if x.double else op.cast(0, x.dtype)
    view = stage(shape, lambda *at: if_then_else(guard, x(*at), zero), f"{x.name}_checked")
    for form in (view, view.double[0]) if view.double else (view,):
        form.op.requirements = ((condition, message),)
    return view


def _broadcast_size(a: PrimExpr, b: PrimExpr) -> PrimExpr:
    if op.is_constant(a, 1) or op.is_constant(b, 1):
        return b if op.is_constant(a, 1) else a
    if same_size(a, b) or isinstance(a, tir.IntImm) or isinstance(b, tir.IntImm):
        return common_size(a, b)
    # Each size is named once, or a chain of operators would double the expression at each step.
    sizes = _broadcast_parts(a)
    sizes += [new for new in _broadcast_parts(b) if not any(same_size(new, old) for old in sizes)]
    return reduce(lambda rest, size: select(op.equal(size, 1), rest, size), reversed(sizes))


def _broadcast_parts(size: PrimExpr) -> list[PrimExpr]:
    """List the sizes of which `_broadcast_size` made one."""
    if isinstance(size, tir.Select):
        is_one = simplify_index(op.equal(size.false_value, 1))
        if structural_equal(simplify_index(size.condition), is_one):
            return [size.false_value, *_broadcast_parts(size.true_value)]
    return [size]


def broadcast_shape(*shapes: Sizes) -> list[PrimExpr]:
    """Give the shape that some broadcast to. `broadcast_reader` checks that each does."""
    ndim = max(map(len, shapes), default=0)
    return [
        reduce(_broadcast_size, (shape[place] for shape in shapes if len(shape) >= -place))
        for place in range(-ndim, 0)
    ]


def broadcast_reader(x: Tensor, shape: Sizes, message: str = "") -> Callable[..., PrimExpr]:
    """Give a function from indices of a shape to the element of `x` that is broadcast there."""
    message = message or f"the shape {shown(x.shape)} does not broadcast to {shown(shape)}"
    if (added := len(shape) - x.ndim) < 0:
        raise InvalidValueError(message)
    is_whole = list(map(same_size, x.shape, shape[added:]))
    fits = (
        op.logical_or(op.equal(size, 1), op.equal(size, wanted))
        for size, wanted, whole in zip(x.shape, shape[added:], is_whole, strict=True)
        if not whole
    )
    source = required(x, tir.intrinsics.all_of(*fits), message)

    def index_in(size: PrimExpr, index: PrimExpr, whole: bool) -> Any:
        if whole:
            return index
        return tir.const(0, size.dtype) if op.is_constant(size, 1) else op.minimum(index, size - 1)

    return lambda *indices: source(*map(index_in, x.shape, indices[added:], is_whole))


def elementwise(function: Callable[..., Any], *operands: Any, name: str = "compute") -> Tensor:
    """Apply a function of scalars to tensors that broadcast, and to scalars as they are."""
    shapes = [each.shape for each in operands if isinstance(each, Tensor)]
    shape = broadcast_shape(*shapes)
    message = f"the shapes {' and '.join(map(shown, shapes))} do not broadcast"

    def reader(operand: Any) -> Callable[..., Any]:
        if isinstance(operand, Tensor):
            return broadcast_reader(operand, shape, message)
        return lambda *indices: operand

    readers = list(map(reader, operands))
    return stage(shape, lambda *indices: function(*(read(*indices) for read in readers)), name)


def stated_dtype(dtype: Any, default: Any) -> DataType:
    """Read a dtype attribute, in which None and "void" stand for the default."""
    return DataType(default if dtype is None or dtype in ("", "void") else dtype)


def same_dtype(*operands: Any) -> DataType:
    """Give the dtype that all the tensors among some operands must share."""
    dtypes = list(dict.fromkeys(each.dtype for each in operands if isinstance(each, Tensor)))
    if len(dtypes) > 1:
        raise InvalidTypeError(
            f"the operands are {' and '.join(dtypes)}, but must have one dtype\nUse `astype`."
        )
    return dtypes[0] if dtypes else tir.as_expr(operands[0]).dtype


def accumulation_dtype(dtype: DataType) -> DataType:
    """Give the type in which to sum values: float32 for the half-precision types."""
    return FLOAT32 if dtype.is_float and dtype.bits < 32 else dtype


def counts(
    shape: Sequence[Any], element: Callable[..., Any], greatest: PrimExpr, dtype: Any, name: str
) -> Tensor:
    """Give a stage of indices or counts, in a dtype that must hold all up to the greatest."""
    wanted = DataType(dtype)
    result = stage(shape, lambda *at: op.cast(element(*at), wanted), name)
    if wanted.bits < 64:
        if wanted.is_float:
            most = next(1 << k for k in range(64) if wanted.round((1 << k) + 1) != (1 << k) + 1)
        else:
            most = wanted.limits[1]
        fits = op.cast(greatest, INT64) <= most
        message = f"{wanted} cannot hold the indices or counts above {most:,} that may come out"
        if is_provable(negated(fits)):
            raise InvalidValueError(f'{message}\nAsk for `dtype="int64"`.')
        result.op.requirements = () if is_provable(fits) else ((fits, message),)
    return result


def cast_to(x: Tensor, dtype: Any) -> Tensor:
    """Give a tensor in a dtype, with a new stage only if it has another."""
    if x.dtype is DataType(dtype):
        return x
    return elementwise(lambda value: op.cast(value, dtype), x, name="T_cast")

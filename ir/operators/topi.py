"""The definitions under the names and signatures of TVM's `topi`, where those are not Relax's.

Here operands of different dtypes are promoted, and operands that are all scalars give a scalar.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce, wraps
from typing import Any

from .. import tir
from ..dtype import INT32, INT64
from ..error import InvalidValueError
from ..te import Tensor
from ..tir import op
from ..tir.weak import Weak, as_weak_float
from . import (
    GENERAL,
    builtin_operators,
    create,
    elementwise,
    indexing,
    linear_algebra,
    manipulate,
    sorting,
    statistical,
)
from .manipulate import matrix_transposed
from .shapes import axes_of, cast_to, counts, elementwise as mapped, product_of, shown
from .statistical import Axes

__all__ = ["VIEWS"]

_DEFINITIONS = {each.compute.__name__: each.compute for each in builtin_operators(GENERAL)}
VIEWS = dict(_DEFINITIONS)
"""All that `topi` offers, by name."""


def _view(function: Callable[..., Any]) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = function.__name__.removeprefix("_")
    if not function.__doc__ and function.__name__ in _DEFINITIONS:
        function.__doc__ = _DEFINITIONS[function.__name__].__doc__
    VIEWS[function.__name__] = function
    return function


def _promoted(*operands: Any) -> list[Any]:
    """Give the tensors among some operands one dtype. A weak float takes that of a typed one."""
    tensors = [each for each in operands if isinstance(each, Tensor)]
    typed = [each.dtype for each in tensors if not each.double]
    is_weak = len(typed) < len(tensors) and not any(dtype.is_float for dtype in typed)

    def converted(x: Tensor) -> Tensor:
        if is_weak:
            return x if x.double else mapped(as_weak_float, x, name="T_cast")
        return cast_to(x, reduce(op.common_dtype, typed))

    return [converted(each) if isinstance(each, Tensor) else each for each in operands]


def _scalar(result: Any) -> Any:
    """Give the expression that a stage with no dimensions computes."""
    if result.double is None:
        return result.op.body[0]
    double, origin = result.double
    return Weak(result.op.body[0], double.op.body[0], origin).expr()


def _promoting(definition: Callable[..., Tensor]) -> Callable[..., Any]:
    @wraps(definition)
    def view(lhs: Any, rhs: Any) -> Any:
        result = definition(*_promoted(lhs, rhs))
        has_tensor = isinstance(lhs, Tensor) or isinstance(rhs, Tensor)
        return result if has_tensor else _scalar(result)

    return view


for _operator in elementwise.OPERATORS:
    if list(_operator.operands) == ["x1", "x2"]:
        VIEWS[_operator.compute.__name__] = _promoting(_operator.compute)


@_view
def _identity(x: Tensor) -> Tensor:
    """Copy a tensor."""
    return mapped(lambda value: value, x, name="T_identity")


@_view
def _cast(x: Any, dtype: Any) -> Any:
    """Convert a tensor or a scalar."""
    return elementwise.astype(x, dtype) if isinstance(x, Tensor) else op.cast(x, dtype)


@_view
def _reinterpret(x: Tensor, dtype: Any) -> Tensor:
    """Read each element's bits as another type of the same width."""
    return mapped(lambda value: tir.intrinsics.reinterpret(dtype, value), x)


@_view
def _clip(x: Tensor, a_min: Any, a_max: Any) -> Tensor:
    return elementwise.clip(x, a_min, a_max)


@_view
def _where(condition: Tensor, x: Any, y: Any) -> Tensor:
    return elementwise.where(cast_to(condition, "bool"), *_promoted(x, y))


@_view
def _elemwise_sum(xs: Sequence[Tensor]) -> Tensor:
    """Add some tensors."""
    return mapped(lambda *values: reduce(op.add, values), *xs, name="T_elemwise_sum")


@_view
def _matmul(a: Tensor, b: Tensor, transp_a: bool = False, transp_b: bool = False) -> Tensor:
    a, b = _promoted(a, b)
    return linear_algebra.matmul(matrix_transposed(a, transp_a), matrix_transposed(b, transp_b))


@_view
def _einsum(subscripts: str, *operand: Tensor) -> Tensor:
    return linear_algebra.einsum(_promoted(*operand), subscripts)


@_view
def _tensordot(a: Tensor, b: Tensor, axes: Any = 2) -> Tensor:
    """Sum products over pairs of axes, as NumPy's `tensordot` does."""
    pair = axes if isinstance(axes, Iterable) else (range(-axes, 0), range(axes))
    first, second = map(axes_of, pair, (a.ndim, b.ndim))
    if len(first) != len(second):
        raise InvalidValueError(f"the axes {shown(first)} and {shown(second)} do not pair up")
    left = [chr(ord("a") + place) for place in range(a.ndim)]
    right = [chr(ord("A") + place) for place in range(b.ndim)]
    for own, other in zip(first, second, strict=True):
        right[other] = left[own]
    free = "".join(label for label in left + right if (left + right).count(label) == 1)
    return linear_algebra.einsum(_promoted(a, b), f"{''.join(left)},{''.join(right)}->{free}")


def _over_axes(name: str, definition: Callable[..., Tensor], dtype: str | None = None) -> None:
    def view(data: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return definition(cast_to(data, dtype or data.dtype), axis, keepdims)

    view.__name__, view.__doc__ = name, definition.__doc__
    _view(view)


for _name in ("sum", "prod", "max", "min"):
    _over_axes(_name, _DEFINITIONS[_name])
_over_axes("all", _DEFINITIONS["min"], "bool")
_over_axes("any", _DEFINITIONS["max"], "bool")


def _count(sizes: Iterable[tir.PrimExpr]) -> tir.PrimExpr:
    return product_of(op.cast(size, INT64) for size in sizes)


def _search(name: str, *, greatest: bool) -> None:
    def view(
        data: Tensor, axis: Axes = None, keepdims: bool = False, select_last_index: bool = False
    ) -> Tensor:
        found = statistical.extreme_index(
            data, axis, keepdims, greatest=greatest, last=select_last_index
        )
        last = _count(data.shape[place] for place in axes_of(axis, data.ndim)) - 1
        if not INT32.holds(op.constant_of(last) or 0):
            return found
        return counts(found.shape, found, last, INT32, "T_cast")

    view.__name__ = name
    _view(view)


_search("argmax", greatest=True)
_search("argmin", greatest=False)


@_view
def _sort(data: Tensor, axis: int = -1, is_ascend: bool = True) -> Tensor:
    return sorting.sort(data, axis, not is_ascend)


@_view
def _argsort(
    data: Tensor, *, axis: int = -1, is_ascend: bool = True, dtype: str = "float32"
) -> Tensor:
    order = sorting.argsort(data, axis, not is_ascend, "int64")
    if dtype == INT64:
        return order
    return counts(order.shape, order, data.shape[axis] - 1, dtype, "T_cast")


@_view
def _topk(
    data: Tensor,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: str = "int64",
) -> Any:
    return sorting.topk(data, sorting.count_or_all(k), axis, ret_type, not is_ascend, dtype)


@_view
def _transpose(a: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """Put the dimensions in another order, or reverse them."""
    return manipulate.permute_dims(a, axes)


@_view
def _reshape(a: Tensor, newshape: Any) -> Tensor:
    return manipulate.reshape(a, newshape)


@_view
def _concatenate(a_tuple: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors along an axis."""
    return manipulate.concat(a_tuple, axis)


@_view
def _expand_dims(a: Tensor, axis: int, num_newaxis: int = 1) -> Tensor:
    """Insert some dimensions of size 1 at an axis."""
    return manipulate.expand_dims(a, [axis + (k if axis >= 0 else -k) for k in range(num_newaxis)])


@_view
def _flip(a: Tensor, axis: Axes = 0) -> Tensor:
    return manipulate.flip(a, axis)


@_view
def _tile(a: Tensor, reps: Any) -> Tensor:
    return manipulate.tile(a, reps)


@_view
def _strided_slice(
    a: Tensor,
    begin: Sequence[Any],
    end: Sequence[Any],
    strides: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
) -> Tensor:
    """Apply Python's `begin:end:stride` along some axes, or along the leading ones."""
    steps = [*(strides or ()), *[1] * (len(begin) - len(strides or ()))]
    return indexing.strided_slice(a, range(len(begin)) if axes is None else axes, begin, end, steps)


@_view
def _take(a: Tensor, indices: Tensor, axis: int | None = None, *, mode: str = "clip") -> Tensor:
    """Pick along an axis, or from the flattened tensor.

    An index that is negative or too great is moved to the nearest end. With `mode="wrap"` it wraps
    round, and with "raise" it counts from the end or raises `IndexError`, as in NumPy.
    """
    return indexing.take(a, indices, axis, mode)


@_view
def _gather(data: Tensor, axis: int, indices: Tensor) -> Tensor:
    """For each index, pick the element in its place, but at that index along an axis."""
    return indexing.gather_elements(data, indices, axis)


def _tuples_last(indices: Tensor) -> Tensor:
    return manipulate.permute_dims(indices, [*range(1, indices.ndim), 0])


@_view
def _gather_nd(a: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """Pick a slice for each tuple along the first axis of `indices`."""
    return indexing.gather_nd(a, _tuples_last(indices), batch_dims)


@_view
def _scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, mode: str = "update") -> Tensor:
    """Write a slice for each tuple along the first axis of `indices`."""
    return indexing.scatter_nd(data, _tuples_last(indices), updates, mode)


@_view
def _one_hot(
    indices: Tensor, on_value: Any, off_value: Any, depth: int, axis: int, dtype: str
) -> Tensor:
    on, off = op.cast(on_value, dtype), op.cast(off_value, dtype)
    return indexing.one_hot(indices, on, off, depth, axis)


@_view
def _full(shape: Any, dtype: str, fill_value: Any) -> Tensor:
    return create.full(shape, fill_value, dtype)


@_view
def _arange(start: Any, stop: Any = None, step: Any = 1, dtype: str = "float32") -> Tensor:
    return create.arange(start, stop, step, dtype)


@_view
def _ndarray_size(array: Tensor, dtype: str = "int32") -> Tensor:
    """Count the elements."""
    count = _count(array.shape)
    return counts((), lambda: count, count, dtype, "T_full")


VIEWS["collapse_sum"] = manipulate.collapse_sum_to

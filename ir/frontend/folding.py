"""Shape arithmetic, done at compile time, on small arrays of numbers and symbolic sizes.

The arrays hold Python objects. A symbolic element is always a whole number, in an array of floats
too. A comparison is decided on the spot, so truth values are never symbolic.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from ..dtype import BOOL, DataType
from ..tir import PrimExpr
from .needs import NeedsShapes, NeedsValue, Undecided
from .sizes import Size, Sizes
from .tracing import leaves, map_leaves

__all__ = ["FOLDED_OPERATORS", "MAX_FOLDED_ELEMENTS", "FoldedTensor", "folded", "folded_tensor"]

MAX_FOLDED_ELEMENTS = 64
_EXACT_FLOATS = {"float32": 2**24, "float64": 2**53}


@dataclass(frozen=True, eq=False)
class FoldedTensor:
    """The contents of a small tensor: an array of numbers and size expressions."""

    elements: Any
    dtype: DataType

    @property
    def is_symbolic(self) -> bool:
        return any(isinstance(each, PrimExpr) for each in self.elements.flat)


class _Unfoldable(Exception):
    """The call is left to a kernel, or to its operator's own checks."""


def folded_tensor(values: Sequence[Any], shape: Sequence[int], dtype: DataType) -> FoldedTensor:
    elements = np.empty(len(values), object)
    for place, value in enumerate(values):
        elements[place] = value
    return FoldedTensor(elements.reshape(shape), dtype)


def _numbers(values: Any) -> Any:
    """Give a number or a list of them, none of which may be symbolic."""
    if isinstance(values, PrimExpr):
        raise _Unfoldable
    return list(map(_numbers, values)) if isinstance(values, list | tuple) else values


def _small_shape(shape: Sequence[Size]) -> Any:
    if math.prod(max(size, 1) for size in _numbers(shape)) > MAX_FOLDED_ELEMENTS:
        raise _Unfoldable
    return shape


def _take(x: Any, indices: Any, axis: int) -> Any:
    # With a leading axis of its own, the result stays an array.
    places = np.array(_numbers(indices.tolist()), np.int64).reshape(indices.shape)
    return np.take(x[None], places, axis + (axis >= 0))[0, ...]


def _slice(x: Any, axes: Any, begin: Any, end: Any, strides: Any, assume_inbound: bool) -> Any:
    parts = dict(zip(axes, map(slice, *_numbers([begin, end, strides])), strict=True))
    return x[(*(parts.get(axis, slice(None)) for axis in range(x.ndim)), ...)]


_DATA_MOVEMENT: dict[str, Callable[..., Any]] = {
    "take": _take,
    "strided_slice": _slice,
    "concat": np.concatenate,
    "expand_dims": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "squeeze": lambda x, axes: np.squeeze(x, tuple(axes)),
    "permute_dims": np.transpose,
    "reshape": lambda x, shape: x.reshape(_numbers(shape)),
    "broadcast_to": lambda x, shape: np.broadcast_to(x, _small_shape(shape)),
    "full": lambda shape, x: np.broadcast_to(x, _small_shape(shape)),
    "tile": lambda x, repeats: np.tile(x, _small_shape(repeats)),
}


def _divide(sizes: Sizes, a: Size, b: Size) -> Size:
    """Round towards zero."""
    if sizes.proves_equal(b, 0):
        return 0
    a_is_positive, b_is_positive = sizes.decide(a >= 0), sizes.decide(b >= 0)
    magnitude = sizes.quotient(a if a_is_positive else -a, b if b_is_positive else -b)
    return magnitude if a_is_positive == b_is_positive else -magnitude


def _remainder(sizes: Sizes, a: Size, b: Size, *, floors: bool) -> Size:
    if not sizes.decide(b > 0) or not (floors or sizes.decide(a >= 0)):
        raise _Unfoldable
    return a % b


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[..., bool]:
    return lambda sizes, a, b: sizes.decide(compare(a, b))


_COMPARISONS: dict[str, Callable[..., Any]] = {
    "equal": lambda sizes, a, b: sizes.decide(sizes.equal(a, b)),
    "less": _comparison(operator.lt),
    "less_equal": _comparison(operator.le),
    "greater": _comparison(operator.gt),
    "greater_equal": _comparison(operator.ge),
    "logical_and": lambda sizes, a, b: bool(_numbers(a) and _numbers(b)),
    "logical_or": lambda sizes, a, b: bool(_numbers(a) or _numbers(b)),
    "logical_not": lambda sizes, a: not _numbers(a),
}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda sizes, a, b: a + b,
    "subtract": lambda sizes, a, b: a - b,
    "multiply": lambda sizes, a, b: a * b,
    "negative": lambda sizes, a: -a,
    "floor": lambda sizes, a: a,
    "ceil": lambda sizes, a: a,
    "abs": lambda sizes, a: a if sizes.decide(a >= 0) else -a,
    "maximum": lambda sizes, a, b: a if sizes.decide(a >= b) else b,
    "minimum": lambda sizes, a, b: a if sizes.decide(a <= b) else b,
}
_DIVISIONS: dict[str, Callable[..., Any]] = {
    "divide": _divide,
    "mod": lambda sizes, a, b: _remainder(sizes, a, b, floors=False),
    "floor_mod": lambda sizes, a, b: _remainder(sizes, a, b, floors=True),
}
_REDUCTIONS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}

FOLDED_OPERATORS = frozenset(
    (*_DATA_MOVEMENT, *_COMPARISONS, *_ARITHMETIC, *_DIVISIONS, *_REDUCTIONS, "where", "astype")
)


def _whole(sizes: Sizes, value: Any, dtype: DataType) -> Size:
    """Give an element as an integer that its dtype holds exactly."""
    if not dtype.is_float:
        return value
    if dtype not in _EXACT_FLOATS or (isinstance(value, float) and not value.is_integer()):
        raise _Unfoldable
    number, most = int(value) if isinstance(value, float) else value, _EXACT_FLOATS[dtype]
    if not (sizes.assume(number <= most) and sizes.assume(number >= -most)):
        raise _Unfoldable
    return number


def _stored(sizes: Sizes, value: Any, dtype: DataType) -> Any:
    """Give a whole number as an element of a dtype."""
    value = sizes.simplified(value)
    if dtype.is_bool:
        return not sizes.decide(sizes.equal(value, 0))
    if not isinstance(value, PrimExpr):
        return dtype.round(value) if dtype.is_float else dtype.wrap(int(value))
    if dtype.is_float and dtype not in _EXACT_FLOATS:
        raise _Unfoldable
    if dtype.is_integer and dtype != "int64":
        least, greatest = dtype.limits
        if not (
            sizes.assume(value >= least) and (dtype.bits == 64 or sizes.assume(value <= greatest))
        ):
            raise _Unfoldable
    return value


def _mapped(
    function: Callable[..., Any], operands: Sequence[FoldedTensor], dtype: DataType
) -> FoldedTensor:
    arrays = np.broadcast_arrays(*(each.elements for each in operands))
    shape = _small_shape(arrays[0].shape)
    return folded_tensor(list(map(function, *(array.flat for array in arrays))), shape, dtype)


def _computed(sizes: Sizes, name: str, operands: Sequence[FoldedTensor]) -> FoldedTensor:
    dtype = operands[0].dtype
    if dtype.is_float and name in _DIVISIONS:
        raise _Unfoldable
    function, result = (_COMPARISONS | _ARITHMETIC | _DIVISIONS)[name], dtype
    if name in _COMPARISONS:
        result = BOOL

    def element(*values: Any) -> Any:
        value = function(sizes, *(_whole(sizes, each, dtype) for each in values))
        return _stored(sizes, _whole(sizes, value, result), result)

    return _mapped(element, operands, result)


def _reduced(sizes: Sizes, name: str, x: FoldedTensor, axes: Any, keepdims: bool) -> FoldedTensor:
    if x.elements.ndim != 1 or not x.elements.size or axes not in (None, [0], [-1]):
        raise _Unfoldable
    scalars = (folded_tensor([each], [1] * keepdims, x.dtype) for each in x.elements)
    return reduce(lambda a, b: _computed(sizes, _REDUCTIONS[name], [a, b]), scalars)


def _result(
    sizes: Sizes, name: str, arguments: Sequence[Any], operands: Sequence[FoldedTensor]
) -> FoldedTensor:
    first = operands[0]
    if name == "astype":
        dtype = DataType(arguments[1])
        return _mapped(
            lambda each: _stored(sizes, _whole(sizes, each, first.dtype), dtype), operands, dtype
        )
    alike = {"take": operands[:1], "where": operands[1:]}.get(name, operands)
    if len({each.dtype for each in alike}) > 1 or (name == "take" and operands[1].dtype.is_float):
        raise _Unfoldable
    if name == "where":
        return _mapped(lambda test, a, b: a if _numbers(test) else b, operands, alike[0].dtype)
    if name in _REDUCTIONS:
        return _reduced(sizes, name, *arguments)
    if name not in _DATA_MOVEMENT:
        return _computed(sizes, name, operands)

    arrays = map_leaves(lambda x: x.elements if isinstance(x, FoldedTensor) else x, arguments)
    moved = _DATA_MOVEMENT[name](*arrays)
    _small_shape(moved.shape)
    return FoldedTensor(moved, first.dtype)


def folded(sizes: Sizes, name: str, arguments: Sequence[Any]) -> FoldedTensor | None:
    """Give the result of an operator whose tensors are all folded, or None to leave the call."""
    operands = [each for each in leaves(arguments) if isinstance(each, FoldedTensor)]
    has_floats = any(each.dtype.is_float for each in operands)
    if has_floats and name not in _DATA_MOVEMENT and not any(each.is_symbolic for each in operands):
        return None  # Only a kernel rounds floats exactly as it would at run time.
    try:
        return _result(sizes, name, arguments, operands)
    except (_Unfoldable, Undecided, IndexError, TypeError, ValueError) as error:
        if isinstance(error, NeedsValue | NeedsShapes):
            raise
        return None

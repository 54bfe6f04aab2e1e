"""Between symbolic arrays and `te`, so that a function may use both."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ....ir import te, tir
from ....ir.frontend.tracing import leaves, map_leaves
from ....ir.symbolic import call_for_user
from ....ir.te.prim_func import stages_of
from ....ir.te.sizes import with_sizes
from ....ir.tir.truth import is_describing
from ....ir.tir.weak import Weak
from ..errors import Unsupported
from ..program.builder import current, index
from ..program.statements import Declare, Stage, are_equal
from .aliases import freeze
from .maps import as_array, compute
from .scalars import scalar
from .values import Array, Scalar, Storage

__all__ = [
    "PassedScalar",
    "as_tensor",
    "call_te",
    "from_te",
    "is_described",
    "is_weak",
    "placeholder_of",
    "tensor_behind",
    "to_te",
]


class PassedScalar(Scalar):
    """A NumPy scalar from outside. To `te` it is a tensor with no dimensions."""

    def __init__(self, array: Array) -> None:
        super().__init__(scalar(array.at(), array.dtype).element, array.dtype)
        self.array = array


def is_described(value: Any) -> bool:
    """Tell whether something holds an index or an element of a stage that is being described."""
    return any(isinstance(each, tir.ExprOperators) for each in leaves(value))


def _own_tensor(value: Any) -> te.Tensor | None:
    is_current = isinstance(value, Array) and not value.storage.written_at
    return value.tensor if is_current else None


def is_weak(value: Any) -> bool:
    """Tell whether an array holds Python's floats, which take the dtype of whatever they meet."""
    return (tensor := _own_tensor(value)) is not None and tensor.double is not None


def _is_whole(array: Array) -> bool:
    """Tell whether an array is its buffer, index for index."""
    at = [tir.Var("i", "int64") for _ in array.extents]
    buffer, place = array.places(at)[0]
    return are_equal(place, at) and are_equal(buffer.shape, array.extents)


def placeholder_of(buffer: tir.Buffer, name: str | None = None) -> te.Tensor:
    builder = current()
    if buffer not in builder.placeholders:
        made = te.placeholder(buffer.shape, buffer.dtype, name or buffer.name)
        builder.placeholders[buffer], builder.tensors[made.buffer] = made, buffer
    tensor: te.Tensor = builder.placeholders[buffer]
    return tensor


def tensor_behind(array: Array) -> te.Tensor | None:
    """Give the stage or the input that an array is, if it is one."""
    is_input = array.source is not None and _is_whole(array)
    return as_tensor(array) if is_input else _own_tensor(array)


def as_tensor(array: Array) -> te.Tensor:
    if (tensor := _own_tensor(array)) is not None:
        return tensor
    if array.dtype.kind == "c":
        raise Unsupported("`te` has no complex numbers")
    whole = array if _is_whole(array) else compute(array.extents, array.dtype, array.at)
    return placeholder_of(whole.storage.planes[0], array.label)


def to_te(value: Any, *, wants_tensors: bool = False) -> Any:
    def converted(leaf: Any) -> Any:
        if isinstance(leaf, PassedScalar) and leaf.dtype.kind == "f":
            return as_tensor(leaf.array) if wants_tensors else as_tensor(leaf.array)[()]
        if isinstance(leaf, Scalar):
            if leaf.kind is float:
                return Weak.rounded(leaf.element).expr()
            if not (wants_tensors and leaf.dtype.kind == "f"):
                return leaf.element
            leaf = as_array(leaf)
        if isinstance(leaf, np.dtype):
            return leaf.name
        return as_tensor(leaf) if isinstance(leaf, Array) else leaf

    return map_leaves(converted, value)


def from_te(value: Any) -> Any:
    """Add the stages that some tensors need, and give arrays for them."""
    builder = current()
    tensors = [each for each in leaves(value) if isinstance(each, te.Tensor)]
    tensors += [each.double[0] for each in tensors if each.double]
    for buffers, statement, has_checks in stages_of(tensors, builder.tensors, builder.block_names):
        builder.body += map(Declare, buffers)
        builder.emit(Stage(statement, buffers, has_checks, span=builder.span))

    def converted(leaf: Any) -> Any:
        if not isinstance(leaf, te.Tensor):
            return leaf
        buffer = builder.tensors[leaf.buffer]
        if isinstance(leaf.op, te.PlaceholderOp):  # An operator has given its operand back.
            storage = Storage([buffer], buffer.dtype.numpy, 0)
            view = Array(storage, [*map(index, buffer.shape)])
            return compute(view.extents, view.dtype, view.at)
        storage = Storage([buffer], buffer.dtype.numpy, builder.clock())
        array = Array(storage, [*map(index, buffer.shape)])
        array.tensor = leaf
        return array

    return map_leaves(converted, value)


class _Callback:
    """A function of the user's that `te` calls."""

    def __init__(self, function: Any) -> None:
        self.function, self.__signature__ = function, function.signature

    def __call__(self, *arguments: Any) -> Any:
        return to_te(self.function(*arguments))


def call_te(
    function: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]
) -> Any:
    """Call one of tirjit's own functions, or one of Python's on an element of a stage."""
    builder = current()
    builder.uses_te = True
    is_operator = ".operators" in (getattr(function, "__module__", None) or "")

    def converted(value: Any) -> Any:
        if hasattr(type(value), "signature") and callable(value):
            return _Callback(value)
        return to_te(value, wants_tensors=is_operator)

    named = {name: converted(each) for name, each in keywords.items()}
    call = partial(call_for_user, function, *map(converted, arguments), **named)
    try:
        result = with_sizes(call, plain=True)()
    except Unsupported as failure:
        failure.is_in_te = True
        raise
    if not is_describing() and any(isinstance(each, tir.PrimExpr) for each in leaves(result)):
        arrays = (each for each in leaves(arguments) if isinstance(each, Array))
        freeze(*(each.storage for each in arrays), since=builder.clock())  # It is read only later.
    return from_te(result)

"""From a call of a `jit` function to its cache key and its kernel."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...backends import dlpack
from ...backends.tensor import as_numpy
from ...ir import te, tir
from ...ir.dtype import SCALAR_NAMES
from ...ir.error import InvalidTypeError
from ...ir.frontend.tracing import leaves, trace
from ...ir.te.sizes import with_sizes

__all__ = ["Traced", "describe", "has_tensors", "is_array", "trace_kernel"]

_PLAIN = frozenset({int, bool, str, type(None)})
_SEQUENCES = (tuple, list)


class Traced(NamedTuple):
    kernel: tir.PrimFunc
    """Its parameters are the arrays of the call, in order, and then the results."""
    results: list[tuple[tuple[int, ...], np.dtype[Any]]]
    is_tuple: bool


def is_array(value: object) -> bool:
    """A NumPy float is an array with no dimensions. A NumPy integer is an axis or a size."""
    return isinstance(value, np.ndarray | np.floating) or dlpack.is_exporter(value)


def has_tensors(values: Sequence[Any]) -> bool:
    return any(isinstance(each, te.Tensor) for each in leaves(values))


def describe(values: Sequence[Any], arrays: list[NDArray[Any]]) -> tuple[Hashable, ...]:
    """Give all that a kernel may depend on in some arguments, and add their arrays to a list."""
    key: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is np.ndarray:
            arrays.append(value)
            key.append((value.shape, value.dtype))
        elif kind in _PLAIN:
            key.append((kind, value))
        elif kind is float:
            key.append(value.hex())  # Tells 0.0 from -0.0, and finds a NaN again.
        elif isinstance(value, _SEQUENCES):
            key.append((kind, describe(value, arrays)))
        elif is_array(value):
            arrays.append(array := as_numpy(value, "an argument"))
            key.append((array.shape, array.dtype))
        elif isinstance(value, Hashable):
            key.append((kind, value))
        else:
            raise InvalidTypeError(
                f"an argument is a {kind.__name__}, which is neither an array nor hashable\n"
                "Pass arrays, numbers, strings, or tuples and lists of them."
            )
    return tuple(key)


def trace_kernel(
    function: Callable[..., Any], name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Traced:
    """Run the function on a placeholder for each array."""
    inputs: list[te.Tensor] = []

    def symbolic(value: Any, label: str) -> Any:
        if not is_array(value):
            return value
        array = as_numpy(value, subject := f"argument `{label}` of `{name}`")
        if array.dtype.name not in SCALAR_NAMES:
            raise InvalidTypeError(
                f"{subject} must have a bool, integer or float dtype, got {array.dtype.name}"
            )
        inputs.append(te.placeholder(array.shape, array.dtype.name, label))
        return inputs[-1]

    returned = trace(with_sizes(function, plain=True), name, arguments, keywords, symbolic)
    is_tuple = isinstance(returned, _SEQUENCES)
    if is_tuple and not returned:
        raise InvalidTypeError(f"`{name}` must return a tensor or a tuple of them, but gave none")
    results: list[te.Tensor] = []
    for place, value in enumerate(returned if is_tuple else [returned]):
        results.append(_result(value, name, [*inputs, *results]))
        results[-1].name = f"out_{place}" if is_tuple else "out"
    types = [(_sizes(each, name), each.dtype.numpy) for each in results]
    kernel = te.create_prim_func([*inputs, *results]).with_attr("global_symbol", name)
    return Traced(kernel, types, is_tuple)


def _result(value: Any, name: str, taken: list[te.Tensor]) -> te.Tensor:
    """Give a tensor that can be a parameter of its own."""
    tensor: te.Tensor
    if isinstance(value, te.Tensor):
        tensor = te.compute(value.shape, value, "copy") if value in set(taken) else value
    elif isinstance(value, tir.ExprOperators):
        tensor = te.compute((), value.as_expr, "scalar")
    else:
        raise InvalidTypeError(
            f"`{name}` must return a tensor or a tuple of them, not {type(value).__name__}"
        )
    return tensor


def _sizes(result: te.Tensor, name: str) -> tuple[int, ...]:
    sizes = tuple(each.value if isinstance(each, tir.IntImm) else -1 for each in result.shape)
    if min(sizes, default=0) < 0:
        raise InvalidTypeError(
            f"`{name}` returns a tensor of shape {list(result.shape)}\n"
            "Each extent must be a constant, and not negative."
        )
    return sizes

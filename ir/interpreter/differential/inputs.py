"""Inputs that are likely to show a fault, and milder ones for a program that refuses them."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import cycle, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ... import relax, tir
from ...dtype import DataType
from ...traversal import find
from ..inputs import random_arguments

__all__ = ["STYLES", "Inputs", "candidates", "copied", "named", "perturbed"]

Inputs = dict[str, Any]
Array = NDArray[Any]
Function = tir.PrimFunc | relax.Function

# For programs that want sizes equal, even, or a multiple of a tile.
_EQUAL_SIZES = (8, 16, 12, 64, 2, 1)


class Style(NamedTuple):
    sizes: tuple[int, ...]
    """Given in turn to the size variables, from the last, which is likeliest to be vectorized."""
    floats: Callable[[Array], Array] = np.asarray
    """Of values between -1 and 1."""
    extreme: bool = False
    """Some elements are NaN, infinite, zero, or at the limits of their integer type."""


STYLES = (
    Style((5, 3, 4, 6, 7)),
    # Long enough for whole vectors and a tail, and within the domains of `log` and `sqrt`.
    Style((35, 2, 3, 2), lambda values: np.abs(values) * 4 + 0.25),
    Style((9, 1, 2), lambda values: values * 8, extreme=True),
)


def named(function: Function, arguments: Any) -> Inputs:
    inputs: Inputs = {}
    buffers: Mapping[Any, Any] = function.buffer_map if isinstance(function, tir.PrimFunc) else {}
    for param, argument in zip(function.params, arguments, strict=True):
        name = buffers.get(param, param).name
        while name in inputs or name == "result":
            name += "_"
        inputs[name] = argument
    return inputs


def _size_names(function: Function) -> tuple[list[str], set[str]]:
    """Name the sizes, and all the variables that a caller chooses."""
    if isinstance(function, relax.Function):
        variables = list(find(relax.TupleStructInfo(function.struct_info.params or ()), tir.Var))
    else:
        shapes = (size for buffer in function.buffer_map.values() for size in buffer.shape)
        variables = [variable for size in shapes for variable in tir.variables_in(size)]
        variables += (each for each in function.params if each not in function.buffer_map)
    sizes = dict.fromkeys(each.name for each in variables if each.dtype.is_integer)
    return list(sizes), {each.name for each in variables}


def _mapped(value: Any, change: Callable[[Array], Array]) -> Any:
    if isinstance(value, dict):
        return {name: _mapped(each, change) for name, each in value.items()}
    if type(value) is tuple:
        return tuple(_mapped(each, change) for each in value)
    return np.array(change(value), value.dtype) if isinstance(value, np.ndarray) else value


def _is_float(array: Array) -> bool:
    return DataType(array.dtype).is_float


def candidates(
    function: Function, style: Style, fixed: Mapping[str, Any], seed: int
) -> Iterator[Inputs]:
    """Yield inputs of one style, from harsh to mild. The caller takes the first that runs."""
    generator = np.random.default_rng(seed)
    sizes, known = _size_names(function)
    fixed = {name: value for name, value in fixed.items() if name in known}

    def styled(array: Array) -> Array:
        if _is_float(array):
            array = np.array(style.floats(array.astype(np.float64)))
            extremes = [np.nan, np.inf, -np.inf, 0]
        elif (array < 0).any():  # So it is data, not indices.
            extremes = [*DataType(array.dtype).limits, 0, -1]
        else:
            return array
        if style.extreme:
            count = min(2 * len(extremes), (array.size + 1) // 2)
            array.flat[generator.choice(array.size, count, replace=False)] = extremes
        return array

    def bounded(limit: int) -> Callable[[Array], Array]:
        return lambda array: array if _is_float(array) else array.astype(np.int64) % limit

    free = [name for name in sizes if name not in fixed]
    for values in (style.sizes, *((size,) for size in _EQUAL_SIZES if free)):
        chosen = {**dict(zip(reversed(free), cycle(values))), **fixed}
        inputs = _mapped(named(function, random_arguments(function, chosen, seed)), styled)
        yield inputs
        if any(isinstance(each, np.ndarray) and not _is_float(each) for each in inputs.values()):
            yield from (_mapped(inputs, bounded(limit)) for limit in (2, 1))


def copied(inputs: Inputs) -> Inputs:
    """Copy each array, for a call that may write to its arguments."""
    return {name: _mapped(value, np.ndarray.copy) for name, value in inputs.items()}


def perturbed(inputs: Inputs, error: float, draws: int) -> Iterator[Inputs]:
    """Yield inputs whose floats are off by a relative error: by random signs, then the opposite."""

    def moved(amount: float, generator: np.random.Generator, array: Array) -> Array:
        if not _is_float(array):
            return array
        return np.asarray(
            array.astype(np.float64) * (1 + amount * generator.choice((-1, 1), array.shape))
        )

    for seed, amount in product(range(draws), (error, -error)):
        yield _mapped(inputs, partial(moved, amount, np.random.default_rng(seed)))

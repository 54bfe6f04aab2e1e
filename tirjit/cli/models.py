"""The example inputs of a `Model`: from files, or made up."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..ir.dtype import DataType
from ..ir.error import InvalidValueError
from ..plugins import Examples, Input, Model
from .inputs import add_sizes, arrays_from_files, missing_input, require_known

__all__ = ["model_feed", "named_sizes"]

_USUAL_BATCH, _USUAL_LENGTH = 1, 128


def model_feed(model: Model, arguments: argparse.Namespace) -> Examples:
    """Give a value for each input, by name."""
    declared = {each.name: each for each in (*model.inputs, *model.optional_inputs)}
    stated, shapes = dict(arguments.size), dict(arguments.shape)
    # An input with no declared dtype, as a `jit` function's is, may be a number.
    untyped = [name for name, each in declared.items() if each.dtype is None]
    known = [size for each in declared.values() for size in each.shape or () if type(size) is str]
    require_known("the model has no open size", stated, [*known, *untyped])
    require_known("the model has no input", shapes, [*(e.name for e in model.inputs), *untyped])
    numbers = {name: stated.pop(name) for name in untyped if name in stated}
    dtypes = {name: each.dtype for name, each in declared.items() if name not in numbers}
    given = arrays_from_files(list(dtypes), dtypes, arguments.input)
    sizes = named_sizes(model, shapes | {name: each.shape for name, each in given.items()})
    add_sizes(sizes, stated)
    needed = {*shapes, *(each.name for each in model.inputs)}
    missing = [name for name in dtypes if name in needed and name not in given]
    if missing and given and not arguments.random:
        raise missing_input(missing[0])
    generator = np.random.default_rng(getattr(arguments, "seed", 0))
    for name in missing:
        shape = shapes[name] if name in shapes else _shape(declared[name], sizes)
        given[name] = _made_up(declared[name], shape, generator)
    given |= numbers
    return Examples((), {name: given[name] for name in declared if name in given}, missing)


def named_sizes(model: Model, shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    return {
        size: extent
        for each in model.inputs
        for size, extent in zip(each.shape or (), shapes.get(each.name, ()), strict=False)
        if isinstance(size, str)
    }


def _shape(declared: Input, sizes: dict[str, int]) -> list[int]:
    if declared.shape is None:
        raise InvalidValueError(
            f"the rank of `{declared.name}` is unknown\nAdd --shape {declared.name}=1,3,224,224."
        )
    shape = []
    for axis, size in enumerate(declared.shape):
        usual = _USUAL_LENGTH if axis else _USUAL_BATCH
        if isinstance(size, str):
            shape.append(sizes.setdefault(size, usual))
        else:
            shape.append(usual if size is None else size)
    return shape


def _made_up(declared: Input, shape: Sequence[int], generator: np.random.Generator) -> NDArray[Any]:
    """Integers are 0 or 1, which are valid token ids and types. A mask is all ones."""
    dtype = DataType(declared.dtype or "float32")
    if "mask" in declared.name.lower():
        return np.ones(shape, dtype.numpy)
    values = generator.uniform(-1, 1, shape) if dtype.is_float else generator.integers(0, 2, shape)
    return np.asarray(values).astype(dtype.numpy)

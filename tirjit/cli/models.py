"""The inputs of an ONNX model: from files, or made up."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..ir.dtype import DataType
from ..ir.error import InvalidValueError, MissingNameError
from ..plugins.onnx.interface import Feed, Interface, NodeArg
from .inputs import arrays_from_files

__all__ = ["model_feed", "named_sizes"]

_USUAL_BATCH, _USUAL_LENGTH = 1, 128


def model_feed(interface: Interface, arguments: argparse.Namespace) -> tuple[Feed, set[str]]:
    """Give an array for each input, and the names of those that were made up."""
    declared = interface.inputs | interface.overridable
    dtypes = {name: each.dtype for name, each in declared.items()}
    given = arrays_from_files(list(declared), dtypes, arguments.input)
    stated, shapes = dict(arguments.size), dict(arguments.shape)
    known = [size for each in declared.values() for size in each.shape or () if type(size) is str]
    _require_known("open size", stated, known)
    _require_known("input", shapes, list(interface.inputs))
    sizes = named_sizes(interface, shapes | {name: each.shape for name, each in given.items()})
    for name, value in stated.items():
        if type(value) is not int or value < 0:
            raise InvalidValueError(f"the size `{name}` must be a whole number from 0 up")
        if sizes.setdefault(name, value) != value:
            raise InvalidValueError(
                f"`{name}` is given as {value}, but is {sizes[name]} in a shape"
            )
    missing = [each for name, each in interface.inputs.items() if name not in given]
    if missing and given and not arguments.random:
        raise InvalidValueError(
            f"the input `{missing[0].name}` is missing\nGive it with --input, or add --random."
        )
    generator = np.random.default_rng(getattr(arguments, "seed", 0))
    for each in missing:
        shape = shapes[each.name] if each.name in shapes else _shape(each, sizes)
        given[each.name] = _made_up(each, shape, generator)
    return interface.checked(given), {each.name for each in missing}


def named_sizes(interface: Interface, shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    return {
        size: extent
        for name, each in interface.inputs.items()
        for size, extent in zip(each.shape or (), shapes.get(name, ()), strict=False)
        if isinstance(size, str)
    }


def _require_known(noun: str, given: Mapping[str, Any], known: Sequence[Any]) -> None:
    if unknown := given.keys() - {*known}:
        listed = ", ".join(f"`{each}`" for each in dict.fromkeys(known)) or "none"
        raise MissingNameError(f"the model has no {noun} `{min(unknown)}`; it has {listed}")


def _shape(declared: NodeArg, sizes: dict[str, int]) -> list[int]:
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


def _made_up(
    declared: NodeArg, shape: Sequence[int], generator: np.random.Generator
) -> NDArray[Any]:
    """0 and 1 are valid as tokens and as their types. A mask lets all through, never nothing."""
    dtype = DataType(declared.dtype)
    if "mask" in declared.name.lower():
        return np.ones(shape, dtype.numpy)
    values = generator.uniform(-1, 1, shape) if dtype.is_float else generator.integers(0, 2, shape)
    return np.asarray(values).astype(dtype.numpy)

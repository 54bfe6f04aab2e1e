"""A function's arguments: from files, from the command line, or made up."""

import argparse
import ast
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..ir import tir
from ..ir.dtype import DataType
from ..ir.error import InvalidValueError, MissingNameError
from ..ir.interpreter import random_arguments
from ..ir.traversal import find
from ..plugins.driver.parameters import Parameters
from .output import listed

__all__ = [
    "add_example_options",
    "add_input_options",
    "add_sizes",
    "arguments_for",
    "arrays_from_files",
    "missing_input",
    "require_known",
]


def add_input_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("inputs", "With no array given, all are random.")
    group.add_argument("-f", "--function", help="the function of a module to run (default: main)")
    _add_values(group)
    group.add_argument("--random", action="store_true", help="make up the inputs that are missing")
    group.add_argument("--seed", type=_seed, default=0, help="of the random inputs (default: 0)")


def add_example_options(parser: argparse.ArgumentParser) -> None:
    """For a command that needs only an idea of the inputs, and so makes up what is missing."""
    group = parser.add_argument_group("inputs", "Arrays and shapes are for models.")
    _add_values(group)
    parser.set_defaults(random=True)


def _add_values(group: argparse._ActionsContainer) -> None:
    add = partial(group.add_argument, action="extend", nargs="+", default=[])
    add(
        "-i",
        "--input",
        metavar="[NAME=]ARRAYS",
        help="a .npy file for the named parameter or the next one, or a .npz file of several",
    )
    add(
        "-s",
        "--size",
        type=_assignment,
        metavar="NAME=NUMBER",
        help="the value of a symbolic size or of a scalar parameter",
    )
    add(
        "--shape",
        type=_named_shape,
        metavar="NAME=SIZES",
        help="the shape of an input of a model or a `jit` function, as in image=1,3,224,224",
    )


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, listed = text.rpartition("=")
    sizes = listed.split(",") if listed else []
    if not name or not all(map(str.isdecimal, sizes)):
        raise argparse.ArgumentTypeError(f"expected NAME=SIZES, as in x=1,128, not {text!r}")
    return name, tuple(map(int, sizes))


def _assignment(text: str) -> tuple[str, int | float]:
    name, _, number = text.partition("=")
    try:
        value = ast.literal_eval(number)
    except (SyntaxError, ValueError):
        value = None
    if not isinstance(value, int | float) or abs(value) == float("inf"):
        raise argparse.ArgumentTypeError(f"expected NAME=NUMBER, as in n=128, not {text!r}")
    return name, value


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 up, not {text!r}")
    return int(text)


def arguments_for(
    parameters: Parameters,
    arguments: argparse.Namespace,
    examples: tuple[Sequence[Any], Mapping[str, Any]] | None,
    default_size: int | None = None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Give the value of each parameter, in order, and of each symbolic size.

    `examples` is `Program.inputs`. With no `default_size`, sizes that are not given are small.
    """
    if examples:
        given = dict(zip(parameters.names, examples[0], strict=False))
        sizes = parameters.sizes_in(given)
    else:
        given, sizes = _given(parameters, arguments)
    if default_size:
        shapes = (extent for shape, _ in parameters.arrays.values() for extent in shape)
        sizes = {var.name: default_size for each in shapes for var in find(each, tir.Var)} | sizes
    if len(given) < len(parameters.names):
        made_up = random_arguments(parameters.function, sizes, arguments.seed)
        for name, value in zip(parameters.names, made_up, strict=True):
            if arguments.input and name in parameters.outputs:
                value[...] = 0
            given.setdefault(name, value)
    values = {name: given[name] for name in parameters.names}
    return values, dict(examples[1]) if examples else parameters.sizes_in(values) | sizes


def _given(
    parameters: Parameters, arguments: argparse.Namespace
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Read the arguments and the sizes that the command line gives."""
    stated = dict(arguments.size)
    dtypes = {name: dtype for name, (_, dtype) in parameters.arrays.items()}
    given = arrays_from_files(parameters.names, dtypes, arguments.input)
    numbers = [name for name in parameters.names if name not in parameters.arrays]
    require_known("the function has no size or scalar", stated, [*parameters.scalars, *numbers])
    given |= {name: stated.pop(name) for name in numbers if name in stated}
    sizes = parameters.sizes_in({name: given[name] for name in dtypes if name in given})
    scalars = parameters.sizes_in({name: given[name] for name in numbers if name in given})
    add_sizes(sizes, stated, scalars)
    if arguments.input and not arguments.random:
        _require_inputs(parameters, [name for name in parameters.names if name not in given], sizes)
    return given, sizes


def require_known(complaint: str, names: Iterable[str], known: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise MissingNameError(f"{complaint} `{unknown[0]}`; it has {listed(known)}")


def add_sizes(
    sizes: dict[str, Any], stated: dict[str, Any], scalars: dict[str, Any] | None = None
) -> None:
    """Add what --size gives to the sizes that shapes imply. Only `scalars` may be any number."""
    for name, value in stated.items():
        if type(value) is not int or value < 0:
            raise InvalidValueError(
                f"the size `{name}` must be a whole number from 0 up, not {value}"
            )
    for name, value in (stated | (scalars or {})).items():
        if sizes.setdefault(name, value) != value:
            raise InvalidValueError(
                f"`{name}` is given as {value}, but is {sizes[name]} in a shape"
            )


def missing_input(name: str) -> InvalidValueError:
    return InvalidValueError(
        f"the input `{name}` is missing\nGive it with --input, or add --random."
    )


def _require_inputs(parameters: Parameters, missing: list[str], sizes: Mapping[str, Any]) -> None:
    """Refuse to mix a user's data with random data unasked."""
    for name in missing:
        if name in parameters.outputs:
            extents = parameters.arrays[name][0]
            needed = [each.name for extent in extents for each in find(extent, tir.Var)]
        elif name in parameters.scalars:
            needed = [name]
        else:
            raise missing_input(name)
        for size in needed:
            if size not in sizes:
                raise InvalidValueError(
                    f"the inputs do not tell the value of `{size}`\nAdd --size {size}=NUMBER."
                )


def arrays_from_files(
    names: Sequence[str], dtypes: Mapping[str, str | None], texts: Sequence[str]
) -> dict[str, Any]:
    """Read the values of parameters. `dtypes` has those of them that are arrays."""
    given: dict[str, Any] = {}
    unnamed = []
    for name, array in (pair for text in texts for pair in _arrays(text)):
        if name is None:
            unnamed.append(array)
            continue
        require_known("the function has no parameter", [name], names)
        if given.setdefault(name, array) is not array:
            raise InvalidValueError(f"the input `{name}` is given twice")
    free = [name for name in dtypes if name not in given]
    if len(unnamed) > len(free):
        raise InvalidValueError(f"{len(unnamed)} arrays are given for {len(free)} parameters")
    given.update(zip(free, unnamed, strict=False))
    for name, array in given.items():
        if name not in dtypes:
            given[name] = array.tolist()
        elif array.dtype == "V2" and dtypes[name] == "bfloat16":
            given[name] = array.view(DataType("bfloat16").numpy)  # NumPy saves it as raw bytes.
    return given


def _arrays(text: str) -> Iterator[tuple[str | None, Any]]:
    """Yield the arrays of `[NAME=]FILE`, each with its name if it has one."""
    name, _, path = (
        text.partition("=") if "=" in text and not Path(text).exists() else ("", "", text)
    )
    try:
        with open(path, "rb") as file:
            loaded = np.load(file)
            arrays = {None: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise InvalidValueError(
            f"{path} is not a .npy or .npz file of numbers\nWrite it with `numpy.save`."
        ) from None
    if name and len(arrays) != 1:
        raise InvalidValueError(f"{path} holds {len(arrays)} arrays, but `{name}` takes one")
    for place, (key, array) in enumerate(arrays.items()):
        yield name or (None if key == f"arr_{place}" else key), array

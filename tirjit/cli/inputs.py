"""A function's arguments: from files, from the command line, or made up."""

import argparse
import ast
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..backends.calling.interpreted_kernel import written_handles
from ..ir import relax, tir
from ..ir.dtype import DataType
from ..ir.error import InvalidValueError, MissingNameError
from ..ir.interpreter import random_arguments
from ..ir.module import IRModule
from ..ir.traversal import find

__all__ = [
    "Parameters",
    "add_example_options",
    "add_input_options",
    "arguments_for",
    "arrays_from_files",
]


def add_input_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("inputs", "With no array given, all are random.")
    group.add_argument("-f", "--function", help="the function of a module to run (default: main)")
    _add_array_option(group)
    _add_size_options(group)
    group.add_argument("--random", action="store_true", help="make up the inputs that are missing")
    group.add_argument("--seed", type=_seed, default=0, help="of the random inputs (default: 0)")


def add_example_options(parser: argparse.ArgumentParser) -> None:
    """For a command that needs only an idea of the inputs, and so makes up what is missing."""
    group = parser.add_argument_group("inputs", "Arrays and shapes are for ONNX models.")
    _add_array_option(group)
    _add_size_options(group)
    parser.set_defaults(random=True)


def _add_array_option(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "-i",
        "--input",
        action="extend",
        nargs="+",
        default=[],
        metavar="[NAME=]ARRAYS",
        help="a .npy file for the named parameter or the next one, or a .npz file of several",
    )


def _add_size_options(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "-s",
        "--size",
        action="extend",
        nargs="+",
        default=[],
        type=_assignment,
        metavar="NAME=NUMBER",
        help="the value of a symbolic size or of a scalar parameter",
    )
    group.add_argument(
        "--shape",
        action="extend",
        nargs="+",
        default=[],
        type=_named_shape,
        metavar="NAME=SIZES",
        help="the shape of an ONNX model's input, as in image=1,3,224,224",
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


class Parameters:
    """What a PrimFunc or a Relax function takes."""

    def __init__(self, module: IRModule, name: str) -> None:
        self.function = function = module[name]
        self.names: list[str] = []
        self.arrays: dict[str, tuple[Sequence[tir.PrimExpr], str]] = {}
        """The shape and the dtype of those that are arrays, as far as they are declared."""
        self.outputs: list[str] = []
        """Those that a kernel writes."""
        self.scalars: dict[str, tir.Var] = {}
        """The scalar parameters of a kernel, and the symbolic sizes."""
        written = written_handles(function, module) if isinstance(function, tir.PrimFunc) else ()
        for param in function.params:
            buffer = function.buffer_map.get(param) if isinstance(param, tir.Var) else None
            own = buffer.name if buffer is not None else param.name
            while own in self.names:  # `te` gives many tensors the same name.
                own += "_"
            self.names.append(own)
            if buffer is not None:
                self.arrays[own] = buffer.shape, buffer.dtype
                self.outputs += [own] if param in written else []
            elif isinstance(held := getattr(param, "struct_info", None), relax.TensorStructInfo):
                self.arrays[own] = held.sizes or (), held.dtype
            parts = buffer.shape if buffer is not None else [getattr(param, "struct_info", param)]
            self.scalars |= {each.name: each for part in parts for each in find(part, tir.Var)}

    def sizes_in(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Read sizes off arguments. The call will report those that disagree."""
        sizes: dict[str, Any] = {}
        for name, value in values.items():
            if name in self.arrays:
                for declared, extent in zip(self.arrays[name][0], np.shape(value), strict=False):
                    if isinstance(declared, tir.Var):
                        sizes.setdefault(declared.name, extent)
            elif name in self.scalars:
                sizes[name] = value
        return sizes


def arguments_for(
    parameters: Parameters, arguments: argparse.Namespace, default_size: int | None = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Give the value of each parameter, in order, and of each symbolic size.

    With no `default_size`, the sizes that nobody gives are small, and differ.
    """
    stated = dict(arguments.size)
    dtypes = {name: dtype for name, (_, dtype) in parameters.arrays.items()}
    given = arrays_from_files(parameters.names, dtypes, arguments.input)
    known = [*parameters.scalars, *(n for n in parameters.names if n not in parameters.arrays)]
    for name, value in stated.items():
        _check_stated(name, value, parameters, known)
        if name in parameters.names and name not in parameters.arrays:
            given[name] = value
    sizes = parameters.sizes_in({name: given[name] for name in given if name in parameters.arrays})
    for name, value in (parameters.sizes_in(given) | stated).items():
        if name in parameters.scalars and sizes.setdefault(name, value) != value:
            raise InvalidValueError(f"`{name}` is given as {value}, but is {sizes[name]} in a file")
    missing = [name for name in parameters.names if name not in given]
    if arguments.input and not arguments.random:
        _require_inputs(parameters, missing, sizes)
    if default_size:
        shapes = (extent for shape, _ in parameters.arrays.values() for extent in shape)
        sizes = {var.name: default_size for each in shapes for var in find(each, tir.Var)} | sizes
    if missing:
        made_up = random_arguments(parameters.function, sizes, arguments.seed)
        for name, value in zip(parameters.names, made_up, strict=True):
            if arguments.input and name in parameters.outputs:
                value[...] = 0
            given.setdefault(name, value)
    values = {name: given[name] for name in parameters.names}
    return values, parameters.sizes_in(values) | sizes


def _check_stated(name: str, value: float, parameters: Parameters, known: list[str]) -> None:
    if name not in known:
        listed = ", ".join(f"`{each}`" for each in dict.fromkeys(known)) or "none"
        raise MissingNameError(f"the function has no size or scalar `{name}`; it has {listed}")
    if name not in parameters.names and (value < 0 or not isinstance(value, int)):
        raise InvalidValueError(f"the size `{name}` must be a whole number from 0 up, not {value}")


def _require_inputs(parameters: Parameters, missing: list[str], sizes: Mapping[str, Any]) -> None:
    """Refuse to mix a user's data with random data unasked."""
    for name in missing:
        if name in parameters.outputs:
            extents = parameters.arrays[name][0]
            needed = [each.name for extent in extents for each in find(extent, tir.Var)]
        elif name in parameters.scalars:
            needed = [name]
        else:
            raise InvalidValueError(
                f"the input `{name}` is missing\nGive it with --input, or add --random."
            )
        for size in needed:
            if size not in sizes:
                raise InvalidValueError(
                    f"the inputs do not tell the value of `{size}`\nAdd --size {size}=NUMBER."
                )


def arrays_from_files(
    names: Sequence[str], dtypes: Mapping[str, str], texts: Sequence[str]
) -> dict[str, Any]:
    """Read the values of parameters. `dtypes` has those of them that are arrays."""
    given: dict[str, Any] = {}
    unnamed = []
    for name, array in (pair for text in texts for pair in _arrays(text)):
        if name is None:
            unnamed.append(array)
        elif name not in names:
            listed = ", ".join(f"`{each}`" for each in names) or "none"
            raise MissingNameError(f"the function has no parameter `{name}`; it has {listed}")
        elif given.setdefault(name, array) is not array:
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

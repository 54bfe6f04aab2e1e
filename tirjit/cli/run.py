"""Compile a program, run it, and summarize or save its outputs.

tirjit run matmul.py --size n=512
tirjit run matmul.py --input a.npy b.npy --output c.npy
tirjit run model.py --input weights.npz x=image.npy --output results.npz
tirjit run model.onnx --size batch_size=4
"""

import argparse
import sys
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..ir.error import InvalidValueError
from ..ir.relax import ShapeTuple
from ..ir.terminal import printable
from ..plugins import compile
from ..plugins.driver.parameters import Parameters
from .inputs import add_input_options, arguments_for
from .output import add_json_option, print_json, print_table
from .programs import add_program_arguments, load_program
from .settings import add_pass_options, pass_context

__all__ = ["configure", "run"]

_MOST_VALUES_SHOWN = 8


def configure(parser: argparse.ArgumentParser) -> None:
    add_program_arguments(parser)
    parser.add_argument(
        "-o", "--output", type=_destination, help="save the outputs: one as .npy, or all as .npz"
    )
    parser.add_argument(
        "--target", default="llvm", help="llvm (the default), interpreter, or a plugin's back end"
    )
    add_json_option(parser)
    add_input_options(parser)
    add_pass_options(parser)


def _destination(text: str) -> Path:
    if Path(text).suffix not in (".npy", ".npz"):
        raise argparse.ArgumentTypeError(f"{text!r} must end in .npy or .npz")
    return Path(text)


def run(arguments: argparse.Namespace) -> int:
    program = load_program(arguments)
    entry = program.entry(arguments.function)
    parameters = Parameters(program.module, entry)
    values, sizes = arguments_for(parameters, arguments, program.inputs)
    with redirect_stdout(sys.stderr if arguments.json else sys.stdout), pass_context(arguments):
        result = compile(program.module, arguments.target)[entry](*values.values())
    outputs = {name: values[name] for name in parameters.outputs} | dict(_leaves("result", result))
    if program.outputs:
        outputs = dict(zip(program.outputs, outputs.values(), strict=False))
    if arguments.output:
        _save(outputs, arguments.output)
    summaries = [_summary(name, array) for name, array in outputs.items()]
    if arguments.json:
        print_json({"function": entry, "sizes": sizes, "outputs": summaries})
        return 0
    inputs = "random inputs" if not arguments.input else ", ".join(arguments.input)
    given = "".join(f", {name} = {size}" for name, size in sizes.items())
    print(printable(f"Ran {entry} on {inputs}{given}", keep=""))
    if summaries:
        print_table(list(summaries[0]), ([*map(_shown, each.values())] for each in summaries))
    if arguments.output:
        print(f"Saved {arguments.output}")
    return 0


def _leaves(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    if isinstance(value, tuple | list) and not isinstance(value, ShapeTuple):
        for place, field in enumerate(value):
            yield from _leaves(f"{name}_{place}", field)
    elif value is not None:
        yield name, np.asarray(value)


def _save(outputs: Mapping[str, NDArray[Any]], path: Path) -> None:
    if path.suffix == ".npz":
        np.savez(path, allow_pickle=False, **outputs)
    elif len(outputs) == 1:
        np.save(path, next(iter(outputs.values())), allow_pickle=False)
    else:
        raise InvalidValueError(
            f"{path} can hold one array, but there are {len(outputs)} outputs\nUse a .npz file."
        )


def _summary(name: str, array: NDArray[Any]) -> dict[str, Any]:
    """The figures are of the finite values, and the others are counted."""
    numbers = np.empty(0) if array.dtype.kind in "OSU" else array.ravel()
    if numbers.dtype.kind not in "biu":
        numbers = numbers.astype(np.float64)
    finite = numbers[np.isfinite(numbers)]
    first = numbers[:_MOST_VALUES_SHOWN].tolist()
    return {
        "name": name,
        "dtype": array.dtype.name,
        "shape": array.shape,
        "min": finite.min().item() if finite.size else None,
        "max": finite.max().item() if finite.size else None,
        "mean": (finite / finite.size).sum().item() if finite.size else None,
        "nonfinite": numbers.size - finite.size,
        "first": [each if np.isfinite(each) else str(each) for each in first],
    }


def _shown(value: Any) -> Any:
    if isinstance(value, list):
        return " ".join(str(_shown(each)) for each in value)
    return f"{value:.5g}" if isinstance(value, float) else value

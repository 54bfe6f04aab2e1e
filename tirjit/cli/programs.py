"""FILE, the argument that names a program."""

import argparse
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..ir.error import InvalidValueError, MissingNameError, TirjitError
from ..ir.module import IRModule
from ..plugins import Examples, Model
from ..plugins.driver.frontends import frontend_for_file, load, load_file, specialized
from ..plugins.driver.parameters import entry_of
from ..plugins.registry.explanations import Explanation
from .models import model_feed, named_sizes
from .output import listed, note

__all__ = ["Program", "add_program_arguments", "load_program"]


@dataclass(frozen=True)
class Program:
    name: str
    module: IRModule
    inputs: tuple[Sequence[Any], Mapping[str, Any]] | None = None
    """For a `Model`: the leading arguments that it is specialized to, and its named sizes."""
    outputs: Sequence[str] = ()
    """The names of a model's results."""
    explanation: Explanation | None = None

    def entry(self, wanted: str | None) -> str:
        """Name the function to run: the one wanted, else `main`, else the only one that fits."""
        if wanted:
            return self.module.get_global_var(wanted).name_hint
        try:
            return entry_of(self.module)
        except MissingNameError as error:
            raise MissingNameError(
                f"in `{self.name}`, {error}\nChoose one with --function."
            ) from None


def add_program_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        type=Path,
        help="Python, or TVMScript with no imports, that defines PrimFuncs, Relax functions, "
        "IRModules, Schedules or `jit` functions, and is run as an import would run it; "
        "an .onnx model; or a file that a plugin's front end reads",
    )
    parser.add_argument("-n", "--name", help="the program to take from FILE (default: the last)")


def load_program(arguments: argparse.Namespace, *, explains: bool = False) -> Program:
    """With `explains`, a program of several kernels is run, and stands for its costliest one."""
    fallback = frontend_for_file(Path("script.py"))  # A script may have any suffix, or none.
    programs, name = load_file(arguments.file, fallback), arguments.name
    if name is None:
        *others, name = programs
        if others:
            note(f"taking `{name}`; --name chooses among {listed(programs)}")
    elif name not in programs:
        raise MissingNameError(
            f"{arguments.file} has no program `{name}`; it has {listed(programs)}"
        )
    if not isinstance(program := load(programs[name]), Model):
        if arguments.shape:
            raise InvalidValueError("--shape is for ONNX models and `jit` functions\nUse --size.")
        return Program(name, specialized(program, Examples())[0])
    examples = model_feed(program, arguments)
    if explains and program.explain:
        with suppress(TirjitError):  # It comes again below, or later, where a page can show it.
            return _explained(name, program.explain(examples))
    module, values = specialized(program, examples)
    sizes = named_sizes(program, {key: np.shape(x) for key, x in examples.keywords.items()})
    return Program(name, module, (values, sizes), program.outputs)


def _explained(name: str, explanation: Explanation) -> Program:
    if not explanation.kernels:
        return Program(name, IRModule(), explanation=explanation)
    kernel = max(explanation.kernels, key=lambda each: each.seconds)
    module = IRModule.from_expr(kernel.prim_func)
    return Program(name, module, (kernel.arguments, {}), explanation=explanation)

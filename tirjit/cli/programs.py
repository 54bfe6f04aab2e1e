"""FILE, the argument that names a program."""

import argparse
import ast
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from .. import script
from ..ir.error import DiagnosticError, InvalidValueError, MissingNameError, TirjitError
from ..ir.expr import BaseFunc
from ..ir.module import IRModule
from ..ir.relax import Function
from ..ir.script.source import Source
from ..ir.script.text import run_script
from ..ir.span import Span
from ..ir.tir import PrimFunc
from ..schedule.schedule import Schedule
from .output import note

__all__ = ["READERS", "Program", "add_program_arguments", "load_program"]


@dataclass(frozen=True)
class Program:
    name: str
    module: IRModule
    inputs: tuple[dict[str, Any], dict[str, Any]] | None = None
    """The arguments and the sizes, for a model, whose module may suit no others."""
    outputs: tuple[str, ...] = ()
    """The names of a model's results."""

    def entry(self, wanted: str | None) -> str:
        """Name the function to run: the one wanted, else `main`, else the only one that fits."""
        if wanted:
            return self.module.get_global_var(wanted).name_hint
        functions = {name.name_hint: each for name, each in self.module.functions_items()}
        graphs = [name for name, each in functions.items() if isinstance(each, Function)]
        names = graphs or list(functions)
        public = [name for name in names if functions[name].get_attr("global_symbol")] or names
        if "main" in names or len(public) == 1:
            return "main" if "main" in names else public[0]
        raise MissingNameError(
            f"`{self.name}` has no function `main`; it has {_listed(functions)}\n"
            "Choose one with --function."
        )


def add_program_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        type=Path,
        help="Python, or TVMScript with no imports, that defines PrimFuncs, Relax functions, "
        "IRModules or Schedules, and is run as an import would run it; or an .onnx model",
    )
    parser.add_argument("-n", "--name", help="the program to take from FILE (default: the last)")


def load_program(arguments: argparse.Namespace) -> Program:
    return READERS.get(arguments.file.suffix.lower(), _python_program)(arguments)


def _model_program(arguments: argparse.Namespace) -> Program:
    """Import what a session would compile for these inputs, so that its tuning records apply."""
    from ..plugins.onnx.interface import Interface
    from ..plugins.onnx.model_source import ModelSource
    from ..plugins.onnx.variants import Request, Variant, imported_variant, variant_for
    from .models import model_feed, named_sizes

    interface = Interface(source := ModelSource(arguments.file))
    feed, made_up = model_feed(interface, arguments)

    def find(request: Request) -> Variant:
        if (variant := imported_variant(source, request)).needed in made_up:
            raise InvalidValueError(
                f"the values in `{variant.needed}` decide a rank or an axis\n"
                "Give them with --input."
            )
        return variant

    variant = variant_for(feed, interface, find)
    values = {name: feed[name] for name in variant.parameters}
    sizes = named_sizes(interface, {name: array.shape for name, array in feed.items()})
    outputs = tuple(each.name for each in interface.outputs)
    return Program(arguments.file.stem, variant.module, (values, sizes), outputs)


def _python_program(arguments: argparse.Namespace) -> Program:
    path, name = arguments.file, arguments.name
    if arguments.shape:
        raise InvalidValueError("--shape is for ONNX models\nUse --size.")
    defined = _read_python(path)
    programs = {
        key: value
        for key, value in defined.items()
        if isinstance(value, BaseFunc | IRModule | Schedule)
    }
    if not programs:
        raise MissingNameError(
            f"{path} defines no PrimFunc, Relax function, IRModule or Schedule\n"
            'Bind one to a name at the top level, outside `if __name__ == "__main__"`.'
        )
    if name is None:
        *others, name = programs
        if others:
            note(f"taking `{name}`; --name chooses among {_listed(programs)}")
    elif name not in programs:
        raise MissingNameError(f"{path} has no program `{name}`; it has {_listed(programs)}")
    return Program(name, _as_module(programs[name]))


def _listed(names: Mapping[str, Any]) -> str:
    return ", ".join(f"`{name}`" for name in names) or "none"


def _as_module(program: BaseFunc | IRModule | Schedule) -> IRModule:
    if not isinstance(program, Schedule):
        return program if isinstance(program, IRModule) else IRModule.from_expr(program)
    module = program.mod.clone()
    for name, function in module.functions.items():
        if isinstance(function, PrimFunc):  # Even a schedule of serial loops is its author's.
            module[name] = function.with_attr("tir.is_scheduled", True)
    return module


def _read_python(path: Path) -> Mapping[str, Any]:
    try:
        source = Source(str(path), decode_source(path.read_bytes()))
    except (SyntaxError, UnicodeError) as error:
        raise DiagnosticError(
            f"{path} is not Python source: {error}\nIf it is text, save it as UTF-8."
        ) from None
    dialects = {"I": script.ir, "R": script.relax, "T": script.tir}
    with _as_a_script(path, source):
        if any(isinstance(each, ast.Import | ast.ImportFrom) for each in source.statements):
            return runpy.run_path(str(path), dialects)
        return run_script(source, dialects)


@contextmanager
def _as_a_script(path: Path, source: Source) -> Iterator[None]:
    """Let a file import its neighbours, keep its prints out of the result, and place its errors."""
    outer = sys.path, sys.argv
    sys.path, sys.argv = [str(path.resolve().parent), *sys.path], [str(path)]
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        if isinstance(error, TirjitError) and error.span:
            raise
        frames = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_code.co_filename == source.name]
        span = None
        if lines:
            text = source.lines[lines[-1] - 1]
            span = Span(source.name, lines[-1], 0, len(text), text)
        kind = "" if isinstance(error, TirjitError) else f"{type(error).__name__}: "
        raise DiagnosticError(f"{kind}{error}", span) from error
    finally:
        sys.path, sys.argv = outer


READERS: dict[str, Callable[[argparse.Namespace], Program]] = {".onnx": _model_program}
"""By suffix, what gives the program in a file. Any other file is read as Python."""

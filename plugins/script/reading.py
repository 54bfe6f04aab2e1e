"""The programs that a file of Python or TVMScript defines."""

import ast
import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from ...ir.error import DiagnosticError, MissingNameError, TirjitError
from ...ir.expr import BaseFunc
from ...ir.module import IRModule
from ...ir.script.source import Source
from ...ir.script.text import run_script
from ...ir.span import Span
from ...ir.tir import PrimFunc
from ...schedule.schedule import Schedule
from ..driver.frontends import frontend_for

__all__ = ["programs_in", "scheduled_module"]

_IMPLICIT_IMPORTS = {"I": "tirjit.script.ir", "R": "tirjit.script.relax", "T": "tirjit.script.tir"}


def programs_in(path: Path) -> dict[str, Any]:
    """Run a file, and give the programs that it names. The last is the default, so IR goes last."""
    defined = _run(path).items()
    own = {name: x for name, x in defined if isinstance(x, BaseFunc | IRModule | Schedule)}
    others = {name: x for name, x in defined if name not in own and frontend_for(x)}
    if not (own or others):
        raise MissingNameError(
            f"{path} defines no PrimFunc, Relax function, IRModule, Schedule or `jit` function\n"
            'Bind one to a name at the top level, outside `if __name__ == "__main__"`.'
        )
    return others | own


def scheduled_module(schedule: Schedule) -> IRModule:
    """Mark the kernels as scheduled, so that even one with only serial loops keeps them."""
    module = schedule.mod.clone()
    for name, kernel in module.functions_of(PrimFunc).items():
        module[name] = kernel.with_attr("tir.is_scheduled", True)
    return module


def _run(path: Path) -> Mapping[str, Any]:
    try:
        source = Source(str(path), decode_source(path.read_bytes()))
    except (SyntaxError, UnicodeError) as error:
        raise DiagnosticError(
            f"{path} is not Python source: {error}\nIf it is text, save it as UTF-8."
        ) from None
    dialects = {name: import_module(module) for name, module in _IMPLICIT_IMPORTS.items()}
    with _as_a_script(path, source):
        if any(isinstance(each, ast.Import | ast.ImportFrom) for each in source.statements):
            return runpy.run_path(str(path), dialects)
        return run_script(source, dialects)


@contextmanager
def _as_a_script(path: Path, source: Source) -> Iterator[None]:
    """Let a file import from its folder, send its prints to stderr, and add lines to its errors."""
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

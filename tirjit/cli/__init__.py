"""The `tirjit` command.

A command is an entry in `COMMANDS` and a module of the same name. The module has `run(arguments)`,
which gives the exit code, and `configure(parser)` if it takes arguments. Its docstring is its help.
"""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from .. import __version__
from ..error import TirjitError
from ..ir.terminal import printable

__all__ = ["COMMANDS", "main"]

COMMANDS = {
    "demo": "schedule a matmul, check it, and time it beside NumPy",
    "run": "compile a program, and run it on your arrays or on random ones",
    "lower": "print a program after any pass, or as Python, LLVM IR or assembly",
    "explain": "write a web page: what each pass did, and how fast each kernel runs",
    "tune": "search for faster schedules, and record them for later builds",
    "bench": "race tirjit against NumPy, PyTorch and ONNX Runtime",
    "new-plugin": "write a package that adds a pass, ready to install and test",
    "plugins": "list the plugins, what each adds, and those that failed",
    "pipeline": "list the passes in the order in which they run",
    "cache": "show or clear the cache of machine code",
}

_FAILED, _INTERRUPTED, _PIPE_CLOSED = 1, 130, 141


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tirjit",
        description="A tensor compiler in pure Python.",
        epilog="`tirjit COMMAND --help` tells more.",
    )
    parser.add_argument("--version", action="version", version=f"tirjit {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        if name == chosen:  # Only its module loads, so `--help` does not wait for the compiler.
            module = import_module(f".{name.replace('-', '_')}", __name__)
            command.description = module.__doc__
            command.set_defaults(run=module.run)
            if hasattr(module, "configure"):
                module.configure(command)
            command.add_argument(
                "--traceback", action="store_true", help="show Python's traceback with an error"
            )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit code."""
    words = sys.argv[1:] if argv is None else argv
    arguments = _parser(words[0] if words else None).parse_args(words)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            code = int(arguments.run(arguments))
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception as error:
        if arguments.traceback:
            raise
        print(f"tirjit: {printable(_explained(error))}", file=sys.stderr)
        return _FAILED
    return code


def _show_warning(message: Warning | str, *place: object, **more: object) -> None:
    print(f"tirjit: warning: {printable(str(message))}", file=sys.stderr)


def _explained(error: Exception) -> str:
    if isinstance(error, TirjitError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return f"{type(error).__name__}: {error}\nTo see where it came from, add --traceback."

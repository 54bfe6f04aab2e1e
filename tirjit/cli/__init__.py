"""The `tirjit` command."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from .. import __version__
from ..error import TirjitError

__all__ = ["main"]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tirjit", description="A tensor compiler in pure Python.")
    parser.add_argument("--version", action="version", version=f"tirjit {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_parser("demo", help="schedule a matmul, check it, and time it beside NumPy")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit code."""
    arguments = _parser().parse_args(argv)
    try:
        # A command's module loads only now, so that `--help` does not wait for the compiler.
        return int(import_module(f".{arguments.command}", __name__).run(arguments))
    except TirjitError as error:
        print(f"tirjit: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130

"""Print a program as the passes leave it, or the code that is made of it.

tirjit lower matmul.py
tirjit lower matmul.py --after AutoSchedule
tirjit lower matmul.py --after VectorizeLoop --diff
tirjit lower matmul.py --emit asm
"""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

from ..backends import Target
from ..ir.error import InvalidValueError
from ..ir.instrument import PassObserver, PassRecord
from ..ir.module import IRModule
from ..plugins import Phase, lower
from ..plugins.driver.building import backend_for
from .inputs import add_example_options
from .programs import add_program_arguments, load_program
from .settings import add_pass_options, full_pass_name, pass_context

__all__ = ["configure", "run"]


def configure(parser: argparse.ArgumentParser) -> None:
    add_program_arguments(parser)
    stage = parser.add_mutually_exclusive_group()
    stage.add_argument("--before", metavar="PASS", help="stop before this pass")
    stage.add_argument("--after", metavar="PASS", help="stop after this pass (default: the last)")
    stage.add_argument(
        "--emit", choices=("python", "llvm", "asm"), help="print the final code, in this language"
    )
    parser.add_argument(
        "--diff", action="store_true", help="print only what --after's pass changed"
    )
    parser.add_argument("-o", "--output", type=Path, help="write to this file")
    add_example_options(parser)
    add_pass_options(parser)
    parser.set_defaults(wrong_usage=parser.error)


def run(arguments: argparse.Namespace) -> int:
    if arguments.diff and not arguments.after:
        arguments.wrong_usage("--diff needs --after PASS")
    module = load_program(arguments).module
    with redirect_stdout(sys.stderr):  # A pass may print.
        text = _text(module, arguments).rstrip("\n")
    if arguments.output:
        arguments.output.write_text(f"{text}\n", encoding="utf-8")
    elif text:
        print(text)
    return 0


def _text(module: IRModule, arguments: argparse.Namespace) -> str:
    name = arguments.before or arguments.after
    stops = [_Stop(full_pass_name(name), early=bool(arguments.before))] if name else []
    try:
        with pass_context(arguments, stops):
            lowered = lower(module, first=Phase.GRAPH)
    except _Reached as reached:
        record = reached.record
        return record.diff() if arguments.diff else (record.after or record.before).script()
    if name:
        raise InvalidValueError(
            f"the pass `{stops[0].name}` did not run\nSee --enable, --disable and --opt-level."
        )
    if not arguments.emit:
        return lowered.script()
    target = Target.of(None)
    return str(backend_for(target).build(lowered, target).get_source(arguments.emit))


class _Reached(BaseException):
    """Ends the pipeline, so that a later pass that fails does not hide what came before it."""

    def __init__(self, record: PassRecord) -> None:
        self.record = record


class _Stop(PassObserver):
    def __init__(self, name: str, *, early: bool) -> None:
        super().__init__()
        self.name, self._early = name, early

    def started(self, record: PassRecord) -> None:
        if self._early:
            self._stop_at(record)

    def finished(self, record: PassRecord, result: IRModule) -> None:
        self._stop_at(record)

    def _stop_at(self, record: PassRecord) -> None:
        if record.name == self.name and record.parent is None:
            raise _Reached(record)

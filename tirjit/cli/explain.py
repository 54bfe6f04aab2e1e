"""Write one web page about a program, which needs no other file.

It shows each pass with its changes, time and owner, the rule that scheduled each block, the final
source, and each kernel's measured speed against this machine's roofline. If compiling or running
fails, it shows how far that got. For a `jit` function it also shows the lines of each kernel, and
what was handed back to Python.
"""

import argparse
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .. import __version__
from ..backends import Target
from ..backends.native.cpu import host_cpu
from ..ir.error import TirjitError
from ..ir.instrument import PassRecord, PassRecorder
from ..ir.tir import IntImm, PrimFunc, is_scheduled
from ..plugins import Phase, lower
from ..plugins.driver.automatic import rule_verdicts
from ..plugins.driver.building import backend_for
from ..plugins.driver.parameters import Parameters
from .inputs import add_input_options, arguments_for
from .output import add_json_option, note, print_json
from .page import render
from .programs import Program, add_program_arguments, load_program
from .roofline import memory_levels, peak_rate
from .settings import add_pass_options, pass_context
from .speeds import kernel_speeds

__all__ = ["configure", "run"]

_LARGEST_SIZE = 256
_MOST_ELEMENTS = 1 << 20


def configure(parser: argparse.ArgumentParser) -> None:
    add_program_arguments(parser)
    parser.add_argument(
        "-o", "--output", type=Path, help="the page (default: FILE's name with .html, here)"
    )
    parser.add_argument("--no-measure", action="store_true", help="compile it, but do not run it")
    add_json_option(parser)
    add_input_options(parser)
    add_pass_options(parser)


def run(arguments: argparse.Namespace) -> int:
    page = arguments.output or Path(f"{arguments.file.stem}.html")
    with redirect_stdout(sys.stderr):  # A pass may print, and so may a `jit` function.
        program = _loaded(arguments)
        report, table = _report(program, arguments)
    page.write_text(render(report), encoding="utf-8", errors="backslashreplace")
    if arguments.json:
        print_json({"page": str(page), **report})
    else:
        print(f"{table}\n\nWrote {page}".lstrip())
    if report["error"]:
        note(report["error"])
    return int(bool(report["error"]))


def _loaded(arguments: argparse.Namespace) -> Program:
    if arguments.no_measure:
        return load_program(arguments)
    # Instruments watch the one compile that the page shows.
    with pass_context(argparse.Namespace(**vars(arguments) | {"instrument": []})):
        return load_program(arguments, explains=True)


def _report(program: Program, arguments: argparse.Namespace) -> tuple[dict[str, Any], str]:
    """Give all that the page shows, and the profiler's table."""
    report: dict[str, Any] = {
        "version": __version__,
        "file": str(arguments.file),
        "program": program.name,
        "script": repr(program.module),
        **dict.fromkeys(("source", "function", "machine", "seconds", "error")),
        "sizes": {},
        "kernels": [],
        "calls": [],
        "rules": [],
        "passes": [],
        "parts": program.explanation and program.explanation.as_dict(),
    }
    table = str(program.explanation or "")
    if program.explanation and not program.explanation.kernels:
        return report, table
    context = pass_context(arguments, [recorder := PassRecorder()])
    if not arguments.no_measure:
        report["function"] = entry = program.entry(arguments.function)
        parameters = Parameters(program.module, entry)
        default_size = _default_size(parameters)
        values, report["sizes"] = arguments_for(parameters, arguments, program.inputs, default_size)
    try:
        with context:
            lowered = lower(program.module, first=Phase.GRAPH)
        report["rules"] = [row for each in recorder.records for row in _rules(each)]
        built = backend_for(target := Target.of(None)).build(lowered, target)
        report["source"] = built.get_source("python")
        if not arguments.no_measure:
            unscheduled = next(each.before for each in recorder.records if _sees_kernels(each))
            speeds, profile = kernel_speeds(unscheduled, lowered, built, entry, [*values.values()])
            report |= {"kernels": list(map(asdict, speeds)), "machine": _machine()}
            report |= {"seconds": profile.seconds, "calls": profile.calls}
            table = table or profile.table()
    except TirjitError as error:
        if arguments.traceback:
            raise
        report["error"] = str(error)
    passes = [_pass(each) for each in recorder.records if each.parent is None]
    return report | {"passes": passes}, table


def _default_size(parameters: Parameters) -> int:
    """Give a size at which a kernel takes long enough to time, and no array is huge."""
    shapes = (shape for shape, _ in parameters.arrays.values())
    rank = max((sum(not isinstance(e, IntImm) for e in shape) for shape in shapes), default=0)
    size = _LARGEST_SIZE
    while size**rank > _MOST_ELEMENTS:
        size //= 2
    return size


def _sees_kernels(record: PassRecord) -> bool:
    """From here on the kernels are final, and before scheduling they show only useful work."""
    return record.info.phase is not None and Phase[record.info.phase] >= Phase.SCHEDULE


def _rules(record: PassRecord) -> Iterator[dict[str, Any]]:
    """Yield what each rule did with each block, if this is the pass that applies them."""
    kernels = record.before.functions_of(PrimFunc) if record.name == "tir.AutoSchedule" else {}
    for name, kernel in kernels.items():
        for verdict in [] if is_scheduled(kernel) else rule_verdicts(kernel):
            yield {"kernel": name.name_hint, **verdict._asdict()}


def _pass(record: PassRecord) -> dict[str, Any]:
    return {
        "name": record.name,
        "phase": record.info.phase,
        "owner": record.info.distribution or record.info.owner,
        "seconds": record.seconds,
        "diff": record.diff(),
        "failed": record.error is not None,
    }


def _machine() -> dict[str, Any]:
    return {
        "cpu": host_cpu().name,
        "threads": host_cpu().threads,
        "peak_operations_per_second": peak_rate("float32"),
        "levels": list(map(asdict, memory_levels())),
    }

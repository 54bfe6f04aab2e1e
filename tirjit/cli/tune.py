"""Search for faster schedules of a program's kernels, and record them for later builds.

tirjit tune matmul.py --trials 128
tirjit tune model.py --size n=32 --time-budget 600
tirjit tune model.onnx --size sequence_length=128 --time-budget 600

Ctrl-C loses no finished trial, and the next run goes on from there.
"""

import argparse
from pathlib import Path

from ..plugins.driver.parameters import Parameters
from ..plugins.tuning.tuner import tune
from .inputs import add_example_options
from .output import add_json_option, note, print_json, print_table, scaled
from .programs import add_program_arguments, load_program

__all__ = ["configure", "run"]


def configure(parser: argparse.ArgumentParser) -> None:
    add_program_arguments(parser)
    add_example_options(parser)
    add = parser.add_argument
    add("--trials", type=int, default=64, metavar="N", help="for each kernel (default: 64)")
    add("--time-budget", type=float, metavar="SECONDS", help="start no trial after this long")
    add("--timeout", type=float, default=30, metavar="SECONDS", help="for one trial (default: 30)")
    add("--work-dir", type=Path, metavar="FOLDER", help="for the records, if not the usual one")
    add("--seed", type=int, help="of the search's random choices")
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    program, sizes = load_program(arguments), dict(arguments.size)
    if program.inputs:
        sizes = Parameters(program.module, program.entry(None)).sizes_in(program.inputs[0])
    tuning = tune(
        program.module,
        sizes=sizes,
        trials=arguments.trials,
        time_budget=arguments.time_budget,
        timeout=arguments.timeout,
        work_dir=arguments.work_dir,
        seed=arguments.seed,
    )
    folder = str(tuning.records.folder)
    if arguments.json:
        fields = ("name", "default_seconds", "seconds", "speedup", "failures")
        kernels = [
            {field: getattr(each, field) for field in fields} | {"trials": len(each.trials)}
            for each in tuning.kernels
        ]
        print_json({"records": folder, "kernels": kernels})
        return 0
    rows = []
    for each in tuning.kernels:
        times = scaled(each.default_seconds, "s"), scaled(each.seconds, "s")
        rows.append([each.name, len(each.trials), *times, f"{each.speedup:.2f}x"])
        for failure in each.failures:
            note(f"a trial of `{each.name}` failed: {failure}")
    print_table(["kernel", "trials", "default", "tuned", "speedup"], rows)
    print(f"The records are in {folder}")
    if arguments.work_dir:
        print("For builds to use them, set TIRJIT_RECORDS_DIR to that folder.")
    return 0

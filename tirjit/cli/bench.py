"""Race automatically scheduled kernels against NumPy, PyTorch and ONNX Runtime.

tirjit bench matmul
tirjit bench --sweep 7
tirjit bench model.onnx --size sequence_length=128

It needs threadpoolctl, and PyTorch and ONNX Runtime take part if they are installed: pip install
".[bench]". A sweep needs both. A model races ONNX Runtime alone. Close other programs first.
"""

import argparse
import json
from dataclasses import asdict
from fnmatch import fnmatchcase
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import cast

from rich.console import Console
from rich.progress import track

from ..backends.native.cpu import host_cpu
from ..bench.cases import CASES
from ..bench.chart import chart
from ..bench.models import race_model
from ..bench.race import OURS, Result, geometric_mean, race
from ..bench.sweep import problems
from ..error import InvalidValueError, MissingNameError
from ..ir.error import suggestion
from ..onnx import InferenceSession
from ..plugins import Model
from ..plugins.driver.frontends import frontend_for_file, load
from .inputs import add_example_options
from .models import model_feed
from .output import add_json_option, note, print_json, print_table, scaled

__all__ = ["configure", "run"]

_TIE = 0.95


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "cases", nargs="*", metavar="CASE", help="a name, part of one, a pattern, or an .onnx model"
    )
    parser.add_argument(
        "--sweep",
        type=int,
        metavar="SEED",
        help="draw the cases at random, and list the worst first",
    )
    parser.add_argument("--count", type=int, default=240, help="how many cases a sweep draws")
    parser.add_argument("--list", action="store_true", help="name the cases, and run nothing")
    parser.add_argument("--threads", type=int, nargs="+", metavar="N", help="default: 1, and all")
    parser.add_argument("--no-baseline", action="store_true", help="leave out the plain loops")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path(), metavar="FOLDER",
        help="where to write bench.json and bench.svg (default: here)",
    )  # fmt: skip
    add_json_option(parser)
    add_example_options(parser)


def run(arguments: argparse.Namespace) -> int:
    is_sweep = arguments.sweep is not None
    if arguments.count < 1:
        raise InvalidValueError("--count must be at least 1")
    known = list(problems(arguments.sweep, arguments.count)) if is_sweep else CASES
    names = [case.name for case in known]
    models = [path for path in map(Path, arguments.cases) if frontend_for_file(path)]
    patterns = [each for each in arguments.cases if Path(each) not in models]
    for pattern in patterns:
        if not any(fnmatchcase(name, f"*{pattern}*") for name in names):
            raise InvalidValueError(
                f"no case is named like `{pattern}`{suggestion(pattern, names)}"
            )
    patterns = patterns if arguments.cases else [""]
    cases = [case for case in known if any(fnmatchcase(case.name, f"*{p}*") for p in patterns)]
    if arguments.list:
        for case in cases:
            print(case.name, *(() if is_sweep else (each.shape for each in case.inputs)))
        return 0
    needs = {"threadpoolctl": "a race"}
    if is_sweep:
        needs |= dict.fromkeys(("onnx", "onnxruntime", "torch"), "a sweep")
    if models:
        needs["onnxruntime"] = "the race of a model"
    for package, user in needs.items():
        if not find_spec(package):
            raise MissingNameError(f'{user} needs {package}\nIn the clone: pip install ".[bench]"')
    cpu = host_cpu()
    counts = arguments.threads or sorted({1, cpu.threads})
    if not all(1 <= count <= cpu.threads for count in counts):
        raise InvalidValueError(f"--threads must be from 1 to {cpu.threads} on this machine")
    arguments.output.mkdir(parents=True, exist_ok=True)

    baseline = not (is_sweep or arguments.no_baseline)
    races = [partial(race, case, baseline=baseline) for case in cases]
    for path in models:
        session = InferenceSession(path)  # It refuses a file that is not ONNX, which has no peer.
        feed = model_feed(cast(Model, load(path)), arguments).keywords
        races.append(partial(race_model, path, session, feed))
    console, runs = Console(stderr=True), [(each, count) for each in races for count in counts]
    # A bar that redraws itself from a thread would disturb the timing.
    steps = track(
        runs, "Racing", auto_refresh=False, console=console, disable=not console.is_terminal
    )
    results = [each(count) for each, count in steps]
    if is_sweep:
        results.sort(key=lambda result: result.speedup)
    means = {count: geometric_mean(r for r in results if r.threads == count) for count in counts}
    rows = [asdict(result) | {"speedup": result.speedup} for result in results]
    report = {"cpu": cpu.name, "geometric_means": means, "results": rows}
    (arguments.output / "bench.json").write_text(json.dumps(report, indent=2), encoding="utf-8")
    (arguments.output / "bench.svg").write_text(chart(results), encoding="utf-8")
    if arguments.json:
        print_json(report)
    else:
        _print(results)
        for count, mean in means.items():
            speeds = [result.speedup for result in results if result.threads == count]
            share = sum(speed >= _TIE for speed in speeds) / len(speeds)
            print(
                f"Over the fastest peer, on {count} thread(s): geometric mean {mean:.2f}; "
                f"{share:.0%} of cases at least {_TIE}; worst {min(speeds):.2f}"
            )
    note(f"wrote bench.json and bench.svg in {arguments.output.resolve()}")
    return 0


def _print(results: list[Result]) -> None:
    contenders = list(dict.fromkeys([OURS, *(name for each in results for name in each.seconds)]))
    print_table(
        ["case", "threads", *contenders, "speedup"],
        (
            [
                each.case,
                each.threads,
                *(scaled(each.seconds[n], "s") if n in each.seconds else None for n in contenders),
                f"{each.speedup:.2f}",
            ]
            for each in results
        ),
    )

"""The differential fuzzers: random programs against NumPy, random graphs against ONNX Runtime.

From the `tests` folder: `python -m support.differential programs --count 1000 --profile avx2`.

A generator is a module with `program(seed)`, which gives the source of a stand-alone program. That
ends normally if tirjit is right, and raises `AssertionError` if it is wrong. Any other exception is
a refusal. The module may also have:

- `simpler(seed)`, which gives the sources of parts of that program, the smallest first;
- `warm_up()`, which does once what every case would repeat, and must start no thread.
"""

import argparse
import faulthandler
import gc
import importlib
import itertools
import os
import resource
import runpy
import signal
import sys
import tempfile
import traceback
from collections import Counter
from functools import partial
from pathlib import Path
from typing import NamedTuple

__all__ = ["GENERATORS", "PROFILES", "Outcome", "load_compiler", "outcomes", "set_environment"]

GENERATORS = {
    "programs": "support.random_te",
    "graphs": "support.random_onnx",
    "fed": "support.random_onnx.fed",
    "windows": "support.padded_windows",
}
PROFILES = {"host": None, "avx2": "haswell", "baseline": "generic"}
"""The value of `NUMBA_CPU_NAME` for each."""

_EXIT_CODES = {"right": 0, "wrong": 101, "refused": 102, "not generated": 103}
_VERDICTS = {code: verdict for verdict, code in _EXIT_CODES.items()}
_TRIES_TO_SHRINK = 12
# The limit is on CPU time, which a busy machine does not stretch. A deadlock uses none, so there is
# a longer one on the clock.
_CLOCK_PER_CPU_SECOND = 10


class Outcome(NamedTuple):
    label: object
    verdict: str
    """One of "right", "wrong", "crashed", "refused" and "not generated". A hang is a crash."""
    source: str
    output: str
    cpu_seconds: float


def _run_case(make_source, folder, cpu_limit):
    """Give the verdict. This runs in the child."""
    log = os.open(folder / "output", os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    gc.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (cpu_limit, cpu_limit + 5))
    signal.alarm(cpu_limit * _CLOCK_PER_CPU_SECOND)
    faulthandler.enable(2)
    for limit in (signal.SIGXCPU, signal.SIGALRM):
        faulthandler.register(limit, 2, chain=True)
    try:
        (folder / "case.py").write_text(make_source())
    except Exception:
        traceback.print_exc()
        return "not generated"
    try:
        runpy.run_path(str(folder / "case.py"), run_name="__main__")
    except Exception as error:
        traceback.print_exc(-4)
        return "wrong" if isinstance(error, AssertionError) else "refused"
    return "right"


def _start(make_source, folder, cpu_limit):
    sys.stdout.flush()
    if child := os.fork():
        return child
    code = 1
    try:
        code = _EXIT_CODES[_run_case(make_source, folder, cpu_limit)]
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)


def _outcome(label, folder, status, usage):
    source, output = (
        path.read_text(errors="replace") if path.exists() else ""
        for path in (folder / "case.py", folder / "output")
    )
    code = os.waitstatus_to_exitcode(status)
    if code not in _VERDICTS:
        ending = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        output = "\n".join([*output.splitlines()[:20], f"The process ended: {ending}"])
    verdict = _VERDICTS.get(code, "crashed")
    return Outcome(label, verdict, source, output, usage.ru_utime + usage.ru_stime)


def outcomes(cases, jobs=1, cpu_limit=60):
    """Run each case in a fork of this process, which must have no other children.

    A case is a label and a function that gives the source.
    """
    cases, running = iter(cases), {}
    try:
        while True:
            for label, make_source in itertools.islice(cases, jobs - len(running)):
                folder = tempfile.TemporaryDirectory(prefix="tirjit-case-")
                running[_start(make_source, Path(folder.name), cpu_limit)] = label, folder
            if not running:
                return
            child, status, usage = os.wait4(-1, 0)
            label, folder = running.pop(child)
            with folder:
                outcome = _outcome(label, Path(folder.name), status, usage)
            yield outcome
    finally:
        for child, (_, folder) in running.items():
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            folder.cleanup()


def _shrunk(failure, generator, cpu_limit):
    """Give the smallest part of the program that fails in the same way."""
    if not hasattr(generator, "simpler") or failure.cpu_seconds > cpu_limit / 4:
        return failure
    sources = itertools.islice(generator.simpler(failure.label), _TRIES_TO_SHRINK)
    tries = outcomes(((failure.label, partial(str, each)) for each in sources), 1, cpu_limit)
    return next((each for each in tries if each.verdict == failure.verdict), failure)


def load_compiler():
    import numpy as np

    import tirjit
    from tirjit import topi

    for dtype in ("float32", "float16"):
        x = np.ones((5, 19), dtype)
        tirjit.jit(lambda x: topi.nn.softmax(topi.matmul(x, x, transp_a=True)))(x)


def set_environment(profile, cache):
    """This must come before Numba and NumPy are imported."""
    if profile == "host":
        os.environ.pop("NUMBA_CPU_NAME", None)
        os.environ.pop("NUMBA_CPU_FEATURES", None)
    elif profile:
        os.environ.update(NUMBA_CPU_NAME=PROFILES[profile], NUMBA_CPU_FEATURES="")
    os.environ.update(
        TIRJIT_CACHE_DIR=cache,
        TIRJIT_RECORDS_DIR=os.path.join(cache, "records"),
        # Workers would start cold, and threads that spin would take the other cases' time.
        TIRJIT_COMPILE_PROCESSES="1",
        OPENBLAS_NUM_THREADS="1",
    )


def _summary(totals, cpu_seconds):
    verdicts = dict.fromkeys(["right", "wrong", "crashed", "refused", *totals])
    counts = ", ".join(f"{totals[verdict]} {verdict}" for verdict in verdicts)
    return f"{counts}; {cpu_seconds / max(totals.total(), 1):.2f} s of CPU a case"


def _report(failure, kind):
    print(f"\n# ==== {kind} --seed {failure.label}: {failure.verdict}\n{failure.source}")
    print("\n".join(f"# {line}" for line in failure.output.splitlines()[-40:]), end="\n\n")


def _fuzz(options):
    generator = importlib.import_module(GENERATORS[options.kind])
    seeds = range(options.seed, options.seed + options.count)
    if options.show:
        print(*map(generator.program, seeds), sep="\n")
        return 0
    load_compiler()
    if hasattr(generator, "warm_up"):
        generator.warm_up()
    gc.freeze()
    totals, cpu_seconds = Counter(), 0.0
    # A failure is shrunk between batches, when no other child is running.
    for batch in (seeds[start : start + 100] for start in range(0, len(seeds), 100)):
        cases = ((seed, partial(generator.program, seed)) for seed in batch)
        for outcome in list(outcomes(cases, options.jobs, options.cpu_limit)):
            totals[outcome.verdict] += 1
            cpu_seconds += outcome.cpu_seconds
            if outcome.verdict != "right":
                shrinks = options.shrink and outcome.source
                _report(
                    _shrunk(outcome, generator, options.cpu_limit) if shrinks else outcome,
                    options.kind,
                )
        done = f"{totals.total()} of {options.count} {options.kind}"
        print(f"{done}: {_summary(totals, cpu_seconds)}", flush=True)
    return 0 if totals["right"] == options.count else 1


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", choices=GENERATORS)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many seeds to run")
    parser.add_argument("--profile", choices=PROFILES, help="by default, as NUMBA_CPU_NAME says")
    parser.add_argument("--jobs", type=int, default=1, help="how many cases run at once")
    parser.add_argument("--cpu-limit", type=int, default=60, help="seconds that count as a hang")
    parser.add_argument("--shrink", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--show", action="store_true", help="print the programs, and run none")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    with tempfile.TemporaryDirectory(prefix="tirjit-fuzzer-") as cache:
        set_environment(options.profile, cache)
        return _fuzz(options)


if __name__ == "__main__":
    sys.exit(main())

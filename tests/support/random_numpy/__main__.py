"""Run random NumPy functions under `tirjit.jit`, and compare with NumPy."""

import argparse
import gc
import re
import sys
import tempfile
from collections import Counter
from functools import partial

from support.differential import PROFILES, load_compiler, outcomes, set_environment

_BATCH = 50


def _source(seed, target):
    from .statements import draw

    return draw(seed).source(target)


def _marked(outcome, mark):
    lines = outcome.output.splitlines()
    return [line.removeprefix(mark) for line in lines if line.startswith(mark)]


def _run(cases, options):
    """Count as a crash every exception but a refusal."""
    from .judge import REFUSAL

    return [
        each._replace(verdict="crashed")
        if each.verdict == "refused" and not _marked(each, REFUSAL)
        else each
        for each in outcomes(cases, options.jobs, options.cpu_limit)
    ]


def _symptom(outcome):
    """Give the verdict and the class of the last exception, which shrinking must keep."""
    return outcome.verdict, re.findall(r"^([\w.]+(?:Error|Exception))\b", outcome.output, re.M)[-1:]


def _shrunk(failure, options):
    from .cases import shrunk
    from .statements import draw

    def fails(case):
        (outcome,) = _run([(failure.label, partial(case.source, options.target))], options)
        if _symptom(outcome) == _symptom(failure):
            found.append(outcome)
        return found[-1] is outcome

    found = [failure]
    if failure.source and failure.cpu_seconds < options.cpu_limit / 4:
        shrunk(draw(failure.label), fails)
    return found[-1]


def _warm_up(target):
    import numpy as np

    import tirjit

    if target == "interpreter":
        tirjit.jit(lambda x: x + x, target=target)(np.ones(3, "float32"))
    else:
        load_compiler()
    _source(0, target)
    gc.freeze()


def _fuzz(options):
    from .judge import REFUSAL, STRICT_REFUSAL

    seeds = range(options.seed, options.seed + options.count)
    if options.show:
        for seed in seeds:
            print(f"# ==== --seed {seed}\n{_source(seed, options.target)}")
        return 0
    _warm_up(options.target)
    totals, cpu_seconds = Counter(right=0, wrong=0, crashed=0, refused=0), 0.0
    refusals, shrinks_left = {STRICT_REFUSAL: Counter(), REFUSAL: Counter()}, options.shrink
    for start in range(0, len(seeds), _BATCH):
        batch = seeds[start : start + _BATCH]
        for outcome in _run(((s, partial(_source, s, options.target)) for s in batch), options):
            totals[outcome.verdict] += 1
            cpu_seconds += outcome.cpu_seconds
            for mark, tally in refusals.items():
                for line in _marked(outcome, mark):
                    tally[re.sub(r"\d+", "N", line), outcome.label] += 1
            if outcome.verdict not in ("right", "refused"):
                if shrinks_left > 0:
                    outcome, shrinks_left = _shrunk(outcome, options), shrinks_left - 1
                print(f"\n# ==== --seed {outcome.label}: {outcome.verdict}\n{outcome.source}")
                print(*(f"# {line}" for line in outcome.output.splitlines()[-40:]), sep="\n")
        counts = ", ".join(f"{count} {verdict}" for verdict, count in totals.items())
        cost = f"{cpu_seconds / totals.total():.2f} s of CPU a case"
        print(f"\n{totals.total()} of {options.count}: {counts}; {cost}", flush=True)
    for title, tally in zip(("strict=True", "strict=False too"), refusals.values(), strict=True):
        print(f"\nRefused under {title}: {tally.total()}")
        for cause, count in Counter(cause for cause, _ in tally).most_common():
            first = min(seed for each, seed in tally if each == cause)
            print(f"{count:6}  {cause}  (--seed {first})")
    return 0 if totals["right"] == options.count else 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many seeds to run")
    parser.add_argument("--profile", choices=PROFILES, help="by default, as NUMBA_CPU_NAME says")
    parser.add_argument("--target", help="for jit: `interpreter` tests the front end alone")
    parser.add_argument("--jobs", type=int, default=1, help="how many cases run at once")
    parser.add_argument("--cpu-limit", type=int, default=60, help="seconds that count as a hang")
    parser.add_argument("--shrink", type=int, default=5, help="how many failures to shrink")
    parser.add_argument("--show", action="store_true", help="print the programs, and run none")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    with tempfile.TemporaryDirectory(prefix="tirjit-fuzzer-") as cache:
        set_environment(options.profile, cache)
        return _fuzz(options)


if __name__ == "__main__":
    sys.exit(main())

"""The schedule fuzzer: random kernels under random steps must keep their answers.

For a long run, from the `tests` folder: `python -m support.fuzzer --count 10000 --compiled 1000`.
"""

import argparse
import gc
import random
import sys
import traceback
from collections import Counter
from typing import NamedTuple

import numpy as np

import tirjit
from support.pipelines import PIPELINES, SIZES, pipeline
from support.random_kernels import RandomKernel
from support.random_steps import STEPS, random_step
from support.running import assert_close, random_arguments, results
from tirjit.error import ScheduleError
from tirjit.ir.verifier import verify
from tirjit.script import from_source
from tirjit.tir import Schedule

__all__ = ["Case", "Failure", "Fuzzer"]


class Failure(NamedTuple):
    seed: int
    kind: str
    """Either "wrong answer" or "exception"."""
    stage: str
    reproducer: str

    def __str__(self):
        return f"==== seed {self.seed}: {self.kind} in {self.stage}\n{self.reproducer}"


class WrongAnswer(Exception):
    pass


class Case:
    """One kernel, its arguments and its answer."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        if rng.random() < 0.15:
            self.function = pipeline(*PIPELINES[rng.choice(list(PIPELINES))])
            used = {str(size) for each in self.function.buffer_map.values() for size in each.shape}
            self.sizes = {
                name: rng.randint(1, size) for name, size in SIZES.items() if name in used
            }
            self.arguments = random_arguments(self.function, self.sizes, seed)
        else:
            kernel, numbers = RandomKernel(rng), np.random.default_rng(seed)
            self.function, self.sizes = from_source(kernel.source), kernel.sizes
            self.arguments = [
                numbers.integers(-4, 5, each.shape).astype(each.dtype)
                for each in random_arguments(self.function, self.sizes)
            ]
        self.expected = results(self.function, self.arguments)[:-1]

    def check(self, module, target="interpreter"):
        try:
            actual = results(module, self.arguments, target)[:-1]
            for place, (got, wanted) in enumerate(zip(actual, self.expected, strict=True)):
                assert_close(got, wanted, message=f"argument {place} differs")
        except AssertionError as error:
            raise WrongAnswer(error) from None


class Fuzzer:
    def __init__(self, steps=12, primitives=tuple(STEPS), debug_mask="all"):
        self.steps, self.primitives, self.debug_mask = steps, primitives, debug_mask
        self.tried, self.accepted = Counter(), Counter()

    @property
    def share_accepted(self):
        return self.accepted.total() / self.tried.total()

    def run(self, seed, compiled=False, lowered=True):
        """Schedule one kernel, and run it as scheduled, as lowered and maybe as compiled."""
        case = Case(seed)
        sch = Schedule(case.function, seed=seed, debug_mask=self.debug_mask)
        history = []
        try:
            for _ in range(self.steps):
                stage, arguments = random_step(sch, case.rng, self.primitives)
                if self.take(sch, stage, arguments):
                    history.append((stage, sch.mod))
            if not keeps_answer(case, sch.mod):
                for stage, module in history:
                    verify(module)
                    case.check(module)
            if lowered:
                stage = "lowering"
                case.check(tirjit.lower(sch.mod))
            if compiled:
                stage = "the compiled kernel"
                case.check(sch.mod, "llvm")
        except Exception as error:
            kind = "wrong answer" if isinstance(error, WrongAnswer) else "exception"
            parts = [case.function.script(), f"# sizes: {case.sizes}", str(sch.trace.simplified())]
            return Failure(seed, kind, stage, "\n".join([*parts, traceback.format_exc(-6)]))
        return None

    def take(self, sch, name, arguments):
        before = sch.mod["main"]
        self.tried[name] += 1
        try:
            getattr(sch, name)(*arguments)
        except ScheduleError:
            assert sch.mod["main"] is before, "a refused step changed the program"
            return False
        self.accepted[name] += 1
        return True


def keeps_answer(case, module):
    """If it does not, the caller looks for the first step that is at fault."""
    try:
        verify(module)
        case.check(module)
    except Exception:
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100, help="how many schedules to run")
    parser.add_argument("--compiled", type=int, default=0, help="how many of them to compile")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--steps", type=int, default=12, help="steps tried in each schedule")
    parser.add_argument("--primitives", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--debug-mask", type=int, default=15, help="1 skips the flags, for speed")
    parser.add_argument("--quick", action="store_true", help="lower only what is compiled")
    options = parser.parse_args()
    gc.set_threshold(100_000)
    fuzzer, totals = Fuzzer(options.steps, options.primitives, options.debug_mask), Counter()
    try:
        for number in range(options.count):
            compiled = number * options.compiled % options.count < options.compiled
            if failure := fuzzer.run(options.first + number, compiled, not options.quick):
                print(failure, flush=True)
                totals[failure.kind] += 1
            totals.update(schedules=1, compiled=int(compiled))
    except KeyboardInterrupt:
        print("Interrupted.")
    for name, tried in sorted(fuzzer.tried.items()):
        print(f"{name:24} {fuzzer.accepted[name]:6} of {tried:6} accepted")
    print(
        f"{totals['schedules']} schedules, {totals['compiled']} compiled: "
        f"{totals['wrong answer']} wrong answers, {totals['exception']} exceptions, "
        f"{fuzzer.share_accepted:.1%} of {fuzzer.tried.total()} steps accepted"
    )
    return 1 if totals["wrong answer"] or totals["exception"] else 0


if __name__ == "__main__":
    sys.exit(main())

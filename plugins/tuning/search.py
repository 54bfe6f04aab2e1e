"""The search for one kernel's best schedule.

This best-first search tries a neighbour of the fastest candidate that has any left. A trial's
score is its time divided by the default schedule's, with the two measured in alternation, so scores
compare across workers and periods of noise. The minimum of many noisy scores is biased low, so a
candidate is recorded as the best only after it wins a second, longer measurement: a contest.
"""

from __future__ import annotations

import math
import pickle
import secrets
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass, field, replace
from itertools import count
from random import Random

from ...ir.error import TirjitError
from ...ir.traversal import deep_recursion
from ...schedule.schedule import Schedule
from ..driver.interrupts import raise_if_interrupted
from .children import run_in_child
from .measuring import Job, Timings, Workload
from .records import Record, Records, machine
from .spaces import Candidate, RuleSpace, SampledSpace, Sampler, default_candidate
from .traces import apply_record, portable

__all__ = ["Search", "Settings", "TunedKernel", "UntunableError"]

_TRIAL_TURNS, _CONTEST_TURNS = 5, 16
_FINALISTS = 3
_LEAST_GAIN = 1.03
_DEFAULT_TIMEOUT = 600.0


class UntunableError(TirjitError):
    """A kernel whose default schedule cannot be measured."""


@dataclass(frozen=True)
class Settings:
    trials: int
    space: Sampler | None
    records: Records
    executor: Executor | None
    parallel: int
    timeout: float
    seed: int | None


@dataclass(frozen=True)
class TunedKernel:
    name: str
    schedule: Schedule = field(repr=False)
    """What builds now use, on the kernel as `main`."""
    default_seconds: float
    seconds: float
    trials: list[Record] = field(repr=False)
    """Those of this run, the default first."""

    @property
    def speedup(self) -> float:
        return self.default_seconds / self.seconds

    @property
    def failures(self) -> list[str]:
        return [trial.error for trial in self.trials if trial.error]


def _ratios(times: list[float], others: list[float]) -> list[float]:
    return sorted(own / other for own, other in zip(times, others, strict=True))


def _beats(times: list[float], others: list[float]) -> bool:
    """Tell whether a program is clearly faster in the typical turn, and faster in nearly all.

    Its best time counts too. Other work slows a parallel kernel far more than a serial one, and
    only the best times show how they will do once that work is gone.
    """
    ratios = _ratios(times, others)
    is_steady = ratios[len(ratios) * 4 // 5] < 1 and min(times) < min(others)
    return is_steady and statistics.median(ratios) * _LEAST_GAIN < 1


class Search:
    def __init__(self, name: str, workload: Workload, settings: Settings) -> None:
        self._name, self._workload, self._settings = name, workload, settings
        self._module, self._records = workload.module, settings.records
        self._kernel = Schedule(self._module).state.kernel("main")
        self._sizes = list(workload.sizes.values())
        self._identity, self._numbers = secrets.token_hex(8), count()
        random, openings = Random(settings.seed), max(4, settings.trials // 4)
        self._space = (
            RuleSpace(self._module, random)
            if settings.space is None
            else SampledSpace(self._module, random, settings.space, openings)
        )
        self._default = self._best = default_candidate(self._module)
        self._default_seconds = self._overhead = 0.0
        self._best_ratio = 1.0
        self._earlier = {
            (record.program, record.origin): record
            for record in self._records.trials(self._kernel)
            if record.sizes == self._sizes and not record.error
        }
        self._seen = {self._default.program}
        self._results: dict[Candidate, Record] = {}
        self._frontier: dict[Candidate, Iterator[Candidate]] = {}
        self._trials: list[Record] = []

    def run(self, deadline: float, report: Callable[[int, float], None]) -> TunedKernel:
        """Search until `time.monotonic()` is `deadline`. `report` hears of trials and speedup."""
        self._measure_default()
        pending: dict[Future[Timings | str], Candidate] = {}
        try:
            while True:
                report(len(self._trials), 1 / self._best_ratio)
                room = min(self._settings.parallel, self._settings.trials - len(self._trials))
                while len(pending) < room and (candidate := self._next(deadline)):
                    pending[self._submit([candidate], _TRIAL_TURNS)] = candidate
                if time.monotonic() > deadline:
                    pending = {key: each for key, each in pending.items() if not key.cancel()}
                if not pending:
                    break
                for future in wait(pending, return_when=FIRST_COMPLETED).done:
                    self._finish(pending.pop(future), future)
        finally:
            for future in pending:
                future.cancel()
        self._contest(sorted(self._results, key=self._ratio)[:_FINALISTS])
        seconds = self._default_seconds * self._best_ratio
        return TunedKernel(self._name, self._best.sch, self._default_seconds, seconds, self._trials)

    def _measure_default(self) -> None:
        start = time.monotonic()
        answer = self._submit([], _TRIAL_TURNS).result()
        if isinstance(answer, str):
            raise UntunableError(f"cannot tune `{self._name}`: {answer}")
        self._overhead = time.monotonic() - start
        self._default_seconds = statistics.median(answer[0])
        self._note(self._default, answer)

    def _submit(self, rivals: list[Candidate], turns: int) -> Future[Timings | str]:
        raise_if_interrupted()
        programs = [each.sch.mod for each in (self._default, *rivals)]
        job = Job(self._identity, next(self._numbers), machine(), self._workload, programs, turns)
        # A job may land in a new child, and then repeats the setup that the first job timed.
        each = self._settings.timeout + 2 * self._overhead
        timeout = each * len(rivals) * turns / _TRIAL_TURNS if rivals else _DEFAULT_TIMEOUT
        with deep_recursion():
            arguments = pickle.dumps(job), job.machine["threads"], timeout
        if self._settings.executor is not None:
            return self._settings.executor.submit(run_in_child, *arguments)
        done: Future[Timings | str] = Future()
        done.set_result(run_in_child(*arguments))
        return done

    def _ratio(self, candidate: Candidate) -> float:
        return self._results[candidate].ratio or math.inf

    def _next(self, deadline: float) -> Candidate | None:
        """Give the next unmeasured candidate. Those of earlier runs reuse their recorded score."""
        while self._frontier and time.monotonic() < deadline:
            parent = min(self._frontier, key=self._ratio)
            candidate = next(self._frontier[parent], None)
            if candidate is None:
                del self._frontier[parent]
            elif candidate.program not in self._seen:
                self._seen.add(candidate.program)
                if (earlier := self._earlier.get((candidate.program, candidate.origin))) is None:
                    return candidate
                self._join(candidate, earlier)
        return None

    def _join(self, candidate: Candidate, record: Record) -> None:
        self._results[candidate] = record
        self._frontier[candidate] = self._space.neighbours(candidate)

    def _record(self, candidate: Candidate, answer: Timings | str, place: int = -1) -> Record:
        known = self._results.get(candidate)
        trace = known.trace if known else portable(candidate.sch, self._module)
        record = Record(candidate.program, candidate.origin, trace, self._sizes)
        if isinstance(answer, str):
            return replace(record, error=answer)
        ratio = statistics.median(_ratios(answer[place], answer[0]))
        return replace(record, seconds=statistics.median(answer[place]), ratio=ratio)

    def _note(self, candidate: Candidate, answer: Timings | str) -> None:
        self._trials.append(record := self._record(candidate, answer))
        self._records.add_trial(self._kernel, record)
        self._join(candidate, record)

    def _finish(self, candidate: Candidate, future: Future[Timings | str]) -> None:
        self._note(candidate, _answer(future))
        if self._ratio(candidate) * _LEAST_GAIN**2 < self._best_ratio:
            self._contest([candidate])  # At once, so that an interrupt does not lose the gain.

    def _stored_best(self) -> Candidate | None:
        """Give what builds use now, which an earlier or a concurrent run may have chosen."""
        record = self._records.best(self._kernel)
        if record is None or record.origin == "default":
            return self._default
        if record.program == self._best.program:
            return self._best
        sch = Schedule(self._module)
        return Candidate(sch, record.origin) if apply_record(record, sch, "main") else None

    def _contest(self, challengers: list[Candidate]) -> None:
        """Measure the incumbent and some challengers again, and record a new winner."""
        stored = self._stored_best()
        incumbent = stored or self._default
        sound = (each for each in challengers if self._ratio(each) < 1)
        entrants = {each.program: each for each in (*sound, incumbent)}
        entrants.pop(self._default.program, None)
        rivals = list(entrants.values())
        answer = (
            _answer(self._submit(rivals, _CONTEST_TURNS)) if rivals else [[self._default_seconds]]
        )
        if isinstance(answer, str):
            if challengers:  # One of them may have failed, so measure the incumbent alone.
                self._contest([])
            return
        times = dict(zip((self._default, *rivals), answer, strict=True))
        records = {each: self._record(each, answer, place) for place, each in enumerate(times)}
        self._results.update((each, records[each]) for each in times if each in self._results)
        if incumbent not in times or (records[incumbent].ratio or 1) >= 1:
            incumbent = self._default
        better = [
            each
            for each in rivals
            if _beats(times[each], answer[0]) and _beats(times[each], times[incumbent])
        ]
        self._best = min(better, key=lambda each: records[each].ratio or 1, default=incumbent)
        self._best_ratio = records[self._best].ratio or 1
        self._default_seconds = statistics.median(answer[0])
        if self._best is not stored:
            self._records.add_best(self._kernel, records[self._best])


def _answer(future: Future[Timings | str]) -> Timings | str:
    error = future.exception()
    return future.result() if error is None else f"the executor failed: {error!r}"

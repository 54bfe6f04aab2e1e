"""Checking and timing schedules of a kernel. This runs in a child process, and may crash it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from ...backends.timing import TimeEvaluator
from ...ir.dtype import DataType
from ...ir.error import InvalidValueError, TirjitError
from ...ir.interpreter.differential.comparison import difference
from ...ir.interpreter.differential.inputs import STYLES, Inputs, candidates, copied, perturbed
from ...ir.interpreter.differential.survey import survey
from ...ir.module import IRModule
from ...passes.graph.weights import split_packing
from ..driver.building import build
from .records import machine, structure_of

__all__ = ["Job", "Timings", "Workload", "measure"]

Timings = list[list[float]]
"""For each program, its seconds per call in each turn."""

_MOST_UNSCHEDULED_STEPS = 300_000_000
_BATCH_SECONDS = 0.002
_BATCHES_PER_TURN = 3
_HOPELESS_RATIO = 2.0
_PERTURBATIONS = 2


@dataclass(frozen=True)
class Workload:
    """A kernel, which is `main` beside the functions that it calls, and what to call it with."""

    module: IRModule
    sizes: dict[str, Any]
    fixed: dict[int, Any]
    """By position, the arguments that the user gave. The others are random."""


@dataclass(frozen=True)
class Job:
    search: str
    """The same for all the jobs of one search, which can then share inputs and code."""
    number: int
    """Makes each job distinct, for an executor that memoizes results."""
    machine: dict[str, Any]
    workload: Workload
    programs: list[IRModule]
    """The default schedule, then its rivals."""
    turns: int


def _results(kernel: Callable[..., Any], inputs: Inputs) -> dict[str, Any]:
    copies = copied(inputs)
    result = kernel(*copies.values())
    values = copies if result is None else copies | {"result": result}
    return {name: np.asarray(value) for name, value in values.items()}


class _Bench:
    """The inputs of a search, the reference result, and the programs that have matched it."""

    def __init__(self, workload: Workload, default: IRModule) -> None:
        module, kernel = workload.module, workload.module["main"]
        typical = next(self._made_up(workload, 0))
        cost = survey(kernel, list(typical.values()), module)
        self._rounding = cost.rounding
        self._reference = _built(module if cost.steps <= _MOST_UNSCHEDULED_STEPS else default)
        self._inputs, self._expected = self._test_inputs(workload)
        self._checked: dict[str, Callable[..., Any]] = {}

    @staticmethod
    def _made_up(workload: Workload, style: int) -> Iterator[Inputs]:
        for inputs in candidates(workload.module["main"], STYLES[style], workload.sizes, seed=0):
            pairs = enumerate(inputs.items())
            yield {name: workload.fixed.get(place, value) for place, (name, value) in pairs}

    def _test_inputs(self, workload: Workload) -> tuple[Inputs, dict[str, Any]]:
        """Prefer inputs whose answer is finite, since a NaN would hide a wrong result."""
        usable, refusal = [], None
        for style in (0, 1):
            for inputs in islice(self._made_up(workload, style), 3):
                try:
                    usable.append((inputs, expected := _results(self._reference, inputs)))
                except TirjitError as error:
                    refusal = refusal or error
                    continue
                floats = (each for each in expected.values() if DataType(each.dtype).is_float)
                if all(np.isfinite(each).all() for each in floats):
                    return inputs, expected
                break
        if not usable:
            raise InvalidValueError(f"it does not run on made-up inputs: {refusal}")
        return usable[0]

    def checked(self, program: IRModule) -> Callable[..., Any]:
        if (key := structure_of(program["main"])) not in self._checked:
            kernel = _with_packed_weights(program, list(self._inputs.values()))
            actual = _results(kernel, self._inputs)
            nearby = perturbed(self._inputs, self._rounding, _PERTURBATIONS)
            neighbours = (_results(self._reference, each) for each in nearby)
            if found := difference(self._expected, actual, self._rounding, neighbours):
                raise InvalidValueError(f"wrong answer: {found}")
            self._checked[key] = kernel
        return self._checked[key]

    def timed(self, kernels: list[Callable[..., Any]], turns: int) -> Timings:
        """Time kernels on the same arrays, interleaved, so that noise affects them all alike."""
        arguments = copied(self._inputs).values()
        timers = []
        for kernel in kernels:
            once = TimeEvaluator(kernel, 1, 1, 0.2)(*arguments).min
            repeat = _BATCHES_PER_TURN if once < 5 * _BATCH_SECONDS else 1
            timer = TimeEvaluator(kernel, math.ceil(_BATCH_SECONDS / once), repeat, 0)
            timers.append(partial(timer, *arguments))
        timings: Timings = [[] for _ in kernels]
        for turn in range(turns):
            for place in sorted(range(len(kernels)), reverse=turn % 2 == 1):
                timings[place].append(timers[place]().min)
            default, *rivals = map(min, timings)
            if turn and min(rivals, default=math.inf) > _HOPELESS_RATIO * default:
                break
        return timings


def _built(module: IRModule) -> Callable[..., Any]:
    kernel: Callable[..., Any] = build(module, "llvm")["main"]
    return kernel


def _with_packed_weights(module: IRModule, arguments: list[Any]) -> Callable[..., Any]:
    """Pack weights beforehand, as the build of a graph does, so that packing is not timed."""
    module = module.clone()
    packed: dict[int, Any] = {}
    while packing := split_packing(module["main"]):
        module["main"] = packing.rest
        packed[packing.place] = packing.packed(packed.get(packing.place, arguments[packing.place]))
    kernel = _built(module)
    return (
        (lambda *given: kernel(*(dict(enumerate(given)) | packed).values())) if packed else kernel
    )


_benches: dict[str, _Bench] = {}


def measure(job: Job) -> Timings:
    """Time the programs of a job, or raise if one gives a wrong answer."""
    if (here := machine()) != job.machine:
        raise InvalidValueError(
            f"the worker's CPU ({here['cpu']}) is not the one tuned for ({job.machine['cpu']}), "
            "or has other features"
        )
    if job.search not in _benches:
        _benches.clear()
        _benches[job.search] = _Bench(job.workload, job.programs[0])
    bench = _benches[job.search]
    return bench.timed([bench.checked(program) for program in job.programs], job.turns)

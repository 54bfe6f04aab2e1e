"""`tirjit.tune`: from a program to its kernels, and a search for each."""

from __future__ import annotations

import math
import numbers
import os
import sys
import time
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID

from ...backends.tensor import as_numpy
from ...ir import relax, tir
from ...ir.dtype import DataType
from ...ir.error import InvalidTypeError, InvalidValueError, MissingNameError
from ...ir.module import IRModule
from ...ir.relax.analysis import needed_by
from ...ir.target import Target
from ...ir.terminal import printable
from ...ir.traversal import find
from ...schedule.schedule import Schedule
from ..driver.building import verified
from ..driver.frontends import load, specialized
from ..driver.interrupts import interruptible
from ..driver.parameters import Parameters, entry_of
from ..driver.pipeline import run_pipeline
from ..registry.models import Examples, Model
from ..registry.specs import Phase
from .children import stop_idle_children
from .measuring import Workload
from .records import Records, structure_of
from .search import Search, Settings, TunedKernel, UntunableError
from .spaces import Sampler

__all__ = ["Tuning", "tune"]

_USUAL_PARALLEL = 4


@dataclass(frozen=True)
class Tuning:
    """What `tune` gives."""

    kernels: list[TunedKernel]
    records: Records

    @property
    def speedup(self) -> float:
        """Of one call of each kernel, over the default schedules."""
        before = sum(kernel.default_seconds for kernel in self.kernels)
        return before / sum(kernel.seconds for kernel in self.kernels)

    @property
    def schedule(self) -> Schedule:
        """The best schedule, where there is one kernel."""
        if len(self.kernels) != 1:
            raise InvalidValueError(f"{len(self.kernels)} kernels were tuned\nSee `kernels`.")
        return self.kernels[0].schedule

    def __str__(self) -> str:
        return "\n".join(
            f"{each.name}: {each.default_seconds * 1e3:.3g} ms to {each.seconds * 1e3:.3g} ms "
            f"({each.speedup:.2f}x) in {len(each.trials)} trials, {len(each.failures)} failed"
            for each in self.kernels
        )


@interruptible()
def tune(
    program: object,
    /,
    *arguments: Any,
    kwargs: Mapping[str, Any] | None = None,
    sizes: Mapping[str, Any] | None = None,
    space: Sampler | None = None,
    trials: int = 64,
    time_budget: float | None = None,
    timeout: float = 30.0,
    executor: Executor | None = None,
    parallel: int | None = None,
    work_dir: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> Tuning:
    """Search for faster schedules of a program's kernels, and record them for later builds.

    The program is anything that `compile` takes. `arguments` and `kwargs` are those of a call of a
    `jit` function or a model. A lone kernel may be given its arguments too, and `sizes` gives
    symbolic sizes by name. `space` is a function that samples a schedule; without one, the rules'
    decisions are searched. `trials` is for each kernel, `time_budget` is in seconds for them all,
    and `timeout` is in seconds for one trial. An `executor` is given `parallel` trials at a time.
    """
    start = time.monotonic()
    if parallel is None or executor is None:
        parallel = 1 if executor is None else _USUAL_PARALLEL
    budget = math.inf if time_budget is None else time_budget
    _require_positive(numbers.Integral, trials=trials, parallel=parallel)
    _require_positive(numbers.Real, time_budget=budget, timeout=timeout)
    if not (space is None or callable(space)):
        raise InvalidTypeError(f"`space` is a function of a Schedule, not {space!r}")
    if not (executor is None or isinstance(executor, Executor)):
        raise InvalidTypeError(
            f"`executor` is a `concurrent.futures.Executor`, not {type(executor).__name__}\n"
            "For a Dask client, pass `client.get_executor()`."
        )
    records = Records.current() if work_dir is None else Records(work_dir)
    settings = Settings(trials, space, records, executor, parallel, timeout, seed)
    module, arrays = specialized(loaded := load(program), Examples(arguments, kwargs or {}))
    known = dict(sizes or {})
    if isinstance(loaded, Model) and module.functions_of(relax.Function):
        known |= Parameters(module, entry_of(module)).sizes_in(arrays)
        arrays = ()
    workloads = _workloads(module, arrays, known, settings)
    try:
        return _tuned(workloads, settings, start + budget, progress)
    finally:
        if isinstance(loaded, Model):
            loaded.invalidate()


def _require_positive(kind: type, **values: Any) -> None:
    for name, value in values.items():
        if not (isinstance(value, kind) and value > 0):  # type: ignore[operator]
            noun = "a whole number" if kind is numbers.Integral else "a number of seconds"
            raise InvalidValueError(f"`{name}` must be {noun} above 0, not {value!r}")


def _before_scheduling(module: IRModule) -> IRModule:
    """Give the module as the SCHEDULE phase gets it, since records are keyed on its kernels."""
    module = verified(module)
    with Target.of("llvm"):
        return run_pipeline(module, Phase.GRAPH, lambda entry: entry.spec.phase < Phase.SCHEDULE)


def _workloads(
    module: IRModule, arguments: Sequence[Any], sizes: Mapping[str, Any], settings: Settings
) -> dict[str, Workload]:
    module = _before_scheduling(module)
    if arguments and module.functions_of(relax.Function):
        raise InvalidTypeError("a graph is tuned without arguments\nGive `sizes` if it has any.")
    distinct: dict[str, str] = {}
    for name, function in module.functions_items():
        if isinstance(function, tir.PrimFunc) and any(find(function.body, tir.Block)):
            if settings.space is not None or not tir.is_scheduled(function):
                distinct.setdefault(structure_of(function), name.name_hint)
    if not distinct:
        raise InvalidValueError(
            "there is nothing to tune: no kernel has blocks and is still unscheduled\n"
            "Give the program as it was before it was scheduled."
        )
    if arguments and len(distinct) > 1:
        raise InvalidTypeError("several kernels are tuned without arguments\nGive `sizes`.")
    return {name: _workload(name, module, arguments, sizes) for name in distinct.values()}


def _workload(
    name: str, module: IRModule, arguments: Sequence[Any], given: Mapping[str, Any]
) -> Workload:
    """Floats are always made up: examples are often zeros, on which wrong programs agree."""
    kernel, known, fixed = module[name], dict(given), {}
    if len(arguments) > len(kernel.params):
        raise InvalidTypeError(
            f"`{name}` takes {len(kernel.params)} arguments, but {len(arguments)} are given"
        )
    for place, (param, argument) in enumerate(zip(kernel.params, arguments, strict=False)):
        if (buffer := kernel.buffer_map.get(param)) is None:
            known[param.name] = np.asarray(argument).item()
            continue
        array = as_numpy(argument, f"`{buffer.name}` of `{name}`")
        pairs = zip(buffer.shape, array.shape, strict=False)
        known |= {size.name: extent for size, extent in pairs if isinstance(size, tir.Var)}
        if not DataType(array.dtype).is_float:
            fixed[place] = np.array(array, order="C")
    extents = (extent for buffer in kernel.buffer_map.values() for extent in buffer.shape)
    needed = [variable.name for extent in extents for variable in tir.variables_in(extent)]
    if missing := [size for size in needed if size not in known]:
        raise MissingNameError(
            f"`{name}` has the symbolic size `{missing[0]}`, and a trial needs a value for it\n"
            f'Give a typical one: `sizes={{"{missing[0]}": 256}}`, or --size on the command line.'
        )
    scalars = [param.name for param in kernel.params if param.name in known]
    sizes = {each: np.asarray(known[each]).item() for each in (*needed, *scalars)}
    callees = needed_by(module, kernel).items()
    # The callees are no part of the search, so the rules are to leave them alone.
    functions = {key: each.with_attr("tir.is_scheduled", True) for key, each in callees}
    functions["main"] = kernel.with_attr("global_symbol", "main")
    return Workload(IRModule(functions), sizes, fixed)


def _tuned(
    workloads: Mapping[str, Workload], settings: Settings, deadline: float, progress: bool | None
) -> Tuning:
    is_shown = bool(sys.stderr and sys.stderr.isatty()) if progress is None else progress
    columns: list[Any] = [
        "{task.description}",
        BarColumn(),
        MofNCompleteColumn(),
        "{task.fields[gain]}",
    ]
    # A thread that redrew the bar would disturb the measurements.
    bar = Progress(*columns, console=Console(stderr=True), auto_refresh=False, disable=not is_shown)

    def report(task: TaskID, trials: int, speedup: float) -> None:
        bar.update(task, completed=trials, gain=f"{speedup:.2f}x", refresh=True)

    kernels: list[TunedKernel] = []
    try:
        with bar if is_shown else nullcontext():
            for place, (name, workload) in enumerate(workloads.items()):
                now, left = time.monotonic(), len(workloads) - place
                if kernels and now > deadline:
                    warnings.warn(f"the time budget left {left} kernel(s) untuned", stacklevel=3)
                    break
                task = bar.add_task(
                    escape(printable(name, keep="")), total=settings.trials, gain=""
                )
                search = Search(name, workload, settings)
                try:
                    kernels.append(search.run(now + (deadline - now) / left, partial(report, task)))
                except UntunableError as error:
                    if left == 1 and not kernels:
                        raise
                    warnings.warn(str(error), stacklevel=3)
                else:
                    bar.update(task, total=len(kernels[-1].trials))
                    report(task, len(kernels[-1].trials), kernels[-1].speedup)
    finally:
        stop_idle_children()
    return Tuning(kernels, settings.records)

"""Tuning kernels, and getting their schedules back."""

import os
from typing import Any

from ..ir.error import InvalidTypeError
from ..ir.module import IRModule
from ..ir.target import CPU_KINDS, Target
from ..ir.tir import PrimFunc
from ..plugins.tuning.spaces import Sampler
from ..plugins.tuning.tuner import tune
from ..schedule.schedule import Schedule
from .database import Database

__all__ = ["compile_tir", "tune_tir"]

_IGNORED = frozenset(
    {"builder", "runner", "database", "cost_model", "measure_callbacks", "task_scheduler"}
    | {"strategy", "num_tuning_cores", "module_equality", "special_space", "task_name"}
)
_PASSED_ON = frozenset({"sizes", "time_budget", "timeout", "executor", "parallel", "progress"})


def _require_cpu(target: Any) -> None:
    if (chosen := Target.of(target)).kind.name not in CPU_KINDS:
        raise chosen.unsupported(CPU_KINDS)


def tune_tir(
    mod: IRModule | PrimFunc,
    target: Any,
    work_dir: str | os.PathLike[str],
    max_trials_global: int,
    *,
    max_trials_per_task: int | None = None,
    num_trials_per_iter: int = 64,
    space: Sampler | str = "post-order-apply",
    seed: int | None = None,
    **options: Any,
) -> Database:
    """Tune a program's kernels over a `ScheduleFn`, or by default over the rules' decisions.

    The options of `tirjit.tune` are passed on. Those that choose TVM's own parts are ignored.
    """
    _require_cpu(target)
    if unknown := options.keys() - _IGNORED - _PASSED_ON:
        raise InvalidTypeError(f"`tune_tir` has no option `{min(unknown)}`")
    kernels = max(len(Schedule(mod).state.kernel_names()), 1)
    share = min(max(max_trials_global // kernels, 1), max_trials_global)
    sampler = None if isinstance(space, str) else space
    # The default's measurement is a trial too, but not one of a `ScheduleFn`'s.
    trials = min(share, max_trials_per_task or share) + (sampler is not None)
    passed = {name: options[name] for name in options.keys() & _PASSED_ON}
    tune(mod, space=sampler, trials=trials, work_dir=work_dir, seed=seed, **passed)
    return Database(work_dir, only_sampled=sampler is not None)


def compile_tir(database: Database, mod: IRModule | PrimFunc, target: Any) -> Schedule | None:
    """Give the best schedule that a database has for a program, or None if it has none."""
    _require_cpu(target)
    return database.query_schedule(mod)

"""Running a stretch of built-in passes on each kernel in a worker."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...backends.target import Target
from ...ir.module import IRModule
from ...ir.tir import PrimFunc
from ...ir.transform import PassContext
from ..registry.ordering import ordered_passes
from ..tuning.records import Records
from .cache_key import circumstances
from .workers import in_workers

__all__ = ["transformed_in_workers"]


class _Job(NamedTuple):
    module: IRModule
    passes: Sequence[str]
    context: PassContext
    target: Any
    records: Records
    circumstances: str


def transformed_in_workers(
    kernels: dict[str, PrimFunc], passes: Sequence[str], activity: str
) -> dict[str, PrimFunc]:
    """Give the kernels that have been through the passes with no error and no warning."""
    if (known := circumstances()) is None:
        return {}
    shared = passes, PassContext.current(), Target.current(), Records.current(), known.digest
    jobs = {name: _Job(IRModule({name: each}), *shared) for name, each in kernels.items()}
    results = in_workers(_transformed, jobs, activity)
    return {name: result[name] for name, result in results.items() if result is not None}


def _transformed(job: _Job) -> IRModule | None:
    specs, module = {spec.name: spec for spec, _ in ordered_passes()}, job.module
    with job.context, Target.of(job.target), job.records:
        if (known := circumstances()) is None or known.digest != job.circumstances:
            return None  # Such as a plugin that was installed after the parent had started.
        with warnings.catch_warnings(record=True, action="always") as warned:
            for name in job.passes:
                module = specs[name].create().apply(module, job.context)
    return None if warned else module

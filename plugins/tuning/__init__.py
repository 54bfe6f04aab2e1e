"""The tuner, as a plugin that gives builds the schedules that it has found.

`tuner` finds the kernels, `search` tries the candidates of one of the `spaces`, `children` has
each measured in another process by `measuring`, and `records` stores the results.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from ...ir.target import Target
from ...ir.tir import PrimFunc
from ..registry.hooks import hookimpl
from ..registry.specs import ScheduleStoreSpec


@hookimpl
def tirjit_schedule_stores() -> list[ScheduleStoreSpec]:
    from .records import Records, records_digest

    def find(kernel: PrimFunc) -> Callable[[Any, str], bool] | None:
        from .traces import apply_record  # A cache hit does not import the scheduler.

        if Target.of(None).machine != Target().machine:
            return None  # Records hold what was fastest on this CPU, with all its threads.
        record = Records.current().best(kernel)
        return partial(apply_record, record) if record and record.origin != "default" else None

    return [ScheduleStoreSpec("tuning records", find, records_digest, Records.current)]

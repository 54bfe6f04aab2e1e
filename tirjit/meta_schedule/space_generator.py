"""Search spaces."""

from dataclasses import dataclass
from typing import Any

from ..plugins.tuning.spaces import Sampler
from ..schedule.schedule import Schedule

__all__ = ["ScheduleFn"]


@dataclass(frozen=True)
class ScheduleFn:
    """The schedules that a function samples. TVM's rules, postprocs and mutators are ignored."""

    sch_fn: Sampler
    sch_rules: Any = None
    postprocs: Any = None
    mutator_probs: Any = None

    def __call__(self, sch: Schedule) -> Any:
        return self.sch_fn(sch)

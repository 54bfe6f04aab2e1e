"""Tuning records, as TVM programs ask for them."""

import os
from operator import attrgetter
from typing import Any

from ..ir.module import IRModule
from ..ir.tir import PrimFunc
from ..plugins.tuning.records import Record, Records
from ..plugins.tuning.traces import apply_record
from ..schedule.schedule import Schedule

__all__ = ["Database", "JSONDatabase"]


class Database(Records):
    """The records in a folder. Inside `with database:`, builds use them."""

    def __init__(self, work_dir: str | os.PathLike[str], *, only_sampled: bool = False) -> None:
        """With `only_sampled`, queries give a `ScheduleFn`'s best even if the rules do better."""
        super().__init__(work_dir)
        self._only_sampled = only_sampled

    def __len__(self) -> int:
        return sum(1 for _ in self.folder.glob("trials/*/*.json"))

    def __bool__(self) -> bool:
        return True

    def _choice(self, kernel: PrimFunc) -> Record | None:
        best = self.best(kernel)
        if best is not None and (best.origin == "sampled" or not self._only_sampled):
            return best
        sound = sorted(
            (each for each in self.trials(kernel) if each.ratio), key=attrgetter("ratio")
        )
        origins = ("sampled", "default") if self._only_sampled else ("default",)
        return next((each for origin in origins for each in sound if each.origin == origin), None)

    def query_schedule(
        self, mod: IRModule | PrimFunc, target: Any = None, workload_name: str = "main"
    ) -> Schedule | None:
        """Give a program with its tuned kernels scheduled, or None if it has none."""
        sch, is_tuned = Schedule(mod), False
        for name in sch.state.kernel_names():
            record = self._choice(sch.state.kernel(name))
            is_tuned |= record is not None and apply_record(record, sch, name)
        return sch if is_tuned else None

    def query_ir_module(
        self, mod: IRModule | PrimFunc, target: Any = None, workload_name: str = "main"
    ) -> IRModule | None:
        sch = self.query_schedule(mod)
        return None if sch is None else sch.mod


JSONDatabase = Database

"""Scheduling under TVM's newer names."""

from . import schedule, transform
from .schedule import BlockScope, SBlockScope, Schedule, ScheduleError, ScheduleState, StmtSRef

__all__ = [
    "BlockScope",
    "SBlockScope",
    "Schedule",
    "ScheduleError",
    "ScheduleState",
    "StmtSRef",
    "schedule",
    "transform",
]

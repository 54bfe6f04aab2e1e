"""Scheduling under TVM's newer names."""

from ..ir.tir.tensor_intrinsic import TensorIntrin
from . import meta_schedule, schedule, transform
from .schedule import BlockScope, SBlockScope, Schedule, ScheduleError, ScheduleState, StmtSRef

__all__ = [
    "BlockScope",
    "SBlockScope",
    "Schedule",
    "ScheduleError",
    "ScheduleState",
    "StmtSRef",
    "TensorIntrin",
    "meta_schedule",
    "schedule",
    "transform",
]

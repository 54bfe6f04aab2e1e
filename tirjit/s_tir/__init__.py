"""Scheduling under TVM's newer names."""

from ..ir.tir.tensor_intrinsic import TensorIntrin
from ..tir import SBlock, SBlockRealize
from . import meta_schedule, schedule, transform
from .schedule import (
    BlockScope,
    SBlockRV,
    SBlockScope,
    Schedule,
    ScheduleError,
    ScheduleState,
    StmtSRef,
)

__all__ = [
    "BlockScope",
    "SBlock",
    "SBlockRV",
    "SBlockRealize",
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

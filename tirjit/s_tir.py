"""Scheduling under TVM's newer names."""

from . import meta_schedule
from ._aliases import register_aliases
from .tir import SBlock, SBlockRealize, TensorIntrin, schedule, transform
from .tir.schedule import (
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

register_aliases(__name__)

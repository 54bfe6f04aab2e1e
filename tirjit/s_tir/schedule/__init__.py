"""Scheduling under TVM's newer names."""

from ...tir.schedule import (
    BlockRV,
    BlockScope,
    Dependency,
    DepKind,
    ExprRV,
    Instruction,
    InstructionKind,
    LoopRV,
    Schedule,
    ScheduleDebugMask,
    ScheduleError,
    ScheduleState,
    StmtSRef,
    Trace,
)
from . import state, testing

__all__ = [
    "BlockRV",
    "BlockScope",
    "DepKind",
    "Dependency",
    "ExprRV",
    "Instruction",
    "InstructionKind",
    "LoopRV",
    "SBlockRV",
    "SBlockScope",
    "Schedule",
    "ScheduleDebugMask",
    "ScheduleError",
    "ScheduleState",
    "StmtSRef",
    "Trace",
    "state",
    "testing",
]

SBlockRV = BlockRV
SBlockScope = BlockScope

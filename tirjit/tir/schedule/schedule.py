"""Schedules and their handles."""

from ...ir.error import ScheduleError
from ...schedule.handles import BlockRV, ExprRV, LoopRV
from ...schedule.schedule import Schedule

__all__ = ["BlockRV", "ExprRV", "LoopRV", "Schedule", "ScheduleError"]

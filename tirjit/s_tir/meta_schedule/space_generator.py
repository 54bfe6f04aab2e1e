"""`tirjit.meta_schedule.space_generator`, under its newer name."""

from ...meta_schedule.space_generator import ScheduleFn

__all__ = ["ScheduleFn"]

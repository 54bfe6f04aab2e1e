"""`tirjit.meta_schedule.database`, under its newer name."""

from ...meta_schedule.database import Database, JSONDatabase

__all__ = ["Database", "JSONDatabase"]

"""The record of a schedule's steps."""

from ...schedule.trace import Trace

__all__ = ["Trace"]

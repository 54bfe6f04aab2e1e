"""Checks for tests of schedules."""

from ...schedule.testing import assert_structural_equal_ignore_global_symbol, verify_trace_roundtrip

__all__ = ["assert_structural_equal_ignore_global_symbol", "verify_trace_roundtrip"]

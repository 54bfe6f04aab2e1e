"""Helpers for tests: TVM's, and a kit for the authors of passes."""

from .helpers import assert_allclose, fixture, main, parameter
from .passes import assert_keeps_results, assert_pass_gives, prepared_for, sample_programs

__all__ = [
    "assert_allclose",
    "assert_keeps_results",
    "assert_pass_gives",
    "fixture",
    "main",
    "parameter",
    "prepared_for",
    "sample_programs",
]

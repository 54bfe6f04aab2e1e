"""Checks for tests of schedules."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from ..ir.base import assert_structural_equal
from ..ir.error import InvalidValueError
from ..ir.module import IRModule
from ..ir.tir import PrimFunc
from .schedule import Schedule
from .trace import Trace

__all__ = ["assert_structural_equal_ignore_global_symbol", "verify_trace_roundtrip"]


def assert_structural_equal_ignore_global_symbol(
    func1: PrimFunc, func2: PrimFunc, *arguments: Any, **options: Any
) -> None:
    """Compare two functions as `assert_structural_equal` does, but not their exported names."""
    left, right = (function.without_attr("global_symbol") for function in (func1, func2))
    assert_structural_equal(left, right, *arguments, **options)


def verify_trace_roundtrip(
    sch: Schedule,
    mod: IRModule | PrimFunc,
    *,
    debug_mask: str | int = "all",
    text_format: str | Sequence[str] = ("python", "json"),
) -> Schedule:
    """Check that the trace, turned to text and replayed on `mod`, gives the same module and trace.

    Give the last schedule that it was replayed on.
    """
    formats = [text_format] if isinstance(text_format, str) else list(text_format)
    if not formats or not set(formats) <= {"python", "json"}:
        raise InvalidValueError(f'text_format is "python", "json" or both, not {text_format!r}')
    trace = sch.trace
    for each in formats:
        replayed = Schedule(mod, debug_mask=debug_mask)
        if each == "json":
            Trace.apply_json_to_schedule(json.loads(json.dumps(trace.as_json())), replayed)
        else:
            exec("\n".join(trace.as_python()), {"sch": replayed})
        assert_structural_equal(replayed.mod, sch.mod)
        if replayed.trace.as_python() != trace.as_python():
            raise InvalidValueError(
                f"the trace changed in its {each} form\nbefore:\n{trace}\nafter:\n{replayed.trace}"
            )
    return replayed

"""The record that `enable_profiling` asks for, in the trace event format that Perfetto reads."""

import json
import os
import threading
import time
from datetime import datetime
from typing import Any

from ...backends.graph.report import Report
from ...ir.error import InvalidValueError

__all__ = ["Timeline"]

_MOST_EVENTS = 1_000_000
"""A server that never ends its profile must not run out of memory."""


class Timeline:
    def __init__(self, prefix: str) -> None:
        self.start_time_ns, self._origin = time.time_ns(), time.perf_counter()
        self._path = f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
        self._events: list[dict[str, Any]] = []

    def _add(self, category: str, name: str, start: float, seconds: float, **details: Any) -> None:
        if len(self._events) < _MOST_EVENTS:
            place = {"pid": os.getpid(), "tid": threading.get_native_id()}
            span = {"ts": round((start - self._origin) * 1e6), "dur": round(seconds * 1e6)}
            self._events.append(
                {"cat": category, "name": name, "ph": "X", **place, **span, "args": details}
            )

    def add_opening(self) -> None:
        seconds = time.perf_counter() - self._origin
        self._add("Session", "session_initialization", self._origin, seconds)

    def add_run(self, start: float, seconds: float, report: Report | None) -> None:
        """A report has no starting times, so its kernels are laid end to end."""
        self._add("Session", "model_run", start, seconds)
        for row in report.rows if report else ():
            details = {"op_name": row.name, "nodes": row.source_names, "shapes": row.shapes}
            name = f"{next(iter(row.source_names), row.name)}_kernel_time"
            self._add("Node", name, start, row.seconds, provider="CPUExecutionProvider", **details)
            start += row.seconds

    def write(self) -> str:
        try:
            with open(self._path, "w", encoding="utf-8") as file:
                json.dump(self._events, file)
        except OSError as error:
            raise InvalidValueError(f"cannot write {self._path}: {error.strerror}") from error
        return self._path

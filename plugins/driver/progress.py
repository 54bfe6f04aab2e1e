"""A progress bar for long compiles, shown if standard error is a terminal."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .interrupts import raise_if_interrupted

__all__ = ["report", "showing_progress"]

_QUIET_SECONDS = 2.0
"""A compile that is over sooner shows nothing."""


class _Display:
    def __init__(self) -> None:
        self.thread, self._start = threading.get_ident(), time.monotonic()
        self._bar: Any = None

    def update(self, activity: str, done: int, total: int | None) -> None:
        if self._bar is None:
            if time.monotonic() - self._start < _QUIET_SECONDS:
                return
            from rich.console import Console
            from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

            label = TextColumn("tirjit: {task.description}", markup=False)
            self._bar = Progress(
                *(SpinnerColumn(), label, BarColumn(), "{task.fields[count]}"),
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            self._bar.start()
        for task in self._bar.task_ids:  # A task cannot go back to having no total.
            self._bar.remove_task(task)
        count = f"{done}/{total} kernels" if total else ""
        self._bar.add_task(activity, completed=done, total=total, count=count)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()


_shown: dict[str, _Display] = {}
"""The one active display. It is in a dictionary so that `setdefault` can claim it atomically."""


@contextmanager
def showing_progress() -> Iterator[None]:
    own = _Display()
    try:
        if sys.stderr and sys.stderr.isatty():
            _shown.setdefault("stderr", own)
        yield
    finally:
        if _shown.get("stderr") is own:
            del _shown["stderr"]
            own.close()


def report(activity: str, done: int = 0, total: int | None = None) -> None:
    """Call this between the steps of a compile. It also raises for a pending Ctrl-C."""
    raise_if_interrupted()
    if (display := _shown.get("stderr")) and display.thread == threading.get_ident():
        display.update(activity, done, total)

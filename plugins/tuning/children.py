"""The processes in which candidates run, so that a crash or a hang costs one trial.

A child is a new interpreter that never imports the user's script, which therefore needs no main
guard. An executor's worker has children of its own, so it is as safe as the tuner.
"""

from __future__ import annotations

import math
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

from ...ir.error import TirjitError
from ...ir.traversal import deep_recursion
from .measuring import Timings, measure

__all__ = ["run_in_child", "serve", "stop_idle_children"]

_JOBS_PER_CHILD = 100
"""Machine code is never unloaded, so a child is replaced before it grows large."""
_IDLE_SECONDS = 30
"""Nobody tells an executor's children that tuning is over, so they leave after this long."""
_GRACE_SECONDS = 5


class _Child:
    def __init__(self, threads: int) -> None:
        self._pipe, theirs = Pipe()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-Pc", f"from {__name__} import serve; serve({theirs.fileno()})"],
                env={**os.environ, "PYTHONPATH": paths, "NUMBA_NUM_THREADS": str(threads)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._errors,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the parent, which then stops the child.
            )
        self._threads, self._jobs, self._last_used = threads, 0, time.monotonic()

    def is_fit(self, threads: int) -> bool:
        is_awake = time.monotonic() - self._last_used < _IDLE_SECONDS - _GRACE_SECONDS
        is_alive = is_awake and self._process.poll() is None
        return is_alive and self._jobs < _JOBS_PER_CHILD and self._threads == threads

    def run(self, job: bytes, timeout: float) -> Timings | str:
        try:
            self._pipe.send((job, timeout))
            if not self._pipe.poll(timeout):
                return f"timed out after {timeout:.3g} s"
            answer: Timings | str = self._pipe.recv()
        except (EOFError, OSError):
            return self._cause_of_death()
        self._jobs, self._last_used = self._jobs + 1, time.monotonic()
        return answer

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_SECONDS)
        code = self._process.returncode or 0
        self._errors.seek(0)
        last_words = self._errors.read().decode(errors="replace").strip().splitlines()[-1:]
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        return ": ".join([f"crashed ({cause})", *last_words])

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()
        self._errors.close()


_idle: deque[_Child] = deque()
os.register_at_fork(after_in_child=_idle.clear)


def _take(threads: int) -> _Child:
    with suppress(IndexError):
        while not (child := _idle.pop()).is_fit(threads):
            child.stop()
        return child
    return _Child(threads)


def run_in_child(job: bytes, threads: int, timeout: float) -> Timings | str:
    """Give the timings of a pickled `Job`, or else what went wrong."""
    child = _take(threads)
    answer: Timings | str = "interrupted"
    try:
        answer = child.run(job, timeout)
    finally:
        if isinstance(answer, str):  # Code that went wrong may have damaged its process.
            child.stop()
        else:
            _idle.append(child)
    return answer


def stop_idle_children() -> None:
    with suppress(IndexError):
        while True:
            _idle.pop().stop()


def serve(descriptor: int) -> None:
    """Be a child: answer jobs until the parent goes away or has no more."""
    pipe = Connection(descriptor)
    with suppress(EOFError, ConnectionError):
        while pipe.poll(_IDLE_SECONDS):
            job, timeout = pipe.recv()
            signal.alarm(math.ceil(timeout) + _GRACE_SECONDS)  # Ends a hang if the parent is gone.
            answer: Timings | str
            try:
                with deep_recursion():
                    answer = measure(pickle.loads(job))
            except Exception as error:
                answer = str(error) if isinstance(error, TirjitError) else repr(error)
            signal.alarm(0)
            pipe.send(answer)

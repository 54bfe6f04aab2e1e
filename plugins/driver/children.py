"""Processes that call functions for us: to compile on several cores, and to try out candidates.

A child is a new interpreter, or a fork of one. It never imports the user's script, which therefore
needs no main guard. Nor does it inherit threads or locks, and a daemon process may have one.
"""

from __future__ import annotations

import gc
import math
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from typing import Any

from ...ir.error import TirjitError
from ...ir.traversal import deep_recursion

__all__ = ["Child", "ChildError", "ForkedChild", "serve", "serve_in_forks"]

_JOBS_PER_CHILD = 100
"""Machine code is never unloaded, so a child is replaced before it grows large."""
_IDLE_SECONDS = 30
"""An idle child exits after this long, since those of a remote executor are never stopped."""
_GRACE_SECONDS = 5
_PRELUDE = f"import gc; gc.set_threshold(1_000_000); from {__name__} import serve, serve_in_forks"
"""At its usual threshold the garbage collector takes a fifth of a compile, and finds little."""


class ChildError(TirjitError):
    """A process that cannot start, or a call that raised, took too long or ended its process."""


class _Interpreter:
    """A process that makes one call of this module, and inherits its ends of some pipes."""

    def __init__(self, function: str, count: int, threads: int, *arguments: object) -> None:
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        settings = {"PYTHONPATH": paths, "NUMBA_NUM_THREADS": str(threads)}
        settings["OPENBLAS_NUM_THREADS"] = "1"  # Its threads would spin while NumPy is imported.
        self.threads = threads
        try:
            self.pipes, theirs = zip(*(Pipe() for _ in range(count)), strict=True)
            self.errors = tempfile.TemporaryFile()  # noqa: SIM115
            descriptors = [each.fileno() for each in theirs]
            self.process = subprocess.Popen(
                [sys.executable, "-Pc", f"{_PRELUDE}; {function}{(*arguments, *descriptors)}"],
                env={**os.environ, **settings},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self.errors,
                pass_fds=descriptors,
                start_new_session=True,  # Ctrl-C is for the parent, which then stops the child.
            )
        except OSError as error:
            raise ChildError(f"cannot start a process: {error.strerror}") from error
        for each in theirs:
            each.close()


class Child:
    """It takes one call at a time: `send`, then `receive`."""

    def __init__(self, interpreter: _Interpreter, pipe: Connection) -> None:
        self._interpreter, self._pipe, self._process = interpreter, pipe, interpreter.process
        self._jobs, self._last_used = 0, time.monotonic()

    @staticmethod
    def started(threads: int) -> Child:
        interpreter = _Interpreter("serve", 1, threads)
        return Child(interpreter, *interpreter.pipes)

    def is_reusable(self, threads: int) -> bool:
        is_awake = time.monotonic() - self._last_used < _IDLE_SECONDS - _GRACE_SECONDS
        is_alive = is_awake and self._process.poll() is None
        return is_alive and self._jobs < _JOBS_PER_CHILD and self._interpreter.threads == threads

    def fileno(self) -> int:
        """Give the descriptor that becomes readable when a result is ready, for `select`."""
        return self._pipe.fileno()

    def send(self, function: Callable[[Any], Any], argument: bytes, timeout: float) -> None:
        """Start to call a module's function on a pickled argument."""
        self._timeout = timeout
        with suppress(OSError):  # `receive` will tell why.
            self._pipe.send((function, argument, timeout))

    def tell(self, function: Callable[[], object], timeout: float) -> None:
        """Have a function called before the next one, with no answer even if it fails."""
        with suppress(OSError):
            self._pipe.send((function, None, timeout))

    def receive(self) -> Any:
        try:
            if not self._pipe.poll(self._timeout):
                raise ChildError(f"timed out after {self._timeout:.3g} s")
            has_failed, answer = self._pipe.recv()
        except (EOFError, OSError):
            raise ChildError(self._cause_of_death()) from None
        self._jobs, self._last_used = self._jobs + 1, time.monotonic()
        if has_failed:
            raise ChildError(answer)
        return answer

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_SECONDS)
        code = self._process.returncode or 0
        (errors := self._interpreter.errors).seek(0)
        last_line = errors.read().decode(errors="replace").strip().splitlines()[-1:]
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        return ": ".join([f"crashed ({cause})", *last_line])

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()
        self._interpreter.errors.close()


class ForkedChild(Child):
    """One of several forks of an interpreter, which has imported some modules once for all."""

    @staticmethod
    def several(count: int, threads: int, modules: Sequence[str]) -> list[Child]:
        interpreter = _Interpreter("serve_in_forks", 1 + count, threads, list(modules))
        return [ForkedChild(interpreter, pipe) for pipe in interpreter.pipes[1:]]

    def _cause_of_death(self) -> str:
        return "crashed"

    def stop(self) -> None:
        """The last one to stop has the interpreter kill its forks, which only it can wait for."""
        self._pipe.close()
        control, *pipes = self._interpreter.pipes
        if not all(each.closed for each in pipes):
            return
        with suppress(OSError), control:
            control.send_bytes(b"stop")
        try:
            self._process.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
        super().stop()


def serve_in_forks(modules: Sequence[str], control: int, *descriptors: int) -> None:
    """Have a fork serve each pipe, until the parent says so on `control` or has ended."""
    for name in modules:
        import_module(name)
    gc.freeze()  # A collection in a fork would write to, and so copy, every shared page.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # A fork's id then stays its own until the wait.
    forks = []
    for place, descriptor in enumerate(descriptors):
        with suppress(OSError):  # The parent will find the pipe closed.
            if not (process := os.fork()):
                try:
                    for other in (control, *descriptors[place + 1 :]):
                        os.close(other)
                    serve(descriptor)
                finally:
                    os._exit(0)
            forks.append(process)
        os.close(descriptor)
    with suppress(OSError):
        os.read(control, 1)
    for process in forks:
        os.kill(process, signal.SIGKILL)
    for process in forks:
        os.waitpid(process, 0)
    os._exit(0)


def serve(descriptor: int) -> None:
    """The child's main loop: answer calls until the pipe closes or stays idle."""
    pipe = Connection(descriptor)
    with suppress(EOFError, ConnectionError):
        while pipe.poll(_IDLE_SECONDS):
            function, argument, timeout = pipe.recv()
            signal.alarm(math.ceil(timeout) + _GRACE_SECONDS)  # Ends a hang if the parent is gone.
            if argument is None:
                with suppress(Exception):
                    function()
                signal.alarm(0)
                continue
            try:
                with deep_recursion():
                    answer = pickle.dumps((False, function(pickle.loads(argument))))
            except Exception as error:
                cause = str(error) if isinstance(error, TirjitError) else repr(error)
                answer = pickle.dumps((True, cause))
            signal.alarm(0)
            pipe.send_bytes(answer)

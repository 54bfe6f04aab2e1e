"""Making Ctrl-C stop long work reliably, and leave the process usable.

Python raises `KeyboardInterrupt` in whatever code is running. A finalizer or a weak reference's
callback drops it, `ctypes` turns it into another error, and a package whose import it cuts short
may never be imported again. So the signal is also recorded, and raised where that is safe.
"""

import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

__all__ = ["interruptible", "raise_if_interrupted"]


class _Handler:
    was_called = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        is_first, self.was_called = not self.was_called, True
        files = (each.f_code.co_filename for each, _ in traceback.walk_stack(frame))
        if not (is_first and "<frozen importlib._bootstrap>" in files):
            raise KeyboardInterrupt


_watching: dict[int, _Handler] = {}
"""The active handler by thread id. Only the main thread has one, since only it gets signals."""


@contextmanager
def interruptible() -> Iterator[None]:
    """End with `KeyboardInterrupt` if Ctrl-C is pressed. A program's own handler is left alone."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    handler, thread = _Handler(), threading.get_ident()
    try:
        _watching[thread] = handler
        signal.signal(signal.SIGINT, handler)
        yield
    except Exception:
        if not handler.was_called:
            raise
    finally:
        if signal.getsignal(signal.SIGINT) is handler:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        _watching.pop(thread, None)
    if handler.was_called:
        raise KeyboardInterrupt


def raise_if_interrupted() -> None:
    """Call this between the steps of the work, in case an interrupt was swallowed or deferred."""
    if (handler := _watching.get(threading.get_ident())) and handler.was_called:
        raise KeyboardInterrupt

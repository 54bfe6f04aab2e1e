"""The threads on which `run_async` runs a model and calls back."""

import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

__all__ = ["run_in_background"]


@cache
def _executor(process: int) -> Any:
    """By process, since a forked child has none of its parent's threads."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_name_prefix="tirjit-run")


def run_in_background(
    run: Callable[[], list[Any]], callback: Callable[[list[Any], Any, str], Any], user_data: Any
) -> None:
    """Call back with the outputs and an empty message, or with no outputs and the error's."""

    def work() -> None:
        try:
            outputs, message = run(), ""
        except Exception as error:
            outputs, message = [], str(error) or type(error).__name__
        try:
            callback(outputs, user_data, message)
        except Exception as error:  # Nobody holds the future, in which it would be lost.
            sys.excepthook(type(error), error, error.__traceback__)

    _executor(os.getpid()).submit(work)

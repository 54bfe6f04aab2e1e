"""Timing side by side."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

__all__ = ["best_seconds", "threads"]


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Hold tirjit, NumPy's BLAS and PyTorch, if it is imported, to one number of threads."""
    from threadpoolctl import threadpool_limits

    from ..backends.native.threads import thread_limit

    with ExitStack() as stack:
        stack.enter_context(thread_limit(count))
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(count)
        stack.enter_context(threadpool_limits(count, user_api="blas"))
        yield


def best_seconds(
    *calls: Callable[[], object],
    turns: int = 5,
    seconds: float = 0.15,
    repeat: int = 1,
    settling: float = 0.0,
) -> list[float]:
    """Give each call's best time. They take turns, so that a noisy spell hits them all alike.

    `settling` lengthens each turn, so that the last contender's idle threads stop spinning. A pause
    would not do: threads that wake from one may share a core for a long while.
    """
    best = [float("inf")] * len(calls)
    for _ in range(turns):
        for place, call in enumerate(calls):
            deadline = time.perf_counter() + settling + seconds
            while (start := time.perf_counter()) < deadline:
                for _ in range(repeat):
                    call()
                best[place] = min(best[place], (time.perf_counter() - start) / repeat)
    return best

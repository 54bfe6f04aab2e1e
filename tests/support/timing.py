"""Timing side by side, for the benchmarks."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager

import numba
from threadpoolctl import threadpool_limits

__all__ = ["best_seconds", "in_fresh_process", "threads"]


@contextmanager
def threads(count):
    """Hold tirjit and OpenBLAS to the same number of threads."""
    before = numba.get_num_threads()
    numba.set_num_threads(count)
    try:
        with threadpool_limits(count, user_api="blas"):
            yield
    finally:
        numba.set_num_threads(before)


def best_seconds(*calls, turns=5, seconds=0.15, repeat=1, pause=0.0):
    """Give each call's best time. They take turns, so that a noisy spell hits them all alike.

    `pause` lets one contender's idle threads stop spinning before the next starts.
    """
    best = [float("inf")] * len(calls)
    for _ in range(turns):
        for place, call in enumerate(calls):
            time.sleep(pause)
            deadline = time.perf_counter() + seconds
            while (start := time.perf_counter()) < deadline:
                for _ in range(repeat):
                    call()
                best[place] = min(best[place], (time.perf_counter() - start) / repeat)
    return best


def in_fresh_process(script, cache):
    """Run a script with the given cache folder, and give the JSON of its last line."""
    environment = {**os.environ, "TIRJIT_CACHE_DIR": str(cache)}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])

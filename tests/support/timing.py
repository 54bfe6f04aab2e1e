"""Timing side by side, for the benchmarks."""

import json
import os
import subprocess
import sys

from tirjit.bench.timing import best_seconds, threads

__all__ = ["PLAIN_NUMBA", "best_seconds", "in_fresh_process", "threads"]


PLAIN_NUMBA = """
import time, numpy as np
import numba
imported = time.perf_counter()
@numba.njit("void(float32[:, ::1], float32[:, ::1], float32[:, ::1])")
def triple(a, b, c):
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
print(time.perf_counter() - imported)
"""


def in_fresh_process(script, cache):
    """Run a script with the given cache folder, and give the JSON of its last line."""
    environment = {**os.environ, "TIRJIT_CACHE_DIR": str(cache)}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])

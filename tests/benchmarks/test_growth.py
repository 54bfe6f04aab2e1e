"""At ten times the size, a program takes about ten times the CPU time and memory to compile."""

import subprocess
import sys
from pathlib import Path

import pytest

USUAL_SIZES = {
    "statements": 100,
    "variables": 100,
    "blocks": 10,
    "expression": 100,
    "parameters": 20,
    "nest": 10,
    "branches": 20,
    "unrolled": 100,
    "vector": 64,
    "graph": 50,
}
# In a process of its own, since the peak of memory never falls.
MEASURE = """
import resource, sys, time
import tirjit
from support import sized_scripts

def cost(size):
    start = time.process_time()
    program = tirjit.script.from_source(getattr(sized_scripts, sys.argv[1])(size))
    program.script()
    tirjit.compile(program)
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

print(*cost(2), *cost(int(sys.argv[2])), *cost(10 * int(sys.argv[2])))
"""
# In KiB, as `ru_maxrss` is on Linux. A smaller rise disappears in what the allocator had spare.
LEAST_RISE = 8 << 10


@pytest.mark.parametrize("kind", USUAL_SIZES)
def test_cost_grows_in_proportion(kind, benchmark, target, monkeypatch, tmp_path):
    monkeypatch.setenv("TIRJIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TIRJIT_COMPILE_PROCESSES", "1")  # The time of others would not count.
    words = [sys.executable, "-c", MEASURE, kind, str(USUAL_SIZES[kind])]
    printed = benchmark.pedantic(
        subprocess.check_output, (words,), {"cwd": Path(__file__).parents[1]}, rounds=1
    )
    _, floor, usual_time, usual_peak, large_time, large_peak = map(float, printed.split())
    benchmark.extra_info["seconds"] = [usual_time, large_time]
    # A quadratic cost would give 100.
    target("times the CPU time", large_time / usual_time, at_most=20)
    target(
        "times the memory", (large_peak - floor) / max(usual_peak - floor, LEAST_RISE), at_most=20
    )

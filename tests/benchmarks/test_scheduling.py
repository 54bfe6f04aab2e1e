"""What scheduling costs: beside compiling, and as a function grows."""

import time
from itertools import pairwise

import pytest

from support.pipelines import pipeline
from support.timing import in_fresh_process
from tirjit.tir import Schedule

SCHEDULE_THEN_COMPILE = """
import json, time, tirjit
from tirjit.backends import native
from tirjit.backends.native.emit import emit_source
from tirjit.cli.demo import matmul, scheduled
tirjit.build(scheduled(matmul(48, 128, 8)).mod)
scheduling, compiling = [], []
for extra in range(5):  # Each depth is a new kernel, which no cache has seen.
    function = matmul({0}, {1}, {2} + extra)
    start = time.perf_counter()
    module = scheduled(function).mod
    scheduling.append(time.perf_counter() - start)
    source = emit_source(tirjit.lower(module)["main"], "main")
    start = time.perf_counter()
    native.load(source.text)
    compiling.append(time.perf_counter() - start)
print(json.dumps([min(scheduling), min(compiling)]))
"""


@pytest.mark.parametrize("sizes", [(768, 768, 768), (1001, 999, 517)], ids=["even", "ragged"])
def test_scheduling_beside_compiling(benchmark, target, tmp_path, sizes):
    script = SCHEDULE_THEN_COMPILE.format(*sizes)
    scheduling, compiling = benchmark.pedantic(in_fresh_process, (script, tmp_path), rounds=1)
    benchmark.extra_info.update(scheduling=scheduling, compiling=compiling)
    target("12 steps / Numba's compilation", scheduling / compiling, at_most=0.25)


STEPS = {
    "split": lambda sch, block, loops: sch.split(loops[0], [None, 4]),
    "reorder": lambda sch, block, loops: sch.reorder(*loops[::-1]),
    "parallel": lambda sch, block, loops: sch.parallel(loops[0]),
    "cache_read": lambda sch, block, loops: sch.cache_read(block, 0, "local"),
    "cache_write": lambda sch, block, loops: sch.cache_write(block, 0, "local"),
    "compute_at": lambda sch, block, loops: sch.compute_at("B9", loops[0]),
    "reverse_compute_at": lambda sch, block, loops: sch.reverse_compute_at("B11", loops[0]),
    "compute_inline": lambda sch, block, loops: sch.compute_inline(block),
}


def seconds_of(step, blocks):
    """Time a step on one block of a chain, in a schedule that has taken a step before."""
    names = [f"B{number}" for number in range(blocks + 1)]
    chain = pipeline(
        f"B0:16,16 {names[-1]}:16,16",
        " ".join(f"{name}:16,16" for name in names[1:-1]),
        *(f"{b} | i:16 j:16 | {b}[i, j] = {a}[i, j] + 1.0" for a, b in pairwise(names)),
    )
    times = []
    for _ in range(7):
        sch = Schedule(chain)
        sch.cache_write("B1", 0, "local")
        block = sch.get_block("B10")
        loops = sch.get_loops(block)
        start = time.perf_counter()
        step(sch, block, loops)
        times.append(time.perf_counter() - start)
    return min(times)


@pytest.mark.parametrize("name", STEPS)
def test_a_step_among_many_blocks(benchmark, target, name):
    many = benchmark.pedantic(seconds_of, (STEPS[name], 200), rounds=1)
    target("among 200 blocks / among 20", many / seconds_of(STEPS[name], 20), at_most=12)

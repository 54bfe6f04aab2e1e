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
USUAL_STEPS = {
    "formula_of_tensors": 20,
    "formula_of_elements": 20,
    "formula_in_script": 20,
    "formula_in_meta_variables": 20,
    "formula_in_relax": 20,
    "formula_in_onnx": 20,
    "mandelbrot_of_tensors": 10,
    "mandelbrot_of_elements": 20,
    "newton_of_elements": 20,
    "horner": 50,
    "nested_clips": 20,
    "collatz": 20,
    "stencil": 10,
    "conditions_on_data": 20,
    "conditions_on_indices": 20,
    "selections_of_tensors": 20,
    "hash_of_indices": 20,
    "generator_of_indices": 20,
    "clamped_indices": 20,
    "shuffled_indices": 20,
    "chased_indices": 20,
    "indices_in_script": 20,
    "reshapes_in_onnx": 20,
    "pads_and_slices": 20,
    "wide_sum": 80,
    "wide_concat": 80,
    "wide_concat_of_rows": 80,
    "wide_split": 40,
    "wide_stack": 80,
}
USUAL_SIZES |= USUAL_STEPS | {f"{kind} open": steps for kind, steps in USUAL_STEPS.items()}
# In a process of its own, since the peak of memory never falls.
MEASURE = """
import resource, sys, time
import tirjit
from support import sized_formulas, sized_scripts

kind, _, is_open = sys.argv[1].partition(" ")

def cost(size):
    start = time.process_time()
    if hasattr(sized_scripts, kind):
        program = tirjit.script.from_source(getattr(sized_scripts, kind)(size))
        program.script()
        tirjit.compile(program)
    else:
        getattr(sized_formulas, kind)(size, bool(is_open))[0]()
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

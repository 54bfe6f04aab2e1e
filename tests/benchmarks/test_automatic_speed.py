"""`tirjit.jit` beside the fastest of NumPy, PyTorch and ONNX Runtime, with no tuning."""

import re
import statistics
from functools import cache

import pytest

from support.timing import PLAIN_NUMBA, in_fresh_process
from tirjit.bench.cases import CASES
from tirjit.bench.race import OURS, geometric_mean, race

COUNTS = pytest.mark.parametrize("count", [1, 2])


@cache
def result_of(case, count):
    return race(case, count)


@COUNTS
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(benchmark, target, case, count):
    result = benchmark.pedantic(result_of, (case, count), rounds=1)
    benchmark.extra_info.update(result.seconds)
    target(f"speed / {result.fastest_peer}'s", result.speedup, at_least=0.8)
    if re.fullmatch(r"matmul-\d+-f\d+", case.name):
        target("speed / OpenBLAS's", result.seconds["NumPy"] / result.seconds[OURS], at_least=1.0)


@COUNTS
def test_geometric_mean(benchmark, target, count):
    mean = benchmark.pedantic(geometric_mean, ([result_of(case, count) for case in CASES],))
    target("speed / the fastest peer's", mean, at_least=1.2)


FIRST_CALL = """
import time, numba
start = time.perf_counter()
import tirjit
from tirjit.bench.cases import CASES
case = CASES[{place}]
paused = time.perf_counter()
arguments = case.arrays().values()
start += time.perf_counter() - paused
tirjit.jit(case.tensors)(*arguments)
print(time.perf_counter() - start)
"""


def test_cold_first_call(benchmark, target, tmp_path):
    def first_calls():
        places = range(0, len(CASES), 4)
        return [in_fresh_process(FIRST_CALL.format(place=n), tmp_path / str(n)) for n in places]

    before = min(in_fresh_process(PLAIN_NUMBA, tmp_path) for _ in range(2))
    cold = statistics.median(benchmark.pedantic(first_calls, rounds=1))
    plain = statistics.median(
        [before, *(in_fresh_process(PLAIN_NUMBA, tmp_path) for _ in range(2))]
    )
    benchmark.extra_info.update(cold=cold, plain=plain)
    target("median cold call / Numba's triple loop", cold / plain, at_most=4)

"""The reference matmul schedule beside OpenBLAS, and what building and calling cost."""

import numba
import numpy as np
import pytest

import tirjit
from support.timing import PLAIN_NUMBA, best_seconds, in_fresh_process, threads
from tirjit.backends.native import host_cpu
from tirjit.cli.demo import matmul, scheduled
from tirjit.script import tir as T

EVEN = [
    (258, 256, 256),
    (384, 384, 384),
    (516, 512, 512),
    (768, 768, 768),
    (1026, 1024, 1024),
    (1536, 1536, 1536),
]
RAGGED = [(1001, 999, 517), (257, 263, 271), (803, 877, 611), (1499, 1213, 1021)]


def operands(m, n, k):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in ((m, k), (k, n), (m, n))]


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("sizes", EVEN + RAGGED, ids=lambda sizes: "x".join(map(str, sizes)))
def test_speed_beside_openblas(benchmark, target, sizes, count):
    kernel = tirjit.build(scheduled(matmul(*sizes)).mod)
    a, b, c = operands(*sizes)
    with threads(count):
        kernel(a, b, c)
        np.testing.assert_allclose(c, a.astype(np.float64) @ b, rtol=1e-3, atol=1e-3)
        benchmark.pedantic(kernel, (a, b, c), rounds=10)
        ours, theirs = best_seconds(
            lambda: kernel(a, b, c), lambda: np.matmul(a, b, out=c), settling=0.15 * (count > 1)
        )
    benchmark.extra_info["GFLOP/s"] = 2 * np.prod(sizes) / ours / 1e9
    target("speed / OpenBLAS's", theirs / ours, at_least=0.95 if sizes in EVEN else 0.9)


BUILD = """
import json, sys, time, numba, numpy as np
start = time.perf_counter()
import tirjit
from tirjit.backends.native import host_cpu
from tirjit.cli.demo import matmul, scheduled
kernel = tirjit.build(scheduled(matmul(1001, 999, 517)).mod)
seconds = time.perf_counter() - start
a, b, c = np.ones((1001, 517), "f"), np.ones((517, 999), "f"), np.zeros((1001, 999), "f")
kernel(a, b, c)
assert (c == 517).all()
print(json.dumps([seconds, "tirjit.backends.native.frontend" in sys.modules]))
"""


def test_cold_and_warm_builds(benchmark, target, tmp_path):
    caches = [tmp_path / str(number) for number in range(3)]
    cold = [in_fresh_process(BUILD, cache) for cache in caches]
    plain = min(in_fresh_process(PLAIN_NUMBA, tmp_path) for _ in caches)
    warm, compiled = benchmark.pedantic(in_fresh_process, (BUILD, caches[0]), rounds=1)
    assert cold[0][1] and not compiled
    benchmark.extra_info.update(cold=min(cold)[0], warm=warm, plain=plain)
    target("cold build / Numba's triple loop", min(cold)[0] / plain, at_most=3)


def test_call_overhead(benchmark, target):
    @T.prim_func
    def add(A: T.Buffer((4,)), B: T.Buffer((4,)), C: T.Buffer((4,))):
        for i in range(4):
            C[i] = A[i] + B[i]

    @numba.njit
    def bare(a, b, c):
        for i in range(4):
            c[i] = a[i] + b[i]

    kernel = tirjit.build(add)
    a, b, c = np.ones(4, np.float32), np.ones(4, np.float32), np.zeros(4, np.float32)
    benchmark(kernel, a, b, c)
    assert (c == 2).all()
    ours, theirs = best_seconds(lambda: kernel(a, b, c), lambda: bare(a, b, c), repeat=1000)
    target("call / bare njit call", ours / theirs, at_most=4)


MEMORY = """
import numpy as np, tirjit
from tirjit.cli.demo import matmul, scheduled
def kilobytes(field):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if field in line)
small = [np.ones(shape, "f") for shape in [(6, 4), (4, 256), (6, 256)]]
tirjit.build(scheduled(matmul(6, 256, 4)).mod)(*small)
kernel = tirjit.build(scheduled(matmul(1536, 1536, 4096)).mod)
arrays = [np.ones(shape, "f") for shape in [(1536, 4096), (4096, 1536), (1536, 1536)]]
open("/proc/self/clear_refs", "w").write("5")
before = kilobytes("VmRSS")
kernel(*arrays)
print(1024 * (kilobytes("VmHWM") - before))
"""


def test_memory_of_a_call(benchmark, target, tmp_path):
    grown = benchmark.pedantic(in_fresh_process, (MEMORY, tmp_path), rounds=1)
    panels = host_cpu().threads * 4096 * 64 * 4
    target("peak growth / one panel per thread", grown / panels, at_most=1.2)

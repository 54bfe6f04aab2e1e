"""What the executor costs beside its kernels, in time and in memory."""

import tracemalloc

import numba
import numpy as np

import tirjit
from support.graphs_to_run import chain
from support.timing import best_seconds

LAYERS = 100


def unfused(module):
    with tirjit.transform.PassContext(disabled_pass=["relax.FuseOps", "relax.FuseTIR"]):
        return tirjit.compile(module)["main"]


def test_overhead_per_kernel(benchmark, target):
    @numba.njit
    def bare(a, b, c):
        c[0] = a[0] + b[0]

    main, x, out = unfused(chain(LAYERS, (1,))), np.ones(1, "float32"), np.ones(1, "float32")
    bare(x, x, out)
    assert benchmark(main, x).numpy() == LAYERS + 1
    ours, theirs = best_seconds(lambda: main(x), lambda: bare(x, x, out), repeat=100)
    target("overhead per kernel / njit call", ours / LAYERS / theirs, at_most=3)


def test_peak_memory_of_a_chain(benchmark, target):
    main, x = unfused(chain(LAYERS, (512, 512))), np.ones((512, 512), "float32")
    tracemalloc.start()
    main(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    benchmark(main, x)
    target("peak, without the result / tensor", peak / x.nbytes - 1, at_most=3)

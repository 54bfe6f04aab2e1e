"""What the executor costs beside its kernels, in time and in memory."""

import tracemalloc

import numpy as np

import tirjit
from support.graphs_to_run import chain, counted_loop
from support.timing import best_seconds
from tirjit import relax
from tirjit.script import relax as R

LAYERS = 100


def unfused(module):
    with tirjit.transform.PassContext(disabled_pass=["relax.FuseOps", "relax.FuseTIR"]):
        return tirjit.compile(module)["main"]


def test_overhead_per_kernel(benchmark, target):
    short, long = (unfused(chain(length, (1,))) for length in (1, 1 + LAYERS))
    x = np.ones(1, "float32")
    assert benchmark(long, x).numpy() == LAYERS + 2
    one, many = best_seconds(lambda: short(x), lambda: long(x), repeat=100)
    target("nanoseconds for each tiny kernel", 1e9 * (many - one) / LAYERS, at_most=30)


def test_overhead_per_turn_of_a_loop(benchmark, target):
    run = unfused(counted_loop([R.Tensor((1,), "float32")], lambda x: (relax.op.negative(x),)))
    x = np.ones(1, "float32")
    assert benchmark(run, 10_001, x)[0].numpy() == -1
    (seconds,) = best_seconds(lambda: run(10_000, x), repeat=10)
    target("nanoseconds for each turn, with its kernel", 1e9 * seconds / 10_000, at_most=30)


def test_peak_memory_of_a_chain(benchmark, target):
    main, x = unfused(chain(LAYERS, (512, 512))), np.ones((512, 512), "float32")
    tracemalloc.start()
    main(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    benchmark(main, x)
    target("peak, without the result / tensor", peak / x.nbytes - 1, at_most=3)

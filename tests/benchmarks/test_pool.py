"""What the pool of threads costs, and what it costs its neighbours."""

import multiprocessing
import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numba
import numpy as np
import pytest

import tirjit
import tirjit.onnx as ort
from support.small_models import model_of
from support.timing import best_seconds
from tirjit.backends.native import host_cpu
from tirjit.backends.native.threads import thread_limit
from tirjit.script import tir as T

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or host_cpu().threads < 2, reason="they need Linux and two cores"
)

LAUNCHES = 200


@T.prim_func
def launches(a: T.handle):
    n = T.int64()
    A = T.match_buffer(a, (n, 16), "int64")
    for _ in range(LAUNCHES):
        for i in T.parallel(n):
            A[i, 0] = A[i, 0] + 1


@T.prim_func
def shared_launches(a: T.handle):
    n = T.int64()
    A = T.match_buffer(a, (n, 16), "int64")
    for _ in range(LAUNCHES):
        for i in T.parallel(n):
            for _step in range(500):
                A[i, 0] = A[i, 0] * A[i, 0] + 1


@numba.njit(parallel=True)
def numba_launches(a):
    for _ in range(LAUNCHES):
        for i in numba.prange(len(a)):
            a[i, 0] += 1


@numba.njit(parallel=True)
def numba_shared_launches(a):
    for _ in range(LAUNCHES):
        for i in numba.prange(len(a)):
            for _step in range(500):
                a[i, 0] = a[i, 0] * a[i, 0] + 1


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(launches, numba_launches), (shared_launches, numba_shared_launches)],
    ids=["empty", "long enough for workers to come"],
)
def test_a_launch_with_workers_awake(ours, theirs, benchmark, target):
    kernel, a = tirjit.build(ours), np.zeros((host_cpu().threads, 16), "int64")
    theirs(a)
    if numba.threading_layer() != "omp":
        pytest.skip("set NUMBA_THREADING_LAYER=omp")
    benchmark(kernel, a)
    seconds = best_seconds(lambda: kernel(a), lambda: theirs(a), settling=0.2)
    benchmark.extra_info["microseconds"] = [each / LAUNCHES * 1e6 for each in seconds]
    target("launch / Numba's omp layer", seconds[0] / seconds[1], at_most=1)


def product():
    x, out = np.ones((128, 128), "float32"), np.empty((128, 128), "float32")
    a = tirjit.te.placeholder(x.shape, "float32")
    kernel = tirjit.compile(tirjit.te.create_prim_func([a, tirjit.topi.matmul(a, a)]))
    assert "parallel(" in kernel.get_source()
    kernel(x, out)
    return lambda: kernel(x, out)


@contextmanager
def on_cores(count):
    """Hold each thread of this process, and the processes that it starts, to some cores."""

    def move(cores):
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), cores)

    before = os.sched_getaffinity(0)
    move(sorted(before)[:count])
    try:
        yield
    finally:
        move(before)


@contextmanager
def busy_process():
    command = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield
        finally:
            process.kill()


def calls_in(seconds, call):
    deadline, count = time.perf_counter() + seconds, 0
    while time.perf_counter() < deadline:
        call()
        count += 1
    return count


@pytest.mark.parametrize(("cores", "busy"), [(1, 0), (2, 2)], ids=["one core", "busy neighbours"])
def test_a_product_without_a_core_for_each_thread(cores, busy, benchmark, target):
    call, calls = product(), {1: 0, 2: 0}
    with on_cores(cores), ExitStack() as stack:
        for _ in range(busy):
            stack.enter_context(busy_process())
        benchmark(call)
        for threads in [1, 2] * 8:  # The mean counts the stalls, which the best time would hide.
            with thread_limit(threads):
                calls[threads] += calls_in(0.25, call)
    target("mean time on 2 threads / on 1", calls[1] / calls[2], at_most=1.5)


def nanoseconds_by_thread():
    tasks = Path("/proc/self/task").iterdir()
    return {task.name: int((task / "schedstat").read_text().split()[0]) for task in tasks}


def test_an_idle_process(benchmark, target):
    call = product()
    time.sleep(0.5)  # Other libraries' threads stop spinning.
    benchmark(call)
    time.sleep(0.01)
    before = nanoseconds_by_thread()
    time.sleep(0.5)
    after = nanoseconds_by_thread()
    del after[str(threading.get_native_id())]
    used = sum(after[task] - before[task] for task in after)
    target("microseconds of CPU, from 10 ms after the last call", used / 1e3, at_most=0)


def layers(rows):
    """Four layers of a perceptron, with a softmax between them."""
    steps = " ".join(f"p{n} = MatMul(x{n}, w{n})  x{n + 1} = Softmax(p{n})" for n in range(4))
    weights = np.random.default_rng(0).standard_normal((4, 384, 384), "float32")
    return model_of(
        f"g (float[{rows}, 384] x0) => (float[{rows}, 384] x4) {{ {steps} }}",
        **{f"w{n}": weight for n, weight in enumerate(weights)},
    )


@pytest.mark.parametrize("rows", [64, 512])
def test_two_threads_that_call_one_model(rows, benchmark, target):
    session, feed = ort.InferenceSession(layers(rows)), {"x0": np.ones((rows, 384), "float32")}
    benchmark(session.run, None, feed)
    context = multiprocessing.get_context("fork")
    counts, together = context.SimpleQueue(), context.Barrier(2)

    def work(threads):
        with thread_limit(threads):
            session.run(None, feed)
            together.wait()
            counts.put(calls_in(0.5, lambda: session.run(None, feed)))

    def throughput(kind, threads):
        pair = [kind(target=work, args=[threads]) for _ in range(2)]
        [each.start() for each in pair]
        [each.join() for each in pair]
        return counts.get() + counts.get()

    turns = [
        (throughput(threading.Thread, host_cpu().threads), throughput(context.Process, 1))
        for _ in range(7)
    ]
    threads, processes = np.median(turns, axis=0)
    target("two threads / two processes of one thread", threads / processes, at_least=0.95)

"""Threads and heap memory, in this process and in fresh ones."""

import os
import resource
import subprocess
import sys
import threading
from pathlib import Path

import numba
import numpy as np
import pytest

from support.native import C_FUNCTION, Compiled, assert_agrees
from tirjit.backends.native import host_cpu
from tirjit.error import KernelAssertionError, WorkspaceError
from tirjit.script import tir as T


@T.prim_func
def nested(a: T.handle, rows: T.int32, columns: T.int32):
    n = T.int32()
    A = T.match_buffer(a, (n,), "int32")
    for i in T.parallel(2, rows + 2):
        scratch = T.decl_buffer((columns,), "int32")
        growing = T.decl_buffer((i + 1,), "int32")
        growing[i] = i
        for j in T.parallel(columns):
            scratch[j] = growing[i] * j
        for j in range(columns):
            A[(i - 2) * columns + j] = A[(i - 2) * columns + j] + scratch[columns - 1 - j]


@T.prim_func
def workspace(A: T.Buffer((1,), "int64"), rows: T.int64, columns: T.int64, succeeds: T.bool):
    for i in range(A[0]):
        data = T.allocate((rows, columns), "int64")
        scratch = T.decl_buffer((rows * columns,), "int64", data=data)
        for j in range(rows * columns):
            scratch[j] = j
        assert succeeds, "asked to fail"
        A[0] = scratch[A[0]] + T.reinterpret("int64", T.address_of(scratch[0])) % 64


@pytest.mark.parametrize("rows", [0, 1, 2, 3, 101])
def test_each_iteration_runs_once_with_memory_of_its_own(rows):
    assert_agrees(nested, {"n": 1000, "rows": rows, "columns": 9})


@pytest.mark.parametrize("size", [2**20, 2**31, 2**32, 2**62])
def test_a_workspace_that_cannot_be_had_is_an_error_only_if_reached(size):
    kernel = Compiled(workspace)
    with pytest.raises(WorkspaceError, match=f"{min(size * 2**35, 2**63 - 1)} bytes"):
        kernel(np.ones(1, np.int64), size, 2**32, True)
    kernel(np.zeros(1, np.int64), size, 2**32, True)


def test_a_workspace_is_aligned_and_reused_even_after_a_failure():
    kernel, count = Compiled(workspace), np.ones(1, np.int64)
    kernel(count, 5, 1 << 20, True)
    assert count[0] == 1
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(5):
        kernel(count, 5, 1 << 20, True)
        with pytest.raises(KernelAssertionError):
            kernel(count, 5, 1 << 20, False)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 100


def test_a_large_constant_allocation_is_not_on_the_stack():
    @T.prim_func
    def kernel(A: T.Buffer((2,), "int32")):
        for i in T.parallel(2):
            scratch = T.decl_buffer((1 << 24,), "int32")
            scratch[A[i]] = 5
            scratch[0] = 7
            A[i] = scratch[A[i]]

    array = np.array([0, (1 << 24) - 1], np.int32)
    Compiled(kernel)(array)
    assert array.tolist() == [7, 5]


@pytest.mark.skipif(host_cpu().threads < 2, reason="needs two threads")
@pytest.mark.parametrize("threads", [1, 2])
def test_the_thread_count_is_numbas(threads):
    @T.prim_func
    def kernel():
        for i in T.parallel(2):
            T.call_extern("int32", "meet")

    seen, barrier = set(), threading.Barrier(threads, timeout=30)

    @C_FUNCTION
    def meet(slots):
        seen.add(threading.get_ident())
        barrier.wait()
        return 0

    before = numba.get_num_threads()
    numba.set_num_threads(threads)
    try:
        Compiled(kernel, meet=meet)()
    finally:
        numba.set_num_threads(before)
    assert len(seen) == threads


UNDER_LOAD = """
import os
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from support.native import Compiled
from tirjit.backends.native import host_cpu
from tirjit.script import from_source

function = from_source('''
@T.prim_func
def kernel(A: T.Buffer((4000,), "float16")):
    for i in T.parallel(250):
        A[T.ramp(i * 16, 1, 16)] = T.floor(A[T.ramp(i * 16, 1, 16)]) + T.broadcast(T.float16(1), 16)
''')

def work(_):
    kernel, array = Compiled(function), np.zeros(4000, np.float16)
    for _ in range(20):
        kernel(array)
    return bool((array == 20).all())

with ThreadPoolExecutor(4) as pool:
    assert all(pool.map(work, range(8)))
if os.fork() == 0:
    os._exit(0 if work(0) else 1)
assert os.wait()[1] == 0
print(host_cpu().vector_bytes, host_cpu().has_fma)
"""


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(("cpu", "described"), [("haswell", "32 True"), ("generic", "16 False")])
def test_python_threads_and_fork_on_other_processors(cpu, described):
    environment = os.environ | {
        "NUMBA_NUM_THREADS": "3",
        "NUMBA_CPU_NAME": cpu,
        "NUMBA_CPU_FEATURES": "",
        "PYTHONPATH": str(Path(__file__).parents[2]),
    }
    command = [sys.executable, "-c", UNDER_LOAD]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout.strip()) == (0, described), done.stderr

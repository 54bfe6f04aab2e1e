"""Many threads, many processes and many calls."""

import gc
import os
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import tirjit
import tirjit.onnx as ort
from support.callees import built, gather
from support.commands import GRAPH
from support.jobs import shifted
from support.processes import output_of
from support.small_models import layer
from tirjit.script import from_source

THREADS_AND_CHILDREN = """
import multiprocessing, sys, threading
from concurrent.futures import ThreadPoolExecutor
import tirjit.onnx as ort
from support.jobs import adder, call_jit, call_kernel, call_session
from support.small_models import layer

def work(number):
    together.wait()
    call_kernel(own[number % 2])
    call_jit(number)
    call_session(session, number)

def in_child(method, function, *arguments):
    child = multiprocessing.get_context(method).Process(target=function, args=arguments)
    child.start()
    child.join(200)
    child.kill()
    assert child.exitcode == 0, (method, function, child.exitcode)

if __name__ == "__main__":
    session, together = ort.InferenceSession(layer().SerializeToString()), threading.Barrier(9)
    own = (11, 12)
    [adder(number) for number in own]
    sys.setswitchinterval(1e-4)
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(work, range(8))
        together.wait()
        in_child("fork", call_kernel, 9)  # The threads are at work meanwhile.
        list(results)
    in_child("fork", call_jit, 0)
    in_child("fork", call_session, session, 1)
    in_child("spawn", call_kernel, 1)
"""


def test_threads_and_children_compile_and_call_at_once(tmp_path):
    output_of(THREADS_AND_CHILDREN, tmp_path, NUMBA_NUM_THREADS=3)


FORK_IN_A_COMPILE = """
import os, threading, time
import tirjit
from support.commands import with_passes
from support.jobs import adder
from tirjit.ir import traversal
from tirjit.plugins import PassSpec, Phase
from tirjit.schedule.analysis import integer_sets

lock, is_held = threading.Lock(), threading.Event()

@tirjit.transform.module_pass(opt_level=0)
def locking(module, context):
    with lock:  # It stands for those of imports, isl and `cached_property`.
        if not is_held.is_set():
            is_held.set()
            time.sleep(0.3)
    return module

with with_passes(PassSpec("locking", locking, Phase.TIR)):
    threading.Thread(target=tirjit.lower, args=[adder(1)]).start()
    is_held.wait()
    if os.fork() == 0:
        os._exit(lock.locked())
    print(os.wait()[1])

with traversal._limit_lock, integer_sets._lock:  # Parsing and scheduling take these too.
    if os.fork() == 0:
        os._exit(traversal._limit_lock.locked() or integer_sets._lock.locked())
print(os.wait()[1])
"""


def test_a_child_inherits_no_lock_that_is_held(tmp_path):
    assert output_of(FORK_IN_A_COMPILE, tmp_path).split() == ["0", "0"]


FORK_BEFORE_THE_FIRST_BUILD = """
import os, numba
numba.get_num_threads()
if os.fork() == 0:
    from support.jobs import call_kernel
    call_kernel(1)
    os._exit(0)
print(os.wait()[1])
"""


def test_a_child_may_be_the_first_to_import_after_numba_has_started_threads(tmp_path):
    assert output_of(FORK_BEFORE_THE_FIRST_BUILD, tmp_path, NUMBA_NUM_THREADS=2) == "0"


ONE_COLD_CACHE = """
import multiprocessing, os, sys
import tirjit
from support.jobs import adder, call_kernel
from tirjit.backends.native import compiler
from tirjit.ir import services

def work():
    together.wait()
    call_kernel(21)

services.IMPORT_TIME = float("inf")
tirjit.lower(adder(21)), call_kernel(1)  # The children then have little to import.
os.environ["TIRJIT_CACHE_DIR"] = sys.argv[1]
context = multiprocessing.get_context("fork")
together, children = context.Barrier(8), [context.Process(target=work) for _ in range(8)]
[child.start() for child in children]
[child.join() for child in children]
compiler.compile_object = tirjit.plugins.driver.building._lowered = None
call_kernel(21)
print({child.exitcode for child in children})
"""


def test_eight_processes_fill_one_cold_cache(tmp_path):
    assert output_of(ONE_COLD_CACHE, tmp_path, tmp_path) == "{0}"
    assert len(list(tmp_path.glob("objects/*"))) == 2  # The machine code, and the whole build.


def kernel_calls():
    kernel, a, b = built(gather), np.zeros(8, "int32"), np.zeros(1, "int32")
    inside, outside = np.array([1], "int32"), np.array([9], "int32")
    return lambda: kernel(a[:4], inside, b), lambda: kernel(a[::2], outside, b)


def jit_calls():
    x = np.ones((2, 3), "float32")
    return lambda: shifted(x[:]), lambda: shifted(x, out=np.ones(5, "float32"))


def machine_calls():
    main = tirjit.relax.VirtualMachine(tirjit.compile(from_source(GRAPH)), tirjit.cpu())["main"]
    x, w = np.ones((2, 4), "float32"), np.ones((4, 3), "float32")
    return lambda: main(x[:], w), lambda: main(x[:], x)


def session_calls():
    session, x = ort.InferenceSession(layer()), np.ones((2, 4), "float32")
    return lambda: session.run(None, {"x": x[:]}), lambda: session.run(None, {"x": x.T})


def memory_in_use():
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return np.array([sys.getallocatedblocks(), pages * os.sysconf("SC_PAGE_SIZE")])


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("calls", [kernel_calls, jit_calls, machine_calls, session_calls])
def test_memory_stays_flat(calls):
    right, wrong = calls()

    def call_many(count):
        for number in range(count):
            right()
            if number % 50 == 0:  # An error takes far longer.
                with suppress(tirjit.TVMError):
                    wrong()
                    pytest.fail("the wrong call went through")

    call_many(1000)
    before = memory_in_use()
    call_many(100_000)
    objects, resident_bytes = memory_in_use() - before
    assert objects < 500 and resident_bytes < 2 << 20

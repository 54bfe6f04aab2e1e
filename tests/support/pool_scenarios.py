"""What the pool must do with far more threads than cores. Each scenario needs a pool of its own.

`main` forks a child for each, and prints their exit codes as JSON.
"""

import ctypes
import faulthandler
import json
import os
import random
import resource
import signal
import statistics
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

from support.native import C_FUNCTION, Compiled
from tirjit.backends.native import HEADER_SLOTS, host_cpu
from tirjit.backends.native.threads import thread_limit
from tirjit.error import TirjitError
from tirjit.script import tir as T

__all__ = ["SCENARIOS", "SKIPPED", "exit_code", "main", "meeting", "statuses", "stress", "visitors"]

SCENARIOS = {}
SKIPPED = 77
_not_ours = set()
"""The threads that a child has from its start, as it does under an emulator."""


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


@T.prim_func
def counting(a: T.handle, k: T.handle, first: T.int64):
    size, rows = T.int64(), T.int64()
    A = T.match_buffer(a, (size,), "int32")
    K = T.match_buffer(k, (rows,), "int64")
    for i in T.parallel(first, first + rows):
        assert K[i - first] == 0, "asked to fail"
        start = (i - first) * (size // rows)
        for j in T.parallel(start, start + size // rows):
            A[j] = A[j] + 1


@T.prim_func
def visiting(a: T.handle, divisor: T.float32):
    n = T.int64()
    A = T.match_buffer(a, (n,), "float32")
    for i in T.parallel(n):
        T.call_extern("int32", "visit", i)
        A[i] = A[i] / divisor


_counting = cache(lambda: Compiled(counting))


def count_once(rows, columns=1, first=0):
    counts = np.zeros((rows, columns), "int32")
    _counting()(counts.ravel(), np.zeros(rows, "int64"), first)
    assert (counts == 1).all()


def visitors(count, action, values=None):
    """Run a loop that calls `action(iteration)`, and give the thread of each iteration."""
    threads, problems = [None] * count, []

    @C_FUNCTION
    def visit(slots):
        threads[slots[HEADER_SLOTS]] = threading.get_native_id()
        try:
            action(slots[HEADER_SLOTS])
        except Exception as problem:
            problems.append(problem)
        return 0

    Compiled(visiting, visit=visit)(np.ones(count, "float32") if values is None else values, 3.0)
    assert not problems, problems[0]
    return threads


def meeting(count, values=None):
    """It ends only if each iteration has a thread of its own."""
    barrier = threading.Barrier(count, timeout=60)
    return visitors(count, lambda _: barrier.wait(), values)


def statuses():
    """Give the kernel's fields on each thread but this one."""
    found = {}
    for task in Path("/proc/self/task").iterdir():
        if int(task.name) != threading.get_native_id() and task.name not in _not_ours:
            lines = (task / "status").read_text().splitlines()
            found[task.name] = dict(map(str.strip, line.split(":", 1)) for line in lines)
    return found


def once_asleep():
    """Wait until no other thread runs, and give how often each has gone to sleep."""
    before = None
    while True:
        time.sleep(0.01)
        found = statuses()
        now = {task: each["voluntary_ctxt_switches"] for task, each in found.items()}
        if now == before and all(each["State"][0] == "S" for each in found.values()):
            return now
        before = now


def stress(seed, launches):
    chance = random.Random(seed)
    for _ in range(launches):
        rows = chance.choice([0, 1, 2, 3, chance.randrange(70), chance.randrange(3000)])
        columns, first = chance.choice([1, 2, 40, 300]), chance.choice([0, -7, 1 << 40])
        with thread_limit(chance.choice([0, 0, 0, 1, 2, 5, 33])):
            if rows and chance.random() < 0.1:
                counts, fails = np.zeros((rows, columns), "int32"), np.zeros(rows, "int64")
                fails[chance.choices(range(rows), k=3)] = 1
                try:
                    _counting()(counts.ravel(), fails, first)
                except TirjitError as error:
                    assert "asked to fail" in str(error)
                    assert counts.max() <= 1 and not counts[fails == 1].any()
                else:
                    raise AssertionError("the failure was lost")
            else:
                count_once(rows, columns, first)
        if chance.random() < 0.02:
            time.sleep(chance.random() / 300)  # About when workers sleep, and seats lapse.


@scenario
def callers_come_and_go_and_fork():
    for round_ in range(4):
        with ThreadPoolExecutor(2 * round_ + 1) as callers:
            results = callers.map(stress, range(10 * round_, 10 * round_ + 7), [100] * 7)
            assert exit_code(lambda: (stress(0, 30), meeting(9))) == 0
            list(results)
    assert len(set(meeting(host_cpu().threads))) == host_cpu().threads


@scenario
def sleepers_wake_and_keep_their_iterations():
    first = meeting(host_cpu().threads)
    assert len(once_asleep()) == host_cpu().threads - 1
    assert meeting(host_cpu().threads) == first
    assert first[0] == threading.get_native_id()


@scenario
def a_short_loop_wakes_few():
    meeting(3)
    assert len(statuses()) == 2
    meeting(host_cpu().threads)
    for _ in range(300):
        count_once(200)
    woken, before = [], once_asleep()
    for _ in range(7):
        count_once(200)
        after = once_asleep()
        woken.append(sum(after[task] != before[task] for task in after))
        before = after
    assert statistics.median(woken) < host_cpu().threads / 4, woken


@scenario
def a_loop_that_has_grown_gets_more_threads():
    counts, fails = np.zeros((500, 40_000), "int32"), np.zeros(500, "int64")
    for _ in range(300):
        count_once(500)
    before = once_asleep()
    _counting()(counts.ravel(), fails, 0)
    after = once_asleep()
    assert (counts == 1).all()
    assert sum(after[task] != before.get(task) for task in after) > 2


@scenario
def callers_share_the_workers():
    """The first has them all. The second takes half from it, and the rest when the first ends."""
    threads, helpers = host_cpu().threads, [set(), set()]
    has_half, has_all, is_running = (threading.Event() for _ in range(3))

    def first(_):
        helpers[0].add(threading.get_native_id())
        if len(helpers[0]) == threads:
            is_running.set()
        if threading.current_thread().name.startswith("first"):
            assert has_half.wait(60)
        has_half.wait(0.2)

    def second(_):
        helpers[1].add(threading.get_native_id())
        if len(helpers[1]) >= threads // 2:
            has_half.set()
        if len(helpers[1]) == threads:
            has_all.set()
        has_all.wait(0.2)

    with ThreadPoolExecutor(1, "first") as other:
        done = other.submit(visitors, 16 * threads, first)  # A chunk is then one iteration.
        assert is_running.wait(60)
        visitors(16 * threads, second)
        done.result()
    assert has_all.is_set()


@scenario
def a_limit_holds():
    meeting(20)
    for limit in (1, 2, 7):
        with thread_limit(limit):
            meeting(limit)
            assert len(set(visitors(100, lambda _: time.sleep(1e-4)))) <= limit


@scenario
def a_loop_inside_a_loop_stays_on_its_thread():
    def inner(_):
        assert set(visitors(5, lambda _: time.sleep(1e-3))) == {threading.get_native_id()}

    visitors(8, inner)


@scenario
def workers_round_as_the_caller_does():
    toward_zero = {"x86_64": 0xC00, "aarch64": 0xC00000}[os.uname().machine]
    nearest = np.float32(1 / 3)
    below = np.nextafter(nearest, np.float32(0))
    for mode, third in [(0, nearest), (toward_zero, below), (0, nearest)]:
        values = np.ones(10, "float32")
        ctypes.CDLL(None).fesetround(mode)
        meeting(10, values)
        assert (values == third).all()


@scenario
def workers_block_signals_and_have_large_stacks():
    libc, barrier = ctypes.CDLL(None), threading.Barrier(7, timeout=60)
    libc.pthread_self.restype = ctypes.c_void_p

    def look(iteration):
        barrier.wait()
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        if iteration == 0:
            assert blocked == {signal.SIGUSR1}
            return
        assert {signal.SIGINT, signal.SIGTERM, signal.SIGCHLD, signal.SIGALRM} <= blocked
        assert signal.SIGSEGV not in blocked
        attributes, size = (ctypes.c_int64 * 16)(), ctypes.c_size_t()
        libc.pthread_getattr_np(ctypes.c_void_p(libc.pthread_self()), attributes)
        libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
        assert size.value >= 8 << 20

    signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGUSR1])
    visitors(7, look)


@scenario
def a_thread_that_cannot_start_costs_only_speed():
    limits = resource.getrlimit(resource.RLIMIT_AS)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    resource.setrlimit(resource.RLIMIT_AS, (in_use + (6 << 20), limits[1]))  # Less than a stack.
    if resource.getrlimit(resource.RLIMIT_AS) == limits:  # An emulator ignores it.
        os._exit(SKIPPED)
    for _ in range(20):
        count_once(1000, 100)
    assert not statuses()
    resource.setrlimit(resource.RLIMIT_AS, limits)
    time.sleep(1.1)
    meeting(10)


def exit_code(function):
    if (child := os.fork()) == 0:
        try:
            faulthandler.register(signal.SIGALRM, chain=True)
            signal.alarm(200)
            _not_ours.update(statuses())
            function()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def main():
    with thread_limit(1):
        count_once(2)
        meeting(1)
    print(json.dumps({name: exit_code(SCENARIOS[name]) for name in sys.argv[1:] or SCENARIOS}))

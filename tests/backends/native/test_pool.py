"""The pool of threads: under stress, beside other libraries, and how large it is."""

import json
import sys

import pytest

from support.pool_scenarios import SCENARIOS, SKIPPED
from support.processes import output_of, run_script
from tirjit.backends.native.quota import cpu_quota

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they read /proc")

RUN_SCENARIOS = "from support.pool_scenarios import main; main()"


@pytest.fixture(scope="module")
def on_70_threads(tmp_path_factory):
    # A child could start threads with no new memory, on the stacks that OpenBLAS's have left.
    settings = {"NUMBA_NUM_THREADS": 70, "OPENBLAS_NUM_THREADS": 1}
    done = run_script(RUN_SCENARIOS, tmp_path_factory.mktemp("pool"), **settings)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


@pytest.mark.parametrize("name", SCENARIOS)
def test_with_far_more_threads_than_cores(name, on_70_threads):
    exit_codes, errors = on_70_threads
    if exit_codes[name] == SKIPPED:
        pytest.skip("this system cannot set it up")
    assert exit_codes[name] == 0, errors


BESIDE_NUMBA = """
import multiprocessing, os, sys, threading, time
import numba, numpy as np
from support.pool_scenarios import exit_code, meeting, stress, visitors

@numba.njit(parallel=True)
def total(count):
    result = 0
    for i in numba.prange(count):
        result += i
    return result

meeting(4)
assert not numba.np.ufunc.parallel._is_initialized
assert "libgomp" not in open("/proc/self/maps").read()
assert multiprocessing.get_start_method(allow_none=True) is None
assert exit_code(lambda: total(100)) == 0  # GNU OpenMP would end a child of its own user.

numba.set_num_threads(2)  # Its layer starts only now, after the pool.
assert len(set(visitors(40, lambda _: time.sleep(1e-3)))) <= 2
numba.set_num_threads(4)
assert exit_code(lambda: meeting(4)) == 0

# These are in the middle of loops as the interpreter ends. The first has a worker in Python.
stress(0, 5)
threading.Thread(target=visitors, args=(10**6, lambda _: time.sleep(1e-3)), daemon=True).start()
threading.Thread(target=stress, args=(1, 10**9), daemon=True).start()
time.sleep(0.3)
"""


def test_numbas_layer_is_left_alone_but_obeyed_and_the_exit_is_clean(tmp_path):
    done = run_script(BESIDE_NUMBA, tmp_path, NUMBA_NUM_THREADS=4)
    assert (done.returncode, done.stderr) == (0, "")


BESIDE_TORCH = """
import torch
from support.pool_scenarios import exit_code, meeting

def in_torch():
    (torch.ones(4_000_000) * 2).sum()

torch.set_num_threads(2)
meeting(3)
assert torch.get_num_threads() == 2
assert exit_code(in_torch) == 0
in_torch()
assert exit_code(lambda: meeting(3)) == 0
"""


def test_forks_beside_pytorch(tmp_path):
    pytest.importorskip("torch")
    output_of(BESIDE_TORCH, tmp_path, NUMBA_NUM_THREADS=3)


COUNT = """
import os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
from tirjit.backends.native import cpu
cpu.cpu_quota = lambda: int(sys.argv[2])
print(cpu.host_cpu().threads)
"""


@pytest.mark.parametrize(("cores", "quota", "chosen"), [(1, 8, None), (2, 1, None), (2, 1, 2)])
def test_affinity_and_quota_set_only_the_default(cores, quota, chosen, tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    if chosen:
        monkeypatch.setenv("NUMBA_NUM_THREADS", str(chosen))
    assert output_of(COUNT, tmp_path, cores, quota) == str(chosen or 1)


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        (None, {}, None),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        ("0::/a/b:c", {"a/cpu.max": "200000 100000", "a/b:c/cpu.max": "800000 100000"}, 2),
        ("0::/a", {"a/cpu.max": "", "other/cpu.max": "100000 100000"}, None),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
        (
            "4:cpuset:/x\n3:cpu,cpuacct:/docker/on_the_host",
            {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "50000"},
            4,
        ),
    ],
)
def test_the_quota_of_control_groups(groups, files, cores, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(tmp_path) == cores

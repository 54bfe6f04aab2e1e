"""A short run of each differential fuzzer, and tests that the fuzzers can fail.

The runs follow `NUMBA_CPU_NAME`. They start a new interpreter, as this one may have threads.
"""

import subprocess
import sys

import numpy as np
import pytest

from support import random_te
from support.processes import TESTS, output_of
from support.random_te import checking
from support.random_te.intervals import Interval


def assert_all_right(kind, count):
    command = [sys.executable, "-m", "support.differential", kind, "--count", str(count)]
    done = subprocess.run(command, cwd=TESTS, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{count} right, 0 wrong, 0 crashed, 0 refused" in done.stdout


def test_random_programs_agree_with_numpy():
    assert_all_right("programs", 30)


def test_random_graphs_agree_with_onnx_runtime():
    pytest.importorskip("onnxruntime")
    assert_all_right("graphs", 20)
    assert_all_right("fed", 4)


def test_padded_windows_agree_with_numpy():
    assert_all_right("windows", 10)


VERDICTS = """
from support.differential import outcomes

OVERRUN = '''
import ctypes, numpy
from support.pages import guarded
array = guarded(numpy.ones(3), {!r})
ctypes.string_at(array.ctypes.data + {}, 1)
'''
sources = [
    "pass",
    "assert False",
    "raise ValueError",
    "import os; os.abort()",
    "while True: pass",
    OVERRUN.format("end", 23),
    OVERRUN.format("end", 24),
    OVERRUN.format("start", 0),
    OVERRUN.format("start", -1),
]
cases = [(place, source.__str__) for place, source in enumerate(sources)]
print(*(each.verdict for each in sorted(outcomes(cases, jobs=2, cpu_limit=2))))
"""


def test_each_ending_has_its_verdict(tmp_path):
    verdicts = "right wrong refused crashed crashed right crashed right crashed"
    assert output_of(VERDICTS, tmp_path) == verdicts


def test_the_reference_rejects_a_neighbour_in_place_of_an_element(monkeypatch):
    """Intervals that were wide, or mostly unknown, would let any kernel pass."""
    shares = []

    def measure(program, inputs, route, sizes, seed):
        arrays = [each.array(sizes[0], np.random.default_rng(seed)) for each in inputs]
        for result in checking.expected_results(program, arrays, sizes[0]):
            values = np.broadcast_to(result.low, result.shape)
            neighbours = np.roll(values, 1)
            if (differs := neighbours != values).any():
                shares.append(1 - result.holds(neighbours)[differs].mean())

    monkeypatch.setattr(checking, "check", measure)
    for seed in range(150):
        exec(random_te.program(seed), {})
    assert len(shares) > 100 and np.mean(shares) > 0.9


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_an_interval_allows_a_rounding_and_little_more(dtype):
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 1000)).astype(dtype)
    quotient = Interval(dtype, a) / Interval(dtype, b)
    assert quotient.holds(a / b).all()
    assert not quotient.holds(a / b + 8 * np.spacing(a / b)).any()


def test_a_wrong_element_is_reported():
    def program(te, topi, x):
        wrong = 17 if topi is checking.topi else -1
        return (te.compute(x.shape, lambda i: te.if_then_else(i == wrong, x[i] + 1, x[i])),)

    with pytest.raises(AssertionError, match=r"1 wrong in the shape \(23,\), from \(17,\)"):
        checking.check(program, [checking.Input((23,), "float32")], "compile")

"""`jit` among plugins, threads, processes and other libraries."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tirjit

PLUGIN = """
import numpy as np
import tirjit
from tirjit import te
from tirjit.plugins import NumpyFunctionSpec

def sawtooth(x, period=1.0): raise AssertionError("it is handed back")
def flipped(x): raise AssertionError("it is handed back")

def _sawtooth(x, period=1.0):
    return x - np.floor(x / period) * period

def _flipped(x):
    return te.compute(x.shape, lambda i: x[x.shape[0] - 1 - i])

@tirjit.hookimpl
def tirjit_numpy_functions():
    yield NumpyFunctionSpec("acme_waves.sawtooth", _sawtooth)
    yield NumpyFunctionSpec("acme_waves.flipped", _flipped)
    yield NumpyFunctionSpec("numpy.fft.fftshift", lambda x: np.roll(x, len(x) // 2))
    yield NumpyFunctionSpec("not_installed.function", _flipped)
"""


@tirjit.jit
def smooth(x):
    return x * 2 + np.sin(x)


def test_an_installed_plugin_adds_functions(install):
    install("acme_waves", PLUGIN)
    import acme_waves

    @tirjit.jit(strict=True, target="interpreter")
    def function(x):
        return acme_waves.flipped(acme_waves.sawtooth(x, period=2.0) + 1) * np.fft.fftshift(x)

    for size in (4, 5, 6):
        x = np.arange(size) * 0.75
        np.testing.assert_allclose(function(x), (x % 2 + 1)[::-1] * np.fft.fftshift(x))


def test_threads_that_race_compile_once_and_lose_no_effect():
    log, barrier = [], threading.Barrier(4)

    @tirjit.jit(target="interpreter")
    def function(x):
        y = x * x + 1
        log.append(int(y[0]))
        return y * y - x

    def work(number):
        barrier.wait()
        return [function(np.full(2, float(number)))[0] for _ in range(3)]

    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(work, range(4))] == [[(k * k + 1) ** 2 - k] * 3 for k in range(4)]
    assert sorted(log) == sorted([1, 2, 5, 10] * 3) and len(function.variants[1,]) == 1


def test_joblib_dask_and_xarray_on_threads():
    joblib, dask_array = pytest.importorskip("joblib"), pytest.importorskip("dask.array")
    x = np.arange(12.0).reshape(4, 3)
    expected = smooth.function(x)
    rows = joblib.Parallel(2, prefer="threads")(joblib.delayed(smooth)(row) for row in x)
    np.testing.assert_allclose(rows, expected)
    np.testing.assert_allclose(dask_array.from_array(x, (2, 3)).map_blocks(smooth), expected)
    xarray = pytest.importorskip("xarray")
    labelled = xarray.DataArray(x, dims=("a", "b"))
    np.testing.assert_allclose(xarray.apply_ufunc(smooth, labelled), expected)
    assert smooth(labelled).identical(smooth.function(labelled))


def test_decorating_does_not_import_numba():
    script = "import sys, tirjit; tirjit.jit(lambda x: x); assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)

import sys

import numba
import numpy as np
import pytest

import tirjit

GAIN = 2.0


@tirjit.jit
def advance(row, at, *, rate=0.5):
    if row[at] < 0:
        raise KeyError(f"negative at {at}")
    row += np.abs(row) * rate * GAIN
    return row.sum(), row[1:] - row[:-1]


@numba.njit(parallel=True)
def advance_all(rows, at):
    totals = np.zeros(len(rows))
    for i in numba.prange(len(rows)):
        total, steps = advance(rows[i], at[i])
        totals[i] = total + steps[0]
    return totals


def test_a_parallel_loop_gets_results_changes_and_errors(monkeypatch):
    for gain, columns in ((2.0, 5), (2.0, 11), (3.0, 5)):
        monkeypatch.setitem(globals(), "GAIN", gain)
        rows = np.random.default_rng(0).random((6, columns))
        expected = rows * (1 + gain / 2)
        totals = advance_all(rows, np.ones(6, int))
        np.testing.assert_allclose(rows, expected)
        np.testing.assert_allclose(totals, expected.sum(1) + expected[:, 1] - expected[:, 0])
        with pytest.raises(IndexError, match=r"if row\[at\] < 0"):
            advance_all(rows, np.array([0, 0, 0, 0, 0, 50]))
        rows[5, 1] = -1
        with pytest.raises(KeyError, match="negative at 1"):
            advance_all(rows, np.ones(6, int))


def test_a_call_runs_no_python_unless_the_kernel_declines():
    @tirjit.jit
    def add(x, y, factor=1, shift=0):
        x += y * factor + shift

    caller = numba.njit(lambda x, y, shift: add(x, y, shift=shift))
    x, entered = np.ones(9, "float32"), []
    caller(x, x.copy(), np.float32(1))
    y, shift = x[:4].copy(), np.float32(2)
    sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame))
    caller(y, x[:4], shift)
    sys.setprofile(None)
    # Numba reports the caller itself to a profiler.
    assert len(entered) <= 1 and (y == 8).all()
    caller(x[1:], x[:-1], shift)
    caller(x, y[:1], shift)
    assert x.tolist() == [13] + [18] * 8
    with pytest.raises(ValueError, match="broadcast"):
        caller(x, y, shift)


def test_what_is_handed_back_happens_at_each_call():
    log = []

    @tirjit.jit
    def spectrum(x) -> numba.float64[:]:
        log.append(x.sum())
        return np.fft.rfft(x).real

    caller = numba.njit(lambda function, x: function(x)[0] + function(x * 2)[0])
    assert caller(spectrum, np.ones(4)) == 12 and log == [4, 8]
    with pytest.raises(TypeError, match="has given float32"):
        spectrum.function.__code__ = (lambda x: log and x.astype("f")).__code__
        caller(spectrum, np.ones(4))
    with pytest.raises(numba.TypingError, match="Annotate the result"):
        caller(tirjit.jit(lambda x: log.append(1) or x), np.ones(4))

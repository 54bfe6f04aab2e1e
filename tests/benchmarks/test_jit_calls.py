"""What a call of a `jit` function costs, beside its kernels."""

import math
import random
from functools import partial

import numba
import numpy as np
import pytest

import tirjit
from support.timing import best_seconds

GAIN = 2.0


def array_result(x, y):
    return np.abs(x) * GAIN + y


def numpy_result(x, y):
    return np.sum(x * y) * GAIN


def python_result(x, y):
    total = 0.0
    for i in range(len(x)):
        total += math.sqrt(y[i]) * GAIN
    return total


def no_result(x, y):
    for i in range(len(x)):
        x[i] += y[i] * GAIN


def repeated(function, *arguments):
    def calls():
        for _ in range(10_000):
            function(*arguments)

    calls()
    return calls


@pytest.mark.parametrize("function", [array_result, numpy_result, python_result, no_result])
def test_a_tiny_call_is_like_one_of_njit(function, benchmark, target):
    x, y = np.ones(4), np.ones(4)
    ours, theirs = (repeated(each(function), x, y) for each in (tirjit.jit, numba.njit))
    benchmark.pedantic(ours, rounds=5)
    our_seconds, their_seconds = best_seconds(ours, theirs, turns=20)
    target("jit / njit", our_seconds / their_seconds, at_most=2)


def one_call(x):
    return np.fft.fft(x)


def scalar_loop(x, count=1_000_000):
    hits = 0
    for _ in range(count):
        a, b = random.random(), random.random()
        if a * a + b * b < 1:
            hits += 1
    return hits


def draw():
    return random.gauss(0, 1)


def helper_in_a_loop(x):
    place, path = 0.0, []
    for _ in range(300_000):
        place += draw()
        path.append(place)
    return path


def changing_sizes(x):
    total = 0.0
    for i in range(30_000):
        r = np.random.rand(i % 50 + 1)
        total += np.linalg.det(np.diag(r[:2])) + r[r > 0.5].sum()
    return total


@pytest.mark.parametrize("function", [one_call, scalar_loop, helper_in_a_loop, changing_sizes])
def test_handing_back_is_nearly_free(function, benchmark, target):
    x = np.ones(4096)
    ours, theirs = partial(tirjit.jit(function), x), partial(function, x)
    benchmark.pedantic(ours, rounds=3)
    our_seconds, their_seconds = best_seconds(ours, theirs, turns=5)
    target("Python / jit", their_seconds / our_seconds, at_least=0.9)


def test_so_is_a_long_first_call(benchmark, target):
    def first():
        tirjit.jit(scalar_loop)(None, 8_000_000)

    benchmark.pedantic(first, rounds=1)
    our_seconds, their_seconds = best_seconds(first, partial(scalar_loop, None, 8_000_000), turns=3)
    target("Python / jit", their_seconds / our_seconds, at_least=0.9)

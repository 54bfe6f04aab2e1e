"""Loops whose arrays get shorter."""

import numpy as np
import pytest

import tirjit


def active_set(z, steps):
    places, ages = np.arange(len(z)), np.zeros(len(z))
    for step in range(steps):
        if not len(z):
            break
        z *= 1.5
        is_out = z > 1
        ages[places[is_out]] = step + 1
        z, places = z[~is_out], places[~is_out]
    return ages


def clipped(x, steps):
    for _ in range(steps):
        x = x[x < 0.9] * 1.2
    return x


def until_few(x, steps):
    while len(x) > steps:
        x = x[x > x.min()]
    return x.sum(), len(x)


def left_early(x, steps):
    for _ in range(steps):
        x = x[x < 0.8] + 0.1
        if x.sum() < 2:
            break
    return x * 2


def parting(x, steps):
    y = x + 0
    for _ in range(steps):
        x, y = x[x < 0.9] * 1.1, y[y > 0.1] * 0.7
    return x.sum() + len(y), y.sum() + len(x)


def written_after(x, steps):
    for _ in range(steps):
        x = x[x < 0.7]
    x += 1
    return x.sum()


def two_names(x, steps):
    y = x
    for _ in range(steps):
        y += 0.1
        if x.sum() > 0:
            x = x[x < 0.9]
            y = x[:]
    return x.sum(), y.sum()


def halved(x, steps):
    x = x[:8]
    while len(x) > 1:
        x = x[::2] + x[1::2]
    return x


WHOLE = [active_set, clipped, until_few, left_early, parting, written_after]


@pytest.mark.parametrize("function", [*WHOLE, two_names, halved])
def test_a_shrinking_array_is_as_in_numpy(function):
    compiled = tirjit.jit(function, strict=function in WHOLE, target="interpreter")
    for size, steps in [(12, 9), (9, 0), (17, 3), (8, 1), (0, 2)]:
        ours, theirs = (np.random.default_rng(size).random(size) for _ in range(2))
        np.testing.assert_allclose(compiled(ours, steps), function(theirs, steps), strict=True)
        np.testing.assert_allclose(ours, theirs)

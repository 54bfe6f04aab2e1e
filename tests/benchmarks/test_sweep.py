"""Drawn cases beside the fastest peer, and their open sizes beside the same sizes fixed."""

import os
from dataclasses import replace

import numpy as np
import pytest

from support.timing import best_seconds, threads
from tirjit.bench.race import geometric_mean, race, tirjit_call
from tirjit.bench.sweep import problems

PROBLEMS = list(problems(int(os.environ.get("SWEEP_SEED", "100")), 240))
COUNTS = pytest.mark.parametrize("count", [1, 2])


@COUNTS
def test_over_the_fastest_peer(benchmark, target, count):
    results = benchmark.pedantic(lambda: [race(each, count) for each in PROBLEMS])
    speeds = {each.case: each.speedup for each in results}
    benchmark.extra_info["seconds"] = {each.case: each.seconds for each in results}
    target("geometric mean", geometric_mean(results), at_least=1.4)
    target("share at 0.95 or more", np.mean(np.array([*speeds.values()]) >= 0.95), at_least=0.95)
    target(f"worst ({min(speeds, key=speeds.get)})", min(speeds.values()), at_least=0.85)


def speed_over_fixed(problem, count):
    arrays = problem.arrays()
    fixed = tirjit_call(replace(problem, is_open=False, tensors=None), arrays)
    left_open = tirjit_call(problem, arrays)
    expected = fixed()
    np.testing.assert_allclose(left_open(), expected, atol=4e-3 * np.abs(expected).max())
    with threads(count):
        return np.divide(*best_seconds(fixed, left_open, seconds=0.02))


@COUNTS
def test_open_sizes(benchmark, target, count):
    speeds = benchmark.pedantic(
        lambda: {each.name: speed_over_fixed(each, count) for each in PROBLEMS if each.is_open}
    )
    benchmark.extra_info["speeds"] = speeds
    target(f"worst ({min(speeds, key=speeds.get)})", min(speeds.values()), at_least=0.9)

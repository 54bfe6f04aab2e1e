"""`jit` on programs written for NumPy, beside NumPy, Numba, and loops written for Numba."""

from importlib.util import find_spec
from statistics import geometric_mean

import numpy as np
import pytest

from support.numpy_programs import PROGRAMS
from support.numpy_programs.race import median_first_calls, race, speeds_over

# For each peer, the least geometric mean and the least for any one program.
TARGETS = {"numpy": (5, 0.9), "numba": (2, None), "loops": (1.2, 0.7)}


@pytest.mark.parametrize("count", [1, 2])
def test_with_only_the_decorator_added(benchmark, target, count):
    assert find_spec("scipy"), "install SciPy: Numba refuses `@` and `linalg` without it"
    results = benchmark.pedantic(lambda: list(race(PROGRAMS, count)))
    benchmark.extra_info["seconds"] = {each.name: each.seconds for each in results}
    benchmark.extra_info["first calls"] = {each.name: each.first_call for each in results}
    assert not {each.name: each.error for each in results if each.error}
    target("share under strict", np.mean([each.strict for each in results]), at_least=0.85)
    for peer, (mean, least) in TARGETS.items():
        speeds = speeds_over(peer, results)
        target(f"over {peer}, geometric mean", geometric_mean(speeds.values()), at_least=mean)
        if least:
            worst = min(speeds, key=speeds.get)
            target(f"over {peer}, worst ({worst})", speeds[worst], at_least=least)
    target("median cold call over Numba's", np.divide(*median_first_calls(results)), at_most=1)

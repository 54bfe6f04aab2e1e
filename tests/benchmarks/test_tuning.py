"""What 64 tuning trials gain over the default schedule, timed apart from the tuner."""

import numpy as np
import pytest

import tirjit
from support.timing import best_seconds
from tirjit.bench.cases import CASES
from tirjit.ir import structural_equal
from tirjit.ir.interpreter import random_arguments

NAMES = ("matmul-batched-f32", "matmul-narrow-f32", "softmax-short-f32")


@pytest.mark.parametrize(
    "case", [each for each in CASES if each.name in NAMES], ids=lambda c: c.name
)
def test_64_trials(benchmark, target, case, tmp_path, monkeypatch):
    monkeypatch.setenv("TIRJIT_RECORDS_DIR", str(tmp_path))
    kernel = tirjit.jit(case.tensors).prim_func(*case.arrays().values())
    default = tirjit.auto_schedule(kernel).mod
    tuning = benchmark.pedantic(tirjit.tune, (kernel,), {"time_budget": 32, "seed": 0}, rounds=1)
    (result,) = tuning.kernels
    assert result.failures == []
    benchmark.extra_info.update(trials=len(result.trials), claimed=result.speedup)

    tuned, gain = tirjit.auto_schedule(kernel).mod, 1.0
    if not structural_equal(tuned, default):
        arguments = random_arguments(kernel)
        before, after = (tirjit.build(each, "llvm") for each in (default, tuned))
        gain = np.divide(*best_seconds(lambda: before(*arguments), lambda: after(*arguments)))
    target(f"speed after {len(result.trials)} trials / the default's", gain, at_least=1.0)
    target("the default's speed / the tuned one's", 1 / gain, at_least=0.9)

"""Whole models beside ONNX Runtime: speed, the cold compile, the warm start and memory."""

from functools import cache
from pathlib import Path

import onnx
import pytest

from support.models import LIGHT_NAMES, image_feed, light_model, minilm_path, sentences
from support.timing import in_fresh_process, threads
from tirjit.backends.native import host_cpu
from tirjit.bench.models import race_model
from tirjit.onnx import InferenceSession

thread_counts = pytest.mark.parametrize("count", [1, 2])
NETWORK_TARGETS = {"resnet50": 1.2, "vgg19": 1.5}

START = """
import json, time
{imports}
start = time.perf_counter()
import {module} as ort
imported = time.perf_counter()
session = ort.InferenceSession({path!r})
opened = time.perf_counter()
import numpy as np
session.run(None, {{
    each.name: np.ones((1, 128), "int64") if "int" in each.type else np.ones(each.shape, "float32")
    for each in session.get_inputs()
}})
figures = dict(open=opened - imported, answer=time.perf_counter() - start)
"""
LATE_IMPORTS = "import numba, tirjit.onnx, tirjit.backends.graph.runtime, tirjit.ir.interpreter"
"""tirjit, and what it imports only when it first loads code."""
# `ru_maxrss` would not do: a child starts with its parent's.
PEAK = """
(peak,) = (int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line)
print(json.dumps(dict(figures, peak=peak)))
"""


@pytest.fixture(scope="module")
def path_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    @cache
    def saved(name):
        if name == "minilm":
            return Path(minilm_path())
        onnx.save(light_model(name), path := folder / f"{name}.onnx")
        return path

    return saved


def speedup(path, feed, count, benchmark):
    """Check the answer too."""
    if count > host_cpu().threads:
        pytest.skip(f"it needs {count} threads")
    session = InferenceSession(path)
    result = race_model(path, session, feed, count)
    benchmark.extra_info["seconds"] = result.seconds
    with threads(count):
        benchmark.pedantic(session.run, (None, feed), rounds=3)
    return result.speedup


@thread_counts
@pytest.mark.parametrize(
    ("batch", "length", "padded", "least"),
    [
        (1, 128, False, 1.15),
        (1, 16, False, 1.0),
        (1, 77, False, 1.0),
        (1, 512, False, 1.0),
        (8, 128, False, 1.0),
        (8, 45, True, 1.0),
        (32, 24, True, 1.0),
    ],
)
def test_minilm(batch, length, padded, least, count, path_of, benchmark, target):
    figure = speedup(path_of("minilm"), sentences(batch, length, padded), count, benchmark)
    target("speed / ONNX Runtime's", figure, at_least=least)


@thread_counts
@pytest.mark.parametrize("name", LIGHT_NAMES)
def test_network(name, count, path_of, benchmark, target):
    figure = speedup(path_of(name), image_feed(onnx.load(path_of(name))), count, benchmark)
    target("speed / ONNX Runtime's", figure, at_least=NETWORK_TARGETS.get(name, 1.0))


def started(module, path, cache_folder, imports=""):
    script = START.format(module=module, path=str(path), imports=imports)
    return in_fresh_process(script + PEAK, cache_folder)


def best_start(*arguments):
    runs = [started(*arguments) for _ in range(3)]
    return {key: min(each[key] for each in runs) for key in runs[0]}


@pytest.fixture(scope="module")
def starts(path_of, tmp_path_factory):
    """Give ONNX Runtime's figures, and ours: cold, warm, and warm with all modules imported."""

    @cache
    def measured(name):
        arguments = path_of(name), tmp_path_factory.mktemp("cache")
        theirs, cold = best_start("onnxruntime", *arguments), started("tirjit.onnx", *arguments)
        warm = best_start("tirjit.onnx", *arguments)
        return theirs, cold, warm, best_start("tirjit.onnx", *arguments, LATE_IMPORTS)

    return measured


def test_cold_compile(starts, benchmark, target):
    theirs, cold, *_ = benchmark.pedantic(starts, ["resnet50"])
    target("cold compile / ONNX Runtime's open", cold["open"] / theirs["open"], at_most=200)


@pytest.mark.parametrize("name", ["resnet50", "minilm"])
def test_warm_start(name, starts, benchmark, target):
    theirs, _, warm, imported = benchmark.pedantic(starts, [name])
    target(
        "first answer less imports / ONNX Runtime's open",
        imported["answer"] / theirs["open"],
        at_most=2,
    )
    target("first answer / ONNX Runtime's open", warm["answer"] / theirs["open"], at_most=15)


@pytest.mark.parametrize("name", ["resnet50", "minilm"])
def test_peak_memory(name, starts, tmp_path, benchmark, target):
    theirs, _, warm, _ = benchmark.pedantic(starts, [name])
    without, with_numba = (
        in_fresh_process(f"import json, {module}; figures = {{}}{PEAK}", tmp_path)["peak"]
        for module in ("numpy", "numba")
    )
    figure = (warm["peak"] - (with_numba - without)) / theirs["peak"]
    target("peak, less Numba's import / ONNX Runtime's", figure, at_most=1.5)

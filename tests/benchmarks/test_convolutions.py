"""The loops that `FlattenWindows` and `UnfoldWindows` write, beside those of the rules alone."""

from functools import partial

import numpy as np
import pytest

import tirjit
from support.graphs import graph_of
from support.timing import best_seconds, threads
from tirjit import relax, tir

OPEN = [tir.Var(name, "int64") for name in "nhw"]


@pytest.mark.parametrize(
    ("name", "shape", "filters", "options", "least"),
    [
        ("FlattenWindows", (1, 54, 187, 162), (57, 54, 1, 1), {}, 1.1),
        ("FlattenWindows", (1, 128, 112, 112), (128, 4, 3, 3), {"padding": 1, "groups": 32}, 1.5),
        ("FlattenWindows", (4, 96, 14, 14), (96, 1, 5, 5), {"padding": 2, "groups": 96}, 1.5),
        ("UnfoldWindows", (1, 256, 14, 14), (256, 256, 3, 3), {"padding": 1, "strides": 2}, 1.1),
    ],
)
def test_a_layer_of_open_size(name, shape, filters, options, least, benchmark, target):
    random = np.random.default_rng(0)
    image, weights = (random.standard_normal(each, "float32") for each in (shape, filters))
    convolve, calls = partial(relax.op.nn.conv2d, **options), []
    module = graph_of(lambda x: convolve(x, relax.const(weights)), (OPEN[0], shape[1], *OPEN[1:]))
    for disabled in ([], [f"relax.{name}"]):
        with tirjit.transform.PassContext(disabled_pass=disabled):
            machine = relax.VirtualMachine(tirjit.compile(module), tirjit.cpu())
        calls.append(partial(machine["main"], image))
    with threads(1):
        chosen, plain = best_seconds(*calls)
        benchmark.pedantic(calls[0], rounds=3)
    target(f"speed / that without {name}", plain / chosen, at_least=least)

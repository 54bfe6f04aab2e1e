"""The way that `UseWinograd` chooses, beside the plain convolution."""

from functools import partial

import numpy as np
import pytest

import tirjit
from support.graphs import graph_of
from support.timing import best_seconds, threads
from tirjit import relax


@pytest.mark.parametrize(
    ("side", "channels", "least"),
    [(56, 24, 1.1), (112, 64, 1.8), (56, 256, 2.0), (28, 512, 2.0), (14, 256, 1.3), (7, 512, 0.95)],
)
def test_a_layer(side, channels, least, benchmark, target):
    random = np.random.default_rng(0)
    image = random.standard_normal((1, side, side, channels), "float32")
    weights = relax.const(random.standard_normal((channels, 3, 3, channels), "float32"))
    convolve = partial(relax.op.nn.conv2d, padding=1, data_layout="NHWC", kernel_layout="OHWI")
    module, calls = graph_of(lambda x: convolve(x, weights), image.shape), []
    for disabled in ([], ["relax.UseWinograd"]):
        with tirjit.transform.PassContext(disabled_pass=disabled):
            machine = relax.VirtualMachine(tirjit.compile(module), tirjit.cpu())
        calls.append(partial(machine["main"], image))
    with threads(1):
        chosen, plain = best_seconds(*calls)
        benchmark.pedantic(calls[0], rounds=3)
    target("speed / the plain convolution's", plain / chosen, at_least=least)

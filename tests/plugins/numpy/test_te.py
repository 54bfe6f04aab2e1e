"""A function of `te` and `topi` calls has the kernel that `te` gives, as tuning records expect."""

import numpy as np
import pytest

import tirjit
from tirjit import te, topi
from tirjit.ir import assert_structural_equal


def out_of_order(x, scale):
    unused, first, second = topi.sqrt(x), topi.exp(x), topi.tanh(x)
    return topi.add(second, first)


@pytest.mark.parametrize(
    "function",
    [
        out_of_order,
        lambda x, scale: topi.multiply(x, scale),
        lambda x, scale: te.compute(x.shape, lambda i, j: x[i, j] * scale[()]),
        lambda x, scale: te.compute((2,), lambda i: x[i, 1] * x[0, 0]),
        lambda x, scale: topi.concatenate([topi.add(x, float(k)) for k in range(10)]),
        lambda x, scale: te.compute((2,), lambda i: sum(x[i, k] * k for k in range(12))),
    ],
)
def test_the_kernel_is_that_of_create_prim_func(function):
    x, scale = np.ones((2, 12), "float32"), np.float32(2)
    tensors = te.placeholder(x.shape), te.placeholder(())
    expected = te.create_prim_func([*tensors, function(*tensors)])
    kernel = tirjit.jit(function).prim_func(x, scale)
    assert_structural_equal(kernel.with_attr("global_symbol", "main"), expected)

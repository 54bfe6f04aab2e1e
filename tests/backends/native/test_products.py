"""A product is fused into a sum only where nothing else sees it."""

import numpy as np
import pytest

import tirjit
from tirjit import te, topi
from tirjit.backends.native import host_cpu

X = np.random.default_rng(0).random((13, 37), "float32") + 0.5
SCALE = np.float32(0.3)


def rows(reduction, x):
    return reduction(x, -1, keepdims=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "value",
    [
        lambda x, s: x * s,
        lambda x, s: x * s + 0.7,
        lambda x, s: 0.7 - s * x,
        lambda x, s: x * s - x * x,
        lambda x, s: topi.exp(x) * s,
        lambda x, s: topi.tanh(x * s),
        lambda x, s: topi.transpose(topi.transpose(x) * s),
    ],
)
@pytest.mark.parametrize("is_written_twice", [False, True])
def test_a_value_less_its_minimum_is_zero_there(value, dtype, is_written_twice):
    @tirjit.jit
    def above_least(x, s):
        first = value(x, s)
        return (value(x, s) if is_written_twice else first) - rows(topi.min, first)

    result = above_least(X.astype(dtype), SCALE.astype(dtype))
    np.testing.assert_array_equal(result.min(-1), 0)


def test_neighbouring_products_of_equal_elements_cancel():
    @tirjit.jit
    def steps(x):
        scaled = x * 0.3
        return te.compute((36,), lambda i: scaled[i + 1] - scaled[i])

    np.testing.assert_array_equal(steps(np.full(37, 1.7, "float32")), 0)


def test_a_cross_product_of_a_vector_with_itself_is_zero():
    @tirjit.jit
    def wedge(a, b):
        return te.compute((37, 37), lambda i, j: a[i] * b[j] - a[j] * b[i])

    np.testing.assert_array_equal(wedge(X[0], X[0].copy()), 0)


@pytest.mark.skipif(not host_cpu().has_fma, reason="needs FMA")
@pytest.mark.parametrize(
    "formula", [lambda a, b, c: a * b - c, lambda a, b, c: c - a * b, lambda a, b, c: a * b + -c]
)
def test_a_product_that_nothing_else_sees_is_rounded_once(formula):
    a, b = X, X[::-1].copy()
    exact = formula(a.astype("float64"), b.astype("float64"), (a * b).astype("float64"))
    assert exact.any()
    tensors, result = [te.placeholder(X.shape) for _ in range(3)], np.empty_like(X)
    kernel = te.create_prim_func([*tensors, formula(*tensors)])
    tirjit.build(tirjit.auto_schedule(kernel).mod)(a, b, a * b, result)
    np.testing.assert_array_equal(result, exact.astype("float32"))


def test_a_stencil_with_its_weights_in_an_array_is_fused():
    x, w = te.placeholder((100,), name="x"), te.placeholder((3,), name="w")
    y = te.compute((98,), lambda i: w[0] * x[i] + w[1] * x[i + 1] + w[2] * x[i + 2])
    assert tirjit.build(te.create_prim_func([x, w, y])).get_source().count("multiply_add(") == 2

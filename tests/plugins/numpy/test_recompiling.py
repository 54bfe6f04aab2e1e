"""What makes a new kernel, and what must not."""

import itertools

import numpy as np
import pytest

import tirjit

WEIGHTS, OFFSET = np.ones(2), 1


def kernels(function):
    return sum(map(len, function.variants.values()))


def shapes(order, rank):
    if order == "random":
        return np.random.default_rng(rank).integers(1, 201 if rank == 1 else 16, (200, rank))
    if order == "growing":
        return [(size,) * rank for size in range(1, 201)]
    return [*itertools.product(range(1, {1: 201, 2: 16, 3: 7}[rank]), repeat=rank)][:200]


FUNCTIONS = {
    "slices": lambda x, y: x[1:] - y[:-1] + x[..., ::-1][1:],
    "broadcast": lambda x, y: (x - x.mean(axis=-1, keepdims=True)) * y[(0,) * (y.ndim - 1)],
    "stencil": lambda x, y: (x[2:] + x[:-2] - 2 * y[1:-1]).sum(),
}


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("order", ["random", "growing", "grid"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_200_shapes_take_three_compiles(name, order, rank):
    function = tirjit.jit(FUNCTIONS[name], strict=True, target="interpreter")
    for shape in shapes(order, rank):
        x, y = np.empty(shape), np.empty(shape)
        assert function.find((x, y), {})
    assert kernels(function) <= 3
    for shape in shapes("grid", rank)[:4]:
        x, y = np.random.default_rng(0).random((2, *shape))
        np.testing.assert_allclose(function(x, y), FUNCTIONS[name](x, y), atol=1e-12, strict=True)


@pytest.mark.parametrize("kind", [float, int, np.float32, np.int64, complex])
def test_200_scalars_take_three_compiles(kind):
    def plain(x, a, b):
        return x * a + b if a > b else x[: abs(int(b.real)) % 3].sum() + x

    plain = (lambda x, a, b: x * a + b) if kind is complex else plain
    function, x = tirjit.jit(plain, strict=True, target="interpreter"), np.arange(3.0)
    for number in range(-100, 100):
        arguments = x, kind(number), kind(number // 7)
        np.testing.assert_allclose(function(*arguments), plain(*arguments), strict=True)
    assert kernels(function) <= 3


def test_a_changing_float_leaves_no_code_behind():
    scale = tirjit.jit(lambda x, rate: x * rate)
    assert all(scale(np.ones(4, "float32"), k + 0.5)[0] == k + 0.5 for k in range(50))
    assert kernels(scale) == 1


def test_changed_attributes_and_globals_are_seen(monkeypatch):
    class Layer:
        gain = 2.0

        @tirjit.jit
        def apply(self, x):
            return x * self.gain * WEIGHTS[0] + OFFSET

    layer, x = Layer(), np.ones(2, "float32")
    assert [layer.apply(x)[0] for _ in range(3)] == [3, 3, 3]
    layer.gain = 5.0
    assert layer.apply(x)[0] == layer.apply(np.ones(3, "float32"))[0] == 6
    monkeypatch.setitem(globals(), "WEIGHTS", np.full(2, 2.0))
    assert layer.apply(x)[0] == 11
    WEIGHTS[0] = 3
    monkeypatch.setitem(globals(), "OFFSET", 0)
    assert layer.apply(x)[0] == 15


def test_endless_kinds_of_call_are_left_to_python():
    function = tirjit.jit(lambda x, name: x * len(name), target="interpreter")
    assert all(function(np.ones(1), "a" * k) == k for k in range(80)) and kernels(function) == 64


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (lambda x: x + np.dot(x, x), np.array([0.0, 1, 2, 30])),
        (lambda x: np.clip(x, 1, 2), np.array([0.0, 1, 2, 30])),
        (lambda x: x / np.size(x), np.array([0.0, 1, 2, 30])),
        (lambda x: x + np.argmax(x), np.array([0.0, 1, 2, 30])),
        (lambda x: (x > 0).sum(), np.array([0.0, 1, 2, 30])),
        (lambda x: x / 255, np.uint8([1, 2, 3, 200])),
    ],
)
def test_numpys_functions_do_not_take_an_array_for_one_object(function, argument):
    result = tirjit.jit(function, strict=True, target="interpreter")(argument)
    np.testing.assert_allclose(result, function(argument), strict=True)

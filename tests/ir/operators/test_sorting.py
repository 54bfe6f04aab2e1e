"""Sorts, selections and scans, on each side of the sizes at which their method changes."""

import numpy as np
import pytest

import tirjit
from tirjit import relax, te, topi
from tirjit.ir.dtype import DataType
from tirjit.ir.interpreter import run_graph


def rows(dtype, length):
    """Give rows of random bits, of ties, sorted either way, of zeros, and of extremes."""
    random, dtype = np.random.default_rng(length), DataType(dtype)
    bits = np.frombuffer(random.bytes(length * dtype.itemsize), "uint8")
    anything = bits % 2 > 0 if dtype.is_bool else bits.view(dtype.numpy)
    odd = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0] if dtype.is_float else dtype.limits
    ramp = np.arange(length).astype(dtype.numpy)
    extremes = random.choice(np.array(odd, dtype.numpy), length)
    ties = random.integers(5, size=length).astype(dtype.numpy)
    return np.stack([anything, ties, ramp, ramp[::-1], np.zeros_like(ramp), extremes])


def stable_order(x, descending):
    with np.errstate(invalid="ignore"):
        x = x.astype("float64") if DataType(x.dtype).is_float else x
    if not descending:
        return np.argsort(x, stable=True)
    return x.shape[1] - 1 - np.argsort(x[:, ::-1], stable=True)[:, ::-1]


def check(kernel, x, count, descending):
    values, places = np.empty((len(x), count), x.dtype), np.empty((len(x), count), "int64")
    kernel(x, values, places)
    expected = stable_order(x, descending)[:, :count]
    np.testing.assert_array_equal(places, expected)
    assert values.tobytes() == np.take_along_axis(x, expected, 1).tobytes()


def top(shape, dtype, count, descending):
    x = te.placeholder(shape, dtype)
    return tirjit.compile(te.create_prim_func([x, *topi.topk(x, count, is_ascend=not descending)]))


@pytest.mark.parametrize(
    ("dtype", "descending"),
    [
        *[("float32", True), ("float32", False), ("float64", True), ("float16", False)],
        *[("int8", True), ("uint32", False), ("int64", False), ("uint64", True), ("bool", True)],
    ],
)
def test_any_count_of_any_length(dtype, descending):
    kernel = top((6, te.var("n", "int64")), dtype, te.var("k", "int64"), descending)
    for length in (0, 1, 5, 16, 31, 32, 33, 256, 257, 3001):
        for count in {min(length, k) for k in (0, 1, 10, 11, 64, 150, 180, 700, length)}:
            check(kernel, rows(dtype, length), count, descending)


@pytest.mark.parametrize(
    ("length", "count"), [(1, 1), (3, 2), (20, 20), (70, 5), (257, 257), (120, 50), (1000, 200)]
)
def test_fixed_sizes(length, count):
    check(top((6, length), "float32", count, True), rows("float32", length), count, True)


def test_two_sorts_in_one_kernel_along_either_axis():
    x = np.random.default_rng(0).normal(size=(130, 300)).astype("float32")
    both = tirjit.jit(lambda x: topi.sort(topi.sort(x, 0), 1))
    np.testing.assert_array_equal(both(x), np.sort(np.sort(x, 0), 1))


def test_a_symbolic_count_of_zero_gives_nothing():
    builder, k = relax.BlockBuilder(), te.var("k", "int64")
    x, like = (
        relax.Var(n, relax.TensorStructInfo([s], "float32")) for n, s in (("x", 4), ("y", k))
    )
    with builder.function("main", [x, like]):
        builder.emit_func_output(builder.emit(relax.op.topk(x, k, ret_type="values")))
    compiled = relax.VirtualMachine(tirjit.compile(builder.get()), tirjit.cpu())["main"]
    for count in (0, 2):
        inputs = np.float32([1, 4, 2, 3]), np.zeros(count, "float32")
        assert np.asarray(compiled(*inputs)).tolist() == [4, 3][:count]
        assert run_graph(builder.get()["main"], *inputs).tolist() == [4, 3][:count]


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("length", [9, 301])
def test_scans_keep_their_order_in_whole_and_partial_tiles(axis, is_open, length):
    data = np.random.default_rng(0).normal(size=(3, 7, length)).astype("float32")
    x = te.placeholder([te.var(n, "int64") for n in "abc"] if is_open else data.shape)
    result = np.empty_like(data)
    tirjit.compile(te.create_prim_func([x, topi.cumsum(x, axis)]))(data, result)
    np.testing.assert_array_equal(result, np.cumsum(data, axis))


@pytest.mark.parametrize("operator", [topi.sort, topi.cumsum])
def test_rows_go_to_threads_and_other_stages_are_scheduled(operator):
    x = te.placeholder((512, 1024))
    kernel = te.create_prim_func([x, topi.exp(operator(x, 1))])
    scheduled = tirjit.auto_schedule(kernel, target="llvm -num-cores=4").mod.script()
    assert scheduled.count("T.parallel") >= 2

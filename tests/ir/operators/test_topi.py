"""`topi`'s own signatures, and Python's operators on whole tensors."""

import numpy as np
import pytest

import tirjit
from support.tensors import assert_equal_arrays, floats, integers, run_te
from tirjit import te, tir, topi
from tirjit.ir import structural_equal

X, N = floats(3, 4), integers(3, 4, low=0, high=3)
PAIRS = N[:2]

CASES = {
    "scalars": (lambda x, n: topi.subtract(1, topi.multiply(x, 0.5)), 1 - X * 0.5),
    "promotion": (topi.add, X + N.astype("f")),
    "operators": (
        lambda x, n: -(2 * x + n) / 3 @ topi.transpose(x),
        -(2 * X + N.astype("f")) / 3 @ X.T,
    ),
    "size on the left": (lambda x, n: x.shape[0] * x**2, 3 * X**2),
    "conditions": (lambda x, n: topi.where((x > 0) & (n % 2 < 1), x, 0.0), X * (X > 0) * (N != 1)),
    "cast": (lambda x, n: topi.cast(n, "uint8") + n.astype("int8"), (2 * N).astype("int16")),
    "identity": (lambda x, n: topi.elemwise_sum([topi.identity(x), x, x]), 3 * X),
    "reinterpret": (lambda x, n: topi.reinterpret(x, "int32"), X.view("int32")),
    "clip": (lambda x, n: topi.clip(x, a_min=0, a_max=1), X.clip(0, 1)),
    "matmul": (lambda x, n: topi.matmul(x, x, transp_b=True), X @ X.T),
    "einsum": (lambda x, n: topi.einsum("ij,ik", x, x), X.T @ X),
    "tensordot": (lambda x, n: topi.tensordot(x, x, (0, 0)), X.T @ X),
    "sum": (lambda x, n: topi.sum(data=x, axis=1, keepdims=True), X.sum(1, keepdims=True)),
    "all": (lambda x, n: [topi.all(n, 0), topi.any(n > 1, 0)], [N.all(0), (N > 1).any(0)]),
    "argmax": (lambda x, n: topi.argmax(n, 1, False, True), (3 - N[:, ::-1].argmax(1)).astype("i")),
    "sort": (lambda x, n: topi.sort(x, is_ascend=False), -np.sort(-X)),
    "argsort": (lambda x, n: topi.argsort(x, axis=0), X.argsort(0).astype("f")),
    "topk": (lambda x, n: topi.topk(x, ret_type="indices"), X.argmax(1, keepdims=True)),
    "reshape": (lambda x, n: topi.reshape(x, newshape=[2, 6]), X.reshape(2, 6)),
    "concatenate": (lambda x, n: topi.concatenate((x, topi.flip(x))), np.concat([X, X[::-1]])),
    "expand_dims": (lambda x, n: topi.expand_dims(x, -2, 2), X[:, None, None]),
    "tile": (lambda x, n: topi.tile(x, reps=(2, 1)), np.tile(X, (2, 1))),
    "strided_slice": (lambda x, n: topi.strided_slice(x, [0, 1], [3, 3], [2]), X[::2, 1:3]),
    "take": (lambda x, n: topi.take(x, n, 1), X.take(N, 1)),
    "gather": (lambda x, n: topi.gather(x, 1, n), np.take_along_axis(X, N, 1)),
    "gather_nd": (lambda x, n: topi.gather_nd(x, topi.split(n, [2])[0]), X[tuple(PAIRS)]),
    "one_hot": (lambda x, n: topi.one_hot(n, 1, 0, 3, -1, "float32"), np.eye(3, dtype="f")[N]),
    "full": (lambda x, n: topi.full((3,), "float32", 2) * topi.arange(3), np.float32([0, 2, 4])),
    "ndarray_size": (lambda x, n: topi.ndarray_size(x), np.int32(12)),
}


@pytest.mark.parametrize("name", CASES)
def test_against_numpy(name):
    function, expected = CASES[name]
    assert_equal_arrays(run_te(function, X, N), expected)


def test_scatter_nd_has_its_tuples_along_the_first_axis():
    expected = X.copy()
    np.add.at(expected, tuple(PAIRS), X[0])
    assert_equal_arrays(run_te(topi.scatter_nd, X, PAIRS, X[0], "add"), expected)


def test_scalars_give_a_scalar():
    n = te.var("n")
    assert structural_equal(topi.add(n, 2), n + 2)
    assert structural_equal(topi.cast(n, "float32"), tir.Cast("float32", n))


def test_reshape_divides_only_the_dimensions_that_merge():
    x = te.placeholder((te.var("n"), 6, 4, 5), name="x")
    y = topi.reshape(x, (x.shape[0], 2, 3, 20))
    a, b, c, d = (axis.var for axis in y.op.axis)
    assert structural_equal(y.op.body[0], x[a, b * 3 + c, d // 5, d % 5])


def test_take_clips_by_default():
    x, places = np.arange(5.0), np.array([-3, 2, 11])
    np.testing.assert_array_equal(tirjit.jit(topi.take)(x, places), x.take(places, mode="clip"))


def test_sizes_and_indices_outgrow_int32():
    rows, half = te.placeholder((8, 2**28 + 1), "uint8"), te.placeholder((2**30 + 4,), "uint8")
    grown = topi.reshape(rows, (-1,)), topi.cumsum(rows), topi.concatenate([half, half])
    for tensor in (*grown, topi.tile(half, 2), topi.repeat(half, 2, 0)):
        assert tensor.shape[0].value == 2**31 + 8
    assert topi.argmax(rows).dtype == topi.argmin(grown[0], 0).dtype == "int64"
    assert topi.argmax(rows, 1).dtype == "int32"


@pytest.mark.parametrize(
    ("size", "function"),
    [
        (2**31, lambda x: topi.argsort(x, dtype="int32")),
        (2**24 + 1, topi.argsort),
        (128, lambda x: topi.topk(x, dtype="int8")),
        (2**31 - 1, topi.ndarray_size),
    ],
)
def test_an_index_dtype_must_hold_every_index(size, function):
    function(te.placeholder((size,)))
    with pytest.raises(ValueError, match="cannot hold the indices"):
        function(te.placeholder((size + 1,)))


def test_open_sizes_are_checked_against_the_index_dtype():
    x = te.placeholder((te.var("n"),))
    kernel = tirjit.build(te.create_prim_func([x, topi.argsort(x, dtype="int8")]))
    order = np.zeros(128, "int8")
    kernel(-np.arange(128, dtype="float32"), order)
    assert order.tolist() == list(range(128))[::-1]
    with pytest.raises(AssertionError, match="int8 cannot hold"):
        kernel(np.zeros(129, "float32"), np.zeros(129, "int8"))

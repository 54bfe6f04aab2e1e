"""Tensor expressions, and the kernels that they give."""

import numpy as np
import pytest

from support.running import results
from support.tensors import assert_equal_arrays, floats, run_te
from tirjit import te, tir
from tirjit.error import TirjitError
from tirjit.ir import assert_structural_equal
from tirjit.script import from_source, tir as T

X = floats(3, 5)


def test_a_matmul_looks_as_it_does_in_tvm():
    @T.prim_func
    def main(
        A: T.Buffer((4, 8), "float32"),
        B: T.Buffer((8, 2), "float32"),
        C: T.Buffer((4, 2), "float32"),
    ):
        T.func_attr({"tir.noalias": True})
        Y = T.alloc_buffer((4, 2))
        for i, j, k in T.grid(4, 2, 8):
            with T.block("Y"):
                v_i, v_j, v_k = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    Y[v_i, v_j] = T.float32(0)
                Y[v_i, v_j] = Y[v_i, v_j] + A[v_i, v_k] * B[v_k, v_j]
        for i, j in T.grid(4, 2):
            with T.block("C"):
                v_i, v_j = T.axis.remap("SS", [i, j])
                C[v_i, v_j] = T.max(Y[v_i, v_j], T.float32(0))

    a, b = te.placeholder((4, 8), name="A"), te.placeholder((8, 2), name="B")
    k = te.reduce_axis((0, 8), "k")
    y = te.compute((4, 2), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="Y")
    c = te.compute((4, 2), lambda i, j: te.max(y[i, j], 0), name="C")
    function = te.create_prim_func([a, b, c])
    assert_structural_equal(function, main)
    schedule = tir.Schedule(function)
    assert [schedule.get(each).loop_var.name for each in schedule.get_loops("Y")] == ["i", "j", "k"]


def test_a_kernel_of_one_stage_equals_its_script():
    a = te.placeholder((te.var("n"),), name="A")
    function = te.create_prim_func([a, te.compute(a.shape, lambda i: a[i] + 1, "B")])
    assert_structural_equal(from_source(function.script()), function)


def columns(x, start=0):
    return te.reduce_axis((start, x.shape[1]), "k")


def by_row(element, start=0):
    def function(x):
        k = columns(x, start)
        return te.compute(x.shape[:1], lambda i: element(x, i, k))

    return function


def nested(x):
    rows, k = te.reduce_axis((0, x.shape[0])), columns(x)
    return te.compute((), lambda: te.max(te.sum(x[rows, k], k), rows))


def softmax(x):
    k = columns(x)
    return te.compute(x.shape, lambda i, j: te.exp(x[i][j]) / te.sum(te.exp(x[i, k]), k))


def prefix_sums(x):
    def element(i, j):
        k = te.reduce_axis((0, j + 1))
        return te.sum(x[i, k], k)

    return te.compute(x.shape, element)


def sums_before(x):
    def element(i, j):
        k = te.reduce_axis((0, j))
        return te.sum(x[i, k], k)

    return te.compute(x.shape, element)


def doubled(x):
    def body(inputs, outputs):
        return tir.BufferStore(outputs[0], inputs[0][1, 2] * 2, [0])

    return te.extern((1,), [x], body) + 1


argmax = te.comm_reducer(
    lambda a, b: (tir.Select(a[1] >= b[1], a[0], b[0]), tir.Select(a[1] >= b[1], a[1], b[1])),
    lambda index, value: (tir.const(-1, index), te.min_value(value)),
)
CASES = {
    "inside": (by_row(lambda x, i, k: te.max(x[i, k], k) - te.min(x[i, k], k)), np.ptp(X, 1)),
    "nested": (nested, X.sum(1).max()),
    "softmax": (softmax, np.exp(X) / np.exp(X).sum(1, keepdims=True)),
    "where": (by_row(lambda x, i, k: te.sum(x[i, k], k, where=x[i, k] > 0)), X.clip(0).sum(1)),
    "guard": (by_row(lambda x, i, k: te.sum(x[i, k - 1], k, where=k > 0)), X[:, :-1].sum(1)),
    "init": (by_row(lambda x, i, k: te.prod(x[i, k], k, init=x[i, 0])), X.prod(1) * X[:, 0]),
    "start": (by_row(lambda x, i, k: te.sum(x[i, k] * k, k), 2), X[:, 2:] @ np.float32([2, 3, 4])),
    "triangle": (prefix_sums, X.cumsum(1)),
    "empty for some": (sums_before, X.cumsum(1) - X),
    "outputs": (lambda x: te.compute(x.shape, lambda *i: (x[i] + 1, x(*i) > 0)), [X + 1, X > 0]),
    "two reductions": (
        by_row(lambda x, i, k: (te.sum(x[i, k], k), te.max(x[i, k], k))),
        [X.sum(1), X.max(1)],
    ),
    "argmax": (
        by_row(lambda x, i, k: argmax((k.astype("int64"), x[i, k]), axis=k)),
        [X.argmax(1), X.max(1)],
    ),
    "argmax inside": (
        by_row(lambda x, i, k: argmax((k.astype("int64"), x[i, k]), axis=k)[0] + 1),
        X.argmax(1) + 1,
    ),
    "extern": (doubled, X[1, 2:3] * 2 + 1),
}


@pytest.mark.parametrize(
    "symbolic, target", [(None, "interpreter"), ("shared", "interpreter"), ("shared", "llvm")]
)
@pytest.mark.parametrize("name", CASES)
def test_against_numpy(name, symbolic, target):
    function, expected = CASES[name]
    assert_equal_arrays(run_te(function, X, symbolic=symbolic, target=target), expected)


@pytest.mark.parametrize("target", ["interpreter", "llvm"])
def test_scalar_arguments(target):
    factor, x = te.var("factor", "float32"), te.placeholder((te.size_var("n"), 5))
    function = te.create_prim_func([x, factor, te.compute(x.shape, lambda i, j: x[i, j] * factor)])
    assert_equal_arrays(results(function, [X, 1.5, np.zeros_like(X)], target)[2], X * 1.5)


A = te.placeholder((3, 5), name="A")
K = te.reduce_axis((0, 5), "k")


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda: te.compute((3,), lambda i, j: A[i, j]), "takes 2 indices"),
        (lambda: te.compute((3,), lambda i: A[i]), "2 dimension"),
        (lambda: te.compute((3,), lambda i: A[i, :]), "cannot be sliced"),
        (lambda: te.compute((3,), lambda i: te.sum(A[i, 0])), "needs an `axis`"),
        (lambda: te.compute((3, 5), lambda i, j: te.sum(A[i, j], axis=j)), "made by `reduce_axis`"),
        (lambda: te.compute((3,), lambda i: te.max(A[i, K], axis=1)), "made by `reduce_axis`"),
        (lambda: te.create_prim_func([A + 1]), "`A` is used, but is no argument"),
        (lambda: te.create_prim_func([A, A]), "listed twice"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(TirjitError, match=message):
        mistake()

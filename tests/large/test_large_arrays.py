"""Arrays of more than 2^31 elements. They take 5 GB, so run them by name: `pytest tests/large`."""

import numpy as np
import pytest

import tirjit
from tirjit import te
from tirjit.script import tir as T

ROWS, COLUMNS = 2**16 + 3, 2**15 + 1
COUNT = ROWS * COLUMNS


@pytest.fixture(scope="module")
def matrix():
    """Its period is a prime, so an index that wraps finds another value."""
    period = np.arange(-125, 126, dtype="int8")
    return np.tile(period, COUNT // len(period) + 1)[:COUNT].reshape(ROWS, COLUMNS)


def assert_is_one_more(result, matrix):
    for start in range(0, ROWS, 512):
        rows = slice(start, start + 512)
        assert (result.reshape(matrix.shape)[rows] == matrix[rows] + 1).all(), start


@pytest.mark.parametrize("shape", [(COUNT,), (ROWS, COLUMNS)])
def test_elementwise(matrix, shape):
    add_one = tirjit.jit(lambda x: te.compute(x.shape, lambda *at: x[at] + 1))
    assert_is_one_more(add_one(matrix.reshape(shape)), matrix)


@pytest.mark.parametrize(
    ("shape", "axis"), [((COUNT,), 0), ((ROWS, COLUMNS), 0), ((ROWS, COLUMNS), 1)]
)
def test_reduction(matrix, shape, axis):
    @tirjit.jit
    def total(x):
        k = te.reduce_axis((0, shape[axis]))
        kept = shape[:axis] + shape[axis + 1 :]
        return te.compute(
            kept, lambda *at: te.sum(x[(*at[:axis], k, *at[axis:])].astype("int64"), axis=k)
        )

    array = matrix.reshape(shape)
    np.testing.assert_array_equal(total(array), array.sum(axis, "int64"))


@T.prim_func
def by_hand(a: T.handle, b: T.handle):
    m, n = T.int32(), T.int32()
    A = T.match_buffer(a, (m, n), "int8")
    B = T.match_buffer(b, (m * n,), "int8")
    for i in T.parallel(m):
        for j in range(n):
            B[i * n + j] = A[i, j] + T.int8(1)


@pytest.mark.parametrize("checked", [False, True])
def test_int32_indices_do_not_wrap(matrix, checked):
    tirjit.build(by_hand, checked=checked)(matrix, result := np.zeros(COUNT, "int8"))
    assert_is_one_more(result, matrix)


def test_an_int32_size_may_be_larger_than_its_type(matrix):
    tirjit.build(by_hand)(matrix.reshape(1, COUNT), result := np.zeros(COUNT, "int8"))
    assert_is_one_more(result, matrix)

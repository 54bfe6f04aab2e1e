import pickle

import numba
import numpy as np
import pytest

import tirjit
from support.callees import add, built, gather, reverse, scale, strided, total
from tirjit.script import tir as T


def test_called_from_a_parallel_loop():
    kernel = built(add).njit

    @numba.njit(parallel=True)
    def batched(a, c):
        for i in numba.prange(len(a)):
            kernel(a[i], a[i], c[i])

    a = np.arange(60, dtype="float32").reshape(5, 3, 4)
    c = np.ones_like(a)
    batched(a, c)
    np.testing.assert_array_equal(c, 2 * a + 1)


def test_wrong_arguments_are_refused_in_the_usual_words():
    kernel = built(add).njit
    caller = numba.njit(lambda a, b, c: kernel(a, b, c))
    a, c = np.ones((3, 4), "float32"), np.zeros((3, 4), "float32")
    frozen = np.broadcast_to(c, c.shape)
    for arguments, error, message in [
        ((a, a[:2], c), ValueError, r"`B`.*\(3, 4\), got \(2, 4\)"),
        ((a, c, c), ValueError, "`C` and `B`.*overlap"),
        ((a, a[0], c), ValueError, "`B`.*2 dimension"),
        ((a, a.astype("float64"), c), TypeError, "`B`.*float32, got float64"),
        ((a, a, frozen), ValueError, "`C`.*read-only"),
        ((a, np.asfortranarray(a), c), ValueError, "`B`.*C-contiguous"),
    ]:
        with pytest.raises(error, match=message) as raised:
            caller(*arguments)
        assert isinstance(raised.value, tirjit.TVMError)
        assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    assert not c.any()


def test_scalars_and_results():
    x = np.ones(2, "float32")
    built(scale).njit(x, 2, 1.5, True)
    assert x.tolist() == [-1.5, -1.5]
    assert built(total).njit(np.array([0.25, 2])) == 2.25
    with pytest.raises(ValueError, match="`n`.*got 4294967298"):
        built(scale).njit(x, 2**32 + 2, 1.5, True)
    with pytest.raises(TypeError, match="takes 1 argument"):
        built(total).njit(x, x)


def test_overlapped_input_is_copied():
    x = np.arange(5, dtype="int32")
    built(reverse).njit(x[:4], x[1:])
    assert x.tolist() == [0, 3, 2, 1, 0]


def test_declared_strides():
    a, b = np.arange(14, dtype="int32").reshape(2, 7)[:, :3], np.zeros((2, 8), "int32")
    built(strided).njit(a, b[:, :6:2])
    np.testing.assert_array_equal(b[:, :6:2], a + 700)
    with pytest.raises(ValueError, match=r"`B`.*strides \(8, 2\), got \(8, 1\)"):
        built(strided).njit(a, b[:, :3])


def test_kernel_failures():
    kernel, a, b = built(gather).njit, np.zeros(4, "int32"), np.zeros(1, "int32")
    with pytest.raises(IndexError, match="9.*`A`"):
        kernel(a, np.array([9], "int32"), b)
    with pytest.raises(AssertionError, match="not three"):
        kernel(a, np.array([3], "int32"), b)


def test_computed_extents_follow_floor_division_even_by_zero():
    @T.prim_func
    def mark(a: T.handle, b: T.handle, step: T.int64):
        n = T.int64()
        T.match_buffer(a, (n,), "float32")
        B = T.match_buffer(b, (T.max(1, T.min(9, 5 - (0 - n) // step)),), "float32")
        B[0] = 1

    direct = tirjit.build(mark)["mark"]
    a = np.zeros(7, "float32")
    for kernel in (direct, direct.njit):
        for step, extent in [(3, 8), (-3, 3), (0, 5), (1, 9), (-1, 1)]:
            kernel(a, b := np.zeros(extent, "float32"), step)
            assert b[0] == 1
            with pytest.raises(ValueError, match=rf"must have shape \({extent},\)"):
                kernel(a, np.zeros(extent + 1, "float32"), step)

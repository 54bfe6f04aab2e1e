import numpy as np
import pytest

import tirjit
from tirjit import te, topi

FUNCTIONS = {
    "map": (lambda x, y: x * 2 + y, lambda x, y: x * 2 + y),
    "product": (lambda x, y: x @ topi.transpose(y), lambda x, y: x @ y.T),
    "rows": (lambda x, y: x - topi.sum(y, 1, keepdims=True), lambda x, y: x - y.sum(1)[:, None]),
    "reshape": (lambda x, y: topi.reshape(x + y, [-1]), lambda x, y: (x + y).reshape(-1)),
}


def laid_out(array, random):
    """Give an equal array that is transposed, sliced or reversed in memory."""
    order, steps = random.permutation(array.ndim), random.choice([1, 1, 1, 2, -1], array.ndim)
    margins = random.choice([0, 0, 3], array.ndim)
    whole = np.full((np.array(array.shape) * abs(steps) + margins)[order], np.nan, array.dtype)
    view = whole.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    view = view[tuple(map(slice, array.shape))]
    view[...] = array
    return view, whole


@pytest.mark.parametrize("seed", range(12))
def test_any_layout_gives_the_same_answer(seed):
    random = np.random.default_rng(seed)
    ours, theirs = list(FUNCTIONS.values())[seed % len(FUNCTIONS)]
    x, y = random.integers(-9, 9, (2, *random.choice([1, 3, 17, 40], 2))).astype("float32")
    function, expected = tirjit.jit(ours), theirs(x, y)
    inputs = [laid_out(each, random)[0] for each in (x, y)]
    out, whole = laid_out(np.zeros_like(expected), random)
    for _ in range(2):
        np.testing.assert_array_equal(function(*inputs), expected)
        np.testing.assert_array_equal(function(*inputs, out=out), expected)
    assert np.isfinite(whole).sum() == out.size


def test_a_result_has_the_order_of_its_arguments():
    add, x = tirjit.jit(lambda x, y: x + y), np.arange(12.0).reshape(3, 4)
    fortran = np.asfortranarray(x)
    for _ in range(2):
        for pair in [(x, x), (fortran, fortran), (fortran, x), (fortran, x[0])]:
            np.testing.assert_array_equal(result := add(*pair), np.add(*pair))
            assert result.strides == np.add(*pair).strides
        assert add(fortran, fortran, out=np.empty_like(x)).tolist() == (2 * x).tolist()


def test_a_strided_input_may_overlap_a_strided_out():
    flip = tirjit.jit(lambda x: te.compute(x.shape, lambda i, j: x[3 - i, j]))
    whole = np.arange(32.0).reshape(4, 8)
    expected = whole[::-1, :5].copy()
    np.testing.assert_array_equal(flip(whole[:, :5], out=whole[:, 1:6]), expected)


def test_a_strided_out_of_another_shape_is_refused():
    copy, x = tirjit.jit(lambda x: x + 1), np.ones((3, 4))
    for out in (np.empty(24)[::2], np.empty((3, 10))[:, ::2]):
        with pytest.raises(ValueError, match="out"):
            copy(x, out=out)


def test_slices_are_checked_in_machine_code():
    rows, step = te.var("rows"), te.var("step")
    x = te.placeholder((rows, 4), "float64")
    function = te.create_prim_func([x, te.compute(x.shape, lambda i, j: x[i, j] + 1)])
    strided = {each: each.replace(strides=(step, 1)) for each in function.buffer_map.values()}
    launch = tirjit.build(tirjit.tir.stmt_functor.substitute(function, strided)).entry_func.launch
    given, whole = np.arange(60.0).reshape(6, 10), np.zeros((6, 10))
    assert launch(given[:, 2:6], whole[:, 5:9]) is None
    np.testing.assert_array_equal(whole, np.pad(given[:, 2:6] + 1, ((0, 0), (5, 1))))
    windows = [np.lib.stride_tricks.as_strided(e, (6, 4), (16, 8)) for e in (given, whole)]
    for pair in [
        windows,
        (given[::-1, :4], whole[::-1, :4]),
        (given[:, :8:2], whole[:, :8:2]),
        (whole[:4, :4], whole[2:, :4]),  # They overlap only beyond the bytes of 16 elements.
    ]:
        assert launch(*pair) is NotImplemented


def test_a_call_after_one_with_a_strided_out_has_a_result_of_its_own():
    copy, x = tirjit.jit(lambda x: x + 1), np.arange(12.0).reshape(3, 4)
    for out in (np.empty((3, 9))[:, :4], np.empty((3, 4), order="F")):
        for _ in range(3):
            assert copy(x, out=out) is out and (out == x + 1).all()
        assert (result := copy(x)).flags.c_contiguous and (result == x + 1).all()


def test_a_reduction_keeps_fortran_order():
    x = np.asfortranarray(np.arange(60.0).reshape(3, 4, 5))
    got = tirjit.jit(lambda x: topi.max(x, axis=1))(x)
    assert got.flags.f_contiguous and np.array_equal(got, x.max(1))

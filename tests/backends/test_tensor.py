import pickle

import numpy as np
import pytest

import tirjit
from support.foreign import Foreign, OldForeign
from tirjit import nd
from tirjit.ir.dtype import SCALAR_NAMES, DataType


@pytest.mark.parametrize("dtype", SCALAR_NAMES)
def test_array_is_an_aligned_copy(dtype):
    source = np.arange(6).reshape(3, 2).astype(DataType(dtype).numpy).T
    for array in (nd.array(source, tirjit.cpu()), pickle.loads(pickle.dumps(nd.array(source)))):
        view = np.asarray(array)
        assert (array.shape, array.dtype, array.device) == ((2, 3), dtype, tirjit.cpu())
        assert view.ctypes.data % 64 == 0 and view.flags.c_contiguous
        assert not np.shares_memory(view, source) and not np.shares_memory(view, array.numpy())
        np.testing.assert_array_equal(array.numpy(), source)


@pytest.mark.parametrize("wrap", [Foreign, OldForeign, lambda x: Foreign(x).__dlpack__()])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool"])
def test_dlpack_shares_memory(wrap, dtype):
    source = np.zeros((4, 3), DataType(dtype).numpy)[::2]
    shared = nd.from_dlpack(wrap(source))
    shared[:] = np.ones((2, 3))
    assert shared.dtype == dtype
    assert source.astype(int).sum() == 6


def test_used_capsule_is_refused():
    capsule = nd.array([1.0]).to_dlpack()
    nd.from_dlpack(capsule)
    with pytest.raises(ValueError, match="used already"):
        nd.from_dlpack(capsule)


def test_lanes_are_the_last_dimension_for_numpy():
    array = nd.empty((2,), "int8x4").copyfrom(np.arange(8).reshape(2, 4))
    for copy in (array.copyto(tirjit.cpu()), nd.array(array)):
        assert (copy.shape, copy.dtype, copy.numpy()[1, 3]) == ((2,), "int8x4", 7)


def test_scalars_lists_and_swapped_bytes():
    assert tirjit.runtime.tensor(np.float32(2)).shape == ()
    assert nd.array([[1, 2]]).dtype == "int64"
    assert nd.array(np.array([1, 2], ">i4")).numpy().tolist() == [1, 2]
    assert nd.empty((0, tirjit.tir.const(3))).shape == (0, 3)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: nd.empty((2,)).copyfrom(np.zeros(3)),
        lambda: nd.empty((-1,)),
        lambda: nd.empty((1.5,)),
        lambda: nd.empty((1,), "handle"),
        lambda: nd.array(["text"]),
        lambda: nd.array([[1], [1, 2]]),
        lambda: nd.array([1], "cuda"),
        lambda: nd.from_dlpack([1]),
    ],
)
def test_mistakes_are_our_errors(mistake):
    with pytest.raises(tirjit.TVMError):
        mistake()

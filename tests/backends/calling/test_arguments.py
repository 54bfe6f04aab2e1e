import pickle
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import tirjit
from support.callees import add, built, gather, reverse, scale, split, strided, total
from support.foreign import Foreign, OldForeign
from tirjit import tir
from tirjit.backends.calling import native_kernel
from tirjit.ir import PointerType, PrimType
from tirjit.ir.dtype import SCALAR_NAMES, DataType

either_target = pytest.mark.parametrize("target", ["llvm", "interpreter"])


def matrix(rows=3, columns=4, dtype="float32"):
    return np.arange(rows * columns).reshape(rows, columns).astype(dtype)


def unaligned(array):
    moved = np.ndarray(array.shape, array.dtype, np.empty(array.nbytes + 1, np.uint8), 1)
    moved[...] = array
    return moved


def read_only(array):
    array.flags.writeable = False
    return array


LAYOUTS = {
    "contiguous": lambda x: x,
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "backwards": lambda x: x[::-1].copy()[::-1],
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": unaligned,
    "subclass": lambda x: x.view(np.recarray),
    "nd": tirjit.nd.array,
    "strided nd": lambda x: tirjit.nd.from_dlpack(np.asfortranarray(x)),
}


@either_target
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read_and_written(target, layout):
    a, c = LAYOUTS[layout](matrix()), LAYOUTS[layout](matrix())
    built(add, target)(a, read_only(matrix()), c)
    np.testing.assert_array_equal(np.asarray(c), matrix() * 3)


@either_target
@pytest.mark.parametrize("wrap", [Foreign, OldForeign])
def test_dlpack_objects_are_written_in_place(target, wrap):
    c = matrix()
    built(add, target)(wrap(matrix()), np.broadcast_to(np.float32(1), (3, 4)), wrap(c))
    np.testing.assert_array_equal(c, matrix() * 2 + 1)


@either_target
def test_empty_arrays_never_overlap(target):
    empty = matrix(0, 4)
    assert built(add, target)(empty, empty, empty) is None


@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
def test_contiguous_arrays_are_not_copied(wrap):
    kernel, arrays = built(add), [wrap(matrix(500, 500)) for _ in range(3)]
    tracemalloc.start()
    kernel(*arrays)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100_000


def test_usual_calls_stay_out_of_python(monkeypatch):
    monkeypatch.delattr(native_kernel, "BoundArguments")
    c, x = matrix(), np.ones(2, "float32")
    built(add)(tirjit.nd.array(matrix()), read_only(pickle.loads(pickle.dumps(matrix()))), c)
    built(scale)(x, 2, 1.5, True)
    built(scale)(Foreign(x), np.int64(2), 1, np.False_)
    halves = np.arange(8, dtype="int32")
    built(split)(halves[:4], halves[4:6], halves[6:])
    assert (c[2, 3], x[1], built(total)(np.ones(2))) == (33, -1.5, 2)
    assert halves[4:].tolist() == [0, 2, 1, 3]


def test_calls_keep_no_references():
    kernel, x = built(scale), np.ones(1, "float32")
    before = [sys.getrefcount(each) for each in (x, None, NotImplemented)]
    for _ in range(500):
        kernel(x, 1, 1.0, False)
        kernel(x, 1, 1, False)
    after = [sys.getrefcount(each) for each in (x, None, NotImplemented)]
    np.testing.assert_allclose(after, before, atol=100)


def test_threads_share_a_kernel():
    kernel = built(add)

    def work(size):
        a, c = np.ones((size, 50), "float32"), np.zeros((size, 50), "float32")
        for _ in range(200):
            kernel(a, a, c)
        return set(c.flat)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(1, 9))) == [{400}] * 8


@either_target
@pytest.mark.parametrize(
    ("second", "error", "message"),
    [
        (matrix(dtype="float64"), TypeError, "`B` of `add` must have dtype float32, got float64"),
        (matrix(dtype="int32"), TypeError, "`B`.*float32, got int32"),
        (matrix(dtype=object), TypeError, "`B`.*float32, got object"),
        (matrix().ravel(), ValueError, r"`B`.*2 dimension.*\(m, n\), got 1"),
        (matrix(3, 5), ValueError, r"`B`.*\(3, 4\), got \(3, 5\)\n.*n = 4 \(from `A`\)"),
        (matrix().tolist(), TypeError, "`B`.*must be an array, got list"),
        (None, TypeError, "`B`.*must be an array"),
    ],
)
def test_wrong_array_is_named_before_anything_is_written(target, second, error, message):
    c = matrix()
    with pytest.raises(error, match=message) as raised:
        built(add, target)(matrix(), second, c)
    assert isinstance(raised.value, tirjit.TVMError)
    np.testing.assert_array_equal(c, matrix())


@either_target
def test_wrong_count_and_unwritable_outputs(target):
    kernel, a = built(add, target), matrix()
    with pytest.raises(TypeError, match=r"3 argument\(s\) \(A, B, C\), got 2"):
        kernel(a, a)
    for output in (read_only(matrix()), Foreign(read_only(matrix()))):
        with pytest.raises(ValueError, match="`C`.*read-only"):
            kernel(a, a, output)
    for strides in [(0, 4), (8, 4)]:
        with pytest.raises(ValueError, match="`C`.*overlap each other"):
            kernel(a, a, as_strided(matrix(), strides=strides))


@either_target
def test_overlap_is_refused_under_noalias(target):
    memory = matrix(6, 4)
    for output in (memory[:3], memory[2:5], memory[::2]):
        with pytest.raises(ValueError, match="`C` and `A`.*overlap"):
            built(add, target)(memory[:3], matrix(), output)
    np.testing.assert_array_equal(memory, matrix(6, 4))


@either_target
def test_interleaved_views_do_not_overlap(target):
    memory = matrix(6, 4)
    built(add, target)(memory[::2], memory[::2], memory[1::2])
    np.testing.assert_array_equal(memory[1::2], matrix(6, 4)[1::2] + 2 * memory[::2])


@either_target
def test_overlapped_input_is_copied_without_noalias(target):
    x = np.arange(5, dtype="int32")
    built(reverse, target)(x[:4], x[1:])
    assert x.tolist() == [0, 3, 2, 1, 0]
    with pytest.raises(ValueError, match="`Even` and `Odd`.*overlap"):
        built(split, target)(np.zeros(4, "int32"), x[:2], x[1:3])


@either_target
def test_size_expression_is_checked_against_a_later_definition(target):
    with pytest.raises(ValueError, match=r"`A`.*\(4,\), got \(5,\)\n.*n = 2 \(from `Even`\)"):
        built(split, target)(np.zeros(5, "int32"), np.zeros(2, "int32"), np.zeros(2, "int32"))


def test_size_operators_agree_with_python_in_the_launcher(monkeypatch):
    def size(n, choose, least, truncated):
        return choose(n >= 3, n % 3, n // -2 + 9) + least(n, 4) + truncated(n - 5, 2) + (n << 1) + 3

    n = tir.Var("n", "int64")
    extent = size(n, tir.if_then_else, tir.min, tir.truncdiv)
    function = tir.PrimFunc([n, tir.decl_buffer((extent,), "int8", "A")], tir.Evaluate(0))
    kernel = built(function)
    sizes = [size(n, np.where, min, lambda a, b: int(a / b)) for n in range(8)]
    for n, right in enumerate(sizes):
        with pytest.raises(ValueError, match=rf"\({right},\), got \({right + 1},\)"):
            kernel(n, np.zeros(right + 1, "int8"))
    monkeypatch.delattr(native_kernel, "BoundArguments")
    for n, right in enumerate(sizes):
        kernel(n, np.zeros(right, "int8"))


@either_target
def test_scalars(target):
    kernel, x = built(scale, target), np.ones(2, "float32")
    kernel(x, 2, 3.0, False)
    kernel(x, np.int64(2), 2, np.True_)
    kernel(x, tir.const(2), np.float16(0.5), 0)
    for arguments, error, message in [
        ((2.0, 1.0, False), TypeError, "`n`.*int32, got float"),
        ((2**32 + 2, 1.0, False), ValueError, "`n`.*2147483647, got 4294967298"),
        ((2**64 + 2, 1.0, False), ValueError, "`n`.*2147483647"),
        ((3, 1.0, False), ValueError, r"`A`.*\(3,\), got \(2,\)"),
        ((2, "1", False), TypeError, "`factor`.*float32, got str"),
        ((2, 1.0, 2), ValueError, "`negate`"),
    ]:
        with pytest.raises(error, match=message):
            kernel(x, *arguments)
    assert x.tolist() == [-3, -3]


@either_target
@pytest.mark.parametrize("dtype", [DataType(name) for name in SCALAR_NAMES])
def test_every_dtype_goes_in_and_comes_out(target, dtype):
    value, buffer = tir.Var("value", dtype), tir.decl_buffer((), dtype, "A")
    body = tir.SeqStmt([tir.BufferStore(buffer, value, ()), tir.Evaluate(tir.ret(value))])
    kernel = built(tir.PrimFunc([value, buffer], body, PrimType(dtype)), target)
    for given in (0.1, -np.inf) if dtype.is_float else dtype.limits:
        cell = np.zeros((), dtype.numpy)
        assert kernel(given, cell) == cell.item() == np.array(given, dtype.numpy).item()


@either_target
def test_vector_dtype(target):
    buffer = tir.decl_buffer((2,), "int32x4", "A")
    kernel = built(tir.PrimFunc([buffer], tir.BufferStore(buffer, buffer[0], [1])), target)
    array = tirjit.nd.empty((2,), "int32x4").copyfrom(matrix(2, 4))
    kernel(array)
    assert array.numpy().tolist() == [[0, 1, 2, 3]] * 2
    with pytest.raises(ValueError, match=r"\(2, 4\), got \(2, 3\)"):
        kernel(matrix(2, 3, "int32"))


@either_target
def test_declared_strides_and_offsets(target):
    kernel, wide = built(strided, target), matrix(2, 7, "int32")
    for a, row in [
        (wide[:, 1:4], 7),
        (unaligned(wide)[:, :3], 7),
        (wide[:, :3].copy(), 3),
        (np.asfortranarray(wide[:, :3]), 3),
        (wide[::-1, :3], 3),
    ]:
        memory = np.zeros((2, 8), "int32")
        kernel(a, memory[:, :6:2])
        np.testing.assert_array_equal(memory[:, :6:2], a + row * 100)
        assert np.count_nonzero(memory) == 6
    with pytest.raises(ValueError, match=r"`B`.*strides \(8, 2\), got \(3, 1\)"):
        kernel(wide[:, :3], matrix(2, 3, "int32"))


@either_target
def test_bare_handle_must_hold_the_buffers_laid_over_it(target):
    data, n = tir.Var("data", PointerType(PrimType("int32"))), tir.Var("n")
    view = tir.decl_buffer((n,), "int32", "A", data)
    body = tir.DeclBuffer(view, tir.BufferStore(view, 7, [n - 1]))
    kernel, x = built(tir.PrimFunc([data, n], body), target), matrix(2, 2, "int32")
    kernel(x, 3)
    with pytest.raises(ValueError, match="`data`.*20 bytes, got 16"):
        kernel(x, 5)
    with pytest.raises(TypeError, match="`data`.*int32, got float32"):
        kernel(matrix(), 1)
    assert x.tolist() == [[0, 1], [7, 3]]


@either_target
@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
def test_kernel_failures(target, wrap):
    kernel, a, b = built(gather, target), wrap(np.zeros(4, "int32")), np.zeros(1, "int32")
    with pytest.raises(IndexError, match="9.*`A`"):
        kernel(a, np.array([9], "int32"), b)
    with pytest.raises(AssertionError, match="not three"):
        kernel(a, np.array([3], "int32"), b)


def test_size_that_wraps_round_to_the_right_one_is_refused():
    n = tir.Var("n", "int64")
    kernel = built(tir.PrimFunc([n, tir.decl_buffer((n * 4,), "int8")], tir.Evaluate(0)))
    for call in (kernel, kernel.njit):
        call(1, np.zeros(4, "int8"))
        with pytest.raises(ValueError, match="must be int64 from"):
            call(2**62 + 1, np.zeros(4, "int8"))


def test_division_of_a_size_by_zero_gives_zero():
    n = tir.Var("n", "int64")
    kernel = built(tir.PrimFunc([n, tir.decl_buffer((8 // n,), "int8")], tir.Evaluate(0)))
    for call in (kernel, kernel.njit):
        call(0, np.zeros(0, "int8"))
        with pytest.raises(ValueError, match=r"\(0,\), got \(8,\)"):
            call(0, np.zeros(8, "int8"))

import gc
import math
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import tirjit
from tirjit import te, topi
from tirjit.backends.calling import native_kernel, results
from tirjit.error import TirjitError


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


@tirjit.jit
def dense(x, w):
    k = te.reduce_axis((0, x.shape[1]))
    y = te.compute((x.shape[0], w.shape[1]), lambda i, j: te.sum(x[i, k] * w[k, j], axis=k))
    return te.compute(y.shape, lambda i, j: te.max(y[i, j], 0.0))


@tirjit.jit
def scaled(x, factor=2):
    return x * factor


@tirjit.jit
def flipped(x):
    return te.compute(x.shape, lambda i: x[x.shape[0] - 1 - i])


class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_shape_and_dtype_gets_its_kernel(dtype):
    for columns in (5, 3, 5):
        x, w = numbers(4, 7, dtype=dtype), numbers(7, columns, dtype=dtype)
        result = dense(x, w)
        assert type(result) is np.ndarray and result.dtype == dtype
        assert result.ctypes.data % 64 == 0
        np.testing.assert_allclose(result, np.maximum(x @ w, 0), atol=1e-5)


@pytest.mark.parametrize(
    "form", [np.asfortranarray, tirjit.nd.array, Foreign, lambda x: x.astype(">f4")]
)
def test_any_array_by_position_or_keyword(form):
    x, w = numbers(4, 7), numbers(7, 5)
    for result in (dense(form(x), form(w)), dense(form(x), w), dense(w=form(w), x=x)):
        np.testing.assert_allclose(result, np.maximum(x @ w, 0), atol=1e-5)


def test_sizes_are_ints_and_scalars_take_the_tensors_dtype():
    @tirjit.jit
    def attenuated(x):
        y = topi.nn.softmax(x @ topi.transpose(x))
        assert {type(size) for size in (*x.shape, *y.shape)} == {int} and y.shape == (3, 3)
        return y * (1 / x.shape[1]) * x.shape[0] ** -0.5 + 0.1

    x = numbers(3, 7, dtype="float64")
    scores = np.exp(x @ x.T)
    expected = scores / scores.sum(1, keepdims=True) / 7 / math.sqrt(3) + 0.1
    np.testing.assert_allclose(attenuated(x), expected, rtol=1e-12)
    assert isinstance(te.placeholder((3,)).shape[0], tirjit.tir.IntImm)


def test_other_arguments_specialize_by_type_and_value():
    x = np.arange(1, 4, dtype="int32")
    for factor in (3, 3, 3.0, float(3), 0.0, -0.0, 4):
        result, expected = scaled(x, factor), x * factor
        assert result.dtype.kind == expected.dtype.kind and (result == expected).all()
        assert (np.signbit(result) == np.signbit(expected)).all()
    assert (scaled(x) == 2 * x).all() and (scaled(x, factor=5) == 5 * x).all()


def test_a_call_is_never_taken_for_the_one_before():
    @tirjit.jit
    def mixed(x, y=1.0, z=2.0):
        y = y[0] if isinstance(y, tuple | list) else y
        return x * y - z, x * y

    x, other, factors = np.ones(2, "int32"), np.full(2, 5, "int32"), [1]
    calls = [((x, 3), {}), ((x,), {"z": 3}), ((x,), {"y": 3}), ((x, 3.0), {}), ((x, other), {})]
    calls += [((x, (3,)), {}), ((x, (3.0,)), {}), ((x, factors), {}), ((x, factors), {})]
    for arguments, keywords in calls:
        factors[0] += 1
        for _ in range(2):
            got, expected = mixed(*arguments, **keywords), mixed.function(*arguments, **keywords)
            assert [repr(each.tolist()) for each in got] == [repr(e.tolist()) for e in expected]


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16, "uint8", "bool"])
def test_narrow_dtypes(dtype):
    x = np.array([1, 0, 0], dtype)
    for _ in range(2):
        assert flipped(x).dtype == dtype and (flipped(x) == x[::-1]).all()


def test_a_numpy_float_is_passed_at_run_time():
    times = tirjit.jit(lambda x, factor: x * factor)
    for factor in np.float32([2, 3]):
        assert (times(numbers(3), factor) == numbers(3) * factor).all()
    assert len(times.variants[2,]) == 1


def test_a_list_of_arrays_is_not_an_array():
    @tirjit.jit
    def joined(parts):
        return topi.concatenate(parts * 2) if isinstance(parts, list) else parts

    x = numbers(3)
    assert [len(joined(each)) for each in ([x], x, [x], [x, x])] == [6, 3, 6, 12]


def test_inputs_repeats_scalars_and_nothing_as_results():
    @tirjit.jit
    def several(x, empty):
        y, k = x + 1, te.reduce_axis((0, x.shape[0]))
        return x, y, y, te.sum(x[k], axis=k), empty * 2, topi.sum(empty)

    x = np.arange(4, dtype="float32")
    same, first, second, total, empty, zero = several(x, numbers(0, 2))
    assert (same == x).all() and (first == x + 1).all() and (second == x + 1).all()
    assert not np.shares_memory(same, x) and not np.shares_memory(first, second)
    assert (total.shape, total, empty.shape, zero) == ((), 6, (0, 2), 0)


def test_out_may_be_strided_or_overlap_an_input():
    x = np.arange(100, dtype="float32")
    for out in (np.empty(100, "f"), np.empty(200, "f")[::2], tirjit.nd.empty((100,))):
        assert flipped(x, out=out) is out and (np.asarray(out) == x[::-1]).all()
    assert flipped(x, out=x) is x and x.tolist() == list(range(99, -1, -1))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: flipped(x, out=numbers(4)), ValueError, r"`out` of `flipped`.*\(3,\)"),
        (lambda x: flipped(x, out=x.astype("d")), TypeError, "`out`.*float32"),
        (lambda x: flipped(x, out=(x, x)), TypeError, "1 result"),
        (lambda x: flipped(x, x), TypeError, "too many"),
        (lambda x: flipped(x.astype(complex)), TypeError, "`te` has no complex"),
        (
            lambda x: tirjit.jit(lambda x: topi.full((te.var(),), "int8", 0))(x),
            TypeError,
            "constant",
        ),
        (lambda x: tirjit.jit("llvm"), TypeError, "takes a function"),
    ],
)
def test_mistakes_are_named(call, error, words):
    flipped(numbers(3))
    with pytest.raises(error, match=words) as caught:
        call(numbers(3))
    assert isinstance(caught.value, TirjitError)


def test_a_repeated_call_runs_no_python():
    scaled = tirjit.jit(lambda x, scale, y, mode: (x * scale, y + len(mode)))
    x, y, out = numbers(3), numbers(4), (numbers(3), numbers(4))
    entered = []
    for keywords in ({}, {"out": out}):
        for _ in range(2):  # With an empty cache, the second call compiles the shortcut.
            scaled(x, 1000, **keywords, y=y, mode="ab")
        scale, mode = int("1000"), "".join("ab")  # Equal to those, but other objects.
        sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame))
        first, second = scaled(x, scale, **keywords, y=y, mode=mode)
        sys.setprofile(None)
        assert (first == x * 1000).all() and (second == y + 2).all()
    assert not entered or not results.REUSES_MEMORY


def test_keywords_are_matched_by_name():
    difference, x, y = tirjit.jit(lambda a, b, c=1.0: (a - b) * c), numbers(3), np.ones(3, "f")
    for _ in range(3):
        assert (difference(a=x, b=y) == x - y).all()
        assert (difference(b=x, a=y) == y - x).all()
        assert (difference(b=x, a=y, c=2.0) == (y - x) * 2).all()
        assert (difference(b=x, out=np.empty_like(x), a=y) == y - x).all()
        assert (difference(x, y) == x - y).all()
        assert (difference(x, b=y) == x - y).all()


def test_a_failure_in_the_kernel_is_raised():
    pick = tirjit.jit(lambda x, at: te.compute(at.shape, lambda i: x[at[i]]))
    assert pick(numbers(3), np.array([2])) == numbers(3)[2]
    with pytest.raises(IndexError):
        pick(numbers(3), np.array([3]))


def test_memory_is_reused_only_when_nothing_refers_to_it():
    x = np.ones(9, "float32")
    holders = [lambda y: y, lambda y: y[2:][::2], memoryview, np.from_dlpack, tirjit.nd.from_dlpack]
    held = [hold(scaled(x * number)) for number, hold in enumerate(holders)]
    assert len({scaled(-x).ctypes.data for _ in range(8)}) == 1
    assert [np.asarray(each)[0] for each in held] == [0, 2, 4, 6, 8]
    spoiled = scaled(x)
    spoiled.flags.writeable = False
    del spoiled
    assert scaled(x).flags.writeable


def test_calls_leak_no_references():
    negated = tirjit.jit(lambda x: -x)
    x, out, strided = numbers(3), numbers(3), numbers(6)[::2]
    counts = []
    for _ in range(4):
        for result in (
            negated(x),
            negated(x, out=None),
            negated(x, out=out),
            negated(x, out=strided),
        ):
            assert (result == -x).all()
        assert (negated(strided) == x).all()
        counts.append([sys.getrefcount(each) for each in (x, out, strided)])
    assert counts == counts[:1] * 4
    function, negated = weakref.ref(negated), None
    gc.collect()
    assert function() is None


def test_calls_with_several_results_leak_no_references():
    both = tirjit.jit(lambda x: (-x, x + x))
    x, other, out = numbers(3), numbers(4), (numbers(3), numbers(3))
    counts = []
    for _ in range(4):
        held = [both(x) for _ in range(5)]  # More than a pool keeps.
        assert both(x, out=out) is out and len(both(other)) == len(both(x, out=[*out])) == 2
        assert all((first == -x).all() and (second == x + x).all() for first, second in held)
        last = weakref.ref(held[-1][1])
        del held
        assert last() is None
        counts.append([sys.getrefcount(each) for each in (x, out, *out)])
    assert counts == counts[:1] * 4


@pytest.mark.skipif(not results.REUSES_MEMORY, reason="this Python keeps none")
def test_kept_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(results, "MOST_BYTES_KEPT", 1 << 20)
    pools = [results.ResultPool((300_000,), np.dtype("uint8")) for _ in range(8)]
    for pool in pools:
        pool.take()
    assert [len(pool._blocks) for pool in pools] == [0] * 5 + [1] * 3


def test_threads_get_their_own_results():
    double = tirjit.jit(lambda x: x + x)

    def work(number):
        x = np.full(64 + number % 2, number, "float32")
        return all((double(x) == 2 * number).all() for _ in range(500))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))


def test_threads_get_their_own_numbers():
    total = tirjit.jit(lambda x: (x.sum(), float(x[0])))

    def work(number):
        x = np.full(4096, number, "float32")
        return all(total(x) == (4096 * number, number) for _ in range(500))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))


def test_a_function_that_gives_not_implemented_runs_once():
    log = []
    function = tirjit.jit(lambda x: log.append(x) or NotImplemented)
    assert all(function(1) is NotImplemented for _ in range(4)) and len(log) == 4


def test_a_list_from_outside_reaches_an_operator():
    order = [1, 0]
    turned = tirjit.jit(lambda x: topi.transpose(x, order), target="interpreter")
    assert turned(numbers(2, 3)).shape == (3, 2)
    order.reverse()
    assert turned(numbers(2, 3)).shape == (2, 3)


def test_nesting_methods_options_and_pickling():
    class Model:
        @tirjit.jit(target="interpreter")
        def forward(self, x):
            return scaled(flipped(x), 3)

    assert Model().forward(np.float32([1, 2])).tolist() == [6, 3]
    assert pickle.loads(pickle.dumps(dense)) is dense


def test_the_kernel_its_schedule_and_its_source():
    x, w = numbers(4, 7), numbers(7, 5)
    assert [each.name for each in dense.prim_func(x, w).buffer_map.values()] == ["x", "w", "out"]
    out = np.empty((4, 5), "float32")
    tirjit.build(dense.schedule(x, w).mod)(x, w, out)
    assert (out == dense(x, w)).all() and "def dense" in dense.get_source(x, w)


def test_a_changed_closure_is_seen():
    offset = 1
    shifted = tirjit.jit(lambda x: x + offset)
    assert shifted(np.zeros(1)) == 1
    offset = 2
    assert shifted(np.zeros(1)) == 2


@pytest.mark.parametrize("results", [1, 2])
@pytest.mark.parametrize("has_out", [False, True])
def test_a_kernel_that_fails_runs_once(results, has_out, monkeypatch):
    @tirjit.jit
    def gather(at, x):
        made = tuple(te.compute(at.shape, lambda i: x[at[i]]) for _ in range(results))
        return made if results > 1 else made[0]

    for _ in range(2):  # From now on, even a first call has a launcher.
        scaled(numbers(3))
    launches, make_launch = [], native_kernel.make_launch

    def counted(*arguments):
        launch = make_launch(*arguments)
        return lambda *given: launches.append(given) or launch(*given)

    monkeypatch.setattr(native_kernel, "make_launch", counted)
    x, outs = np.float32([5, 6]), tuple(np.empty(1, "float32") for _ in range(results))
    options = {"out": outs if results > 1 else outs[0]} if has_out else {}
    for _ in range(3):  # By the slow way first, and then by the quick ones.
        with pytest.raises(IndexError, match="7"):
            gather(np.array([7]), x, **options)
        assert len(launches) == 1
        assert (np.array(gather(np.array([1]), x, **options)) == 6).all()
        launches.clear()

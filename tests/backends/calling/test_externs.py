import numba
import numpy as np
import pytest

import tirjit
from support.callees import built
from tirjit.backends.calling import registry
from tirjit.script import tir as T

either_target = pytest.mark.parametrize("target", ["llvm", "interpreter"])


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(registry, "_functions", {})


@T.prim_func
def rows(A: T.Buffer((4, 3), "float32"), B: T.Buffer((4, 3), "float32"), S: T.Buffer(4, "float32")):
    for i in range(4):
        S[i] = T.call_extern(
            "float32", "row", A.access_ptr("r", offset=i * 3), T.address_of(B[i, 0]), 3, 0.5
        )


def row(source, destination, count, factor):
    view = numba.carray(destination, count)
    for j in range(count):
        view[j] = source[j] * factor
    return destination[0] + count


compiled_row = numba.njit(row)


def run_rows(kernel):
    a = np.arange(12, dtype="float32").reshape(4, 3)
    a.flags.writeable = False
    b, s = np.zeros((4, 3), "float32"), np.zeros(4, "float32")
    kernel(a, b, s)
    return a, b, s


@either_target
@pytest.mark.parametrize("function", [row, compiled_row])
def test_pointers_scalars_and_result(target, function):
    tirjit.register_func("row", function)
    a, b, s = run_rows(built(rows, target))
    np.testing.assert_array_equal(b, a / 2)
    np.testing.assert_array_equal(s, a[:, 0] / 2 + 3)


def test_extern_under_njit():
    tirjit.register_func("row", compiled_row)
    a, b, _ = run_rows(built(rows).njit)
    np.testing.assert_array_equal(b, a / 2)


@either_target
def test_name_is_looked_up_at_each_call(target):
    with pytest.raises(KeyError, match="registered as `row`"):
        run_rows(built(rows, target))
    for value in (1, 2):

        @tirjit.register_global_func("row", override=True)
        def fill(source, destination, count, factor):
            destination[:count] = value

        assert (run_rows(built(rows, target))[1] == value).all()


@either_target
def test_exception_stops_the_kernel_and_reaches_the_caller(target):
    calls = []
    tirjit.register_func("row", lambda *arguments: calls.append(1) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run_rows(built(rows, target))
    assert len(calls) == 1


@numba.njit
def failing(source, destination, count, factor):
    if count:
        raise ValueError
    return 0.0


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (failing, "`row`"),
        (numba.njit(lambda source: 0), "`row` does not compile"),
        (lambda *arguments: "text", "`row` must return float32"),
        (lambda source, *others: source[:], "no end"),
    ],
)
def test_faulty_function_is_an_error(function, message):
    tirjit.register_func("row", function)
    with pytest.raises(tirjit.TVMError, match=message):
        run_rows(built(rows))


def test_registry():
    assert tirjit.register_func(row) is tirjit.get_global_func("row") is row
    assert tirjit.get_global_func("other", allow_missing=True) is None
    with pytest.raises(ValueError, match="override=True"):
        tirjit.register_func("row", print)


def test_python_function_in_a_parallel_loop():
    @T.prim_func
    def halves(A: T.Buffer((64,), "float16"), B: T.Buffer((64,), "float16")):
        for i in T.parallel(64):
            B[i] = T.call_pure_extern("float16", "invert", "label", A[i])

    tirjit.register_func("invert", lambda label, value: len(label) / float(value))
    a, b = np.full(64, 2, "float16"), np.zeros(64, "float16")
    built(halves)(a, b)
    assert (b == 2.5).all()
    a[-1] = 0
    with pytest.raises(ZeroDivisionError):
        built(halves)(a, b)


def test_a_replaced_extern_is_called_from_then_on():
    @T.prim_func
    def main(A: T.Buffer((1,), "int32")):
        A[0] = T.call_extern("int32", "test.answer")

    lib, x = tirjit.build(main), np.zeros(1, "int32")
    for answer, function in enumerate([numba.njit(lambda: 0), lambda: 1, numba.njit(lambda: 2)]):
        tirjit.register_func("test.answer", function, override=True)
        lib(x)
        assert x[0] == answer

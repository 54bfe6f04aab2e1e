import numpy as np
import pytest

import tirjit
from tirjit.script import ir as I, tir as T

either_target = pytest.mark.parametrize("target", ["interpreter", "llvm"])


@I.ir_module
class Calls:
    @T.prim_func(private=True)
    def ramp(a: T.handle, n: T.int32, first: T.int64):
        A = T.match_buffer(a, (n,), "int32")
        for i in range(n):
            A[i] = T.Cast("int32", first) + i

    @T.prim_func(private=True)
    def tail(A: T.Buffer((4,), "int32"), first: T.int32):
        Calls.ramp(T.address_of(A[1]), 3, first)

    @T.prim_func(private=True)
    def find(A: T.Buffer((4,), "int32"), wanted: T.int32) -> T.int32:
        for i in range(4):
            if A[i] == wanted:
                return i
            A[i] = A[i] + 100
        return -1

    @T.prim_func(private=True)
    def bump(a: T.handle) -> T.int32:
        Count = T.decl_buffer((1,), "int32", data=a)
        Count[0] = Count[0] + 1
        return Count[0]

    @T.prim_func
    def rows(X: T.Buffer((3, 4), "int32")):
        for i in T.parallel(3):
            Calls.tail(X.access_ptr("w", offset=i * 4), i * 10)

    @T.prim_func
    def windows(X: T.Buffer((3, 4), "int32")):
        for i in range(3):
            with T.block("row"):
                vi = T.axis.spatial(3, i)
                Row = T.match_buffer(X[vi, 0:4], (4,), "int32")
                Calls.tail(Row.data, Row[3])

    @T.prim_func
    def searches(X: T.Buffer((3, 4), "int32")):
        X[2, 0] = Calls.find(X.data, 2) * 10 + Calls.find(T.address_of(X[1, 0]), 99)

    @T.prim_func
    def order(X: T.Buffer((3, 4), "int32")):
        X[0, 1] = X[0, 0] + Calls.bump(X.data) * 10 + X[0, 0] * 100
        if X[0, 0] < 0 and Calls.bump(X.data) > 0:
            X[0, 2] = -1
        X[0, 3] = T.if_then_else(X[0, 0] > 0, Calls.bump(X.data), Calls.bump(X.data) * 2)
        while Calls.bump(X.data) < 5:
            X[1, 0] = X[1, 0] * 2
        for i in range(Calls.bump(X.data) - 4):
            X[2, i] = Calls.bump(X.data)

    @T.prim_func
    def prefix(X: T.Buffer((3, 4), "int32"), n: T.int32):
        Calls.ramp(T.address_of(X[2, 0]), n, 0)


@pytest.fixture(scope="module")
def native():
    return tirjit.build(Calls)


@pytest.mark.parametrize("name", ["rows", "windows", "searches", "order"])
def test_native_calls_agree_with_the_interpreter(native, name):
    start = np.arange(12, dtype="int32").reshape(3, 4)
    expected, actual = start.copy(), start.copy()
    tirjit.build(Calls, target="interpreter")[name](expected)
    native[name](actual)
    assert actual.tolist() == expected.tolist() != start.tolist()


def test_a_callee_stays_within_the_memory_of_its_caller(native):
    x = np.zeros((4, 4), "int32")
    native["prefix"](x[:3], 4)
    with pytest.raises(IndexError, match="`X`"):
        native["prefix"](x[:3], 6)
    assert x[2:].tolist() == [[0, 1, 2, 3], [0, 0, 0, 0]]


def test_private_callees_are_not_built():
    names = {name.name_hint for name in tirjit.lower(Calls).functions}
    assert names == {"rows", "windows", "searches", "order", "prefix"}


def test_recursion_is_an_error():
    @I.ir_module
    class Countdown:
        @T.prim_func
        def main(n: T.int32):
            if n > 0:
                Countdown.main(n - 1)

    with pytest.raises(tirjit.TVMError, match=r"recursive \(main -> main\)"):
        tirjit.build(Countdown)


@either_target
def test_a_pointer_tells_no_size(target):
    @I.ir_module
    class Unsized:
        @T.prim_func(private=True)
        def clear(a: T.handle):
            n = T.int32()
            A = T.match_buffer(a, (n,), "int32")
            A[n - 1] = 0

        @T.prim_func
        def main(X: T.Buffer((4,), "int32")):
            Unsized.clear(X.data)

    with pytest.raises(tirjit.TVMError, match="does not tell the size `n`"):
        tirjit.build(Unsized, target=target)(np.ones(4, "int32"))

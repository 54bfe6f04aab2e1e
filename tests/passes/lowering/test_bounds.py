"""An access is proven in bounds, refused at build, or checked when it runs."""

import numpy as np
import pytest

import tirjit
from tirjit import tir
from tirjit.ir import IRModule, structural_equal
from tirjit.ir.traversal import find
from tirjit.tir.transform import InsertBoundsChecks

HEAD = """
@T.prim_func
def kernel(a: T.handle, b: T.handle, S: T.Buffer((10,)), J: T.Buffer((10,), "int32")):
    n, m = T.int32(), T.int32()
    A = T.match_buffer(a, (n,))
    B = T.match_buffer(b, (n, m))
"""


def kernel(body):
    return tirjit.script.from_source(HEAD + "".join(f"    {line}\n" for line in body.split("; ")))


def arguments(n=4, m=3, indices=range(10)):
    shapes = ((n,), (n, m), (10,))
    return [*(np.zeros(shape, np.float32) for shape in shapes), np.array(indices, np.int32)]


def is_checked(function):
    return any(call.intrinsic == "checked_index" for call in find(function, tir.Call))


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(n): A[n - 1 - i] = 1.0",
        "for i in range(n - 1): A[i + 1] = A[i]",
        "for i in range(n * m): B[i // m, i % m] = 1.0",
        "for i in range(n): A[i] = T.if_then_else(1 <= i and i < n - 1, A[i - 1] + A[i + 1], 0.0)",
        "for i in range(n): A[T.min(i + 1, n - 1)] = 1.0",
        "for i in range(10): S[J[i] % 10] = S[T.max(T.min(J[i], 9), 0)] + S[J[i] & 7]",
        "for i in range(12): S[T.if_then_else(i < 10, i, 19 - i)] = S[i >> 1]",
        "for i in range(10):;     k = J[i];     if 0 <= k and k < n: A[k] = 1.0",
        "for i, j in T.grid((n + 3) // 4, 4):;     if i * 4 + j < n: A[i * 4 + j] = 1.0",
        "for i in range(n):;     for j in range(i): A[i - j] = 1.0",
        "assert n >= 3, 'short'; A[2] = 1.0",
        "S[2:10] = S[0:8]",
    ],
)
def test_safe_accesses_carry_no_checks(body):
    assert not is_checked(tirjit.lower(kernel(body))["kernel"])


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ("for i in range(11): S[i] = 1.0", "S"),
        ("for i in range(n): A[i + 1] = 1.0", "A"),
        ("for i in range(n): A[i] = A[i - 1]", "A"),
        ("for i, j in T.grid(n, m): B[i, j + 1] = 1.0", "B"),
        ("for i in range(16):;     if i < 12: S[i] = 1.0", "S"),
        ("for i, j in T.grid(3, 4): S[i * 4 + j] = 1.0", "S"),
        ("for i in range(40): S[i % 11] = 1.0", "S"),
        ("if J[0] > 0: S[10] = 1.0", "S"),
        ("S[T.Ramp(4, 1, 8)] = T.Broadcast(T.float32(1), 8)", "S"),
        ("V = T.decl_buffer((11,), 'float32', data=S.data); V[0] = 1.0", "S"),
        ("with T.block('b'):;     W = T.match_buffer(S[0:4], (4,));     W[4] = 1.0", "W"),
    ],
)
def test_a_certain_miss_does_not_build(body, name):
    with pytest.raises(IndexError, match=f"`{name}` is accessed out of bounds"):
        tirjit.build(kernel(body))


@pytest.mark.parametrize(
    ("body", "bad"),
    [
        ("for i in range(10): S[J[i]] = 1.0", {"indices": [0] * 9 + [10]}),
        ("for i in T.vectorized(4): A[i] = S[J[i]]", {"indices": [-1] * 10}),
        ("for i in T.parallel(n): A[i] = S[i]", {"n": 11}),
        ("for i in range(m): A[i] = 1.0", {"m": 5}),
        ("A[0] = 1.0", {"n": 0}),
        ("S[0:4] = S[J[0:4]]", {"indices": [0, 1, 12, 3] + [0] * 6}),
        (
            "V = T.decl_buffer((n,), 'float32', data=S.data); for i in range(n): V[i] = 1.0",
            {"n": 11},
        ),
    ],
)
def test_a_possible_miss_is_caught_when_it_happens(body, bad):
    built = tirjit.build(kernel(body))
    built(*arguments())
    with pytest.raises(IndexError, match="`[SA]`"):
        built(*arguments(**bad))


def test_checking_twice_adds_nothing():
    once = InsertBoundsChecks()(IRModule.from_expr(kernel("for i in range(m): A[J[i]] = 1.0")))
    assert is_checked(once["kernel"]) and structural_equal(InsertBoundsChecks()(once), once)


def test_lowered_tiles_are_proven_again():
    body = "for i, t in T.grid(n, (m + 7) // 8):;     for j in T.vectorized(8):;         if t * 8 + j < m: B[i, t * 8 + j] = A[i]"  # noqa: E501
    assert not is_checked(InsertBoundsChecks()(tirjit.lower(kernel(body)))["kernel"])


def test_checked_builds_check_even_what_is_proven():
    function = kernel("for i in range(n): A[i] = 1.0")
    plain, checked = tirjit.build(function), tirjit.build(function, checked=True)
    assert plain.get_source("python") != checked.get_source("python")
    checked(*(given := arguments()))
    assert (given[0] == 1).all()


def test_code_that_a_product_of_sizes_makes_dead_is_no_miss():
    kernel = tirjit.script.from_source("""
@T.prim_func
def f(a: T.handle):
    n = T.int64()
    A = T.match_buffer(a, (n, n), "int32")
    if n <= 0:
        for i in range(n * n - n):
            A[i // n, 0] = 5
""")
    tirjit.build(kernel)(array := np.zeros((2, 2), "int32"))
    assert not array.any()

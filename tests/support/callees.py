"""Small kernels with every kind of parameter, each built once."""

from functools import cache

import tirjit
from tirjit.script import tir as T

__all__ = ["add", "built", "gather", "reverse", "scale", "split", "strided", "total"]


@cache
def built(function, target="llvm"):
    return tirjit.build(function, target=target)["main"]


@T.prim_func
def add(a: T.handle, b: T.handle, c: T.handle):
    T.func_attr({"tir.noalias": True})
    m, n = T.int64(), T.int64()
    A = T.match_buffer(a, (m, n), "float32")
    B = T.match_buffer(b, (m, n), "float32")
    C = T.match_buffer(c, (m, n), "float32")
    for i, j in T.grid(m, n):
        C[i, j] = C[i, j] + A[i, j] + B[i, j]


@T.prim_func
def reverse(A: T.Buffer((4,), "int32"), B: T.Buffer((4,), "int32")):
    for i in range(4):
        B[i] = A[3 - i]


@T.prim_func
def split(a: T.handle, b: T.handle, c: T.handle):
    n = T.int32()
    A = T.match_buffer(a, (n * 2,), "int32")
    Even = T.match_buffer(b, (n,), "int32")
    Odd = T.match_buffer(c, (n,), "int32")
    for i in range(n):
        Even[i] = A[i * 2]
        Odd[i] = A[i * 2 + 1]


@T.prim_func
def scale(a: T.handle, n: T.int32, factor: T.float32, negate: T.bool):
    A = T.match_buffer(a, (n,), "float32")
    for i in range(n):
        A[i] = A[i] * T.Select(negate, -factor, factor)


@T.prim_func
def total(A: T.Buffer((2,), "float64")) -> T.float64:
    T.evaluate(T.ret(A[0] + A[1]))


@T.prim_func
def gather(A: T.Buffer((4,), "int32"), I: T.Buffer((1,), "int32"), B: T.Buffer((1,), "int32")):
    assert I[0] != 3, "not three"
    B[0] = A[I[0]]


@T.prim_func
def strided(a: T.handle, b: T.handle):
    row, offset = T.int32(), T.int32()
    A = T.match_buffer(a, (2, 3), "int32", strides=(row, 1), elem_offset=offset)
    B = T.match_buffer(b, (2, 3), "int32", strides=(8, 2), elem_offset=5)
    for i, j in T.grid(2, 3):
        B[i, j] = A[i, j] + row * 100

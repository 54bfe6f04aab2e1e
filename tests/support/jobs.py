"""Small pieces of work that compile, call, and check their own answers."""

from functools import cache

import numpy as np

import tirjit
from tirjit.script import from_source

__all__ = ["adder", "call_jit", "call_kernel", "call_session", "shifted"]

_ADDER = """
@T.prim_func
def adder(A: T.Buffer((64, 100), "int32")):
    for i in T.parallel(64):
        row = T.decl_buffer((10000,), "int32")
        for j in range(100):
            row[j * 100] = A[i, j] + {}
        for j in range(100):
            A[i, j] = row[(99 - j) * 100]
"""


@cache
def adder(number):
    """Give a kernel that needs the pool of threads and the heap."""
    return from_source(_ADDER.format(number))


def call_kernel(number):
    lib, array = tirjit.build(adder(number)), np.zeros((64, 100), "int32")
    for _ in range(20):
        lib(array)
    assert (array == 20 * number).all()


@tirjit.jit
def shifted(x):
    return tirjit.te.compute(x.shape, lambda i, j: x[i, j] + 1)


def call_jit(number):
    x = np.full((256 + number % 2, 1024), number, "float32")
    results = [shifted(x) for _ in range(10)]
    assert all(each.shape == x.shape and (each == number + 1).all() for each in results)


def call_session(session, number):
    """Run `small_models.layer`. Odd numbers override the weight, and so need another compile."""
    from support.small_models import WEIGHT

    x = np.full((number + 1, 4), number, "float32")
    overriding = {"w": WEIGHT * number} if number % 2 else {}
    for _ in range(20):
        y, _ = session.run(None, {"x": x, **overriding})
        assert (y == x @ overriding.get("w", WEIGHT)).all()

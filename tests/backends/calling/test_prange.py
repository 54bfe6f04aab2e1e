"""A kernel's error leaves a user's parallel loop, whichever thread meets it."""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numba.extending import register_jitable

from support.callees import built, gather
from support.processes import output_of

ROWS = 8
SOURCE = np.arange(4, dtype="int32") + 10


def through_helpers_with_a_reduction(kernel):
    @register_jitable
    def inner(*arguments):
        kernel(*arguments)
        return arguments[2].copy()

    @numba.njit
    def outer(a, k, b, unused=3, scale=2):
        return inner(a, k, b) * scale

    def rows(a, k, b):
        total = 0
        for i in numba.prange(len(k) // 2):
            total += outer(*(a, k[i]), b=b[i], scale=1)[0]
        for i in numba.prange(len(k) // 2, len(k)):
            total += inner(a, k[i], b[i])[0]
        return total

    return rows


def nested_and_repeated(kernel):
    def rows(a, k, b):
        for half in range(2):
            for i in numba.prange(2):
                for j in numba.prange(2):
                    kernel(a, k[4 * half + 2 * i + j], b[4 * half + 2 * i + j])
        return len(b) * b[-1, 0]

    return rows


def arguments(*wrong_rows, index=99):
    k = np.ones((ROWS, 1), "int32")
    k[list(wrong_rows)] = index
    return SOURCE, k, np.zeros((ROWS, 1), "int32")


@pytest.mark.parametrize("form", [through_helpers_with_a_reduction, nested_and_repeated])
def test_the_error_reaches_the_caller(form):
    rows = numba.njit(parallel=True)(form(built(gather).njit))
    for wrong in [*([row] for row in range(ROWS)), range(ROWS)]:
        with pytest.raises(IndexError, match="99"):
            rows(*arguments(*wrong))
        assert rows(*arguments()) == ROWS * 11
    assert "numba_parallel_for" in rows.inspect_llvm(rows.signatures[0])


def test_a_kernel_that_is_an_argument_and_callers_at_once():
    @numba.njit(parallel=True, nogil=True)
    def rows(kernel, a, k, b):
        for i in numba.prange(len(k)):
            kernel(a, k[i], b[i])

    def call(index):
        for _ in range(100):
            with pytest.raises(IndexError, match=str(index)):
                rows(kernel, *arguments(7, index=index))
            rows(kernel, *arguments())

    kernel = built(gather).njit
    with pytest.raises(ValueError, match=r"\(4,\), got \(3,\)"):
        rows(kernel, SOURCE[:3], *arguments()[1:])
    with ThreadPoolExecutor(1 if numba.threading_layer() == "workqueue" else 3) as callers:
        list(callers.map(call, [77, 88, 99]))


UNDER_WORKQUEUE = """
import numba, numpy as np, tirjit
from support.jobs import adder

kernel = tirjit.build(adder(1))["adder"].njit

@numba.njit(parallel=True)
def rows(x):
    for i in numba.prange(len(x)):
        kernel(x[i])

x = np.zeros((40, 64, 100), "int32")
rows(x)
print(numba.threading_layer(), (x == 1).all())
"""


def test_a_parallel_kernel_inside_a_layer_that_cannot_nest(tmp_path):
    settings = {"NUMBA_THREADING_LAYER": "workqueue", "NUMBA_NUM_THREADS": 3}
    assert output_of(UNDER_WORKQUEUE, tmp_path, **settings) == "workqueue True"

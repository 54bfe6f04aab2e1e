"""Copies that NumPy makes in the place of a compiled nest."""

import numpy as np
import pytest

from tirjit.ir.interpreter import run
from tirjit.passes.graph import gathering
from tirjit.script import from_source

COPY = """
@T.prim_func(root_block=False)
def copy(A: T.Buffer((10, 6)), B: T.Buffer((3, 6, 4))):
    for i, j, k in T.grid(3, {extent}, 4):
        with T.block("B"):
            a, b, c = T.axis.remap("SSS", [i, j, k])
            T.where(i + j < 7)
            B[{place}] = {value}
"""
PADDED = "T.if_then_else(a * 4 + c < 10, A[a * 4 + c, b], T.float32(-1))"


def gathered(value, place="a, b, c", extent=6):
    kernel = from_source(COPY.format(value=value, place=place, extent=extent))
    source, target = np.arange(60, dtype="float32").reshape(10, 6), np.empty((3, 6, 4), "float32")
    return kernel, source, target if gathering.gather(kernel.body, source, target) else None


@pytest.mark.parametrize("at_once", [1, 3, 9, 50, 1000])
@pytest.mark.parametrize(
    "value", [PADDED, "A[T.min(a * 4 + c, 9), b]", "A[b // 2 + a, b % 2 * 3]", "A[9, 5]"]
)
def test_a_gather_is_what_the_nest_gives(value, at_once, monkeypatch):
    monkeypatch.setattr(gathering, "_MOST_AT_ONCE", at_once)
    kernel, source, target = gathered(value)
    run(kernel, source, expected := np.zeros_like(target))
    assert (target == expected).all()


@pytest.mark.parametrize(
    "parts",
    [
        ("A[a, b] * 2",),
        ("A[a * 4 + c, b]",),
        ("A[a, b - 1]",),
        ("A[T.int32(A[0, 0]), b]",),
        ("A[a, b]", "a, 5 - b, c"),
        ("A[a, b]", "a, b, c", 5),
    ],
)
def test_any_other_nest_is_left_to_the_compiler(parts):
    assert gathered(*parts)[2] is None

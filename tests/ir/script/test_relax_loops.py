"""Loops in Relax scripts: what they compute, how they print, and what is refused."""

import textwrap

import numpy as np
import pytest

import tirjit as tvm
from tirjit import relax
from tirjit.ir.error import DiagnosticError
from tirjit.ir.interpreter import run_graph
from tirjit.ir.traversal import find

X = np.arange(1, 5, dtype="float32")


def parsed(body):
    header = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((4,), "float32"), count: R.Prim(value="n"), k: R.Prim("int32")):
        n = T.int64()
"""
    return tvm.script.from_source(header + textwrap.indent(textwrap.dedent(body), " " * 8))


def collatz(n):
    return 0 if n <= 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)


def fibonacci(n):
    a, b = X, X * 0
    for _ in range(n):
        a, b = a + b, a
    return a


PROGRAMS = {
    "counted": ("for i in range(n):\n    x = x + x\nreturn x", lambda n: X * 2 ** max(n, 0)),
    "scalar": ("for i in range(k):\n    x += 1\nreturn x", lambda n: X + 2),
    "constant": ("for i in R.range(3):\n    x = x * 2\nreturn x", lambda n: X * 8),
    "tensor": ("for i in range(R.const(3)):\n    x = x * 2\nreturn x", lambda n: X * 8),
    "stepped": (
        "for i in range(n, k, -2):\n    x = x + R.full((), i, 'float32')\nreturn x",
        lambda n: X + sum(range(n, 2, -2)),
    ),
    "while": ("while R.sum(x) < 100:\n    x = x * 2\nreturn x", lambda n: X * 16),
    "guarded": (
        "for i in range(n):\n    if not R.sum(x) < 30:\n        break\n    x = x * 2\nreturn x",
        lambda n: X * 2 ** min(max(n, 0), 2),
    ),
    "swapped": (
        "a, b = x, x * 0\nfor i in range(n):\n    a, b = a + b, a\nreturn a",
        fibonacci,
    ),
    "growing": (
        "y = x\nfor i in range(n):\n    y = R.concat([y, x])\nreturn y",
        lambda n: np.tile(X, max(n, 0) + 1),
    ),
    "size": (
        """
        steps = 0
        while n > 1:
            n = T.if_then_else(n % 2 == 1, 3 * n + 1, n // 2)
            steps += 1
        return steps
        """,
        collatz,
    ),
    "nested": (
        """
        for i in range(n):
            for j in range(i):
                if j % 2 == 0:
                    with R.dataflow():
                        y = x + 1
                        R.output(y)
                    x = y
        return x
        """,
        lambda n: X + sum((i + 1) // 2 for i in range(n)),
    ),
    "counter in a type": (
        """
        for i in range(n):
            ones = R.match_cast(R.ones((i,), "float32"), R.Tensor(("i",), "float32"))
            x = x + R.sum(R.concat([ones, x * 0]))
        return x
        """,
        lambda n: X + sum(range(n)),
    ),
    "nothing carried": ("for i in range(n):\n    y = x + x\nreturn x", lambda n: X),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_loop_computes_what_python_would_and_prints_as_it_parses(name):
    body, expected = PROGRAMS[name]
    module = parsed(body)
    tvm.ir.verifier.verify(module)
    assert list(find(module["main"], relax.Loop))
    for n in (-1, 0, 1, 7):
        np.testing.assert_array_equal(run_graph(module["main"], X, n, 2), expected(n))
    tvm.ir.assert_structural_equal(tvm.script.from_source(module.script()), module)


def test_a_python_range_is_unrolled():
    module = parsed("for i in range(3):\n    x = x + x\nreturn x")
    assert len(module["main"].body.bindings) == 3


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for i in range(n):\n    y = x + x\nreturn y", "no Relax value before it"),
        ("for i in range(n):\n    x = x + x\nreturn R.prim_value(i)", "ends with it"),
        ("for i in range(n):\n    x = R.astype(x, 'int32')\nreturn x", "one dtype"),
        ("for i in range(n):\n    return x\nreturn x", "cannot `return`"),
        ("for i in range(n):\n    x = x + x\n    break\nreturn x", "cannot `break` here"),
        ("for i in range(0, 9, n):\n    x = x + x\nreturn x", "must be a constant"),
        ("for i in range(R.sum(x)):\n    x = x + x\nreturn x", "takes integers"),
        ("while True:\n    x = x + x\nreturn x", "Python value"),
        ("while x:\n    x = x + x\nreturn x", "one boolean"),
        ("s = [x]\nfor i in range(n):\n    s = [*s, x]\nreturn x", "a loop cannot change"),
        ("with R.dataflow():\n    for i in range(n):\n        x = x + x\nreturn x", "dataflow"),
        ("for i, a in R.loop(n, [x]):\n    last = a, a\nreturn x", "carries 1 value"),
    ],
)
def test_what_a_loop_cannot_mean_is_refused(body, message):
    with pytest.raises(DiagnosticError, match=message):
        parsed(body)

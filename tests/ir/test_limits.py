"""Past a limit a program is refused at once, and just inside one it works."""

import itertools

import numpy as np
import pytest

import tirjit
from support import sized_scripts
from support.sized_scripts import HEADER
from tirjit import te, tir
from tirjit.error import DiagnosticError, LimitError
from tirjit.ir.tir import limits
from tirjit.script import from_source

MACRO = "@T.macro\ndef fill(B):\n    for j in list(range(200)):\n        B[j] = 0\n"


def guarded(source):
    """Give a value that doubles, since no one place is sure to make its first load."""
    value = source[0]
    for step in range(80):
        low, high = source[1] < step, source[2] > step
        value = tir.if_then_else(low, value, 0.0) + tir.if_then_else(high, value, 1.0)
    return value


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (HEADER + "    B[0] = guarded(A)", "this expression has .* operations and operands"),
        (sized_scripts.expression(2600), "this expression is nested 2,501 levels deep"),
        (sized_scripts.vector(1025), "a vector of 1,025 lanes, and the limit is 1,024"),
        (HEADER + "    for i in count():\n        B[0] = i", "more than 10,000 times"),
        (MACRO + HEADER + "    for i in [0] * 200:\n        fill(B)", "more than 10,000 times"),
        (
            "@R.function\ndef main(x: R.Tensor((2,), 'int8')):\n"
            "    for i in range(10**12):\n        x = R.add(x, x)\n    return x",
            "more than 10,000 times",
        ),
        (HEADER + "    B[0] = " + "(" * 300 + "1" + ")" * 300, "too many nested parentheses"),
        (HEADER + "    B[0] = 1" + " + 1" * 100_000, "Python cannot read"),
        ("@T.macro\ndef again():\n    again()\n" + HEADER + "    again()", "nested too deeply"),
    ],
    ids=range(9),
)
def test_the_parser_refuses(script, message):
    with pytest.raises(DiagnosticError, match=message):
        from_source(script, {"count": itertools.count, "guarded": guarded})


def test_loops_in_a_row_do_not_multiply():
    loop = "    for i in range_of(6000):\n        if i == 5999:\n            B[0] = i\n"
    kernel = from_source(HEADER + loop + loop, {"range_of": lambda count: list(range(count))})
    assert [store.value.value for store in kernel.body.seq] == [5999, 5999]


def test_te_refuses_a_value_that_doubles():
    source = te.placeholder((4,))
    with pytest.raises(LimitError, match="the value of `power` has .* operations"):
        te.compute((4,), lambda i: guarded(source), name="power")


@pytest.mark.parametrize("target", ["llvm", "interpreter"])
def test_a_build_refuses(target):
    with pytest.raises(LimitError, match="`main` has 129 nested loops, and the limit is 128"):
        tirjit.build(from_source(sized_scripts.nest(129)), target)
    kernel = from_source(sized_scripts.statements(1))
    with pytest.raises(LimitError, match="`main` has .* and the limit is 200,000"):
        tirjit.compile(kernel.with_body(tir.SeqStmt([kernel.body] * 50_000)), target)


def test_calls_that_double_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "_LIMITS", limits._LIMITS._replace(nodes=500))
    function = "    @T.prim_func\n    def f{}(A: T.Buffer((1,))):\n        {}\n"
    callers = [function.format(n + 1, f"M.f{n}(A.data); " * 2) for n in range(60)]
    module = from_source("class M:\n" + function.format(0, "A[0] += 1") + "".join(callers))
    with pytest.raises(LimitError, match="with its callees inlined, the kernel"):
        tirjit.build(module)


def test_the_deepest_programs_are_lowered_and_printed():
    """The passes recurse, so the limit must be one that their stack can hold."""
    kernel = from_source(sized_scripts.statements(1))
    body = kernel.body
    for _ in range(limits.DEEPEST_NODE - limits.measure(body).depth):
        body = tir.LetStmt(tir.Var("x", "float32"), tir.const(1.0), body)
    assert "B[T.int64(0)] = " in tirjit.lower(kernel.with_body(body)).script()
    with pytest.raises(LimitError, match="nested 2,501 levels deep"):
        tirjit.lower(kernel.with_body(tir.LetStmt(tir.Var("x"), tir.const(1), body)))


@pytest.mark.parametrize(
    ("rounds", "terms", "is_unrolled"), [(8, 1, True), (2049, 1, False), (2000, 40, False)]
)
def test_too_much_unrolling_gives_a_loop(rounds, terms, is_unrolled):
    value = " + ".join(f"A[i + {offset}]" for offset in range(terms))
    built = tirjit.build(from_source(f"{HEADER}    for i in T.unroll({rounds}): B[i] = {value}"))
    assert ("in unrolled(" in built.get_source()) == is_unrolled
    built(np.ones(4096, "float32"), sums := np.zeros(4096, "float32"))
    assert sums.sum() == rounds * terms

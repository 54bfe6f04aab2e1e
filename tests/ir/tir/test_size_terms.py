import itertools

import pytest

from tirjit.ir.dtype import BOOL, INT64
from tirjit.ir.interpreter.scalars import binary
from tirjit.ir.tir.size_terms import OPERATORS, evaluate


@pytest.mark.parametrize("symbol", sorted(OPERATORS.keys() - {"not", "select"}))
def test_binary_operators_agree_with_the_interpreter(symbol):
    is_logical = symbol in ("and", "or")
    reference = binary(OPERATORS[symbol].node, BOOL if is_logical else INT64, exact=True)
    for a, b in itertools.product((0, 1) if is_logical else range(-4, 5), repeat=2):
        assert evaluate([symbol, "a", b], {"a": a}) == reference(a, b)


def test_nested_terms():
    term = ["select", ["not", ["<", "n", 8]], ["//", "n", 2], -1]
    assert [evaluate(term, {"n": n}) for n in (7, 9)] == [-1, 4]

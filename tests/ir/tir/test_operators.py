"""Python's operators on expressions: conversion of operands, and folding."""

import itertools

import numpy as np
import pytest

from tirjit import tir
from tirjit.error import InvalidTypeError, InvalidValueError
from tirjit.ir import structural_equal
from tirjit.ir.interpreter import run
from tirjit.ir.tir import const, op


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        ("int8", "int32", "int32"),
        ("uint8", "int8", "int16"),
        ("uint32", "int32", "int64"),
        ("bool", "uint8", "uint8"),
        ("int64", "float16", "float16"),
        ("float16", "bfloat16", "float32"),
        ("float32", "float64", "float64"),
        ("int32", "float32x4", "float32x4"),
    ],
)
def test_mixed_operands_widen(left, right, expected):
    a, b = tir.Var("a", left), tir.Var("b", right)
    assert (a + b).dtype == (b + a).dtype == (a + b).a.dtype == (a + b).b.dtype == expected


def test_a_python_number_takes_the_other_operands_type_if_it_fits():
    small = tir.Var("small", "int8")
    assert (small + 1).dtype == (np.int64(1) + small).dtype == "int8"
    assert (small + 1000).dtype == "int32"
    assert (small + 0.5).dtype == "float32"
    assert (tir.Var("x", "float64") * 0.1).b.value == 0.1
    assert const(2**31).dtype == "int64"


def evaluated(expr):
    return run(tir.PrimFunc([], tir.Evaluate(tir.ret(expr))))


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("int8", [-128, -7, -1, 0, 1, 2, 127]),
        ("uint8", [0, 1, 7, 255]),
        ("bool", [False, True]),
        ("float16", [-np.inf, -0.1, 0.0, 1.0, 3.0, 60000.0, np.nan]),
    ],
)
def test_folding_keeps_the_value(dtype, values):
    kinds = [*tir.Add.__base__.__subclasses__(), *tir.LT.__base__.__subclasses__()]
    for kind, a, b in itertools.product(kinds, values, values):
        a, b = const(a, dtype), const(b, dtype)
        np.testing.assert_equal(evaluated(op.rebuilt(kind, a, b)), evaluated(kind(a, b)))


def test_only_integer_identities_are_used():
    n, x = tir.Var("n"), tir.Var("x", "float32")
    assert n + 0 is n and 1 * n is n and n // 1 is n
    assert structural_equal(n * 0, const(0))
    assert isinstance(x * 0, tir.Mul) and isinstance(x + 0, tir.Add) and isinstance(x - x, tir.Sub)


def test_python_asks_only_about_identity():
    a, b = tir.Var("a"), tir.Var("b")
    assert a == a and a != b and a in [b, a] and const(3) == 3
    with pytest.raises(InvalidTypeError, match="no truth value"):
        bool(a < b)


def test_what_has_no_meaning_is_refused():
    n = tir.Var("n")
    with pytest.raises(InvalidTypeError, match="ambiguous"):
        n / 2
    with pytest.raises(InvalidTypeError, match="cannot combine"):
        tir.Ramp(n, 1, 2) + tir.Ramp(n, 1, 4)
    with pytest.raises(InvalidTypeError, match="needs integers"):
        n & 1.5
    with pytest.raises(InvalidValueError, match="does not fit"):
        const(256, "uint8")
    with pytest.raises(InvalidTypeError, match="unknown dtype"):
        tir.Var("x", "float33")

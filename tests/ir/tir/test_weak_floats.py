"""A Python float keeps double precision until it meets a typed float."""

import math
import pickle
import random
import textwrap

import numpy as np
import pytest

import tirjit
from tirjit import relax, te, tir, topi
from tirjit.ir.interpreter import run as interpret
from tirjit.ir.traversal import walk
from tirjit.script import from_source, relax as R, tir as T

X = np.linspace(-1, 2, 7)
INDEX = np.arange(7)
K = te.reduce_axis((0, 3))


def kernel_of(function, *arrays):
    tensors = [te.placeholder(array.shape, array.dtype.name) for array in arrays]
    return te.create_prim_func([*tensors, function(*tensors)])


def run(function, *arrays):
    """Interpret a function of tensors, which spares a compile."""
    kernel = kernel_of(function, *arrays)
    assert not any(getattr(part, "weak", None) for part in walk(kernel))
    buffer = kernel.buffer_map[kernel.params[-1]]
    result = np.zeros([int(size) for size in buffer.shape], buffer.dtype)
    interpret(kernel, *arrays, result)
    return result


def each(formula):
    return lambda x: te.compute(x.shape, lambda i: formula(x, i))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (each(lambda x, i: x[i] * (i * 0.1)), X * (INDEX * 0.1)),
        (each(lambda x, i: (i + 0.1) / 7 - x[i]), (INDEX + 0.1) / 7 - X),
        (each(lambda x, i: x[i] * (i * np.float64(0.1))), X * (INDEX * 0.1)),
        (each(lambda x, i: x[i] / te.sqrt(7)), X / math.sqrt(7)),
        (each(lambda x, i: x[i] + te.exp(-0.3 * i)), X + np.exp(-0.3 * INDEX)),
        (each(lambda x, i: x[i] * 1.1**i), X * 1.1**INDEX),
        (each(lambda x, i: x[i] * te.const(0.1)), X * 0.1),
        (each(lambda x, i: x[i] * abs(-te.max(i, 2.1))), X * np.maximum(INDEX, 2.1)),
        (each(lambda x, i: x[i] * te.if_then_else(i < 3, 0.1, 2)), X * np.where(INDEX < 3, 0.1, 2)),
        (each(lambda x, i: x[i] * tir.Select(i < 3, 0.1, 0.2)), X * np.where(INDEX < 3, 0.1, 0.2)),
        (each(lambda x, i: tir.Mul(x[i], i * 0.1)), X * (INDEX * 0.1)),
        (each(lambda x, i: tir.Cast("float64", i * 0.1)), INDEX * 0.1),
        (
            each(lambda x, i: te.if_then_else(i < 3, 0.1, np.float64(2))),
            np.where(INDEX < 3, 0.1, 2),
        ),
        (each(lambda x, i: x[i] * (i * 0.1 <= 0.3)), X * (INDEX * 0.1 <= 0.3)),
        (lambda x: x * topi.where(x > 0, 0.1, 0.2), X * np.where(X > 0, 0.1, 0.2)),
        (lambda x: x + topi.exp((x > 0) * 0.1), X + np.exp((X > 0) * 0.1)),
        (lambda x: topi.where(x > 1, x, (x > 0) * 0.1), np.where(X > 1, X, (X > 0) * 0.1)),
        (lambda x: x * topi.flip((x > 0) * 0.1), X * np.flip((X > 0) * 0.1)),
        (lambda x: x * ((x > 0) * 0.1 + x.astype("int32")), X * ((X > 0) * 0.1 + X.astype(int))),
        (lambda x: x * topi.clip((x > 0) * 0.1, 0, 0.07), X * (X > 0) * 0.07),
        (lambda x: x * topi.sum((x > 0) * 0.1), X * 0.4),
        (lambda x: topi.concatenate([(x > 0) * 0.1, x]), np.concatenate([(X > 0) * 0.1, X])),
        (each(lambda x, i: x[i] * te.sum(K * 0.1, K)), X * (0.1 + 0.2)),
        (lambda x: x * topi.add(0.1, 0.2), X * (0.1 + 0.2)),
        (lambda x: topi.clip(x, te.const(0.1), 0.7), X.clip(0.1, 0.7)),
    ],
)
def test_python_floats_are_exact_in_float64(function, expected):
    for result in (run(function, X), tirjit.jit(function, target="interpreter")(X)):
        assert result.dtype == "float64"
        np.testing.assert_allclose(result, expected, rtol=1e-15)


def test_a_compiled_kernel_keeps_the_precision():
    def scaled(x):
        return te.compute(x.shape, lambda i: x[i] * (i * 0.1)) * topi.where(x > 0, 0.1, 0.2)

    expected = X * (INDEX * 0.1) * np.where(X > 0, 0.1, 0.2)
    np.testing.assert_array_equal(tirjit.jit(scaled)(X), expected)


def random_formula(draw, depth):
    """Give the text of a float that is made of Python's floats and of an index `i`."""
    if not depth:
        return draw.choice(["{!r}", "((i + 1) * {!r})", "(i + {!r})"]).format(draw.uniform(0.1, 3))
    a, b = (random_formula(draw, draw.randrange(depth)) for _ in range(2))
    forms = [f"({a} {sign} {b})" for sign in "+*/"]
    forms += [f"F.sqrt({a})", f"F.max({a}, {b})", f"F.if_then_else(i % 2 == 0, {a}, {b})"]
    return draw.choice(forms)


class Plain:
    sqrt, max, if_then_else = np.sqrt, np.maximum, np.where


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
def test_random_formulas_take_the_dtype_that_they_meet(dtype):
    draw, ones = random.Random(dtype), np.ones(7, dtype)
    for _ in range(40):
        text = random_formula(draw, 3)
        result = run(each(eval(f"lambda x, i: x[i] * {text}", {"F": te})), ones)
        expected = ones * np.asarray(eval(text, {"F": Plain, "i": INDEX})).astype(dtype)
        assert result.dtype == dtype, text
        np.testing.assert_allclose(result, expected, rtol=2 * np.finfo(dtype).eps, err_msg=text)


def test_a_stored_weak_float_is_float32():
    assert run(each(lambda x, i: i * 0.1), X).dtype == "float32"
    assert run(lambda x: topi.where(x > 0, 0.1, 0.2), X).dtype == "float32"
    stored = run(lambda x: x * te.compute(x.shape, lambda i: 0.1), X)
    np.testing.assert_array_equal(stored, X * np.float32(0.1))
    cast = run(lambda x: x * topi.cast((x > -9) * 0.1, "float32"), X)
    np.testing.assert_array_equal(cast, stored)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda i: (i + 1e8) - 1e8, INDEX),
        (lambda i: te.sin(i * 100_000.1), np.sin(INDEX * 100_000.1)),
        (lambda i: i * 1e-50 * 1e50, INDEX),
    ],
)
def test_what_float32_would_spoil_is_rounded_last(formula, expected):
    result = run(each(lambda x, i: x[i] * formula(i)), np.ones(7, "float32"))
    np.testing.assert_allclose(result, expected, rtol=2e-7)


@pytest.mark.parametrize(
    "function",
    [
        each(lambda x, i: x[i] * (i * 0.1)),
        each(lambda x, i: x[i] * te.if_then_else(x[i] > 0, 0.1, -te.max(i, 0.2))),
        lambda x: x * topi.where(x > 0, 0.1, 0.2),
        lambda x: (x.astype("uint8") / 255.0 - 0.45) / 0.22 + x,
        lambda x: x + (1.0 - (x > 0)) * -1e9,
        lambda x: x.astype("int32") * 0.02,
        lambda x: x * (topi.sum((x > 0) * 0.1) + 0.5),
        each(lambda x, i: te.sum(K * 0.1, K) / 3),
        lambda x: x.astype("int8") > 0.5,
    ],
)
def test_ordinary_float32_kernels_have_no_float64(function):
    assert "float64" not in kernel_of(function, X.astype("float32")).script()


def test_a_weak_float_becomes_an_integer_from_its_float64_form():
    assert tir.cast(16_777_217.0, "int32").value == 16_777_217
    result = run(each(lambda x, i: ((i + 16_777_216) * 1.0).astype("int64")), X)
    np.testing.assert_array_equal(result, INDEX + 16_777_216)


def script(body, dtype):
    head = f'@T.prim_func\ndef main(A: T.Buffer((7,), "{dtype}"), B: T.Buffer((7,), "{dtype}")):\n'
    loop = "    for i in range(7):\n" + textwrap.indent(body, " " * 8)
    return from_source(head + loop)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("step = 0.1\nB[i] = A[i] * step", X * 0.1),
        ("tiny, huge = 1e-200, 1e200\nB[i] = tiny * huge * A[i]", 1e-200 * 1e200 * X),
        ("t = i * 0.1\nu = t\nv = u + 0.7\nB[i] = v", INDEX * 0.1 + 0.7),
        ("s = 0.1 if A[i] > 0 else 0.2\nA[i] = -1\nB[i] = s", np.where(X > 0, 0.1, 0.2)),
        ("A[i], B[i] = -1, 0.1 if A[i] > 0 else 0.2", np.where(X > 0, 0.1, 0.2)),
        ("t = T.sqrt(2.0)\nB[i] = T.float64(t)", np.full(7, math.sqrt(2))),
        ("t = 0.1\nu: T.float64 = t * 3\nB[i] = u", np.full(7, 0.1 * 3)),
        ("t = i * 0.1\nB[i] = t - T.float32(t)", np.zeros(7)),
        ("t = 0.1\nB[0:7] = T.Broadcast(t, 7)", np.full(7, 0.1)),
        ("t = 0.1\nB[0:7] = t * T.Ramp(0, 1, 7)", INDEX * 0.1),
        ("t: T.float32 = 0.1\nB[i] = A[i] * t", X * np.float32(0.1)),
    ],
)
def test_local_names_in_scripts(body, expected):
    function, result = script(body, "float64"), np.zeros(7)
    interpret(function, X.copy(), result)
    np.testing.assert_array_equal(result, expected)
    assert not any(getattr(part, "weak", None) for part in walk(function))
    tirjit.ir.assert_structural_equal(from_source(function.script()), function)
    tirjit.ir.assert_structural_equal(pickle.loads(pickle.dumps(function)), function)


def test_a_float32_script_defines_only_float32_variables():
    text = script("t = i * 0.1\nunused = i * 0.2\nB[i] = A[i] * t", "float32").script()
    assert "t: T.float32" in text and "float64" not in text


def test_a_weak_name_cannot_carry_a_value_round_a_loop():
    with pytest.raises(tirjit.error.DiagnosticError, match="cannot carry"):
        script("s = 0.0\nfor j in range(3):\n    s = s + 0.1", "float64")


def test_a_block_header_may_use_a_weak_name():
    body = (
        'with T.block("b"):\n    t = i * 0.5\n    v = T.axis.spatial(7, T.int32(t))\n    B[v] = 1'
    )
    result = np.zeros(7)
    interpret(script(body, "float64"), X, result)
    assert result.tolist() == [1, 1, 1, 1, 0, 0, 0]


def test_local_names_in_relax():
    @R.function
    def main(x: R.Tensor((7,), "float64")):
        step = 0.1
        half = step / 2
        return R.clip(x * step, 0.05, 1) + R.full((7,), half, "float64") + R.multiply(x, step)

    vm = relax.VirtualMachine(relax.build(tirjit.IRModule({"main": main})), tirjit.cpu())
    expected = (X * 0.1).clip(0.05, 1) + 0.05 + X * 0.1
    np.testing.assert_allclose(vm["main"](X).numpy(), expected, rtol=1e-15)


def test_a_typed_literal_keeps_its_dtype():
    assert (tir.Var("x", "float64") * T.float32(0.1)).b.value == float(np.float32(0.1))

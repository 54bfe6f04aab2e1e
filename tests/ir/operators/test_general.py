"""Each operator against NumPy, with the type that Relax infers for it."""

import math

import numpy as np
import pytest

from support.tensors import assert_equal_arrays, floats, integers, run_operator
from tirjit import relax, tir
from tirjit.error import TirjitError
from tirjit.ir.operators import builtin_operators, dynamic

X, Y, ROW, CUBE = floats(3, 4), floats(3, 4)[::-1].copy(), floats(4), floats(2, 3, 4)
UNIT, SCALAR, EMPTY = floats(3, 4, low=0.1, high=0.9), floats(), floats(0, 4)
SPECIAL = np.array([[0, -0.0, np.nan, 2.5], [np.inf, -np.inf, 0.5, -1.5], [2, 2, -3, -3]], "f")
N, M = integers(3, 4), np.array([3, -2, 5, -7], "int32")
BITS, PLACES = np.array([0, 1, 5, 40], "int32"), integers(3, 4, low=-3, high=3, dtype="int64")
PAIRS, LONG = np.array([[0, 2], [-1, 1], [0, 2]]), integers(2, 37)
CASES = []


def case(name, expected, *arguments, static=False, compiled=False, **options):
    forms = [(None, "interpreter")]
    forms += [] if static else [("shared", "interpreter"), ("distinct", "interpreter")]
    forms += [(None if static else "shared", "llvm")] if compiled else []
    for form in forms:
        label = f"{name}-{len(CASES)}-{form[0] or 'static'}-{form[1]}"
        CASES.append(pytest.param(name, arguments, options, expected, *form, id=label))


def like_numpy(name, reference, *arguments, static=False, compiled=False, **options):
    with np.errstate(all="ignore"):
        expected = reference(*arguments, **options)
    case(name, expected, *arguments, static=static, compiled=compiled, **options)


def scattered(update, data, places, updates):
    result = data.copy()
    update(result, places, updates)
    return result


for name in [
    "acos",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "cos",
    "cosh",
    "exp",
    "expm1",
    "log",
    "log1p",
    "log2",
    "log10",
]:
    like_numpy(name, getattr(np, name), UNIT, static=True)
for name in ["sin", "sinh", "sqrt", "tan", "tanh"]:
    like_numpy(name, getattr(np, name), UNIT, static=True)
for name in [
    "abs",
    "ceil",
    "floor",
    "isfinite",
    "isinf",
    "isnan",
    "logical_not",
    "negative",
    "round",
    "sign",
    "square",
]:
    like_numpy(name, getattr(np, name), SPECIAL, static=True)
    like_numpy(name, getattr(np, name), N, static=True)
like_numpy("trunc", np.trunc, SPECIAL)
like_numpy("acosh", np.acosh, UNIT + 1)
like_numpy("bitwise_not", np.invert, N)
like_numpy("sign", np.sign, N.astype("uint8"))
case("erf", np.vectorize(math.erf)(X).astype("f"), X)
case("rsqrt", UNIT**-0.5, UNIT)
case("sigmoid", 1 / (1 + np.exp(-X)), X)

for name in (
    *[
        "add",
        "subtract",
        "multiply",
        "floor_divide",
        "maximum",
        "minimum",
        "equal",
        "not_equal",
        "less",
        "less_equal",
    ],
    *["greater", "greater_equal", "logical_and", "logical_or", "logical_xor"],
):
    like_numpy(name, getattr(np, name), SPECIAL, SPECIAL[2], static=True)
    like_numpy(name, getattr(np, name), N, M, static=True)
for name in ["bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"]:
    like_numpy(name, getattr(np, name), N, BITS, static=True)
for pair in ((X, ROW), (floats(3, 1), floats(2, 1, 4)), (SCALAR, X), (SCALAR, SCALAR)):
    like_numpy("subtract", np.subtract, *pair)
like_numpy("add", np.add, EMPTY, floats(1, 4), compiled=True)
like_numpy("divide", np.divide, SPECIAL, ROW)
case("divide", np.trunc(N / M).astype("int32"), N, M)
for pair in ((X, ROW), (N, M)):
    like_numpy("mod", np.fmod, *pair)
    like_numpy("floor_mod", np.mod, *pair)
like_numpy("power", np.power, UNIT, ROW)
like_numpy("power", np.power, N, BITS, compiled=True)
like_numpy("power", np.power, N.astype("uint8"), np.array(200, "uint8"))
case("power", np.array([1, -1, 1, 0]), np.array([1, -1, -1, 5]), np.array([-3, -3, -2, -1]))
like_numpy("atan2", np.atan2, X, ROW)
like_numpy("log_add_exp", np.logaddexp, SPECIAL * 100, SPECIAL[1] * 100)
like_numpy("where", np.where, ROW > 0, X, SCALAR)
like_numpy("clip", np.clip, SPECIAL, -1, 0.75)
like_numpy("clip", np.clip, X.astype("float64"), 0.1, 0.3)
case("clip", np.maximum(N, 0), N, 0, math.inf)
case("astype", (X * 9).astype("int8"), X * 9, "int8")
case("bitcast", X.view("int32"), X, "int32")
case("ewise_fma", X * Y + ROW, X, Y, ROW)

for shapes in (((3, 4), (4, 5)), ((4,), (4,)), ((4,), (2, 4, 3)), ((2, 3, 4), (4,))):
    like_numpy("matmul", np.matmul, *(floats(*shape) for shape in shapes))
like_numpy("matmul", np.matmul, floats(2, 1, 3, 4), floats(5, 4, 2), compiled=True)
like_numpy("matmul", np.matmul, floats(3, 0), floats(0, 2), static=True)
case("matmul", N @ (M * 18), N.astype("int8"), (M * 18).astype("int8"), out_dtype="int32")
case("matmul", np.float16(3000), np.ones(3000, "e"), np.ones(3000, "e"), "void", static=True)
like_numpy("outer", np.outer, ROW, floats(3))
for text, *operands in (
    ("ij,kj->ik", X, Y),
    ("ji", X),
    ("...j,j", CUBE, ROW),
    ("ii", floats(3, 3)),
    ("iij->ji", floats(3, 3, 2)),
    ("a...,b...->...ab", floats(2, 1, 4), floats(5, 3, 4)),
    ("ij,jk,kl,l->i", X, floats(4, 2), floats(2, 4), ROW),
    (",i", SCALAR, ROW),
):
    case("einsum", np.einsum(text, *operands), operands, text)

for name, reference in {"variance": np.var, "std": np.std, "mean": np.mean}.items():
    like_numpy(name, reference, CUBE + 20, axis=(0, -1), keepdims=True)
    like_numpy(name, reference, X)
for name in ("sum", "prod", "max", "min"):
    like_numpy(name, getattr(np, name), CUBE, axis=(2, 0), compiled=name == "sum")
    like_numpy(name, getattr(np, name), SPECIAL, axis=0, keepdims=True)
    like_numpy(name, getattr(np, name), SCALAR, static=True)
like_numpy("max", np.max, np.full(3, -np.inf, "f"))
like_numpy("prod", np.prod, EMPTY, axis=0, static=True)
case("sum", np.float16(3000), np.ones(3000, "e"), static=True)
case("mean", np.int8(101), np.array([100, 101, 103], "int8"))
for name in ("argmax", "argmin"):
    for options in ({}, {"axis": 0}, {"axis": -1, "keepdims": True}):
        like_numpy(name, getattr(np, name), SPECIAL, **options, compiled=not options)
    like_numpy(name, getattr(np, name), LONG, axis=1)
for name in ("cumsum", "cumprod"):
    like_numpy(name, getattr(np, name), CUBE, axis=1, compiled=name == "cumsum")
    like_numpy(name, getattr(np, name), N, dtype="int64")
case("cumsum", np.cumsum(X, 1) - X, X, 1, exclusive=True)
like_numpy("sort", np.sort, SPECIAL, axis=0)
like_numpy("sort", np.sort, EMPTY, axis=0)
case("sort", np.sort(SPECIAL)[:, ::-1], SPECIAL, descending=True)
case("argsort", np.argsort(LONG, stable=True), LONG, dtype="int64", compiled=True)
ORDER = np.argsort(-LONG, stable=True)[:, :5]
case("topk", [np.take_along_axis(LONG, ORDER, 1), ORDER.astype("int32")], LONG, 5)
case("topk", np.sort(X, 0), X, 0, 0, "values", False)

for shape in ((6, 4), (2, -1), (4, 1, 3, 2), (24,), (1, 2, 12, 1)):
    like_numpy("reshape", np.reshape, CUBE, shape)
case("reshape", CUBE.reshape(2, 12), CUBE, (0, -1), compiled=True)
like_numpy("reshape", np.reshape, EMPTY, (2, 0, 3), static=True)
like_numpy("reshape", np.reshape, SCALAR, (1, 1))
like_numpy("reshape", np.reshape, floats(1, 1), ())
for x in (CUBE, SCALAR, EMPTY):
    like_numpy("flatten", np.ravel, x)
    like_numpy("permute_dims", np.transpose, x)
like_numpy("permute_dims", np.transpose, CUBE, (1, -1, 0))
like_numpy("expand_dims", np.expand_dims, X, (0, -1))
like_numpy("squeeze", np.squeeze, floats(1, 3, 1), static=True)
like_numpy("squeeze", np.squeeze, floats(1, 3, 1), -1)
like_numpy("broadcast_to", np.broadcast_to, floats(3, 1), (2, 3, 4))
like_numpy("concat", np.concat, [X, EMPTY, floats(2, 4), Y], compiled=True)
like_numpy("concat", np.concat, [X, floats(3, 1)], axis=-1)
like_numpy("concat", np.concat, [X, ROW], axis=None)
like_numpy("stack", np.stack, [X, Y, X], -1)
like_numpy("split", np.split, X, 2, 1)
like_numpy("split", np.split, X, (1, -1, 9), 1)
case("split", np.split(LONG, (13, 26), 1), LONG, 3, 1)
like_numpy("flip", np.flip, CUBE, 1)
like_numpy("repeat", np.repeat, X, 2, 0)
like_numpy("repeat", np.repeat, X, 3)
for counts in (2, (2, 1, 3), (0, 1)):
    like_numpy("tile", np.tile, X, counts)
case("collapse_sum_to", CUBE.sum((0, 2))[:, None], CUBE, (3, 1))
case("collapse_sum_like", CUBE.sum(0), CUBE, X)

for bounds in (
    (1, 3, 1),
    (-3, 2**63 - 1, 2),
    (9, -(2**63), -1),
    (-1, 0, -2),
    (3, 1, 1),
    (-9, 9, 3),
):
    case("strided_slice", X[:, slice(*bounds)], X, (-1,), *((each,) for each in bounds))
case("strided_slice", CUBE[1:, :, :-1], CUBE, (2, 0), (0, 1), (-1, 5), compiled=True)
like_numpy("take", np.take, CUBE, PLACES, 1, compiled=True)
like_numpy("take", np.take, X, np.array(7, "uint8"))
like_numpy("take", np.take, ROW, N, mode="wrap")
like_numpy("take", np.take, ROW, N, mode="clip")
case("gather_elements", np.take_along_axis(X, PLACES, 0), X, PLACES)
case("gather_nd", CUBE[tuple(PAIRS.T)], CUBE, PAIRS, static=True)
case("gather_nd", CUBE[[0, 1], [2, 0]], CUBE, np.array([[2], [0]]), 1, static=True)
ADDED = scattered(np.add.at, X, (PLACES, np.arange(4)), Y)
case("scatter_elements", ADDED, X, PLACES, Y, reduction="add", compiled=True)
for reduction, update in {"update": np.ndarray.__setitem__, "max": np.maximum.at}.items():
    expected = scattered(update, CUBE, tuple(PAIRS.T), X)
    case("scatter_nd", expected, CUBE, PAIRS, X, reduction, static=True)
for accumulate, update in {False: np.ndarray.__setitem__, True: np.add.at}.items():
    places = [np.array([[0], [-1]]), np.array([2, 0, 2])]
    expected = scattered(update, CUBE, tuple(places), ROW)
    case("index_put", expected, CUBE, places, ROW, accumulate, compiled=accumulate)
expected = scattered(np.ndarray.__setitem__, X, np.s_[1:9, ::-2], Y[:2, :2])
case("strided_set", expected, X, Y[:2, :2], [0, 1], [1, -1], [9, -9], [1, -2], compiled=True)
expected = scattered(np.ndarray.__setitem__, X, np.s_[:, -3:4:2], Y[:, :2])
case("slice_scatter", expected, X, Y[:, :2], -3, 4, 2, axis=1)
case("one_hot", np.where(np.arange(6)[:, None] == BITS, 5, -1), BITS, 5, -1, 6, 0)

case("full", np.full((2, 3), SCALAR), (2, 3), SCALAR)
case("full", np.full(2, 0.1), (2,), 0.1, "float64")
case("full_like", np.full_like(N, 7), N, np.array(7.0))
for name in ("ones", "zeros"):
    like_numpy(name, getattr(np, name), (2, 0, 3), "int8", static=True)
    like_numpy(f"{name}_like", getattr(np, f"{name}_like"), X)
for bounds in ((5,), (7, -3, -3), (3, 1)):
    like_numpy("arange", np.arange, *bounds, static=True)
case("arange", np.arange(0, 0.7, 0.1).astype("f"), 0, 0.7, 0.1, static=True)
case("eye", np.eye(3, dtype="f"), 3, static=True)
case("eye_like", np.eye(3, 4, -1, "int32"), N, -1)
like_numpy("tril", np.tril, SPECIAL, 1)
like_numpy("triu", np.triu, CUBE)
SCALES, ZEROS = np.array([0.01, 0.5, 1], "f"), np.array([3, -4, 0], "int8")
LEVELS = np.clip(np.rint(X / SCALES[:, None]) + ZEROS[:, None], -128, 127).astype("int8")
case("quantize", LEVELS, X, SCALES, ZEROS, 0)
case("dequantize", (LEVELS.astype("f") - 100) * SCALAR, LEVELS, SCALAR, np.array(100, "int8"))


@pytest.mark.parametrize("name, arguments, options, expected, symbolic, target", CASES)
def test_against_numpy(name, arguments, options, expected, symbolic, target):
    actual = run_operator(name, *arguments, symbolic=symbolic, target=target, **options)
    assert_equal_arrays(actual, expected)


def test_every_general_operator_has_a_case():
    general = {each.name for each in builtin_operators() if each.name.count(".") == 1}
    general -= {each.name for each in dynamic.OPERATORS}  # They are in `test_dynamic`.
    assert general == {f"relax.{each.values[0]}" for each in CASES}


@pytest.mark.parametrize("symbolic", [None, "distinct"])
@pytest.mark.parametrize(
    "name, arguments, message",
    [
        ("add", (X, floats(3)), "do not broadcast"),
        ("add", (floats(3), X), "do not broadcast"),
        ("slice_scatter", (X, Y, 0, 2, 1), "the updates have the shape"),
        ("matmul", (X, floats(5, 2)), "cannot be multiplied"),
        ("matmul", (X, floats(1, 2)), "cannot be multiplied"),
        ("einsum", ([X], "ii"), "do not agree"),
        ("reshape", (X, (5, -1)), "cannot be reshaped"),
        ("squeeze", (X, 0), "do not all have size 1"),
        ("broadcast_to", (X, (3, 1)), "does not broadcast"),
        ("concat", ([X, floats(3, 5)],), "cannot be joined"),
        ("collapse_sum_to", (X, (3,)), "does not collapse"),
        ("topk", (X, 5), "fewer than 5"),
        ("gather_elements", (floats(3, 2), PLACES), "do not fit"),
        ("scatter_elements", (X, PLACES, floats(3, 5)), "the updates have the shape"),
    ],
)
def test_sizes_that_disagree_are_refused_early_or_late(name, arguments, message, symbolic):
    with pytest.raises(TirjitError, match=message):
        run_operator(name, *arguments, symbolic=symbolic)


@pytest.mark.parametrize(
    "name, arguments, error, message",
    [
        ("add", (X, floats(3)), ValueError, r"relax.add.*\(3, 4\) and \(3,\)"),
        ("add", (X, N), TypeError, "float32 and int32"),
        ("add", (X,), TypeError, "x2"),
        ("exp", (N,), TypeError, "needs floats"),
        ("sum", (X, 2), ValueError, "axis 2 is out of range"),
        ("sum", (X, (1, -1)), ValueError, "twice"),
        ("argmax", (EMPTY, 0), ValueError, "nothing to reduce"),
        ("matmul", (X, SCALAR), ValueError, "use `multiply`"),
        ("einsum", ([X], "ijk"), ValueError, "does not describe"),
        ("einsum", ([X], "ij->k"), ValueError, "unknown index"),
        ("reshape", (X, (-1, -1)), ValueError, "more than one"),
        ("permute_dims", (X, (0,)), ValueError, "do not permute"),
        ("concat", ([],), ValueError, "no tensors"),
        ("strided_slice", (X, (0,), (0,), (1,), (0,)), ValueError, "stride"),
        ("take", (X, ROW), TypeError, "must be integers"),
        ("zeros", ((2, -3),), ValueError, "negative"),
    ],
)
def test_wrong_arguments(name, arguments, error, message):
    with pytest.raises(error, match=message) as caught:
        run_operator(name, *arguments)
    assert isinstance(caught.value, TirjitError)


@pytest.mark.parametrize("target", ["interpreter", "llvm"])
@pytest.mark.parametrize("index", [4, -5])
def test_an_index_out_of_range_raises(index, target):
    with pytest.raises(IndexError):
        run_operator("take", ROW, np.array([0, index]), target=target)


def test_a_check_of_sizes_is_compiled():
    with pytest.raises(TirjitError, match="do not broadcast"):
        run_operator("add", X, floats(3), symbolic="distinct", target="llvm")


def test_symbolic_shapes_stay_plain():
    n, m = tir.Var("n", "int64"), tir.Var("m", "int64")
    x = relax.Var("x", relax.TensorStructInfo((n, m, 6)))
    op = relax.op
    for call, shape in (
        (op.reshape(x, (n, -1, 3)), (n, m * 2, 3)),
        (op.add(x, op.ones((m, 1))), (n, m, 6)),
        (op.concat([x, x]), (n * 2, m, 6)),
        (op.strided_slice(x, [0, 1], [0, 0], [2**63 - 1, m]), (n, m, 6)),
        (op.strided_slice(x, [0], [0], [m], assume_inbound=True), (m, m, 6)),
        (op.linear(x, op.ones((5, 6)), op.ones((5,))), (n, m, 5)),
        (op.arange(n, dtype="float32"), (n,)),
    ):
        builder = relax.BlockBuilder()
        with builder.function("main", [x]):
            assert builder.emit(call).struct_info == relax.TensorStructInfo(shape)
            builder.emit_func_output(x)

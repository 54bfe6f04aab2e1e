"""The interpreter against NumPy, since everything else is tested against the interpreter."""

import numpy as np
import pytest

from support.running import assert_same_results
from tirjit import IRModule, tir
from tirjit.error import (
    BoundsError,
    InvalidTypeError,
    InvalidValueError,
    KernelAssertionError,
    MissingNameError,
    WorkspaceError,
)
from tirjit.ir import GlobalVar, PointerType, PrimType
from tirjit.ir.dtype import SCALAR_NAMES, DataType
from tirjit.ir.interpreter import random_arguments, run
from tirjit.ir.tir import const, intrinsics, sequence
from tirjit.ir.tir.intrinsics import INTRINSICS, Typing, call_intrin

NUMBERS = [name for name in SCALAR_NAMES if name != "bool"]
INTEGERS = [name for name in NUMBERS if "int" in name]


def loop(extent, body):
    variable = tir.Var("i")
    return tir.For(variable, 0, extent, tir.ForKind.SERIAL, body(variable))


def store(buffer, indices, value, mask=None):
    return tir.BufferStore(buffer, value, indices, mask)


def block(body, *iterators, predicate=True, **fields):
    inner = tir.Block([each for each, _ in iterators], [], [], "block", body, **fields)
    return tir.BlockRealize([value for _, value in iterators], predicate, inner)


def elementwise(build, *arrays, vector=False):
    size = len(arrays[0])
    inputs = [tir.decl_buffer([size], array.dtype, "A") for array in arrays]
    dtype = build(*(each[0] for each in inputs)).dtype
    output = tir.decl_buffer([size], dtype, "B")

    def at(index):
        return store(output, [index], build(*(each[index] for each in inputs)))

    body = at(tir.Ramp(0, 1, size)) if vector else loop(size, at)
    result = np.zeros(size, dtype.numpy)
    run(tir.PrimFunc([*inputs, output], body), *arrays, result)
    return result


def awkward_values(name):
    dtype = DataType(name)
    if dtype.is_float:
        values = [0, 1, -1, 0.1, -2.5, 3.5, 1e-4, 250, np.inf, -np.inf, np.nan]
    else:
        candidates = [0, 1, -1, 2, 7, -7, 63, 64, 100, *dtype.limits]
        values = [value for value in candidates if dtype.holds(value)]
    return np.array(values, dtype.numpy)


def awkward_pairs(name):
    values = awkward_values(name)
    return np.repeat(values, len(values)), np.tile(values, len(values))


def assert_equal(actual, expected):
    assert actual.dtype == expected.dtype
    if actual.dtype.name == "bfloat16":
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(actual, expected)


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


BINARY = {
    tir.Add: np.add,
    tir.Sub: np.subtract,
    tir.Mul: np.multiply,
    tir.FloorDiv: np.floor_divide,
    tir.FloorMod: np.mod,
    tir.Mod: np.fmod,
    tir.Min: np.minimum,
    tir.Max: np.maximum,
    tir.EQ: np.equal,
    tir.NE: np.not_equal,
    tir.LT: np.less,
    tir.LE: np.less_equal,
    tir.GT: np.greater,
    tir.GE: np.greater_equal,
}


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize("dtype", NUMBERS)
def test_binary_operations_give_numpys_answers(dtype, vector):
    a, b = awkward_pairs(dtype)
    division = {tir.Div: np.divide} if DataType(dtype).is_float else {}
    for node, expected in {**BINARY, **division}.items():
        assert_equal(elementwise(node, a, b, vector=vector), expected(a, b))


def test_booleans_add_as_or_and_multiply_as_and():
    a, b = awkward_pairs("bool")
    for node, expected in {tir.Add: a | b, tir.Mul: a & b, tir.And: a & b, tir.Or: a | b}.items():
        assert_equal(elementwise(node, a, b), expected)
        assert_equal(elementwise(node, a, b, vector=True), expected)


def test_integer_division_truncates_and_gives_zero_for_zero():
    a, b = np.int8([7, -7, 7, -7, 5, -128]), np.int8([2, 2, -2, -2, 0, -1])
    assert elementwise(tir.Div, a, b).tolist() == [3, -3, -3, 3, 0, -128]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_bitwise_operations_give_numpys_answers(dtype):
    a, b = awkward_pairs(dtype)
    assert_equal(elementwise(lambda x, y: x << y, a, b), a << b)
    assert_equal(elementwise(lambda x, y: x >> y, a, b), a >> b)
    assert_equal(elementwise(lambda x, y: (x & y) ^ (~x | y), a, b), (a & b) ^ (~a | b))
    ones = np.bitwise_count(a.view(f"u{a.itemsize}")).astype(dtype)
    assert_equal(elementwise(tir.popcount, a), ones)
    assert elementwise(tir.clz, a[:1] + 1)[0] == a.itemsize * 8 - 1


@pytest.mark.parametrize("source", SCALAR_NAMES)
def test_casts_give_numpys_answers(source):
    for target in map(DataType, SCALAR_NAMES):
        values = awkward_values(source)
        if DataType(source).is_float and target.is_integer:
            values = values[np.isfinite(values)]
            expected = values.astype(np.int64).astype(target.numpy)
        else:
            expected = values.astype(target.numpy)
        assert_equal(elementwise(lambda x: tir.Cast(target, x), values), expected)


def test_a_large_integer_rounds_once_on_its_way_to_float32():
    value = np.int64([2**60 + 2**36 + 1])
    assert elementwise(lambda x: x.astype("float32"), value)[0] == 2**60 + 2**37


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types_round_after_each_operation(dtype):
    large = np.array([4096], DataType(dtype).numpy)
    assert elementwise(lambda x: (x + 1) - x, large)[0] == 0


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_every_floating_intrinsic_keeps_its_type_and_its_nans(dtype):
    nans = np.full(2, np.nan, DataType(dtype).numpy)
    for name, (arity, typing, _) in INTRINSICS.items():
        if typing is Typing.FLOAT:
            result = elementwise(getattr(tir, name), *[nans] * arity)
            assert result.dtype == nans.dtype and np.isnan(result).all(), name


def test_floating_intrinsics():
    x = np.float64([-800, -0.5, 0, 0.5, 2.5, np.inf])
    np.testing.assert_allclose(elementwise(tir.sigmoid, x), (1 + np.tanh(x / 2)) / 2)
    assert_equal(elementwise(tir.rsqrt, x), 1 / np.sqrt(x))
    assert_equal(elementwise(tir.round, x), np.float64([-800, 0, 0, 0, 2, np.inf]))
    assert_equal(elementwise(tir.isinf, x), np.isinf(x))
    near = np.float64([1 + 2**-30])
    assert elementwise(tir.fma, near, near, -(near * near))[0] == 2**-60
    one = np.float32([1])
    assert elementwise(tir.nextafter, one, one * 2)[0] == 1 + 2**-23
    assert elementwise(lambda v: tir.reinterpret("uint32", v), one)[0] == 0x3F800000


def test_an_index_is_exact_where_a_value_wraps():
    A, B = tir.decl_buffer([4], "int32", "A"), tir.decl_buffer([2], "int32", "B")
    n = tir.Var("n")
    quotient = n * n // 2**30
    body = sequence(store(B, [0], A[quotient]), store(B, [1], quotient))
    result = np.zeros(2, np.int32)
    run(tir.PrimFunc([A, B, n], body), np.int32([10, 11, 12, 13]), result, 50_000)
    assert result.tolist() == [12, -2]


def test_init_runs_at_the_start_of_the_reduction_and_obeys_the_predicate():
    A, B = tir.decl_buffer([3, 5], name="A"), tir.decl_buffer([3], name="B")
    row, column = tir.IterVar((0, 2), "row", 0), tir.IterVar((1, 5), "column", 2)
    update, init = store(B, [row], B[row] + A[row, column]), store(B, [row], 100)

    def instance(i, k):  # Row 2 is outside its declared domain, which is only a label.
        return block(update, (row, i), (column, k + 1), predicate=i > 0, init=init)

    a, b = np.arange(15, dtype=np.float32).reshape(3, 5), np.zeros(3, np.float32)
    run(tir.PrimFunc([A, B], loop(4, lambda k: loop(3, lambda i: instance(i, k)))), a, b)
    assert b.tolist() == [0, 130, 150]


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_allocations_are_poisoned_each_time(dtype):
    B, scratch = tir.decl_buffer([2], dtype, "B"), tir.decl_buffer([], dtype, "scratch")

    def body(i):
        steps = sequence(store(B, [i], scratch[()]), store(scratch, [], 0))
        return block(steps, alloc_buffers=[scratch])

    result = np.zeros(2, dtype)
    run(tir.PrimFunc([B], loop(2, body)), result)
    assert (np.isnan(result) if dtype == "float32" else result % 2 == 1).all()


@pytest.mark.parametrize("indices", [(0, 4), (-1, 0), (3, 0), (0, tir.Ramp(2, 1, 3))])
def test_each_dimension_is_checked(indices):
    A = tir.decl_buffer([3, 4], name="A")
    for body in (store(A, indices, 0), tir.Evaluate(A[indices])):
        with pytest.raises(BoundsError, match="`A`"):
            run(tir.PrimFunc([A], body), np.zeros((3, 4), np.float32))


def test_masked_lanes_are_not_touched():
    A, B = tir.decl_buffer([3], name="A"), tir.decl_buffer([5], name="B")
    lanes = tir.Ramp(0, 1, 8)
    body = store(B, [lanes], tir.BufferLoad(A, [lanes], lanes < 3) + 1, lanes < 4)
    b = np.full(5, 9, np.float32)
    run(tir.PrimFunc([A, B], body), np.float32([1, 2, 3]), b)
    assert b.tolist() == [2, 3, 4, 1, 9]


def test_gather_shuffle_and_scatter_in_lane_order():
    A, I = tir.decl_buffer([4], name="A"), tir.decl_buffer([3], "int8", "I")
    picks = I[tir.Ramp(0, 1, 3)]
    body = store(A, [picks], tir.Shuffle([A[picks], A[1]], [3, 0, 1]))
    a = np.float32([10, 11, 12, 13])
    run(tir.PrimFunc([A, I], body), a, np.int8([2, 0, 0]))
    assert a.tolist() == [10, 11, 11, 13]


def test_only_select_evaluates_what_it_does_not_choose():
    A, n = tir.decl_buffer([1], name="A"), tir.Var("n")

    def evaluate(value):
        return run(tir.PrimFunc([A, n], tir.Evaluate(tir.ret(value))), np.float32([1]), 5)

    assert evaluate(tir.if_then_else(n < 1, A[n], 2.0)) == 2
    assert evaluate(tir.And(n < 1, A[n] > 0)) is False
    assert evaluate(tir.Or(n > 1, A[n] > 0)) is True
    with pytest.raises(BoundsError):
        evaluate(tir.Select(n < 1, A[n], 2.0))


def test_views_share_memory_whatever_their_type_and_layout():
    A = tir.decl_buffer([4], "uint32", "A")
    odd = tir.decl_buffer([2], "uint8", "odd", A.data, strides=[4], elem_offset=5)
    pairs = tir.decl_buffer([2], "uint32x2", "pairs", A.data)
    body = tir.DeclBuffer(odd, loop(2, lambda i: store(odd, [i], 1)))
    a = np.zeros(4, np.uint32)
    run(tir.PrimFunc([A], sequence(body, store(pairs, [1], pairs[1] + 7))), a)
    assert a.tolist() == [0, 256, 263, 7]
    too_long = tir.decl_buffer([5], "uint32", "too_long", A.data)
    with pytest.raises(BoundsError, match="too_long"):
        run(tir.PrimFunc([A], store(too_long, [4], 0)), a)


def test_a_match_binds_its_variables_anew_and_stays_within_its_source():
    A, size, stride = tir.decl_buffer([3, 3], "int32", "A"), tir.Var("size"), tir.Var("stride")
    row = tir.decl_buffer([size], "int32", "row", strides=[stride], offset_factor=1)

    def fill(i):
        match = tir.MatchBufferRegion(row, A[i, 1 : i + 2])
        body = loop(size, lambda j: store(row, [j], row.elem_offset * 10 + stride))
        return block(body, match_buffers=[match])

    a = np.zeros((3, 3), np.int32)
    run(tir.PrimFunc([A], loop(2, fill)), a)
    assert a.tolist() == [[0, 11, 0], [0, 41, 41], [0, 0, 0]]
    with pytest.raises(BoundsError, match="`A`"):
        run(tir.PrimFunc([A], loop(3, fill)), a)


def test_while_let_assert_and_return():
    n, half = tir.Var("n"), tir.Var("half")
    cell = tir.decl_buffer([1], "int32", "cell")
    step = tir.LetStmt(half, cell[0] // 2, store(cell, [0], half))
    work = [store(cell, [0], n), tir.While(cell[0] > 9, step), tir.Evaluate(tir.ret(cell[0]))]
    body = tir.Allocate(cell.data, "int32", [1], True, sequence(*work, store(cell, [5], 0)))
    function = tir.PrimFunc([n], tir.AssertStmt(n > 0, "n must be positive", body))
    assert run(function, 100) == 6
    with pytest.raises(KernelAssertionError, match="n must be positive"):
        run(function, 0)


def test_an_impossible_allocation_is_a_memory_error():
    data = tir.Var("data", PointerType(PrimType("float32")))
    with pytest.raises(WorkspaceError, match="`data`"):
        run(tir.PrimFunc([], tir.Allocate(data, "float32", [2**60], True, tir.Evaluate(0))))


def test_calls_pass_pointers_to_functions_and_to_externs():
    n = tir.Var("n")
    X, A = tir.decl_buffer([n], name="X"), tir.decl_buffer([2, 3], name="A")
    double = tir.PrimFunc([X, n], loop(n, lambda i: store(X, [i], X[i] * 2)))
    total = tir.call_extern("float32", "total", A.access_ptr("r", offset=3), 3)
    call = tir.Call("void", GlobalVar("double"), [tir.address_of(A[1, 1]), 2])
    main = tir.PrimFunc([A], sequence(tir.Evaluate(call), store(A, [0, 0], total)))
    a = np.ones((2, 3), np.float32)
    externs = {"total": lambda values, count: values[:count].sum()}
    run(main, a, module=IRModule({"double": double}), externs=externs)
    assert a.tolist() == [[5, 1, 1], [1, 2, 2]]


def test_checked_index_and_undef():
    n = tir.Var("n")
    index = intrinsics.checked_index(n, const(4), "table", 1)
    function = tir.PrimFunc([n], tir.Evaluate(tir.ret(index)))
    assert run(function, 3) == 3
    with pytest.raises(BoundsError, match="dimension 1 of `table`"):
        run(function, 4)
    assert np.isnan(run(tir.PrimFunc([], tir.Evaluate(tir.ret(call_intrin("float32", "undef"))))))


def increment(shape, strides=None, amount=1):
    A = tir.decl_buffer(shape, name="A", strides=strides)
    body = loop(shape[0], lambda i: loop(shape[1], lambda j: store(A, [i, j], A[i, j] + amount)))
    return tir.PrimFunc([A], body)


@pytest.mark.parametrize("strides", [None, [16, 2], [tir.Var("s0"), tir.Var("s1")]])
@pytest.mark.parametrize(
    "view", [np.transpose, lambda a: a[::-1, ::2], lambda a: a[:0], lambda a: a.view(">f4")]
)
def test_arrays_of_any_layout_are_updated_in_place(view, strides):
    actual = np.arange(24, dtype=np.float32).reshape(4, 6)
    expected = actual.copy()
    view(expected)[...] += 1
    run(increment([tir.Var("m"), tir.Var("n")], strides), view(actual))
    assert actual.tobytes() == expected.tobytes()


def test_wrong_arguments_are_refused():
    n = tir.Var("n")
    function = increment([n, n + 1])
    with pytest.raises(InvalidValueError, match=r"`A`.*\(2, 3\)"):
        run(function, np.zeros((2, 2), np.float32))
    with pytest.raises(InvalidTypeError, match="`A`.*float32"):
        run(function, np.zeros((2, 3)))
    with pytest.raises(InvalidTypeError, match="1 argument"):
        run(function)


def test_deep_programs_run():
    n = total = tir.Var("n")
    for _ in range(3000):
        total = tir.Add(total, const(1))
    assert run(tir.PrimFunc([n], tir.Evaluate(tir.ret(total))), 1) == 3001


def test_random_arguments_are_seeded_and_keep_gathers_in_bounds():
    n, m = tir.Var("n"), tir.Var("m")
    A, I = tir.decl_buffer([n], name="A"), tir.decl_buffer([m], "int64", "I")
    function = tir.PrimFunc([A, I], loop(m, lambda i: store(A, [I[i]], 0)))
    a, indices = random_arguments(function, {"m": 200}, seed=1)
    assert len(indices) == 200 and set(indices) == set(range(len(a)))
    assert_equal(a, random_arguments(function, {m: 200}, seed=1)[0])
    with pytest.raises(MissingNameError, match="`k`"):
        random_arguments(function, {"k": 1})


def test_the_comparison_of_results_notices_a_small_difference():
    assert_same_results(increment([2, 3]), increment([2, 3]))
    with pytest.raises(AssertionError, match="`A` differs"):
        assert_same_results(increment([2, 3]), increment([2, 3], amount=1.001))

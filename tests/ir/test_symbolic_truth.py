"""Python and NumPy must not take a symbolic value for a known one."""

import numpy as np
import pytest

import tirjit
from tirjit import relax, te, tir, topi
from tirjit.error import DiagnosticError, InvalidTypeError
from tirjit.ir.interpreter import run as interpret
from tirjit.relax.frontend import nn
from tirjit.script import from_source, tir as T

X = np.array([0, 1, 2, 0], "float32")


def run(function, *arrays):
    kernel = tirjit.jit(function).prim_func(*arrays)
    buffer = kernel.buffer_map[kernel.params[-1]]
    result = np.zeros([int(size) for size in buffer.shape], buffer.dtype)
    interpret(kernel, *arrays, result)
    return result


def assert_refused_at(function, attempt):
    with pytest.raises(InvalidTypeError) as caught:
        attempt()
    assert f"{__file__}:{function.__code__.co_firstlineno}: " in str(caught.value)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y, s: x * (x == y),
        lambda x, y, s: (x + 1) * (x != 0),
        lambda x, y, s: x * (np.float32(1) == x),
        lambda x, y, s: np.float32(2) * x - (np.int64(1) < x),
        lambda x, y, s: x * ~(x == s),
        lambda x, y, s: x * (s == 0),
        lambda x, y, s: abs(x - 1) * np.ndim(x) * np.shape(x)[0],
    ],
)
def test_tensors_compare_as_arrays_do(function):
    arrays = X, X[::-1].copy(), np.zeros((), "float32")
    np.testing.assert_array_equal(run(function, *arrays), function(*arrays))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, s: 0 < x < 2,
        lambda x, s: max(x, x + 1),
        lambda x, s: x if x else -x,
        lambda x, s: x > 0 and x < 2,
        lambda x, s: x * (not s),
        lambda x, s: x / s if s != 0 else x,
        lambda x, s: x if x[0] == x[1] else -x,
        lambda x, s: x if s in (0, 1) else -x,
        lambda x, s: x if x == x else -x,
        lambda x, s: x * (x == [0, 1, 2, 0]),
        lambda x, s: x * (x == X),
        lambda x, s: np.sum(x),
        lambda x, s: np.mean(x),
        lambda x, s: np.exp(x),
        lambda x, s: np.add.reduce(x),
        lambda x, s: np.where(x > 0, 1, 0),
        lambda x, s: np.asarray(x),
        lambda x, s: np.array([s, s]),
        lambda x, s: np.dot(X, x),
        lambda x, s: np.array_equal(x, x),
        lambda x, s: np.concatenate([x, x]),
    ],
)
def test_a_tensor_has_no_truth_and_is_no_array(function):
    assert_refused_at(function, lambda: function(te.placeholder((4,)), te.placeholder(())))


@pytest.mark.parametrize(
    "element",
    [
        lambda x, i, j: 9.0 if i == 0 else x[i],
        lambda x, i, j: 9.0 if i != j else x[i],
        lambda x, i, j: 9.0 if (i, j) == (0, 0) else x[i],
        lambda x, i, j: 9.0 if i % 2 == 0 else x[i],
        lambda x, i, j: 9.0 if x[i] == 0 else x[i],
        lambda x, i, j: 9.0 if (v := x[i]) != v else v,
        lambda x, i, j: 9.0 if i in (0, 3) else x[i],
        lambda x, i, j: 9.0 if i in range(2) else x[i],
        lambda x, i, j: 9.0 if i in {0, 3} else x[i],
        lambda x, i, j: 9.0 if i + j not in {0: 1} else x[i],
        lambda x, i, j: 9.0 if x[i] in {0.0, 1.0} else x[i],
        lambda x, i, j: te.if_then_else(i == 0 or j == 0, 9.0, x[i]),
        lambda x, i, j: te.if_then_else(not i == 0, 9.0, x[i]),  # noqa: SIM201
        lambda x, i, j: te.if_then_else(0 < i < 3, 9.0, x[i]),
        lambda x, i, j: te.if_then_else(any([i == 0, j == 0]), 9.0, x[i]),
        lambda x, i, j: x[max(i - 1, 0)],
        lambda x, i, j: {0: 9.0}.get(i, x[i]),
        lambda x, i, j: {0: 9.0}.get(i + j, x[i]),
        lambda x, i, j: np.exp(x[i]),
        lambda x, i, j: np.where(i == 0, 9.0, 1.0),
    ],
)
def test_an_index_or_an_element_has_no_truth(element):
    x = te.placeholder((4,))
    assert_refused_at(element, lambda: te.compute((4, 4), lambda i, j: element(x, i, j)))


def test_nor_have_axes_reducers_index_maps_and_float_arguments():
    k, x, alpha = te.reduce_axis((0, 4)), te.placeholder((4,)), te.var("alpha", "float32")
    for attempt in (
        lambda: bool(k == 0),
        lambda: te.compute((), lambda: te.sum(x[k] if k in {0, 1} else 0.0, k)),
        lambda: te.compute((4,), lambda i: x[i] if alpha == 0 else 0.0),
        lambda: te.comm_reducer(lambda a, b: b if a == 0 else a, lambda dtype: 0)(x[k], k),
        lambda: tir.IndexMap.from_func(lambda i: [1 if i == 0 else i]),
    ):
        assert_refused_at(attempt, attempt)


def test_sizes_variables_and_tensors_are_still_found_by_identity():
    n, m, k = te.var("n"), te.var("m"), te.reduce_axis((0, 4))
    x, y = te.placeholder((n, 4)), te.placeholder((m,))
    z = te.compute((n,), lambda i: te.sum(x[i, k] if x.shape[0] == n and n != m else 0.0, k))
    assert z.op.input_tensors == [x] and x in [y, x] and y not in [x, z] and {x: 1}[x] == 1
    assert [z.op.axis[0], k].index(k) == 1 and k.var in z.op.body[0].source[0].indices
    stores = []
    tir.stmt_functor.post_order_visit(
        te.create_prim_func([x, z]).body,
        lambda node: stores.append(node) if isinstance(node, tir.BufferStore) else None,
    )
    update = next(store.value for store in stores if isinstance(store.value, tir.Add))
    row, column = update.b.indices
    assert column in [0, row + 1, update.b, column] and row not in {column} and row != 0


def first_is_nine(i, value):
    return 9.0 if i == 0 else value


def test_a_helper_of_a_script_may_compare_only_sizes():
    @T.prim_func
    def sized(A: T.Buffer(("n",), "float32")):
        A[0] = first_is_nine(A.shape[0], A[1])

    assert "A[0] = A[1]" in sized.script()
    with pytest.raises(DiagnosticError, match="no truth value"):

        @T.prim_func
        def indexed(A: T.Buffer((4,), "float32")):
            for i in range(4):
                A[i] = first_is_nine(i, A[i])


@pytest.mark.parametrize("helper", [lambda i: float(i in {0, 1}), lambda i: {0: 9.0}.get(i, 1.0)])
def test_nor_may_it_look_up_a_loop_variable(helper):
    with pytest.raises(DiagnosticError, match="no truth value"):

        @T.prim_func
        def indexed(A: T.Buffer((4,), "float32")):
            for i in range(4):
                A[i] = helper(i)


def conditional(test):
    return from_source(
        '@T.prim_func\ndef main(A: T.Buffer((3, 3), "bool")):\n'
        f"    for i, j in T.grid(3, 3):\n        A[i, j] = {test}"
    )


@pytest.mark.parametrize(
    "test", ["(i, j) == (0, 1)", "[i, j] != [j, 1]", "(i, j) in [(0, 0), (2, 1)]", "i in {0, 2}"]
)
def test_scripts_compare_sequences_by_value(test):
    result = np.zeros((3, 3), bool)
    interpret(conditional(test), result)
    assert result.tolist() == [[eval(test, {"i": i, "j": j}) for j in range(3)] for i in range(3)]


@pytest.mark.parametrize(
    "test", ["bool(i == 0)", "[0, 1].count(i)", "{0: True}.get(i, False)", "(i, j) < (1, 1)"]
)
def test_scripts_refuse_builtins_that_need_a_truth(test):
    with pytest.raises(DiagnosticError, match="no truth value"):
        conditional(test)


GRAPH_TRUTHS = [
    lambda x, y: x if x == y else y,
    lambda x, y: x if x != 0 else y,
    lambda x, y: 0 < x < 2,
    lambda x, y: max(x, y),
    lambda x, y: x or y,
    lambda x, y: x if x in (0, 1) else y,
    lambda x, y: np.sum(x),
]


def exported(formula):
    class Model(nn.Module):
        def forward(self, x, y):
            return formula(x, y)

    spec = nn.spec.Tensor((4,), "float32")
    return Model().export_tvm({"forward": {"x": spec, "y": spec}})[0]["forward"]


def built(formula):
    x, y = (relax.Var(name, relax.TensorStructInfo((4,), "float32")) for name in "xy")
    builder = relax.BlockBuilder()
    with builder.function("forward", [x, y]):
        builder.emit_func_output(formula(x, y))
    return builder.get()["forward"]


@pytest.mark.parametrize("make", [exported, built])
def test_graph_tensors_compare_elements_and_have_no_truth(make):
    assert "R.equal(x, y)" in make(lambda x, y: x == y).script()
    assert "R.not_equal(x, R.const(0" in make(lambda x, y: x != 0).script()
    assert "R.negative" in make(lambda x, y: -x if y in [x, y] and x not in [y] else x).script()
    for formula in GRAPH_TRUTHS:
        assert_refused_at(formula, lambda formula=formula: make(formula))


@pytest.mark.parametrize("value", ["max(x, y)", "x if x in (0, 1) else y", "x if bool(x) else y"])
def test_relax_scripts_refuse_truths(value):
    tensor = 'R.Tensor((4,), "float32")'
    with pytest.raises(DiagnosticError, match="no truth value"):
        from_source(f"@R.function\ndef main(x: {tensor}, y: {tensor}):\n    return {value}")


def test_passes_still_compare_relax_values_by_identity():
    x, y = (relax.Var(name, relax.TensorStructInfo((4,), "float32")) for name in "xy")
    same, one = x, relax.const(1.0)
    assert x and x == same and x != y and x != one and [y, one, x].index(x) == 2
    with pytest.raises(InvalidTypeError, match="no truth value"):
        max(x, y)


@pytest.mark.parametrize("size", [1, 2, 5, 37])
def test_conditions_joined_by_operators_guard_an_access(size):
    def shifted(x):
        def element(i):
            before = te.if_then_else((i - 2 >= 0) & (i - 2 < size), x[i - 2], 0.0)
            return before + te.if_then_else((i + 3 >= size) | (x[i] < 0), 0.0, x[i + 3])

        return te.compute(x.shape, element)

    x = np.arange(1, size + 1, dtype="float32")
    padded = np.pad(x, (2, 3))
    np.testing.assert_array_equal(tirjit.jit(shifted)(x), padded[:size] + padded[5:])


def test_tests_of_data_alone_are_joined_without_a_branch():
    x = te.placeholder((4,))
    assert isinstance(topi.bitwise_and(x > 0, x < 2).op.body[0], tir.Call)

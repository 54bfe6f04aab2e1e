"""Values that are shared, chained or wide stay small in every pass, and keep their results."""

import random

import numpy as np
import pytest

import tirjit
from support import sized_formulas
from tirjit import te, tir
from tirjit.ir.arith import Analyzer
from tirjit.ir.tir.limits import measure
from tirjit.ir.tir.sharing import with_shared_values_named
from tirjit.ir.traversal import find
from tirjit.script import from_source


@pytest.mark.parametrize(
    ("kind", "size", "is_open"),
    [
        ("formula_of_tensors", 22, False),
        ("formula_of_elements", 60, True),
        ("formula_in_meta_variables", 210, False),
        ("newton_of_elements", 20, False),
        ("conditions_on_data", 40, False),
        ("conditions_on_indices", 30, True),
        ("hash_of_indices", 20, False),
        ("generator_of_indices", 40, True),
        ("shuffled_indices", 12, False),
        ("chased_indices", 12, False),
        ("stencil", 10, False),
    ],
)
def test_programs_that_would_double_are_right(kind, size, is_open):
    run, expected = getattr(sized_formulas, kind)(size, is_open)
    np.testing.assert_allclose(run(), expected, rtol=1e-7)


def logistic(x, steps):
    for _ in range(steps):
        x = 3.2 * x * (1 - x)
    return x


def in_one_stage(x, steps):
    return te.compute(x.shape, lambda i: logistic(x[i], steps))


def guarded_loads(x, steps):
    def element(i):
        result = x[i]
        for step in range(steps):
            result = te.if_then_else(x[i + step] < step, x[i + step + 1], result)
        return result

    return te.compute((64,), element)


@pytest.mark.parametrize("program", [logistic, in_one_stage, guarded_loads])
def test_lowered_code_grows_in_proportion(program):
    def nodes(steps):
        x = te.placeholder((256,))
        scheduled = tirjit.auto_schedule(te.create_prim_func([x, program(x, steps)]))
        return measure(tirjit.lower(scheduled.mod)["main"].body).nodes

    assert nodes(20) < 3 * nodes(10)


def test_a_shared_condition_still_proves_its_loads_in_bounds():
    x = te.placeholder((20, 20))

    def element(i, j):
        inside = te.all(i - 1 >= 0, i + 1 < 20, j - 1 >= 0, j + 1 < 20, i + j < 35, i - j < 15)
        taps = (te.if_then_else(inside, x[i + k, j - k], 0.0) for k in (-1, 0, 1))
        return logistic(sum(taps), 8)

    kernel = te.create_prim_func([x, te.compute(x.shape, element)])
    assert "checked_index" not in tirjit.lower(kernel).script()


@pytest.mark.parametrize("seed", range(25))
def test_naming_keeps_values_and_guards(seed):
    """The interpreter raises if a load has left its guard, and wraps int32 values but no index."""
    draw, source, target = random.Random(seed), *(tir.decl_buffer((9,), "int32") for _ in "ab")
    i = tir.Var("i", "int32")
    values = [source[i], i]
    while measure(values[-1]).nodes < 1500:
        a, b = values[-1], draw.choice(values[-3:])
        shifted = source[i - 1]
        for _ in range(4):
            shifted = shifted * shifted + 1 if draw.random() < 0.7 else shifted + b
        far = (a ^ 1) * 100000 + (b ^ 1)  # It fits int64, as an index must, but not int32.
        options = [
            a * b + 1000003,
            tir.if_then_else(a < b, a - 1, b),
            tir.if_then_else(i > 0, shifted, a) + tir.if_then_else(i > 4, shifted + b, 1),
            source[(far // 3 + far // 5) % 9] + a,
        ]
        values.append(draw.choice(options))
    loop = tir.For(i, 0, 9, tir.ForKind.SERIAL, tir.BufferStore(target, values[-1], [i]))
    named = with_shared_values_named(loop)
    assert any(True for _ in find(named, tir.Let))
    data = np.random.default_rng(seed).integers(-99, 99, 9, "int32")
    results = np.zeros((2, 9), "int32")
    for body, result in zip((loop, named), results, strict=True):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                "tirjit.plugins.driver.building.with_shared_values_named", lambda body: body
            )
            tirjit.build(tir.PrimFunc([source, target], body), "interpreter")(data, result)
    np.testing.assert_array_equal(*results)


def test_simplifying_does_not_multiply_an_index_out_for_ever():
    index = i = tir.Var("i", "int64")
    for step in range(60):
        index = index * (i + step) % 1009
    assert measure(Analyzer().simplify(index)).nodes < 3 * measure(index).nodes


def kernel_of(parameters, *lines):
    head = [
        f"@T.prim_func\ndef main(a: T.handle, B: T.Buffer((8,), 'int64'){parameters}):",
        "n, m = T.int64(), T.int64()",
        "A = T.match_buffer(a, (n, m), 'int64')",
    ]
    return tirjit.build(from_source("\n    ".join([*head, *lines])))


def test_sizes_that_would_wrap_are_refused():
    result, few = np.zeros(8, "int64"), np.ones((4, 1), "int64")
    tiled = kernel_of("", "for i in range(n * T.int64(2**62)):", "    B[0] += A[i % n, 0]")
    with pytest.raises(tirjit.error.TirjitError, match="computed from `n` is too large"):
        tiled(few, result)
    powers = kernel_of("", "B[0] = n * n * n * n // 3")
    powers(few, result)
    assert result[0] == 85
    with pytest.raises(tirjit.error.TirjitError, match="computed from `n` is too large"):
        powers(np.ones((60000, 0), "int64"), result)
    with pytest.raises(ValueError, match="`A` of `main` is too large"):
        powers(np.ones((0, 2**50), "int64"), result)


def test_the_rules_keep_such_a_size_in_view():
    x = tirjit.te.placeholder((tirjit.te.var("n", "int64"),))
    total = tirjit.topi.sum(tirjit.topi.tile(x, (2**62,)), keepdims=True)
    kernel = tirjit.compile(tirjit.te.create_prim_func([x, total]), "llvm -num-cores=2")
    assert "<= 0.0" in kernel.get_source()  # First, since without the check the call never ends.
    with pytest.raises(tirjit.error.TirjitError, match="computed from `n` is too large"):
        kernel(np.ones(4, "float32"), np.ones(1, "float32"))


def test_values_that_are_no_sizes_wrap():
    kernel = kernel_of(
        ", k: T.int64",
        "x = A[0, 0]",
        "B[0] = x * 1000 // 1000",
        "for i in range(n):",
        "    B[1] = i * i * i * i % 1009",
        "for j in range(k, k + 1):",
        "    B[2] = j * 1000 // 1000",
    )
    array, result = np.full((100001, 1), 2**60 + 5), np.zeros(8, "int64")
    kernel(array, result, 2**60 + 5)
    wrapped = array[0] * 1000 // 1000
    assert list(result[:3]) == [*wrapped, *(np.array([100000]) ** 4 % 1009), *wrapped]


@pytest.mark.parametrize("k", [2**63 - 1, -(2**63), 3])
def test_a_guard_keeps_its_meaning_at_the_ends_of_int64(k):
    lines = [
        f"for i{place} in range(T.int64({start}), n):\n     if {test}:\n      B[{place}] += 1"
        for place, (start, test) in enumerate([(0, "i0 <= k"), (2, "i1 < k"), (0, "2 * i2 < k")])
    ]
    kernel_of(", k: T.int64", *lines)(np.ones((6, 1), "int64"), result := np.zeros(8, "int64"), k)
    tests = [i <= k for i in range(6)], [i < k for i in range(2, 6)], [2 * i < k for i in range(6)]
    assert list(result[:3]) == list(map(sum, tests))

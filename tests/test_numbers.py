"""The promises about numbers, through the whole pipeline, where a rewrite could break them.

`backends/numerics/` tests each operation alone, and the accuracy of the elementary functions.
"""

import ml_dtypes
import numpy as np
import pytest

import tirjit
from tirjit import relax
from tirjit.script import from_source

pytestmark = pytest.mark.parametrize("target", ["llvm", "interpreter"])

HALVES = [np.float16, ml_dtypes.bfloat16]
MOST = 2**31 - 1


def run_kernel(body, target, *scalars):
    """Run statements on int32 scalars `x` and `y`, and give the eight cells of `Out`."""
    header = '@T.prim_func\ndef main(Out: T.Buffer((8,), "int64"), x: T.int32, y: T.int32):'
    tirjit.compile(from_source(header + body), target)(out := np.zeros(8, "int64"), *scalars)
    return out.tolist()


def run_graph(results, target, **arrays):
    typed = [f'{name}: R.Tensor({a.shape}, "{a.dtype}")' for name, a in arrays.items()]
    names = [f"result{place}" for place in range(len(results))]
    lines = [f"{name} = {value}" for name, value in zip(names, results, strict=True)]
    script = f"""
@R.function
def main({", ".join(typed)}):
    with R.dataflow():
        {"; ".join(lines)}
        R.output({", ".join(names)})
    return ({", ".join(names)},)"""
    machine = relax.VirtualMachine(tirjit.compile(from_source(script), target), tirjit.cpu())
    values = machine["main"](*arrays.values())
    return {text: np.asarray(v).astype("float64") for text, v in zip(results, values, strict=True)}


def test_division_floors_and_a_zero_divisor_gives_zero(target):
    body = """
    Out[0], Out[1], Out[2], Out[3] = x // 2, x % 2, x // -2, x % -2
    Out[4], Out[5], Out[6], Out[7] = x // y, x % y, y // y, x * y // y"""
    assert run_kernel(body, target, -7, 0) == [-4, 1, 3, -1, 0, 0, 0, 0]


def test_indices_extents_bindings_and_predicates_do_not_wrap(target):
    body = """
    Out[(x + y) // 2147483647 - 2] = 1
    for i in range((x + y) // 2147483647):
        Out[1] += 1
    with T.block("bound"):
        v = T.axis.spatial(8, (x + y) // 2147483647)
        Out[v] = 3
    with T.block("guarded"):
        T.where(x + y > 0)
        Out[3] = 4"""
    assert run_kernel(body, target, MOST, MOST)[:4] == [1, 2, 3, 4]


def test_values_wrap_and_their_order_is_not_assumed(target):
    body = """
    Out[0], Out[1], Out[2], Out[3] = x + y, x + 1 > x, T.max(x + 1, x), x * 2 // 2
    if x > 0 and y > 0:
        Out[4], Out[5] = x + y > 0, T.abs(x + y)
    for i in range(200):
        Out[6] += T.Cast("int8", i) < 0
        Out[7] += i * 16777216 < 0"""
    assert run_kernel(body, target, MOST, MOST) == [-2, 0, MOST, -1, 0, 2, 72, 72]


def test_nan_passes_from_either_side_and_from_any_place_in_a_reduction(target):
    holed = np.where(np.eye(37, dtype=bool), np.nan, 1).astype("float32")
    pairs = [f"R.{name}({both})" for name in ("maximum", "minimum") for both in ("x, y", "y, x")]
    each = [*pairs, "R.nn.relu(x)", "R.clip(x, 0.0, 6.0)"]
    reduced = [f"R.{name}(x, axis={axis})" for name in ("max", "min") for axis in (0, 1)]
    results = run_graph(each + reduced, target, x=holed, y=np.ones_like(holed))
    for text in each:
        np.testing.assert_array_equal(results[text], holed, text)
    for text in reduced:
        assert np.isnan(results[text]).all(), text


def test_no_rewrite_assumes_finite_values(target):
    x = np.array([3, np.inf, -np.inf, np.nan], "float32")
    square = "R.multiply(x, x)"
    expected = {
        "R.subtract(x, x)": [0, np.nan, np.nan, np.nan],
        f"R.subtract({square}, {square})": [0, np.nan, np.nan, np.nan],
        "R.multiply(x, R.const(0.0))": [0, np.nan, np.nan, np.nan],
        "R.divide(x, x)": [1, np.nan, np.nan, np.nan],
        "R.equal(x, x)": [1, 1, 1, 0],
    }
    np.testing.assert_equal(run_graph(list(expected), target, x=x), expected)


@pytest.mark.parametrize("half", HALVES)
def test_halves_round_after_each_fused_operation(half, target):
    big, one = np.full(20, 4096, half), np.ones(20, half)
    (result,) = run_graph(["R.subtract(R.add(x, y), x)"], target, x=big, y=one).values()
    assert (result == 0).all()


@pytest.mark.parametrize("half", HALVES)
def test_operators_accumulate_halves_in_float32(half, target):
    """In its own type, 4096 + 1 is 4096, so the ones would all be lost."""
    x = np.ones((1, 1, 65), half)
    x[..., 0], y = 4096, np.ones_like(x)
    expected = {
        "R.sum(x)": 4160,
        "R.mean(x)": 64,
        "R.cumsum(x, axis=2)": 4160,
        "R.matmul(x, R.permute_dims(y, [0, 2, 1]))": 4160,
        'R.einsum((x, y), "ijk,ijk->i")': 4160,
        "R.nn.conv1d(x, y)": 4160,
        "R.nn.avg_pool1d(x, pool_size=65)": 64,
    }
    results = run_graph(list(expected), target, x=x, y=y)
    assert {text: values.ravel()[-1] for text, values in results.items()} == expected

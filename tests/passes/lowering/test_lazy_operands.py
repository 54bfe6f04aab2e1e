"""The second operand of `and` and `or` stays lazy in a vectorized loop."""

import numpy as np
import pytest

import tirjit
from support.running import results
from tirjit import te

ROWS, COLUMNS = 5, 32


@pytest.mark.parametrize("joined", ["all", "any"])
@pytest.mark.parametrize(("down", "right"), [(1, 0), (0, 1), (1, 1)])
@pytest.mark.parametrize("target", ["interpreter", "llvm"])
def test_a_guard_protects_the_load_after_it(joined, down, right, target):
    x = te.placeholder((ROWS, COLUMNS))

    def element(i, j):
        inside = te.all(i + down < ROWS, j + right < COLUMNS)
        is_positive = x[i + down, j + right] > 0
        return te.all(inside, is_positive) if joined == "all" else te.any(~inside, is_positive)

    schedule = tirjit.tir.Schedule(te.create_prim_func([x, te.compute(x.shape, element, "y")]))
    schedule.vectorize(schedule.split(schedule.get_loops("y")[-1], [None, 8])[-1])
    array = np.random.default_rng(0).standard_normal((ROWS, COLUMNS)).astype("float32")
    expected = np.full(array.shape, joined == "any")
    expected[: ROWS - down, : COLUMNS - right] = array[down:, right:] > 0

    # The interpreter refuses a load that leaves its buffer.
    program = tirjit.lower(schedule.mod) if target == "interpreter" else schedule.mod
    _, actual, _ = results(program, [array, ~expected], target)
    np.testing.assert_array_equal(actual, expected)

import numpy as np
import pytest

import tirjit
from tirjit import te


def product(rows, columns, dtype):
    x, m = te.placeholder((rows,), dtype, "x"), te.placeholder((rows, columns), dtype, "m")
    k = te.reduce_axis((0, rows), "k")
    y = te.compute((columns,), lambda j: te.sum(m[k, j] * x[k], axis=k), "y")
    sch = tirjit.tir.Schedule(te.create_prim_func([x, m, y]))
    across, down = sch.get_loops("y")
    strips, lanes = sch.split(across, [None, 16])
    sch.reorder(strips, down, lanes)
    sch.vectorize(lanes)
    return sch.mod


@pytest.mark.parametrize(
    ("columns", "dtype", "intrinsic"),
    [
        (32, "float32", "example.gemv"),
        (40, "float32", "tirjit.axpy.float32"),  # The last 8 columns go under a mask.
        (32, "float64", "tirjit.axpy.float64"),
    ],
)
def test_a_product_runs_through_an_intrinsic(columns, dtype, intrinsic):
    module = product(7, columns, dtype)
    assert intrinsic in tirjit.lower(module).script()

    x, m = np.arange(7, dtype=dtype), np.arange(7 * columns, dtype=dtype).reshape(7, columns)
    y = np.empty(columns, dtype)
    tirjit.build(module)(x, m, y)
    np.testing.assert_array_equal(y, x @ m)


def test_a_type_without_an_intrinsic_is_left_alone():
    assert "tir.intrinsic" not in tirjit.lower(product(7, 32, "int16")).script()

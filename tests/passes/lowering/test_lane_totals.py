"""Reductions that are spread over the lanes of their accumulators."""

import math

import numpy as np
import pytest

import tirjit
from tirjit import te, tir, topi
from tirjit.ir.operators.statistical import extreme_index
from tirjit.ir.traversal import find

LENGTHS = (1, 7, 8, 33, 64, 75, 129, 300, 515)


def scheduled(reduce, dtype):
    x = te.placeholder((te.var("m", dtype="int64"), te.var("n", dtype="int64")), dtype)
    return tirjit.auto_schedule(te.create_prim_func([x, reduce(x, axis=1)])).mod


def rows_with(value, length, dtype):
    """Give a row for each place, with the value there and in two others, and then one without."""
    generator = np.random.default_rng(length)
    rows = generator.uniform(-50, 50, (length + 1, length)).astype(dtype)
    for place in range(length):
        rows[place, [place, *generator.integers(place, length, 2)]] = value
    return rows


@pytest.mark.parametrize(
    ("name", "dtype"), [("min", "float64"), ("argmax", "float32"), ("argmin", "int16")]
)
def test_an_extreme_or_a_nan_is_found_at_every_place(name, dtype):
    kernel = tirjit.build(scheduled(getattr(topi, name), dtype))
    values = (-99, 99) if dtype == "int16" else (-np.inf, np.inf, np.nan)
    for length in LENGTHS:
        arrays = [rows_with(value, length, dtype) for value in values]
        for rows in (*arrays, np.minimum(*arrays[-2:]), np.full((2, length), values[0], dtype)):
            expected = getattr(rows, name)(1)
            kernel(rows, got := np.empty(len(rows), "int32" if "arg" in name else dtype))
            np.testing.assert_array_equal(got, expected)


def test_only_a_search_for_the_first_place_stops_early():
    def stops(term):
        def reduce(x, axis):
            k = te.reduce_axis((0, x.shape[axis]))
            return te.compute(x.shape[:1], lambda i: te.min(term(x[i, k] > 0, k.var), k))

        return any(find(tirjit.lower(scheduled(reduce, "float32"))["main"], tir.While))

    none = np.iinfo("int64").max
    assert stops(lambda is_match, k: tir.Select(is_match, k + 1, tir.const(none, "int64")))
    assert not stops(lambda is_match, k: tir.Select(is_match, -k, tir.const(none, "int64")))
    assert not stops(lambda is_match, k: tir.Select(is_match, k, tir.const(5, "int64")))


def test_a_maximum_keeps_its_nan_test_apart():
    lowered = tirjit.lower(scheduled(topi.max, "float32"))["main"]
    loops = find(lowered, tir.For)
    assert any([*find(e.body, tir.Select)] and not [*find(e.body, tir.Max)] for e in loops)


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [("float64", (47,)), ("uint8", (1100,)), ("float16", (21,)), ("float32", (3, 290))],
)
def test_a_search_of_fixed_rows_finds_the_first_of_several(dtype, shape):
    rows = rows_with(99, math.prod(shape), "int8").clip(0).astype(dtype)
    rows[-1, -1] = 98
    # Gaps between the rows keep their axes from being fused.
    data = np.full((len(rows), *shape[:-1], shape[-1] + 3), 100, dtype)
    data[..., :-3] = rows.reshape(-1, *shape)
    x = te.placeholder(data.shape, dtype)
    part = te.compute((len(rows), *shape), lambda *at: x(*at))
    first = extreme_index(part, range(1, part.ndim), False, greatest=True)
    kernel = tirjit.build(tirjit.auto_schedule(te.create_prim_func([x, first])).mod)
    kernel(data, got := np.empty(len(rows), "int64"))
    np.testing.assert_array_equal(got, rows.argmax(1))

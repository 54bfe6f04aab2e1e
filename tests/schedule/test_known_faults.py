"""Kinds of fault that users of tensor compilers have reported, each checked against NumPy."""

import numpy as np
import pytest

import tirjit
from support.pipelines import pipeline
from support.running import results
from tirjit.script import tir as T
from tirjit.tir import Schedule, ScheduleError

UNWRITTEN = -999


def whole_numbers(*shape):
    return np.random.default_rng(0).integers(1, 9, shape).astype("float32")


def output_of(program, source, shape):
    """Compile, and run between guard cells."""
    return results(program, [source, np.full(shape, UNWRITTEN, source.dtype)], "llvm")[1]


def test_cache_write_after_an_uneven_split_stays_inside_the_output():
    sch = Schedule(pipeline("X:19 Y:19", "", "Y | i:19 | Y[i] = X[i] * 3.0"))
    sch.split(sch.get_loops("Y")[0], [None, 7])
    sch.cache_write("Y", 0, "global")
    x = whole_numbers(19)
    np.testing.assert_array_equal(output_of(sch, x, 19), x * 3)


@pytest.mark.parametrize("level", [0, 1])
def test_decompose_reduction_keeps_the_guard_on_rows(level):
    block = "Y | i:6 k:10 where i_ >= 2 and 7 > k_ | Y[i] = 0.0 | Y[i] = Y[i] + X[i, k]"
    sch = Schedule(pipeline("X:6,10 Y:6", "", block))
    sch.decompose_reduction("Y", sch.get_loops("Y")[level])
    x = whole_numbers(6, 10)
    np.testing.assert_array_equal(output_of(sch, x, 6), [UNWRITTEN] * 2 + [*x[2:, :7].sum(1)])


@pytest.mark.parametrize(
    "layout", [lambda r, c: (r, c % 3), lambda r, c: (r // 2, c), lambda r, c: (r * 4 + c,)]
)
def test_a_layout_that_merges_cells_is_refused(layout):
    fill, use = "M | i:6 j:5 | M[i, j] = X[i, j] + 1.0", "Y | i:6 j:5 | Y[i, j] = M[i, j] * 2.0"
    sch = Schedule(pipeline("X:6,5 Y:6,5", "M:6,5", fill, use))
    with pytest.raises(ScheduleError, match="transform_layout"):
        sch.transform_layout("M", ("write", 0), layout)


def test_a_triangular_nest_is_not_turned_inside_out():
    @T.prim_func
    def upper(X: T.Buffer((7, 7)), Y: T.Buffer((7, 7))):
        for c in range(7):
            for r in range(c + 1):
                with T.block("Y"):
                    vc, vr = T.axis.spatial(7, c), T.axis.spatial(7, r)
                    Y[vr, vc] = -X[vr, vc]

    sch, x = Schedule(upper), whole_numbers(7, 7)
    with pytest.raises(ScheduleError, match="reorder"):
        sch.reorder(*sch.get_loops("Y")[::-1])
    expected = np.where(np.tri(7, dtype=bool).T, -x, UNWRITTEN)
    np.testing.assert_array_equal(output_of(sch, x, (7, 7)), expected)


@pytest.mark.parametrize("tile", [1, 5, 8])
def test_a_remainder_of_a_remainder_keeps_both_moduli(tile):
    @T.prim_func
    def cycle(X: T.Buffer((4,)), Y: T.Buffer((40,))):
        for i in range(40):
            with T.block("Y"):
                v, w = T.axis.spatial(40, i), T.axis.spatial(4, i % 10 % 4)
                Y[v] = X[w]

    sch, x = Schedule(cycle), np.array([11, 22, 33, 44], "float32")
    sch.split(sch.get_loops("Y")[0], [None, tile])
    np.testing.assert_array_equal(output_of(sch, x, 40), x[np.arange(40) % 10 % 4])


def test_an_inlined_zero_times_an_overflow_is_nan():
    mask, apply = "M | i:4 | M[i] = 0.0", "Y | i:4 | Y[i] = X[i] * T.float16(500) * M[i]"
    sch = Schedule(pipeline("X:4 Y:4", "M:4", mask, apply, dtype="float16"))
    sch.compute_inline("M")
    x = np.array([2, 300, -7, -900], "float16")
    np.testing.assert_array_equal(output_of(sch, x, 4), [0, np.nan, 0, np.nan])


def test_infinities_and_nan_survive_printing_and_parsing():
    @T.prim_func
    def specials(Y: T.Buffer((3,), "float64")):
        Y[0] = T.float64("-inf")
        Y[1] = T.float64("nan")
        Y[2] = T.float64("inf")

    again = tirjit.script.from_source(specials.script())
    tirjit.ir.assert_structural_equal(again, specials)
    assert tirjit.ir.structural_hash(again) == tirjit.ir.structural_hash(specials)
    np.testing.assert_array_equal(
        results(again, [np.zeros(3)], "llvm")[0], [-np.inf, np.nan, np.inf]
    )

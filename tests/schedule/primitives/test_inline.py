"""compute_inline and reverse_compute_inline."""

import pytest

from support.pipelines import assert_same_answer, pipeline
from tirjit.error import ScheduleError
from tirjit.ir import assert_structural_equal
from tirjit.tir import Schedule

DOUBLE = "B | i:6 j:4 | B[i, j] = A[i, j] * 2.0"
BUFFERS = ("A:6,4 C:6,4", "B:6,4")


@pytest.mark.parametrize(
    ("step", "block"), [("compute_inline", "B"), ("reverse_compute_inline", "C")]
)
def test_two_blocks_become_one(step, block):
    function = pipeline(*BUFFERS, DOUBLE, "C | i:6 j:4 | C[i, j] = B[i, j] + 1.0")
    schedule = Schedule(function, debug_mask="all")
    getattr(schedule, step)(block)
    expected = pipeline(BUFFERS[0], "", "C | i:6 j:4 | C[i, j] = A[i, j] * 2.0 + 1.0")
    assert_structural_equal(schedule.mod["main"], expected)


@pytest.mark.parametrize(
    ("step", "block"), [("compute_inline", "B"), ("reverse_compute_inline", "C")]
)
@pytest.mark.parametrize(
    "blocks",
    [
        [DOUBLE, "C | i:3 j:4 | C[i, j] = C[i, j] + B[i + 2, 3 - j]"],
        [DOUBLE, "C | i:3 j:4 where j_ <= i_ | C[i, j] = B[i * 2, j] * B[i * 2, j]"],
        [DOUBLE, "C | i:24 | C[i % 6, i // 6] = B[i // 4, i % 4] + T.Cast('float32', i)"],
        [
            "B | i:24 | B[i // 4, i % 4] = T.Cast('float32', i)",
            "C | i:6 j:4 | C[i, j] = B[5 - i, j]",
        ],
    ],
)
def test_indices_are_inverted(step, block, blocks):
    function = pipeline(*BUFFERS, *blocks)
    schedule = Schedule(function)
    getattr(schedule, step)(block)
    assert not schedule.get("root").alloc_buffers
    assert_same_answer(function, schedule)


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ([DOUBLE, "Z | i:6 | A[i, 0] = 0.0", "C | i:6 | C[i, 0] = B[i, 0]"], "overwritten"),
        (["B | i:6 j:4 | B[i, 0] = A[i, j]", "C | i:6 | C[i, 0] = B[i, 0]"], "do not determine"),
        (["B | i:3 | B[i, 0] = A[i, 0]", "C | i:6 | C[i, 0] = B[i, 0]"], "is written before"),
        (["B | i:6 k:4 | B[i, 0] = 0.0 | B[i, 0] = B[i, 0] + A[i, k]"], "reduction"),
        (["B | i:6 | C[i, 0] = A[i, 0]"], "output block"),
        (["B | i:6 | B[i, 0] = A[i, 0]; B[i, 1] = A[i, 0]"], "single store"),
    ],
)
def test_unsafe_inlining_is_refused(blocks, message):
    with pytest.raises(ScheduleError, match=message):
        Schedule(pipeline(*BUFFERS, *blocks)).compute_inline("B")


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        (["C | i:5 j:4 | C[i, j] = B[i, j] + B[i + 1, j]"], "one cell"),
        (["C | i:6 j:4 | C[i, j] = B[i, 0]"], "do not determine"),
        (["C | i:6 j:4 | C[i, j] = T.if_then_else(i > 0, B[i - 1, j], 0.0)"], "dropped"),
        (["C | i:6 j:4 | A[5 - i, j] = B[i, j]"], "overwrites an input"),
        (["Z | i:6 | C[i, 0] = 0.0", "C | i:6 j:4 | C[i, j] = B[i, j]"], "cannot move past"),
        (["C | i:6 | C[i, 0] = B[i, 0]", "Z | i:6 | C[i, 1] = B[i, 1]"], "only consumer"),
    ],
)
def test_unsafe_reverse_inlining_is_refused(blocks, message):
    with pytest.raises(ScheduleError, match=message):
        Schedule(pipeline(*BUFFERS, DOUBLE, *blocks)).reverse_compute_inline("C")


def test_a_value_that_wraps_does_not_become_an_index():
    blocks = ("B | i:4 | B[i] = i * 65536 * 65536", "C | i:4 | C[i] = A[B[i]]")
    with pytest.raises(ScheduleError, match="wrap"):
        Schedule(pipeline("A:4 C:4", "B:4", *blocks, dtype="int32")).compute_inline("B")


def test_an_iterator_that_is_a_value_keeps_its_exact_index():
    blocks = ("B | i:4 | B[i] = i", "C | i:4 | C[i] = B[i * 1000000001 // 1000000000]")
    function = pipeline("C:4", "B:4", *blocks, dtype="int32")
    schedule = Schedule(function)
    schedule.compute_inline("B")
    assert_same_answer(function, schedule)

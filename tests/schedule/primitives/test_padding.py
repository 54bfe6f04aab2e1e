import numpy as np
import pytest

from support.pipelines import assert_same_answer, pipeline
from support.running import assert_same_results, results
from tirjit.tir import Schedule, ScheduleError
from tirjit.tir.schedule.testing import verify_trace_roundtrip

MATMUL = "C | i:m j:6 k:n | C[i, j] = 0.0 | C[i, j] = C[i, j] + A[i, k] * B[k, j]"


def names(sch):
    return [sch.get(block).name_hint for block in sch.get_child_blocks("root")]


def extents(sch, block):
    return [str(sch.get(loop).extent) for loop in sch.get_loops(block)]


def test_pad_einsum_on_symbolic_sizes():
    function = pipeline("A:m,n B:n,6 C:m,6", "", MATMUL)
    sch = Schedule(function, debug_mask="all")
    sch.pad_einsum("C", [4, 3, 4])
    assert names(sch) == ["A_pad", "B_pad", "C", "C_pad"]
    assert extents(sch, "C") == ["(m + 3) // 4 * 4", "6", "(n + 3) // 4 * 4"]
    assert "Select" not in sch.mod.script()
    for n in (0, 4, 7):
        assert_same_answer(function, sch, n=n)
    assert_same_results(function, sch, {"m": 5, "n": 7}, "llvm")
    verify_trace_roundtrip(sch, function)


@pytest.mark.parametrize(
    "update",
    [
        "C[i] = 0.0 | C[i] = C[i] + A[i, k] * S[i]",
        "C[i] = S[i] | C[i] = C[i] + T.exp(A[i, k])",
        "C[i] = -9.0 | C[i] = T.max(A[i, k], C[i])",
        "C[i] = C[i] * A[i, k]",
        "C[i] = C[i] - A[i, k] * A[k, i]",
    ],
)
def test_padding_never_reaches_a_real_total(update):
    function = pipeline("A:3,3 S:3 C:3", "", f"C | i:3 k:3 | {update}")
    sch = Schedule(function, debug_mask="all")
    sch.pad_einsum("C", [2, 5])
    arguments = [-np.ones((3, 3), "f4"), np.array([np.inf, 1, 2], "f4"), np.ones(3, "f4")]
    np.testing.assert_equal(results(sch, arguments), results(function, arguments))


def test_pad_einsum_takes_the_predicate_off_a_split():
    function = pipeline("A:m,n B:n,6 C:m,6", "", MATMUL)
    sch = Schedule(function, debug_mask="all")
    sch.split(sch.get_loops("C")[1], [None, 4])
    sch.pad_einsum("C", [1, 4, 1])
    assert sch.state.realize(sch.get_sref("C")).predicate.value
    assert_same_answer(function, sch)


@pytest.mark.parametrize(
    ("block", "padding", "reason"),
    [
        ("C | i:3 | C[i] = A[i]", [2, 2], "1 positive"),
        ("C | i:3 | C[i] = A[i + 1]", [2], "bare iterator"),
        ("C | i:3 | C[i] = C[0] + A[i]", [2], "not an einsum"),
        ("C | i:3 k:3 | C[i] = A[k]", [1, 2], "would change"),
        ("C | i:3 where 1 <= i_ | C[i] = A[i]", [2], "once through"),
    ],
)
def test_pad_einsum_refusals(block, padding, reason):
    with pytest.raises(ScheduleError, match=reason):
        Schedule(pipeline("A:6 C:3", "", block)).pad_einsum("C", padding)


PAD = "B | i:n j:12 | B[i, j] = T.if_then_else(2 <= j and j < 9, A[i, j - 2], -1.0)"


@pytest.mark.parametrize("depth", [0, 1])
def test_decompose_padding_shortens_the_loops(depth):
    function = pipeline("A:n,7 B:n,12", "", PAD)
    sch = Schedule(function, debug_mask="all")
    border = sch.decompose_padding("B", sch.get_loops("B")[depth])
    assert names(sch) == ["B_pad_const", "B"]
    assert (extents(sch, border), extents(sch, "B")) == (["n", "12"], ["n", "7"])
    assert "B[i, j + 2] = A[i, j]" in sch.mod.script()
    assert_same_results(function, sch, {"n": 3}, "llvm")
    verify_trace_roundtrip(sch, function)


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_decompose_padding_in_tiles(depth):
    function = pipeline(
        "A:n,7 C:n,10", "B:n,12", PAD, "C | i:n j:10 | C[i, j] = B[i, j] + B[i, j + 2]"
    )
    sch = Schedule(function, debug_mask="all")
    sch.compute_at("B", sch.split(sch.get_loops("C")[1], [None, 4])[0])
    loop = sch.get_loops("B")[depth]
    if depth < 2:
        with pytest.raises(ScheduleError, match="cannot move before"):
            sch.decompose_padding("B", loop)
    else:
        sch.decompose_padding("B", loop)
    assert_same_answer(function, sch)


@pytest.mark.parametrize(
    "value", ["A[i]", "T.if_then_else(i < 3, B[i], 0.0)", "T.if_then_else(A[i] < 0, A[i], 0.0)"]
)
def test_decompose_padding_needs_padding(value):
    sch = Schedule(pipeline("A:6 B:6", "", f"B | i:6 | B[i] = {value}"))
    with pytest.raises(ScheduleError, match="does not pad"):
        sch.decompose_padding("B", sch.get_loops("B")[0])

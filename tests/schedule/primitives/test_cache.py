"""cache_read and cache_write."""

import pytest

from support.pipelines import PIPELINES, assert_same_answer, pipeline
from support.running import assert_same_results
from tirjit.error import ScheduleError
from tirjit.script import from_source
from tirjit.tir import Schedule


def names(schedule):
    return [schedule.get(block).name_hint for block in schedule.get_child_blocks("root")]


def reads(schedule, block):
    return [region.buffer.name for region in schedule.get(block).reads]


def test_names_and_places_are_tvms():
    function = pipeline(*PIPELINES["matmul"])
    schedule = Schedule(function, debug_mask="all")
    block = schedule.get_block("C")
    copy = schedule.cache_read(block, 1, "local")
    schedule.cache_write(block, 0, "shared")
    schedule.cache_write("D", "D", "local", name="store")
    assert names(schedule) == ["B_local", "C", "C_shared", "D", "store"]
    assert reads(schedule, block) == ["A", "B_local"]
    assert [schedule.get(loop).loop_var.name for loop in schedule.get_loops(copy)] == ["ax0", "ax1"]
    assert [each.var.name for each in schedule.get(copy).iter_vars] == ["v0", "v1"]
    assert schedule.get(copy).writes[0].buffer.scope() == "local"
    assert_same_answer(function, schedule)


def test_consumer_blocks_choose_who_reads_the_cache():
    function = pipeline(*PIPELINES["softmax"])
    schedule = Schedule(function, debug_mask="all")
    schedule.cache_read("M", 0, "local", consumer_blocks=["E"])
    schedule.cache_write("E", 0, "local", consumer_blocks=["S"])
    assert [reads(schedule, name)[0] for name in "MESY"] == ["A", "A_local", "E_local", "E"]
    assert_same_answer(function, schedule)


def test_a_copy_serves_readers_only_until_the_next_write():
    function = pipeline(*PIPELINES["overwrites"])
    schedule = Schedule(function)
    with pytest.raises(ScheduleError, match="written between"):
        schedule.cache_read("B", 0, "local", consumer_blocks=["B", "E"])
    schedule.cache_read("B", 0, "local")
    assert (reads(schedule, "B"), reads(schedule, "E")) == (["A_local"], ["A", "C"])
    assert_same_answer(function, schedule)


@pytest.mark.parametrize(
    "block",
    [
        "B | i:6 j:6 where 2 <= i_ and j_ < 5 | B[i, j] = A[i, j]",
        "B | i:6 j:6 where j_ <= i_ | B[i, j] = A[i, j]",
        "B | i:3 j:2 | B[i * 2, j * 3 + 1] = A[i, j]",
        "B | i:6 | B[i, i] = A[i, i]",
        "B | i:6 | B[i, 1] = A[i, 0]; B[i, 2] = A[i, 1]",
        "B | i:3 j:3 | B[i + j, 0] = A[i, j]",
    ],
)
def test_only_written_cells_are_copied_back(block):
    function = pipeline("A:6,6 B:6,6", "", block)
    schedule = Schedule(function)
    schedule.split(schedule.get_loops("B")[0], [None, 4])
    schedule.cache_write("B", 0, "local")
    assert_same_answer(function, schedule)


def test_the_init_of_an_empty_reduction_is_copied_back():
    function = pipeline("A:m,p B:m", "", "B | i:m k:p | B[i] = 0.0 | B[i] = B[i] + A[i, k]")
    schedule = Schedule(function)
    schedule.cache_write("B", 0, "local")
    assert_same_answer(function, schedule, p=0)


@pytest.mark.parametrize(
    "block",
    [
        "B | i:6 | B[i] = B[i] + A[i]",
        "B | i:6 | if A[i] > 0.0: B[i] = A[i]",
        "B | i:2 | B[i] = A[i]; B[i + 4] = A[i]",
        "B | i:6 k:6 where 1 <= k_ | B[i] = 0.0 | B[i] = B[i] + A[k]",
    ],
)
def test_old_values_are_copied_into_a_cache_that_needs_them(block):
    function = pipeline("A:6 B:6", "", block)
    sch = Schedule(function, debug_mask="all")
    sch.cache_write("B", 0, "local")
    assert sch.get("B_local_load").reads[0].buffer.name == "B"
    assert_same_answer(function, sch)


@pytest.mark.parametrize("decomposed", [False, True])
def test_a_tile_is_loaded_and_stored_in_each_block_of_the_depth(decomposed):
    block = "C | i:7 j:6 k:9 | C[i, j] = 0.0 | C[i, j] = C[i, j] + A[i, k] * B[k, j]"
    function = pipeline("A:7,9 B:9,6 C:7,6", "", block)
    sch = Schedule(function, debug_mask="all")
    update = sch.get_block("C")
    (i_0, i_1), (j_0, j_1), (k_0, k_1) = (sch.split(each, [None, 4]) for each in sch.get_loops("C"))
    sch.reorder(k_0, i_0, j_0, k_1, i_1, j_1)
    if decomposed:
        sch.decompose_reduction(update, k_0)
    store = sch.cache_write(update, 0, "local", at=j_0)
    sch.parallel(i_0)
    for copy in (store, "C_local_load"):
        assert [int(sch.get(loop).extent) for loop in sch.get_loops(copy)] == [3, 2, 2, 4, 4]
    assert_same_results(function, sch, target="llvm")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("B", 2, "local"), "out of range"),
        (("B", -1, "local"), "out of range"),
        (("B", "Z", "local"), "not among the reads"),
        (("B", "B", "local"), "writes `B` too"),
        (("B", "A", 3), "must be a string"),
        (("B", "A", "local", None, "B"), "taken"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    schedule = Schedule(pipeline("A:6 B:6", "", "B | i:6 | B[i] = B[5 - i] + A[i]"))
    with pytest.raises(ScheduleError, match=message):
        schedule.cache_read(*arguments)


NESTED = """
@T.prim_func
def main(A: T.Buffer((8, 8), "float32"), C: T.Buffer((8, 8), "float32")):
    B = T.alloc_buffer((8, 8))
    for t in range(2):
        with T.block("outer"):
            vt = T.axis.spatial(2, t)
            W = T.match_buffer(A[vt * 4 : vt * 4 + 4, 0:8], (4, 8))
            for i, j in T.grid(4, 8):
                with T.block("inner"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    B[vt * 4 + vi, vj] = W[vi, vj] * 2.0
    for i, j in T.grid(8, 8):
        with T.block("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = B[vi, vj] + 1.0
"""


@pytest.mark.parametrize("block", ["outer", "inner"])
def test_nested_blocks_and_windows(block):
    function = from_source(NESTED)
    schedule = Schedule(function, debug_mask="all")
    loop = schedule.get_loops(block)[0]
    schedule.compute_at(schedule.cache_read(block, 0, "local"), loop)
    schedule.reverse_compute_at(schedule.cache_write(block, 0, "local"), loop)
    schedule.reverse_compute_at("C", schedule.get_loops("outer")[0])
    schedule.parallel(schedule.get_loops("outer")[0])
    assert_same_answer(function, schedule)


def test_a_nested_producer_moves_by_whole_tiles():
    function = from_source(NESTED)
    schedule = Schedule(function, debug_mask="all")
    rows, _ = schedule.split(schedule.get_loops("C")[0], [None, 4])
    schedule.compute_at("outer", rows)
    assert len(schedule.get_loops("outer")) == 1
    assert_same_answer(function, schedule)

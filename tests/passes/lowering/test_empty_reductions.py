"""A reduction over no elements gives its identity, however its kernel was scheduled."""

import random

import numpy as np
import pytest

import tirjit
from support.fuzzer import Fuzzer
from support.pipelines import pipeline
from support.random_steps import random_step
from support.running import results
from tirjit import te, topi
from tirjit.error import KernelAssertionError, ScheduleError
from tirjit.script import tir as T
from tirjit.tir import Schedule

# Each has the size `p` as a reduced extent, and gives 3 in every cell of its last buffer if p is 0.
KERNELS = [
    ("A:m,p B:m", "", "B | i:m k:p | B[i] = 3.0 | B[i] = B[i] + A[i, k]"),
    ("A:5,p,4 B:5", "", "B | i:5 k:p kk:4 | B[i] = 3.0 | B[i] = T.max(B[i], A[i, k, kk])"),
    ("A:n,p B:1", "", "B | k:n kk:p | B[0] = 3.0 | B[0] = B[0] + A[k, kk]"),
    (
        "A:m,p B:p,n D:m,n",
        "C:m,n E:m,p",
        "E | i:m j:p | E[i, j] = A[i, j] * 2.0",
        "C | i:m j:n k:p | C[i, j] = 1.0 | C[i, j] = C[i, j] + E[i, k] * B[k, j]",
        "D | i:m j:n | D[i, j] = C[i, j] + 2.0",
    ),
    (
        "A:m,p B:m",
        "E:m",
        "E | i:m | E[i] = 3.0",
        "B | i:m k:p | B[i] = E[i] | B[i] = B[i] + A[i, k]",
    ),
]


def last_buffer(function, program, target="interpreter"):
    sizes = {"m": 5, "n": 7, "p": 0}
    shapes = (
        [sizes.get(str(n)) if str(n) in sizes else int(n) for n in each.shape]
        for each in function.buffer_map.values()
    )
    return results(program, [np.full(shape, -999, "float32") for shape in shapes], target)[-2]


@pytest.mark.parametrize("kernel", KERNELS)
def test_as_written_and_under_the_default_rules(kernel):
    function = pipeline(*kernel)
    for program in (function, tirjit.auto_schedule(function)):
        for target in ("interpreter", "llvm"):
            assert (last_buffer(function, program, target) == 3).all()


@pytest.mark.parametrize("seed", range(16))
def test_under_random_schedules(seed):
    function, rng, fuzzer = pipeline(*KERNELS[seed % 4]), random.Random(seed), Fuzzer()
    steps = [*fuzzer.primitives, *["rfactor", "decompose_reduction", "blockize"] * 2]
    sch = Schedule(function, seed=seed)
    for _ in range(7):
        fuzzer.take(sch, *random_step(sch, rng, steps))
    for program in (sch, tirjit.lower(sch.mod)):
        assert (last_buffer(function, program) == 3).all(), sch.trace.simplified()


@pytest.mark.parametrize(
    ("depth", "dtype"), [(0, "float32"), (0, "float16"), (0, "int32"), ("k", "float32")]
)
def test_a_matmul_with_no_depth(depth, dtype):
    depth = depth and te.var(depth)
    a, b = te.placeholder((te.var("m"), depth), dtype), te.placeholder((depth, 70), dtype)
    got = np.full((9, 70), 99, dtype)
    kernel = tirjit.compile(te.create_prim_func([a, b, topi.matmul(a, b)]))
    kernel(np.ones((9, 0), dtype), np.ones((0, 70), dtype), got)
    assert not got.any()


@T.prim_func
def fixed(A: T.Buffer((3, 0)), B: T.Buffer((3,))):
    for i, k in T.grid(3, 0):
        with T.block("B"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                B[vi] = 1.0
            B[vi] = B[vi] * A[vi, vk]


@T.prim_func
def ragged(A: T.Buffer((3, 4)), lengths: T.Buffer((3,), "int32"), B: T.Buffer((3,))):
    for i in range(3):
        for k in range(lengths[i]):
            with T.block("B"):
                vi, vk = T.axis.spatial(3, i), T.axis.reduce(4, k)
                with T.init():
                    B[vi] = 0.0
                B[vi] = B[vi] + A[vi, vk]


@pytest.mark.parametrize("target", ["interpreter", "llvm"])
def test_lengths_that_are_fixed_or_read_from_memory(target):
    old = np.full(3, -999, "float32")
    assert results(fixed, [np.ones((3, 0), "float32"), old], target)[1].tolist() == [1, 1, 1]
    arguments = [np.ones((3, 4), "float32"), np.int32([2, 0, 4]), old]
    assert results(ragged, arguments, target)[2].tolist() == [2, 0, 4]


def test_an_init_that_takes_the_first_element_reads_nothing():
    peak = "B | i:m k:p | B[i] = A[i, 0] | B[i] = T.max(B[i], A[i, k])"
    function = pipeline("A:m,p B:m", "", peak)
    assert (last_buffer(function, function, "llvm") == -999).all()


def test_an_init_whose_operand_is_computed_with_the_elements_raises():
    function = pipeline(
        "A:m,p C:m B:m",
        "E:m",
        "E | i:m | E[i] = C[i] * 2.0",
        "B | i:m k:p | B[i] = E[i] | B[i] = B[i] + A[i, k]",
    )
    sch = Schedule(function)
    sch.compute_at("E", sch.get_loops("B")[1])
    with pytest.raises(KernelAssertionError, match="no elements"):
        last_buffer(function, sch, "llvm")


def test_an_init_is_not_moved_into_loops_that_may_be_empty():
    sch = Schedule(pipeline(*KERNELS[0]))
    with pytest.raises(ScheduleError, match="before fusing"):
        sch.decompose_reduction("B", sch.fuse(*sch.get_loops("B")))


def test_a_sum_that_the_rules_split_into_parts():
    x = te.placeholder((te.var("n"), 2, 200_000))
    sch = tirjit.auto_schedule(te.create_prim_func([x, topi.sum(x, (0, 2))]))
    assert "rfactor" in str(sch.trace)
    kernel, got = tirjit.build(sch.mod), np.full(2, 99, "float32")
    for n in (0, 3):
        kernel(np.ones((n, 2, 200_000), "float32"), got)
        assert (got == n * 200_000).all()


@pytest.mark.parametrize("shape", [(0, 3), (5, 0), (0, 0)])
@pytest.mark.parametrize("is_swapped", [False, True])
def test_a_fused_loop_with_a_constant_zero_extent(shape, is_swapped):
    x = te.placeholder(shape)
    schedule = Schedule(te.create_prim_func([x, topi.sum(x, 1)]))
    loops = schedule.get_loops(schedule.get_child_blocks("root")[0])[:: -1 if is_swapped else 1]
    schedule.reorder(*loops)
    schedule.fuse(*loops)
    arguments = [np.ones(shape, "float32"), np.ones(shape[0], "float32")]
    for program in (schedule.mod, tirjit.lower(schedule.mod)):
        assert results(program, arguments)[1].tolist() == [0] * shape[0]


@pytest.mark.parametrize("target", ["interpreter", "llvm"])
@pytest.mark.parametrize("length", [0, 1, 3])
def test_loops_that_begin_before_the_first_element(target, length):
    x = te.placeholder((2, m := te.var("m")))
    doubled, k = te.compute(x.shape, lambda i, j: x[i, j] * 2, "doubled"), te.reduce_axis((1, m))
    total = te.compute((2,), lambda i: te.sum(doubled[i, k], k), "total")
    sch = Schedule(te.create_prim_func([x, total]))
    sch.reverse_compute_at(sch.get_block("total"), sch.get_loops(sch.get_block("doubled"))[1])
    arguments = [np.ones((2, length), "float32"), np.full(2, 7, "float32")]
    assert (results(sch.mod, arguments, target)[1] == 2 * max(length - 1, 0)).all()

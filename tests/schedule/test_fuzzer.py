"""Random schedules keep the answer, and so do those that once did not."""

import pytest

import tirjit
from support.fuzzer import Case, Fuzzer
from support.pipelines import pipeline
from support.random_steps import random_step
from support.running import assert_same_results
from tirjit.script import tir as T
from tirjit.tir import Schedule
from tirjit.tir.schedule.testing import verify_trace_roundtrip


def test_random_schedules_keep_the_answer():
    fuzzer = Fuzzer()
    for seed in range(12):
        failure = fuzzer.run(seed, compiled=seed % 4 == 0)
        assert failure is None, str(failure)
    assert fuzzer.share_accepted >= 0.45


def test_random_moves_keep_the_answer():
    moves = ["compute_at", "reverse_compute_at", "compute_inline", "reverse_compute_inline"]
    fuzzer = Fuzzer(8, [*moves, "split", "fuse", "cache_read", "cache_write"], debug_mask=1)
    for seed in range(100, 130):
        failure = fuzzer.run(seed)
        assert failure is None, str(failure)
    assert all(fuzzer.accepted[name] for name in moves)


@pytest.mark.parametrize("seed", range(10))
def test_random_schedules_replay_and_parse_back(seed):
    case, fuzzer = Case(seed), Fuzzer()
    sch = Schedule(case.function, seed=seed)
    for _ in range(8):
        fuzzer.take(sch, *random_step(sch, case.rng, fuzzer.primitives))
    verify_trace_roundtrip(sch, case.function, debug_mask=0)
    tirjit.ir.assert_structural_equal(tirjit.script.from_source(sch.mod.script()), sch.mod)


def test_the_fuzzer_finds_a_missing_check(monkeypatch):
    monkeypatch.setattr("tirjit.schedule.primitives.reorder.reordering_conflict", lambda *_: None)
    fuzzer = Fuzzer(3, ["reorder"], debug_mask=0)
    failure = next(filter(None, map(fuzzer.run, range(200))))
    assert (failure.kind, failure.stage) == ("wrong answer", "reorder")
    assert "sch.reorder(" in failure.reproducer


def assert_lowers_alike(function, sch, sizes=None):
    assert_same_results(function, sch, sizes)
    assert_same_results(function, tirjit.lower(sch.mod), sizes)


@pytest.mark.parametrize("factors", [[None, 8], [8, None], [2, None, 5]])
def test_a_split_by_more_than_the_extent(factors):
    function = pipeline("A:3,3 B:3,3", "", "B | i:3 j:3 | B[i, j] = B[i, j] + A[i, j]")
    sch = Schedule(function)
    sch.split(sch.get_loops("B")[1], factors)
    assert_lowers_alike(function, sch)


def test_the_limit_on_an_int32_size_is_not_a_buffer_size():
    function = pipeline(
        "A:64,n C:64,n",
        "B:64,n+2",
        "B | i:64 j:n | B[i, j + 2] = T.if_then_else(j + 1 < n, A[i, j], 0.0)",
        "C | i:64 j:n | C[i, j] = B[63 - i, j + 2]",
    )
    assert_lowers_alike(function, Schedule(function), {"n": 3})


@T.prim_func
def understated(A: T.Buffer((4, 6)), C: T.Buffer((4, 6))):
    B = T.alloc_buffer((4, 6))
    for i, j in T.grid(4, 6):
        with T.block("B"):
            vi, vj = T.axis.spatial(1, i), T.axis.spatial(2, j)
            B[vi, vj] = A[vi, vj] * 2.0
    for i, j in T.grid(4, 6):
        with T.block("C"):
            vi, vj = T.axis.spatial(1, i), T.axis.spatial(2, j)
            C[vi, vj] = B[vi, vj] + A[3 - vi, vj]


@pytest.mark.parametrize(
    ("step", "block"), [("compute_inline", "B"), ("reverse_compute_inline", "C")]
)
def test_inlining_does_not_trust_declared_domains(step, block):
    sch = Schedule(understated)
    getattr(sch, step)(block)
    assert_lowers_alike(understated, sch)


def test_steps_inside_a_block_do_not_trust_its_domain():
    @T.prim_func
    def rows(A: T.Buffer((4, 4)), C: T.Buffer((4, 4))):
        for i in range(4):
            with T.block("row"):
                vi = T.axis.spatial(1, i)
                B = T.alloc_buffer((4,))
                for j in range(4):
                    with T.block("B"):
                        vj = T.axis.spatial(4, j)
                        B[vj] = A[vi, vj]
                for j in range(4):
                    with T.block("C"):
                        vj = T.axis.spatial(4, j)
                        C[vi, vj] = B[T.min(vi, vj)]

    sch = Schedule(rows)
    sch.compute_at("B", sch.get_loops("C")[0])
    assert_lowers_alike(rows, sch)


def test_blockize_round_a_block_whose_init_holds_a_block():
    total = "S | i:4 j:4 k:4 | S[i, j] = 0.0 | S[i, j] = S[i, j] + A[i, j, k]"
    sch = Schedule(function := pipeline("A:4,4,4 S:4,4", "", total), debug_mask="all")
    inner, (i, j, _) = sch.get_block("S"), sch.get_loops("S")
    sch.blockize(j)
    sch.blockize(i)
    assert sch.get(inner).name_hint == "S"
    assert_lowers_alike(function, sch)


def test_an_access_under_a_guard_that_may_wrap_is_no_certain_miss():
    @T.prim_func
    def last(a: T.handle, C: T.Buffer((1,))):
        n = T.int64()
        A = T.match_buffer(a, (n,))
        for j in range(n, n + 1):
            with T.block("C"):
                v = T.axis.spatial((n, n + 1), j, dtype="int32")
                C[0] = T.if_then_else(T.Cast("int64", v) < n, A[v], 0.0)

    assert_lowers_alike(last, Schedule(last), {"n": 3})

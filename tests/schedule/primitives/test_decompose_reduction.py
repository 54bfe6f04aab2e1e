import pytest

from support.running import assert_same_results
from tirjit import tir
from tirjit.ir import assert_structural_equal
from tirjit.script import from_source, tir as T


def row_sums(where="True", reduced="k", extent="m", init="0.0", after=""):
    return from_source(f"""
@T.prim_func
def main(a: T.handle, b: T.handle):
    n, m = T.int32(), T.int32()
    A = T.match_buffer(a, (n, m))
    B = T.match_buffer(b, (n,))
    for r in range(n):
        for k in range({extent}):
            with T.block("total"):
                vr = T.axis.spatial(n, r)
                vk = T.axis.reduce(m, {reduced})
                T.where({where})
                with T.init():
                    B[vr] = {init}
                B[vr] = B[vr] + A[vr, vk]
        {after}
""")


def decomposed(function, level):
    sch = tir.Schedule(function, debug_mask="all")
    sch.decompose_reduction("total", sch.get_loops("total")[level])
    return sch


def test_names_loops_and_regions_are_those_of_tvm():
    @T.prim_func(private=True)
    def before(A: T.Buffer((8, 8)), B: T.Buffer((8, 8)), C: T.Buffer((8, 8))):
        for i, k, j in T.grid(8, 8, 8):
            with T.block("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = 0.0
                C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]

    @T.prim_func(private=True)
    def after(A: T.Buffer((8, 8)), B: T.Buffer((8, 8)), C: T.Buffer((8, 8))):
        for i in range(8):
            for j_init in T.vectorized(8):
                with T.block("C_init"):
                    vi, vj = T.axis.remap("SS", [i, j_init])
                    C[vi, vj] = 0.0
            for k in range(8):
                for j in T.vectorized(8):
                    with T.block("C_update"):
                        vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                        C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]

    sch = tir.Schedule(before, debug_mask="all")
    block = sch.get_block("C")
    _, k, j = sch.get_loops(block)
    sch.vectorize(j)
    init = sch.decompose_reduction(block, k)
    assert_structural_equal(sch.mod["main"], after)
    assert [sch.get(each).name_hint for each in (init, block)] == ["C_init", "C_update"]
    assert sch.get(sch.get_loops(init)[-1]).loop_var.name == "j_init"


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"where": "r >= 2 and 7 > k"},
        {"where": "k >= 1"},
        {"where": "k < r"},
        {"where": "r + k < 3 or r == 4"},
        {"extent": "T.min(r, m)"},
        {"init": "A[vr, vk] * 3.0"},
    ],
    ids=str,
)
def test_the_init_runs_exactly_where_it_did(changes, level):
    function = row_sums(**changes)
    sch = decomposed(function, level)
    for columns in (0, 1, 9):
        assert_same_results(function, sch, sizes={"n": 6, "m": columns})


@pytest.mark.parametrize("fuse", [False, True])
def test_after_uneven_splits(fuse):
    function = row_sums()
    if fuse:  # A fused loop over no elements would not reach the init.
        source = next(iter(function.buffer_map.values()))
        function = function.specialize({source.shape[1]: 7})
    sch = tir.Schedule(function, debug_mask="all")
    r, k = sch.get_loops("total")
    (r0, r1), (k0, k1) = sch.split(r, [None, 4]), sch.split(k, [None, 3])
    sch.reorder(k0, r1)
    sch.decompose_reduction("total", sch.fuse(k0, r1, k1) if fuse else k0)
    sch.parallel(r0)
    for columns in [{}] if fuse else [{"m": 0}, {"m": 7}]:
        assert_same_results(function, sch, sizes={"n": 6, **columns})


def test_an_init_that_runs_last_is_refused():
    with pytest.raises(tir.ScheduleError, match="only in the first iteration of loop `k`"):
        decomposed(row_sums(reduced="m - 1 - k"), 1)


@pytest.mark.parametrize(
    "changes", [{"init": "B[T.max(vr - 1, 0)]"}, {"after": "B[T.min(r + 1, n - 1)] = 5.0"}], ids=str
)
def test_an_init_cannot_overtake_what_it_depends_on(changes):
    function = row_sums(**changes)
    with pytest.raises(tir.ScheduleError, match="cannot move before loop `r`"):
        decomposed(function, 0)
    assert_same_results(function, decomposed(function, 1), sizes={"n": 5, "m": 3})


def test_misuse_is_refused():
    sch = tir.Schedule(row_sums())
    block = sch.get_block("total")
    r, k = sch.get_loops(block)
    _, inner = sch.split(k, [None, 2])
    with pytest.raises(tir.ScheduleError, match="which the reduction runs over"):
        sch.decompose_reduction(block, inner)
    with pytest.raises(tir.ScheduleError, match="name `total` is taken"):
        sch.decompose_reduction(block, r, name="total")
    assert sch.get(sch.decompose_reduction(block, r, name="clear")).name_hint == "clear"
    with pytest.raises(tir.ScheduleError, match="has no `T.init"):
        sch.decompose_reduction(block, r)

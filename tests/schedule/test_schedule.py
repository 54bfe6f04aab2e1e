import inspect
import math

import pytest

import tirjit
from support.running import assert_same_results
from support.small_kernels import matmul, nested, symbolic_stages, two_stages
from tirjit import IRModule, tir
from tirjit.ir import assert_structural_equal


def names(sch, handles):
    return [sch.get(each).name_hint for each in handles]


def test_queries():
    sch = tir.Schedule(two_stages)
    assert names(sch, sch.get_child_blocks("root")) == ["B", "C"]
    assert names(sch, sch.get_child_blocks(sch.get_loops("C")[0])) == ["C"]
    assert names(sch, sch.get_producers("C")) == ["B"]
    assert names(sch, sch.get_consumers(sch.get_sblock("B"))) == ["C"]
    assert names(sch, sch.get_output_blocks("root")) == ["C"]
    assert sch.get_producers("B") == sch.get_consumers("root") == []
    assert sch.has_block("B") and not sch.has_block("D")


def test_queries_stop_at_blocks():
    sch = tir.Schedule(nested)
    assert names(sch, sch.get_child_blocks("root")) == ["outer"]
    assert [sch.get(loop).loop_var.name for loop in sch.get_loops("inner")] == ["ii", "j"]


def test_work_on():
    sch = tir.Schedule(IRModule({"first": matmul, "second": two_stages}))
    with pytest.raises(tir.ScheduleError, match="work_on"):
        sch.get_block("C")
    sch.work_on("second")
    assert len(sch.get_loops("C")) == 2
    assert len(sch.get_loops(sch.get_block("C", func_name="first"))) == 3
    with pytest.raises(tir.ScheduleError, match="`first`, `second`"):
        sch.work_on("third")


def test_the_given_module_is_never_changed():
    module = IRModule({"main": matmul})
    sch = tir.Schedule(module)
    sch.unroll(sch.get_loops("C")[2])
    assert module["main"] is matmul
    assert sch.get(sch.get_loops("C")[2]).kind == tir.ForKind.UNROLLED


def test_a_copy_is_independent_and_takes_the_same_handles():
    sch = tir.Schedule(matmul, debug_mask="all")
    i, j, _ = sch.get_loops("C")
    sch.split(j, [2, 2])
    twin = sch.copy()
    twin.split(i, [None, 4])
    assert (sch.get(i).extent, len(sch.trace.insts), len(twin.trace.insts)) == (6, 3, 4)
    with pytest.raises(tir.ScheduleError, match="removed"):
        twin.unroll(j)


def test_wrong_handles():
    sch = tir.Schedule(matmul)
    block = sch.get_block("C")
    for step, reason in (
        (lambda: sch.unroll(block), "expected a loop"),
        (lambda: sch.unroll(3), "expected a handle"),
        (lambda: sch.get_loops(sch.get_loops(block)[0]), "expected a block"),
        (lambda: sch.get_loops(tir.Schedule(matmul).get_block("C")), "another schedule"),
        (lambda: sch.get_loops("D"), "no block named 'D'\nIts blocks are `C`, `root`"),
    ):
        with pytest.raises(tir.ScheduleError, match=reason):
            step()


def test_a_refusal_shows_the_users_line_and_leaves_no_trace():
    sch = tir.Schedule(symbolic_stages)
    with pytest.raises(tir.ScheduleError, match="no annotation"):
        sch.unannotate("B", "missing")
    assert sch.trace.insts == []
    with pytest.raises(tir.ScheduleError) as caught:
        sch.unroll(sch.get_loops("B")[0])
    cause, line, carets, advice = str(caught.value).splitlines()
    assert "small_kernels.py" in cause and "`unroll` failed: the extent `n` of loop `i`" in cause
    assert "T.grid(n, m)" in line and "^" in carets and "Split" in advice


@pytest.mark.parametrize("level", ["detail", "fast"])
def test_a_refusal_without_a_line_underlines_the_program(level):
    sch = tir.Schedule(matmul, error_render_level=level)
    with pytest.raises(tir.ScheduleError) as caught:
        sch.split(sch.add_unit_loop("C"), [None, None])
    assert ("for u in range(1):\n" in str(caught.value)) == (level == "detail")
    assert ("^^^" in str(caught.value)) == (level == "detail")


def test_annotations():
    sch = tir.Schedule(matmul, debug_mask="all")
    block = sch.get_block("C")
    choice = sch.sample_categorical([4, 8], [0.5, 0.5], decision=1)
    for target in (block, sch.get_loops(block)[0]):
        sch.annotate(target, "sizes", [choice * 2, "x", {"rate": 0.5}])
        assert sch.get(target).annotations["sizes"] == (16, "x", {"rate": 0.5})
        for key, value in (("sizes", 1), ("other", object())):
            with pytest.raises(tir.ScheduleError):
                sch.annotate(target, key, value)
        sch.unannotate(target, "sizes")
    assert_structural_equal(sch.mod["main"], matmul)


def test_sampling_is_seeded_exact_and_varied():
    def draws(seed):
        sch = tir.Schedule(two_stages, seed=seed)
        loop = sch.fuse(*sch.get_loops("B"))
        perfect = sch.sample_perfect_tile(loop, n=3, max_innermost_factor=4)
        parted = sch.sample_partitioned_tile(loop, n=3, partition_pos=1, innerpart_factor=8)
        choice = sch.sample_categorical([1, 2, 3], [0.5, 0, 0.5])
        return tuple(map(sch.get, perfect)), tuple(map(sch.get, parted)), sch.get(choice)

    drawn = [draws(seed) for seed in range(20)]
    assert draws(7) == drawn[7] and len(set(drawn)) > 10
    for perfect, parted, choice in drawn:
        assert math.prod(perfect) == math.prod(parted) == 120
        assert perfect[-1] <= 4 and math.prod(parted[1:]) % 8 == 0 and choice != 2


def test_a_tile_of_a_symbolic_loop():
    sch = tir.Schedule(symbolic_stages)
    loop = sch.get_loops("C")[0]
    sch.split(loop, sch.sample_perfect_tile(loop, 2, decision=[-1, 4]))
    assert_same_results(symbolic_stages, sch, {"n": 6, "m": 2})


def test_bad_samples():
    sch = tir.Schedule(matmul)
    loop = sch.get_loops("C")[0]
    for step in (
        lambda: sch.sample_categorical([1, 2], [1.0]),
        lambda: sch.sample_categorical([1, 2], [0, 0]),
        lambda: sch.sample_categorical([1, 2], [0.5, 0.5], decision=2),
        lambda: sch.sample_perfect_tile(loop, 0),
        lambda: sch.sample_perfect_tile(loop, 2, decision=[6]),
        lambda: sch.sample_partitioned_tile(loop, 2, partition_pos=2),
    ):
        with pytest.raises(tir.ScheduleError):
            step()


def test_newer_spellings():
    from tirjit.s_tir.schedule import SBlockRV

    assert isinstance(tirjit.s_tir.Schedule(matmul).get_sblock("C"), SBlockRV)
    assert tirjit.tirx.SBlock is tir.Block


def test_a_primitive_shows_its_own_signature_and_docstring_as_a_method():
    parameters = inspect.signature(tir.Schedule.split).parameters
    assert list(parameters)[:3] == ["self", "loop", "factors"]
    assert tir.Schedule.split.__doc__.startswith("Split loop `i`")

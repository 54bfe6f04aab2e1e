import pytest

from support.running import assert_same_results
from tirjit import tir
from tirjit.script import from_source


def nest(body, labels="SSS", init="", dtype="float32", loops="for i, j, k in T.grid(3, 4, 5):"):
    lines = [f"vi, vj, vk = T.axis.remap('{labels}', [i, j, k])"]
    if init:
        lines += ["with T.init():", *(f"    {line}" for line in init.split("\n"))]
    block = "".join(f"\n            {line}" for line in [*lines, *body.split("\n")])
    return from_source(
        f"@T.prim_func\ndef main(A: T.Buffer((6, 6, 6), '{dtype}'), S: T.Buffer((6,), '{dtype}'),"
        f" P: T.Buffer((6,), 'int32')):\n    {loops}\n        with T.block('b'):{block}"
    )


def reordered(function, order):
    sch = tir.Schedule(function, debug_mask="all")
    loops = dict(zip("ijk", sch.get_loops("b"), strict=True))
    sch.reorder(*(loops[name] for name in order))
    return sch


def loop_names(sch):
    return "".join(sch.get(loop).loop_var.name for loop in sch.get_loops("b"))


@pytest.mark.parametrize(("order", "result"), [("kji", "kji"), ("ki", "kji"), ("kj", "ikj")])
def test_listed_loops_swap_places_and_others_stay(order, result):
    function = nest("A[vi, vj, vk] = A[vi, vj, vk] + S[vk]")
    sch = reordered(function, order)
    assert loop_names(sch) == result
    assert_same_results(function, sch)


def test_a_dependence_that_stays_forward_is_no_obstacle():
    function = nest("A[vi + 1, vj + 1, vk] = A[vi, vj, vk + 1] * 2.0")
    assert_same_results(function, reordered(function, "jik"))
    with pytest.raises(tir.ScheduleError, match=r"write of `A\[vi \+ 1.* at i = \d.* read of `A"):
        reordered(function, "kji")


X = "A[vi, vj, vk]"


def argmax(test):
    return (
        f"keep = {test}\np = T.Select(keep, P[vi], vj * 5 + vk)\ns = T.Select(keep, S[vi], {X})\n"
        "P[vi] = p\nS[vi] = s"
    )


FIRST_ON_TIES = f"S[vi] > {X} or (S[vi] == {X} and P[vi] < vj * 5 + vk)"


@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        (f"S[vi] = S[vi] + {X}", "float32"),
        (f"S[vi] = {X} + S[vi] - 1.0", "float32"),
        (f"S[vi] = T.max({X}, S[vi])", "float32"),
        (f"S[vi] = S[vi] * {X}", "int32"),
        (f"S[vi] = S[vi] ^ {X}", "int32"),
        (f"S[vi] = T.Select(S[vi] < {X}, S[vi], {X})", "int32"),
        (f"s = S[vi] + {X}\np = T.max(P[vi], {X})\nS[vi] = s\nP[vi] = p", "int32"),
        (argmax(FIRST_ON_TIES), "int32"),
    ],
)
def test_commutative_updates_may_be_reordered(body, dtype):
    function = nest(body, "SRR", init="S[vi] = 1\nP[vi] = -1", dtype=dtype)
    assert_same_results(function, reordered(function, "kji"))


@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        (f"S[vi] = S[vi] * 2 + {X}", "int32"),
        (f"S[vi] = {X} - S[vi]", "int32"),
        (f"S[vi] = S[vi] + S[vi] * {X} + 1", "int32"),
        (f"S[vi] = T.max(S[vi] + {X}, 0)", "int32"),
        (f"S[vi] = {X}", "int32"),
        (f"S[vi] = S[vi] + {X}\n{X} = S[vi]", "int32"),
        (f"s = S[vi] + {X}\nS[vi] = s\n{X} = s", "int32"),
        (f"S[vi] = S[vi] + {X}\nS[vi] = S[vi] * {X}", "int32"),
        (f"if S[vi] < 9:\n    S[vi] = S[vi] + {X}", "int32"),
        (argmax(f"S[vi] >= {X}"), "int32"),  # Ties go to whichever came first.
        (argmax(FIRST_ON_TIES), "float32"),  # A NaN wins only if it comes last.
    ],
)
def test_other_updates_keep_their_order_whatever_their_labels(body, dtype):
    function = nest(body, "SRR", init="S[vi] = 1\nP[vi] = -1", dtype=dtype)
    with pytest.raises(tir.ScheduleError, match="same cell|could not prove"):
        reordered(function, "kj")
    assert_same_results(function, reordered(function, "jki"))


def test_an_init_must_keep_its_place_among_the_updates():
    # The label is wrong: the init runs again for each `j`, and wipes what came before.
    function = nest(f"S[vi] = S[vi] + {X}", "SSR", init="S[vi] = 0.0")
    with pytest.raises(tir.ScheduleError, match="the init of block `b`"):
        reordered(function, "kj")


def test_a_loop_cannot_leave_one_that_its_range_depends_on():
    loops = "for i in range(4):\n     for j in range(i + 1):\n      for k in range(3):"
    function = nest(f"{X} = S[vj]", loops=loops)
    assert_same_results(function, reordered(function, "kij"))
    with pytest.raises(tir.ScheduleError, match="range of loop `j` depends on `i`"):
        reordered(function, "ji")


def test_a_range_that_the_nest_overwrites_is_refused():
    function = nest("P[0] = 2", loops="for i, j, k in T.grid(3, P[0], 5):")
    with pytest.raises(tir.ScheduleError, match="may change while the nest runs"):
        reordered(function, "ji")


def test_a_parallel_loop_cannot_move_to_where_it_carries_a_dependence():
    sch = tir.Schedule(nest("A[vi + 1, vj + 1, vk] = A[vi, vj, vk]"))
    i, j, _ = sch.get_loops("b")
    sch.parallel(j)
    with pytest.raises(tir.ScheduleError, match="`j` could no longer be parallel"):
        sch.reorder(j, i)


def test_loops_must_be_distinct_and_form_a_perfect_nest():
    sch = tir.Schedule(nest(f"S[vi] = S[vi] + {X}", "SRR", init="S[vi] = 0.0"))
    i, j, k = sch.get_loops("b")
    with pytest.raises(tir.ScheduleError, match="more than once"):
        sch.reorder(i, j, i)
    init = sch.decompose_reduction("b", j)
    with pytest.raises(tir.ScheduleError, match="holds more than just"):
        sch.reorder(k, i)
    inner = sch.add_unit_loop(init)
    with pytest.raises(tir.ScheduleError, match="not in one nest"):
        sch.reorder(inner, k)

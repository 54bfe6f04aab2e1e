import pickle

import pytest

from support.running import assert_same_results
from support.small_kernels import matmul, nested, two_stages
from tirjit import IRModule, tir
from tirjit.error import InternalError
from tirjit.ir import assert_structural_equal
from tirjit.ir.traversal import find
from tirjit.script import tir as T
from tirjit.tir.schedule import DepKind, StmtSRef
from tirjit.tir.schedule.state import CachedFlags


def state_of(function):
    return tir.ScheduleState(function, debug_mask="all")


def block(state, name):
    return state.blocks_of("main")[name]


def names(function):
    return [each.name_hint for each in find(function, tir.Block)]


def wrapped(body, name="wrapper"):
    return tir.BlockRealize([], True, tir.Block([], [], [], name, body))


def test_the_tree_mirrors_the_program():
    state = state_of(two_stages)
    assert state.mod["main"] is two_stages
    root = state.get_sref(two_stages.body.block)
    second = state.get_sref(root.stmt.body[1])
    assert (root.parent, root.seq_index) == (None, -1)
    assert (second.parent, second.seq_index) == (root, 1)
    assert block(state, "C").parent.parent is second
    assert block(state, "C").seq_index == -1
    assert state.get_sref(two_stages.body) is None
    assert StmtSRef.inline_mark() is StmtSRef.inline_mark() is not StmtSRef.root_mark()
    assert StmtSRef.root_mark().stmt is None


def test_replace_keeps_loops_by_variable_and_untouched_subtrees():
    state = state_of(two_stages)
    before, leaf = state.mod, block(state, "B")
    outer, inner = leaf.loops()
    swapped = inner.stmt.replace(body=outer.stmt.replace(body=inner.stmt.body))
    state.replace(outer, swapped)
    assert leaf.loops() == [inner, outer]
    assert (inner.stmt, inner.seq_index, outer.seq_index) == (swapped, 0, -1)
    assert before["main"] is two_stages
    assert state.mod["main"].body.block.body[1] is two_stages.body.block.body[1]


def test_replace_a_loop_by_a_block_around_it():
    state = state_of(two_stages)
    loop = block(state, "C").loops()[0]
    state.replace(loop, target := wrapped(loop.stmt))
    assert loop.parent.stmt is target.block
    assert (loop.parent.seq_index, loop.seq_index) == (1, -1)
    assert state.get_block_scope(block(state, "root")).children[1] is loop.parent


@pytest.mark.parametrize("reuse", [False, True])
def test_a_block_survives_only_through_the_reuse_map(reuse):
    state = state_of(two_stages)
    sref = block(state, "B")
    new = sref.stmt.replace(name_hint="D")
    state.replace(sref, new, {sref.stmt: new} if reuse else None)
    assert (state.get_sref(new) is sref) == reuse
    assert sref.stmt is (new if reuse else None)
    assert names(state.mod["main"]) == ["root", "D", "C"]


def test_replace_the_root_and_reset_what_is_gone():
    state = state_of(two_stages)
    root, gone, kept = (block(state, name) for name in ("root", "B", "C"))
    loop = gone.parent
    state.replace(root, root.stmt.replace(body=root.stmt.body[1]))
    assert root.stmt is gone.stmt is loop.stmt is gone.parent is None
    assert kept.scope_root() is block(state, "root")
    with pytest.raises(tir.ScheduleError, match="removed"):
        state.replace(gone, kept.stmt)


@pytest.mark.parametrize("copy", [lambda s: s, lambda s: pickle.loads(pickle.dumps(s))])
def test_a_statement_from_elsewhere_becomes_a_copy(copy):
    state = state_of(two_stages)
    original = block(state, "C")
    nest = original.loops()[0]
    state.replace(block(state, "B").parent, wrapped(copy(nest.stmt)))
    assert names(state.mod["main"]) == ["root", "wrapper", "C_1", "C"]
    assert block(state, "C") is original
    assert nest.seq_index == 1


def test_a_target_may_hold_a_subtree_twice():
    state = state_of(two_stages)
    outer, inner = block(state, "B").loops()
    state.replace(outer, outer.stmt.replace(body=tir.SeqStmt([inner.stmt, inner.stmt])))
    assert names(state.mod["main"]) == ["root", "B", "B_1", "C"]
    assert inner.seq_index == 0


def test_a_loop_whose_variable_is_in_use_gets_another():
    state = state_of(two_stages)
    leaf = block(state, "B")
    outer, inner = leaf.loops()
    taken = outer.stmt.loop_var
    state.replace(inner, tir.For(taken, 0, 2, 0, inner.stmt))
    assert [each.stmt.loop_var is taken for each in leaf.loops()] == [True, False, False]
    assert leaf.parent is inner


def test_replace_refuses_other_kinds_and_foreign_srefs():
    state = state_of(two_stages)
    leaf = block(state, "B")
    for source, target in (
        (leaf, leaf.parent.stmt),
        (leaf.parent, leaf.stmt),
        (block(state_of(two_stages), "B"), leaf.stmt),
        (StmtSRef.root_mark(), leaf.stmt),
    ):
        with pytest.raises(tir.ScheduleError):
            state.replace(source, target)
    assert state.mod["main"] is two_stages


def test_a_transaction_undoes_several_replacements():
    state = state_of(two_stages)
    before, root, leaf = state.mod, block(state, "root"), block(state, "B")
    loops = leaf.loops()
    with pytest.raises(ZeroDivisionError), state.transaction():
        state.replace(leaf, leaf.stmt.replace(name_hint="D"))
        state.replace(root, root.stmt.replace(body=root.stmt.body[1]))
        raise ZeroDivisionError
    assert state.mod is before
    assert (block(state, "B"), leaf.loops(), root.stmt) == (leaf, loops, two_stages.body.block)
    state.verify()


def test_shared_statements_and_a_missing_root():
    nest = matmul.body.block.body
    function = matmul.with_body(tir.SeqStmt([nest, nest]))
    sch = tir.Schedule(IRModule({"main": function, "twin": function}), debug_mask="all")
    assert names(sch.mod["main"]) == names(sch.mod["twin"]) == ["root", "C", "C_1"]
    twin = sch.mod["twin"]
    sch.split(sch.get_loops("C_1")[0], [None, 4])
    assert [len(sch.get_loops(name)) for name in ("C", "C_1")] == [3, 4]
    assert sch.mod["twin"] is twin
    assert_same_results(matmul, sch)


def test_a_function_without_blocks_is_left_alone():
    @T.prim_func
    def plain(A: T.Buffer((4,))):
        for i in range(4):
            A[i] = 1.0

    state = state_of(plain)
    assert state.mod["main"] is plain
    state.replace(state.get_sref(plain.body), plain.body.replace(extent=3))
    assert state.mod["main"].body.extent == 3


def test_names():
    @T.prim_func
    def clashing(A: T.Buffer((4,))):
        with T.block("X"):
            A[0] = 1.0
        with T.block("X"):
            A[1] = 1.0
        with T.block("X_1"):
            A[2] = 1.0
        with T.block("root"):
            A[3] = 1.0

    state = state_of(clashing)
    assert names(state.mod["main"]) == ["root", "X", "X_2", "X_1", "root_1"]
    near = block(state, "X")
    assert state.new_block_name(near, "X") == state.new_block_name(near, "Y", "X*") == "X_3"
    assert state.new_block_name(near, "X", "Y") == state.new_block_name(near, "X", "Y*") == "Y"
    for name in ("X", "root", "", 3):
        with pytest.raises(tir.ScheduleError):
            state.new_block_name(near, "Y", name)
    renamed = tir.transform.CanonicalizeBlockNames()(state.mod)
    assert names(renamed["main"]) == ["root", "block_0", "block_1", "block_2", "block_3"]
    assert_structural_equal(renamed, state.mod)


def test_dependencies_come_from_the_real_accesses():
    @T.prim_func
    def hazards(A: T.Buffer((4,)), B: T.Buffer((4,))):
        with T.block("fill"):
            B[0] = A[0]
        with T.block("update"):
            B[0] = B[0] + 1.0
        with T.block("clobber"):
            T.reads()
            T.writes()
            A[0] = 0.0

    state = state_of(hazards)
    root, fill, update, clobber = (block(state, n) for n in ("root", "fill", "update", "clobber"))
    scope = state.get_block_scope(root)
    assert [(edge.dst, edge.kind) for edge in scope.get_deps_by_src(fill)] == [
        (update, DepKind.RAW),
        (update, DepKind.WAW),
        (clobber, DepKind.WAR),
    ]
    assert [edge.src for edge in scope.get_deps_by_dst(update)] == [fill, fill]
    assert scope.get_deps_by_src(update) == scope.get_deps_by_dst(fill) == []
    assert scope.buffer_writers[hazards.buffer_map[hazards.params[1]]] == [fill, update]
    assert not state.stage_pipeline(root)


def producer_and_consumer(made, stride, reach):
    @T.prim_func
    def pipeline(A: T.Buffer((40,)), C: T.Buffer((32,))):
        B = T.alloc_buffer((40,))
        for tile in range(4):
            for i in range(made):
                with T.block("B"):
                    v = T.axis.spatial(40, tile * 8 + i * stride)
                    B[v] = A[v]
            for i in range(8):
                with T.block("C"):
                    v = T.axis.spatial(32, tile * 8 + i)
                    C[v] = B[v] + B[v + reach]

    return pipeline


@pytest.mark.parametrize(
    ("made", "stride", "reach", "affine", "covered"),
    [
        (8, 1, 0, True, True),
        (8, 1, 1, True, False),
        (10, 1, 2, False, True),
        (7, 1, 0, True, False),
        (5, 2, 0, False, False),
    ],
)
def test_flags(made, stride, reach, affine, covered):
    state = state_of(producer_and_consumer(made, stride, reach))
    assert state._get_cached_flags(block(state, "B")) == CachedFlags(affine, True, True)
    assert state._get_cached_flags(block(state, "C")) == CachedFlags(True, covered, True)
    assert state._get_cached_flags(block(state, "root")) == CachedFlags(True, True, covered)


def test_several_producers_cover_together():
    @T.prim_func
    def concatenate(C: T.Buffer((8,))):
        B = T.alloc_buffer((8,))
        for i in range(4):
            with T.block("even"):
                v = T.axis.spatial(4, i)
                B[v * 2] = 1.0
        for i in range(4):
            with T.block("odd"):
                v = T.axis.spatial(4, i)
                B[v * 2 + 1] = 2.0
        for i in range(8):
            with T.block("C"):
                v = T.axis.spatial(8, i)
                C[v] = B[v]

    state = state_of(concatenate)
    assert state.region_cover(block(state, "C"))
    loop = block(state, "odd").parent
    state.replace(loop, loop.stmt.replace(extent=3))
    assert not state.region_cover(block(state, "C"))
    assert not state.stage_pipeline(block(state, "root"))


def test_flags_follow_the_loops_around_an_untouched_block():
    state = state_of(nested)
    outer = block(state, "outer")
    assert state.affine_binding(outer) and state.affine_binding(block(state, "inner"))
    state.replace(outer.parent, tir.For(tir.Var("again", "int32"), 0, 2, 0, outer.parent.stmt))
    assert not state.affine_binding(outer)


def test_a_step_leaves_unrelated_flags_cached(monkeypatch):
    sch = tir.Schedule(two_stages)
    assert sch.state.affine_binding(sch.get_sref("C"))
    sch.split(sch.get_loops("B")[0], [None, 5])
    monkeypatch.setattr("tirjit.schedule.flags.is_injective", lambda *arguments: "recomputed")
    assert sch.state.affine_binding(sch.get_sref("C")) is True
    assert sch.state.affine_binding(sch.get_sref("B")) == "recomputed"


@pytest.mark.parametrize(("bit", "flag"), [(2, "affine_binding"), (4, "region_cover")])
def test_the_debug_mask_finds_a_stale_flag(bit, flag):
    state = state_of(two_stages)
    leaf = block(state, "C")
    assert getattr(state, flag)(leaf)
    leaf._memos[flag] = leaf._memos[flag][0], False
    state.verify(1)
    with pytest.raises(InternalError, match=flag):
        state.verify(bit)


def test_the_debug_mask_finds_a_broken_tree():
    state = tir.ScheduleState(two_stages, debug_mode=1)
    block(state, "C").parent = None
    loop = block(state, "B").parent
    with pytest.raises(InternalError, match="sref tree"):
        state.replace(loop, loop.stmt.replace())


@pytest.mark.parametrize("mask", ["some", 16, -2])
def test_bad_debug_masks(mask):
    with pytest.raises(ValueError, match="debug_mask"):
        tir.ScheduleState(two_stages, debug_mask=mask)

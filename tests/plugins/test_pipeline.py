import numpy as np
import pytest

import tirjit
from tirjit import tir
from tirjit.error import (
    BoundsError,
    InvalidTypeError,
    InvalidValueError,
    PassError,
    VerificationError,
)
from tirjit.ir.interpreter import run
from tirjit.ir.tir.intrinsics import is_call
from tirjit.ir.traversal import find, walk
from tirjit.plugins import BackendSpec, PassSpec, Phase, ordered_passes
from tirjit.script import tir as T
from tirjit.target import Target
from tirjit.transform import PassContext, module_pass

GUARD = "tir.InsertBoundsChecks"


@T.prim_func
def triple(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
    for i in range(4):
        with T.block("B"):
            v = T.axis.spatial(4, i)
            B[v] = A[v] * 3.0


@T.prim_func
def overrun(A: T.Buffer((4,), "float32")):
    for i in range(5):
        A[i] = 0.0


def answer(function):
    result = np.zeros(4, np.float32)
    function(np.float32([0, 1, 2, 3]), result)
    return result.tolist()


def lowered_answer(**options):
    function = tirjit.lower(triple, **options)["triple"]
    return answer(lambda *arrays: run(function, *arrays))


def has_checks(function):
    return any(is_call(node, "checked_index") for node in walk(function))


class AddInstead(tir.PyStmtExprMutator):
    def visit_mul_(self, op):
        return op.a + op.b if op.dtype.is_float else op


def reindexing(change):
    class Reindex(tir.PyStmtExprMutator):
        def visit_buffer_load_(self, op):
            return op.buffer[change(op)] if op.buffer.name.startswith("A") else op

    return Reindex


class Names:
    def __init__(self):
        self.seen = []

    def run_before_pass(self, mod, info):
        self.seen.append(info.name)


@pytest.mark.parametrize("phase", [Phase.TIR, Phase.LOWER, Phase.LOOPS])
def test_a_mutator_class_is_a_pass(contribute, phase):
    contribute(PassSpec("acme.Add", AddInstead, phase))
    assert lowered_answer() == [3, 4, 5, 6]


def test_a_plugin_changes_native_code_but_not_what_is_interpreted(contribute):
    contribute(PassSpec("acme.Add", AddInstead, Phase.TIR))
    assert answer(tirjit.build(triple)) == [3, 4, 5, 6]
    assert answer(tirjit.build(triple, "interpreter")) == [0, 3, 6, 9]


def test_a_mutator_gets_the_module_if_it_has_a_place_for_it(contribute):
    given = []

    class Wants(tir.PyStmtExprMutator):
        def __init__(self, program):
            super().__init__(program)
            given.append("triple" in self.mod)

    class HasOptions(tir.PyStmtExprMutator):
        def __init__(self, factor=2):
            given.append(factor)

    contribute(PassSpec("a", Wants, Phase.TIR), PassSpec("b", HasOptions, Phase.TIR))
    tirjit.lower(triple)
    assert given == [True, 2]


def test_each_phase_sees_its_form_and_build_does_not_schedule(contribute):
    seen = {}

    def observer(phase):
        def observe(mod, ctx):
            seen[phase.name] = any(find(mod["triple"], tir.Block)), Target.current().kind.name
            return mod

        return PassSpec(phase.name, module_pass(observe), phase)

    contribute(*map(observer, [Phase.SCHEDULE, Phase.TIR, Phase.LOOPS]))
    contribute(BackendSpec("paper", lambda *given: given), name="printer", hook="tirjit_backends")
    module, target = tirjit.build(triple, "paper -size=4")
    assert seen == {"TIR": (True, "paper"), "LOOPS": (False, "paper")}
    assert "triple" in module and target.attrs["size"] == 4
    tirjit.compile(triple, "paper")
    assert "SCHEDULE" in seen


@pytest.mark.parametrize(
    ("default", "level", "settings", "runs"),
    [
        (True, 0, {"disabled_pass": ["acme.Mark", "tir.NotOurs"]}, False),
        (False, 0, {}, False),
        (False, 3, {"required_pass": ["acme.Mark"]}, True),
        (True, 3, {}, False),
        (True, 3, {"opt_level": 3}, True),
    ],
)
def test_the_context_selects_passes(contribute, default, level, settings, runs):
    mark = module_pass(lambda mod, ctx: mod.with_attr("marked", True), opt_level=level)
    contribute(PassSpec("acme.Mark", lambda: mark, Phase.LOOPS, default=default))
    with PassContext(**settings):
        assert tirjit.lower(triple).get_attr("marked", False) is runs


def test_a_context_that_cannot_be_honoured_is_refused():
    with PassContext(disabled_pass=[GUARD]), pytest.raises(PassError, match="cannot be disabled"):
        tirjit.lower(triple)
    with PassContext(required_pass=[GUARD[:-1]]), pytest.raises(PassError, match=f"mean `{GUARD}`"):
        tirjit.lower(triple)


def test_instruments_see_the_registered_names_and_cannot_skip_what_is_essential(contribute):
    class Veto:
        def should_run(self, mod, info):
            return False

    contribute(PassSpec("acme.Add", AddInstead, Phase.TIR))
    with PassContext(instruments=[names := Names()]):
        tirjit.lower(triple)
    specs = [spec for spec, _ in ordered_passes() if spec.phase >= Phase.TIR]
    assert names.seen == [spec.name for spec in specs if spec.default]
    with PassContext(opt_level=0, instruments=[Veto(), names := Names()]):
        assert lowered_answer() == [0, 3, 6, 9]
    assert names.seen == [spec.name for spec in specs if spec.essential]


def test_tvms_add_lower_pass_is_honoured():
    add = PassSpec("add", AddInstead, Phase.TIR).create()
    with PassContext(config={"tir.add_lower_pass": [(1, add)]}):
        assert lowered_answer() == [3, 4, 5, 6]


FAULTS = {
    "failed: ZeroDivisionError": "lambda: module_pass(lambda mod, ctx: 1 / 0)",
    "failed.*not an IRModule": "lambda: module_pass(lambda mod, ctx: None)",
    "could not be made.*not a pass": "lambda: 42",
    "malformed.*`stray` is not defined": "Stray",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_pass_is_named_with_its_distribution(install, fault):
    install(
        "faulty",
        f"""
        import tirjit
        from tirjit.plugins import PassSpec, Phase
        from tirjit.transform import module_pass

        class Stray(tirjit.tir.PyStmtExprMutator):
            def visit_float_imm_(self, op):
                return tirjit.tir.Var("stray", op.dtype)

        @tirjit.hookimpl
        def tirjit_passes():
            return [PassSpec("faulty.Pass", {FAULTS[fault]}, phase=Phase.TIR)]
        """,
    )
    with pytest.raises(PassError, match=f"`faulty.Pass`.*`faulty-dist`.*{fault}"):
        tirjit.build(triple)


def test_the_users_own_faults_are_not_blamed_on_a_pass():
    with pytest.raises(BoundsError, match="`A`"):
        tirjit.build(overrun)
    with pytest.raises(VerificationError, match="`n`"):
        tirjit.build(tir.PrimFunc([], tir.Evaluate(tir.Var("n"))), "interpreter")


def test_an_access_that_a_late_pass_moves_out_of_bounds_does_not_build(contribute):
    contribute(PassSpec("acme.Shift", reindexing(lambda load: load.indices[0] + 1), Phase.LOOPS))
    with pytest.raises(BoundsError, match="(?s)`A.*`acme.Shift`"):
        tirjit.lower(triple)


def test_an_access_that_a_late_pass_makes_unprovable_is_checked(contribute):
    contribute(PassSpec("acme.Gather", reindexing(lambda load: load.astype("int64")), Phase.LOOPS))
    built = tirjit.build(triple)
    assert answer(built) == [0, 3, 6, 9]
    with pytest.raises(IndexError, match="`A"):
        built(np.float32([0, 1, 2, 4]), np.zeros(4, np.float32))


def test_a_guard_runs_again_only_on_what_changed(contribute):
    guarded = []
    record = module_pass(lambda mod, ctx: guarded.append([*mod.functions]) or mod)
    contribute(
        PassSpec("a.Guard", record, Phase.TIR, guard=True),
        PassSpec("b.Rebuild", reindexing(lambda load: load.indices), Phase.TIR),
        PassSpec("c.Add", AddInstead, Phase.TIR),
    )
    tirjit.lower(tirjit.IRModule({"triple": triple, "idle": tir.PrimFunc([], tir.Evaluate(0))}))
    assert [[name.name_hint for name in run] for run in guarded] == [["triple", "idle"], ["triple"]]


def test_checked_checks_proven_accesses_for_that_build_only():
    assert has_checks(tirjit.lower(triple, checked=True)["triple"])
    assert not has_checks(tirjit.lower(triple)["triple"])


def test_both_of_tvms_signatures_are_understood():
    assert answer(tirjit.build(triple, None, "interpreter", name="f")["f"]) == [0, 3, 6, 9]
    assert answer(tirjit.compile(triple, target="interpreter")["triple"]) == [0, 3, 6, 9]
    with Target("interpreter"):
        built = tirjit.build(overrun)
    with pytest.raises(BoundsError):
        built(np.zeros(4, np.float32))


def test_wrong_arguments_to_build_are_explained():
    with pytest.raises(InvalidValueError, match="GPU"):
        tirjit.build(triple, target="cuda")
    with pytest.raises(InvalidTypeError, match="two targets"):
        tirjit.build(triple, "llvm", target="c")
    with pytest.raises(InvalidTypeError, match="T.prim_func"):
        tirjit.build(answer)

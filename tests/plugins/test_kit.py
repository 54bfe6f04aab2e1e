"""The test kit, and the ways in which a pass can be given to it or to a plugin."""

import pytest

from tirjit import relax, tir
from tirjit.error import InvalidTypeError
from tirjit.ir.traversal import find
from tirjit.plugins import PassSpec, Phase
from tirjit.testing import assert_keeps_results, assert_pass_gives, prepared_for, sample_programs


def script(value, name="f"):
    return f"@T.prim_func\ndef {name}(A: T.Buffer((4,))):\n    A[0] = {value}"


class Commute(tir.PyStmtExprMutator):
    def visit_mul_(self, op):
        return tir.Mul(self.visit_expr(op.b), self.visit_expr(op.a))


class CancelSubtraction(tir.PyStmtExprMutator):
    def visit_sub_(self, op):
        return tir.const(0, op.dtype) if repr(op.a) == repr(op.b) else op


class SwapOperands(relax.PyExprMutator):
    operator = "relax.add"

    def visit_call_(self, call):
        call = self.visit_expr_post_order(call)
        is_wanted = getattr(call.op, "name", None) == self.operator
        return relax.Call(call.op, call.args[::-1]) if is_wanted else call


@pytest.mark.parametrize(
    "subject",
    [Commute, lambda: Commute(), spec := PassSpec("c", Commute, Phase.LOOPS), spec.create()],
)
def test_a_pass_is_compared_with_a_script(subject):
    assert_pass_gives(subject, script("A[1] * A[2]"), script("A[2] * A[1]", "other"))
    with pytest.raises(AssertionError, match=r"-\s+A\[0\] = A\[1\] \* A\[2\]\n\+\s+A\[0\] = A\[2"):
        assert_pass_gives(subject, script("A[1] * A[2]"), script("A[1] * A[2]"))


def test_sound_passes_keep_the_results_of_the_samples():
    assert {"matmul", "scheduled_matmul", "perceptron"} <= set(assert_keeps_results(spec))
    assert assert_keeps_results(SwapOperands) == [
        "perceptron",
        "shared_values",
        "calls_and_branches",
    ]


def test_unsound_passes_are_caught():
    with pytest.raises(AssertionError, match="on `arithmetic`.*`CancelSubtraction`.*was nan"):
        assert_keeps_results(CancelSubtraction)
    with pytest.raises(AssertionError, match="on `shared_values`"):
        assert_keeps_results(type("Bad", (SwapOperands,), {"operator": "relax.subtract"}))


def test_a_program_that_cannot_be_run_does_not_pass():
    with pytest.raises(AssertionError, match="not checked"):
        assert_keeps_results(Commute, script('A[1] * T.call_extern("float32", "missing")'))


def test_a_program_is_taken_to_the_place_of_the_pass():
    def has(kind, subject):
        module = prepared_for(subject, sample_programs()["scheduled_matmul"])
        return next(find(module["main"], kind), None) is not None

    early = PassSpec("early", Commute, Phase.LOWER, before=["tir.VectorizeLoop"])
    assert [has(tir.Block, each) for each in (Commute, early, spec)] == [True, False, False]
    assert [has(tir.Ramp, each) for each in (Commute, early, spec)] == [False, False, True]


CONSTRUCTORS = {
    "self": "None",
    "self, mod": "mod",
    "self, anything": "anything",
    "self, m, /": "m",
    "self, factor=2, mod=None": "mod",
    "self, *, module": "module",
    "self, m: 'IRModule' = None": "m",
    "self, *arguments, **options": "arguments[0]",
    "self, **options": "None",
}


@pytest.mark.parametrize("parameters", CONSTRUCTORS)
@pytest.mark.parametrize("base", [Commute, SwapOperands])
def test_a_mutator_may_have_any_constructor(base, parameters):
    got = []
    constructor = {"got": got}
    exec(f"def __init__({parameters}): got.append({CONSTRUCTORS[parameters]})", constructor)
    mutator = type("Own", (base,), {"__init__": constructor["__init__"]})
    module = sample_programs()["calls_and_branches"]
    result = PassSpec("own", mutator, Phase.GRAPH).create()(module)
    assert result.script() == PassSpec("base", base, Phase.GRAPH).create()(module).script()
    assert got == [None] if CONSTRUCTORS[parameters] == "None" else "square" in got[0]


def test_a_constructor_that_needs_more_is_explained():
    class Scale(Commute):
        def __init__(self, factor: int):
            pass

    with pytest.raises(InvalidTypeError, match="(?s)needs `factor`.*lambda: Scale"):
        PassSpec("scale", Scale, Phase.TIR).create()

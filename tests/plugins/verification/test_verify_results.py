import numpy as np
import pytest

import tirjit
from support.graphs import random_graph
from tirjit import te, tir
from tirjit.error import PassError, ResultChangedError
from tirjit.instrument import UncheckedWarning, VerifyResults, VerifyWellFormed
from tirjit.ir.interpreter import run
from tirjit.ir.traversal import find, rewrite
from tirjit.plugins import PassSpec, Phase
from tirjit.plugins.driver.pipeline import run_pipeline
from tirjit.target import Target
from tirjit.testing import sample_programs
from tirjit.transform import PassContext, Sequential, module_pass

SAMPLES = sample_programs()


def checked_by_pipeline(module, **options):
    with (
        Target("llvm"),
        PassContext(instruments=[VerifyWellFormed(), v := VerifyResults(**options)]),
    ):
        run_pipeline(module, Phase.GRAPH)
    assert not v.unchecked
    return [name for name, _ in v.checked]


def matmul(size):
    a, b = te.placeholder((size, size), name="A"), te.placeholder((size, size), name="B")
    k = te.reduce_axis((0, size))
    c = te.compute((size, size), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="C")
    return tirjit.IRModule({"main": te.create_prim_func([a, b, c])})


@pytest.mark.parametrize("name", SAMPLES)
def test_our_own_pipeline_raises_no_alarm(name):
    assert checked_by_pipeline(SAMPLES[name])


def test_nor_does_it_on_a_random_graph_or_a_large_kernel():
    assert "tir.AutoSchedule" in checked_by_pipeline(random_graph(1, steps=6))
    assert {"tir.AutoSchedule", "tir.VectorizeLoop"} <= set(checked_by_pipeline(matmul(100)))


def test_a_very_long_sum_may_be_reassociated():
    a, k = te.placeholder((2_000_000,)), te.reduce_axis((0, 2_000_000))
    total = te.compute((1,), lambda i: te.sum(te.exp(a[k]), axis=k))
    module = tirjit.IRModule({"main": te.create_prim_func([a, total])})
    assert verified(module, tirjit.auto_schedule(module).mod).checked


WRONG = """
import tirjit
from tirjit.plugins import PassSpec, Phase

class Add(tirjit.tir.PyStmtExprMutator):
    def visit_mul_(self, op):
        return op.a + op.b if op.dtype.is_float else op

@tirjit.hookimpl
def tirjit_passes():
    return [PassSpec(name, Add, Phase.{phase}) for name in ("acme.First", "acme.Second")]
"""


@pytest.mark.parametrize(("phase", "size"), [("TIR", 4), ("LOOPS", 4), ("LOOPS", 100)])
def test_the_first_wrong_pass_is_named_with_its_inputs(install, phase, size):
    install("acme", WRONG.format(phase=phase))
    with pytest.raises(PassError, match="(?s)`acme.First`.*`acme-dist`.*`C.*A = float32") as caught:
        with PassContext(instruments=[tirjit.ir.instrument.VerifyResults()]):
            tirjit.build(matmul(size))
    error = caught.value
    assert (error.pass_name, error.distribution) == ("acme.First", "acme-dist")
    a, b, _ = error.inputs.values()
    np.testing.assert_allclose(error.expected["C"], a @ b, atol=1e-4)
    np.testing.assert_allclose(error.actual["C"], a.sum(1)[:, None] + b.sum(0), atol=1e-4)


def kernel(value, dtype="float32", size="n", first="pass"):
    return tirjit.IRModule.from_expr(
        tirjit.script.from_source(f"""
@T.prim_func
def main(a: T.handle, b: T.handle, c: T.handle):
    n = T.int32()
    A = T.match_buffer(a, ({size},), "{dtype}")
    B = T.match_buffer(b, ({size},), "{dtype}")
    C = T.match_buffer(c, ({size},), "{dtype}")
    {first}
    for i in range({size}):
        C[i] = {value}
""")
    )


def verified(before, after, **options):
    with PassContext(instruments=[verifier := VerifyResults(**options)]):
        Sequential([module_pass(lambda mod, ctx: after, name="change")])(before)
    return verifier


@pytest.mark.parametrize(
    ("before", "after", "dtype"),
    [
        ("A[i] * 2.0", "A[i] * 2.00002", "float32"),
        ("A[i] * 0.0", "0.0", "float32"),
        ("T.max(A[i], B[i])", "T.Select(A[i] > B[i], A[i], B[i])", "float32"),
        ("A[i]", "T.Cast('float64', T.Cast('float32', A[i]))", "float64"),
        ("A[i]", "A[i % 32]", "float16"),
        ("A[i]", "A[i + 1]", "float32"),
        ("A[i] // 4", "T.truncdiv(A[i], 4)", "int32"),
        ("A[i]", "T.Div(A[i] * 2, 2)", "int64"),
    ],
)
def test_a_slight_change_is_found(before, after, dtype):
    with pytest.raises(ResultChangedError, match="`change` changes the answer of `main`"):
        verified(kernel(before, dtype), kernel(after, dtype))


@pytest.mark.parametrize("around", ["{}", "1.0 / ({})", "T.floor(({}) * 30000.0)"])
def test_rounding_is_tolerated_however_it_is_magnified(around):
    fused = "T.Cast('float32', T.Cast('float64', A[i]) * T.Cast('float64', A[i]) + B[i])"
    before, after = (kernel(around.format(v), size=600) for v in ("A[i] * A[i] + B[i]", fused))
    assert verified(before, after).checked


def test_sizes_are_sought_that_the_program_accepts():
    def picky(value, size):
        return kernel(value, first=f"assert n == {size}, 'wrong size'")

    assert verified(picky("A[i] * 2.0", 16), picky("A[i] + A[i]", 16)).checked
    before, after = picky("A[i]", 21), picky("B[i]", 21)
    with pytest.warns(UncheckedWarning, match="wrong size"):
        assert "main" in verified(before, after).unchecked
    for options in ({"sizes": {"n": 21}}, {"inputs": {"main": np.eye(21, dtype="float32")[:3]}}):
        with pytest.raises(ResultChangedError) as caught:
            verified(before, after, **options)
        a, b, c = caught.value.inputs.values()
        run(caught.value.after["main"], a, b, c)
        assert (c == caught.value.actual["C"]).all() and (c != a).any()


def marking_parallel(module, context):
    def mark(node):
        is_serial = isinstance(node, tir.For) and node.kind is tir.ForKind.SERIAL
        return node.replace(kind=tir.ForKind.PARALLEL) if is_serial else None

    return tirjit.IRModule({"main": rewrite(module["main"], mark)})


@pytest.mark.parametrize(
    ("name", "expected"), [("matmul", [True, True, False]), ("running_sum", [False])]
)
def test_a_loop_that_a_late_pass_makes_parallel_must_be_proven(contribute, name, expected):
    contribute(PassSpec("acme.Parallel", module_pass(marking_parallel), Phase.LOOPS))
    with pytest.warns(UserWarning, match="will run serially"):
        with PassContext(disabled_pass=["tir.HoistConditions", "tir.PromoteAccumulators"]):
            loops = find(tirjit.lower(SAMPLES[name])["main"], tir.For)
    assert [loop.kind is tir.ForKind.PARALLEL for loop in loops] == expected


@pytest.mark.filterwarnings("error")
def test_loops_that_were_proven_before_a_late_pass_stay_parallel(contribute):
    class Opaque(tir.PyStmtExprMutator):
        def visit_buffer_store_(self, op):
            return op.replace(indices=[op.indices[0] ^ 0 | op.indices[0]])

    contribute(PassSpec("acme.Opaque", Opaque, Phase.LOOPS))
    lowered = tirjit.lower(SAMPLES["scheduled_matmul"])["main"]
    assert next(find(lowered, tir.For)).kind is tir.ForKind.PARALLEL

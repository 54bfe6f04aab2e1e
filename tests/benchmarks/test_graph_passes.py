"""What the graph passes cost as a function grows."""

import gc
import time
from functools import cache

import numpy as np
import pytest

import tirjit as tvm
from tirjit import relax
from tirjit.relax import dpl, op, transform

LAYER = dpl.make_fused_bias_activation_pattern("relax.matmul", True, "relax.nn.relu")


@cache
def model(bindings):
    """Give a chain of layers of ten bindings, with something in each for every pass to do."""
    rng, builder = np.random.default_rng(0), relax.BlockBuilder()
    x = relax.Var("x", relax.TensorStructInfo((tvm.tir.Var("n", "int64"), 4), "float32"))
    bias = relax.Var("bias", relax.TensorStructInfo((4,), "float32"))
    with builder.function("main", [x, bias]):
        with builder.dataflow():
            for _ in range(bindings // 10):
                weight = op.permute_dims(relax.const(rng.normal(size=(4, 4)), "float32"))
                hidden = builder.emit(op.nn.relu(op.matmul(x, weight) + bias))
                builder.emit(op.exp(hidden))
                alias = builder.emit(hidden)
                x = builder.emit(op.tanh(alias) * op.tanh(alias) + x)
            result = builder.emit_output(x)
        builder.emit_func_output(result)
    return builder.finalize()


@transform.function_pass(opt_level=0)
def rewritten(function, module, context):
    x = dpl.wildcard()
    return dpl.rewrite_call(dpl.is_op("relax.tanh")(x), lambda _, at: op.sin(at[x]), function)


@transform.function_pass(opt_level=0)
def verified(function, module, context):
    assert relax.analysis.well_formed(module)
    return function


LEGALIZED = (transform.LegalizeOps(),)
FUSED = (*LEGALIZED, transform.FuseOps(), transform.FuseTIR())
STEPS = {  # The last of each is timed, on what the others give.
    "Normalize": (transform.Normalize(),),
    "CanonicalizeBindings": (transform.CanonicalizeBindings(),),
    "FoldConstant": (transform.FoldConstant(),),
    "EliminateCommonSubexpr": (transform.EliminateCommonSubexpr(),),
    "DeadCodeElimination": (transform.DeadCodeElimination(),),
    "BindParams": (transform.BindParams("main", {"bias": np.ones(4, "float32")}),),
    "BindSymbolicVars": (transform.BindSymbolicVars({"n": 3}),),
    "DecomposeOpsForInference": (transform.DecomposeOpsForInference(),),
    "ToNonDataflow": (transform.ToNonDataflow(),),
    "ConvertToDataflow": (transform.ToNonDataflow(), transform.ConvertToDataflow()),
    "FuseOpsByPattern": (transform.FuseOpsByPattern([("layer", LAYER)]),),
    "rewrite_call": (rewritten,),
    "well_formed": (verified,),
    "LegalizeOps": LEGALIZED,
    "AnnotateTIROpPattern": (*LEGALIZED, transform.AnnotateTIROpPattern()),
    "FuseOps": FUSED[:-1],
    "FuseTIR": FUSED,
    "RewriteDataflowReshape": (*FUSED, transform.RewriteDataflowReshape()),
    "UpdateInPlace": (*FUSED, transform.UpdateInPlace()),
    "StaticPlanBlockMemory": (*FUSED, transform.StaticPlanBlockMemory()),
    "zero": (relax.get_pipeline("zero"),),
}


def best_times(name):
    """Time one large module and ten small ones in turns, so that noise hits both alike."""
    *before, timed = STEPS[name]
    large, small = (tvm.transform.Sequential(before)(model(count)) for count in (5000, 500))
    times = []
    for modules in ([large], [small] * 10) * 3:
        gc.collect()  # Or one size pays for the other's garbage.
        start = time.perf_counter()
        for module in modules:
            timed(module)
        times.append((time.perf_counter() - start) / len(modules))
    return min(times[::2]), min(times[1::2])


@pytest.mark.parametrize("name", STEPS)
def test_a_pass_over_many_bindings(benchmark, target, name):
    many, few = benchmark.pedantic(best_times, (name,), rounds=1)
    benchmark.extra_info.update(seconds=many)
    target("on 5,000 bindings / on 500", many / few, at_most=12)
